// The top of a box's page: its name, its buttons and its figures.

import { action } from "../base/actions.js";
import { boxPath, post } from "../base/api.js";
import { backup } from "../base/backup.js";
import { el, facts, muted } from "../base/dom.js";
import { duration, exactSize } from "../base/format.js";
import { may } from "../base/identity.js";
import { status } from "../base/status.js";
import { deleteBox, endProcesses, toggleSleep } from "./power.js";
import { cpu, disk, memory, state } from "./usage.js";

export const summary = (box, refresh) => [heading(box, refresh), figures(box), remarks(box)];

function heading(box, refresh) {
  const hasProcesses = ["running", "asleep"].includes(box.state);
  const buttons = el(
    "div",
    { class: "buttons" },
    may("use") && [
      action("Open URL", () => openUrl(box), { title: box.url }),
      toggleSleep(box, refresh),
      hasProcesses && ["Restart", "Stop"].map((verb) => endProcesses(verb, box, refresh)),
    ],
    may("manage") && deleteBox(box),
  );
  return el("div", { class: "heading" }, el("h1", {}, box.name), el("p", { id: "state" }, state(box)), buttons);
}

function figures(box) {
  return facts("card figures", [
    ["CPU", box.usage && cpu(box)],
    ["Memory", box.usage && memory(box)],
    ["Disk", box.usage && [disk(box), muted(` on host, holds ${exactSize(box.disk)}`)]],
    ["Backup", backup(box.behind_seconds)],
    ["Sleeps after", box.idle_seconds === null ? "never" : duration(box.idle_seconds)],
    ["Network", box.network.mode],
    ["Image", box.image],
    ["Host", status?.fleet && box.host],
  ]);
}

function remarks(box) {
  const reasons = box.awake_because.length ? `Awake because ${box.awake_because.join("; ")}.` : null;
  return [
    box.notice && el("p", { class: "warning" }, box.notice),
    box.restart_needed && el("p", { class: "warning" }, "Its new memory or CPUs wait for a restart."),
    el("p", { class: "muted reasons", title: reasons }, reasons),
  ];
}

async function openUrl(box) {
  const { url } = await post(`${boxPath(box.name)}/login-link`);
  open(url, "_blank", "noopener,noreferrer");
}
