// A token's text, which is shown once and kept nowhere.

import { logIn, login, post } from "../base/api.js";
import { el, show } from "../base/dom.js";
import { ask, openDialog } from "../base/forms.js";
import { identity } from "../base/identity.js";
import { note } from "./fields.js";
import { tokenPath } from "./scope.js";

// Resolves when it is closed.
export function showText({ name, token, e2b_key: e2bKey }) {
  const said = el("p", { class: "muted", role: "status" });
  const dialog = openDialog(`The token ${name}`, [
    el("p", { class: "warning" }, "Copy it now. It cannot be shown again."),
    copyable("Token", token, said),
    e2bKey && copyable("The same, as an E2B key", e2bKey, said),
    note("To use it: ", el("code", {}, `box login ${location.origin}`)),
    el("div", { class: "buttons" }, said, el("button", { type: "button", onclick: () => dialog.close() }, "Done")),
  ]);
  return new Promise((resolve) => dialog.addEventListener("close", resolve));
}

export async function replaceText({ name }) {
  const isOwn = name === identity.token;
  // Between the old login's end and the new one's start, any call would bring up the login page.
  let wasLoggedOut = false;
  const watching = new AbortController();
  login.addEventListener("ended", () => (wasLoggedOut = true), { signal: watching.signal });

  async function submit() {
    const replaced = await post(`${tokenPath(name)}/rotate`);
    // Whatever becomes of the login, the text must be shown: it is the only way back in.
    if (isOwn) await logIn({ token: replaced.token }).catch(() => (wasLoggedOut = true));
    return replaced;
  }

  const warning = "You are logged in with this token. This browser will be logged in again with the new text.";
  const replaced = await ask({
    title: `Replace the text of ${name}?`,
    content: [
      note("The old text and its console log-ins stop working at once. Its keys and the tokens that it made live on."),
      isOwn && el("p", { class: "warning" }, warning),
    ],
    verb: "Replace",
    isDangerous: true,
    submit,
  });
  if (replaced) await showText(replaced);
  watching.abort();
  if (replaced && wasLoggedOut) login.dispatchEvent(new Event("replaced"));
}

function copyable(label, text, said) {
  const input = el("input", { readonly: true, autocomplete: "off", spellcheck: "false" });
  input.value = text;

  async function copy() {
    input.select();
    try {
      await navigator.clipboard.writeText(text); // There is none over plain HTTP beyond loopback.
      show(said, "Copied.");
    } catch {
      show(said, "It is selected. Copy it with your keyboard.");
    }
  }

  const button = el("button", { type: "button", "aria-label": `Copy: ${label}`, onclick: copy }, "Copy");
  return el("div", { class: "copyable" }, el("label", {}, label, input), button);
}
