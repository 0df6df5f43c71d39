import { getJson } from "../lib/api.js";
import { createPoller } from "../lib/async-state.js";
import { h } from "../lib/dom.js";
import { formatCu, formatDateTime, formatDuration, formatRate } from "../lib/format.js";
import { renderButtonGroup, renderCard, renderEmptyState, renderPlaceholder, renderStatusBadge } from "./common.js";
import { renderPlot } from "./plot.js";

const TITLE = "Load and allocation";
const RANGES_MINUTES = [5, 15, 60, 360, 1440, 10080];
const RANGE_OPTIONS = RANGES_MINUTES.map((minutes) => [minutes, formatDuration(60 * minutes)]);
const MAX_DEFAULT_RANGE_MINUTES = 1440;

const getLagAxisUnit = (maxSeconds) => (maxSeconds > 7200 ? 3600 : maxSeconds > 120 ? 60 : 1);

export function createPlotsCard({ job, signal, statusPoller, sampleBuffer, tabState }) {
  // The default is the shortest range that covers the job's history.
  const historyMinutes = Math.min(MAX_DEFAULT_RANGE_MINUTES, (statusPoller.data.saving?.hours ?? 0) * 60);
  tabState.rangeMinutes ??= RANGES_MINUTES.find((minutes) => minutes >= historyMinutes);
  const poller = createPoller(signal, 5, () => getJson("job/plots", { job, minutes: tabState.rangeMinutes }));
  let cursor = null;
  const clearCursor = () => (cursor = null);

  function selectRange(minutes) {
    tabState.rangeMinutes = minutes;
    clearCursor();
    poller.refresh();
  }

  function handlePointerMove(event, { start, end }) {
    const bounds = event.currentTarget.querySelector(".plot-area").getBoundingClientRect();
    const ratio = (event.clientX - bounds.left) / bounds.width;
    cursor = ratio < 0 || ratio > 1 ? null : start + ratio * (end - start);
  }

  function handleKeyDown(event, { start, end, now }) {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    cursor = Math.min(end, Math.max(start, (cursor ?? now) + (direction * (end - start)) / 100));
  }

  function renderPlots(plots, maxLag) {
    const { start, now, step } = plots;
    const end = Math.min(now + (now - start) / 4, plots.forecast.at(-1)?.end ?? now);
    const timeAxis = { start, end, now, step, cursor, changes: plots.changes.filter(({ time }) => time >= start) };
    const forecast = plots.forecast.filter((interval) => interval.start < end);
    const series = [
      { title: "Input rate", variant: "accent", values: plots.arrivals, format: formatRate, forecast },
      {
        title: "Lag",
        variant: "warning",
        values: plots.delay,
        format: formatDuration,
        getUnit: getLagAxisUnit,
        limit: maxLag,
      },
      { title: "Allocation", variant: "success", values: plots.cu, format: formatCu, isStepped: true },
    ];
    return h(
      ".plots",
      {
        tabindex: 0,
        role: "group",
        "aria-label": "Plots; the arrow keys move the time cursor",
        onpointermove: (event) => handlePointerMove(event, timeAxis),
        onkeydown: (event) => handleKeyDown(event, timeAxis),
        onpointerleave: clearCursor,
        onblur: clearCursor,
      },
      series.map((options) => renderPlot(timeAxis, options)),
      cursor !== null && renderTooltip(timeAxis),
    );
  }

  return (status) => {
    const rangeButtons = renderButtonGroup("Time range", RANGE_OPTIONS, tabState.rangeMinutes, selectRange);
    if (!poller.data) return renderCard(TITLE, rangeButtons, renderPlaceholder(poller));
    const plots = sampleBuffer.resamplePlots(poller.data, tabState.rangeMinutes);
    const hasData = plots.cu.some((value) => value !== null);
    return renderCard(
      TITLE,
      [hasData && h("span.muted", h("span.change-legend", "▾"), " scaling event"), rangeButtons],
      hasData
        ? renderPlots(plots, status.max_delay)
        : renderEmptyState("No data", "There is no snapshot in this time range."),
    );
  };
}

function renderTooltip({ start, end, cursor, changes }) {
  const ratio = (cursor - start) / (end - start);
  const nearbyChanges = changes.filter(({ time }) => Math.abs(time - cursor) <= (end - start) / 150);
  return h(
    ".tooltip",
    { role: "status", class: ratio > 0.5 ? "left-of-cursor" : null, style: `--cursor-ratio:${ratio}` },
    h("strong", formatDateTime(cursor * 1000)),
    nearbyChanges.slice(-2).map(({ kind, reason }) => h("p", renderStatusBadge(kind), " ", reason)),
  );
}
