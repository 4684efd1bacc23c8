import type { Job } from "../gen/job/v1/job_pb";
import { Notice } from "../ui/notice";

export function Timeline({ job, attempt }: { job: Job; attempt: number }) {
  return <Notice title={`Timeline of ${job.id}, attempt ${attempt}`} />;
}
