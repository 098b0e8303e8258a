// The hosts tab. A host that is in no fleet lists only itself.

import { action, notify } from "../base/actions.js";
import { del, get, post, unlessDatabaseDown } from "../base/api.js";
import { badge, muted } from "../base/dom.js";
import { age, counted, size } from "../base/format.js";
import { ask, checkbox } from "../base/forms.js";
import { poll } from "../base/poll.js";
import { isFleet, status } from "../base/status.js";
import { long } from "./cells.js";
import { note } from "./fields.js";
import { listing, rowAction } from "./listing.js";
import { askAndWatch, report } from "./work.js";

const TONES = { up: "good", draining: "warn", down: "bad" };
const COLUMNS = [
  ["Name", ({ name }) => [name, name === status?.host && muted(" (this one)")]],
  ["State", ({ state }) => badge(state, TONES[state])],
  ["Boxes", (host) => host.boxes],
  ["Running", (host) => host.running],
  ["Free memory", (host) => size(host.free_memory)],
  ["Free disk", (host) => size(host.free_disk)],
  ["Version", (host) => long(host.version)],
];
const ALONE = { about: "This host is in no fleet. Set BOX_FLEET to make several hosts one service.", columns: COLUMNS };

const hostPath = (name) => `/v1/hosts/${encodeURIComponent(name)}`;

export function hostsTab(panel, signal) {
  const inFleet = {
    about: "Drain a host before you upgrade, reboot or remove it.",
    tools: action("Rebuild the database", () => rebuild().then(refresh)),
    columns: [...COLUMNS, ["Last heard", (host) => `${age(host.silent_seconds)} ago`]],
    buttons(host) {
      const button = (verb, work) => rowAction(verb, host.name, () => work(host).then(refresh));
      return [
        host.state === "draining" ? button("Resume", resume) : button("Drain", drain),
        host.state !== "up" && button("Remove", remove),
      ];
    },
  };

  let list = null;
  const refresh = poll(signal, async () => {
    const layout = (await isFleet(signal)) ? inFleet : ALONE;
    list ??= listing(panel, { label: "Hosts", none: "There are no hosts.", ...layout });
    const hosts = await unlessDatabaseDown(get("/v1/hosts", signal));
    if (hosts) list.fill(hosts);
    else list.say("Hosts cannot be listed while the fleet's database is down.");
  });
}

async function drain({ name, boxes }) {
  const drained = await askAndWatch({
    title: `Drain ${name}?`,
    content: [
      note(`It has ${counted(boxes, "box", "boxes")}. It will move its boxes to other hosts, and take no new ones.`),
      checkbox("End attached commands and connections", "force", {
        help: "Otherwise a box that is in use moves once they have ended.",
      }),
    ],
    verb: "Drain",
    submit: ({ force }) => post(`${hostPath(name)}/drain?force=${Boolean(force)}`),
    done: ({ moved }) => `Moved ${counted(Object.keys(moved).length, "box", "boxes")} from ${name}.`,
  });
  if (drained?.problems.length) {
    report(`${name} is not empty yet`, ["It keeps trying to move these boxes."], drained.problems);
  }
}

async function resume({ name }) {
  await post(`${hostPath(name)}/resume`);
  notify(`${name} takes boxes again.`);
}

function remove({ name }) {
  return ask({
    title: `Remove ${name} from the fleet?`,
    content: note("Its admin token and its key for other hosts stop working. Stop its service afterwards."),
    verb: "Remove",
    isDangerous: true,
    submit: () => del(hostPath(name)),
    done: () => `Removed the host ${name}.`,
  });
}

async function rebuild() {
  const rebuilt = await askAndWatch({
    title: "Rebuild the database?",
    content: note("If the database was lost, make an empty one at the same URL. This fills it from hosts and bucket."),
    verb: "Rebuild",
    submit: () => post("/v1/fleet/rebuild"),
  });
  if (!rebuilt) return;
  const found = `It has ${counted(rebuilt.hosts, "host")} and ${counted(rebuilt.boxes, "box", "boxes")}.`;
  report("Rebuilt the database", [found], rebuilt.problems);
}
