// Where boxes and edges lie. `analysis/graph_layout.py` chooses every x; rows become y here, so that a box can collapse.

export const [ROW, BOX] = [34, 24];
const [CORNER, PORT] = [6, 4];

/** The rows that are left when the contents of the `collapsed` ones are taken out, and each row's place among them. */
export function visibleRows(ends, isCollapsed) {
  const rows = [];
  const place = new Int32Array(ends.length).fill(-1);
  for (let row = 0; row < ends.length; row = isCollapsed(row) ? ends[row] : row + 1) place[row] = rows.push(row) - 1;
  return { rows, place };
}

/**
 * The corners of an edge whose vertical run is at `x`, between boxes `{ left, right, y }`.
 * A row holds one box, so a horizontal run in the row of either end meets no other.
 */
export function edgePoints(source, target, x) {
  const isUnder = ({ left, right }) => x > left && x < right;
  const side = ({ left, right }) => (x < left ? left : right);
  const leaving = isUnder(source)
    ? [[x, source.y + BOX / 2]]
    : [
        [side(source), source.y + PORT],
        [x, source.y + PORT],
      ];
  const arriving = isUnder(target)
    ? [[x, target.y - BOX / 2]]
    : [
        [x, target.y - PORT],
        [side(target), target.y - PORT],
      ];
  return [...leaving, ...arriving];
}

const toward = ([x, y], [toX, toY], most) => {
  const share = Math.min(most / (Math.hypot(toX - x, toY - y) || 1), 0.5);
  return [x + (toX - x) * share, y + (toY - y) * share];
};

export function roundedPath(points) {
  const corner = (point, at) =>
    `L${toward(point, points[at], CORNER)}Q${point} ${toward(point, points[at + 2], CORNER)}`;
  return `M${points[0]}${points.slice(1, -1).map(corner).join("")}L${points.at(-1)}`;
}

export function arrowHead(points) {
  const [[fromX, fromY], [x, y]] = points.slice(-2);
  const [dx, dy] = [Math.sign(x - fromX), Math.sign(y - fromY)];
  return `M${x} ${y}L${x - 6 * dx + 3.2 * dy} ${y - 6 * dy + 3.2 * dx}L${x - 6 * dx - 3.2 * dy} ${y - 6 * dy - 3.2 * dx}Z`;
}
