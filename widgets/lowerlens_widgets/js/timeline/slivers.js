/** Spans a pixel or so wide, gathered in one row of an image that is then stretched. A rectangle each is far slower. */
export function createSlivers() {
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
