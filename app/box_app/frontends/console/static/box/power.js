// Buttons that change a box's state.

import { action } from "../base/actions.js";
import { boxPath, del, post } from "../base/api.js";
import { el } from "../base/dom.js";
import { ask } from "../base/forms.js";

// One button for both, so that it keeps the focus.
export function toggleSleep(box, refresh) {
  const verb = box.state === "running" ? "Sleep" : "Wake";
  const work = () => post(`${boxPath(box.name)}/${verb.toLowerCase()}`).then(refresh);
  return action(verb, work, { "data-key": "sleep", "aria-label": `${verb} ${box.name}` });
}

export function endProcesses(verb, box, refresh) {
  const content = el("p", {}, "Its processes end. Its disk stays.");
  const submit = () => post(`${boxPath(box.name)}/${verb.toLowerCase()}`);
  return action(verb, () => ask({ title: `${verb} ${box.name}?`, content, verb, submit }).then(refresh));
}

export function deleteBox(box) {
  const [place, command] = [el("a", { href: "#/service/deleted" }, "deleted boxes"), `box recover ${box.name}`];
  const content = el(
    "p",
    {},
    ["Its processes end. For 7 days you can bring its disk and checkpoints back, from the page of ", place],
    [" or with ", el("code", {}, command), "."],
  );
  return action("Delete", () =>
    ask({
      title: `Delete ${box.name}?`,
      content,
      verb: "Delete",
      isDangerous: true,
      submit: () => del(boxPath(box.name)),
      done: () => `Deleted ${box.name}.`,
      next: () => (location.hash = "#/"),
    }),
  );
}
