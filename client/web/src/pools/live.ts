import { pools as service } from "../api";
import type { Pool } from "../gen/job/v1/pool_pb";
import { usePolled } from "../task";

/** Keeps the pools current. `refresh` asks at once. */
export function usePools(): { pools?: Pool[]; error: unknown; refresh: () => void } {
  const { value, error, refresh } = usePolled((signal) => service.listPools({}, { signal }));
  return { pools: value?.pools, error, refresh };
}
