import type { Signal } from "@preact/signals";
import type { FlowRunStep } from "../gen/job/v1/flow_pb";
import { EndReason, JobState } from "../gen/job/v1/job_pb";
import { isFinal } from "../status";
import { Notice } from "../ui/notice";
import { Progress } from "../ui/state";
import type { LiveRun } from "./live";
import { describeNeeds, StepBadge, StepTime, stepLink } from "./outcome";

function isRunning({ status }: FlowRunStep): boolean {
  return status !== undefined && status.state !== JobState.QUEUED && !isFinal(status);
}

/** A step that was skipped did not fail itself, and there may be a thousand after one that did. */
function hasFailed({ status }: FlowRunStep): boolean {
  return isFinal(status) && !status?.succeeded && status?.reason !== EndReason.DEPENDENCY_FAILED;
}

/** The steps as a table. `show` may be "running" or "failed", and `search` is part of a name. */
export function StepTable({ live, show, search }: { live: LiveRun; show: string; search: string }) {
  const passes = (step: Signal<FlowRunStep>) => {
    if (!step.peek().name.toLowerCase().includes(search.toLowerCase())) return false;
    if (show === "running") return isRunning(step.value);
    return show !== "failed" || hasFailed(step.value);
  };
  const steps = [...live.steps].filter(([, step]) => passes(step));
  if (steps.length === 0) return <Notice title="No step matches" />;
  return (
    <div class="graph-view">
      <table class="table records" aria-label="Steps">
        <thead>
          <tr>
            <th class="medium">State</th>
            <th>Step</th>
            <th class="wide-only">Needs</th>
            <th class="brief number wide-only">Job</th>
            <th class="medium number wide-only">Ran for</th>
          </tr>
        </thead>
        <tbody>
          {steps.map(([name, step]) => (
            <StepRow key={name} current={step} />
          ))}
        </tbody>
      </table>
    </div>
  );
}

function StepRow({ current }: { current: Signal<FlowRunStep> }) {
  const step = current.value;
  const link = stepLink(step);
  return (
    <tr>
      <td>
        <StepBadge step={step} />
      </td>
      <td>
        {link ? (
          <a class="row-link" href={link}>
            <strong class="clip">{step.name}</strong>
            {step.status?.array && <Progress counts={step.status.array} />}
          </a>
        ) : (
          step.name
        )}
      </td>
      <td class="muted wide-only">{describeNeeds(step)}</td>
      <td class="number muted wide-only">{link && String(step.jobNumber)}</td>
      <td class="number wide-only">
        <StepTime step={step} />
      </td>
    </tr>
  );
}
