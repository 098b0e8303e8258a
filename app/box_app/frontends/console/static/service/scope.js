// What tokens and keys share: above all, the fields for what one may do.

import { choice, field } from "../base/forms.js";
import { identity, may } from "../base/identity.js";

const ROLES = [
  ["read", "read: see boxes and all their files"],
  ["use", "use: also run commands and write files"],
  ["manage", "manage: also create, restore and delete"],
  ["admin", "admin: also purge, and loosen the network"],
];

export const tokenPath = (name) => `/v1/tokens/${encodeURIComponent(name)}`;
// The admin token belongs to its host's file, so no call can change it.
export const isAdminToken = ({ name }) => name.split("@")[0] === "admin";
// It cannot destroy any history.
export const safeRole = () => (may("manage") ? "manage" : identity.role);

export function roleField(value, ...first) {
  return choice("Role", "role", [...first, ...ROLES.filter(([role]) => may(role))], { value });
}

export function boxesField(boxes, placeholder) {
  const help = "Names, or prefixes such as team-*.";
  return field("Boxes", "boxes", { value: boxes?.join(", "), placeholder, help });
}
