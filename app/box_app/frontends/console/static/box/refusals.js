// What a box has been refused, each with a button that allows it.

import { action, notify } from "../base/actions.js";
import { boxPath, get, patch } from "../base/api.js";
import { badge, el, muted, show, table } from "../base/dom.js";
import { ago } from "../base/format.js";
import { ask } from "../base/forms.js";
import { isOperator, may } from "../base/identity.js";

const HEADINGS = ["Destination", "Reason", "Times", "Last", ""];
const MAX_ROWS = 1000;

export function refusalsPanel(panel, { box: { name }, signal, watch }) {
  // Rows are only ever added, and at the end: a box must not be able to move another under the pointer.
  const byRule = new Map();
  const refresh = watch(async () => {
    for (const refusal of await get(`${boxPath(name)}/refusals`, signal)) {
      if (byRule.size < MAX_ROWS || byRule.has(refusal.rule)) byRule.set(refusal.rule, refusal);
    }
    const rows = [...byRule.values()].map((refusal) => row(refusal, () => allow(name, refusal).then(refresh)));
    const content = [el("h2", {}, "Refused connections"), table("Refused connections", HEADINGS, rows)];
    show(panel, rows.length > 0 && el("div", { class: "refusals" }, content));
  });
}

function row(refusal, onAllow) {
  return el(
    "tr",
    { "data-key": refusal.rule },
    el("th", { scope: "row" }, el("code", {}, refusal.rule), refusal.private && badge("private", "warn")),
    el("td", { class: "clipped", title: refusal.reason }, muted(refusal.reason)),
    el("td", {}, refusal.count),
    el("td", { class: "tight" }, ago(refusal.last_at)),
    el("td", { class: "end" }, remedy(refusal, onAllow)),
  );
}

function remedy(refusal, onAllow) {
  if (refusal.allowed) return badge("allowed now", "good");
  if (refusal.private ? !isOperator() : !may("admin")) {
    return muted(refusal.private ? "needs an operator" : "needs an admin");
  }
  return action(refusal.private ? "Allow…" : "Allow", onAllow, { "aria-label": `Allow ${refusal.rule}` });
}

async function allow(name, refusal) {
  const submit = () => patch(`${boxPath(name)}/network`, { allow: [refusal.rule] });
  const title = `Let ${name} reach ${refusal.rule}?`;
  const content = el("p", {}, "That is a private address: on the host itself, or on a network of its own.");
  if (await (refusal.private ? ask({ title, content, verb: "Allow", isDangerous: true, submit }) : submit())) {
    refusal.allowed = true; // It may have aged out of what the service lists.
    notify(`Allowed ${refusal.rule}. To undo that, remove the rule in the Network tab.`);
  }
}
