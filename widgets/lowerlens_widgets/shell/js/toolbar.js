// The toolbar and the legend: their parts, the tools that every view has, and those that ask Python for something.
import { element, fill } from "./dom.js";
import { formatBytes } from "./units.js";

// The parts of a toolbar and of a legend.

export const button = (text, title, onclick) =>
  element("button.ll-button", { title, "aria-label": title, onclick }, text);

export const labelled = (label, ...tools) => element("span.ll-tool", {}, element("span", {}, label), ...tools);

/** `changed` gets the position of the chosen label. */
export function menu(label, labels, chosen, changed) {
  const options = labels.map((text, at) => element("option", { selected: at === chosen }, text));
  const select = element("select", { "aria-label": label, onchange: () => changed(select.selectedIndex) }, options);
  return element("label.ll-tool", {}, element("span", {}, label), select);
}

export function toggle(label, checked, changed) {
  const input = element("input", { type: "checkbox", checked, onchange: () => changed(input.checked) });
  return element("label.ll-tool", {}, input, label);
}

/** Buttons of which one is down. `choose(at)` puts another down without calling `changed`. */
export function switcher(label, labels, changed) {
  const choose = (chosen) => buttons.forEach((each, at) => each.setAttribute("aria-pressed", at === chosen));
  const press = (at) => {
    choose(at);
    changed(at);
  };
  const buttons = labels.map((text, at) => element("button.ll-button", { onclick: () => press(at) }, text));
  choose(0);
  return { box: element("span.ll-group", { role: "group", "aria-label": label }, buttons), choose };
}

export const stepper = (noun, step) =>
  element(
    "span.ll-group",
    {},
    button("‹", `Previous ${noun}`, () => step(-1)),
    button("›", `Next ${noun}`, () => step(1)),
  );

/** A call that would not run as it stands is shown, but not given a button to copy it. */
export function callRow(code, runs) {
  const text = element("code", {}, code);
  if (!runs)
    return element("div.ll-call", {}, text, element("span.ll-muted", {}, "put your own variable in this call"));
  const copy = button("Copy", "Copy this call", () => {
    getSelection().selectAllChildren(text);
    // Without the clipboard, as on plain http, the text is left selected for Ctrl+C.
    navigator.clipboard?.writeText(code).then(
      () => (copy.textContent = "Copied"),
      () => {},
    );
  });
  return element("div.ll-call", {}, text, copy);
}

/** An entry is `{ label, fill }` with a palette index, or `{ label, mark }` with a class of the style sheet. */
export function legendEntry(theme, { label, fill, mark }) {
  const swatch = element(
    mark ? `i.ll-swatch.ll-${mark}` : "i.ll-swatch",
    mark ? {} : { style: { background: theme.fill(fill) } },
  );
  return element("span", { title: label }, swatch, label);
}

// The tools that every view has: search, zoom, reset and the list of keys.

const ZOOM_STEP = 1.6;
const KEYS = [
  ["Click", "select"],
  ["Double-click", "zoom to it"],
  ["Drag", "pan"],
  ["Ctrl+wheel, pinch, + −", "zoom"],
  ["/", "search; Enter goes to the next match"],
  ["Arrow keys", "step"],
  ["Esc", "reset"],
];

/** `on` has search(query), nextMatch(by), zoom(factor), step(dx, dy) and reset(). */
export function createToolbar(on, view, query = "") {
  const input = element("input.ll-search", {
    type: "search",
    value: query,
    placeholder: "Search  /",
    "aria-label": "Search",
  });
  input.addEventListener("input", () => on.search(input.value));
  const found = element("span.ll-found");
  const keys = [...KEYS, ...(view.keys ?? [])].flatMap(([key, use]) => [
    element("dt", {}, key),
    element("dd", {}, use),
  ]);
  const help = element("dl.ll-help", { hidden: true }, keys);
  const reset = () => {
    input.value = "";
    help.hidden = true;
    on.reset();
  };
  const zooms = view.zoom && [
    button("−", "Zoom out", () => on.zoom(1 / ZOOM_STEP)),
    button("+", "Zoom in", () => on.zoom(ZOOM_STEP)),
  ];
  const buttons = [zooms, button("Reset", "Reset", reset), button("?", "Keys", () => (help.hidden = !help.hidden))];
  const anywhere = {
    "/": () => input.focus(),
    "+": () => on.zoom(ZOOM_STEP),
    "=": () => on.zoom(ZOOM_STEP),
    "-": () => on.zoom(1 / ZOOM_STEP),
    ArrowLeft: () => on.step(-1, 0),
    ArrowRight: () => on.step(1, 0),
    ArrowUp: () => on.step(0, -1),
    ArrowDown: () => on.step(0, 1),
  };

  function keydown(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    let act = event.target.matches("select, input:not([type=checkbox])") ? null : anywhere[event.key];
    if (event.key === "Escape") act = reset;
    if (event.key === "Enter" && event.target === input) act = () => on.nextMatch(event.shiftKey ? -1 : 1);
    if (!act) return;
    event.preventDefault();
    event.stopPropagation();
    act();
  }
  const box = element("span.ll-common", {}, found, input, element("span.ll-group", {}, ...buttons), help);
  return { box, found, keydown };
}

// The parts of a view that ask Python for something: controls, rewrites and saving.

/** A control whose choice is made in Python. Without a kernel it shows what was chosen. */
export function kernelControl({ name, label, labels, chosen, steps, isLive }, ask) {
  // A second press before the kernel has answered goes on from the first.
  let asked = chosen;
  const choose = (at) => ask({ control: name, chosen: (asked = at) });
  const isSwitch = labels.join() === "off,on";
  const parts = [
    isSwitch ? toggle(label, chosen === 1, (on) => choose(Number(on))) : menu(label, labels, chosen, choose),
  ];
  if (steps) parts.push(stepper(label.toLowerCase(), (by) => choose((asked + by + labels.length) % labels.length)));
  const title = isLive ? "" : "Changing this needs a running kernel";
  return element("fieldset.ll-control", { disabled: !isLive, title }, parts);
}

/** A bar for the memory after each of a control's choices, coloured where that choice changed it. */
export function memoryStrip({ name, labels, chosen, memory, isLive }, ask) {
  if (!memory?.some(([, after]) => after !== null)) return null;
  const most = Math.max(1, ...memory.map(([, after]) => after));
  const bar = ([before, after], at) => {
    const change = before === null || after === null ? 0 : after - before;
    const sizes = [change ? before : null, after].map((size) => (size === null ? "" : formatBytes(size)));
    const title = `${labels[at]}: ${sizes.filter(Boolean).join(" → ") || "unknown"}`;
    const onclick = () => ask({ control: name, chosen: at });
    return element(
      `button${change > 0 ? ".ll-grew" : change < 0 ? ".ll-shrank" : ""}`,
      { title, "aria-label": title, "aria-pressed": at === chosen, disabled: !isLive, onclick },
      element("span", {}, (change > 0 ? "▲ " : change < 0 ? "▼ " : "") + (sizes[1] || "?")),
      element("i", { style: { height: `${(26 * after) / most}px` } }),
      element("span", {}, labels[at]),
    );
  };
  return [
    element(
      "div.ll-muted",
      {},
      "Memory after each pass: the size of the arenas or, before they are planned, the peak of live bytes",
    ),
    element("div.ll-strip", { role: "group", "aria-label": "Memory after each" }, memory.map(bar)),
  ];
}

export function rewriteButtons(rewrites, ask) {
  const run = ({ name, label }) =>
    element("button.ll-button", { title: `Run ${name}`, onclick: () => ask({ rewrite: name }) }, label);
  return rewrites.length > 0 && labelled("Rewrite", element("span.ll-group", {}, rewrites.map(run)));
}

/** `memory` keeps what was typed while the controls change. */
export function saveRow(suggested, memory, ask) {
  const path = element("input.ll-entry", {
    value: memory.savePath ?? suggested,
    "aria-label": "File to save",
    oninput: () => (memory.savePath = path.value),
    onkeydown: (event) => event.key === "Enter" && save(),
  });
  const [overwrite, outcome] = [toggle("overwrite", false, () => {}), element("span.ll-muted", { role: "status" })];
  async function save() {
    fill(outcome);
    const reply = await ask({ save: path.value, overwrite: overwrite.firstChild.checked });
    overwrite.firstChild.checked = false;
    fill(outcome, reply?.said);
  }
  return element(
    "div.ll-toolbar",
    {},
    labelled("Result", path, button("Save", "Save the result", save)),
    overwrite,
    outcome,
  );
}
