// The audit trail tab, newest first.

import { action } from "../base/actions.js";
import { boxPath, get } from "../base/api.js";
import { badge, el, empty, muted, show, table } from "../base/dom.js";
import { localTime } from "../base/format.js";
import { choice } from "../base/forms.js";
import { poll } from "../base/poll.js";
import { refusalsPanel } from "./refusals.js";

const PAGE = 200;
const MAX_EVENTS = 5000;
const FILTERS = [
  ["", "Everything"],
  ["command,exited,attach,signal,transfer", "Commands and transfers"],
  ["process,out_of_memory", "Processes"],
  ["connection,refused,secret_used,forward,visit,policy,secret", "Network"],
  ["refused,denied", "Refusals"],
  ["started,woke,slept,stopped,crashed,archived,unarchived,hold", "Sleeps and wakes"],
  ["created,checkpoint,restored,forked,forgotten,recovered,displaced", "History"],
  ["login,settings,service,schedule", "Logins and settings"],
];
const TONES = { refused: "bad", denied: "bad", crashed: "bad", out_of_memory: "bad", dropped: "warn" };

export function trailTab(panel, signal, { name }) {
  const [refusals, list, filter] = [el("div"), el("div"), choice("Show", "kind", FILTERS)];
  const heading = el("div", { class: "toolbar" }, el("h2", {}, "Events"), filter);
  panel.append(refusals, heading, list);
  refusalsPanel(refusals, signal, name);

  let limit = PAGE;
  let shown = null;
  const refresh = poll(signal, async () => {
    const kind = filter.control.value;
    const query = new URLSearchParams({ limit, ...(kind && { kind }) });
    const { events, next, more } = await get(`${boxPath(name)}/events?${query}`, signal);
    if (shown === `${query} ${next}`) return;
    shown = `${query} ${next}`;
    const rows = events.toReversed().map(row);
    show(
      list,
      rows.length ? table("Events", ["Time", "Kind", "By", "Details"], rows) : empty("There are no such events."),
      more && limit < MAX_EVENTS && action("Show older", showOlder),
      more && limit === MAX_EVENTS && muted("For older ones: ", el("code", {}, `box events ${name}`)),
    );
  });
  filter.onchange = refresh;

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
