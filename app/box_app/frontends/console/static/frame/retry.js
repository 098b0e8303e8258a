// The page that stands in while the service cannot say who is logged in.

import { action } from "../base/actions.js";
import { el, empty } from "../base/dom.js";

const PAUSE_MS = 2000;

export function retryPage(main, signal, problem, retry) {
  document.title = "Box";
  const why = el("span", { class: "problem", role: "alert" }, problem);
  main.append(empty(why, "The console will try again by itself.", action("Try now", retry)));
  const timer = setTimeout(retry, PAUSE_MS);
  signal.addEventListener("abort", () => clearTimeout(timer));
}
