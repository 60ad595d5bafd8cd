// Generated code beside the graph. A step and its lines select each other.
import { element } from "../shared/dom.js";
import { createList, ROW_HEIGHT } from "../shared/list.js";

export function createCodePane({ text, step }, ui, height) {
  const line = (at) =>
    element(
      ui.selected.has(step[at]) ? "div.ll-row.ll-chosen" : "div.ll-row",
      { onclick: () => ui.select(step[at] >= 0 ? [step[at]] : [], true) },
      element("span", {}, text.at(at)),
    );
  const list = createList(line, Math.floor(height / ROW_HEIGHT));
  list.box.classList.add("ll-listing", "ll-code");
  list.update(text.length);

  function showSelection() {
    list.update();
    // A step has lines in several functions; those nearest to what is in sight are meant.
    const here = list.box.scrollTop / ROW_HEIGHT;
    const lines = [...step.keys()].filter((at) => ui.selected.has(step[at]));
    if (lines.length)
      list.scrollTo(lines.reduce((best, at) => (Math.abs(at - here) < Math.abs(best - here) ? at : best)));
  }
  return { box: list.box, showSelection };
}
