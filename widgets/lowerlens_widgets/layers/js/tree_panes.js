// The two panes that show the tree of modules: a table and an icicle.

import { largest } from "../../shell/js/columns.js";
import { element, fill } from "../../shell/js/dom.js";
import { fitPath, outlineSelected } from "../../shell/js/pen.js";
import { createList, ROW_HEIGHT } from "../../shell/js/table.js";
import { formatCount } from "../../shell/js/units.js";
import { ROOT } from "./state.js";

// The tree as a table, with a bar for the chosen measure.

// The style sheet draws a guide at each.
const INDENT = 11;

export function treeTable({ nodes, measures, rows: mostRows }, ui, state, zoomTo) {
  const { tree } = state;
  const header = element("div.ll-row.ll-head", { role: "row" });
  const others = () => measures.filter(({ key }) => key !== state.key);
  let rows = [];

  // The arrow keys do what these do, so Tab need not stop at each.
  const inner = (tag, title, onclick, text) =>
    element(tag, { title, "aria-label": title, tabIndex: -1, onclick }, text);

  function badge(node) {
    const text = `×${formatCount(nodes.members[node].length)}`;
    if (!tree.layers(node).length) return element("span.ll-badge", {}, text);
    const isUnfolded = tree.unfolded.has(node);
    const [tag, title] = isUnfolded ? ["button.ll-badge.ll-down", "Fold"] : ["button.ll-badge", "Unfold"];
    return inner(tag, `${title} these layers`, () => state.setUnfolded(node, !isUnfolded), text);
  }

  function nameCell({ node, depth, isOpen }) {
    const [kind, indent] = [nodes.kind.at(node), `${INDENT * depth}px`];
    const twist = tree.children(node).length
      ? inner("button.ll-twist", isOpen ? "Close" : "Open", () => state.setOpen(node, !isOpen), isOpen ? "▾" : "▸")
      : element("span.ll-twist");
    return element(
      "span.ll-branch",
      {
        role: "gridcell",
        title: nodes.title.at(node),
        style: { paddingLeft: indent, backgroundSize: `${indent} 100%` },
      },
      twist,
      element(kind === "own" || kind === "unowned" ? "span.ll-aside" : "span", {}, nodes.label.at(node)),
      kind === "fold" && badge(node),
      state.isOdd(node) && element("span.ll-odd", { title: "Not like the other layers" }, "◆"),
    );
  }

  function bar(node) {
    const style = { width: `${(100 * tree.amount(node)) / tree.amount(ROOT)}%` };
    if (nodes.fill[node] >= 0) style.background = ui.theme.fill(nodes.fill[node]);
    return element("span.ll-track", { role: "gridcell" }, tree.amount(node) > 0 && element("i", { style }));
  }

  function makeRow(at) {
    const { node, depth } = rows[at];
    const number = (text, more = "") => element(`span.ll-number${more}`, { role: "gridcell" }, text);
    const each = nodes.members[node].length > 1 && nodes[`each_${state.key}`]?.[node];
    const mark = node === state.focus ? ".ll-chosen" : state.isRelated(node) ? ".ll-related" : "";
    // The first click makes the row again, so that a double click shows only in the count.
    const onclick = ({ target, detail }) => target.closest("button") || (detail > 1 ? zoomTo : state.choose)(node);
    return element(
      `div.ll-row${mark}`,
      { role: "row", "aria-level": depth + 1, onclick },
      nameCell(rows[at]),
      bar(node),
      number(state.share(node), ".ll-muted.ll-share"),
      number(state.text(node)),
      hasEach && number(each ? state.text(node, state.key, each) : "", ".ll-muted"),
      others().map(({ key }) =>
        number(nodes[key][node] || nodes.partial[key]?.[node] ? state.text(node, key) : "", ".ll-muted.ll-spare"),
      ),
    );
  }

  const hasEach = state.folds.length > 0;
  const list = createList(makeRow, mostRows, header);
  const box = element("div.ll-tree", { role: "treegrid", "aria-label": "Modules" }, list.box);

  function heading(tag, text, inModelOrder) {
    const title = inModelOrder ? "Sort in the model's order" : "Sort with the largest first";
    const sort = () => {
      tree.inModelOrder = inModelOrder;
      ui.refresh();
    };
    return inner(tag, title, sort, text + (tree.inModelOrder === inModelOrder ? " ↓" : ""));
  }

  function refresh() {
    rows = state.rows();
    const widths = (keys) =>
      keys.map((key) => (key === "flops" ? "102px" : nodes.partial[key]?.[ROOT] ? "84px" : "70px")).join(" ");
    const main = hasEach ? [state.key, state.key] : [state.key];
    box.style.setProperty("--ll-numbers", widths(main));
    box.style.setProperty("--ll-all-numbers", widths([...main, ...others().map(({ key }) => key)]));
    fill(
      header,
      heading("button", "Module", true),
      element("span"),
      element("span.ll-share"),
      heading("button.ll-number", measures[state.measure].name, false),
      hasEach && element("span.ll-number", { title: "The median of the folded layers" }, "Each"),
      others().map(({ name }) => element("span.ll-number.ll-spare", {}, name)),
    );
    list.update(rows.length);
  }

  const showFocus = () => list.scrollTo(rows.findIndex(({ node }) => node === state.focus || state.isRelated(node)));
  return { box, height: (mostRows + 1) * ROW_HEIGHT, refresh, showFocus };
}

// The tree by size. Depth goes to the right, so that names fit; a box that nothing divides reaches the edge.

const [CAPTION, LINE] = [22, 15];
const LEAST_WIDTH = 76;
// A box with this much of the view would fill a column and divide nothing.
const NEARLY_ALL = 0.97;

export function icicle({ nodes }, ui, state, height, describe) {
  const { tree, viewport } = state;
  let [boxes, drawn] = [[], []];
  const isZoomed = () => viewport.span < 1;
  const fillsView = ({ start, size }) =>
    Math.min(start + size, viewport.high) - Math.max(start, viewport.low) >= NEARLY_ALL * viewport.span;

  /** The boxes in sight, in pixels. Those that hold them all are left to the caption, but for one zoomed to. */
  function place(width) {
    const pixels = ({ size }) => size * viewport.pixelsPerValue;
    const seen = boxes.filter(({ start, size }) => start < viewport.high - 1e-9 && start + size > viewport.low + 1e-9);
    const around = seen.filter(fillsView).at(-1);
    const first = Math.max(around.depth + Number(!isZoomed() && !around.isLeaf), 1);
    const deepest = largest(seen.map((box) => (pixels(box) >= 4 ? box.depth : 0)));
    const columns = Math.max(Math.min(deepest - first + 1, Math.floor(width / LEAST_WIDTH)), 1);
    drawn = seen
      .filter((box) => (box.depth >= first || box.isLeaf) && box.depth < first + columns && pixels(box) >= 0.25)
      .map((box) => {
        const left = Math.round((Math.max(box.depth - first, 0) * width) / columns);
        const right = box.isLeaf ? width : Math.round(((box.depth - first + 1) * width) / columns);
        const [top, bottom] = [box.start, box.start + box.size].map((each) => viewport.toPixel(each));
        return { ...box, left, right, top: Math.max(top, CAPTION), bottom: Math.min(bottom, height) };
      });
    return tree.path(around.node).slice(0, first).at(-1);
  }

  function drawNode(pen, { node, left, right, top, bottom }) {
    const [fill, tall, room] = [nodes.fill[node], bottom - top, right - left - 10];
    pen.rect(left, top, right - left - 1, tall > 3 ? tall - 1 : tall, pen.theme.fill(fill), tall > 6 ? 2 : 0);
    if (tall < LINE - 1) return;
    const colour = fill < 0 ? pen.theme.ink : pen.theme.onFill;
    const label = fitPath(nodes.label.at(node) + (state.isOdd(node) ? " ◆" : ""), room, pen.measure);
    const [share, amount] = [state.share(node), state.text(node)];
    const hasTwoLines = tall >= 2 * LINE + 4;
    const y = hasTwoLines ? top + 11 : top + (tall - 1) / 2;
    pen.text(label, left + 6, y, room, colour);
    const spare = hasTwoLines ? room : room - pen.measure(label) - 10;
    const figure = (share ? [`${amount} · ${share}`, share] : [amount]).find((text) => pen.measure(text) <= spare);
    if (figure && hasTwoLines) pen.text(figure, left + 6, y + LINE, room, colour);
    else if (figure) pen.text(figure, right - 5, y, room, colour, "right");
  }

  const isFound = (node) => tree.path(node).some(state.isWanted) || nodes.holds[node].some(ui.isMatch);
  const boxOf = (node) => tree.partition().find((box) => box.node === node);
  function zoomTo(node) {
    const box = boxOf(node);
    if (box) viewport.show(box.start, box.start + box.size);
    ui.redraw();
  }

  return {
    label: "Modules by size",
    height,
    zoomTo,
    reveal(node) {
      const box = isZoomed() && boxOf(node);
      if (box && (box.start >= viewport.high - 1e-9 || box.start + box.size <= viewport.low + 1e-9)) viewport.reset();
    },
    draw(pen) {
      viewport.place(CAPTION, height);
      boxes = tree.partition();
      const inside = place(pen.width);
      const back = `‹ Back to the whole model${inside === ROOT ? "" : `, from ${nodes.title.at(inside)}`}`;
      const hint = `${inside === ROOT ? "" : `In ${nodes.title.at(inside)}. `}Double-click a box to zoom`;
      pen.text(isZoomed() ? back : hint, 0, 11, pen.width, isZoomed() ? pen.theme.accent : pen.theme.muted);
      for (const box of drawn) {
        pen.alpha((ui.isMatch && !isFound(box.node)) || (state.only && !state.holdsAny(box.node)) ? 0.22 : 1);
        drawNode(pen, box);
      }
      pen.alpha(1);
      for (const { left, right, top, bottom } of drawn.filter(({ node }) => node === state.focus))
        outlineSelected(pen, left, right, top, Math.max(bottom - top - 1, 3));
    },
    drag: ({ dy }) => viewport.pan(dy),
    zoom: (factor, point) => viewport.zoom(factor, point?.y),
    pick({ x, y }) {
      if (y < CAPTION) return isZoomed() ? { act: () => viewport.reset() } : null;
      const box = drawn.find(({ left, right, top, bottom }) => x >= left && x < right && y >= top && y < bottom);
      if (!box) return null;
      const open = () => zoomTo(box.node);
      return { act: () => state.choose(box.node), describe: () => describe(box.node), open };
    },
  };
}
