// xterm.js, joined to a login shell in a box.

import { boxPath, openSocket } from "../base/api.js";
import { el, printable } from "../base/dom.js";
import { current, theme } from "../base/theme.js";

export const LEAVE_KEYS = "Ctrl+,";
// A long paste must fit the service's limit on a message.
const MAX_MESSAGE = 64 * 1024;
// Editors ask for these. Passed on, a mere look at the window would wake the box.
const FOCUS_REPORTS = ["\x1b[I", "\x1b[O"];
const COLOURS = {
  light: { background: "#ffffff", foreground: "#1c2129", cursor: "#1c2129", selectionBackground: "#b9d0fb" },
  dark: { background: "#171b22", foreground: "#e2e6ec", cursor: "#e2e6ec", selectionBackground: "#34507f" },
};

let library = null;

export class Shell {
  element = el("div", { class: "card shell" }, el("div"));
  onLeave = () => {};
  #name;
  #terminal;
  #fit;
  #socket = null;
  #typedEarly = [];
  #sizes = new ResizeObserver(() => this.element.isConnected && this.#fit.fit());
  #recolour = () => (this.#terminal.options.theme = COLOURS[current()]);

  static async create(name) {
    library ??= await load();
    return new Shell(name);
  }

  constructor(name) {
    this.#name = name;
    this.#fit = new library.FitAddon();
    this.#terminal = new library.Terminal({
      fontFamily: getComputedStyle(document.documentElement).getPropertyValue("--mono"),
      fontSize: 14,
      scrollback: 10_000,
      minimumContrastRatio: 4.5,
      theme: COLOURS[current()],
      // A box could show one address and link to another.
      linkHandler: { activate() {} },
    });
    this.#terminal.loadAddon(this.#fit);
    this.#terminal.attachCustomKeyEventHandler((event) => this.#isForTheBox(event));
  }

  get isOpen() {
    return this.#socket?.readyState === WebSocket.OPEN;
  }

  // Once `element` is on the page.
  connect() {
    const terminal = this.#terminal;
    terminal.open(this.element.firstChild);
    this.#fit.fit();
    terminal.focus();
    this.#sizes.observe(this.element);
    theme.addEventListener("change", this.#recolour);

    const { rows, cols } = terminal;
    const socket = (this.#socket = openSocket(`${boxPath(this.#name)}/exec`, { tty: true, rows, cols }));
    let ending = "The connection was lost.";
    socket.onopen = () => this.#typedEarly.splice(0).forEach((message) => socket.send(message));
    socket.onmessage = ({ data }) => {
      if (typeof data !== "string") return terminal.write(new Uint8Array(data));
      const message = JSON.parse(data);
      if (message.type === "exit") ending = `The shell ended with status ${message.exit_code}.`;
      if (message.type === "error") ending = message.message;
    };
    socket.onclose = () => {
      terminal.options.disableStdin = true;
      terminal.write(`\r\n\x1b[0;7m ${printable(ending)} \x1b[0m\x1b[?25l`);
    };
    terminal.onData((text) => FOCUS_REPORTS.includes(text) || this.#type(new TextEncoder().encode(text)));
    terminal.onBinary((text) => this.#type(Uint8Array.from(text, (each) => each.charCodeAt(0))));
    terminal.onResize((size) => this.#send(JSON.stringify({ type: "resize", ...size })));
  }

  dispose() {
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#sizes.disconnect();
    theme.removeEventListener("change", this.#recolour);
    this.#terminal.dispose();
  }

  #type(bytes) {
    for (let at = 0; at < bytes.length; at += MAX_MESSAGE) this.#send(bytes.subarray(at, at + MAX_MESSAGE));
  }

  #send(message) {
    if (this.isOpen) this.#socket.send(message);
    else if (this.#socket.readyState === WebSocket.CONNECTING) this.#typedEarly.push(message);
  }

  #isForTheBox(event) {
    if (!event.ctrlKey || event.altKey || event.type !== "keydown") return true;
    if (event.key === ",") {
      event.preventDefault();
      this.onLeave();
      return false;
    }
    if (event.key === "c" && this.#terminal.hasSelection()) {
      setTimeout(() => this.#terminal.clearSelection()); // After the browser's copy, so the next one interrupts.
      return false;
    }
    return true;
  }
}

async function load() {
  const styles = el("link", { rel: "stylesheet", href: "/console/xterm.css" });
  const styled = new Promise((resolve, reject) => {
    styles.onload = resolve;
    styles.onerror = reject;
  });
  document.head.prepend(styles);
  try {
    const [{ Terminal }, { FitAddon }] = await Promise.all([import("../xterm.js"), import("../addon-fit.js"), styled]);
    return { Terminal, FitAddon };
  } catch {
    throw new Error("xterm.js did not load. Reload the page. If that does not help, install Box on its host again.");
  }
}
