// Uploads, downloads, makes, renames and deletes a box's files.

import { del, download, post, upload } from "../base/api.js";
import { el, printable, show } from "../base/dom.js";
import { counted, size } from "../base/format.js";
import { ask, checkbox, field } from "../base/forms.js";
import { parentOf, within } from "./disk.js";

// A download passes through the page's memory, so a large one is asked about, and can be stopped.
const LARGE = 32 << 20;

export async function downloadEntry(disk, { name, path }) {
  const { is_folder: isFolder, size: bytes } = await disk.stat(path);
  const filename = printable(isFolder ? `${name}.tar` : name);
  const fetchIt = (_, signal) => download(disk.route(isFolder ? "folders" : "files", { path }), filename, signal);
  if (!isFolder && bytes < LARGE) return fetchIt();
  const what = isFolder ? "It comes as a tar archive." : `It is ${size(bytes)}.`;
  const content = el("p", {}, `${what} The browser holds it all before it saves it, so use box cp for gigabytes.`);
  await ask({ title: `Download ${name}?`, content, verb: "Download", canStop: true, submit: fetchIt });
}

// `onChange` is called if any file arrived, even if a later one did not.
export async function uploadFiles(disk, folder, onChange) {
  const [chosen, progress] = [field("Files", "files", { type: "file", multiple: true, required: true }), el("p")];
  const arrived = new Set();

  async function submit({ replace }, signal) {
    const files = [...chosen.control.files].filter((file) => !arrived.has(file));
    for (const { name } of replace ? [] : files) {
      if (await disk.has(within(folder, name), signal)) throw new Error(`${name} is there already.`);
    }
    for (const file of files) {
      show(progress, `Sending ${file.name} (${size(file.size)})…`);
      await upload(disk.route("files", { path: within(folder, file.name) }), file, signal).finally(() => show(progress));
      arrived.add(file);
    }
  }

  const content = [chosen, checkbox("Replace any that have the same name", "replace"), progress];
  const done = () => `Uploaded ${counted(arrived.size, "file")}.`;
  await ask({ title: `Upload to ${folder}`, content, verb: "Upload", canStop: true, submit, done });
  if (arrived.size) await onChange();
}

export function makeFolder(disk, folder) {
  return ask({
    title: `New folder in ${folder}`,
    content: field("Name", "name", { required: true }),
    verb: "Create",
    submit: ({ name = "" }) => post(disk.route("folders", { path: within(folder, name) })),
  });
}

export function renameEntry(disk, { name, path }) {
  async function submit({ to = "" }) {
    await post(disk.movePath, { from: path, to: to.startsWith("/") ? to : within(parentOf(path), to), user: disk.user });
    return true;
  }

  const content = field("New name", "to", { value: name, required: true, help: "A path moves it." });
  return ask({ title: `Rename ${name}`, content, verb: "Rename", submit });
}

export function removeEntry(disk, { name, path, kind }) {
  const isFolder = kind === "folder";
  return ask({
    title: `Delete ${name}?`,
    content: el("p", {}, el("code", {}, path), isFolder ? " is deleted with all that it holds." : " is deleted."),
    verb: "Delete",
    isDangerous: true,
    submit: () => del(disk.route("files", { path, recursive: isFolder })).then(() => true),
  });
}
