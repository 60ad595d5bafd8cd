// The frame around every view, with its tooltip and details pane, and its ties to the widget's model.

import { decodeScene, matchingRows } from "./columns.js";
import { element, fill } from "./dom.js";
import { guardKeys, keepFocus } from "./focus.js";
import { connect, listenTo } from "./kernel.js";
import { createPanel } from "./panel.js";
import { createTable } from "./table.js";
import { readTheme, watchTheme } from "./theme.js";
import { callRow, createToolbar, kernelControl, legendEntry, memoryStrip, rewriteButtons, saveRow } from "./toolbar.js";
import { formatCount } from "./units.js";

// A description is `{ title, facts: [[name, value], ...], extra() }`. The tooltip and the details pane both show it.

const TOOLTIP_FACTS = 5;

function descriptionElements({ title, facts = [], extra }, brief = false) {
  const known = facts.filter(([, value]) => value !== "" && value !== null && value !== undefined && value !== false);
  const cells = (brief ? known.slice(0, TOOLTIP_FACTS) : known).flatMap(([name, value]) => [
    element("dt", {}, name),
    element("dd", {}, value instanceof Node ? value : String(value)),
  ]);
  const hidden = known.length - cells.length / 2;
  const last = brief ? hidden > 0 && element("div.ll-muted", {}, `and ${hidden} more after a click`) : extra?.();
  return [element("div.ll-title", {}, title), element("dl", {}, cells), last];
}

function createTooltip(root) {
  const box = element("div.ll-tooltip", { hidden: true });
  function show(description, event) {
    box.hidden = !description;
    if (!description) return;
    fill(box, descriptionElements(description, true));
    const { left, top, width, height } = root.getBoundingClientRect();
    const [x, y] = [event.clientX - left, event.clientY - top];
    const fitsRight = x + 14 + box.offsetWidth < width;
    const fitsBelow = y + 16 + box.offsetHeight < height;
    const [atX, atY] = [fitsRight ? x + 14 : x - 14 - box.offsetWidth, fitsBelow ? y + 16 : y - 10 - box.offsetHeight];
    box.style.transform = `translate(${Math.max(atX, 0)}px, ${Math.max(atY, 0)}px)`;
  }
  return { box, show };
}

const DIMMED = 0.22;

/**
 * anywidget's `render` for a view.
 *
 * `createView(data, ui)` returns `stage` and `tools` (elements), `table`, `count`, `matcher(query)`, `describe(rows)`
 * and `overview()`, and may return `legend()`, `reveal(row)`, `step(row, dx, dy)`, `zoom(factor)`, `reset()`,
 * `selectionChanged()`, `searchChanged()`, `refresh()`, `headline()`, `matches(isMatch)`, `keys` and
 * `call(given)`, which fits the scene's call to the selection. A row to go to may come as a promise.
 */
export const renderer =
  (createView) =>
  ({ model, el }) => {
    // The two classes keep MathJax away.
    const root = element("div.ll-view.tex2jax_ignore.mathjax_ignore", { role: "group", tabIndex: 0 });
    const finished = new AbortController();
    const memory = {};
    let shown = null;
    const show = () => (shown = mount(root, kernel, model, createView, memory));
    // Mounting the old scene again puts a control back.
    const kernel = connect(model, root, finished.signal, show);
    el.append(root);
    show();
    listenTo(model, { "change:_scene": show, "change:selection": () => shown.adopt() }, finished.signal);
    const resizes = new ResizeObserver(() => shown.redraw());
    resizes.observe(root);
    watchTheme(() => {
      shown.retheme();
      // JupyterLab hides itself for the frame in which its theme changes, and a hidden canvas cannot be drawn.
      requestAnimationFrame(() => shown.redraw());
    }, finished.signal);
    guardKeys(root, finished.signal);
    keepFocus(root, finished.signal);
    return () => {
      resizes.disconnect();
      finished.abort();
    };
  };

/** `memory` is what a view keeps of its own settings when Python sends another scene. */
function mount(root, { alert, ask, fetch }, model, createView, memory) {
  const packed = model.get("_scene");
  const scene = decodeScene(packed);
  const [headline, legend, details] = ["headline", "legend", "details"].map((name) => element(`div.ll-${name}`));
  const call = element("div.ll-changing");
  const panels = [];
  let [frame, matches] = [0, null];
  const ui = {
    memory,
    theme: readTheme(root, scene.palette),
    tooltip: createTooltip(root),
    fetch,
    selected: new Set(),
    // Where rows hold smaller things, as modules hold operations, those that the selection is narrowed to, or null.
    items: null,
    // Python has more rows selected than it sent.
    isPartlySelected: false,
    isMatch: null,
    alphaOf: (row) => (ui.isMatch && !ui.isMatch(row) ? DIMMED : 1),
    describe: (rows) => (rows?.length ? view.describe(rows) : null),
    panel(picture) {
      panels.push(createPanel(ui, picture));
      return panels.at(-1).canvas;
    },
    redraw() {
      if (!frame) frame = requestAnimationFrame(draw);
    },
    select(rows, reveal = false, items = null) {
      showSelection(rows, reveal, false, items);
      model.set("selection", items ? { rows, items } : rows);
      model.save_changes();
    },
    /** After a view has changed what it shows. */
    refresh() {
      fill(headline, view.headline?.() ?? scene.headline);
      fill(
        legend,
        (view.legend?.() ?? []).map((entry) => legendEntry(ui.theme, entry)),
      );
      view.refresh?.();
      table.refresh();
      showDetails();
      ui.redraw();
    },
  };

  function draw() {
    frame = 0;
    // Styles can be read only once the view is in the page.
    if (!ui.theme.ink && root.isConnected) retheme();
    if (!ui.theme.ink) return;
    for (const panel of panels) panel.draw(ui.theme);
    root.dataset.drawn = Number(root.dataset.drawn ?? 0) + 1;
  }

  function retheme() {
    ui.theme = readTheme(root, scene.palette);
    ui.refresh();
  }

  function showDetails() {
    const description = ui.describe([...ui.selected]) ?? view.overview();
    details.hidden = !description;
    if (description) fill(details, descriptionElements(description));
    if (view.call) fill(call, callRow(view.call(scene.call), scene.callRuns));
  }

  function showSelection(rows, reveal, isPart, items) {
    [ui.selected, ui.isPartlySelected, ui.items] = [new Set(rows), isPart, items];
    if (reveal && rows.length) view.reveal?.(rows[0]);
    view.selectionChanged?.();
    table.showSelection();
    showDetails();
    ui.redraw();
  }

  function adopt() {
    // A selection that arrives with another scene is of that scene's rows.
    if (model.get("_scene") !== packed) return;
    const sent = model.get("selection");
    const { some, rows: all = some, items = null } = Array.isArray(sent) ? { rows: sent } : sent;
    const [rows, isPart] = [all.filter((row) => row < view.count), Boolean(some)];
    const isSame = rows.length === ui.selected.size && rows.every((row) => ui.selected.has(row));
    if (!isSame || isPart || ui.isPartlySelected || `${items}` !== `${ui.items}`)
      showSelection(rows, true, isPart, items);
  }

  function search(query) {
    memory.query = query;
    ui.isMatch = view.matcher(query);
    matches = ui.isMatch && (view.matches?.(ui.isMatch) ?? matchingRows(view.count, ui.isMatch));
    fill(toolbar.found, matches && `${formatCount(matches.count)} found`);
    view.searchChanged?.();
    ui.refresh();
  }

  const current = () => ui.selected.values().next().value;
  function goTo(row) {
    if (row instanceof Promise) row.then(goTo);
    else if (row >= 0 && row < view.count) ui.select([row], true);
  }

  const actions = {
    search,
    nextMatch: (by) => goTo(matches?.next(current(), by)),
    zoom(factor) {
      view.zoom?.(factor);
      ui.redraw();
    },
    step: (dx, dy) => goTo(view.step ? view.step(current(), dx, dy) : (current() ?? -1) + dx + dy),
    reset() {
      root.focus({ preventScroll: true });
      ui.select([]);
      view.reset?.();
      search("");
    },
  };

  const view = createView(scene.data, ui);
  const table = createTable(ui, view.table);
  const toolbar = createToolbar(actions, view, memory.query);
  root.onkeydown = toolbar.keydown;
  root.ariaRoleDescription = "view";
  fill(
    root,
    element("div.ll-top", {}, element("div.ll-name", {}, scene.name), toolbar.box),
    headline,
    element(
      "div.ll-toolbar",
      {},
      scene.controls.map((each) => kernelControl(each, ask)),
      ...view.tools,
      rewriteButtons(scene.rewrites, ask),
    ),
    view.call ? call : scene.call && callRow(scene.call, scene.callRuns),
    scene.saveAs && saveRow(scene.saveAs, memory, ask),
    alert,
    ...scene.controls.map((each) => memoryStrip(each, ask)),
    ...view.stage,
    legend,
    element("div.ll-below", {}, details, table.box),
    ui.tooltip.box,
  );
  if (memory.query) search(memory.query);
  else ui.refresh();
  adopt();
  return { adopt, retheme, redraw: ui.redraw };
}
