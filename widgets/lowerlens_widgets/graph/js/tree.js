// The items of the graph, which are steps, extras and groups, and what each comes to.
import { groupRows, range } from "../../shell/js/columns.js";
import { formatBytes, formatFlops, formatShare, formatTaken } from "../../shell/js/units.js";

// The boxes that are no steps: inputs, outputs, what a fusion or a closed delegate holds, and the ops of a diff's other
// side. As the end of an edge, one has a number past the steps'. `extras.py` makes them.

// The kind of the line from a step to an op that came after it on the other side. It carries no data.
export const CAME_AFTER = 4;
export const isAbsent = (kind) => kind === "removed" || kind === "added";

export function indexExtras(extras, count) {
  const byKind = groupRows(range(extras.step.length), (row) => extras.kind.at(row));
  const of = (...kinds) => kinds.flatMap((kind) => byKind.get(kind) ?? []);
  const fused = groupRows(of("fused", "node"), (row) => extras.step[row]);
  const ties = [...extras.ties.source].map((source, at) => [source, extras.ties.target[at]]);
  const tiesOfSteps = ties.filter((tie) => Math.min(...tie) < count);
  const stepsOfEnd = groupRows(tiesOfSteps, (tie) => Math.max(...tie) - count);
  const { routes } = extras;
  const routesOf = groupRows(range(routes.from.length), (at) => `${routes.from[at]},${routes.to[at]}`);
  const fusedIn = (step) => fused.get(step)?.filter((row) => extras.kind.at(row) === "fused") ?? [];
  return {
    count,
    fused,
    ties,
    ends: of("input", "output"),
    absent: of("removed", "added"),
    itemFor: (row) => ({ step: -1, extra: row, kind: extras.kind.at(row) }),
    /** The steps that an input, an output or an absent op is tied to. */
    stepsAt: (row) => stepsOfEnd.get(row)?.map((tie) => Math.min(...tie)) ?? [extras.step[row]].filter((at) => at >= 0),
    endsAt: (step) => tiesOfSteps.filter((tie) => tie.includes(step)).map((tie) => Math.max(...tie) - count),
    /** An edge leaves a fusion at its last instruction, and enters at the parameters that it feeds, if those are known. */
    boxesJoined(from, to) {
      const own = routesOf.get(`${from},${to}`);
      if (own) return own.map((at) => [routes.source[at], routes.target[at]]);
      const source = fusedIn(from).length ? count + fusedIn(from).at(-1) : from;
      const fed = fusedIn(to).filter((row) => extras.fed_by[row] === from);
      return fed.length ? fed.map((row) => [source, count + row]) : [[source, to]];
    },
  };
}

/** The edges between boxes. `from` and `to` are the steps that each joins, or -1 for a tie. */
function drawnEdges(edges, extras, itemOf) {
  const drawn = { source: [], target: [], kind: [], from: [], to: [] };
  function add(source, target, kind, from = -1, to = -1) {
    if (!itemOf[source] || !itemOf[target]) return;
    drawn.source.push(source);
    drawn.target.push(target);
    drawn.kind.push(kind);
    drawn.from.push(from);
    drawn.to.push(to);
  }
  edges.source.forEach((from, edge) => {
    const to = edges.target[edge];
    for (const [source, target] of extras.boxesJoined(from, to)) add(source, target, edges.kind[edge], from, to);
  });
  for (const [source, target] of extras.ties) add(source, target, 0);
  // Between groups, such a line would read as a flow of data.
  for (const row of extras.absent)
    for (const step of extras.stepsAt(row))
      if (itemOf[step]?.parent === itemOf[extras.count + row]?.parent) add(step, extras.count + row, CAME_AFTER);
  return drawn;
}

export const NO_EXTRAS = indexExtras({ step: [], ties: { source: [] }, routes: { from: [] } }, 0);

// Steps in their groups, as the graph draws them. An item is a step, an `extra`, or a group with `children`.

/** What a path adds to that of the module around it. A bare number would not say what it counts. */
export function relativePath(path, scope, separator) {
  if (path === scope) return "";
  const rest = scope && path.startsWith(scope + separator) ? path.slice(scope.length + separator.length) : path;
  return scope && rest !== path && /^[\d*{]/.test(rest) ? scope.split(separator).at(-1) + separator + rest : rest;
}

/** A module that holds only one thing gives way to it. */
function settle(item, parent) {
  while (item.children?.length === 1 && item.step < 0 && !item.copies && !item.isRegion) item = item.children[0];
  if (!parent && (!item.children || item.copies || item.step >= 0))
    item = { key: -1, step: -1, path: "", scope: "", children: [item] };
  Object.assign(item, { parent, depth: parent ? parent.depth + 1 : 0 });
  if (item.children) Object.assign(item, { edges: [], children: item.children.map((child) => settle(child, item)) });
  return item;
}

/** The innermost item that is or holds both. `passed` is given each group that lies between that and either. */
export function meet(one, other, passed = () => {}) {
  const ends = [one, other];
  while (one !== other) {
    const lower = one.depth >= other.depth ? one : other;
    if (!ends.includes(lower)) passed(lower);
    if (lower === one) one = one.parent;
    else other = other.parent;
  }
  return one;
}

/** Closed, a fusion is drawn as the step that it is, and any other group as a box with its totals. */
export const isSummed = (item) => Boolean(item.children) && !item.isFusion;

export const ancestors = (item) => (item.parent ? [...ancestors(item.parent), item.parent] : []);

/**
 * `nesting` has the `groups` and each step's `groupOf`. Of the `edges`, each group gets those that it has a part of:
 * the ones that join two of its children, and the ones that cross its border. A fusion is a step with children,
 * and so is a delegate whose nodes are no steps.
 */
export function buildTree(
  { groups, groupOf, groupOfExtra },
  isShown,
  flows,
  extras = NO_EXTRAS,
  isWanted = () => true,
) {
  const [made, itemOf] = [[], new Array(groupOf.length)];
  const groupAt = (key) => {
    if (made[key]) return made[key];
    const [step, copies, path, scope] = [
      groups.step[key],
      groups.copies[key],
      groups.path.at(key),
      groups.scope.at(key),
    ];
    made[key] = { key, step, copies, path, scope, isRegion: Boolean(groups.is_region[key]), children: [] };
    if (key) groupAt(groups.parent[key]).children.push(made[key]);
    if (step >= 0) itemOf[step] = made[key];
    return made[key];
  };
  const extraAt = (row) => (itemOf[extras.count + row] = extras.itemFor(row));
  const stepAt = (step) =>
    extras.fused.has(step)
      ? { step, key: -2 - step, isFusion: true, children: extras.fused.get(step).map(extraAt) }
      : { step };
  const holders = new Map([...groups.step].map((step, key) => [step, key]));
  groupAt(0);
  groupOf.forEach((key, step) => {
    if (!isShown(step)) return;
    if (holders.has(step)) groupAt(holders.get(step));
    else groupAt(key).children.push((itemOf[step] = stepAt(step)));
  });
  for (const row of extras.absent.filter(isWanted)) groupAt(groupOfExtra?.[row] ?? 0).children.push(extraAt(row));
  // A loop with nothing to show inside is a plain step.
  for (const group of made) if (group?.step >= 0 && !group.children.length) group.children = undefined;
  const root = settle(made[0], null);
  // They join the top module, which would otherwise be a frame around all the rest.
  for (const row of extras.ends.filter(isWanted)) root.children.push(settle(extraAt(row), root));
  const edges = drawnEdges(flows, extras, itemOf);
  edges.source.forEach((source, edge) =>
    meet(itemOf[source], itemOf[edges.target[edge]], (group) => group.edges.push(edge)).edges.push(edge),
  );
  return { root, itemOf, edges };
}

/** A group and those inside it, but for fusions. */
export const groupsOf = (group) => [
  group,
  ...group.children.filter((child) => child.children && !child.isFusion).flatMap(groupsOf),
];

/** The steps that an item is or holds. */
export function stepsOf(item, found = []) {
  if (item.step >= 0) found.push(item.step);
  if (item.children && !item.isFusion) for (const child of item.children) stepsOf(child, found);
  return found;
}

// What an item comes to. Python has summed the groups, so that a module's total is that of `layers()`.

export const FORMATS = { time: formatTaken, bytes: formatBytes, FLOPs: formatFlops };

export function createTotals({ steps, amounts, nestings, bytesVerb }, settings) {
  const sums = () => nestings[settings.nesting].sums;
  const isGroup = (item) => item.key >= 0;

  /** Of a group, `part` can also be `borrowed`, what is only drawn in it, or `whole`, its module wherever it is drawn. */
  function measured(item, name, part) {
    const value = isGroup(item) ? sums()[part][name][item.key] : part === "own" ? amounts[name][item.step] : NaN;
    const isFlops = name === "FLOPs";
    const isPartial =
      isFlops && (isGroup(item) ? sums()[part].unknowns[item.key] > 0 : part === "own" && steps.lacksFlops[item.step]);
    if (isPartial && !(value > 0)) return { text: "FLOPs unknown", share: 0, withShare: "FLOPs unknown" };
    if (!Number.isFinite(value) || (isFlops && !value)) return { text: "", share: 0, withShare: "" };
    const isBound = isGroup(item)
      ? sums()[part].bounds[item.key] > 0 || (part === "whole" && sums().own.bounds[item.key] > 0)
      : steps.isBound[item.step];
    const [text, all] = [
      `${isPartial ? "at least " : name !== "time" && isBound ? "≤ " : ""}${FORMATS[name](value)}`,
      sums().own[name][0],
    ];
    // A part of a whole that is not known has no share to say.
    if (isFlops && sums().own.unknowns[0] > 0) return { text, share: value / all || 0, withShare: text };
    if (name === "time" && !value && isGroup(item))
      return { text: `each ${text}`, share: 0, withShare: `each ${text}` };
    return { text, share: value / all || 0, withShare: `${text} · ${formatShare(value, all)}` };
  }

  /** On a box, an amount has no label beside it. Bytes could be those of its result or its weights, so it says which. */
  function amountOf(item, name, part = "own") {
    const amount = measured(item, name, part);
    const onStep = amount.text && name === "bytes" ? `${amount.text} ${bytesVerb}` : amount.text;
    const share = amount.withShare.slice(amount.text.length);
    return { ...amount, onStep, onGroup: onStep + (share && `${share} of all`) };
  }

  /** Whether some of a module's work is drawn elsewhere, as in a closed delegate or in another loop. */
  const isPart = (group) => isGroup(group) && Object.keys(amounts).some((name) => sums().whole[name][group.key] > 0);

  /** Each fill with its share of the steps. */
  function mixOf(item, colouring) {
    if (item.mix?.colouring === colouring) return item.mix.shares;
    const [own, counts] = [stepsOf(item), new Map()];
    for (const step of own) counts.set(colouring.fill[step], (counts.get(colouring.fill[step]) ?? 0) + 1);
    const shares = [...counts].sort(([one], [other]) => other - one).map(([fill, count]) => [fill, count / own.length]);
    item.mix = { colouring, shares };
    return shares;
  }
  return { amountOf, isPart, mixOf };
}
