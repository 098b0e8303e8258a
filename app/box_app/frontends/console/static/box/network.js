// The network tab: a box's policy, and what it has been refused.

import { action } from "../base/actions.js";
import { get, patch, put } from "../base/api.js";
import { badge, el, show } from "../base/dom.js";
import { ask, choice, field } from "../base/forms.js";
import { may } from "../base/identity.js";
import { MODES, words } from "./fields.js";
import { header, listing, note, rowAction } from "./parts.js";
import { refusalsPanel } from "./refusals.js";

const MEANINGS = {
  open: "Open: it can reach public addresses and the package mirrors. Rules add private addresses and other boxes.",
  list: "A list: it can reach only what these rules allow.",
  off: "Off: it can reach nothing.",
};

export function networkTab(panel, page) {
  const [policy, refusals] = [el("div", { class: "part" }), el("div")];
  panel.append(policy, refusals);
  refusalsPanel(refusals, page);
  const button = (label, work) => action(label, () => work(page).then(page.refresh));

  page.onBox = ({ network: { mode, allow, deny } }) => {
    // Without a deny rule the box can reach more, which only an admin may let it.
    const row = (effect, needs) => (rule) => ({
      key: `${effect} ${rule}`,
      name: el("code", {}, rule),
      cells: [badge(effect, effect === "deny" ? "bad" : "good")],
      buttons: may(needs) && rowAction("Remove", rule, () => remove(page, effect, rule).then(page.refresh)),
    });
    const rows = [...allow.map(row("allow", "manage")), ...deny.map(row("deny", "admin"))];
    show(
      policy,
      header("Policy", may("manage") && [button("Change the mode", changeMode), button("Add rules", add)]),
      note(MEANINGS[mode], may("manage") && !may("admin") && " Your role can tighten this, but not loosen it."),
      listing("Rules", ["Rule", "Effect"], rows, "It has no rules."),
    );
  };
}

function changeMode({ box, path }) {
  const help = "Connections that it no longer allows end at once. Open drops the deny rules, and Off drops all rules.";

  async function submit({ mode }) {
    const { allow, deny } = await get(`${path}/network`);
    return put(`${path}/network`, { mode, allow: mode === "off" ? [] : allow, deny: mode === "list" ? deny : [] });
  }

  const content = choice("Mode", "mode", MODES, { value: box.network.mode, help });
  return ask({ title: `Network of ${box.name}`, content, verb: "Save", submit });
}

function add({ box, path }) {
  const help = "Such as github.com, *.example.com:443, 10.1.0.0/16 or mirrors. Put spaces between them.";
  const effects = [may("admin") && ["allow", "Allow"], ["deny", "Deny"]].filter(Boolean);
  return ask({
    title: `Add rules to ${box.name}`,
    content: [field("Rules", "rules", { required: true, help }), choice("Effect", "effect", effects)],
    verb: "Add",
    submit: ({ effect, rules }) => patch(`${path}/network`, { [effect]: words(rules) }),
  });
}

function remove({ path }, effect, rule) {
  const outcome = effect === "allow" ? "Connections that need it end at once." : "The box may then be able to reach it.";
  const submit = () => patch(`${path}/network`, { remove: [rule] });
  return ask({ title: `Remove ${rule}?`, content: el("p", {}, outcome), verb: "Remove", isDangerous: true, submit });
}
