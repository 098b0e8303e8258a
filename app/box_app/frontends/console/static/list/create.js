// The dialog that makes a box.

import { get, post } from "../base/api.js";
import { el, show } from "../base/dom.js";
import { ask, choice, field } from "../base/forms.js";
import { poll } from "../base/poll.js";

const NETWORKS = {
  "": undefined,
  mirrors: { mode: "list", allow: ["mirrors"] },
  off: { mode: "off" },
};

export async function createBox() {
  const progress = el("p", { class: "muted", role: "status" });
  const optional = { placeholder: "default" };
  const content = [
    field("Name", "name", { required: true }),
    el(
      "div",
      { class: "columns" },
      field("Memory", "memory", { placeholder: "such as 4G" }),
      field("CPUs", "cpus", { type: "number", min: 1, ...optional }),
      field("Disk", "disk", { placeholder: "such as 100G" }),
      field("Sleeps after", "idle", { placeholder: "2m, or never" }),
      field("Image", "image", optional),
      choice("Network", "network", [["", "Open"], ["mirrors", "Mirrors only"], ["off", "Off"]]),
    ),
    progress,
  ];

  async function submit({ name = "", cpus, network = "", ...rest }) {
    // The first box waits minutes for its image.
    const creating = new AbortController();
    poll(creating.signal, async () => show(progress, (await get("/v1/progress", creating.signal)).join("; ")));
    try {
      return await post("/v1/boxes", { name, cpus: cpus && Number(cpus), network: NETWORKS[network], ...rest });
    } finally {
      creating.abort();
      show(progress);
    }
  }

  const box = await ask({ title: "New box", content, verb: "Create", submit });
  if (box) location.hash = `#/boxes/${box.name}`;
}
