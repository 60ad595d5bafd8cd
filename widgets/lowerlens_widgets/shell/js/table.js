// A list that makes only the rows in sight, and the sortable table that is built on it.

import { claimOf, roomFor, shareRoom } from "./column_widths.js";
import { largest, sortRows } from "./columns.js";
import { element, fill } from "./dom.js";
import { fitText } from "./fitting.js";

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

// The pixels are those of the style sheet, as is the share of the width that the details leave a table beside them.
const [MEASURED_ROWS, PADDING, SWATCH, SCROLL_BAR, BESIDE_DETAILS] = [100, 13, 15, 12, 0.61];

/** Measures text as an element would set it. */
function rulerOf(box) {
  const context = document.createElement("canvas").getContext("2d");
  return (weight) => {
    const { fontSize, fontFamily } = getComputedStyle(box);
    const font = `${weight} ${fontSize} ${fontFamily}`;
    return (text) => {
      context.font = font;
      return Math.ceil(context.measureText(text).width);
    };
  };
}

/**
 * The sortable table under a picture.
 *
 * `table` has `rows()`, `columns`, and `sortBy`, a column's position. A column has `title` and `value(row)`; with
 * `format` it is a number, and it may have `width`, `fill(row)` for a swatch, `bar(row)` from 0 to 1, and `isPath`
 * for more room than other text. Where rows are not the view's own, `choose(row, event)` acts on a click and
 * `isChosen(row)` marks one. `columns` may be replaced, with `sortBy`, before a refresh.
 */
export function createTable(ui, table) {
  const { mostRows = 8 } = table;
  const header = element("div.ll-row.ll-head", { role: "row" });
  const caption = element("div.ll-caption");
  const { choose = (row) => ui.select([row], true), isChosen = (row) => ui.selected.has(row) } = table;
  const box = element("div.ll-table");
  const ruler = rulerOf(box);
  let [rows, columns, sortBy, descending, measure] = [[]];
  // For each column: the widest cell that it has had, its width, and whether an edge of the list runs through it.
  let [widest, widths, isAtEdge] = [[], [], []];
  let cursor = 0;
  const titles = () => columns.map(({ title }) => title).join();

  function takeColumns() {
    [columns, widest] = [table.columns, []];
    // The user's order outlasts a control, which brings the same columns with other rows.
    const kept = ui.memory.order?.titles === titles() ? ui.memory.order : null;
    [sortBy, descending] = kept ? [kept.sortBy, kept.descending] : [table.sortBy, !table.ascending];
  }

  const textOf = (column, row) => (column.format ?? String)(column.value(row), row);
  const insetsOf = (column) => PADDING + (column.fill ? SWATCH : 0);
  // The digits of a number are all as wide as a zero.
  const widthOf = (column, text) => measure(column.format ? text.replaceAll(/\d/g, "0") : text) + insetsOf(column);

  /** Says whether they have changed. */
  function findEdges() {
    const { scrollLeft, clientWidth } = list.box;
    const before = isAtEdge.join();
    let end = 0;
    isAtEdge = widths.map((width) => {
      end += width;
      return [scrollLeft, scrollLeft + clientWidth].some((edge) => edge > end - width + 6 && edge < end - 6);
    });
    return isAtEdge.join() !== before;
  }

  /** Sets the widths, and says whether the rows must be made again. A table that is not laid out yet has none. */
  function fit() {
    if (!list.box.clientWidth) return false;
    const [measureTitle, before] = [ruler(600), widths.join()];
    const sample = [...rows.slice(0, MEASURED_ROWS), ...rows.slice(-MEASURED_ROWS)];
    measure = ruler(400);
    widest = columns.map((column, at) => {
      const least = Math.max(widest[at] ?? 0, measureTitle(`${column.title} ↓`) + PADDING);
      return largest(
        sample.map((row) => widthOf(column, textOf(column, row))),
        least,
      );
    });
    const name = columns.find(({ format }) => !format);
    const claims = columns.map((column, at) => claimOf(column, widest[at], column === name));
    const whole = box.parentElement.clientWidth - SCROLL_BAR;
    // It takes the whole width, with the details beneath it, if that is what it needs to fit.
    box.classList.toggle(
      "ll-wide",
      roomFor(claims, "fair") > BESIDE_DETAILS * whole && roomFor(claims, "least") <= whole,
    );
    widths = shareRoom(claims, list.box.clientWidth);
    list.box.style.setProperty("--ll-columns", widths.map((width) => `${width}px`).join(" "));
    return findEdges() || widths.join() !== before;
  }

  const fitAgain = () => fit() && list.update();

  function cell(column, at, row) {
    const text = textOf(column, row);
    const swatch = column.fill && element("i.ll-swatch", { style: { background: ui.theme.fill(column.fill(row)) } });
    const isFitted = widest.length > 0;
    if (isFitted && column.format) widest[at] = Math.max(widest[at], widthOf(column, text));
    const made = element(
      !column.format ? "span" : isAtEdge[at] && text ? "span.ll-number.ll-at-edge" : "span.ll-number",
      { title: text, role: "gridcell" },
      swatch,
      isFitted && !column.format ? fitText(text, widths[at] - insetsOf(column), measure) || (text && "…") : text,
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
        role: "row",
        tabIndex: -1,
        "aria-rowindex": at + 2,
        "aria-selected": isChosen(rows[at]),
        onclick: (event) => chooseAt(at, event),
        onkeydown: (event) => keydown(event, at),
      },
      columns.map((column, place) => cell(column, place, rows[at])),
    );
  // Tab stops at one row, which has to be among those in sight.
  const allowTab = () => ((rowElement(cursor) ?? list.box.querySelector("[aria-rowindex]") ?? {}).tabIndex = 0);
  const rowElement = (at) => list.box.querySelector(`[aria-rowindex="${at + 2}"]`);
  const list = createList(makeRow, mostRows, header, () => {
    allowTab();
    // A number that has scrolled into sight may be longer than any that was measured.
    if (columns.some(({ format }, at) => format && widths[at] < widest[at])) fitAgain();
  });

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
    fit();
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
  list.box.addEventListener("scroll", () => findEdges() && list.update());
  // Changing a size while sizes are being reported is an error.
  new ResizeObserver(() => requestAnimationFrame(fitAgain)).observe(list.box);
  fill(box, caption, list.box);
  return { box, refresh, showSelection };
}
