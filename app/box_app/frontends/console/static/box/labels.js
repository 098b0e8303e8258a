// A box's labels. They are added and removed one by one, so that another's change meanwhile is kept.

import { action } from "../base/actions.js";
import { patch } from "../base/api.js";
import { el, muted } from "../base/dom.js";
import { ask, field } from "../base/forms.js";
import { may } from "../base/identity.js";
import { header } from "./parts.js";

export function labelsCard(page) {
  const remove = (label) => patch(page.path, { remove_labels: [label] }).then(page.refresh);
  const item = (label) =>
    el(
      "li",
      { "data-key": label },
      el("code", {}, label),
      may("manage") && action("×", () => remove(label), { class: "quiet", "aria-label": `Remove the label ${label}` }),
    );
  const { labels } = page.box;
  return el(
    "div",
    { "data-key": "Labels" },
    header("Labels", may("manage") && action("Add a label", () => add(page).then(page.refresh))),
    el("ul", { class: "card chips", "aria-label": "Labels" }, labels.map(item), !labels.length && muted("none")),
  );
}

function add(page) {
  return ask({
    title: `Label ${page.box.name}`,
    content: field("Label", "label", { required: true, help: "A word, or KEY=VALUE, which replaces that key's value." }),
    verb: "Add",
    submit: ({ label = "" }) => patch(page.path, { add_labels: [label] }),
  });
}
