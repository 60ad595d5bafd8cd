"""The figures of the review and diff views, the table of a check, and the trend of a history."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lowerlens.base.frames import rows_of
from lowerlens.base.units import counted, format_bytes, format_ns, signed
from lowerlens.comparisons.check.limits import FAILED, PASSED
from lowerlens.comparisons.check.result import Check
from lowerlens.comparisons.diff.comparison import Diff
from lowerlens.comparisons.history.result import History
from lowerlens.comparisons.history.trends import WHOLE_RUN
from lowerlens.comparisons.reports import report_of
from lowerlens.comparisons.review.result import Review
from lowerlens_widgets.review.data import Waterfall, diff_waterfall, review_waterfall
from lowerlens_widgets.shell import figures

_MOST_SERIES, _MOST_TICKS = 6, 20
# Where each column of a check starts, and where the last ends.
_CHECK_COLUMNS = (0, 0.17, 0.26, 0.51, 0.66, 1)


class _Change(NamedTuple):
    build: str
    op: str
    verdict: str
    change_ns: float
    candidate_ns: float | None


class _Series(NamedTuple):
    op: str
    instruction: int | None


def _plot_waterfall(model: Review | Diff, waterfall: Waterfall, text: Callable[[float], str]) -> Figure:
    bars = waterfall.bars
    figure, (axes,) = figures.new_figure(model.name, model.headline, 1.5 + 0.32 * max(len(bars), 2))
    colours = [figures.colour(bar.fill) for bar in bars]
    drawn = axes.barh(
        range(len(bars)),
        [bar.change for bar in bars],
        left=[bar.start for bar in bars],
        color=colours,
        edgecolor=colours,
    )
    axes.bar_label(drawn, [signed(bar.change, text) for bar in bars], padding=4, fontsize=8)
    axes.set_yticks(range(len(bars)), [figures.plain(bar.label, 48) for bar in bars])
    axes.invert_yaxis()
    axes.use_sticky_edges = False
    axes.margins(x=0.12)
    axes.axvline(0, color=figures.MUTED, linewidth=0.8)
    axes.xaxis.set_major_formatter(lambda value, _: signed(value, text))
    figures.caption(axes, waterfall.caption)
    return figure


def plot_review(review: Review) -> Figure:
    return _plot_waterfall(review, review_waterfall(review), format_ns)


def plot_diff(diff: Diff) -> Figure:
    return _plot_waterfall(diff, diff_waterfall(diff), format_bytes)


def plot_check(check: Check) -> Figure:
    headings, rows, _, _ = report_of(check)
    cells = [
        [
            figures.wrapped(cell, 8.5, right - left - 0.015)
            for cell, (left, right) in zip(row, pairwise(_CHECK_COLUMNS), strict=True)
        ]
        for row in (headings, *rows)
    ]
    # In lines of text, with some room between rows.
    tops = np.cumsum([0, *(max(map(len, row)) + 0.7 for row in cells)])
    figure, (axes,) = figures.new_figure(check.name, check.headline, 0.7 + 0.17 * tops[-1])
    axes.set(xlim=(0, 1), ylim=(tops[-1], -0.5))
    axes.set_axis_off()
    for top, row, lines in zip(tops, (headings, *rows), cells, strict=False):
        colour = {PASSED: figures.INK, FAILED: figures.ALARM}.get(row[1], figures.MUTED)
        for left, cell in zip(_CHECK_COLUMNS, lines, strict=False):
            axes.text(left, top, "\n".join(cell), va="top", fontsize=8.5, color=colour, in_layout=False)
    return figure


def plot_history(history: History, trend: pd.DataFrame) -> Figure:
    """`trend` is that of one phase of one model on one device."""
    keys = ["device", "model", "phase"]
    changes, device = history.changes.merge(trend[keys].head(1), on=keys), trend["device"].iloc[0]
    several = [name for name in keys[1:] if history.trend[name].nunique() > 1]
    title = ", ".join(["History", *trend[several].iloc[0].dropna()])
    place = {build: at for at, build in enumerate(trend["build"].unique())}
    of_ops = changes[changes["series"] != WHOLE_RUN].sort_values("change_ns", key=abs, ascending=False)
    largest = trend[trend["series"] != WHOLE_RUN].groupby("series")["median_ns"].max().nlargest(_MOST_SERIES)
    shown = list(dict.fromkeys([*of_ops["series"], *largest.index]))[:_MOST_SERIES]
    headline = f"No op changed over {counted(len(place), 'build')} on {device}"
    for first in rows_of(of_ops.head(1), _Change):
        headline = (
            f"The largest change on {device} is {first.op}, by {signed(first.change_ns, format_ns)} at build "
            f"{first.build}"
        )
    figure, (whole, ops) = figures.new_figure(title, headline, 6, (1, 2))
    legend = {}
    for fill, series in enumerate([WHOLE_RUN, *shown], -1):
        rows, axes = trend[trend["series"] == series], whole if series == WHOLE_RUN else ops
        colour = figures.MUTED if series == WHOLE_RUN else figures.colour(fill)
        axes.plot(rows["build"].map(place), rows["median_ns"], ".-", color=colour)
        for each in rows_of(changes[changes["series"] == series], _Change):
            _mark(axes, place[each.build], each)
        [last] = rows_of(rows.tail(1), _Series)
        legend[f"{last.op} at {last.instruction}" if last.instruction is not None else last.op] = fill
    ticks = np.arange(0, len(place), -(-len(place) // _MOST_TICKS))
    for axes, title in ((whole, "The whole run"), (ops, "Ops; a ring marks a change, dashed if it is not certain")):
        axes.set_xticks(ticks, [figures.plain(list(place)[at], 14) for at in ticks], rotation=30, ha="right")
        axes.set(xlim=(-0.5, len(place) - 0.5), ylim=(0, 1.15 * axes.get_ylim()[1]))
        figures.time_axis(axes.yaxis)
        figures.caption(axes, title)
    whole.tick_params(labelbottom=False)
    whole.locator_params(axis="y", nbins=4)
    figures.add_legend(figure, {label: fill for label, fill in legend.items() if fill >= 0})
    return figure


def _mark(axes: Axes, x: int, change: _Change) -> None:
    y = change.candidate_ns or 0
    style = "dashed" if change.verdict == "unclear" else "solid"
    axes.scatter(
        [x], [y], s=110, facecolors="none", edgecolors=figures.ALARM, linestyles=style, zorder=3, clip_on=False
    )
    axes.annotate(
        change.verdict, (x, y), (0, 9), textcoords="offset points", ha="center", fontsize=7.5, color=figures.ALARM
    )
