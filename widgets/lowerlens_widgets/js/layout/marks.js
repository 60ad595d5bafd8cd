import { drawBox } from "../shared/pen.js";
import { formatBytes } from "../shared/units.js";

const HATCH_PIXELS = 7;

/** Stripes, for bytes that are stored already somewhere else. */
export function hatch(pen, left, right, top, height) {
  const [from, to] = [Math.max(left, 0), Math.min(right, pen.width)];
  let path = "";
  for (let x = from - height; x < to; x += HATCH_PIXELS) path += `M${x} ${top + height}l${height} ${-height}`;
  pen.clipped(from, top, Math.max(to - from - 1, 1), height, () => pen.stroke(path, pen.theme.alarm, 1.5));
}

export function drawRegion(pen, regions, row, left, right, top, height) {
  drawBox(pen, left, right, top, height, regions.fill[row], regions.name.at(row), formatBytes(regions.size[row]));
  if (regions.duplicateOf[row] >= 0) hatch(pen, left, right, top + height - 6, 6);
}

export function outlineSelected(pen, left, right, top, height, colour = pen.theme.ink) {
  pen.outline(left + 0.5, top + 1, Math.max(right - left - 2, 2), height - 2, colour);
}
