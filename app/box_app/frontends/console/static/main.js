// Logs in, then shows the page that the address names.

import { notify } from "./base/actions.js";
import { hasKey, logIn, login } from "./base/api.js";
import { identity, learnIdentity, may } from "./base/identity.js";
import { forgetStatus } from "./base/status.js";
import { boxPage } from "./box/box.js";
import { closeTerminals } from "./box/terminal.js";
import { showBar } from "./frame/bar.js";
import { loginPage } from "./frame/login.js";
import { retryPage } from "./frame/retry.js";
import { boxesPage } from "./list/boxes.js";
import { servicePage } from "./service/service.js";

const main = document.querySelector("main");
let page = new AbortController();
// The identity for which the pages are drawn, or null while there is none.
let shown = null;

async function start(code = takeCode()) {
  let problem = "";
  if (code !== null) {
    try {
      await logIn({ code });
    } catch (error) {
      // With no word from the service itself, the code may still be good.
      if (!error.code) return offerRetry(error.message, () => start(code));
      problem = error.message;
    }
  }
  if (!hasKey()) return askToLogIn(problem);
  try {
    await learnIdentity();
  } catch (error) {
    if (error.status === 401) return askToLogIn(problem || error.message);
    return offerRetry(error.message, () => start());
  }
  follow();
  if (problem) notify(problem, true);
}

function takeCode() {
  const code = location.hash.match(/^#code=(.*)/)?.[1] ?? null;
  if (code !== null) history.replaceState(null, "", "/");
  return code;
}

// Another tab can log in as someone else, and an operator can change the token's scope.
function follow() {
  const before = shown;
  const scope = ({ token, role, boxes }) => JSON.stringify([token, role, boxes]);
  if (before && scope(before) === scope(identity)) return;
  const isSomeoneElse = before && before.token !== identity.token;
  if (isSomeoneElse) forgetUser();
  else if (!may("use")) closeTerminals();
  shown = identity;
  route();
  if (isSomeoneElse) notify(`This browser is now logged in as ${identity.token}.`);
  else if (before) notify(`The scope of ${identity.token} has changed.`);
}

function route() {
  const [, section, name, tab] = location.hash.split("?")[0].split("/");
  const wasInTabs = document.activeElement.closest(".tabs");
  const signal = turnPage();
  showBar(section === "service" ? "service" : "boxes", signal, follow);
  if (section === "service") servicePage(main, signal, name);
  else if (section === "boxes" && name) boxPage(main, signal, name.toLowerCase(), tab);
  else boxesPage(main, signal);
  const current = main.querySelector(".tabs [aria-current]");
  ((wasInTabs && current) || main).focus({ preventScroll: true });
}

function askToLogIn(problem) {
  forgetUser();
  showBar(null, turnPage());
  loginPage(main, problem, () => start());
}

function offerRetry(problem, retry) {
  if (shown) forgetUser(); // The login may be someone else's by now.
  const signal = turnPage();
  showBar(null, signal);
  retryPage(main, signal, problem, retry);
}

function forgetUser() {
  shown = null;
  closeTerminals();
  forgetStatus();
  document.querySelector("#notices").replaceChildren();
}

function turnPage() {
  page.abort();
  page = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  main.replaceChildren();
  return page.signal;
}

login.addEventListener("ended", ({ detail }) => shown && askToLogIn(detail));
login.addEventListener("replaced", () => start());
addEventListener("hashchange", async () => {
  if (location.hash.startsWith("#code=")) await start();
  if (shown) route();
});
start();
