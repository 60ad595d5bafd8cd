"""Open the files that ML compilers and runtimes leave behind, as pandas frames and as views.

import lowerlens as ll

program = ll.load("model.pte")
program.segments
program.show()
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lowerlens.collector import collector_paused

# Importing pandas is most of what a command costs, and collections are a good part of that.
with collector_paused():
    from lowerlens.bundled import sample, samples
    from lowerlens.errors import LowerlensError
    from lowerlens.loading import load
    from lowerlens.models.artifact import Artifact
    from lowerlens.models.bridge import explore
    from lowerlens.models.layout import ByteLayout
    from lowerlens.models.memory import MemoryPlan
    from lowerlens.models.rewrite import Rewrite
    from lowerlens.models.schedule import Schedule
    from lowerlens.models.timeline import Timeline
    from lowerlens.wire.limits import limits

if TYPE_CHECKING:
    from lowerlens import ckernel, etdump, migraphx, pte, thunks
    from lowerlens.regression.collecting import collect
    from lowerlens.regression.diffing import Diff, diff
    from lowerlens.regression.history import History
    from lowerlens.regression.results import Review
    from lowerlens.regression.reviewing import review

__version__ = "0.1.0"
__all__ = [
    "Artifact",
    "ByteLayout",
    "Diff",
    "History",
    "LowerlensError",
    "MemoryPlan",
    "Review",
    "Rewrite",
    "Schedule",
    "Timeline",
    "ckernel",
    "collect",
    "diff",
    "etdump",
    "explore",
    "limits",
    "load",
    "migraphx",
    "pte",
    "review",
    "sample",
    "samples",
    "thunks",
]
_COMPARISONS = {
    "Diff": "diffing",
    "History": "history",
    "Review": "results",
    "collect": "collecting",
    "diff": "diffing",
    "review": "reviewing",
}


def __getattr__(name: str) -> Any:
    """The formats and the comparisons are imported when they are first named."""
    if name in _COMPARISONS:
        return getattr(import_module(f"{__name__}.regression.{_COMPARISONS[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
