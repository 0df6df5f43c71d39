import { createConflictError, getJson, sendRequest } from "./api.js";
import { createPoller } from "./async-state.js";
import { isJsonEqual } from "./drafts.js";

/** Hold a job's effective policy and the unsaved edits to it. */
export function createPolicyDraft({ job, signal, statusPoller, tabState }) {
  const unsavedValues = (tabState.unsavedValues ??= new Map());
  // The effective value of each key when its edit began, for conflict detection.
  const baseValues = (tabState.baseValues ??= new Map());
  const poller = createPoller(signal, 3, fetchPolicy);
  const getEffectiveValue = (key) => tabState.policy.values[key]?.value;

  async function fetchPolicy() {
    const policy = await getJson("job/policy", { job });
    if (policy.revision >= (tabState.policy?.revision ?? 0)) tabState.policy = policy;
  }

  /** Patch the latest revision. Throws a conflict error if another user has changed one of the same keys. */
  async function sendPatch({ set = {}, unset = [] }) {
    const keys = [...Object.keys(set), ...unset];
    const expectedValues = keys.map((key) => (unsavedValues.has(key) ? baseValues.get(key) : getEffectiveValue(key)));
    await fetchPolicy();
    const conflictingKeys = keys.filter((key, index) => !isJsonEqual(expectedValues[index], getEffectiveValue(key)));
    if (conflictingKeys.length) {
      conflictingKeys.forEach((key) => baseValues.set(key, getEffectiveValue(key)));
      const conflicts = conflictingKeys.map((key) => `${key} is now ${JSON.stringify(getEffectiveValue(key) ?? null)}`);
      throw createConflictError(`Not saved: ${conflicts.join(", ")}; retry to overwrite`);
    }
    const { revision } = tabState.policy;
    tabState.policy = await sendRequest("PATCH", "job/policy", { job }, { revision, set, unset });
    keys.forEach((key) => baseValues.set(key, getEffectiveValue(key)));
    await statusPoller.refresh();
  }

  /** An empty field removes the edit of its key. */
  async function saveEdits() {
    const submittedValues = new Map(unsavedValues);
    const emptyKeys = [...submittedValues.keys()].filter((key) => submittedValues.get(key) === "");
    const set = Object.fromEntries([...submittedValues].filter(([, value]) => value !== ""));
    const unset = emptyKeys.filter((key) => tabState.policy.values[key]?.source === "edit");
    if (unset.length || Object.keys(set).length) await sendPatch({ set, unset });
    for (const [key, value] of submittedValues) if (unsavedValues.get(key) === value) unsavedValues.delete(key);
  }

  /** `toControlValue` converts the effective value to the form control's representation. */
  function bindKey(key, toControlValue = (value) => String(value ?? "")) {
    const currentValue = toControlValue(getEffectiveValue(key));
    function setValue(value) {
      if (!unsavedValues.has(key)) baseValues.set(key, getEffectiveValue(key));
      if (isJsonEqual(value, currentValue)) unsavedValues.delete(key);
      else unsavedValues.set(key, value);
    }
    return { value: unsavedValues.has(key) ? unsavedValues.get(key) : currentValue, setValue };
  }

  return {
    poller,
    unsavedValues,
    sendPatch,
    saveEdits,
    bindKey,
    get policy() {
      return tabState.policy;
    },
  };
}
