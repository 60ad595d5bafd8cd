"""Which figure each model gets."""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from lowerlens.errors import reading
from lowerlens.models.bridge import Model
from lowerlens.plots import allocation, layout, schedule, timeline

_PLOTS: dict[str, Callable[[Any], Figure]] = {
    "layout": layout.plot_layout,
    "moves": layout.plot_moves,
    "timeline": timeline.plot_timeline,
    "memory": allocation.plot_plan,
    "rewrite": allocation.plot_rewrite,
    "schedule": schedule.plot_schedule,
}


def plot(model: Model) -> Figure:
    with reading(model.name):
        return _PLOTS[model._picture](model)
