"""Which figure each model gets."""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from lowerlens.errors import reading
from lowerlens.plots import allocation, changes, layout, schedule, timeline

_PLOTS: dict[str, Callable[..., Figure]] = {
    "layout": layout.plot_layout,
    "moves": layout.plot_moves,
    "timeline": timeline.plot_timeline,
    "memory": allocation.plot_plan,
    "rewrite": allocation.plot_rewrite,
    "schedule": schedule.plot_schedule,
    "review": changes.plot_review,
    "diff": changes.plot_diff,
    "history": changes.plot_history,
}


def plot(model: Any, *arguments: object) -> Figure:
    with reading(model.name):
        return _PLOTS[model._picture](model, *arguments)
