// The dialogs that recover from the bucket and look after it.

import { post, put } from "../base/api.js";
import { counted, size } from "../base/format.js";
import { ask, checkbox, field, password } from "../base/forms.js";
import { note } from "./fields.js";
import { askAndWatch, report } from "./work.js";

// With no `box`, it is for all.
export async function recover(box) {
  const recovered = await askAndWatch({
    title: box ? `Recover ${box.name}` : "Recover all boxes",
    content: [
      box
        ? field("As a copy named", "as", { help: "Leave it empty for the box itself. A copy claims nothing." })
        : note("It brings back the boxes that this service lacks, but not deleted ones."),
      checkbox("Take over from another host", "takeOver", {
        help: "Only if that host is gone. If it is alive, it stops its own copy.",
      }),
      checkbox("Download now", "fetch", { help: "Otherwise a box is fetched when it is first used." }),
    ],
    verb: "Recover",
    submit: ({ as, takeOver, fetch }) =>
      post("/v1/recover", { name: box?.id, as, take_over: Boolean(takeOver), fetch: Boolean(fetch) }),
  });
  if (recovered) report("The recovery has ended", recoveries(recovered), recovered.problems);
  return recovered;
}

export async function verify() {
  const verified = await askAndWatch({
    title: "Verify the bucket",
    content: [
      note("It checks that every checkpoint is whole, and stores again what is damaged, if this host has it."),
      checkbox("Download every chunk, and check its content too", "readData"),
      checkbox("Adopt this bucket", "adopt", { help: "Only if the last one is lost, to go on with this one." }),
    ],
    verb: "Verify",
    submit: ({ readData, adopt }) => post("/v1/verify", { read_data: Boolean(readData), adopt: Boolean(adopt) }),
  });
  if (!verified) return;
  const { checkpoints, chunks, mended, damaged } = verified;
  const checked = `Checked ${counted(checkpoints, "checkpoint")} and ${counted(chunks, "chunk")}.`;
  const title = damaged.length ? "The bucket is damaged" : "The bucket is whole";
  report(title, [checked, ...mended.map((name) => `Mended ${name}.`)], damaged);
}

export function prune() {
  return askAndWatch({
    title: "Prune the bucket?",
    content: note("It erases what no checkpoint needs, and the boxes that were deleted over 7 days ago."),
    verb: "Prune",
    isDangerous: true,
    submit: () => post("/v1/prune"),
    done: (pruned) => `Pruned ${size(pruned.size)} in ${counted(pruned.objects, "object")}. ${pruned.notice ?? ""}`,
  });
}

export async function changePassphrase() {
  async function submit({ passphrase = "", again = "" }) {
    if (passphrase !== again) throw new Error("The two passphrases differ.");
    await put("/v1/passphrase", { passphrase });
    return true;
  }

  const isChanged = await ask({
    title: "Change the passphrase",
    content: [
      note("Keep it somewhere safe. Without it, nothing in the bucket can be read."),
      password("New passphrase", "passphrase", { required: true }),
      password("Once more", "again", { required: true }),
    ],
    verb: "Change",
    isDangerous: true,
    submit,
  });
  const next = "Now set BOX_PASSPHRASE to it on every host of this bucket. No service starts with the old one.";
  if (isChanged) report("Changed the passphrase", [next]);
}

function recoveries({ boxes, images, keys, tokens, ssh_host_key: hasHostKey, notes, problems }) {
  const lines = [
    ...boxes.map(({ name, notice }) => `Recovered ${name}. ${notice ?? ""}`),
    ...images.map((name) => `Recovered the image ${name}.`),
    keys > 0 && `Recovered ${counted(keys, "SSH key")}.`,
    tokens > 0 && `Recovered ${counted(tokens, "token")}.`,
    hasHostKey && "Recovered the SSH host key.",
  ].filter(Boolean);
  const nothing = problems.length ? "Nothing was recovered." : "The bucket holds no box that this service lacks.";
  return [...(lines.length ? lines : [nothing]), ...notes];
}
