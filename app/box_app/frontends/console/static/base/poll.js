// Keeps a page fresh while it is in view, and says so when it cannot.

import { show } from "./dom.js";

const INTERVAL_MS = 2000;
const troubles = new Map();

// Runs `work` until `signal` aborts, never twice at once. Returns a function that runs it again now.
export function poll(signal, work) {
  let timer;
  let latest = Promise.resolve();

  async function run() {
    clearTimeout(timer);
    if (signal.aborted || document.hidden) return;
    try {
      await work();
      report(work, null);
    } catch (error) {
      if (!signal.aborted) report(work, error.message);
    }
    timer = setTimeout(refresh, INTERVAL_MS);
  }

  const refresh = () => (latest = latest.then(run));
  document.addEventListener("visibilitychange", refresh, { signal });
  signal.addEventListener("abort", () => report(work, null));
  refresh();
  return refresh;
}

function report(work, message) {
  if (message) troubles.set(work, message);
  else troubles.delete(work);
  const banner = document.querySelector("#trouble");
  banner.hidden = troubles.size === 0;
  show(banner, [...new Set(troubles.values())].join(" "));
}
