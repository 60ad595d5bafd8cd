import assert from "node:assert/strict";
import test from "node:test";
import { decodeScene, matcher, placesOf, rowsAt, sortRows, TextColumn } from "../lowerlens_widgets/shell/js/columns.js";
import { fitText } from "../lowerlens_widgets/shell/js/fitting.js";
import { hexLines } from "../lowerlens_widgets/shell/js/pen.js";
import { BYTES, formatBytes, formatNs, formatShare, TIME } from "../lowerlens_widgets/shell/js/units.js";
import { ticks, Viewport } from "../lowerlens_widgets/shell/js/viewport.js";

test("amounts have three digits and a unit", () => {
  assert.deepEqual([0, 1023, 1536, 3 * 2 ** 30, Number.NaN].map(formatBytes), [
    "0 B",
    "1023 B",
    "1.5 KiB",
    "3 GiB",
    "",
  ]);
  assert.deepEqual([12, 12345, -2.5e6].map(formatNs), ["12 ns", "12.3 µs", "-2.5 ms"]);
  assert.deepEqual(
    [0, 1, 500, 999].map((part) => formatShare(part, 1000)),
    ["0%", "<1%", "50%", ">99%"],
  );
});

test("ticks are round, and differ even far from zero", () => {
  assert.deepEqual(
    ticks(0, 3000, 4, BYTES).map(({ label }) => label),
    ["0", "1 KiB", "2 KiB"],
  );
  const labels = ticks(5e9, 5e9 + 400, 5, TIME).map(({ label }) => label);
  assert.equal(new Set(labels).size, 5);
});

test("a zoom keeps the value under the pointer, and a pan stops at the bounds", () => {
  const viewport = new Viewport(0, 1000);
  viewport.place(50, 550);
  viewport.zoom(4, 150);
  assert.deepEqual([viewport.toValue(150), viewport.span], [200, 250]);
  viewport.pan(1e6);
  assert.deepEqual([viewport.low, viewport.high], [0, 250]);
  viewport.reveal(900, 910);
  assert.ok(viewport.low <= 900 && viewport.high >= 910 && viewport.span === 250);
});

test("text loses its namespace, then its end, then all", () => {
  const fitted = [14, 8, 5, 3].map((width) => fitText("aten::relu.out", width, (text) => text.length));
  assert.deepEqual(fitted, ["aten::relu.out", "relu.out", "relu…", ""]);
});

test("a hex dump shows only printable bytes as text", () => {
  assert.deepEqual(hexLines("45541b00", 16, 4), ["00000010  45 54 1b 00  ET.."]);
});

test("every word of a search must be in some column", () => {
  const columns = [new TextColumn([0, 1, -1], ["Conv", "relu"]), new TextColumn([0, 0, 0], ["layer.1"])];
  assert.deepEqual([0, 1, 2].filter(matcher("LAYER conv", columns)), [0]);
  assert.equal(matcher("  ", columns), null);
});

test("missing values sort last either way, and numbers in names count", () => {
  const values = ["op 10", "", "op 9"];
  assert.deepEqual(
    [false, true].map((descending) => sortRows([0, 1, 2], (row) => values[row], descending)),
    [
      [2, 0, 1],
      [0, 2, 1],
    ],
  );
});

test("columns decode from a blob at any offset", () => {
  const bytes = new Uint8Array(11);
  new DataView(bytes.buffer).setFloat64(3, 2.5, true);
  const spec = '{"column": {"$array": "float64", "offset": 0, "length": 1}}';
  assert.deepEqual([...decodeScene({ spec, blob: new DataView(bytes.buffer, 3) }).column], [2.5]);
});

test("rows are linked where they share a place, and a whole call stands for its nodes", () => {
  const links = {
    row: [0, 1, 2, 3],
    method: new TextColumn([0, 0, 0, 1], ["forward", "decode"]),
    instruction: [5, 5, 5, 5],
    node: [-1, 0, 1, -1],
  };
  assert.deepEqual(rowsAt(links, placesOf(links, [1])), [1]);
  assert.deepEqual(rowsAt({ ...links, isOwn: [1, 0, 0, 1] }, placesOf(links, [1])), [0]);
  assert.deepEqual(rowsAt(links, placesOf(links, [0])), [0, 1, 2]);
  assert.deepEqual(rowsAt(links, placesOf(links, [3])), [3]);
});
