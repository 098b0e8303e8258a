// Draws a history as a tree, a row at a time, with the newest on top.

import { el } from "../base/dom.js";

const LANE_WIDTH = 18;
// As `.history td` has it, and a pixel more for the line between rows.
const ROW_HEIGHT = 45;
const MIDDLE = ROW_HEIGHT / 2;

// `nodes` have an `id` and a `parent`, and each comes before its parent. Gives a picture for each.
export function drawTree(nodes) {
  const rows = layOut(nodes);
  const width = LANE_WIDTH * rows.reduce((most, row) => Math.max(most, row.lanes), 1);
  return rows.map((row, index) => draw(row, nodes[index], width));
}

// A lane runs down from a node until it meets that node's parent.
function layOut(nodes) {
  const known = new Set(nodes.map((node) => node.id));
  const awaited = [];
  const lanesWhere = (test) => awaited.flatMap((id, lane) => (test(id) ? [lane] : []));
  return nodes.map(({ id, parent }) => {
    const children = lanesWhere((each) => each === id);
    const passing = lanesWhere((each) => each !== null && each !== id);
    const lane = children[0] ?? lanesWhere((each) => each === null)[0] ?? awaited.length;
    for (const each of children) awaited[each] = null;
    awaited[lane] = known.has(parent) ? parent : null;
    return { lane, children, passing, hasParent: known.has(parent), lanes: awaited.length };
  });
}

function draw({ lane, children, passing, hasParent }, node, width) {
  const x = (each) => LANE_WIDTH * (each + 0.5);
  const line = (each, d) => el("path", { d, class: each === 0 ? "trunk" : "branch" });
  const style = [lane === 0 ? "trunk" : "branch", node.automatic ? "hollow" : "solid"].join(" ");
  return el(
    "svg",
    { width, height: ROW_HEIGHT, "aria-hidden": "true" },
    passing.map((each) => line(each, `M${x(each)} 0V${ROW_HEIGHT}`)),
    children.map((each) => line(each, `M${x(each)} 0Q${x(each)} ${MIDDLE} ${x(lane)} ${MIDDLE}`)),
    hasParent && line(lane, `M${x(lane)} ${MIDDLE}V${ROW_HEIGHT}`),
    el("circle", { cx: x(lane), cy: MIDDLE, r: node.automatic ? 3.5 : 5, class: style }),
  );
}
