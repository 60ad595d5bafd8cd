const [CONTEXT, LEAST_FOLD] = [2, 3];

/**
 * The lines of a listing: `{ row }`, `{ module }` (the row at which one begins) and `{ first, end }` for a fold.
 * Rows near one that `isOpen` stay; so do stretches too short to be worth folding.
 */
export function foldedLines(count, isOpen, moduleOf) {
  const kept = new Uint8Array(count);
  for (let row = 0; row < count; row++) if (isOpen(row)) kept.fill(1, Math.max(row - CONTEXT, 0), row + CONTEXT + 1);
  const lines = [];
  for (let row = 0; row < count; ) {
    if (!row || moduleOf(row) !== moduleOf(row - 1)) lines.push({ module: row });
    let end = row;
    while (end < count && !kept[end] && moduleOf(end) === moduleOf(row)) end++;
    if (end - row >= LEAST_FOLD) {
      lines.push({ first: row, end });
      row = end;
    } else lines.push({ row: row++ });
  }
  return lines;
}
