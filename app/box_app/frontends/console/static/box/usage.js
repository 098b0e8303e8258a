// The boxes, with what each costs the host. Neither call reaches into a box, so looking keeps none awake.

import { boxPath, get, unlessDatabaseDown } from "../base/api.js";
import { el, muted } from "../base/dom.js";
import { since, size } from "../base/format.js";

// Over less, the host's clock ticks are too coarse for a rate.
const SHORTEST_WINDOW_MS = 1000;
const LONGEST_WINDOW_MS = 10_000;
let samples = new Map();

// A name comes before all others that start with it.
const onlyBox = (name) => new URLSearchParams({ prefix: name, limit: 1 });

export async function loadBoxes(page, signal) {
  const [boxes, usages] = await Promise.all([get(`/v1/boxes?${page}`, signal), get(`/v1/usage?${page}`, signal)]);
  samples = new Map(usages.map((usage) => [usage.name, sample(usage.cpu_seconds, samples.get(usage.name))]));
  const byName = new Map(usages.map((usage) => [usage.name, usage]));
  return boxes
    .filter((box) => byName.has(box.name))
    .map((box) => ({ ...box, usage: byName.get(box.name), cores: samples.get(box.name)?.cores }));
}

// While a fleet's database is down there are no lists. The box's own host still knows it, but not with its usage.
const withoutList = (name, signal) => get(boxPath(name), signal);

export async function loadBox(name, signal) {
  const boxes = await unlessDatabaseDown(loadBoxes(onlyBox(name), signal));
  return boxes ? boxes.find((box) => box.name === name) : withoutList(name, signal);
}

export async function loadBoxWithoutUsage(name, signal) {
  const boxes = await unlessDatabaseDown(get(`/v1/boxes?${onlyBox(name)}`, signal));
  return boxes ? boxes.find((box) => box.name === name) : withoutList(name, signal);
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
  return gauge("Memory", box.usage.memory / box.memory, size(box.usage.memory), size(box.memory));
}

// It counts checkpoints, so it is no share of the box's own disk.
export const disk = (box) => size(box.usage.disk);

function gauge(label, share, used, whole) {
  const meter = el("meter", { value: share.toFixed(3), "aria-label": label });
  return el("span", { class: "gauge" }, el("span", {}, used, muted(` of ${whole}`)), meter);
}
