// The only way that elements are made. Strings become text nodes, so a name from a file is never markup.
import { focusedIn } from "./focus.js";

/** An element from a tag such as "div.ll-row", its properties and its children. */
export function element(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = document.createElement(name);
  if (classes.length) made.className = classes.join(" ");
  for (const [key, value] of Object.entries(properties)) {
    if (key === "style") Object.assign(made.style, value);
    else if (key === "role" || key.includes("-")) made.setAttribute(key, value);
    // A handler that gives false would cancel its event, and with that the key that was typed.
    else if (key.startsWith("on") && value) made[key] = (event) => void value(event);
    else made[key] = value;
  }
  fill(made, ...children);
  return made;
}

const nameOf = (node) =>
  node.tagName +
  (node.ariaRowIndex || node.ariaLabel || node.title || node.labels?.[0]?.textContent || node.textContent);

/** If this removes the element that has the focus, its like among the new ones gets it, or else the view. */
export function fill(parent, ...children) {
  const focused = focusedIn(parent);
  const name = focused && focused !== parent && nameOf(focused);
  parent.replaceChildren(
    ...children.flat().filter((child) => child !== null && child !== undefined && child !== false),
  );
  if (!name) return;
  const candidates = parent.querySelectorAll("[aria-rowindex], :is(button, select, input):not([tabindex='-1'])");
  const like = [...candidates].find((each) => nameOf(each) === name);
  (like ?? parent.closest(".ll-view, .ll-holder"))?.focus({ preventScroll: true });
}

export function download(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}
