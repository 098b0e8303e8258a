// The tab of the service's own audit trail.

import { eventsPanel } from "../box/events.js";

const KINDS = [
  ["", "Everything"],
  ["token,key", "Tokens and keys"],
  ["login,login_failed", "Log-ins"],
  ["login_failed,denied", "Refusals"],
  ["created,renamed,deleted,recovered", "Boxes"],
  ["image", "Images"],
  ["secret", "Secrets"],
  ["recovered,pruned,verified,passphrase", "The bucket"],
  ["host", "Hosts"],
];

export function trailTab(panel, signal) {
  eventsPanel(panel, signal, "/v1/events", KINDS, { command: "box events" });
}
