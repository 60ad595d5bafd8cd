// The flame chart, with a track for each backend and the allocation counters beneath.

import { bisect } from "../../shell/js/columns.js";
import { spanAt, visitVisible } from "../../shell/js/lanes.js";
import { drawBox } from "../../shell/js/pen.js";
import { formatBytes, formatNs, TIME } from "../../shell/js/units.js";
import { drawBottomAxis } from "../../shell/js/viewport.js";
import { describeSpan } from "./selection.js";
import { describeNode, sitesOfNode, spanOf } from "./tiles.js";

/** Spans a pixel or so wide, gathered in one row of an image that is then stretched. A rectangle each is far slower. */
function createSlivers() {
  const row = new OffscreenCanvas(1, 1).getContext("2d");
  const colours = new Map();
  let [pen, image, isEmpty] = [null, null, true];
  return {
    begin(given) {
      [pen, image, isEmpty] = [given, new ImageData(given.width, 1), true];
    },
    add(left, right, fill, alpha) {
      const colour = pen.theme.fill(fill);
      if (!colours.has(colour)) colours.set(colour, parseInt(colour.slice(1), 16));
      const [rgb, { data }] = [colours.get(colour), image];
      for (let x = Math.max(Math.round(left), 0); x < Math.min(Math.round(right), pen.width); x++) {
        data[4 * x] = rgb >> 16;
        data[4 * x + 1] = (rgb >> 8) & 255;
        data[4 * x + 2] = rgb & 255;
        data[4 * x + 3] = 255 * alpha;
      }
      isEmpty = false;
    },
    draw(top, height) {
      if (isEmpty) return;
      if (row.canvas.width !== image.width) row.canvas.width = image.width;
      row.putImageData(image, 0, 0);
      pen.alpha(1);
      pen.context.imageSmoothingEnabled = false;
      pen.context.drawImage(row.canvas, 0, top, image.width, height);
    },
  };
}

const [TRACK_TITLE, LANE, COUNTER, AXIS] = [20, 24, 34, 22];
const FEW = 4;

export function flame(data, ui, state, source, selection) {
  const { tracks, lanes, sites } = data;
  const { viewport } = state;
  const slivers = createSlivers();
  let laneTops, trackTops, bottom, series;

  function layOut() {
    [laneTops, trackTops, bottom] = [[], [], 0];
    lanes.forEach((track, lane) => {
      if (!state.isShown(lane)) return;
      if (track !== lanes[lane - 1]) [trackTops[track], bottom] = [bottom, bottom + TRACK_TITLE];
      [laneTops[lane], bottom] = [bottom, bottom + LANE];
    });
    series = Array.from(data.series.peak, (peak, at) => ({
      at,
      name: data.series.name.at(at),
      peak: Math.max(peak, 1),
      top: bottom + at * (TRACK_TITLE + COUNTER),
    }));
  }
  layOut();
  const axisTop = () => bottom + 4 + (state.isHeavy ? 0 : series.length * (TRACK_TITLE + COUNTER));

  function bytesAt({ counters, series: rowsOf }, { at }, time) {
    const rows = rowsOf.get(at) ?? [];
    return counters.size[rows[bisect(0, rows.length, (each) => counters.time[rows[each]] > time) - 1]] ?? 0;
  }

  function drawCounter(pen, tile, each) {
    pen.text(
      `${each.name}: bytes allocated, at most ${formatBytes(each.peak)}`,
      0,
      each.top + 11,
      pen.width,
      pen.theme.muted,
    );
    const base = each.top + TRACK_TITLE + COUNTER;
    let path = `M0 ${base}`;
    for (let x = 0; x < pen.width; x++)
      path += `V${base - (COUNTER * bytesAt(tile, each, viewport.toValue(x + 1))) / each.peak}h1`;
    pen.fill(`${path}V${base}Z`, pen.theme.neutral);
  }

  // A kernel's event is named after the runtime's own function, which would take the room of the op's name.
  const shortName = (site) => sites.label.at(site).replace(/^native_call_/, "");

  function drawSpans(pen, { spans, lanes: rowsOf }) {
    const { fill } = state.colouring;
    laneTops.forEach((_, lane) => {
      slivers.begin(pen);
      visitVisible(rowsOf[lane], spans, viewport, (row, left, right) => {
        const site = spans.site[row];
        if (right - left <= 3) return slivers.add(left, right, fill[site], ui.alphaOf(site));
        pen.alpha(ui.alphaOf(site));
        const label = right - left > 28 && ((state.isHeavy && sites.call.at(site)) || shortName(site));
        const time = right - left > 90 && formatNs(spans.duration[row]);
        const fits =
          time && pen.measure(label) + pen.measure(time) + 22 < Math.min(right, pen.width) - Math.max(left, 0);
        drawBox(pen, left, right, laneTops[lane], LANE - 1, fill[site], fits ? `${label}  ${time}` : label);
      });
      slivers.draw(laneTops[lane], LANE - 1);
    });
    pen.alpha(1);
  }

  function drawMarks(pen, tile) {
    const marks = selection.marks(tile);
    const isCrowd = marks.reduce((count, rows) => count + rows.length, 0) > FEW;
    laneTops.forEach((_, lane) =>
      visitVisible(marks[lane] ?? [], tile.spans, viewport, (_, left, right) => {
        if (right < 0) return;
        // The outlines of many slivers would hide them.
        if (right - left < 6 && isCrowd)
          pen.rect(left, laneTops[lane] + LANE - 6, Math.max(right - left, 1), 5, pen.theme.ink);
        else pen.outline(left, laneTops[lane], Math.max(right - left - 1, 2), LANE - 1, pen.theme.ink);
      }),
    );
  }

  /** A summary that is coarser than the pixels leaves gaps, which must not be taken for idle time. */
  function drawLack(pen, { grain }) {
    const isCoarse = grain * viewport.pixelsPerValue > 2;
    const isLacking = isCoarse && !(source.wholeRuns && source.isInFull(viewport.low, viewport.high));
    pen.context.canvas.ariaBusy = grain * viewport.pixelsPerValue > 1 && !source.wholeRuns;
    const text = source.wholeRuns
      ? "This page has only a summary of the events here"
      : "A summary, until the events arrive…";
    if (isLacking) pen.text(text, pen.width - pen.measure(text) - 2, 11, pen.width, pen.theme.ink);
  }

  function drawBrush(pen) {
    const [left, right] = state.brush.map((time) => viewport.toNearPixel(time));
    pen.alpha(0.16);
    pen.rect(left, 0, right - left, axisTop(), pen.theme.accent);
    pen.alpha(1);
    for (const x of [left, right]) pen.rect(x, 0, 1, axisTop(), pen.theme.accent);
  }

  /** A node's spans in the run in sight, or in a typical run if that one is not among those merged. */
  async function selectNode(node) {
    const [own, { listed }] = [sitesOfNode(sites, node), state];
    const rows = await source.rows(own, listed.at);
    ui.select(rows.length ? rows : await source.rows(own, state.phase().typical.at));
  }

  return {
    label: "Flame chart",
    get height() {
      layOut();
      return axisTop() + AXIS;
    },
    viewport,
    draw(pen) {
      viewport.place(0, pen.width);
      state.followViewport();
      drawBottomAxis(pen, viewport, axisTop(), TIME, { origin: state.origin(), gridTop: TRACK_TITLE });
      trackTops.forEach((top, track) => pen.text(tracks[track], 0, top + 11, pen.width, pen.theme.muted));
      const tile = state.tile();
      for (const draw of [drawSpans, drawMarks, drawLack]) draw(pen, tile);
      if (!state.isHeavy) series.forEach((each) => drawCounter(pen, tile, each));
      if (state.brush) drawBrush(pen);
    },
    drag(point, press) {
      if (press.shift && !state.isHeavy)
        state.setBrush([press.x, point.x].map((x) => Math.round(viewport.toValue(x))).sort((a, b) => a - b));
      else viewport.pan(point.dx);
    },
    pick({ x, y }) {
      const [time, tile] = [viewport.toValue(x), state.tile()];
      const counter = !state.isHeavy && series.find(({ top }) => y >= top && y < top + TRACK_TITLE + COUNTER);
      if (counter)
        return {
          describe: () => ({ title: counter.name, facts: [["allocated", formatBytes(bytesAt(tile, counter, time))]] }),
        };
      const { spans } = tile;
      const rows = tile.lanes[laneTops.findIndex((top) => y >= top && y < top + LANE)];
      const row = rows && spanAt(rows, spans, time, 2 / viewport.pixelsPerValue);
      if (row === undefined) return null;
      const [start, duration] = [spans.start[row], spans.duration[row]];
      const open = () => viewport.show(start - duration / 20, start + duration * 1.05);
      if (!state.isHeavy)
        return { open, rows: [spans.row[row]], describe: () => describeSpan(data, spanOf(tile, row), state) };
      return { open, act: () => selectNode(row), describe: () => describeNode(data, row, tile.end) };
    },
  };
}
