// The terminal tab. A shell starts only when asked for, and lasts while the user looks at other pages.

import { action } from "../base/actions.js";
import { el } from "../base/dom.js";
import { LEAVE_KEYS, Shell } from "./shell.js";

const shellsByBoxId = new Map();

export function terminalTab(panel, signal, box) {
  async function begin() {
    const shell = await Shell.create(box.name);
    if (signal.aborted) return;
    shellsByBoxId.get(box.id)?.dispose();
    shellsByBoxId.set(box.id, shell);
    draw();
    shell.connect();
  }

  function draw() {
    const shell = shellsByBoxId.get(box.id);
    if (!shell) {
      const hint = el("p", { class: "muted" }, "This wakes the box. It can sleep under an idle shell; a key wakes it.");
      const start = action("Open a terminal", begin, { class: "primary" });
      return panel.replaceChildren(el("div", { class: "card empty" }, start, hint));
    }
    const renew = action("New shell", begin);
    const hint = el("span", { class: "muted" }, el("kbd", {}, LEAVE_KEYS), " leaves the terminal");
    panel.replaceChildren(shell.element, el("div", { class: "toolbar" }, hint, renew));
    shell.onLeave = () => renew.focus();
  }

  draw();
}

export function closeTerminals() {
  for (const shell of shellsByBoxId.values()) shell.dispose();
  shellsByBoxId.clear();
}

// Leaving the page hangs its shells up.
addEventListener("beforeunload", (event) => {
  if ([...shellsByBoxId.values()].some((shell) => shell.isOpen)) event.preventDefault();
});
