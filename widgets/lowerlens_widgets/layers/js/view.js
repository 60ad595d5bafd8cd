// The layers view: time, bytes and FLOPs in the modules of the user's own model.
import { range } from "../../shell/js/columns.js";
import { element, fill } from "../../shell/js/dom.js";
import { renderer } from "../../shell/js/shell.js";
import { labelled, legendEntry, switcher, toggle } from "../../shell/js/toolbar.js";
import { counted } from "../../shell/js/units.js";
import { describeModules, describeNode, describeOperations } from "./details.js";
import { createItems } from "./items.js";
import { ceilingInputs, roofline } from "./roofline.js";
import { createState, ROOT } from "./state.js";
import { icicle, treeTable } from "./tree_panes.js";

// The findings and the odd layers. One selects the operations that it is about, or else its modules.

const FIRST_SHOWN = 3;

function remarkList({ kind, message, rows, operations }, ui, state) {
  const hidden = rows.length > FIRST_SHOWN + 1 ? rows.length - FIRST_SHOWN : 0;
  const remark = (at) => {
    const { length } = operations[at];
    const onclick = () => (length ? state.selectOperations([...operations[at]]) : ui.select(rows[at]));
    const title = length ? `Select its ${counted(length, "operation")}` : "Select its modules";
    const leads = length > 0 || rows[at].length > 0;
    return element(
      leads ? "button.ll-remark" : "div.ll-remark",
      { hidden: at >= rows.length - hidden, ...(leads && { onclick, title }) },
      element(`b.ll-is-${kind.at(at)}`, {}, kind.at(at) === "odd" ? "◆ odd" : kind.at(at)),
      element("span", {}, message.at(at)),
    );
  };
  const remarks = range(rows.length).map(remark);
  const showAll = () => {
    for (const each of remarks) each.hidden = false;
    remarks[FIRST_SHOWN].focus();
    more.remove();
  };
  const more = element("button.ll-remark.ll-more", { onclick: showAll }, element("span"), `Show ${hidden} more`);
  const isChosen = (own) => own.length === state.only?.size && own.every((row) => state.only.has(row));
  return {
    box: rows.length > 0 && element("div.ll-remarks", {}, remarks, hidden > 0 && more),
    refresh: () => remarks.forEach((each, at) => each.classList.toggle("ll-chosen", isChosen(operations[at]))),
  };
}

// The inputs above the roofline.
const CEILING_HEIGHT = 22;

export const render = renderer((data, ui) => {
  const { measures, legend } = data;
  const { memory } = ui;
  memory.ceiling ??= data.roofline.ceiling;
  const state = createState(data, ui);
  const items = createItems(data, ui, state, memory.ceiling);
  const table = treeTable(data, ui, state, (node) => boxes.zoomTo(node));
  const describe = (node) => describeNode(data, ui, state, node);
  const hasDots = data.roofline.operation.length > 0;
  const [boxes, dots] = [
    icicle(data, ui, state, table.height, describe),
    roofline(data, state, memory.ceiling, table.height - CEILING_HEIGHT, items),
  ];
  const pictures = [ui.panel(boxes), hasDots ? ui.panel(dots) : element("div.ll-absent", {}, data.roofline.note)];
  const [colours, note] = [element("div.ll-legend"), element("div.ll-footnote")];

  const measureSwitch = switcher(
    "Measure",
    measures.map(({ name }) => name),
    (at) => {
      state.setMeasure(at);
      memory.measure = state.key;
      items.followMeasure();
      ui.refresh();
    },
  );
  const stageSwitch = switcher(
    "Stage",
    state.stages.map(({ name }) => name),
    (at) => {
      state.setStage(at);
      ui.refresh();
      table.showFocus();
    },
  );
  const stageTool = labelled("Stage", stageSwitch.box);
  const remarks = remarkList(data.remarks, ui, state);
  const pictureSwitch = switcher("Picture", ["Icicle", "Roofline"], (at) => {
    memory.isRoofline = at === 1;
    ui.refresh();
  });
  const folding = toggle("Fold equal layers", true, state.setFolding);
  const ceilings = labelled(
    "Ceiling",
    ...ceilingInputs(memory.ceiling, () => {
      dots.fit();
      ui.refresh();
    }),
  );
  measureSwitch.choose(state.measure);
  pictureSwitch.choose(Number(Boolean(memory.isRoofline)));
  items.followMeasure();

  const chosen = () => (state.item ? items.describe(state.item) : state.only && describeOperations(data, state));
  return {
    count: data.modules.node.length,
    tools: [
      measures.length > 1 && measureSwitch.box,
      data.stages.length > 0 && stageTool,
      state.folds.length > 0 && folding,
      element("span.ll-far", {}, pictureSwitch.box),
    ],
    stage: [
      element("div.ll-layers", {}, table.box, element("div", {}, ceilings, pictures)),
      colours,
      note,
      remarks.box,
    ],
    keys: [
      ["Right, Left", "open and close a module"],
      ["Click ×30", "unfold the layers"],
    ],
    headline: () => state.stage.headlines.at(state.measure),
    refresh() {
      table.refresh();
      remarks.refresh();
      stageSwitch.choose(state.chosenStage);
      stageTool.hidden = state.key === "weight_bytes";
      pictures.forEach((picture, at) => (picture.hidden = at !== Number(Boolean(memory.isRoofline))));
      ceilings.hidden = !(memory.isRoofline && hasDots);
      fill(note, ceilings.hidden ? data.notes.at(state.measure) : `Roofline of ${data.roofline.note}`);
      const entry = (index, at) => legendEntry(ui.theme, { label: legend.label.at(at), fill: index });
      fill(colours, !ceilings.hidden && legend.fill.map(entry));
      folding.firstChild.checked = state.isFolding;
    },
    matcher: items.matcher,
    describe: (rows) => chosen() || (state.focus === null ? describeModules(data, state, rows) : describe(state.focus)),
    overview: () => chosen() || describe(state.focus ?? ROOT),
    selectionChanged() {
      state.followSelection();
      items.followSelection();
      ui.refresh();
      table.showFocus();
      if (state.focus !== null) boxes.reveal(state.focus);
    },
    step: (_, dx, dy) => void state.step(dx, dy),
    zoom: (factor) => (memory.isRoofline ? dots : boxes).zoom(factor),
    reset() {
      state.reset();
      if (hasDots) dots.fit();
    },
    table: items.table,
  };
});
