// The tab of SSH keys.

import { action } from "../base/actions.js";
import { del, get, post } from "../base/api.js";
import { el, muted } from "../base/dom.js";
import { counted } from "../base/format.js";
import { ask, choice, field, textarea } from "../base/forms.js";
import { identity } from "../base/identity.js";
import { poll } from "../base/poll.js";
import { words } from "../box/fields.js";
import { aside, covered, ending, lastUse, long } from "./cells.js";
import { columns, note } from "./fields.js";
import { listing, rowAction } from "./listing.js";
import { boxesField, isAdminToken, roleField } from "./scope.js";

const MAX_FILE_SIZE = 1 << 20;
const COLUMNS = [
  ["Key", (key) => [key.comment || muted("no comment"), aside(key.algorithm, " ", el("code", {}, key.fingerprint))]],
  ["Token", (key) => (key.made_by ? long(key.made_by) : muted("none"))],
  ["Role", (key) => key.role],
  ["Boxes", (key) => covered(key.boxes)],
  ["Expires", (key) => ending(key.expires_at)],
  ["Last used", (key) => lastUse(key.last_used_at)],
];

export const keyName = (key) => key.comment || key.fingerprint;

export function keysTab(panel, signal) {
  const list = listing(panel, {
    label: "Keys",
    about: "Public keys that may log in over SSH. A key ends with its token.",
    tools: action("Add keys", () => add(signal).then(refresh), { class: "primary" }),
    columns: COLUMNS,
    buttons: (key) => rowAction("Remove", keyName(key), () => remove(key).then(refresh)),
    key: (key) => key.fingerprint,
    words: (key) => [key.comment, key.fingerprint, key.made_by].join(" "),
    none: "There are no keys yet.",
  });
  const refresh = poll(signal, async () => list.fill(await get("/v1/keys", signal)));
}

async function add(signal) {
  const tokens = await get("/v1/tokens", signal);
  const others = tokens.filter((each) => each.name !== identity.token && !isAdminToken(each));
  const owners = [["", `${identity.token} (yours)`], ...others.map(({ name }) => [name, name])];
  const content = [
    textarea("Public keys", "pasted", { rows: 4, placeholder: "ssh-ed25519 AAAA… ada@laptop" }),
    field("Or a file", "file", { type: "file", help: "Such as id_ed25519.pub, or an authorized_keys file." }),
    choice("Token", "token", owners, { help: "For a colleague's key, choose their token. The key ends with it." }),
    roleField("", ["", "as its token"]),
    columns(
      boxesField(null, "as its token"),
      field("Expires after", "expires", { placeholder: "as its token", help: "Such as 8h or 30d." }),
    ),
  ];

  async function submit({ pasted = "", file, boxes, ...rest }) {
    if (file?.size > MAX_FILE_SIZE) throw new Error(`${file.name} is too large to be a file of public keys.`);
    const keys = [pasted, await file?.text()].join("\n").trim();
    if (!keys) throw new Error("Paste a public key, or choose a file.");
    if (/PRIVATE KEY-----|^PuTTY-User-Key-File/m.test(keys)) {
      throw new Error("That is a private key, so it was not sent. Give the public one, whose file ends in .pub.");
    }
    return post("/v1/keys", { keys, boxes: boxes && words(boxes), ...rest });
  }

  const done = (keys) => `Added ${keys.length === 1 ? `the key ${keyName(keys[0])}` : counted(keys.length, "key")}.`;
  return ask({ title: "Add keys", content, verb: "Add", submit, done });
}

function remove(key) {
  return ask({
    title: `Remove the key ${keyName(key)}?`,
    content: note("Its SSH connections end at once."),
    verb: "Remove",
    isDangerous: true,
    submit: () => del(`/v1/keys?${new URLSearchParams({ key: key.fingerprint })}`),
    done: () => `Removed the key ${keyName(key)}.`,
  });
}
