// Fields for a network policy and for a secret, which the service's pages ask for too.

import { el } from "../base/dom.js";
import { checkbox, choice, field, password } from "../base/forms.js";

export const MODES = [["open", "Open"], ["list", "Only what is allowed"], ["off", "Off"]];

export const words = (text = "") => text.split(/[\s,]+/).filter(Boolean);

export function policyFields({ mode = "open", allow = [], deny = [] } = {}, modes = MODES) {
  return [
    choice("Mode", "mode", modes, { value: mode }),
    field("Allow", "allow", { value: allow.join(" "), placeholder: "mirrors github.com *.example.com:443" }),
    field("Deny", "deny", { value: deny.join(" "), placeholder: "exceptions to a wildcard" }),
  ];
}

export const readPolicy = ({ mode, allow, deny }) => ({ mode, allow: words(allow), deny: words(deny) });

// No route gives a value back, so that field always starts empty.
export function secretFields({ hosts = [], header = null, in_url: inUrl = false } = {}) {
  return [
    password("Value", "value", { required: true }),
    el(
      "div",
      { class: "columns" },
      field("Hosts", "hosts", { required: true, value: hosts.join(" "), placeholder: "api.github.com" }),
      field("Header", "header", { value: header, placeholder: "Authorization" }),
    ),
    checkbox("Put it in the URL instead of a header", "inUrl", { checked: inUrl }),
  ];
}

export const readSecret = ({ value = "", hosts, header, inUrl }) => ({
  value,
  hosts: words(hosts),
  header: inUrl ? undefined : header,
  in_url: Boolean(inUrl),
});
