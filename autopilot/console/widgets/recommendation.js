import { getJson } from "../lib/api.js";
import { createPoller, createTask } from "../lib/async-state.js";
import { h } from "../lib/dom.js";
import { capitalize, formatCount, formatCu, formatDateTime, formatWeeklyCost } from "../lib/format.js";
import {
  renderAlert,
  renderButton,
  renderCard,
  renderFlinkOptions,
  renderPlaceholder,
  renderTaskResult,
} from "./common.js";
import { bindProperty, LOCAL_TIME_ZONE, renderField, renderInput, renderSelect, TIME_ZONE_DATALIST } from "./fields.js";
import { renderMessage } from "./message.js";
import { createPlanEditor, MAX_CHANGES_OPTIONS } from "./plan-editor.js";
import { renderTimeline } from "./timeline.js";

export function createRecommendationCard({ job, signal, statusPoller, tabState }, policyDraft) {
  const convergencePoller = createPoller(signal, 5, () => getJson("job/convergence", { job }));
  const query = (tabState.recommendationQuery ??= { max_changes: "4", timezone: LOCAL_TIME_ZONE });
  const fetchTask = createTask();
  let recommendation = null;

  const fetchRecommendation = () =>
    fetchTask.run(async () => (recommendation = await getJson("job/recommendation", { job, ...query })));

  function setMaxChanges(value) {
    query.max_changes = value;
    fetchRecommendation();
  }

  function openEditor(name, { plan }) {
    tabState.renderEditor = createPlanEditor({ job, name, plan, isNew: true }, (successMessage) => {
      tabState.renderEditor = null;
      fetchTask.successMessage = successMessage;
      [policyDraft.poller, statusPoller, convergencePoller].forEach((poller) => poller.refresh());
    });
  }

  function renderPlans({ fixed, scheduled, hourly, hours_seen: observedHours }) {
    const renderCost = (planView) => h("span.muted", formatWeeklyCost(planView.cu_hours_a_week));
    return [
      observedHours < 24 &&
        renderAlert(
          "warning",
          null,
          `Only ${observedHours} hours of the day have data; the others use the fixed allocation.`,
        ),
      h(
        ".flex-row.wrap",
        h("h3", `Fixed: ${formatCu(fixed.periods[0].cu)} all day`),
        renderCost(fixed),
        h(
          ".actions",
          renderButton("Use the fixed plan", () => openEditor("fixed", fixed)),
        ),
      ),
      h(
        "p.muted",
        "Saving this plan causes no restart: it takes effect at the job's next deployment. Or set these options:",
      ),
      renderFlinkOptions(fixed.periods[0].options),
      h(
        ".flex-row.wrap",
        h("h3", `Scheduled: ${formatCount(scheduled.periods.length, "period")} per day`),
        renderCost(scheduled),
        h(
          ".actions",
          renderButton("Edit the hourly plan", () => openEditor("recommended", hourly)),
          renderButton("Use the scheduled plan", () => openEditor("recommended", scheduled), { class: "primary" }),
        ),
      ),
      renderTimeline(scheduled),
    ];
  }

  function renderRecommendation() {
    if (!recommendation && !fetchTask.error) fetchRecommendation();
    return [
      h(
        ".flex-row.wrap.fields",
        renderField(
          "Max change count",
          renderSelect({ value: query.max_changes, setValue: setMaxChanges }, MAX_CHANGES_OPTIONS),
        ),
        renderField(
          "Time zone",
          renderInput(bindProperty(query, "timezone"), { list: "time-zones", onchange: fetchRecommendation }),
        ),
        TIME_ZONE_DATALIST,
      ),
      recommendation && renderPlans(recommendation),
    ];
  }

  return (status) => {
    if (tabState.renderEditor) return tabState.renderEditor(status);
    if (!convergencePoller.data) return renderCard("Convergence", null, renderPlaceholder(convergencePoller));
    const { share: progress, reason, due: dueTime, converged: isConverged } = convergencePoller.data;
    const percent = Math.floor((progress ?? 0) * 100);
    return renderCard(
      "Convergence",
      progress !== null && h("span.muted", `${percent}%`, dueTime && `, due ${formatDateTime(new Date(dueTime))}`),
      h(".meter.accent", {
        style: `--ratio:${progress ?? 0}`,
        role: "progressbar",
        "aria-label": "Convergence",
        "aria-valuenow": percent,
      }),
      h("p", renderMessage(capitalize(reason)), "."),
      renderTaskResult(fetchTask),
      isConverged && renderRecommendation(),
    );
  };
}
