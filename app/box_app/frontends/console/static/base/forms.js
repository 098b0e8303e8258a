// Forms, and the dialogs that hold them.

import { el, show } from "./dom.js";

export function field(label, name, attributes = {}) {
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return el("label", {}, label, el("input", { name, ...plain, ...attributes }));
}

export function choice(label, name, options) {
  const listed = options.map(([value, text]) => el("option", { value }, text));
  return el("label", {}, label, el("select", { name }, listed));
}

export function checkbox(label, name) {
  return el("label", { class: "check" }, el("input", { type: "checkbox", name }), label);
}

// `submit` gets the fields that are filled in. If it fails, the form shows why and keeps them.
export function form(content, buttons, submit) {
  const problem = el("p", { class: "problem", role: "alert" });

  async function onsubmit(event) {
    event.preventDefault();
    const button = element.querySelector("[type=submit]");
    if (button.hasAttribute("aria-busy")) return;
    button.setAttribute("aria-busy", "true");
    show(problem);
    const entries = [...new FormData(element)].map(([name, value]) => [name, value.trim()]);
    try {
      await submit(Object.fromEntries(entries.filter(([, value]) => value)));
    } catch (error) {
      show(problem, error.message);
    } finally {
      button.removeAttribute("aria-busy");
    }
  }

  const element = el("form", { onsubmit }, content, problem, el("div", { class: "buttons" }, buttons));
  return element;
}

export function openDialog(title, content, style = "") {
  const dialog = el("dialog", { class: style, "aria-label": title }, el("h2", {}, title), content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

// Resolves with what `submit` gives, or with null if the dialog was closed before any was submitted.
export function ask({ title, content, verb, isDangerous = false, submit }) {
  let outcome = null;
  const buttons = [
    el("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
    el("button", { type: "submit", class: isDangerous ? "danger" : "primary" }, verb),
  ];

  async function run(values) {
    outcome = submit(values);
    try {
      await outcome;
    } finally {
      // Closing the dialog cannot stop the work, so its end is then the caller's to report.
      if (dialog.open) outcome = await outcome.catch(() => null);
    }
    dialog.close();
  }

  const dialog = openDialog(title, form(content, buttons, run));
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(outcome)));
}
