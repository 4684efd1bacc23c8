import { useState } from "preact/hooks";
import { schedules } from "../api";
import type { Schedule } from "../gen/job/v1/schedule_pb";
import { isOwnerOrAdmin, may } from "../session";
import { ConfirmButton } from "../ui/confirm";
import { perform, toast } from "../ui/toast";
import { recordName } from "./record";

interface Props {
  schedule: Schedule;
  onChange: () => void;
  onRemove: () => void;
  /** The key that removes it, on a page that has only this schedule. */
  removeShortcut?: string;
}

/** The buttons for what this user can do to a schedule. */
export function ScheduleActions({ schedule, onChange, onRemove, removeShortcut }: Props) {
  const { name, owner, paused } = schedule;
  const mayStart = may("job:start") && isOwnerOrAdmin(owner);
  const pause = () => perform("pause the schedule", () => schedules.pauseSchedule({ name, owner })).then(onChange);
  const resume = () => perform("resume the schedule", () => schedules.resumeSchedule({ name, owner })).then(onChange);
  const remove = () =>
    perform("remove the schedule", async () => {
      await schedules.removeSchedule({ name, owner });
      toast(`Removed schedule ${name}.`);
      onRemove();
    });
  const toggle = paused ? "Resume" : "Pause";
  return (
    <div class="toolbar">
      {mayStart && <RunNow schedule={schedule} onChange={onChange} />}
      {(paused ? mayStart : may("job:stop")) && (
        <button type="button" aria-label={`${toggle} schedule ${name}`} onClick={paused ? resume : pause}>
          {toggle}
        </button>
      )}
      {may("job:stop") && isOwnerOrAdmin(owner) && (
        <ConfirmButton verb="Remove" subject={`schedule ${name}`} shortcut={removeShortcut} onConfirm={remove}>
          It makes no more runs, and its records are deleted for good. The jobs that it has made stay.
        </ConfirmButton>
      )}
    </div>
  );
}

function RunNow({ schedule: { name, owner }, onChange }: Pick<Props, "schedule" | "onChange">) {
  const [busy, setBusy] = useState(false);
  // The call takes no key, so a double click must not make it twice.
  const runNow = async (event: MouseEvent) => {
    if (busy || event.detail > 1) return;
    setBusy(true);
    await perform("run the schedule", async () => {
      const { run } = await schedules.runSchedule({ name, owner });
      if (run) toast(`Submitted ${recordName(run)}.`);
    });
    setBusy(false);
    onChange();
  };
  return (
    <button type="button" aria-label={`Run now: schedule ${name}`} aria-disabled={busy} onClick={runNow}>
      Run now
    </button>
  );
}
