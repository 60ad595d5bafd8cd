import { BYTES, formatCount, unitFor } from "./units.js";

function niceStep(least, units) {
  if (units === BYTES) return 2 ** Math.max(Math.ceil(Math.log2(least)), 0);
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return [1, 2, 5, 10].map((each) => each * power).find((step) => step >= least);
}

/** At most `most` round values in [low, high], labelled in one unit. Without units they are plain counts. */
export function ticks(low, high, most, units = null) {
  const step = niceStep((high - low) / Math.max(most, 1), units);
  // The largest unit in which neighbours still differ within two decimals.
  const reach = Math.min(Math.max(Math.abs(low), Math.abs(high)), step * (units === BYTES ? 4 : 100));
  const [name, factor] = units ? unitFor(reach, units) : ["", 1];
  const found = [];
  for (let index = Math.ceil(low / step); index * step <= high && found.length <= most; index++) {
    const value = index * step || 0;
    found.push({ value, label: value ? `${formatCount(value / factor)} ${name}`.trim() : "0" });
  }
  return found;
}

/** Labels beneath `y`, and grid lines from `gridTop` to `gridBottom`. Values count from `origin`. */
export function drawBottomAxis(pen, viewport, y, units, { origin = 0, gridTop = y, gridBottom = y } = {}) {
  const { start, end } = viewport;
  let taken = -Infinity;
  for (const { value, label } of ticks(viewport.low - origin, viewport.high - origin, (end - start) / 85, units)) {
    const x = Math.round(viewport.toPixel(value + origin));
    pen.rect(x, gridTop, 1, gridBottom - gridTop, pen.theme.grid);
    pen.rect(x, y, 1, 4, pen.theme.rule);
    const width = pen.measure(label);
    const left = Math.min(Math.max(x - width / 2, start), end - width);
    if (left > taken) pen.text(label, left, y + 12, width + 1, pen.theme.muted);
    taken = Math.max(taken, left + width + 6);
  }
  pen.rect(start, y, end - start, 1, pen.theme.rule);
}

/** Labels to the left of `left`, and grid lines as far as `right`. */
export function drawLeftAxis(pen, viewport, left, right, units) {
  for (const { value, label } of ticks(viewport.low, viewport.high, (viewport.start - viewport.end) / 30, units)) {
    const y = Math.round(viewport.toPixel(value));
    pen.rect(left, y, right - left, 1, pen.theme.grid);
    pen.text(label, left - 6, y, left - 6, pen.theme.muted, "right");
  }
}
