// The view of a review, whose rows are ops with times, and of a diff, whose rows are differences with bytes.
import { largest, matcher, range, rowsWhere } from "../../shell/js/columns.js";
import { element } from "../../shell/js/dom.js";
import { renderer } from "../../shell/js/shell.js";
import { switcher } from "../../shell/js/toolbar.js";
import { counted, formatBytes, formatNs } from "../../shell/js/units.js";
import { Viewport } from "../../shell/js/viewport.js";
import { timelines } from "./timelines.js";

// The table of a review or a diff, which lists ops or modules, and the figures of each phase.

/** The ops that a row of `modules` holds. The root has an empty name. */
function opsOf({ modules, module, phase }, row) {
  const name = modules.module.at(row);
  const isWithin = (own) => !name || own === name || (own.startsWith(name) && "./".includes(own[name.length]));
  return rowsWhere(module.length, (op) => phase.at(op) === modules.phase.at(row) && isWithin(module.at(op)));
}

function columnsOf({ label, fill, verdict, change, ratio, interval, reason }, signed) {
  return [
    // A label has the op and then its module, and rows read alike without either.
    { title: "Name", value: (row) => label.at(row), width: "minmax(340px, 2fr)", isPath: true },
    { title: "Verdict", value: (row) => verdict.at(row), fill: (row) => fill[row], width: "104px" },
    { title: "Change", value: (row) => change[row], format: signed },
    interval
      ? { title: "Ratio (95%)", value: (row) => ratio[row], format: (_, row) => interval.at(row) }
      : { title: "Why", value: (row) => reason.at(row), width: "minmax(100px, 1.5fr)" },
  ];
}

/** `chosenModule()` is the row of `modules` whose ops are the selection, if the table chose them. */
function createChangeTable(data, ui, signed) {
  const { modules } = data;
  const [opColumns, moduleColumns] = [columnsOf(data, signed), modules && columnsOf(modules, signed)];
  const listsModules = () => table.columns === moduleColumns;
  const lists = switcher("List", ["Ops", "Modules"], (at) => {
    table.columns = at ? moduleColumns : opColumns;
    ui.refresh();
  });
  let [chosen, isModuleMatch] = [null, null];
  const chosenModule = () => (chosen?.selection === ui.selected ? chosen.row : null);

  const table = {
    columns: opColumns,
    sortBy: data.interval ? 2 : undefined,
    // What explains the verdict comes first.
    ascending: data.isImproved,
    rows: () =>
      listsModules()
        ? rowsWhere(modules.label.length, isModuleMatch ?? (() => true))
        : rowsWhere(data.label.length, ui.isMatch ?? (() => true)),
    caption: (rows) =>
      element(
        "div.ll-ends",
        {},
        element("span", {}, counted(rows.length, listsModules() ? "module" : data.interval ? "op" : "difference")),
        modules?.label.length > 0 && lists.box,
      ),
    isChosen: (row) => (listsModules() ? row === chosenModule() : ui.selected.has(row)),
    choose(row) {
      ui.select(listsModules() ? opsOf(data, row) : [row], true);
      chosen = listsModules() ? { row, selection: ui.selected } : null;
      ui.refresh();
    },
  };
  const search = (query) => (isModuleMatch = modules && matcher(query, [modules.label, modules.verdict]));
  return { table, chosenModule, search };
}

function phaseTable({ label, verdict, before, after, change, interval }, format, signed) {
  const row = (tag, texts) =>
    element(
      "tr",
      {},
      texts.map((text) => element(tag, {}, text)),
    );
  const figures = (at) => [
    label.at(at),
    verdict.at(at),
    format(before[at]),
    format(after[at]),
    signed(change[at]),
    interval.at(at),
  ];
  return element(
    "table.ll-phases",
    {},
    row("th", ["Phase", "Verdict", "Baseline", "Candidate", "Change", "Ratio (95%)"]),
    range(label.length).map((at) => row("td", figures(at))),
  );
}

// A change as bars, each starting where the one above ends.

const [CAPTION, ROW, VALUE] = [20, 23, 80];

function waterfall({ caption, bars }, ui, signed) {
  const ends = bars.flatMap(({ start, change }) => [start, start + change]);
  const viewport = new Viewport(-largest(ends.map((end) => -end)), largest(ends));
  const isChosen = ({ rows }) =>
    rows.length > 0 && rows.length === ui.selected.size && rows.every((row) => ui.selected.has(row));
  return {
    label: "Waterfall of the change",
    height: CAPTION + ROW * bars.length + 8,
    draw(pen) {
      const labels = Math.min(largest(bars.map(({ label }) => pen.measure(label))) + 16, pen.width * 0.4);
      viewport.place(labels, pen.width - VALUE);
      pen.text(caption, 0, 7, pen.width, pen.theme.muted);
      pen.rect(viewport.toPixel(0), CAPTION, 1, ROW * bars.length, pen.theme.rule);
      bars.forEach((bar, at) => {
        const [from, to] = [bar.start, bar.start + bar.change].map((value) => viewport.toPixel(value));
        const [left, width, top] = [Math.min(from, to), Math.max(Math.abs(to - from), 1.5), CAPTION + at * ROW];
        pen.alpha(bar.rows.length ? largest(bar.rows.map(ui.alphaOf)) : 1);
        pen.text(bar.label, labels - 12, top + ROW / 2, labels - 12, pen.theme.ink, "right");
        pen.rect(left, top + 3, width, ROW - 6, pen.theme.fill(bar.fill), 2);
        if (at < bars.length - 1) pen.rect(to - 0.5, top + ROW - 3, 1, 6, pen.theme.muted);
        if (isChosen(bar)) pen.outline(left, top + 3, width, ROW - 6, pen.theme.ink);
        pen.text(signed(bar.change), left + width + 6, top + ROW / 2, VALUE, pen.theme.muted);
      });
    },
    pick({ y }) {
      const rows = bars[Math.floor((y - CAPTION) / ROW)]?.rows;
      return rows?.length ? { rows } : null;
    },
  };
}

const OF_TIMES =
  "From its own times: the geometric mean of the candidate's processes, divided by that of the baseline's";
const OF_PEERS =
  "Relative to the other ops of its kind in the same runs, so it is not the ratio of the two times above";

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

  const { table, chosenModule, search } = createChangeTable(data, ui, signed);
  const times = (from, to, by) => `${format(from) || "none"} → ${format(to) || "none"}, ${signed(by)}`;

  /** Of an op or a module. Its ratio need not be that of the two times, so it says what it is of. */
  const figures = (of, row) => [
    ["verdict", of.verdict.at(row)],
    [
      interval ? "mean time" : "change",
      Number.isFinite(of.change[row]) && times(of.before[row], of.after[row], of.change[row]),
    ],
    ["ratio", of.interval?.at(row) && `${of.interval.at(row)}\n${of.isAgainstPeers[row] ? OF_PEERS : OF_TIMES}`],
  ];

  function describe(rows) {
    const [row, module] = [rows[0], chosenModule()];
    if (module !== null) return { title: data.modules.label.at(module), facts: figures(data.modules, module) };
    const sum = (column) => rows.reduce((all, each) => all + (column[each] || 0), 0);
    if (rows.length > 1)
      return { title: counted(rows.length, "row"), facts: [["together", times(sum(before), sum(after), sum(change))]] };
    return {
      title: label.at(row),
      facts: [...figures(data, row), ["why", reason.at(row)], ["event", data.event?.at(row)]],
      extra: () =>
        samples &&
        distributions(
          samples,
          rowsWhere(samples.row.length, (at) => samples.row[at] === row),
        ),
    };
  }

  return {
    count,
    tools: [],
    stage: [
      ...data.notes.map((note) => element("div.ll-note", {}, note)),
      data.phases && phaseTable(data.phases, format, signed),
      ui.panel(waterfall(data, ui, signed)),
      runs && ui.panel(runs),
    ],
    legend: () => data.legend,
    matcher(query) {
      search(query);
      return matcher(query, [label, verdict, reason]);
    },
    describe,
    overview: () =>
      total && {
        title: data.phases ? `A run of ${total.phase}` : "The whole run",
        facts: [
          ["on its own", total.verdict],
          ["ratio", total.interval],
        ],
        // With several phases, a process's total is of them all.
        ...(data.phases ? {} : { extra: () => distributions(total, range(total.ns.length)) }),
      },
    reveal: (row) => runs?.reveal(row),
    zoom: runs && ((factor) => runs.viewport.zoom(factor)),
    reset: () => runs?.viewport.reset(),
    table,
  };
});
