import { useEffect, useState } from "preact/hooks";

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
