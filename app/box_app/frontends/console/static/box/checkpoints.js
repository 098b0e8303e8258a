// The checkpoints tab: a box's history, and what can be done with each point in it.

import { action } from "../base/actions.js";
import { boxPath, del, get, post } from "../base/api.js";
import { NO_BACKUP, backup } from "../base/backup.js";
import { openDiff } from "./diff.js";
import { badge, el, muted, show, table } from "../base/dom.js";
import { ago, size } from "../base/format.js";
import { ask, checkbox, field } from "../base/forms.js";
import { may } from "../base/identity.js";
import { status } from "../base/status.js";
import { drawTree } from "./tree.js";

const HEADINGS = ["", "Checkpoint", "After", "Comment", "Taken", "Added", "Bucket", ""];

export function checkpointsTab(panel, page) {
  const { name } = page.box;
  let history = null;

  function draw() {
    const now = { id: "now", parent: page.box.checkpoint, behind: page.box.behind_seconds };
    const newestFirst = history.toReversed();
    const [top, ...pictures] = drawTree([now, ...newestFirst]);
    const rows = [
      presentRow(name, now, top, refresh),
      ...newestFirst.map((checkpoint, index) => row(name, checkpoint, pictures[index], history, refresh)),
    ];
    show(
      panel,
      status?.bucket_is_backup === false && el("p", { class: "warning" }, NO_BACKUP),
      el("div", { class: "history" }, table("Checkpoints", HEADINGS, rows)),
      !history.length && el("p", { class: "muted" }, "It has no checkpoint yet, so there is nothing to restore it to."),
    );
  }

  const reload = page.watch(async () => {
    history = await get(`${page.path}/checkpoints`, page.signal);
    draw();
  });
  const refresh = () => Promise.all([reload(), page.refresh()]);
  page.onBox = () => history && draw();
}

function presentRow(name, now, picture, refresh) {
  return el(
    "tr",
    { "data-key": "now" },
    el("td", { class: "tree" }, picture),
    el("th", { scope: "row" }, "Now"),
    el("td", {}, now.parent && muted(now.parent)),
    el("td", { colspan: 3 }, muted("The disk as it is")),
    el("td", {}, backup(now.behind)),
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
    el("td", {}, checkpoint.parent && muted(checkpoint.parent)),
    el("td", { class: "clipped", title: comment }, comment || null),
    el("td", {}, ago(checkpoint.created_at)),
    el("td", {}, size(checkpoint.size)),
    el("td", { title: checkpoint.damage }, durability(checkpoint)),
    el(
      "td",
      { class: "end" },
      button("Diff", () => openDiff(name, checkpoint, history)),
      may("manage") && button("Restore", () => restore(name, checkpoint).then(refresh)),
      may("manage") && button("Fork", () => fork(name, checkpoint)),
      may("admin") && button("Forget", () => forget(name, checkpoint).then(refresh)),
    ),
  );
}

function durability({ damage, durable }) {
  if (damage) return badge("damaged", "bad");
  if (!durable) return badge("waiting", "warn");
  return status?.bucket_is_backup ? badge("durable", "good") : badge("same disk", "warn");
}

function takeCheckpoint(name) {
  return ask({
    title: `Checkpoint ${name}`,
    content: [
      field("Comment", "comment", { maxlength: 1000 }),
      field("Name", "name", { placeholder: "optional; it works wherever the id does" }),
      checkbox("Save its processes too", "memory"),
    ],
    verb: "Checkpoint",
    submit: ({ memory, ...rest }) => post(`${boxPath(name)}/checkpoints`, { ...rest, memory: Boolean(memory) }),
    done: ({ id }) => `Made ${id}.`,
  });
}

function restore(name, { id, memory }) {
  return ask({
    title: `Restore ${name} to ${id}?`,
    content: [
      el("p", {}, "Its processes end. The disk as it is now becomes a checkpoint, so no file is lost."),
      el("p", {}, "Once it has begun, a restore cannot be stopped, only undone."),
      memory && checkbox("Leave the saved processes out", "diskOnly"),
    ],
    verb: "Restore",
    submit: ({ diskOnly }) => post(`${boxPath(name)}/checkpoints/${id}/restore?disk_only=${Boolean(diskOnly)}`),
    done: ({ undo }) => `Restored ${id}. To undo that, restore ${undo}.`,
  });
}

function fork(name, checkpoint) {
  return ask({
    title: `Fork ${name}${checkpoint ? `@${checkpoint.id}` : ""}`,
    content: [
      field("Name of the new box", "name", { required: true }),
      (checkpoint?.memory ?? true) && checkbox("Copy its processes too", "memory"),
    ],
    verb: "Fork",
    submit: ({ name: copy = "", memory }) =>
      post(`${boxPath(name)}/fork`, { names: [copy], checkpoint: checkpoint?.id, memory: Boolean(memory) }),
    done: ([copy]) => `Made ${copy.name}.`,
    next: ([copy]) => (location.hash = `#/boxes/${copy.name}/checkpoints`),
  });
}

function forget(name, { id }) {
  return ask({
    title: `Forget ${name}@${id}?`,
    content: el("p", {}, "The checkpoint is deleted for good, here and in the bucket."),
    verb: "Forget",
    isDangerous: true,
    submit: () => del(`${boxPath(name)}/checkpoints/${id}`),
    done: () => `Forgot ${id}.`,
  });
}
