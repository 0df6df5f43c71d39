import { session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { capitalize, formatDuration, formatTimestamp } from "../lib/format.js";
import { renderErrorMessage } from "./message.js";

// A status is an API value: a health, a mode, an event kind or a severity.
const STATUSES_BY_VARIANT = {
  success: ["healthy", "applied"],
  warning: ["late", "unknown", "silent", "paused", "dropped", "warning"],
  danger: ["down", "held", "failed", "critical"],
  accent: ["autopilot", "scheduled", "issued", "advised"],
};
const STATUS_LABELS = { late: "Lagging", silent: "No metrics", issued: "In progress", advised: "Recommendation" };
const ERROR_TITLES = {
  conflict: "Edit conflict",
  invalid: "Invalid input",
  refused: "Request rejected",
  unreachable: "Connection failed",
  unavailable: "Service unavailable",
};

export const getStatusLabel = (status) => STATUS_LABELS[status] ?? capitalize(status.replaceAll("_", " "));

export function renderStatusBadge(status, label = getStatusLabel(status)) {
  const variant = Object.keys(STATUSES_BY_VARIANT).find((name) => STATUSES_BY_VARIANT[name].includes(status));
  return h("span.badge", { class: variant }, label);
}

export function renderCard(title, actions, ...content) {
  return h(
    "section.card",
    { "aria-label": title, key: title },
    h("header", h("h2", title), h(".actions", actions)),
    content,
  );
}

export function renderStat(label, value, caption, variant) {
  return h(".card.stat", h(".muted", label), h(".stat-value", { class: variant }, value), h(".muted", caption));
}

export function renderAlert(variant, title, ...content) {
  const role = variant === "danger" ? "alert" : "status";
  return h(".alert", { class: variant, role }, title && h("strong", title), content);
}

export function renderError(error) {
  return error && renderAlert("danger", ERROR_TITLES[error.code] ?? "Request failed", renderErrorMessage(error));
}

export const renderTaskResult = ({ error, successMessage }) =>
  renderError(error) || (successMessage && renderAlert("success", null, successMessage));

export const renderEmptyState = (title, ...hint) => h(".empty-state", h("strong", title), h("p", hint));

/** Render the loading or error state of a request that has no data yet. */
export const renderPlaceholder = ({ error }) => h(".empty-state", error ? renderErrorMessage(error) : "Loading…");

/** `time` and `now` both come from the service, so browser clock skew has no effect. */
export function renderRelativeTime(time, now) {
  const seconds = Math.max(0, Math.round((new Date(now) - new Date(time)) / 1000));
  const roundedSeconds = seconds < 60 ? seconds : Math.round(seconds / 60) * 60;
  return h("time", { datetime: time, title: formatTimestamp(new Date(time)) }, `${formatDuration(roundedSeconds)} ago`);
}

export const renderButton = (label, onclick, props = {}) => h("button", { type: "button", onclick, ...props }, label);

/** Render a button that is disabled for a read-only token. */
export function renderWriteButton(label, onclick, props = {}) {
  const readOnlyProps = session.canWrite ? {} : { disabled: true, title: "The token is read-only" };
  return renderButton(label, onclick, { ...props, ...readOnlyProps });
}

/** `options` holds [value, label] pairs. */
export function renderButtonGroup(label, options, selectedValue, onSelect, renderOption = renderButton) {
  return h(
    ".button-group",
    { role: "group", "aria-label": label },
    options.map(([value, text]) =>
      renderOption(text, () => onSelect(value), { "aria-pressed": value === selectedValue }),
    ),
  );
}

export function renderTable(headers, rows) {
  const headerCells = headers.map((header) => (header.tag ? header : h("th", header)));
  return h(".scroll", h("table", h("thead", h("tr", headerCells)), h("tbody", rows)));
}

export const renderFlinkOptions = (options) =>
  h(
    "pre",
    { tabindex: 0 },
    Object.entries(options).map(([key, value]) => `${key}: ${value}\n`),
  );
