import { useMemo } from "preact/hooks";
import { formatCount } from "../format";
import { ProcessLink } from "./details";
import type { Explorer } from "./explorer";
import { endOf, marks, nameOf } from "./process";
import { summarize } from "./rows";
import { lengthLabel } from "./scale";
import type { Trace } from "./trace";

interface Props {
  trace: Trace;
  explorer: Explorer;
  version: number;
  retried: boolean;
}

export function Tools({ trace, explorer, version, retried }: Props) {
  const { filter, matches, now } = explorer;
  const { failed, running, longest } = useMemo(() => summarize(trace.processes, now), [trace, version, now]);
  const { victim } = trace;
  const count = trace.processes.length;
  return (
    <div class="toolbar tl-tools">
      <input
        type="search"
        aria-keyshortcuts="/"
        aria-label="Filter processes"
        placeholder="Name, argument or pid"
        value={filter.text}
        onInput={(event) => explorer.setFilter({ text: event.currentTarget.value })}
      />
      <button
        type="button"
        aria-pressed={filter.failedOnly}
        onClick={() => explorer.setFilter({ failedOnly: !filter.failedOnly })}
      >
        Failed only
      </button>
      <p class="tl-summary">
        {retried && <span>Attempt {trace.attempt}</span>}
        <span>
          <b>
            {matches && `${formatCount(matches.size)} of `}
            {formatCount(count)}
          </b>{" "}
          {count === 1 ? "process" : "processes"}
        </span>
        {running > 0 && (
          <span>
            <b>{formatCount(running)}</b> running
          </span>
        )}
        <span>
          <b>{formatCount(failed)}</b> failed
        </span>
        {victim && (
          <button type="button" class="tl-victim" title="Show it" onClick={() => explorer.reveal(victim)}>
            <i aria-hidden="true">{marks.oom}</i>
            <span class="clip">{nameOf(victim)}</span> was OOM-killed
          </button>
        )}
        {longest && count > 1 && (
          <span class="clip" title="The longest of those that have no children">
            longest: <ProcessLink process={longest} explorer={explorer} />{" "}
            <b>{lengthLabel(endOf(longest, now) - longest.start)}</b>
          </span>
        )}
      </p>
      <button type="button" onClick={explorer.toggleAll}>
        {explorer.anyCollapsed ? "Expand all" : "Collapse all"}
      </button>
      <span class="tl-zoom">
        <button
          type="button"
          aria-label="Zoom out"
          title="Zoom out (-)"
          disabled={!explorer.isZoomed}
          onClick={() => explorer.zoomBy(0.5)}
        >
          −
        </button>
        <button
          type="button"
          aria-label="Zoom in"
          title="Zoom in (+, or Ctrl and the wheel)"
          onClick={() => explorer.zoomBy(2)}
        >
          +
        </button>
        <button
          type="button"
          title="Show all of the time (0)"
          disabled={!explorer.isZoomed}
          onClick={() => explorer.setView(explorer.whole)}
        >
          Fit
        </button>
      </span>
    </div>
  );
}

/** Says what the trace lacks. */
export function Gaps({ trace: { dropped, downtimes, forgotten } }: { trace: Trace }) {
  const times = downtimes.length === 1 ? "once" : `${formatCount(downtimes.length)} times`;
  const sentences = [
    dropped > 0 &&
      `${formatCount(dropped)} ${dropped === 1 ? "event was" : "events were"} dropped, or overwritten by later ones.`,
    downtimes.length > 0 && `jobd was down ${times}, within the hatched time, and saw nothing meanwhile.`,
    forgotten > 0 && `This page has let go of the oldest ${formatCount(forgotten)} processes.`,
  ].filter(Boolean);
  return sentences.length === 0 ? null : (
    <p class="tl-banner">
      <span>
        <strong>The timeline is incomplete.</strong> {sentences.join(" ")}
      </span>
    </p>
  );
}
