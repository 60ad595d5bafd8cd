"""The evidence behind advice, and the wording of a share and a place."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

from lowerlens.base.finding_codes import Severity
from lowerlens.base.findings import Finding, OperationPlace, finding
from lowerlens.base.frames import frame_of
from lowerlens.base.gc_pause import collector_paused
from lowerlens.base.units import format_bytes, format_flops, format_ns, format_share, listed
from lowerlens.formats.executorch.advice.dependence import Dependence
from lowerlens.formats.executorch.advice.xnnpack_support import kernel_name
from lowerlens.formats.executorch.layers.attribution import is_block
from lowerlens.formats.executorch.layers.model_map import MappedMethod
from lowerlens.formats.executorch.layers.ram import TaskRam, task_ram
from lowerlens.formats.executorch.layers.sizes import Amounts
from lowerlens.formats.executorch.layers.tables import operation_rows, weight_rows
from lowerlens.formats.executorch.layers.tasks import Task
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.formats.executorch.pte.dataflow import Dataflow
from lowerlens.models.layers.folding import Folding
from lowerlens.models.layers.model import LayerOperation, Layers, WeightUse, folding_of

# Below `LEAST_SHARE` a change is not worth the trouble. From `_COSTLY_SHARE` on, the advice is a warning.
LEAST_SHARE, _COSTLY_SHARE = 0.05, 0.1
OPTIMIZE, OPTIMIZE_INEXACTLY = "ll.pte.optimize(program)", "ll.pte.optimize(program, exact=False)"


class Measured(NamedTuple):
    """A typical run of one phase of a trace."""

    # By instruction and node.
    times: Mapping[tuple[int, int | None], float]
    run_ns: float
    # Such as "a decode step".
    noun: str
    is_decode: bool = False
    # Its first run is much of the evidence.
    is_cold: bool = False
    # The most tokens that the whole trace can have put into the cache, if its runs follow each other in it.
    most_positions: int | None = None


class Share(NamedTuple):
    fraction: float
    text: str


class Where(NamedTuple):
    # The module with the most of it; layers that are alike are written with a star.
    place: str | None
    # As it reads in a sentence.
    text: str
    operations: tuple[OperationPlace, ...]


@dataclass(frozen=True)
class AdviceEvidence:
    program: PteContents
    mapped: MappedMethod
    amounts: list[Amounts]
    measured: Measured | None

    @property
    def tasks(self) -> list[Task]:
        return self.mapped.tasks.tasks

    @property
    def flow(self) -> Dataflow:
        return self.program.flow(self.mapped.tasks.method)

    @cached_property
    def dependence(self) -> Dependence:
        return Dependence(self.mapped.tasks, self.flow)

    @cached_property
    def ram(self) -> TaskRam:
        return task_ram(self.program, self.mapped.tasks)

    @cached_property
    def backends(self) -> set[str]:
        return {task.backend for task in self.tasks if task.backend is not None}

    def _try_rewrite(self, module: str, function: str, *arguments: object) -> Any:
        """A rewrite is offered only after a trial. It is imported late, since a program imports its advice."""
        program = import_module("lowerlens.formats.executorch.pte.program").Program(self.program)
        trial = getattr(import_module(f"lowerlens.formats.executorch.{module}"), function)
        with collector_paused():
            return trial(program, *arguments)

    @cached_property
    def _edited(self) -> Any:
        return self._try_rewrite("optimizer.pipeline", "foreseen", self.mapped.tasks.method.name)

    @property
    def can_optimize(self) -> bool:
        """`optimize` leaves some methods as they are, such as one with control flow."""
        return self._edited is not None

    def would_edit(self, positions: Collection[int], *passes: str) -> bool:
        """Whether `optimize` acts on any of some tasks, in one of the passes that are named or else in any."""
        places = {(self.tasks[each].instruction, self.tasks[each].node) for each in positions}
        edited = self._edited or {} if places else {}
        return any(not places.isdisjoint(edited.get(name, ())) for name in passes or edited)

    @cached_property
    def _quantizable(self) -> Any:
        return self._try_rewrite("quantizer.layers", "quantizable_places", self.mapped.tasks.method.name)

    def would_quantize(self, positions: Collection[int]) -> int:
        """How many of some tasks `quantize` can take."""
        return sum((self.tasks[each].instruction, self.tasks[each].node) in self._quantizable for each in positions)

    def can_limit_context(self, tokens: int) -> bool:
        return bool(self._try_rewrite("optimizer.context_length", "can_shorten", tokens))

    @cached_property
    def _arguments(self) -> dict[int, tuple[int, ...]]:
        return {each.instruction: each.arguments for each in self.flow.instructions}

    def second_argument(self, task: Task) -> object:
        """That of a kernel, if it is a literal."""
        method, values = self.mapped.tasks.method, self._arguments[task.instruction][1:2]
        is_literal = values and 0 <= values[0] < method.value_count and values[0] not in self.flow.tensors
        return method.literals(list(values))[0] if is_literal else None

    def kernels(self, positions: Collection[int]) -> list[str]:
        """Their names, the costliest first."""
        costs = Counter[str]()
        for position in sorted(positions):
            costs[kernel_name(self.tasks[position])] += int(self.costs[position])
        return [name for name, _ in costs.most_common()]

    @cached_property
    def costs(self) -> list[float]:
        """Each task's time or, without a trace, the bytes that it moves."""
        if self.measured is None:
            return [each.moved_bytes or 0 for each in self.amounts]
        return [self.measured.times.get((task.instruction, task.node), 0) for task in self.tasks]

    @cached_property
    def weight_bytes(self) -> int:
        return sum(weight.size or 0 for weight in self.mapped.tasks.weights)

    @cached_property
    def _folding(self) -> Folding:
        """That of the method's layers, so that a place is a row of their view."""
        operations = frame_of(LayerOperation, operation_rows(self.mapped, self.amounts))
        return folding_of(Layers("", operations, frame_of(WeightUse, weight_rows(self.mapped, {}))))

    def share(self, positions: Collection[int]) -> Share:
        part = sum(self.costs[position] for position in positions)
        if self.measured is not None:
            whole = max(self.measured.run_ns, sum(self.measured.times.values()))
            text = f"of {self.measured.noun} ({format_ns(part)} of {format_ns(whole)})"
        elif not all(task.knows_weights for task in self.tasks):
            # Most of the work may be inside a delegate that cannot be read, so there is no whole to compare with.
            return Share(0, "")
        else:
            whole, bound = sum(self.costs), "up to " if any(self.amounts[each].is_bound for each in positions) else ""
            amounts = f"{bound}{format_bytes(part)} of {format_bytes(whole)}"
            text = f"of the bytes that {self.mapped.tasks.method.name} moves ({amounts})"
        return Share(part / whole if whole else 0, f"{format_share(part, whole)} {text}")

    def flop_share(self, positions: Collection[int]) -> Share:
        part = sum(self.amounts[each].flops or 0 for each in positions)
        whole = sum(each.flops or 0 for each in self.amounts)
        if any(each.flops is None for each in self.amounts):
            return Share(part / max(whole, 1), f"{format_flops(part)} of at least {format_flops(whole)}")
        return Share(part / max(whole, 1), f"{format_share(part, whole)} of the FLOPs")

    def weight_share(self, size: int) -> Share:
        whole = self.weight_bytes
        text = f"{format_share(size, whole)} of the weights ({format_bytes(size)} of {format_bytes(whole)})"
        if not all(task.knows_weights for task in self.tasks):
            text = f"{format_bytes(size)} of at least {format_bytes(whole)} of weights"
        return Share(size / whole if whole else 0, text)

    def places(self, positions: Collection[int]) -> tuple[OperationPlace, ...]:
        method = self.mapped.tasks.method.name
        return tuple((method, self.tasks[each].instruction, self.tasks[each].node) for each in sorted(positions))

    def where(self, positions: Collection[int]) -> Where:
        origins = ((self.mapped.origins[position].module, self.costs[position]) for position in positions)
        if found := self._folding.described((module, cost) for module, cost in origins if not is_block(module)):
            return Where(found[0], f"in {found[1]}", self.places(positions))
        numbers = sorted({self.tasks[position].instruction for position in positions})
        return Where(
            None, f"at instruction{'s' if len(numbers) > 1 else ''} {listed(numbers, 3)}", self.places(positions)
        )


def advised(code: str, share: Share, where: Where, message: str) -> list[Finding]:
    """None if the share is too small to act on."""
    if share.fraction < LEAST_SHARE:
        return []
    severity: Severity = "warning" if share.fraction >= _COSTLY_SHARE else "note"
    return [finding(code, message, where.place, severity=severity, about=where.operations)]
