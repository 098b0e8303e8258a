// The dialog that follows a guest service's output. Following does not keep the box awake, but starting to wakes it.

import { action } from "../base/actions.js";
import { request } from "../base/api.js";
import { el, show } from "../base/dom.js";
import { openDialog } from "../base/forms.js";
import { legible, pieces, textView } from "./text.js";

const LINES = 1000;
const MOST_KEPT = 200_000;
const DRAW_MS = 100;

export function openLog(page, name, path) {
  const closed = new AbortController();
  const [view, state, buttons] = [textView("Log"), el("p", { role: "status" }), el("div", { class: "buttons" })];
  const dialog = openDialog(`Log of ${name}`, [state, view, buttons], "wide");
  dialog.addEventListener("close", () => closed.abort());

  function say(text, offer) {
    show(state, text);
    show(buttons, offer && action(offer, follow), action("Close", () => dialog.close()));
  }

  async function follow() {
    say("Reading…");
    try {
      const answer = await request("GET", `${path}/logs?lines=${LINES}&follow=true`, undefined, closed.signal);
      say(`The last ${LINES.toLocaleString("en")} lines, and new ones as they come. The box can sleep meanwhile.`);
      await pour(answer, view).catch(() => {});
      say("The log is no longer being followed. Reading it again wakes the box.", "Read again");
    } catch (error) {
      say(error.message, "Read again");
    }
  }

  if (page.box.state === "running") follow();
  else say(`The log is inside the box, which is ${page.box.state}.`, "Wake it and read");
}

// It draws only now and then, since a program can write faster than a page can show.
async function pour(answer, view) {
  const decoder = new TextDecoder();
  let text = "";
  let timer = null;

  function draw() {
    const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 8;
    view.textContent = legible(text);
    if (isAtEnd) view.scrollTop = view.scrollHeight;
    timer = null;
  }

  draw();
  for await (const piece of pieces(answer)) {
    text = (text + decoder.decode(piece, { stream: true })).slice(-MOST_KEPT);
    timer ??= setTimeout(draw, DRAW_MS);
  }
}
