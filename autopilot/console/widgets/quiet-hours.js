import { h } from "../lib/dom.js";
import { renderButton } from "./common.js";
import { renderField, renderInput, renderWeekdayPicker, TIME_ZONE_DATALIST, WEEKDAYS } from "./fields.js";

export function renderQuietHours({ value: intervals, setValue }) {
  function renderInterval(interval, index) {
    const bindKey = (key, defaultValue) => ({
      value: interval[key] ?? defaultValue,
      setValue: (value) => setValue(intervals.with(index, { ...interval, [key]: value })),
    });
    return h(
      ".flex-row.wrap.fields",
      renderField("From", renderInput(bindKey("from"), { size: 6 })),
      renderField("To", renderInput(bindKey("to"), { size: 6 })),
      renderField("Time zone", renderInput(bindKey("timezone", "UTC"), { list: "time-zones" })),
      renderWeekdayPicker(bindKey("days", WEEKDAYS)),
      renderButton("Remove", () => setValue(intervals.toSpliced(index, 1))),
    );
  }

  return h(
    ".stack",
    intervals.map(renderInterval),
    h(
      ".flex-row.wrap",
      renderButton("Add quiet hours", () => setValue([...intervals, { from: "22:00", to: "06:00" }])),
      h("span.muted", "No strategy or plan changes the job during these hours."),
    ),
    intervals.length > 0 && TIME_ZONE_DATALIST,
  );
}
