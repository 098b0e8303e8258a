// The list of boxes.

import { action } from "./actions.js";
import { createBox } from "./create.js";
import { badge, el, empty, muted, show, table } from "./dom.js";
import { cpu, disk, loadBoxes, memory, state } from "./fleet.js";
import { may } from "./identity.js";
import { poll } from "./poll.js";
import { toggleSleep } from "./power.js";

const HEADINGS = ["Name", "State", "CPU", "Memory", "Disk on host", "Awake because", ""];

export function boxesPage(main, signal) {
  document.title = "Boxes · Box";
  const list = el("div");
  const create = may("manage") && action("New box", createBox, { class: "primary" });
  main.append(el("div", { class: "heading" }, el("h1", {}, "Boxes"), create), list);

  const refresh = poll(signal, async () => {
    const rows = (await loadBoxes(signal)).map((box) => row(box, refresh));
    show(list, rows.length ? table("Boxes", HEADINGS, rows) : empty("There are no boxes yet."));
  });
}

function row(box, refresh) {
  const link = el("a", { href: `#/boxes/${box.name}` }, box.name);
  const notice = box.notice && el("span", { title: box.notice }, badge("notice", "warn"));
  const reasons = box.awake_because.join("; ");
  return el(
    "tr",
    { "data-key": box.id },
    el("th", { scope: "row" }, link, notice),
    [state(box), cpu(box), memory(box), disk(box)].map((content) => el("td", { class: "tight" }, content)),
    el("td", { class: "clipped", title: reasons }, muted(reasons)),
    el("td", { class: "end" }, may("use") && toggleSleep(box, refresh)),
  );
}
