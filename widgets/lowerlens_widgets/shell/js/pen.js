// Everything that views draw with: wrapped text, and two pens with the same methods.
// One draws on a canvas and one writes SVG, so a picture can be exported as it is drawn.
import { fitText } from "./fitting.js";

/** For a box that lies under those of the modules around it, which say how its path starts. */
export function fitPath(path, width, measure) {
  const tails = [path, ...[...path.matchAll(/[./](?![*{]|\d+$)/g)].map(({ index }) => path.slice(index + 1))];
  return tails.find((tail) => measure(tail) <= width) ?? tails.at(-1);
}

/** A line of code in parts of at most `letters`, broken at spaces where it has any. Later parts are indented. */
export function wrapLine(line, letters) {
  const indent = " ".repeat(Math.min(line.search(/\S|$/) + 3, letters >> 1));
  const parts = [];
  let rest = line;
  while (rest.length > letters) {
    const space = rest.lastIndexOf(" ", letters);
    const end = space > indent.length ? space : letters;
    parts.push(rest.slice(0, end));
    rest = indent + rest.slice(end).trimStart();
  }
  return [...parts, rest];
}

/** Lines of a hex dump: offset, bytes, and the printable ones as text. */
export function hexLines(hex, offset, perLine = 8) {
  const bytes = hex.match(/../g) ?? [];
  const lines = [];
  for (let at = 0; at < bytes.length; at += perLine) {
    const line = bytes.slice(at, at + perLine);
    const letters = line.map((each) => parseInt(each, 16)).map((code) => (code > 31 && code < 127 ? code : 46));
    const place = (offset + at).toString(16).padStart(8, "0");
    lines.push(`${place}  ${line.join(" ").padEnd(3 * perLine)} ${String.fromCharCode(...letters)}`);
  }
  return lines;
}

const MOST_CACHED_WIDTHS = 20000;

export class Pen {
  constructor(context) {
    Object.assign(this, { context, widths: new Map() });
  }

  begin(theme, width, height) {
    Object.assign(this, { theme, width, height });
    this.context.font = `12px ${theme.font}`;
    this.context.textBaseline = "middle";
  }

  measure = (text) => {
    if (this.widths.size > MOST_CACHED_WIDTHS) this.widths.clear();
    if (!this.widths.has(text)) this.widths.set(text, this.context.measureText(text).width);
    return this.widths.get(text);
  };

  alpha(value) {
    this.context.globalAlpha = value;
  }

  /** Draws what `draw(pen)` drew last time, for as long as `key`, the size and the theme stay the same. */
  cached(key, draw) {
    const { canvas } = this.context;
    const wanted = [...key, canvas.width, canvas.height, this.theme];
    if (!this.layer || wanted.some((each, at) => each !== this.layer.key[at])) {
      const pen = new Pen(new OffscreenCanvas(canvas.width, canvas.height).getContext("2d"));
      pen.context.setTransform(this.context.getTransform());
      pen.begin(this.theme, this.width, this.height);
      draw(pen);
      this.layer = { key: wanted, image: pen.context.canvas };
    }
    this.context.drawImage(this.layer.image, 0, 0, this.width, this.height);
  }

  rect(x, y, width, height, colour, radius = 0) {
    this.context.fillStyle = colour;
    if (!radius) return this.context.fillRect(x, y, width, height);
    this.context.beginPath();
    this.context.roundRect(x, y, width, height, radius);
    this.context.fill();
  }

  outline(x, y, width, height, colour, thickness = 2, radius = 1) {
    Object.assign(this.context, { strokeStyle: colour, lineWidth: thickness });
    this.context.beginPath();
    this.context.roundRect(x, y, width, height, radius);
    this.context.stroke();
  }

  /** `path` is in SVG's notation. */
  stroke(path, colour, thickness = 1, dashes = []) {
    Object.assign(this.context, { strokeStyle: colour, lineWidth: thickness });
    this.context.setLineDash(dashes);
    this.context.stroke(new Path2D(path));
    this.context.setLineDash([]);
  }

  fill(path, colour) {
    this.context.fillStyle = colour;
    this.context.fill(new Path2D(path));
  }

  text(text, x, y, width, colour, align = "left") {
    if (width < 6) return;
    Object.assign(this.context, { fillStyle: colour, textAlign: align });
    this.context.fillText(fitText(text, width, this.measure), x, y + 0.5);
  }

  clipped(x, y, width, height, draw) {
    this.context.save();
    this.context.beginPath();
    this.context.rect(x, y, width, height);
    this.context.clip();
    draw();
    this.context.restore();
  }

  scaled(factor, x, y, draw) {
    this.context.save();
    this.context.transform(factor, 0, 0, factor, x, y);
    draw();
    this.context.restore();
  }
}

/** On the device's own pixels. Thin boxes between two would blend into colours that no legend has. */
const snapped = (value, ratio = globalThis.devicePixelRatio ?? 1) => Math.round(value * ratio) / ratio;

/** A filled box that keeps a gap to its neighbour and is never too thin to see, with as much label as fits. */
export function drawBox(pen, left, right, top, height, fill, ...lines) {
  const width = right - left;
  const [x, y] = [snapped(left), snapped(top)];
  const [across, up] = [snapped(width > 3 ? right - 1 : right) - x, snapped(top + height) - y];
  pen.rect(x, y, Math.max(across, snapped(1)), Math.max(up, snapped(1)), pen.theme.fill(fill));
  if (width < 28 || height < 13) return;
  const [from, to] = [Math.max(left, 0) + 5, Math.min(right, pen.width) - 4];
  const shown = lines.filter(Boolean).slice(0, Math.max(Math.floor(height / 16), 1));
  const colour = fill < 0 ? pen.theme.ink : pen.theme.onFill;
  shown.forEach((line, at) => {
    // Later lines are amounts, which are of no use once cut.
    if (at && pen.measure(line) > to - from) return;
    pen.text(line, from, top + height / 2 + 15 * (at - (shown.length - 1) / 2), to - from, colour);
  });
}

/** A band that joins [left, right] at `top` with [toLeft, toRight] at `bottom`. */
export function ribbon(left, right, top, toLeft, toRight, bottom) {
  const middle = (top + bottom) / 2;
  const [end, toEnd] = [Math.max(right, left + 1), Math.max(toRight, toLeft + 1)];
  return (
    `M${left} ${top}C${left} ${middle} ${toLeft} ${middle} ${toLeft} ${bottom}H${toEnd}` +
    `C${toEnd} ${middle} ${end} ${middle} ${end} ${top}Z`
  );
}

export function outlineSelected(pen, left, right, top, height, colour = pen.theme.ink) {
  pen.outline(left + 0.5, top + 1, Math.max(right - left - 2, 2), height - 2, colour);
}

const NAMESPACE = "http://www.w3.org/2000/svg";

/** A pen that builds an SVG document. Text goes in as text nodes, and the serializer escapes it. */
export class SvgPen {
  constructor(theme, measure, width, height) {
    Object.assign(this, {
      theme,
      measure,
      width,
      height,
      opacity: 1,
      root: document.createElementNS(NAMESPACE, "svg"),
    });
    const attributes = { width, height, viewBox: `0 0 ${width} ${height}`, "font-family": theme.font, "font-size": 12 };
    for (const [key, value] of Object.entries(attributes)) this.root.setAttribute(key, value);
    this.parent = this.root;
    this.rect(0, 0, width, height, theme.paper);
  }

  add(tag, attributes) {
    const made = this.parent.appendChild(document.createElementNS(NAMESPACE, tag));
    for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
    if (this.opacity < 1) made.setAttribute("opacity", this.opacity);
    return made;
  }

  alpha(value) {
    this.opacity = value;
  }

  rect(x, y, width, height, fill, rx = 0) {
    this.add("rect", { x, y, width, height, fill, rx });
  }

  outline(x, y, width, height, stroke, thickness = 2, rx = 1) {
    this.add("rect", { x, y, width, height, rx, stroke, fill: "none", "stroke-width": thickness });
  }

  stroke(d, stroke, thickness = 1, dashes = []) {
    this.add("path", {
      d,
      stroke,
      fill: "none",
      "stroke-width": thickness,
      "stroke-dasharray": dashes.join(" ") || "none",
    });
  }

  fill(d, fill) {
    this.add("path", { d, fill });
  }

  text(text, x, y, width, fill, align = "left") {
    const anchor = { left: "start", center: "middle", right: "end" }[align];
    this.add("text", { x, y: y + 4, fill, "text-anchor": anchor }).textContent = fitText(text, width, this.measure);
  }

  scaled(factor, x, y, draw) {
    const outer = this.parent;
    this.parent = this.add("g", { transform: `matrix(${factor} 0 0 ${factor} ${x} ${y})` });
    draw();
    this.parent = outer;
  }

  toString() {
    return new XMLSerializer().serializeToString(this.root);
  }
}
