// The tab of guest services. Listing them never wakes the box.

import { action } from "../base/actions.js";
import { del, get, post, put } from "../base/api.js";
import { badge, el, show } from "../base/dom.js";
import { counted, since } from "../base/format.js";
import { ask, field, textarea } from "../base/forms.js";
import { may } from "../base/identity.js";
import { words } from "./fields.js";
import { openLog } from "./logs.js";
import { commandText, header, listing, rowAction } from "./parts.js";

const TONES = { running: "good", failed: "bad", waiting: "warn", starting: "warn", stopping: "warn" };

const pathOf = (page, name) => `${page.path}/services/${encodeURIComponent(name)}`;

export function servicesTab(panel, page) {
  function row(service) {
    const { name } = service;
    const path = pathOf(page, name);
    const control = (verb) => rowAction(verb, name, () => post(`${path}/${verb.toLowerCase()}`).then(refresh));
    return {
      key: name,
      name,
      cells: [state(service), el("code", {}, commandText(service.command)), service.http_port],
      buttons: [
        rowAction("Logs", name, () => openLog(page, name, path)),
        may("use") && [
          service.enabled ? ["Restart", "Stop"].map(control) : control("Start"),
          rowAction("Change", name, () => define(page, service).then(refresh)),
          rowAction("Remove", name, () => remove(page, name).then(refresh)),
        ],
      ],
    };
  }

  const refresh = page.watch(async () => {
    const services = await get(`${page.path}/services`, page.signal);
    const add = action("Add a service", () => define(page).then(refresh), { class: "primary" });
    show(
      panel,
      header("Guest services", may("use") && add),
      listing("Guest services", ["Name", "Status", "Command", "Port"], services.map(row), "It has no guest services."),
    );
  });
}

function state({ status, started_at: started, restarts, error }) {
  const uptime = status === "running" && started && `for ${since(started)}`;
  const remarks = [uptime, restarts && counted(restarts, "restart"), error].filter(Boolean);
  return [badge(status, TONES[status]), " ", el("span", { class: "muted remarks" }, remarks.join(", "))];
}

function define(page, known) {
  const variables = Object.entries(known?.env ?? {}).map((pair) => pair.join("=")).join("\n");
  const command = textarea("Command", "command", { value: commandText(known?.command ?? ""), required: true, rows: 2 });
  const env = textarea("Variables", "env", { value: variables, rows: 2, placeholder: "NAME=VALUE, one on each line" });
  const isAsItWas = ({ control }) => known && control.value === control.defaultValue;

  // What was left alone is sent as it came: a list of arguments stays one, and a value keeps its line breaks.
  const submit = ({ name = known?.name ?? " ", port, needs, cwd, user }) =>
    put(pathOf(page, name), {
      command: isAsItWas(command) ? known.command : command.control.value,
      env: isAsItWas(env) ? known.env : parseVariables(env.control.value),
      http_port: port && Number(port),
      needs: words(needs),
      cwd,
      user,
    });

  const content = [
    !known && field("Name", "name", { required: true }),
    command,
    el(
      "div",
      { class: "columns pairs" },
      field("Port", "port", { type: "number", min: 1, max: 65535, value: known?.http_port, placeholder: "none" }),
      field("Needs", "needs", { value: known?.needs.join(" "), placeholder: "other services" }),
      field("Folder", "cwd", { value: known?.cwd, placeholder: "default" }),
      field("User", "user", { value: known?.user, placeholder: "default" }),
    ),
    env,
    el("p", { class: "muted" }, "Saving wakes the box and starts the service. With a port, the box's URL leads to it."),
  ];
  const title = known ? `Change ${known.name}` : `Add a service to ${page.box.name}`;
  return ask({ title, content, verb: "Save", submit });
}

function parseVariables(text) {
  const parse = (line) => {
    const [, name, value] = line.match(/^\s*([^=\s]+)=(.*)$/s) ?? [];
    if (!name) throw new Error(`"${line}" is not a variable. Write NAME=VALUE.`);
    return [name, value];
  };
  return Object.fromEntries(text.split("\n").filter((line) => line.trim()).map(parse));
}

function remove(page, name) {
  const content = el("p", {}, "It is stopped, and its definition is lost.");
  const submit = () => del(pathOf(page, name));
  return ask({ title: `Remove ${name}?`, content, verb: "Remove", isDangerous: true, submit });
}
