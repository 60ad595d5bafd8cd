// A memory plan by itself. Its rows are buffers.
import { groupRows, largest, matcher, range } from "../../shell/js/columns.js";
import { switcher } from "../../shell/js/toolbar.js";
import { counted, exactBytes, formatBytes, formatCount } from "../../shell/js/units.js";
import { createPlans } from "./arenas.js";
import { createBreakdown, footprintElement, totalOf } from "./totals.js";

const [HEIGHT, MOST_LISTED] = [380, 6];
const SEARCHED = ["name", "label", "role", "purpose", "module", "stage", "source", "detail", "scope"];

/** `data.whole` is there if the plan has all that its program holds: the `parts` of the peak, and their `rows`. */
export function planView(data, ui) {
  const { buffers, whole } = data;
  const { size, first, last, owner } = buffers;
  const ownersOf = (rows) => [...new Set(rows.map((row) => owner[row]))];
  const lit = () => ownersOf([...ui.selected]);
  const plans = createPlans(data, ui, { alpha: ui.alphaOf, lit, rowsOf: (rows) => rows }, HEIGHT);
  const sum = (rows) => rows.reduce((total, row) => total + size[row], 0);
  const needs = data.footprint?.length ? `It needs ${data.footprint[0].title}` : null;
  const byRole = groupRows([...(whole?.rows ?? [])], (row) => buffers.purpose.at(row));
  const breakdown = whole && createBreakdown(whole.parts, ui, (role) => byRole.get(role) ?? []);
  let biggest = 1;

  function atPeak() {
    const { owners = [], peakStep } = plans.shown(0) ?? {};
    return whole ? [...whole.rows] : owners.filter((row) => first[row] <= peakStep && peakStep <= last[row]);
  }

  const listsPeak = () => ui.memory.listsPeak ?? Boolean(whole);
  const lists = switcher("List", ["At the peak", "All buffers"], (at) => list(at === 0));
  lists.choose(Number(!listsPeak()));
  function list(isOfPeak) {
    ui.memory.listsPeak = isOfPeak;
    lists.choose(Number(!isOfPeak));
    ui.refresh();
  }

  function briefly(row) {
    const what = buffers.label.at(row) === buffers.name.at(row) ? "" : buffers.module.at(row) || buffers.scope.at(row);
    return `${what || buffers.label.at(row)} ${buffers.detail.at(row)}`;
  }

  function overview() {
    const map = plans.shown(0);
    if (!map) return null;
    const live = atPeak().sort((one, other) => size[other] - size[one]);
    const rest = live.slice(MOST_LISTED);
    const unused = whole ? totalOf(whole.parts) - sum(live) : 0;
    const peak = whole ? plans.first : map;
    return {
      title: `At the peak, step ${formatCount(peak.peakStep)} ${peak.stepNames.at(peak.peakStep)}`,
      facts: [
        ["live", `${exactBytes(whole ? sum(live) : map.peak)} in ${counted(live.length, "buffer")}`],
        ...live.slice(0, MOST_LISTED).map((row) => [formatBytes(size[row]), briefly(row)]),
        [
          formatBytes(sum(rest)),
          rest.length > 0 && `in ${counted(rest.length, "more buffer")} of up to ${formatBytes(size[rest[0]])}`,
        ],
        [formatBytes(unused), unused > 0 && "reserved, and unused at this step"],
      ],
    };
  }

  /** An alias is another name for its owner's bytes, so it adds nothing. */
  function describe(rows) {
    const owners = ownersOf(rows);
    if (owners.length === 1) return plans.describe(rows.length > 1 ? owners[0] : rows[0]);
    const shared = (column) => new Set(owners.map((row) => column.at(row))).size === 1 && column.at(owners[0]);
    return {
      title: counted(owners.length, "buffer"),
      facts: [
        ["size", exactBytes(sum(owners))],
        ["module", shared(buffers.module)],
        ["stage", shared(buffers.stage)],
        ["role", shared(buffers.purpose)],
        ["source", shared(buffers.source)],
      ],
    };
  }

  function step(row, dx, dy) {
    const inOrder = (plans.shown(0)?.owners ?? []).toSorted((one, other) => first[one] - first[other]);
    return inOrder[inOrder.indexOf(row) + dx + dy];
  }

  const text = (title, column, more) => ({ title, value: (row) => column.at(row), ...more });
  const tensor = text("Tensor", buffers.detail, { width: "minmax(110px, 1fr)" });
  const told = whole
    ? [
        text("Module", buffers.module, { isPath: true, width: "minmax(100px, 1fr)" }),
        text("Role", buffers.purpose, { width: "minmax(130px, 1fr)" }),
        tensor,
      ]
    : [
        tensor,
        { title: "From", value: (row) => first[row], format: formatCount, width: "60px" },
        { title: "To", value: (row) => last[row], format: formatCount, width: "60px" },
      ];
  const columns = [
    text("Buffer", buffers.name, { fill: plans.fill }),
    ...told,
    { title: "Size", value: (row) => size[row], format: formatBytes, bar: (row) => size[row] / biggest },
  ];

  return {
    ...plans,
    count: size.length,
    tools: [...plans.tools, data.maps.length > 0 && lists.box],
    stage: [breakdown?.box, data.footprint && footprintElement(data.footprint), plans.stage].filter(Boolean),
    headline: () => [needs, plans.shown(0)?.headline].filter(Boolean).join(". "),
    refresh: () => breakdown?.refresh(plans.colouredBy() === "role"),
    matcher: (query) =>
      matcher(
        query,
        SEARCHED.map((key) => buffers[key]),
      ),
    describe,
    overview,
    step,
    // The table has to be able to show what is selected.
    selectionChanged() {
      if (listsPeak() && ui.selected.size && !atPeak().some((row) => ui.selected.has(row))) list(false);
    },
    table: {
      rows() {
        const every = whole ? range(size.length) : (plans.shown(0)?.rows ?? []);
        const rows = (listsPeak() ? atPeak() : every).filter(ui.isMatch ?? (() => true));
        biggest = largest(
          rows.map((row) => size[row]),
          1,
        );
        return rows;
      },
      caption(rows) {
        const aliases = rows.filter((row) => owner[row] !== row).length;
        const count = counted(rows.length - aliases, "buffer");
        if (listsPeak()) return `${count} live at the peak, with ${formatBytes(sum(rows))}`;
        return count + (aliases ? `, and ${counted(aliases, "other name")} for their bytes` : "");
      },
      sortBy: columns.length - 1,
      columns,
    },
  };
}
