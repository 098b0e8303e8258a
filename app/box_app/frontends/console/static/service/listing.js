// The list that most tabs are: a toolbar with a search, above a table.

import { action } from "../base/actions.js";
import { el, empty, muted, show, table } from "../base/dom.js";
import { counted } from "../base/format.js";

const PAGE = 100;
const WORTH_SEARCHING = 8;

// `columns` are pairs of a heading and what gives an item's cell. The first names the row.
// `buttons(item)` ends each row, and `words(item)` is what a search looks through.
// Only the table is ever drawn again, so a refresh leaves the search as it was typed.
export function listing(panel, { label, about, tools, columns, buttons, none, key = nameOf, words = nameOf }) {
  const list = el("div", { class: "records" });
  const search = el("input", { type: "search", "aria-label": "Search", placeholder: "Search", autocapitalize: "off" });
  const bar = el("div", { class: "toolbar" }, el("p", { class: "muted about" }, about), search);
  bar.append(el("div", { class: "buttons" }, tools));
  panel.append(bar, list);
  let [items, limit] = [[], PAGE];
  search.hidden = true;
  search.oninput = draw;

  function draw() {
    const wanted = search.value.trim().toLowerCase();
    const found = items.filter((item) => words(item).toLowerCase().includes(wanted));
    search.hidden &&= items.length < WORTH_SEARCHING;
    if (!found.length) return show(list, empty(items.length ? "Nothing matches the search." : none));
    const headings = [...columns.map(([heading]) => heading), ...(buttons ? [""] : [])];
    const rest = found.length - limit;
    show(
      list,
      table(label, headings, found.slice(0, limit).map(row)),
      rest > 0 && el("p", { class: "rest" }, muted(counted(rest, "more row")), action("Show more", showMore)),
    );
  }

  function row(item) {
    const [[, title], ...others] = columns;
    return el(
      "tr",
      { "data-key": key(item) },
      el("th", { scope: "row" }, title(item)),
      others.map(([, cell]) => el("td", {}, el("div", {}, cell(item)))),
      buttons && el("td", { class: "end" }, buttons(item)),
    );
  }

  function showMore() {
    limit *= 5;
    draw();
  }

  return {
    fill(loaded) {
      items = loaded;
      draw();
    },
    // In place of the table.
    say: (...content) => show(list, empty(content)),
  };
}

// A row's button. Its name says which row it is of, for those who cannot see that.
export const rowAction = (verb, name, work) => action(verb, work, { "aria-label": `${verb} ${name}` });

// For a list that costs too much to poll. It is read now, and again by the function that this returns.
export function readOnce(list, signal, load) {
  async function read() {
    try {
      list.fill(await load());
    } catch (error) {
      if (!signal.aborted) list.say(el("span", { class: "problem", role: "alert" }, error.message));
    }
  }

  list.say(el("progress", { "aria-label": "Working" }), "Reading the bucket…");
  read();
  return read;
}

const nameOf = (item) => item.name;
