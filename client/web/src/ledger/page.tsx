import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { useState } from "preact/hooks";
import { ledger, poll } from "../api";
import { capitalize, printable } from "../format";
import type { UsageSum } from "../gen/job/v1/ledger_pb";
import { route, setQuery } from "../route";
import { useTask } from "../task";
import { Failure, Loading, Notice } from "../ui/notice";
import { useTitle } from "../ui/title";
import { DailyChart } from "./chart";
import { lastDays, seriesOf } from "./days";
import { cpu, type Measure, measures } from "./measures";
import { SumTable } from "./table";
import "./ledger.css";

const periods = [7, 30, 90, 365];
const labelPrefix = "label:";

/** What users, pools or labels have used, day by day. All its choices are in the page's address. */
export function LedgerPage() {
  const { query } = route.value;
  const by = query.get("by") ?? "user";
  const dayCount = periods.find((days) => String(days) === query.get("days")) ?? 30;
  const chart = query.get("chart") ?? "cpu";
  const isByLabel = by.startsWith(labelPrefix);
  useTitle("Usage");
  return (
    <>
      <div class="toolbar">
        <h1>Usage</h1>
        <span class="spacer" />
        <Choice label="Sum by" name="by" value={isByLabel ? labelPrefix : by}>
          {[
            ["user", "By user"],
            ["pool", "By pool"],
            [labelPrefix, "By label"],
          ]}
        </Choice>
        {isByLabel && (
          <input
            aria-label="Label"
            placeholder="project"
            defaultValue={by.slice(labelPrefix.length)}
            onChange={(event) => setQuery({ by: labelPrefix + event.currentTarget.value.trim() })}
          />
        )}
        <Choice label="Period" name="days" value={String(dayCount)}>
          {periods.map((days) => [String(days), `Last ${days} days`])}
        </Choice>
        <Choice label="Chart" name="chart" value={chart}>
          {[...measures].map(([name, { title }]) => [name, title])}
        </Choice>
      </div>
      {by === labelPrefix ? (
        <Notice title="Name a label" />
      ) : (
        <Report key={`${dayCount} ${by}`} by={by} dayCount={dayCount} measure={measures.get(chart) ?? cpu} />
      )}
    </>
  );
}

interface ChoiceProps {
  label: string;
  /** The parameter of the page's address that it sets. */
  name: string;
  value: string | undefined;
  children: [value: string, text: string][];
}

function Choice({ label, name, value, children }: ChoiceProps) {
  return (
    <select aria-label={label} value={value} onChange={(event) => setQuery({ [name]: event.currentTarget.value })}>
      {children.map(([option, text]) => (
        <option key={option} value={option}>
          {text}
        </option>
      ))}
    </select>
  );
}

function Report({ by, dayCount, measure }: { by: string; dayCount: number; measure: Measure }) {
  const [sums, setSums] = useState<{ days: number[]; totals: UsageSum[]; daily: UsageSum[] }>();
  const ask = async (signal: AbortSignal) => {
    const days = lastDays(dayCount);
    const request = { by, since: timestampFromMs(Math.min(...days)) };
    const totals = await ledger.sumUsage(request, { signal });
    const daily = await ledger.sumUsage({ ...request, daily: true }, { signal });
    setSums({ days, totals: totals.sums, daily: daily.sums });
  };
  const error = useTask((signal) => poll(ask, 60_000, signal), []);
  if (error) return <Failure title="Usage cannot be summed" error={error} />;
  if (!sums) return <Loading />;
  if (sums.totals.length === 0) return <Notice title="No attempt has ended in these days" />;
  const heading = by.startsWith(labelPrefix) ? printable(by.slice(labelPrefix.length)) : capitalize(by);
  return (
    <>
      <DailyChart days={sums.days} series={seriesOf(sums.days, sums.daily, sums.totals, measure)} measure={measure} />
      <SumTable heading={heading} sums={sums.totals} />
      <p class="muted">
        An attempt counts once it has ended. Memory is its peak times its wall time. Unused is what it reserved beyond
        that.
      </p>
    </>
  );
}
