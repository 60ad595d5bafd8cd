// The file by address: an overview band, joined to a map at true scale. A rewrite has two maps, joined to each other.
import { drawBottomAxis } from "../shared/axes.js";
import { bisect, range } from "../shared/columns.js";
import { drawBox, ribbon } from "../shared/pen.js";
import { BYTES, formatBytes } from "../shared/units.js";
import { drawRegion, outlineSelected } from "./marks.js";
import { findSections, sectionEdges } from "./sections.js";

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
        : "In file order: stretched so that every part shows, and beneath it to scale";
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
