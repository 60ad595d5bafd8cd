"""XLA thunks, in the forms that JAX writes, and their lowering onto physical memory."""

from lowerlens.thunks.executable import Executable
from lowerlens.thunks.lowering import lower

__all__ = ["Executable", "lower"]
