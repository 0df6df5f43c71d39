import { getJson } from "../lib/api.js";
import { createPoller } from "../lib/async-state.js";
import { h } from "../lib/dom.js";
import { formatCompact, formatCount, formatCu, formatDuration, formatNumber, formatRate } from "../lib/format.js";
import { formatLagSignal, getTotalLag } from "../lib/lag.js";
import { renderCard, renderStat } from "../widgets/common.js";
import { createDecisionCard } from "../widgets/decision.js";
import { renderDiagnosisCard } from "../widgets/diagnosis.js";
import { createHistoryCard } from "../widgets/history.js";
import { renderJobGraph, UTILIZATION_LEGEND } from "../widgets/job-graph.js";
import { createPlotsCard } from "../widgets/plots-card.js";

export function createOverviewTab(context) {
  const diagnosisPoller = createPoller(context.signal, 10, () => getJson("job/diagnosis", { job: context.job }));
  const renderDecisionCard = createDecisionCard(context);
  const renderPlotsCard = createPlotsCard(context);
  const renderHistoryCard = createHistoryCard(context);
  return (status) => [
    renderStats(status),
    renderDecisionCard(status),
    renderCard("Vertices", UTILIZATION_LEGEND, renderJobGraph(status)),
    renderPlotsCard(status),
    h(".columns", renderHistoryCard(), renderDiagnosisCard(diagnosisPoller)),
  ];
}

function renderStats(status) {
  const { backlog, saving: cuSavings } = status;
  const backlogText = backlog == null ? "backlog unknown" : `${formatCompact(backlog)} pending records`;
  const lagDetails = [
    `limit ${formatDuration(status.max_delay)}`,
    formatLagSignal(status),
    status.buffer_delay >= 1 && `${formatDuration(status.buffer_delay)} in network buffers`,
  ];
  const lagVariant = status.health === "late" ? "danger" : null;
  const subtaskCount = status.operators.reduce((sum, vertex) => sum + vertex.parallelism, 0);
  const baseline = cuSavings
    ? `${formatCu(cuSavings.peak_cu)} for ${formatDuration(cuSavings.hours * 3600)}`
    : "peak allocation";
  return h(
    ".stat-grid",
    renderStat("Input rate", formatRate(status.arrivals), backlogText),
    renderStat("Lag", formatDuration(getTotalLag(status)), lagDetails.filter(Boolean).join(", "), lagVariant),
    renderStat("Allocation", formatCu(status.cu), formatCount(subtaskCount, "subtask")),
    renderStat("CU-hours saved", formatNumber(cuSavings?.cu_hours), `vs. ${baseline}`),
  );
}
