import assert from "node:assert/strict";
import test from "node:test";
import { rateOf, sumOf } from "../lowerlens_widgets/layers/js/details.js";
import { foldRows } from "../lowerlens_widgets/layers/js/items.js";
import { roofAt } from "../lowerlens_widgets/layers/js/roofline.js";
import { amountText, Tree } from "../lowerlens_widgets/layers/js/state.js";
import { placesOf, rowsAt, TextColumn } from "../lowerlens_widgets/shell/js/columns.js";
import { fitPath } from "../lowerlens_widgets/shell/js/pen.js";
import { logTicks } from "../lowerlens_widgets/shell/js/scales.js";

// The root; a fold with its parts (2, 3) and its layers (4, 6), each of which has a part; a head; the root's own.
const PARENTS = [-1, 0, 1, 1, 1, 4, 1, 6, 0, 0];

function made(amounts = [100, 80, 20, 60, 40, 30, 40, 30, 20, 0]) {
  const kind = PARENTS.map((_, node) => (node === 9 ? "own" : "module"));
  const tree = new Tree({ parent: PARENTS, kind, is_layer: PARENTS.map((_, node) => node === 4 || node === 6) });
  return Object.assign(tree, { amounts, open: new Set([0, 1]) });
}
const shown = (tree, isWanted) => tree.outline(isWanted).map(({ node }) => node);

test("a fold shows its parts, largest first, until one of its layers is revealed", () => {
  const tree = made();
  assert.deepEqual(shown(tree), [0, 1, 3, 2, 8]);
  tree.reveal(7);
  assert.deepEqual(shown(tree), [0, 1, 4, 6, 7, 8]);
  tree.reveal(2);
  assert.deepEqual(shown(tree), [0, 1, 3, 2, 8]);
});

test("a search opens the way to what it finds, and hides the rest", () => {
  const tree = made();
  tree.open.clear();
  assert.deepEqual(
    shown(tree, (node) => node === 2),
    [0, 1, 2],
  );
});

test("boxes divide their parent, also where children share a weight", () => {
  const boxes = (tree) =>
    tree.partition().map(({ node, start, size }) => [node, Math.round(100 * start), Math.round(100 * size)].join(" "));
  assert.deepEqual(boxes(made()), ["0 0 100", "1 0 80", "3 0 60", "2 60 20", "8 80 20"]);
  assert.deepEqual(boxes(made([100, 100, 0, 0, 0, 0, 0, 0, 100, 0])), ["0 0 100", "1 0 50", "8 50 50"]);
});

test("a path loses whole parts from its front, but never what its star repeats", () => {
  const fit = (width) => fitPath("model.encoder.layer.*", width, (text) => text.length);
  assert.deepEqual([30, 16, 8, 2].map(fit), ["model.encoder.layer.*", "encoder.layer.*", "layer.*", "layer.*"]);
});

test("a roofline's ticks thin out with its span, and its roof is the lower limit", () => {
  assert.deepEqual(logTicks(0, 2, 12), [1, 2, 5, 10, 20, 50, 100]);
  assert.deepEqual(logTicks(-3, 5, 4), [0.01, 1, 100, 10000]);
  const roofs = [{ gflop_per_s: 50, gb_per_s: 10 }, { gflop_per_s: 5 }, {}].map((ceiling) => roofAt(ceiling, 2));
  assert.deepEqual(roofs, [20, 5, Infinity]);
});

test("like operations of equal layers share a row, and what is unknown is no zero", () => {
  const operations = { row: [0, 1, 1, 2], time_ns: [5, 7, 1, NaN], flops: [10, NaN, 4, 9], rate: [2, NaN, 4, NaN] };
  const [op, names] = [new TextColumn([0, 0, 1, 0], []), new TextColumn([0, 0, 1], [])];
  assert.deepEqual(foldRows([0, 1, 2, 3], operations, [op], names, operations.time_ns), [[1, 0], [2], [3]]);
  assert.deepEqual([sumOf([0, 3], operations.time_ns), sumOf([3], operations.time_ns)], [5, NaN]);
  assert.deepEqual(rateOf(operations, [0, 1, 2, 3], "rate", "flops"), { rate: 14 / 6, ns: 6 });
});

test("only FLOPs are marked as a bound", () => {
  assert.deepEqual([amountText("flops", 2e6, true), amountText("time_ns", 2e6, true)], ["≤ 2 MFLOP", "2 ms"]);
  assert.deepEqual(
    [2e6, 0, NaN].map((sum) => amountText("flops", sum, false, true)),
    ["≥ 2 MFLOP", "unknown", "unknown"],
  );
});

test("a module selects all that it holds, and is selected by its own only", () => {
  const links = { row: [0, 0, 1], instruction: [3, 4, 4], node: [-1, -1, -1], isOwn: [1, 0, 1] };
  links.method = new TextColumn([0, 0, 0], ["forward"]);
  assert.deepEqual(rowsAt(links, placesOf(links, [0])), [0, 1]);
  assert.deepEqual(rowsAt(links, placesOf(links, [1])), [1]);
});
