import { h } from "../lib/dom.js";
import { formatPercent, formatRate } from "../lib/format.js";
import { renderEmptyState } from "./common.js";

const VERTEX_SIZE_PX = { width: 196, height: 84 };
const RANK_GAP_PX = 44;
const LANE_GAP_PX = 22;
const MIN_HORIZONTAL_LAYOUT_WIDTH_PX = 700;
const BACKPRESSURE_LABEL_THRESHOLD = 0.1;
const UTILIZATION_LEVELS = [
  { upperBound: 0.2, variant: "neutral", label: "utilization under 20%" },
  { upperBound: 0.8, variant: "success", label: "to 80%" },
  { upperBound: 0.95, variant: "warning", label: "to 95%" },
  { upperBound: Infinity, variant: "danger", label: "saturated" },
];

export const UTILIZATION_LEGEND = h(
  ".legend",
  UTILIZATION_LEVELS.map(({ variant, label }) => h("span.legend-item", { class: variant }, label)),
);

/** With `editOptions` ({ selectedId, onSelect, plannedParallelism }), the vertices are buttons. */
export function renderJobGraph({ operators: vertices, bottleneck: bottleneckId }, editOptions) {
  if (!vertices.length) return renderEmptyState("No vertices yet", "They appear once the job is running.");
  const isVertical = innerWidth < MIN_HORIZONTAL_LAYOUT_WIDTH_PX;
  const positions = computePositions(vertices, isVertical);
  const width = Math.max(...[...positions.values()].map(({ x }) => x)) + VERTEX_SIZE_PX.width;
  const height = Math.max(...[...positions.values()].map(({ y }) => y)) + VERTEX_SIZE_PX.height;
  const edges = vertices.flatMap(({ id, inputs }) =>
    inputs.map((inputId) => h("path", { d: buildEdgePath(positions.get(inputId), positions.get(id), isVertical) })),
  );
  return h(
    ".scroll",
    { tabindex: editOptions ? null : 0, role: "group", "aria-label": "Job graph" },
    h(
      ".job-graph",
      { style: `width:${width}px;height:${height}px` },
      h("svg", { width, height, "aria-hidden": true }, edges),
      vertices.map((vertex) => renderVertex(vertex, positions.get(vertex.id), vertex.id === bottleneckId, editOptions)),
    ),
  );
}

function renderVertex(vertex, { x, y }, isBottleneck, editOptions) {
  const { id, name, parallelism, rate, busy: utilization, backpressured: backpressure } = vertex;
  const plannedParallelism = editOptions?.plannedParallelism?.[id] ?? parallelism;
  const details = [
    `Max subtask utilization ${formatPercent(vertex.busiest)}`,
    `backpressure ${formatPercent(backpressure)}`,
    `capacity ${formatRate(vertex.capacity)}`,
  ];
  const props = {
    class: UTILIZATION_LEVELS.find(({ upperBound }) => (utilization ?? 0) < upperBound).variant,
    style: `left:${x}px;top:${y}px;width:${VERTEX_SIZE_PX.width}px;height:${VERTEX_SIZE_PX.height}px`,
    title: `${name}\n${details.join(", ")}`,
    ...(editOptions && {
      type: "button",
      onclick: () => editOptions.onSelect(id),
      "aria-pressed": editOptions.selectedId === id,
    }),
  };
  return h(
    editOptions ? "button.vertex" : ".vertex",
    props,
    h(
      "span.flex-row",
      h("strong.truncate", name),
      h(
        "span.parallelism",
        `×${parallelism}`,
        plannedParallelism !== parallelism && h("b", ` → ${plannedParallelism}`),
      ),
    ),
    h("span.flex-row.muted", h("span", `Utilization ${formatPercent(utilization)}`), h("span", formatRate(rate))),
    h("span.meter", { style: `--ratio:${utilization ?? 0}` }),
    isBottleneck
      ? h("span.vertex-label", "Bottleneck")
      : backpressure > BACKPRESSURE_LABEL_THRESHOLD && h("span.vertex-label.secondary", "Backpressured"),
  );
}

// `vertices` is in topological order. A vertex's rank is one more than the highest rank of its
// inputs. A source's rank is one less than that of its first consumer.
function assignRanks(vertices) {
  const rankById = new Map();
  const ranks = [];
  for (const vertex of vertices) {
    const rank = Math.max(-1, ...vertex.inputs.map((inputId) => rankById.get(inputId))) + 1;
    rankById.set(vertex.id, rank);
    (ranks[rank] ??= []).push(vertex);
  }
  for (const source of vertices.filter(({ inputs }) => !inputs.length)) {
    const consumerRanks = vertices.filter(({ inputs }) => inputs.includes(source.id)).map(({ id }) => rankById.get(id));
    if (!consumerRanks.length || Math.min(...consumerRanks) === 1) continue;
    ranks[0] = ranks[0].filter((vertex) => vertex !== source);
    ranks[Math.min(...consumerRanks) - 1].push(source);
  }
  return ranks;
}

// Each rank is ordered by the barycenter of its inputs' lanes, which reduces edge crossings.
function computePositions(vertices, isVertical) {
  const ranks = assignRanks(vertices);
  const { width, height } = VERTEX_SIZE_PX;
  const [rankSize, laneSize] = isVertical ? [height - 10, width] : [width, height];
  const laneCount = Math.max(...ranks.map((rank) => rank.length));
  const laneById = new Map();
  const positions = new Map();
  const getBarycenter = ({ inputs }) =>
    inputs.length ? inputs.reduce((sum, inputId) => sum + laneById.get(inputId), 0) / inputs.length : laneCount;
  ranks.forEach((rank, rankIndex) => {
    rank.sort((left, right) => getBarycenter(left) - getBarycenter(right));
    rank.forEach(({ id }, index) => {
      laneById.set(id, index + (laneCount - rank.length) / 2);
      const rankOffset = rankIndex * (rankSize + RANK_GAP_PX);
      const laneOffset = laneById.get(id) * (laneSize + LANE_GAP_PX);
      positions.set(id, isVertical ? { x: laneOffset, y: rankOffset } : { x: rankOffset, y: laneOffset });
    });
  });
  return positions;
}

function buildEdgePath(source, target, isVertical) {
  const { width, height } = VERTEX_SIZE_PX;
  if (isVertical) {
    const [x1, y1, x2, y2] = [source.x + width / 2, source.y + height, target.x + width / 2, target.y - 1];
    return `M${x1} ${y1}C${x1} ${y1 + 20} ${x2} ${y2 - 24} ${x2} ${y2}m-4-6 4 6 4-6`;
  }
  const [x1, y1, x2, y2] = [source.x + width, source.y + height / 2, target.x - 1, target.y + height / 2];
  return `M${x1} ${y1}C${x1 + 26} ${y1} ${x2 - 30} ${y2} ${x2} ${y2}m-6-4 6 4-6 4`;
}
