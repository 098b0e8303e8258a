// What a box costs the host. Neither call reaches into the box, so looking does not keep it awake.

import { get, unlessDatabaseDown } from "../base/api.js";
import { el, muted } from "../base/dom.js";
import { exactSize, since, size } from "../base/format.js";

// Over less, the host's clock ticks are too coarse for a rate.
const SHORTEST_WINDOW_MS = 1000;
const LONGEST_WINDOW_MS = 10_000;
let latest = null;

// Gives null if it is not listed, as while a fleet's database is down.
export async function loadListed(name, signal) {
  const page = new URLSearchParams({ prefix: name, limit: 1 }); // A name comes before all others that start with it.
  const lists = Promise.all([get(`/v1/boxes?${page}`, signal), get(`/v1/usage?${page}`, signal)]);
  const [[box], [usage]] = (await unlessDatabaseDown(lists)) ?? [[], []];
  if (box?.name !== name || usage?.name !== name) return null;
  latest = { id: box.id, sample: sample(usage.cpu_seconds, latest?.id === box.id ? latest.sample : null) };
  return { ...box, usage, cores: latest.sample?.cores };
}

function sample(seconds, last) {
  if (seconds === null) return null;
  const at = performance.now();
  if (!last || seconds < last.seconds || at - last.at > LONGEST_WINDOW_MS) return { seconds, at };
  if (at - last.at < SHORTEST_WINDOW_MS) return last;
  return { seconds, at, cores: ((seconds - last.seconds) * 1000) / (at - last.at) };
}

export function state(box) {
  const resting = box.usage?.resting_since;
  const word = el("span", { class: `state ${box.state}` }, box.state);
  return [word, resting && muted(` for ${since(resting)}`)];
}

export function cpu(box) {
  const whole = `${box.cpus} CPU${box.cpus === 1 ? "" : "s"}`;
  if (box.state === "running" && box.cores === undefined) return gauge("CPU", 0, "…", whole);
  const share = Math.min((box.cores ?? 0) / box.cpus, 1);
  return gauge("CPU", share, `${Math.round(share * 100)}%`, whole);
}

export function memory(box) {
  return gauge("Memory", box.usage.memory / box.memory, size(box.usage.memory), exactSize(box.memory));
}

// It counts checkpoints, so it is no share of the box's own disk.
export const disk = (box) => size(box.usage.disk);

function gauge(label, share, used, whole) {
  const meter = el("meter", { value: share.toFixed(3), "aria-label": label });
  return el("span", { class: "gauge" }, el("span", {}, used, muted(` of ${whole}`)), meter);
}
