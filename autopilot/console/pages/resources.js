import { createConflictError, getJson, postJson } from "../lib/api.js";
import { createPreview, createTask } from "../lib/async-state.js";
import { h } from "../lib/dom.js";
import { expandShorthand, isJsonEqual } from "../lib/drafts.js";
import {
  renderAlert,
  renderButton,
  renderButtonGroup,
  renderCard,
  renderFlinkOptions,
  renderPlaceholder,
  renderTaskResult,
  renderWriteButton,
} from "../widgets/common.js";
import { requestConfirmation } from "../widgets/confirm-dialog.js";
import { renderJobGraph } from "../widgets/job-graph.js";
import { renderErrorMessage, renderMessage } from "../widgets/message.js";
import {
  getDraftVertexKey,
  renderDraftField,
  renderGroupFields,
  renderOptionFields,
  renderProcessFields,
  renderVertexFields,
} from "../widgets/resource-fields.js";
import { renderResourceReview } from "../widgets/resource-review.js";

const FORM_OPTIONS = [
  ["basic", "Basic"],
  ["expert", "Expert"],
  ["per-operator", "Group per vertex"],
];

const getAllocationKey = (status) => JSON.stringify([status.cu, status.operators.map((vertex) => vertex.parallelism)]);

export function createResourcesTab({ job, statusPoller, tabState }) {
  const preview = createPreview((plan) => postJson("job/resources/preview", { job }, { plan }));
  const loadTask = createTask();
  const applyTask = createTask();
  const isDraftUnmodified = () => JSON.stringify(tabState.draft) === tabState.loadedJson;

  // Reload an unmodified form whenever the tab opens, because the job may have been edited since.
  if (isDraftUnmodified()) tabState.allocationKey = null;

  function loadForm(form) {
    loadTask.run(async () => {
      tabState.allocationKey = getAllocationKey(statusPoller.data);
      const { plan, resizable: isResizable, stored: storedPlan } = await getJson("job/resources", { job, form });
      const draft = expandShorthand(plan);
      Object.assign(tabState, { form, isResizable, storedPlan, draft, loadedJson: JSON.stringify(draft) });
    });
  }

  /** When the job's allocation changes, refetch the preview, and reload the form unless it is modified. */
  function syncWithAllocation(status) {
    if (tabState.allocationKey === getAllocationKey(status) || loadTask.isRunning) return;
    tabState.allocationKey = getAllocationKey(status);
    preview.invalidate();
    // The basic form has one parallelism, so for a non-uniform job it would open with a pending change.
    const isUniform = new Set(status.operators.map((vertex) => vertex.parallelism)).size <= 1;
    if (isDraftUnmodified()) loadForm(tabState.form ?? (isUniform ? "basic" : "expert"));
  }

  function selectVertex(id) {
    tabState.selectedId = id;
    if (tabState.form === "basic" && isDraftUnmodified()) loadForm("expert");
  }

  async function applyPlan() {
    const plan = structuredClone(tabState.draft);
    const { review } = preview.data;
    if (!(await requestConfirmation("Apply these resources?", "Confirm", renderResourceReview(review)))) return;
    try {
      const { stored: storedPlan, revision } = await getJson("job/resources", { job });
      if (!isJsonEqual(storedPlan, tabState.storedPlan)) {
        tabState.storedPlan = storedPlan;
        throw createConflictError(
          "Not applied: the stored resource plan has changed; Reset loads it, Apply overwrites it",
        );
      }
      const { issued } = await postJson("job/resources/apply", { job }, { plan, review, revision });
      tabState.loadedJson = JSON.stringify(plan);
      tabState.storedPlan = (await getJson("job/resources", { job })).stored;
      return issued ? "Command issued. The history shows its outcome." : "Stored for the job's next submission.";
    } finally {
      preview.invalidate();
      await statusPoller.refresh();
    }
  }

  function renderBasicForm() {
    const { draft } = tabState;
    return h(".grid", renderDraftField("Parallelism", draft, "parallelism"), renderProcessFields(draft));
  }

  function renderExpertForm(vertices) {
    const { draft } = tabState;
    const selectedVertex = vertices.find(({ id }) => id === tabState.selectedId) ?? vertices[0];
    const referencedGroups = Object.values(draft.operators ?? {}).map(({ group }) => group);
    const groups = new Set([...Object.keys(draft.groups ?? {}), ...referencedGroups.filter(Boolean)]);
    return [
      selectedVertex && [
        h("h3.truncate", `Vertex ${selectedVertex.name}`),
        h(
          ".grid.four-fields",
          { role: "group", "aria-label": "Vertex" },
          renderVertexFields(draft, getDraftVertexKey(draft, selectedVertex, vertices)),
        ),
      ],
      h("h3", "Slot-sharing groups"),
      h(
        "div",
        [...groups].map((name) => renderGroupFields(draft, name)),
      ),
      h("h3", "Processes"),
      h(".grid", renderProcessFields(draft, { includeTaskManager: Boolean(draft.task_manager) })),
    ];
  }

  function renderReview({ data, error }) {
    if (data) return renderResourceReview(data.review);
    return error ? renderAlert("danger", "Invalid input", renderErrorMessage(error)) : renderPlaceholder(preview);
  }

  function renderReviewCard() {
    const { data, isCurrent } = preview.update(tabState.draft);
    const blocker = data?.obstacle;
    const canApply = isCurrent && data?.review.differences.length > 0 && !blocker;
    return renderCard(
      "Review",
      null,
      h(".stack", renderReview(preview)),
      blocker && renderAlert("danger", "Change blocked", renderMessage(blocker)),
      data && h("details", h("summary", "As Flink options"), renderFlinkOptions(data.review.options)),
      renderTaskResult(applyTask),
      h(
        ".actions",
        renderButton("Reset", () => loadForm(tabState.form)),
        renderWriteButton("Apply", () => applyTask.run(applyPlan), { class: "primary", disabled: !canApply }),
      ),
    );
  }

  return (status) => {
    syncWithAllocation(status);
    if (!tabState.draft) return h(".card", renderPlaceholder(loadTask));
    const isBasic = tabState.form === "basic";
    const editOptions = {
      selectedId: isBasic ? null : (tabState.selectedId ?? status.operators[0]?.id),
      onSelect: selectVertex,
      plannedParallelism: preview.data?.review.size?.parallelism,
    };
    return [
      status.mode === "autopilot" &&
        renderAlert(
          "accent",
          null,
          "Autopilot is on, and may override this change. To keep it, pause the job or pin vertices.",
        ),
      tabState.storedPlan && renderAlert("accent", null, "Part of a plan is stored for the job's next submission."),
      renderCard(
        "Vertices",
        renderButtonGroup("Form", FORM_OPTIONS, tabState.form, loadForm),
        renderTaskResult(loadTask),
        renderJobGraph(status, editOptions),
      ),
      h(
        ".columns",
        renderCard(
          isBasic ? "Basic" : "Expert",
          null,
          !tabState.isResizable &&
            h(
              "p.muted",
              "This cluster supports only parallelism changes. Other values are validated, costed and shown as Flink options.",
            ),
          isBasic ? renderBasicForm() : renderExpertForm(status.operators),
          h("details", h("summary", "Flink options"), h(".grid", renderOptionFields(tabState.draft))),
        ),
        renderReviewCard(),
      ),
    ];
  };
}
