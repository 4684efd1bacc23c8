import { useEffect, useMemo, useState } from "preact/hooks";
import { endOf, type Process } from "./process";
import { type Filter, flatten, matching } from "./rows";
import { confine, fractionOf, lengthOf, pan, type Span, zoom } from "./scale";
import type { Trace } from "./trace";

const noFilter: Filter = { text: "", failedOnly: false };

export type Explorer = ReturnType<typeof useExplorer>;

/** What the user has chosen to see of a trace. `version` changes whenever the trace does. */
export function useExplorer(trace: Trace, version: number) {
  const [filter, setFilterState] = useState(noFilter);
  const [collapsed, setCollapsed] = useState<ReadonlySet<Process>>(new Set());
  const [chosen, setChosen] = useState<Process>();
  const [revealed, setRevealed] = useState(0);
  const [zoomed, setZoomed] = useState<Span>();

  const now = useMemo(() => (trace.status ? trace.latest : Math.max(trace.latest, Date.now())), [trace, version]);
  // The margin leaves room for the marks at the ends of bars.
  const whole = { from: trace.start, to: trace.start + Math.max(0.1, now - trace.start) * 1.025 };
  const view = zoomed ?? whole;

  const matches = useMemo(() => matching(trace.processes, filter), [trace, version, filter]);
  const rows = useMemo(() => flatten(trace.roots, collapsed, matches), [trace, version, collapsed, matches]);
  const selected = chosen ?? trace.roots[0];
  const selectedIndex = useMemo(() => rows.findIndex((row) => row.process === selected), [rows, selected]);

  const setView = (next: Span) => setZoomed(confine(next, whole));
  const select = (process: Process | undefined) => {
    if (!process) return;
    setChosen(process);
    const outOfView = process.start > view.to || endOf(process, now) < view.from;
    if (outOfView) setView(pan(view, fractionOf(view, process.start) - 0.25));
    setRevealed((count) => count + 1);
  };
  /** Selects a process that a filter or a collapsed ancestor may be hiding. */
  const reveal = (process: Process) => {
    const open = new Set(collapsed);
    for (let above = process.parent; above; above = above.parent) open.delete(above);
    setCollapsed(open);
    if (matches && !matches.has(process)) setFilterState(noFilter);
    select(process);
  };

  // Events that follow the kill can still add rows above the victim's.
  useEffect(() => {
    if (trace.victim && (!chosen || chosen === trace.victim)) reveal(trace.victim);
  }, [trace.victim, trace.status]);

  return {
    now,
    whole,
    view,
    rows,
    filter,
    matches,
    selected,
    selectedIndex,
    revealed,
    setView,
    select,
    reveal,
    isZoomed: zoomed !== undefined,
    anyCollapsed: collapsed.size > 0,
    setFilter(change: Partial<Filter>) {
      setFilterState({ ...filter, ...change });
      setCollapsed(new Set());
      setRevealed((count) => count + 1);
    },
    toggle(process: Process) {
      const next = new Set(collapsed);
      if (next.has(process)) next.delete(process);
      else next.add(process);
      setCollapsed(next);
    },
    toggleAll() {
      const branches = trace.processes.filter((process) => process.parent && process.children.length > 0);
      setCollapsed(new Set(collapsed.size > 0 ? [] : branches));
    },
    zoomBy(factor: number) {
      const anchor = selected ? fractionOf(view, (selected.start + endOf(selected, now)) / 2) : -1;
      setView(zoom(view, factor, anchor >= 0 && anchor <= 1 ? anchor : 0.5));
    },
    zoomTo(process: Process) {
      const life = { from: process.start, to: endOf(process, now) };
      setView({ from: life.from - lengthOf(life) * 0.05, to: life.to + lengthOf(life) * 0.05 });
    },
  };
}
