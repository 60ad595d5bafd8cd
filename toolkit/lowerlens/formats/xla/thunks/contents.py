"""What an executable's message holds, whichever of XLA's messages it is, and what its HLO says of each thunk."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from lowerlens.base.arrays import new_row
from lowerlens.base.errors import FormatError
from lowerlens.base.findings import Finding, finding
from lowerlens.formats.xla.descriptors import HOW_TO_GET_THUNKS
from lowerlens.formats.xla.fields import text
from lowerlens.formats.xla.hlo.assignment import LARGEST_BYTES, Assigned, in_steps, read_allocations
from lowerlens.formats.xla.hlo.mesh import Mesh
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.formats.xla.hlo.schema import KnownShapes
from lowerlens.formats.xla.hlo.scopes import Stacks
from lowerlens.formats.xla.thunks import gpu_kinds, wrappers
from lowerlens.formats.xla.thunks.nodes import Thunk, walk
from lowerlens.formats.xla.thunks.wrappers import Unwrapped
from lowerlens.models.shapes import Shape


class Description(NamedTuple):
    opcode: str | None = None
    result: Shape | None = None
    scope: str | None = None
    source: str | None = None


def describe_instructions(module: Any, stacks: Stacks, names: Collection[str]) -> dict[str, Description]:
    """Callers come after their fusions, which hold most instructions, so a search from the end is soon over."""
    wanted, shapes, found = {name.encode(): name for name in names}, KnownShapes(), {}
    for computation in reversed(module.computations):
        for each in computation.instructions[:]:
            if (name := wanted.get(each.name)) is not None and name not in found:
                metadata = each.metadata
                scope, source = text(metadata.op_name) or None, stacks.source(metadata)
                found[name] = new_row(Description, (text(each.opcode), shapes.of(each.shape).shape, scope, source))
        if len(found) == len(wanted):
            break
    return found


class ExecutableContents:
    """The state that an `Executable` shares with its frames and with the lowering."""

    def __init__(self, unwrapped: Unwrapped) -> None:
        self.unwrapped = unwrapped
        self.message = message = unwrapped.message
        self.is_cpu = isinstance(message, wrappers.CpuExecutable)
        self.is_gpu_executable = isinstance(message, wrappers.GpuExecutable)
        # A bare thunk or sequence is read as an executable that has nothing else.
        whole = message if self.is_cpu or self.is_gpu_executable else wrappers.GpuExecutable()
        self.assignment = whole.buffer_assignment
        self.constants: Sequence[Any]
        if self.is_cpu:
            configured = whole.hlo_module
            own_name, own_table, self.constants = b"", (), ()
        else:
            configured = whole.hlo_module_with_config
            own_name, own_table, self.constants = whole.module_name, whole.buffer_allocations.values, whole.constants
        self.module, config = configured.hlo_module, configured.config
        self.module_name = text(own_name or self.module.name)
        self.hlo = HloModule(self.module, self.assignment)
        self.hlo.given_devices = max(config.replica_count * config.num_partitions, 0) or None
        self.nodes = walk(message)
        _check_slices(self.nodes)
        self.allocations = read_allocations(own_table or self.assignment.buffer_allocations)
        if unwrapped.old_names or self._is_before_0_10():
            for node in self.nodes:
                node.kind = gpu_kinds.OLD_NAMES.get(node.kind, node.kind)

    def __reduce__(self) -> tuple[Any, ...]:
        return ExecutableContents, (self.unwrapped,), (self.hlo.given_mesh,)

    def __setstate__(self, state: tuple[Mesh | None]) -> None:
        (self.hlo.given_mesh,) = state

    @cached_property
    def descriptions(self) -> list[Description]:
        """For each thunk, what the module says of the instruction that its annotation names."""
        described = describe_instructions(self.module, self.hlo.stacks, {node.annotation for node in self.nodes})
        unknown = Description()
        return [described.get(node.annotation, unknown) for node in self.nodes]

    def assigned(self) -> list[Assigned] | None:
        """None unless it holds a buffer assignment that is about these thunks, as a lowered executable does not."""
        sizes = [(each.index, each.size) for each in self.assignment.buffer_allocations]
        if not self.hlo.has_assignment or sizes != [(each.allocation, each.size_bytes) for each in self.allocations]:
            return None
        known = {each.name for each in self.hlo.sequence}
        if any(node.uses and not node.private and node.annotation not in known for node in self.nodes):
            return None
        names = [None if node.private else node.annotation for node in self.nodes]
        return in_steps(self.hlo.sequence, self.hlo.values.every, names, [node.parent for node in self.nodes])

    def why_no_thunks(self) -> Finding:
        """An executable of the older format has no name and no table of its own; an identity program has both."""
        if self.message.HasField("module_name"):
            return finding("no_thunks", "The program needs no thunks: it only hands its inputs back.")
        if self.message.HasField("buffer_allocations"):
            return finding(
                "no_thunks", "The proto has allocations and no thunks. It may be cut off.", severity="warning"
            )
        raise FormatError(
            "is a GPU executable that stores no thunks, as jax 0.8 and 0.9 write them by default. "
            f"{HOW_TO_GET_THUNKS} With 0.9.2, set XLA_FLAGS=--xla_gpu_experimental_aot_compiled_thunks=true."
        )

    def _is_before_0_10(self) -> bool:
        """No version is stored, but only those releases pair collectives by id or leave out the buffer assignment."""
        if any(node.category == "collective" and "starts" in node.attributes for node in self.nodes):
            return True
        return (
            self.is_gpu_executable
            and self.message.HasField("hlo_module_with_config")
            and not self.message.HasField("buffer_assignment")
        )


def _check_slices(nodes: list[Thunk]) -> None:
    for position, node in enumerate(nodes):
        for use in node.uses:
            if not (0 <= use.offset <= LARGEST_BYTES and 0 <= use.size <= LARGEST_BYTES):
                raise FormatError(
                    f"is damaged: thunk {position} has a slice of {use.size:,} bytes at offset {use.offset:,}."
                )
