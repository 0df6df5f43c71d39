import { createTask } from "../lib/async-state.js";
import { h } from "../lib/dom.js";
import { getVertexKey } from "../lib/drafts.js";
import { capitalize, formatCount } from "../lib/format.js";
import { renderButton, renderCard, renderTaskResult } from "./common.js";
import { renderCheckbox, renderField, renderForm, renderInput } from "./fields.js";
import {
  LIMIT_FIELDS,
  MEMORY_RULES,
  OOM_FIELD,
  PARALLELISM_RULES,
  SAFETY_FIELDS,
  STABLE_FIELDS,
  STRATEGIES,
} from "./policy-labels.js";
import { renderQuietHours } from "./quiet-hours.js";
import { renderValueSource } from "./value-source.js";

// Unlike `formatPercent`, this keeps fractions of a percent, because the text is editable.
const formatRatioInput = (ratio) => (ratio == null ? "" : `${+(ratio * 100).toFixed(4)}%`);

export function createPolicyForm(policyDraft) {
  const saveTask = createTask();
  const { unsavedValues, bindKey } = policyDraft;

  function renderSetting(key, control, formatValue) {
    const removeEdit = () =>
      saveTask.run(async () => {
        await policyDraft.sendPatch({ unset: [key] });
        unsavedValues.delete(key);
      });
    const source = renderValueSource(key, policyDraft.policy.values[key], removeEdit, formatValue);
    return h(".setting", { class: unsavedValues.has(key) ? "modified" : null }, control, source);
  }

  function renderTextSetting({ key, label, isRatio, disabled }) {
    const formatValue = isRatio ? formatRatioInput : undefined;
    const input = renderInput(bindKey(key, formatValue), { name: key, disabled });
    return renderSetting(key, renderField(label, input), formatValue);
  }

  const renderBooleanSetting = ({ key, label }) =>
    renderSetting(key, renderCheckbox(bindKey(key, Boolean), label, { name: key }));

  function renderRule({ key, label, comparison, isRatio }) {
    const { value, setValue } = bindKey(key);
    const [thresholdKey, durationKey] = [`${key}.${comparison}`, `${key}.for`];
    function setEnabled(isEnabled) {
      setValue(isEnabled ? "on" : "off");
      unsavedValues.delete(thresholdKey);
      unsavedValues.delete(durationKey);
    }
    const disabled = value === "off";
    return h(
      ".form-row",
      { role: "group", "aria-label": label, key },
      renderSetting(key, renderCheckbox({ value: value === "on", setValue: setEnabled }, label)),
      renderTextSetting({ key: thresholdKey, label: capitalize(comparison), isRatio, disabled }),
      renderTextSetting({ key: durationKey, label: "For", disabled }),
    );
  }

  function renderRules(strategy) {
    const rules = strategy === "adaptive" ? [...PARALLELISM_RULES, ...MEMORY_RULES] : MEMORY_RULES;
    return [rules.map(renderRule), renderBooleanSetting(OOM_FIELD)];
  }

  function renderVertexLimits(vertex, vertices) {
    const isKeyInUse = (id) => Object.keys(policyDraft.policy.values).some((key) => key.startsWith(`operators.${id}.`));
    const prefix = `operators.${getVertexKey(vertex, vertices, isKeyInUse)}`;
    return h(
      ".form-row",
      { role: "group", "aria-label": vertex.name },
      h("strong.truncate", { title: vertex.name }, vertex.name),
      renderTextSetting({ key: `${prefix}.min_parallelism`, label: "Min" }),
      renderTextSetting({ key: `${prefix}.max_parallelism`, label: "Max" }),
      renderBooleanSetting({ key: `${prefix}.pinned`, label: "Pinned" }),
    );
  }

  function renderStrategyPicker({ value, setValue }) {
    const renderOption = ({ name, description }) =>
      h(
        "label.radio-card",
        h("input", { type: "radio", name: "strategy", checked: value === name, onchange: () => setValue(name) }),
        h("span", h("strong", capitalize(name)), h("span.muted", description)),
      );
    return renderSetting("strategy", h(".radio-cards", STRATEGIES.map(renderOption)));
  }

  function discardEdits() {
    unsavedValues.clear();
    saveTask.error = null;
    policyDraft.poller.refresh();
  }

  function renderSaveBar() {
    const editCount = unsavedValues.size;
    const disabled = !editCount;
    const precedenceHint = "An edit overrides the annotation, which overrides the settings file.";
    return h(
      ".card.save-bar",
      { class: editCount || saveTask.error ? "sticky" : null },
      (saveTask.error || !editCount) && renderTaskResult(saveTask),
      h(
        ".flex-row",
        h("span.muted", editCount ? formatCount(editCount, "unsaved change") : precedenceHint),
        h(".actions", renderButton("Discard", discardEdits, { disabled }), h("button.primary", { disabled }, "Save")),
      ),
    );
  }

  return ({ operators: vertices }) => {
    const strategy = bindKey("strategy");
    const quietHours = bindKey("quiet_hours", (value) => value ?? []);
    return renderForm(
      () => saveTask.run(() => policyDraft.saveEdits().then(() => "Saved.")),
      renderCard("Strategy", null, renderStrategyPicker(strategy)),
      renderCard(
        "Limits",
        null,
        h(".grid", LIMIT_FIELDS.map(renderTextSetting)),
        h(".grid.wide", SAFETY_FIELDS.map(renderBooleanSetting)),
      ),
      strategy.value === "stable" &&
        renderCard("Stable strategy", null, h(".grid.wide", STABLE_FIELDS.map(renderTextSetting))),
      renderCard("Rules", null, renderRules(strategy.value)),
      vertices.length > 0 &&
        renderCard(
          "Parallelism per vertex",
          null,
          vertices.map((vertex) => renderVertexLimits(vertex, vertices)),
        ),
      renderCard("Quiet hours", null, renderSetting("quiet_hours", renderQuietHours(quietHours))),
      renderSaveBar(),
    );
  };
}
