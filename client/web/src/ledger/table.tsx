import { formatCount } from "../format";
import type { UsageSum } from "../gen/job/v1/ledger_pb";
import { keyLabel } from "./days";
import { formatByteSeconds, formatSeconds } from "./measures";

const percent = (part: number) => `${(100 * part).toFixed(1)}%`;
const orBlank = (value: number, format: (value: number) => string) => (value ? format(value) : "");

/** Each column but the first, with the narrowest page that shows it. */
const columns: [title: string, shown: "" | "wide-only" | "roomy-only", text: (sum: UsageSum) => string][] = [
  ["Attempts", "wide-only", (sum) => formatCount(sum.attempts)],
  ["Wall time", "wide-only", (sum) => orBlank(sum.wallSeconds, formatSeconds)],
  ["CPU time", "", (sum) => orBlank(sum.cpuSeconds, formatSeconds)],
  ["Of all CPU", "", (sum) => percent(sum.cpuPart)],
  ["Share", "", (sum) => (sum.sharePart === undefined ? "" : percent(sum.sharePart))],
  ["Memory", "wide-only", (sum) => orBlank(sum.memoryByteSeconds, formatByteSeconds)],
  ["GPU time", "wide-only", (sum) => orBlank(sum.gpuSeconds, formatSeconds)],
  ["Unused CPU", "roomy-only", (sum) => orBlank(sum.unusedCpuSeconds, formatSeconds)],
  ["Unused memory", "roomy-only", (sum) => orBlank(sum.unusedMemoryByteSeconds, formatByteSeconds)],
];

const maxRows = 500;

export function SumTable({ heading, sums }: { heading: string; sums: UsageSum[] }) {
  return (
    <div class="ledger-sums card">
      <table class="table" aria-label="Usage">
        <thead>
          <tr>
            <th>{heading}</th>
            {columns.map(([title, shown]) => (
              <th key={title} class={`number ${shown}`}>
                {title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {sums.slice(0, maxRows).map((sum) => (
            <tr key={sum.key}>
              <td>{keyLabel(sum.key)}</td>
              {columns.map(([title, shown, text]) => (
                <td key={title} class={`number ${shown}`}>
                  {text(sum)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {sums.length > maxRows && (
        <p class="muted">
          These are the first {maxRows} of {formatCount(sums.length)}; jobc usage prints them all.
        </p>
      )}
    </div>
  );
}
