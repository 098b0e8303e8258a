// The bar above every page.

import { action } from "../base/actions.js";
import { logOut } from "../base/api.js";
import { backlog } from "../base/backup.js";
import { badge, el, show } from "../base/dom.js";
import { identity, learnIdentity } from "../base/identity.js";
import { poll } from "../base/poll.js";
import { loadStatus, status } from "../base/status.js";
import { toggleTheme } from "../base/theme.js";

const bar = document.querySelector("#bar");

// With no `section`, nobody is logged in. `onIdentity` is called whenever the identity has been learnt afresh.
export function showBar(section, signal, onIdentity) {
  const brand = el("span", { class: "brand" }, el("img", { src: "/console/icon.svg", alt: "" }), "Box");
  const themes = () => action("Theme", toggleTheme, { class: "quiet", title: "Switch between light and dark" });
  if (!section) return show(bar, brand, el("nav"), themes());

  const link = (name, href, text) => el("a", { href, "aria-current": name === section && "page" }, text);
  const draw = (known) =>
    show(
      bar,
      brand,
      el("nav", {}, link("boxes", "#/", "Boxes"), link("service", "#/service", "Service")),
      el("div", { class: "standing" }, known && health(known), user()),
      themes(),
      action("Log out", logOut, { class: "quiet" }),
    );
  draw(status);
  poll(signal, async () => {
    try {
      await Promise.all([loadStatus(signal), learnIdentity(signal)]);
    } catch (error) {
      if (!signal.aborted) draw(null); // What was last heard of the backup may no longer be true.
      throw error;
    }
    if (signal.aborted) return;
    draw(status);
    onIdentity();
  });
}

function health(known) {
  const link = (content) => el("a", { href: "#/service", class: "backlog" }, content);
  return [known.fleet?.database_error && link(badge("The database is down", "bad")), link(backlog(known))];
}

function user() {
  const text = `${identity.token} (${identity.role})`;
  return el("span", { class: "muted user", title: text }, text);
}
