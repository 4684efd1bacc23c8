import uPlot from "uplot";
import { token } from "../theme";
import { offsetLabel, timeSteps } from "../timeline/scale";
import { type Metric, peakOf } from "./metrics";

const binarySteps = Array.from({ length: 50 }, (_, power) => 2 ** power);
const decimalSteps = [0.01, 0.1, 1, 10, 100].flatMap((unit) => [unit, 2 * unit, 5 * unit]);

/** A limit this many times the peak is left off the chart, where it would flatten the lines. */
const farLimit = 20;

const reachOf = (metric: Metric) => Math.max(metric.floor, peakOf(...metric.lines));

export const showsLimit = (metric: Metric) => metric.limit !== undefined && metric.limit <= reachOf(metric) * farLimit;

const topOf = (metric: Metric) => 1.12 * Math.max(reachOf(metric), showsLimit(metric) ? (metric.limit ?? 0) : 0);

function drawLimit(plot: uPlot, { limit }: Metric): void {
  if (!limit || limit > (plot.scales.y?.max ?? 0)) return;
  const { ctx, bbox } = plot;
  const y = Math.round(plot.valToPos(limit, "y", true));
  ctx.save();
  ctx.strokeStyle = token("--bad");
  ctx.lineWidth = 2 * devicePixelRatio;
  ctx.setLineDash([6 * devicePixelRatio, 4 * devicePixelRatio]);
  ctx.beginPath();
  ctx.moveTo(bbox.left, y);
  ctx.lineTo(bbox.left + bbox.width, y);
  ctx.stroke();
  ctx.restore();
}

/** Makes an empty chart, whose x is milliseconds. `metric` gives the current data at each redraw. */
export function newPlot(
  parent: HTMLElement,
  metric: () => Metric,
  onCursor: (index: number | undefined) => void,
): uPlot {
  const axis = {
    stroke: token("--muted"),
    font: `11px ${token("--font")}`,
    ticks: { show: false },
    grid: { stroke: token("--border"), width: 1 },
  };
  const options: uPlot.Options = {
    width: parent.clientWidth,
    height: parent.clientHeight,
    padding: [6, 16, 0, 0],
    legend: { show: false },
    cursor: { y: false, sync: { key: "usage" }, drag: { x: false, y: false }, points: { size: 7 } },
    scales: { x: { time: false }, y: { range: () => [0, topOf(metric())] } },
    axes: [
      {
        ...axis,
        size: 24,
        space: 70,
        incrs: timeSteps,
        values: (_, ticks, _axis, _space, step) => ticks.map((tick) => offsetLabel(tick, step, ticks.at(-1))),
      },
      {
        ...axis,
        size: 72,
        space: 28,
        incrs: metric().binary ? binarySteps : decimalSteps,
        values: (_, ticks) => ticks.map((tick) => (tick ? metric().format(tick) : "0")),
      },
    ],
    series: [
      {},
      ...metric().lines.map(({ colour }, i) => ({
        stroke: token(colour),
        fill: i ? undefined : `${token(colour)}26`,
        width: 1.5,
        dash: i ? [2 * devicePixelRatio, 2 * devicePixelRatio] : [],
        paths: uPlot.paths.stepped?.({ align: -1 }),
        points: { show: false },
      })),
    ],
    hooks: {
      draw: [(plot) => drawLimit(plot, metric())],
      setCursor: [({ cursor }) => onCursor(cursor.idx ?? undefined)],
    },
  };
  return new uPlot(options, [[], ...metric().lines.map(() => [])], parent);
}
