// How the tabs of a page share their selection. `linking.py` does the same where there is a kernel.
import { decodeScene, hasMethodOf, placesOf, rowsAt, rowsWhere } from "./columns.js";

const sceneOf = (model) => decodeScene(model.get("_scene"));
// A timeline's links are those of its sites, which its spans share.
const heldSpans = ({ links, data }) => links.areSites && data.held.spans;

/** What one column has in the rows where another has one of the values. Without columns, the values themselves. */
function through(columns, from, to, values) {
  const wanted = new Set(values);
  return columns ? [...columns[to].filter((_, at) => wanted.has(columns[from][at]))] : values;
}

/** Where a view's selection is: its `places`, whether it `namesOperations`, and if so perhaps their `part`. */
function targetOf(model) {
  const [scene, selection] = [sceneOf(model), model.get("selection")];
  const links = selection.items ? scene.itemLinks : scene.links;
  if (!links) return null;
  const rows = selection.items ?? through(heldSpans(scene), "row", "site", selection);
  const chosen = new Set(rows);
  const uses = links.part ? rowsWhere(links.row.length, (at) => chosen.has(links.row[at])) : [];
  const parts = [...new Set(uses.map((at) => links.part.at(at)))];
  return { places: placesOf(links, rows), namesOperations: Boolean(links.part), part: parts.length === 1 && parts[0] };
}

/** A view of one part turns to the target's, or else to its method if it has none of its places. */
function turn(model, { places, part }) {
  const { labels = [], chosen } = model.workingControl("part") ?? {};
  let wanted = labels.indexOf(part);
  if (wanted < 0 && !hasMethodOf(sceneOf(model).links, places)) wanted = labels.findIndex((each) => places.has(each));
  if (wanted >= 0 && wanted !== chosen) model.choose(wanted);
}

function inPhase({ phases, held: { spans, runs } }, rows, name) {
  const phase = phases.findIndex((each) => name && each.name.at(0) === name);
  const wanted = new Set(rows);
  return phase < 0 ? rows : [...spans.row.filter((row, at) => wanted.has(row) && runs.phase[spans.run[at]] === phase)];
}

function selectionAt(scene, { places, namesOperations, part }) {
  const { links, itemLinks, data } = scene;
  if (namesOperations && itemLinks) {
    const items = rowsAt(itemLinks, places);
    const rows = [...new Set(through(itemLinks, "row", "holder", items))].filter((row) => row >= 0);
    return items.length ? { rows, items } : [];
  }
  const rows = through(heldSpans(scene), "site", "row", rowsAt(links, places));
  return links.areSites ? inPhase(data, rows, part) : rows;
}

export function linkModels(models) {
  let target = null;
  const select = (model) => model.set("selection", selectionAt(sceneOf(model), target));

  function spreadFrom(from) {
    const found = targetOf(from);
    if (!found) return;
    target = found;
    for (const model of models.filter((other) => other !== from && sceneOf(other).links)) {
      turn(model, target);
      select(model);
    }
  }

  /** All tabs show one mode. After any other control, a view finds the selected operations again. */
  function followControl(from, { control, chosen }) {
    if (control === "mode") {
      target = null;
      for (const model of models) if (model !== from && model.workingControl("mode")) model.choose(chosen);
    } else if (target?.namesOperations && sceneOf(from).links) select(from);
  }

  for (const model of models) {
    model.on("saved", () => spreadFrom(model));
    model.on("chosen", (request) => followControl(model, request));
  }
}
