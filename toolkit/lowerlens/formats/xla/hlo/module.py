"""An HLO module and its buffer assignment, with all that is worked out from them. Each part is built on first use."""

from functools import cached_property
from typing import Any

from lowerlens.formats.xla.fields import text
from lowerlens.formats.xla.hlo.arguments import Argument, read_arguments
from lowerlens.formats.xla.hlo.assignment import HloValues, Scheduled, assigned_values, flattened
from lowerlens.formats.xla.hlo.flow import Flow
from lowerlens.formats.xla.hlo.holders import Holders
from lowerlens.formats.xla.hlo.index import Index
from lowerlens.formats.xla.hlo.loops import Loops
from lowerlens.formats.xla.hlo.mesh import Mesh, Placement
from lowerlens.formats.xla.hlo.owners import HloOwners
from lowerlens.formats.xla.hlo.schema import HloProto, KnownShapes
from lowerlens.formats.xla.hlo.scopes import Stacks


class HloModule:
    def __init__(self, stored: Any, assignment: Any) -> None:
        self.stored, self.assignment, self.name = stored, assignment, text(stored.name)
        self.is_scheduled = bool(stored.schedule.sequences)
        self.has_assignment = bool(assignment.logical_buffers)
        self.is_placed = self.is_scheduled and self.has_assignment
        self.shapes = KnownShapes()
        # What a live object, an executable or another stage of a dump knows of its devices.
        self.given_devices: int | None = None
        self.given_mesh: Mesh | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        given = {"given_devices": self.given_devices, "given_mesh": self.given_mesh}
        return _unpickled, (self.stored.SerializeToString(), self.assignment.SerializeToString()), given

    @cached_property
    def index(self) -> Index:
        return Index(self.stored)

    @cached_property
    def stacks(self) -> Stacks:
        return Stacks(self.stored)

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.index)

    @cached_property
    def loops(self) -> Loops:
        return Loops(self.index)

    @cached_property
    def owners(self) -> HloOwners:
        return HloOwners(self.index, self.flow, self.stacks)

    @cached_property
    def arguments(self) -> dict[int | None, Argument]:
        return read_arguments(self.flow, self.owners)

    @cached_property
    def holders(self) -> Holders:
        return Holders(self.index, self.flow, self.owners, self.arguments)

    @cached_property
    def placement(self) -> Placement:
        return Placement(self.stored, self.index, self.given_devices, self.given_mesh)

    @cached_property
    def sequence(self) -> list[Scheduled]:
        return flattened(self.stored)

    @cached_property
    def values(self) -> HloValues:
        return assigned_values(self.sequence, self.assignment)

    @cached_property
    def donated(self) -> set[int]:
        """The numbers of the arguments whose bytes the program may write over."""
        entries = (*self.stored.input_output_alias.entries, *self.stored.buffer_donor.entries)
        return {each.parameter_number for each in entries}


def _unpickled(module: bytes, assignment: bytes) -> HloModule:
    proto = HloProto()
    proto.hlo_module.MergeFromString(module)
    proto.buffer_assignment.MergeFromString(assignment)
    return HloModule(proto.hlo_module, proto.buffer_assignment)
