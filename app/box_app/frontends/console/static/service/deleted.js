// The tab of deleted boxes that can still be brought back.

import { action } from "../base/actions.js";
import { boxPath, del, get, post } from "../base/api.js";
import { badge, el } from "../base/dom.js";
import { ago, counted } from "../base/format.js";
import { ask, field } from "../base/forms.js";
import { may } from "../base/identity.js";
import { ending, long, storedName } from "./cells.js";
import { note } from "./fields.js";
import { listing, readOnce, rowAction } from "./listing.js";

const COLUMNS = [
  ["Name", storedName],
  ["Image", (box) => long(box.image)],
  ["Checkpoints", (box) => box.deleted_at && box.checkpoints],
  ["Deleted", (box) => (box.deleted_at ? ago(box.deleted_at) : badge("not in the bucket yet", "warn"))],
  ["Erased", (box) => box.kept_until && ending(box.kept_until, "at the next prune")],
];

export function deletedTab(panel, signal) {
  function buttons(box) {
    const button = (verb, work) => rowAction(verb, box.name, async () => (await work(box)) && read());
    return [button("Bring back", bringBack), may("admin") && button("Purge", purge)];
  }

  const list = listing(panel, {
    label: "Deleted boxes",
    about: "A deleted box can be brought back for 7 days, with its disk and its history.",
    tools: action("Refresh", () => read()),
    columns: COLUMNS,
    buttons: may("manage") && buttons,
    key: (box) => box.id,
    words: (box) => [box.name, box.id, ...box.labels].join(" "),
    none: "There are no deleted boxes.",
  });
  const read = readOnce(list, signal, () => get("/v1/deleted", signal));
}

function bringBack({ id, name }) {
  async function submit(values) {
    const newName = values.name?.toLowerCase() === name ? undefined : values.name;
    const { boxes, problems } = await post("/v1/recover", { name: id, as: newName });
    const trouble = problems.map(({ message }) => message);
    if (!boxes.length) throw new Error(trouble.join(" ") || "It was not brought back.");
    return { box: boxes[0], trouble };
  }

  const help = "Under another name it is a copy, and the deleted box stays in this list.";
  return ask({
    title: `Bring back ${name}`,
    content: [
      note("It comes back without its processes."),
      field("Name", "name", { value: name, required: true, help }),
    ],
    verb: "Bring back",
    submit,
    done: ({ box, trouble }) => [`${box.name} is back.`, ...trouble].join(" "),
    next: ({ box }) => (location.hash = `#/boxes/${box.name}/checkpoints`),
  });
}

async function purge({ name }) {
  const namesakes = (await get("/v1/deleted")).filter((each) => each.name === name).length;
  const all = `There are ${counted(namesakes, "deleted box", "deleted boxes")} of this name. All of them are purged.`;

  async function submit() {
    await del(`${boxPath(name)}?purge=true&deleted=true`);
    return name;
  }

  return ask({
    title: `Purge ${name}?`,
    content: [
      note("Its disk, its checkpoints and its audit trail are erased for good."),
      namesakes > 1 && el("p", { class: "warning" }, all),
    ],
    verb: "Purge",
    isDangerous: true,
    submit,
    done: () => `Purged ${name}.`,
  });
}
