// What the graph shows now: which groups are open, or the neighbourhood of the selection.
import { TextColumn } from "../../shell/js/columns.js";
import { createFaces } from "./faces.js";
import { forgetAround, layOut } from "./layout.js";
import { ancestors, buildTree, meet, stepsOf } from "./tree.js";

function flatNesting(count) {
  const none = new TextColumn([-1], []);
  return {
    groups: { parent: [-1], step: [-1], copies: [0], is_region: [0], path: none, scope: none },
    groupOf: new Int8Array(count),
  };
}

/** `memory` outlasts the scene, so it knows groups by their names. */
export function createGraphState(data, memory, shared, totals) {
  const { settings } = shared;
  const faces = createFaces(data, totals);
  const open = (memory.openGroups ??= new Map());
  const state = { faces, tree: null, isNeighbourhood: false };
  let builtFor = [];

  /** A module has a group of its own in each step that holds a part of it. */
  state.nameOf = (item) => {
    if (item.step >= 0) return shared.nameOf(item.step);
    const holder = ancestors(item).findLast(({ step }) => step >= 0);
    return (item.name ??= `${holder ? state.nameOf(holder) : ""}\n${item.path ?? item.extra}`);
  };

  function isOpen(group) {
    if (!group.parent) return true;
    const name = state.nameOf(group);
    if (!open.has(name)) open.set(name, Boolean(data.nestings[settings.nesting].groups.is_open[group.key]));
    return open.get(name);
  }
  const relayOut = () => layOut(state.tree.root, state.tree, { ...faces, isOpen });

  /** Builds the tree again if a setting has changed it, and says whether one has. */
  state.update = () => {
    const near = settings.neighbourhood && shared.traced;
    const wanted = [settings.nesting, settings.reuse, shared.edges, near ? [...near.steps].join() : null];
    if (wanted.every((each, at) => each === builtFor[at])) return false;
    [builtFor, state.isNeighbourhood] = [wanted, Boolean(near)];
    const nesting = near ? flatNesting(data.steps.name.length) : data.nestings[settings.nesting];
    const isShown = near
      ? (step) => near.steps.has(step) && shared.isShown(step)
      : (step) => shared.isShown(step) && !nesting.isSpread[step];
    state.tree = buildTree(
      nesting,
      isShown,
      shared.edgesOfKinds(shared.isDrawn),
      shared.extras,
      (row) => !near || shared.extras.stepsAt(row).some((step) => shared.within.has(step)),
    );
    relayOut();
    return true;
  };

  state.setOpen = (groups, isWanted) => {
    for (const group of groups.filter((each) => each.parent && isOpen(each) !== isWanted)) {
      open.set(state.nameOf(group), isWanted);
      forgetAround(group);
    }
    relayOut();
  };

  const itemsOf = (steps) => [...steps].map((step) => state.tree.itemOf[step]).filter(Boolean);

  /** The innermost item that holds all of the steps that are drawn. */
  state.itemAround = (steps) => {
    const items = itemsOf(steps);
    return items.length ? items.reduce((one, other) => meet(one, other)) : null;
  };

  /** The item itself, or the closed group that hides it. */
  state.inSight = (item) => ancestors(item).find((group) => !isOpen(group)) ?? item;

  /** A module is selected without the steps that have no module, and are only drawn in it. */
  state.isAllSelected = (group) => {
    const own = stepsOf(group);
    const named = own.filter((step) => data.steps.module.at(step));
    return (named.length > 1 ? named : own).every((step) => shared.within.has(step));
  };

  /** The boxes to show for the selection: whole groups if it is nothing else, and otherwise each of its steps. */
  state.selectedItems = () => {
    const isWhole = new Map();
    const check = (group) => isWhole.get(group) ?? isWhole.set(group, state.isAllSelected(group)).get(group);
    const items = itemsOf(shared.within);
    const wholes = items.map((item) =>
      [...ancestors(item), item].find((each) => each.children && each.depth >= state.chosen.depth && check(each)),
    );
    return wholes.includes(undefined) ? items.filter((item) => !item.children || item.isFusion) : [...new Set(wholes)];
  };

  state.uncover = (items) => state.setOpen([...new Set(items.flatMap(ancestors))], true);

  state.reset = () => {
    open.clear();
    builtFor = [];
    state.update();
  };
  return state;
}
