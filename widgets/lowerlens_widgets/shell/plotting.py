"""Which figure each model gets."""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from lowerlens.base.errors import about_file
from lowerlens.base.frames import HasFrames
from lowerlens.comparisons.accuracy.result import Accuracy
from lowerlens.comparisons.builds.result import Comparison
from lowerlens.comparisons.check.result import Check
from lowerlens.comparisons.diff.comparison import Diff
from lowerlens.comparisons.history.result import History
from lowerlens.comparisons.review.result import Review
from lowerlens.models.layers.model import Layers
from lowerlens.models.layout import ByteLayout
from lowerlens.models.memory.model import MemoryPlan
from lowerlens.models.precision import Quantization, Sensitivity
from lowerlens.models.rewrite import Rewrite, listing_of
from lowerlens.models.schedule.model import Schedule
from lowerlens.models.timeline.model import Timeline
from lowerlens_widgets.accuracy import figure as accuracy
from lowerlens_widgets.builds import figure as builds
from lowerlens_widgets.graph import figure as graph
from lowerlens_widgets.layers import figure as layers
from lowerlens_widgets.layout import figure as layout
from lowerlens_widgets.memory import figure as memory
from lowerlens_widgets.precision import figure as precision
from lowerlens_widgets.review import figure as review
from lowerlens_widgets.timeline import figure as timeline


def _plot_rewrite(rewrite: Rewrite[Any]) -> Figure:
    return layout.plot_moves(rewrite) if listing_of(rewrite) is None else memory.plot_rewrite(rewrite)


_PLOTS: dict[type, Callable[..., Figure]] = {
    Layers: layers.plot_layers,
    ByteLayout: layout.plot_layout,
    Timeline: timeline.plot_timeline,
    MemoryPlan: memory.plot_plan,
    Sensitivity: precision.plot_sensitivity,
    Quantization: precision.plot_quantization,
    Rewrite: _plot_rewrite,
    Schedule: graph.plot_schedule,
    Check: review.plot_check,
    Review: review.plot_review,
    Diff: review.plot_diff,
    Comparison: builds.plot_builds,
    Accuracy: accuracy.plot_accuracy,
    History: review.plot_history,
}


def plot(model: HasFrames, *arguments: object) -> Figure:
    draw = next(draw for model_type, draw in _PLOTS.items() if isinstance(model, model_type))
    with about_file(model.name):
        return draw(model, *arguments)
