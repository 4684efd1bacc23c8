import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Explorer } from "./explorer";
import { drag, useSize, useWheel } from "./gestures";
import { press } from "./keys";
import { boxOf, ProcessRow, rowHeight, rowId } from "./row";
import type { Row } from "./rows";
import { clamp, fractionOf, pan, percent, ticksOf } from "./scale";
import type { Trace } from "./trace";

const spareRows = 8;

interface Props {
  trace: Trace;
  explorer: Explorer;
  overview: ComponentChildren;
}

/** The rows under their axis. Only those in sight exist. */
export function Waterfall({ trace, explorer, overview }: Props) {
  const { rows, view, now, selectedIndex, selected } = explorer;
  const scroller = useRef<HTMLDivElement>(null);
  const head = useRef<HTMLDivElement>(null);
  const axis = useRef<HTMLDivElement>(null);
  const [scrolled, setScrolled] = useState(0);
  const { height } = useSize(scroller);
  const { width } = useSize(axis);
  useWheel(scroller, axis, view, explorer.setView);

  const room = () => (scroller.current?.clientHeight ?? 0) - (head.current?.offsetHeight ?? 0);
  useLayoutEffect(() => {
    const box = scroller.current;
    if (!box || selectedIndex < 0 || explorer.revealed === 0) return;
    const top = selectedIndex * rowHeight;
    // The selected row is in sight at any scroll from `least` to `top`. One that is further off is centred.
    const least = top + rowHeight - room();
    const farOff = box.scrollTop < least - rowHeight || box.scrollTop > top + rowHeight;
    box.scrollTop = farOff ? top - room() / 2 : clamp(box.scrollTop, least, top);
    setScrolled(box.scrollTop);
  }, [explorer.revealed, height]);

  // One who has scrolled to the last row stays there as rows are added.
  const atEnd = useRef(false);
  useLayoutEffect(() => {
    if (atEnd.current && !trace.status && !trace.victim) scroller.current?.scrollTo(0, rows.length * rowHeight);
  }, [trace.processes.length]);
  const onScroll = () => {
    const { scrollTop, clientHeight, scrollHeight } = scroller.current as HTMLElement;
    atEnd.current = scrollTop > 0 && scrollTop + clientHeight >= scrollHeight - 2;
    setScrolled(scrollTop);
  };

  const rowsInSight = Math.ceil(height / rowHeight);
  const topRow = Math.min(Math.floor(scrolled / rowHeight), rows.length - rowsInSight);
  const first = Math.max(0, topRow - spareRows);
  const last = Math.min(rows.length, first + rowsInSight + 2 * spareRows);
  const indexes = Array.from({ length: last - first }, (_, i) => first + i);
  // aria-activedescendant must name an element that exists.
  if (selectedIndex >= 0 && !indexes.includes(selectedIndex)) indexes.push(selectedIndex);

  const rowAt = (event: Event) =>
    rows[Number((event.target as Element).closest<HTMLElement>(".tl-row")?.dataset.index)];
  const onToggle = (event: Event) => (event.target as Element).matches(".tl-toggle");
  const onClick = (event: MouseEvent) => {
    const row = rowAt(event);
    if (row && onToggle(event)) explorer.toggle(row.process);
    if (row) explorer.select(row.process);
  };
  const onDblClick = (event: MouseEvent) => {
    const row = rowAt(event);
    if (row && !onToggle(event)) explorer.zoomTo(row.process);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const handled = press(event, explorer, Math.floor(room() / rowHeight) - 1);
    if (!handled) return;
    event.preventDefault();
    event.stopPropagation();
  };

  const ticks = ticksOf(view, explorer.whole.from, Math.max(2, width / 80));
  const oomAt = trace.victim?.oomAt;
  return (
    <div class="tl-waterfall" ref={scroller} onScroll={onScroll}>
      <div class="tl-head" ref={head}>
        {overview}
        <div class="tl-columns" aria-hidden="true">
          <span>Process</span>
          <div class="tl-axis" ref={axis}>
            {ticks.map(({ fraction, label }) => (
              <span key={label} style={{ left: percent(fraction) }}>
                {(1 - fraction) * width > label.length * 7 && label}
              </span>
            ))}
          </div>
          <span class="tl-result">
            <span class="tl-length">Ran for</span>
            <span class="tl-ending">
              <span>Outcome</span>
            </span>
          </span>
        </div>
      </div>
      <div class="tl-body" style={{ height: `${rows.length * rowHeight}px` }}>
        <div
          class="tl-tree"
          role="tree"
          tabIndex={0}
          aria-label="Processes"
          aria-describedby="tl-keys"
          aria-activedescendant={selected && selectedIndex >= 0 ? rowId(selected) : undefined}
          onClick={onClick}
          onDblClick={onDblClick}
          onKeyDown={onKeyDown}
          onPointerDown={(down) =>
            drag(down, (event) => explorer.setView(pan(view, (down.clientX - event.clientX) / width)))
          }
        >
          {indexes.map((index) => {
            const row = rows[index] as Row;
            return (
              <ProcessRow
                key={row.process.id}
                row={row}
                index={index}
                view={view}
                now={now}
                selected={index === selectedIndex}
              />
            );
          })}
        </div>
        <div class="tl-overlay" aria-hidden="true">
          {ticks.map(({ fraction, label }) => (
            <i key={label} class="tl-gridline" style={{ left: percent(fraction) }} />
          ))}
          {trace.downtimes.map((gap) => (
            <i key={gap} class="tl-downtime" style={boxOf(view, gap.from, gap.to)} />
          ))}
          {oomAt && <i class="tl-moment" style={boxOf(view, oomAt, oomAt)} />}
          <Lineage explorer={explorer} />
        </div>
        {rows.length === 0 && <p class="tl-none">No process passes the filter.</p>}
      </div>
    </div>
  );
}

const maxGenerations = 32;

/** Joins the selected process to its ancestors, each at the moment of its fork. */
function Lineage({ explorer: { rows, selectedIndex, view } }: { explorer: Explorer }) {
  const lines = [];
  let index = selectedIndex;
  for (let row = rows[index]; row?.parent && lines.length < maxGenerations; row = row.parent) {
    const above = rows.lastIndexOf(row.parent, index);
    const fraction = fractionOf(view, row.process.start);
    const style = {
      left: percent(fraction),
      top: `${(above + 0.5) * rowHeight}px`,
      height: `${(index - above) * rowHeight}px`,
    };
    if (fraction >= 0 && fraction <= 1) lines.push(<i key={above} class="tl-fork" style={style} />);
    index = above;
  }
  return <>{lines}</>;
}
