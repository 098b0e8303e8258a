// The login page.

import { logIn } from "../base/api.js";
import { el, show } from "../base/dom.js";
import { field, form } from "../base/forms.js";

export function loginPage(main, problem, onLoggedIn) {
  document.title = "Log in · Box";
  const content = [
    el("h1", {}, "Log in"),
    el("p", { class: "muted" }, "Run ", el("code", {}, "box console"), ", or paste a token."),
    field("Token", "token", { type: "password", required: true, placeholder: "box_…" }),
  ];
  const button = el("button", { type: "submit", class: "primary" }, "Log in");
  const submit = ({ token = "" }) => logIn({ token }).then(onLoggedIn);
  main.append(el("section", { class: "card login" }, form(content, button, submit)));
  show(main.querySelector(".problem"), problem || null);
  main.querySelector("input").focus();
}
