import { h } from "../lib/dom.js";
import { bindPath } from "../lib/drafts.js";
import { capitalize, formatCu } from "../lib/format.js";
import { renderAlert, renderButton } from "./common.js";
import { renderField, renderInput, renderSelect, renderWeekdayPicker } from "./fields.js";
import { renderMessage } from "./message.js";
import {
  getDraftVertexKey,
  renderDraftField,
  renderGroupFields,
  renderOptionFields,
  renderProcessFields,
} from "./resource-fields.js";

const REPEAT_OPTIONS = ["once", "daily", "weekly", "monthly"].map((repeat) => [repeat, capitalize(repeat)]);
const FORM_OPTIONS = [
  ["basic", "Basic"],
  ["expert", "Expert"],
];

/** `preview` is the service's evaluation of `period`, or undefined until it has loaded. */
export function renderPeriodEditor(period, index, { vertices, preview, onRemove }) {
  const isExpert = Boolean(period.operators || period.groups);
  const getKey = (vertex) => getDraftVertexKey(period, vertex, vertices);
  const renderVertexField = (vertex) =>
    renderDraftField(vertex.name, period, "operators", getKey(vertex), "parallelism");

  function setRepeat(repeat) {
    delete period.date;
    delete period.days;
    period.repeat = repeat;
  }

  function setForm(form) {
    const parallelism = period.parallelism ?? preview?.parallelism ?? 1;
    for (const key of ["parallelism", "operators", "groups"]) delete period[key];
    const vertexEntries = vertices.map((vertex) => [getKey(vertex), { parallelism }]);
    Object.assign(period, form === "basic" ? { parallelism } : { operators: Object.fromEntries(vertexEntries) });
  }

  return h(
    ".period",
    { role: "group", "aria-label": `Period ${index + 1}`, key: period },
    h(
      ".flex-row.wrap.fields",
      renderField("Repeat", renderSelect({ value: period.repeat, setValue: setRepeat }, REPEAT_OPTIONS)),
      renderDaysField(period),
      renderField("At", renderInput(bindPath(period, "at"), { size: 6, placeholder: "09:00" })),
      renderField("Form", renderSelect({ value: isExpert ? "expert" : "basic", setValue: setForm }, FORM_OPTIONS)),
      isExpert ? vertices.map(renderVertexField) : renderDraftField("Parallelism", period, "parallelism"),
      h(".actions", h("strong", preview && formatCu(preview.cu)), renderButton("Remove", onRemove)),
    ),
    h(
      "details",
      h("summary", "CPU, memory and Flink options"),
      h(".grid", renderProcessFields(period), renderOptionFields(period)),
      Object.keys(period.groups ?? {}).map((name) => renderGroupFields(period, name)),
    ),
    preview?.fault && renderAlert("danger", null, renderMessage(preview.fault)),
    preview?.notes.map((note) => renderAlert("warning", null, renderMessage(note))),
  );
}

function renderDaysField(period) {
  switch (period.repeat) {
    case "once":
      return renderField("Date", renderInput(bindPath(period, "date"), { type: "date" }));
    case "weekly":
      return renderWeekdayPicker({ value: period.days ?? [], setValue: (days) => (period.days = days) });
    case "monthly":
      return renderField("Dates", renderInput(bindPath(period, "days"), { placeholder: "1, 15" }));
    default:
      return null;
  }
}
