// What the tooltip and the details say of a step, a group, an extra and an edge.
import { bisect, groupRows, range, rowsWhere } from "../../shell/js/columns.js";
import { element } from "../../shell/js/dom.js";
import { counted, formatBytes, formatCount, formatNs, formatTaken } from "../../shell/js/units.js";
import { EDGE_KINDS } from "./state.js";
import { CAME_AFTER, FORMATS, isAbsent, stepsOf } from "./tree.js";

// What a step reads and writes, as text.

const MOST_BUFFERS = 8;

function accessesOf(accesses, step, isWrite) {
  const first = bisect(0, accesses.step.length, (at) => accesses.step[at] >= step);
  const end = bisect(first, accesses.step.length, (at) => accesses.step[at] > step);
  return range(end - first)
    .map((at) => first + at)
    .filter((row) => accesses.isWrite[row] === Number(isWrite));
}

const joined = (...parts) => parts.filter(Boolean).join(", ");
/** The bytes of a shape that is a bound are one too. */
const withBytes = (shape, size) => joined(shape, size >= 0 && (shape.startsWith("≤") ? "≤ " : "") + formatBytes(size));

function buffersOf(accesses, step, isWrite) {
  const text = (row) => {
    const place = Number.isNaN(accesses.offset[row]) ? "" : ` at ${formatCount(accesses.offset[row])}`;
    return joined(accesses.buffer.at(row) + place, withBytes(accesses.detail.at(row), accesses.size[row]));
  };
  const lines = [...new Set(accessesOf(accesses, step, isWrite).map(text))];
  const more = lines.length > MOST_BUFFERS ? `\nand ${lines.length - MOST_BUFFERS} more` : "";
  return lines.slice(0, MOST_BUFFERS).join("\n") + more;
}

/** The shape and bytes of what one step writes and another reads. Where a buffer has no shape, its writer's result is given. */
function tensorsBetween({ accesses, steps }, source, target) {
  const { arena, offset, size, buffer, detail } = accesses;
  const overlap = (one, other) =>
    arena.at(one) === arena.at(other) &&
    (Number.isNaN(offset[one])
      ? buffer.at(one) === buffer.at(other)
      : offset[one] < offset[other] + size[other] && offset[other] < offset[one] + size[one]);
  const reads = accessesOf(accesses, target, false);
  const shared = accessesOf(accesses, source, true).filter((write) => reads.some((read) => overlap(write, read)));
  const lines = shared.map((row) => withBytes(detail.at(row) || steps.detail.at(source) || buffer.at(row), size[row]));
  return [...new Set(lines.length ? lines : [steps.detail.at(source)])].filter(Boolean);
}

// What the tooltip and the details say of a step.

const [MOST_NEIGHBOURS, MOST_CHANGES, MOST_TALLIED] = [100, 12, 5];

/** A step's detail is the shape of its result, or for C-Kernel the name of its kernel. */
export const detailTitle = ({ detail }) => (detail.values.some((text) => /[[{]/.test(text)) ? "Result" : "Detail");

function howOften(repeat, inBranch) {
  if (Number.isNaN(repeat)) return "in a loop of unknown length";
  if (!inBranch || repeat === 0) return repeat !== 1 && counted(repeat, "time");
  return repeat === 1 ? "if its branch is taken" : `0 to ${counted(repeat, "time")}, depending on its branch`;
}

function neighbourLinks(neighbours, steps, ui) {
  const link = ({ step, kind }) =>
    element(
      "div",
      {},
      element(
        "button.ll-link",
        { onclick: () => ui.select([step], true) },
        `${formatCount(step)} ${steps.name.at(step)}`,
      ),
      kind !== "data" && ` (${kind})`,
    );
  const more = neighbours.length > MOST_NEIGHBOURS && `and ${formatCount(neighbours.length - MOST_NEIGHBOURS)} more`;
  return neighbours.length ? element("div", {}, neighbours.slice(0, MOST_NEIGHBOURS).map(link), more) : "none";
}

/** The changes at a step; at -1, those of ops that only the other side has. */
export function changesText(changes, step) {
  const line = (row) => {
    const time = changes.change_ns[row]
      ? `${changes.change_ns[row] > 0 ? "+" : "−"}${formatNs(Math.abs(changes.change_ns[row]))}`
      : "";
    const [module, phase] = [
      step < 0 && changes.module.at(row),
      changes.phase.values.length > 1 && changes.phase.at(row),
    ];
    return [`${changes.change.at(row)}: ${changes.op.at(row)}`, module, phase, time, changes.reason.at(row)]
      .filter(Boolean)
      .join(", ");
  };
  const rows = rowsWhere(changes.step.length, (row) => changes.step[row] === step);
  const more = rows.length > MOST_CHANGES ? [`and ${formatCount(rows.length - MOST_CHANGES)} more`] : [];
  return [...rows.slice(0, MOST_CHANGES).map(line), ...more].join("\n");
}

/** How many of some steps have each text, the commonest first. */
function tally(some, textOf) {
  const groups = [...groupRows(some, textOf)].sort(([, one], [, other]) => other.length - one.length);
  const lines = groups.map(([text, own]) => `${formatCount(own.length)} × ${text}`);
  const more = lines.length > MOST_TALLIED ? [`and ${formatCount(lines.length - MOST_TALLIED)} more kinds`] : [];
  return [...lines.slice(0, MOST_TALLIED), ...more].join("\n");
}

const linksTo = (some, steps, ui) =>
  neighbourLinks(
    some.map((step) => ({ step, kind: "data" })),
    steps,
    ui,
  );

export const describeSteps = (rows, { steps }, ui) => ({
  title: counted(rows.length, "step"),
  facts: [
    ["ops", tally(rows, (step) => steps.op.at(step) || steps.name.at(step))],
    ["go to", linksTo(rows, steps, ui)],
  ],
});

function underwayFacts(underway, steps, state, ui) {
  const others = state.overlapped(underway);
  const reach = [...new Set([others[0], others.at(-1)])].map(formatCount).join(" to ");
  const kinds = tally(others, (step) => steps.kind.at(step)).replaceAll("\n", ", ");
  const overlaps = `${counted(others.length, "step")} (${reach}): ${kinds}`;
  return [
    ["done at", linksTo([underway.done], steps, ui)],
    ["overlaps", others.length ? overlaps : "nothing: no other stream is given work before it ends"],
  ];
}

export function describeStep(step, { steps, accesses, amounts, changes, extras }, state, ui) {
  const titles = (rows = []) => [...new Set(rows.map((row) => extras.title.at(row)))];
  const flops = amounts.FLOPs?.[step] > 0 && FORMATS.FLOPs(amounts.FLOPs[step]);
  const unknown = amounts.FLOPs && steps.lacksFlops[step] && (flops ? `at least ${flops}` : "unknown");
  const backend = steps.isOutside[step] ? "not delegated" : steps.backend.at(step);
  return {
    title: `${formatCount(step)}  ${steps.name.at(step)}`,
    facts: [
      ["kind", [steps.kind.at(step), steps.op.at(step), backend, steps.lane.at(step)].filter(Boolean).join(" · ")],
      ["change", changesText(changes, step)],
      ...(state.underway(step) ? underwayFacts(state.underway(step), steps, state, ui) : []),
      ["module", steps.module.at(step)],
      ["takes", formatTaken(steps.duration[step])],
      [detailTitle(steps).toLowerCase(), steps.detail.at(step)],
      [
        steps.kind.at(step) === "delegate" ? "holds" : "fuses",
        titles(state.extras.fused.get(step))
          .filter((op) => op !== "parameter")
          .join(", "),
      ],
      ["hidden", !state.isShown(step) && "with the bookkeeping"],
      ["producers", neighbourLinks(state.neighbours(step, -1), steps, ui)],
      ["consumers", neighbourLinks(state.neighbours(step, 1), steps, ui)],
      ["the method's", titles(state.extras.endsAt(step)).join(", ")],
      ["computes", unknown || (flops && (steps.isBound[step] ? `up to ${flops}` : flops))],
      ["weights", steps.weights.at(step)],
      ["scope", steps.scope.at(step)],
      ["runs", howOften(steps.repeat[step], steps.inBranch[step])],
      ["reads", buffersOf(accesses, step, false)],
      ["writes", buffersOf(accesses, step, true)],
    ],
  };
}

// What the tooltip and the details say of a group, of a box that is no step, and of an edge.

const MOST_TENSORS = 4;

export function describeGroup(group, { steps, amounts }, totals, look) {
  const own = stepsOf(group);
  const count = (test) => own.filter(test).length;
  const [outside, unnamed] = [count((step) => steps.isOutside[step]), count((step) => !steps.module.at(step))];
  const isModule = group.step < 0 && unnamed < own.length;
  const all = (part) =>
    Object.keys(amounts)
      .map((name) => totals.amountOf(group, name, part).text)
      .filter(Boolean)
      .join(", ");
  return {
    title: group.step < 0 ? group.path : `${formatCount(group.step)}  ${look.titleOf(group)}`,
    facts: [
      ["holds", counted(own.length, "step") + (group.copies ? ` in ${formatCount(group.copies)} equal layers` : "")],
      ...Object.keys(amounts).map((name) => [name, totals.amountOf(group, name).withShare]),
      ["not delegated", outside > 0 && counted(outside, "step")],
      ["whole module", totals.isPart(group) && `${all("whole")}, including steps that are drawn elsewhere`],
      ["no module", isModule && unnamed > 0 && `${counted(unnamed, "step")}, drawn here beside their neighbours`],
      ["not in the total", all("borrowed") && `${all("borrowed")}, for steps that are drawn here but belong elsewhere`],
    ],
  };
}

const ABOUT = {
  fused: "An instruction of this fusion",
  node: "A node of this delegate",
  removed: "Only the baseline has this",
  added: "Only the candidate has this",
};

export function describeExtra({ extra, kind, parent }, { extras }) {
  const isInner = parent.isFusion;
  return {
    title: extras.title.at(extra),
    facts: [
      ["result", isInner && extras.note.at(extra)],
      ["takes", formatTaken(extras.duration_ns[extra])],
      [isInner ? "name" : kind, extras.about.at(extra)],
      ["module", extras.module.at(extra) || (isAbsent(kind) && "not known, so it is drawn beside the step before it")],
      ["scope", extras.scope.at(extra)],
      ["note", ABOUT[kind]],
    ],
  };
}

export function describeLink(edges, { source, target, from, to, kind }, data) {
  const count = data.steps.name.length;
  const nameOf = (box) =>
    box < count ? `${formatCount(box)} ${data.steps.name.at(box)}` : data.extras.title.at(box - count);
  const [sourceOf, targetOf] = [
    [from, source],
    [to, target],
  ].map(
    ([steps, boxes]) =>
      (edge) =>
        (steps[edge] < 0 ? boxes : steps)[edge],
  );
  function carried(edge) {
    if (kind[edge] === CAME_AFTER) return "no data: it came after this step";
    if (EDGE_KINDS[kind[edge]] === "reuse") return "no data: it waits to reuse a buffer";
    if (from[edge] >= 0) return tensorsBetween(data, from[edge], to[edge]).join("\n") || "no data: it only waits";
    const extra = (source[edge] < count ? target : source)[edge] - count;
    return withBytes(data.extras.note.at(extra), data.extras.size_bytes[extra]) || "data";
  }
  const sources = new Map(edges.map((edge) => [sourceOf(edge), edge]));
  const readers = new Set(edges.map(targetOf));
  const facts = [...sources].slice(0, MOST_TENSORS).map(([box, edge]) => [nameOf(box), carried(edge)]);
  return {
    title: `To ${readers.size > 1 ? counted(readers.size, "step") : nameOf(targetOf(edges[0]))}, from`,
    facts: [...facts, ["and", sources.size > MOST_TENSORS && `${formatCount(sources.size - MOST_TENSORS)} more`]],
  };
}
