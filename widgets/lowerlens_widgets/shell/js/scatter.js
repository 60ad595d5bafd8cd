// Points by two measures, with labels that never overlap, hit-testing and the arrow keys.
import { fitText } from "./fitting.js";
import { Scale } from "./scales.js";

const [TOP, BOTTOM, RIGHT] = [26, 38, 4];
const RADIUS = 5;
const [LABEL_HEIGHT, MOST_LABEL_WIDTH] = [14, 280];
// Where a label is tried, in lines above its dot.
const LIFTS = [0, -1, 1, -2, 2, -3, 3, 4, 5];
const [NEAR, FAR] = [10, 24];

const overlap = (one, other) =>
  one.left < other.right && other.left < one.right && one.top < other.bottom && other.top < one.bottom;

/** Labels beside one column of dots must keep the dots' order, or their lines would cross. */
const isCrossing = (one, other) =>
  Math.abs(one.near - other.near) <= FAR - NEAR && (one.dot.y - other.dot.y) * (one.top - other.top) < 0;

/**
 * A box for each label that finds room inside `bounds`, clear of all dots and of the labels before it.
 * A dot is `{ x, y, radius }` in pixels, and a label `{ dot, width }`.
 */
export function placeLabels(labels, dots, bounds) {
  const taken = dots.map(({ x, y, radius }) => ({
    left: x - radius,
    right: x + radius,
    top: y - radius,
    bottom: y + radius,
  }));
  const isFree = (box) =>
    box.left >= bounds.left &&
    box.right <= bounds.right &&
    box.top >= bounds.top &&
    box.bottom <= bounds.bottom &&
    !taken.some((other) => overlap(box, other) || (other.dot && isCrossing(box, other)));
  return labels.flatMap((label) => {
    const { dot, width } = label;
    const boxes = LIFTS.flatMap((lift) =>
      [1, -1].map((side) => {
        const near = dot.x + side * (dot.radius + (lift ? FAR : NEAR));
        const [left, top] = [side > 0 ? near : near - width, dot.y - (lift + 0.5) * LABEL_HEIGHT];
        return { ...label, left, right: left + width, top, bottom: top + LABEL_HEIGHT, near };
      }),
    );
    const box = boxes.find(isFree);
    if (box) taken.push(box);
    return box ? [box] : [];
  });
}

/** The dot under a pixel. Of several, it is the one whose middle is nearest. */
export function dotAt(dots, x, y) {
  const distance = (dot) => Math.hypot(dot.x - x, dot.y - y);
  return dots.filter((dot) => distance(dot) <= dot.radius + 3).sort((one, other) => distance(one) - distance(other))[0];
}

/** The next point to the right (`dx`) or further down (`dy`). Ties go by the other measure, so each can be reached. */
export function nextPoint(points, from, dx, dy) {
  if (!from) return points[0];
  const [first, second] = dx ? ["x", "y"] : ["y", "x"];
  // Two equal infinities differ by NaN, which counts as a tie.
  const order = [...points].sort((one, other) => one[first] - other[first] || one[second] - other[second] || 0);
  return order[order.indexOf(from) + (dx || -dy)] ?? from;
}

function outlineOf({ x, y, radius, point }, more = 0) {
  const size = radius + more;
  if (point.isDiamond) return `M${x} ${y - 1.3 * size}l${[1, 1, -1, 1, -1, -1].map((each) => 1.3 * size * each)}z`;
  return `M${x - size} ${y}a${size} ${size} 0 1 0 ${2 * size} 0a${size} ${size} 0 1 0 ${-2 * size} 0`;
}

/**
 * A picture for `ui.panel`, which draws what `show` was last given.
 *
 * A point has `row`, `x`, `y` and `fill`. It may have a `radius`, `isDiamond`, `isHollow` and a `label`, which is drawn
 * if it `isNamed` or is chosen; earlier points get their room first. One with a NaN is left out. `alphaOf` and `isChosen`
 * take a row. `under(pen, across, up)` draws beneath the points, with the two scales.
 */
export function createScatter({ label, height, alphaOf, isChosen, under }) {
  let [points, dots, across, up] = [[], []];

  function drawAxes(pen) {
    const { muted, grid, rule } = pen.theme;
    const bottom = height - BOTTOM;
    const line = ({ position, isShelf }, { axis }, path) =>
      pen.stroke(path, isShelf || (axis.hasZero && !axis.isLog && !position) ? rule : grid, 1, isShelf ? [3, 3] : []);
    const levels = up.ticks((bottom - TOP) / 36);
    const left = Math.ceil(Math.max(30, ...levels.map((tick) => pen.measure(tick.label)))) + 8;
    across.viewport.place(left, pen.width - RIGHT);
    up.viewport.place(bottom, TOP);
    const written = [];
    const write = (text, box) => {
      if (written.some((other) => overlap(box, other))) return;
      written.push(box);
      pen.text(text, box.left + 3, box.top + LABEL_HEIGHT / 2, pen.width, muted);
    };
    const boxOf = (from, middle, width) => ({ left: from, right: from + width, top: middle - 7, bottom: middle + 7 });
    for (const tick of levels) {
      const [y, width] = [Math.round(up.viewport.toPixel(tick.position)) + 0.5, pen.measure(tick.label) + 6];
      line(tick, up, `M${left} ${y}H${pen.width - RIGHT}`);
      write(tick.label, boxOf(left - 3 - width, y, width));
    }
    for (const tick of across.ticks((pen.width - left) / 80)) {
      const [x, width] = [Math.round(across.viewport.toPixel(tick.position)) + 0.5, pen.measure(tick.label) + 6];
      line(tick, across, `M${x} ${TOP}V${bottom}`);
      write(tick.label, boxOf(Math.min(x - width / 2, pen.width - width), bottom + 14, width));
    }
    pen.rect(left, bottom, pen.width - RIGHT - left, 1, rule);
    pen.text(up.axis.title, 0, 11, pen.width, muted);
    pen.text(across.axis.title, (left + pen.width) / 2, height - 8, pen.width - left, muted, "center");
    return { left, right: pen.width - RIGHT, top: TOP, bottom };
  }

  function drawDots(pen) {
    const { ink, muted } = pen.theme;
    // What is dimmed lies beneath, and a small dot on a large one.
    const shown = dots.map((dot) => ({ ...dot, alpha: alphaOf(dot.point.row) })).reverse();
    for (const dot of shown.sort((one, other) => one.alpha - other.alpha || other.radius - one.radius)) {
      const [colour, { isHollow }] = [pen.theme.fill(dot.point.fill), dot.point];
      pen.alpha(0.9 * dot.alpha);
      if (!isHollow) pen.fill(outlineOf(dot), colour);
      pen.stroke(outlineOf(dot, isHollow ? -1 : 0), isHollow ? colour : muted, isHollow ? 2 : 0.5);
    }
    pen.alpha(1);
    for (const dot of dots.filter(({ point }) => isChosen(point.row))) pen.stroke(outlineOf(dot, 1.5), ink, 2);
  }

  function drawLabels(pen, bounds) {
    const most = Math.min(MOST_LABEL_WIDTH, (bounds.right - bounds.left) / 2.2);
    const labels = dots
      .filter(({ point }) => point.label && (point.isNamed || isChosen(point.row)))
      .map((dot) => ({ dot, text: fitText(dot.point.label, most, pen.measure) }))
      .map((each) => ({ ...each, width: Math.min(pen.measure(each.text), most) }));
    for (const { dot, text, width, left, top, near } of placeLabels(labels, dots, bounds)) {
      const y = top + LABEL_HEIGHT / 2;
      const edge = dot.radius / Math.hypot(near - dot.x, y - dot.y);
      const from = `${dot.x + edge * (near - dot.x)} ${dot.y + edge * (y - dot.y)}`;
      pen.alpha(alphaOf(dot.point.row));
      pen.stroke(`M${from}L${near - 2 * Math.sign(near - dot.x)} ${y}`, pen.theme.muted, 0.7);
      // A line that runs beneath would strike it through.
      pen.rect(left - 1, top + 1, width + 2, LABEL_HEIGHT - 1, pen.theme.paper);
      pen.text(text, left, y, width + 1, pen.theme.ink);
    }
    pen.alpha(1);
  }

  const pointOf = (row) => points.find((point) => point.row === row);
  return {
    label,
    height,
    /** The axes are as `Scale` takes them. `more` has places `{ x, y }` that must be in sight too. */
    show(given, x, y, more = []) {
      points = given.filter((point) => !Number.isNaN(point.x) && !Number.isNaN(point.y));
      const valuesOf = (key) => [...points, ...more].map((point) => point[key]);
      [across, up] = [new Scale(x, valuesOf("x")), new Scale(y, valuesOf("y"))];
    },
    draw(pen) {
      const bounds = drawAxes(pen);
      const { left, right, top, bottom } = bounds;
      dots = points
        .map((point) => ({ point, x: across.toPixel(point.x), y: up.toPixel(point.y), radius: point.radius ?? RADIUS }))
        .filter(({ x, y }) => x >= left && x <= right && y >= top && y <= bottom);
      pen.clipped(left, top, right - left, bottom - top, () => under?.(pen, across, up));
      drawDots(pen);
      drawLabels(pen, bounds);
    },
    pick({ x, y }) {
      const dot = dotAt(dots, x, y);
      return dot ? { rows: [dot.point.row] } : null;
    },
    drag({ dx, dy }) {
      across.viewport.pan(dx);
      up.viewport.pan(dy);
    },
    zoom(factor, at) {
      across.viewport.zoom(factor, at?.x);
      up.viewport.zoom(factor, at?.y);
    },
    reset() {
      across.viewport.reset();
      up.viewport.reset();
    },
    reveal(row) {
      const point = pointOf(row);
      if (!point) return;
      const [x, y] = [across.positionOf(point.x), up.positionOf(point.y)];
      across.viewport.reveal(x, x, 0);
      up.viewport.reveal(y, y, 0);
    },
    step: (row, dx, dy) => nextPoint(points, pointOf(row), dx, dy)?.row,
  };
}
