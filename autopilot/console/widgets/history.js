import { getJson } from "../lib/api.js";
import { createPoller } from "../lib/async-state.js";
import { h } from "../lib/dom.js";
import { formatCommand, formatTimestamp } from "../lib/format.js";
import { renderButton, renderCard, renderEmptyState, renderPlaceholder, renderStatusBadge } from "./common.js";
import { renderMessage } from "./message.js";

const INITIAL_EVENT_COUNT = 12;
const MAX_EVENT_COUNT = 500;

export function createHistoryCard({ job, signal }) {
  let eventLimit = INITIAL_EVENT_COUNT;
  const poller = createPoller(signal, 2, () => getJson("job/history", { job, limit: eventLimit }));

  function increaseLimit() {
    eventLimit = Math.min(MAX_EVENT_COUNT, eventLimit * 4);
    poller.refresh();
  }

  return () => {
    if (!poller.data) return renderCard("History", null, renderPlaceholder(poller));
    const events = poller.data.events.toReversed();
    // Each command has one entry: its outcome replaces its `issued` event.
    const completedIds = new Set(events.filter(({ kind }) => kind !== "issued").map(({ command }) => command?.id));
    const visibleEvents = events.filter(({ kind, command }) => kind !== "issued" || !completedIds.has(command.id));
    return renderCard(
      "History",
      events.length >= eventLimit && eventLimit < MAX_EVENT_COUNT && renderButton("Show more", increaseLimit),
      visibleEvents.length
        ? h("ol.item-list", visibleEvents.map(renderEvent))
        : renderEmptyState("No events yet", "Recommendations, changes, pauses and edits appear here."),
    );
  };
}

function renderEvent({ kind, time, reason, command, job }) {
  const primaryReason = command?.reason ?? reason;
  return h(
    "li",
    h(
      ".flex-row",
      renderStatusBadge(kind),
      h("strong", command ? formatCommand(command) : !job && "All jobs"),
      h("time.muted", { datetime: time }, formatTimestamp(new Date(time))),
    ),
    h("p", renderMessage(primaryReason)),
    primaryReason !== reason && h("p.muted", renderMessage(reason)),
  );
}
