// Several views in one widget, each with a stand-in for a model of its own. `holder.py` is the other end.
import { element, fill } from "./dom.js";
import { focusedIn, guardKeys } from "./focus.js";
import { connect, listenTo } from "./kernel.js";
import { banner, createTabStrip } from "./tabs.js";
import { followTheme } from "./theme.js";

/** Every view hears every reply, and knows its own by their ids. */
function modelOfView(model, number) {
  const eventOf = (name) => name.replace(/^change:/, `change:${number}:`);
  return {
    get: (name) => model.get(`${number}:${name}`),
    set: (name, value) => model.set(`${number}:${name}`, value),
    save_changes: () => model.save_changes(),
    on: (name, listener) => model.on(eventOf(name), listener),
    off: (name, listener) => model.off(eventOf(name), listener),
    send: (request, callbacks, buffers) => model.send({ ...request, toView: number }, callbacks, buffers),
  };
}

/** Tells the kernel that a change of its own has arrived, which is what makes marimo run the cells that depend on it. */
function acknowledge(model) {
  model.set("_changes_seen", model.get("_changes_seen") + 1);
  model.save_changes();
}

/** Gives the holder's element, its `kernel`, and `above`, a place for more above the banners. */
export function createHolder(model, modules, signal) {
  // The two classes keep MathJax away.
  const root = element("div.ll-holder.tex2jax_ignore.mathjax_ignore", { tabIndex: -1 });
  const [above, banners, problems] = [element("div"), element("div"), element("div")];
  const [stage, pending] = [element("div", { role: "tabpanel" }), element("div.ll-pending")];
  const kernel = connect(model, root, signal);
  const strip = createTabStrip(open);
  // A view stays in the page while its tab is closed, and so keeps its zoom and its place.
  const drawn = new Map();
  // The tab that the user has opened and the kernel has not yet. One that is built needs no kernel.
  let wanted = null;

  async function open(at) {
    const request = (wanted = { at });
    show();
    await kernel.tell({ tab: at });
    request.isOver = true;
    if (wanted === request && model.get("_layout").open === at) wanted = null;
  }

  function draw(number, module) {
    const [el, own, ended] = [element("div.ll-pane"), modelOfView(model, number), new AbortController()];
    stage.append(el);
    const remove = modules[module].render({ model: own, el });
    listenTo(own, { "change:_scene": () => acknowledge(model) }, ended.signal);
    function end() {
      ended.abort();
      remove();
      el.remove();
      drawn.delete(number);
    }
    drawn.set(number, { el, end });
  }

  function show() {
    const { titles, panes, views, open: opened, banners: said } = model.get("_layout");
    if (wanted?.at >= titles.length) wanted = null;
    const chosen = wanted?.at ?? opened;
    const [parts, focused] = [panes[chosen] ?? [], focusedIn(root)];
    for (const [number, { el, end }] of drawn) {
      el.hidden = !parts.some(({ view }) => view === number);
      if (!views.includes(number)) end();
    }
    for (const { view, module } of parts) if (module && !drawn.has(view)) draw(view, module);
    const select = (finding) => kernel.tell({ finding });
    fill(
      banners,
      said.map((each) => banner(each, select)),
    );
    strip.show(titles, chosen);
    const reasons = parts.filter(({ problem }) => problem);
    fill(
      problems,
      reasons.map(({ problem }) => banner({ text: problem, severity: "warning" })),
    );
    pending.hidden = parts.length > 0 || !titles.length;
    // A rewrite's button goes out of sight with its tab.
    if (focused && !focused.checkVisibility())
      (drawn.get(parts[0]?.view)?.el.firstChild ?? root).focus({ preventScroll: true });
  }

  function follow() {
    if (wanted?.isOver) wanted = null;
    show();
    acknowledge(model);
  }

  fill(root, above, banners, strip.box, kernel.alert, stage, problems, pending);
  show();
  listenTo(model, { "change:_layout": follow }, signal);
  signal.addEventListener("abort", () => drawn.forEach(({ end }) => end()));
  guardKeys(root, signal);
  followTheme(root, signal);
  return { root, above, kernel };
}

export function render({ model, el }, modules) {
  const finished = new AbortController();
  el.append(createHolder(model, modules, finished.signal).root);
  return () => finished.abort();
}
