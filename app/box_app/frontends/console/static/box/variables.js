// A box's environment variables.

import { action } from "../base/actions.js";
import { patch } from "../base/api.js";
import { el } from "../base/dom.js";
import { ask, field, textarea } from "../base/forms.js";
import { may } from "../base/identity.js";
import { header, listing, rowAction } from "./parts.js";

export function variablesCard(page) {
  const row = ([name, value]) => ({
    key: name,
    name: el("code", {}, name),
    cells: [el("code", {}, value)],
    buttons: may("use") && [
      rowAction("Change", name, () => set(page, name, value).then(page.refresh)),
      rowAction("Remove", name, () => remove(page, name).then(page.refresh)),
    ],
  });
  return [
    header("Variables", may("use") && action("Add a variable", () => set(page).then(page.refresh))),
    listing("Variables", ["Name", "Value"], Object.entries(page.box.env).map(row), "It has no variables."),
  ];
}

function set(page, known, before = "") {
  const help = "Commands that start from now on get it. Whoever can see the box can read it, unlike a secret.";
  return ask({
    title: known ? `Change ${known}` : `Add a variable to ${page.box.name}`,
    content: [!known && field("Name", "name", { required: true }), textarea("Value", "value", { value: before, help })],
    verb: "Save",
    submit: ({ name = known ?? "", value = "" }) => patch(page.path, { env: { [name]: value } }),
  });
}

function remove(page, name) {
  const content = el("p", {}, "Commands that start from now on will not have it.");
  const submit = () => patch(page.path, { env: { [name]: null } });
  return ask({ title: `Remove ${name}?`, content, verb: "Remove", isDangerous: true, submit });
}
