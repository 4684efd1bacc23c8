import type { RefObject } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { clamp, pan, type Span, zoom } from "./scale";

export function useSize(element: RefObject<HTMLElement>): { width: number; height: number } {
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const target = element.current as HTMLElement;
    const observer = new ResizeObserver(() => setSize({ width: target.clientWidth, height: target.clientHeight }));
    observer.observe(target);
    return () => observer.disconnect();
  }, [element]);
  return size;
}

/** Where a pointer is across an element: 0 at its left edge and 1 at its right. */
export function across(element: Element, event: MouseEvent): number {
  const { left, width } = element.getBoundingClientRect();
  return (event.clientX - left) / width;
}

/** Calls move as the pointer that went down is dragged, once it has gone further than a click does. */
export function drag(down: PointerEvent, move: (event: PointerEvent) => void, done?: () => void): void {
  if (down.button !== 0) return;
  const over = new AbortController();
  let moved = false;
  const onMove = (event: PointerEvent) => {
    moved ||= Math.abs(event.clientX - down.clientX) > 4;
    if (moved) move(event);
  };
  const onRelease = () => {
    over.abort();
    if (!moved) return;
    // The release that ends a drag is no click.
    addEventListener("click", (click) => click.stopPropagation(), { capture: true, signal: AbortSignal.timeout(0) });
    done?.();
  };
  addEventListener("pointermove", onMove, over);
  addEventListener("pointerup", onRelease, over);
  addEventListener("pointercancel", onRelease, over);
}

/** How far a wheel has moved sideways. With Shift, its vertical movement counts as that. */
function sidewaysDelta({ shiftKey, deltaX, deltaY }: WheelEvent): number {
  if (shiftKey) return deltaX || deltaY;
  return Math.abs(deltaX) > Math.abs(deltaY) ? deltaX : 0;
}

/** Ctrl and the wheel, or a pinch, zooms about the pointer. A sideways wheel pans. */
export function useWheel(
  area: RefObject<HTMLElement>,
  axis: RefObject<HTMLElement>,
  view: Span,
  setView: (view: Span) => void,
): void {
  const latest = useRef({ view, setView });
  latest.current = { view, setView };
  useEffect(() => {
    const onWheel = (event: WheelEvent) => {
      const { view, setView } = latest.current;
      const track = axis.current as HTMLElement;
      const sideways = sidewaysDelta(event);
      if (event.ctrlKey || event.metaKey) {
        const factor = Math.exp(clamp(-event.deltaY, -40, 40) / 100);
        const anchor = clamp(across(track, event), 0, 1);
        setView(zoom(view, factor, anchor));
      } else if (sideways) {
        setView(pan(view, sideways / track.clientWidth));
      } else {
        return;
      }
      event.preventDefault();
    };
    const target = area.current;
    target?.addEventListener("wheel", onWheel, { passive: false });
    return () => target?.removeEventListener("wheel", onWheel);
  }, [area, axis]);
}
