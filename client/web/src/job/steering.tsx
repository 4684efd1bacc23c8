import { useState } from "preact/hooks";
import { jobs } from "../api";
import { jobNumber } from "../format";
import { type Job, JobState } from "../gen/job/v1/job_pb";
import { isOwner, may, mayChange } from "../session";
import { Dialog } from "../ui/dialog";
import { perform, toast } from "../ui/toast";
import type { Changes } from "./changes";
import { ChangesDialog } from "./edit";

/** The buttons that change a job on its way. */
export function Steering({ job }: { job: Job }) {
  const { state, array } = job.status ?? {};
  const isMember = job.index !== undefined;
  const queued = state === JobState.QUEUED;
  const running = state === JobState.STARTED || state === JobState.STOPPING;
  const hasQueued = array ? array.queued > 0 : queued;
  return (
    <>
      {state !== JobState.STOPPING && may("job:stop") && <Pause job={job} />}
      {hasQueued && !isMember && may("job:stop") && <MoveFirst job={job} />}
      {queued && !isMember && mayChange(job) && <Edit job={job} />}
      {running && mayChange(job) && <Signal job={job} />}
      {state === JobState.STARTED && !job.request?.stdin && mayChange(job) && <Requeue job={job} />}
    </>
  );
}

function Pause({ job: { id, status } }: { job: Job }) {
  const paused = status?.held || status?.paused;
  const toggle = () =>
    paused
      ? perform("resume the job", () => jobs.resumeJob({ id }))
      : perform("pause the job", () => jobs.pauseJob({ id }));
  const pauseLabel = status?.state === JobState.QUEUED ? "Hold" : "Pause";
  return (
    <button type="button" onClick={toggle}>
      {paused ? "Resume" : pauseLabel}
    </button>
  );
}

function MoveFirst({ job }: { job: Job }) {
  const move = () =>
    perform("move the job", async () => {
      await jobs.moveJobFirst({ id: job.id });
      toast(`Job ${jobNumber(job)} is now ahead of its owner's other jobs.`);
    });
  return (
    <button type="button" onClick={move}>
      Move first
    </button>
  );
}

function Edit({ job }: { job: Job }) {
  const [editing, setEditing] = useState(false);
  const send = async (changes: Changes) => {
    const { warnings } = await jobs.editJob({ id: job.id, ...changes });
    toast(warnings.length ? `Saved, but ${warnings.join("; ")}.` : "Saved.");
  };
  return (
    <>
      <button type="button" onClick={() => setEditing(true)}>
        Edit
      </button>
      {editing && job.request && (
        <ChangesDialog
          title={`Edit job ${jobNumber(job)}`}
          verb="Save"
          request={job.request}
          withSecrets={isOwner(job.owner) && job.request.private} // an edit cannot give a job its first secret
          send={send}
          onClose={() => setEditing(false)}
        />
      )}
    </>
  );
}

function Requeue({ job }: { job: Job }) {
  const [asking, setAsking] = useState(false);
  const requeue = () => {
    setAsking(false);
    perform("requeue the job", () => jobs.requeueJob({ id: job.id }));
  };
  return (
    <>
      <button type="button" onClick={() => setAsking(true)}>
        Requeue
      </button>
      {asking && (
        <Dialog title={`Requeue job ${jobNumber(job)}?`} onClose={() => setAsking(false)}>
          <p>
            {job.status?.array ? "Each running member" : "The job"} is stopped, and then runs again from its beginning.
          </p>
          <footer>
            <button type="button" onClick={() => setAsking(false)}>
              Cancel
            </button>
            <button type="button" class="primary danger" onClick={requeue}>
              Requeue
            </button>
          </footer>
        </Dialog>
      )}
    </>
  );
}

const commonSignals = ["HUP", "INT", "QUIT", "TERM", "USR1", "USR2"];

function Signal({ job }: { job: Job }) {
  const [asking, setAsking] = useState(false);
  const send = (event: SubmitEvent) => {
    event.preventDefault();
    const form = new FormData(event.target as HTMLFormElement);
    const signal = String(form.get("signal"));
    setAsking(false);
    perform("signal the job", async () => {
      await jobs.signalJob({ id: job.id, signal, allProcesses: form.has("all") });
      toast(`Sent ${signal}.`);
    });
  };
  return (
    <>
      <button type="button" onClick={() => setAsking(true)}>
        Signal
      </button>
      {asking && (
        <Dialog title={`Signal job ${jobNumber(job)}`} onClose={() => setAsking(false)}>
          <form class="short-form" onSubmit={send}>
            <label class="toolbar">
              Name or number <input name="signal" type="text" list="signals" size={8} required autocomplete="off" />
            </label>
            <datalist id="signals">
              {commonSignals.map((name) => (
                <option key={name} value={name} />
              ))}
            </datalist>
            <label class="toolbar">
              <input name="all" type="checkbox" /> To all its processes, and not only the main one
            </label>
            <footer>
              <button type="button" onClick={() => setAsking(false)}>
                Cancel
              </button>
              <button type="submit" class="primary">
                Send
              </button>
            </footer>
          </form>
        </Dialog>
      )}
    </>
  );
}
