// The audit trail tab, newest first.

import { el } from "../base/dom.js";
import { eventsPanel } from "./events.js";
import { refusalsPanel } from "./refusals.js";

const FILTERS = [
  ["", "Everything"],
  ["command,exited,attach,signal,transfer", "Commands and transfers"],
  ["process,out_of_memory", "Processes"],
  ["connection,refused,secret_used,forward,visit,policy,secret", "Network"],
  ["refused,denied", "Refusals"],
  ["started,woke,slept,stopped,crashed,archived,unarchived,hold", "Sleeps and wakes"],
  ["created,checkpoint,restored,forked,forgotten,recovered,displaced", "History"],
  ["login,settings,service,schedule", "Logins and settings"],
];

export function trailTab(panel, page) {
  const refusals = el("div");
  panel.append(refusals);
  refusalsPanel(refusals, page);
  const command = `box events ${page.box.name}`;
  eventsPanel(panel, page.signal, `${page.path}/events`, FILTERS, { command, watch: page.watch });
}
