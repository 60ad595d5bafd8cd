// The allocation view: a memory plan, or a rewrite with its listings above its plans.
import { groupRows, largest, matcher, range, rowsWhere } from "../../shell/js/columns.js";
import { drawBox, ribbon } from "../../shell/js/pen.js";
import { renderer } from "../../shell/js/shell.js";
import { labelled, stepper } from "../../shell/js/toolbar.js";
import { counted, exactBytes, formatBytes, formatCount } from "../../shell/js/units.js";
import { Viewport } from "../../shell/js/viewport.js";
import { createPlans } from "./arenas.js";
import { createListing } from "./listing.js";
import { planView } from "./plan.js";

// Virtual buffers above, the physical allocations below, and a ribbon from each buffer to where it lands.

const [CAPTION, BAND, FALL, STRIP] = [18, 36, 70, 16];

/** Places in [0, 1] for things in a row, with gaps. Widths go by the root of the size, so that small ones show. */
function spread(sizes) {
  const weights = sizes.map((size) => Math.sqrt(size) + Math.sqrt(largest(sizes, 1)) / 3);
  const gap = 0.05 / sizes.length;
  const scale = (1 - gap * (sizes.length - 1)) / weights.reduce((sum, weight) => sum + weight, 0);
  let left = 0;
  return weights.map((weight) => [left, (left += weight * scale + gap) - gap]);
}

function landingsPicture({ name, role, size, target, offset, fill }, ties) {
  const rows = range(size.length);
  const viewport = new Viewport(0, 1, 0.001);
  const above = spread([...size]);
  const targets = [...groupRows(rows, (row) => target.at(row))].map(([label, members]) => ({
    label,
    members,
    size: largest(
      members.map((row) => offset[row] + size[row]),
      1,
    ),
  }));
  const places = spread(targets.map((each) => each.size));
  const below = [];
  targets.forEach((each, at) => {
    const [left, right] = places[at];
    for (const row of each.members)
      below[row] = [offset[row], offset[row] + size[row]].map((byte) => left + ((right - left) * byte) / each.size);
  });
  const pixels = (place) => place.map((value) => viewport.toNearPixel(value));
  const lower = CAPTION + BAND + FALL;
  const describe = (row) => ({
    title: `Virtual ${name.at(row)}`,
    facts: [
      ["role", role.at(row)],
      ["size", exactBytes(size[row])],
      ["lands at", `byte ${formatCount(offset[row])} of ${target.at(row)}`],
    ],
  });

  return {
    label: "Where virtual buffers land",
    height: lower + STRIP + BAND + CAPTION,
    viewport,
    describe,
    draw(pen) {
      viewport.place(0, pen.width);
      pen.text("Virtual buffers", 0, 7, pen.width, pen.theme.muted);
      pen.text(
        "Physical allocations, as far as the given slices reach",
        0,
        lower + STRIP + BAND + 10,
        pen.width,
        pen.theme.muted,
      );
      targets.forEach((each, at) =>
        drawBox(pen, ...pixels(places[at]), lower + STRIP + 1, BAND - 1, -1, each.label, formatBytes(each.size)),
      );
      const lit = new Set(ties.lit());
      for (const row of rows) {
        const [from, to] = [pixels(above[row]), pixels(below[row])];
        pen.alpha((lit.has(row) ? 0.85 : 0.35) * ties.alpha(row));
        pen.fill(ribbon(from[0], from[1] - 1, CAPTION + BAND, ...to, lower), pen.theme.fill(fill[row]));
        pen.alpha(ties.alpha(row));
        drawBox(pen, ...from, CAPTION, BAND, fill[row], `#${row}`, formatBytes(size[row]));
        drawBox(pen, ...to, lower, STRIP, fill[row], `+${formatCount(offset[row])}`);
        if (lit.has(row)) pen.outline(from[0] + 1, CAPTION, from[1] - from[0] - 2, BAND, pen.theme.ink);
      }
    },
    pick({ x, y }) {
      const value = viewport.toValue(x);
      const row = (y < CAPTION + BAND + FALL / 2 ? above : below).findIndex(
        ([left, right]) => value >= left && value <= right,
      );
      return row < 0 ? null : { rows: ties.rowsOf([row]), describe: () => describe(row) };
    },
  };
}

// A rewrite of instructions. Its rows are those of the listing, each tied to a buffer before and one after.

const REWRITE_HEIGHT = 250;

function rewriteView(data, ui) {
  const { listing } = data;
  const count = listing.change.length;
  const isChange = (row) => !["", "kept"].includes(listing.change.at(row));
  const changes = rowsWhere(count, isChange);
  const buffersOf = (row) => [listing.beforeBuffer[row], listing.afterBuffer[row]].filter((buffer) => buffer >= 0);
  const users = [listing.beforeBuffer, listing.afterBuffer].map((column) =>
    groupRows(range(count), (row) => column[row]),
  );
  const rowsOf = (buffers) => [
    ...new Set(buffers.flatMap((buffer) => users.flatMap((side) => side.get(buffer) ?? []))),
  ];
  let lit = new Set();
  const alpha = (buffer) => (ui.isMatch ? Math.max(0.22, ...rowsOf([buffer]).map(ui.alphaOf)) : 1);
  const ties = { alpha, lit: () => lit, rowsOf };
  const relocations = data.relocations && landingsPicture(data.relocations, ties);
  const below = relocations
    ? {
        tools: [],
        stage: ui.panel(relocations),
        legend: () => data.relocations.legend,
        describe: relocations.describe,
        zoom: (factor) => relocations.viewport.zoom(factor),
        reset: () => relocations.viewport.reset(),
      }
    : createPlans(data, ui, ties, REWRITE_HEIGHT);
  const lines = createListing(listing, ui, isChange, (row) => buffersOf(row).some((buffer) => lit.has(buffer)));
  const current = () => ui.selected.values().next().value;
  const nextChange = (row, by) =>
    by > 0
      ? (changes.find((each) => each > (row ?? -1)) ?? changes[0])
      : (changes.findLast((each) => each < (row ?? count)) ?? changes.at(-1));

  function describe(rows) {
    const row = rows.find(isChange) ?? rows[0];
    const buffer = buffersOf(row).at(-1);
    const held = buffer === undefined ? null : below.describe(buffer);
    return {
      title: isChange(row)
        ? `Change ${formatCount(changes.indexOf(row) + 1)} of ${formatCount(changes.length)}: ${listing.change.at(row)}`
        : "Unchanged",
      facts: [
        ["why", listing.reason.at(row)],
        ["before", listing.before.at(row)],
        ["after", listing.after.at(row)],
        ["buffer", held?.title],
        ...(held?.facts ?? []),
      ],
    };
  }

  const tally = [...groupRows(changes, (row) => listing.change.at(row))].map(([change, rows]) => [
    change,
    formatCount(rows.length),
  ]);
  const changeStepper = stepper("change", (by) => ui.select([nextChange(current(), by)], true));
  return {
    ...below,
    count,
    tools: [changes.length > 0 && labelled("Change", changeStepper), ...below.tools],
    stage: [lines.box, below.stage],
    keys: [["← →", "previous and next change"], ...(below.keys ?? [])],
    matcher: (query) =>
      matcher(
        query,
        ["before", "after", "change", "reason"].map((key) => listing[key]),
      ),
    describe,
    overview: () => ({
      title: counted(changes.length, "change"),
      facts: [...tally, ["a line", "click it for the reason and its buffer"]],
    }),
    step: (row, dx, dy) => (dx ? nextChange(row, dx) : (row ?? -1) + dy),
    reveal: (row) => buffersOf(row).forEach((buffer) => below.reveal?.(buffer)),
    searchChanged: lines.refold,
    selectionChanged() {
      lit = new Set([...ui.selected].flatMap(buffersOf));
      lines.showSelection();
    },
    table: {
      rows: () => changes.filter(ui.isMatch ?? (() => true)),
      caption: () => "Why each line changed",
      columns: [
        { title: "Change", value: (row) => listing.change.at(row), width: "74px" },
        { title: "Line", value: (row) => listing.after.at(row) || listing.before.at(row) },
        { title: "Reason", value: (row) => listing.reason.at(row), width: "minmax(120px, 2fr)" },
      ],
    },
  };
}

export const render = renderer((data, ui) => (data.listing ? rewriteView : planView)(data, ui));
