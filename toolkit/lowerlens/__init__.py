"""Open the files that ML compilers and runtimes leave behind, as pandas frames and as views.

import lowerlens as ll

program = ll.load("model.pte")
program.segments
program.show()
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from lowerlens.bundled import sample, samples
from lowerlens.errors import LowerlensError
from lowerlens.loading import load
from lowerlens.models.artifact import Artifact
from lowerlens.models.layout import ByteLayout
from lowerlens.models.memory import MemoryPlan
from lowerlens.models.rewrite import Rewrite
from lowerlens.models.schedule import Schedule
from lowerlens.models.timeline import Timeline
from lowerlens.wire.limits import limits

if TYPE_CHECKING:
    from lowerlens import ckernel, etdump, migraphx, pte, thunks

__version__ = "0.1.0"
__all__ = [
    "Artifact",
    "ByteLayout",
    "LowerlensError",
    "MemoryPlan",
    "Rewrite",
    "Schedule",
    "Timeline",
    "ckernel",
    "etdump",
    "limits",
    "load",
    "migraphx",
    "pte",
    "sample",
    "samples",
    "thunks",
]


def __getattr__(name: str) -> ModuleType:
    """A format's package is imported when it is first named."""
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
