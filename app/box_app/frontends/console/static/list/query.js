// Which boxes the list shows, and in what order. It is kept in the address, so that it survives a reload.

export const STATES = ["running", "asleep", "stopped", "archived"];
export const NO_FILTER = { q: "", state: "", label: "", host: "", backup: "" };
const USUAL = { ...NO_FILTER, sort: "name", page: "1" };

// With it, box-2 comes before box-10.
export const naturally = new Intl.Collator("en", { numeric: true }).compare;
export const byName = (one, other) => naturally(one.name, other.name);

const rising = (measure) => (one, other) => measure(one) - measure(other);
const ORDERS = {
  name: byName,
  host: (one, other) => naturally(one.host, other.host),
  state: rising((box) => STATES.indexOf(box.state)),
  backup: rising((box) => box.behind_seconds ?? Number.MAX_SAFE_INTEGER),
  cpu: rising((box) => (box.cores ?? 0) / box.cpus),
  memory: rising((box) => box.usage?.memory ?? 0),
  disk: rising((box) => box.usage?.disk ?? 0),
};

export function readQuery() {
  const given = new URLSearchParams(location.hash.match(/\?(.*)/)?.[1]);
  const query = Object.fromEntries(Object.entries(USUAL).map(([name, usual]) => [name, given.get(name) ?? usual]));
  return {
    ...query,
    state: STATES.includes(query.state) ? query.state : "",
    backup: query.backup === "behind" ? query.backup : "",
    sort: Object.hasOwn(ORDERS, columnOf(query)) ? query.sort : USUAL.sort,
    page: /^[1-9]\d*$/.test(query.page) ? query.page : USUAL.page,
  };
}

export function writeQuery(query) {
  const chosen = String(new URLSearchParams(Object.entries(query).filter(([name, value]) => value !== USUAL[name])));
  history.replaceState(null, "", chosen ? `#/?${chosen}` : "#/");
}

export const columnOf = ({ sort }) => sort.replace(/^-/, "");
export const isFalling = ({ sort }) => sort.startsWith("-");
export const isFiltered = (query) => Object.keys(NO_FILTER).some((name) => query[name]);
export const needsUsage = (query) => ["cpu", "memory", "disk"].includes(columnOf(query));

// `boxes` are in natural order, which settles ties.
export function choose(boxes, query) {
  const words = query.q.toLowerCase().split(/\s+/).filter(Boolean);
  const label = query.label.trim();
  const found = boxes.filter(
    (box) =>
      (!query.state || box.state === query.state) &&
      (!query.host || box.host === query.host) &&
      (!query.backup || box.behind_seconds !== 0) &&
      (!label || hasLabel(box, label)) &&
      words.every((word) => mentions(box, word)),
  );
  if (query.sort === USUAL.sort) return found;
  const [order, sign] = [ORDERS[columnOf(query)], isFalling(query) ? -1 : 1];
  return found.sort((one, other) => sign * order(one, other));
}

// As the service has it, a key alone stands for any value.
function hasLabel({ labels }, wanted) {
  return labels.some((label) => label === wanted || label.split("=", 1)[0] === wanted);
}

function mentions({ name, labels }, word) {
  return name.includes(word) || labels.some((label) => label.toLowerCase().includes(word));
}
