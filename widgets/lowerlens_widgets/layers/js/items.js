// The table under the picture: the operations or the weights of what is chosen. A row of it is a list of their rows,
// since those of equal layers fold as their modules do.
import { groupRows, largest, matcher, range, rowsWhere } from "../../shell/js/columns.js";
import { element } from "../../shell/js/dom.js";
import { switcher } from "../../shell/js/toolbar.js";
import { counted, formatCount, formatRate } from "../../shell/js/units.js";
import { describeOperation, describeWeight, distinctWeights, moduleText, rateOf, sumOf } from "./details.js";
import { amountText, isBound, lacksAmount } from "./state.js";

/** Lists of the rows that agree in `columns` and lie in the same part of equal layers, the largest of each first. */
export function foldRows(rows, table, columns, foldedNames, amounts) {
  const keyOf = (row) => [foldedNames.codes[table.row[row]], ...columns.map(({ codes }) => codes[row])].join();
  const bySize = (one, other) => (amounts[other] || 0) - (amounts[one] || 0);
  return [...groupRows(rows, keyOf).values()].map((group) => group.sort(bySize));
}

const SEARCHED = {
  operations: ["op", "module", "backend", "origin", "detail", "source", "module_from", "stage"],
  weights: ["name", "module", "tensor", "module_from"],
};
const SHARED = { operations: ["op", "backend", "detail", "source", "stage"], weights: ["tensor", "module_from"] };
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
    text("Stage", operations.stage, "88px"),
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

  const isWanted = (row) => state.isInStage(row) && (!state.only || state.only.has(row));
  const isListed = (name, row) =>
    state.isWithin(data[name].row[row]) && (name === "weights" || isWanted(row)) && (!tests || tests[name](row));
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
      const noun = list === "weights" ? "weight" : [state.stage.value, "operation"].filter(Boolean).join(" ");
      const words = `${counted(count, noun)}${tests ? " found" : ""}${whole ? ` in ${whole}` : ""}`;
      return element("div.ll-ends", {}, element("span", {}, words), weights.row.length > 0 && switches.box);
    },
    choose: (rows) => state.chooseItem(isChosen(rows) ? null : { list, row: rows[0], like: rows }),
    isChosen,
  };

  return {
    table,
    isListed,
    followMeasure: () => show(state.key === "weight_bytes" && !state.only ? "weights" : "operations"),
    followSelection: () => state.only && !state.item && list !== "operations" && show("operations"),
    describe: ({ list, row, like = [row] }) =>
      list === "weights" ? describeWeight(data, row, like) : describeOperation(data, ceiling, row, like),

    /** A dot of the roofline also chooses its module, in the fold that shows it if there is one. */
    chooseOperation(row) {
      show("operations");
      const holders = state.tree.partition().filter(({ node }) => nodes.holds[node].includes(operations.row[row]));
      state.choose(holders.at(-1).node);
      state.chooseItem({ list, row, like: [row] });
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
