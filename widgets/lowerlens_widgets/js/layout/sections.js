// The overview band: the file in order, in sections so stretched that the smallest can be seen and named.

const MOST_SECTIONS = 14;

/** Runs of regions, as `{ first, end, fill, size }`. Where there are too many, the smallest neighbours merge. */
export function findSections(regions, first, end, most = MOST_SECTIONS) {
  let sections = [];
  for (let row = first; row < end; row++) {
    const last = sections.at(-1);
    const [category, size] = [regions.category.at(row), regions.size[row]];
    // Padding belongs to what it follows, unless there is more of it than of that.
    if (last && (category === last.category || (category === "padding" && size < last.size))) {
      Object.assign(last, { end: row + 1, size: last.size + size });
    } else sections.push({ first: row, end: row + 1, category, fill: regions.fill[row], size });
  }
  while (sections.length > most) {
    // The first is the header, which stays by itself. Each round merges the smaller pairs.
    const pairs = sections
      .slice(1, -1)
      .map((each, at) => each.size + sections[at + 2].size)
      .sort((a, b) => a - b);
    const limit = pairs[(sections.length - most - 1) >> 1];
    const merged = [sections[0]];
    for (let at = 1; at < sections.length; at++) {
      const [one, other] = [sections[at], sections[at + 1]];
      if (!other || one.size + other.size > limit) merged.push(one);
      else {
        merged.push({
          ...(one.size > other.size ? one : other),
          first: one.first,
          end: other.end,
          size: one.size + other.size,
          mixed: true,
        });
        at++;
      }
    }
    sections = merged;
  }
  return sections;
}

/** The edges of sections across `width`: each gets a least width, and the rest goes by the root of its size. */
export function sectionEdges(sections, width) {
  const least = Math.min(64, (0.8 * width) / sections.length);
  const weights = sections.map(({ size }) => Math.sqrt(size));
  const perWeight = (width - least * sections.length) / weights.reduce((sum, each) => sum + each, 0);
  const edges = [0];
  for (const weight of weights) edges.push(edges.at(-1) + least + weight * perWeight);
  return edges;
}
