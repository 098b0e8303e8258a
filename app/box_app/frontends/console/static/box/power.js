// Buttons that change a box's state.

import { action, notify } from "../base/actions.js";
import { boxPath, call, post } from "../base/api.js";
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
  const content = el("p", {}, "For 7 days, ", el("code", {}, `box recover ${box.name}`), " can bring it back.");
  const submit = () => call("DELETE", boxPath(box.name)).then(() => true);
  return action("Delete", async () => {
    if (await ask({ title: `Delete ${box.name}?`, content, verb: "Delete", isDangerous: true, submit })) {
      notify(`Deleted ${box.name}.`);
      location.hash = "#/";
    }
  });
}
