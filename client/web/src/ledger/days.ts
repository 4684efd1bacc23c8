import { millis, printable } from "../format";
import type { UsageSum } from "../gen/job/v1/ledger_pb";
import type { Measure } from "./measures";

const dayMs = 86_400_000;

/** The keys that use the most each have one of these colours. All the others share `restColour`. */
const colours = ["--accent", "--ok", "--warn", "--violet", "--bad"];
const restColour = "--border-strong";

/** One layer of the chart: a value for each day. */
export interface Series {
  label: string;
  colour: string;
  values: number[];
}

/** The starts of the last days in UTC, up to today's, in milliseconds. */
export function lastDays(count: number): number[] {
  const today = Math.floor(Date.now() / dayMs);
  return Array.from({ length: count }, (_, i) => (today - count + 1 + i) * dayMs);
}

export function keyLabel(key: string): string {
  return key ? printable(key) : "(none)";
}

/** Sorts daily sums into series, the largest first. `totals` has each key's sum over all the days. */
export function seriesOf(days: number[], daily: UsageSum[], totals: UsageSum[], measure: Measure): Series[] {
  const blank = (label: string, colour: string): Series => ({ label, colour, values: days.map(() => 0) });
  const ranked = totals.filter(measure.of).sort((a, b) => measure.of(b) - measure.of(a));
  const named = new Map<string, Series>();
  for (const [i, colour] of colours.entries()) {
    const key = ranked[i]?.key;
    if (key !== undefined) named.set(key, blank(keyLabel(key), colour));
  }
  const rest = blank("all others", restColour);
  for (const sum of daily) {
    const { values } = named.get(sum.key) ?? rest;
    const day = days.indexOf(millis(sum.day));
    if (day >= 0) values[day] = (values[day] ?? 0) + measure.of(sum);
  }
  return [...named.values(), rest].filter(({ values }) => values.some(Boolean));
}
