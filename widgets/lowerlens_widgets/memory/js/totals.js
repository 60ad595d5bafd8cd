// Bars for all that a program needs, of which the arena in the map below is one part.
import { largest } from "../../shell/js/columns.js";
import { element, fill } from "../../shell/js/dom.js";
import { formatBytes } from "../../shell/js/units.js";

export const totalOf = (parts) => parts.reduce((sum, part) => sum + part.size, 0);

/** A part has `label`, `size`, `text` and `style`, and may have `basis`, or `onclick` to make its name a button. */
function barElements({ title, parts }, most) {
  const slices = parts.map(({ label, size, text, style, basis = "", onclick }) =>
    element("span", {
      title: `${label}, ${text}. ${basis}`.trim(),
      style: { ...style, width: `${(100 * size) / most}%` },
      onclick,
    }),
  );
  const names = parts.map(({ label, text, style, basis = "", onclick }) =>
    element(
      onclick ? "button" : "span",
      { title: basis, onclick },
      element("span.ll-swatch", { style }),
      `${label}: ${text}`,
    ),
  );
  return [
    element("b", {}, title),
    element("div", {}, element("div.ll-slices", {}, slices), element("div.ll-parts", {}, names)),
  ];
}

/** One hue in falling strengths, since the map below has the palette's colours for other things. */
const shade = (rank) => ({ background: "var(--ll-accent)", opacity: Math.max(0.9 * 0.62 ** rank, 0.15) });
const shaded = (parts) => parts.map((part, rank) => ({ ...part, style: shade(rank) }));

export function footprintElement(bars) {
  const most = largest(
    bars.map((bar) => totalOf(bar.parts)),
    1,
  );
  return element(
    "div.ll-footprint",
    { role: "group", "aria-label": "What the method needs in RAM" },
    bars.flatMap((bar) => barElements({ ...bar, parts: shaded(bar.parts) }, most)),
  );
}

/** The whole peak by role. It has the map's colours while that is coloured by role. `rowsOf(label)` gives buffers. */
export function createBreakdown(parts, ui, rowsOf) {
  const box = element("div.ll-footprint", { role: "group", "aria-label": "The peak by role" });
  const total = totalOf(parts);
  function refresh(isColoured) {
    const shown = shaded(parts).map((part) => ({
      ...part,
      ...(isColoured && { style: { background: ui.theme.fill(part.fill) } }),
      text: formatBytes(part.size),
      onclick: rowsOf(part.label).length ? () => ui.select(rowsOf(part.label), true) : null,
    }));
    fill(box, barElements({ title: `${formatBytes(total)} on one device`, parts: shown }, Math.max(total, 1)));
  }
  return { box, refresh };
}
