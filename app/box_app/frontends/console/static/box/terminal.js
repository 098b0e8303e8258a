// The terminal tab. A shell starts only when asked for. This browser tab finds it again, also after a reload.

import { action, notify } from "../base/actions.js";
import { boxPath, get } from "../base/api.js";
import { el, empty, show } from "../base/dom.js";
import { since } from "../base/format.js";
import { ask, choice } from "../base/forms.js";
import { LEAVE_KEYS, Screen } from "./screen.js";
import { Shell } from "./shell.js";

const TICKET = "box-console-shell-";
const MOST_JOBS_SHOWN = 5;
const PHONE_KEYS = { Esc: "\x1b", Tab: "\t", "Ctrl+C": "\x03", "Ctrl+D": "\x04", "↑": "\x1b[A", "↓": "\x1b[B" };
const STATES = {
  connecting: () => "Connecting…",
  open: () => null,
  lost: () => "Not connected. The shell carries on in the box, and this reconnects by itself.",
  asleep: () => "The box is asleep. Press a key in the terminal to wake it and go on in the same shell.",
  broken: (problem) => `${problem} Press a key in the terminal to connect again.`,
  ended: (problem) => `${problem} Press New shell to go on.`,
};

const shellsByBoxId = new Map();

export function terminalTab(panel, page) {
  const { id, name } = page.box;
  const current = () => shellsByBoxId.get(id);
  const status = el("p", { class: "warning shell-state", role: "status" });
  const others = () => action("Other shells", () => joinAnother(name, current(), join));

  async function join(ticket, { isNew = false } = {}) {
    const screen = await Screen.create();
    if (page.signal.aborted) return screen.dispose();
    closeTerminal(id);
    sessionStorage.setItem(TICKET + id, JSON.stringify(ticket));
    screen.isMutedUntilTouched = !isNew;
    shellsByBoxId.set(id, new Shell(name, ticket, screen));
    draw();
    screen.open();
    await refresh();
  }

  const begin = async () => join(await Shell.start(name), { isNew: true });

  async function replace(shell) {
    if (!(await end(shell))) return;
    closeTerminal(id); // At once, so that nothing is typed into it in vain.
    panel.replaceChildren(empty("Starting a shell…"));
    await begin().finally(() => current() || draw());
  }

  function draw() {
    const shell = current();
    if (!shell) {
      const hint = el("p", { class: "muted" }, "These wake the box. It can sleep under an idle shell; a key wakes it.");
      const buttons = el("div", { class: "buttons" }, action("Open a terminal", begin, { class: "primary" }), others());
      return panel.replaceChildren(el("div", { class: "card empty" }, buttons, hint));
    }
    const renew = action("New shell", () => replace(shell));
    const hint = el("span", { class: "muted key-hint" }, el("kbd", {}, LEAVE_KEYS), " leaves the terminal");
    const key = ([label, keys]) => action(label, () => shell.screen.press(keys));
    const keys = el("div", { class: "phone-keys" }, Object.entries(PHONE_KEYS).map(key));
    const toolbar = el("div", { class: "toolbar" }, hint, keys, el("div", { class: "buttons" }, renew, others()));
    panel.replaceChildren(el("div", { class: "terminal-frame" }, status, shell.screen.element), toolbar);
    shell.screen.onLeave = () => renew.focus();
    shell.onChange = () => {
      show(status, STATES[shell.state](shell.problem));
      status.dataset.state = shell.state;
    };
    shell.onChange();
  }

  const refresh = page.watch(async () => current()?.tend(name));
  const ticket = current() ? null : JSON.parse(sessionStorage.getItem(TICKET + id));
  if (ticket) join(ticket).catch((error) => notify(error.message, true));
  draw();
}

// Gives whether the shell is out of the way.
async function end(shell) {
  const jobs = await shell.jobs();
  if (jobs?.length === 0) return shell.kill().then(() => true);
  const listed = jobs?.slice(0, MOST_JOBS_SHOWN).map((job) => el("code", { class: "job" }, job));
  const content = [
    el("p", {}, jobs ? "This shell is running:" : "The box cannot say whether this shell is running anything."),
    listed,
    choice("What becomes of it", "fate", [["end", "End it"], ["keep", "Leave it running, under Other shells"]]),
  ];
  const submit = async ({ fate }) => fate === "keep" || shell.kill().then(() => true);
  return ask({ title: "Start a new shell?", content, verb: "New shell", isDangerous: true, submit });
}

// Such as the shell of a browser tab that was closed.
async function joinAnother(name, shell, join) {
  const sessions = await get(`${boxPath(name)}/sessions`);
  const found = sessions.filter(({ id, tty, exit_code: code }) => tty && code === null && id !== shell?.ticket.id);
  if (!found.length) return notify(`${name} has no other shell.`);
  const describe = ({ id, command, active_at: active, clients }) =>
    [id, `${command} ${id}, active ${since(active)} ago${clients ? ", in use" : ""}`];
  await ask({
    title: `Join a shell in ${name}`,
    content: choice("Shell", "id", found.map(describe).reverse()),
    verb: "Join",
    canStop: true,
    submit: ({ id }) => Shell.ticketFor(name, id),
    next: (ticket) => join(ticket).catch((error) => notify(error.message, true)),
  });
}

// The shell carries on, and is found again if the box is, as under a new name.
export function closeTerminal(boxId) {
  shellsByBoxId.get(boxId)?.dispose();
  shellsByBoxId.delete(boxId);
}

// Whoever logs in next is not to be put into these shells.
export function closeTerminals() {
  for (const boxId of shellsByBoxId.keys()) closeTerminal(boxId);
  for (const key of Object.keys(sessionStorage)) if (key.startsWith(TICKET)) sessionStorage.removeItem(key);
}
