"""The artifact for one HLO module."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import pandas as pd
from google.protobuf.message import DecodeError

from lowerlens.base.artifact import Artifact, Capabilities, View, choose, label_of, with_layers
from lowerlens.base.errors import parser_failures
from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import Lazy, frame, frame_of
from lowerlens.base.gc_pause import collector_paused
from lowerlens.base.model import Model
from lowerlens.base.units import counted
from lowerlens.formats.xla.advice.subject import Subject
from lowerlens.formats.xla.advice.table import advice_on
from lowerlens.formats.xla.hlo import tables
from lowerlens.formats.xla.hlo.assignment import Allocation, memory_text, read_allocations
from lowerlens.formats.xla.hlo.collectives import CollectiveRow, collectives_of
from lowerlens.formats.xla.hlo.copies import Copy, copies_of
from lowerlens.formats.xla.hlo.layers import module_weights, step_layers
from lowerlens.formats.xla.hlo.memory import memory_plan
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.formats.xla.hlo.schedule import assigned_in_steps, fused_instructions, hlo_schedule
from lowerlens.formats.xla.hlo.schema import HloProto, is_module
from lowerlens.formats.xla.hlo.settings import settings_of
from lowerlens.models.layers.model import Layers
from lowerlens.models.memory.model import MemoryPlan
from lowerlens.models.schedule.model import Fused, Schedule, attach

HOW_TO_GET_MEMORY = (
    "Only optimized HLO with its buffer assignment has a memory plan. Give ll.load a Compiled, a jitted function with "
    "args=, a profile, or the folder of --xla_dump_to."
)
_NO_DEBUG_INFO = (
    "No instruction carries its name from JAX, so modules, stages and lines are unknown. Pass the Lowered itself to "
    'll.load, or print it with lowered.as_text("hlo", debug_info=True).'
)


class Hlo(Artifact):
    """An HLO module, before or after optimization. `load` makes one, and so does `program` of a profile or a dump."""

    kind = "hlo"
    _title = "HLO module"

    def __init__(self, name: str, proto: Any, findings: Iterable[Finding] = (), part: str | None = None) -> None:
        """`part` is its name among the programs of a profile or a dump."""
        super().__init__(name, findings)
        self._module = HloModule(proto.hlo_module, proto.buffer_assignment)
        self._part = part or self._module.name
        self._allocations = read_allocations(proto.buffer_assignment.buffer_allocations, proto.hlo_module)

    @frame
    def computations(self) -> pd.DataFrame:
        """One row per computation, fused ones included."""
        return tables.computations_frame(self._module)

    @frame
    def instructions(self) -> pd.DataFrame:
        """One row per instruction, fused ones included. Those that do work on their own have a `step`."""
        return tables.instructions_frame(self._module)

    @frame
    def parameters(self) -> pd.DataFrame:
        """One row per argument, under JAX's name for it. `dims` and `size_bytes` are those on one device."""
        return frame_of(tables.ParameterRow, tables.parameter_rows(self._module))

    @frame
    def collectives(self) -> pd.DataFrame:
        """One row per collective, with the line that needs it. `size_bytes` is one result on one device."""
        return frame_of(CollectiveRow, (row for _, row in collectives_of(self._module)))

    @frame
    def allocations(self) -> pd.DataFrame:
        """One row per allocation. Empty without a buffer assignment."""
        return frame_of(Allocation, self._allocations)

    @frame
    def copies(self) -> pd.DataFrame:
        """Each copy and transpose, with its producer, its consumers and its cause."""
        return frame_of(Copy, copies_of(self._module))

    def summary(self) -> dict[str, str]:
        """Summarize the file in a few facts.

        Returns:
            The module, its counts, its commonest steps and its memory, each under a label.

        Raises:
            LimitError: Its computations nest too deeply.
        """
        module, bodies = self._module, self._module.index.bodies
        ops = Counter(each.instruction.opcode for each in module.flow.steps)
        instructions = counted(sum(len(each.instructions) for each in bodies), "instruction")
        return {
            "module": f"{module.name or '(no name)'}, {'scheduled' if module.is_scheduled else 'not scheduled'}",
            "holds": f"{instructions} in {counted(len(bodies), 'computation')}; {counted(ops.total(), 'step')}",
            "commonest": ", ".join(f"{op} ({count:,})" for op, count in ops.most_common(4)) or "none",
            "memory": memory_text(self._allocations),
        }

    @cached_property
    def _schedule(self) -> Schedule:
        with collector_paused():
            return hlo_schedule(label_of(self), self._module, self._part or None)

    @cached_property
    def _layered_schedule(self) -> Schedule:
        return attach(self._schedule, layers=self.layers, fused=self._fused)

    def _fused(self) -> list[Fused]:
        return fused_instructions(self._module, self._schedule, [each.instruction for each in self._module.flow.steps])

    @cached_property
    def _plan(self) -> MemoryPlan:
        with collector_paused():
            assigned = assigned_in_steps(self._module)
            return memory_plan(self._schedule, self._part or None, self._allocations, assigned, self._module.holders)

    @cached_property
    def _layers(self) -> Layers:
        with collector_paused():
            module, instructions = self._module, [each.instruction for each in self._module.flow.steps]
            memory = self.memory if module.is_placed else None
            return step_layers(module, self._schedule, instructions, module_weights(module), memory, self._advice)

    @cached_property
    def _advice(self) -> Lazy[list[Finding]]:
        module, instructions = self._module, [each.instruction for each in self._module.flow.steps]
        subject = Subject(module, self._part or None, instructions, self.memory if module.is_placed else None)
        return Lazy(lambda: advice_on(subject))

    def _of_part(self, attribute: str) -> Callable[[str | None], Any]:
        def model(part: str | None) -> Any:
            choose([self._part], part, self._part, "program")
            return getattr(self, attribute)

        return model

    def _capabilities(self) -> Capabilities:
        module = self._module
        models: dict[View, Callable[..., Model]] = {"schedule": self._of_part("_layered_schedule")}
        if module.is_placed:
            models["memory"] = self._of_part("_plan")
        with collector_paused():
            knows_modules = any(each.module for each in module.owners.of_steps.values())
        return Capabilities(
            with_layers(models, self._of_part("_layers"), knows_modules),
            operations=lambda: tables.hlo_operations(module, self._schedule, self._layers),
            settings=lambda: settings_of(module),
            advice={
                "memory": HOW_TO_GET_MEMORY,
                "timeline": "Record a profile with jax.profiler.trace, and load that.",
            },
        )

    def _inspect(self) -> Iterator[Finding]:
        every = self._module.index.by_name.values()
        if not self._module.index.entry.instructions:
            yield finding("no_entry", "The module lacks its entry computation, so it is cut off or damaged.")
        elif self._module.name.startswith("jit_") and not any(each.op_name for each in every):
            yield finding("no_debug_info", _NO_DEBUG_INFO)
        yield from self._advice()


def parse_proto(data: bytes) -> Any:
    """An HloProto, from one or from a bare module."""
    proto = HloProto()
    with parser_failures("is an HLO proto that is cut off or damaged", DecodeError):
        (proto.hlo_module if is_module(memoryview(data)) else proto).MergeFromString(data)
    return proto


def hlo_advice(hlo: Hlo) -> list[Finding]:
    return hlo._advice()  # noqa: SLF001


def module_in(hlo: Hlo) -> HloModule:
    return hlo._module  # noqa: SLF001
