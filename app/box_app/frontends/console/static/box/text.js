// Shows text of many lines that comes from a box.

import { el, printable } from "../base/dom.js";

export const textView = (label) => el("pre", { class: "text-view", tabindex: 0, role: "region", "aria-label": label });

// Of the control characters, only line breaks and tabs keep their meaning.
export const legible = (text) => text.replaceAll("\r\n", "\n").replace(/[^\n\t]+/g, printable);

// Gives the pieces of an answer as they come.
export async function* pieces(answer) {
  const reader = answer.body.getReader();
  try {
    for (let piece = await reader.read(); !piece.done; piece = await reader.read()) yield piece.value;
  } finally {
    reader.cancel().catch(() => {});
  }
}
