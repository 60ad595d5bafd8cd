"""The memory_coloring pass: allocations become slices of one scratch buffer per module.

The placement is upstream's exactly, quirks included, and not the best one. A buffer's rivals are the buffers that are
live with it. Upstream keeps a set of rivals for each buffer, which for n buffers that live together is n squared. Here
only a buffer with few rivals has a list of them. The others look through all buffers by address, a block at a time.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lowerlens.base.errors import RewriteError
from lowerlens.base.units import counted
from lowerlens.formats.migraphx.ir import PARAM, IrInstruction, byte_shape
from lowerlens.formats.migraphx.passes.draft import PassDraft, visited_modules

_EXTRA_ROUNDS = 3
# Up to this many rivals, sorting them is quicker than a search by address.
_FEW_RIVALS = 512
# A block is split at twice this. Arrays of this length cost little more than the calls on them.
_BLOCK = 512


class LiveBuffer(NamedTuple):
    """A buffer is allocated at step `first`, which no other is, and last used at step `last`."""

    first: int
    last: int
    size_bytes: int
    units: int


def rival_counts(needs: Sequence[LiveBuffer]) -> list[int]:
    """How many others each buffer is alive with. `needs` are in the order of their allocation."""
    firsts, lasts = [need.first for need in needs], sorted(need.last for need in needs)
    return [bisect_right(firsts, need.last) - bisect_left(lasts, need.first) - 1 for need in needs]


def place(needs: Sequence[LiveBuffer], counts: Sequence[int]) -> list[int]:
    """The first unit of each buffer."""
    order = sorted(range(len(needs)), key=lambda at: (counts[at], needs[at].size_bytes, at), reverse=True)
    crowded = [at for at in order if counts[at] > _FEW_RIVALS]
    layout = _Layout(needs, _few_rivals(needs, counts))
    for _ in range(1 + _EXTRA_ROUNDS):
        before = dict(layout.places)
        by_address = _ByAddress(needs, layout.places) if crowded else None
        for at in order:
            layout.place_again(at, by_address if counts[at] > _FEW_RIVALS else None)
        if layout.places == before:  # Then the remaining rounds would move nothing either.
            break
    return [layout.places[at][0] for at in range(len(needs))]


def _few_rivals(needs: Sequence[LiveBuffer], counts: Sequence[int]) -> dict[int, list[int]]:
    rivals: dict[int, list[int]] = {at: [] for at, count in enumerate(counts) if count <= _FEW_RIVALS}
    ending = sorted(range(len(needs)), key=lambda at: needs[at].last, reverse=True)
    live: set[int] = set()
    live_with_few: set[int] = set()
    for at, need in enumerate(needs):
        while needs[ending[-1]].last < need.first:
            live_with_few.discard(ending[-1])
            live.remove(ending.pop())
        for other in live_with_few:
            rivals[other].append(at)
        if at in rivals:
            rivals[at] += live
            live_with_few.add(at)
        live.add(at)
    return rivals


def _lowest_gap(taken: Iterable[tuple[int, int]], units: int) -> int:
    intervals = sorted(taken)
    # Strictly after: upstream misses an exact fit at 0.
    if not intervals or intervals[0][0] > units:
        return 0
    highest = 0
    for (_, end), (start, _) in pairwise(intervals):
        # It also misses a gap that follows an interval inside another.
        if end >= highest:
            highest = end
            if start - end >= units:
                return end
    return max(highest, intervals[-1][1])


class _Layout:
    def __init__(self, needs: Sequence[LiveBuffer], rivals: dict[int, list[int]]) -> None:
        self.needs, self.rivals = needs, rivals
        self.places: dict[int, tuple[int, int]] = {}
        self.top = self.at_top = 0

    def place_again(self, at: int, by_address: "_ByAddress | None") -> None:
        """A buffer that has a place may move up or down, but only if that does not raise the top."""
        places, units, old = self.places, self.needs[at].units, self.places.get(at)
        if by_address:
            start = by_address.lowest_gap(at, old)
        else:
            start = _lowest_gap([places[other] for other in self.rivals[at] if other in places], units)
        new = start, start + units
        if new == old or (old and new[1] > self.top):
            return
        places[at] = new
        if by_address:
            by_address.move(at, old, new)
        if new[1] > self.top:
            self.top, self.at_top = new[1], 0
        self.at_top += (new[1] == self.top) - (old is not None and old[1] == self.top)
        if not self.at_top:
            ends = [end for _, end in places.values()]
            self.top = max(ends)
            self.at_top = ends.count(self.top)


class _Stretch(NamedTuple):
    """The rivals of a buffer within one block."""

    starts: np.ndarray
    ends: np.ndarray
    first_start: int
    last_end: int
    highest_end: int
    widest_gap: int


def _gaps(starts: np.ndarray, ends: np.ndarray, highest: int) -> np.ndarray:
    """The gap after each interval but the last, or 0 where `_lowest_gap` would not look."""
    reach = np.maximum(np.maximum.accumulate(ends[:-1]), highest)
    gaps: np.ndarray = (starts[1:] - ends[:-1]) * (ends[:-1] == reach)
    return gaps


class _Block:
    """Buffers as five rows (start, end, first step, last step, index), in the order of the first three."""

    def __init__(self, table: np.ndarray) -> None:
        self.table = table
        self.key: list[int] = table[:3, -1].tolist()
        self._remembered: tuple[tuple[int, int], _Stretch | None] | None = None

    @cached_property
    def steps(self) -> list[list[int]]:
        """The first steps and the last steps, each sorted."""
        steps: list[list[int]] = np.sort(self.table[2:4], axis=1).tolist()
        return steps

    def rivals(self, need: LiveBuffer, but: int = -1) -> _Stretch | None:
        starts, ends, firsts, lasts, indices = self.table
        is_rival = (firsts <= need.last) & (lasts >= need.first) & (indices != but)
        starts, ends = starts[is_rival], ends[is_rival]
        if not len(starts):
            return None
        widest = int(_gaps(starts, ends, 0).max(initial=0))
        return _Stretch(starts, ends, int(starts[0]), int(ends[-1]), int(ends.max()), widest)

    def remembered_rivals(self, need: LiveBuffer) -> _Stretch | None:
        """Two buffers have the same rivals here if as many begin before each ends, and end before each begins."""
        firsts, lasts = self.steps
        counts = bisect_right(firsts, need.last), bisect_left(lasts, need.first)
        if self._remembered is None or self._remembered[0] != counts:
            self._remembered = counts, self.rivals(need)
        return self._remembered[1]


class _Floor(NamedTuple):
    """The lowest blocks, as far as they are packed from 0 with no gap. A rival of all their buffers starts above."""

    blocks: int = 0
    latest_first: float = -math.inf
    earliest_last: float = math.inf
    highest_end: int = 0
    last_end: int = 0

    def with_block(self, block: _Block, rivals: _Stretch) -> "_Floor":
        if len(rivals.starts) < block.table.shape[1] or rivals.widest_gap or rivals.first_start > self.highest_end:
            return self
        firsts, lasts = block.steps
        latest_first, earliest_last = max(self.latest_first, firsts[-1]), min(self.earliest_last, lasts[0])
        highest_end = max(self.highest_end, rivals.highest_end)
        return _Floor(self.blocks + 1, latest_first, earliest_last, highest_end, rivals.last_end)


class _ByAddress:
    """Every placed buffer, lowest first. A block that has no gap wide enough is passed over at once."""

    def __init__(self, needs: Sequence[LiveBuffer], places: dict[int, tuple[int, int]]) -> None:
        self.needs, self.floor = needs, _Floor()
        table = np.array(sorted(self.column(at, place) for at, place in places.items()), np.int64).T
        self.blocks = [_Block(table[:, at : at + _BLOCK].copy()) for at in range(0, len(places), _BLOCK)]

    def column(self, at: int, place: tuple[int, int]) -> list[int]:
        return [*place, self.needs[at].first, self.needs[at].last, at]

    def block_of(self, column: list[int]) -> int:
        return min(bisect_left(self.blocks, column[:3], key=lambda block: block.key), len(self.blocks) - 1)

    def move(self, at: int, old: tuple[int, int] | None, new: tuple[int, int]) -> None:
        if old:
            index = self.block_of(self.column(at, old))
            table = self.blocks[index].table
            self.replace(index, table[:, table[4] != at])
        column = self.column(at, new)
        if not self.blocks:
            self.blocks.append(_Block(np.array([column], np.int64).T))
            return
        index = self.block_of(column)
        table = self.blocks[index].table
        position = bisect_left(range(table.shape[1]), column, key=lambda other: table[:, other].tolist())
        parts = table[:, :position], np.array([column], np.int64).T, table[:, position:]
        self.replace(index, np.concatenate(parts, axis=1))

    def replace(self, index: int, table: np.ndarray) -> None:
        if index < self.floor.blocks:
            self.floor = _Floor()
        parts = [table] if table.shape[1] < 2 * _BLOCK else [table[:, :_BLOCK], table[:, _BLOCK:]]
        self.blocks[index : index + 1] = [_Block(part) for part in parts if part.size]

    def lowest_gap(self, at: int, old: tuple[int, int] | None) -> int:
        """As `_lowest_gap` of the buffer's rivals."""
        need = self.needs[at]
        own = self.block_of(self.column(at, old)) if old else len(self.blocks)
        if own < self.floor.blocks or self.floor.latest_first > need.last or self.floor.earliest_last < need.first:
            self.floor = _Floor()
        highest, last_end = self.floor.highest_end, self.floor.last_end
        for index in range(self.floor.blocks, len(self.blocks)):
            block = self.blocks[index]
            # A buffer is no rival of its own. The last block changes too often to be worth remembering.
            is_special = index in (own, len(self.blocks) - 1)
            stretch = block.rivals(need, but=at) if is_special else block.remembered_rivals(need)
            if stretch is None:
                continue
            if not highest and stretch.first_start > need.units:
                return 0
            if highest and last_end == highest and stretch.first_start - last_end >= need.units:
                return last_end
            if stretch.widest_gap >= need.units:
                [fits] = (_gaps(stretch.starts, stretch.ends, highest) >= need.units).nonzero()
                if len(fits):
                    return int(stretch.ends[fits[0]])
            highest, last_end = max(highest, stretch.highest_end), stretch.last_end
            if index == self.floor.blocks and not is_special:
                self.floor = self.floor.with_block(block, stretch)
        return highest


def color_memory(draft: PassDraft, allocation_op: str) -> None:
    if not draft.is_from((5, 6, 0)):
        raise RewriteError("memory_coloring had another algorithm before ROCm 5.6. Pass a later release as rocm=.")
    for module in visited_modules(draft.before):
        allocations = {each.identity: each for each in draft.body(module) if each.op == allocation_op}
        if allocations:
            _color_module(draft, module, allocations)


def _color_module(draft: PassDraft, module: str, allocations: dict[int, IrInstruction]) -> None:
    if sizeless := [identity for identity, each in allocations.items() if each.size_bytes is None]:
        raise RewriteError(
            f"The size of {draft.before.names[sizeless[0]]} does not follow from its shape, so it cannot be placed."
        )
    sizes = {identity: each.size_bytes or 0 for identity, each in allocations.items()}
    unit = scratch_unit(allocations.values())
    needs = _needs(draft, module, sizes, unit)
    if sum(need.units for need in needs.values()) >= 2**63:
        raise RewriteError(f"The allocations of module {module} add up to more than 64-bit offsets can reach.")
    counts = rival_counts(list(needs.values()))
    starts = dict(zip(needs, place(list(needs.values()), counts), strict=True))
    rivals = dict(zip(needs, counts, strict=True))
    top = max((starts[identity] + need.units for identity, need in needs.items()), default=0)
    reason = f"one block holds the module's {counted(len(allocations), 'allocation')}, in units of {unit} bytes"
    scratch = draft.add(module, 0, reason, PARAM, attributes=":scratch", shape=byte_shape(top * unit))
    for identity, size in sizes.items():
        start = starts.get(identity, 0)
        if start >= 2**31 and not draft.is_from((6, 4, 0)):  # The offset passed through a 32-bit int.
            start = (start + 2**31) % 2**32 - 2**31
        offset = start * unit % 2**64
        reason = (
            f"placed at byte {offset:,} of scratch, clear of {counted(rivals.get(identity, 0), 'buffer')} live at the "
            "same time"
        )
        attributes = f"[offset={offset},end={(offset + size) % 2**64}]"
        reason = reason if size else "empty, so it takes no room in scratch"
        draft.change(identity, reason, op="load", attributes=attributes, inputs=(scratch,), node=None)


def scratch_unit(allocations: Iterable[IrInstruction]) -> int:
    """Every offset in a module's scratch is a multiple of its largest alignment."""
    return max(map(_alignment, allocations), default=1)


def _alignment(each: IrInstruction) -> int:
    width = each.shape.element_bytes if each.shape else 1
    elements = (each.size_bytes or 0) // width
    return width * {0: 4, 2: 2}.get(elements % 4, 1) if elements > 4 else width


def _needs(draft: PassDraft, module: str, sizes: dict[int, int], unit: int) -> dict[int, LiveBuffer]:
    """A buffer lives from its allocation, not its first write, to the last use of any alias, if it has one."""
    firsts: dict[int, int] = {}
    lasts: dict[int, int] = {}
    for step, each in enumerate(draft.body(module)):
        for user in (each, *draft.nested(each)) if each.modules else (each,):
            for value in user.inputs:
                lasts[draft.aliasing.root(value)] = step
        if sizes.get(each.identity):
            firsts[each.identity] = step
    return {
        identity: LiveBuffer(first, lasts[identity], sizes[identity], -(-sizes[identity] // unit))
        for identity, first in firsts.items()
        if lasts.get(identity, -1) >= first
    }
