// A login shell in a box, joined to a screen. It is a session, so it outlives any one connection.

import { boxPath, get, openSocket, post } from "../base/api.js";
import { lastEvent, whyEnded } from "./endings.js";
import { Replay } from "./replay.js";

// A shell that nobody comes back to ends after this much of its box's time awake, unless it is running something.
const IDLE_LINGER = "1h";
// A long paste must fit the service's limit on a message.
const MAX_MESSAGE = 64 * 1024;
// The service says something every 15 s. A connection that dies without a word would look open for many minutes.
const SILENCE_MS = 50_000;

export class Shell {
  // One of connecting, open, ended, and three that a key revives: lost, asleep and broken.
  state = "connecting";
  problem = null;
  onChange = () => {};
  #name;
  #socket = null;
  #silence;
  #replay = new Replay();
  #typed = [];
  #isExplained = false;
  #isChecking = false;
  #disposal = new AbortController();

  // Gives a ticket, which is all that it takes to find the shell again.
  static async start(name) {
    const { id } = await post(`${boxPath(name)}/sessions`, { tty: true, idle_linger: IDLE_LINGER });
    return Shell.ticketFor(name, id);
  }

  static async ticketFor(name, id) {
    return { id, after: await lastEvent(name) };
  }

  constructor(name, ticket, screen) {
    this.#name = name;
    this.ticket = ticket;
    this.screen = screen;
    screen.onInput = (bytes) => this.#type(bytes);
    screen.onResize = () => this.state === "open" && this.#resize();
  }

  // To be called now and then. It connects again if it can do so without waking the box.
  async tend(name) {
    this.#name = name;
    if (this.state === "ended") await this.#explain();
    else if (!this.#socket) await this.#revive();
  }

  // The commands that ending it would end, or null if the box cannot say. It wakes the box.
  async jobs() {
    if (this.state !== "ended") await this.#explain();
    if (this.state === "ended") return [];
    const all = await get(`${boxPath(this.#name)}/processes`).catch(() => null);
    const own = all?.find(({ session }) => session?.id === this.ticket.id);
    const isJob = (each) => (each === own ? !each.command[0]?.startsWith("-") : own && each.parent === own.pid);
    return all && all.filter(isJob).map(({ command }) => command.join(" "));
  }

  async kill() {
    if (this.state === "ended") return;
    await post(`${this.#path}/kill`).catch((error) => error.status === 404 || Promise.reject(error));
  }

  // The shell carries on.
  dispose() {
    this.#disposal.abort();
    this.#disconnect();
    this.screen.dispose();
  }

  get #path() {
    return `${boxPath(this.#name)}/sessions/${encodeURIComponent(this.ticket.id)}`;
  }

  // Attaching would wake the box, or start a stopped one, so only a key may do it to a box that is not running.
  async #revive() {
    if (this.#isChecking) return;
    this.#isChecking = true;
    try {
      const { state } = await get(boxPath(this.#name), this.#disposal.signal);
      await this.#explain();
      if (this.state === "ended") return;
      if (state === "stopped") this.#become("ended", "This shell has ended. The box has stopped.");
      else if (this.#typed.length || (state === "running" && this.state !== "broken")) this.#connect();
      else if (state !== "running") this.#become("asleep");
    } finally {
      this.#isChecking = false;
    }
  }

  // The trail may tell of a restore only some time after the shell has ended.
  async #explain() {
    if (this.#isExplained) return;
    const cause = await whyEnded(this.#name, this.ticket.after, this.#disposal.signal);
    this.#isExplained = cause?.isFinal;
    if (cause) this.#become("ended", cause.text);
  }

  #connect() {
    if (this.#disposal.signal.aborted) return;
    const socket = (this.#socket = openSocket(this.#path));
    socket.onmessage = ({ data }) => {
      this.#awaitWord();
      if (typeof data === "string") return this.#hear(JSON.parse(data));
      const { fresh, hasGap } = this.#replay.take(new Uint8Array(data));
      if (hasGap) this.screen.remark("Some output was missed.");
      this.screen.write(fresh);
    };
    socket.onclose = () => this.#become("lost");
    this.#awaitWord();
    this.#become("connecting");
  }

  #hear({ type, exit_code: code, error, message }) {
    if (type === "session_info") {
      this.#replay.expect();
      this.#become("open");
      this.#resize();
      for (const bytes of this.#typed.splice(0)) this.#socket.send(bytes);
    }
    if (type === "exit") this.#become("ended", `The shell ended with status ${code}.`);
    if (type !== "error") return;
    if (error === "not_found") this.#become("ended", "This shell has ended.");
    else if (error === "unreachable") this.#become("lost");
    else this.#become("broken", message); // The box may be halfway through a stop, which attaching would undo.
  }

  #become(state, problem = null) {
    if (this.#disposal.signal.aborted) return;
    if (!["connecting", "open"].includes(state)) this.#disconnect();
    if (["broken", "ended"].includes(state)) this.#typed = [];
    if (state === "ended") this.screen.freeze();
    Object.assign(this, { state, problem });
    this.onChange();
  }

  #disconnect() {
    clearTimeout(this.#silence);
    if (!this.#socket) return;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#socket = null;
  }

  #awaitWord() {
    clearTimeout(this.#silence);
    this.#silence = setTimeout(() => this.#become("lost"), SILENCE_MS);
  }

  #resize() {
    this.#socket.send(JSON.stringify({ type: "resize", ...this.screen.size }));
  }

  #type(bytes) {
    for (let at = 0; at < bytes.length; at += MAX_MESSAGE) {
      const part = bytes.subarray(at, at + MAX_MESSAGE);
      if (this.state === "open") this.#socket.send(part);
      else this.#typed.push(part);
    }
    if (!this.#socket) this.#revive().catch(() => {}); // `tend` tries again, and reports.
  }
}
