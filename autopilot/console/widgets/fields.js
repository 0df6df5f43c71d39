// Form controls. Each takes a binding: { value, setValue }.

import { h } from "../lib/dom.js";
import { capitalize } from "../lib/format.js";
import { renderButton } from "./common.js";

export const WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
export const LOCAL_TIME_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
const TIME_ZONES = ["UTC", ...Intl.supportedValuesOf("timeZone")];
export const TIME_ZONE_DATALIST = h(
  "datalist",
  { id: "time-zones" },
  TIME_ZONES.map((zone) => h("option", zone)),
);

export const bindProperty = (object, key) => ({ value: object[key], setValue: (value) => (object[key] = value) });

export function renderInput({ value, setValue }, props = {}) {
  const oninput = (event) => setValue(event.target.value);
  return h("input", { value, oninput, autocomplete: "off", spellcheck: "false", ...props });
}

/** Each of `options` is a value or a [value, label] pair. */
export function renderSelect({ value, setValue }, options, props = {}) {
  const optionNodes = options.map((option) => {
    const [optionValue, label = optionValue] = [option].flat();
    return h("option", { value: optionValue }, label);
  });
  return h("select", { value, onchange: (event) => setValue(event.target.value), ...props }, optionNodes);
}

export function renderCheckbox({ value, setValue }, label, props = {}) {
  const onchange = (event) => setValue(event.target.checked);
  return h("label.checkbox", h("input", { type: "checkbox", checked: value, onchange, ...props }), label);
}

export const renderField = (label, control) => h("label.field", h("span", label), control);

export function renderForm(onSubmit, ...content) {
  return h("form.stack", { onsubmit: (event) => (event.preventDefault(), onSubmit()) }, content);
}

export function renderWeekdayPicker({ value: selectedDays, setValue }) {
  const toggleDay = (toggledDay) =>
    setValue(WEEKDAYS.filter((day) => selectedDays.includes(day) !== (day === toggledDay)));
  const renderDayButton = (day) =>
    renderButton(capitalize(day), () => toggleDay(day), { "aria-pressed": selectedDays.includes(day) });
  return h(".button-group.weekdays", { role: "group", "aria-label": "Weekdays" }, WEEKDAYS.map(renderDayButton));
}
