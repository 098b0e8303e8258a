// The dialog that lists what changed between two points in a box's history, or between it and another box.

import { action } from "../base/actions.js";
import { boxPath, get } from "../base/api.js";
import { el, show } from "../base/dom.js";
import { counted, localTime } from "../base/format.js";
import { choice, field, form, openDialog } from "../base/forms.js";

const MAX_SHOWN = 2000;
const KINDS = ["added", "changed", "removed"];
const MOST_OF_A_COMMENT = 60;

// For a list to choose from, newest first.
export function checkpointChoices(history) {
  const short = (text) => (text.length > MOST_OF_A_COMMENT ? `${text.slice(0, MOST_OF_A_COMMENT)}…` : text);
  const title = ({ id, name, comment, created_at: at }) =>
    [name ? `${id} (${name})` : id, short(comment), localTime(at)].filter(Boolean).join(" · ");
  return history.map((checkpoint) => [checkpoint.id, title(checkpoint)]).reverse();
}

// It waits to be submitted, since a comparison starts two VMs and a narrower folder is much faster.
export function openDiff(name, checkpoint, history) {
  let comparing = null;
  const choices = checkpointChoices(history);
  const result = el("div", { role: "status" });
  const fields = [
    el(
      "div",
      { class: "columns sides" },
      choice("From", "from", choices, { value: checkpoint.id }),
      choice("To", "to", [["", "Now"], ...choices]),
    ),
    el(
      "div",
      { class: "columns" },
      field("Under", "path", { value: "/" }),
      field("Or to the box", "other", { placeholder: "NAME or NAME@ID" }),
    ),
  ];
  const leave = action("Close", () => (comparing ? comparing.abort() : dialog.close()));
  const buttons = [leave, el("button", { type: "submit", class: "primary", autofocus: true }, "Compare")];

  async function compare({ to, other, ...query }) {
    const [box, id = ""] = other ? other.split("@") : ["", to];
    const later = { ...(box && { other: box }), ...(id && { to: id }) };
    const path = `${boxPath(name)}/diff?${new URLSearchParams({ ...query, ...later })}`;
    const { signal } = (comparing = new AbortController());
    show(leave, "Cancel");
    show(result, `Comparing ${query.from} with ${other ?? to ?? "now"}. A narrower folder is faster.`);
    try {
      show(result, describe(await get(path, signal)));
    } catch (error) {
      show(result, signal.aborted && "Cancelled. The host may take a while to finish reading, which changes no file.");
      if (!signal.aborted) throw error;
    } finally {
      comparing = null;
      show(leave, "Close");
    }
  }

  const dialog = openDialog(`Changes in ${name}`, [form(fields, buttons, compare), result], "wide");
  dialog.addEventListener("close", () => comparing?.abort());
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
