// What can be done to all the selected boxes at once.

import { action, notify } from "../base/actions.js";
import { boxPath, del, patch, post } from "../base/api.js";
import { el, muted, show } from "../base/dom.js";
import { counted } from "../base/format.js";
import { ask, field, lines, textarea } from "../base/forms.js";
import { may } from "../base/identity.js";

const AT_ONCE = 4;
const MOST_NAMED = 12;

// `prepare` takes what was typed in `content`, and gives the work to do on a box's path.
const DEEDS = [
  { verb: "Sleep", past: "Put to sleep", needs: "use", prepare: () => (path) => post(`${path}/sleep`) },
  { verb: "Wake", past: "Woke", needs: "use", prepare: () => (path) => post(`${path}/wake`) },
  {
    verb: "Stop",
    past: "Stopped",
    needs: "use",
    isDangerous: true,
    content: () => el("p", {}, "Their processes end. Their disks stay."),
    prepare: () => (path) => post(`${path}/stop`),
  },
  {
    verb: "Checkpoint",
    past: "Checkpointed",
    needs: "use",
    content: () => field("Comment", "comment", { maxlength: 1000 }),
    prepare: ({ comment }) => (path) => post(`${path}/checkpoints`, { comment }),
  },
  {
    verb: "Label",
    past: "Labelled",
    needs: "manage",
    content: () => [
      textarea("Add", "add", { rows: 2, help: "One on each line. K=V replaces any other value of K." }),
      textarea("Remove", "remove", { rows: 2, help: "One on each line. K removes any value of K." }),
    ],
    prepare: relabel,
  },
  {
    verb: "Delete",
    past: "Deleted",
    needs: "manage",
    isDangerous: true,
    content: () => el("p", {}, "For 7 days, ", el("code", {}, "box recover NAME"), " can bring each back."),
    prepare: () => (path) => del(path),
  },
];

// `finish` gets the boxes that were tried, and those of them for which it worked.
export function bulkButtons(boxes, finish) {
  const button = (deed) =>
    action(deed.verb, () => askAndDo(deed, boxes, finish), { "aria-label": `${deed.verb} the selection` });
  return DEEDS.filter((deed) => may(deed.needs)).map(button);
}

function relabel({ add, remove }) {
  const change = { add_labels: lines(add), remove_labels: lines(remove) };
  if (!change.add_labels.length && !change.remove_labels.length) throw new Error("Give a label to add or to remove.");
  return (path) => patch(path, change);
}

function askAndDo({ verb, past, isDangerous, content, prepare }, boxes, finish) {
  const progress = el("p", { class: "muted", role: "status" });

  async function submit(values, signal) {
    const onStop = () => notify("No more will be begun. Those that are under way cannot be stopped.");
    const work = prepare(values);
    const onProgress = (ended) => show(progress, `${ended} of ${boxes.length}. Cancel leaves the rest as they are.`);
    signal.addEventListener("abort", onStop);
    const { succeeded, failures } = await forEach(boxes, work, signal, onProgress);
    signal.removeEventListener("abort", onStop);
    show(progress);
    // If all were refused alike, the fault is probably in what was typed. So the dialog stays, and keeps it.
    const causes = new Set(failures.map(({ error }) => error.message));
    if (!signal.aborted && !succeeded.length && causes.size === 1) throw failures[0].error;
    report(past, boxes.length, succeeded, failures);
    finish([...succeeded, ...failures.map(({ box }) => box)], succeeded);
  }

  const title = `${verb} ${counted(boxes.length, "box", "boxes")}?`;
  return ask({ title, content: [named(boxes), content?.(), progress], verb, isDangerous, canStop: true, submit });
}

async function forEach(boxes, work, signal, onProgress) {
  const [waiting, succeeded, failures] = [boxes.values(), [], []];
  async function worker() {
    for (const box of waiting) {
      if (signal.aborted) return;
      await work(boxPath(box.name)).then(
        () => succeeded.push(box),
        (error) => failures.push({ box, error }),
      );
      onProgress(succeeded.length + failures.length);
    }
  }
  onProgress(0);
  await Promise.all(Array.from({ length: AT_ONCE }, worker));
  return { succeeded, failures };
}

function named(boxes) {
  const rest = boxes.length - MOST_NAMED;
  const names = boxes.slice(0, MOST_NAMED).map((box) => box.name);
  return el("p", { class: "names" }, names.join(", "), rest > 0 && muted(` and ${rest.toLocaleString("en")} more`));
}

function report(past, total, succeeded, failures) {
  const all = counted(total, "box", "boxes");
  if (succeeded.length === total) return notify(`${past} ${all}.`);
  const untried = total - succeeded.length - failures.length;
  const item = ({ box, error }) => el("li", {}, `${box.name}: ${error.message}`);
  const cancelled = untried > 0 && ` Cancelled for ${untried.toLocaleString("en")}.`;
  const summary = [`${past} ${succeeded.length.toLocaleString("en")} of ${all}.`, cancelled];
  notify([summary, failures.length > 0 && el("ul", { tabindex: 0 }, failures.map(item))], failures.length > 0);
}
