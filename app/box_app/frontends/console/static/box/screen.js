// xterm.js: it shows a shell's output, and gives what is typed.

import { el } from "../base/dom.js";
import { current, theme } from "../base/theme.js";

export const LEAVE_KEYS = "Ctrl+,";
// Editors ask for these. Passed on, a mere look at the window would wake the box.
const FOCUS_REPORTS = ["\x1b[I", "\x1b[O"];
const TOUCHES = ["keydown", "paste", "beforeinput", "pointerdown"];
const COLOURS = {
  light: { background: "#ffffff", foreground: "#1c2129", cursor: "#1c2129", selectionBackground: "#b9d0fb" },
  dark: { background: "#171b22", foreground: "#e2e6ec", cursor: "#e2e6ec", selectionBackground: "#34507f" },
};

let library = null;

export class Screen {
  element = el("div", { class: "card shell" }, el("div"));
  onInput = () => {};
  onResize = () => {};
  onLeave = () => {};
  // Output that is replayed holds old questions to the terminal. Their answers would be typed into the shell.
  isMutedUntilTouched = false;
  #terminal;
  #fit;
  #sizes = new ResizeObserver(() => this.element.isConnected && this.#fit.fit());
  #recolour = () => (this.#terminal.options.theme = COLOURS[current()]);

  static async create() {
    library ??= await load();
    return new Screen();
  }

  constructor() {
    const terminal = (this.#terminal = new library.Terminal({
      fontFamily: getComputedStyle(document.documentElement).getPropertyValue("--mono"),
      fontSize: 14,
      scrollback: 10_000,
      minimumContrastRatio: 4.5,
      theme: COLOURS[current()],
      // A box could show one address and link to another.
      linkHandler: { activate() {} },
    }));
    terminal.loadAddon((this.#fit = new library.FitAddon()));
    terminal.attachCustomKeyEventHandler((event) => this.#isForTheBox(event));
    terminal.onData((text) => FOCUS_REPORTS.includes(text) || this.#give(new TextEncoder().encode(text)));
    terminal.onBinary((text) => this.#give(Uint8Array.from(text, (each) => each.charCodeAt(0))));
    terminal.onResize(() => this.onResize());
    for (const touch of TOUCHES) this.element.addEventListener(touch, () => (this.isMutedUntilTouched = false), true);
  }

  get size() {
    return { rows: this.#terminal.rows, cols: this.#terminal.cols };
  }

  // Once `element` is on the page.
  open() {
    this.#terminal.open(this.element.firstChild);
    this.#fit.fit();
    this.#terminal.focus();
    this.#sizes.observe(this.element);
    theme.addEventListener("change", this.#recolour);
  }

  write(bytes) {
    this.#terminal.write(bytes);
  }

  // For the keys that a phone lacks. An arrow is sent in whichever form the program has asked for.
  press(keys) {
    this.isMutedUntilTouched = false;
    this.#terminal.input(this.#terminal.modes.applicationCursorKeysMode ? keys.replace("\x1b[", "\x1bO") : keys);
    this.#terminal.focus();
  }

  // The first character ends any escape sequence that was cut short.
  remark(text) {
    this.write(`\x18\r\n\x1b[0;7m ${text} \x1b[0m\r\n`);
  }

  freeze() {
    this.#terminal.options.disableStdin = true;
    this.write("\x18\x1b[?25l");
  }

  dispose() {
    this.#sizes.disconnect();
    theme.removeEventListener("change", this.#recolour);
    this.#terminal.dispose();
  }

  #give(bytes) {
    if (!this.isMutedUntilTouched) this.onInput(bytes);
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
