// The list of boxes.

import { action } from "../base/actions.js";
import { unlessDatabaseDown } from "../base/api.js";
import { createBox } from "./create.js";
import { badge, el, empty, muted, show, table } from "../base/dom.js";
import { may } from "../base/identity.js";
import { poll } from "../base/poll.js";
import { toggleSleep } from "../box/power.js";
import { isFleet } from "../base/status.js";
import { cpu, disk, loadBoxes, memory, state } from "../box/usage.js";

const HEADINGS = ["Name", "Host", "State", "CPU", "Memory", "Disk on host", "Awake because", ""];
const PAGE = 100;

export function boxesPage(main, signal) {
  document.title = "Boxes · Box";
  const list = el("div");
  const create = may("manage") && action("New box", createBox, { class: "primary" });
  const label = "Find a box";
  const search = el("input", { type: "search", "aria-label": label, placeholder: label, autocapitalize: "off" });
  main.append(el("div", { class: "heading" }, el("h1", {}, "Boxes"), search, create), list);

  // The last name of each page before this one.
  let turned = [];
  const turnTo = (names) => {
    turned = names;
    return refresh();
  };
  search.addEventListener("input", () => turnTo([]));

  const refresh = poll(signal, async () => {
    const [prefix, before] = [search.value.trim(), turned];
    const wanted = new URLSearchParams({ prefix, after: before.at(-1) ?? "", limit: PAGE + 1 });
    const [found, hasHosts] = await Promise.all([unlessDatabaseDown(loadBoxes(wanted, signal)), isFleet(signal)]);
    if (!found) return show(list, withoutDatabase(prefix));
    const headings = HEADINGS.filter((each) => hasHosts || each !== "Host");
    const rows = found.slice(0, PAGE).map((box) => row(box, hasHosts, refresh));
    const none = prefix || before.length ? "There are no such boxes." : "There are no boxes yet.";
    const previous = before.length > 0 && action("Previous", () => turnTo(before.slice(0, -1)));
    const next = found.length > PAGE && action("Next", () => turnTo([...before, found[PAGE - 1].name]));
    show(
      list,
      rows.length ? table("Boxes", headings, rows) : empty(none),
      (previous || next) && el("p", { class: "buttons pages" }, previous, next),
    );
  });
}

function withoutDatabase(name) {
  const link = name && el("a", { href: `#/boxes/${encodeURIComponent(name)}` }, `Open ${name}`);
  return empty(
    "Boxes cannot be listed while the fleet's database is down. They carry on, on their own hosts.",
    link || el("span", {}, "To open one, type its name above."),
  );
}

function row(box, hasHosts, refresh) {
  const link = el("a", { href: `#/boxes/${box.name}` }, box.name);
  const notice = box.notice && el("span", { title: box.notice }, badge("notice", "warn"));
  const reasons = box.awake_because.join("; ");
  return el(
    "tr",
    { "data-key": box.id },
    el("th", { scope: "row" }, link, notice),
    hasHosts && el("td", { class: "tight" }, box.host),
    [state(box), cpu(box), memory(box), disk(box)].map((content) => el("td", { class: "tight" }, content)),
    el("td", { class: "clipped", title: reasons }, muted(reasons)),
    el("td", { class: "end" }, may("use") && toggleSleep(box, refresh)),
  );
}
