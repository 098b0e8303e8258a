// The secrets tab. A value goes from its field to the service, and is neither shown nor kept.

import { action } from "../base/actions.js";
import { del, get, put } from "../base/api.js";
import { badge, el, show } from "../base/dom.js";
import { ago } from "../base/format.js";
import { ask, choice, field } from "../base/forms.js";
import { may } from "../base/identity.js";
import { readSecret, secretFields } from "./fields.js";
import { header, listing, note, rowAction } from "./parts.js";

const HEADINGS = ["Variable", "Hosts", "Goes in", "Set"];
const RESTART = "Restart the programs that need it.";

const pathOf = (page, variable) => `${page.path}/secrets/${encodeURIComponent(variable)}`;

export function secretsTab(panel, page) {
  const row = (secret) => ({
    key: secret.name,
    name: [
      el("code", {}, secret.name),
      secret.shared && badge(`shared: ${secret.shared}`),
      secret.missing && badge("must be set again", "bad"),
    ],
    cells: [secret.hosts.join(", "), secret.in_url ? "the URL" : (secret.header ?? "Authorization"), ago(secret.set_at)],
    buttons: may("admin") && [
      !secret.shared && rowAction("Replace", secret.name, () => set(page, secret).then(refresh)),
      rowAction("Remove", secret.name, () => remove(page, secret).then(refresh)),
    ],
  });
  const buttons = () => [
    action("Use a shared secret", () => share(page).then(refresh)),
    action("Add a secret", () => set(page).then(refresh), { class: "primary" }),
  ];
  const refresh = page.watch(async () => {
    const secrets = await get(`${page.path}/secrets`, page.signal);
    show(
      panel,
      header("Secrets", may("admin") && buttons()),
      note("The box gets only a placeholder. The service puts the value into its HTTPS requests to these hosts."),
      listing("Secrets", HEADINGS, secrets.map(row), "It has no secrets."),
    );
  });
}

function set(page, known) {
  return ask({
    title: known ? `Replace ${known.name}` : `Add a secret to ${page.box.name}`,
    content: [!known && field("Variable", "variable", { required: true }), secretFields(known)],
    verb: "Save",
    submit: ({ variable = known?.name ?? " ", ...rest }) => put(pathOf(page, variable), readSecret(rest)),
    done: ({ name }) => (known ? `Replaced ${name}.` : `Added ${name}. ${RESTART}`),
  });
}

async function share(page) {
  const offered = await get("/v1/secrets");
  if (!offered.length) throw new Error("There is no shared secret that you may use. They are made on the Service page.");
  return ask({
    title: `Give ${page.box.name} a shared secret`,
    content: [
      choice("Shared secret", "shared", offered.map(({ name, hosts }) => [name, `${name} (${hosts.join(", ")})`])),
      field("Variable", "variable", { placeholder: "the secret's own name" }),
    ],
    verb: "Save",
    submit: ({ shared, variable = shared }) => put(pathOf(page, variable), { shared }),
    done: ({ name }) => `Added ${name}. ${RESTART}`,
  });
}

function remove(page, { name, shared }) {
  const outcome = shared ? `Other boxes keep ${shared}.` : "Its value cannot be brought back.";
  const content = el("p", {}, `The box's requests go without it from now on. ${outcome}`);
  const submit = () => del(pathOf(page, name));
  return ask({ title: `Remove ${name}?`, content, verb: "Remove", isDangerous: true, submit });
}
