import { signIn } from "../lib/api.js";
import { createTask } from "../lib/async-state.js";
import { h } from "../lib/dom.js";
import { renderAlert, renderError } from "../widgets/common.js";
import { bindProperty, renderField, renderForm, renderInput } from "../widgets/fields.js";

export function createSignInPage(onSignIn) {
  const formValues = { token: "" };
  const signInTask = createTask();

  async function submitToken() {
    await signIn(formValues.token.trim());
    formValues.token = "";
    onSignIn();
  }

  return () =>
    h(
      ".card.narrow",
      renderForm(
        () => signInTask.run(submitToken),
        h("h1", "Sign in"),
        h(
          "p.muted",
          ["Enter the value of ", h("code", "api.token"), ", or of ", h("code", "api.read_token")],
          " for read-only access. The token is stored until you close this tab.",
        ),
        renderField("Token", renderInput(bindProperty(formValues, "token"), { type: "password", autofocus: true })),
        signInTask.error?.code === "unauthorized"
          ? renderAlert("danger", null, "Invalid token.")
          : renderError(signInTask.error),
        h("button.primary", "Sign in"),
      ),
    );
}
