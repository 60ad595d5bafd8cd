// One axis of a scatter: where each value lies on it, and its ticks.
import { range } from "./columns.js";
import { BYTES } from "./units.js";
import { ticks, Viewport } from "./viewport.js";

// As shares of the values' range: the room around them, and how far beyond them a shelf lies.
const [MARGIN, SHELF] = [0.06, 0.14];
const MOST_ZOOM = 1000;

/** At most about `most` round values between two powers of ten. */
export function logTicks(low, high, most) {
  const span = high - low;
  const steps = [
    [1, 2, 3, 5, 7],
    [1, 2, 5],
    [1, 3],
  ].find(({ length }) => 2 * length * span <= most + length);
  const powers = range(Math.ceil(high) - Math.floor(low) + 1).map((at) => Math.floor(low) + at);
  return powers
    .filter((power) => steps || power % Math.ceil(span / most) === 0)
    .flatMap((power) => (steps ?? [1]).map((step) => Number(`${step}e${power}`)))
    .filter((value) => Math.log10(value) >= low && Math.log10(value) <= high);
}

function multiples(low, high, step) {
  const first = Math.ceil(low / step);
  return range(Math.max(Math.floor(high / step) - first + 1, 0)).map((at) => (first + at) * step || 0);
}

/** At most about `most` round values in [low, high], which may be fractions. */
export function linearTicks(low, high, most) {
  const least = (high - low) / Math.max(most, 1);
  const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
  return multiples(low, high, step).map((value) => Number(value.toPrecision(12)));
}

/**
 * An axis has a `title` and `format(value)`. It may have `units` (`BYTES` or `TIME`), `isLog`, `hasZero` to keep 0 in
 * sight, and `ends`, the names of its two shelves. Those hold what has no place on it: an infinity, or on a logarithmic
 * axis what is not above 0.
 */
export class Scale {
  constructor(axis, values) {
    this.axis = axis;
    const positions = [...values, ...(axis.hasZero && !axis.isLog ? [0] : [])].map((value) => this.unbounded(value));
    const finite = positions.filter(Number.isFinite).sort((one, other) => one - other);
    const [least, most] = [finite[0] ?? 0, finite.at(-1) ?? 0];
    // One value alone gets some room, and so do values that are too close for two logarithmic ticks.
    const span = axis.isLog ? Math.max(most - least, 0.7) : most - least || Math.abs(most) / 5 || 1;
    const [low, high] = [(least + most - span) / 2, (least + most + span) / 2];
    this.shelves = [low - SHELF * span, high + SHELF * span];
    this.isShelved = [-Infinity, Infinity].map((end) => positions.includes(end));
    this.reach = [low - MARGIN * span, high + MARGIN * span];
    const [min, max] = [low, high].map((end, at) => (this.isShelved[at] ? this.shelves[at] : end));
    this.viewport = new Viewport(min - MARGIN * span, max + MARGIN * span, span / MOST_ZOOM);
  }

  unbounded(value) {
    return this.axis.isLog ? Math.log10(Math.max(value, 0)) : value;
  }

  positionOf(value) {
    const position = this.unbounded(value);
    return Math.abs(position) === Infinity ? this.shelves[Number(position > 0)] : position;
  }

  toPixel(value) {
    return this.viewport.toPixel(this.positionOf(value));
  }

  /** Those in sight, as `{ position, label }`, with `isShelf` for a shelf. */
  ticks(most) {
    const { viewport, axis } = this;
    const [low, high] = [Math.max(viewport.low, this.reach[0]), Math.min(viewport.high, this.reach[1])];
    const { ends = [axis.isLog ? "≤ 0" : "−∞", "∞"] } = axis;
    const shelves = this.shelves
      .map((position, at) => ({ position, label: ends[at], isShelf: true }))
      .filter(({ position }, at) => this.isShelved[at] && position >= viewport.low && position <= viewport.high);
    const own = low < high ? roundValues(axis, low, high, most) : [];
    return [...shelves, ...own.map(({ value, label }) => ({ position: this.unbounded(value), label }))];
  }
}

function roundValues({ isLog, units, format }, low, high, most) {
  const named = (values) => values.map((value) => ({ value, label: format(value) }));
  if (isLog) {
    const [from, to] = [low, high].map((power) => power / Math.log10(2));
    const values =
      units === BYTES
        ? multiples(Math.max(from, 0), to, Math.ceil((to - from) / most)).map((power) => 2 ** power)
        : logTicks(low, high, 2 * most);
    if (values.length > 1) return named(values);
    return roundValues({ units, format }, 10 ** low, 10 ** high, most);
  }
  return units ? ticks(low, high, most, units) : named(linearTicks(low, high, most));
}
