// What the graph and the rows share: the edges, the search, the settings, and the neighbours of the selection.
import { groupRows, matcher, range } from "../../shell/js/columns.js";
import { indexExtras, NO_EXTRAS } from "./tree.js";

// Edges between steps, as `source`, `target` and `kind` columns in the order of their targets. Neighbours are found
// here, among steps, so that no folding can change them.

export const EDGE_KINDS = ["data", "control", "reuse", "race"];
export const DASHES = { data: [], control: [2, 3], reuse: [5, 3], race: [] };

/** What waited for a hidden step now waits for whatever that step waited for. */
function bridged({ source, target, kind }, isShown) {
  const found = { source: [], target: [], kind: [] };
  const behind = new Map();
  source.forEach((from, edge) => {
    if (!behind.has(target[edge])) behind.set(target[edge], new Map());
    const own = behind.get(target[edge]);
    const add = (way, step) => own.set(step, Math.min(own.get(step) ?? Infinity, Math.max(way, kind[edge])));
    if (isShown(from)) add(0, from);
    else behind.get(from)?.forEach(add);
  });
  for (const [to, own] of behind)
    for (const [from, way] of isShown(to) ? own : []) {
      found.source.push(from);
      found.target.push(to);
      found.kind.push(way);
    }
  return found;
}

function ofKinds({ source, target, kind }, isWanted) {
  const kept = (_, edge) => isWanted(EDGE_KINDS[kind[edge]]);
  return { source: source.filter(kept), target: target.filter(kept), kind: kind.filter(kept) };
}

/** A function from a set of steps and a way, -1 or 1, to the edges that reach the set from outside or leave it. */
export function crossings({ source, target }) {
  let index = null;
  return (steps, way) => {
    index ??= [target, source].map((near) => groupRows(range(near.length), (edge) => near[edge]));
    const [edgesAt, farEnd] = way < 0 ? [index[0], source] : [index[1], target];
    return [...steps]
      .flatMap((step) => edgesAt.get(step) ?? [])
      .map((edge) => ({ edge, step: farEnd[edge] }))
      .filter(({ step }) => !steps.has(step));
  };
}

/** The steps so many hops upstream and downstream of a set, and the edges that lead there. */
export function trace(crossing, from, hops, isFollowed) {
  const [steps, edges] = [new Set(from), new Set()];
  for (const way of [-1, 1]) {
    const seen = new Set(from);
    for (let [hop, frontier] = [0, from]; hop < hops && frontier.size; hop++) {
      const found = crossing(frontier, way).filter(({ edge }) => isFollowed(edge));
      for (const { edge } of found) edges.add(edge);
      frontier = new Set(found.map(({ step }) => step).filter((step) => !seen.has(step)));
      for (const step of frontier) seen.add(step);
    }
    for (const step of seen) steps.add(step);
  }
  return { steps, edges };
}

// Which steps a query finds.

const SEARCHED = ["name", "kind", "op", "detail", "scope", "lane", "module"];

/** A fusion is found by the ops that it holds, and an open delegate leaves the finding to its nodes. */
export function searcher(query, { steps, extras }, { fused }) {
  const within = (keys) =>
    matcher(
      query,
      keys.map((key) => steps[key]),
    );
  const [isMatch, isOwnMatch] = [within(SEARCHED), within(SEARCHED.filter((key) => key !== "scope"))];
  if (!isMatch) return null;
  const isFusedMatch = matcher(query, [extras.title]);
  const isOpenCall = (step) => steps.parent[step + 1] === step && steps.kind.at(step) === "delegate";
  return (step) =>
    isOpenCall(step) ? isOwnMatch(step) : isMatch(step) || Boolean(fused.get(step)?.some(isFusedMatch));
}

// What the graph and the rows share: the settings, the colouring, and the neighbours of the selection.

export function createState({ steps, flows, colourings, opening, nestings, extras, underway }, ui) {
  const usual = { data: true, control: true, race: true, chain: false, hops: 1, neighbourhood: false, nesting: 0 };
  const settings = (ui.memory.settings ??= { ...opening, ...usual });
  if (settings.nesting >= nestings.length) settings.nesting = 0;
  const colouring = colourings.find(({ name }) => name === settings.colouring) ?? colourings[0];
  const state = { settings, colouring, traced: null, within: new Set() };
  state.extras = extras ? indexExtras(extras, steps.name.length) : NO_EXTRAS;
  const [crossingAll, versions] = [crossings(flows), new Map()];
  let crossing = null;

  state.isShown = (step) => settings.bookkeeping || !steps.isBookkeeping[step];
  state.edgesOfKinds = (isWanted) => ofKinds(state.edges, isWanted);
  /** Of the kinds of edge, the graph can leave out only reuse. */
  state.isDrawn = (kind) => settings[kind] || (settings.mode === "graph" && kind !== "reuse");
  const isFollowed = (edge) => state.isDrawn(EDGE_KINDS[state.edges.kind[edge]]);
  /** A name that stays the same when a control numbers the steps anew. */
  state.nameOf = (step) => `${steps.instruction[step] >= 0 ? steps.instruction[step] : step} ${steps.name.at(step)}`;
  const asyncs = new Map(underway?.map((each) => [each.step, each]));
  /** For asynchronous work: its `start`, its `done`, and the `readers` of its result, which wait for the done. */
  state.underway = (step) => asyncs.get(step);

  /** Some steps with all that they hold, but for one of which they name a part. Its contents come just after it. */
  const withContents = (chosen) => {
    const [found, holders] = [new Set(), new Set()];
    for (const step of chosen) for (let at = steps.parent[step]; at >= 0; at = steps.parent[at]) holders.add(at);
    for (const first of chosen)
      if (holders.has(first)) found.add(first);
      else for (let step = first; step === first || steps.parent[step] >= first; step++) found.add(step);
    return found;
  };

  /** After the selection or a setting has changed. */
  state.retrace = () => {
    if (!versions.has(settings.bookkeeping)) {
      const edges = bridged(flows, state.isShown);
      versions.set(settings.bookkeeping, [edges, crossings(edges)]);
    }
    [state.edges, crossing] = versions.get(settings.bookkeeping);
    state.within = withContents(ui.selected);
    if (![...state.within].some(state.isShown)) return void (state.traced = null);
    const traced = trace(crossing, state.within, settings.hops, isFollowed);
    const pairs = [...traced.edges].map((edge) => [state.edges.source[edge], state.edges.target[edge]]);
    for (const { start, done, readers } of [...state.within].flatMap((step) => asyncs.get(step) ?? [])) {
      pairs.push([start, done], ...readers.map((reader) => [done, reader]));
      for (const step of [start, done, ...readers]) traced.steps.add(step);
    }
    const keys = new Set(pairs.map(String));
    state.traced = { steps: traced.steps, pairs, joins: (source, target) => keys.has(`${source},${target}`) };
  };

  /** Those of the `edges` frame, hidden or not, each with the kind of its edge. Data comes first. */
  state.neighbours = (step, way) => {
    const found = crossingAll(withContents([step]), way).map(({ edge, step: other }) => [other, flows.kind[edge]]);
    if (way > 0) found.push(...(asyncs.get(step)?.readers ?? []).map((reader) => [reader, 0]));
    found.sort(([one, oneKind], [other, otherKind]) => oneKind - otherKind || one - other);
    const kinds = new Map(found.toReversed());
    return [...new Set(found.map(([other]) => other))].map((other) => ({
      step: other,
      kind: EDGE_KINDS[kinds.get(other)],
    }));
  };

  /** The nearest producer or consumer that is drawn, or else the nearest step that it waits for or keeps waiting. */
  const nearestByEdge = (step, way) => {
    const found = crossing(withContents([step]), way).filter(({ edge }) => isFollowed(edge));
    const { kind } = state.edges;
    return found.sort((one, other) => kind[one.edge] - kind[other.edge] || way * (one.step - other.step))[0]?.step;
  };
  state.nearest = (step, way) => (way > 0 ? asyncs.get(step)?.done : undefined) ?? nearestByEdge(step, way);

  /** The work on other streams that is issued between a start and its done, and so can run meanwhile. */
  state.overlapped = ({ start, done }) =>
    range(done - start)
      .map((at) => start + at)
      .filter((step) => steps.lane.at(step) !== steps.lane.at(start) && steps.doesWork[step]);

  state.retrace();
  return state;
}
