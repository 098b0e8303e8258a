// Sizes, times and counts, as people read them.

import { el } from "./dom.js";

const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const TIME_UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), SIZE_UNITS.length - 1);
  const amount = bytes / 1024 ** power;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${SIZE_UNITS[power]}`;
}

// For a size that someone set, which must not be rounded: "1536 MiB".
export function exactSize(bytes) {
  const power = wholePower(bytes);
  return `${bytes / 1024 ** power} ${SIZE_UNITS[power]}`;
}

// As it is typed into a field: "1536M".
export function sizeText(bytes) {
  const power = wholePower(bytes);
  return `${bytes / 1024 ** power}${SIZE_UNITS[power][0]}`;
}

// For a time that someone set, which must not be rounded: "1 h 59 min".
export const duration = (seconds) => parts(seconds).map(([amount, unit]) => `${amount} ${unit}`).join(" ");

// As it is typed into a field: "1h59m", or "never" for null.
export const durationText = (seconds) =>
  seconds === null ? "never" : parts(seconds).map(([amount, unit]) => `${amount}${unit[0]}`).join("");

// For a time that was measured, rounded down to its largest unit: "1 h".
export function age(seconds) {
  const [unit, length] = TIME_UNITS.find(([, each]) => seconds >= each) ?? TIME_UNITS.at(-1);
  return `${Math.floor(Math.max(seconds, 0) / length)} ${unit}`;
}

export const since = (moment) => age((Date.now() - new Date(moment)) / 1000);
export const until = (moment) => age((new Date(moment) - Date.now()) / 1000);
export const counted = (count, noun, plural = `${noun}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;

// Swedish happens to write local time as ISO 8601 does.
export const localTime = (moment) => new Date(moment).toLocaleString("sv");
export const ago = (moment) => el("time", { datetime: moment, title: localTime(moment) }, `${since(moment)} ago`);

function wholePower(bytes) {
  return Math.max(SIZE_UNITS.findLastIndex((_, power) => bytes > 0 && bytes % 1024 ** power === 0), 0);
}

function parts(seconds) {
  let restMs = Math.round(Math.max(seconds, 0) * 1000);
  const amounts = TIME_UNITS.map(([unit, length]) => {
    const amount = length === 1 ? restMs / 1000 : Math.floor(restMs / (length * 1000));
    restMs %= length * 1000;
    return [amount, unit];
  });
  const given = amounts.filter(([amount]) => amount > 0);
  return given.length ? given : [[0, "s"]];
}
