// The dialogs that make a token and change one.

import { pin } from "../base/actions.js";
import { patch, post } from "../base/api.js";
import { durationText, localTime, sizeText } from "../base/format.js";
import { ask, choice, field } from "../base/forms.js";
import { identity, may } from "../base/identity.js";
import { MODES, words } from "../box/fields.js";
import { columns, fold, note, numberOf } from "./fields.js";
import { QUOTAS, limitOf, limitsOf } from "./quota.js";
import { boxesField, roleField, safeRole, tokenPath } from "./scope.js";
import { showText } from "./token_text.js";

// How each default is typed, and how the service takes it.
const DEFAULTS = [
  { id: "image", title: "Image" },
  { id: "memory", title: "Memory", text: sizeText },
  { id: "cpus", title: "CPUs", isCount: true },
  { id: "disk", title: "Disk", text: sizeText },
  { id: "idle", title: "Sleeps after", text: timeText },
  { id: "expires", title: "Deleted after", text: timeText },
];
const COUNT = { type: "number", min: 0 };

export async function createToken() {
  const help = "That box's own box command then holds the token, and no text is shown. Say which boxes it may drive.";
  const made = await ask({
    title: "New token",
    content: [
      field("Name", "name", { required: true }),
      limitFields({ role: safeRole() }, { placeholder: "such as 30d", help: "If empty, it expires when yours does." }),
      defaultFields({}, false),
      may("manage") && fold("Grant", false, field("Grant it to the box", "grant", { help })),
    ],
    verb: "Create",
    style: "roomy",
    submit: ({ name = "", grant, ...values }) =>
      post("/v1/tokens", { name, grant, ...changes({}, settingsOf(values)) }),
    done: ({ name, granted_to: holder }) => (holder ? `Granted ${name} to ${holder}.` : `Made the token ${name}.`),
  });
  if (made?.notice) pin(`${made.name}: ${made.notice}`);
  if (made?.token) await showText(made);
}

export async function editToken(token) {
  const isOwn = token.name === identity.token;
  const now = token.expires_at ? `It expires at ${localTime(token.expires_at)}.` : "It never expires.";
  const content = [
    isOwn
      ? note("A token can change its own defaults, but not its own limits.")
      : limitFields(token, { placeholder: "unchanged", help: `${now} Give a time from now, or never.` }),
    defaultFields(token.defaults, isOwn || Object.values(token.defaults).some((value) => value !== null)),
  ].flat();
  const controls = content.flatMap((each) => [...each.querySelectorAll("[name]")]);
  const before = settingsOf(Object.fromEntries(controls.map(({ name, value }) => [name, value || undefined])));

  // Only what was changed here is sent, so that what someone else changed meanwhile stays.
  const submit = (values) => patch(tokenPath(token.name), changes(before, settingsOf(values)));
  const done = () => `Saved ${token.name}.`;
  const saved = await ask({ title: `Edit ${token.name}`, content, verb: "Save", style: "roomy", submit, done });
  if (saved?.notice) pin(`${saved.name}: ${saved.notice}`);
}

function limitFields(token, expiry) {
  return [
    roleField(token.role),
    columns(boxesField(token.boxes, identity.boxes?.join(", ") ?? "all"), field("Expires after", "expires", expiry)),
    fold(
      "Quota",
      limitsOf(token).length > 0,
      note("It counts every box that the token covers, at its configured size."),
      columns(QUOTAS.map((quota) => quotaField(token, quota))),
    ),
    fold(
      "Network limit",
      Boolean(token.network),
      note("The token's boxes can have this policy, or a tighter one."),
      policyFields("limit", ["Loosest network", "May allow", "Must deny"], "No limit", token.network),
    ),
  ];
}

function defaultFields(defaults, isOpen) {
  return fold(
    "Defaults for new boxes",
    isOpen,
    columns(DEFAULTS.map((each) => defaultField(defaults[each.id] ?? null, each))),
    policyFields("default", ["Network", "Allowed", "Denied"], "Not set", defaults.network),
  );
}

function quotaField(token, quota) {
  const limit = limitOf(token, quota);
  const value = limit !== null && quota.isSize ? sizeText(limit) : limit;
  const kind = quota.isSize ? { placeholder: "such as 16G" } : { ...COUNT, placeholder: "no limit" };
  return field(`Most ${quota.noun}`, `max_${quota.id}`, { value, ...kind });
}

function defaultField(value, { id, title, text = String, isCount }) {
  const attributes = { value: value === null ? null : text(value), placeholder: "not set", ...(isCount && COUNT) };
  return field(title, `default_${id}`, attributes);
}

function policyFields(prefix, [mode, allow, deny], unset, policy) {
  return columns(
    choice(mode, `${prefix}_mode`, [["", unset], ...MODES], { value: policy?.mode }),
    field(allow, `${prefix}_allow`, { value: policy?.allow.join(", "), placeholder: "mirrors, *.example.com" }),
    field(deny, `${prefix}_deny`, { value: policy?.deny.join(", ") }),
  );
}

// As the service takes them, with null for what is empty.
function settingsOf(values) {
  const read = (name, isCount) => (isCount ? numberOf(values[name]) : values[name]) ?? null;
  const defaults = DEFAULTS.map(({ id, isCount }) => [id, read(`default_${id}`, isCount)]);
  return {
    role: read("role"),
    boxes: values.boxes ? words(values.boxes) : null,
    expires: read("expires"),
    ...Object.fromEntries(QUOTAS.map(({ id, isSize }) => [`max_${id}`, read(`max_${id}`, !isSize)])),
    network: policyOf(values, "limit", "network limit"),
    defaults: { ...Object.fromEntries(defaults), network: policyOf(values, "default", "default network") },
  };
}

function policyOf(values, prefix, what) {
  const mode = values[`${prefix}_mode`];
  const [allow, deny] = [words(values[`${prefix}_allow`]), words(values[`${prefix}_deny`])];
  if (mode) return { mode, allow, deny };
  if (allow.length || deny.length) throw new Error(`The ${what} has rules, but is not set. Choose one, or clear them.`);
  return null;
}

function changes({ defaults: oldDefaults = {}, ...before }, { defaults: newDefaults, ...after }) {
  const defaults = differing(oldDefaults, newDefaults);
  return { ...differing(before, after), ...(Object.keys(defaults).length > 0 && { defaults }) };
}

function differing(before, after) {
  const differs = ([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name] ?? null);
  return Object.fromEntries(Object.entries(after).filter(differs));
}

function timeText(seconds) {
  return seconds === "never" ? seconds : durationText(seconds);
}
