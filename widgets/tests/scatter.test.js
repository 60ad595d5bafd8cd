import assert from "node:assert/strict";
import test from "node:test";
import { keepingCall } from "../lowerlens_widgets/precision/js/sensitivity.js";
import { range } from "../lowerlens_widgets/shell/js/columns.js";
import { linearTicks, Scale } from "../lowerlens_widgets/shell/js/scales.js";
import { dotAt, nextPoint, placeLabels } from "../lowerlens_widgets/shell/js/scatter.js";
import { BYTES, formatBytes } from "../lowerlens_widgets/shell/js/units.js";

const labelsOf = (axis, values) => new Scale({ format: String, ...axis }, values).ticks(5).map(({ label }) => label);

test("ticks are round, also among fractions and below zero", () => {
  assert.deepEqual(linearTicks(-0.012, 0.031, 5), [-0.01, 0, 0.01, 0.02, 0.03]);
  assert.deepEqual(linearTicks(0.9981, 0.9992, 3), [0.9985, 0.999]);
  const bytes = { format: formatBytes, units: BYTES, isLog: true };
  assert.deepEqual(labelsOf(bytes, [1000, 70e6]), ["4 KiB", "64 KiB", "1 MiB", "16 MiB"]);
});

test("what has no place on an axis lies on a shelf beyond the rest, in sight", () => {
  const values = [-Infinity, -1, 3, Infinity];
  const scale = new Scale({ format: String }, values);
  const pixels = values.map((value) => scale.toPixel(value));
  assert.ok([0, ...pixels].every((pixel, at) => pixel < [...pixels, 1][at]));
  assert.deepEqual(labelsOf({ ends: ["none", "exact"] }, [1, 3, Infinity]), ["exact", "1", "1.5", "2", "2.5", "3"]);
  assert.equal(labelsOf({ isLog: true }, [0, 10, 1000])[0], "≤ 0");
});

test("an axis of one value, or of none, still has a range", () => {
  for (const values of [[], [0], [7, 7], [Infinity]])
    for (const isLog of [false, true]) {
      const scale = new Scale({ format: String, isLog }, values);
      assert.ok(scale.ticks(5).length > 0);
      assert.ok(values.every((value) => scale.toPixel(value) > 0 && scale.toPixel(value) < 1));
    }
});

test("the labels of a crowd stay inside, and cover no dot and no other label", () => {
  const dots = range(40).map((at) => ({ x: at % 2 ? 380 : 150, y: 100 + 2 * at, radius: 5 }));
  const labels = dots.map((dot) => ({ dot, width: 90 }));
  const boxes = placeLabels(labels, dots, { left: 0, right: 400, top: 0, bottom: 200 });
  assert.ok(boxes.length >= 10 && boxes.length < 40);
  assert.equal(boxes[0].dot, dots[0]);
  for (const box of boxes) {
    const covers = (x, y) => x > box.left && x < box.right && y > box.top && y < box.bottom;
    assert.ok(box.left >= 0 && box.right <= 400 && box.top >= 0 && box.bottom <= 200);
    assert.ok(!dots.some(({ x, y }) => covers(x, y)));
    const meets = (other) => Math.abs(other.left - box.left) < 90 && Math.abs(other.top - box.top) < 14;
    assert.deepEqual(boxes.filter(meets), [box]);
  }
});

test("of dots that overlap, the nearest is picked", () => {
  const dots = [10, 14].map((y) => ({ x: 10, y, radius: 5 }));
  assert.deepEqual([dotAt(dots, 10, 11), dotAt(dots, 10, 13), dotAt(dots, 30, 10)], [...dots, undefined]);
});

test("the arrow keys reach every point, also those that lie on one another", () => {
  const points = [Infinity, Infinity, 2, 2, -1].map((y, row) => ({ row, x: 5, y }));
  const walk = (from, dx, dy) => {
    const next = nextPoint(points, from, dx, dy);
    return next === from ? [from.row] : [from.row, ...walk(next, dx, dy)];
  };
  assert.equal(nextPoint(points, undefined, 0, 1), points[0]);
  assert.deepEqual(walk(points[4], 0, -1), [4, 2, 3, 0, 1]);
  assert.deepEqual(walk(points[1], -1, 0), [1, 0, 3, 2, 4]);
});

test("the call keeps the selected layers, and none that merely lies inside them", () => {
  const call = "ll.pte.quantize(ll.load('a, b.pte'), 'int4')";
  const outer = { layers: ["'attn'"], patterns: ["'attn'"], others: ["'attn.out'"] };
  const inner = { layers: ["'attn.out'"], patterns: ["'attn.out'"], others: [] };
  assert.equal(keepingCall(call, []), call);
  assert.equal(
    keepingCall(call, [outer, inner]),
    "ll.pte.quantize(ll.load('a, b.pte'), 'int4', keep=['attn', 'attn.out'])",
  );
  assert.equal(
    keepingCall(call, [outer]),
    "ll.pte.quantize(ll.load('a, b.pte'), {'*': 'int4', 'attn': None, 'attn.out': 'int4'})",
  );
});
