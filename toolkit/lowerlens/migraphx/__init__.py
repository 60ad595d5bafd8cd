"""MIGraphX programs, logs and perf reports, and the passes that decide their memory."""

from lowerlens.migraphx.allocation import AllocationModel
from lowerlens.migraphx.log import Log
from lowerlens.migraphx.passes import dead_code_elimination, memory_coloring, replace_allocate
from lowerlens.migraphx.program import Program

__all__ = ["AllocationModel", "Log", "Program", "dead_code_elimination", "memory_coloring", "replace_allocate"]
