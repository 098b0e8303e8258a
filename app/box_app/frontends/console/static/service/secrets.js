// The tab of secrets that boxes share. No route gives a value back.

import { action } from "../base/actions.js";
import { del, get, put } from "../base/api.js";
import { el, muted } from "../base/dom.js";
import { ago } from "../base/format.js";
import { ask, field, password } from "../base/forms.js";
import { isOperator } from "../base/identity.js";
import { poll } from "../base/poll.js";
import { readSecret, secretFields, words } from "../box/fields.js";
import { long } from "./cells.js";
import { note } from "./fields.js";
import { listing, rowAction } from "./listing.js";

const COLUMNS = [
  ["Name", (secret) => el("code", {}, secret.name)],
  ["Sent to", (secret) => long(secret.hosts.join(", "))],
  ["In", (secret) => long(secret.in_url ? "the URL" : (secret.header ?? "Authorization"))],
  ["Offered to", (secret) => (secret.boxes ? long(secret.boxes.join(", ")) : muted("those that an operator picks"))],
  ["Set", (secret) => ago(secret.set_at)],
];

const secretPath = (name) => `/v1/secrets/${encodeURIComponent(name)}`;

export function secretsTab(panel, signal) {
  function buttons(secret) {
    const button = (verb, work) => rowAction(verb, secret.name, () => work(secret).then(refresh));
    return [button("Rotate", rotate), button("Edit", edit), button("Remove", remove)];
  }

  const list = listing(panel, {
    label: "Secrets",
    about: "Credentials that many boxes can send to some hosts, but cannot read. Give one to a box on its Secrets tab.",
    tools: isOperator() && action("New secret", () => create().then(refresh), { class: "primary" }),
    columns: COLUMNS,
    buttons: isOperator() && buttons,
    words: (secret) => [secret.name, ...secret.hosts].join(" "),
    none: "There are no shared secrets yet.",
  });
  const refresh = poll(signal, async () => list.fill(await get("/v1/secrets", signal)));
}

function create() {
  async function submit({ name, ...values }) {
    if (!name) throw new Error("Give the secret a name.");
    // The route would replace it, in every box that has it.
    if ((await get("/v1/secrets")).some((each) => each.name === name)) {
      throw new Error(`There is already a secret named ${name}. Pick another name, or rotate that one.`);
    }
    return save(name, values);
  }

  const name = field("Name", "name", { required: true, placeholder: "GITHUB_TOKEN", help: "The variable in a box." });
  return ask({ title: "New shared secret", content: [name, fields()], verb: "Create", submit, done: saved });
}

function edit(secret) {
  const content = fields(secret);
  const [value] = content.flat();
  Object.assign(value.control, { required: false, placeholder: "unchanged" });
  return ask({
    title: `Edit ${secret.name}`,
    content: [note("To send it to another host, or in another place, give its value again."), content],
    verb: "Save",
    submit: (values) => save(secret.name, values),
    done: saved,
  });
}

function rotate({ name }) {
  return ask({
    title: `Rotate ${name}`,
    content: [
      note("Every box that has it sends the new value from its next request. None needs a restart."),
      password("New value", "value", { required: true }),
    ],
    verb: "Rotate",
    submit: ({ value = "" }) => put(secretPath(name), { value }),
    done: () => `Rotated ${name}.`,
  });
}

function remove({ name }) {
  return ask({
    title: `Remove ${name}?`,
    content: note("No box can send it from then on. Its value cannot be brought back."),
    verb: "Remove",
    isDangerous: true,
    submit: () => del(secretPath(name)),
    done: () => `Removed ${name}.`,
  });
}

function fields(secret) {
  const help = "Boxes whose admins may give it to them: names, team-*, or * for all. If empty, only an operator can.";
  const value = secret?.boxes?.join(" ");
  return [secretFields(secret), field("Offered to", "boxes", { value, help })];
}

function save(name, { value, boxes, ...rest }) {
  return put(secretPath(name), { ...readSecret(rest), value, boxes: boxes ? words(boxes) : null });
}

const saved = ({ name }) => `Saved ${name}.`;
