"""The artifact for anything that holds XLA thunks."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

import pandas as pd

from lowerlens.base.arguments import PathLike
from lowerlens.base.artifact import Artifact, Capabilities, View, choose, label_of, with_layers
from lowerlens.base.errors import RewriteError, about_file
from lowerlens.base.findings import Finding
from lowerlens.base.frames import Lazy, frame, frame_of
from lowerlens.base.gc_pause import collector_paused
from lowerlens.base.model import Model
from lowerlens.base.units import counted
from lowerlens.formats.xla.advice.subject import Subject
from lowerlens.formats.xla.advice.table import advice_on
from lowerlens.formats.xla.hlo.arguments import Argument
from lowerlens.formats.xla.hlo.assignment import Allocation, memory_text
from lowerlens.formats.xla.hlo.copies import Copy, copies_of
from lowerlens.formats.xla.hlo.index import Indexed
from lowerlens.formats.xla.hlo.layers import SMALLEST_CONSTANT, Held, step_flops, step_layers
from lowerlens.formats.xla.hlo.memory import memory_plan
from lowerlens.formats.xla.hlo.schedule import fused_instructions
from lowerlens.formats.xla.hlo.scopes import module_of
from lowerlens.formats.xla.hlo.settings import settings_of
from lowerlens.formats.xla.hlo.tables import ParameterRow, parameter_rows
from lowerlens.formats.xla.thunks import checks, tables
from lowerlens.formats.xla.thunks.contents import ExecutableContents
from lowerlens.formats.xla.thunks.notation import READ, WRITE
from lowerlens.formats.xla.thunks.schedule import collectives_frame, thunk_schedule
from lowerlens.formats.xla.thunks.wrappers import Unwrapped
from lowerlens.models.layers.model import Layers
from lowerlens.models.memory.model import MemoryPlan
from lowerlens.models.profile.model import step_operations
from lowerlens.models.schedule.model import Fused, Schedule, attach
from lowerlens.wire.atomic_file import save_bytes


def _weights(contents: ExecutableContents) -> list[Held]:
    """Each is read up to the first write: a donated argument's bytes go on to hold other values."""
    arguments, weights = contents.hlo.arguments, dict[int, Held]()
    for each in contents.allocations:
        argument = arguments.get(each.parameter) or Argument(f"allocation {each.allocation}")
        if argument.is_weight or (each.role == "constant" and each.size_bytes >= SMALLEST_CONSTANT):
            weights[each.allocation] = Held(each.allocation, argument, each.size_bytes, [])
    intact = set(weights)
    for thunk, node in enumerate(contents.nodes):
        if not node.private:
            for allocation in intact.intersection(use.allocation for use in node.uses if use.access == READ):
                weights[allocation].readers.append(thunk)
            intact.difference_update(use.allocation for use in node.uses if use.access == WRITE)
    return list(weights.values())


class Executable(Artifact):
    """The thunks of an XLA executable, for the GPU or the CPU. `load` makes one."""

    kind = "thunks"
    _title = "XLA executable"

    def __init__(self, name: str, unwrapped: Unwrapped, findings: Iterable[Finding] = ()) -> None:
        self._contents = contents = ExecutableContents(unwrapped)
        findings = [*findings, *checks.kind_findings(contents)]
        if contents.is_gpu_executable and not contents.nodes:
            findings.append(contents.why_no_thunks())
        super().__init__(name, findings)

    @frame
    def thunks(self) -> pd.DataFrame:
        """One row per thunk, in pre-order. Ids need not be in order or unique, so `thunk` is the key.

        `repeat` is how often it runs if every branch around it is taken, and is missing in a loop of unknown length.
        """
        return tables.thunks_frame(self._contents)

    @frame
    def slices(self) -> pd.DataFrame:
        """One row per slice. `access` is missing where XLA does not count it."""
        return tables.slices_frame(self._contents.nodes)

    @frame
    def allocations(self) -> pd.DataFrame:
        """One row per allocation. `space` tells the host's memory from the device's."""
        return frame_of(Allocation, self._contents.allocations)

    @frame
    def constants(self) -> pd.DataFrame:
        """The GPU executable's list of constants, which is incomplete from jax 0.10 on."""
        return tables.constants_frame(self._contents)

    @frame
    def parameters(self) -> pd.DataFrame:
        """One row per argument, under JAX's name for it. `dims` and `size_bytes` are those on one device."""
        return frame_of(ParameterRow, parameter_rows(self._contents.hlo))

    @frame
    def collectives(self) -> pd.DataFrame:
        """One row per collective, with the line that needs it and the thunks that run on other streams meanwhile."""
        return collectives_frame(self._contents.nodes, self.thunks, self._contents.hlo)

    @frame
    def copies(self) -> pd.DataFrame:
        """Each copy and transpose of the HLO module, with its producer, its consumers and its cause."""
        thunks = {node.annotation: at for at, node in reversed(list(enumerate(self._contents.nodes)))}
        return frame_of(Copy, (each._replace(step=thunks.get(each.name)) for each in copies_of(self._contents.hlo)))

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write the bare proto, without the wrappers that it came in, and with every field that it had.

        Args:
            path: Where to write.
            overwrite: Whether to replace a file that is there.

        Returns:
            The path written.

        Raises:
            FileError: The file exists, or cannot be written.
            RewriteError: The executable was read from text, and so is incomplete.
        """
        with about_file(self.name):
            if self._contents.unwrapped.lossy:
                raise RewriteError(
                    "was read from a text proto, of which only the fields that lowerlens knows were kept. "
                    "Saving would lose the kernels; load the binary proto instead."
                )
        return save_bytes(self._contents.message.SerializeToString(), path, overwrite)

    def summary(self) -> dict[str, str]:
        """A few facts for people to read.

        Returns:
            The module, its counts, its commonest thunks and its memory, each under a label.

        Raises:
            FormatError: A part of the file that this needs is damaged.
        """
        kinds = Counter(node.kind.removesuffix("_thunk") for node in self._contents.nodes)
        contents = self._contents
        return {
            "module": f"{contents.module_name or '(no name)'}, for the {'CPU' if contents.is_cpu else 'GPU'}",
            "holds": f"{counted(len(contents.nodes), 'thunk')} and {counted(len(contents.allocations), 'allocation')}",
            "commonest": ", ".join(f"{kind} ({count:,})" for kind, count in kinds.most_common(4)) or "none",
            "memory": memory_text(contents.allocations),
        }

    @cached_property
    def _schedule(self) -> Schedule:
        return thunk_schedule(
            label_of(self), self._contents.module_name, self._contents.nodes, self.thunks, self.slices
        )

    @cached_property
    def _layered_schedule(self) -> Schedule:
        return attach(self._schedule, layers=self.layers, fused=self._fused)

    def _fused(self) -> list[Fused]:
        return fused_instructions(self._contents.hlo, self._schedule, self._instructions)

    @property
    def _instructions(self) -> list[Indexed | None]:
        return [self._contents.hlo.index.by_name.get(node.annotation) for node in self._contents.nodes]

    @cached_property
    def _plan(self) -> MemoryPlan:
        with collector_paused():
            contents = self._contents
            return memory_plan(
                self._schedule,
                contents.module_name or None,
                contents.allocations,
                contents.assigned(),
                contents.hlo.holders,
            )

    @cached_property
    def _layers(self) -> Layers:
        with collector_paused():
            hlo, weights = self._contents.hlo, _weights(self._contents)
            memory = self.memory if hlo.has_assignment else None
            return step_layers(hlo, self._schedule, self._instructions, weights, memory, self._advice)

    @cached_property
    def _advice(self) -> Lazy[list[Finding]]:
        hlo, method = self._contents.hlo, self._contents.module_name or None
        subject = Subject(hlo, method, self._instructions, self.memory if hlo.has_assignment else None)
        return Lazy(lambda: advice_on(subject))

    @cached_property
    def _knows_modules(self) -> bool:
        described = self._contents.descriptions
        hlo = self._contents.hlo
        is_scoped = any(module_of(each.scope) for each in described if each.scope)
        return is_scoped or hlo.stacks.has_classes or any(each.module for each in hlo.owners.of_steps.values())

    def _capabilities(self) -> Capabilities:
        models: dict[View, Callable[..., Model]] = {"schedule": self._schedule_of, "memory": self._memory}
        return Capabilities(
            with_layers(models, self._layers_of, self._knows_modules),
            operations=self._operations,
            settings=lambda: settings_of(self._contents.hlo),
            device="CPU" if self._contents.is_cpu else "GPU",
        )

    def _layers_of(self, module: str | None) -> Layers:
        self._schedule_of(module)
        return self._layers

    def _schedule_of(self, module: str | None) -> Schedule:
        choose([self._contents.module_name], module, self._contents.module_name, "module")
        return self._layered_schedule

    def _memory(self, module: str | None) -> MemoryPlan:
        self._schedule_of(module)
        return self._plan

    def _operations(self) -> pd.DataFrame:
        steps = self._schedule.steps
        results = zip(self._contents.descriptions, steps["detail"].notna(), strict=True)
        operations = step_operations(steps, [described.result if is_own else None for described, is_own in results])
        known, places = self._layers.operations, operations["instruction"]
        modules = known[known["node"].isna()].set_index("instruction")["module"]
        # A step that is not among them does no work of its own.
        flops = step_flops(known).reindex(places, fill_value=0)
        return operations.assign(module=modules.reindex(places).array, flops=flops.array)

    def _inspect(self) -> Iterator[Finding]:
        yield from checks.race_findings(self._schedule)
        yield from checks.uninitialized_findings(self._contents)
        yield from checks.bounds_findings(self._contents)
        yield from self._advice()


def executable_advice(executable: Executable) -> list[Finding]:
    return executable._advice()  # noqa: SLF001


def contents_of(executable: Executable) -> ExecutableContents:
    return executable._contents  # noqa: SLF001
