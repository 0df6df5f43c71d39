import { postJson } from "../lib/api.js";
import { createTask } from "../lib/async-state.js";
import { h } from "../lib/dom.js";
import { renderCard, renderRelativeTime, renderStatusBadge, renderTaskResult, renderWriteButton } from "./common.js";
import { renderMessage } from "./message.js";

export function createDecisionCard({ job, statusPoller }) {
  const applyTask = createTask();
  // Set while the button is hovered or focused, so that a click applies the displayed recommendation.
  let frozenStatus = null;

  async function applyRecommendation({ advice: recommendation }) {
    frozenStatus = null;
    try {
      await postJson("job/advice/apply", { job }, { size: recommendation.size });
    } finally {
      await statusPoller.refresh();
    }
  }

  function renderRecommendation(status) {
    const freezeStatus = () => (frozenStatus ??= status);
    const unfreezeStatus = () => (frozenStatus = null);
    return h(
      ".recommendation",
      h(".chips", renderAllocationChanges(status.advice.size, status.operators)),
      renderWriteButton("Apply recommendation", () => applyTask.run(() => applyRecommendation(status)), {
        class: "primary",
        onpointerenter: freezeStatus,
        onfocus: freezeStatus,
        onpointerleave: unfreezeStatus,
        onblur: unfreezeStatus,
      }),
    );
  }

  return (latestStatus) => {
    const status = frozenStatus ?? latestStatus;
    const { pending, advice: recommendation, code, read_at: snapshotTime } = status;
    const badge = pending
      ? renderStatusBadge("issued", "Scaling")
      : renderStatusBadge(recommendation ? "advised" : "holding");
    return renderCard(
      "Decision",
      h(
        "span.muted",
        h("code", code),
        snapshotTime && [" · snapshot ", renderRelativeTime(snapshotTime, latestStatus.time)],
      ),
      h("p.decision-summary", badge, renderMessage(pending?.reason ?? status.reason)),
      recommendation && !pending && renderRecommendation(status),
      renderTaskResult(applyTask),
    );
  };
}

function renderAllocationChanges(target, vertices) {
  const renderChip = (label, value) => h("span.chip", h("bdi.truncate", { title: label }, label), h("strong", value));
  const renderProcessChip = (label, { cpu, memory }) =>
    renderChip(label, [cpu && `${cpu} cores`, memory].filter(Boolean).join(", "));
  const { slots_per_task_manager: slots, task_manager: taskManager, job_manager: jobManager } = target.resources ?? {};
  return [
    vertices
      .filter(({ id, parallelism }) => target.parallelism[id] !== parallelism)
      .map(({ id, name, parallelism }) => renderChip(name, `${parallelism} → ${target.parallelism[id]}`)),
    taskManager && renderProcessChip("TaskManager", taskManager),
    jobManager && renderProcessChip("JobManager", jobManager),
    slots && renderChip("Slots per TaskManager", slots),
  ];
}
