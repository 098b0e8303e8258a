// What the tabs of a box's page have in common.

import { action } from "../base/actions.js";
import { el, empty, table } from "../base/dom.js";
import { localTime, until } from "../base/format.js";

export const header = (title, ...buttons) =>
  el("div", { class: "toolbar", "data-key": title }, el("h2", {}, title), el("div", { class: "buttons" }, buttons));

export const note = (...content) => el("p", { class: "muted note" }, content);

// A row's button, whose name says which row it is in.
export const rowAction = (verb, subject, work) => action(verb, work, { "aria-label": `${verb} ${subject}` });

// Each row has a key, the cell that names it, the other cells, and its buttons.
export function listing(label, headings, rows, ifNone) {
  if (!rows.length) return empty(ifNone);
  const row = ({ key, name, cells = [], buttons }) =>
    el(
      "tr",
      { "data-key": key },
      el("th", { scope: "row" }, name),
      cells.map((cell) => el("td", {}, cell)),
      el("td", { class: "end" }, buttons),
    );
  return el("div", { class: "listing", "data-key": label }, table(label, [...headings, ""], rows.map(row)));
}

export function due(moment) {
  const left = new Date(moment) > Date.now() ? `in ${until(moment)}` : "due";
  return el("time", { datetime: moment }, `${localTime(moment)} (${left})`);
}

// A command is shell text, or a program and its arguments.
export function commandText(command) {
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);
  return Array.isArray(command) ? command.map(quoted).join(" ") : command;
}
