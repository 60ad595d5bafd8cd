"""What the figures share: the figure, axes in human units, and labelled boxes."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from io import BytesIO
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Patch
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, MaxNLocator, MultipleLocator

from lowerlens.base.private_paths import without_private_paths
from lowerlens.base.units import format_bytes, format_ns, printable
from lowerlens_widgets.shell.fitting import shortened
from lowerlens_widgets.shell.palette import PALETTE

INK, MUTED, GREY, ALARM = "#1c2128", "#5f6b78", "#d9dee4", "#cc3311"
WIDTH_INCHES, _TITLE_LINE_INCHES = 10, 0.19
_LETTERS_ACROSS = 150
_MOST_LABELS, _MOST_WRAPPED = 200, 1000
# A letter's width and a line's height, as shares of a scatter's.
_LETTER, _LINE = 1 / 140, 0.045
# Where a label is tried, in lines above its point.
_LIFTS = (0, -1, 1, -2, 2, -3, 3, 4, 5)
TEXT: dict[str, Any] = {"va": "center", "fontsize": 8, "color": INK}


class _NotebookFigure(Figure):
    """Shows itself in a notebook, as a figure made without pyplot otherwise would not."""

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def plain(text: object, most_letters: int | None = None) -> str:
    """Text without private paths, which matplotlib will not read as mathematics."""
    shared = without_private_paths(str(text))
    return printable(shared if most_letters is None else shortened(shared, most_letters)).replace("$", r"\$")


def width_of(text: str, points: float, weight: str = "normal") -> float:
    """As a share of a figure's width. A picture's pixels make small text a little wider than its outlines."""
    font = FontProperties(size=points, weight=weight)
    return float(1.04 * text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / (72 * WIDTH_INCHES))


def wrapped(text: str, points: float, share_of_width: float = 0.98, weight: str = "normal") -> list[str]:
    """`plain` lines that fit in a share of a figure's width. A word that is longer than that goes on in the next."""
    widths = cache(lambda letter: width_of(f"x{letter}x", points, weight) - width_of("xx", points, weight))
    lines, rest = [], printable(shortened(without_private_paths(text), _MOST_WRAPPED))
    while rest:
        end = max(int(np.searchsorted(np.cumsum([widths(letter) for letter in rest]), share_of_width)), 1)
        if end < len(rest) and (space := rest.rfind(" ", 0, end + 1)) > 0:
            end = space
        lines.append(rest[:end].replace("$", r"\$"))
        rest = rest[end:].lstrip()
    return lines


def colour(fill: int) -> str:
    return PALETTE[fill] if fill >= 0 else GREY


def new_figure(
    name: str, headline: str, height_inches: float, rows: Sequence[float] = (1,)
) -> tuple[Figure, list[Axes]]:
    title = wrapped(f"{name}: {headline}", 11, weight="bold")
    height_inches += _TITLE_LINE_INCHES * max(len(title) - 2, 0)
    figure = _NotebookFigure(figsize=(WIDTH_INCHES, height_inches), layout="constrained")
    figure.suptitle("\n".join(title), x=0.01, ha="left", fontsize=11, weight="bold", color=INK)
    panels = list(figure.subplots(len(rows), squeeze=False, height_ratios=list(rows))[:, 0])
    for axes in panels:
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.spines["bottom"].set_color(MUTED)
        axes.tick_params(colors=MUTED, labelsize=8, left=False)
    return figure, panels


def caption(axes: Axes, text: str) -> None:
    """It starts where the layout will put the axes, so only matplotlib can wrap it."""
    axes.set_title(plain(text, _MOST_WRAPPED), loc="left", fontsize=9, color=MUTED, wrap=True)


def bytes_axis(axis: Axis, reach: float, most_ticks: int = 8) -> None:
    axis.set_major_locator(MultipleLocator(2.0 ** np.ceil(np.log2(max(reach / most_ticks, 1)))))
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_bytes(value)))


def time_axis(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_ns(value)))


def draw_boxes(axes: Axes, corners: tuple[Any, Any, Any, Any], fills: Any, labels: Any, **style: Any) -> None:
    """`corners` is left, bottom, width and height. Set the limits first: they decide which labels fit."""
    left, bottom, width, height = np.broadcast_arrays(*(np.asarray(each, float) for each in corners))
    xs, ys = [left, left + width, left + width, left], [bottom, bottom, bottom + height, bottom + height]
    across, up = (abs(high - low) for low, high in (axes.get_xlim(), axes.get_ylim()))
    colours = [colour(fill) for fill in fills]
    # A white edge would wipe out a thin box, so that gets an edge of its own colour.
    edges = [
        own if thin else "white"
        for own, thin in zip(colours, (width < across / 300) | (height < up / 100), strict=True)
    ]
    style = {"facecolors": colours, "edgecolors": edges, "linewidths": 0.4, **style}
    axes.add_collection(PolyCollection(list(np.stack([np.stack(xs, 1), np.stack(ys, 1)], 2)), **style), autolim=False)
    letters = (width / across * _LETTERS_ACROSS).astype(int) - 1
    inches = height / up * axes.get_position().height * axes.figure.bbox.height / axes.figure.dpi
    labels = list(labels)
    for at in np.flatnonzero((letters >= 5) & (inches > 0.13))[: _MOST_LABELS * bool(labels)]:
        label = labels[at] if isinstance(labels[at], str) else ""
        text = plain(label if len(label) <= letters[at] else re.sub(r"^\w+::", "", label), letters[at])
        axes.text(
            left[at] + across / 300,
            bottom[at] + height[at] / 2,
            text,
            va="center",
            fontsize=7.5,
            color=INK,
            clip_on=True,
        )


def name_points(axes: Axes, points: Any, names: Mapping[int, str]) -> None:
    """As `scatter.js` does: each name takes the nearest place that is clear, and one that has none is left out."""
    places = (axes.transScale + axes.transLimits).transform(points)
    taken, leaders = [(x - _LETTER, x + _LETTER, y) for x, y in places], list[tuple[float, float, float]]()
    for row, name in names.items():
        (x, y), width = places[row], _LETTER * len(name)
        for lift, side in product(_LIFTS, (1, -1)):
            near, level = x + side * _LETTER * (4 if lift else 2), y + lift * _LINE
            left, right = sorted([near, near + side * width])
            covers = any(left < end and start < right and abs(level - at) < 0.9 * _LINE for start, end, at in taken)
            crosses = any(
                abs(near - at) < 3 * _LETTER and (y - start) * (level - end) < 0 for at, start, end in leaders
            )
            if not (covers or crosses) and left >= 0 and right <= 1 and _LINE / 2 < level < 1:
                line = {"arrowstyle": "-", "color": MUTED, "linewidth": 0.4, "relpos": (side < 0, 0.5)}
                style = {"ha": "left" if side > 0 else "right", "textcoords": "axes fraction", **TEXT}
                style["bbox"] = {"color": "white", "pad": 0.5}
                axes.annotate(name, points[row], (near, level), arrowprops=line | {"patchA": None}, **style)
                taken.append((left, right, level))
                leaders.append((near, y, level))
                break


def add_legend(figure: Figure, legend: Mapping[str, int]) -> None:
    handles = [Patch(color=colour(fill)) for fill in legend.values()]
    labels = [f" {plain(label, 30)}" for label in legend]  # A leading underscore would hide the entry.
    if handles:
        figure.legend(
            handles,
            labels,
            loc="outside lower left",
            ncols=5,
            frameon=False,
            fontsize=8,
            handlelength=1,
            labelcolor=MUTED,
        )
