// What the views of precision share: their notes, their figures, and the switch between the metric and SQNR.
import { element } from "../../shell/js/dom.js";
import { switcher } from "../../shell/js/toolbar.js";

const FIRST_NOTES = 3;

export function noteList(notes) {
  const shown = notes.length > FIRST_NOTES + 1 ? FIRST_NOTES : notes.length;
  const note = (text) => element("div.ll-note", {}, text);
  const summary = element("summary.ll-muted", {}, `${notes.length - shown} more findings`);
  const more = shown < notes.length && element("details", {}, summary, notes.slice(shown).map(note));
  return element("div", {}, notes.slice(0, shown).map(note), more);
}

export const formatMetric = (value) => (Number.isNaN(value) ? "" : String(Number(value.toPrecision(5))));
export const tickDb = (value) => `${value} dB`;

export function formatGain(value, format) {
  if (Number.isNaN(value)) return "unknown";
  return (value > 0 ? "+" : value < 0 ? "-" : "") + (Number.isFinite(value) ? format(Math.abs(value)) : "∞");
}

/** There are two measures only where there is a metric, which is then the first. */
export const measureSwitch = (measures, changed) =>
  measures.length > 1 && switcher("Measure", ["Metric", "SQNR"], (at) => changed(measures[at])).box;
