// A scene's columns: decoding them, and joining, searching and sorting their rows.
// A scene is JSON in which large columns point into one binary blob. `scene.py` writes it.

const ARRAYS = { uint8: Uint8Array, int8: Int8Array, int16: Int16Array, int32: Int32Array, float64: Float64Array };

/** Text stored once per distinct value. A code of -1 is a missing value. */
export class TextColumn {
  constructor(codes, values) {
    Object.assign(this, { codes, values, length: codes.length });
  }

  at(row) {
    return this.values[this.codes[row]] ?? "";
  }
}

export function decodeScene({ spec, blob }) {
  // Typed arrays need an aligned start, which a view into a websocket message may lack.
  const aligned = blob.byteOffset % 8 === 0;
  const buffer = aligned ? blob.buffer : blob.buffer.slice(blob.byteOffset, blob.byteOffset + blob.byteLength);
  const base = aligned ? blob.byteOffset : 0;
  return JSON.parse(spec, (_, value) => {
    if (value?.$array) return new ARRAYS[value.$array](buffer, base + value.offset, value.length);
    return value?.$codes ? new TextColumn(value.$codes, value.values) : value;
  });
}

export const range = (count) => Array.from({ length: count }, (_, index) => index);

export function rowsWhere(count, test) {
  const rows = [];
  for (let row = 0; row < count; row++) if (test(row)) rows.push(row);
  return rows;
}

export function largest(values, floor = 0) {
  let most = floor;
  for (const value of values) if (value > most) most = value;
  return most;
}

/** The first position in [low, high) at which `isPast` holds; it must hold for every later one. */
export function bisect(low, high, isPast) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isPast(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

export function groupRows(rows, keyOf) {
  const groups = new Map();
  for (const row of rows) {
    const key = keyOf(row);
    if (groups.has(key)) groups.get(key).push(row);
    else groups.set(key, [row]);
  }
  return groups;
}

/** The new rows that have the keys of some old ones, as in `row_keys.py`. A part that is gone gives way to its whole. */
export function carriedRows(old, rows, next) {
  if (!old || !next) return [];
  const known = new Set(next.values);
  const wanted = new Set(rows.map((row) => old.at(row)).map((key) => (known.has(key) ? key : key.split("\n")[0])));
  return rowsWhere(next.length, (row) => wanted.has(next.at(row)));
}

// Joins on a row's place in the program, as `models/place.py` does. A node of -1 is the whole instruction.

/** The places of some rows: for each method, the nodes of each instruction. */
export function placesOf(links, rows) {
  const [chosen, places] = [new Set(rows), new Map()];
  links.row.forEach((row, at) => {
    if (!chosen.has(row)) return;
    const [method, instruction] = [links.method.at(at), links.instruction[at]];
    if (!places.has(method)) places.set(method, new Map());
    const nodes = places.get(method).get(instruction) ?? new Set();
    places.get(method).set(instruction, nodes.add(links.node[at]));
  });
  return places;
}

export const hasMethodOf = (links, places) => links.method.values.some((method) => places.has(method));

/** A whole call stands for all of its nodes. A node stands for its call only where the links have none of its nodes. */
export function rowsAt(links, places) {
  const nodesAt = (at) => places.get(links.method.at(at))?.get(links.instruction[at]);
  const near = rowsWhere(links.row.length, (at) => (!links.isOwn || links.isOwn[at]) && nodesAt(at));
  const withNodes = new Set(near.filter((at) => links.node[at] >= 0).map(nodesAt));
  const isWanted = (at) => nodesAt(at).has(-1) || nodesAt(at).has(links.node[at]) || !withNodes.has(nodesAt(at));
  return [...new Set(near.filter(isWanted).map((at) => links.row[at]))];
}

/** A test for the rows in which every word of the query occurs in some column, or null for an empty query. */
export function matcher(query, columns) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return null;
  // Each distinct text is searched once, however many rows have it.
  const hits = words.map((word) =>
    columns.map(({ values }) => values.map((text) => text.toLowerCase().includes(word))),
  );
  return (row) => hits.every((perColumn) => perColumn.some((hit, column) => hit[columns[column].codes[row]]));
}

/** How many rows match, and the one after or before a row, around the ends. */
export function matchingRows(count, isMatch) {
  const rows = rowsWhere(count, isMatch);
  return {
    count: rows.length,
    next: (from = -1, by = 1) =>
      by > 0 ? (rows.find((row) => row > from) ?? rows[0]) : (rows.findLast((row) => row < from) ?? rows.at(-1)),
  };
}

const collator = new Intl.Collator("en", { numeric: true });
const isMissing = (value) => value === "" || value === null || value === undefined || Number.isNaN(value);

/** The rows ordered by a value. Ties keep their order, and missing values come last either way. */
export function sortRows(rows, keyOf, descending) {
  const keyed = rows.map((row) => [keyOf(row), row]);
  keyed.sort(([one], [other]) => {
    if (isMissing(one) || isMissing(other)) return isMissing(one) - isMissing(other);
    const order = typeof one === "string" ? collator.compare(one, other) : one - other;
    return descending ? -order : order;
  });
  return keyed.map(([, row]) => row);
}
