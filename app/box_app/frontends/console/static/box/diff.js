// The dialog that lists what changed between two points in a box's history, or between it and another box.

import { boxPath, get } from "../base/api.js";
import { el, show } from "../base/dom.js";
import { counted } from "../base/format.js";
import { choice, field, form, openDialog } from "../base/forms.js";

const MAX_SHOWN = 2000;
const KINDS = ["added", "changed", "removed"];

// It waits to be submitted, since a comparison starts two VMs and a narrower folder is much faster.
export function openDiff(name, checkpoint, history) {
  const closed = new AbortController();
  const ids = history.map(({ id }) => [id, id]).reverse();
  const result = el("div", { role: "status" });
  const fields = el(
    "div",
    { class: "columns" },
    choice("From", "from", ids),
    choice("To", "to", [["", "Now"], ...ids]),
    field("Or to the box", "other", { placeholder: "NAME or NAME@ID" }),
    field("Under", "path", { value: "/" }),
  );
  fields.querySelector("[name=from]").value = checkpoint.id;
  const buttons = [
    el("button", { type: "button", onclick: () => dialog.close() }, "Close"),
    el("button", { type: "submit", class: "primary", autofocus: true }, "Compare"),
  ];

  async function compare({ to, other, ...query }) {
    show(result);
    const [box, id = ""] = other ? other.split("@") : ["", to];
    const later = { ...(box && { other: box }), ...(id && { to: id }) };
    const path = `${boxPath(name)}/diff?${new URLSearchParams({ ...query, ...later })}`;
    show(result, describe(await get(path, closed.signal)));
  }

  const dialog = openDialog(`Changes in ${name}`, [form(fields, buttons, compare), result], "wide");
  dialog.addEventListener("close", () => closed.abort());
}

function describe({ from, to: id, other, changes, truncated }) {
  const to = other ? `${other}@${id}` : id;
  if (!changes.length) return el("p", {}, `Nothing changed from ${from} to ${to}.`);
  const counts = KINDS.map((kind) => `${changes.filter((each) => each.change === kind).length} ${kind}`);
  const item = ({ change, path, is_folder: isFolder }) =>
    el("li", {}, el("span", { class: change }, change), el("span", {}, isFolder ? `${path}/` : path));
  const total = `${truncated ? "over " : ""}${counted(changes.length, "path")}`;
  return [
    el("p", {}, `From ${from} to ${to}: ${counts.join(", ")}.`),
    changes.length > MAX_SHOWN && el("p", { class: "warning" }, `These are the first of ${total}. Narrow the folder.`),
    el("ul", { class: "changes", tabindex: 0, "aria-label": "Changes" }, changes.slice(0, MAX_SHOWN).map(item)),
  ];
}
