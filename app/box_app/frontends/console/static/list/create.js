// The dialog that makes a box. It sends only what the user gives, and the service fills in the caller's defaults.

import { get, post } from "../base/api.js";
import { el, show } from "../base/dom.js";
import { durationText, sizeText } from "../base/format.js";
import { ask, checkbox, choice, field, lines, textarea } from "../base/forms.js";
import { poll } from "../base/poll.js";
import { status } from "../base/status.js";

const NETWORKS = [
  ["", "Default"],
  ["open", "Open"],
  ["mirrors", "Mirrors only"],
  ["list", "Only these"],
  ["off", "Off"],
];
const MODES = { open: "open", list: "a list", off: "off" };

export function createBox() {
  const progress = el("p", { class: "muted", role: "status" });
  const fields = el("div", { class: "fields" }, usualFields(), rareFields());
  // They are only hints, so the dialog works without them.
  get("/v1/defaults").then((defaults) => showDefaults(fields, defaults), () => {});
  get("/v1/images").then((images) => suggestImages(fields, images), () => {});

  async function submit(values) {
    const body = requestOf(values);
    // The first box waits minutes for its image.
    const creating = new AbortController();
    poll(creating.signal, async () => show(progress, (await get("/v1/progress", creating.signal)).join("; ")));
    try {
      return await post("/v1/boxes", body);
    } finally {
      creating.abort();
      show(progress);
    }
  }

  return ask({
    title: "New box",
    content: [fields, progress],
    verb: "Create",
    submit,
    done: (box) => `Created ${box.name}. ${box.notice ?? ""}`.trim(),
    next: (box) => (location.hash = `#/boxes/${box.name}`),
  });
}

function usualFields() {
  const optional = { placeholder: "default" };
  const rules = textarea("Allow", "allow", { rows: 2, help: "One on each line: NAME, *.NAME, ADDRESS or mirrors." });
  const onchange = ({ target }) => (rules.hidden = target.value !== "list");
  rules.hidden = true;
  return [
    field("Name", "name", { required: true }),
    el(
      "div",
      { class: "columns" },
      field("Image", "image", { ...optional, list: "images" }),
      field("Memory", "memory", { placeholder: "such as 4G" }),
      field("CPUs", "cpus", { type: "number", min: 1, ...optional }),
      field("Disk", "disk", { placeholder: "such as 100G" }),
      field("Sleeps after", "idle", { placeholder: "2m, or never" }),
      field("Deleted after", "expires", { placeholder: "7d, or never" }),
    ),
    el("datalist", { id: "images" }),
    choice("Network", "network", NETWORKS, { onchange }),
    rules,
    textarea("Labels", "labels", { rows: 2, help: "One on each line, such as team=web." }),
  ];
}

function rareFields() {
  const content = [
    field("Copy of", "from", { placeholder: "BOX or BOX@CHECKPOINT", help: "It starts from that box's disk." }),
    textarea("Variables", "env", { rows: 2, help: "K=V on each line, for every command and service." }),
    field("Before it sleeps", "before_sleep", { placeholder: "shell text" }),
    field("After it wakes", "after_wake", { placeholder: "shell text" }),
    status?.fleet && field("Host", "host", { placeholder: "wherever there is room" }),
    checkbox("Run its ENTRYPOINT and CMD as a service", "run"),
    checkbox("Wake for its own cron jobs and timers", "autoWake", { checked: true }),
  ];
  return el("details", {}, el("summary", {}, "More"), el("div", { class: "fields" }, content));
}

function showDefaults(fields, defaults) {
  const hints = {
    image: defaults.image,
    memory: sizeText(defaults.memory),
    cpus: defaults.cpus,
    disk: sizeText(defaults.disk),
    idle: durationText(defaults.idle_seconds),
    expires: durationText(defaults.expires_seconds),
  };
  for (const [name, hint] of Object.entries(hints)) fields.querySelector(`[name=${name}]`).placeholder = hint;
  show(fields.querySelector("[name=network] option"), `Default: ${MODES[defaults.network.mode]}`);
}

function suggestImages(fields, images) {
  show(fields.querySelector("datalist"), images.map(({ name }) => el("option", { value: name })));
}

function requestOf({ name = "", cpus, network, allow, labels, env, run, autoWake, ...rest }) {
  return {
    ...rest,
    name,
    cpus: cpus && Number(cpus),
    network: network && policyOf(network, allow),
    add_labels: labels && lines(labels),
    env: env && Object.fromEntries(lines(env).map(variableOf)),
    run: run && true,
    auto_wake: autoWake ? undefined : false,
  };
}

function policyOf(kind, allow) {
  if (kind === "mirrors") return { mode: "list", allow: ["mirrors"] };
  return kind === "list" ? { mode: kind, allow: lines(allow) } : { mode: kind };
}

function variableOf(line) {
  const [, name, value] = line.match(/^([^=]+)=(.*)$/s) ?? [];
  if (!name) throw new Error(`"${line}" is not a variable. Write it as K=V.`);
  return [name, value];
}
