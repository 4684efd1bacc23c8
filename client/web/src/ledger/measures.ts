import { formatDuration } from "../format";
import type { UsageSum } from "../gen/job/v1/ledger_pb";

/** One of the things that the ledger sums. */
export interface Measure {
  title: string;
  of: (sum: UsageSum) => number;
  format: (value: number) => string;
}

const secondsPerHour = 3600;

/** Such as "1.5 s" and "1,200.5 h". A sum of many jobs' times reads better in hours than in days. */
export function formatSeconds(seconds: number): string {
  if (seconds < secondsPerHour) return formatDuration(seconds * 1000);
  return `${(seconds / secondsPerHour).toLocaleString("en-US", { maximumFractionDigits: 1 })} h`;
}

export function formatByteSeconds(byteSeconds: number): string {
  const seconds = byteSeconds / 2 ** 30;
  const [amount, unit] = seconds < secondsPerHour ? [seconds, "GiB-s"] : [seconds / secondsPerHour, "GiB-h"];
  return `${amount.toLocaleString("en-US", { maximumFractionDigits: amount < 10 ? 2 : 0 })} ${unit}`;
}

export const cpu: Measure = { title: "CPU time", of: (sum) => sum.cpuSeconds, format: formatSeconds };

/** By their names in the page's address. */
export const measures = new Map<string, Measure>([
  ["cpu", cpu],
  ["memory", { title: "Memory", of: (sum) => sum.memoryByteSeconds, format: formatByteSeconds }],
  ["gpu", { title: "GPU time", of: (sum) => sum.gpuSeconds, format: formatSeconds }],
  ["wall", { title: "Wall time", of: (sum) => sum.wallSeconds, format: formatSeconds }],
]);
