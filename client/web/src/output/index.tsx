import type { Job } from "../gen/job/v1/job_pb";
import { Notice } from "../ui/notice";

export function Output({ job, attempt }: { job: Job; attempt: number }) {
  return <Notice title={`Output of ${job.id}, attempt ${attempt}`} />;
}
