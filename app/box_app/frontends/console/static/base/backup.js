// How safe boxes are from the loss of their host. Green is only for writes that a real backup has.

import { badge, el } from "./dom.js";
import { age, counted } from "./format.js";
import { status } from "./status.js";

export const NO_BACKUP = "The bucket is on the same disk as the boxes, so it is no backup. Set BOX_BUCKET to another.";
// A box that is being written to is always a little behind.
const USUAL_SECONDS = 300;

// For one box, from its `behind_seconds`. The status must have been loaded.
export function backup(behindSeconds) {
  if (status && !status.bucket_is_backup) return explained("no backup", "warn", NO_BACKUP);
  if (!status || typeof behindSeconds !== "number") {
    return explained("unknown", "", "It is not known whether the bucket has all of its writes.");
  }
  if (behindSeconds === 0) return explained("backed up", "good", "The bucket has every write to its disk.");
  const lag = lagOf(behindSeconds);
  return explained(`${lag} behind`, toneOf(behindSeconds), `The bucket lacks writes that are up to ${lag} old.`);
}

// For all the caller's boxes on the host that answers.
export function backlog(status) {
  const { upload_backlog: waiting, last_upload_error: error, boxes_behind: behind, behind_seconds: worst } = status;
  if (waiting) return badge(`${counted(waiting, "checkpoint")} to upload`, error ? "bad" : "warn");
  if (error) return badge("The bucket is failing", "bad");
  if (!status.bucket_is_backup) return explained("No backup: same disk", "warn", NO_BACKUP);
  if (behind) return badge(`${counted(behind, "box", "boxes")} up to ${lagOf(worst)} behind`, toneOf(worst));
  // It knows nothing of the boxes on a fleet's other hosts.
  return badge(status.fleet ? `All backed up on ${status.host}` : "All backed up", "good");
}

const lagOf = (seconds) => age(Math.max(seconds, 1));
const toneOf = (seconds) => (seconds > USUAL_SECONDS ? "bad" : "warn");
const explained = (text, tone, title) => el("span", { title }, badge(text, tone));
