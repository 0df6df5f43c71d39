// A plan's next seven days, one row per day, in the plan's time zone.

import { h } from "../lib/dom.js";
import { formatCu, formatUtcDateTime, formatUtcDay } from "../lib/format.js";

const DAY_MS = 86_400_000;

/** Parse an ISO 8601 time as UTC, ignoring its offset. The UTC formatters then show its local time. */
const parseLocalTime = (time) => Date.parse(`${time.slice(0, 19)}Z`);

export function renderTimeline({ week, periods, next_triggers: triggers, plan }) {
  const renderTrigger = ({ time, period }) =>
    h("li.flex-row", h("span", formatUtcDateTime(parseLocalTime(time))), h("strong", formatCu(periods[period].cu)));
  return h(
    ".timeline",
    week.length ? renderWeek(week, periods) : h(".empty-state", "No period starts within a week."),
    h(
      ".stack",
      h("h3", `Next triggers (${plan.timezone})`),
      triggers.length ? h("ol.triggers", triggers.map(renderTrigger)) : h("p.muted", "No further triggers."),
    ),
  );
}

function renderWeek(week, periods) {
  const maxCu = Math.max(...week.map(({ cu }) => cu ?? 1));
  const intervals = week.map((interval) => ({
    ...interval,
    start: parseLocalTime(interval.start),
    end: parseLocalTime(interval.end),
  }));
  const firstDayStart = intervals[0].start - (intervals[0].start % DAY_MS);
  const rows = [];
  for (let dayStart = firstDayStart; dayStart < intervals.at(-1).end; dayStart += DAY_MS) {
    const toPercent = (time) => (100 * Math.min(DAY_MS, Math.max(0, time - dayStart))) / DAY_MS;
    const renderInterval = ({ start, end, cu, period }) =>
      h(
        ".timeline-interval",
        {
          style: `left:${toPercent(start)}%;width:${toPercent(end) - toPercent(start)}%;--ratio:${(cu ?? 1) / maxCu}`,
          title: `${periods[period].when}: ${formatCu(cu)}`,
        },
        h("span", cu === null ? periods[period].when : formatCu(cu)),
      );
    const dayIntervals = intervals.filter(({ start, end }) => toPercent(end) > toPercent(start));
    rows.push(h("span.muted", formatUtcDay(dayStart)), h(".timeline-row", dayIntervals.map(renderInterval)));
  }
  const hourLabels = ["00:00", "06:00", "12:00", "18:00"].map((hour) => h("span", hour));
  return h(".week-grid", h("span"), h(".hour-labels.muted", hourLabels), rows);
}
