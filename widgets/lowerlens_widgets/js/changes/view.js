// The view of a review, whose rows are ops with times, and of a diff, whose rows are differences with bytes.
import { largest, range, rowsWhere } from "../shared/columns.js";
import { element } from "../shared/dom.js";
import { matcher } from "../shared/search.js";
import { renderer } from "../shared/shell.js";
import { counted, formatBytes, formatNs } from "../shared/units.js";
import { timelines } from "./timelines.js";
import { waterfall } from "./waterfall.js";

/** A dot for each process, on a line for each side. */
function distributions({ side, ns }, rows) {
  const times = rows.map((row) => ns[row]);
  const [low, high] = [0.95 * Math.min(...times), 1.05 * largest(times, 1)];
  const dot = (row) =>
    element("i", { title: formatNs(ns[row]), style: { left: `${(100 * (ns[row] - low)) / (high - low)}%` } });
  const line = (name, which) => [
    element("dt", {}, name),
    element("dd.ll-dots", {}, rows.filter((row) => side[row] === which).map(dot)),
  ];
  const ends = element(
    "dd.ll-ends",
    {},
    [formatNs(low), "a dot per process", formatNs(high)].map((text) => element("span", {}, text)),
  );
  return (
    rows.length > 0 && element("dl.ll-processes", {}, line("baseline", 0), line("candidate", 1), element("dt"), ends)
  );
}

export const render = renderer((data, ui) => {
  const { label, verdict, reason, before, after, change, interval, samples, total } = data;
  const count = label.length;
  const format = data.unit === "ns" ? formatNs : formatBytes;
  const signed = (value) => (value > 0 ? "+" : "") + format(value);
  const runs = data.spans?.row.length ? timelines(data, ui) : null;

  function describe(rows) {
    const [row] = rows;
    if (rows.length > 1)
      return {
        title: counted(rows.length, "row"),
        facts: [["change", signed(rows.reduce((sum, each) => sum + change[each], 0))]],
      };
    return {
      title: label.at(row),
      facts: [
        ["verdict", verdict.at(row)],
        [
          "change",
          Number.isFinite(change[row]) &&
            `${format(before[row]) || "none"} → ${format(after[row]) || "none"}, ${signed(change[row])}`,
        ],
        ["ratio", interval?.at(row)],
        ["why", reason.at(row)],
        ["event", data.event?.at(row)],
      ],
      extra: () =>
        samples &&
        distributions(
          samples,
          rowsWhere(samples.row.length, (at) => samples.row[at] === row),
        ),
    };
  }

  const amount = (title, column, text = format) => ({ title, value: (row) => column[row], format: text });
  return {
    count,
    tools: [],
    stage: [
      ...data.notes.map((note) => element("div.ll-note", {}, note)),
      ui.panel(waterfall(data, ui, signed)),
      runs && ui.panel(runs),
    ],
    legend: () => data.legend,
    matcher: (query) => matcher(query, [label, verdict, reason]),
    describe,
    overview: () =>
      total && {
        title: "The whole run",
        facts: [
          ["on its own", total.verdict],
          ["ratio", total.interval],
        ],
        extra: () => distributions(total, range(total.ns.length)),
      },
    reveal: (row) => runs?.reveal(row),
    zoom: runs && ((factor) => runs.viewport.zoom(factor)),
    reset: () => runs?.viewport.reset(),
    table: {
      rows: () => rowsWhere(count, ui.isMatch ?? (() => true)),
      caption: (rows) => counted(rows.length, interval ? "op" : "difference"),
      sortBy: interval ? 2 : undefined,
      columns: [
        { title: "Name", value: (row) => label.at(row), fill: (row) => data.fill[row], width: "minmax(130px, 2fr)" },
        { title: "Verdict", value: (row) => verdict.at(row), width: "84px" },
        amount("Change", change, signed),
        interval
          ? { ...amount("Ratio (95%)", data.ratio, (_, row) => interval.at(row)), width: "140px" }
          : { title: "Why", value: (row) => reason.at(row), width: "minmax(100px, 1.5fr)" },
      ],
    },
  };
});
