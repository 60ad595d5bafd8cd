// Builds side by side: their table, a plot of any two measures, and the same by module.

import { largest, matcher, range, rowsWhere } from "../../shell/js/columns.js";
import { element, fill } from "../../shell/js/dom.js";
import { noteList } from "../../shell/js/notes.js";
import { createScatter } from "../../shell/js/scatter.js";
import { renderer } from "../../shell/js/shell.js";
import { createTable } from "../../shell/js/table.js";
import { menu } from "../../shell/js/toolbar.js";
import { counted } from "../../shell/js/units.js";
import { axisOf, formatChange, formatDifference } from "./measures.js";
import { moduleTable } from "./modules.js";

const [HEIGHT, NEUTRAL, CAP] = [270, -1, 4];
// An interval can be so wide that it would flatten the plot, so it is cut at this many times the largest value.
const MOST_REACH = 1.5;
const VERDICTS = { unchanged: "within the noise", unclear: "too little evidence to say" };

/** A plain click starts again. With Shift, the build is held against the one that was chosen first. */
function selectionWith(selected, row, isAdded) {
  if (!isAdded || !selected.length) return [row];
  return selected.includes(row) ? selected.filter((each) => each !== row) : [selected[0], row];
}

function createPlot(data, ui) {
  const { build, measures, hasFailed, fills } = data;
  const axes = [...data.axes];
  const lacking = element("span.ll-muted");
  let front = [];

  function under(pen, across, up) {
    const [x, y] = axes.map((at) => measures[at]);
    const place = (row) => [across.toPixel(x.values[row]), up.toPixel(y.values[row])];
    const line = front.map(place).sort((one, other) => one[0] - other[0]);
    if (line.length > 1) pen.stroke(`M${line.join("L")}`, pen.theme.fill(fills.best), 1.5, [5, 4]);
    for (const row of range(build.length).filter((each) => !place(each).some(Number.isNaN))) {
      const [atX, atY] = place(row);
      const [left, right] = [x.low[row], x.high[row]].map((end) => across.toPixel(end));
      const [low, high] = [y.low[row], y.high[row]].map((end) => up.toPixel(end));
      const [level, upright] = [(at) => `M${atX - CAP} ${at}h${2 * CAP}`, (at) => `M${at} ${atY - CAP}v${2 * CAP}`];
      pen.alpha(ui.alphaOf(row));
      if (!Number.isNaN(left)) pen.stroke(`M${left} ${atY}H${right}${upright(left)}${upright(right)}`, pen.theme.muted);
      if (!Number.isNaN(low)) pen.stroke(`M${atX} ${low}V${high}${level(low)}${level(high)}`, pen.theme.muted);
    }
  }
  const isChosen = (row) => ui.selected.has(row);
  const scatter = createScatter({
    label: "Builds by two measures",
    height: HEIGHT,
    alphaOf: ui.alphaOf,
    isChosen,
    under,
  });

  function plot() {
    const [x, y] = axes.map((at) => measures[at]);
    front = data.fronts[[Math.min(...axes), Math.max(...axes)].join()];
    const points = range(build.length).map((row) => ({
      row,
      x: x.values[row],
      y: y.values[row],
      radius: 6,
      fill: front.includes(row) ? fills.best : hasFailed[row] ? fills.failed : NEUTRAL,
      isDiamond: !(x.isKnown[row] && y.isKnown[row]),
      label: build.at(row),
      isNamed: true,
    }));
    const isDrawn = (point) => !Number.isNaN(point.x) && !Number.isNaN(point.y);
    const drawn = points.filter(isDrawn);
    const reach = (measure, key) =>
      Math.min(
        largest(drawn.map(({ row }) => measure.high[row] || 0)),
        MOST_REACH * largest(drawn.map((each) => each[key])),
      );
    const ends = drawn.slice(0, 1).map((first) => ({ x: reach(x, "x") || first.x, y: reach(y, "y") || first.y }));
    scatter.show(points, ...[x, y].map(({ axis, column }) => ({ title: axis, ...axisOf(column) })), ends);
    const missing = points.filter((point) => !isDrawn(point)).map(({ label }) => label);
    fill(lacking, missing.length > 0 && `Not drawn, because a figure is missing: ${missing.join(", ")}`);
    ui.redraw();
  }
  plot();

  const titles = measures.map(({ title }) => title);
  const axisMenu = (label, which) =>
    menu(label, titles, axes[which], (at) => {
      axes[which] = at;
      plot();
      ui.refresh();
    });
  const legend = () => {
    const isPartial = (row) => axes.some((at) => !measures[at].isKnown[row] && !Number.isNaN(measures[at].values[row]));
    return [
      { label: "unbeaten on these two measures", fill: fills.best },
      { label: "beaten, or not ranked", fill: NEUTRAL },
      hasFailed.includes(1) && { label: "failed", fill: fills.failed },
      range(build.length).some(isPartial) && { label: "◆ a figure is incomplete", fill: NEUTRAL },
    ].filter(Boolean);
  };
  return {
    scatter,
    legend,
    tools: element("div.ll-toolbar.ll-axes", {}, axisMenu("Plot", 1), axisMenu("against", 0), lacking),
  };
}

function describing(data) {
  const { build, measures, pairs, processes, standing, sums } = data;
  const one = (row) => ({
    title: build.at(row),
    facts: [
      ["standing", standing.at(row)],
      ...measures.map(({ title, texts }) => [title, texts[row]]),
      ...sums.map(({ label, column, values }) => [label, values[row] > 0 && axisOf(column).format(values[row])]),
      ["timed in", processes[row] > 0 && `${processes[row]} process${processes[row] > 1 ? "es" : ""}`],
    ],
  });

  function timeFact(at) {
    const [ratio, low, high] = [pairs.ratio, pairs.ratio_low, pairs.ratio_high].map((each) => formatChange(each[at]));
    const verdict = pairs.verdict.at(at);
    const name = pairs.phase.values.length > 1 ? pairs.phase.at(at) : "Time";
    return [name, `${ratio}${low && ` (${low} to ${high})`}, ${VERDICTS[verdict] ?? verdict}`];
  }

  function two([old, now]) {
    const timed = rowsWhere(pairs.build.length, (at) => pairs.baseline[at] === old && pairs.build[at] === now);
    const amounts = measures.filter(
      ({ column, isKnown }) => !["time_ns", "sqnr_db"].includes(column) && isKnown[old] && isKnown[now],
    );
    const noun = processes[old] && processes[now] ? "review" : "diff";
    const hint = data.isLive ? `Their ${noun} opens below.` : `In a notebook, their ${noun} opens here.`;
    return {
      title: `${build.at(now)} against ${build.at(old)}`,
      facts: [
        ...timed.map(timeFact),
        ...amounts.map(({ title, values }) => [title, formatChange(values[now] / values[old])]),
        ...sums.map(({ label, column, values }) => {
          const change = values[now] - values[old];
          return [label, Math.abs(change) > 0 && formatDifference(column, change)];
        }),
      ],
      extra: () => element("div.ll-footnote", {}, hint),
    };
  }
  return { one, two };
}

export const render = renderer((data, ui) => {
  const { build, measures, standing } = data;
  const count = build.length;
  const [plot, modules, { one, two }] = [data.axes && createPlot(data, ui), moduleTable(data, ui), describing(data)];
  const chosenWith = (row, isAdded) => selectionWith([...ui.selected], row, isAdded);

  function measureColumn({ column, heading, values, texts }) {
    const most = largest(values.filter(Number.isFinite), 1);
    return {
      title: heading,
      value: (row) => values[row],
      format: (_, row) => texts[row],
      bar: column === "sqnr_db" || values.every((value) => value === most) ? null : (row) => (values[row] || 0) / most,
    };
  }
  const builds = createTable(ui, {
    mostRows: 12,
    rows: () => range(count),
    caption: () => null,
    choose(row, { shiftKey, ctrlKey, metaKey }) {
      // Shift+click would select the table's text too.
      getSelection().removeAllRanges();
      ui.select(chosenWith(row, shiftKey || ctrlKey || metaKey), true);
    },
    columns: [
      { title: "Build", value: (row) => build.at(row), fill: (row) => data.fill[row], width: "minmax(110px, 1fr)" },
      ...measures.map(measureColumn),
      { title: "Standing", value: (row) => standing.at(row), width: "minmax(130px, 1fr)" },
    ],
  });
  builds.box.classList.add("ll-builds");

  function pick(at) {
    const row = plot.scatter.pick(at)?.rows[0];
    // A Shift+click that misses must not lose the first build.
    if (row === undefined) return at.shift ? {} : null;
    return { rows: chosenWith(row, at.shift), describe: () => one(row) };
  }

  return {
    count,
    tools: [],
    stage: [builds.box, noteList(data.notes), plot?.tools, plot && ui.panel({ ...plot.scatter, pick })],
    keys: [["Shift+click, Shift+↓", "compare a second build with the selected one"]],
    legend: plot?.legend,
    matcher(query) {
      modules.search(query);
      // A search for a module must not dim every build.
      const isMatch = matcher(query, [build, standing]);
      return isMatch && range(count).some(isMatch) ? isMatch : null;
    },
    describe: (rows) =>
      rows.length === 1 ? one(rows[0]) : rows.length === 2 ? two(rows) : { title: counted(rows.length, "build") },
    overview: () => ({
      title: counted(count, "build"),
      extra: () =>
        element("div.ll-footnote", {}, "Click a build, and Shift+click another to see what changed between them."),
    }),
    refresh: builds.refresh,
    selectionChanged: builds.showSelection,
    reveal: plot?.scatter.reveal,
    zoom: plot?.scatter.zoom,
    reset() {
      plot?.scatter.reset();
      modules.reset();
    },
    table: modules.table,
  };
});
