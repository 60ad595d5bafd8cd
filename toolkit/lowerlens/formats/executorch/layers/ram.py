"""The RAM that a method holds, charged to its tasks.

A weight goes to the tasks that read it. An arena or a workspace is as large as its fullest moment, so it goes to the
tasks that make the tensors alive then. The runtime's own tables are spread over all.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowerlens.formats.executorch.layers.tasks import Tasks
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.formats.executorch.pte.dataflow import Dataflow
from lowerlens.formats.executorch.pte.footprint import UNREAD, allocations_of, constant_key
from lowerlens.models.memory.footprint import Allocation, Life, Setup, live_bytes

_SETUP = Setup("mlock")
# Moments that are about as full as the peak share the charge. Otherwise the first of twelve equal layers would bear it
# all.
_NEARLY_FULL = 0.95
# Tasks by their positions, each with its weight in a charge.
Shares = list[tuple[int, float]]


class TaskRam(NamedTuple):
    """By the position of each task."""

    sizes: list[int]
    # Of those bytes, what is taken for tensors, and so follows their shapes.
    for_tensors: NDArray[np.float64]
    # Those that need more, of a size that is not known.
    partial: set[int]


def task_ram(contents: PteContents, tasks: Tasks) -> TaskRam:
    groups: dict[Hashable, list[Allocation]] = defaultdict(list)
    for number, each in enumerate(allocations_of(contents, [tasks.method], _SETUP)[0] if tasks.tasks else ()):
        if each.when != "moment" and each.need.part != UNREAD:
            groups[(each.key,) if _SETUP.shares(each) else number].append(each)
    payers = _Payers(tasks, contents.flow(tasks.method))
    fixed, for_tensors, partial = np.zeros(len(tasks.tasks)), np.zeros(len(tasks.tasks)), set[int]()
    for group in groups.values():
        partial.update(
            position
            for each in group
            if each.is_lower_bound or each.need.size_bytes is None
            for position, _ in payers.of(each) or payers.everyone
        )
        if size := max(each.need.size_bytes or 0 for each in group):
            shares = payers.of_group(group, size) or payers.everyone
            sums = for_tensors if group[0].when == "run" or group[0].arena is not None else fixed
            whole = sum(weight for _, weight in shares)
            for position, weight in shares:
                sums[position] += size * weight / whole
    # Rounding the running sum keeps the total.
    sizes = np.diff(np.cumsum(fixed + for_tensors).clip(max=2.0**62).round(), prepend=0)
    return TaskRam(sizes.astype(np.int64).tolist(), for_tensors, partial)


class _Payers:
    def __init__(self, tasks: Tasks, flow: Dataflow) -> None:
        self._tasks = tasks.tasks
        self.everyone: Shares = [(position, 1) for position in range(len(tasks.tasks))]
        delegates = {each.instruction: each.delegate for each in flow.instructions}
        self._inside: dict[tuple[int | None, int | None], list[int]] = defaultdict(list)
        self._readers: dict[Hashable, list[int]] = defaultdict(list)
        users: dict[int, list[int]] = defaultdict(list)
        for position, task in enumerate(tasks.tasks):
            if (delegate := delegates[task.instruction]) is not None:
                for node in {None, task.node}:
                    self._inside[delegate, node].append(position)
            for value in (each.value for each in (*task.inputs, *task.outputs) if each.value is not None):
                users[flow.owners.get(value, value)].append(position)
                self._readers[constant_key(flow.tensors[value])].append(position)
        self._arenas: dict[int, list[Life]] = defaultdict(list)
        end = max(delegates, default=0)
        for value, positions in users.items():
            if (tensor := flow.tensors.get(value)) and tensor.arena is not None:
                first = 0 if value in flow.state or tensor.is_input else self._tasks[positions[0]].instruction
                last = end if value in flow.state or tensor.is_output else self._tasks[positions[-1]].instruction
                self._arenas[tensor.arena].append(Life(positions[0], first, last, tensor.size_bytes or 0))

    def of_group(self, group: list[Allocation], size: int) -> Shares:
        """The allocations of a group are the same memory."""
        if group[0].arena is not None:
            return _fillers(self._arenas[group[0].arena])
        shares: Shares = []
        for each in (each for each in group if (each.need.size_bytes or 0) >= _NEARLY_FULL * size):
            if each.lives:
                nodes = _fillers(each.lives)
                shares += ((at, weight) for node, weight in nodes for at in self._inside[each.need.delegate, node])
            else:
                shares += self.of(each)
        return shares

    def of(self, allocation: Allocation) -> Shares:
        delegate = allocation.need.delegate
        if delegate is None:
            return [(position, 1) for position in self._readers[allocation.key]] if allocation.key else []
        positions = self._inside[delegate, allocation.node]
        if allocation.node is None and allocation.when == "load":
            weighted: Shares = [(at, size) for at in positions if (size := self._tasks[at].weight_bytes)]
            if weighted:
                return weighted
        return [(position, 1) for position in positions]


def _fillers(lives: Sequence[Life]) -> Shares:
    """Each owner, with the bytes that it has alive on average over the fullest moments."""
    live = live_bytes(lives)
    full = np.cumsum([0, *(live >= _NEARLY_FULL * live.max())]).tolist()
    shares = ((each.owner, each.size * (full[each.last + 1] - full[each.first]) / full[-1]) for each in lives)
    return [(owner, weight) for owner, weight in shares if weight > 0]
