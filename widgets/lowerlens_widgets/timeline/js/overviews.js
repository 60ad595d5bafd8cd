// The two strips above the flame chart: every run's latency, and a minimap of the run in sight.
import { bisect, largest, rowsWhere } from "../../shell/js/columns.js";
import { visitVisible } from "../../shell/js/lanes.js";
import { counted, formatNs } from "../../shell/js/units.js";
import { Viewport } from "../../shell/js/viewport.js";
import { runOf } from "./tiles.js";

const [CAPTION, BARS, MINIMAP] = [18, 40, 22];
const WIDEST_BAR = 36;
const PHASE_FILLS = 9;

/** The height at which the strip cuts its bars, so that a load, a prefill or an outlier cannot flatten the rest. */
function barCeiling(phases, slowest) {
  const reach = ({ longest, median }) => Math.min(1.3 * longest, 4 * median);
  const near = phases.filter(({ median }) => median <= 4 * phases[0].median);
  return Math.min(slowest, largest(near.map(reach), 1));
}

export function runStrip({ bars, runCount: count, hasCold }, state) {
  const { phases } = state;
  const ceiling = barCeiling(phases, largest(bars.duration, 1));
  const fillOf = (run) => (run.comparable ? run.phase % PHASE_FILLS : -1);
  let perRun = 1;

  /** The slowest of the runs that share the pixel or bar at `x`. */
  function runAt(x) {
    if (x < 0) return null;
    const [first, end] = [0, 1].map((side) => Math.floor((Math.floor(x) + side) / perRun));
    let slowest = bisect(0, bars.at.length, (bar) => bars.at[bar] >= first);
    for (let bar = slowest; bars.at[bar] < end; bar++) if (bars.duration[bar] > bars.duration[slowest]) slowest = bar;
    return runOf(bars, slowest);
  }

  function drawBar(pen, { duration }, x, width, colour) {
    const height = Math.max(BARS * Math.min(duration / ceiling, 1), 1);
    pen.rect(x, CAPTION + BARS - height, width, height, colour);
    if (duration > ceiling) pen.rect(x, CAPTION + 4, width, 2, pen.theme.paper);
  }

  /** With several phases the caption is their legend. */
  function drawCaption(pen) {
    const { muted } = pen.theme;
    const single = `${counted(count, "run")}, grey if cold or of another kind; the line is the median, ${formatNs(phases[0].median)}`;
    if (phases.length < 2) return pen.text(single, 0, 7, pen.width, muted);
    const entries = phases
      .toSorted((one, other) => one.first - other.first)
      .map(({ at, name, count: own, warmCount, median }) => [
        at % PHASE_FILLS,
        `${name}: ${counted(own, "run")}, ${warmCount > 1 ? "median " : ""}${formatNs(median)}`,
      ]);
    let x = 0;
    for (const [fill, text] of [...entries, ...(hasCold ? [[-1, "cold or set-up"]] : [])]) {
      pen.rect(x, 2, 10, 10, pen.theme.fill(fill), 2);
      pen.text(text, x + 15, 7, pen.width - x - 15, muted);
      x += 29 + pen.measure(text);
    }
  }

  function drawMedian(pen, { first, last, median }) {
    const [from, to] = phases.length > 1 ? [first, last + 1] : [0, count];
    const path = `M${from * perRun} ${CAPTION + BARS * (1 - median / ceiling)}H${to * perRun}`;
    if (median <= ceiling) pen.stroke(path, pen.theme.ink, 1, [3, 3]);
  }

  return {
    label: "Latency of each run",
    height: CAPTION + BARS + 8,
    draw(pen) {
      perRun = Math.min(pen.width / count, WIDEST_BAR);
      drawCaption(pen);
      const width = perRun > 3 ? perRun - Math.min(perRun / 4, 3) : Math.max(perRun, 1);
      pen.cached([], (pen) => {
        for (let at = 0; at < Math.min(count, pen.width); at++) {
          const [run, x] = perRun < 1 ? [runAt(at), at] : [runOf(bars, at), at * perRun];
          if (run) drawBar(pen, run, x, width, pen.theme.fill(fillOf(run)));
        }
      });
      if (!state.isHeavy) drawBar(pen, state.run(), state.run().at * perRun, Math.max(width, 3), pen.theme.ink);
      drawMedian(pen, state.phase());
    },
    drag: ({ x }) => runAt(x) && state.showRun(runAt(x)),
    pick({ x, y }) {
      const run = y > CAPTION ? runAt(x) : null;
      if (!run) return null;
      const { name, median } = state.phaseOf(run) ?? (phases.length > 1 ? {} : phases[0]);
      const facts = [
        ["takes", formatNs(run.duration)],
        [
          "of the median",
          median > 0 && `${(run.duration / median).toFixed(2)}×${phases.length > 1 ? ` of ${name}` : ""}`,
        ],
      ];
      return { act: () => state.showRun(run), describe: () => ({ title: state.runName(run), facts }) };
    },
  };
}

export function minimap({ lanes }, state) {
  const whole = new Viewport(0, 1);
  const { viewport } = state;
  const centreOn = (x) => viewport.show(whole.toValue(x) - viewport.span / 2, whole.toValue(x) + viewport.span / 2);
  let held = null;
  return {
    label: "Minimap",
    height: CAPTION + MINIMAP + 4,
    draw(pen) {
      viewport.place(0, pen.width);
      // The flame chart is first to ask for what it lacks.
      state.tile();
      const { caption, extent } = state.surroundings();
      whole.setBounds(...extent);
      whole.place(0, pen.width);
      pen.text(caption, 0, 7, pen.width, pen.theme.muted);
      pen.rect(0, CAPTION, pen.width, MINIMAP, pen.theme.wash);
      const shown = rowsWhere(lanes.length, state.isShown);
      const height = MINIMAP / Math.max(shown.length, 2);
      const [tile, { fill }] = [state.tile(whole), state.colouring];
      pen.cached([...extent, tile, fill, shown.length], (pen) => {
        shown.forEach((lane, level) =>
          visitVisible(tile.lanes[lane], tile.spans, whole, (row, left, right) =>
            pen.rect(left, CAPTION + level * height, right - left, height, pen.theme.fill(fill[tile.spans.site[row]])),
          ),
        );
      });
      const [left, right] = [
        Math.max(whole.toPixel(viewport.low), 0),
        Math.min(whole.toPixel(viewport.high), pen.width),
      ];
      pen.alpha(0.65);
      pen.rect(0, CAPTION, left, MINIMAP, pen.theme.paper);
      pen.rect(right, CAPTION, pen.width - right, MINIMAP, pen.theme.paper);
      pen.alpha(1);
      pen.outline(left + 0.5, CAPTION - 0.5, Math.max(right - left - 1, 2), MINIMAP + 1, pen.theme.accent, 1);
    },
    drag(point, press) {
      // The scale is that of the press, since the map follows the view into other runs.
      if (held?.press !== press) held = { press, scale: whole.pixelsPerValue };
      viewport.show(viewport.low + point.dx / held.scale, viewport.high + point.dx / held.scale);
    },
    zoom: (factor) => viewport.zoom(factor),
    pick: ({ x, y }) => (y > CAPTION ? { act: () => centreOn(x) } : null),
  };
}
