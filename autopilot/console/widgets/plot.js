// One time series plot. Coordinates are percentages, and CSS scales them to the container.

import { h } from "../lib/dom.js";
import { formatDay, formatTime, UNKNOWN } from "../lib/format.js";

const TICK_STEPS_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880].map((minutes) => minutes * 60);
const MAX_TICK_COUNT = 10;
const MIN_TICK_SPACING_PX = 85;
const MAX_GRID_INTERVAL_COUNT = 4;

/** `timeAxis` is { start, end, now, step, changes, cursor }, with times in seconds. */
export function renderPlot(
  timeAxis,
  { title, variant, values, format, getUnit = () => 1, limit, forecast = [], isStepped },
) {
  const { start, end, now, step, cursor, changes } = timeAxis;
  const maxValue = Math.max(...values, (limit ?? 0) * 1.1, ...forecast.map((interval) => interval.high));
  const gridValues = computeGridValues(maxValue, getUnit(maxValue));
  const toX = (time) => +((100 * (time - start)) / (end - start)).toFixed(2);
  const toY = (value) => +(100 * (1 - value / gridValues.at(-1))).toFixed(2);
  const toTime = (index) => Math.min(now, start + index * step);
  const toPoints = (value, index) =>
    (isStepped ? [index, index + 1] : [index + 0.5]).map((position) => [toX(toTime(position)), toY(value)]);
  const segments = splitAtGaps(values, toPoints);
  const getForecastPoints = (key) =>
    forecast.flatMap((interval) =>
      [Math.max(interval.start, now), Math.min(interval.end, end)].map((time) => [toX(time), toY(interval[key])]),
    );
  const renderVerticalLine = (classes, time) => h(`.vertical-line.${classes}`, { style: `left:${toX(time)}%` });
  return h(
    "figure.plot",
    { class: variant },
    h(
      "figcaption",
      h("span.legend-item", title),
      h("strong", formatCursorValue(timeAxis, values, forecast, format)),
      forecast.length > 0 && h("span.muted", "dashed: forecast, with its 90% upper bound"),
    ),
    h(
      ".plot-area",
      gridValues.map((value) => h(".grid-line", { style: `top:${toY(value)}%` }, h("b", format(value)))),
      computeTicks(timeAxis).map(([time, label]) => h(".tick", { style: `left:${toX(time)}%` }, h("b", label))),
      h(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true },
        h("path.series-fill", {
          d: segments.map((points) => `M${points[0][0]} 100L${points.join("L")}V100Z`).join(""),
        }),
        h("path.series-line", { d: segments.map((points) => `M${points.join("L")}h0`).join("") }),
        forecast.length > 0 && [
          h("path.series-fill", {
            d: `M${[...getForecastPoints("high"), ...getForecastPoints("mean").reverse()].join("L")}Z`,
          }),
          h("path.series-line.dashed", { d: `M${getForecastPoints("mean").join("L")}` }),
        ],
      ),
      limit && h(".limit-line", { style: `top:${toY(limit)}%` }, h("b", "limit")),
      end > now && renderVerticalLine("now", now),
      cursor !== null && renderVerticalLine("cursor", cursor),
      changes.map(({ time, kind }) => renderVerticalLine(`change-marker.${kind}`, time)),
    ),
  );
}

function formatCursorValue({ cursor, start, step, now }, values, forecast, format) {
  if (cursor === null) return format(values.findLast((value) => value !== null));
  if (cursor <= now) return format(values[Math.floor((cursor - start) / step)]);
  const interval = forecast.find(({ end }) => cursor <= end);
  return interval ? `${format(interval.mean)} expected, up to ${format(interval.high)}` : UNKNOWN;
}

/** Return the points of each run of non-null `values`. */
function splitAtGaps(values, toPoints) {
  const segments = [[]];
  values.forEach((value, index) => {
    if (value === null) segments.push([]);
    else segments.at(-1).push(...toPoints(value, index));
  });
  return segments.filter((points) => points.length);
}

function computeGridValues(maxValue, unit) {
  const maxInUnits = maxValue / unit || 1;
  const magnitude = 10 ** Math.floor(Math.log10(maxInUnits / MAX_GRID_INTERVAL_COUNT));
  const step = [1, 2, 5, 10]
    .map((factor) => factor * magnitude)
    .find((candidate) => MAX_GRID_INTERVAL_COUNT * candidate >= maxInUnits);
  return Array.from({ length: Math.ceil(maxInUnits / step) + 1 }, (_, index) => index * step * unit);
}

/** Return [time, label] pairs, aligned to the local time zone. */
function computeTicks({ start, end }) {
  const maxCount = Math.min(MAX_TICK_COUNT, innerWidth / MIN_TICK_SPACING_PX);
  const step = TICK_STEPS_SECONDS.find((candidate) => (end - start) / candidate <= maxCount);
  const zoneOffset = new Date(end * 1000).getTimezoneOffset() * 60;
  const ticks = [];
  for (let localTime = Math.ceil((start - zoneOffset) / step) * step; localTime + zoneOffset < end; localTime += step) {
    const time = localTime + zoneOffset;
    ticks.push([time, (localTime % 86400 ? formatTime : formatDay)(time * 1000)]);
  }
  return ticks;
}
