// Shows a file as text, and edits a small one. Nothing in a file is ever rendered.

import { action } from "../base/actions.js";
import { request, upload } from "../base/api.js";
import { el } from "../base/dom.js";
import { size } from "../base/format.js";
import { ask, openDialog, textarea } from "../base/forms.js";
import { legible, pieces, textView } from "./text.js";

const MOST_SHOWN = 256 * 1024;

// Without `onSaved`, the file cannot be edited.
export async function openFile(disk, path, onSaved) {
  const { text, isWhole } = await readStart(disk, path);
  const view = textView("Content");
  view.textContent = legible(text ?? "");
  const obstacle = whyNotEditable(text, isWhole);

  async function edit() {
    dialog.close();
    if (await editFile(disk, path, text)) await onSaved();
  }

  const buttons = [action("Close", () => dialog.close()), onSaved && !obstacle && action("Edit", edit)];
  const content = [obstacle && el("p", { class: "warning" }, obstacle), text !== null && view];
  const dialog = openDialog(path, [content, el("div", { class: "buttons" }, buttons)], "wide");
}

// A file's size says nothing of how much will come. The text is null if the file is not UTF-8.
async function readStart(disk, path) {
  const parts = [];
  let length = 0;
  for await (const piece of pieces(await request("GET", disk.route("files", { path })))) {
    parts.push(piece);
    if ((length += piece.length) > MOST_SHOWN) break;
  }
  const isWhole = length <= MOST_SHOWN;
  const bytes = await new Blob(parts).slice(0, MOST_SHOWN).arrayBuffer();
  try {
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes, { stream: !isWhole });
    return { text: text.includes("\0") ? null : text, isWhole };
  } catch {
    return { text: null, isWhole };
  }
}

// A text field would hide control characters, and give all lines one kind of ending.
function whyNotEditable(text, isWhole) {
  if (text === null) return "This is not text. Download it instead.";
  if (!isWhole) return `This is only the first ${size(MOST_SHOWN)}. Download it for the rest.`;
  const isPlain = withEndingsOf(text, legible(text)) === text;
  return isPlain ? null : "It has control characters or mixed line endings, so it cannot be edited here.";
}

const withEndingsOf = (original, text) => (original.includes("\r\n") ? text.replaceAll("\n", "\r\n") : text);

function editFile(disk, path, original) {
  let known = original;

  async function submit({ text = "" }) {
    const { text: present } = await readStart(disk, path).catch((error) =>
      error.status === 404 ? { text: null } : Promise.reject(error),
    );
    if (present !== known) {
      known = present;
      throw new Error("The file has changed in the box since you opened it. Save again to replace that with yours.");
    }
    return upload(disk.route("files", { path }), withEndingsOf(original, text));
  }

  const content = textarea("Content", "text", { value: original, rows: 18, wrap: "off" });
  const done = () => `Saved ${path}.`;
  const answer = ask({ title: `Edit ${path}`, content, verb: "Save", style: "wide", submit, done });
  // One slip of a finger must not lose the edits.
  content.closest("dialog").addEventListener("cancel", (event) => {
    if (content.control.value !== legible(original)) event.preventDefault();
  });
  return answer;
}
