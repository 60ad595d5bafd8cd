// How each kind of measure is written, and its axis.
import { BYTES, formatBytes, formatFlops, formatNs, TIME } from "../../shell/js/units.js";

const AXES = {
  time_ns: { format: formatNs, units: TIME, hasZero: true },
  flops: { format: formatFlops, hasZero: true },
  sqnr_db: { format: (value) => `${value} dB`, ends: ["no signal", "exact"] },
};

/** `column` is that of the frame `builds`. */
export const axisOf = (column) => AXES[column] ?? { format: formatBytes, units: BYTES, hasZero: true };

/** A difference of two amounts of that column, with its sign. */
export const formatDifference = (column, amount) =>
  amount ? `${amount > 0 ? "+" : "−"}${axisOf(column).format(Math.abs(amount))}` : "the same";

/** A ratio of new to old, as a change. */
export function formatChange(ratio) {
  if (!Number.isFinite(ratio)) return "";
  if (ratio >= 2) return `${Number(ratio.toPrecision(3))} times`;
  const percent = 100 * Math.abs(ratio - 1);
  if (percent < 0.05) return ratio === 1 ? "the same" : ratio > 1 ? "+<0.1%" : "−<0.1%";
  return `${ratio > 1 ? "+" : "−"}${percent.toFixed(1)}%`;
}
