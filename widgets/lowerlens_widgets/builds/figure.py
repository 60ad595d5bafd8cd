"""The figure of builds side by side: their table, and the builds by two measures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lowerlens.base.units import counted, listed
from lowerlens.comparisons.builds.ranking import Measure
from lowerlens.comparisons.builds.result import Comparison, comparison_notes, measures_of, ranking_of
from lowerlens.comparisons.builds.wording import amount_text, table_of
from lowerlens_widgets.builds import data
from lowerlens_widgets.shell import figures

_ROW_INCHES, _LINE_INCHES, _SCATTER_INCHES = 0.22, 0.15, 3.2
_MOST_ROWS, _MOST_NOTES, _MOST_LETTERS = 24, 5, 32
# An interval can be so wide that it would flatten the plot, so it is cut at this many times the largest value.
_MOST_REACH = 1.5
# About how many letters of the usual size fit across.
_LETTERS_ACROSS = 150


def plot_builds(result: Comparison, across: int | None = None, up: int | None = None) -> Figure:
    """`across` and `up` are positions among its measures."""
    measures, notes = measures_of(result), comparison_notes(result)
    headings, rows = table_of(result.builds, result.phases, measures)
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"The view has {counted(len(notes) - _MOST_NOTES, 'more finding')}."]
    if len(rows) > _MOST_ROWS:
        notes.insert(0, f"The table has the first {_MOST_ROWS} of {len(rows):,} builds.")
    lines = [line for note in notes for line in figures.wrapped(note, 8)]
    table = [headings, *rows[:_MOST_ROWS]]
    heights = [_ROW_INCHES * len(table), _SCATTER_INCHES if measures else 0.1, _LINE_INCHES * max(len(lines), 1)]
    figure, (cells, axes, words) = figures.new_figure(result.name, result.headline, 1.4 + sum(heights), heights)
    _draw_table(cells, table)
    if measures:
        usual = [at for at in data.usual_axes(measures) if at not in (across, up)] or [across or 0]
        chosen = [measures[usual[0] if across is None else across], measures[usual[-1] if up is None else up]]
        _draw_scatter(axes, result, chosen)
    else:
        axes.set_axis_off()
    words.set_axis_off()
    _write(words, "\n".join(lines), 0.01, 1, va="top", color=figures.MUTED)
    return figure


def _write(axes: Axes, text: str, x: float, y: float, **style: Any) -> None:
    """Across the whole figure, whatever room the plot's labels take."""
    place = axes.figure.transFigure, axes.transAxes
    axes.annotate(text, (x, y), xycoords=place, in_layout=False, annotation_clip=False, **figures.TEXT | style)


def _draw_table(axes: Axes, table: Sequence[Sequence[str]]) -> None:
    axes.set_axis_off()
    widths = np.array([min(max(map(len, column)), _MOST_LETTERS) + 3 for column in zip(*table, strict=True)])
    letters = max(widths.sum(), 0.8 * _LETTERS_ACROSS)
    starts, size = 0.01 + 0.98 * (widths.cumsum() - widths) / letters, 8 * min(_LETTERS_ACROSS / letters, 1)
    for line, row in enumerate(table):
        style = {"fontsize": size, "color": figures.INK if line else figures.MUTED}
        for x, cell in zip(starts, row, strict=True):
            _write(axes, figures.plain(cell, _MOST_LETTERS), x, 1 - (line + 0.5) / len(table), **style)


def _places(axis: Axis, measure: Measure, values: Any, ends: Sequence[Any]) -> tuple[Any, tuple[float, float]]:
    """Set the ticks, and give each value's place and the limits. An infinite SQNR lies just beyond the rest."""
    every = np.concatenate([values, *(end.clip(max=_MOST_REACH * values.max(initial=0)) for end in ends)])
    is_ratio = measure.column == "sqnr_db"
    finite = [*every[np.isfinite(every)], *[0.0] * (not is_ratio)] or [0.0]
    low, high = min(finite), max(finite)
    span = high - low or abs(high) / 5 or 1
    if measure.column.endswith("_bytes"):
        steps = np.arange(0, high + span / 20, 2.0 ** np.ceil(np.log2(max(span / 7, 1))))
    else:
        steps = np.asarray(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low - span / 20, high + span / 20))
    shown = [tick for tick in steps if low - span / 20 <= tick <= high + span / 20 and np.isfinite(every).any()]
    shelves = {-np.inf: low - span / 5, np.inf: high + span / 5}
    ticks = {tick: tick for tick in shown} | {place: value for value, place in shelves.items() if value in values}
    axis.set_ticks(list(ticks), [amount_text(measure, value + 0) for value in ticks.values()])
    places = values.clip(*shelves.values())
    return places, (min([low, *places]) - span / 15, max([high, *places]) + span / 15)


def _draw_scatter(axes: Axes, result: Comparison, measures: Sequence[Measure]) -> None:
    builds, is_best = result.builds, ranking_of(result, measures).is_best
    is_drawn = ~np.isnan(measures[0].values) & ~np.isnan(measures[1].values)
    ends = [[end[is_drawn] for end in data.interval_of(result, each)] for each in measures]
    (xs, x_limits), (ys, y_limits) = (
        _places(axis, each, each.values[is_drawn], own)
        for axis, each, own in zip((axes.xaxis, axes.yaxis), measures, ends, strict=True)
    )
    axes.set(xlim=x_limits, ylim=y_limits, axisbelow=True)
    axes.grid(color=figures.GREY, linewidth=0.5)
    axes.hlines(ys, *ends[0], color=figures.MUTED, linewidth=0.8)
    axes.vlines(xs, *ends[1], color=figures.MUTED, linewidth=0.8)
    front = np.flatnonzero(is_best[is_drawn])
    front = front[np.argsort(xs[front], kind="stable")]
    axes.plot(xs[front], ys[front], color=figures.colour(data.BEST_FILL), linewidth=1, linestyle="dashed")
    fills = np.select([is_best, data.has_failed(builds)], [data.BEST_FILL, data.FAILED_FILL], -1)[is_drawn]
    axes.scatter(xs, ys, 48, list(map(figures.colour, fills)), edgecolors=figures.MUTED, linewidths=0.5, zorder=3)
    names = [figures.plain(name, _MOST_LETTERS) for name in builds["build"][is_drawn]]
    if names:
        figures.name_points(axes, np.stack([xs, ys], 1), dict(enumerate(names)))
    axes.set_xlabel(figures.plain(data.axis_title(measures[0])), fontsize=8, color=figures.MUTED)
    lacking = f". It leaves out {listed(builds['build'][~is_drawn], 3)}" * (not is_drawn.all())
    figures.caption(
        axes, f"{data.axis_title(measures[1])}. No other build beats the green ones on these two measures{lacking}"
    )
