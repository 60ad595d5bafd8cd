// The table of modules, with a column for each build. It shows one module and its children, or what a search finds.
import { largest, matcher, range, rowsWhere } from "../../shell/js/columns.js";
import { element } from "../../shell/js/dom.js";
import { button, menu, toggle } from "../../shell/js/toolbar.js";
import { counted } from "../../shell/js/units.js";
import { axisOf, formatDifference } from "./measures.js";

const ROOT = 0;

const childrenOf = (parent, row) => rowsWhere(parent.length, (at) => parent[at] === row);

/** A wrapper with one child says nothing, so going down passes through it. */
function descended(parent, row) {
  const children = childrenOf(parent, row);
  return children.length === 1 && childrenOf(parent, children[0]).length ? descended(parent, children[0]) : row;
}

function ascended(parent, row) {
  const above = parent[row];
  if (above <= ROOT || above === descended(parent, ROOT)) return ROOT;
  return childrenOf(parent, above).length === 1 ? ascended(parent, above) : above;
}

export function moduleTable(data, ui) {
  let [phase, isFolded, isChange, query, open] = [data.phases[0], true, false, "", ROOT];
  // It opens on a measure in which the builds differ, if there is one.
  const differs = ({ column }) => {
    const { module, values } = phase.trees[0];
    return new Set(range(data.build.length).map((build) => values[column][build * module.length])).size > 1;
  };
  let measure = phase?.measures.find(differs) ?? phase?.measures[0];
  const tree = () => phase.trees[isFolded ? 0 : 1];
  const isMatch = () => matcher(query, [tree().module]);
  const hasChildren = (row) => tree().parent.includes(row);

  function nameOf(row) {
    // A run also has the time between its ops.
    const name = tree().module.at(row) || (measure.column === "time_ns" ? "all ops" : "whole model");
    return hasChildren(row) && row !== open && !isMatch() ? `${name} ›` : name;
  }

  function buildColumn(build) {
    const { module, values, isPartial, isBound } = tree();
    const own = (column, at = build) => column?.subarray(at * module.length, (at + 1) * module.length);
    const [amounts, partial, bound] = [values, isPartial, isBound].map((each) => own(each[measure.column]));
    const mark = (row) => (partial?.[row] ? "≥ " : bound?.[row] ? "≤ " : "");
    const { format } = axisOf(measure.column);
    const most = () =>
      largest(
        range(data.build.length).map((at) => values[measure.column][at * module.length + open] || 0),
        1,
      );
    const [title, width] = [data.build.at(build), "minmax(76px, 104px)"];
    if (isChange && build > 0) {
      const [first, firstPartial] = [values, isPartial].map((each) => own(each[measure.column], 0));
      // Two figures that are not whole have no known difference.
      const change = (row) => (partial?.[row] || firstPartial?.[row] ? NaN : amounts[row] - first[row]);
      return {
        title,
        value: (row) => Math.abs(change(row)),
        format: (size, row) => (Number.isNaN(size) ? "" : formatDifference(measure.column, change(row))),
        width,
      };
    }
    return {
      title,
      value: (row) => amounts[row],
      format: (amount, row) => (Number.isNaN(amount) ? "" : mark(row) + format(amount)),
      bar: (row) => Math.min((amounts[row] || 0) / most(), 1),
      width,
    };
  }

  const columns = () => [
    { title: "Module", value: nameOf, isPath: true, width: "minmax(150px, 2fr)" },
    ...range(data.build.length).map(buildColumn),
  ];
  const changing = (change) => (value) => {
    change(value);
    table.columns = columns();
    ui.refresh();
  };
  const choosePhase = changing((at) => {
    [phase, open] = [data.phases[at], ROOT];
    measure = phase.measures.find(({ column }) => column === measure.column) ?? phase.measures[0];
  });
  const chooseMeasure = changing((at) => (measure = phase.measures[at]));
  // The first build's own amounts say nothing of where the changes are.
  const showChange = changing((on) => ([isChange, table.sortBy] = [on, on ? 2 : 1]));
  const fold = changing((on) => ([isFolded, open] = [on, ROOT]));

  function go(row) {
    open = row === open ? ascended(tree().parent, row) : descended(tree().parent, row);
    ui.refresh();
  }

  function caption(rows) {
    const [titles, phases] = [phase.measures.map(({ title }) => title), data.phases.map((each) => each.phase || "run")];
    const [folded, plain] = phase.trees;
    return element(
      "div.ll-toolbar.ll-by-module",
      {},
      menu("By module", titles, phase.measures.indexOf(measure), chooseMeasure),
      phases.length > 1 && menu("in", phases, data.phases.indexOf(phase), choosePhase),
      data.build.length > 1 && toggle("As changes from the first", isChange, showChange),
      folded.module.length < plain.module.length && toggle("Add up equal layers", isFolded, fold),
      open !== ROOT && !isMatch() && button("Up", "Show the module that holds this one", () => go(open)),
      isMatch() && element("span", {}, `${counted(rows.length, "module")} found`),
      plain.module.length < 2 && element("span", {}, "The files name no modules."),
    );
  }

  const table = {
    mostRows: 9,
    sortBy: 1,
    columns: phase ? columns() : [],
    rows() {
      if (!phase) return [];
      const { parent } = tree();
      const found = isMatch();
      return found ? rowsWhere(parent.length, found) : [open, ...childrenOf(parent, descended(parent, open))];
    },
    caption: (rows) => (phase ? caption(rows) : "The files give no figures by module."),
    isChosen: () => false,
    choose(row, event) {
      // The arrow keys only move the focus.
      if (isMatch() || !hasChildren(row) || (event.key && !["Enter", " "].includes(event.key))) return;
      go(row);
    },
  };
  return { table, search: (text) => (query = text), reset: () => (open = ROOT) };
}
