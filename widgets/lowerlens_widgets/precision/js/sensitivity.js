// The view of a sensitivity: what each layer gains by staying in float, against the bytes that this costs.
import { matcher, range, rowsWhere } from "../../shell/js/columns.js";
import { element, fill } from "../../shell/js/dom.js";
import { noteList } from "../../shell/js/notes.js";
import { createScatter } from "../../shell/js/scatter.js";
import { renderer } from "../../shell/js/shell.js";
import { toggle } from "../../shell/js/toolbar.js";
import { BYTES, counted, formatBytes, formatDb } from "../../shell/js/units.js";
import { formatGain, formatMetric, measureSwitch, tickDb } from "./parts.js";

const HEIGHT = 330;
const HINT = "Select a layer for the call that keeps it in float. Shift+click adds others.";
const FORMATS = {
  gain_db: (gain) => formatGain(gain, (size) => `${size.toFixed(2)} dB`),
  metric_gain: (gain) => formatGain(gain, (size) => String(Number(size.toPrecision(3)))),
};

/**
 * `call`, whose last argument is the scheme, with some rows' layers kept in float. A module's name also takes the layers
 * inside it, and only a dict can give those their scheme back.
 */
export function keepingCall(call, keeps) {
  if (!keeps.length) return call;
  const layers = keeps.flatMap((keep) => keep.layers);
  const others = [...new Set(keeps.flatMap((keep) => keep.others))].filter((name) => !layers.includes(name));
  if (!others.length) return `${call.slice(0, -1)}, keep=[${keeps.flatMap((keep) => keep.patterns).join(", ")}])`;
  const start = call.lastIndexOf(", ") + 2;
  const scheme = call.slice(start, -1);
  const rules = [
    `'*': ${scheme}`,
    ...layers.map((name) => `${name}: None`),
    ...others.map((name) => `${name}: ${scheme}`),
  ];
  return `${call.slice(0, start)}{${rules.join(", ")}})`;
}

export const render = renderer((data, ui) => {
  const { module, kind, scheme, measures, keeps } = data;
  const count = module.length;
  let [measure, isLog] = [measures[0], data.isLog];
  const isChosen = (row) => ui.selected.has(row);
  const scatter = createScatter({ label: "Gain against bytes", height: HEIGHT, alphaOf: ui.alphaOf, isChosen });
  const lacking = element("span.ll-muted");
  const noun = keeps.some(({ layers }) => layers.length > 1) ? "trial" : "layer";

  function plot() {
    const { key, title, named } = measure;
    const points = [...new Set([...named, ...range(count)])].map((row) => ({
      row,
      x: data.extra_bytes[row],
      y: data[key][row],
      fill: data.fill[row],
      label: module.at(row),
      isNamed: named.includes(row),
    }));
    scatter.show(
      points,
      { title: data.bytesTitle, format: formatBytes, units: BYTES, isLog, hasZero: true },
      {
        title: `${title} if this layer alone stays in float`,
        format: key === "gain_db" ? tickDb : String,
        hasZero: true,
      },
    );
    const unknown = points.filter(({ y }) => Number.isNaN(y)).length;
    fill(lacking, unknown > 0 && `The picture leaves out ${counted(unknown, noun)} whose gain is not known.`);
    ui.redraw();
  }
  plot();

  const selectionWith = (row, isAdded) => {
    if (!isAdded) return [row];
    return isChosen(row) ? [...ui.selected].filter((each) => each !== row) : [...ui.selected, row];
  };

  function describeOne(row) {
    const { layers } = keeps[row];
    return {
      title: module.at(row),
      facts: [
        [
          "metric",
          measures.length > 1 && `${FORMATS.metric_gain(data.metric_gain[row])}, to ${formatMetric(data.metric[row])}`,
        ],
        ["SQNR", [FORMATS.gain_db(data.gain_db[row]), formatDb(data.sqnr_db[row])].filter(Boolean).join(", to ")],
        ["adds", formatBytes(data.extra_bytes[row])],
        ["kind", kind.at(row)],
        ["otherwise in", scheme.at(row)],
        [counted(layers.length, "layer"), layers.length > 1 && layers.map((name) => name.slice(1, -1)).join("\n")],
      ],
    };
  }

  const describeSeveral = (rows) => ({
    title: counted(rows.flatMap((row) => keeps[row].layers).length, "layer"),
    facts: [
      ["add", `about ${formatBytes(rows.reduce((sum, row) => sum + data.extra_bytes[row], 0))}`],
      ["gain", "Each was measured alone, and gains do not add up. Run the call, and verify() its result."],
    ],
  });

  const gainColumn = ({ key }) => ({
    title: key === "gain_db" ? "SQNR gain" : "Metric gain",
    value: (row) => data[key][row],
    format: FORMATS[key],
    width: "104px",
  });
  return {
    count,
    tools: [
      measureSwitch(measures, (chosen) => {
        measure = chosen;
        plot();
      }),
      toggle("Bytes on a log scale", isLog, (on) => {
        isLog = on;
        plot();
      }),
      lacking,
    ],
    stage: [
      noteList(data.notes),
      ui.panel({
        ...scatter,
        pick(at) {
          const row = scatter.pick(at)?.rows[0];
          // A Shift+click that misses must not lose what was gathered.
          if (row === undefined) return at.shift ? {} : null;
          return { rows: selectionWith(row, at.shift), describe: () => describeOne(row) };
        },
      }),
    ],
    keys: [["Shift+click", "add a layer to the selection, or take it out"]],
    legend: () => data.legend,
    call: (call) =>
      keepingCall(
        call,
        [...ui.selected].sort((one, other) => one - other).map((row) => keeps[row]),
      ),
    matcher: (query) => matcher(query, [module, kind, scheme]),
    describe: (rows) => (rows.length > 1 ? describeSeveral(rows) : describeOne(rows[0])),
    overview: () => ({ ...data.overview, extra: () => element("div.ll-footnote", {}, HINT) }),
    reveal: scatter.reveal,
    step: scatter.step,
    zoom: scatter.zoom,
    reset: scatter.reset,
    table: {
      rows: () => rowsWhere(count, ui.isMatch ?? (() => true)),
      caption: (rows) => counted(rows.length, noun),
      sortBy: 2,
      choose(row, { shiftKey, ctrlKey, metaKey }) {
        // Shift+click would select the table's text too.
        getSelection().removeAllRanges();
        ui.select(selectionWith(row, shiftKey || ctrlKey || metaKey), true);
      },
      columns: [
        { title: "Module", value: (row) => module.at(row), isPath: true, width: "minmax(130px, 2fr)" },
        { title: "Kind", value: (row) => kind.at(row), fill: (row) => data.fill[row], width: "104px" },
        ...measures.map(gainColumn),
        { title: "Adds", value: (row) => data.extra_bytes[row], format: formatBytes },
      ],
    },
  };
});
