import type { Job } from "../gen/job/v1/job_pb";
import { Notice } from "../ui/notice";

export function Usage({ job, attempt }: { job: Job; attempt: number }) {
  return <Notice title={`Usage of ${job.id}, attempt ${attempt}`} />;
}
