import { element } from "./dom.js";
import { listen } from "./gestures.js";
import { Pen } from "./pen.js";

/**
 * A canvas that is sharp on HiDPI and follows its container's width.
 *
 * `picture` has `label`, `height` and `draw(pen)`, and may have `pick(point)`, `drag(point, press)` and
 * `zoom(factor, point)`; with a `viewport` the last two move that. `pick` gives what is under a point:
 * `{ rows, describe(), act(), open() }`, all optional, or null.
 */
export function createPanel(ui, picture) {
  const canvas = element("canvas.ll-canvas", { role: "img", "aria-label": picture.label });
  const pen = new Pen(canvas.getContext("2d"));
  const redrawing =
    (act) =>
    (...given) => {
      act(...given);
      ui.redraw();
    };
  listen(canvas, {
    hover(point, event) {
      const hit = picture.pick?.(point);
      canvas.style.cursor = hit ? "pointer" : "grab";
      ui.tooltip.show(hit && (hit.describe?.() ?? ui.describe(hit.rows)), event);
    },
    leave: () => ui.tooltip.show(null),
    click: redrawing((point) => {
      const hit = picture.pick?.(point);
      hit?.act?.();
      if (picture.pick && (!hit || hit.rows)) ui.select(hit?.rows ?? []);
    }),
    open: redrawing((point) => picture.pick?.(point)?.open?.()),
    drag: redrawing(picture.drag ?? ((point) => picture.viewport?.pan(point.dx))),
    zoom: redrawing(picture.zoom ?? ((factor, point) => picture.viewport?.zoom(factor, point.x))),
  });

  function draw(theme) {
    const [width, height, ratio] = [canvas.clientWidth, picture.height, window.devicePixelRatio];
    canvas.style.height = `${height}px`;
    if (!width || !height) return;
    const size = { width: Math.round(width * ratio), height: Math.round(height * ratio) };
    if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
    pen.context.setTransform(size.width / width, 0, 0, size.height / height, 0, 0);
    pen.context.clearRect(0, 0, width, height);
    pen.begin(theme, width, height);
    pen.alpha(1);
    picture.draw(pen);
  }
  return { canvas, draw };
}
