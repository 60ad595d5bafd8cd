"""The figure of a schedule: its graph, with the groups closed that the view opens with, or else its rows.

The graph has few boxes and a layered layout of its own. That of the live view, in `js/`, also opens groups.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.path import Path

from lowerlens.base.frames import rows_of
from lowerlens.base.units import counted, format_bytes, format_flops, format_ns, format_share
from lowerlens.models.schedule.model import (
    Schedule,
    Step,
    graph_of,
    layers_of,
    marked_edges,
)
from lowerlens_widgets.graph.extras import ABSENT, graph_extras
from lowerlens_widgets.graph.flows import step_flows
from lowerlens_widgets.graph.groups import (
    bytes_verb,
    extra_groups,
    group_sums,
    groupings,
    open_at_first,
    opens_folded,
    opens_on_graph,
    opens_with_reuse,
    step_facts,
    step_shares,
    touched_bytes,
)
from lowerlens_widgets.graph.nesting import innermost_groups, outward
from lowerlens_widgets.graph.rows import bridged, clutter, lay_out, outline
from lowerlens_widgets.shell import figures
from lowerlens_widgets.shell.palette import VERDICT_FILLS, by_change, by_kind

_FORMATS = {"time": format_ns, "bytes": format_bytes, "FLOPs": format_flops}
# Whether it is a group, and the number of the group or else of the step. Extras are numbered on from the steps.
_Item: TypeAlias = tuple[bool, int]
# In widths of a box.
_BOX_GAP, _WIRE_GAP = 0.08, 0.06
_MOST_BOXES = 40
# In widths of a box, and in layers.
_LEAST_ACROSS, _HALF_HEIGHT = 3.4, 0.3
_LETTERS_ACROSS = 150
_MOST_ROWS = 80
_LEAST_WIDTH = 950
_HALF_BOX, _PORT = 0.34, 0.12
_STYLES = {"data": (figures.MUTED, "solid"), "control": (figures.MUTED, "dotted"), "race": (figures.ALARM, "solid")}


class Box(NamedTuple):
    title: str
    note: str
    # None for what is drawn white: a group, an input or an output.
    fill: int | None = None
    is_absent: bool = False


class OpeningGraph:
    """`items` are in the program's order, and `edges` join positions among them. `reuses` are those of no data."""

    def __init__(self, schedule: Schedule) -> None:
        steps, layers, edges = schedule.steps, layers_of(schedule), marked_edges(schedule)
        flows, extras = step_flows(steps, schedule.accesses, edges), graph_extras(schedule)
        folded = outline(steps, edges, True, False) if opens_folded(steps, edges) else None
        self._grouping = grouping = groupings(steps, flows, extras, layers, folded)[0]
        nesting, is_spread = grouping.nesting, grouping.is_spread
        shares = step_shares(steps, layers, touched_bytes(schedule)[1])
        self._steps, self._groups, self._extras = steps, nesting.groups, dict(enumerate(extras.boxes, len(steps)))
        self._facts, self._sums = step_facts(steps, layers, shares), group_sums(grouping, shares)
        self._measure = next((name for name in _FORMATS if (self._facts[name] > 0).any()), None)
        self._verb = f" {bytes_verb(layers)}" * (self._measure == "bytes")
        self._colouring = by_change(schedule.changes, len(steps)) if len(schedule.changes) else by_kind(steps)
        absent = {each.kind: VERDICT_FILLS[each.kind] for each in extras.boxes if each.kind in ABSENT}
        self.legend = {**self._colouring.legend, **absent}

        is_kept = ~clutter(steps).to_numpy()
        is_kept |= not is_kept.any()
        is_open = open_at_first(nesting, is_kept & ~is_spread)
        closed = [[each for each in outward(self._groups, key) if not is_open[each]] for key in range(len(is_open))]
        homes = [*innermost_groups(nesting).tolist(), *extra_groups(grouping, extras.boxes)]
        item_of = [(True, closed[home][-1]) if closed[home] else (False, at) for at, home in enumerate(homes)]
        pairs = [edge[:2] for edge in bridged([flow for flow in flows if flow[2] != "reuse"], is_kept.tolist())]
        pairs += extras.ties
        pairs += [(each.step, at) for at, each in self._extras.items() if each.step >= 0 and not item_of[at][0]]
        # An open container is a box only if an edge ends on it.
        idle = {group.step for group in self._groups} - {end for pair in pairs for end in pair}
        seen = [step for step in np.flatnonzero(is_kept & ~is_spread).tolist() if item_of[step][0] or step not in idle]

        turns = {step: float(step) for step in seen}
        self._sizes = Counter(item_of[step] for step in seen)
        self._changes = Counter(item_of[step] for step in schedule.changes["step"].dropna())
        for at, each in self._extras.items():
            turns[at] = {"input": -1, "output": len(steps)}.get(each.kind, each.step + 0.5)
            self._changes[item_of[at]] += each.ops
        self.items = list(dict.fromkeys(item_of[at] for at in sorted(turns, key=turns.__getitem__)))
        position = {item: at for at, item in enumerate(self.items)}

        def between_boxes(pairs: Iterable[tuple[int, int]]) -> set[tuple[int, int]]:
            ends = ((position.get(item_of[source]), position.get(item_of[target])) for source, target in pairs)
            return {(one, other) for one, other in ends if one is not None and other is not None and one != other}

        waits = [flow[:2] for flow in flows if flow[2] == "reuse"] if opens_with_reuse(edges) else []
        self.edges = between_boxes([*pairs, *waits])
        self.reuses = self.edges - between_boxes(pairs)

    def box(self, item: _Item) -> Box:
        is_group, at = item
        if is_group:
            group, changes = self._groups[at], self._changes[item]
            title = self._steps["name"][group.step] if group.step >= 0 else self._grouping.name_of(group.path)
            title += f" \N{MULTIPLICATION SIGN}{group.copies}" if group.copies else ""
            title += " (part)" if (self._sums.whole[list(_FORMATS)].iloc[at] > 0).any() else ""
            counts = counted(self._sizes[item], "step"), counted(changes, "change") if changes else None
            return Box(title, _joined(*counts, self._amount(self._sums.own, at)))
        if extra := self._extras.get(at):
            return Box(extra.title, extra.note or "", VERDICT_FILLS.get(extra.kind), extra.kind in ABSENT)
        note = _joined(self._amount(self._facts, at), self._steps["detail"][at])
        return Box(_joined(self._steps["name"][at]), note, int(self._colouring.fill[at]))

    def _amount(self, table: pd.DataFrame, at: int) -> str | None:
        measure = self._measure
        if measure == "FLOPs" and self._sums.own["unknowns"][0] > 0:
            value, is_partial = np.nan_to_num(table[measure][at]), table["unknowns"][at] > 0
            # A part of a whole that is not known has no share.
            return (
                f"{'at least ' * int(is_partial)}{format_flops(value)}" if value else "unknown" if is_partial else None
            )
        if measure is None or np.isnan(value := table[measure][at]) or (measure == "FLOPs" and not value):
            return None
        bound = "up to " if measure != "time" and table["bounds"][at] > 0 else ""
        return (
            f"{bound}{_FORMATS[measure](value)}{self._verb} ({format_share(value, self._sums.own[measure][0])} of all)"
        )


def _joined(*parts: object) -> str:
    return " · ".join(part for part in parts if isinstance(part, str) and part)


class Layered(NamedTuple):
    # Each box's middle, in widths of a box, and its layer.
    x: list[float]
    layer: list[int]
    # For each edge, where it crosses each layer from that of its upper end to that of its lower.
    routes: dict[tuple[int, int], list[float]]


def layered(count: int, edges: Collection[tuple[int, int]]) -> Layered:
    """Boxes are numbered in the program's order. Within a cycle, the edges to earlier boxes run upward."""
    upstream = [{box} for box in range(count)]
    for _ in range(count):
        for source, target in edges:
            upstream[target] |= upstream[source]

    def rank(box: int) -> tuple[int, int]:
        return len(upstream[box]), box

    ends = {edge: (min(edge, key=rank), max(edge, key=rank)) for edge in edges}
    down = sorted(set(ends.values()), key=lambda edge: (rank(edge[0]), edge[1]))
    layer = [0] * count
    for upper, lower in down:
        layer[lower] = max(layer[lower], layer[upper] + 1)
    for box in set(range(count)) - {lower for _, lower in down}:
        layer[box] = min((layer[lower] - 1 for upper, lower in down if upper == box), default=0)

    # A long edge has a place of its own in each layer that it passes, which the edges from one box share.
    def places(upper: int, lower: int) -> list[Hashable]:
        return [upper, *((upper, passed) for passed in range(layer[upper] + 1, layer[lower])), lower]

    above: dict[int, dict[Hashable, set[Hashable]]] = defaultdict(dict)
    for box in range(count):
        above[layer[box]][box] = set()
    for upper, lower in down:
        path = places(upper, lower)
        for at, place in enumerate(path[1:]):
            above[layer[upper] + at + 1].setdefault(place, set()).add(path[at])
    x: dict[Hashable, float] = {}
    for _, row in sorted(above.items()):
        x |= _placed({place: fmean(x[each] for each in over) if over else None for place, over in row.items()})
    routes = {edge: [x[place] for place in places(*ends[edge])] for edge in edges}
    return Layered([x[box] for box in range(count)], layer, routes)


def _placed(wishes: dict[Hashable, float | None]) -> dict[Hashable, float]:
    """One layer, as near its wishes as keeps it apart. The boxes decide how far it shifts, so a chain runs straight."""
    known = {place: wish for place, wish in wishes.items() if wish is not None}
    found: dict[Hashable, float] = {}
    right = None
    for place in [*sorted(known, key=known.__getitem__), *(place for place in wishes if place not in known)]:
        half = (1 + _BOX_GAP if isinstance(place, int) else _WIRE_GAP) / 2
        found[place] = known.get(place, 0) if right is None else max(known.get(place, right), right + half)
        right = found[place] + half
    pushed = [found[place] - wish for place, wish in known.items() if isinstance(place, int)]
    return {place: at - fmean(pushed or [0]) for place, at in found.items()}


def _draw_box(axes: Axes, box: Box, x: float, layer: int, letters: int) -> None:
    shape = Rectangle(
        (x - 0.5, layer - _HALF_HEIGHT),
        1,
        2 * _HALF_HEIGHT,
        facecolor="white" if box.fill is None else figures.colour(box.fill),
        edgecolor=figures.MUTED if box.fill is None or box.is_absent else "none",
        linestyle="dashed" if box.is_absent else "solid",
        linewidth=0.8,
    )
    axes.add_artist(shape).set_in_layout(False)
    for text, y, size in ((box.title, layer - 0.12, 8), (box.note, layer + 0.14, 7)):
        axes.text(
            x, y, figures.plain(text, letters), ha="center", va="center", size=size, color=figures.INK, in_layout=False
        )


def _draw_edge(axes: Axes, layout: Layered, edge: tuple[int, int], is_absent: bool, is_reuse: bool) -> None:
    """It moves sideways only between two layers, and so passes through no box."""
    route, (top, bottom) = layout.routes[edge], sorted(layout.layer[end] for end in edge)
    points, codes = [(route[0], top + _HALF_HEIGHT)], [Path.MOVETO]
    for layer, (before, x) in enumerate(pairwise(route), top + 1):
        points += [(before, layer - 0.5), (x, layer - 0.55), (x, layer - _HALF_HEIGHT)]
        codes += [Path.CURVE4] * 3
        if layer < bottom:
            points.append((x, layer + _HALF_HEIGHT))
            codes.append(Path.LINETO)
    style = "-" if is_absent else "-|>" if layout.layer[edge[0]] == top else "<|-"
    dashes = "dotted" if is_absent else "dashed" if is_reuse else "solid"
    arrow = FancyArrowPatch(
        path=Path(points, codes),
        arrowstyle=style,
        mutation_scale=7,
        color=figures.MUTED,
        linewidth=0.8,
        linestyle=dashes,
    )
    axes.add_artist(arrow).set_in_layout(False)


def plot_graph(schedule: Schedule) -> Figure:
    graph = OpeningGraph(schedule)
    boxes, count = [graph.box(item) for item in graph.items[:_MOST_BOXES]], len(graph.items)
    layout = layered(len(boxes), {edge for edge in graph.edges if max(edge) < len(boxes)})
    depth = max(layout.layer, default=0) + 1
    figure, (axes,) = figures.new_figure(schedule.name, schedule.headline, 1.1 + 0.56 * depth)
    reach = [
        *(x + side for x in layout.x for side in (-0.5, 0.5)),
        *(x for each in layout.routes.values() for x in each),
    ]
    left, right = min(reach, default=0) - 0.03, max(reach, default=0) + 0.03
    across = max(right - left, _LEAST_ACROSS)
    axes.set(xlim=((left + right - across) / 2, (left + right + across) / 2), ylim=(depth - 0.5, -0.5))
    axes.set_axis_off()
    if count > len(boxes):
        figures.caption(axes, f"The first {len(boxes)} of {count:,} boxes; show() has them all")
    elif graph.reuses:
        figures.caption(axes, "A dashed edge is a wait to reuse a buffer")
    for edge in layout.routes:
        _draw_edge(axes, layout, edge, boxes[edge[1]].is_absent, edge in graph.reuses)
    letters = max(int(_LETTERS_ACROSS / across) - 1, 3)
    for box, x, layer in zip(boxes, layout.x, layout.layer, strict=True):
        _draw_box(axes, box, x, layer, letters)
    fills = {box.fill for box in boxes}
    figures.add_legend(figure, {label: fill for label, fill in graph.legend.items() if fill in fills})
    return figure


def plot_schedule(schedule: Schedule) -> Figure:
    return plot_graph(schedule) if opens_on_graph(graph_of(schedule).steps) else _plot_rows(schedule)


def _plot_rows(schedule: Schedule) -> Figure:
    steps = graph_of(schedule).steps
    edges = [edge for edge in marked_edges(schedule) if edge.kind in _STYLES]
    has_races = any(edge.kind == "race" for edge in edges)
    shown = outline(
        steps, edges, folded=len(steps) > _MOST_ROWS / 2 and not has_races and schedule.changes.empty, bookkeeping=False
    )
    layout, count = lay_out(steps, shown), min(len(shown.steps), _MOST_ROWS)
    figure, (axes,) = figures.new_figure(schedule.name, schedule.headline, 1.5 + 0.29 * count)
    width = max(layout.width, _LEAST_WIDTH)
    axes.set(xlim=(0, width), ylim=(count, -1))
    axes.set_axis_off()
    if count < len(shown.steps):
        figures.caption(axes, f"The first {count} of {len(shown.steps):,} rows; show() has them all")
    for lane in layout.lanes if len(layout.lanes) > 1 else ():
        axes.text(lane.left, -0.7, figures.plain(lane.name, 24), fontsize=8, color=figures.INK)
    for band in (band for band in shown.bands if band.first < count):
        corner = (2, band.first - 0.46)
        axes.add_patch(Rectangle(corner, width - 4, band.end - band.first - 0.08, color=figures.MUTED, alpha=0.07))
        if band.copies:
            axes.text(
                width - 8, band.first, f"{band.copies:,} times", ha="right", va="center", fontsize=8, weight="bold"
            )

    def end_of_edge(row: int, x: float, way: int) -> list[tuple[float, float]]:
        left, right = layout.x[row], layout.x[row] + layout.box_width
        if left < x < right:
            return [(x, row + way * _HALF_BOX)]
        return [(left if x < left else right, row + way * _PORT), (x, row + way * _PORT)][::way]

    for kind, (colour, dashes) in _STYLES.items():
        lines = [
            end_of_edge(source, x, 1) + end_of_edge(target, x, -1)
            for (source, target, each), x, is_far in zip(shown.edges, layout.edge_x, layout.is_far, strict=True)
            if each == kind and source < count and (kind == "race" or not is_far)
        ]
        axes.add_collection(LineCollection(lines, colors=colour, linestyles=dashes, linewidths=0.8), autolim=False)
    rows = steps.iloc[shown.steps[:count]]
    colouring = by_kind(rows)
    if len(schedule.changes):
        whole = by_change(schedule.changes, len(steps))
        colouring = replace(whole, fill=whole.fill[shown.steps[:count]])
    tops = [row - _HALF_BOX for row in range(count)]
    figures.draw_boxes(axes, (layout.x[:count], tops, layout.box_width, 2 * _HALF_BOX), colouring.fill, rows["name"])
    letters = int((width - layout.width - 70) / 6.2)
    for row, step in enumerate(rows_of(rows, Step)):
        axes.text(44, row, str(step.step), ha="right", va="center", fontsize=7, color=figures.MUTED)
        if step.detail and letters > 10:
            axes.text(
                layout.width + 4,
                row,
                figures.plain(step.detail, letters),
                va="center",
                fontsize=7,
                color=figures.MUTED,
            )
    figures.add_legend(figure, colouring.legend)
    return figure
