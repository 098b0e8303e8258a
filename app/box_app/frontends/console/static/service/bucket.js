// The tab of what the bucket holds, whichever host it belongs to.

import { action } from "../base/actions.js";
import { get } from "../base/api.js";
import { NO_BACKUP } from "../base/backup.js";
import { badge, el, facts, muted, show } from "../base/dom.js";
import { ago } from "../base/format.js";
import { changePassphrase, prune, recover, verify } from "./bucket_care.js";
import { long, storedName } from "./cells.js";
import { listing, readOnce, rowAction } from "./listing.js";

const COLUMNS = [
  ["Name", storedName],
  ["Host", (box) => long(box.host)],
  ["State", (box) => badge(box.state, box.state === "deleted" ? "warn" : "")],
  ["Checkpoints", (box) => box.checkpoints],
  ["Newest disk", (box) => (box.last_checkpoint_at ? ago(box.last_checkpoint_at) : muted("none"))],
];

export function bucketTab(panel, signal) {
  const summary = el("div", { class: "part" });
  const thenRead = (work) => async () => (await work()) && read();
  panel.append(summary);
  const list = listing(panel, {
    label: "Boxes in the bucket",
    about: "What a recovery would find.",
    tools: [
      action("Refresh", () => read()),
      action("Recover all", thenRead(recover)),
      action("Verify", verify),
      action("Prune", thenRead(prune)),
    ],
    columns: COLUMNS,
    buttons: (box) => rowAction("Recover", box.name, thenRead(() => recover(box))),
    key: (box) => box.id,
    words: (box) => [box.name, box.id, box.host, box.state, ...box.labels].join(" "),
    none: "The bucket holds no boxes.",
  });
  const read = readOnce(list, signal, async () => {
    const [contents, status] = await Promise.all([get("/v1/bucket", signal), get("/v1/status", signal)]);
    show(summary, describe(contents, status));
    return contents.boxes;
  });
}

function describe({ boxes, images, problems }, status) {
  const passphrase = () => action("Change the passphrase", changePassphrase, { class: "beside" });
  return [
    !status.bucket_is_backup && el("p", { class: "warning" }, NO_BACKUP),
    problems.map(({ name, message }) => el("p", { class: "warning" }, `${name}: ${message}`)),
    facts("card facts", [
      ["Bucket", el("code", {}, status.bucket)],
      ["Encrypted", status.bucket_is_encrypted ? ["yes", passphrase()] : "no"],
      ["Boxes", boxes.length],
      ["Images", images.join(", ") || muted("none")],
    ]),
  ];
}
