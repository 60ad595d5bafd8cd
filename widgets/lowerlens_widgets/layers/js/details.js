// The details of a node, of some operations and of a weight, and the sums that the table shares with them.
import { groupRows, largest, rowsWhere } from "../../shell/js/columns.js";
import { element } from "../../shell/js/dom.js";
import {
  counted,
  exactBytes,
  formatBytes,
  formatCount,
  formatNs,
  formatRate,
  formatShare,
} from "../../shell/js/units.js";
import { roofAt } from "./roofline.js";
import { amountText, isBound, lacksAmount, ROOT, shareText } from "./state.js";

/** What is missing adds nothing, and the sum of only such is missing. */
export function sumOf(rows, column) {
  const known = rows.filter((row) => !Number.isNaN(column[row]));
  return known.length ? known.reduce((sum, row) => sum + column[row], 0) : NaN;
}

/** The first use of each stored weight. */
export const distinctWeights = (weights, rows) =>
  [...groupRows(rows, (row) => weights.weight[row]).values()].map(([row]) => row);

/** The module of an operation or a weight. The root has an empty name, and so has what has none. */
export const moduleText = (table, row) => table.module.at(row) || (table.row[row] < 0 ? "(no module)" : "(the model)");

/** The rate of those of the rows that have one, and the time that they take. */
export function rateOf(operations, rows, rate, amount) {
  const rated = rows.filter((row) => operations[rate][row] >= 0);
  const ns = sumOf(rated, operations.time_ns);
  return { rate: sumOf(rated, operations[amount]) / ns, ns };
}

const NAMES = { time_ns: "time", weight_bytes: "weights", flops: "FLOPs", ram_bytes: "RAM" };
const RATES = [
  ["gflop_per_s", "flops", "GFLOP/s"],
  ["gb_per_s", "moved_bytes", "GB/s"],
];
// The rate of less than this share of a module's time says nothing about the module.
const LEAST_RATED = 0.1;
const ABOUT = {
  own: "What the module does and holds outside its children",
  unowned: "The files do not say which module these belong to",
};

const joined = (parts, between = ", ") => parts.filter(Boolean).join(between);
const lines = (parts) => joined(parts, "\n");

/** A rate is of the operations that have one, so it comes with their share of the time where that is not all. */
function rates(operations, rows) {
  const whole = sumOf(rows, operations.time_ns);
  const parts = RATES.map(([name, amount, unit]) => {
    const { rate, ns } = rateOf(operations, rows, name, amount);
    return (
      rate > 0 &&
      ns >= LEAST_RATED * whole &&
      `${formatRate(rate)} ${unit}${ns < 0.95 * whole ? ` in ${formatShare(ns, whole)} of its time` : ""}`
    );
  });
  return joined(parts, parts.some((part) => part.length > 20) ? "\n" : ", ");
}

/** The values of a column among some rows, the commonest first, each with its count if there are several. */
function tally(rows, column) {
  const groups = [...groupRows(rows, (row) => column.at(row))].sort((one, other) => other[1].length - one[1].length);
  if (groups.length < 2) return groups[0]?.[0] ?? "";
  return joined(groups.map(([name, { length }]) => `${name || "none"} (${formatCount(length)})`));
}

/** How the time of some operations, or else their FLOPs, divide among the stages. */
function byStage({ nodes, operations }, rows) {
  const key = nodes.time_ns[ROOT] > 0 ? "time_ns" : "flops";
  const groups = [...groupRows(rows, (row) => operations.stage.at(row))];
  const text = ([stage, own]) => {
    const amount = sumOf(own, operations[key]);
    const figure = amountText(key, amount, isBound(operations, own), lacksAmount(operations, key, own));
    return amount > 0 && `${figure} ${stage || "other"}`;
  };
  return groups.length > 1 ? lines(groups.map(text)) : groups[0]?.[0];
}

/** The operations and the weights that some modules hold themselves, in the stage on show. */
function heldBy({ operations, weights }, state, held) {
  const [ops, uses] = [operations, weights].map(({ row }) => rowsWhere(row.length, (at) => held.has(row[at])));
  return [ops.filter(state.isInStage), distinctWeights(weights, uses)];
}

/** The facts about some operations and weights. `node` adds the figure of one of its layers. */
function contents(data, [ops, stored], node = null) {
  const { nodes, operations, weights } = data;
  const figure = (key) => {
    const amount = key === "weight_bytes" ? sumOf(stored, weights[key]) : sumOf(ops, operations[key]);
    const text = (each) => amountText(key, each, isBound(operations, ops));
    const isPartial =
      key === "weight_bytes"
        ? lacksAmount(weights, key, stored) || ops.some((row) => operations.lacksWeights[row])
        : lacksAmount(operations, key, ops);
    // A measure that nothing has is left out, rather than called unknown everywhere.
    if (isPartial) return amount > 0 ? `at least ${amountText(key, amount)}` : nodes[key][ROOT] > 0 && "unknown";
    const share = node !== ROOT && shareText(nodes, key, amount);
    const each = nodes.members[node]?.length > 1 && `${text(nodes[`each_${key}`][node])} each`;
    return amount > 0 && joined([joined([text(amount), share]), each], "; ");
  };
  const ways = [tally(ops, operations.module_from), tally(stored, weights.module_from)];
  return [
    ...Object.entries(NAMES).map(([key, name]) => [name, figure(key)]),
    [
      "parameters",
      nodes.parameters[node] > 0 &&
        `${nodes.partial.weight_bytes[node] ? "at least " : ""}${formatCount(nodes.parameters[node])}`,
    ],
    ["stage", byStage(data, ops)],
    ["reaches", rates(operations, ops)],
    ["holds", joined([counted(ops.length, "operation"), stored.length && counted(stored.length, "weight")])],
    ["backend", tally(ops, operations.backend)],
    ["named from", ways[0] === ways[1] || !ways.every(Boolean) ? ways[0] || ways[1] : ways.join("\nweights: ")],
  ];
}

/** A bar for the same part of each layer. A click on one selects it. */
function layerBars({ nodes, modules }, ui, { key }, node) {
  const members = nodes.members[node];
  const rows =
    members.length > 1 ? members : nodes.members.find((like) => like.length > 1 && like.includes(members[0]));
  const amounts = rows?.map((row) => modules[key][row] || 0) ?? [];
  const most = largest(amounts);
  if (!most || nodes.kind.at(node) === "own") return null;
  const text = (amount) => amountText(key, amount, nodes.is_bound[node], nodes.partial[key]?.[node]);
  const colour = nodes.fill[node] < 0 ? ui.theme.rule : ui.theme.fill(nodes.fill[node]);
  const isOne = (row) => rows !== members && row === members[0];
  const bar = (row, at) =>
    element(isOne(row) ? "i.ll-chosen" : "i", {
      title: `${modules.module.at(row)}: ${text(amounts[at])}`,
      style: { height: `${(100 * amounts[at]) / most}%`, background: isOne(row) ? "" : colour },
      onclick: () => ui.select([row]),
    });
  const least = amounts.reduce((one, other) => Math.min(one, other));
  return element(
    "div.ll-by-layer",
    {},
    element("div.ll-histogram", { style: { gap: rows.length > 100 ? "0" : "1px" } }, rows.map(bar)),
    element("div.ll-ends", {}, `Layer by layer: ${[...new Set([least, most].map(text))].join(" to ")}`),
  );
}

export function describeNode(data, ui, state, node) {
  const { nodes, remarks } = data;
  const members = nodes.members[node];
  const isAbout = (at) => [remarks.layer[at], ...remarks.rows[at]].some((row) => members.includes(row));
  const odd = rowsWhere(remarks.layer.length, (at) => remarks.layer[at] !== null && state.isOdd(node) && isAbout(at));
  return {
    title: nodes.title.at(node) + (members.length > 1 ? `, in ${counted(members.length, "layer")}` : ""),
    facts: [
      ...contents(data, heldBy(data, state, new Set(nodes.holds[node])), node),
      ["what", ABOUT[nodes.kind.at(node)]],
    ],
    extra: () =>
      element(
        "div",
        {},
        layerBars(data, ui, state, node),
        odd.map((at) => element("div", {}, element("span.ll-is-odd", {}, "◆ "), remarks.message.at(at))),
      ),
  };
}

/** Of a selection that is no one node. */
export function describeModules(data, state, rows) {
  const names = rows.map((row) => data.modules.module.at(row) || data.nodes.label.at(ROOT));
  const facts = contents(data, heldBy(data, state, state.held));
  return { title: counted(rows.length, "module"), facts: [...facts, ["modules", lines(names)]] };
}

/** Of a selection of operations, such as a finding's. */
export function describeOperations(data, state) {
  const { modules, operations } = data;
  const rows = [...state.only].filter(state.isInStage);
  const folded = { at: (row) => modules.folded.at(operations.row[row]) || moduleText(operations, row) };
  const facts = contents(data, [rows, []]).filter(([name]) => name !== "holds" && name !== "weights");
  return { title: counted(rows.length, "operation"), facts: [...facts, ["in", tally(rows, folded)]] };
}

/** `like` has the rows that the table shows as one with it. */
export function describeOperation({ nodes, operations }, ceiling, row, like) {
  const { time_ns, flops, moved_bytes, ram_bytes, gflop_per_s, instruction, node } = operations;
  const [intensity, bound] = [flops[row] / moved_bytes[row], operations.is_bound[row]];
  const roof = gflop_per_s[row] > 0 && roofAt(ceiling, intensity);
  const limit = roof === ceiling.gflop_per_s ? "arithmetic" : "memory";
  return {
    title: operations.op.at(row) + (like.length > 1 ? `, the largest of ${formatCount(like.length)}` : ""),
    facts: [
      ["module", moduleText(operations, row)],
      ["stage", operations.stage.at(row)],
      ["time", time_ns[row] >= 0 && `${formatNs(time_ns[row])}, ${formatShare(time_ns[row], nodes.time_ns[ROOT])}`],
      ["reaches", rates(operations, [row])],
      ["ceiling", Number.isFinite(roof) && `${formatShare(gflop_per_s[row], roof)} of what ${limit} allows`],
      ["shapes", operations.detail.at(row)],
      [
        "FLOPs",
        flops[row] !== 0 &&
          (flops[row] > 0 || nodes.flops[ROOT] > 0) &&
          joined([
            amountText("flops", flops[row], bound, Number.isNaN(flops[row])),
            !bound && intensity && `${formatRate(intensity)} a byte`,
          ]),
      ],
      ["moves", moved_bytes[row] >= 0 && (bound ? "≤ " : "") + formatBytes(moved_bytes[row])],
      ["RAM", ram_bytes[row] > 0 && amountText("ram_bytes", ram_bytes[row], false, operations.is_ram_partial[row])],
      ["backend", operations.backend.at(row)],
      ["made from", operations.origin.at(row)],
      ["source", operations.source.at(row)],
      ["instruction", joined([formatCount(instruction[row]), node[row] >= 0 && `node ${formatCount(node[row])}`])],
      ["named from", operations.module_from.at(row)],
    ],
  };
}

export function describeWeight({ weights }, row, like) {
  const ids = new Set(like.map((each) => weights.weight[each]));
  const uses = rowsWhere(weights.row.length, (use) => ids.has(weights.weight[use]));
  const owners = [...new Set(uses.map((use) => moduleText(weights, use)))];
  const size = sumOf(like, weights.weight_bytes);
  return {
    title: like.length > 1 ? counted(like.length, "weight") : weights.name.at(row) || "A weight",
    facts: [
      ["size", size >= 0 && exactBytes(size)],
      ["tensor", weights.tensor.at(row)],
      ["named from", weights.module_from.at(row)],
      [owners.length > like.length ? "shared by" : "in", lines(owners)],
      ["names", like.length > 1 && lines(like.map((each) => weights.name.at(each)))],
    ],
  };
}
