// The caller's own token, and what its new boxes get, for the overview.

import { get, unlessDatabaseDown } from "../base/api.js";
import { el, facts, show } from "../base/dom.js";
import { duration, exactSize } from "../base/format.js";
import { identity, may } from "../base/identity.js";
import { poll } from "../base/poll.js";
import { covered, ending, policyText } from "./cells.js";
import { limitsOf, use } from "./quota.js";

export function allowancePanel(panel, signal) {
  let isShown = false;
  poll(signal, async () => {
    // Only until it succeeds, since it has the service count the boxes of every token.
    if (isShown) return;
    const asked = Promise.all([get("/v1/tokens", signal), may("manage") && get("/v1/defaults", signal)]);
    const [tokens, defaults] = (await unlessDatabaseDown(asked)) ?? [];
    const token = tokens?.find(({ name }) => name === identity.token);
    if (!token) return;
    show(
      panel,
      el("div", { class: "part" }, el("h2", {}, "Your token"), scope(token)),
      defaults && el("div", { class: "part" }, el("h2", {}, "What your new boxes get"), newBox(defaults)),
    );
    isShown = true;
  });
}

function scope(token) {
  const limits = limitsOf(token);
  return facts("card facts", [
    ["Name", token.name],
    ["Role", token.role],
    ["Boxes", covered(token.boxes)],
    ["Expires", ending(token.expires_at)],
    ["Network limit", token.network && policyText(token.network)],
    ["Quota", limits.length ? limits.map((quota) => use(token, quota)) : "none of its own"],
  ]);
}

function newBox(defaults) {
  const time = (seconds) => (seconds === null ? "never" : duration(seconds));
  return facts("card facts", [
    ["Image", defaults.image],
    ["Memory", exactSize(defaults.memory)],
    ["CPUs", defaults.cpus],
    ["Disk", exactSize(defaults.disk)],
    ["Sleeps after", time(defaults.idle_seconds)],
    ["Deleted after", time(defaults.expires_seconds)],
    ["Network", policyText(defaults.network)],
  ]);
}
