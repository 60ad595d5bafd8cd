"""The program that advice is about, and how a piece of advice becomes a finding."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from lowerlens.base.findings import Finding, finding
from lowerlens.formats.xla.hlo.index import Indexed
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.models.memory.model import MemoryPlan


class Subject:
    def __init__(
        self,
        module: HloModule,
        method: str | None,
        instructions: Sequence[Indexed | None],
        memory: Callable[[], MemoryPlan] | None,
    ) -> None:
        """`instructions` has that of each step of the schedule, whose steps belong to `method`."""
        self.module, self.instructions, self._method, self._memory = module, instructions, method, memory

    @cached_property
    def plan(self) -> MemoryPlan | None:
        """None without a buffer assignment. It takes real work, so ask for it only once a mistake is likely."""
        return self._memory() if self._memory else None

    @cached_property
    def _steps(self) -> dict[Indexed | None, list[int]]:
        found = defaultdict[Indexed | None, list[int]](list)
        for step, instruction in enumerate(self.instructions):
            found[instruction].append(step)
        return found

    def steps_of(self, instructions: Iterable[Indexed]) -> list[int]:
        return sorted({step for each in instructions for step in self._steps.get(each, ())})

    def advice(self, code: str, message: str, place: str | None, about: Iterable[Indexed]) -> Finding:
        """`about` has the instructions that a click on the finding selects."""
        return finding(code, message, place, about=((self._method, step, None) for step in self.steps_of(about)))
