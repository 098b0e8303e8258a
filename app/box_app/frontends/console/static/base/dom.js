// Builds and updates elements. A string only ever becomes a text node, so nothing from a box becomes markup.

const SVG_TAGS = new Set(["svg", "path", "circle"]);
const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit"];
// Control characters, and those that reorder text: they could make one name look like another.
const DECEPTIVE = /[\p{Cc}\p{Bidi_Control}]/gu;

export function printable(text) {
  return String(text).replace(DECEPTIVE, (each) => {
    const code = each.charCodeAt(0);
    return code < 256 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

export function el(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : printable(value));
  }
  element.append(...nodes(children));
  applyTick(element);
  return element;
}

// Changes only what differs, so that a refresh keeps the focus and the selection. `data-key` names a row.
export function show(parent, ...children) {
  const wanted = nodes(children);
  const present = Map.groupBy(parent.childNodes, identity);
  const matches = wanted.map((node) => present.get(identity(node))?.shift());
  for (const unmatched of [...present.values()].flat()) unmatched.remove();
  let next = parent.firstChild;
  wanted.forEach((node, index) => {
    const match = matches[index];
    if (match) update(match, node);
    if (match && match === next) next = next.nextSibling;
    else parent.insertBefore(match ?? node, next);
  });
}

// A heading is a `th`, or what goes in one. On a narrow screen each row is stacked, with its cells' headings in it.
export function table(label, headings, rows) {
  const cells = headings.map((each) => (each?.tagName === "TH" ? each : el("th", { scope: "col" }, each)));
  const body = el("tbody", {}, rows);
  for (const row of body.rows) {
    let column = 0;
    for (const cell of row.cells) {
      if (cell.colSpan === 1 && cells[column]?.textContent) cell.dataset.heading = cells[column].textContent;
      column += cell.colSpan;
    }
  }
  const content = el("table", { "aria-label": label, class: "stacks" }, el("thead", {}, el("tr", {}, cells)), body);
  return el("div", { class: "card scrolls" }, content);
}

// Pairs of a name and a value. A pair with no value is left out.
export function facts(style, pairs) {
  const given = pairs.filter(([, value]) => isPresent(value));
  const fact = ([name, value]) => el("div", { "data-key": name }, el("dt", {}, name), el("dd", {}, value));
  return el("dl", { class: style }, given.map(fact));
}

export const badge = (text, tone = "") => el("span", { class: `badge ${tone}` }, text);
export const muted = (...content) => el("span", { class: "muted" }, content);
export const empty = (...content) => el("p", { class: "card empty" }, content);

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}

function nodes(children) {
  const given = children.flat(Infinity).filter(isPresent);
  return given.map((child) => (child instanceof Node ? child : new Text(printable(child))));
}

function identity(node) {
  return `${node.nodeName} ${node.dataset?.key ?? ""}`;
}

function update(present, wanted) {
  if (present instanceof Text) {
    if (present.data !== wanted.data) present.data = wanted.data;
    return;
  }
  for (const name of present.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && name !== "aria-disabled") present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
  for (const name of HANDLERS) present[name] = wanted[name];
  applyTick(present);
  show(present, [...wanted.childNodes]);
}

// For a checkbox whose state is the page's to keep. `checked` would count only until the first click.
function applyTick(element) {
  if (element.dataset.ticked) element.checked = element.dataset.ticked === "true";
}
