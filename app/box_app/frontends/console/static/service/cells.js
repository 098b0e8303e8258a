// What the cells of several tabs hold.

import { badge, el, muted } from "../base/dom.js";
import { ago, localTime, until } from "../base/format.js";

// A second line.
export const aside = (...content) => el("small", { class: "muted aside" }, content);
// Text of any length, which may break anywhere.
export const long = (...content) => el("span", { class: "long" }, content);

export const boxLink = (name) => el("a", { href: `#/boxes/${encodeURIComponent(name)}` }, name);
export const covered = (boxes) => (boxes ? long(boxes.join(", ")) : muted("all"));
export const lastUse = (moment) => (moment ? ago(moment) : muted("never"));

// Several boxes in the bucket can have one name.
export const storedName = ({ name, id }) => [name, aside(el("code", {}, id))];

export function ending(moment, afterwards = "expired") {
  if (!moment) return muted("never");
  const hasPassed = new Date(moment) <= Date.now();
  const text = hasPassed ? badge(afterwards, "warn") : `in ${until(moment)}`;
  return el("time", { datetime: moment, title: localTime(moment) }, text);
}

export function policyText({ mode, allow, deny }) {
  const allowed = allow.join(", ");
  const texts = { off: "off", open: allowed ? `open, and ${allowed}` : "open", list: allowed && `only ${allowed}` };
  const text = texts[mode] || "nothing allowed";
  return deny.length ? `${text}; not ${deny.join(", ")}` : text;
}
