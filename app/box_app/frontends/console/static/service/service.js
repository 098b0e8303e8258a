// The service's page: the tab that the address names, among those that the caller has a right to.

import { el, empty } from "../base/dom.js";
import { isOperator } from "../base/identity.js";
import { bucketTab } from "./bucket.js";
import { deletedTab } from "./deleted.js";
import { hostsTab } from "./hosts.js";
import { imagesTab } from "./images.js";
import { keysTab } from "./keys.js";
import { overviewTab } from "./overview.js";
import { secretsTab } from "./secrets.js";
import { tokensTab } from "./tokens.js";
import { trailTab } from "./trail.js";

const TABS = [
  { id: "overview", title: "Overview", open: overviewTab },
  { id: "hosts", title: "Hosts", open: hostsTab, isAllowed: isOperator },
  { id: "images", title: "Images", open: imagesTab },
  { id: "tokens", title: "Tokens", open: tokensTab },
  { id: "keys", title: "Keys", open: keysTab },
  { id: "secrets", title: "Secrets", open: secretsTab },
  { id: "deleted", title: "Deleted", open: deletedTab },
  { id: "bucket", title: "Bucket", open: bucketTab, isAllowed: isOperator },
  { id: "trail", title: "Audit trail", open: trailTab, isAllowed: isOperator },
];

export function servicePage(main, signal, tabId) {
  const tabs = TABS.filter((each) => each.isAllowed?.() ?? true);
  const tab = TABS.find((each) => each.id === tabId) ?? TABS[0];
  const link = (each) => el("a", { href: `#/service/${each.id}`, "aria-current": each === tab && "page" }, each.title);
  const panel = el("section", { class: "service", "aria-label": tab.title });
  document.title = `${tab === TABS[0] ? "Service" : tab.title} · Box`;
  main.append(
    el("div", { class: "heading" }, el("h1", {}, "Service")),
    el("nav", { class: "tabs", "aria-label": "Views" }, tabs.map(link)),
    panel,
  );
  if (tabs.includes(tab)) tab.open(panel, signal);
  else panel.append(empty(`Your token has no right to the page ${tab.title}.`));
}
