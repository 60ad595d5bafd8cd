"""ExecuTorch traces (ETDump), the ETRecords that name their events, and a writer."""

from lowerlens.formats.executorch.etdump.trace import Trace
from lowerlens.formats.executorch.etdump.writer import Writer
from lowerlens.formats.executorch.etrecord.record import Record
from lowerlens.formats.executorch.runtime.profiling import ProfiledTrace

__all__ = ["ProfiledTrace", "Record", "Trace", "Writer"]
