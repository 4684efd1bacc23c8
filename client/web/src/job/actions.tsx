import { useMemo, useState } from "preact/hooks";
import { jobs } from "../api";
import { jobNumber, plural } from "../format";
import { type Job, JobState } from "../gen/job/v1/job_pb";
import { href, navigate } from "../route";
import { isOwner, may, mayChange } from "../session";
import { isFinal } from "../status";
import { Dialog } from "../ui/dialog";
import { perform, toast } from "../ui/toast";
import type { Changes } from "./changes";
import { ChangesDialog } from "./edit";
import { Steering } from "./steering";

/** The buttons for what this user can do to this job now. */
export function Actions({ job }: { job: Job }) {
  const ended = isFinal(job.status);
  return (
    <div class="toolbar">
      {!ended && <Steering job={job} />}
      {!ended && may("job:stop") && <Stop job={job} />}
      {ended && mayChange(job) && <Retry job={job} />}
      {ended && may("job:stop") && job.index === undefined && <Remove job={job} />}
    </div>
  );
}

function Stop({ job }: { job: Job }) {
  const [asking, setAsking] = useState(false);
  const { state, array } = job.status ?? {};
  const queued = state === JobState.QUEUED;
  const stopping = state === JobState.STOPPING;
  const stop = (kill: boolean) => {
    setAsking(false);
    perform("stop the job", () => jobs.stopJob({ id: job.id, grace: kill ? {} : undefined }));
  };
  return (
    <>
      <button type="button" class="danger" aria-keyshortcuts="s" onClick={() => setAsking(true)}>
        {stopping ? "Kill" : "Stop"}
      </button>
      {asking && (
        <Dialog title={`Stop job ${jobNumber(job)}?`} onClose={() => setAsking(false)}>
          <p>
            {array && `This ends ${plural(array.queued + array.running, "member")}. `}
            {queued ? "It leaves the queue, and will not run." : "Stop sends SIGTERM, and SIGKILL 10 seconds later."}
          </p>
          <footer>
            <button type="button" onClick={() => setAsking(false)}>
              Cancel
            </button>
            {!queued && (
              <button type="button" class="danger" onClick={() => stop(true)}>
                Kill now
              </button>
            )}
            {!stopping && (
              <button type="button" class="primary danger" onClick={() => stop(false)}>
                Stop
              </button>
            )}
          </footer>
        </Dialog>
      )}
    </>
  );
}

function Retry({ job }: { job: Job }) {
  // With a key, a second click makes no second job, even if the first one's answer was lost.
  const key = useMemo(() => crypto.randomUUID(), []);
  const [changing, setChanging] = useState(false);
  const { failed = 0, size = 0 } = job.status?.array ?? {};
  const send = async (how: Changes | { failedOnly: boolean }, key: string) => {
    const { id } = await jobs.retryJob({ id: job.id, key, ...how });
    navigate(href(["jobs", id]));
  };
  const retry = (failedOnly: boolean) => perform("retry the job", () => send({ failedOnly }, `${key}-${failedOnly}`));
  return (
    <>
      {failed > 0 && failed < size && (
        <button type="button" onClick={() => retry(true)}>
          Retry failed
        </button>
      )}
      <button type="button" onClick={() => retry(false)}>
        {size ? "Retry all" : "Retry"}
      </button>
      <button type="button" onClick={() => setChanging(true)}>
        Retry with changes
      </button>
      {changing && job.request && (
        <ChangesDialog
          title={`Retry job ${jobNumber(job)}`}
          verb="Retry"
          request={job.request}
          withSecrets={isOwner(job.owner)}
          send={send}
          onClose={() => setChanging(false)}
        />
      )}
    </>
  );
}

function Remove({ job }: { job: Job }) {
  const [asking, setAsking] = useState(false);
  const remove = () => {
    setAsking(false);
    perform("remove the job", async () => {
      await jobs.removeJob({ id: job.id });
      toast(`Removed job ${jobNumber(job)}.`);
      navigate("#/jobs");
    });
  };
  return (
    <>
      <button type="button" class="danger" aria-keyshortcuts="Delete" onClick={() => setAsking(true)}>
        Remove
      </button>
      {asking && (
        <Dialog title={`Remove job ${jobNumber(job)}?`} onClose={() => setAsking(false)}>
          <p>{job.status?.array ? "All its members'" : "Its"} output, trace and files are deleted for good.</p>
          <footer>
            <button type="button" onClick={() => setAsking(false)}>
              Cancel
            </button>
            <button type="button" class="primary danger" onClick={remove}>
              Remove
            </button>
          </footer>
        </Dialog>
      )}
    </>
  );
}
