// The list of boxes.

import { action } from "../base/actions.js";
import { el, empty, muted, show } from "../base/dom.js";
import { counted } from "../base/format.js";
import { may } from "../base/identity.js";
import { poll } from "../base/poll.js";
import { loadStatus, status } from "../base/status.js";
import { bulkButtons } from "./bulk.js";
import { createBox } from "./create.js";
import { filters } from "./filters.js";
import { Inventory } from "./inventory.js";
import { choose, columnOf, isFiltered, needsUsage, NO_FILTER, readQuery, writeQuery } from "./query.js";
import { boxesTable } from "./rows.js";

const PAGE = 50;

export function boxesPage(main, signal) {
  const inventory = new Inventory(signal);
  const selected = new Set();
  let query = readQuery();
  let inView = [];
  let changed = [];
  let isDatabaseDown = false;

  const fields = filters(change);
  const [list, selection] = [el("div", { class: "boxes" }), el("div", { class: "selection" })];
  const measuring = el("span", { class: "muted" });
  // The button is free again at once, since a box may go on being made after its dialog has closed.
  const create = may("manage") && action("New box", () => void createBox(), { class: "primary" });
  document.title = "Boxes · Box";
  fields.fill(query);
  main.append(el("div", { class: "heading" }, el("h1", {}, "Boxes"), measuring, create));
  main.append(fields.element, list, selection);

  const refresh = poll(signal, async () => {
    try {
      await load();
      isDatabaseDown = false;
    } catch (error) {
      if (error.code !== "database_down") throw error;
      isDatabaseDown = true;
    }
    fields.offer(inventory.boxes, Boolean(status?.fleet), query);
    draw();
  });

  async function load() {
    if (!status) await loadStatus(signal);
    if (changed.length) await inventory.reread(changed.splice(0));
    else if (inventory.isComplete && !lackingUsage().length) {
      await inventory.refresh(inView, status.boxes, needsUsage(query));
    }
    while (!inventory.isComplete) {
      await inventory.loadMore();
      draw();
    }
    draw();
    await inventory.reread(lackingUsage());
  }

  function lackingUsage() {
    return [...inView.filter((box) => box.usage === undefined), ...unranked()];
  }

  // Those whose place in the order is not known yet. Only a box that runs uses CPU or memory.
  function unranked() {
    if (!needsUsage(query)) return [];
    const counts = (box) => box.state === "running" || columnOf(query) === "disk";
    return choose(inventory.boxes, query).filter((box) => box.usage === undefined && counts(box));
  }

  function change(part) {
    query = { ...query, page: "1", ...part };
    writeQuery(query);
    fields.fill(query);
    draw();
    if (lackingUsage().length) refresh();
  }

  function select(boxes, isOn) {
    for (const { id } of boxes) selected[isOn ? "add" : "delete"](id);
    draw();
  }

  function reread(boxes) {
    changed = changed.concat(boxes);
    return refresh();
  }

  function draw() {
    if (isDatabaseDown) {
      show(selection);
      return show(list, withoutDatabase(query.q.trim()));
    }
    const found = choose(inventory.boxes, query);
    // A box that the filter hides is not selected, so nothing is done to one that the user cannot find.
    const chosen = found.filter((box) => selected.has(box.id));
    selected.clear();
    for (const { id } of chosen) selected.add(id);
    const page = Math.max(Math.min(Number(query.page), Math.ceil(found.length / PAGE)), 1);
    inView = found.slice((page - 1) * PAGE, page * PAGE);
    const shared = { query, selected, hasHosts: Boolean(status?.fleet), change, select, reread };
    show(measuring, unranked().length > 0 && "Measuring. The order may yet change.");
    show(list, found.length ? [boxesTable(inView, shared), pages(page, found.length)] : nothing());
    show(selection, chosen.length > 0 && selectionBar(chosen, found));
  }

  function nothing() {
    if (!inventory.isComplete) return empty("Loading…");
    if (!isFiltered(query)) return empty("There are no boxes yet.");
    return empty("There are no such boxes.", action("Show all", () => change(NO_FILTER)));
  }

  function pages(page, total) {
    const turn = (label, to) =>
      action(label, () => {
        change({ page: String(to) });
        scrollTo(0, 0);
      });
    const range = total > PAGE && `${(page - 1) * PAGE + 1}–${Math.min(page * PAGE, total)} of `;
    const count = muted(range, counted(total, "box", "boxes"), !inventory.isComplete && " so far");
    const buttons = [page > 1 && turn("Previous", page - 1), page * PAGE < total && turn("Next", page + 1)];
    return el("div", { class: "toolbar pages" }, count, el("div", { class: "buttons" }, buttons));
  }

  function selectionBar(chosen, found) {
    const finish = (tried, succeeded) => {
      select(succeeded, false); // What failed stays selected, to be tried again.
      reread(tried);
    };
    const selectAll = () => select(found, true);
    const hasMore = inventory.isComplete && chosen.length < found.length;
    return el(
      "div",
      { class: "card toolbar", role: "group", "aria-label": "Selection" },
      el("strong", {}, `${chosen.length.toLocaleString("en")} selected`),
      hasMore && action(`Select all ${found.length.toLocaleString("en")}`, selectAll, { class: "quiet" }),
      action("Clear", () => select(chosen, false), { class: "quiet" }),
      el("div", { class: "buttons" }, bulkButtons(chosen, finish)),
    );
  }
}

function withoutDatabase(name) {
  const link = name && el("a", { href: `#/boxes/${encodeURIComponent(name)}` }, `Open ${name}`);
  return empty(
    "Boxes cannot be listed while the fleet's database is down. They carry on, on their own hosts.",
    link || el("span", {}, "To open one, type its name above."),
  );
}
