// The parts that the forms of several tabs share.

import { el } from "../base/dom.js";

export const columns = (...fields) => el("div", { class: "columns" }, fields);
export const note = (...content) => el("p", { class: "long" }, content);

// Fields that most people leave alone.
export function fold(title, isOpen, ...content) {
  const details = el("details", { class: "fold", open: isOpen }, el("summary", {}, title), el("div", {}, content));
  // The browser cannot point out a bad field that is hidden, and would do nothing at all.
  details.addEventListener("invalid", () => (details.open = true), true);
  return details;
}

export const numberOf = (text) => (text === undefined ? undefined : Number(text));
