// The schedule view: what runs, in which order, and what waits for what, as a graph or as a row for each step.
import { largest, range, rowsWhere } from "../../shell/js/columns.js";
import { download, element } from "../../shell/js/dom.js";
import { Pen, SvgPen, wrapLine } from "../../shell/js/pen.js";
import { renderer } from "../../shell/js/shell.js";
import { createList, ROW_HEIGHT } from "../../shell/js/table.js";
import { button, labelled, menu, switcher, toggle } from "../../shell/js/toolbar.js";
import { counted, formatBytes, formatCount, formatTaken } from "../../shell/js/units.js";
import { changesText, describeStep, describeSteps, detailTitle } from "./describing.js";
import { createGraph } from "./graph.js";
import { createRows } from "./rows.js";
import { createState, DASHES, EDGE_KINDS, searcher } from "./state.js";
import { isAbsent } from "./tree.js";

// Generated code beside the graph. A step and its lines select each other.

// Of the style sheet's monospaced font, and the padding and scroll bar beside a line.
const [LETTER_WIDTH, MARGINS] = [7, 26];

function createCodePane({ text, step }, ui, height) {
  let [letters, lines] = [0, []];
  const line = (at) =>
    element(
      ui.selected.has(lines[at].step) ? "div.ll-row.ll-chosen" : "div.ll-row",
      { onclick: () => ui.select(lines[at].step >= 0 ? [lines[at].step] : [], true) },
      element("span", {}, lines[at].text),
    );
  const list = createList(line, Math.floor(height / ROW_HEIGHT));
  list.box.classList.add("ll-listing", "ll-code");

  function showSelection() {
    list.update(lines.length);
    // A step has lines in several functions; those nearest to what is in sight are meant.
    const here = list.box.scrollTop / ROW_HEIGHT;
    const own = range(lines.length).filter((at) => ui.selected.has(lines[at].step));
    if (own.length) list.scrollTo(own.reduce((best, at) => (Math.abs(at - here) < Math.abs(best - here) ? at : best)));
  }

  function wrap() {
    const fitting = Math.max(Math.floor((list.box.offsetWidth - MARGINS) / LETTER_WIDTH), 24);
    if (!list.box.offsetWidth || fitting === letters) return;
    letters = fitting;
    lines = range(text.length).flatMap((at) =>
      wrapLine(text.at(at), letters).map((part) => ({ text: part, step: step[at] })),
    );
    showSelection();
  }
  // Changing a size while sizes are being reported is an error.
  new ResizeObserver(() => requestAnimationFrame(wrap)).observe(list.box);
  return { box: list.box, showSelection };
}

// A whole picture as SVG, under its titles and its legend.

const [MARGIN, LINE, LEAST_WIDTH, SWATCH] = [12, 20, 640, 22];
const MARKS = {
  line: ["muted", DASHES.data],
  dotted: ["muted", DASHES.control],
  dashed: ["muted", DASHES.reuse],
  alarm: ["alarm", []],
  chain: ["accent", []],
};

/** `picture` has a `width`, a `height` and `draw(pen)`. */
function titledSvg(theme, titles, legend, picture) {
  const ruler = new Pen(document.createElement("canvas").getContext("2d"));
  ruler.begin(theme, 0, 0);
  const width = Math.max(picture.width, LEAST_WIDTH, ...titles.map((title) => ruler.measure(title) + 2 * MARGIN));
  let [x, line] = [MARGIN, titles.length];
  const entries = legend.map((entry) => {
    const room = SWATCH + ruler.measure(entry.label) + MARGIN;
    if (x + room > width && x > MARGIN) [x, line] = [MARGIN, line + 1];
    x += room;
    return { ...entry, x: x - room, y: MARGIN + (line + 0.5) * LINE };
  });
  const top = 2 * MARGIN + (line + 1) * LINE;
  const pen = new SvgPen(theme, ruler.measure, width, top + picture.height);
  titles.forEach((title, at) =>
    pen.text(title, MARGIN, MARGIN + (at + 0.5) * LINE, width, at ? theme.ink : theme.muted),
  );
  for (const { label, fill, mark, x, y } of entries) {
    if (mark === "flag") pen.rect(x + 11, y - 6, 5, 12, theme.alarm);
    else if (mark === "stub") pen.stroke(`M${x + 16} ${y - 3}h-10v7`, theme.muted, 1.5);
    else if (mark) pen.stroke(`M${x} ${y}h16`, theme[MARKS[mark][0]], 2, MARKS[mark][1]);
    else pen.rect(x + 6, y - 5, 10, 10, theme.fill(fill), 2);
    pen.text(label, x + SWATCH, y, width, theme.muted);
  }
  pen.scaled(1, 0, top, () => picture.draw(pen));
  return pen.toString();
}

const MODES = ["graph", "rows"];
const HOPS = [1, 2, 3, 5, Infinity];
const EDGE_MARKS = { data: "line", control: "dotted", reuse: "dashed", race: "alarm" };

function stepTable(steps, state, ui) {
  const [mostBytes, longest] = [largest(steps.bytes, 1), largest(steps.duration, 1)];
  const amount = (title, values, format, most) => ({
    title,
    value: (row) => values[row],
    format,
    bar: (row) => values[row] / most || 0,
  });
  const touched = (bytes, row) => (steps.touchesBound[row] ? "≤ " : "") + formatBytes(bytes);
  return {
    rows: () => rowsWhere(steps.name.length, ui.isMatch ?? (() => true)),
    caption(rows) {
      const hidden = rows.filter((row) => !state.isShown(row)).length;
      return (
        counted(rows.length, "step") +
        (hidden ? `, of which the picture hides ${formatCount(hidden)} as bookkeeping or parameters` : "")
      );
    },
    sortBy: 3,
    columns: [
      { title: "Step", value: (row) => row, format: formatCount, width: "62px" },
      {
        title: "Name",
        value: (row) => steps.name.at(row),
        fill: (row) => state.colouring.fill[row],
        width: "minmax(240px, 1fr)",
      },
      { title: detailTitle(steps), value: (row) => steps.detail.at(row) },
      steps.duration.some(Number.isFinite)
        ? amount("Time", steps.duration, formatTaken, longest)
        : amount("Touches", steps.bytes, touched, mostBytes),
    ],
  };
}

export const render = renderer((data, ui) => {
  const { steps, layouts, colourings, nestings } = data;
  const state = createState(data, ui);
  const { settings } = state;
  const pictures = { graph: createGraph(data, ui, state), rows: createRows(data, ui, state) };
  const picture = () => pictures[settings.mode];
  const code = data.code && createCodePane(data.code, ui, picture().height);
  const kinds = EDGE_KINDS.filter((_, kind) => data.flows.kind.includes(kind));
  const absentLegend = data.extras.kind.values
    .filter(isAbsent)
    .map((kind) => ({ label: `${kind} (dashed: not on this side)`, fill: data.absentFills[kind] }));
  const hasOutside = steps.isOutside.includes(1);

  const change = (key) => (value) => {
    settings[key] = value;
    update();
    picture().reveal();
    ui.refresh();
  };
  const setting = (label, key) => toggle(label, settings[key], change(key));
  const choice = (label, key, values, labels = values) =>
    menu(label, labels, values.indexOf(settings[key]), (at) => change(key)(values[at]));
  const recolour = (at) => {
    [state.colouring, settings.colouring] = [colourings[at], colourings[at].name];
    ui.refresh();
  };
  const modes = switcher("Picture", ["Graph", "Rows"], (at) => change("mode")(MODES[at]));
  modes.choose(MODES.indexOf(settings.mode));
  const bookkeeping = steps.isBookkeeping.includes(1) && setting("bookkeeping", "bookkeeping");
  const fullScreen = document.fullscreenEnabled && button("Full screen", "Fill the screen", pictures.graph.fullScreen);
  const ownTools = {
    graph: [
      nestings.length > 1 &&
        choice(
          "Group by",
          "nesting",
          [...nestings.keys()],
          nestings.map(({ name }) => name),
        ),
      setting("neighbourhood", "neighbourhood"),
    ],
    rows: [layouts.some(({ folded }) => !folded) && setting("fold repeats", "folded")],
  };
  const edgeSwitches = kinds.filter((kind) => kind !== "race").map((kind) => [kind, setting(kind, kind)]);
  const edgeTools = labelled(
    "Edges",
    edgeSwitches.map(([, each]) => each),
  );

  function update() {
    state.retrace();
    for (const mode of MODES)
      for (const each of [pictures[mode].box, ...ownTools[mode]]) if (each) each.hidden = mode !== settings.mode;
    for (const [kind, each] of edgeSwitches) each.hidden = settings.mode === "graph" && kind !== "reuse";
    edgeTools.hidden = kinds.length < 2 || edgeSwitches.every(([, each]) => each.hidden);
    if (fullScreen) fullScreen.hidden = settings.mode !== "graph";
    picture().update();
  }

  function legend() {
    const isGraph = settings.mode === "graph";
    const drawn = kinds.filter(state.isDrawn);
    return [
      ...state.colouring.legend,
      ...(isGraph && state.colouring.name === "change" ? absentLegend : []),
      isGraph && hasOutside && { label: "not delegated", mark: "flag" },
      ...drawn.map((kind) => ({ label: kind, mark: EDGE_MARKS[kind] })),
      picture().hasStubs?.() && { label: "long edge, drawn in full when its step is selected", mark: "stub" },
      settings.chain && { label: "longest chain", mark: "chain" },
    ].filter(Boolean);
  }

  function describe(rows) {
    if (rows.length === 1) return describeStep(rows[0], data, state, ui);
    return picture().describeChosen?.() || describeSteps(rows, data, ui);
  }

  const save = () =>
    download("schedule.svg", "image/svg+xml", titledSvg(ui.theme, data.titles, legend(), picture().whole()));
  update();
  return {
    count: steps.name.length,
    tools: [
      modes.box,
      menu(
        "Colour by",
        colourings.map(({ name }) => name),
        colourings.indexOf(state.colouring),
        recolour,
      ),
      ...MODES.flatMap((mode) => ownTools[mode]),
      edgeTools,
      choice(
        "Hops",
        "hops",
        HOPS,
        HOPS.map((hops) => (hops === Infinity ? "all" : String(hops))),
      ),
      setting("longest chain", "chain"),
      bookkeeping,
      fullScreen,
      button("SVG", "Save the graph as SVG", save),
    ],
    stage: [element("div.ll-beside", {}, pictures.graph.box, pictures.rows.box, code?.box)],
    keys: [
      ["← →", "to a producer or a consumer"],
      ["Click ▸ ▾", "open or close a group, as a double click does"],
      ["Shift+click ▸", "open all that a group holds"],
    ],
    legend,
    matcher: (query) => searcher(query, data, state.extras),
    describe,
    overview: () => ({
      title: "The whole schedule",
      facts: [
        ["not on this side", changesText(data.changes, -1)],
        ...data.overview,
        ["a step", "click it for its buffers, producers and consumers"],
      ],
    }),
    step: (from, dx, dy) => (dx && from !== undefined ? state.nearest(from, dx) : picture().next(from, dy)),
    // The shell reveals a selection before it says that it has changed.
    reveal() {
      if (![...ui.selected].some(state.isShown)) [settings.bookkeeping, bookkeeping.control.checked] = [true, true];
      update();
      picture().reveal();
    },
    selectionChanged() {
      update();
      code?.showSelection();
    },
    zoom: (factor) => picture().zoom(factor),
    reset: () => picture().reset(),
    table: stepTable(steps, state, ui),
  };
});
