// An exported page: the same views, with a stand-in for the model that a kernel would keep.
import { carriedRows, decodeScene, hasMethodOf, placesOf, rowsAt } from "./columns.js";
import { element } from "./dom.js";
import { banner, createTabStrip } from "./tabs.js";
import { followTheme } from "./theme.js";

function unpack({ spec, blob }) {
  const text = atob(blob);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return { spec, blob: new DataView(bytes.buffer) };
}

/** `scenes` has one for each choice of the view's control, if it has one that works without a kernel. */
function standInModel({ scenes, chosen }) {
  const state = { _scene: unpack(scenes[chosen]), selection: [] };
  const events = new EventTarget();
  const tell = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));
  const model = {
    get: (name) => state[name],
    set(name, value) {
      state[name] = value;
      tell(`change:${name}`);
    },
    save_changes: () => tell("saved"),
    on: (event, listener) => events.addEventListener(event, ({ detail }) => listener(detail)),
    workingControl: (name) => decodeScene(state._scene).controls.find((each) => each.name === name && each.isLive),
    choose(at) {
      const scene = unpack(scenes[at]);
      const [old, next] = [state._scene, scene].map((each) => decodeScene(each).rowKeys);
      state.selection = carriedRows(old, state.selection.rows ?? state.selection, next);
      model.set("_scene", scene);
    },
    send(request) {
      model.choose(request.chosen);
      tell("msg:custom", { id: request.id, reply: {} });
      tell("chosen", request);
    },
  };
  return model;
}

/** All tabs show one mode. */
function passMode(from, models, { control, chosen }) {
  for (const model of control === "mode" ? models : [])
    if (model !== from && model.workingControl("mode")) model.choose(chosen);
}

/** What one column has in the rows where another has one of the values. Without columns, the values themselves. */
function through(columns, from, to, values) {
  const wanted = new Set(values);
  return columns ? [...columns[to].filter((_, at) => wanted.has(columns[from][at]))] : values;
}

/** As for widgets: rows of different views belong together where they share a place. */
function passSelection(from, models) {
  const linksOf = (model) => decodeScene(model.get("_scene")).links;
  if (!linksOf(from)) return;
  // A timeline's links are those of its sites, which its spans share.
  const spansOf = (model) => linksOf(model).areSites && decodeScene(model.get("_scene")).data.held.spans;
  const places = placesOf(linksOf(from), through(spansOf(from), "row", "site", from.get("selection")));
  for (const model of models.filter((other) => other !== from && linksOf(other))) {
    const parts = model.workingControl("part")?.labels ?? [];
    const theirs = parts.findIndex((part) => places.has(part));
    // A view of one method turns to theirs, if it has none of them.
    if (theirs >= 0 && !hasMethodOf(linksOf(model), places)) model.choose(theirs);
    model.set("selection", through(spansOf(model), "site", "row", rowsAt(linksOf(model), places)));
  }
}

/** `files` has the tabs and the banners of each file; `modules` has each view's module by its path. */
export function showPage(parent, files, modules) {
  for (const { tabs, banners } of files) {
    const models = tabs.map(standInModel);
    const panes = tabs.map(() => element("div.ll-pane", { role: "tabpanel" }));
    const titles = tabs.map(({ title }) => title);
    const open = (chosen) => {
      strip.show(titles, chosen);
      panes.forEach((pane, at) => (pane.hidden = at !== chosen));
      if (!panes[chosen].firstChild) modules[tabs[chosen].module].render({ model: models[chosen], el: panes[chosen] });
    };
    const strip = createTabStrip(open);
    for (const model of models) {
      model.on("saved", () => passSelection(model, models));
      model.on("chosen", (request) => passMode(model, models, request));
    }
    const section = element("section.ll-holder", {}, banners.map(banner), strip.box, panes);
    parent.append(section);
    followTheme(section);
    open(0);
  }
}
