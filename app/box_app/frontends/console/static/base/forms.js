// Forms, and the dialogs that hold them.

import { notify, pin } from "./actions.js";
import { el, show } from "./dom.js";
import { duration } from "./format.js";

const PLAIN = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
let helps = 0;

// Each of these takes `help` among its attributes: a line that is shown beneath it.
export function field(label, name, { help, ...attributes } = {}) {
  return labelled(label, el("input", { name, ...PLAIN, ...attributes }), help);
}

// What is typed in these two is submitted as it is, with any spaces around it.
export const password = (label, name, attributes = {}) =>
  field(label, name, { type: "password", autocomplete: "new-password", "data-verbatim": true, ...attributes });

export function textarea(label, name, { help, value = "", ...attributes } = {}) {
  const control = el("textarea", { name, rows: 3, "data-verbatim": true, ...PLAIN, ...attributes });
  control.defaultValue = value; // As a child, it would have its line breaks escaped.
  return labelled(label, control, help);
}

export function choice(label, name, options, { help, value: chosen, ...attributes } = {}) {
  const listed = options.map(([value, text]) => el("option", { value, selected: value === chosen }, text));
  return labelled(label, el("select", { name, ...attributes }, listed), help);
}

export function checkbox(label, name, { help, ...attributes } = {}) {
  const control = el("input", { type: "checkbox", name, ...attributes });
  return withHelp(el("label", { class: "check" }, control, label), control, help);
}

// What was typed on the lines of a textarea.
export const lines = (text = "") => text.split("\n").map((line) => line.trim()).filter(Boolean);

// `submit` gets the fields that are filled in. If it fails, the form shows why and keeps them.
export function form(content, buttons, submit) {
  const problem = el("p", { class: "problem", role: "alert" });
  const progress = el("span", { class: "working" });

  async function onsubmit(event) {
    event.preventDefault();
    const button = element.querySelector("[type=submit]");
    if (button.hasAttribute("aria-disabled")) return;
    button.setAttribute("aria-disabled", "true");
    show(problem);
    const stopShowing = showProgress(progress);
    try {
      await submit(filledIn(element));
    } catch (error) {
      show(problem, error.message);
      element.lastElementChild.scrollIntoView({ block: "nearest" }); // The problem is just above the buttons.
    } finally {
      stopShowing();
      button.removeAttribute("aria-disabled");
    }
  }

  const element = el("form", { onsubmit }, content, problem, el("div", { class: "buttons" }, progress, buttons));
  return element;
}

export function openDialog(title, content, style = "") {
  const dialog = el("dialog", { class: style, "aria-label": title }, el("h2", {}, title), content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

// Resolves with what `submit(values, signal)` gives, or with null if it was never submitted, was stopped or failed.
//
// The service finishes most work even if its caller leaves. So if the dialog is closed meanwhile, a notice says that
// the work goes on, and another how it ended. With `canStop`, closing aborts `signal` instead.
// `done(outcome)` words the notice of success. `next(outcome)` runs only if the user has waited, so may turn the page.
export function ask({ title, content, verb, isDangerous = false, canStop = false, style, submit, done, next }) {
  const stopping = new AbortController();
  let work = null;
  const buttons = [
    el("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
    el("button", { type: "submit", class: isDangerous ? "danger" : "primary" }, verb),
  ];
  const dialog = openDialog(title, form(content, buttons, run), style);
  const { promise, resolve } = Promise.withResolvers();

  async function run(values) {
    work = (async () => submit(values, stopping.signal))();
    const outcome = await work.finally(() => dialog.open && (work = null));
    if (!dialog.open) return;
    resolve(outcome);
    dialog.close();
    if (done) notify(done(outcome));
    next?.(outcome);
  }

  dialog.addEventListener("close", () => {
    if (work && !canStop) return resolve(seeThrough(title.replace(/\?$/, ""), work, done));
    if (work) stopping.abort();
    resolve(null);
  });
  return promise;
}

async function seeThrough(what, work, done) {
  const notice = pin(`${what}: this cannot be stopped, so it goes on. A notice will say how it ends.`);
  try {
    const outcome = await work;
    notify(done?.(outcome) ?? `${what}: done.`);
    return outcome;
  } catch (error) {
    notify(`${what}: ${error.message}`, true);
    return null;
  } finally {
    notice.remove();
  }
}

function labelled(label, control, help) {
  return withHelp(el("label", {}, label, control), control, help);
}

// Beside the label and not in it, where it would become part of the field's name.
function withHelp(label, control, help) {
  if (!help) return label;
  const id = `help-${++helps}`;
  control.setAttribute("aria-describedby", id);
  return el("div", { class: "helped" }, label, el("small", { id, class: "muted" }, help));
}

function filledIn(element) {
  const verbatim = [...element.querySelectorAll("[data-verbatim]")].map(({ name }) => name);
  const tidy = ([name, value]) => [name, value instanceof File || verbatim.includes(name) ? value : value.trim()];
  const isGiven = ([, value]) => (value instanceof File ? value.name : value);
  return Object.fromEntries([...new FormData(element)].map(tidy).filter(isGiven));
}

// Returns a function that ends it.
function showProgress(place) {
  const began = performance.now();
  const draw = () => {
    const seconds = Math.floor((performance.now() - began) / 1000);
    show(place, el("progress", { "aria-label": "Working" }), seconds > 0 && duration(seconds));
  };
  const timer = setInterval(draw, 1000);
  draw();
  return () => {
    clearInterval(timer);
    show(place);
  };
}
