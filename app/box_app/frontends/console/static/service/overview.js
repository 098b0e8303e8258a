// The overview tab: warnings, backups, the host, and what the caller's token gives it.

import { get } from "../base/api.js";
import { el, facts, muted, show } from "../base/dom.js";
import { poll } from "../base/poll.js";
import { allowancePanel } from "./allowance.js";
import { loadBackups } from "./backups.js";

export function overviewTab(panel, signal) {
  const [ofHost, ofCaller] = [el("div", { class: "part" }), el("div", { class: "halves" })];
  panel.append(ofHost, ofCaller);
  allowancePanel(ofCaller, signal);
  poll(signal, async () => {
    const [status, progress] = await Promise.all([get("/v1/status", signal), get("/v1/progress", signal)]);
    const backups = await loadBackups(status, signal);
    show(
      ofHost,
      status.warnings.map((warning) => el("p", { class: "warning" }, warning)),
      el("h2", {}, "Backups"),
      backups,
      el("h2", {}, status.fleet ? `Host ${status.host}` : "Host"),
      host(status, progress),
    );
  });
}

function host(status, progress) {
  const { fleet } = status;
  const counts = (byState) => Object.entries(byState).map(([state, count]) => `${count} ${state}`).join(", ");
  const knowsFleet = Boolean(fleet) && !fleet.database_error;
  return facts("card facts", [
    [knowsFleet ? "The fleet's boxes" : "Boxes", counts(status.boxes) || muted("none")],
    ["The fleet's hosts", knowsFleet && counts(fleet.hosts)],
    ["Under way", progress.length > 0 && progress.join("; ")],
    ["Accelerator", status.accelerator],
    ["Volumes", status.volumes],
    ["SSH port", status.ssh_port],
    ["Version", status.version],
  ]);
}
