// An exported page: the same views, with a stand-in for the model that a kernel would keep.
import { carriedRows, decodeScene } from "./columns.js";
import { element } from "./dom.js";
import { linkModels } from "./linking.js";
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
    linkModels(models);
    const select = (row) => {
      const findings = models[titles.indexOf("Findings")];
      findings.set("selection", [row]);
      findings.save_changes();
    };
    const errors = banners.map((each) => banner(each, select));
    const section = element("section.ll-holder", {}, errors, strip.box, panes);
    parent.append(section);
    followTheme(section);
    open(0);
  }
}
