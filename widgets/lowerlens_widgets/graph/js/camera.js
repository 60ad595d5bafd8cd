// Which part of the graph is in sight. The picture's point (0, 0) is at the pixel (x, y). Boxes are in its coordinates.

export const [MARGIN, LEGIBLE_SCALE] = [24, 0.8];
const [LEAST_SCALE, MOST_SCALE] = [0.06, 2];
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Camera {
  constructor(width, height, scale = 1) {
    Object.assign(this, { width, height, scale, x: 0, y: 0 });
  }

  resize(width, height) {
    Object.assign(this, { x: this.x + (width - this.width) / 2, width, height });
  }

  toPicture({ x, y }) {
    return { x: (x - this.x) / this.scale, y: (y - this.y) / this.scale };
  }

  toScreen({ x, y }) {
    return { x: this.x + x * this.scale, y: this.y + y * this.scale };
  }

  /** Puts a point of the picture at a pixel. */
  pin(point, pixel) {
    Object.assign(this, { x: pixel.x - point.x * this.scale, y: pixel.y - point.y * this.scale });
  }

  get sight() {
    const [near, far] = [this.toPicture({ x: 0, y: 0 }), this.toPicture({ x: this.width, y: this.height })];
    return { left: near.x, top: near.y, right: far.x, bottom: far.y };
  }

  sees({ x, y, width, height }) {
    const { left, top, right, bottom } = this.sight;
    return y < bottom && y + height > top && x < right && x + width > left;
  }

  /** The scale at which a box fills the canvas. */
  scaleFor(box) {
    return Math.min(this.width / (box.width + MARGIN), this.height / (box.height + MARGIN));
  }

  /** Moves sideways just enough to waste no room beside a box while some of it is out of sight. */
  showWidthOf(box) {
    const limits = [-box.x * this.scale, this.width - (box.x + box.width) * this.scale];
    this.x = clamp(this.x, Math.min(...limits), Math.max(...limits));
  }

  /** The whole box if it fits at the least scale, and else its top, with the box at `middle` in the middle. */
  frame(box, middle = box, leastScale = LEGIBLE_SCALE) {
    this.scale = clamp(this.scaleFor(box), leastScale, 1);
    const across = box.width * this.scale <= this.width ? box : middle;
    const left = Math.max(this.width - across.width * this.scale, 0) / 2;
    this.pin({ x: across.x, y: box.y }, { x: left, y: clamp((this.height - box.height * this.scale) / 2, 4, MARGIN) });
    this.showWidthOf(box);
  }

  /** If it has to move for the box, it also shows as much of the width of the one `around` it as it can. */
  bringIntoSight(box, around) {
    const along = (start, size, offset, room) => {
      const [low, high] = [start * this.scale + offset, (start + size) * this.scale + offset];
      return low >= 0 && high <= room ? offset : offset - low + Math.max((room - (high - low)) / 2, MARGIN);
    };
    const [x, y] = [along(box.x, box.width, this.x, this.width), along(box.y, box.height, this.y, this.height)];
    if (x === this.x && y === this.y) return;
    Object.assign(this, { x, y });
    this.showWidthOf(around);
  }

  /** Some of the `whole` always stays in sight. */
  pan(dx, dy, whole) {
    this.x = clamp(this.x + dx, 2 * MARGIN - whole.width * this.scale, this.width - 2 * MARGIN);
    this.y = clamp(this.y + dy, 2 * MARGIN - whole.height * this.scale, this.height - 2 * MARGIN);
  }

  zoom(factor, pixel, whole) {
    const point = this.toPicture(pixel);
    this.scale = clamp(this.scale * factor, LEAST_SCALE, MOST_SCALE);
    this.pin(point, pixel);
    this.pan(0, 0, whole);
  }
}

export function boundsOf(boxes) {
  const least = (valueAt) => boxes.reduce((found, box) => Math.min(found, valueAt(box)), Infinity);
  const [x, y] = [least((box) => box.x), least((box) => box.y)];
  return { x, y, width: -least((box) => x - box.x - box.width), height: -least((box) => y - box.y - box.height) };
}
