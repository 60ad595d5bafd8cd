"""JAX's profiles, HLO modules, dump folders and out-of-memory reports. Executables are in `thunks`."""

from lowerlens.formats.xla.dump import Dump
from lowerlens.formats.xla.hlo.program import Hlo
from lowerlens.formats.xla.oom.report import OutOfMemory
from lowerlens.formats.xla.profile.profiled import ProfiledTrace
from lowerlens.formats.xla.profile.trace import Trace

__all__ = ["Dump", "Hlo", "OutOfMemory", "ProfiledTrace", "Trace"]
