import { h } from "../lib/dom.js";
import { formatChange, formatCount, formatDuration, formatJobUrl, formatNumber, SOURCE_LABELS } from "../lib/format.js";
import { getTotalLag } from "../lib/lag.js";
import {
  getStatusLabel,
  renderButton,
  renderEmptyState,
  renderRelativeTime,
  renderStatusBadge,
  renderTable,
} from "./common.js";
import { renderInput } from "./fields.js";
import { renderMessage } from "./message.js";

const PAGE_SIZE = 50;
const HEALTH_BY_SEVERITY = ["healthy", "unknown", "silent", "late", "down", "held"];
const collator = new Intl.Collator("en", { numeric: true });

// By default, text columns sort in ascending order and the others in descending order.
const COLUMNS = [
  { title: "Job", isText: true, getSortKey: (job) => job.job, renderCell: renderNameCell },
  { title: "Mode", isText: true, getSortKey: (job) => job.mode, renderCell: renderModeCell },
  {
    title: "Health",
    getSortKey: (job) => HEALTH_BY_SEVERITY.indexOf(job.health),
    renderCell: (job) => renderStatusBadge(job.health),
  },
  { title: "Lag / limit", getSortKey: (job) => (getTotalLag(job) ?? -1) / job.max_delay, renderCell: renderLagCell },
  { title: "CU", class: "numeric", getSortKey: (job) => job.cu ?? -1, renderCell: (job) => formatNumber(job.cu) },
  {
    title: "CU-h saved",
    class: "numeric",
    getSortKey: (job) => job.saving?.cu_hours ?? -1,
    renderCell: (job) => formatNumber(job.saving?.cu_hours),
  },
  { title: "Last action", getSortKey: (job) => Date.parse(job.last_action?.time) || 0, renderCell: renderActionCell },
];

// At module level, so that it persists across navigation to a job page.
const tableState = { query: "", sortColumn: COLUMNS[0], isReversed: false, pageIndex: 0 };

export function renderFleetTable({ jobs, time: now }) {
  const matches = sortJobs(filterJobs(jobs));
  const pageIndex = Math.max(0, Math.min(tableState.pageIndex, Math.ceil(matches.length / PAGE_SIZE) - 1));
  const offset = pageIndex * PAGE_SIZE;
  const pageJobs = matches.slice(offset, offset + PAGE_SIZE);
  const isPaginated = matches.length > PAGE_SIZE;
  const range = isPaginated ? `${offset + 1}–${offset + pageJobs.length} of ` : "";
  const queryBinding = {
    value: tableState.query,
    setValue: (query) => Object.assign(tableState, { query, pageIndex: 0 }),
  };
  const renderRow = (job) =>
    h(
      "tr",
      { key: job.job },
      COLUMNS.map((column) =>
        h("td", { class: column.class, "data-label": column.title }, column.renderCell(job, now)),
      ),
    );
  return [
    h(
      ".toolbar",
      renderInput(queryBinding, {
        type: "search",
        placeholder: "Search by name, mode or health",
        "aria-label": "Search",
      }),
      h(
        ".actions",
        h("span.muted", range + formatCount(matches.length, "job")),
        isPaginated && [
          renderButton("Previous", () => (tableState.pageIndex = pageIndex - 1), { disabled: pageIndex === 0 }),
          renderButton("Next", () => (tableState.pageIndex = pageIndex + 1), {
            disabled: offset + PAGE_SIZE >= matches.length,
          }),
        ],
      ),
    ),
    matches.length
      ? h(".fleet-table", renderTable(COLUMNS.map(renderHeaderCell), pageJobs.map(renderRow)))
      : renderEmptyState("No matching jobs", "Use fewer search terms."),
  ];
}

function filterJobs(jobs) {
  const terms = tableState.query.toLowerCase().split(/\s+/);
  return jobs.filter((job) => {
    const text = `${job.job} ${job.mode} ${job.health} ${getStatusLabel(job.health)} ${job.paused ? "paused" : ""}`;
    return terms.every((term) => text.toLowerCase().includes(term));
  });
}

function sortJobs(jobs) {
  const { isText, getSortKey } = tableState.sortColumn;
  const compareKeys = isText ? collator.compare : (left, right) => right - left;
  const direction = tableState.isReversed ? -1 : 1;
  return jobs.sort((left, right) => direction * compareKeys(getSortKey(left), getSortKey(right)));
}

function renderHeaderCell(column) {
  const isSorted = column === tableState.sortColumn;
  const order = Boolean(column.isText) !== tableState.isReversed ? "ascending" : "descending";
  const sortByColumn = () =>
    Object.assign(tableState, { sortColumn: column, isReversed: isSorted && !tableState.isReversed, pageIndex: 0 });
  return h(
    "th",
    { class: column.class, "aria-sort": isSorted ? order : null },
    renderButton(column.title, sortByColumn),
  );
}

function renderNameCell(job) {
  return [
    h("a.truncate", { href: formatJobUrl(job.job), title: job.job }, job.job),
    h(".muted.truncate", { title: job.reason }, renderMessage(job.reason)),
  ];
}

function renderModeCell(job) {
  return [
    h(".badges", renderStatusBadge(job.mode), job.paused && renderStatusBadge("paused")),
    job.mode_source !== "default" && h(".muted", `by ${SOURCE_LABELS[job.mode_source]}`),
  ];
}

function renderLagCell(job) {
  const lagSeconds = getTotalLag(job);
  const ratio = Math.min(1, (lagSeconds ?? 0) / job.max_delay);
  return [
    h("div", formatDuration(lagSeconds), h("span.muted", ` / ${formatDuration(job.max_delay)}`)),
    h(".meter", { class: job.health === "late" ? "danger" : "success", style: `--ratio:${ratio}` }),
  ];
}

function renderActionCell({ last_action: lastAction, advice: recommendation }, now) {
  if (!lastAction) return h("span.muted", recommendation ? "None; has a recommendation" : "None");
  const { kind, time } = lastAction;
  const label = h("span", { class: kind === "failed" ? "text-danger" : null }, getStatusLabel(kind).toLowerCase());
  return [h("div", formatChange(lastAction)), h(".muted", label, ", ", renderRelativeTime(time, now))];
}
