import { createConflictError, getJson, postJson, sendRequest } from "../lib/api.js";
import { createPreview, createTask } from "../lib/async-state.js";
import { h } from "../lib/dom.js";
import { bindPath, expandShorthand, isJsonEqual } from "../lib/drafts.js";
import { formatWeeklyCost } from "../lib/format.js";
import { renderAlert, renderButton, renderCard, renderTaskResult, renderWriteButton } from "./common.js";
import { requestConfirmation } from "./confirm-dialog.js";
import { bindProperty, renderField, renderInput, renderSelect, TIME_ZONE_DATALIST } from "./fields.js";
import { renderErrorMessage } from "./message.js";
import { renderPeriodEditor } from "./period-editor.js";
import { renderTimeline } from "./timeline.js";

export const MAX_CHANGES_OPTIONS = ["2", "3", "4", "5"];

const toPlanDraft = (plan) => ({ ...plan, periods: plan.periods.map(expandShorthand) });

/** `onClose` receives a success message if the plan was saved, and null otherwise. */
export function createPlanEditor({ job, name, plan, isNew }, onClose) {
  let basePlan = plan;
  const draft = { name, plan: toPlanDraft(plan), maxChanges: "4" };
  const preview = createPreview((plan) => postJson("job/plans/preview", { job }, { plan }));
  const saveTask = createTask();

  async function savePlan({ apply }) {
    const planName = draft.name.trim();
    const { plans, revision } = await getJson("job/plans", { job });
    const storedPlan = plans.find((planView) => planView.name === planName)?.plan;
    if (isNew || planName !== name) {
      const description = "The job already has a plan with this name.";
      if (storedPlan && !(await requestConfirmation(`Replace the plan ${planName}?`, "Replace", description))) return;
    } else if (!isJsonEqual(storedPlan, basePlan)) {
      basePlan = storedPlan;
      throw createConflictError(
        `Not saved: the plan ${name} has changed since you opened it; save again to overwrite it, or use another name`,
      );
    }
    await sendRequest("PUT", "job/plans", { job, name: planName, revision, apply }, { plan: draft.plan });
    onClose(`The plan ${planName} is ${apply ? "applied" : "saved"}.`);
  }

  async function mergePeriods() {
    const body = { plan: draft.plan, max_changes: draft.maxChanges };
    draft.plan = toPlanDraft((await postJson("job/plans/merge/preview", { job }, body)).plan);
  }

  function addPeriod() {
    const { periods } = draft.plan;
    periods.push({ repeat: "daily", at: periods.length === 1 ? "19:00" : "", parallelism: 1 });
  }

  return ({ operators: vertices }) => {
    const { periods } = draft.plan;
    const { data, error } = preview.update(draft.plan);
    const renderPeriod = (period, index) =>
      renderPeriodEditor(period, index, {
        vertices,
        preview: data?.periods[index],
        onRemove: () => periods.splice(index, 1),
      });
    const hasDistinctPreviewError = error && error.message !== saveTask.error?.message;
    return renderCard(
      isNew ? "New plan" : "Edit plan",
      data?.cu_hours_a_week != null && h("strong", formatWeeklyCost(data.cu_hours_a_week)),
      h(
        ".flex-row.wrap.fields",
        renderField(
          "Name",
          renderInput(bindProperty(draft, "name"), { autofocus: true, placeholder: "day and night" }),
        ),
        renderField(
          "Time zone",
          renderInput(bindPath(draft.plan, "timezone"), { list: "time-zones", placeholder: "UTC" }),
        ),
        TIME_ZONE_DATALIST,
      ),
      h(".stack", periods.map(renderPeriod)),
      h(
        ".flex-row.wrap.fields",
        renderButton("Add period", addPeriod),
        periods.length > 2 &&
          h(
            ".actions",
            renderField("Max change count", renderSelect(bindProperty(draft, "maxChanges"), MAX_CHANGES_OPTIONS)),
            renderButton("Merge", () => saveTask.run(mergePeriods)),
          ),
      ),
      hasDistinctPreviewError && renderAlert("warning", "Invalid plan", renderErrorMessage(error)),
      data && renderTimeline(data),
      renderTaskResult(saveTask),
      h(
        ".actions",
        renderButton("Cancel", () => onClose(null)),
        renderWriteButton("Save", () => saveTask.run(() => savePlan({ apply: false }))),
        renderWriteButton("Save and apply", () => saveTask.run(() => savePlan({ apply: true })), { class: "primary" }),
      ),
    );
  };
}
