"""Open the files that ML compilers and runtimes leave behind, as pandas frames and as views.

import lowerlens as ll

program = ll.load("model.pte")
program.segments
program.show()
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lowerlens import ckernel, errors, etdump, migraphx, pte, thunks, xla
    from lowerlens.base.artifact import Artifact
    from lowerlens.base.bridge import explore
    from lowerlens.base.bundled_files import sample, samples
    from lowerlens.base.cards import readable
    from lowerlens.base.errors import (
        ArgumentTypeError,
        FileError,
        ForeignError,
        FormatError,
        LimitError,
        LowerlensError,
        MismatchError,
        RewriteError,
        RunnerError,
        UsageError,
    )
    from lowerlens.comparisons.accuracy.comparison import accuracy
    from lowerlens.comparisons.accuracy.result import Accuracy
    from lowerlens.comparisons.builds.comparison import compare
    from lowerlens.comparisons.builds.result import Comparison
    from lowerlens.comparisons.check.checking import check
    from lowerlens.comparisons.check.result import Check
    from lowerlens.comparisons.diff.comparison import Diff, diff
    from lowerlens.comparisons.history.collection import collect
    from lowerlens.comparisons.history.result import History
    from lowerlens.comparisons.review.comparison import review
    from lowerlens.comparisons.review.result import Review
    from lowerlens.formats.executorch.runtime.record import record
    from lowerlens.formats.loader import load
    from lowerlens.formats.profiling import profile
    from lowerlens.models.layers.model import Layers
    from lowerlens.models.layout import ByteLayout
    from lowerlens.models.memory.footprint import Ram
    from lowerlens.models.memory.model import MemoryPlan
    from lowerlens.models.rewrite import Rewrite
    from lowerlens.models.schedule.model import Schedule
    from lowerlens.models.timeline.model import Timeline
    from lowerlens.wire.limits import limits

__version__ = "0.2.0"
__all__ = [
    "Accuracy",
    "ArgumentTypeError",
    "Artifact",
    "ByteLayout",
    "Check",
    "Comparison",
    "Diff",
    "FileError",
    "ForeignError",
    "FormatError",
    "History",
    "Layers",
    "LimitError",
    "LowerlensError",
    "MemoryPlan",
    "MismatchError",
    "Ram",
    "Review",
    "Rewrite",
    "RewriteError",
    "RunnerError",
    "Schedule",
    "Timeline",
    "UsageError",
    "accuracy",
    "check",
    "ckernel",
    "collect",
    "compare",
    "diff",
    "errors",
    "etdump",
    "explore",
    "limits",
    "load",
    "migraphx",
    "profile",
    "pte",
    "readable",
    "record",
    "review",
    "sample",
    "samples",
    "thunks",
    "xla",
]
# For each public name that is not itself a module, the module that defines it.
_HOMES = {
    "Artifact": "base.artifact",
    "explore": "base.bridge",
    "sample": "base.bundled_files",
    "samples": "base.bundled_files",
    "readable": "base.cards",
    "accuracy": "comparisons.accuracy.comparison",
    "Accuracy": "comparisons.accuracy.result",
    "compare": "comparisons.builds.comparison",
    "Comparison": "comparisons.builds.result",
    "Diff": "comparisons.diff.comparison",
    "diff": "comparisons.diff.comparison",
    "collect": "comparisons.history.collection",
    "History": "comparisons.history.result",
    "review": "comparisons.review.comparison",
    "Review": "comparisons.review.result",
    "check": "comparisons.check.checking",
    "Check": "comparisons.check.result",
    "profile": "formats.profiling",
    "record": "formats.executorch.runtime.record",
    "load": "formats.loader",
    "Layers": "models.layers.model",
    "ByteLayout": "models.layout",
    "Ram": "models.memory.footprint",
    "MemoryPlan": "models.memory.model",
    "Rewrite": "models.rewrite",
    "Schedule": "models.schedule.model",
    "Timeline": "models.timeline.model",
    "limits": "wire.limits",
}

# A type checker must not see this, or it would accept any name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Everything is imported when it is first named, so that the command starts before anything can fail."""
        from importlib import import_module

        from lowerlens.base.gc_pause import collector_paused

        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = "errors" if name.endswith("Error") else _HOMES.get(name)
        # Importing pandas is most of what a short script costs, and garbage collections are a good part of that.
        with collector_paused():
            module = import_module(f"{__name__}.{home or name}")
        globals()[name] = getattr(module, name) if home else module
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
