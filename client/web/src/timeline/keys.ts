import type { Explorer } from "./explorer";
import { hasFailed } from "./process";
import { clamp, pan } from "./scale";

/** Acts on a key in the tree, and reports whether it was one of its keys. */
export function press({ key, shiftKey }: KeyboardEvent, explorer: Explorer, page: number): boolean {
  const { rows, selectedIndex: index } = explorer;
  const row = rows[index];
  const go = (to: number) => explorer.select(rows[clamp(to, 0, rows.length - 1)]?.process);
  const actions: Record<string, () => void> = {
    ArrowDown: () => go(index + 1),
    ArrowUp: () => go(index - 1),
    PageDown: () => go(index + page),
    PageUp: () => go(index - page),
    Home: () => go(0),
    End: () => go(rows.length),
    ArrowLeft() {
      if (shiftKey) explorer.setView(pan(explorer.view, -0.2));
      else if (row?.expanded) explorer.toggle(row.process);
      else explorer.select(row?.parent?.process);
    },
    ArrowRight() {
      if (shiftKey) explorer.setView(pan(explorer.view, 0.2));
      else if (row?.expanded === false) explorer.toggle(row.process);
      else if (row?.expanded) go(index + 1);
    },
    Enter: () => row && explorer.zoomTo(row.process),
    "+": () => explorer.zoomBy(2),
    "=": () => explorer.zoomBy(2),
    "-": () => explorer.zoomBy(0.5),
    "0": () => explorer.setView(explorer.whole),
    f: () => explorer.select([...rows.slice(index + 1), ...rows].find(({ process }) => hasFailed(process))?.process),
  };
  actions[key]?.();
  return key in actions;
}
