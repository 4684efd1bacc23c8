import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Listing } from "./feed";

/** As `.table` has it in ui.css. */
export const rowHeight = 36;
/** How many rows are drawn beyond each edge of the box. */
const spare = 10;

/** Gives the rows that a scrolling box shows. Once it is scrolled, rows that come or go above do not move them. */
export function useWindow({ rows, filter }: Listing) {
  const box = useRef<HTMLDivElement>(null);
  const [view, setView] = useState({ top: 0, count: 40 });
  const before = useRef({ rows, filter });

  const measure = () => {
    const { scrollTop = 0, clientHeight = 0 } = box.current ?? {};
    const next = { top: Math.floor(scrollTop / rowHeight), count: Math.ceil(clientHeight / rowHeight) };
    setView((last) => (last.top === next.top && last.count === next.count ? last : next));
  };

  useLayoutEffect(() => {
    const observer = new ResizeObserver(measure);
    if (box.current) observer.observe(box.current);
    return () => observer.disconnect();
  }, []);

  useLayoutEffect(() => {
    const element = box.current;
    if (element && filter !== before.current.filter) {
      element.scrollTop = 0;
    } else if (element?.scrollTop) {
      const top = Math.floor(element.scrollTop / rowHeight);
      const anchor = before.current.rows[top];
      const now = anchor ? rows.findIndex(({ rank }) => rank >= anchor.rank) : -1;
      if (now >= 0 && now !== top) element.scrollTop += (now - top) * rowHeight;
    }
    before.current = { rows, filter };
    measure();
  }, [rows, filter]);

  const end = Math.min(view.top + view.count + spare, rows.length);
  const start = Math.min(Math.max(view.top - spare, 0), end);
  return { box, measure, start, end, reach: view.top + view.count };
}
