"""The figures of a sensitivity and of a quantization, which for a tuning has its trials too."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from lowerlens.base.units import counted, format_bytes
from lowerlens.models.precision import Quantization, Sensitivity, Tuning
from lowerlens_widgets.precision import data
from lowerlens_widgets.shell import figures

_MOST_LAYERS, _MOST_NOTES = 20, 4
_ROW_INCHES, _LINE_INCHES, _SCATTER_INCHES = 0.2, 0.15, 3.2
_NAME_LETTERS = 44


def _name(module: str) -> str:
    return figures.plain(module, _NAME_LETTERS)


def _note_lines(findings: pd.DataFrame, *more: str) -> list[str]:
    said = findings["message"].tolist()
    if len(said) > _MOST_NOTES:
        said[_MOST_NOTES:] = [f"The view has {counted(len(said) - _MOST_NOTES, 'more finding')}."]
    return [line for text in (*more, *said) for line in figures.wrapped(text, 8)]


def _new_figure(model: Sensitivity | Quantization[Any], heights: list[float], lines: list[str]) -> tuple[Figure, Any]:
    """The lines go beneath the panels."""
    heights = heights + [_LINE_INCHES * len(lines)] * bool(lines)
    figure, panels = figures.new_figure(model.name, model.headline, 1.5 + 1.1 * sum(heights), heights)
    if lines:
        (words := panels.pop()).set_axis_off()
        place = figure.transFigure, words.transAxes
        style: dict[str, Any] = {"xycoords": place, "va": "top", "fontsize": 8, "color": figures.MUTED}
        words.annotate("\n".join(lines), (0.01, 1), in_layout=False, annotation_clip=False, **style)
    return figure, panels


def _value_axis(axes: Axes, values: Any, unit: str, ends: tuple[str, str], has_zero: bool) -> Any:
    """Set the vertical axis up, and give the values' heights. An infinite one lies on a dashed line beyond the rest."""
    finite = [*values[np.isfinite(values)], *[0.0] * has_zero] or [0.0]
    low, high = min(finite), max(finite)
    span = high - low or abs(high) / 5 or 1
    shelves = low - 0.2 * span, high + 0.2 * span
    steps = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low - span / 20, high + span / 20)
    ticks = {tick: f"{tick + 0:.6g}{unit}" for tick in steps if low - span / 20 <= tick <= high + span / 20}
    for infinity, shelf, label in zip((-np.inf, np.inf), shelves, ends, strict=True):
        if infinity in values:
            ticks[shelf] = label
            axes.axhline(shelf, color=figures.MUTED, linewidth=0.6, linestyle="dashed", zorder=0)
    heights = values.clip(*shelves)
    reach = [low, high, *heights[~np.isnan(heights)]]
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set_ylim(min(reach) - span / 12, max(reach) + span / 12)
    axes.grid(color=figures.GREY, linewidth=0.5)
    axes.set_axisbelow(True)
    return heights


def plot_sensitivity(sensitivity: Sensitivity) -> Figure:
    modules = sensitivity.modules
    measure, colouring = data.measures_in(modules, data.GAIN_TITLES)[0], data.by_role(modules)
    gains, sizes = data.floats(modules[measure]), data.floats(modules["extra_bytes"])
    unknown = int(np.isnan(gains).sum())
    lacking = [f"The picture leaves out {counted(unknown, 'layer')} whose gain is not known."] * bool(unknown)
    figure, (axes,) = _new_figure(sensitivity, [_SCATTER_INCHES], _note_lines(sensitivity.findings, *lacking))
    heights = _value_axis(axes, gains, " dB" * (measure == "gain_db"), ("-∞", "∞"), has_zero=True)
    colours = [figures.colour(fill) for fill in colouring.fill]
    axes.scatter(sizes, heights, 36, colours, edgecolors=figures.MUTED, linewidths=0.4)
    if data.is_spread(modules["extra_bytes"]):
        # Linear below the smallest size, which leaves a place for 0.
        least = 2 ** np.floor(np.log2(sizes[sizes > 0].min()))
        axes.set_xscale("symlog", base=2, linthresh=least, linscale=0.5)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: format_bytes(value)))
        axes.set_xlim(sizes.min() - least / 3, 1.3 * sizes.max())
    else:
        reach = max(np.abs(sizes).max(), 8)
        figures.bytes_axis(axes.xaxis, reach)
        axes.set_xlim(min(sizes.min(), 0) - reach / 30, max(sizes.max(), 0) + reach / 20)
    axes.set_xlabel(data.BYTES_TITLE, fontsize=8, color=figures.MUTED)
    labels, named = data.labels_of(modules), data.named_rows(modules, measure)
    figures.name_points(axes, np.stack([sizes, heights], 1), {row: _name(labels[row]) for row in named})
    figures.caption(axes, f"{data.GAIN_TITLES[measure]} if this layer alone stays in float")
    figures.add_legend(figure, colouring.legend)
    return figure


def plot_quantization(quantization: Quantization[Any]) -> Figure:
    changes = quantization.changes
    colouring = data.by_scheme(changes)
    layers = changes.assign(fill=colouring.fill, module=data.labels_of(changes))
    shown = layers.sort_values(["after_bytes", "before_bytes"], ascending=False, kind="stable").head(_MOST_LAYERS)
    trials = quantization.trials if isinstance(quantization, Tuning) else None
    heights = [_ROW_INCHES * max(len(shown), 3)] + [_SCATTER_INCHES] * (trials is not None)
    figure, (bars, *more) = _new_figure(quantization, heights, _note_lines(quantization.findings))
    _draw_layers(bars, shown)
    cut = f"; the {len(shown)} of {len(changes):,} that are largest afterwards" * (len(shown) < len(changes))
    figures.caption(bars, f"Each layer's weights, outlined before and filled after{cut}")
    if trials is not None:
        _draw_trials(more[0], data.whole_trials(trials))
    figures.add_legend(figure, colouring.legend)
    return figure


def _draw_layers(axes: Axes, layers: pd.DataFrame) -> None:
    lines, before, after = range(len(layers)), data.floats(layers["before_bytes"]), data.floats(layers["after_bytes"])
    axes.barh(lines, after, 0.7, color=[figures.colour(fill) for fill in layers["fill"]])
    axes.barh(lines, before, 0.7, fill=False, edgecolor=figures.MUTED, linewidth=0.5)
    reach = max(before.max(initial=1), after.max(initial=1))
    for line, layer in enumerate(layers.to_dict("records")):
        is_refused = pd.notna(layer["reason"])
        text = f"{format_bytes(before[line])} → " * pd.notna(layer["scheme"]) + format_bytes(after[line])
        text += f", not in {layer['asked_scheme']}" * is_refused
        style: dict[str, Any] = figures.TEXT | {"color": figures.ALARM if is_refused else figures.MUTED}
        axes.text(max(before[line], after[line]) + reach / 100, line, text, **style)
    axes.set_yticks(lines, list(map(_name, layers["module"])), color=figures.INK)
    axes.set(xlim=(0, 1.45 * reach), ylim=(max(len(layers), 3) - 0.4, -0.6))
    figures.bytes_axis(axes.xaxis, 1.45 * reach)


def _draw_trials(axes: Axes, trials: pd.DataFrame) -> None:
    measure = data.measures_in(trials, data.TRIAL_TITLES)[0]
    unit, ends = " dB" * (measure == "sqnr_db"), ("no signal", "exact")
    placed = trials.assign(height=_value_axis(axes, data.floats(trials[measure]), unit, ends, has_zero=False))
    for trial in placed.dropna(subset="height").to_dict("records"):
        point = trial["file_bytes"], trial["height"]
        face = figures.MUTED if trial["passed"] else "none"
        marker, size = "D" if trial["kind"] == "check" else "o", 80 if trial["chosen"] else 30
        axes.scatter(*point, size, marker=marker, facecolors=face, edgecolors=figures.INK, linewidths=0.7)
        if trial["chosen"] and trial["kind"] == "search":
            is_late = 2 * point[0] > trials["file_bytes"].min() + trials["file_bytes"].max()
            side: dict[str, Any] = {"ha": "right" if is_late else "left", "textcoords": "offset points"}
            axes.annotate(f"Chosen: {trial['label']}", point, (-9 if is_late else 9, 9), **side, **figures.TEXT)
    figures.bytes_axis(axes.xaxis, np.ptp(axes.get_xlim()))
    title = f"{data.TRIAL_TITLES[measure]} against the file's size"
    figures.caption(axes, f"{title}. Filled marks meet the floor, and diamonds are checks on held-out batches")
