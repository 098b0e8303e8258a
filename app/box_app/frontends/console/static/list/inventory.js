// Every box that the caller may see, so that searching and sorting need no call.
//
// The service lists boxes in pages, by name. A refresh reads again the boxes in view, and one more page of the rest.
// So it costs the same however many boxes there are.

import { get } from "../base/api.js";
import { byName } from "./query.js";
import { stretches } from "./stretches.js";

const LOAD_PAGE = 1000;
const SWEEP_PAGE = 250;
const STRETCHES_PER_REFRESH = 12;
const AT_ONCE = 3;
// Over less, the host's clock ticks are too coarse for a rate.
const SHORTEST_WINDOW_MS = 1000;

export class Inventory {
  isComplete = false;
  #signal;
  #boxes = new Map(); // By id.
  #sorted = null;
  #readAt = new Map(); // By id, for those that were read with their usage.
  #cursor = "";

  constructor(signal) {
    this.#signal = signal;
  }

  // In natural order.
  get boxes() {
    return (this.#sorted ??= [...this.#boxes.values()].sort(byName));
  }

  // Reads the next page of the first pass. Usage costs the host more, so it is left for later.
  async loadMore() {
    this.#cursor = await this.#read(this.#cursor, LOAD_PAGE, false);
    this.isComplete = this.#cursor === "";
  }

  // `counts` is how many boxes the service has in each state. `withUsage` is for the boxes that are not in view.
  async refresh(inView, counts, withUsage) {
    const began = performance.now();
    this.#cursor = await this.#read(this.#cursor, SWEEP_PAGE, withUsage || this.#boxes.size < SWEEP_PAGE);
    const changed = await this.#catchUp(counts.running ?? 0);
    const readAt = (box) => this.#readAt.get(box.id) ?? 0;
    const due = [...inView, ...changed].filter((box) => readAt(box) < began);
    await this.#readStretches(due.sort((one, other) => readAt(one) - readAt(other)), STRETCHES_PER_REFRESH);
  }

  // For boxes that are known to have changed, or whose usage is wanted at once.
  reread(boxes) {
    return this.#readStretches(boxes, Infinity);
  }

  // A box that wakes or is made should not wait for its page's turn. Returns those that no longer run.
  async #catchUp(running) {
    const believed = [...this.#boxes.values()].filter((box) => box.state === "running");
    if (believed.length === running || this.#boxes.size < SWEEP_PAGE) return [];
    const found = await get("/v1/boxes?state=running", this.#signal);
    for (const box of found) this.#put(box);
    const ids = new Set(found.map((box) => box.id));
    return believed.filter((box) => !ids.has(box.id));
  }

  async #readStretches(boxes, most) {
    const names = [...this.#boxes.values()].map((box) => box.name);
    const wanted = stretches(names, boxes.map((box) => box.name)).slice(0, most);
    while (wanted.length) {
      await Promise.all(wanted.splice(0, AT_ONCE).map(({ after, limit }) => this.#read(after, limit, true)));
    }
  }

  // Returns the name that the next page comes after, or "" if there is none.
  async #read(after, limit, withUsage) {
    const page = new URLSearchParams({ after, limit });
    const [found, usages] = await Promise.all([
      get(`/v1/boxes?${page}`, this.#signal),
      withUsage ? get(`/v1/usage?${page}`, this.#signal) : [],
    ]);
    const last = found.length === limit ? found.at(-1).name : "";
    const ids = new Set(found.map((box) => box.id));
    for (const { id, name } of this.#boxes.values()) {
      if (name > after && (!last || name <= last) && !ids.has(id)) this.#remove(id);
    }
    const usageOf = new Map(usages.map((usage) => [usage.name, usage]));
    for (const box of found) this.#put(box, withUsage ? (usageOf.get(box.name) ?? null) : undefined);
    return last;
  }

  // `usage` is undefined if it was not asked for, and null if the box's host did not give it.
  #put(box, usage) {
    const before = this.#boxes.get(box.id);
    const figures = usage === undefined ? figuresKept(before, box) : { usage, ...cpuRate(usage?.cpu_seconds, before) };
    this.#boxes.set(box.id, { ...box, ...figures });
    if (usage !== undefined) this.#readAt.set(box.id, performance.now());
    this.#sorted = null;
  }

  #remove(id) {
    this.#boxes.delete(id);
    this.#readAt.delete(id);
    this.#sorted = null;
  }
}

function figuresKept(before, box) {
  return before?.state === box.state && { usage: before.usage, sample: before.sample, cores: before.cores };
}

function cpuRate(seconds, { sample: last, cores } = {}) {
  if (typeof seconds !== "number") return {};
  const sample = { seconds, at: performance.now() };
  if (!last || seconds < last.seconds) return { sample };
  if (sample.at - last.at < SHORTEST_WINDOW_MS) return { sample: last, cores };
  return { sample, cores: ((seconds - last.seconds) * 1000) / (sample.at - last.at) };
}
