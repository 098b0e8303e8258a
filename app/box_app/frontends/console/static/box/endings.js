// Asks a box's audit trail what ended its processes. That never wakes the box.

import { boxPath, get } from "../base/api.js";
import { localTime } from "../base/format.js";

const KINDS = "restored,stopped,crashed,started";

export async function lastEvent(name) {
  return (await get(`${boxPath(name)}/events?kind=${KINDS}&limit=1`)).next;
}

// Gives null if nothing has ended them since the event `after`. If it is not final, a restore may yet explain it.
export async function whyEnded(name, after, signal) {
  const { events } = await get(`${boxPath(name)}/events?kind=${KINDS}&after=${after}&limit=100`, signal);
  const event = events.findLast(({ kind }) => kind === "restored") ?? events[0];
  if (!event) return null;
  const who = event.by ? ` by ${event.by}` : "";
  const text = `This shell has ended. The box ${deed(event)}${who} at ${localTime(event.at)}.`;
  if (event.kind !== "restored") return { text, isFinal: false };
  return { text: `${text} The disk as it was before is the checkpoint ${event.details.undo}.`, isFinal: true };
}

function deed({ kind, details }) {
  if (kind === "restored") return `was restored to ${details.checkpoint}`;
  if (kind === "crashed") return "crashed";
  if (kind === "started") return "was started from its disk";
  return details.why === "restart" ? "was restarted" : "was stopped";
}
