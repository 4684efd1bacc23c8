import { formatCommand, printable, signalName } from "./format";
import { EndReason, type Job, JobState, type JobStatus, type RunJobRequest } from "./gen/job/v1/job_pb";

export function isFinal(status: JobStatus | undefined): boolean {
  return status?.state === JobState.STOPPED || status?.state === JobState.FAILED;
}

/** The status of one attempt, where 0 is the latest. */
export function attemptStatus(job: Job, attempt: number): JobStatus | undefined {
  if (attempt === 0 || attempt === job.status?.attempt) return job.status;
  return job.earlierAttempts.find((status) => status.attempt === attempt);
}

/** A job's command line. With no program, it runs its image's own command, or is a live sandbox. */
export function commandLine(
  request: Pick<RunJobRequest, "program" | "args" | "image" | "rootfs" | "sandbox"> | undefined,
): string {
  if (request?.sandbox) return "(live sandbox)";
  const { program = "", args = [], image, rootfs } = request ?? {};
  if (program || !(image || rootfs)) return formatCommand([program, ...args]);
  return `(the command of ${printable(image || rootfs || "")}) ${formatCommand(args)}`.trimEnd();
}

export type Tone = "idle" | "busy" | "ok" | "warn" | "bad";

/** A status in a word or two, and its colour. */
export function outcome(status: JobStatus | undefined): [label: string, tone: Tone] {
  if (status?.unreachable) return ["Unreachable", "warn"];
  if (status?.paused) return ["Paused", "warn"];
  if (status?.held && status.state === JobState.QUEUED) return ["Held", "warn"];
  switch (status?.state) {
    case undefined:
    case JobState.QUEUED:
      return ["Queued", "idle"];
    case JobState.CREATED:
      return ["Starting", "busy"];
    case JobState.STARTED:
      return ["Running", "busy"];
    case JobState.STOPPING:
      return ["Stopping", "warn"];
  }
  if (status?.succeeded && status.killed.some(({ working }) => working)) return ["Helpers killed", "warn"];
  if (status?.succeeded && status.reason === EndReason.IDLE) return ["Went idle", "ok"];
  if (status?.succeeded) return ["Succeeded", "ok"];
  switch (status?.reason) {
    case EndReason.CANCELLED:
      return ["Stopped", "warn"];
    case EndReason.SHUTDOWN:
      return ["Shut down", "warn"];
    case EndReason.CHECKPOINTED:
      return ["Checkpointed", "idle"];
    case EndReason.EXITED:
    case EndReason.COMPLETED:
      return [status.array ? "Failed" : `Exit ${status.exitCode}`, "bad"];
    case EndReason.SIGNALED:
      return [signalName(status.signal), "bad"];
    case EndReason.OOM_KILLED:
      return ["Out of memory", "bad"];
    case EndReason.DISK_FULL:
      return ["Disk full", "bad"];
    case EndReason.OUTPUT_FAILED:
      return ["Output file failed", "bad"];
    case EndReason.REQUEUED:
      return ["Requeued", "idle"];
    case EndReason.TIMED_OUT:
      return ["Timed out", "bad"];
    case EndReason.OUT_OF_CPU_TIME:
      return ["Out of CPU time", "bad"];
    case EndReason.START_FAILED:
      return ["Could not start", "bad"];
    case EndReason.LOST:
      return ["Lost", "bad"];
    case EndReason.DEPENDENCY_FAILED:
      return ["Skipped", "warn"];
    default:
      return ["Failed", "bad"];
  }
}
