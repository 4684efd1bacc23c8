import { useState } from "preact/hooks";
import { poll, pools as service } from "../api";
import type { Pool } from "../gen/job/v1/pool_pb";
import { useTask } from "../task";

/** Keeps the pools current. They have no stream, so it polls; `refresh` asks at once. */
export function usePools(): { pools?: Pool[]; error: unknown; refresh: () => void } {
  const [pools, setPools] = useState<Pool[]>();
  const [refreshes, setRefreshes] = useState(0);
  const ask = async (signal: AbortSignal) => setPools((await service.listPools({}, { signal })).pools);
  const error = useTask((signal) => poll(ask, 1500, signal), [refreshes]);
  return { pools, error, refresh: () => setRefreshes((last) => last + 1) };
}
