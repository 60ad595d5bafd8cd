"""The figure of the layers view: the tree with bars beside an icicle, and a roofline where operations have rates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from lowerlens.base.units import counted, format_share
from lowerlens.models.layers.focus import amounts_of, children_of, opened_nodes, outline
from lowerlens.models.layers.model import (
    MEASURES,
    Ceiling,
    Layers,
    ceiling_of,
    folded_tree_of,
    folding_of,
    headline_of,
    measures_of,
)
from lowerlens.models.layers.unknowns import PARTIAL
from lowerlens_widgets.layers.data import MEASURE_NAMES, footnote
from lowerlens_widgets.layers.roofline import roofline_note, roofline_points
from lowerlens_widgets.shell import figures
from lowerlens_widgets.shell.fitting import shortened
from lowerlens_widgets.shell.palette import NEUTRAL, by_part

_OPENED_ROWS, _MOST_ROWS = 22, 40
_MOST_REMARKS = 6
_MOST_LEVELS = 4
_MOST_NAMES = 12
# Of the figure's width. The text starts after the roofline's axis.
_TEXT_SHARE = 0.9
_ROW_INCHES, _LINE_INCHES, _ROOFLINE_INCHES = 0.2, 0.15, 2.6
# The letters that fit before the bars.
_TREE_LETTERS = 34


def plot_layers(layers: Layers, measure: str | None = None) -> Figure:
    nodes, odd, _ = folded_tree_of(layers)
    measures, points = measures_of(layers), roofline_points(layers)
    measure = measure or next(iter(measures), "operations")
    amounts = amounts_of(nodes, measure)
    children = children_of(nodes, amounts)
    rows = list(outline(children, opened_nodes(nodes, measure, _OPENED_ROWS)))
    colouring, own_fills = by_part(nodes, measures)
    odd_rows = {*odd["layer"], *odd["part"]}
    nodes = nodes.assign(fill=colouring.fill, is_odd=[not odd_rows.isdisjoint(each) for each in nodes["members"]])
    lines = _remarks(layers, measure, points)
    heights = [_ROW_INCHES * np.clip(len(rows), 6, _MOST_ROWS), _LINE_INCHES * max(len(lines), 1)]
    heights += [_ROOFLINE_INCHES] * bool(len(points))
    headline = headline_of(layers, measure) if measures else layers.headline
    figure, (top, words, *roofline) = figures.new_figure(layers.name, headline, 1 + 1.1 * sum(heights), heights)
    top.set_axis_off()
    cut = f"; the first {_MOST_ROWS} of {len(rows):,} rows" if len(rows) > _MOST_ROWS else ""
    figures.caption(top, f"{MEASURE_NAMES.get(measure, 'Operations')} by module{cut}")
    top.set(xlim=(0, 1), ylim=(np.clip(len(rows), 6, _MOST_ROWS), 0))
    _draw_tree(top, nodes, measure, rows[:_MOST_ROWS])
    _draw_icicle(top, nodes, amounts, children)
    words.set_axis_off()
    words.text(0, 1, "\n".join(lines), va="top", fontsize=8, color=figures.MUTED, in_layout=False)
    for axes in roofline:
        # A small dot is drawn last, so that no larger one hides it.
        points = points.sort_values("time_ns", ascending=False, kind="stable", ignore_index=True)
        fills = pd.Series(folding_of(layers).tree.rows(points["module"])).map(own_fills).fillna(NEUTRAL).astype(int)
        _draw_roofline(axes, points, fills, ceiling_of(layers))
        figures.name_points(axes, points[["intensity", "gflop_per_s"]].to_numpy(float), _dot_names(layers, points))
        figures.caption(axes, "Roofline")
        legend = {**colouring.legend, "other modules": NEUTRAL}
        figures.add_legend(figure, {shortened(label, 30): fill for label, fill in legend.items() if fill in set(fills)})
    return figure


def _remarks(layers: Layers, measure: str, points: pd.DataFrame) -> list[str]:
    said = [*layers.findings["message"], *(f"◆ {each}" for each in folded_tree_of(layers).odd_layers["message"])]
    if len(said) > _MOST_REMARKS:
        said[_MOST_REMARKS:] = [f"The view has {counted(len(said) - _MOST_REMARKS, 'more remark')}."]
    said += [f"Roofline of {roofline_note(layers, points)}"] if len(points) else []
    return [line for text in (footnote(layers, measure), *said) for line in figures.wrapped(text, 8, _TEXT_SHARE)]


def _dot_names(layers: Layers, points: pd.DataFrame) -> dict[int, str]:
    """For the modules that take longest, the name at the longest dot of each. Equal layers count together."""
    modules = points["module"].map(folding_of(layers).folded, na_action="ignore").astype("str")
    names = modules.mask(modules == "").fillna(points["op"]).fillna("unnamed")
    groups = points["time_ns"].groupby([names, points["stage"].fillna("")])
    longest = groups.idxmax()[groups.sum().nlargest(_MOST_NAMES).index]
    return {
        row: figures.plain(", ".join(filter(None, (shortened(names[row], _TREE_LETTERS), stage))))
        for row, stage in zip(longest, points["stage"].fillna("")[longest], strict=True)
    }


def _draw_tree(axes: Axes, nodes: pd.DataFrame, measure: str, rows: Sequence[tuple[int, int]]) -> None:
    text, amounts = MEASURES.get(measure, "{:,.0f}".format), amounts_of(nodes, measure)
    style: dict[str, Any] = {"va": "center", "fontsize": 8, "color": figures.INK}
    for line, (at, depth) in enumerate(rows):
        node, y = nodes.iloc[at], line + 0.5
        marks = f" ×{len(node['members'])}" if node["kind"] == "fold" else ""  # noqa: RUF001
        marks += " ◆" if node["is_odd"] and node["kind"] != "own" else ""
        label = shortened(node["label"], max(_TREE_LETTERS - 2 * depth - len(marks), 8))
        axes.text(0.012 * depth, y, figures.plain(label) + marks, **style)
        is_partial = measure in PARTIAL and node[PARTIAL[measure]]
        if pd.isna(node[measure]) or (is_partial and not amounts[at]):
            axes.text(0.48, y, "unknown" if is_partial else "", ha="right", **style)
            continue
        bound = "≥ " if is_partial else "≤ " if measure == "flops" and node["is_bound"] and amounts[at] else ""
        axes.barh(y, 0.1 * amounts[at] / (amounts[0] or 1), 0.7, 0.25, color=figures.colour(node["fill"]))
        if not (measure in PARTIAL and nodes[PARTIAL[measure]].iloc[0]):
            axes.text(0.395, y, format_share(amounts[at], amounts[0]), ha="right", **style)
        axes.text(0.48, y, bound + text(amounts[at]), ha="right", **style)
        if len(node["members"]) > 1 and measure in MEASURES and not is_partial:
            each = f"{text(node[f'each_{measure}'])} each"
            axes.text(0.585, y, each, ha="right", va="center", fontsize=8, color=figures.MUTED)


def _draw_icicle(axes: Axes, nodes: pd.DataFrame, amounts: Any, children: Sequence[Sequence[int]]) -> None:
    """Depth goes to the right, and a box that nothing divides reaches the edge."""
    boxes, level = [], [(0, 0.0, axes.get_ylim()[0])]
    for depth in range(_MOST_LEVELS):
        below = []
        for parent, top, height in level:
            # Children that share a weight add up to more than their parent.
            whole = max(amounts[parent], amounts[children[parent]].sum())
            for child in (each for each in children[parent] if amounts[each] > 0):
                below.append((child, top, height * amounts[child] / whole))
                top += below[-1][2]
        boxes += [(*box, depth) for box in below]
        level = below
    if not boxes:
        return
    at, tops, heights, depths = map(np.array, zip(*boxes, strict=True))
    width = 0.4 / (depths.max() + 1)
    lefts = 0.6 + width * depths
    widths = np.where([amounts[children[node]].any() for node in at], width, 1 - lefts)
    labels = [
        shortened(label, int(150 * each) - 1) for label, each in zip(nodes["label"].iloc[at], widths, strict=True)
    ]
    figures.draw_boxes(axes, (lefts, tops, widths, heights), nodes["fill"].iloc[at], labels, linewidths=0.8)


def _draw_roofline(axes: Axes, points: pd.DataFrame, fills: Any, ceiling: Ceiling) -> None:
    intensity, rate, time = (points[name].to_numpy(float) for name in ("intensity", "gflop_per_s", "time_ns"))
    colours = [figures.colour(fill) for fill in fills]
    axes.scatter(intensity, rate, 14 + 200 * time / time.max(), colours, alpha=0.85, edgecolors=figures.INK, lw=0.4)
    ridge = [ceiling.gflop_per_s / ceiling.gb_per_s] if ceiling.gflop_per_s and ceiling.gb_per_s else []
    across = np.array(sorted([min([*intensity, *ridge]) / 2, *ridge, max([*intensity, *ridge]) * 2]))
    if any(ceiling):
        roof = np.minimum(ceiling.gflop_per_s or np.inf, across * (ceiling.gb_per_s or np.inf))
        limits = [f"{limit:g} {unit}" for limit, unit in zip(ceiling, ("GFLOP/s", "GB/s"), strict=True) if limit]
        axes.plot(across, roof, color=figures.INK, linewidth=1.2, label=f"Your ceiling: {', '.join(limits)}")
        axes.legend(frameon=False, fontsize=8, loc="lower right")
    axes.set(xscale="log", yscale="log", xlim=(across[0], across[-1]))
    axes.set_ylim(min(axes.get_ylim()[0], rate.min() / 2), max(axes.get_ylim()[1], rate.max() * 2))
    for axis, label in ((axes.xaxis, "FLOPs for each byte moved"), (axes.yaxis, "GFLOP/s")):
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 1000 else (1,)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())
        axis.set_label_text(label, fontsize=8, color=figures.MUTED)
    axes.tick_params(which="minor", length=0)
    axes.grid(color=figures.GREY, linewidth=0.5)
    axes.set_axisbelow(True)
