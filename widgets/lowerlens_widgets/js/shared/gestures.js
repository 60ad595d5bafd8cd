// Pointer input, the same on every canvas. A plain wheel is left alone, so that the notebook scrolls.

const DRAG_PIXELS = 4;
const ZOOM_PER_PIXEL = 1 / 300;

/** `on` has hover, leave, click, open (a double click), drag and zoom. Points are in the canvas's CSS pixels. */
export function listen(canvas, on) {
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
