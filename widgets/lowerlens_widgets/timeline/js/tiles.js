// Tiles of spans, and where they come from: the browser's own copy, the kernel, or the left-heavy tree.
import { bisect, groupRows, largest, range, rowsWhere } from "../../shell/js/columns.js";
import { sortIntoLanes } from "../../shell/js/lanes.js";
import { formatNs, formatShare } from "../../shell/js/units.js";
import { isRepeat, selfTimesInside, siteTotals } from "./totals.js";

// A tile holds the spans of a window of time in order of their rows, with their runs. `windows.py` makes it.

/** Adds its `lanes`, and the rows of each counter's `series` in order of time. */
function prepared(tile, { sites, lanes }) {
  const { series, time } = tile.counters;
  const inTime = range(time.length).sort((one, other) => time[one] - time[other]);
  return {
    ...tile,
    lanes: sortIntoLanes(tile.spans, sites.lane, lanes.length),
    series: groupRows(inTime, (row) => series[row]),
  };
}

const record = (columns, at) =>
  Object.fromEntries(Object.entries(columns).map(([key, values]) => [key, values.at(at)]));

/** One of some runs, or null. Its `at` is its position among all the runs of the trace. */
export const runOf = (runs, at) => (at >= 0 && at < runs.at.length ? record(runs, at) : null);

export const spanOf = ({ spans, runs }, at) => ({ ...record(spans, at), run: runOf(runs, spans.run[at]) });

/** The last run to start by `time`, or else the first. */
export const runAt = ({ runs }, time) =>
  runOf(runs, Math.max(bisect(0, runs.start.length, (at) => runs.start[at] > time) - 1, 0));

/** Where a value is in a column that ascends, or -1. */
function placeIn(column, value) {
  const at = bisect(0, column.length, (each) => column[each] >= value);
  return column[at] === value ? at : -1;
}

// The left-heavy tree of each phase, in the form of a tile.

export function heavyTiles({ heavy, sites, lanes, phases }) {
  const all = sortIntoLanes(heavy, sites.lane, lanes.length);
  return phases.map((_, at) => {
    const own = all.map((nodes) => nodes.filter((node) => heavy.phase[node] === at));
    const ends = own.flatMap((nodes) => Array.from(nodes, (node) => heavy.start[node] + heavy.duration[node]));
    return { spans: heavy, lanes: own, grain: 0, end: largest(ends, 1) };
  });
}

export const sitesOfNode = ({ node: nodes }, node) => rowsWhere(nodes.length, (site) => nodes[site] === node);

export function describeNode({ heavy, sites }, node, whole) {
  const isKernel = (site) => isRepeat(sites, site) && sites.node[sites.parent[site]] === node;
  const parts = new Set([node, ...rowsWhere(sites.node.length, isKernel).map((site) => sites.node[site])]);
  const self = [...parts].reduce((sum, part) => sum + heavy.self[part], 0);
  const isItemized = sites.call.at(heavy.site[node]) !== sites.op.at(heavy.site[node]);
  return {
    title: sites.call.at(heavy.site[node]) || sites.label.at(heavy.site[node]),
    facts: [
      ["per run", `${formatNs(heavy.duration[node])}, ${formatShare(heavy.duration[node], whole)}`],
      [isItemized ? "unexplained" : "self time", `${formatNs(self)}, ${formatShare(self, whole)}`],
      ["calls per run", Number(heavy.calls[node].toFixed(1))],
    ],
  };
}

// The source of a timeline whose spans are all in the browser. A page of a long trace has only some runs in full, and
// gives null for what it cannot know. `fetchedSource` has the same methods.

export function heldSource(data) {
  const tile = prepared(data.held, data);
  const { spans, runs, whole } = tile;
  const where = (test) => rowsWhere(spans.row.length, test);
  const wholeRuns = whole && range(whole.at.length).map((at) => runOf(whole, at));
  const isWhole = (run) => !whole || whole.at.includes(run);
  const isInRun = (run) => (at) => runs.at[spans.run[at]] === run;

  function isInFull(low, high) {
    if (!whole) return true;
    const touched = wholeRuns.filter(({ start, end }) => start <= high && end >= low);
    const margin = (high - low) / 50;
    const [first, last] = [touched[0], touched.at(-1)];
    if (!first || last.at - first.at >= touched.length) return false;
    return (
      (first.at === 0 || first.start <= low + margin) && (last.at === data.runCount - 1 || last.end >= high - margin)
    );
  }

  return {
    wholeRuns,
    tileFor: () => tile,
    isInFull,
    span: async (row) => spanOf(tile, placeIn(spans.row, row)),
    run: async (at) => runOf(runs, placeIn(runs.at, at)),
    durations: async (site) => (whole ? null : where((at) => spans.site[at] === site).map((at) => spans.duration[at])),
    rows: async (sites, run) =>
      where((at) => isInRun(run)(at) && sites.includes(spans.site[at])).map((at) => spans.row[at]),

    /** Of a `range` of time, or of the spans that are among `rows` and in the run at the position `run`. */
    async totals({ range: extent, run, rows }) {
      if (extent)
        return isInFull(...extent) ? siteTotals(spans, selfTimesInside(spans, data.sites.parent, ...extent)) : null;
      if (run === undefined ? whole : !isWhole(run)) return null;
      const among = rows ? rows.map((row) => placeIn(spans.row, row)) : range(spans.row.length);
      const own = run === undefined ? among : among.filter(isInRun(run));
      return siteTotals(
        spans,
        own.map((at) => [at, spans.self[at]]),
      );
    },

    /** The row of the next span in time that is of one of the sites, or with `by` -1 of the one before. */
    async next(sites, from, by) {
      const wanted = new Set(sites);
      const order = (at, { start, row }) => by * (spans.start[at] - start || spans.row[at] - row);
      let best = null;
      for (let at = 0; at < spans.row.length; at++) {
        if (!wanted.has(spans.site[at]) || order(at, from) <= 0 || (best && order(at, best) > 0)) continue;
        if (isWhole(runs.at[spans.run[at]])) best = { start: spans.start[at], row: spans.row[at] };
      }
      return best?.row;
    },
  };
}

// The source of a timeline that is too long to send. It keeps tiles at several levels of detail, and asks the kernel
// for the rest. An answer is null if the kernel failed. `heldSource` has the same methods.

const KEPT_TILES = 24;
// A tile is asked for with a window to either side, and a third finer than is needed, so that it outlasts some moves.
const [WINDOWS, CELLS_PER_PIXEL] = [3, 1.35];

export function fetchedSource(data, ui) {
  const { opening, end } = data;
  const first = opening.tiles.map((tile) => prepared(tile, data));
  let [recent, awaited, refused] = [[], null, null];
  const known = () => [...recent, ...first];
  const rowsOf = (totals) => totals && range(totals.site.length).map((at) => record(totals, at));
  const chosen = () => ui.isPartlySelected || [...ui.selected];

  /** A summary lacks most spans, so it is asked for again with those of a new selection. */
  const hasSelection = (tile) =>
    !ui.selected.size || tile.selected === ui.selected || !(tile.grain || ui.isPartlySelected);
  const covers = (tile, low, high) => tile.low <= Math.max(low, 0) && tile.high >= Math.min(high, end);

  async function fetch({ low, high, span, end: pixels }) {
    const reach = (span * (WINDOWS - 1)) / 2;
    const [from, to] = [Math.max(Math.floor(low - reach), 0), Math.min(Math.ceil(high + reach), end)];
    const cells = Math.max(Math.ceil(((to - from) / span) * pixels * CELLS_PER_PIXEL), 1);
    if (awaited || refused === low || from >= to) return;
    const { selected } = ui;
    awaited = ui.fetch({ ask: "window", low: from, high: to, cells, rows: chosen() });
    const tile = await awaited;
    awaited = null;
    if (tile) recent = [{ ...prepared(tile, data), selected }, ...recent].slice(0, KEPT_TILES);
    else refused = low;
    ui.redraw();
  }

  return {
    /** The best tile at hand. If a better one is needed now or soon, it is asked for, and the view drawn again. */
    tileFor(viewport) {
      const { low, high, span } = viewport;
      const isSharp = (tile) => tile.grain * viewport.pixelsPerValue <= 1 && hasSelection(tile);
      const covering = known().filter((tile) => covers(tile, low, high));
      const lasting = covering.find((tile) => isSharp(tile) && covers(tile, low - span / 3, high + span / 3));
      if (!lasting) fetch(viewport);
      return (
        lasting ?? covering.find(isSharp) ?? covering.reduce((best, each) => (each.grain < best.grain ? each : best))
      );
    },

    async span(row) {
      const tile = known().find(({ spans }) => placeIn(spans.row, row) >= 0) ?? (await ui.fetch({ ask: "span", row }));
      return tile && spanOf(tile, placeIn(tile.spans.row, row));
    },

    async run(at) {
      const runs = known().find(({ runs }) => placeIn(runs.at, at) >= 0)?.runs ?? (await ui.fetch({ ask: "run", at }));
      return runs && runOf(runs, placeIn(runs.at, at));
    },

    async totals({ range: extent, run, rows }) {
      if (run === opening.run && !rows) return rowsOf(opening.totals);
      // The picture goes first: the next frame asks for its window, and a table takes as long to fill as that.
      await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
      await awaited;
      return rowsOf(await ui.fetch({ ask: "totals", range: extent, run, rows: rows && chosen() }));
    },

    durations: async (site) => (await ui.fetch({ ask: "durations", site }))?.durations,
    rows: async (sites, run) => [...((await ui.fetch({ ask: "rows", sites, run }))?.rows ?? [])],
    next: async (sites, { start, row }, by) =>
      (await ui.fetch({ ask: "next", sites, start, row, by }))?.row ?? undefined,
  };
}
