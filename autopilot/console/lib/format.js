export const UNKNOWN = "–";
export const SOURCE_LABELS = { default: "default", settings: "settings file", annotation: "annotation", edit: "edit" };

const allowNull = (format) => (value) => (value == null ? UNKNOWN : format(value));
const createNumberFormatter = (options) => allowNull(new Intl.NumberFormat("en", options).format);

export const formatNumber = createNumberFormatter({ maximumFractionDigits: 1 });
export const formatInteger = createNumberFormatter({ maximumFractionDigits: 0 });
export const formatCompact = createNumberFormatter({ notation: "compact", maximumSignificantDigits: 3 });
export const formatPercent = createNumberFormatter({ style: "percent" });
export const formatRate = allowNull((value) => `${formatCompact(value)}/s`);
export const formatCu = allowNull((value) => `${formatNumber(value)} CU`);
export const formatWeeklyCost = (cuHours) => `${formatInteger(cuHours)} CU-hours per week`;
export const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capitalize = (text) => text[0].toUpperCase() + text.slice(1);

export const formatDuration = allowNull((seconds) => {
  if (seconds >= 172800) return `${formatNumber(seconds / 86400)} days`;
  if (seconds >= 3600) return `${formatNumber(seconds / 3600)} h`;
  if (seconds >= 60) return `${formatNumber(seconds / 60)} min`;
  return `${seconds < 10 ? formatNumber(seconds) : formatInteger(seconds)} s`;
});

const TIME_OPTIONS = { hour: "2-digit", minute: "2-digit" };
const DAY_OPTIONS = { weekday: "short", day: "numeric" };
const DATE_TIME_OPTIONS = { ...DAY_OPTIONS, month: "short", ...TIME_OPTIONS };
const createDateFormatter = (options) => new Intl.DateTimeFormat("en-GB", options).format;

export const formatTime = createDateFormatter(TIME_OPTIONS);
export const formatDay = createDateFormatter(DAY_OPTIONS);
export const formatDateTime = createDateFormatter(DATE_TIME_OPTIONS);
export const formatTimestamp = createDateFormatter({
  day: "numeric",
  month: "short",
  ...TIME_OPTIONS,
  second: "2-digit",
});
export const formatUtcDay = createDateFormatter({ ...DAY_OPTIONS, timeZone: "UTC" });
export const formatUtcDateTime = createDateFormatter({ ...DATE_TIME_OPTIONS, timeZone: "UTC" });

/** `widest` (the highest vertex parallelism) and `subtasks` are [before, after] pairs. */
export function formatChange({ widest: maxParallelism, subtasks }) {
  if (maxParallelism[0] !== maxParallelism[1]) return `Parallelism ${maxParallelism.join(" → ")}`;
  return subtasks[0] === subtasks[1] ? "Resources" : `Subtasks ${subtasks.join(" → ")}`;
}

export function formatCommand({ assumes: expected, target }) {
  const reduceParallelism = (reducer) =>
    [expected, target].map((allocation) => Object.values(allocation.parallelism).reduce(reducer, 0));
  return formatChange({
    widest: reduceParallelism((max, value) => Math.max(max, value)),
    subtasks: reduceParallelism((sum, value) => sum + value),
  });
}

export function formatJobUrl(job, tab) {
  return `#${new URLSearchParams(tab ? { job, tab } : { job })}`;
}
