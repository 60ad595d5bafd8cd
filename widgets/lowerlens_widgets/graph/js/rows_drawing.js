// The rows in their own coordinates, drawn with any pen: the canvas's, or the one that writes SVG.
import { formatCount } from "../../shell/js/units.js";
import { DASHES, EDGE_KINDS } from "./state.js";

// Where boxes and edges lie. `rows.py` chooses every x; rows become y here, so that a box can collapse.

export const [ROW, BOX] = [34, 24];
const [CORNER, PORT] = [6, 4];

/**
 * The corners of an edge whose vertical run is at `x`, between boxes `{ left, right, y }`.
 * A row holds one box, so a horizontal run in the row of either end meets no other.
 */
export function edgePoints(source, target, x) {
  const isUnder = ({ left, right }) => x > left && x < right;
  const side = ({ left, right }) => (x < left ? left : right);
  const leaving = isUnder(source)
    ? [[x, source.y + BOX / 2]]
    : [
        [side(source), source.y + PORT],
        [x, source.y + PORT],
      ];
  const arriving = isUnder(target)
    ? [[x, target.y - BOX / 2]]
    : [
        [x, target.y - PORT],
        [side(target), target.y - PORT],
      ];
  return [...leaving, ...arriving];
}

const toward = ([x, y], [toX, toY], most) => {
  const share = Math.min(most / (Math.hypot(toX - x, toY - y) || 1), 0.5);
  return [x + (toX - x) * share, y + (toY - y) * share];
};

function roundedPath(points) {
  const corner = (point, at) =>
    `L${toward(point, points[at], CORNER)}Q${point} ${toward(point, points[at + 2], CORNER)}`;
  return `M${points[0]}${points.slice(1, -1).map(corner).join("")}L${points.at(-1)}`;
}

function arrowHead(points) {
  const [[fromX, fromY], [x, y]] = points.slice(-2);
  const [dx, dy] = [Math.sign(x - fromX), Math.sign(y - fromY)];
  return `M${x} ${y}L${x - 6 * dx + 3.2 * dy} ${y - 6 * dy + 3.2 * dx}L${x - 6 * dx - 3.2 * dy} ${y - 6 * dy - 3.2 * dx}Z`;
}

const [UNTRACED, LEAST_NOTES] = [0.35, 90];

export const boxOf = ({ layout, visible }, row) => ({
  left: layout.x[row],
  right: layout.x[row] + layout.boxWidth,
  y: (visible.place[row] + 0.5) * ROW,
});

function bottomOf({ visible }, end) {
  while (visible.place[end - 1] < 0) end--;
  return (visible.place[end - 1] + 1) * ROW;
}

function drawBands(pen, state, { top, bottom, width }) {
  const { layout, visible } = state;
  const { bands } = layout;
  bands.first.forEach((first, band) => {
    if (visible.place[first] < 0 || visible.place[first] * ROW > bottom) return;
    const [upper, lower, inset] = [
      visible.place[first] * ROW + 1,
      bottomOf(state, bands.end[band]) - 1,
      2 + 4 * bands.depth[band],
    ];
    if (lower < top) return;
    const [from, to] = [Math.max(upper, top - ROW), Math.min(lower, bottom + ROW)];
    const count = bands.count[band];
    const colour = count ? pen.theme.accent : pen.theme.muted;
    pen.alpha(0.06);
    pen.rect(inset, from, width - 2 * inset, to - from, colour, 7);
    pen.alpha(0.5);
    pen.outline(inset, from, width - 2 * inset, to - from, colour, 1, 7);
    pen.alpha(1);
    // The count stays in sight for as long as its band does.
    if (count)
      pen.text(
        `× ${formatCount(count)}`,
        width - inset - 8,
        Math.min(Math.max(upper, top), lower - ROW) + ROW / 2,
        60,
        colour,
        "right",
      );
  });
}

/** The time for which the selected asynchronous work is under way, as a band behind all that it overlaps. */
function drawUnderway(pen, { underway, visible }, { top, bottom, width }) {
  const [first, last] = (underway || []).map((row) => visible.place[row]);
  if (!(first >= 0 && last > first)) return;
  const [from, to] = [Math.max(first * ROW, top), Math.min((last + 1) * ROW, bottom)];
  pen.alpha(0.1);
  if (to > from) pen.rect(0, from, width, to - from, pen.theme.accent);
  pen.alpha(1);
}

function drawEdges(pen, state, { top, bottom, dims }) {
  const { layout, visible, traced, settings } = state;
  const { source, target, kind, x, far, onChain } = layout.edges;
  const strokes = new Map();
  for (let edge = 0; edge < source.length; edge++) {
    const [from, to] = [visible.place[source[edge]], visible.place[target[edge]]];
    if (from < 0 || to < 0 || from * ROW > bottom || (to + 1) * ROW < top || !state.isShown(edge)) continue;
    const name = EDGE_KINDS[kind[edge]];
    const emphasis =
      name === "race" ? "alarm" : traced?.has(edge) ? "ink" : settings.chain && onChain[edge] ? "accent" : "muted";
    const isStub = far[edge] && emphasis === "muted";
    if (isStub && (from + 1) * ROW < top && to * ROW > bottom) continue;
    const points = edgePoints(boxOf(state, source[edge]), boxOf(state, target[edge]), x[edge]);
    const key = `${emphasis === "muted" ? 0 : 1} ${emphasis} ${name}`;
    if (!strokes.has(key)) strokes.set(key, { emphasis, name, lines: new Set(), heads: new Set() });
    const { lines, heads } = strokes.get(key);
    // An edge with no rail of its own shows only its two ends, until it is traced.
    if (isStub) lines.add(`M${points[0]}L${points[1]}v5`).add(`M${points.at(-1)}L${points.at(-2)}v-5`);
    else
      lines.add(
        roundedPath(points.map(([across, down]) => [across, Math.min(Math.max(down, top - ROW), bottom + ROW)])),
      );
    heads.add(arrowHead(points));
  }
  for (const key of [...strokes.keys()].sort()) {
    const { emphasis, name, lines, heads } = strokes.get(key);
    pen.alpha(emphasis !== "muted" ? 1 : traced && dims ? UNTRACED : 0.85);
    pen.stroke([...lines].join(""), pen.theme[emphasis], emphasis === "muted" ? 1.2 : 2, DASHES[name]);
    pen.fill([...heads].join(""), pen.theme[emphasis]);
  }
}

function drawStep(pen, steps, state, ui, row, { width, labelled, dims }) {
  const { layout, traced, settings } = state;
  const [step, { left, y }] = [state.stepAt(row), boxOf(state, row)];
  const fill = state.shared.colouring.fill[step];
  pen.alpha(1);
  pen.rect(left, y - BOX / 2, layout.boxWidth, BOX, pen.theme.paper, 5);
  // A neighbour of the selection stays readable, though it is no match for the search.
  const alpha = !dims || traced?.rows.has(row) ? 1 : Math.min(ui.alphaOf(step), traced ? UNTRACED : 1);
  pen.alpha(alpha);
  pen.rect(left, y - BOX / 2, layout.boxWidth, BOX, pen.theme.fill(fill), 5);
  const outline = state.chosen.has(row)
    ? "ink"
    : steps.races[step]
      ? "alarm"
      : settings.chain && steps.onChain[step]
        ? "accent"
        : null;
  if (outline) pen.outline(left, y - BOX / 2, layout.boxWidth, BOX, pen.theme[outline], 2, 5);
  if (!labelled) return;
  const inside = layout.end[row] - row - 1;
  const name = inside
    ? `${state.isCollapsed(row) ? "▸" : "▾"} ${steps.name.at(step)} (${formatCount(inside)})`
    : steps.name.at(step);
  pen.alpha(1);
  const colour = alpha < 1 ? pen.theme.muted : fill < 0 ? pen.theme.ink : pen.theme.onFill;
  pen.text(name, left + 8, y, layout.boxWidth - 14, colour);
  pen.text(formatCount(step), layout.numberX, y, 50, pen.theme.muted, "right");
  const room = width - state.width - (layout.bands.count.some(Boolean) ? 60 : 20);
  if (room > LEAST_NOTES) pen.text(steps.note.at(step), state.width + 4, y, room, pen.theme.muted);
}

/** `window` has the `top`, `bottom` and `width` in sight, whether text is large enough to be `labelled`, and whether
 * it `dims` what the search or the selection leaves aside. */
export function drawRows(pen, steps, state, ui, window) {
  drawBands(pen, state, window);
  drawUnderway(pen, state, window);
  drawEdges(pen, state, window);
  const { rows } = state.visible;
  const last = Math.min(Math.ceil(window.bottom / ROW), rows.length);
  for (let at = Math.max(Math.floor(window.top / ROW), 0); at < last; at++)
    drawStep(pen, steps, state, ui, rows[at], window);
  pen.alpha(1);
}

export function drawLaneTitles(pen, lanes, toPixel, y) {
  for (const { name, left, right } of lanes) {
    pen.text(name, toPixel(left), y, toPixel(right) - toPixel(left), pen.theme.ink);
    pen.rect(toPixel(left), y + 9, toPixel(right) - toPixel(left), 2, pen.theme.rule);
  }
}
