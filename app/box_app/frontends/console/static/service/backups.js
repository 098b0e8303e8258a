// What the bucket lacks, for the overview.

import { boxPath, get, unlessDatabaseDown } from "../base/api.js";
import { backlog } from "../base/backup.js";
import { el, facts, muted, table } from "../base/dom.js";
import { age, ago, counted, size } from "../base/format.js";

const MOST_WAITING = 50;
const HEADINGS = ["Box", "Waiting", "About", "Oldest"];

export async function loadBackups(status, signal) {
  const waiting = status.upload_backlog ? await waitingByBox(signal) : [];
  return [
    facts("card facts", [
      ["State", backlog(status)],
      ["Behind", status.boxes_behind > 0 && behind(status)],
      ["Last error", status.last_upload_error && el("span", { class: "problem" }, status.last_upload_error)],
      ["Bucket", el("code", {}, status.bucket)],
      ["Encrypted", status.bucket_is_encrypted ? "yes" : "no"],
    ]),
    waiting.length > 0 && table("Waiting for the bucket", HEADINGS, waiting.map(row)),
    waiting.length === MOST_WAITING && el("p", {}, muted(`Only the first ${MOST_WAITING} boxes are shown.`)),
  ];
}

function behind({ boxes_behind: count, behind_seconds: seconds }) {
  return `The bucket lacks writes of ${counted(count, "box", "boxes")}, up to ${age(Math.max(seconds, 1))} old.`;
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
