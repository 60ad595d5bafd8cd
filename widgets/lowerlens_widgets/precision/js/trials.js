// The trials of a tuning: how good each choice for the whole program was, against the size of its file.
import { matcher, rowsWhere } from "../../shell/js/columns.js";
import { createScatter } from "../../shell/js/scatter.js";
import { renderer } from "../../shell/js/shell.js";
import { toggle } from "../../shell/js/toolbar.js";
import { BYTES, counted, exactBytes, formatBytes, formatDb, formatNs } from "../../shell/js/units.js";
import { formatMetric, measureSwitch, tickDb } from "./parts.js";

const HEIGHT = 300;
const KINDS = {
  probe: "a probe, with all other layers in float",
  timing: "a timing",
  search: "a choice, on the batches of the search",
  check: "a choice, on the batches that were held out",
};
const AXES = { sqnr_db: { format: tickDb, ends: ["no signal", "exact"] }, metric: { format: String } };

export const render = renderer((data, ui) => {
  const { kind, label, passed, chosen, measures } = data;
  const count = kind.length;
  const isChosen = (row) => ui.selected.has(row);
  const scatter = createScatter({ label: "Trials by their size", height: HEIGHT, alphaOf: ui.alphaOf, isChosen });
  const isWinner = (row) => chosen[row] && kind.at(row) === "search";
  let hasProbes = false;

  function plot({ key, title }) {
    const points = data.whole.map((row) => ({
      row,
      x: data.file_bytes[row],
      y: data[key][row],
      fill: data.fill[row],
      radius: chosen[row] ? 8 : 5,
      isDiamond: kind.at(row) === "check",
      isHollow: !passed[row],
      label: (isWinner(row) ? "Chosen: " : "") + label.at(row),
      isNamed: isWinner(row),
    }));
    scatter.show(
      points.sort((one, other) => other.isNamed - one.isNamed),
      { title: "Size of the file", format: formatBytes, units: BYTES },
      { title: `${title}. Diamonds were measured on the held-out batches`, ...AXES[key] },
    );
    ui.redraw();
  }
  plot(measures[0]);

  const describe = ([row]) => ({
    title: label.at(row) + (chosen[row] ? " (chosen)" : ""),
    facts: [
      ["trial", KINDS[kind.at(row)]],
      ["floor", data.whole.includes(row) && (passed[row] ? "met" : "missed")],
      ["worst SQNR", formatDb(data.sqnr_db[row])],
      ["metric", formatMetric(data.metric[row])],
      ["file", exactBytes(data.file_bytes[row])],
      ["a run takes", formatNs(data.time_ns[row])],
    ],
  });
  const [winner] = rowsWhere(count, (row) => chosen[row] && kind.at(row) === "check");
  const isListed = (row) => (ui.isMatch ? ui.isMatch(row) : hasProbes || kind.at(row) !== "probe");
  const number = (title, values, format) => ({ title, value: (row) => values[row], format });
  return {
    count,
    tools: [
      measureSwitch(measures, plot),
      kind.values.includes("probe") &&
        toggle("List the probes of single layers", hasProbes, (on) => {
          hasProbes = on;
          ui.refresh();
        }),
    ],
    stage: [ui.panel(scatter)],
    legend: () => data.legend,
    matcher: (query) => matcher(query, [kind, label]),
    describe,
    overview: () => (winner === undefined ? null : describe([winner])),
    reveal: scatter.reveal,
    step: scatter.step,
    zoom: scatter.zoom,
    reset: scatter.reset,
    table: {
      rows: () => rowsWhere(count, isListed),
      caption: (rows) => `${rows.length} of ${counted(count, "trial")}`,
      columns: [
        { title: "Trial", value: (row) => kind.at(row), fill: (row) => data.fill[row], width: "78px" },
        { title: "Layers", value: (row) => label.at(row) + (chosen[row] ? " (chosen)" : "") },
        number("File", data.file_bytes, formatBytes),
        number("SQNR", data.sqnr_db, formatDb),
        ...(measures.length > 1 ? [number("Metric", data.metric, formatMetric)] : []),
        number("Time", data.time_ns, formatNs),
      ],
    },
  };
});
