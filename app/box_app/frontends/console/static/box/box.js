// One box: its summary, above the tab that the address names.

import { boxPath, get } from "../base/api.js";
import { el, show } from "../base/dom.js";
import { may } from "../base/identity.js";
import { poll } from "../base/poll.js";
import { loadStatus, status } from "../base/status.js";
import { checkpointsTab } from "./checkpoints.js";
import { filesTab } from "./files.js";
import { goneNotice } from "./gone.js";
import { networkTab } from "./network.js";
import { secretsTab } from "./secrets.js";
import { servicesTab } from "./services.js";
import { settingsTab } from "./settings.js";
import { summary } from "./summary.js";
import { closeTerminal, terminalTab } from "./terminal.js";
import { trailTab } from "./trail.js";
import { loadListed } from "./usage.js";
import { wakesTab } from "./wakes.js";

const TABS = [
  { id: "terminal", title: "Terminal", needs: "use", open: terminalTab },
  { id: "checkpoints", title: "Checkpoints", needs: "read", open: checkpointsTab },
  { id: "files", title: "Files", needs: "read", open: filesTab },
  { id: "services", title: "Services", needs: "read", open: servicesTab },
  { id: "wakes", title: "Wakes", needs: "read", open: wakesTab },
  { id: "network", title: "Network", needs: "read", open: networkTab },
  { id: "secrets", title: "Secrets", needs: "read", open: secretsTab },
  { id: "settings", title: "Settings", needs: "read", open: settingsTab },
  { id: "trail", title: "Audit trail", needs: "read", open: trailTab },
];

const isAbsence = (error) => [403, 404].includes(error.status);
const keepAbsence = (error) => (isAbsence(error) ? error : Promise.reject(error));

export function boxPage(main, pageSignal, name, tabId) {
  const tabs = TABS.filter((each) => may(each.needs));
  const tab = tabs.find((each) => each.id === tabId) ?? tabs[0];
  const link = (each) =>
    el("a", { href: `#/boxes/${name}/${each.id}`, "aria-current": each === tab && "page" }, each.title);
  const [top, panel] = [el("div", { class: "summary" }), el("section", { "aria-label": tab.title })];
  document.title = `${name} · Box`;
  main.append(top, el("nav", { class: "tabs", "aria-label": "Views" }, tabs.map(link)), panel);

  const gone = new AbortController();
  const signal = AbortSignal.any([pageSignal, gone.signal]);
  // What a tab gets. `box` is always the latest, and `onBox` is called with each.
  const page = { box: null, path: boxPath(name), signal, refresh: poll(signal, look), watch, onBox: () => {} };

  async function look() {
    if (!status) await loadStatus(signal);
    const found = await load(name, page.box, signal).catch(keepAbsence);
    if (found instanceof Error) return leave({ isForbidden: found.status === 403 });
    if (page.box && page.box.id !== found.id) return leave({ successor: found });
    const isFirst = !page.box;
    page.box = found;
    show(top, summary(found, page.refresh));
    if (isFirst) tab.open(panel, page);
    page.onBox(found);
  }

  // As `poll`. If a tab is the first to miss the box, the page's notice is all that is said.
  function watch(work) {
    return poll(signal, () =>
      work().catch(async (error) => {
        if (isAbsence(error)) await page.refresh();
        throw error;
      }),
    );
  }

  async function leave(how) {
    gone.abort();
    if (page.box) closeTerminal(page.box.id);
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    main.replaceChildren();
    const notice = await goneNotice({ name, last: page.box, ...how }, pageSignal);
    if (!pageSignal.aborted) main.replaceChildren(notice);
  }
}

// The box's own route looks inside it, and so many looks would make every short job count as being busy. The list does
// not. But a fleet's list can lag, so only that route can say that the box is missing.
async function load(name, known, signal) {
  const listed = await loadListed(name, signal);
  return listed && (!known || listed.id === known.id) ? listed : get(boxPath(name), signal);
}
