import { element, fill } from "./dom.js";
import { createList } from "./list.js";
import { sortRows } from "./sorting.js";

/**
 * The sortable table under a picture.
 *
 * `table` has `rows()`, `columns`, and `sortBy`, a column's position. A column has `title` and `value(row)`; with
 * `format` it is a number, and it may have `width`, `fill(row)` for a swatch and `bar(row)` from 0 to 1. Where
 * rows are not the view's own, `choose(row)` acts on a click and `isChosen(row)` marks one.
 */
export function createTable(ui, table) {
  const { columns, mostRows = 8 } = table;
  const widths = columns.map((column) => column.width ?? (column.format ? "78px" : "minmax(70px, 1fr)"));
  const style = { gridTemplateColumns: widths.join(" ") };
  const header = element("div.ll-row.ll-head", { style, role: "row" });
  const caption = element("div.ll-caption");
  const { choose = (row) => ui.select([row], true), isChosen = (row) => ui.selected.has(row) } = table;
  let [rows, sortBy, descending] = [[], table.sortBy, !table.ascending];

  function cell(column, row) {
    const text = (column.format ?? String)(column.value(row), row);
    const swatch = column.fill && element("i.ll-swatch", { style: { background: ui.theme.fill(column.fill(row)) } });
    const made = element(column.format ? "span.ll-number" : "span", { title: text, role: "cell" }, swatch, text);
    const reach = column.bar && `${100 * column.bar(row)}%`;
    if (reach) made.style.background = `linear-gradient(to right, var(--ll-bar) ${reach}, transparent ${reach})`;
    return made;
  }

  const list = createList(
    (at) =>
      element(
        isChosen(rows[at]) ? "div.ll-row.ll-chosen" : "div.ll-row",
        { style, role: "row", onclick: () => choose(rows[at]) },
        columns.map((column) => cell(column, rows[at])),
      ),
    mostRows,
    header,
  );

  function heading(column, at) {
    const onclick = () => {
      descending = at === sortBy ? !descending : Boolean(column.format);
      sortBy = at;
      list.box.scrollTop = 0;
      refresh();
    };
    const arrow = at === sortBy ? (descending ? " ↓" : " ↑") : "";
    return element(
      column.format ? "button.ll-number" : "button",
      { onclick, title: column.title },
      column.title + arrow,
    );
  }

  function refresh() {
    rows = table.rows();
    if (columns[sortBy]) rows = sortRows(rows, columns[sortBy].value, descending);
    fill(header, columns.map(heading));
    fill(caption, table.caption(rows));
    list.update(rows.length);
  }

  function showSelection() {
    list.update();
    if (ui.selected.size) list.scrollTo(rows.findIndex(isChosen));
  }
  return { box: element("div.ll-table", { role: "table" }, caption, list.box), refresh, showSelection };
}
