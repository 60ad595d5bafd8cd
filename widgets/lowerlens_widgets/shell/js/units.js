// Numbers as people read them. `units.py` prints them the same way.

export const BYTES = [
  ["B", 1],
  ["KiB", 2 ** 10],
  ["MiB", 2 ** 20],
  ["GiB", 2 ** 30],
  ["TiB", 2 ** 40],
];
export const TIME = [
  ["ns", 1],
  ["µs", 1e3],
  ["ms", 1e6],
  ["s", 1e9],
];
const FLOPS = [
  ["FLOP", 1],
  ["kFLOP", 1e3],
  ["MFLOP", 1e6],
  ["GFLOP", 1e9],
  ["TFLOP", 1e12],
];

export const unitFor = (value, units) => units.findLast(([, factor]) => Math.abs(value) >= factor) ?? units[0];

function scaled(value, units) {
  if (!Number.isFinite(value)) return "";
  const [name, factor] = unitFor(value, units);
  const size = Math.abs(value / factor);
  const digits = factor === 1 || size >= 100 ? 0 : size >= 10 ? 1 : 2;
  return `${Number((value / factor).toFixed(digits))} ${name}`;
}

export const formatBytes = (size) => scaled(size, BYTES);
export const formatNs = (duration) => scaled(duration, TIME);
/** A time that was measured. Nothing takes no time, but a clock can be too coarse for it. */
export const formatTaken = (duration) => (duration === 0 ? "< 1 tick" : formatNs(duration));
export const formatFlops = (count) => scaled(count, FLOPS);
export const formatRate = (rate) =>
  Number.isFinite(rate) ? rate.toLocaleString("en-US", { maximumSignificantDigits: 3 }) : "";
export const formatCount = (count) => (Number.isFinite(count) ? count.toLocaleString("en-US") : "");
export const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
export const exactBytes = (size) => (size < 1024 ? formatBytes(size) : `${formatBytes(size)} (${formatCount(size)})`);

export function formatDb(ratio) {
  if (Number.isNaN(ratio)) return "";
  if (ratio === Infinity) return "exact";
  return ratio === -Infinity ? "no signal" : `${ratio.toFixed(1)} dB`;
}

/** A percentage that never rounds something to nothing, or a part to the whole. */
export function formatShare(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  if (share > 0 && share < 1) return "<1%";
  return share > 99 && share < 100 ? ">99%" : `${share.toFixed(0)}%`;
}
