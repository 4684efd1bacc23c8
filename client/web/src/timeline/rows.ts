import { argumentsOf, endingOf, endOf, hasFailed, nameOf, type Process } from "./process";

export interface Row {
  process: Process;
  parent: Row | undefined;
  depth: number;
  /** Its place among the siblings that are shown, from 1, and their count. */
  position: number;
  siblings: number;
  /** Absent if it has no children to show. */
  expanded: boolean | undefined;
  /** It is shown only because a descendant passes the filter. */
  context: boolean;
}

export interface Filter {
  text: string;
  failedOnly: boolean;
}

const searchTexts = new WeakMap<Process, string>();

function searchText(process: Process): string {
  let text = searchTexts.get(process);
  if (text === undefined) {
    const earlier = process.execs.map((exec) => `${exec.path} ${exec.args.join(" ")}`);
    text = [process.pid, nameOf(process), argumentsOf(process), endingOf(process), ...earlier].join(" ").toLowerCase();
    if (process.end !== undefined) searchTexts.set(process, text);
  }
  return text;
}

/** The processes that pass, or undefined if the filter is empty. */
export function matching(processes: Process[], { text, failedOnly }: Filter): Set<Process> | undefined {
  const wanted = text.trim().toLowerCase();
  if (!wanted && !failedOnly) return undefined;
  return new Set(
    processes.filter(
      (process) => (!failedOnly || hasFailed(process)) && (!wanted || searchText(process).includes(wanted)),
    ),
  );
}

function withAncestors(processes: Set<Process>): Set<Process> {
  const all = new Set(processes);
  // The loop also reaches the processes that it adds.
  for (const { parent } of all) {
    if (parent) all.add(parent);
  }
  return all;
}

/** Lists the tree depth first. It does not recurse, since a job chooses how deep that is. */
export function flatten(roots: Process[], collapsed: ReadonlySet<Process>, matches: Set<Process> | undefined): Row[] {
  const kept = matches && withAncestors(matches);
  const shown = (processes: Process[]) => (kept ? processes.filter((process) => kept.has(process)) : processes);
  const rows: Row[] = [];
  const stack: Row[] = [];
  const push = (processes: Process[], parent?: Row) => {
    const depth = parent ? parent.depth + 1 : 0;
    for (let position = processes.length; position > 0; position--) {
      const process = processes[position - 1] as Process;
      stack.push({
        process,
        parent,
        depth,
        position,
        siblings: processes.length,
        expanded: undefined,
        context: matches?.has(process) === false,
      });
    }
  };
  push(shown(roots));
  for (let row = stack.pop(); row; row = stack.pop()) {
    rows.push(row);
    const children = shown(row.process.children);
    if (children.length > 0) row.expanded = !collapsed.has(row.process);
    if (row.expanded) push(children, row);
  }
  return rows;
}

export function descendantsOf(process: Process): Process[] {
  const all = [...process.children];
  // The loop also reaches the processes that it appends.
  for (const { children } of all) {
    for (const child of children) all.push(child);
  }
  return all;
}

export interface Summary {
  failed: number;
  running: number;
  /** Of those with no children, since a parent that waits always outlasts them. */
  longest: Process | undefined;
}

export function summarize(processes: Process[], now: number): Summary {
  const summary: Summary = { failed: 0, running: 0, longest: undefined };
  let most = -1;
  for (const process of processes) {
    if (hasFailed(process)) summary.failed++;
    if (process.outcome === "running") summary.running++;
    const length = endOf(process, now) - process.start;
    if (process.children.length === 0 && !process.mayHaveExited && length > most) {
      most = length;
      summary.longest = process;
    }
  }
  return summary;
}
