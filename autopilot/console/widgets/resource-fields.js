// Form fields of a resource plan, shared by the Resources tab and the period editor.

import { h } from "../lib/dom.js";
import { bindPath, getOwnProperty, getVertexKey } from "../lib/drafts.js";
import { renderField, renderInput, renderSelect } from "./fields.js";

const RESTART_STRATEGY_OPTIONS = [["", "unchanged"], "none", "fixed-delay", "failure-rate", "exponential-delay"];
const CHAINING_OPTIONS = [["", "unchanged"], "ALWAYS", "HEAD", "NEVER"];
const GROUP_FIELD_LABELS = { parallelism: "Parallelism", cpu: "CPU per slot", heap: "Heap", off_heap: "Off-heap" };
const optionsTextByDraft = new WeakMap();

export const renderDraftField = (label, draft, ...path) =>
  renderField(label, renderInput(bindPath(draft, ...path), { placeholder: "unchanged" }));

export const getDraftVertexKey = (draft, vertex, vertices) =>
  getVertexKey(vertex, vertices, (id) => getOwnProperty(draft.operators, id));

/** The expert form sets `includeTaskManager` to false if the slot-sharing groups determine the TaskManager's size. */
export function renderProcessFields(draft, { includeTaskManager = true } = {}) {
  return [
    renderDraftField("Slots per TaskManager", draft, "slots_per_task_manager"),
    includeTaskManager && [
      renderDraftField("TaskManager CPU", draft, "task_manager", "cpu"),
      renderDraftField("TaskManager memory", draft, "task_manager", "memory"),
    ],
    renderDraftField("JobManager CPU", draft, "job_manager", "cpu"),
    renderDraftField("JobManager memory", draft, "job_manager", "memory"),
  ];
}

export function renderGroupFields(draft, name) {
  return h(
    ".form-row.four-fields",
    { role: "group", "aria-label": `Group ${name}` },
    h("strong.truncate", { title: name }, name),
    Object.entries(GROUP_FIELD_LABELS).map(([key, label]) => renderDraftField(label, draft, "groups", name, key)),
  );
}

export function renderVertexFields(draft, vertexKey) {
  const bindKey = (key) => bindPath(draft, "operators", vertexKey, key);
  return [
    renderField("Parallelism", renderInput(bindKey("parallelism"), { placeholder: "group default" })),
    renderField("Slot-sharing group", renderInput(bindKey("group"))),
    renderField("Chaining", renderSelect(bindKey("chaining"), CHAINING_OPTIONS)),
    renderField("State TTL", renderInput(bindKey("state_ttl"), { placeholder: "unchanged" })),
  ];
}

export function renderOptionFields(draft) {
  return [
    renderDraftField("Checkpoint interval", draft, "checkpoint_interval"),
    renderDraftField("Min pause between checkpoints", draft, "checkpoint_min_pause"),
    renderDraftField("State TTL of a SQL job", draft, "state_ttl"),
    renderField("Restart strategy", renderSelect(bindPath(draft, "restart_strategy"), RESTART_STRATEGY_OPTIONS)),
    h(".full-width", renderField("Other Flink options, one per line", renderOptionsTextarea(draft))),
  ];
}

function renderOptionsTextarea(draft) {
  function handleInput({ target: { value } }) {
    optionsTextByDraft.set(draft, value);
    draft.options = parseOptions(value);
  }
  const lines = Object.entries(draft.options ?? {}).map(([key, value]) => `${key}: ${value}`);
  const value = optionsTextByDraft.get(draft) ?? lines.join("\n");
  return h("textarea", { value, oninput: handleInput, rows: 2, placeholder: "key: value", spellcheck: "false" });
}

/** A key without a value maps to null, so that the service's validation error names it. */
function parseOptions(text) {
  const lines = text.split("\n").filter((line) => /^\s*[^#\s]/.test(line));
  const entries = lines.map((line) => {
    const [, key, value] = line.trim().match(/^([^:=]*?)(?:\s*[:=]\s*(.*))?$/);
    return [key, value?.replace(/^(["'])(.*)\1$/, "$2") ?? null];
  });
  return Object.fromEntries(entries);
}
