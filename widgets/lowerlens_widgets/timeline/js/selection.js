// The selected spans: what is said of them, where they are, and how the keys move on from them.

import { largest, rowsWhere } from "../../shell/js/columns.js";
import { element } from "../../shell/js/dom.js";
import { lastStarted, spanAt } from "../../shell/js/lanes.js";
import { counted, formatCount, formatNs, formatShare } from "../../shell/js/units.js";
import { following } from "./state.js";
import { outermost, sumOf } from "./totals.js";

const BINS = 30;

/** How many of the sorted values fall in each bin. The last bin also takes the outliers beyond `high`. */
function histogram(sorted, high, bins = BINS) {
  const binOf = (value) => Math.min(Math.floor(((value - sorted[0]) / (high - sorted[0] || 1)) * bins), bins - 1);
  const counts = new Array(bins).fill(0);
  for (const value of sorted) counts[binOf(value)]++;
  return { counts, binOf };
}

function distribution(durations, own) {
  const times = Float64Array.from(durations).sort();
  if (times.length < 2) return null;
  const high = times[Math.ceil(0.99 * (times.length - 1))];
  const { counts, binOf } = histogram(times, high);
  const most = Math.max(...counts);
  const bar = (count, bin) =>
    element(bin === binOf(own) ? "i.ll-chosen" : "i", {
      style: { height: count ? `${Math.max((100 * count) / most, 6)}%` : "0" },
    });
  const median = (times[(times.length - 1) >> 1] + times[times.length >> 1]) / 2;
  const ends = [
    formatNs(times[0]),
    `${counted(times.length, "call")}, median ${formatNs(median)}`,
    formatNs(high) + (high < times.at(-1) ? "+" : ""),
  ];
  return element(
    "div",
    {},
    element("div.ll-histogram", {}, counts.map(bar)),
    element(
      "div.ll-ends",
      {},
      ends.map((text) => element("span", {}, text)),
    ),
  );
}

/**
 * Calls and their time, in the run in sight and over the warm runs of its phase, which is what `ops` counts.
 * The totals of all runs, or of that one, are null on a page that lacks them.
 */
function describeMany({ sites }, totals, { run, totals: inRun }, { runName, phase }) {
  const [calls, here] = [totals ?? inRun ?? [], inRun ?? []].map((each) => outermost(sites, each));
  const ops = new Set(calls.map(({ site }) => sites.call.at(site)));
  const [op] = ops.size === 1 ? ops : [];
  const amount = (among) =>
    among.length > 0 && `${counted(sumOf(among, "count"), "call")}, ${formatNs(sumOf(among, "duration"))}`;
  const { at, name, warmCount } = phase();
  const isWarm = ({ site }) => sites.phase[site] === at;
  const isSpread = sumOf(here, "count") < sumOf(calls, "count");
  return {
    title: counted(sumOf(calls, "count"), "call") + (op ? ` of ${op}` : ""),
    facts: [
      [`in ${runName(run)}`, amount(here) && `${amount(here)}, ${formatShare(sumOf(here, "duration"), run.duration)}`],
      [`in ${counted(warmCount, `warm ${name ? `${name} ` : ""}run`)}`, isSpread && amount(calls.filter(isWarm))],
      [
        "in other runs",
        totals ? isSpread && amount(calls.filter((each) => !isWarm(each))) : "not counted on this page",
      ],
    ],
  };
}

export function describeSpan({ sites }, { site, start, duration, self, run }, { runName }, durations) {
  return {
    title: sites.label.at(site),
    facts: [
      ["takes", formatNs(duration) + (run ? `, ${formatShare(duration, run.duration)} of ${runName(run)}` : "")],
      ["self time", self !== duration && formatNs(self)],
      ["shapes", sites.detail.at(site)],
      ["module", sites.module.at(site)],
      ["instruction", formatCount(sites.instruction[site])],
      ["source", sites.source.at(site)],
      ["event", sites.name.at(site) !== sites.label.at(site) && sites.name.at(site)],
      ["starts at", formatNs(start - (run?.start ?? 0))],
    ],
    extra: () => durations && distribution(durations, duration),
  };
}

export function createSelection(data, ui, state, source) {
  const { sites } = data;
  const { viewport } = state;
  const [one, times, all, here] = [0, 1, 2, 3].map(() => following(ui.refresh));
  const marked = new WeakMap();
  const sitesWhere = (test) => rowsWhere(sites.lane.length, test);

  /** What `follow` has of this very selection, or undefined while that is on its way. */
  function current(follow, key, ask) {
    const { selected } = ui;
    const answer = follow([selected, ...key], async () => ({ selected, value: await ask([...selected]) }));
    return answer?.selected === selected ? answer.value : undefined;
  }
  const single = () => current(one, [], ([row]) => source.span(row));
  const totals = () => current(all, [], (rows) => source.totals({ rows }));

  function describe() {
    const waiting = { title: ui.selected.size > 1 ? "Adding up the selected events…" : "Fetching the event…" };
    if (ui.selected.size === 1) {
      const span = single();
      const durations = span && current(times, [], () => source.durations(span.site));
      return span ? describeSpan(data, span, state, durations) : waiting;
    }
    const run = state.listed;
    const inRun = current(here, [run.at], async (rows) => ({
      run,
      totals: await source.totals({ rows, run: run.at }),
    }));
    return inRun && totals() !== undefined ? describeMany(data, totals(), inRun, state) : waiting;
  }

  /** For each lane of a tile, its selected spans. In a left-heavy one, those are the nodes that they went into. */
  function marks(tile) {
    if (!ui.selected.size) return [];
    const known = state.isHeavy && (ui.selected.size === 1 ? single() : totals());
    const kept = marked.get(tile);
    if (kept?.selected === ui.selected && kept.known === known) return kept.lanes;
    const nodes = new Set([known || []].flat().map(({ site }) => sites.node[site]));
    let isChosen = (at) => ui.selected.has(tile.spans.row[at]);
    if (state.isHeavy) isChosen = (node) => nodes.has(node);
    else if (tile.selected === ui.selected) isChosen = (at) => tile.chosen[at];
    marked.set(tile, { selected: ui.selected, known, lanes: tile.lanes.map((lane) => lane.filter(isChosen)) });
    return marked.get(tile).lanes;
  }

  /** Of a selection in many runs, the part in the run in sight is the one to show, and all of that. */
  async function reveal(first) {
    const { selected } = ui;
    const within = async (run) =>
      (selected.size > 1 && (await source.totals({ rows: [...selected], run: run.at }))) || [];
    let [run, parts] = [null, await within(state.listed)];
    if (!parts.length) {
      const span = await source.span(first);
      if (!span) return;
      // The first run of a phase is often a cold one.
      const typical = state.phaseOf(span.run)?.typical;
      if (typical) [run, parts] = [typical, await within(typical)];
      if (!parts.length) [run, parts] = [span.run, span.run ? await within(span.run) : []];
      if (!parts.length) parts = [{ site: span.site, start: span.start, end: span.start + span.duration }];
    }
    if (ui.selected !== selected) return;
    if (state.isHeavy) return void (state.phaseOf(run) && state.showRun(run));
    if (!parts.some(({ site }) => state.isShown(sites.lane[site]))) state.showsAll = true;
    if (run && run.at !== state.listed.at && !state.brush) state.showRun(run);
    const start = parts.reduce((least, part) => Math.min(least, part.start), Infinity);
    viewport.reveal(
      start,
      largest(
        parts.map(({ end }) => end),
        start + 1,
      ),
    );
    ui.refresh();
  }

  async function step(row, dx, dy) {
    const from = row === undefined ? null : await source.span(row);
    const lane = from ? sites.lane[from.site] : 0;
    if (from && dx)
      return source.next(
        sitesWhere((site) => sites.lane[site] === lane),
        from,
        dx,
      );
    const { spans, lanes } = source.tileFor(viewport);
    const places = lanes[from ? lane + dy : 0] ?? [];
    if (!from)
      return spans.row[places[Math.max(lastStarted(places, spans.start, viewport.low + viewport.span / 2), 0)]];
    return spans.row[spanAt(places, spans, from.start + Math.min(from.duration / 2, 1), Math.max(from.duration, 1))];
  }

  /** A search finds sites, whose spans are counted and gone through in order of time. */
  function matches(isMatch) {
    const found = sitesWhere(isMatch);
    return {
      count: found.reduce((count, site) => count + sites.count[site], 0),
      async next(row, by) {
        const from = (row !== undefined && (await source.span(row))) || { start: Math.floor(viewport.low), row: -1 };
        const farEnd = { start: by > 0 ? -1 : data.end + 1, row: -1 };
        return (await source.next(found, from, by)) ?? source.next(found, farEnd, by);
      },
    };
  }

  return { describe, marks, reveal, step, matches, site: () => (ui.selected.size ? single()?.site : undefined) };
}
