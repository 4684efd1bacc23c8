import { Code } from "@connectrpc/connect";
import { useState } from "preact/hooks";
import { hasCode, jobs, sleep, withReconnect } from "../api";
import type { Job } from "../gen/job/v1/job_pb";
import { useTask } from "../task";

/** How often to ask again while nothing changes: why a job waits, and its usage, come with no event. */
const refreshMs = 2000;
const minPauseMs = 100;

/** Keeps a job current. Watching only says when to ask, since QueryJob alone gives all of its fields. */
export function useLiveJob(id: string): { job?: Job; error: unknown; removed: boolean } {
  const [job, setJob] = useState<Job>();
  const error = useTask(
    (signal) =>
      withReconnect(async (connection) => {
        let changed = new AbortController();
        const watch = async () => {
          for await (const _ of jobs.watchJobs({ id }, { signal: connection })) changed.abort();
        };
        const ask = async () => {
          for (;;) {
            changed = new AbortController();
            const { job } = await jobs.queryJob({ id }, { signal: connection });
            setJob(job);
            await sleep(minPauseMs, connection);
            await sleep(job?.status?.endedAt ? 30 * refreshMs : refreshMs, changed.signal);
          }
        };
        await Promise.all([watch(), ask()]);
      }, signal),
    [id],
  );
  return { job, error, removed: job !== undefined && hasCode(error, Code.NotFound) };
}
