"""The figure of the accuracy view."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lowerlens.comparisons.accuracy.result import Accuracy, compared_of
from lowerlens.comparisons.accuracy.wording import place_of
from lowerlens_widgets.accuracy.data import FILLS, marks_of
from lowerlens_widgets.shell import figures


def plot_accuracy(accuracy: Accuracy) -> Figure:
    marks = marks_of(accuracy)
    figure, (axes,) = figures.new_figure(accuracy.name, accuracy.headline, 4)
    axes.plot(marks.heights, color=figures.GREY, linewidth=1, zorder=1)
    axes.scatter(range(len(marks.heights)), marks.heights, 18, [figures.colour(FILLS[kind]) for kind in marks.kinds])
    if marks.threshold is not None:
        axes.axhline(marks.threshold, color=figures.MUTED, linewidth=0.8, linestyle="dashed")
    ticks = np.arange(20 * np.ceil(marks.low / 20), marks.top - 15, 20)
    axes.set_yticks([*ticks, marks.top], [*(f"{tick:g} dB" for tick in ticks), "exact"])
    axes.set_ylim(marks.low - 8, marks.top + 8)
    if marks.first is not None:
        is_late = 2 * marks.first > len(marks.heights)
        axes.axvline(marks.first, color=figures.ALARM, linewidth=1, zorder=0)
        label = figures.plain(place_of(compared_of(accuracy).points[marks.first]), 60)
        side: dict[str, Any] = {"ha": "right" if is_late else "left", "color": figures.ALARM, "fontsize": 8}
        axes.annotate(
            label, (marks.first, marks.top - 10), (-5 if is_late else 5, 0), textcoords="offset points", **side
        )
    figures.caption(axes, marks.caption)
    figures.add_legend(figure, {kind: fill for kind, fill in FILLS.items() if (marks.kinds == kind).any()})
    return figure
