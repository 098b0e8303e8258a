// Dialogs for work that takes long, and for what came of it.

import { get } from "../base/api.js";
import { el, show } from "../base/dom.js";
import { ask, openDialog } from "../base/forms.js";
import { poll } from "../base/poll.js";

// As `ask`, but it shows what the service is doing meanwhile, and the output that comes with a failure.
// `meanwhile(values)` is what to say while the service says nothing.
export function askAndWatch({ content, submit, meanwhile, ...rest }) {
  const doing = el("p", { class: "muted long", role: "status" });
  const output = el("div");

  async function watched(values, signal) {
    const watching = new AbortController();
    show(output);
    poll(watching.signal, async () => {
      const lines = await get("/v1/progress", watching.signal);
      show(doing, lines.join("; ") || meanwhile?.(values));
    });
    try {
      return await submit(values, signal);
    } catch (error) {
      const [summary, ...lines] = error.message.split("\n");
      if (!lines.length) throw error;
      // With the dialog closed, only a notice is left to say why.
      if (!output.isConnected) throw new Error(`${summary} ${lines.at(-1)}`);
      show(output, el("samp", { class: "printed", tabindex: 0 }, lines.map((line) => el("span", {}, line))));
      output.firstChild.scrollTop = output.firstChild.scrollHeight;
      throw new Error(summary.replace(/:$/, "."));
    } finally {
      watching.abort();
      show(doing);
    }
  }

  return ask({ ...rest, content: [content, doing, output], submit: watched });
}

// Stays until it is closed, unlike a notice. `problems` are the service's, each with a name and a message.
export function report(title, lines, problems = []) {
  const problem = ({ name, message }) => el("li", { class: "problem" }, `${name}: ${message}`);
  const dialog = openDialog(title, [
    el("ul", { class: "items" }, lines.filter(Boolean).map((line) => el("li", {}, line)), problems.map(problem)),
    el("div", { class: "buttons" }, el("button", { type: "button", onclick: () => dialog.close() }, "Close")),
  ]);
}
