import assert from "node:assert/strict";
import test from "node:test";
import { visibleRows } from "../lowerlens_widgets/graph/js/rows.js";
import { edgePoints } from "../lowerlens_widgets/graph/js/rows_drawing.js";
import { crossings, trace } from "../lowerlens_widgets/graph/js/state.js";
import { findSections, icicleLevels, sectionEdges } from "../lowerlens_widgets/layout/js/maps.js";
import { changedPieces, fittedLines, foldedLines, linesNeeded } from "../lowerlens_widgets/memory/js/listing.js";
import { range } from "../lowerlens_widgets/shell/js/columns.js";
import { sortIntoLanes, spanAt, visitVisible } from "../lowerlens_widgets/shell/js/lanes.js";
import { wrapLine } from "../lowerlens_widgets/shell/js/pen.js";
import { Viewport } from "../lowerlens_widgets/shell/js/viewport.js";
import { selfTimesInside } from "../lowerlens_widgets/timeline/js/totals.js";

test("a 32-byte header can be seen beside a gigabyte in a thousand pieces", () => {
  const category = ["header", ...range(1000).map((at) => (at % 2 ? "weights" : "code"))];
  const size = [32, ...range(1000).map((at) => (at % 2 ? 2e6 : 900))];
  const sections = findSections({ category, size, fill: size }, 0, size.length);
  assert.ok(sections.length <= 14);
  assert.deepEqual([sections[0].size, sections.reduce((sum, each) => sum + each.size, 0)], [32, 32 + 500 * 2000900]);
  assert.ok(sectionEdges(sections, 900)[1] > 40);
});

test("an icicle's children fill their parent, largest first", () => {
  const [groups, leaves] = icicleLevels([0, 1, 2], [5, 7, 4], [(row) => "aba"[row], (row) => row]);
  assert.deepEqual(
    groups.map(({ label, start }) => [label, start]),
    [
      ["a", 0],
      ["b", 9],
    ],
  );
  assert.deepEqual(
    leaves.map(({ label, start }) => [label, start]),
    [
      [0, 0],
      [2, 5],
      [1, 9],
    ],
  );
});

test("a crowded lane costs a visit or two per pixel, and loses no wide span", () => {
  const count = 100000;
  const spans = {
    start: range(count).map((at) => at + (at > 500 ? 30000 : 0)),
    duration: range(count).map((at) => (at === 500 ? 30000 : 1)),
    site: new Int8Array(count),
  };
  const [rows] = sortIntoLanes(spans, [0], 1);
  const [viewport, visited] = [new Viewport(0, 130000), []];
  viewport.place(0, 100);
  visitVisible(rows, spans, viewport, (row) => visited.push(row));
  assert.ok(visited.length <= 200 && visited.includes(500));
  assert.deepEqual([spanAt(rows, spans, 20000, 0), spanAt(rows, spans, 200000, 5)], [500, undefined]);
});

test("self times in a range add up to the range, wherever it cuts", () => {
  const spans = { start: [0, 10, 60], duration: [100, 30, 30], self: [40, 30, 30], site: [0, 1, 1] };
  assert.deepEqual(selfTimesInside(spans, [-1, 0], 20, 70), [
    [0, 20],
    [1, 20],
    [2, 10],
  ]);
});

test("unchanged stretches fold, but not the lines around a change", () => {
  const lines = foldedLines(
    12,
    (row) => row === 3,
    () => 0,
  );
  assert.deepEqual(lines, [{ module: 0 }, ...range(6).map((row) => ({ row })), { first: 6, end: 12 }]);
});

test("a collapsed box takes its contents with it", () => {
  assert.deepEqual(visibleRows([1, 4, 3, 4, 5], (row) => row === 1).rows, [0, 1, 4]);
});

test("an edge runs across only in the rows of its ends", () => {
  const [source, target] = [
    { left: 50, right: 150, y: 17 },
    { left: 200, right: 300, y: 119 },
  ];
  assert.deepEqual(edgePoints(source, target, 170), [
    [150, 21],
    [170, 21],
    [170, 115],
    [200, 115],
  ]);
  assert.deepEqual(edgePoints(source, target, 100), [
    [100, 29],
    [100, 115],
    [200, 115],
  ]);
});

test("a trace goes so many hops up and down, and never sideways", () => {
  const crossing = crossings({ source: [0, 1, 1, 2, 4], target: [1, 2, 3, 4, 5] });
  assert.deepEqual(
    [1, 2].map((hops) => [...trace(crossing, new Set([2]), hops, () => true).steps].sort()),
    [
      [1, 2, 4],
      [0, 1, 2, 4, 5],
    ],
  );
});

test("only the words that a pass changed are marked, wherever they are in the line", () => {
  const pieces = changedPieces("@6 = add[x=1](@1,@2,main:#output_0) -> float", "@5 = add[x=1](@1,@2,@4) -> float");
  assert.deepEqual(
    pieces.map(({ text, isChanged }) => (isChanged ? `<${text}>` : text)).join(""),
    "<@6> = add[x=1](@1,@2,<main:#output_0>) -> float",
  );
});

test("a fitted instruction keeps every changed word, and its lines fit", () => {
  const shape = "float_type, {2, 8}, {8, 1}";
  const operand = "main:a_very_long_name_of_a_branch:#output_12";
  const pieces = changedPieces(
    `@6 = op[${shape},offset=64](@1,${operand}) -> ${shape}`,
    `@5 = op[${shape},offset=0](@1,@4) -> ${shape}`,
  );
  for (const columns of range(120).slice(16)) {
    const lines = fittedLines(pieces, columns, linesNeeded(pieces, columns));
    const text = (parts) => parts.map((each) => each.text).join("");
    assert.equal(text(lines.flat().filter((each) => each.isChanged)), `@664${operand}`);
    assert.ok(lines.every((line) => text(line).length <= columns));
  }
  assert.equal(linesNeeded(pieces, 80), 1);
});

test("a wrapped line of code loses no letter and fits", () => {
  const line = `    /* node 1: op=qkv_project kernel=${"k".repeat(70)} */`;
  const parts = wrapLine(line, 30);
  assert.ok(parts.every((part) => part.length <= 30));
  assert.equal(parts.join("").replaceAll(" ", ""), line.replaceAll(" ", ""));
});
