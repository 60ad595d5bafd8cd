// The timeline view: where the time of a run went.
import { groupRows, largest, matcher } from "../../shell/js/columns.js";
import { element } from "../../shell/js/dom.js";
import { renderer } from "../../shell/js/shell.js";
import { labelled, menu, stepper, toggle } from "../../shell/js/toolbar.js";
import { counted, formatCount, formatNs, formatShare } from "../../shell/js/units.js";
import { flame } from "./flame.js";
import { minimap, runStrip } from "./overviews.js";
import { createSelection } from "./selection.js";
import { createState, following } from "./state.js";
import { fetchedSource, heldSource } from "./tiles.js";
import { isRepeat, sumOf } from "./totals.js";

// The table of self times, in the run in sight or a chosen range.

function selfTimeTable({ sites }, ui, state, source, chosenSite) {
  const follow = following(ui.refresh);
  let [caption, lines, whole, most] = ["", new Map(), 0, 1];
  const keyOf = (site) => {
    const { name } = state.colouring;
    return sites[name].at(site) || (name === "op" ? sites.label.at(site) : `(no ${name})`);
  };

  async function ask() {
    const { brush, listed } = state;
    const what = brush ? `the chosen ${formatNs(brush[1] - brush[0])}` : state.runName(listed);
    const totals = await source.totals(brush ? { range: brush } : { run: listed.at });
    if (totals) return { caption: `Self time in ${what}`, totals };
    return { caption: source.wholeRuns ? `This page has only a summary of ${what}` : "", totals: [] };
  }

  const lineOf = (totals) => ({
    ns: sumOf(totals, "self"),
    calls: sumOf(
      totals.filter(({ site }) => !isRepeat(sites, site)),
      "count",
    ),
    longest: totals.reduce((best, each) => (each.most > best.most ? each : best)),
  });

  function rows() {
    const answer = follow([state.brush ?? state.listed.at], ask);
    const shown = (answer?.totals ?? []).filter(({ site }) => state.isShown(sites.lane[site]));
    // A search narrows the sums, and leaves the whole that their shares are of.
    const found = ui.isMatch ? shown.filter(({ site }) => ui.isMatch(site)) : shown;
    const groups = groupRows(found, ({ site }) => keyOf(site));
    lines = new Map([...groups].map(([key, totals]) => [key, lineOf(totals)]));
    whole = sumOf(shown, "self");
    most = largest([...lines.keys()].map(ns), 1);
    const part = sumOf(found, "self");
    const outcome = found.length ? `${formatNs(part)} found, ${formatShare(part, whole)}` : "nothing found";
    caption = (answer?.caption ?? "") + (ui.isMatch && shown.length ? `: ${outcome}` : "");
    return [...lines.keys()];
  }

  const ns = (key) => lines.get(key).ns;
  return {
    rows,
    caption: () => caption,
    choose: (key) => ui.select([lines.get(key).longest.row], true),
    isChosen: (key) => chosenSite() !== undefined && keyOf(chosenSite()) === key,
    sortBy: 2,
    columns: [
      { title: "Name", value: (key) => key, fill: (key) => state.colouring.fill[lines.get(key).longest.site] },
      { title: "Calls", value: (key) => lines.get(key).calls, format: formatCount },
      { title: "Self time", value: ns, format: formatNs, bar: (key) => ns(key) / most, width: "110px" },
      { title: "Share", value: ns, format: (time) => formatShare(time, whole), width: "64px" },
    ],
  };
}

const SEARCHED = ["label", "op", "name", "backend", "module", "detail", "source"];
const EMPTY = {
  count: 0,
  tools: [],
  stage: [],
  matcher: () => null,
  overview: () => null,
  table: { rows: () => [], caption: () => "", columns: [] },
};

/** What a page says if it holds only a part of the trace, with a menu of the runs that it has in full. */
function partNote({ count }, state, runs) {
  const held = runs.length ? `${counted(runs.length, "run")} in full` : "no run in full";
  const names = runs.map((run) => state.runName(run));
  const opened = runs.findIndex(({ at }) => at === state.listed.at);
  return element(
    "div.ll-toolbar",
    {},
    element("span.ll-muted", {}, `This page holds a summary of the trace's ${counted(count, "event")}, and ${held}.`),
    runs.length > 0 && menu("Go to", names, Math.max(opened, 0), (at) => state.showRun(runs[at])),
  );
}

export const render = renderer((data, ui) => {
  const { sites, colourings, runCount } = data;
  if (!runCount) return EMPTY;
  const source = data.held ? heldSource(data) : fetchedSource(data, ui);
  const state = createState(data, ui, source);
  const selection = createSelection(data, ui, state, source);
  const { phases } = state;
  const { wholeRuns } = source;
  const opening = wholeRuns?.some(({ at }) => at === state.listed.at) ? state.listed : (wholeRuns?.[0] ?? state.listed);
  const names = (list) => list.map(({ name }) => name);
  const phaseMenu = menu("Phase", names(phases), 0, (at) => state.showRun(phases[at].typical));

  function open() {
    state.listed = opening;
    state.setHeavy(state.isHeavy);
  }

  async function stepRun(by) {
    const { at } = state.listed;
    const inOrder = by > 0 ? wholeRuns : wholeRuns?.toReversed();
    const run = inOrder
      ? (inOrder.find((each) => by * (each.at - at) > 0) ?? inOrder[0])
      : await source.run((at + by + runCount) % runCount);
    if (run) state.showRun(run);
  }

  const changing = (change) => (at) => {
    change(at);
    ui.refresh();
  };

  const others = data.hasOps.filter((has) => !has).length;
  const allTracks = toggle(
    `${counted(others, "track")} without ops`,
    state.showsAll,
    changing((on) => (state.showsAll = on)),
  );

  open();
  return {
    count: data.count,
    tools: [
      phases.length > 1 && phaseMenu,
      menu(
        "Order",
        ["by time", "left-heavy"],
        0,
        changing((at) => state.setHeavy(at === 1)),
      ),
      colourings.length > 1 &&
        menu(
          "Colour by",
          names(colourings),
          0,
          changing((at) => (state.colouring = colourings[at])),
        ),
      others > 0 && allTracks,
      runCount > 1 && labelled("Run", stepper("run", stepRun)),
    ],
    stage: [
      wholeRuns && partNote(data, state, wholeRuns),
      runCount > 1 && ui.panel(runStrip(data, state)),
      ui.panel(minimap(data, state)),
      ui.panel(flame(data, ui, state, source, selection)),
    ],
    keys: [["Shift+drag", "self times of a range"]],
    refresh() {
      phaseMenu.lastChild.selectedIndex = state.phase().at;
      allTracks.firstChild.checked = state.showsAll;
    },
    legend: () => state.colouring.legend,
    // What a search finds here are sites.
    matcher(query) {
      const test = matcher(
        query,
        SEARCHED.map((key) => sites[key]),
      );
      const hits = test && Array.from(sites.lane, (_, site) => test(site));
      return hits && ((site) => hits[site]);
    },
    matches: selection.matches,
    describe: selection.describe,
    reveal: selection.reveal,
    step: selection.step,
    overview: () => ({
      title: `R${state.runName(state.listed).slice(1)}`,
      facts: [
        ["takes", formatNs(state.listed.duration)],
        ["events", `${formatCount(data.count)} in the trace`],
        ["an event", "click it for its shapes and its times over all runs"],
        ["a range", "Shift+drag for its self times"],
      ],
    }),
    zoom: (factor) => state.viewport.zoom(factor),
    reset: open,
    table: selfTimeTable(data, ui, state, source, selection.site),
  };
});
