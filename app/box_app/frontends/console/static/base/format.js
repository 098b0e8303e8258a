// Sizes, times and counts, as people read them.

import { el } from "./dom.js";

const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const TIME_UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), SIZE_UNITS.length - 1);
  const amount = bytes / 1024 ** power;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${SIZE_UNITS[power]}`;
}

export function duration(seconds) {
  const [unit, length] = TIME_UNITS.find(([, each]) => seconds >= each) ?? TIME_UNITS.at(-1);
  return `${Math.floor(Math.max(seconds, 0) / length)} ${unit}`;
}

export const since = (moment) => duration((Date.now() - new Date(moment)) / 1000);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Swedish happens to write local time as ISO 8601 does.
export const localTime = (moment) => new Date(moment).toLocaleString("sv");
export const ago = (moment) => el("time", { datetime: moment, title: localTime(moment) }, `${since(moment)} ago`);
