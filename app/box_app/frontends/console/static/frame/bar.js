// The bar above every page.

import { action } from "../base/actions.js";
import { logOut } from "../base/api.js";
import { backlog } from "../base/backup.js";
import { badge, el, muted, show } from "../base/dom.js";
import { identity } from "../base/identity.js";
import { poll } from "../base/poll.js";
import { forgetStatus, loadStatus, status } from "../base/status.js";
import { toggleTheme } from "../base/theme.js";

const bar = document.querySelector("#bar");

// With no `section`, nobody is logged in.
export function showBar(section, signal) {
  const brand = el("span", { class: "brand" }, el("img", { src: "/console/icon.svg", alt: "" }), "Box");
  const themes = action("Theme", toggleTheme, { class: "quiet", title: "Switch between light and dark" });
  if (!section) {
    forgetStatus();
    return show(bar, brand, el("nav"), themes);
  }

  const link = (name, href, text) => el("a", { href, "aria-current": name === section && "page" }, text);
  const draw = () =>
    show(
      bar,
      brand,
      el("nav", {}, link("boxes", "#/", "Boxes"), link("service", "#/service", "Service")),
      status?.fleet?.database_error &&
        el("a", { href: "#/service", class: "backlog" }, badge("The database is down", "bad")),
      status && el("a", { href: "#/service", class: "backlog" }, backlog(status)),
      muted(`${identity.token} (${identity.role})`),
      themes,
      action("Log out", logOut, { class: "quiet" }),
    );
  draw();
  poll(signal, async () => {
    await loadStatus(signal);
    draw();
  });
}

export { backlog };
