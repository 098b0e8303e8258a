// The tokens tab.

import { action } from "../base/actions.js";
import { del, get } from "../base/api.js";
import { badge, el, muted } from "../base/dom.js";
import { ask } from "../base/forms.js";
import { identity, isOperator } from "../base/identity.js";
import { poll } from "../base/poll.js";
import { aside, boxLink, covered, ending, lastUse, policyText } from "./cells.js";
import { note } from "./fields.js";
import { keyName } from "./keys.js";
import { listing, rowAction } from "./listing.js";
import { limitsOf, use } from "./quota.js";
import { isAdminToken, tokenPath } from "./scope.js";
import { createToken, editToken } from "./token_form.js";
import { replaceText } from "./token_text.js";

const COLUMNS = [
  ["Name", title],
  ["Role", (token) => token.role],
  ["Boxes", (token) => [covered(token.boxes), token.network && aside(`network limit: ${policyText(token.network)}`)]],
  ["Quota", quota],
  ["Expires", (token) => ending(token.expires_at)],
  ["Last used", (token) => lastUse(token.last_used_at)],
];

export function tokensTab(panel, signal) {
  function buttons(token) {
    const button = (verb, work) => rowAction(verb, token.name, () => work(token).then(refresh));
    if (isAdminToken(token)) return muted("kept in its host's file");
    return [button("Edit", editToken), !token.granted_to && button("Replace", replaceText), button("Revoke", revoke)];
  }

  const list = listing(panel, {
    label: "Tokens",
    about: isOperator() ? "Every token of the service." : "Your token, and those that stem from it.",
    tools: action("New token", () => createToken().then(refresh), { class: "primary" }),
    columns: COLUMNS,
    buttons,
    words: (token) => [token.name, token.made_by, token.granted_to, ...(token.boxes ?? [])].join(" "),
    none: "There are no tokens.",
  });
  const refresh = poll(signal, async () => list.fill(await get("/v1/tokens", signal)));
}

function title({ name, made_by: maker, granted_to: holder }) {
  return [
    name,
    name === identity.token && badge("yours"),
    maker && aside(`made by ${maker}`),
    holder && aside("granted to ", boxLink(holder)),
  ];
}

function quota(token) {
  const limits = limitsOf(token);
  return limits.length ? limits.map((each) => use(token, each)) : muted("none");
}

async function revoke({ name }) {
  const [tokens, keys] = await Promise.all([get("/v1/tokens"), get("/v1/keys")]);
  const family = new Set([name]);
  // A set's loop also visits what is added on the way.
  for (const maker of family) tokens.filter((each) => each.made_by === maker).forEach((each) => family.add(each.name));
  const others = [
    ...[...family].slice(1).map((each) => `the token ${each}`),
    ...keys.filter((key) => family.has(key.made_by)).map((key) => `the key ${keyName(key)}`),
  ];
  return ask({
    title: `Revoke ${name}?`,
    content: [
      note("Its connections and log-ins end at once. Its boxes stay, and so does what it started in them."),
      note(others.length ? "These are revoked with it:" : "No other token or key goes with it."),
      others.length > 0 && el("ul", { class: "items" }, others.map((each) => el("li", {}, each))),
      family.has(identity.token) && el("p", { class: "warning" }, "This ends your own log-in, for good."),
    ],
    verb: "Revoke",
    isDangerous: true,
    submit: () => del(tokenPath(name)),
    done: () => `Revoked ${name}.`,
  });
}
