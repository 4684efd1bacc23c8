import { printable, signalName } from "../format";

export type Outcome = "ok" | "failed" | "signal" | "oom" | "running" | "unknown";

export interface Exec {
  time: number;
  path: string;
  args: string[];
  argsHidden: boolean;
}

/** Times are in milliseconds since the epoch. */
export interface Process {
  /** Unlike a pid, it is never used again. */
  readonly id: number;
  readonly pid: number;
  parent: Process | undefined;
  /** In the order of their forks. */
  children: Process[];
  readonly execs: Exec[];
  command: string;
  outcome: Outcome;
  start: number;
  /** The time of its latest event. */
  seen: number;
  end: number | undefined;
  oomAt: number | undefined;
  exitCode: number | undefined;
  signal: number;
  /** It is known only from its children, so its start and its parent are estimates. */
  inferred: boolean;
  /** Events were lost since its last one, and its exit may be among them. */
  mayHaveExited: boolean;
  /** It is in the tree: among the roots, or its parent's children. */
  placed: boolean;
}

export function newProcess(id: number, pid: number, start: number): Process {
  return {
    id,
    pid,
    start,
    seen: start,
    parent: undefined,
    children: [],
    execs: [],
    command: "",
    outcome: "running",
    end: undefined,
    oomAt: undefined,
    exitCode: undefined,
    signal: 0,
    inferred: true,
    mayHaveExited: false,
    placed: false,
  };
}

export function nameOf(process: Process): string {
  const program = process.execs.at(-1)?.path.split("/").at(-1) ?? "";
  // The kernel cuts its own name for a process to 15 bytes.
  const name = process.command.length >= 15 && program.startsWith(process.command) ? program : process.command;
  return printable(name) || `pid ${process.pid}`;
}

export function argumentsOf(process: Process): string {
  const exec = process.execs.at(-1);
  if (exec?.argsHidden) return "(its arguments are hidden)";
  return exec ? printable(exec.args.slice(1).join(" ")) : "(fork)";
}

export function endingOf(process: Process): string {
  switch (process.outcome) {
    case "ok":
    case "failed":
      return `exit ${process.exitCode}`;
    case "signal":
      return signalName(process.signal);
    case "oom":
      return "OOM-killed";
    case "running":
      return process.mayHaveExited ? "running?" : "running";
    case "unknown":
      return "unknown";
  }
}

export const marks: Record<Outcome, string> = {
  ok: "✓",
  failed: "✕",
  signal: "◆",
  oom: "▲",
  running: "▸",
  unknown: "?",
};

export function hasFailed({ outcome }: Process): boolean {
  return outcome === "failed" || outcome === "signal" || outcome === "oom";
}

/** Where its bar ends. One whose exit was never seen ends where it was last known to live. */
export function endOf(process: Process, now: number): number {
  if (process.end !== undefined) return process.end;
  return process.outcome === "unknown" ? Math.max(process.seen, process.children.at(-1)?.start ?? 0) : now;
}
