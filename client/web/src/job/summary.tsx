import { formatBytes, formatCommand, formatDuration, millis, printable, shortId } from "../format";
import { EndReason, type Job, JobState, type JobStatus } from "../gen/job/v1/job_pb";
import { href } from "../route";
import { attemptStatus, isFinal, outcome } from "../status";
import { Age, Badge, describeCounts, Elapsed, Progress } from "../ui/state";
import { useTitle } from "../ui/title";
import { copy } from "../ui/toast";
import { Actions } from "./actions";

export function commandOf({ request }: Job): string {
  return formatCommand([request?.program ?? "", ...(request?.args ?? [])]);
}

/** What a job is, how it stands and why. */
export function Summary({ job, attempt }: { job: Job; attempt: number }) {
  const status = attemptStatus(job, attempt);
  const name = printable(job.request?.name ?? "");
  const command = commandOf(job).slice(0, 500);
  useTitle(`${outcome(job.status)[0]}: ${name || command}`);
  return (
    <>
      <div class="job-head">
        <div class="job-name">
          <Badge status={status} />
          <h1 class="clip">{name || <code>{command}</code>}</h1>
          {name && <code class="clip muted wide-only">{command}</code>}
        </div>
        <Actions job={job} />
        <Facts job={job} status={status} />
      </div>
      <div role="status" class="verdict-slot">
        {status && <Verdict status={status} />}
      </div>
    </>
  );
}

function Facts({ job, status }: { job: Job; status: JobStatus | undefined }) {
  const [root = ""] = job.id.split(".");
  const usage = isFinal(status) ? status?.usage : undefined;
  return (
    <ul class="job-facts">
      <li>
        <button type="button" class="mono" title="Copy the id" onClick={() => copy(job.id, "the id")}>
          {shortId(job.id)}
        </button>
      </li>
      {job.index !== undefined && (
        <li>
          member of <a href={href(["jobs", root])}>{shortId(root)}</a>
        </li>
      )}
      {job.retryOf && (
        <li>
          retry of <a href={href(["jobs", job.retryOf])}>{shortId(job.retryOf)}</a>
        </li>
      )}
      <li>
        submitted <Age time={job.createdAt} /> by {printable(job.owner)} to {job.request?.pool}
      </li>
      {status?.startedAt && (
        <li>
          {isFinal(status) ? "ran" : "running"} for <Elapsed status={status} />
        </li>
      )}
      {usage && usage.peakMemoryBytes > 0 && (
        <li>
          {formatDuration(millis(usage.cpuTime))} of CPU, {formatBytes(usage.peakMemoryBytes)} at most
        </li>
      )}
      {status?.array && (
        <li>
          <Progress counts={status.array} /> {describeCounts(status.array)}
        </li>
      )}
    </ul>
  );
}

/** The server's messages are mostly predicates, such as "exited with code 1". */
function sentence(text: string): string {
  const whole = /^(exited|was|ran|did) /.test(text) ? `It ${text}` : text;
  // Anything else may begin with a flag, a path or a program's name, whose case counts.
  return `${printable(whole.replace(/^(the|its?|an?|no|job|attempt|give) /, (word) => word.charAt(0).toUpperCase() + word.slice(1)))}.`;
}

function Verdict({ status }: { status: JobStatus }) {
  const waiting = status.state === JobState.QUEUED && status.waiting;
  if (!waiting && (!isFinal(status) || status.succeeded)) return null;
  const lead = status.reason === EndReason.START_FAILED ? "It could not start: " : "";
  return (
    <div class={`verdict tone-${outcome(status)[1]}`}>
      <p>{sentence(waiting ? `It is waiting: ${waiting}` : lead + status.message)}</p>
      {status.hints.map((hint) => (
        <p key={hint} class="muted">
          {sentence(hint)}
        </p>
      ))}
    </div>
  );
}
