import { postJson, session } from "../lib/api.js";
import { createTask } from "../lib/async-state.js";
import { h } from "../lib/dom.js";
import { createPolicyDraft } from "../lib/policy-draft.js";
import { createAnnouncementsCard } from "../widgets/announcements.js";
import {
  renderAlert,
  renderButtonGroup,
  renderCard,
  renderPlaceholder,
  renderTaskResult,
  renderWriteButton,
} from "../widgets/common.js";
import { createDecisionCard } from "../widgets/decision.js";
import { renderMessage } from "../widgets/message.js";
import { createPolicyForm } from "../widgets/policy-form.js";
import { createRecommendationCard } from "../widgets/recommendation.js";
import { renderValueSource } from "../widgets/value-source.js";

const MODE_OPTIONS = [
  ["off", "Off"],
  ["monitor", "Monitor"],
  ["autopilot", "Autopilot"],
];
const MODE_DESCRIPTIONS = {
  off: "Autoscaling is disabled: no decisions and no changes.",
  monitor: "The strategy only recommends changes. You can apply them manually.",
  autopilot: "The strategy scales the job, within the limits below.",
  scheduled: "The job follows a plan. Stop the plan before you enable Autopilot.",
};

export function createAutopilotTab(context) {
  const { job, statusPoller } = context;
  const policyDraft = createPolicyDraft(context);
  const modeTask = createTask();
  const renderPolicyForm = createPolicyForm(policyDraft);
  const renderDecisionCard = createDecisionCard(context);
  // Created on first use, because each polls an endpoint.
  let renderRecommendationCard, renderAnnouncementsCard;

  const setMode = (mode) => modeTask.run(() => policyDraft.sendPatch({ set: { mode } }));
  const unsetMode = () => modeTask.run(() => policyDraft.sendPatch({ unset: ["mode"] }));

  async function stopPlan() {
    await postJson("job/plans/stop", { job, revision: policyDraft.policy.revision });
    await Promise.all([policyDraft.poller.refresh(), statusPoller.refresh()]);
  }

  function renderModeCard({ plan }) {
    const { mode } = policyDraft.policy.values;
    return renderCard(
      "Mode",
      renderValueSource("mode", mode, unsetMode),
      h(
        ".flex-row.wrap",
        renderButtonGroup("Mode", MODE_OPTIONS, mode.value, setMode, renderWriteButton),
        h("span.muted", MODE_DESCRIPTIONS[mode.value]),
        plan && renderWriteButton(`Stop the plan ${plan}`, () => modeTask.run(stopPlan)),
      ),
      renderTaskResult(modeTask),
    );
  }

  return (status) => {
    if (!policyDraft.policy) return h(".card", renderPlaceholder(policyDraft.poller));
    const { fault: validationError } = policyDraft.policy;
    return [
      validationError && renderAlert("danger", "Invalid policy: scaling is blocked", renderMessage(validationError)),
      renderModeCard(status),
      renderDecisionCard(status),
      status.strategy === "stable" &&
        (renderRecommendationCard ??= createRecommendationCard(context, policyDraft))(status),
      h("fieldset", { disabled: !session.canWrite }, renderPolicyForm(status)),
      status.strategy === "predictive" && (renderAnnouncementsCard ??= createAnnouncementsCard(context))(),
    ];
  };
}
