// Logs in, then shows the page that the address names.

import { notify } from "./base/actions.js";
import { hasKey, logIn, login } from "./base/api.js";
import { showBar } from "./frame/bar.js";
import { boxPage } from "./box/box.js";
import { boxesPage } from "./list/boxes.js";
import { learnIdentity } from "./base/identity.js";
import { loginPage } from "./frame/login.js";
import { servicePage } from "./service/service.js";
import { closeTerminals } from "./box/terminal.js";

const main = document.querySelector("main");
let page = new AbortController();
let isLoggedIn = false;

async function start() {
  const code = location.hash.match(/^#code=(.*)/)?.[1];
  let problem = "";
  if (code !== undefined) {
    history.replaceState(null, "", "/");
    await logIn({ code }).catch((error) => (problem = error.message));
  }
  try {
    if (!hasKey()) return askToLogIn(problem);
    await learnIdentity();
  } catch (error) {
    return askToLogIn(problem || error.message);
  }
  if (problem) notify(problem, true);
  isLoggedIn = true;
  route();
}

function route() {
  const [, section, name, tab] = location.hash.split("?")[0].split("/");
  const wasInTabs = document.activeElement.closest(".tabs");
  const signal = turnPage();
  showBar(section === "service" ? "service" : "boxes", signal);
  if (section === "service") servicePage(main, signal, name);
  else if (section === "boxes" && name) boxPage(main, signal, name.toLowerCase(), tab);
  else boxesPage(main, signal);
  ((wasInTabs && main.querySelector(".tabs [aria-current]")) || main).focus({ preventScroll: true });
}

function askToLogIn(problem) {
  isLoggedIn = false;
  closeTerminals();
  document.querySelector("#notices").replaceChildren();
  showBar(null, turnPage());
  loginPage(main, problem, start);
}

function turnPage() {
  page.abort();
  page = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  main.replaceChildren();
  return page.signal;
}

login.addEventListener("ended", ({ detail }) => isLoggedIn && askToLogIn(detail));
addEventListener("hashchange", () => (location.hash.startsWith("#code=") ? start() : isLoggedIn && route()));
start();
