// The fields above the list that narrow it.

import { el, show } from "../base/dom.js";
import { naturally, STATES } from "./query.js";

const MOST_SUGGESTED = 200;

// `change` gets the part of the query that the user has changed.
export function filters(change) {
  const control = (tag, name, label, attributes, ...children) => {
    const oninput = ({ target }) => change({ [name]: target.value });
    return el(tag, { name, "aria-label": label, oninput, ...attributes }, children);
  };
  const text = { type: "search", autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  const host = control("select", "host", "Host", { hidden: true });
  const controls = [
    control("input", "q", "Find a box", { ...text, placeholder: "Find a box" }),
    control("select", "state", "State", {}, option("", "Any state"), STATES.map((state) => option(state, state))),
    control("input", "label", "Label", { ...text, placeholder: "Label: K or K=V", list: "labels" }),
    host,
    control("select", "backup", "Backup", {}, option("", "Any backup"), option("behind", "Backup behind")),
  ];
  const labels = el("datalist", { id: "labels" });

  function fill(query) {
    for (const each of controls) if (each.value !== query[each.name]) each.value = query[each.name];
  }

  function offer(boxes, hasHosts, query) {
    const hosts = distinct([...boxes.map((box) => box.host), query.host]);
    host.hidden = !hasHosts;
    show(host, option("", "Any host"), hosts.map((name) => option(name, name)));
    host.value = query.host;
    show(labels, distinct(boxes.flatMap((box) => box.labels)).map((label) => option(label)));
  }

  return { element: el("div", { class: "filters", role: "search" }, controls, labels), fill, offer };
}

const option = (value, text) => el("option", { value, "data-key": value }, text);
const distinct = (texts) => [...new Set(texts)].filter(Boolean).slice(0, MOST_SUGGESTED).sort(naturally);
