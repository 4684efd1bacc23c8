import { useEffect, useState } from "preact/hooks";
import { poll } from "./api";

/** Runs `work` until the component goes or `inputs` change, and returns the error that it failed with, if any. */
export function useTask(work: (signal: AbortSignal) => Promise<unknown>, inputs: unknown[]): unknown {
  const [error, setError] = useState<unknown>();
  useEffect(() => {
    const task = new AbortController();
    setError(undefined);
    work(task.signal).catch((failure) => {
      if (!task.signal.aborted) setError(failure);
    });
    return () => task.abort();
  }, inputs);
  return error;
}

/** Keeps something that has no stream current, by asking again and again. `refresh` asks at once. */
export function usePolled<T>(ask: (signal: AbortSignal) => Promise<T>): {
  value?: T;
  error: unknown;
  refresh: () => void;
} {
  const [value, setValue] = useState<T>();
  const [refreshes, setRefreshes] = useState(0);
  const update = async (signal: AbortSignal) => setValue(await ask(signal));
  const error = useTask((signal) => poll(update, 1500, signal), [refreshes]);
  return { value, error, refresh: () => setRefreshes((last) => last + 1) };
}
