// Sign-in, for a service with tokens.

import { Api, Problem, storeToken } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { field, pageHead, problemPanel } from "../lib/widgets.js";

export function signInPage({ signal }, onSignedIn) {
  const input = h("input", {
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "off",
  });
  const lasting = h("input", { type: "checkbox" });
  const outcome = h("div");

  async function onsubmit(event) {
    event.preventDefault();
    const token = input.value.trim();
    try {
      if (/[^ -~]/.test(token))
        throw new Problem({ title: "A token has only ASCII characters. Copy it again." });
      await new Api(signal, token).get("whoami");
      storeToken(token, { lasting: lasting.checked });
      onSignedIn();
    } catch (error) {
      fill(outcome, problemPanel(error));
    }
  }

  return h(
    "form.card.padded.stack.sign-in",
    { onsubmit },
    pageHead("Sign in", [
      "This service needs a token. Its operator makes one with ",
      h("code", "npuforge tokens create NAME"),
      ".",
    ]),
    field("Token", input),
    h("label.row", lasting, "Stay signed in on this browser"),
    outcome,
    h("button.primary", "Sign in"),
  );
}
