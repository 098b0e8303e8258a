// The tab of timed wakes.

import { action } from "../base/actions.js";
import { del, get, post } from "../base/api.js";
import { badge, el, muted, show } from "../base/dom.js";
import { ago } from "../base/format.js";
import { ask, field, textarea } from "../base/forms.js";
import { may } from "../base/identity.js";
import { commandText, due, header, listing, note, rowAction } from "./parts.js";

const HEADINGS = ["Next", "Schedule", "Command", "Last run"];

export function wakesTab(panel, page) {
  const row = (wake) => ({
    key: wake.id,
    name: due(wake.next_at),
    cells: [
      wake.cron ? [el("code", {}, wake.cron), muted(` ${wake.timezone}`)] : muted("once"),
      wake.command ? el("code", {}, commandText(wake.command)) : muted("only wakes it"),
      lastRun(wake),
    ],
    buttons: may("use") && rowAction("Cancel", wake.id, () => cancel(page, wake).then(refresh)),
  });
  const refresh = page.watch(async () => {
    const wakes = await get(`${page.path}/wakes`, page.signal);
    const next = page.box.next_wake;
    show(
      panel,
      header("Timed wakes", may("use") && action("Add a wake", () => add(page).then(refresh), { class: "primary" })),
      next && note("Its next wake is at ", due(next.at), `, for ${next.cause}.`),
      listing("Timed wakes", HEADINGS, wakes.map(row), "It has no timed wakes."),
    );
  });
}

function lastRun({ last_at: at, last_error: error }) {
  if (!at && !error) return muted("never");
  return [at && ago(at), " ", error && [badge("failed", "bad"), " ", error]];
}

function add({ box, path }) {
  const help = "A delay such as 20m, a time such as 09:00 or 2030-01-31T09:00, or a schedule such as 0 9 * * 1-5.";
  return ask({
    title: `Add a timed wake to ${box.name}`,
    content: [
      field("When", "when", { required: true, help }),
      field("Time zone", "timezone", { value: Intl.DateTimeFormat().resolvedOptions().timeZone }),
      textarea("Command", "command", { rows: 2, help: "Optional. It runs as a session." }),
    ],
    verb: "Add",
    submit: ({ when = "", ...rest }) => post(`${path}/wakes`, { when, ...rest }),
  });
}

function cancel({ path }, { id, cron, next_at: next }) {
  const content = el("p", {}, "It would be due at ", due(next), cron ? `, and then at each ${cron}.` : ".");
  const submit = () => del(`${path}/wakes/${encodeURIComponent(id)}`);
  return ask({ title: "Cancel this timed wake?", content, verb: "Remove", isDangerous: true, submit });
}
