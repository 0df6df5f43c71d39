// State objects for asynchronous requests. Each schedules a render when its request completes.

import { scheduleRender } from "./dom.js";

const PREVIEW_DEBOUNCE_MS = 250;

/** Poll `fetchData` until `signal` aborts. A failure sets `error` and keeps the previous `data`. */
export function createPoller(signal, intervalSeconds, fetchData) {
  let timer;
  let latestRequestId = 0;
  const poller = { data: null, error: null, refresh };
  async function refresh() {
    const requestId = ++latestRequestId;
    clearTimeout(timer);
    if (signal.aborted) return;
    const result = await fetchData().then(
      (data) => ({ data, error: null }),
      (error) => ({ error }),
    );
    if (requestId !== latestRequestId) return;
    Object.assign(poller, result);
    if (!document.hidden) timer = setTimeout(refresh, 1000 * intervalSeconds);
    scheduleRender();
  }
  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  refresh();
  return poller;
}

/** Track a user-initiated operation. If the operation returns a string, it becomes `successMessage`. */
export function createTask() {
  const task = { isRunning: false, error: null, successMessage: null, run };
  async function run(operation) {
    if (task.isRunning) return;
    Object.assign(task, { isRunning: true, error: null, successMessage: null });
    try {
      const result = await operation();
      task.successMessage = typeof result === "string" ? result : null;
    } catch (error) {
      task.error = error;
    }
    task.isRunning = false;
    scheduleRender();
  }
  return task;
}

/** Hold the server's preview of a draft. `update(draft)` refetches it, debounced, if the draft has changed. */
export function createPreview(fetchPreview) {
  let requestedJson, timer;
  const preview = { data: null, error: null, isCurrent: false, update, invalidate: () => (requestedJson = null) };
  function update(draft) {
    const draftJson = JSON.stringify(draft);
    if (draftJson === requestedJson) return preview;
    requestedJson = draftJson;
    preview.isCurrent = false;
    clearTimeout(timer);
    timer = setTimeout(async () => {
      const result = await fetchPreview(JSON.parse(draftJson)).then(
        (data) => ({ data, error: null }),
        (error) => ({ data: null, error }),
      );
      if (draftJson === requestedJson) Object.assign(preview, result, { isCurrent: true });
      scheduleRender();
    }, PREVIEW_DEBOUNCE_MS);
    return preview;
  }
  return preview;
}
