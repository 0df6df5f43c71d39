import { getJson, sendRequest } from "../lib/api.js";
import { createPoller, createTask } from "../lib/async-state.js";
import { h } from "../lib/dom.js";
import { capitalize, formatCount, formatCu, formatWeeklyCost } from "../lib/format.js";
import {
  renderAlert,
  renderCard,
  renderEmptyState,
  renderFlinkOptions,
  renderPlaceholder,
  renderStatusBadge,
  renderTaskResult,
  renderWriteButton,
} from "../widgets/common.js";
import { requestConfirmation } from "../widgets/confirm-dialog.js";
import { LOCAL_TIME_ZONE } from "../widgets/fields.js";
import { renderMessage } from "../widgets/message.js";
import { createPlanEditor } from "../widgets/plan-editor.js";
import { renderTimeline } from "../widgets/timeline.js";

export function createScheduledTab({ job, signal, statusPoller, tabState }) {
  const poller = createPoller(signal, 5, () => getJson("job/plans", { job }));
  const planTask = createTask();
  // The editor outlives this tab instance, so it must call the handler of the latest instance.
  tabState.onEditorClose = (successMessage) => {
    tabState.renderEditor = null;
    Object.assign(planTask, { successMessage, error: null });
    poller.refresh();
    statusPoller.refresh();
  };

  function openEditor(name, plan) {
    const onClose = (successMessage) => tabState.onEditorClose(successMessage);
    tabState.renderEditor = createPlanEditor({ job, name, plan, isNew: !name }, onClose);
  }

  function createPlan() {
    const parallelism = Math.max(1, ...statusPoller.data.operators.map((vertex) => vertex.parallelism));
    openEditor("", { timezone: LOCAL_TIME_ZONE, periods: [{ repeat: "daily", at: "09:00", parallelism }] });
  }

  function sendPlanRequest(method, path, name, resultingState, confirmRequest = () => true) {
    const { revision } = poller.data;
    planTask.run(async () => {
      if (!(await confirmRequest())) return;
      try {
        await sendRequest(method, path, { job, name, revision });
      } finally {
        await Promise.all([poller.refresh(), statusPoller.refresh()]);
      }
      return `The plan ${name} is ${resultingState}.`;
    });
  }

  function renderPlanCard(planView) {
    const { name, applied: isApplied, periods, in_force: activeIndex } = planView;
    const confirmDeletion = () => requestConfirmation(`Delete the plan ${name}?`, "Delete", "This cannot be undone.");
    const renderPeriod = ({ when: schedule, cu, parallelism }, index) =>
      h(
        "span.chip",
        { class: isApplied && index === activeIndex ? "success" : null },
        capitalize(schedule),
        cu !== null && h("strong", `×${parallelism}, ${formatCu(cu)}`),
      );
    const warnings = new Set(periods.flatMap(({ fault: error, notes }) => (error ? [error] : notes)));
    return renderCard(
      name,
      [
        renderWriteButton("Edit", () => openEditor(name, planView.plan)),
        renderWriteButton("Delete", () => sendPlanRequest("DELETE", "job/plans", name, "deleted", confirmDeletion)),
        isApplied || statusPoller.data.plan === name
          ? renderWriteButton("Stop", () => sendPlanRequest("POST", "job/plans/stop", name, "stopped"))
          : renderWriteButton("Apply", () => sendPlanRequest("POST", "job/plans/apply", name, "applied"), {
              class: "primary",
            }),
      ],
      h(
        ".flex-row.wrap",
        isApplied && renderStatusBadge("applied"),
        planView.awaits_deployment && renderStatusBadge("issued", "Takes effect at the next deployment"),
        planView.plan.recommended && renderStatusBadge("recommended"),
        planView.cu_hours_a_week !== null && h("strong", formatWeeklyCost(planView.cu_hours_a_week)),
        h("span.muted", planView.source === "edit" ? "from an edit" : "from the settings file or the annotation"),
      ),
      h(".chips", periods.map(renderPeriod)),
      [...warnings].map((warning) => renderAlert("warning", null, renderMessage(warning))),
      periods.length === 1 && Object.keys(periods[0].options).length > 0 && renderFlinkOptions(periods[0].options),
      renderTimeline(planView),
    );
  }

  return (status) => {
    if (tabState.renderEditor) return tabState.renderEditor(status);
    if (!poller.data) return h(".card", renderPlaceholder(poller));
    const plans = poller.data.plans.toSorted((left, right) => right.applied - left.applied);
    const hint = "A plan sets the job's allocation by time of day, week or month.";
    return [
      h(
        ".flex-row",
        h("span.muted", `${formatCount(plans.length, "plan")}; one can be applied at a time`),
        h(".actions", renderWriteButton("New plan", createPlan, { class: "primary" })),
      ),
      h(".sticky-alert", renderTaskResult(planTask)),
      plans.length ? plans.map(renderPlanCard) : h(".card", renderEmptyState("No plans yet", hint)),
    ];
  };
}
