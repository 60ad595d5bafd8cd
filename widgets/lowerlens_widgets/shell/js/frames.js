// Any frame as a table that sorts and filters.
import { matcher, rowsWhere, TextColumn } from "./columns.js";
import { element } from "./dom.js";
import { renderer } from "./shell.js";
import { counted, formatCount } from "./units.js";

const PIXELS_PER_LETTER = 7;
const formatNumber = (value) =>
  Number.isInteger(value) ? formatCount(value) : Number.isNaN(value) ? "" : String(Number(value.toPrecision(5)));

export const render = renderer(({ count, columns, note, messages, findings }, ui) => {
  const shown = columns.map(({ title, values, letters }) => {
    const least = PIXELS_PER_LETTER * Math.min(Math.max(letters, title.length + 2), 32) + 14;
    if (values instanceof TextColumn)
      return { title, value: (row) => values.at(row), width: `minmax(${least}px, ${letters}fr)` };
    return { title, value: (row) => values[row], format: formatNumber, width: `${least}px` };
  });
  const asText = ({ values }) =>
    values instanceof TextColumn ? values : new TextColumn([...values.keys()], Array.from(values, String));
  let searched = null;
  // The worst findings stand above the table in full, and a click on one is a click on its row.
  const rowOf = (at) => at - (findings?.firstMessage ?? Infinity);
  const notes = messages.map((message, at) =>
    findings?.hasOperations[rowOf(at)]
      ? element("button.ll-note", { title: "Select its operations", onclick: () => ui.select([rowOf(at)]) }, message)
      : element("div.ll-note", {}, message),
  );
  return {
    count,
    tools: [],
    stage: notes,
    selectionChanged: () => notes.forEach((each, at) => each.classList.toggle("ll-chosen", ui.selected.has(rowOf(at)))),
    matcher: (query) => matcher(query, (searched ??= columns.map(asText))),
    describe: ([row]) => ({
      title: `Row ${formatCount(row)}`,
      facts: [
        ["operations", findings?.hasOperations[row] && "They are now selected in the other tabs"],
        ...shown.map(({ title, value, format = String }) => [title, format(value(row))]),
      ],
    }),
    overview: () => null,
    table: {
      mostRows: 16,
      rows: () => rowsWhere(count, ui.isMatch ?? (() => true)),
      caption: (rows) => counted(rows.length, "row") + note,
      columns: shown,
    },
  };
});
