"""The figure of the allocation view."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lowerlens.base.artifact import memory_plans
from lowerlens.base.errors import UsageError
from lowerlens.base.frames import make_frame, rows_of
from lowerlens.base.units import format_bytes, listed
from lowerlens.models.memory.breakdown import UNUSED, on_device, roles_of
from lowerlens.models.memory.buffers import BUFFERS
from lowerlens.models.memory.model import MemoryPlan, is_whole
from lowerlens.models.memory.placement import drawn_offsets, live_bytes
from lowerlens.models.rewrite import Relocation, Rewrite, relocations_of
from lowerlens_widgets.memory.colours import colourings
from lowerlens_widgets.shell import figures
from lowerlens_widgets.shell.palette import NEUTRAL, Colouring, by_rank


def _coloured(plans: Sequence[MemoryPlan | None], colour_by: str | None) -> tuple[list[pd.DataFrame], Colouring]:
    """The buffers of each plan with their `fill`, and whether they are drawn: the owners in its first arena."""
    tables = []
    for plan in plans:
        buffers = make_frame(BUFFERS, {}) if plan is None else plan.buffers
        first = (buffers if plan is None else plan.arenas)["arena"].head(1)
        tables.append(buffers.assign(is_drawn=buffers["arena"].isin(first) & buffers["alias_of"].isna()))
    every = pd.concat(tables, ignore_index=True)
    ways = colourings(every, every["is_drawn"])
    if colour_by is not None and colour_by not in ways:
        raise UsageError(f"cannot be coloured by {colour_by!r}. It has {listed(map(repr, ways))}.")
    colouring = ways[colour_by or next(iter(ways))]
    fills = np.split(colouring.fill, np.cumsum([len(each) for each in tables])[:-1])
    return [each.assign(fill=fill) for each, fill in zip(tables, fills, strict=True)], colouring


def _draw_maps(panels: list[Axes], plans: dict[str, MemoryPlan | None], tables: list[pd.DataFrame]) -> None:
    arenas = [each[each["is_drawn"]] for each in tables]
    arenas = [each.assign(drawn=drawn_offsets(each)) if len(each) else each for each in arenas]
    top = max((float((each["drawn"] + each["size_bytes"]).max()) for each in arenas if len(each)), default=1)
    for axes, (title, plan), buffers in zip(panels, plans.items(), arenas, strict=True):
        if plan is None or buffers.empty:
            axes.set_axis_off()
            figures.caption(axes, f"{title}Nothing is planned")
            continue
        curve = live_bytes(buffers)
        axes.set(xlim=(0, curve.index[-1]), ylim=(0, 1.03 * max(top, curve.max(), 1)))
        axes.set_xlabel("step", color=figures.MUTED, fontsize=8)
        axes.locator_params(axis="x", integer=True)
        figures.bytes_axis(axes.yaxis, top, 6)
        corners = (
            buffers["first_step"],
            buffers["drawn"],
            buffers["last_step"] - buffers["first_step"] + 1,
            buffers["size_bytes"],
        )
        labels = buffers["module"].replace("", None).fillna(buffers["op"]).fillna(buffers["name"])
        figures.draw_boxes(axes, corners, buffers["fill"], labels)
        axes.step(curve.index, curve, where="post", color=figures.INK, linewidth=0.9)
        axes.axvline(curve.index[int(curve.argmax())] + 0.5, color=figures.ALARM, linewidth=1)
        lead = f"{title}{plan.headline}. " if title else f"In {plan.arenas['label'].iloc[0]}. " * is_whole(plan)
        unplaced = " Offsets are for illustration." if buffers["offset_bytes"].isna().any() else ""
        figures.caption(axes, f"{lead}The dark line is live bytes.{unplaced}")


def _add_legend(figure: Figure, colouring: Colouring, tables: list[pd.DataFrame]) -> None:
    drawn = {fill for each in tables for fill in each["fill"][each["is_drawn"]]}
    figures.add_legend(figure, {label: fill for label, fill in colouring.legend.items() if fill in drawn})


def _draw_peak(axes: Axes, plan: MemoryPlan, buffers: pd.DataFrame, colouring: Colouring) -> None:
    """A bar for each colour. Together they are the whole peak, and they are the map's legend too."""
    live = buffers.loc[on_device(plan.peak, plan.arenas).index]
    names = {fill: label for label, fill in colouring.legend.items()}
    labels = roles_of(live) if colouring.name == "role" else live["fill"].map(names)
    totals = live["size_bytes"].groupby(labels).sum().sort_values(ascending=False)
    sizes = {str(label): int(size) for label, size in totals.items()}
    drawn = set(buffers["fill"][buffers["is_drawn"]])
    sizes |= {label: 0 for label, fill in colouring.legend.items() if fill in drawn and label not in sizes}
    if unused := plan.breakdown["size_bytes"].sum() - sum(sizes.values()):
        sizes[UNUSED] = unused
    colours = [figures.colour(colouring.legend.get(label, NEUTRAL)) for label in sizes]
    bars = axes.barh(range(len(sizes)), list(sizes.values()), color=colours)
    axes.bar_label(bars, list(map(format_bytes, sizes.values())), padding=3, fontsize=8, color=figures.INK)
    swatches: dict[str, Any] = {"marker": "s", "s": 30, "clip_on": False, "transform": axes.get_yaxis_transform()}
    axes.scatter([-0.012] * len(sizes), range(len(sizes)), c=colours, **swatches)
    axes.tick_params(axis="y", pad=14)
    axes.set_yticks(range(len(sizes)), [figures.plain(label, 40) for label in sizes])
    axes.set(xlim=(0, 1.1 * max([1, *sizes.values()])), ylim=(len(sizes) - 0.4, -0.6), xticks=[])
    axes.spines["bottom"].set_visible(False)
    figures.caption(axes, f"Everything that is live at the peak, by {colouring.name}")


def plot_plan(plan: MemoryPlan, colour_by: str | None = None) -> Figure:
    tables, colouring = _coloured([plan], colour_by)
    if is_whole(plan):
        figure, panels = figures.new_figure(plan.name, plan.headline, 7, (1, 2.2))
        _draw_peak(panels.pop(0), plan, tables[0], colouring)
    else:
        figure, panels = figures.new_figure(plan.name, plan.headline, 5)
        _add_legend(figure, colouring, tables)
    _draw_maps(panels, {"": plan}, tables)
    return figure


def plot_rewrite(rewrite: Rewrite[Any]) -> Figure:
    if (relocations := relocations_of(rewrite)) is not None:
        return _plot_relocations(rewrite, relocations)
    figure, panels = figures.new_figure(rewrite.name, rewrite.headline, 6.5, (1, 1))
    sides = {"Before: ": rewrite.before, "After: ": rewrite.after}
    plans = {title: next(iter(memory_plans(side, 1).values()), None) for title, side in sides.items()}
    tables, colouring = _coloured(list(plans.values()), None)
    _draw_maps(panels, plans, tables)
    _add_legend(figure, colouring, tables)
    return figure


def _plot_relocations(rewrite: Rewrite[Any], relocations: pd.DataFrame) -> Figure:
    row, targets = pd.factorize(relocations["target"])
    figure, (axes,) = figures.new_figure(rewrite.name, rewrite.headline, 1.8 + 0.35 * min(len(targets), 40))
    reach = max((each.offset_bytes + each.size_bytes for each in rows_of(relocations, Relocation)), default=1)
    axes.set(xlim=(0, max(reach, 1)), ylim=(max(len(targets), 1), 0))
    axes.set_yticks(np.arange(len(targets)) + 0.45, [figures.plain(target, 24) for target in targets])
    figures.bytes_axis(axes.xaxis, reach)
    colouring = by_rank("role", relocations["role"], relocations["size_bytes"])
    labels = [f"virtual {each.name}, {format_bytes(each.size_bytes)}" for each in rows_of(relocations, Relocation)]
    figures.draw_boxes(axes, (relocations["offset_bytes"], row, relocations["size_bytes"], 0.9), colouring.fill, labels)
    figures.add_legend(figure, colouring.legend)
    return figure
