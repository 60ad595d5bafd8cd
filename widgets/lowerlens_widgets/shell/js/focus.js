// Who has the keyboard: a view keeps the focus and the keys that are typed in it, whatever its host.

/** The element in `parent` that has the focus, or null. In a shadow root, `document` knows only the root's host. */
export function focusedIn(parent) {
  const focused = parent.getRootNode().activeElement;
  return focused && parent.contains(focused) ? focused : null;
}

/** After a click on what cannot take the focus, or on a button that then goes or is disabled, `root` has it. */
export function keepFocus(root, signal) {
  function take() {
    const focused = focusedIn(root);
    if (!focused || focused.disabled || !focused.checkVisibility()) root.focus({ preventScroll: true });
  }
  root.addEventListener("click", take, { signal });
}

const SUPPRESS = "data-lm-suppress-shortcuts";
const isSave = (event) => (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "s";

/**
 * Keeps keys from the notebook, where `x` would cut the cell. Only saving gets through.
 *
 * JupyterLab looks for a shortcut from the event's target upward, as far as the first element with this attribute.
 * Its selectors match whatever has the focus, so the target itself needs it; and saving needs a free way to the body.
 */
export function guardKeys(root, signal) {
  const guard = (event) => {
    if (!root.contains(event.target)) return;
    for (const each of [root, ...root.querySelectorAll(`[${SUPPRESS}]`)]) each.removeAttribute(SUPPRESS);
    if (!isSave(event)) event.target.setAttribute(SUPPRESS, "true");
  };
  // The window hears of a key before the document does, where JupyterLab listens.
  window.addEventListener("keydown", guard, { capture: true, signal });
  // marimo hears of a key when it bubbles up to the cell.
  root.addEventListener("keydown", (event) => isSave(event) || event.stopPropagation(), { signal });
  // JupyterLab would take the focus for the cell, and the keys with it.
  root.addEventListener("mousedown", (event) => event.stopPropagation(), { signal });
}
