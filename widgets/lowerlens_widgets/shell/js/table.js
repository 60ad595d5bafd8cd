// A list that makes only the rows in sight, and the sortable table that is built on it.

import { largest, sortRows } from "./columns.js";
import { element, fill } from "./dom.js";

export const ROW_HEIGHT = 22;

/** A scrolling list that makes elements only for the rows in sight. `header` stays on top. */
export function createList(makeRow, mostRows, header = null, afterDraw = null) {
  const body = element("div.ll-rows");
  const box = element("div.ll-list", { onscroll: draw }, header, body);
  box.style.maxHeight = `${(mostRows + Boolean(header)) * ROW_HEIGHT + 3}px`;
  let [count, drawn] = [0, null];

  function draw() {
    // Rows are replaced only when others come into sight, or a click between press and release would be lost.
    const first = Math.max(Math.min(Math.floor(box.scrollTop / ROW_HEIGHT), count - mostRows), 0);
    if (first === drawn) return;
    drawn = first;
    const rows = [];
    for (let at = first; at < Math.min(first + mostRows + 2, count); at++) {
      rows.push(makeRow(at));
      rows.at(-1).style.top = `${at * ROW_HEIGHT}px`;
    }
    fill(body, rows);
    afterDraw?.();
  }

  function update(rows = count) {
    [count, drawn] = [rows, null];
    body.style.height = `${count * ROW_HEIGHT}px`;
    draw();
  }

  function scrollTo(at) {
    const first = box.scrollTop / ROW_HEIGHT;
    if (at >= 0 && (at < first || at >= first + mostRows - 1)) box.scrollTop = (at - (mostRows >> 2)) * ROW_HEIGHT;
    draw();
  }
  return { box, update, scrollTo };
}

const [MEASURED_ROWS, MOST_LETTERS, LETTER_PX] = [100, 60, 7];

/**
 * The sortable table under a picture.
 *
 * `table` has `rows()`, `columns`, and `sortBy`, a column's position. A column has `title` and `value(row)`; with
 * `format` it is a number, and it may have `width`, `fill(row)` for a swatch, `bar(row)` from 0 to 1, and `isPath`
 * to lose its start rather than its end. Where rows are not the view's own, `choose(row, event)` acts on a click and
 * `isChosen(row)` marks one. `columns` may be replaced, with `sortBy`, before a refresh.
 */
export function createTable(ui, table) {
  const { mostRows = 8 } = table;
  const header = element("div.ll-row.ll-head", { role: "row" });
  const caption = element("div.ll-caption");
  const { choose = (row) => ui.select([row], true), isChosen = (row) => ui.selected.has(row) } = table;
  let [rows, columns, style, sortBy, descending] = [[]];
  let cursor = 0;
  const titles = () => columns.map(({ title }) => title).join();

  function takeColumns() {
    columns = table.columns;
    // The user's order outlasts a control, which brings the same columns with other rows.
    const kept = ui.memory.order?.titles === titles() ? ui.memory.order : null;
    [sortBy, descending] = kept ? [kept.sortBy, kept.descending] : [table.sortBy, !table.ascending];
  }

  /** Columns of text share the room by how much they have to say, and none insists on more than it can fill. */
  function widthOf(column) {
    if (column.format) return column.width ?? "78px";
    const letters = largest(rows.slice(0, MEASURED_ROWS).map((row) => String(column.value(row)).length));
    const share = Math.min(Math.max(letters, column.title.length), MOST_LETTERS) + (column.fill ? 5 : 2);
    return (column.width ?? "minmax(70px, 1fr)")
      .replace(/[\d.]+fr/, `${share}fr`)
      .replace(/minmax\((\d+)px/, (_, least) => `minmax(min(${least}px, ${share * LETTER_PX}px)`);
  }

  function cell(column, row) {
    const text = (column.format ?? String)(column.value(row), row);
    const swatch = column.fill && element("i.ll-swatch", { style: { background: ui.theme.fill(column.fill(row)) } });
    const tag = column.format ? "span.ll-number" : column.isPath ? "span.ll-path" : "span";
    const made = element(
      tag,
      { title: text, role: "gridcell" },
      swatch,
      column.isPath ? element("bdi", {}, text) : text,
    );
    const reach = column.bar && `${100 * column.bar(row)}%`;
    if (reach) made.style.background = `linear-gradient(to right, var(--ll-bar) ${reach}, transparent ${reach})`;
    return made;
  }

  function chooseAt(at, event) {
    cursor = at;
    choose(rows[at], event);
  }

  const makeRow = (at) =>
    element(
      isChosen(rows[at]) ? "div.ll-row.ll-chosen" : "div.ll-row",
      {
        style,
        role: "row",
        tabIndex: -1,
        "aria-rowindex": at + 2,
        "aria-selected": isChosen(rows[at]),
        onclick: (event) => chooseAt(at, event),
        onkeydown: (event) => keydown(event, at),
      },
      columns.map((column) => cell(column, rows[at])),
    );
  // Tab stops at one row, which has to be among those in sight.
  const allowTab = () => ((rowElement(cursor) ?? list.box.querySelector("[aria-rowindex]") ?? {}).tabIndex = 0);
  const rowElement = (at) => list.box.querySelector(`[aria-rowindex="${at + 2}"]`);
  const list = createList(makeRow, mostRows, header, allowTab);

  function keydown(event, at) {
    const moves = { ArrowUp: -1, ArrowDown: 1, PageUp: -mostRows, PageDown: mostRows, Home: -at, End: rows.length };
    const by = { ...moves, Enter: 0, " ": 0 }[event.key];
    if (by === undefined || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    const next = Math.min(Math.max(at + by, 0), rows.length - 1);
    if (next !== at || !(event.key in moves)) chooseAt(next, event);
    list.scrollTo(next);
    rowElement(next)?.focus({ preventScroll: true });
  }

  function heading(column, at) {
    const onclick = () => {
      descending = at === sortBy ? !descending : Boolean(column.format);
      sortBy = at;
      ui.memory.order = { titles: titles(), sortBy, descending };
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
    if (columns !== table.columns) takeColumns();
    const count = rows.length;
    rows = table.rows();
    if (rows.length !== count) list.box.scrollTop = 0;
    if (columns[sortBy]) rows = sortRows(rows, columns[sortBy].value, descending);
    style = { gridTemplateColumns: columns.map(widthOf).join(" ") };
    Object.assign(header.style, style);
    list.box.ariaRowCount = rows.length + 1;
    fill(header, columns.map(heading));
    fill(caption, table.caption(rows));
    list.update(rows.length);
  }

  function showSelection() {
    list.update();
    if (ui.selected.size) list.scrollTo(rows.findIndex(isChosen));
  }
  Object.assign(list.box, { role: "grid", ariaLabel: "Table" });
  return { box: element("div.ll-table", {}, caption, list.box), refresh, showSelection };
}
