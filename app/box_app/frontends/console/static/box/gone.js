// What a box's page says once the box is no longer there.

import { boxPath, get } from "../base/api.js";
import { el } from "../base/dom.js";
import { localTime } from "../base/format.js";
import { may } from "../base/identity.js";

const link = (href, text, attributes = {}) => el("a", { href, ...attributes }, text);

// `last` is the box as the page last saw it, if it ever did. `successor` is any other that has its name now.
export async function goneNotice({ name, last, successor, isForbidden }, signal) {
  const quietly = (path) => get(path, signal).catch(() => null);
  const renamed = last && (await quietly("/v1/boxes"))?.find(({ id }) => id === last.id);
  const trail = isForbidden || renamed ? null : await quietly(`${boxPath(name)}/events?deleted=true&kind=deleted`);
  const deletion = trail?.events.findLast(({ at }) => !last || new Date(at) >= new Date(last.created_at));
  const mayComeBack = !renamed && !isForbidden && (last || deletion) && may("manage");
  // Its address is the one that is showing, so only an event turns the page.
  const reopen = () => dispatchEvent(new HashChangeEvent("hashchange"));
  return el(
    "div",
    { class: "card empty gone", role: "alert" },
    el("h1", {}, name),
    el("p", {}, fate(name, { last, renamed, deletion, isForbidden }), successor && " Another box has its name now."),
    renamed && link(`#/boxes/${renamed.name}`, `Open ${renamed.name}`),
    successor && link(location.hash, `Open the new ${name}`, { onclick: reopen }),
    mayComeBack && link("#/service/deleted", "Deleted boxes, and how to bring one back"),
    link("#/", "All boxes"),
  );
}

function fate(name, { last, renamed, deletion, isForbidden }) {
  if (renamed) return `This box has been renamed to ${renamed.name}.`;
  if (isForbidden) return `Your token does not cover ${name}${last ? " any more" : ""}.`;
  if (deletion) return `This box was deleted${deletion.by ? ` by ${deletion.by}` : ""} at ${localTime(deletion.at)}.`;
  if (last) return "This box has been deleted, or renamed to a name that your token does not cover.";
  return `There is no box named ${name}.`;
}
