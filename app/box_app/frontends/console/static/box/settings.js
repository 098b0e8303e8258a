// The settings tab. Each group is changed in a dialog, which sends only what was changed there.

import { action } from "../base/actions.js";
import { patch } from "../base/api.js";
import { el, facts, muted, show } from "../base/dom.js";
import { duration, durationText, exactSize, localTime, sizeText } from "../base/format.js";
import { ask, checkbox, field, textarea } from "../base/forms.js";
import { may } from "../base/identity.js";
import { labelsCard } from "./labels.js";
import { operationsCard } from "./operations.js";
import { due, header } from "./parts.js";
import { variablesCard } from "./variables.js";

const code = (text) => (text ? el("code", {}, text) : muted("none"));
const yesOrNo = (isSo) => (isSo ? "yes" : "no");

// The fields are named as the API names the settings.
const GROUPS = [
  {
    title: "Size",
    needs: "manage",
    facts: (box) => [["Memory", exactSize(box.memory)], ["CPUs", box.cpus], ["Disk", exactSize(box.disk)]],
    fields: (box) => [
      field("Memory", "memory", { value: sizeText(box.memory), required: true, help: "From its next start." }),
      field("CPUs", "cpus", { value: box.cpus, type: "number", min: 1, required: true, help: "From its next start." }),
      field("Disk", "disk", { value: sizeText(box.disk), required: true, help: "At once. A disk can only grow." }),
    ],
  },
  {
    title: "Sleep and expiry",
    needs: "manage",
    facts: (box) => [
      ["Idle time", box.idle_seconds === null ? "never sleeps" : duration(box.idle_seconds)],
      ["Auto-wake", yesOrNo(box.auto_wake)],
      ["Expires", box.expires_at ? due(box.expires_at) : "never"],
    ],
    fields: (box) => [
      field("Idle time", "idle", { value: durationText(box.idle_seconds), required: true, help: "A time, or never." }),
      checkbox("Wake for its own crontabs and timers", "auto_wake", { checked: box.auto_wake }),
      field("Expires after", "expires", {
        placeholder: box.expires_at ? `unchanged: ${localTime(box.expires_at)}` : "unchanged: never",
        help: "From now, such as 7d, or never. The box is deleted then.",
      }),
    ],
  },
  {
    title: "URL",
    needs: "manage",
    facts: (box) => [
      ["Address", code(box.url)],
      ["Port", box.http_port],
      ["Public", yesOrNo(box.public)],
      ["Public ports", box.all_ports_public ? "all" : box.public_ports.join(", ") || null],
    ],
    fields: (box) => [
      field("Port", "http_port", {
        value: box.http_port,
        type: "number",
        required: true,
        help: "Where the URL leads. 0 is for the usual choice.",
      }),
      checkbox("Public: anyone may open it", "public", {
        checked: box.public,
        disabled: !box.public && !may("admin"),
        help: "It takes the role admin to make it public.",
      }),
    ],
  },
  {
    title: "Hooks",
    needs: "use",
    facts: (box) => [["Before sleep", code(box.before_sleep)], ["After wake", code(box.after_wake)]],
    fields: (box) => [
      textarea("Before sleep", "before_sleep", { value: box.before_sleep ?? "", help: "If it fails, the sleep waits." }),
      textarea("After wake", "after_wake", { value: box.after_wake ?? "" }),
    ],
  },
];

export function settingsTab(panel, page) {
  const card = (group) =>
    el(
      "div",
      { "data-key": group.title },
      header(group.title, may(group.needs) && button(group)),
      facts("card facts", group.facts(page.box)),
    );
  const button = (group) => action("Change", () => change(page, group), { "aria-label": `Change ${group.title}` });
  page.onBox = () => {
    const cards = [GROUPS.map(card), labelsCard(page), operationsCard(page)];
    show(panel, el("div", { class: "settings" }, cards), variablesCard(page));
  };
}

async function change(page, { title, fields }) {
  const content = el("div", { class: "fields" }, fields(page.box));
  const read = () => [...content.querySelectorAll("[name]")].map((control) => [control.name, valueOf(control)]);
  const before = Object.fromEntries(read());

  async function submit() {
    const changed = read().filter(([name, value]) => value !== before[name]);
    if (changed.length) await patch(page.path, Object.fromEntries(changed));
  }

  await ask({ title: `${title} of ${page.box.name}`, content, verb: "Save", submit });
  await page.refresh();
}

function valueOf({ type, value, checked }) {
  if (type === "checkbox") return checked;
  return type === "number" ? Number(value) : value.trim();
}
