// A table of the events that a route gives, newest first, with filters by kind and by who caused them.

import { action } from "../base/actions.js";
import { get } from "../base/api.js";
import { badge, el, empty, muted, show, table } from "../base/dom.js";
import { localTime } from "../base/format.js";
import { choice, field } from "../base/forms.js";
import { poll } from "../base/poll.js";

const PAGE = 200;
const MAX_EVENTS = 5000;
const TONES = { refused: "bad", denied: "bad", crashed: "bad", out_of_memory: "bad", dropped: "warn" };

// `kinds` are the filter's choices: pairs of kinds that are joined by commas, and a title. `command` gives older events.
export function eventsPanel(panel, signal, path, kinds, { command, watch = (work) => poll(signal, work) } = {}) {
  const [list, filter] = [el("div", { class: "events" }), choice("Show", "kind", kinds)];
  const who = field("By", "by", { type: "search", placeholder: "Token or key" });
  panel.append(el("div", { class: "toolbar" }, el("h2", {}, "Events"), who, filter), list);

  let limit = PAGE;
  let shown = null;
  const refresh = watch(async () => {
    const [kind, by] = [filter.control.value, who.control.value.trim()];
    const query = new URLSearchParams({ limit, ...(kind && { kind }), ...(by && { by }) });
    const { events, next, more } = await get(`${path}?${query}`, signal);
    if (shown === `${query} ${next}`) return;
    shown = `${query} ${next}`;
    const rows = events.toReversed().map(row);
    show(
      list,
      rows.length ? table("Events", ["Time", "Kind", "By", "Details"], rows) : empty("There are no such events."),
      more && limit < MAX_EVENTS && action("Show older", showOlder),
      more && limit === MAX_EVENTS && command && muted("For older ones: ", el("code", {}, command)),
    );
  });
  filter.onchange = who.oninput = refresh;

  function showOlder() {
    limit = Math.min(limit * 5, MAX_EVENTS);
    return refresh();
  }
}

function row({ id, at, kind, by, source, details }) {
  const detail = ([key, value]) => [
    el("span", {}, muted(`${key} `), typeof value === "string" ? value : JSON.stringify(value)),
    " ",
  ];
  return el(
    "tr",
    { "data-key": id },
    el("td", { class: "tight" }, el("time", { datetime: at }, localTime(at))),
    el("td", {}, badge(kind, TONES[kind])),
    el("td", { class: "by" }, source === "guest" ? el("em", { class: "muted" }, "the guest's own word") : by),
    el("td", { class: "details" }, Object.entries(details).map(detail)),
  );
}
