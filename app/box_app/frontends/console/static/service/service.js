// The service's page: its uploads, its warnings, its fleet's hosts and how it is set up.

import { boxPath, get, unlessDatabaseDown } from "../base/api.js";
import { backlog } from "../frame/bar.js";
import { el, facts, muted, show, table } from "../base/dom.js";
import { ago, size } from "../base/format.js";
import { loadHosts } from "./hosts.js";
import { isOperator } from "../base/identity.js";
import { poll } from "../base/poll.js";

const MOST_WAITING = 50;

export function servicePage(main, signal) {
  document.title = "Service · Box";
  poll(signal, async () => {
    const [status, progress] = await Promise.all([get("/v1/status", signal), get("/v1/progress", signal)]);
    const waiting = status.upload_backlog ? await waitingByBox(signal) : [];
    const hosts = status.fleet && isOperator() ? await loadHosts(status, signal) : null;
    show(
      main,
      el("div", { class: "heading" }, el("h1", {}, "Service")),
      status.warnings.map((warning) => el("p", { class: "warning" }, warning)),
      hosts && [el("h2", {}, "Fleet"), hosts],
      el("h2", {}, "Uploads"),
      uploads(status),
      waiting.length > 0 && table("Waiting for the bucket", ["Box", "Waiting", "About", "Oldest"], waiting.map(row)),
      waiting.length === MOST_WAITING && el("p", {}, muted(`Only the first ${MOST_WAITING} boxes are shown.`)),
      el("h2", {}, status.fleet ? `Host ${status.host}` : "Host"),
      host(status, progress),
    );
  });
}

async function waitingByBox(signal) {
  const found = [];
  const boxes = await unlessDatabaseDown(get(`/v1/boxes?waiting=true&limit=${MOST_WAITING}`, signal));
  for (const { name } of boxes ?? []) {
    const history = await get(`${boxPath(name)}/checkpoints`, signal);
    const checkpoints = history.filter((each) => !each.durable && !each.damage);
    if (checkpoints.length) found.push({ name, checkpoints });
  }
  return found;
}

function row({ name, checkpoints }) {
  return el(
    "tr",
    { "data-key": name },
    el("th", { scope: "row" }, el("a", { href: `#/boxes/${name}/checkpoints` }, name)),
    el("td", { class: "clipped" }, checkpoints.map((each) => each.id).join(", ")),
    el("td", { class: "tight" }, size(checkpoints.reduce((sum, each) => sum + each.size, 0))),
    el("td", { class: "tight" }, ago(checkpoints[0].created_at)),
  );
}

function uploads(status) {
  return facts("card facts", [
    ["Backlog", backlog(status)],
    ["Last error", status.last_upload_error && el("span", { class: "problem" }, status.last_upload_error)],
    ["Bucket", el("code", {}, status.bucket)],
    ["Encrypted", status.bucket_is_encrypted ? "yes" : "no"],
  ]);
}

function host(status, progress) {
  const boxes = Object.entries(status.boxes).map(([state, count]) => `${count} ${state}`);
  return facts("card facts", [
    [status.fleet && !status.fleet.database_error ? "The fleet's boxes" : "Boxes", boxes.join(", ") || muted("none")],
    ["Under way", progress.length > 0 && progress.join("; ")],
    ["Accelerator", status.accelerator],
    ["Volumes", status.volumes],
    ["SSH port", status.ssh_port],
    ["Version", status.version],
  ]);
}
