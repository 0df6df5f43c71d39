import { getJson, postJson, sendRequest } from "../lib/api.js";
import { createPoller, createTask } from "../lib/async-state.js";
import { h } from "../lib/dom.js";
import { formatDateTime } from "../lib/format.js";
import { renderCard, renderTaskResult, renderWriteButton } from "./common.js";
import { bindProperty, renderField, renderForm, renderInput } from "./fields.js";

const API_PATH = "job/announcements";

export function createAnnouncementsCard({ job, signal, tabState }) {
  const poller = createPoller(signal, 10, () => getJson(API_PATH, { job }));
  const draft = (tabState.announcement ??= { start: "", for: "2h", factor: "2", note: "" });
  const requestTask = createTask();

  async function createAnnouncement() {
    const { warning } = await postJson(API_PATH, { job }, { ...draft, start: new Date(draft.start) });
    await poller.refresh();
    return warning ? `Announced. Warning: ${warning}.` : "Announced.";
  }

  const deleteAnnouncement = (start) => sendRequest("DELETE", API_PATH, { job, start }).then(poller.refresh);

  const renderAnnouncement = ({ start, end, factor, note }) =>
    h(
      "li.flex-row.wrap",
      h("strong", `${factor}× from ${formatDateTime(new Date(start))} to ${formatDateTime(new Date(end))}`),
      h("span.muted", note),
      h(
        ".actions",
        renderWriteButton("Cancel", () => requestTask.run(() => deleteAnnouncement(start))),
      ),
    );

  const renderTextField = (label, key, props) => renderField(label, renderInput(bindProperty(draft, key), props));

  return () =>
    renderCard(
      "Expected load",
      h("span.muted", "Add a known event, such as a sale or a launch, to the forecast"),
      poller.data?.announcements.length > 0 && h("ul.item-list", poller.data.announcements.map(renderAnnouncement)),
      renderForm(
        () => requestTask.run(createAnnouncement),
        h(
          ".flex-row.wrap.fields",
          renderTextField("Start (local time)", "start", { type: "datetime-local", required: true }),
          renderTextField("Duration", "for", { size: 6 }),
          renderTextField("Load factor", "factor", { size: 6 }),
          renderTextField("Note", "note"),
          renderWriteButton("Announce", null, { type: "submit" }),
        ),
      ),
      renderTaskResult(requestTask),
    );
}
