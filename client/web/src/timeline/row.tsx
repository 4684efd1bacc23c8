import { formatCount, printable } from "../format";
import { argumentsOf, type Exec, endingOf, endOf, hasFailed, marks, nameOf, type Process } from "./process";
import { descendantsOf, type Row } from "./rows";
import { clamp, fractionOf, lengthLabel, percent, type Span } from "./scale";

export const rowHeight = 24;
const deepestIndent = 12;

export const rowId = (process: Process) => `process-${process.id}`;

interface Props {
  row: Row;
  index: number;
  view: Span;
  now: number;
  selected: boolean;
}

export function ProcessRow({ row, index, view, now, selected }: Props) {
  const { process } = row;
  const hidden = row.expanded === false ? descendantsOf(process) : [];
  const holdsVictim = hidden.some(({ outcome }) => outcome === "oom");
  const failed = hidden.filter(hasFailed).length;
  return (
    // biome-ignore lint/a11y/useFocusableInteractive: the tree has the focus, and names its active item
    <div
      id={rowId(process)}
      class={`tl-row tl-${process.outcome}${row.context ? " tl-context" : ""}`}
      style={{ top: `${index * rowHeight}px` }}
      data-index={index}
      role="treeitem"
      aria-level={row.depth + 1}
      aria-posinset={row.position}
      aria-setsize={row.siblings}
      aria-expanded={row.expanded}
      aria-selected={selected}
    >
      <span class="tl-name">
        {guidesOf(row).map((guide, level) => (
          <i key={level} class={`tl-guide ${guide}`} />
        ))}
        <i class={row.expanded === undefined ? "tl-leaf" : "tl-toggle"} />
        <b>{nameOf(process)}</b>{" "}
        {hidden.length > 0 && (
          <span class={holdsVictim ? "tl-hidden tl-oom" : "tl-hidden"}>
            +{formatCount(hidden.length)}
            {holdsVictim ? ", one OOM-killed" : failed > 0 && `, ${formatCount(failed)} failed`}
          </span>
        )}
        <span class="tl-arguments">{argumentsOf(process)}</span>
      </span>{" "}
      <span class="tl-track" aria-hidden="true">
        <Bar process={process} view={view} now={now} />
      </span>
      <span class="tl-result">
        <span class="tl-length">
          {process.outcome !== "unknown" && lengthLabel(endOf(process, now) - process.start)}
        </span>{" "}
        <Ending process={process} />
      </span>
    </div>
  );
}

export function Ending({ process }: { process: Process }) {
  return (
    <span class={`tl-ending tl-${process.outcome}`}>
      <i aria-hidden="true">{marks[process.outcome]}</i>
      <span>{endingOf(process)}</span>
    </span>
  );
}

/** The lines that join a row to its ancestors, outermost first. */
function guidesOf(row: Row): string[] {
  const guides: string[] = [];
  for (let at = row; at.parent && guides.length < deepestIndent; at = at.parent) {
    const classes: string[] = [];
    if (at.position < at.siblings) classes.push("tl-through");
    if (at === row) classes.push("tl-branch");
    guides.unshift(classes.join(" "));
  }
  return guides;
}

/** The style of a box from one time to another. Browsers misplace very wide boxes, so what lies outside the view is cut off. */
export function boxOf(view: Span, from: number, to: number) {
  const overhang = 0.006;
  const left = clamp(fractionOf(view, from), -overhang, 1 + overhang);
  const right = clamp(fractionOf(view, to), -overhang, 1 + overhang);
  return { left: percent(left), width: percent(right - left) };
}

const maxSegments = 50;
const minLabelled = 0.1;

function labelOf({ path, args }: Exec): string {
  return printable([path.split("/").at(-1), ...args.slice(1)].join(" "));
}

function Bar({ process, view, now }: { process: Process; view: Span; now: number }) {
  const end = endOf(process, now);
  if (end < view.from) return <i class="tl-beyond tl-before">‹</i>;
  if (process.start > view.to) return <i class="tl-beyond tl-after">›</i>;
  const segments = process.execs
    .map((exec, i) => ({ exec, to: process.execs[i + 1]?.time ?? end }))
    .filter(({ exec, to }) => to >= view.from && exec.time <= view.to)
    .slice(-maxSegments);
  return (
    <>
      <i class="tl-life" style={boxOf(view, process.start, end)} />
      {segments.map(({ exec, to }) => (
        <i
          key={exec}
          class={exec === process.execs[0] ? "tl-exec" : "tl-exec tl-again"}
          style={boxOf(view, exec.time, to)}
        >
          {fractionOf(view, to) - fractionOf(view, exec.time) > minLabelled && labelOf(exec)}
        </i>
      ))}
      {process.outcome !== "ok" && end <= view.to && (
        <i class="tl-cap" style={{ left: percent(fractionOf(view, end)) }}>
          {marks[process.outcome]}
        </i>
      )}
    </>
  );
}
