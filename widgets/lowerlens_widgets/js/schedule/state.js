// What the graph shows now: one of the layouts that Python made, less whatever is collapsed or switched off.
import { visibleRows } from "./geometry.js";
import { tracer } from "./tracing.js";

export const EDGE_KINDS = ["data", "control", "reuse", "race"];

export function createState({ layouts, colourings, opening }, ui) {
  const settings = (ui.memory.settings ??= {
    ...opening,
    data: true,
    control: true,
    race: true,
    chain: false,
    hops: 1,
  });
  const state = { settings, collapsed: new Set(), colouring: colourings[0], traced: null, chosen: new Set() };
  let trace = null;

  state.isShown = (edge) => settings[EDGE_KINDS[state.layout.edges.kind[edge]]];

  state.retrace = () => {
    const rows = [...new Set([...ui.selected].map((step) => state.layout.rowOf[step]))].filter((row) => row >= 0);
    state.chosen = new Set(rows);
    state.traced = rows.length ? trace(rows, settings.hops, state.isShown) : null;
  };

  state.rearrange = () => {
    const fits = (key) => (layout) =>
      layout[key] === settings[key] || layouts.every((other) => other[key] === layout[key]);
    const layout = layouts.filter(fits("folded")).find(fits("bookkeeping")) ?? layouts[0];
    if (layout !== state.layout) trace = tracer(layout.edges);
    state.layout = layout;
    state.width = layout.widths[Number(settings.reuse)];
    state.visible = visibleRows(layout.end, (row) => state.collapsed.has(layout.step[row]));
    state.retrace();
  };

  /** Opens whatever hides a step, and gives its row. */
  state.uncover = (step) => {
    const row = state.layout.rowOf[step];
    state.layout.end.forEach(
      (end, other) => other < row && row < end && state.collapsed.delete(state.layout.step[other]),
    );
    state.rearrange();
    return row;
  };

  state.rearrange();
  return state;
}
