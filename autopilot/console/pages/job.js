import { getJson, postJson } from "../lib/api.js";
import { createPoller, createTask } from "../lib/async-state.js";
import { h } from "../lib/dom.js";
import { capitalize, formatJobUrl } from "../lib/format.js";
import { createSampleBuffer } from "../lib/sample-buffer.js";
import {
  renderAlert,
  renderError,
  renderPlaceholder,
  renderStatusBadge,
  renderTaskResult,
  renderWriteButton,
} from "../widgets/common.js";
import { requestConfirmation } from "../widgets/confirm-dialog.js";
import { renderMessage } from "../widgets/message.js";
import { createAutopilotTab } from "./autopilot.js";
import { createOverviewTab } from "./overview.js";
import { createResourcesTab } from "./resources.js";
import { createScheduledTab } from "./scheduled.js";

const TAB_FACTORIES = new Map([
  ["overview", createOverviewTab],
  ["autopilot", createAutopilotTab],
  ["scheduled", createScheduledTab],
  ["resources", createResourcesTab],
]);

export function createJobPage(job, signal) {
  const sampleBuffer = createSampleBuffer();
  const statusPoller = createPoller(signal, 2, fetchStatus);
  const actionTask = createTask();
  // Switching tabs preserves a tab's state, such as its drafts, and stops its pollers.
  const tabStates = {};
  let activeTab = null;
  signal.addEventListener("abort", () => activeTab?.abortController.abort());

  async function fetchStatus() {
    const status = await getJson("job", { job });
    sampleBuffer.addSample(status);
    return status;
  }

  function renderTab(name) {
    if (activeTab?.name !== name) {
      activeTab?.abortController.abort();
      const abortController = new AbortController();
      const tabState = (tabStates[name] ??= {});
      const context = { job, statusPoller, sampleBuffer, tabState, signal: abortController.signal };
      activeTab = { name, abortController, render: TAB_FACTORIES.get(name)(context) };
    }
    return h(".stack", { key: name }, activeTab.render(statusPoller.data));
  }

  async function sendAction(action) {
    try {
      const response = await postJson(`job/${action}`, { job });
      if (action === "resume" && response.paused) return "The fleet is still paused; resume it on the fleet page.";
    } finally {
      await statusPoller.refresh();
    }
  }

  async function revertChange() {
    const description = h(
      "p",
      "This pauses autoscaling of the job, and restores its allocation before the last change.",
    );
    if (await requestConfirmation("Revert the last change?", "Revert", description)) await sendAction("revert");
  }

  function renderActions({ paused, outcome }) {
    const action = paused ? "resume" : "pause";
    return [
      renderWriteButton("Revert", () => actionTask.run(revertChange), { disabled: !outcome }),
      renderWriteButton(capitalize(action), () => actionTask.run(() => sendAction(action))),
    ];
  }

  return (requestedTab) => {
    const status = statusPoller.data;
    const tab = TAB_FACTORIES.has(requestedTab) ? requestedTab : "overview";
    const renderTabLink = (name) =>
      h("a", { href: formatJobUrl(job, name), "aria-current": name === tab ? "page" : null }, capitalize(name));
    return [
      h(
        ".page-header",
        h("h1", h("a.muted", { href: "#" }, "Fleet"), h("span.muted", " / "), h("bdi", job)),
        h(".badges", status && renderBadges(status)),
        h(".actions", status && renderActions(status)),
      ),
      h("nav.tabs", { "aria-label": "Job" }, [...TAB_FACTORIES.keys()].map(renderTabLink)),
      status && renderError(statusPoller.error),
      renderTaskResult(actionTask),
      status?.health_reason && renderAlert("warning", "Health is unknown", renderMessage(status.health_reason)),
      status?.paused && renderAlert("warning", "Paused", renderMessage(status.paused.reason)),
      status ? renderTab(tab) : h(".card", renderPlaceholder(statusPoller)),
    ];
  };
}

function renderBadges({ health, mode, pending }) {
  return [renderStatusBadge(health), renderStatusBadge(mode), pending && renderStatusBadge("issued", "Scaling")];
}
