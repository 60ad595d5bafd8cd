// The rows pane: a row for each step, with the minimap beside them.

import { element } from "../../shell/js/dom.js";
import { Viewport } from "../../shell/js/viewport.js";
import { BOX, boxOf, drawLaneTitles, drawRows, ROW } from "./rows_drawing.js";
import { EDGE_KINDS } from "./state.js";

/** The rows that are left when the contents of the `collapsed` ones are taken out, and each row's place among them. */
export function visibleRows(ends, isCollapsed) {
  const rows = [];
  const place = new Int32Array(ends.length).fill(-1);
  for (let row = 0; row < ends.length; row = isCollapsed(row) ? ends[row] : row + 1) place[row] = rows.push(row) - 1;
  return { rows, place };
}

// What the rows show now: one of the layouts that Python made, less whatever is collapsed or switched off.

export function createRowState({ layouts, steps }, ui, shared) {
  const { settings } = shared;
  const state = { settings, shared, traced: null, chosen: new Set(), underway: null };
  // By name, so that they outlast the scene.
  const collapsed = (ui.memory.collapsed ??= new Set());
  state.isCollapsed = (row) => state.layout.end[row] > row + 1 && collapsed.has(shared.nameOf(state.layout.step[row]));
  state.toggle = (row) => {
    const name = shared.nameOf(state.layout.step[row]);
    if (!collapsed.delete(name)) collapsed.add(name);
    state.rearrange();
  };
  let standIns = new Map();

  state.isShown = (edge) => settings[EDGE_KINDS[state.layout.edges.kind[edge]]];
  /** A folded row stands for a step of each copy. It shows the one that is selected, or next to that. */
  state.stepAt = (row) => standIns.get(row) ?? state.layout.step[row];
  const withHolders = (step) => (step < 0 ? [] : [...withHolders(steps.parent[step]), step]);

  /** The rows' edges join siblings, so one between the contents of containers is drawn between the containers. */
  function rowsJoined(pair) {
    const [from, to] = pair.map(withHolders);
    const depth = from.findIndex((step, at) => step !== to[at]);
    return `${state.layout.rowOf[from[depth]]},${state.layout.rowOf[to[depth]]}`;
  }

  function retrace() {
    const { rowOf, edges } = state.layout;
    const rowsOf = (some) => new Set([...some].map((step) => rowOf[step]).filter((row) => row >= 0));
    const near = [...(shared.traced?.steps ?? [])].flatMap(withHolders);
    const pairs = new Set(shared.traced?.pairs.map(rowsJoined));
    standIns = new Map([...near, ...[...ui.selected].reverse()].map((step) => [rowOf[step], step]));
    state.chosen = rowsOf(ui.selected);
    const underway = ui.selected.size === 1 && shared.underway(...ui.selected);
    state.underway = underway && [underway.start, underway.done].map((step) => rowOf[step]);
    state.traced = shared.traced && {
      rows: rowsOf(underway ? [...near, ...shared.overlapped(underway)] : near),
      has: (edge) => pairs.has(`${edges.source[edge]},${edges.target[edge]}`),
    };
  }

  state.rearrange = () => {
    const fits = (key) => (layout) =>
      layout[key] === settings[key] || layouts.every((other) => other[key] === layout[key]);
    const layout =
      layouts.filter(fits("bookkeeping")).find((each) => each.folded === settings.folded) ??
      layouts.find(fits("bookkeeping"));
    state.layout = layout;
    state.width = layout.widths[Number(settings.reuse)];
    state.visible = visibleRows(layout.end, state.isCollapsed);
    retrace();
  };

  /** Opens whatever hides some steps. */
  state.uncover = (some) => {
    const { rowOf, step } = state.layout;
    for (const holder of new Set(some.flatMap((each) => withHolders(steps.parent[each]))))
      collapsed.delete(shared.nameOf(step[rowOf[holder]]));
    state.rearrange();
  };

  state.rearrange();
  return state;
}

// A row for each step, with the minimap beside them.

const [MOST_HEIGHT, TITLES, NOTES] = [544, 24, 420];
const [LEAST_SCALE, LEGIBLE_SCALE, MOST_SCALE] = [0.1, 0.82, 2];

export function createRows(data, ui, shared) {
  const [{ steps }, state, leastRows] = [data, createRowState(data, ui, shared), data.code ? 11 : 3];
  const [across, down] = [new Viewport(0, 1), new Viewport(0, 1)];
  const titles = () => (state.layout.lanes.length > 1 ? TITLES : 0);
  const fullHeight = () => state.visible.rows.length * ROW;
  // Collapsing a box leaves the canvas as it is, so that nothing jumps under the pointer.
  const fittingHeight = () => Math.min(MOST_HEIGHT, titles() + Math.max(state.layout.step.length, leastRows) * ROW);
  let [scale, width, height] = [null, 1, fittingHeight()];

  /** Sizes both viewports for the scale, with the given point of the graph at the top left. */
  function moveTo(left, top) {
    const spans = [width / scale, (height - titles()) / scale];
    across.setBounds(0, Math.max(state.width, spans[0]));
    down.setBounds(0, Math.max(fullHeight(), spans[1]));
    across.place(0, width);
    down.place(titles(), height);
    across.show(left, left + spans[0]);
    down.show(top, top + spans[1]);
  }

  function zoom(factor, { x, y } = { x: 0, y: height / 2 }) {
    if (!scale) return;
    const [atX, atY] = [across.toValue(x), down.toValue(y)];
    scale = Math.min(Math.max(scale * factor, LEAST_SCALE), MOST_SCALE);
    moveTo(atX - x / scale, atY - (y - titles()) / scale);
  }

  let pending = null;
  function reveal(row) {
    if (!scale) return void (pending = row);
    moveTo(across.low, down.low);
    const { left, right, y } = boxOf(state, row);
    across.reveal(left, right, 0);
    down.reveal(y - ROW, y + ROW, 0);
  }

  const picture = {
    label: "Schedule graph",
    get height() {
      return fittingHeight();
    },
    draw(pen) {
      ({ width, height } = pen);
      // Another scene of the same steps opens where the last one was.
      const place = scale ? null : ui.memory.rowsPlace;
      scale ??= place?.scale ?? Math.min(Math.max(width / state.width, LEGIBLE_SCALE), 1);
      moveTo(place?.left ?? across.low, place?.top ?? down.low);
      if (pending !== null) reveal(pending);
      [pending, ui.memory.rowsPlace] = [null, { scale, left: across.low, top: down.low }];
      const window = { top: down.low, bottom: down.high, width: across.max, labelled: scale > 0.5, dims: true };
      pen.clipped(0, titles(), width, height, () =>
        pen.scaled(scale, across.toPixel(0), down.toPixel(0), () => drawRows(pen, steps, state, ui, window)),
      );
      if (titles()) drawLaneTitles(pen, state.layout.lanes, (x) => across.toPixel(x), 8);
    },
    drag({ dx, dy }) {
      across.pan(dx);
      down.pan(dy);
    },
    zoom,
    pick(point) {
      const [x, y] = [across.toValue(point.x), down.toValue(point.y)];
      const row = state.visible.rows[Math.floor(y / ROW)];
      if (row === undefined || point.y < titles()) return null;
      const [box, step] = [boxOf(state, row), state.stepAt(row)];
      if (x < box.left || x > box.right || Math.abs(y - box.y) > BOX / 2 + 2) return null;
      const toggle = () => state.toggle(row);
      if (state.layout.end[row] === row + 1) return { rows: [step], open: () => zoom(1 / scale, point) };
      return x < box.left + 22 ? { act: toggle, describe: () => ui.describe([step]) } : { rows: [step], open: toggle };
    },
  };

  const centreOn = ({ y }) => moveTo(across.low, (y / height) * down.max - down.span / 2);
  const minimap = {
    label: "Minimap",
    get height() {
      return fittingHeight();
    },
    draw(pen) {
      const { layout, visible } = state;
      const [perRow, perX] = [(height * ROW) / down.max, (pen.width - 8) / state.width];
      const mark = (at, colour) =>
        pen.rect(
          4 + layout.x[visible.rows[at]] * perX,
          at * perRow,
          layout.boxWidth * perX,
          Math.max(0.7 * perRow, 1),
          colour,
        );
      pen.rect(0, 0, pen.width, height, pen.theme.wash);
      for (let at = 0; at < visible.rows.length; at += Math.max(Math.floor(1 / perRow), 1)) {
        const step = layout.step[visible.rows[at]];
        pen.alpha(ui.alphaOf(step));
        mark(at, pen.theme.fill(shared.colouring.fill[step]));
      }
      pen.alpha(1);
      for (const row of state.chosen) if (visible.place[row] >= 0) mark(visible.place[row], pen.theme.ink);
      pen.outline(
        1,
        (height * down.low) / down.max + 1,
        pen.width - 2,
        Math.max((height * down.span) / down.max - 2, 3),
        pen.theme.accent,
        1.5,
        2,
      );
    },
    drag: centreOn,
    pick: (point) => ({ act: () => centreOn(point) }),
  };

  function whole() {
    const window = { top: 0, bottom: fullHeight(), width: state.width + NOTES, labelled: true, dims: false };
    const draw = (pen) => {
      if (titles()) drawLaneTitles(pen, state.layout.lanes, (x) => x, 8);
      pen.scaled(1, 0, titles(), () => drawRows(pen, steps, state, ui, window));
    };
    return { width: window.width, height: window.bottom + titles(), draw };
  }

  function next(from, by) {
    const row = state.layout.rowOf[from] ?? -1;
    const to = state.visible.rows[row < 0 ? 0 : state.visible.place[row] + by];
    // Within a fold, the steps of the same copy come next.
    const along = from + state.layout.step[to] - state.layout.step[row];
    return state.layout.rowOf[along] === to ? along : state.layout.step[to];
  }

  // The minimap is drawn after the rows, whose viewport it shows.
  const [canvas, beside] = [ui.panel(picture), element("div.ll-minimap", {}, ui.panel(minimap))];
  return {
    box: element("div.ll-beside", {}, canvas, beside),
    height: fittingHeight(),
    zoom,
    whole,
    next,
    hasStubs: () => state.layout.edges.far.some((isFar, edge) => isFar && state.isShown(edge)),
    update() {
      state.rearrange();
      beside.hidden = fittingHeight() < MOST_HEIGHT;
    },
    reveal() {
      const shown = [...ui.selected].filter(shared.isShown);
      state.uncover(shown);
      if (shown.length) reveal(state.layout.rowOf[shown[0]]);
    },
    reset() {
      ui.memory.collapsed.clear();
      state.rearrange();
      [scale, ui.memory.rowsPlace] = [null, null];
      [across, down].forEach((viewport) => viewport.show(0, viewport.span));
    },
  };
}
