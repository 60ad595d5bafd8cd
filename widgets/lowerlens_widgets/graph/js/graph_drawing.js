// How the graph's boxes and links are coloured and drawn.
import { bisect } from "../../shell/js/columns.js";
import { CHIP_INSETS, chipsFor, LINE } from "./faces.js";
import { TITLE } from "./layout.js";
import { DASHES, EDGE_KINDS } from "./state.js";
import { CAME_AFTER, isAbsent, isSummed, stepsOf } from "./tree.js";

// A link's points as a path, and as the line that a pointer can hit.

// Less than the lowest channel, once a curve has taken its three quarters of it.
const TURN = 14;

/** The control points of the curve that leads to a point. Between points at one height, a link turns round. */
function curveTo(points, at) {
  const [[fromX, fromY], [x, y]] = [points[at - 1], points[at]];
  const turn = fromY === y ? (at === 2 ? TURN : -TURN) : 0;
  const middle = (fromY + y) / 2 + turn;
  return [fromX, fromY, fromX, middle, x, middle, x, y];
}

/** Moved by `[dx, dy]`. A canvas is slow with long dashed lines, so straight parts are cut at `top` and `bottom`. */
function linkPath(points, first, [dx, dy], { top, bottom }) {
  let path = "";
  for (let at = first + 1; at < points.length; at++) {
    const [x0, y0, , middle, , , x1, y1] = curveTo(points, at).map((value, axis) => value + (axis % 2 ? dy : dx));
    if (Math.max(y0, y1, middle) < top || Math.min(y0, y1, middle) > bottom) continue;
    const within = (y) => Math.min(Math.max(y, top), bottom);
    path +=
      x0 === x1 ? `M${x0} ${within(y0)}V${within(y1)}` : `M${x0} ${y0}C${x0} ${middle} ${x1} ${middle} ${x1} ${y1}`;
  }
  return path;
}

/** Points along a link, near enough together for straight lines between them to follow it. */
export function alongLink(points) {
  return points.flatMap((point, at) => {
    if (!at || point[0] === points[at - 1][0]) return [point];
    const [x0, y0, , middle, , , x1, y1] = curveTo(points, at);
    return [1, 2, 3, 4, 5, 6, 7, 8].map((step) => {
      const [t, u] = [step / 8, 1 - step / 8];
      return [x0 + (x1 - x0) * t * t * (1 + 2 * u), u ** 3 * y0 + 3 * t * u * middle + t ** 3 * y1];
    });
  });
}

export function distanceToLink(points, x, y) {
  const along = alongLink(points);
  return along.slice(1).reduce((least, [toX, toY], at) => {
    const [fromX, fromY] = along[at];
    const [dx, dy] = [toX - fromX, toY - fromY];
    const share = Math.min(Math.max(((x - fromX) * dx + (y - fromY) * dy) / (dx * dx + dy * dy || 1), 0), 1);
    return Math.min(least, Math.hypot(fromX + share * dx - x, fromY + share * dy - y));
  }, Infinity);
}

// How items and links are drawn for the colouring, the search and the selection of the moment.

const STYLES = [false, true].map((isTraced) =>
  EDGE_KINDS.map((kind) => ({
    colour: kind === "race" ? "alarm" : isTraced ? "accent" : "muted",
    width: isTraced || kind === "race" ? 2.2 : 1.1,
    dashes: DASHES[kind],
    isPlain: kind === "data" && !isTraced,
  })),
);
const AFTER_STYLE = { colour: "muted", width: 1, dashes: [1, 3], isHeadless: true };

export function createLook({ steps, amounts, absentFills }, ui, shared, state, totals) {
  /** Whether an item holds a step that passes a test. Answers are kept for as long as the `token` stays. */
  const holding = (name) => (item, token, test) => {
    if (item[name]?.token !== token) item[name] = { token, holds: stepsOf(item).some(test) };
    return item[name].holds;
  };
  const [holdsMatch, holdsChosen, holdsTraced, holdsRace, holdsChain] = [
    "match",
    "chosen",
    "traced",
    "race",
    "chain",
  ].map(holding);
  const isTraced = (item) => shared.traced && holdsTraced(item, shared.traced, (step) => shared.traced.steps.has(step));
  const measure = () => (shared.colouring.name in amounts ? shared.colouring.name : Object.keys(amounts)[0]);

  function styleOf(end) {
    if (end.kind === CAME_AFTER) return AFTER_STYLE;
    const { from, to } = state.tree.edges;
    if (end.tracedFor !== shared.traced)
      Object.assign(end, {
        tracedFor: shared.traced,
        isTraced: end.edges.some((edge) => shared.traced?.joins(from[edge], to[edge])),
      });
    return STYLES[Number(end.isTraced)][end.kind];
  }

  const stepOf = (item) => (item.parent?.isFusion ? item.parent : item);
  const isDimmed = (item) => ui.isMatch && !holdsMatch(stepOf(item), ui.isMatch, ui.isMatch) && !isTraced(stepOf(item));

  function fillOf(item) {
    if (isAbsent(item.kind)) return shared.colouring.name === "change" ? absentFills[item.kind] : -1;
    // The colour of its call's amount would be taken for its own.
    if (item.kind === "node" && shared.colouring.name in amounts) return -1;
    const isGiven = item.kind === "fused" && ["parameter", "constant"].includes(item.face.title);
    return isGiven ? -1 : (shared.colouring.fill[stepOf(item).step] ?? -1);
  }

  function outlineOf(item) {
    if (holdsChosen(item, shared.within, (step) => shared.within.has(step))) return "ink";
    if (holdsRace(item, steps, (step) => steps.races[step])) return "alarm";
    const isOnChain = shared.settings.chain && holdsChain(item, steps, (step) => steps.onChain[step]);
    return isOnChain || isTraced(item) ? "accent" : null;
  }

  return {
    ...state.faces,
    styleOf,
    outlineOf,
    isChosen: (group) => group === state.chosen && state.isAllSelected(group),
    isDimmed,
    fillOf,
    amountOf: (item) => (measure() ? state.faces.amountText(item, measure()) : ""),
    barOf: (item) =>
      shared.colouring.name in amounts
        ? [
            [ui.theme.accent, totals.amountOf(item, measure()).share],
            [ui.theme.muted, totals.amountOf(item, measure(), "borrowed").share],
          ]
        : totals.mixOf(item, shared.colouring).map(([fill, share]) => [ui.theme.fill(fill), share]),
  };
}

// The graph in its own coordinates, drawn with any pen. Only what lies in `sight` is visited.

const [RADIUS, INSET, FLAG] = [5, 9, 5];

/** Calls `visit(item, box)` for each item in sight, a group before what it holds. `box` is the group's own. */
export function visitInSight(group, box, sight, visit) {
  const { layout, children } = group;
  visit(group, box);
  if (!layout) return;
  const { rows, bottoms } = layout;
  for (let layer = bisect(0, rows.length, (at) => box.y + bottoms[at] >= sight.top); layer < rows.length; layer++) {
    if (box.y + (bottoms[layer - 1] ?? 0) > sight.bottom) break;
    for (const at of rows[layer]) {
      const [x, y, { width, height }] = [box.x + layout.x[at], box.y + layout.y[at], layout.boxes[at]];
      if (x <= sight.right && x + width >= sight.left && y <= sight.bottom && y + height >= sight.top)
        visitInSight(children[at], { x, y, width, height }, sight, visit);
    }
  }
}

function drawLinks(pen, { links }, box, sight, look) {
  const strokes = new Map();
  for (const { end, points, top, bottom, shared } of links) {
    if (box.y + top > sight.bottom || box.y + bottom < sight.top) continue;
    const [first, middle, last] = [points[0][0], points.at(-2)[0], points.at(-1)[0]];
    if (box.x + Math.min(first, middle, last) > sight.right || box.x + Math.max(first, middle, last) < sight.left)
      continue;
    const style = look.styleOf(end);
    if (!strokes.has(style)) strokes.set(style, { lines: "", heads: "" });
    const stroke = strokes.get(style);
    stroke.lines += linkPath(points, style.isPlain ? shared : 0, [box.x, box.y], sight);
    if (end.isLast && sight.labelled && !style.isHeadless)
      stroke.heads += `M${box.x + last} ${box.y + points.at(-1)[1]}l-3.2 -6h6.4Z`;
  }
  for (const [style, { lines, heads }] of [...strokes].sort(([one], [other]) => one.width - other.width)) {
    pen.stroke(lines, pen.theme[style.colour], style.width, style.dashes);
    if (heads) pen.fill(heads, pen.theme[style.colour]);
  }
}

function drawOpenGroup(pen, group, { x, y, width, height }, sight, look) {
  const [top, bottom] = [Math.max(y, sight.top - TITLE), Math.min(y + height, sight.bottom + TITLE)];
  const colour = group.copies ? pen.theme.accent : pen.theme.muted;
  pen.rect(x, top, width, bottom - top, group.depth % 2 ? pen.theme.wash : pen.theme.paper, 8);
  pen.alpha(look.isChosen(group) ? 1 : 0.45);
  pen.outline(x, top, width, bottom - top, look.isChosen(group) ? pen.theme.ink : colour, 1, 8);
  pen.alpha(1);
  if (sight.labelled)
    pen.text(`▾ ${look.titleOf(group)}`, x + INSET, y + TITLE / 2, look.titleWidth(group) - INSET - 4, pen.theme.ink);
}

function drawText(pen, { title, note, weights }, amount, { x, y, width }, colour) {
  const [left, room, line] = [x + INSET, width - 2 * INSET, (at) => y + 3.5 + LINE * (at + 0.5)];
  pen.text(title, left, line(0), room - (amount ? pen.measure(amount) + 6 : 0), colour);
  if (amount) pen.text(amount, left + room, line(0), room, colour, "right");
  pen.alpha(0.72);
  if (note) pen.text(note, left, line(1), room, colour);
  let from = left;
  for (const chip of chipsFor(weights, room, pen.measure)) {
    const [size, middle] = [pen.measure(chip) + CHIP_INSETS - 4, line(note ? 2 : 1) + 1];
    pen.alpha(0.85);
    pen.rect(from, middle - 7, size, 14, pen.theme.paper, 7);
    pen.alpha(1);
    pen.text(chip, from + 4, middle, size - 7, pen.theme.ink);
    from += size + 3;
  }
  pen.alpha(1);
}

function drawExtra(pen, item, box, sight, look) {
  const { x, y, width, height } = box;
  const { theme } = pen;
  const fill = look.isDimmed(item) ? -1 : look.fillOf(item);
  const radius = item.kind === "input" || item.kind === "output" ? 12 : RADIUS;
  pen.rect(x, y, width, height, fill < 0 ? theme.paper : theme.fill(fill), radius);
  if (isAbsent(item.kind)) pen.stroke(`M${x} ${y}h${width}v${height}h${-width}Z`, theme.ink, 1, [4, 3]);
  else pen.outline(x, y, width, height, theme.muted, 1, radius);
  if (sight.labelled) drawText(pen, item.face, item.face.time, box, fill < 0 ? theme.ink : theme.onFill);
}

function drawBar(pen, parts, { x, y, width, height }) {
  const [room, top] = [width - 2 * INSET, y + height - 11];
  let from = x + INSET;
  pen.rect(from, top, room, 6, pen.theme.grid);
  for (const [colour, share] of parts.filter(([, each]) => each > 0)) {
    pen.rect(from, top, Math.max(share * room, 1), 6, colour);
    from += share * room;
  }
}

function drawClosed(pen, item, box, sight, look) {
  const { x, y, width, height } = box;
  const { theme } = pen;
  const [isGroup, isDimmed] = [isSummed(item), look.isDimmed(item)];
  const [fill, radius] = [isGroup ? -1 : look.fillOf(item), sight.labelled ? RADIUS : 0];
  const border = isDimmed || !isGroup ? theme.rule : item.copies ? theme.accent : theme.muted;
  if (item.copies) pen.outline(x + 3, y + 3, width, height, theme.accent, 1, RADIUS);
  pen.rect(x, y, width, height, isGroup || isDimmed ? theme.paper : theme.fill(fill), radius);
  if (fill < 0 || isDimmed) pen.outline(x, y, width, height, border, 1, radius);
  if (item.face.isOutside) {
    // The gap sets the flag off from the warm colours of an amount.
    pen.rect(x, y, FLAG + 2, height, theme.paper);
    pen.rect(x, y, FLAG, height, theme.alarm);
  }
  if (isGroup) drawBar(pen, look.barOf(item), box);
  const outline = look.outlineOf(item);
  if (outline) pen.outline(x - 1, y - 1, width + 2, height + 2, theme[outline], outline === "ink" ? 3 : 2, RADIUS);
  if (sight.labelled)
    drawText(pen, item.face, look.amountOf(item), box, isDimmed ? theme.muted : fill < 0 ? theme.ink : theme.onFill);
}

/** `origin` is where the root lies. `sight` has its four sides, and whether text is large enough to be `labelled`. */
export function drawGraph(pen, root, origin, sight, look) {
  visitInSight(root, { ...origin, width: root.layout.width, height: root.layout.height }, sight, (item, box) => {
    if (!item.layout) return (item.kind ? drawExtra : drawClosed)(pen, item, box, sight, look);
    if (item.parent) drawOpenGroup(pen, item, box, sight, look);
    drawLinks(pen, item.layout, box, sight, look);
  });
}
