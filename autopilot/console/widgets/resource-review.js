import { h } from "../lib/dom.js";
import { formatCount, formatCu, formatNumber, UNKNOWN } from "../lib/format.js";
import { renderAlert, renderStatusBadge, renderTable } from "./common.js";
import { renderMessage } from "./message.js";

/** Render the effects of a resource plan, as computed by the service. */
export function renderResourceReview(review) {
  const { differences, cu_now: currentCu, cu, cu_planned: plannedCu } = review;
  const restartBadge = review.restarts
    ? renderStatusBadge("warning", "Restarts the job, with its state")
    : renderStatusBadge("applied", "In place, without a restart");
  const cost = cu === currentCu ? formatCu(cu) : `${formatNumber(currentCu)} → ${formatCu(cu)}`;
  const taskManagers = formatCount(review.task_managers, "TaskManager");
  return [
    h(".flex-row.wrap", h(".stat-value", cost), review.size && restartBadge),
    h(
      "p.muted",
      plannedCu === cu ? taskManagers : `${formatCu(plannedCu)} on ${taskManagers} after the job is resubmitted`,
    ),
    differences.length
      ? renderTable(["Setting", "Current", "Planned", ""], differences.map(renderDifference))
      : h("p", "No changes."),
    review.notes.map((note) => renderAlert("warning", null, renderMessage(note))),
  ];
}

function renderDifference({
  what: setting,
  now: currentValue,
  planned: plannedValue,
  applied: isApplied,
  how: instructions,
}) {
  return [
    h(
      "tr",
      h("td", setting),
      h("td.nowrap", currentValue ?? UNKNOWN),
      h("td.nowrap", h("strong", plannedValue)),
      h(
        "td.nowrap",
        isApplied ? renderStatusBadge("applied", "Applies now") : renderStatusBadge("warning", "Not applied"),
      ),
    ),
    instructions && h("tr.instructions", h("td", { colspan: 4 }, h("pre", instructions))),
  ];
}
