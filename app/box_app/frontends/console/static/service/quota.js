// A token's quota, and how much of it is used.

import { el, muted } from "../base/dom.js";
import { exactSize } from "../base/format.js";

// `id` is the field of a token's `used`, and with `max_` before it that of its limit.
export const QUOTAS = [
  { id: "boxes", noun: "boxes" },
  { id: "running", noun: "running boxes" },
  { id: "cpus", noun: "running CPUs" },
  { id: "memory", noun: "memory", isSize: true },
  { id: "disk", noun: "disk", isSize: true },
];

export const limitOf = (token, { id }) => token[`max_${id}`] ?? null;
export const limitsOf = (token) => QUOTAS.filter((quota) => limitOf(token, quota) !== null);

// Such as "3 of 10 boxes", above a bar.
export function use(token, quota) {
  const text = (amount) => (quota.isSize && amount > 0 ? exactSize(amount) : amount.toLocaleString("en"));
  const [used, limit] = [token.used?.[quota.id] ?? null, limitOf(token, quota)];
  const most = `${text(limit)} ${quota.noun}`;
  if (used === null) return el("span", { class: "quota" }, `at most ${most}`);
  return el(
    "span",
    { class: used >= limit ? "quota full" : "quota" },
    el("span", {}, text(used), muted(` of ${most}`)),
    el("meter", { value: used, max: limit, "aria-hidden": "true" }),
  );
}
