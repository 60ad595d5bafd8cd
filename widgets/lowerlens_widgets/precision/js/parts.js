// What the views of precision share: their figures, and the switch between the metric and SQNR.
import { switcher } from "../../shell/js/toolbar.js";

export const formatMetric = (value) => (Number.isNaN(value) ? "" : String(Number(value.toPrecision(5))));
export const tickDb = (value) => `${value} dB`;

export function formatGain(value, format) {
  if (Number.isNaN(value)) return "unknown";
  return (value > 0 ? "+" : value < 0 ? "-" : "") + (Number.isFinite(value) ? format(Math.abs(value)) : "∞");
}

/** There are two measures only where there is a metric, which is then the first. */
export const measureSwitch = (measures, changed) =>
  measures.length > 1 && switcher("Measure", ["Metric", "SQNR"], (at) => changed(measures[at])).box;
