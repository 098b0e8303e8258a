// The table of a fleet's hosts.

import { get, unlessDatabaseDown } from "../base/api.js";
import { badge, el, empty, muted, table } from "../base/dom.js";
import { duration, size } from "../base/format.js";

const HEADINGS = ["Name", "State", "Boxes", "Running", "Free memory", "Free disk", "Version", "Last heard"];
const TONES = { up: "good", draining: "warn", down: "bad" };

export async function loadHosts(status, signal) {
  const hosts = await unlessDatabaseDown(get("/v1/hosts", signal));
  if (!hosts) return empty("Hosts cannot be listed while the fleet's database is down.");
  return table("Hosts", HEADINGS, hosts.map((host) => row(host, host.name === status.host)));
}

function row(host, isAnswering) {
  const cells = [
    badge(host.state, TONES[host.state]),
    host.boxes,
    host.running,
    size(host.free_memory),
    size(host.free_disk),
    host.version,
    `${duration(host.silent_seconds)} ago`,
  ];
  return el(
    "tr",
    { "data-key": host.name },
    el("th", { scope: "row" }, host.name, isAnswering && muted(" (this one)")),
    cells.map((content) => el("td", { class: "tight" }, content)),
  );
}
