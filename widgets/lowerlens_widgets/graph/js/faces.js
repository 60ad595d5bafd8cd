// What is written on a step or a group, and how large that makes it.
import { groupRows, range } from "../../shell/js/columns.js";
import { counted, formatCount, formatTaken } from "../../shell/js/units.js";
import { isAbsent, isSummed, relativePath, stepsOf } from "./tree.js";

// Sizes are estimated, since a layout must not wait for a font. Text that is wider than that is cut to fit.
const [LETTER, INSETS, LEAST_WIDTH, MOST_WIDTH, MOST_FOR_CHIPS] = [7, 18, 130, 400, 340];
export const [LINE, CHIP_INSETS] = [15, 12];
const MOST_CHIPS = 3;

const widthOfChips = (chips, measure) => chips.reduce((sum, chip) => sum + measure(chip) + CHIP_INSETS, 0);

/** As many weights as fit whole, and the count of the others. */
export function chipsFor(weights, room, measure) {
  const withCount = (shown) => [
    ...weights.slice(0, shown),
    ...(shown < weights.length ? [`+${weights.length - shown}`] : []),
  ];
  for (let shown = weights.length > MOST_CHIPS ? MOST_CHIPS - 1 : weights.length; shown > 0; shown--)
    if (widthOfChips(withCount(shown), measure) <= room) return withCount(shown);
  return weights.length ? [counted(weights.length, "weight")] : [];
}

/** Digits, capitals and signs are wider than other letters. */
const estimate = (text) => text.length * LETTER + 1.6 * text.replaceAll(/[a-ln-vx-z .,_[\]]/g, "").length;

/** `aten::add.out` is `add`. The details have it whole. */
const shortName = (name) =>
  name
    .replace(/^(?:aten|gpu|\w+_ops|quantized_decomposed)::(\w+)(?:\.\w*out\w*)?$/, "$1")
    .replace(/^(?:aten|executorch_prim)::/, "");
const shortShape = (text) => text.replaceAll(/(\d), (?=\d)/g, "$1×").replaceAll(/\bfloat(?=\d)/g, "f");

export function createFaces({ steps, separator, changes, extras, amounts }, totals) {
  const nameOf = (item) =>
    item.step >= 0 ? shortName(steps.name.at(item.step)) : relativePath(item.path, item.parent?.scope, separator);
  const titleOf = (item) =>
    nameOf(item) + (item.copies ? ` ×${formatCount(item.copies)}` : "") + (totals.isPart(item) ? " (part)" : "");

  const changesAt = groupRows(range(changes.step.length), (row) => changes.step[row]);

  const absentIn = (item) => item.children?.flatMap(absentIn) ?? (isAbsent(item.kind) ? [item.extra] : []);

  function changesIn(group, own) {
    if (!changes.step.length) return "";
    const counts = new Map();
    const add = (change, count) => counts.set(change, (counts.get(change) ?? 0) + count);
    for (const step of own) for (const row of changesAt.get(step) ?? []) add(changes.change.at(row), 1);
    for (const row of absentIn(group)) add(extras.kind.at(row), extras.ops[row]);
    return [...counts].map(([change, count]) => `${formatCount(count)} ${change}`).join(", ");
  }

  function faceOf(item) {
    if (item.kind) {
      const [title, note] = [shortName(extras.title.at(item.extra)), shortShape(extras.note.at(item.extra))];
      return { title, note, weights: [], time: formatTaken(extras.duration_ns[item.extra]) };
    }
    const title = titleOf(item);
    if (isSummed(item)) {
      const own = stepsOf(item);
      const outside = own.filter((step) => steps.isOutside[step]).length;
      const remark = changesIn(item, own) || (outside && `${formatCount(outside)} not delegated`);
      const note = counted(own.length, "step") + (remark ? `, ${remark}` : "");
      return { title: `▸ ${title}`, note, weights: [], isOutside: false };
    }
    const { step } = item;
    const module = steps.module.at(step) && relativePath(steps.module.at(step), item.parent.scope, separator);
    // A scalar is no weight to speak of, and is left to the details.
    const weights = shortShape(steps.weights.at(step))
      .split("\n")
      .filter((each) => each && !each.endsWith("[]"));
    const isOutside = Boolean(steps.isOutside[step]);
    return {
      title: (item.isFusion ? "▸ " : "") + (module && module !== title ? `${title} · ${module}` : title),
      note: shortShape(steps.detail.at(step)),
      weights,
      isOutside,
    };
  }

  const amountText = (item, name) => totals.amountOf(item, name)[isSummed(item) ? "onGroup" : "onStep"];

  /** A box has room for any of its amounts, so that another colouring moves nothing. */
  function sizeOf(item) {
    item.face ??= faceOf(item);
    const { title, note, weights, time } = item.face;
    const texts = item.kind ? [time] : Object.keys(amounts).map((name) => amountText(item, name));
    const wanted = Math.max(
      estimate(title) + Math.max(0, ...texts.map(estimate)) + LETTER,
      note.length * (LETTER + 0.7),
      widthOfChips(chipsFor(weights, MOST_FOR_CHIPS, estimate), estimate),
    );
    const lines = 1 + Boolean(note) + 1.2 * Boolean(weights.length) + 0.6 * isSummed(item);
    const width =
      2 * Math.round(Math.min(Math.max(wanted + INSETS, item.kind ? LEAST_WIDTH / 2 : LEAST_WIDTH), MOST_WIDTH) / 2);
    return { width, height: Math.round(lines * LINE + 7) };
  }
  const titleWidth = (group) => Math.min((titleOf(group).length + 2) * LETTER + INSETS + 8, MOST_WIDTH);
  return { titleOf, sizeOf, titleWidth, amountText };
}
