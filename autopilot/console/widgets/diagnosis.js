import { h } from "../lib/dom.js";
import { renderCard, renderEmptyState, renderError, renderPlaceholder, renderStatusBadge } from "./common.js";
import { renderMessage } from "./message.js";

export function renderDiagnosisCard(poller) {
  if (!poller.data) return renderCard("Diagnosis", null, renderPlaceholder(poller));
  const { findings, sources } = poller.data;
  return renderCard(
    "Diagnosis",
    null,
    renderError(poller.error),
    findings.length
      ? h("ul.item-list", findings.map(renderFinding))
      : renderEmptyState("No findings", "No data skew, throughput limit, memory pressure, failure or reached limit."),
    sources.map(({ summary, evidence }) => h("p.muted", renderMessage(`${summary}. ${evidence}`))),
  );
}

function renderFinding({ severity, summary, evidence, fix }) {
  return h(
    "li",
    h(".flex-row", renderStatusBadge(severity), h("strong", summary)),
    h("p.muted", renderMessage(evidence)),
    h("p", renderMessage(fix)),
  );
}
