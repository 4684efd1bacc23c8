import type { Series } from "./days";
import type { Measure } from "./measures";

const dayFormat = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

/** A stacked bar for each day. */
export function DailyChart({ days, series, measure }: { days: number[]; series: Series[]; measure: Measure }) {
  const totals = days.map((_, day) => series.reduce((sum, { values }) => sum + (values[day] ?? 0), 0));
  const highest = Math.max(...totals);
  if (highest === 0) return <p class="muted">{measure.title} was not used, or not measured, in these days.</p>;
  return (
    <figure class="ledger-chart card">
      <figcaption class="toolbar">
        <strong>{measure.title} by day (UTC)</strong>
        <span class="spacer" />
        {series.map(({ label, colour }) => (
          <span key={colour} class="ledger-key clip">
            <i style={{ background: `var(${colour})` }} /> {label}
          </span>
        ))}
      </figcaption>
      <p class="muted">{measure.format(highest)}</p>
      <div class="ledger-bars" role="img" aria-label={`Chart of ${measure.title} by day`}>
        {days.map((start, day) => (
          <div key={start} title={`${dayFormat.format(start)}: ${measure.format(totals[day] ?? 0)}`}>
            {series.map(({ label, colour, values: { [day]: value = 0 } }) => (
              <span
                key={colour}
                title={`${dayFormat.format(start)}, ${label}: ${measure.format(value)}`}
                style={{ height: `${(100 * value) / highest}%`, background: `var(${colour})` }}
              />
            ))}
          </div>
        ))}
      </div>
      <p class="toolbar muted">
        {dayFormat.format(days[0])}
        <span class="spacer" />
        {dayFormat.format(days.at(-1))}
      </p>
    </figure>
  );
}
