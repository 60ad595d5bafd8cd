// The tree of modules and folds, and what the layers view shows of it now. Nothing here needs a DOM.
import { groupRows, range } from "../../shell/js/columns.js";
import { formatBytes, formatCount, formatFlops, formatNs, formatShare } from "../../shell/js/units.js";
import { Viewport } from "../../shell/js/viewport.js";

// The tree that `models/layers/folded_tree.py` made, and how much of it is open. Nothing here needs a DOM.

export const ROOT = 0;

export class Tree {
  constructor(nodes) {
    const below = groupRows(range(nodes.parent.length), (node) => nodes.parent[node]);
    Object.assign(this, { nodes, below, open: new Set(), unfolded: new Set(), amounts: [], inModelOrder: false });
  }

  amount(node) {
    return this.amounts[node] || 0;
  }

  layers(node) {
    return (this.below.get(node) ?? []).filter((child) => this.nodes.is_layer[child]);
  }

  /** A fold's children are its layers' parts taken together, or once it is unfolded its layers, in their order. */
  children(node) {
    if (this.unfolded.has(node)) return this.layers(node);
    const isEmpty = (child) => this.nodes.kind.at(child) === "own" && !this.amount(child);
    const parts = (this.below.get(node) ?? []).filter((child) => !this.nodes.is_layer[child] && !isEmpty(child));
    return this.inModelOrder ? parts : parts.sort((one, other) => this.amount(other) - this.amount(one));
  }

  /** From the root down to the node. */
  path(node) {
    return node === ROOT ? [ROOT] : [...this.path(this.nodes.parent[node]), node];
  }

  /** The nodes in sight. With `isWanted`, those that lead to a wanted one, opened as far as the first. */
  outline(isWanted = null) {
    const leads = (node) => isWanted(node) || this.children(node).some(leads);
    const visit = (node, depth, isFound) => {
      const isSought = !isFound && !isWanted(node);
      const children = isSought ? this.children(node).filter(leads) : this.open.has(node) ? this.children(node) : [];
      const below = children.flatMap((child) => visit(child, depth + 1, !isSought));
      return [{ node, depth, isOpen: children.length > 0 }, ...below];
    };
    return visit(ROOT, 0, !isWanted);
  }

  /** Open, fold and unfold whatever hides the node. */
  reveal(node) {
    for (const each of this.path(node).slice(1)) {
      this.open.add(this.nodes.parent[each]);
      this.unfolded[this.nodes.is_layer[each] ? "add" : "delete"](this.nodes.parent[each]);
    }
  }

  /** A box for each node that has some of the measure. The root spans 0 to 1, and children divide their parent. */
  partition(node = ROOT, start = 0, size = 1, depth = 0) {
    const children = this.children(node).filter((child) => this.amount(child) > 0);
    // Children that share a weight add up to more than their parent.
    const whole = Math.max(
      this.amount(node),
      children.reduce((sum, child) => sum + this.amount(child), 0),
    );
    const box = { node, start, size, depth, isLeaf: !children.length };
    const below = children.flatMap((child) => {
      const own = (size * this.amount(child)) / whole;
      start += own;
      return this.partition(child, start - own, own, depth + 1);
    });
    return [box, ...below];
  }
}

// What the layers view shows now: a measure, the open part of the tree, and what is chosen in it.

const FORMATS = {
  time_ns: formatNs,
  weight_bytes: formatBytes,
  flops: formatFlops,
  ram_bytes: formatBytes,
  operations: formatCount,
};

/** FLOPs from an upper bound are marked, and so is a sum that leaves out something unknown. */
export function amountText(key, amount, isUpperBound, isPartial = false) {
  const text = FORMATS[key](amount);
  if (isPartial) return amount > 0 ? `≥ ${text}` : "unknown";
  return amount > 0 && key === "flops" && isUpperBound ? `≤ ${text}` : text;
}

/** A part of a whole that is not known has no share. */
export const shareText = (nodes, key, amount) =>
  amount > 0 && !nodes.partial[key]?.[ROOT] ? formatShare(amount, nodes[key][ROOT]) : "";

export const lacksAmount = (table, key, rows) =>
  key !== "time_ns" &&
  rows.some((row) => Number.isNaN(table[key][row]) || (key === "ram_bytes" && table.is_ram_partial[row]));

export const isBound = (table, rows) => rows.some((row) => table.is_bound?.[row] && table.flops[row] > 0);

export function createState(data, ui) {
  const { nodes, modules, operations, measures, remarks } = data;
  // Each stage has amounts to put in the place of those of the whole step, which is the first.
  const whole = { name: "All", nodes: { ...nodes }, modules: { ...modules }, headlines: data.headlines };
  const stages = [{ ...whole, opened: measures.map(({ opened }) => opened) }, ...data.stages];
  const tree = new Tree(nodes);
  const every = range(nodes.parent.length);
  const oddRows = new Set(remarks.layer.flatMap((layer, at) => (layer === null ? [] : [layer, ...remarks.rows[at]])));
  const isSelection = (node) =>
    nodes.members[node].length === ui.selected.size && nodes.members[node].every((row) => ui.selected.has(row));
  const modulesOf = (rows) => [...new Set(rows.map((row) => operations.row[row]))];
  const selectOperations = (rows) =>
    ui.select(
      modulesOf(rows).filter((row) => row >= 0),
      false,
      rows,
    );
  let isUntouched = true;
  // The selection as it was before a row of the table narrowed it.
  let around = [[], false, null];

  function openToHeld(node = ROOT) {
    const children = tree.children(node).filter(state.holdsAny);
    if (children.length) tree.open.add(node);
    for (const child of children) openToHeld(child);
  }

  const state = {
    tree,
    viewport: new Viewport(0, 1, 1e-6),
    // The position among the measures, and its column.
    measure: 0,
    key: null,
    stages,
    // The position of the stage that was chosen, and the one in force: weights belong to none.
    chosenStage: 0,
    stage: stages[0],
    // The node that is chosen, which says more than the selection: a module's own part has the module's rows.
    focus: null,
    // The operation or weight that the details are of, as `{ list, row, like }`.
    item: null,
    // The modules whose own operations and weights are chosen, or null for all.
    held: null,
    // The operations that are selected, such as a finding's, or null if the selection is of whole modules.
    only: null,
    isFolding: true,
    text: (node, key = state.key, amount = nodes[key][node]) =>
      amountText(key, amount, nodes.is_bound[node], nodes.partial[key]?.[node]),
    share: (node) => shareText(nodes, state.key, tree.amount(node)),
    isOdd: (node) => nodes.kind.at(node) !== "own" && nodes.members[node].some((row) => oddRows.has(row)),
    isWithin: (row) => !state.held || state.held.has(row),
    isInStage: (row) => state.stage === stages[0] || operations.stage.at(row) === state.stage.value,
    holdsAny: (node) => nodes.holds[node].some(state.isWithin),
    isRelated(node) {
      if (state.only) return state.holdsAny(node) && !(tree.open.has(node) && tree.children(node).length);
      return state.focus === null && nodes.members[node].some((row) => ui.selected.has(row));
    },
    isWanted: (node) => (nodes.kind.at(node) === "unowned" ? nodes.holds : nodes.members)[node].some(ui.isMatch),
    rows: () => tree.outline(ui.isMatch && state.isWanted),
    folds: every.filter((node) => tree.layers(node).length),

    setMeasure(at) {
      Object.assign(state, { measure: at, key: measures[at].key });
      state.stage = stages[state.key === "weight_bytes" ? 0 : state.chosenStage];
      Object.assign(nodes, state.stage.nodes);
      Object.assign(modules, state.stage.modules);
      tree.amounts = nodes[state.key];
      tree.open = new Set([...(isUntouched ? [] : tree.open), ...state.stage.opened[at]]);
      if (isUntouched && state.focus !== null) tree.reveal(state.focus);
      if (isUntouched && state.only) openToHeld();
      state.viewport.reset();
    },

    setStage(at) {
      [state.chosenStage, ui.memory.stage] = [at, stages[at].name];
      state.setMeasure(state.measure);
    },

    setOpen(node, isOpen) {
      isUntouched = false;
      tree.open[isOpen ? "add" : "delete"](node);
      ui.refresh();
    },

    setUnfolded(fold, isUnfolded) {
      tree.unfolded[isUnfolded ? "add" : "delete"](fold);
      state.setOpen(fold, true);
    },

    setFolding(isFolding) {
      [state.isFolding, isUntouched] = [isFolding, false];
      tree.unfolded = new Set(isFolding ? [] : state.folds);
      ui.refresh();
    },

    choose(node) {
      state.wanted = { focus: node };
      tree.reveal(node);
      ui.select(nodes.members[node]);
    },

    selectOperations,

    /** A row of the table, or none. Its operations become the selection, and the tree and the table stay as they are. */
    chooseItem(item) {
      const wasNarrowed = state.item?.list === "operations";
      state.item = item;
      if (item?.list !== "operations" && !wasNarrowed) return ui.refresh();
      state.wanted = { isInPlace: true };
      if (item?.list === "operations") selectOperations(item.like);
      else ui.select(...around);
    },

    /** The node whose modules are the selection; a selection can also be of no one node. */
    selectedNode() {
      if (ui.selected.size === 1) return modules.node[[...ui.selected][0]];
      return ui.selected.size
        ? (every.find((node) => nodes.kind.at(node) !== "own" && isSelection(node)) ?? null)
        : null;
    },

    followSelection() {
      const { wanted } = state;
      state.wanted = null;
      if (wanted?.isInPlace) return;
      around = [[...ui.selected], false, ui.items];
      Object.assign(state, { item: null, only: ui.items && new Set(ui.items) });
      state.focus = state.only ? null : (wanted?.focus ?? state.selectedNode());
      if (state.only) {
        state.held = new Set(modulesOf(ui.items));
        if (!ui.items.every(state.isInStage)) state.setStage(0);
        return openToHeld();
      }
      const chosen = state.focus === null ? [...ui.selected].map((row) => modules.node[row]) : [state.focus];
      state.held = chosen.length ? new Set(chosen.flatMap((node) => nodes.holds[node])) : null;
      if (state.focus !== null) tree.reveal(state.focus);
    },

    reset() {
      [state.isFolding, isUntouched] = [true, true];
      tree.unfolded.clear();
      tree.inModelOrder = false;
      state.setStage(0);
    },

    /** Up and Down go through the rows; Right opens a row and then enters it, and Left does the reverse. */
    step(dx, dy) {
      const rows = state.rows();
      const at = rows.findIndex(({ node }) => node === state.focus);
      if (at < 0) return state.choose(ROOT);
      const { node, isOpen } = rows[at];
      if (dx > 0 && !isOpen) state.setOpen(node, true);
      else if (dx < 0 && isOpen && tree.open.has(node)) state.setOpen(node, false);
      else if (dx < 0) state.choose(Math.max(nodes.parent[node], ROOT));
      else state.choose(rows[at + dx + dy]?.node ?? node);
    },
  };
  // Another phase or method keeps the stage and the measure, if it has them.
  const kept = (list, isKept) => Math.max(list.findIndex(isKept), 0);
  state.chosenStage = kept(stages, ({ name }) => name === ui.memory.stage);
  state.setMeasure(kept(measures, ({ key }) => key === ui.memory.measure));
  return state;
}
