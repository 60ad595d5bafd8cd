// The operations and weights of what is chosen: their table, and their details.
import { groupRows, largest, matcher, range, rowsWhere } from "../../shell/js/columns.js";
import { element } from "../../shell/js/dom.js";
import { switcher } from "../../shell/js/toolbar.js";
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

// Operations and weights as the rows of a table, in which those of equal layers fold as their modules do.

/** What is missing adds nothing, and the sum of only such is missing. */
export function sumOf(rows, column) {
  const known = rows.filter((row) => !Number.isNaN(column[row]));
  return known.length ? known.reduce((sum, row) => sum + column[row], 0) : NaN;
}

/** The first use of each stored weight. */
const distinctWeights = (weights, rows) =>
  [...groupRows(rows, (row) => weights.weight[row]).values()].map(([row]) => row);

/** The module of an operation or a weight. The root has an empty name, and so has what has none. */
const moduleText = (table, row) => table.module.at(row) || (table.row[row] < 0 ? "(no module)" : "(the model)");

/** Lists of the rows that agree in `columns` and lie in the same part of equal layers, the largest of each first. */
export function foldRows(rows, table, columns, foldedNames, amounts) {
  const keyOf = (row) => [foldedNames.codes[table.row[row]], ...columns.map(({ codes }) => codes[row])].join();
  const bySize = (one, other) => (amounts[other] || 0) - (amounts[one] || 0);
  return [...groupRows(rows, keyOf).values()].map((group) => group.sort(bySize));
}

/** The rate of those of the rows that have one, and the time that they take. */
export function rateOf(operations, rows, rate, amount) {
  const rated = rows.filter((row) => operations[rate][row] >= 0);
  const ns = sumOf(rated, operations.time_ns);
  return { rate: sumOf(rated, operations[amount]) / ns, ns };
}

// The details of a node, of an operation and of a weight.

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

/** The facts about all that some modules hold themselves. `node` adds the figure of one of its layers. */
function contents({ nodes, operations, weights }, held, node = null) {
  const [ops, uses] = [operations, weights].map(({ row }) => rowsWhere(row.length, (at) => held.has(row[at])));
  const stored = distinctWeights(weights, uses);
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
    facts: [...contents(data, new Set(nodes.holds[node]), node), ["what", ABOUT[nodes.kind.at(node)]]],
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
  return { title: counted(rows.length, "module"), facts: [...contents(data, state.held), ["modules", lines(names)]] };
}

/** `like` has the rows that the table shows as one with it. */
function describeOperation({ nodes, operations }, ceiling, row, like) {
  const { time_ns, flops, moved_bytes, ram_bytes, gflop_per_s, instruction, node } = operations;
  const [intensity, bound] = [flops[row] / moved_bytes[row], operations.is_bound[row]];
  const roof = gflop_per_s[row] > 0 && roofAt(ceiling, intensity);
  const limit = roof === ceiling.gflop_per_s ? "arithmetic" : "memory";
  return {
    title: operations.op.at(row) + (like.length > 1 ? `, the largest of ${formatCount(like.length)}` : ""),
    facts: [
      ["module", moduleText(operations, row)],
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

function describeWeight({ weights }, row, like) {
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

// The table under the picture: the operations or the weights of what is chosen. A row of it is a list of their rows.

const SEARCHED = {
  operations: ["op", "module", "backend", "origin", "detail", "source", "module_from"],
  weights: ["name", "module", "tensor", "module_from"],
};
const SHARED = { operations: ["op", "backend", "detail", "source"], weights: ["tensor", "module_from"] };
const LISTS = Object.keys(SEARCHED);

function columnsOf({ modules, operations, weights }, list, key) {
  const table = list === "weights" ? weights : operations;
  const text = (title, column, width, more) =>
    column.values.length > 0 && { title, width, value: ([row]) => column.at(row), ...more };
  const fill = ([row]) => table.fill[row];
  const isOneModule = (rows) => rows.every((row) => table.row[row] === table.row[rows[0]]);
  const owner = {
    title: "Module",
    width: "minmax(170px, 1.6fr)",
    isPath: true,
    value: (rows) => (isOneModule(rows) ? moduleText(table, rows[0]) : modules.folded.at(table.row[rows[0]])),
  };
  const count = { title: "Count", width: "56px", value: (rows) => rows.length, format: formatCount };
  const amount = key && {
    title: { time_ns: "Time", flops: "FLOPs", weight_bytes: "Bytes", ram_bytes: "RAM" }[key],
    width: key === "flops" ? "104px" : "78px",
    isMain: true,
    value: (rows) => sumOf(rows, table[key]),
    format: (sum, rows) => amountText(key, sum, isBound(table, rows), lacksAmount(table, key, rows)),
  };
  if (list === "weights") {
    const name = text("Name", weights.name, "minmax(110px, 1fr)", {
      value: (rows) => weights.name.at(rows[0]) + (rows.length > 1 && weights.name.at(rows[0]) ? ", …" : ""),
    });
    const tensor = text("Tensor", weights.tensor, "minmax(160px, 1fr)", { fill });
    return [tensor, owner, count, amount, text("Named from", weights.module_from, "96px"), name];
  }
  const rate = operations.gflop_per_s.some((each) => each > 0) && {
    title: "GFLOP/s",
    value: (rows) => rateOf(operations, rows, "gflop_per_s", "flops").rate,
    format: formatRate,
  };
  return [
    ...[text("Operation", operations.op, "minmax(220px, 1.3fr)", { fill }), owner, count, amount, rate],
    text("Shapes", operations.detail, "minmax(170px, 1.4fr)"),
    text("Backend", operations.backend, "120px"),
    text("Source", operations.source, "minmax(140px, 1fr)", { isPath: true }),
  ];
}

export function createItems(data, ui, state, ceiling) {
  const { nodes, modules, operations, weights } = data;
  let [list, key, most, tests, groups] = ["operations", null, 1, null, []];
  const switches = switcher("List", ["Operations", "Weights"], (at) => {
    show(LISTS[at]);
    ui.refresh();
  });

  function show(wanted) {
    list = weights.row.length ? wanted : "operations";
    key = [state.key, ...data.measures.map((each) => each.key)].find((each) => data[list][each]);
    switches.choose(LISTS.indexOf(list));
    const columns = columnsOf(data, list, key).filter(Boolean);
    const main = columns.find(({ isMain }) => isMain);
    if (main) main.bar = (rows) => (main.value(rows) || 0) / most;
    Object.assign(table, { columns, sortBy: columns.indexOf(main) });
  }

  const isListed = (name, row) => state.isWithin(data[name].row[row]) && (!tests || tests[name](row));
  const isChosen = (rows) => state.item?.list === list && rows.includes(state.item.row);
  const table = {
    rows() {
      const items = data[list];
      const listed = rowsWhere(items.row.length, (row) => isListed(list, row));
      const rows = list === "weights" ? distinctWeights(weights, listed) : listed;
      const shared = SHARED[list].map((name) => items[name]);
      groups = state.isFolding
        ? foldRows(rows, items, shared, modules.folded, items[key] ?? [])
        : rows.map((row) => [row]);
      most = key ? largest(groups.map((group) => sumOf(group, items[key]))) || 1 : 1;
      return groups;
    },
    caption() {
      const whole = state.focus === null ? state.held && "the selection" : state.focus && nodes.title.at(state.focus);
      const count = groups.reduce((sum, group) => sum + group.length, 0);
      const words = `${counted(count, list.slice(0, -1))}${tests ? " found" : ""}${whole ? ` in ${whole}` : ""}`;
      return element("div.ll-ends", {}, element("span", {}, words), weights.row.length > 0 && switches.box);
    },
    choose(rows) {
      state.item = isChosen(rows) ? null : { list, row: rows[0], like: rows };
      ui.refresh();
    },
    isChosen,
  };

  return {
    table,
    isListed,
    followMeasure: () => show(state.key === "weight_bytes" ? "weights" : "operations"),
    describe: ({ list, row, like = [row] }) =>
      list === "weights" ? describeWeight(data, row, like) : describeOperation(data, ceiling, row, like),

    /** A dot of the roofline also chooses its module, in the fold that shows it if there is one. */
    chooseOperation(row) {
      show("operations");
      const holders = state.tree.partition().filter(({ node }) => nodes.holds[node].includes(operations.row[row]));
      state.choose(holders.at(-1).node, { list, row });
    },

    /** A module matches by its name, or by one of its own operations or weights. */
    matcher(query) {
      const byName = matcher(query, [modules.module, modules.folded]);
      tests = byName && {};
      if (!byName) return null;
      const found = new Set();
      for (const name of LISTS) {
        const [rows, columns] = [data[name].row, SEARCHED[name].map((each) => data[name][each])];
        const test = matcher(query, columns);
        tests[name] = (at) => test(at) || byName(rows[at]);
        for (const at of range(rows.length).filter(test)) found.add(rows[at]);
      }
      return (row) => found.has(row) || byName(row);
    },
  };
}
