// Buttons that do something, and the notices that say how it went.

import { el } from "./dom.js";

const NOTICE_MS = 8000;

// A failure stays until it is dismissed.
export function notify(text, isFailure = false) {
  const notice = pin(text, isFailure);
  if (!isFailure) setTimeout(() => notice.remove(), NOTICE_MS);
}

// Gives a notice that stays until it is removed or dismissed.
export function pin(text, isFailure = false) {
  const dismiss = el("button", { class: "quiet", "aria-label": "Dismiss", onclick: () => notice.remove() }, "×");
  const notice = el("div", { class: isFailure ? "card failure" : "card" }, el("span", {}, text), dismiss);
  document.querySelector("#notices").append(notice);
  return notice;
}

// While it works it is only marked as disabled. To be so would drop the keyboard's focus.
export function action(label, work, attributes = {}) {
  async function onclick({ currentTarget: button }) {
    if (button.hasAttribute("aria-disabled")) return;
    button.setAttribute("aria-disabled", "true");
    try {
      await work();
    } catch (error) {
      notify(error.message, true);
    } finally {
      button.removeAttribute("aria-disabled");
    }
  }
  return el("button", { type: "button", "data-key": label, ...attributes, onclick }, label);
}
