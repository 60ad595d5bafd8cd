"""ExecuTorch traces (ETDump), the ETRecords that name their events, and a writer."""

from lowerlens.etdump.record import Record
from lowerlens.etdump.trace import Trace
from lowerlens.etdump.writer import Writer

__all__ = ["Record", "Trace", "Writer"]
