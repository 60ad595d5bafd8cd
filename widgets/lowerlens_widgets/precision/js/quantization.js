// The view of a quantization: each layer's bytes before and after, in the colour of the scheme that it got.
import { bisect, groupRows, largest, matcher, range, rowsWhere } from "../../shell/js/columns.js";
import { noteList } from "../../shell/js/notes.js";
import { drawBox, fitPath, outlineSelected, ribbon } from "../../shell/js/pen.js";
import { renderer } from "../../shell/js/shell.js";
import { BYTES, counted, exactBytes, formatBytes, formatShare } from "../../shell/js/units.js";
import { drawBottomAxis, Viewport } from "../../shell/js/viewport.js";

const [LEFT, BAND, FLAG, NEUTRAL] = [46, 44, 4, -1];
const TOPS = [24, 124];
const AXIS = TOPS[1] + BAND + FLAG + 6;

/** Where each of some sizes starts when they are laid end to end, and at last where they end. */
function startsOf(sizes) {
  const starts = [0];
  for (const size of sizes) starts.push(starts.at(-1) + size);
  return starts;
}

function bands(data, ui) {
  const { module, reason, fill } = data;
  const sizes = [data.before_bytes, data.after_bytes];
  const starts = sizes.map(startsOf);
  const viewport = new Viewport(0, largest(starts.map((each) => each.at(-1))), 64);
  const ends = (side, row) => [row, row + 1].map((at) => viewport.toNearPixel(starts[side][at]));

  function drawLayer(pen, row) {
    const sides = [ends(0, row), ends(1, row)];
    pen.alpha(ui.alphaOf(row) * (ui.selected.has(row) ? 0.8 : row % 2 ? 0.2 : 0.32));
    pen.fill(ribbon(...sides[0], TOPS[0] + BAND, ...sides[1], TOPS[1]), pen.theme.fill(fill[row]));
    pen.alpha(ui.alphaOf(row));
    sides.forEach(([left, right], side) => {
      const room = right - left - 10;
      const name = fitPath(module.at(row), room, pen.measure);
      const lines = pen.measure(name) <= room ? [name, formatBytes(sizes[side][row])] : [];
      drawBox(pen, left, right, TOPS[side], BAND, side ? fill[row] : NEUTRAL, ...lines);
    });
    const [left, right] = sides[1];
    if (reason.at(row)) pen.rect(left, TOPS[1] + BAND + 2, Math.max(right - left - 1, 2), FLAG, pen.theme.alarm);
  }

  return {
    label: "Each layer's bytes before and after",
    height: AXIS + 22,
    viewport,
    draw(pen) {
      viewport.place(LEFT, pen.width);
      pen.text(data.caption, 0, 9, pen.width, pen.theme.muted);
      ["Before", "After"].forEach((name, side) => pen.text(name, 0, TOPS[side] + BAND / 2, LEFT, pen.theme.muted));
      drawBottomAxis(pen, viewport, AXIS, BYTES);
      pen.clipped(LEFT, 0, pen.width - LEFT, AXIS, () => {
        for (const row of range(module.length)) drawLayer(pen, row);
        pen.alpha(1);
        for (const row of ui.selected) TOPS.forEach((top, side) => outlineSelected(pen, ...ends(side, row), top, BAND));
      });
    },
    pick({ x, y }) {
      const side = TOPS.findIndex((top) => y >= top && y <= top + BAND + FLAG + 2);
      if (side < 0 || x < LEFT) return null;
      const row = bisect(0, module.length, (at) => starts[side][at + 1] > viewport.toValue(x));
      const [low, high] = starts[side].slice(row, row + 2);
      const open = () => viewport.show(2 * low - high, 2 * high - low);
      return row < module.length ? { rows: [row], open } : null;
    },
    reveal: (row) => viewport.reveal(starts[0][row], starts[0][row + 1], 0),
  };
}

export const render = renderer((data, ui) => {
  const { module, kind, scheme, asked_scheme: asked, reason, before_bytes: before, after_bytes: after } = data;
  const count = module.length;
  const picture = bands(data, ui);
  const [most, hasReasons] = [largest(before, 1), reason.values.length > 0];
  const total = (sizes, rows) => formatBytes(rows.reduce((sum, row) => sum + sizes[row], 0));

  const describeSeveral = (rows) => ({
    title: counted(rows.length, "layer"),
    facts: [...groupRows(rows, (row) => scheme.at(row))].map(([name, own]) => [
      name,
      `${counted(own.length, "layer")}, ${total(before, own)}${data.fill[own[0]] < 0 ? "" : ` → ${total(after, own)}`}`,
    ]),
  });
  const describeOne = (row) => ({
    title: module.at(row),
    facts: [
      ["scheme", scheme.at(row) + (reason.at(row) ? `, though ${asked.at(row)} was requested` : "")],
      ["reason", reason.at(row) || (!asked.at(row) && "no scheme was requested")],
      ["before", exactBytes(before[row])],
      ["after", `${exactBytes(after[row])}, ${formatShare(after[row], before[row])} of that`],
      ["kind", kind.at(row)],
    ],
  });

  const size = (title, sizes) => ({
    title,
    value: (row) => sizes[row],
    format: formatBytes,
    bar: (row) => sizes[row] / most,
  });
  return {
    count,
    tools: [],
    stage: [noteList(data.notes), count > 0 && ui.panel(picture)],
    legend: () => [
      ...data.legend,
      ...(hasReasons ? [{ label: "could not take the requested scheme", mark: "alarm" }] : []),
    ],
    matcher: (query) => matcher(query, [module, kind, scheme, reason]),
    describe: (rows) => (rows.length > 1 ? describeSeveral(rows) : describeOne(rows[0])),
    overview: () => describeSeveral(range(count)),
    reveal: picture.reveal,
    zoom: (factor) => picture.viewport.zoom(factor),
    reset: () => picture.viewport.reset(),
    table: {
      // Those with a reason come first, and then the largest.
      rows: () =>
        rowsWhere(count, ui.isMatch ?? (() => true)).sort(
          (one, other) => !reason.at(one) - !reason.at(other) || after[other] - after[one],
        ),
      caption: (rows) => counted(rows.length, "layer"),
      columns: [
        { title: "Module", value: (row) => module.at(row), isPath: true, width: "minmax(170px, 2fr)" },
        { title: "Scheme", value: (row) => scheme.at(row), fill: (row) => data.fill[row], width: "104px" },
        size("Before", before),
        size("After", after),
        ...(hasReasons ? [{ title: "Reason", value: (row) => reason.at(row) }] : []),
      ],
    },
  };
});
