/** A stretch of time, in milliseconds since the epoch. */
export interface Span {
  from: number;
  to: number;
}

const shortest = 0.05;

export const lengthOf = (span: Span) => span.to - span.from;

/** Where a time lies in a span: 0 at its start and 1 at its end. */
export const fractionOf = (span: Span, time: number) => (time - span.from) / lengthOf(span);

export const clamp = (value: number, least: number, most: number) => Math.min(most, Math.max(least, value));

export const percent = (fraction: number) => `${(fraction * 100).toFixed(3)}%`;

/** Moves a view into the whole. Undefined stands for all of it, however it grows. */
export function confine(view: Span, whole: Span): Span | undefined {
  const length = Math.max(shortest, lengthOf(view));
  if (length >= lengthOf(whole)) return undefined;
  const from = clamp(view.from, whole.from, whole.to - length);
  return { from, to: from + length };
}

/** Magnifies a view, keeping the time at `anchor`, a fraction of it, in its place. */
export function zoom(view: Span, factor: number, anchor: number): Span {
  const length = Math.max(shortest, lengthOf(view) / factor);
  const from = view.from + (lengthOf(view) - length) * anchor;
  return { from, to: from + length };
}

export function pan(view: Span, fraction: number): Span {
  const shift = lengthOf(view) * fraction;
  return { from: view.from + shift, to: view.to + shift };
}

const second = 1000;
export const timeSteps = [
  ...[0.01, 0.1, 1, 10, 100].flatMap((unit) => [unit, 2 * unit, 5 * unit]),
  ...[1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800].map((seconds) => seconds * second),
  ...[1, 2, 3, 6, 12, 24, 48, 168, 720].map((hours) => hours * 3600 * second),
];

export interface Tick {
  fraction: number;
  label: string;
}

/** At most `most` round times in a view, counted from origin. */
export function ticksOf(view: Span, origin: number, most: number): Tick[] {
  const step = timeSteps.find((step) => lengthOf(view) / step <= most) ?? lengthOf(view);
  const ticks: Tick[] = [];
  for (let i = Math.ceil((view.from - origin) / step); origin + i * step <= view.to; i++) {
    ticks.push({ fraction: fractionOf(view, origin + i * step), label: offsetLabel(i * step, step, view.to - origin) });
  }
  return ticks;
}

/** Writes an offset with the digits that `step` needs, in the unit that suits `largest`. */
export function offsetLabel(offset: number, step: number, largest = offset): string {
  const digits = (unit: number) => Math.max(0, Math.ceil(-Math.log10(step / unit) - 1e-9));
  if (offset <= 0) return "0";
  if (largest < second) return `${offset.toFixed(digits(1))} ms`;
  if (largest < 120 * second) return `${(offset / second).toFixed(digits(second))} s`;
  const rounded = Number((offset / second).toFixed(digits(second)));
  const parts = [
    [Math.floor(rounded / 3600), "h"],
    [Math.floor(rounded / 60) % 60, "m"],
    [Number((rounded % 60).toFixed(digits(second))), "s"],
  ];
  return parts.flatMap(([count, unit]) => (count ? `${count}${unit}` : [])).join(" ");
}

/** A length of time to three digits, from microseconds up. */
export function lengthLabel(length: number): string {
  if (length < 0.9995) return `${Math.round(length * 1000)} µs`;
  if (length < 999.5) return `${length.toPrecision(3)} ms`;
  if (length < 99.95 * second) return `${(length / second).toPrecision(3)} s`;
  return offsetLabel(length, second);
}
