import { formatCommand, formatCount, printable } from "../format";
import type { Explorer } from "./explorer";
import { type Exec, endOf, nameOf, type Process } from "./process";
import { Ending } from "./row";
import { lengthLabel, offsetLabel } from "./scale";
import type { Trace } from "./trace";

const maxExecs = 20;
const recordedBytes = 256;

/** All that the trace has about the selected process. */
export function Details({ process, trace, explorer }: { process: Process; trace: Trace; explorer: Explorer }) {
  const step = endOf(process, explorer.now) - process.start < 10 ? 0.01 : 1;
  const since = (time: number) => `+${offsetLabel(time - explorer.whole.from, step)}`;
  const { end } = process;
  const execs = process.execs.slice(-maxExecs);
  const caveat = caveatOf(process, trace);
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: it can scroll
    <section class="tl-details" aria-label="Selected process" tabIndex={0}>
      <header>
        <strong>{nameOf(process)}</strong>
        <Ending process={process} />
      </header>
      {process === trace.victim && (
        <p class="tl-verdict">{printable(trace.status?.message || "the kernel killed it for lack of memory")}.</p>
      )}
      <dl>
        <dt>pid</dt>
        <dd>{process.pid}</dd>
        <dt>Parent</dt>
        <dd>
          <Parent process={process} explorer={explorer} />
        </dd>
        <dt>Forked</dt>
        <dd title={new Date(process.start).toISOString()}>
          {process.inferred && "before "}
          {since(process.start)}
        </dd>
        {end !== undefined && (
          <>
            <dt>Ended</dt>
            <dd title={new Date(end).toISOString()}>{since(end)}</dd>
          </>
        )}
        <dt>Ran for</dt>
        <dd>
          {(process.inferred || process.outcome === "unknown") && "at least "}
          {lengthLabel(endOf(process, explorer.now) - process.start)}
        </dd>
        {process.children.length > 0 && (
          <>
            <dt>Children</dt>
            <dd>{formatCount(process.children.length)}</dd>
          </>
        )}
      </dl>
      {caveat && <p>{caveat}</p>}
      {execs.length < process.execs.length && (
        <p>{formatCount(process.execs.length - execs.length)} earlier execs are not listed.</p>
      )}
      {execs.map((exec) => (
        <div key={exec} class="tl-command">
          <p>
            {since(exec.time)} exec {printable(exec.path)}
          </p>
          <Command exec={exec} />
        </div>
      ))}
    </section>
  );
}

function Parent({ process, explorer }: { process: Process; explorer: Explorer }) {
  if (process.inferred) return <>not known</>;
  if (!process.parent) return <>the job’s shim (pid 1)</>;
  return <ProcessLink process={process.parent} explorer={explorer} withPid />;
}

/** A process's name, which selects it when clicked. */
export function ProcessLink({
  process,
  explorer,
  withPid,
}: {
  process: Process;
  explorer: Explorer;
  withPid?: boolean;
}) {
  return (
    <button type="button" class="tl-link" onClick={() => explorer.reveal(process)}>
      {nameOf(process)}
      {withPid && process.command && ` (pid ${process.pid})`}
    </button>
  );
}

function caveatOf(process: Process, { victim }: Trace): string | undefined {
  if (victim && process.outcome === "signal" && process.seen >= (victim.oomAt ?? 0))
    return `The whole job ended when ${nameOf(victim)} was OOM-killed.`;
  if (process.inferred)
    return "It is known only from its children. A process that never execs is reported when it exits.";
  if (process.outcome === "unknown") return "Its exit was not recorded.";
  if (process.mayHaveExited) return "Events were lost since it was last seen, so it may have exited.";
  if (process.execs.length === 0)
    return "No exec was recorded: it went on with its parent’s program, as a subshell does.";
  return undefined;
}

function Command({ exec: { args, argsHidden } }: { exec: Exec }) {
  if (argsHidden) return <span class="muted">Only the job’s owner and admins see its arguments.</span>;
  const cut = new TextEncoder().encode(args.join(" ")).length >= recordedBytes - 1;
  return (
    <code>
      {args.map((arg, i) => [i > 0 && " ", <span key={i}>{formatCommand([arg])}</span>])}
      {cut && "…"}
    </code>
  );
}
