// The strip of tabs and the banners above it, in a notebook and on a page.
import { element, fill } from "./dom.js";

/** `show(titles, chosen)` draws it, and `choose(at)` is called when the user opens a tab. One tab alone has no strip. */
export function createTabStrip(choose) {
  const box = element("nav.ll-tabs", { role: "tablist", "aria-label": "Views" });

  function keydown(event, at) {
    const count = box.children.length;
    const to = { ArrowLeft: at + count - 1, ArrowRight: at + 1, Home: 0, End: count - 1 }[event.key];
    if (to === undefined || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    // An arrow only moves the focus, since a tab can take seconds to build.
    box.children[to % count].focus();
  }

  const tab = (title, at) =>
    element("button", { role: "tab", onclick: () => choose(at), onkeydown: (event) => keydown(event, at) }, title);

  function show(titles, chosen) {
    box.hidden = titles.length < 2;
    if (titles.join() !== [...box.children].map((each) => each.textContent).join()) fill(box, titles.map(tab));
    for (const [at, each] of [...box.children].entries())
      Object.assign(each, { ariaSelected: at === chosen, tabIndex: at === chosen ? 0 : -1 });
  }
  return { box, show };
}

/** One that is about operations has the row of its `finding`, which a click gives to `select`. */
export function banner({ text, severity, finding = null }, select = null) {
  const leads = finding !== null && { title: "Select its operations", onclick: () => select(finding) };
  const lead = severity === "error" && element("b", {}, "Error: ");
  return element(`${leads ? "button" : "div"}.ll-banner.ll-of-${severity}`, leads || {}, lead, text);
}
