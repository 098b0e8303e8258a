// The files tab. Reading a box's files wakes it, so nothing is read until it is asked for, and nothing is polled.

import { action } from "../base/actions.js";
import { get } from "../base/api.js";
import { el, muted, show } from "../base/dom.js";
import { localTime, size } from "../base/format.js";
import { choice, field, form } from "../base/forms.js";
import { may } from "../base/identity.js";
import { checkpointChoices } from "./diff.js";
import { Disk, parentOf } from "./disk.js";
import { downloadEntry, makeFolder, removeEntry, renameEntry, uploadFiles } from "./filing.js";
import { header, listing, note, rowAction } from "./parts.js";
import { openFile } from "./viewer.js";

const HEADINGS = ["Name", "Size", "Changed", "Owner", "Mode"];
const NOW = ["", "Now"];
const WAKES = "Browsing wakes the box. A checkpoint's files are read without waking it, but more slowly.";

export function filesTab(panel, page) {
  const [source, place] = [choice("As of", "checkpoint", [NOW]), field("Folder", "path", { value: "~" })];
  const folder = el("div", { class: "part files" });
  const fields = el("div", { class: "columns" }, place, source, field("As user", "user", { placeholder: "default" }));
  const browse = ({ path = "~", ...how }) => open(new Disk(page, how), path);
  const browser = form(fields, el("button", { type: "submit", class: "primary" }, "Browse"), browse);
  panel.append(el("div", { class: "browser" }, browser), note(WAKES), folder);

  page.watch(async () => {
    const history = await get(`${page.path}/checkpoints`, page.signal);
    const option = ([value, text]) => el("option", { value, "data-key": value }, text);
    show(source.control, [NOW, ...checkpointChoices(history)].map(option));
  });

  let latest = 0;

  async function open(disk, path, { earlier = [], after } = {}) {
    const [turn, typed] = [++latest, place.control.value];
    const found = await disk.list(path, after);
    if (turn !== latest) return; // Another folder has been asked for since.
    if (place.control.value === typed) place.control.value = found.folder.path;
    draw(disk, found.folder.path, [...earlier, ...found.entries], found.next);
  }

  function draw(disk, path, entries, next) {
    const mayWrite = may("use") && !disk.checkpoint;
    const again = () => open(disk, path);
    // A dialog that was only cancelled is no reason to wake the box.
    const changing = (work) => async () => (await work()) && again();
    const enter = async (entry) => {
      const target = entry.kind === "link" ? await disk.stat(entry.path) : entry;
      return target.is_folder ? open(disk, entry.path) : openFile(disk, entry.path, mayWrite && again);
    };

    function row(entry) {
      const { name, kind } = entry;
      // A name that is not UTF-8 comes with other bytes than its own, and could stand for another file.
      const isUsable = !name.includes("\ufffd");
      const label = kind === "folder" ? `${name}/` : name;
      const isReadable = isUsable && kind !== "other";
      return {
        key: name,
        name: [
          isReadable ? action(label, () => enter(entry), { class: "link" }) : label,
          entry.target !== null && muted(` → ${entry.target}`),
        ],
        cells: [kind === "file" ? size(entry.size) : null, localTime(entry.modified_at), entry.owner, entry.mode],
        buttons: isUsable && [
          isReadable && rowAction("Download", name, () => downloadEntry(disk, entry)),
          mayWrite && rowAction("Rename", name, changing(() => renameEntry(disk, entry))),
          mayWrite && rowAction("Delete", name, changing(() => removeEntry(disk, entry))),
        ],
      };
    }

    const foldersFirst = entries.toSorted((one, other) => other.is_folder - one.is_folder);
    show(
      folder,
      header(
        disk.checkpoint ? `${path} at ${disk.checkpoint}` : path,
        path !== "/" && action("Up", () => open(disk, parentOf(path))),
        mayWrite && action("New folder", changing(() => makeFolder(disk, path))),
        mayWrite && action("Upload", () => uploadFiles(disk, path, again)),
      ),
      listing("Files", HEADINGS, foldersFirst.map(row), "This folder is empty."),
      next && el("p", {}, action("Show more", () => open(disk, path, { earlier: entries, after: next }))),
    );
  }
}
