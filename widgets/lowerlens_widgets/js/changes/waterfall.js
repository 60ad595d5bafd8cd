// A change as bars, each starting where the one above ends.
import { largest } from "../shared/columns.js";
import { Viewport } from "../shared/viewport.js";

const [CAPTION, ROW, VALUE] = [20, 23, 80];

export function waterfall({ caption, bars }, ui, signed) {
  const ends = bars.flatMap(({ start, change }) => [start, start + change]);
  const viewport = new Viewport(-largest(ends.map((end) => -end)), largest(ends));
  const isChosen = ({ rows }) =>
    rows.length > 0 && rows.length === ui.selected.size && rows.every((row) => ui.selected.has(row));
  return {
    label: "Waterfall of the change",
    height: CAPTION + ROW * bars.length + 8,
    draw(pen) {
      const labels = Math.min(largest(bars.map(({ label }) => pen.measure(label))) + 16, pen.width * 0.4);
      viewport.place(labels, pen.width - VALUE);
      pen.text(caption, 0, 7, pen.width, pen.theme.muted);
      pen.rect(viewport.toPixel(0), CAPTION, 1, ROW * bars.length, pen.theme.rule);
      bars.forEach((bar, at) => {
        const [from, to] = [bar.start, bar.start + bar.change].map((value) => viewport.toPixel(value));
        const [left, width, top] = [Math.min(from, to), Math.max(Math.abs(to - from), 1.5), CAPTION + at * ROW];
        pen.alpha(bar.rows.length ? largest(bar.rows.map(ui.alphaOf)) : 1);
        pen.text(bar.label, labels - 12, top + ROW / 2, labels - 12, pen.theme.ink, "right");
        pen.rect(left, top + 3, width, ROW - 6, pen.theme.fill(bar.fill), 2);
        if (at < bars.length - 1) pen.rect(to - 0.5, top + ROW - 3, 1, 6, pen.theme.muted);
        if (isChosen(bar)) pen.outline(left, top + 3, width, ROW - 6, pen.theme.ink);
        pen.text(signed(bar.change), left + width + 6, top + ROW / 2, VALUE, pen.theme.muted);
      });
    },
    pick({ y }) {
      const rows = bars[Math.floor((y - CAPTION) / ROW)]?.rows;
      return rows?.length ? { rows } : null;
    },
  };
}
