import { useState } from "preact/hooks";
import { jobs, poll, withReconnect } from "../api";
import type { GetJobUsageResponse, Job } from "../gen/job/v1/job_pb";
import { attemptStatus } from "../status";
import { useTask } from "../task";

/** An attempt's samples, kept current while it runs. */
export function useSamples(job: Job, attempt: number): { usage: GetJobUsageResponse | undefined; error: unknown } {
  const [usage, setUsage] = useState<GetJobUsageResponse>();
  const status = attemptStatus(job, attempt);
  const running = status?.startedAt !== undefined && status.endedAt === undefined;
  const error = useTask(
    (signal) => {
      const ask = async (signal: AbortSignal) => setUsage(await jobs.getJobUsage({ id: job.id, attempt }, { signal }));
      return running ? poll(ask, 1000, signal) : withReconnect(ask, signal);
    },
    [job.id, attempt, running, status?.attempt, status?.state],
  );
  return { usage, error };
}
