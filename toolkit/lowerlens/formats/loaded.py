"""What `load` gives, as a type checker and an editor see it.

A file's format is told by its content, so no signature can know it. `Loaded` therefore has the members of every kind of
artifact. It is never made, and only a type checker imports this module.
"""

from typing import Any

from lowerlens.formats.ckernel.graph import Graph
from lowerlens.formats.ckernel.v8_graph import Staged
from lowerlens.formats.executorch.etdump.trace import Trace
from lowerlens.formats.executorch.etrecord.record import Record
from lowerlens.formats.executorch.pte.bundle import Bundle
from lowerlens.formats.executorch.pte.datafile import DataFile
from lowerlens.formats.executorch.runtime.profiling import ProfiledTrace
from lowerlens.formats.migraphx.log import Log
from lowerlens.formats.migraphx.program import Program as MigraphxProgram
from lowerlens.formats.xla.dump import Dump
from lowerlens.formats.xla.hlo.program import Hlo
from lowerlens.formats.xla.oom.report import OutOfMemory
from lowerlens.formats.xla.profile.profiled import ProfiledTrace as XlaProfiledTrace
from lowerlens.formats.xla.profile.trace import Trace as XlaTrace
from lowerlens.formats.xla.thunks.executable import Executable


class Loaded(  # type: ignore[misc]
    Graph,
    Staged,
    Bundle,
    Trace,
    DataFile,
    Record,
    MigraphxProgram,
    Log,
    XlaTrace,
    Hlo,
    Executable,
    Dump,
    OutOfMemory,
):
    # A trace's attribute, and a method of a log, a dump and a profile.
    program: Any


class Profiled(ProfiledTrace, XlaProfiledTrace):  # type: ignore[misc]
    """Likewise for what `profile` gives."""

    program: Any
