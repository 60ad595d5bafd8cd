import { groupRows, range } from "../shared/columns.js";

/** A function from some rows and a number of hops to the rows and edges that far upstream and downstream. */
export function tracer({ source, target }) {
  const all = range(source.length);
  const directions = [
    [groupRows(all, (edge) => target[edge]), source],
    [groupRows(all, (edge) => source[edge]), target],
  ];
  return (from, hops, isFollowed) => {
    const [rows, edges] = [new Set(from), new Set()];
    for (const [edgesAt, farEnd] of directions) {
      const seen = new Set(from);
      let frontier = from;
      for (let hop = 0; hop < hops && frontier.length; hop++) {
        const found = frontier.flatMap((row) => edgesAt.get(row) ?? []).filter(isFollowed);
        found.forEach((edge) => edges.add(edge));
        frontier = [...new Set(found.map((edge) => farEnd[edge]))].filter((row) => !seen.has(row));
        frontier.forEach((row) => seen.add(row));
      }
      seen.forEach((row) => rows.add(row));
    }
    return { rows, edges };
  };
}
