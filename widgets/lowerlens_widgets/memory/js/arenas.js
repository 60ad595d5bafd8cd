// The arenas of a memory plan, each drawn as a map of its buffers.

import { bisect, groupRows, largest, range } from "../../shell/js/columns.js";
import { element } from "../../shell/js/dom.js";
import { drawBox } from "../../shell/js/pen.js";
import { menu } from "../../shell/js/toolbar.js";
import { BYTES, exactBytes, formatBytes, formatCount } from "../../shell/js/units.js";
import { drawBottomAxis, drawLeftAxis, Viewport } from "../../shell/js/viewport.js";

// One arena: a box per buffer, across by step and up by offset, under the curve of live bytes.

const [LEFT, CAPTION, CURVE, GAP, AXIS] = [66, 18, 44, 14, 22];

/** `show` has `map()`, `steps` and `offsets` (viewports), `fill(buffer)`, `alpha(buffer)`, `lit()` and `hit(buffer)`. */
function memoryMap(buffers, show, height) {
  const { steps, offsets } = show;
  const [top, bottom] = [CAPTION + CURVE + GAP, height - AXIS];
  const liveAt = ({ curve }, step) => curve.bytes[bisect(0, curve.step.length, (at) => curve.step[at] > step) - 1] ?? 0;
  const box = (row) => [
    steps.toNearPixel(buffers.first[row]),
    steps.toNearPixel(buffers.last[row] + 1),
    offsets.toNearPixel(buffers.drawn[row] + buffers.size[row]),
    offsets.toNearPixel(buffers.drawn[row]),
  ];
  const inSight = (row) => buffers.last[row] + 1 > steps.low && buffers.first[row] < steps.high;

  function drawCurve(pen, map) {
    const { step, bytes } = map.curve;
    const y = (size) => CAPTION + CURVE * (1 - size / Math.max(map.peak, 1));
    let [path, at] = [`M${LEFT} ${y(0)}`, bisect(0, step.length, (each) => step[each] > steps.low)];
    for (let x = LEFT; x < pen.width; x++) {
      // The highest value within the pixel, so that no peak is lost.
      let most = bytes[at - 1] ?? 0;
      for (; at < step.length && step[at] < steps.toValue(x + 1); at++) most = Math.max(most, bytes[at]);
      path += `V${y(most)}h1`;
    }
    pen.fill(`${path}V${y(0)}Z`, pen.theme.neutral);
    pen.text("live", LEFT - 6, CAPTION + CURVE - 8, LEFT, pen.theme.muted, "right");
    pen.text(formatBytes(map.peak), LEFT - 6, CAPTION + 6, LEFT, pen.theme.muted, "right");
  }

  function drawBuffers(pen, map) {
    for (const row of map.owners.filter(inSight)) {
      const [left, right, upper, lower] = box(row);
      pen.alpha(show.alpha(row));
      const thickness = lower - upper > 3 ? lower - upper - 1 : Math.max(lower - upper, 1);
      const lines =
        right - left > 28 ? [buffers.module.at(row) || buffers.label.at(row), formatBytes(buffers.size[row])] : [];
      drawBox(pen, Math.max(left, LEFT), right, lower - thickness, thickness, show.fill(row), ...lines);
      if (buffers.fault.codes[row] >= 0) pen.outline(left, upper, right - left, lower - upper, pen.theme.alarm);
    }
    pen.alpha(1);
    for (const row of show.lit()) {
      const [left, right, upper, lower] = box(row);
      if (buffers.map[row] === map.index)
        pen.outline(left, upper, Math.max(right - left - 1, 2), Math.max(lower - upper, 2), pen.theme.ink);
    }
  }

  function drawMarks(pen, map) {
    if (map.size !== null)
      pen.stroke(
        `M${LEFT} ${Math.round(offsets.toNearPixel(map.size)) - 0.5}H${pen.width}`,
        pen.theme.muted,
        1,
        [5, 3],
      );
    if (map.peakStep !== null)
      pen.stroke(`M${steps.toNearPixel(map.peakStep + 0.5)} ${CAPTION}V${bottom}`, pen.theme.alarm, 1.5);
  }

  function bufferAt(map, x, y) {
    const distance = (row) => {
      const [left, right, upper, lower] = box(row);
      return Math.max(left - x, x - right, upper - y, y - lower, 0);
    };
    const near = map.owners.filter((row) => inSight(row) && distance(row) < 3);
    return near.sort((one, other) => distance(one) - distance(other) || buffers.size[one] - buffers.size[other])[0];
  }

  return {
    label: "Memory map",
    height,
    draw(pen) {
      const map = show.map();
      if (!map)
        return pen.text("Nothing is planned here", pen.width / 2, height / 2, pen.width, pen.theme.muted, "center");
      steps.place(LEFT, pen.width);
      offsets.place(bottom, top);
      const part =
        steps.span < map.steps ? ` · ${formatCount(Math.round(steps.span))} of ${formatCount(map.steps)} steps` : "";
      pen.text(map.caption + part, 0, 7, pen.width, pen.theme.muted);
      drawLeftAxis(pen, offsets, LEFT, pen.width, BYTES);
      drawBottomAxis(pen, steps, bottom, null);
      pen.text("step", LEFT - 14, bottom + 13, LEFT, pen.theme.muted, "right");
      drawCurve(pen, map);
      pen.clipped(LEFT, top, pen.width - LEFT, bottom - top, () => drawBuffers(pen, map));
      pen.clipped(LEFT, CAPTION, pen.width - LEFT, bottom - CAPTION, () => drawMarks(pen, map));
    },
    drag({ dx, dy }) {
      steps.pan(dx);
      offsets.pan(dy);
    },
    zoom: (factor, { x, y, shift }) => (shift || x < LEFT ? offsets.zoom(factor, y) : steps.zoom(factor, x)),
    pick({ x, y }) {
      const [map, step] = [show.map(), Math.floor(steps.toValue(x))];
      if (!map || x < LEFT || y < CAPTION) return null;
      if (y < top) {
        const title = `Step ${formatCount(step)} ${map.stepNames.at(step)}`;
        const alive = map.owners.filter((row) => buffers.first[row] <= step && step <= buffers.last[row]);
        return {
          rows: show.rowsOf(alive),
          describe: () => ({
            title,
            facts: [
              ["live", formatBytes(liveAt(map, step))],
              ["buffers", alive.length],
            ],
          }),
        };
      }
      const row = bufferAt(map, x, y);
      if (row === undefined) return null;
      const open = () => {
        steps.show(buffers.first[row] - 3, buffers.last[row] + 4);
        offsets.show(buffers.drawn[row] - 2 * buffers.size[row], buffers.drawn[row] + 3 * buffers.size[row]);
      };
      return { rows: show.rowsOf([row]), describe: () => show.describe(row), open };
    },
  };
}

// The arenas of a scene, and which of them are on show: one, or one before and one after a rewrite.

const MOST_RATIO = 12;

// With more steps than pixels the boxes would be one smear, so such a map opens on the steps around its peak.
const [MOST_STEPS, OPENING_STEPS] = [1200, 240];

/** `ties` has `alpha(buffer)`, `lit()` and `rowsOf(buffers)`, which join buffers to the view's own rows. */
export function createPlans({ buffers, maps, choices, colourings, stepNames, notes }, ui, ties, height) {
  const byMap = groupRows(range(buffers.size.length), (row) => buffers.map[row]);
  const aliases = groupRows(range(buffers.size.length), (row) => buffers.owner[row]);
  const arenas = maps.map((map, index) => {
    const rows = byMap.get(index) ?? [];
    const owners = rows.filter((row) => buffers.owner[row] === row && buffers.size[row] > 0);
    return { ...map, index, rows, owners, stepNames: stepNames[map.plan] };
  });
  const sides = range(choices[0]?.maps.length ?? 0).map(() => ({
    steps: new Viewport(0, 1, 4),
    offsets: new Viewport(0, 1, 8),
  }));
  // A control brings other arenas. The view stays on one of the same name, even after a scene without it.
  const { memory } = ui;
  let choice = Math.max(
    choices.findIndex(({ name }) => name === memory.arena),
    0,
  );
  let colouring = colourings.find(({ name }) => name === memory.colouring) ?? colourings[0];
  const shown = (side) => arenas[choices[choice]?.maps[side]];
  const picker = menu(
    "Arena",
    choices.map(({ label }) => label),
    choice,
    (at) => {
      memory.arena = choices[at].name;
      choose(at);
      ui.refresh();
    },
  );

  function choose(at) {
    choice = picker.querySelector("select").selectedIndex = at;
    // Before and after share a scale, so that a smaller plan looks smaller, unless it would then vanish.
    const tops = sides.map((_, side) => shown(side)?.top ?? 0);
    sides.forEach(({ steps, offsets }, side) => {
      const { steps: count = 1, peakStep = 0 } = shown(side) ?? {};
      steps.setBounds(0, count);
      if (count > MOST_STEPS) steps.show(peakStep - OPENING_STEPS / 2, peakStep + OPENING_STEPS / 2);
      offsets.setBounds(0, 1.02 * Math.max(tops[side] * MOST_RATIO < largest(tops) ? tops[side] : largest(tops), 1));
    });
  }
  choose(choice);

  function describe(row) {
    const at = (step) => `${formatCount(step)} ${stepNames[buffers.plan[row]].at(step)}`.trim();
    const others = aliases.get(buffers.owner[row]).filter((other) => other !== row);
    return {
      title: buffers.name.at(row),
      facts: [
        ["fault", buffers.fault.at(row)],
        ["size", exactBytes(buffers.size[row])],
        ["tensor", buffers.detail.at(row)],
        ["module", buffers.module.at(row)],
        ["stage", buffers.stage.at(row)],
        ["saved", buffers.stage.at(row) && (buffers.saved[row] === 1 ? "yes, for the backward pass" : "no")],
        ["role", (buffers.purpose.at(row) || buffers.role.at(row)) + (buffers.pinned[row] ? ", pinned" : "")],
        ["source", buffers.source.at(row)],
        [
          "place",
          Number.isNaN(buffers.offset[row])
            ? "not placed yet"
            : `byte ${formatCount(buffers.offset[row])} of ${buffers.place.at(row)}`,
        ],
        ["from step", at(buffers.first[row])],
        ["to step", at(buffers.last[row])],
        ["scope", buffers.scope.at(row)],
        ["same bytes", others.map((other) => buffers.name.at(other)).join(", ")],
      ],
    };
  }

  function reveal(row) {
    const holds = ({ maps: pair }) => pair.includes(buffers.map[row]);
    if (!choices.some(holds)) return;
    if (!holds(choices[choice])) {
      choose(choices.findIndex(holds));
      ui.refresh();
    }
    const { steps, offsets } = sides[choices[choice].maps.indexOf(buffers.map[row])];
    steps.reveal(buffers.first[row], buffers.last[row] + 1, 2);
    offsets.reveal(buffers.drawn[row], buffers.drawn[row] + buffers.size[row], 0);
  }

  const fill = (row) => colouring.fill[row];
  const panels = sides.map((viewports, side) =>
    ui.panel(memoryMap(buffers, { ...ties, ...viewports, map: () => shown(side), fill, describe }, height)),
  );
  const recolour = (at) => {
    colouring = colourings[at];
    memory.colouring = colouring.name;
    ui.refresh();
  };
  return {
    tools: [
      choices.length > 1 && picker,
      sides.length > 0 &&
        colourings.length > 1 &&
        menu(
          "Colour by",
          colourings.map(({ name }) => name),
          colourings.indexOf(colouring),
          recolour,
        ),
    ],
    stage: element(
      "div",
      {},
      element("div.ll-beside", {}, panels),
      notes.map((note) => element("div.ll-footnote", {}, note)),
    ),
    keys: [["Ctrl+Shift+wheel", "zoom the offsets"]],
    shown,
    first: arenas[0],
    colouredBy: () => colouring.name,
    fill,
    describe,
    reveal,
    legend() {
      const inUse = new Set(sides.flatMap((_, side) => shown(side)?.owners ?? []).map(fill));
      const marks = [{ label: "peak", mark: "alarm" }];
      if (sides.some((_, side) => Number.isFinite(shown(side)?.size)))
        marks.push({ label: "end of the arena", mark: "dashed" });
      return sides.length ? [...colouring.legend.filter((entry) => inUse.has(entry.fill)), ...marks] : [];
    },
    zoom: (factor) => sides.forEach(({ steps }) => steps.zoom(factor)),
    reset: () => choose(choice),
  };
}
