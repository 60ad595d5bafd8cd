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
