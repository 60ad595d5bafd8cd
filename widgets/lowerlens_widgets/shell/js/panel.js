// A canvas that follows its cell's width, and the pointer and keyboard input that is the same in every view.
import { element } from "./dom.js";
import { Pen } from "./pen.js";

// Pointer input, the same on every canvas. A plain wheel is left alone, so that the notebook scrolls.

const DRAG_PIXELS = 4;
const ZOOM_PER_PIXEL = 1 / 300;

/** `on` has hover, leave, click, open (a double click), drag and zoom. Points are in the canvas's CSS pixels. */
function listen(canvas, on) {
  const pointers = new Map();
  let press = null;
  const pointOf = (event) => {
    const { left, top } = canvas.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top, shift: event.shiftKey };
  };
  const pinch = (before, after, other) => {
    const distance = (point) => Math.max(Math.hypot(point.x - other.x, point.y - other.y), 1);
    on.zoom(distance(after) / distance(before), other);
  };

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, pointOf(event));
    press = { ...pointOf(event), moved: pointers.size > 1 };
  });
  canvas.addEventListener("pointermove", (event) => {
    const [before, point] = [pointers.get(event.pointerId), pointOf(event)];
    if (!before) return on.hover(point, event);
    press.moved ||= Math.hypot(point.x - press.x, point.y - press.y) > DRAG_PIXELS;
    if (!press.moved) return;
    pointers.set(event.pointerId, point);
    on.leave();
    if (pointers.size > 1)
      pinch(
        before,
        point,
        [...pointers.values()].find((other) => other !== point),
      );
    else on.drag({ ...point, dx: point.x - before.x, dy: point.y - before.y }, press);
  });
  canvas.addEventListener("pointerup", (event) => {
    if (pointers.delete(event.pointerId) && !press.moved) on.click(pointOf(event));
  });
  canvas.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("pointerleave", on.leave);
  canvas.addEventListener("dblclick", (event) => on.open(pointOf(event)));
  const wheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const pixels = (event.deltaY || event.deltaX) * (event.deltaMode ? 30 : 1);
    on.leave();
    on.zoom(Math.exp(-Math.min(Math.max(pixels, -200), 200) * ZOOM_PER_PIXEL), pointOf(event));
  };
  canvas.addEventListener("wheel", wheel, { passive: false });
}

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
