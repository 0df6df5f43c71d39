import { getJson, postJson } from "../lib/api.js";
import { createPoller, createTask } from "../lib/async-state.js";
import { h } from "../lib/dom.js";
import { formatCu, formatInteger } from "../lib/format.js";
import {
  renderAlert,
  renderEmptyState,
  renderError,
  renderPlaceholder,
  renderStat,
  renderTaskResult,
  renderWriteButton,
} from "../widgets/common.js";
import { requestConfirmation } from "../widgets/confirm-dialog.js";
import { renderFleetTable } from "../widgets/fleet-table.js";
import { renderMessage } from "../widgets/message.js";

export function createFleetPage(signal) {
  const poller = createPoller(signal, 4, () => getJson("fleet"));
  const pauseTask = createTask();

  async function togglePause() {
    const description = h("p", "No strategy or plan changes any job until you resume. Recommendations continue.");
    if (poller.data.paused) await postJson("fleet/resume");
    else if (await requestConfirmation("Pause all jobs?", "Pause all", description)) await postJson("fleet/pause");
    await poller.refresh();
  }

  return () => {
    const fleet = poller.data;
    const pauseButton =
      fleet && renderWriteButton(fleet.paused ? "Resume all" : "Pause all", () => pauseTask.run(togglePause));
    return [
      h(".page-header", h("h1", "Fleet"), h(".actions", pauseButton)),
      fleet && renderError(poller.error),
      renderTaskResult(pauseTask),
      fleet ? renderFleet(fleet) : h(".card", renderPlaceholder(poller)),
    ];
  };
}

function renderFleet(fleet) {
  const warnings = [...new Set(fleet.workers.flatMap((worker) => worker.problems))];
  if (!fleet.workers.some((worker) => worker.roles.includes("agent"))) {
    warnings.push("No agent is running, so this page may be stale; start `autopilot run`");
  }
  const hint = "A job appears here within seconds of starting on a monitored cluster.";
  return [
    fleet.paused && renderAlert("warning", "All jobs are paused", renderMessage(fleet.paused.reason)),
    warnings.length > 0 &&
      renderAlert(
        "warning",
        "The service is degraded",
        warnings.map((warning) => h("div", renderMessage(warning))),
      ),
    renderStats(fleet),
    h(".card.no-padding", fleet.jobs.length ? renderFleetTable(fleet) : renderEmptyState("No jobs yet", hint)),
  ];
}

function renderStats({ jobs, cu, max_cu: maxCu }) {
  const countJobs = (predicate) => jobs.filter(predicate).length;
  const autoscaledCount = countJobs((job) => job.mode === "autopilot" || job.mode === "scheduled");
  const unhealthyCount = countJobs((job) => job.health !== "healthy");
  const laggingCount = countJobs((job) => job.health === "late");
  const unknownCount = countJobs((job) => job.health === "unknown");
  const savedCuHours = jobs.reduce((sum, job) => sum + (job.saving?.cu_hours ?? 0), 0);
  return h(
    ".stat-grid",
    renderStat("Jobs", formatInteger(jobs.length), `${formatInteger(autoscaledCount)} on Autopilot or a plan`),
    renderStat(
      "Not healthy",
      formatInteger(unhealthyCount),
      `${laggingCount} over the lag limit, ${unknownCount} unknown`,
      unhealthyCount ? "warning" : null,
    ),
    renderStat("Allocation", formatCu(cu), maxCu ? `of a budget of ${formatCu(maxCu)}` : "total of all jobs"),
    renderStat("CU-hours saved", formatInteger(savedCuHours), "last 7 days, vs. peak allocations"),
  );
}
