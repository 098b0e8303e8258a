// The list's table.

import { backup } from "../base/backup.js";
import { badge, el, muted, table } from "../base/dom.js";
import { may } from "../base/identity.js";
import { toggleSleep } from "../box/power.js";
import { cpu, disk, memory, state } from "../box/usage.js";
import { columnOf, isFalling } from "./query.js";

const MOST_LABELS = 3;
const figure = (draw) => (box) => (box.usage ? draw(box) : muted(box.usage === null ? "unknown" : "…"));
// `first` is the order that a first click gives: for amounts, the largest comes first.
const COLUMNS = [
  { id: "host", title: "Host", first: "host", style: "host", draw: (box) => box.host },
  { id: "state", title: "State", first: "state", draw: state },
  { id: "backup", title: "Backup", first: "-backup", draw: (box) => backup(box.behind_seconds) },
  { id: "cpu", title: "CPU", first: "-cpu", draw: figure(cpu) },
  { id: "memory", title: "Memory", first: "-memory", draw: figure(memory) },
  { id: "disk", title: "Disk on host", first: "-disk", draw: figure(disk) },
];

// `list` has the `query`, the ids that are `selected`, `hasHosts`, and the functions `change`, `select` and `reread`.
export function boxesTable(boxes, list) {
  const columns = COLUMNS.filter(({ id }) => list.hasHosts || id !== "host");
  const sortable = [{ id: "name", title: "Name", first: "name" }, ...columns].map((each) => heading(each, list));
  const headings = [
    may("use") && el("th", { scope: "col", class: "tick" }, tick("Select this page", boxes, list)),
    ...sortable,
    "Awake because",
    "",
  ];
  return table("Boxes", headings.filter((each) => each !== false), boxes.map((box) => row(box, columns, list)));
}

function heading({ id, title, first }, { query, change }) {
  const isSorted = columnOf(query) === id;
  const reversed = isFalling(query) ? id : `-${id}`;
  const onclick = () => change({ sort: isSorted ? reversed : first });
  return el(
    "th",
    { scope: "col", class: "sorts", "aria-sort": isSorted && (isFalling(query) ? "descending" : "ascending") },
    el("button", { type: "button", class: "quiet", onclick }, title),
  );
}

function row(box, columns, list) {
  const link = el("a", { href: `#/boxes/${box.name}` }, box.name);
  const notice = box.notice && el("span", { title: box.notice }, badge("notice", "warn"));
  const reasons = box.awake_because.join("; ");
  const cell = ({ id, style = "tight", draw }) => el("td", { class: style, "data-column": id }, draw(box));
  return el(
    "tr",
    { "data-key": box.id, class: `is-${box.state}` },
    may("use") && el("td", { class: "tick" }, tick(`Select ${box.name}`, [box], list)),
    el("th", { scope: "row" }, link, notice, box.labels.length > 0 && labels(box.labels, list)),
    columns.map(cell),
    el("td", { class: "clipped", title: reasons }, reasons ? muted(reasons) : null),
    el("td", { class: "end" }, may("use") && toggleSleep(box, () => list.reread([box]))),
  );
}

function labels(all, { change }) {
  const chip = (label) => el("button", { type: "button", title: label, onclick: () => change({ label }) }, label);
  const rest = all.slice(MOST_LABELS);
  const more = rest.length > 0 && el("span", { class: "muted", title: rest.join(", ") }, `+${rest.length}`);
  return el("div", { class: "labels" }, all.slice(0, MOST_LABELS).map(chip), more);
}

function tick(name, boxes, { selected, select }) {
  const ticked = String(boxes.every((box) => selected.has(box.id)));
  const onchange = ({ target }) => select(boxes, target.checked);
  return el("label", {}, el("input", { type: "checkbox", "aria-label": name, "data-ticked": ticked, onchange }));
}
