// The graph pane: its canvas, under its breadcrumb.
import { element, fill } from "../../shell/js/dom.js";
import { boundsOf, Camera, clamp, LEGIBLE_SCALE, MARGIN } from "./camera.js";
import { describeExtra, describeGroup, describeLink } from "./describing.js";
import { createLook, distanceToLink, drawGraph, visitInSight } from "./graph_drawing.js";
import { boxOf, TITLE } from "./layout.js";
import { createGraphState } from "./open_groups.js";
import { ancestors, createTotals, groupsOf, stepsOf } from "./tree.js";

const [LEAST_HEIGHT, MOST_HEIGHT, MOST_TO_FIT, PER_STEP] = [200, 600, 800, 64];
// A neighbourhood may be drawn smaller than the graph is, to have all of it in sight.
const [LABELLED_SCALE, NEIGHBOURHOOD_SCALE] = [0.4, 0.45];
const [NEAR_LINK, TOGGLE, LEGEND, MOST_IN_SIGHT] = [5, 24, 56, 500];

export function createGraph(data, ui, shared) {
  const { memory } = ui;
  const totals = createTotals(data, shared.settings);
  const state = createGraphState(data, memory, shared, totals);
  const look = createLook(data, ui, shared, state, totals);
  let usualHeight = clamp((data.steps.name.length + data.extras.step.length) * PER_STEP, LEAST_HEIGHT, MOST_HEIGHT);
  const crumbs = element("div.ll-crumbs", { role: "navigation", "aria-label": "Where you are" });
  // There is no camera until the canvas has a width, nor after the picture has been replaced. The next drawing makes one.
  let [camera, isRevealWaiting, crumbsOf] = [null, false, null];

  function frameGroup(group) {
    const first = group.children[group.layout.rows[1][0]];
    camera.frame(boxOf(group), first && boxOf(first));
  }

  /** Notes where on the screen some items are, so that another picture of the same model can open at that place. */
  function notePlace(item, sight) {
    const seen = [];
    visitInSight(state.tree.root, boxOf(state.tree.root), sight, (each) => each.layout || seen.push(each));
    const items = [item, ...seen.slice(0, 1), ...ancestors(item).reverse(), ...ancestors(seen[0] ?? item).reverse()];
    const pixels = items
      .filter(({ parent }) => parent)
      .map((each) => [state.nameOf(each), camera.toScreen(boxOf(each))]);
    memory.graphPlace = { scale: camera.scale, pixels };
  }

  /** Says whether this picture has anything that was in sight in the last. */
  function returnToPlace({ scale, pixels }) {
    const boxes = new Map();
    const everywhere = { left: -Infinity, top: -Infinity, right: Infinity, bottom: Infinity };
    visitInSight(state.tree.root, boxOf(state.tree.root), everywhere, (item, box) =>
      boxes.set(state.nameOf(item), box),
    );
    const [name, pixel] = pixels.find(([each]) => boxes.has(each)) ?? [];
    if (!pixel) return false;
    camera.scale = scale;
    camera.pin(boxes.get(name), pixel);
    return camera.sees(boxes.get(name));
  }

  function aim(width, height) {
    camera = new Camera(width, height);
    const { root } = state.tree;
    if (state.isNeighbourhood) {
      const fits = camera.scaleFor(boxOf(root)) >= NEIGHBOURHOOD_SCALE;
      camera.frame(boxOf(root), boxOf(state.inSight(state.chosen)), fits ? NEIGHBOURHOOD_SCALE : LEGIBLE_SCALE);
      isRevealWaiting = true;
    } else if (!(memory.graphPlace && returnToPlace(memory.graphPlace))) frameGroup(root);
  }

  /** All the items if they fit, and otherwise the first, unless another is in sight already. */
  function bringIntoSight(items) {
    const boxes = items.slice(0, MOST_IN_SIGHT).map(boxOf);
    if (!state.isNeighbourhood) camera.scale = Math.max(camera.scale, LEGIBLE_SCALE);
    const all = boundsOf(boxes);
    if (items.length > 1 && camera.scaleFor(all) >= LEGIBLE_SCALE) {
      camera.scale = Math.min(camera.scale, camera.scaleFor(all));
      return camera.bringIntoSight(all, all);
    }
    const at = Math.max(
      boxes.findIndex((box) => camera.sees(box)),
      0,
    );
    camera.bringIntoSight(boxes[at], boxOf(items[at].parent ?? items[at]));
  }

  /** With Shift, all that it holds opens or closes with it. Its top left stays where it is on the screen. */
  function toggle(group, { shift }) {
    const pixel = camera.toScreen(boxOf(group));
    state.setOpen(shift ? groupsOf(group) : [group], !group.layout);
    camera.pin(boxOf(group), pixel);
    ui.tooltip.show(null);
  }

  function update() {
    const isFirst = !state.tree;
    if (state.update()) camera = null;
    state.chosen = state.itemAround(shared.within);
    // The canvas grows a little if that makes room for all of the opening picture.
    const needed = Math.ceil((state.tree.root.layout.height + MARGIN) * LEGIBLE_SCALE);
    if (isFirst && !data.code && needed <= MOST_TO_FIT) usualHeight = Math.max(usualHeight, needed);
  }

  function reveal() {
    const items = state.selectedItems();
    if (!items.length) return;
    const wasHidden = items.some((item) => state.inSight(item) !== item);
    state.uncover(items);
    if (camera && wasHidden) camera.frame(boxOf(items[0].parent ?? items[0]), boxOf(items[0]));
    if (camera) bringIntoSight(items);
    else isRevealWaiting = true;
  }

  /** The items at a point of the picture, the outermost first. */
  function itemsAt({ x, y }) {
    const found = [];
    const sight = { left: x, right: x, top: y, bottom: y };
    visitInSight(state.tree.root, boxOf(state.tree.root), sight, (item, box) => found.push({ item, box }));
    return found;
  }

  function pick(point) {
    if (!camera) return null;
    const { x, y } = camera.toPicture(point);
    const { item, box } = itemsAt({ x, y }).at(-1);
    if (item.kind) return { describe: () => describeExtra(item, data), rows: shared.extras.stepsAt(item.extra) };
    if (!item.children) return { rows: [item.step], open: () => zoom(1 / camera.scale, point) };
    const isOnTitle = item.parent && y < box.y + TITLE && x < box.x + look.titleWidth(item);
    if (!item.layout || isOnTitle) {
      const describe = () => (item.isFusion ? ui.describe([item.step]) : describeGroup(item, data, totals, look));
      // The arrow acts on each click, so a double click on it has nothing left to do.
      if (x < box.x + TOGGLE) return { describe, act: () => toggle(item, point) };
      return { describe, rows: stepsOf(item), open: () => toggle(item, point) };
    }
    const isNear = ({ points, top, bottom }) =>
      y - box.y >= top &&
      y - box.y <= bottom &&
      distanceToLink(points, x - box.x, y - box.y) * camera.scale < NEAR_LINK;
    const edges = item.layout.links.filter(isNear).flatMap(({ end }) => end.edges);
    return edges.length ? { describe: () => describeLink(edges, state.tree.edges, data) } : null;
  }

  /** The selection or, if that is out of sight, what is in the middle of the canvas. */
  function itemInView() {
    const chosen = state.chosen && state.inSight(state.chosen);
    if (chosen?.parent && camera.sees(boxOf(chosen))) return chosen;
    return itemsAt(camera.toPicture({ x: camera.width / 2, y: camera.height / 2 })).at(-1).item;
  }

  function showCrumbs(here) {
    if (here === crumbsOf) return;
    crumbsOf = here;
    const crumb = (group) => {
      const onclick = () => {
        state.setOpen(
          group.children.filter((child) => child.children),
          false,
        );
        state.setOpen([...ancestors(group), group], true);
        frameGroup(group);
        ui.redraw();
      };
      const top = state.isNeighbourhood ? "neighbourhood" : group.path || "whole graph";
      return element(
        "button.ll-link",
        { onclick, title: "Go there, and close what is open in it" },
        group.parent ? look.titleOf(group) : top,
      );
    };
    fill(
      crumbs,
      [...ancestors(here), here].flatMap((group, at) => [at > 0 && " › ", crumb(group)]),
    );
  }

  function draw(pen) {
    if (camera) camera.resize(pen.width, pen.height);
    else aim(pen.width, pen.height);
    const waiting = isRevealWaiting ? state.selectedItems().map(state.inSight) : [];
    if (waiting.length) bringIntoSight(waiting);
    isRevealWaiting = false;
    const sight = { ...camera.sight, labelled: camera.scale > LABELLED_SCALE };
    pen.scaled(camera.scale, camera.x, camera.y, () => drawGraph(pen, state.tree.root, { x: 0, y: 0 }, sight, look));
    const item = itemInView();
    showCrumbs(item.layout ? item : item.parent);
    if (!state.isNeighbourhood) notePlace(item, sight);
  }

  function zoom(factor, point) {
    camera?.zoom(factor, point ?? { x: camera.width / 2, y: camera.height / 2 }, state.tree.root.layout);
  }

  const canvas = ui.panel({
    label: "Data flow graph",
    get height() {
      const screen = document.fullscreenElement;
      if (!screen?.contains(canvas)) return usualHeight;
      return Math.max(
        screen.clientHeight - canvas.getBoundingClientRect().top - screen.scrollTop - LEGEND,
        usualHeight,
      );
    },
    draw,
    pick,
    drag: ({ dx, dy }) => camera?.pan(dx, dy, state.tree.root.layout),
    zoom,
  });
  const fullScreen = () =>
    document.fullscreenElement ? document.exitFullscreen() : canvas.closest(".ll-view").requestFullscreen();
  return {
    box: element("div.ll-graph", {}, crumbs, canvas),
    height: usualHeight,
    fullScreen,
    update,
    next(from, by) {
      let step = from === undefined ? 0 : from + by;
      while (step >= 0 && step < data.steps.name.length && !state.tree.itemOf[step]) step += by || 1;
      return step;
    },
    reveal,
    zoom,
    describeChosen: () =>
      state.chosen?.children &&
      stepsOf(state.chosen).length === ui.selected.size &&
      describeGroup(state.chosen, data, totals, look),
    reset() {
      state.reset();
      [camera, memory.graphPlace] = [null, null];
    },
    /** A saved picture has no search box to say why a part of it would be pale. */
    whole() {
      const { root } = state.tree;
      const sight = { left: -Infinity, top: 0, right: Infinity, bottom: Infinity, labelled: true };
      return {
        width: root.layout.width,
        height: root.layout.height,
        draw: (pen) => drawGraph(pen, root, { x: 0, y: 0 }, sight, { ...look, isDimmed: () => false }),
      };
    },
  };
}
