// Renders the service's messages. Only their code spans and key paths are interpreted, never their wording.

import { h } from "../lib/dom.js";

const CONSOLE_LABELS_BY_COMMAND = new Map([
  ["autopilot diagnose", "the diagnosis on the Overview tab"],
  ["autopilot history", "the job's history"],
  ["autopilot mode JOB monitor", "Monitor, on the Autopilot tab"],
  ["autopilot plan list", "the Scheduled tab"],
  ["autopilot plan recommend", "the Autopilot tab"],
  ["autopilot plan stop", "Stop, on the Scheduled tab"],
  ["autopilot resume --all", "Resume all"],
  ["autopilot resume JOB", "Resume"],
  ["autopilot status", "the fleet page"],
]);

/** Render backtick spans as code. A CLI command with a console equivalent is replaced by its label. */
export function renderMessage(message) {
  const renderCodeSpan = (text) => CONSOLE_LABELS_BY_COMMAND.get(text) ?? h("code", text);
  const segments = message.split(/`([^`]*)`/);
  return h(
    "span.message",
    segments.map((segment, index) => (index % 2 ? renderCodeSpan(segment) : segment)),
  );
}

export function renderErrorMessage({ code, message }) {
  return renderMessage(code === "invalid" ? formatKeyPaths(message) : message);
}

/** Each line of a validation error starts with a key path. Drop its root, and number periods from 1 as the form does. */
function formatKeyPaths(message) {
  return message
    .replace(/^plan\.periods\.(\d+)(\.?)/gm, (_, index, dot) => `Period ${Number(index) + 1}${dot && ", "}`)
    .replace(/^(policy: |plan: |plan\.)/gm, "");
}
