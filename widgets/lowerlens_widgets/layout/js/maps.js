// The two drawings of a file's regions: by address and by size.

import { bisect, groupRows, range } from "../../shell/js/columns.js";
import { drawBox, outlineSelected, ribbon } from "../../shell/js/pen.js";
import { BYTES, formatBytes, formatShare } from "../../shell/js/units.js";
import { drawBottomAxis } from "../../shell/js/viewport.js";

const HATCH_PIXELS = 7;

/** Stripes, for bytes that are stored already somewhere else. */
function hatch(pen, left, right, top, height) {
  const [from, to] = [Math.max(left, 0), Math.min(right, pen.width)];
  let path = "";
  for (let x = from - height; x < to; x += HATCH_PIXELS) path += `M${x} ${top + height}l${height} ${-height}`;
  pen.clipped(from, top, Math.max(to - from - 1, 1), height, () => pen.stroke(path, pen.theme.alarm, 1.5));
}

function drawRegion(pen, regions, row, left, right, top, height) {
  drawBox(pen, left, right, top, height, regions.fill[row], regions.name.at(row), formatBytes(regions.size[row]));
  if (regions.duplicateOf[row] >= 0) hatch(pen, left, right, top + height - 6, 6);
}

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

// The file by address: an overview band, joined to a map at true scale. A rewrite has two maps, joined to each other.

const [CAPTION, OVERVIEW, JOINT, BAND, MOVES, AXIS] = [18, 36, 26, 44, 84, 22];

export function addressMap({ regions, sides, moves }, ui, viewport) {
  const { offset, size } = regions;
  const sections = findSections(regions, sides[0].first, sides[0].end);
  const firstTop = moves ? CAPTION : CAPTION + OVERVIEW + JOINT;
  const bands = sides.map((side, at) => ({ ...side, top: firstTop + at * (BAND + MOVES) }));
  const bottom = bands.at(-1).top + BAND;
  const extent = (row) => [viewport.toNearPixel(offset[row]), viewport.toNearPixel(offset[row] + size[row])];
  const rowAt = ({ first, end }, address) => bisect(first, end, (row) => offset[row] + size[row] > address);
  let edges = [];

  function drawBand(pen, band) {
    for (let row = rowAt(band, viewport.low); row < band.end && offset[row] < viewport.high; ) {
      const [left, right] = extent(row);
      pen.alpha(ui.alphaOf(row));
      drawRegion(pen, regions, row, left, right, band.top, BAND);
      // Of the regions that share a pixel, the one at its far edge speaks for all.
      row = right - left < 1 ? Math.max(rowAt(band, viewport.toValue(Math.floor(left) + 1)), row + 1) : row + 1;
    }
    pen.alpha(1);
    for (const chosen of ui.selected) {
      for (const row of [regions.duplicateOf[chosen], chosen]) {
        const colour = row === chosen ? pen.theme.ink : pen.theme.alarm;
        if (row >= band.first && row < band.end) outlineSelected(pen, ...extent(row), band.top, BAND, colour);
      }
    }
  }

  function drawOverview(pen) {
    edges = sectionEdges(sections, pen.width);
    sections.forEach((section, at) => {
      const [left, right, start] = [edges[at], edges[at + 1], offset[section.first]];
      const label = section.mixed ? `mostly ${section.category}` : section.category;
      drawBox(pen, left, right, CAPTION, OVERVIEW, section.fill, label, formatBytes(section.size));
      const onMap = [start, start + section.size].map((address) => viewport.toNearPixel(address));
      pen.alpha(0.4);
      pen.fill(ribbon(left, right - 1, CAPTION + OVERVIEW, ...onMap, firstTop), pen.theme.fill(section.fill));
      pen.alpha(1);
    });
  }

  function drawMoves(pen) {
    let drawnTo = -Infinity;
    moves.before.forEach((before, at) => {
      const [after, from] = [moves.after[at], extent(before)];
      const isChosen = ui.selected.has(before) || ui.selected.has(after);
      if (from[1] < drawnTo + 1 && !isChosen && !moves.notable[at]) return;
      drawnTo = from[1];
      const colour =
        regions.duplicateOf[before] >= 0 && moves.notable[at] ? pen.theme.alarm : pen.theme.fill(regions.fill[before]);
      pen.alpha(isChosen ? 0.9 : (moves.notable[at] ? 0.5 : 0.22) * ui.alphaOf(before));
      pen.fill(ribbon(...from, bands[0].top + BAND, ...extent(after), bands[1].top), colour);
    });
    pen.alpha(1);
  }

  function pickSection(x) {
    const section = sections[bisect(1, edges.length, (at) => edges[at] > x) - 1];
    if (!section) return null;
    const start = offset[section.first];
    const act = () => viewport.show(start - section.size / 20, start + section.size * 1.05);
    return { rows: range(section.end - section.first).map((at) => section.first + at), act };
  }

  return {
    label: "Address map",
    height: bottom + AXIS + (moves ? CAPTION : 6),
    viewport,
    draw(pen) {
      viewport.place(0, pen.width);
      const caption = moves
        ? `Before: ${formatBytes(sides[0].size)}`
        : "In file order: the upper bar is stretched so that every part shows, and the lower is to scale";
      pen.text(caption, 0, 7, pen.width, pen.theme.muted);
      if (moves) pen.text(`After: ${formatBytes(sides[1].size)}`, 0, bottom + AXIS + 9, pen.width, pen.theme.muted);
      (moves ? drawMoves : drawOverview)(pen);
      for (const band of bands) drawBand(pen, band);
      drawBottomAxis(pen, viewport, bottom, BYTES);
    },
    pick({ x, y }) {
      if (!moves && y >= CAPTION && y < CAPTION + OVERVIEW) return pickSection(x);
      const band = bands.find(({ top }) => y >= top && y < top + BAND);
      const row = band && rowAt(band, viewport.toValue(x));
      if (!band || row === band.end) return null;
      return { rows: [row], open: () => viewport.show(offset[row] - size[row] / 4, offset[row] + size[row] * 1.25) };
    },
  };
}

// The file by size: categories, then groups, then regions, each largest first. A click drills down.

const [ICICLE_CAPTION, LEVEL] = [18, 36];

/** A list of nodes `{ label, rows, start, size }` for each key, every level splitting the one above. */
export function icicleLevels(rows, size, keys) {
  let parents = [{ rows, start: 0 }];
  return keys.map((keyOf) => {
    parents = parents.flatMap((parent) => {
      const sized = ([label, members]) => ({
        label,
        rows: members,
        size: members.reduce((sum, row) => sum + size[row], 0),
      });
      const nodes = [...groupRows(parent.rows, keyOf)].map(sized).sort((one, other) => other.size - one.size);
      nodes.forEach((node, at) => (node.start = at ? nodes[at - 1].start + nodes[at - 1].size : parent.start));
      return nodes;
    });
    return parents;
  });
}

export function icicle(regions, total, ui, viewport, currentLevels) {
  const nodeAt = (nodes, value) => bisect(0, nodes.length, (at) => nodes[at].start + nodes[at].size > value);
  const extent = (node) => [viewport.toNearPixel(node.start), viewport.toNearPixel(node.start + node.size)];

  function drawLevel(pen, nodes, depth) {
    const [top, isLeaf] = [ICICLE_CAPTION + depth * LEVEL, depth === 2];
    for (let at = nodeAt(nodes, viewport.low); at < nodes.length && nodes[at].start < viewport.high; ) {
      const node = nodes[at];
      const [left, right] = extent(node);
      pen.alpha(ui.alphaOf(node.rows.find((row) => ui.isMatch?.(row) ?? true) ?? node.rows[0]));
      const amount = `${formatBytes(node.size)} · ${formatShare(node.size, total)}`;
      if (isLeaf) drawRegion(pen, regions, node.rows[0], left, right, top, LEVEL - 1);
      else drawBox(pen, left, right, top, LEVEL - 1, regions.fill[node.rows[0]], node.label, amount);
      at = right - left < 1 ? Math.max(nodeAt(nodes, viewport.toValue(Math.floor(left) + 1)), at + 1) : at + 1;
    }
    pen.alpha(1);
    const isChosen = ({ rows }) => rows.length === ui.selected.size && rows.every((row) => ui.selected.has(row));
    for (const node of ui.selected.size ? nodes.filter(isChosen) : [])
      outlineSelected(pen, ...extent(node), top, LEVEL - 1);
  }

  const isDrilled = () => viewport.span < total;
  return {
    label: "Sizes by category",
    height: ICICLE_CAPTION + 3 * LEVEL,
    viewport,
    draw(pen) {
      viewport.place(0, pen.width);
      const caption = isDrilled() ? "‹ Back to the whole file" : "By size: click a category or a group to drill down";
      pen.text(caption, 0, 7, pen.width, isDrilled() ? pen.theme.accent : pen.theme.muted);
      currentLevels().forEach((nodes, depth) => drawLevel(pen, nodes, depth));
    },
    pick({ x, y }) {
      if (y < ICICLE_CAPTION) return isDrilled() ? { act: () => viewport.reset() } : null;
      const depth = Math.floor((y - ICICLE_CAPTION) / LEVEL);
      const nodes = currentLevels()[depth] ?? [];
      const node = nodes[nodeAt(nodes, viewport.toValue(x))];
      if (!node) return null;
      const drill = () => viewport.show(node.start, node.start + node.size);
      return { rows: node.rows, [depth < 2 ? "act" : "open"]: drill };
    },
  };
}
