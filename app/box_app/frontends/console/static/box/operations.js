// What is done to a box as a whole, and seldom: a rename, a hold, archiving and a move.

import { action } from "../base/actions.js";
import { get, post } from "../base/api.js";
import { el, facts } from "../base/dom.js";
import { localTime } from "../base/format.js";
import { ask, checkbox, choice, field } from "../base/forms.js";
import { isOperator, may } from "../base/identity.js";
import { status } from "../base/status.js";
import { header } from "./parts.js";
import { closeTerminal } from "./terminal.js";

const force = () => checkbox("Do not wait for its hook, or for commands that are attached", "force");

export function operationsCard(page) {
  const { box } = page;
  const button = (label, work) => action(label, () => work(page).then(page.refresh));
  const buttons = [
    may("manage") && button("Rename", rename),
    may("use") && button("Hold", hold),
    may("manage") && box.state !== "archived" && button("Archive", archive),
    may("manage") && status?.fleet && button("Move", move),
  ];
  return el(
    "div",
    { "data-key": "Box" },
    header("Box", buttons),
    facts("card facts", [
      ["Id", el("code", {}, box.id)],
      ["Created", `${localTime(box.created_at)}${box.created_by ? ` by ${box.created_by}` : ""}`],
      ["Forked from", box.parent],
    ]),
  );
}

function rename({ box, path }) {
  const help = "Its URL and its hostname change too. Its processes carry on.";
  return ask({
    title: `Rename ${box.name}`,
    content: field("New name", "name", { value: box.name, required: true, help }),
    verb: "Rename",
    submit: ({ name = "" }) => post(`${path}/rename`, { name }),
    done: ({ name }) => `Renamed ${box.name} to ${name}.`,
    next: ({ name }) => (location.hash = `#/boxes/${name}/settings`),
  });
}

function hold({ box, path }) {
  const help = "Such as 2h. It wakes the box. 0 ends a hold.";
  return ask({
    title: `Keep ${box.name} awake`,
    content: field("For", "duration", { required: true, help }),
    verb: "Hold",
    submit: ({ duration = "" }) => post(`${path}/hold`, { duration }),
  });
}

function archive({ box, path }) {
  return ask({
    title: `Archive ${box.name}?`,
    content: [el("p", {}, "It goes to sleep and moves into the bucket. Using it brings it back."), force()],
    verb: "Archive",
    submit: ({ force }) => post(`${path}/archive?force=${Boolean(force)}`),
    done: () => `Archived ${box.name}.`,
  });
}

// Only an operator may list the hosts.
async function move({ box, path }) {
  const anywhere = "Wherever there is room";
  const hosts = isOperator() && (await get("/v1/hosts")).filter(({ name, state }) => state === "up" && name !== box.host);
  const target = hosts
    ? choice("To", "to", [["", anywhere], ...hosts.map(({ name }) => [name, name])])
    : field("To", "to", { placeholder: anywhere });
  return ask({
    title: `Move ${box.name} from ${box.host}`,
    content: [target, force()],
    verb: "Move",
    submit: ({ to, force }) => {
      closeTerminal(box.id); // A move would wait for its connection. The shell moves with the box.
      return post(`${path}/move`, { to, force: Boolean(force) });
    },
    done: ({ host }) => `${box.name} is on ${host} now.`,
  });
}
