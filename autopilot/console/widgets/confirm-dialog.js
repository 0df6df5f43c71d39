import { h, patchChildren } from "../lib/dom.js";
import { renderButton } from "./common.js";

/** Show a modal dialog, and resolve to whether the user confirmed. */
export function requestConfirmation(title, confirmLabel, ...content) {
  const dialog = document.querySelector("dialog");
  patchChildren(dialog, [
    h("h2", { id: "dialog-title" }, title),
    h(".stack", content),
    h(
      ".actions",
      renderButton("Cancel", () => dialog.close()),
      renderButton(confirmLabel, () => dialog.close("confirmed"), { class: "primary" }),
    ),
  ]);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "confirmed")));
}
