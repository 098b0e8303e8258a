// The checkpoints tab: a box's history, and what can be done with each point in it.

import { action, notify } from "../base/actions.js";
import { boxPath, get, post } from "../base/api.js";
import { openDiff } from "./diff.js";
import { badge, el, muted, show, table } from "../base/dom.js";
import { ago, size } from "../base/format.js";
import { ask, checkbox, field } from "../base/forms.js";
import { may } from "../base/identity.js";
import { poll } from "../base/poll.js";
import { drawTree } from "./tree.js";
import { loadBoxWithoutUsage } from "./usage.js";

const HEADINGS = ["", "Checkpoint", "After", "Comment", "Taken", "Added", "Bucket", ""];

export function checkpointsTab(panel, signal, { name }) {
  const refresh = poll(signal, async () => {
    const [history, box] = await Promise.all([
      get(`${boxPath(name)}/checkpoints`, signal),
      loadBoxWithoutUsage(name, signal),
    ]);
    const now = { id: "now", parent: box?.checkpoint };
    const newestFirst = history.toReversed();
    const [top, ...pictures] = drawTree([now, ...newestFirst]);
    const rows = [
      presentRow(name, now, top, refresh),
      ...newestFirst.map((checkpoint, index) => row(name, checkpoint, pictures[index], history, refresh)),
    ];
    show(panel, el("div", { class: "history" }, table("Checkpoints", HEADINGS, rows)));
  });
}

function presentRow(name, now, picture, refresh) {
  return el(
    "tr",
    { "data-key": "now" },
    el("td", { class: "tree" }, picture),
    el("th", { scope: "row" }, "Now"),
    el("td", {}, muted(now.parent)),
    el("td", { colspan: 4 }, muted("The disk as it is")),
    el(
      "td",
      { class: "end" },
      may("use") && action("Checkpoint", () => takeCheckpoint(name).then(refresh), { class: "primary" }),
      may("manage") && action("Fork", () => fork(name, null), { "aria-label": "Fork now" }),
    ),
  );
}

function row(name, checkpoint, picture, history, refresh) {
  const { id, comment } = checkpoint;
  const marks = [checkpoint.name, checkpoint.memory && "memory"].filter(Boolean);
  const button = (verb, work) => action(verb, work, { "aria-label": `${verb} ${id}` });
  return el(
    "tr",
    { "data-key": id },
    el("td", { class: "tree" }, picture),
    el("th", { scope: "row" }, checkpoint.automatic ? muted(id) : id, ...marks.map((mark) => badge(mark))),
    el("td", {}, muted(checkpoint.parent)),
    el("td", { class: "clipped", title: comment }, comment),
    el("td", {}, ago(checkpoint.created_at)),
    el("td", {}, size(checkpoint.size)),
    el("td", { title: checkpoint.damage }, durability(checkpoint)),
    el(
      "td",
      { class: "end" },
      button("Diff", () => openDiff(name, checkpoint, history)),
      may("manage") && button("Restore", () => restore(name, checkpoint).then(refresh)),
      may("manage") && button("Fork", () => fork(name, checkpoint)),
    ),
  );
}

function durability({ damage, durable }) {
  if (damage) return badge("damaged", "bad");
  return durable ? badge("durable", "good") : badge("waiting", "warn");
}

async function takeCheckpoint(name) {
  const made = await ask({
    title: `Checkpoint ${name}`,
    content: [field("Comment", "comment", { maxlength: 1000 }), checkbox("Save its processes too", "memory")],
    verb: "Checkpoint",
    submit: ({ comment, memory }) => post(`${boxPath(name)}/checkpoints`, { comment, memory: Boolean(memory) }),
  });
  if (made) notify(`Made ${made.id}.`);
}

async function restore(name, { id, memory }) {
  const restored = await ask({
    title: `Restore ${name} to ${id}?`,
    content: [
      el("p", {}, "Its processes end. The disk as it is now becomes a checkpoint, so no file is lost."),
      memory && checkbox("Leave the saved processes out", "diskOnly"),
    ],
    verb: "Restore",
    submit: ({ diskOnly }) => post(`${boxPath(name)}/checkpoints/${id}/restore?disk_only=${Boolean(diskOnly)}`),
  });
  if (restored) notify(`Restored ${id}. To undo that, restore ${restored.undo}.`);
}

async function fork(name, checkpoint) {
  const forks = await ask({
    title: `Fork ${name}${checkpoint ? `@${checkpoint.id}` : ""}`,
    content: [
      field("Name of the new box", "name", { required: true }),
      (checkpoint?.memory ?? true) && checkbox("Copy its processes too", "memory"),
    ],
    verb: "Fork",
    submit: ({ name: copy = "", memory }) =>
      post(`${boxPath(name)}/fork`, { names: [copy], checkpoint: checkpoint?.id, memory: Boolean(memory) }),
  });
  if (forks) location.hash = `#/boxes/${forks[0].name}/checkpoints`;
}
