import { h } from "../lib/dom.js";
import { SOURCE_LABELS } from "../lib/format.js";
import { renderWriteButton } from "./common.js";

const formatDefault = (value) => (Array.isArray(value) ? `${value.length} entries` : String(value ?? "none"));

/** Render the policy layer that sets `key`, and the layers that it overrides. */
export function renderValueSource(key, resolvedValue, onRemoveEdit, formatValue = formatDefault) {
  if (!resolvedValue) return h(".value-source");
  const overriddenValues = Object.entries(resolvedValue.layers)
    .filter(([source]) => source !== resolvedValue.source)
    .reverse()
    .map(([source, value]) => `${SOURCE_LABELS[source]} ${formatValue(value)}`);
  return h(
    ".value-source",
    h("span.source-label", { class: resolvedValue.source }, SOURCE_LABELS[resolvedValue.source]),
    overriddenValues.length > 0 && h("span", `overrides ${overriddenValues.join(", ")}`),
    resolvedValue.source === "edit" &&
      renderWriteButton("Remove edit", onRemoveEdit, { class: "link", "aria-label": `Remove the edit of ${key}` }),
  );
}
