import { type Signal, useComputed, useSignal } from "@preact/signals";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import type { FlowRunStep } from "../gen/job/v1/flow_pb";
import { EndReason } from "../gen/job/v1/job_pb";
import { Progress } from "../ui/state";
import { findDependents } from "./boxes";
import { columnsIn, type Layout, layOut, type Rectangle } from "./layout";
import type { LiveRun } from "./live";
import { describeNeeds, StepBadge, StepTime, stepLink, stepOutcome } from "./outcome";

/** What a run's graph keeps for as long as it is shown: a step's needs never change. */
function drawingOf(live: LiveRun) {
  const steps = [...live.steps.values()].map((step) => step.peek());
  const gutters = 66; // the page's padding, the panel's border and its scrollbar
  const layout = layOut(steps, columnsIn(innerWidth - gutters));
  const path = layout.edges.map((edge) => edge.path).join("");
  return { layout, path, order: [...layout.steps.keys()], dependents: findDependents(steps) };
}

/** The steps as a list of links, set on a picture of their edges. */
export function Graph({ live }: { live: LiveRun }) {
  const { layout, path, order, dependents } = useMemo(() => drawingOf(live), [live]);
  const list = useRef<HTMLOListElement>(null);
  const pointed = useSignal("");
  const elementOf = (name: string | undefined) =>
    list.current?.querySelector<HTMLElement>(`[data-step="${CSS.escape(name ?? "")}"]`);

  useLayoutEffect(() => {
    const unended = order.find((name) => live.steps.get(name)?.peek().status?.endedAt === undefined);
    const first = live.failedStep.peek() || (!live.run.peek().endedAt && unended) || order[0];
    elementOf(first)?.scrollIntoView({ block: "center", inline: "center" });
  }, [live]);

  const move = (event: KeyboardEvent) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const name = stepAt(event);
    const at = order.indexOf(name);
    const moves: Record<string, string | undefined> = {
      ArrowUp: live.steps.get(name)?.peek().needs[0],
      ArrowDown: dependents.get(name)?.[0],
      ArrowLeft: order[at - 1],
      ArrowRight: order[at + 1],
      Home: order[0],
      End: order.at(-1),
    };
    if (!Object.hasOwn(moves, event.key)) return;
    event.preventDefault();
    elementOf(moves[event.key])?.focus();
  };

  const point = (event: Event) => {
    pointed.value = stepAt(event);
  };

  return (
    <div class="graph-view">
      <div class="graph" style={{ width: layout.width, height: layout.height }}>
        <svg width={layout.width} height={layout.height} aria-hidden="true">
          {layout.frames.map(({ left, top, width, height }) => (
            <rect key={`${left} ${top}`} x={left} y={top} width={width} height={height} rx={10} />
          ))}
          <path d={path} />
          <PointedEdges layout={layout} pointed={pointed} />
        </svg>
        <ol ref={list} aria-label="Steps" onKeyDown={move} onFocusIn={point} onPointerOver={point}>
          {[...layout.steps].map(([name, place]) => {
            const step = live.steps.get(name);
            return step && <StepCard key={name} live={live} step={step} place={place} />;
          })}
        </ol>
      </div>
    </div>
  );
}

/** The name of the step on which an event happened, or "". */
function stepAt(event: Event): string {
  return (event.target as Element).closest<HTMLElement>("[data-step]")?.dataset.step ?? "";
}

/** Picks out the edges of the step that has the focus or is under the pointer. */
function PointedEdges({ layout, pointed }: { layout: Layout; pointed: Signal<string> }) {
  const name = pointed.value;
  const edges = layout.edges.filter(({ from, to }) => from.includes(name) || to.includes(name));
  return <path class="pointed" d={edges.map((edge) => edge.path).join("")} />;
}

function StepCard(props: { live: LiveRun; step: Signal<FlowRunStep>; place: Rectangle }) {
  const step = props.step.value;
  const failedFirst = useComputed(() => props.live.failedStep.value === step.name).value;
  const [, tone] = stepOutcome(step);
  const stopped = step.status?.reason === EndReason.CANCELLED;
  const kinds = [`step tone-${tone}`, step.reused && "reused", failedFirst && "failed-first"];
  return (
    <li style={{ ...props.place }}>
      {/* A step whose job has been removed links to nothing, but the keys still reach it. */}
      <a class={kinds.filter(Boolean).join(" ")} href={stepLink(step)} tabIndex={0} data-step={step.name}>
        <span class="step-line">
          <strong class="clip clip-start" title={step.name}>
            <bdi>{step.name}</bdi>
          </strong>
          <span class="muted">
            <StepTime step={step} />
          </span>
        </span>
        <span class="step-line">
          <StepBadge step={step} />
          {step.status?.array && <Progress counts={step.status.array} />}
        </span>
        {failedFirst && <span class="step-flag">{stopped ? "Stopped first" : "First failure"}</span>}
        {step.needs.length > 0 && <span class="visually-hidden">needs {describeNeeds(step)}</span>}
      </a>
    </li>
  );
}
