// The file by size: categories, then groups, then regions, each largest first. A click drills down.
import { bisect, groupRows } from "../shared/columns.js";
import { drawBox } from "../shared/pen.js";
import { formatBytes, formatShare } from "../shared/units.js";
import { drawRegion, outlineSelected } from "./marks.js";

const [CAPTION, LEVEL] = [18, 36];

/** A list of nodes `{ label, rows, start, size }` for each key, every level splitting the one above. */
export function icicleLevels(rows, size, keys) {
  let parents = [{ rows, start: 0 }];
  return keys.map((keyOf) => {
    parents = parents.flatMap((parent) => {
      const sized = ([label, members]) => ({
        label,
        rows: members,
        size: members.reduce((sum, row) => sum + size[row], 0),
      });
      const nodes = [...groupRows(parent.rows, keyOf)].map(sized).sort((one, other) => other.size - one.size);
      nodes.forEach((node, at) => (node.start = at ? nodes[at - 1].start + nodes[at - 1].size : parent.start));
      return nodes;
    });
    return parents;
  });
}

export function icicle(regions, total, ui, viewport, currentLevels) {
  const nodeAt = (nodes, value) => bisect(0, nodes.length, (at) => nodes[at].start + nodes[at].size > value);
  const extent = (node) => [viewport.toNearPixel(node.start), viewport.toNearPixel(node.start + node.size)];

  function drawLevel(pen, nodes, depth) {
    const [top, isLeaf] = [CAPTION + depth * LEVEL, depth === 2];
    for (let at = nodeAt(nodes, viewport.low); at < nodes.length && nodes[at].start < viewport.high; ) {
      const node = nodes[at];
      const [left, right] = extent(node);
      pen.alpha(ui.alphaOf(node.rows.find((row) => ui.isMatch?.(row) ?? true) ?? node.rows[0]));
      const amount = `${formatBytes(node.size)} · ${formatShare(node.size, total)}`;
      if (isLeaf) drawRegion(pen, regions, node.rows[0], left, right, top, LEVEL - 1);
      else drawBox(pen, left, right, top, LEVEL - 1, regions.fill[node.rows[0]], node.label, amount);
      at = right - left < 1 ? Math.max(nodeAt(nodes, viewport.toValue(Math.floor(left) + 1)), at + 1) : at + 1;
    }
    pen.alpha(1);
    const isChosen = ({ rows }) => rows.length === ui.selected.size && rows.every((row) => ui.selected.has(row));
    for (const node of ui.selected.size ? nodes.filter(isChosen) : [])
      outlineSelected(pen, ...extent(node), top, LEVEL - 1);
  }

  const isDrilled = () => viewport.span < total;
  return {
    label: "Sizes by category",
    height: CAPTION + 3 * LEVEL,
    viewport,
    draw(pen) {
      viewport.place(0, pen.width);
      const caption = isDrilled() ? "‹ Back to the whole file" : "By size: click a category or a group to drill down";
      pen.text(caption, 0, 7, pen.width, isDrilled() ? pen.theme.accent : pen.theme.muted);
      currentLevels().forEach((nodes, depth) => drawLevel(pen, nodes, depth));
    },
    pick({ x, y }) {
      if (y < CAPTION) return isDrilled() ? { act: () => viewport.reset() } : null;
      const depth = Math.floor((y - CAPTION) / LEVEL);
      const nodes = currentLevels()[depth] ?? [];
      const node = nodes[nodeAt(nodes, viewport.toValue(x))];
      if (!node) return null;
      const drill = () => viewport.show(node.start, node.start + node.size);
      return { rows: node.rows, [depth < 2 ? "act" : "open"]: drill };
    },
  };
}
