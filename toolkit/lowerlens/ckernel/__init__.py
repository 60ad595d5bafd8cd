"""C-Kernel-Engine graphs, their lowering, and the C schedule that is generated from them."""

from lowerlens.ckernel.cores import emit_schedule, lower
from lowerlens.ckernel.graph import Graph
from lowerlens.ckernel.staged import Staged

__all__ = ["Graph", "Staged", "emit_schedule", "lower"]
