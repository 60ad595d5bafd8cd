// Each operation by its FLOPs for each byte and the rate that it reached. Both axes are logarithmic.
import { largest } from "../../shell/js/columns.js";
import { element } from "../../shell/js/dom.js";
import { createScatter } from "../../shell/js/scatter.js";
import { formatRate } from "../../shell/js/units.js";

const [LEAST_RADIUS, MOST_RADIUS] = [2.5, 11];
const UNITS = { gflop_per_s: "GFLOP/s", gb_per_s: "GB/s" };
const DIMMED = 0.18;

/** The most GFLOP/s that a ceiling allows at an intensity; Infinity if the user gave none. */
export const roofAt = (ceiling, intensity) =>
  Math.min(ceiling.gflop_per_s ?? Infinity, (ceiling.gb_per_s ?? Infinity) * intensity);

export function ceilingInputs(ceiling, changed) {
  return Object.entries(UNITS).map(([key, unit]) => {
    const oninput = () => {
      ceiling[key] = input.valueAsNumber > 0 ? input.valueAsNumber : null;
      changed();
    };
    const properties = { type: "number", min: 0, step: "any", value: ceiling[key] ?? "", placeholder: "none", oninput };
    const input = element("input.ll-field", { ...properties, "aria-label": `Ceiling in ${unit}` });
    return element("label", {}, input, ` ${unit}`);
  });
}

export function roofline({ operations, roofline: { operation } }, state, ceiling, height, items) {
  const longest = largest(Array.from(operation, (row) => operations.time_ns[row]));
  const points = Array.from(operation, (row) => ({
    row,
    x: operations.flops[row] / operations.moved_bytes[row],
    y: operations.gflop_per_s[row],
    fill: operations.fill[row],
    radius: Math.max(MOST_RADIUS * Math.sqrt(operations.time_ns[row] / longest), LEAST_RADIUS),
  }));
  const ridge = () => (ceiling.gflop_per_s ?? Infinity) / (ceiling.gb_per_s ?? Infinity);
  const onRoof = (intensities) =>
    intensities.map((x) => ({ x, y: roofAt(ceiling, x) })).filter(({ x, y }) => x > 0 && Number.isFinite(x + y));

  const scatter = createScatter({
    label: "Roofline",
    height,
    alphaOf: (row) => (items.isListed("operations", row) ? 1 : DIMMED),
    isChosen: (row) => state.item?.list === "operations" && state.item.row === row,
    under(pen, across, up) {
      const corners = onRoof([10 ** across.viewport.min, ridge(), 10 ** across.viewport.max]);
      const path = corners.map(({ x, y }) => `${across.toPixel(x)} ${up.toPixel(y)}`).join("L");
      if (path) pen.stroke(`M${path}`, pen.theme.ink, 1.5);
    },
  });

  function fit() {
    const axis = (title) => ({ title, format: formatRate, isLog: true });
    const roof = onRoof([...points.map(({ x }) => x), ridge()]);
    scatter.show(points, axis("FLOPs for each byte moved"), axis("GFLOP/s"), roof);
  }
  fit();

  return {
    ...scatter,
    fit,
    pick(at) {
      const row = scatter.pick(at)?.rows[0];
      if (row === undefined) return null;
      return { act: () => items.chooseOperation(row), describe: () => items.describe({ list: "operations", row }) };
    },
  };
}
