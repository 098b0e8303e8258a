// One box: its figures and buttons, above the tab that the address names.

import { action } from "../base/actions.js";
import { boxPath, post } from "../base/api.js";
import { checkpointsTab } from "./checkpoints.js";
import { el, empty, facts, muted, show } from "../base/dom.js";
import { duration, size } from "../base/format.js";
import { may } from "../base/identity.js";
import { poll } from "../base/poll.js";
import { deleteBox, endProcesses, toggleSleep } from "./power.js";
import { isFleet } from "../base/status.js";
import { terminalTab } from "./terminal.js";
import { trailTab } from "./trail.js";
import { cpu, disk, loadBox, memory, state } from "./usage.js";

const TABS = [
  { id: "terminal", title: "Terminal", needs: "use", open: terminalTab },
  { id: "checkpoints", title: "Checkpoints", needs: "read", open: checkpointsTab },
  { id: "trail", title: "Audit trail", needs: "read", open: trailTab },
];

export function boxPage(main, signal, name, tabId) {
  const tabs = TABS.filter((each) => may(each.needs));
  const tab = tabs.find((each) => each.id === tabId) ?? tabs[0];
  const link = (each) =>
    el("a", { href: `#/boxes/${name}/${each.id}`, "aria-current": each === tab && "page" }, each.title);
  const [summary, panel] = [el("div", { class: "summary" }), el("section", { "aria-label": tab.title })];
  document.title = `${name} · Box`;
  main.append(summary, el("nav", { class: "tabs", "aria-label": "Views" }, tabs.map(link)), panel);

  let openedFor = null;
  const refresh = poll(signal, async () => {
    const [box, hasHosts] = await Promise.all([loadBox(name, signal), isFleet(signal)]);
    if (!box) return show(summary, empty(`There is no box named ${name}. `, el("a", { href: "#/" }, "All boxes")));
    show(summary, heading(box, refresh), figures(box, hasHosts), remarks(box));
    if (openedFor === null) tab.open(panel, signal, box);
    else if (openedFor !== box.id) location.reload(); // Another box has taken its name.
    openedFor = box.id;
  });
}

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

function figures(box, hasHosts) {
  return facts("card figures", [
    ["CPU", box.usage && cpu(box)],
    ["Memory", box.usage && memory(box)],
    ["Disk", box.usage && [disk(box), muted(` on host, holds ${size(box.disk)}`)]],
    ["Sleeps after", box.idle_seconds === null ? "never" : duration(box.idle_seconds)],
    ["Network", box.network.mode],
    ["Image", box.image],
    ["Host", hasHosts && box.host],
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
