"""A static allocation problem: what is alive when, and the quick way to solve it, which is first fit in some order."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lowerlens.base.arrays import Ints, objects

# How much of an arena is in use at each step, and which buffers are alive together.


def live_bytes(buffers: pd.DataFrame) -> "pd.Series[int]":
    """The bytes alive from each step at which that changes. An alias adds none, since it lives in its owner's."""
    owners = buffers[buffers["alias_of"].isna()]
    columns = (objects(owners[name]).tolist() for name in ("first_step", "last_step", "size_bytes", "branch"))
    steps, curve = live_curve(list(zip(*columns, strict=True)))
    return pd.Series(curve, steps)


def live_curve(lives: Sequence[tuple[int, int, int, str | None]]) -> tuple[Ints, Ints]:
    """From each buffer's first step, last step, size and branch: the steps at which the live bytes change, and those.

    A branch such as "2:true/5:false" is a path of choices. Only one arm of a choice runs, so the buffers of its arms
    never add up.
    """
    first, last, size = (np.array([life[at] for life in lives], np.int64) for at in range(3))
    steps = np.unique(np.concatenate([[0], first, last + 1]))
    by_branch = defaultdict(list)
    for row, life in enumerate(lives):
        by_branch[life[3] or ""].append(row)
    curves: dict[str, Ints] = defaultdict(lambda: np.zeros(len(steps), np.int64))
    for branch, rows in by_branch.items():
        change = np.zeros(len(steps), np.int64)
        np.add.at(change, np.searchsorted(steps, first[rows]), size[rows])
        np.subtract.at(change, np.searchsorted(steps, last[rows] + 1), size[rows])
        curves[f"/{branch}" if branch else ""] = np.cumsum(change)
    for depth in range(max((path.count("/") for path in curves), default=0), 0, -1):
        choices = defaultdict(list)
        for path in [path for path in curves if path.count("/") == depth]:
            choices[path.rpartition(":")[0]].append(curves.pop(path))
        for choice, arms in choices.items():
            curves[choice.rpartition("/")[0]] += np.max(arms, axis=0)
    return steps, curves[""]


def _lifetimes(buffers: pd.DataFrame) -> list[NDArray[np.int64]]:
    return [buffers[name].to_numpy(np.int64) for name in ("first_step", "last_step", "size_bytes")]


def exclusive(branch: str, other: str) -> bool:
    """Whether two branch paths part at different arms of one choice, and so never both run."""
    for arm, other_arm in zip(branch.split("/"), other.split("/"), strict=False):
        if arm != other_arm:
            return bool(arm and other_arm) and arm.partition(":")[0] == other_arm.partition(":")[0]
    return False


def coexisting(buffers: pd.DataFrame) -> Iterator[tuple[int, NDArray[np.int64]]]:
    """Each buffer in order of birth, with the earlier ones that are still alive then. All are positions."""
    first, last, _ = _lifetimes(buffers)
    branches = buffers["branch"].fillna("").tolist()
    alive = np.zeros(0, np.int64)
    for row in np.argsort(first, kind="stable").tolist():
        alive = alive[last[alive] >= first[row]]
        apart = [exclusive(branches[row], branches[other]) for other in alive] if branches[row] else []
        yield row, alive[~np.array(apart)] if any(apart) else alive
        alive = np.append(alive, row)


def overlaps(buffers: pd.DataFrame) -> Iterator[tuple[int, int]]:
    """Pairs of placed buffers, the earlier first, that share bytes while both are alive."""
    start = buffers["offset_bytes"].to_numpy(np.int64)
    end = start + buffers["size_bytes"].to_numpy(np.int64)
    for row, alive in coexisting(buffers):
        yield from ((other, row) for other in alive[(start[alive] < end[row]) & (start[row] < end[alive])].tolist())


# A long problem is cut into periods in which this many buffers begin. A buffer looks for conflicts only from the start
# of its period.
_PERIOD = 1024


@dataclass(frozen=True)
class Problem:
    first: Ints
    last: Ints
    size: Ints
    alignment: Ints
    # The offset of each pinned buffer; -1 for those that may move.
    fixed: Ints
    branches: list[str]

    @classmethod
    def of(cls, buffers: pd.DataFrame) -> "Problem":
        first, last, size = (buffers[name].to_numpy(np.int64) for name in ("first_step", "last_step", "size_bytes"))
        alignment = np.maximum(buffers["alignment_bytes"].to_numpy(np.int64, na_value=1), 1)
        fixed = buffers["offset_bytes"].where(buffers["pinned"]).to_numpy(np.int64, na_value=-1)
        return cls(first, last, size, alignment, fixed, buffers["branch"].fillna("").tolist())

    def height(self, offsets: Ints) -> int:
        return int((offsets + self.size).max(initial=0))

    @cached_property
    def _in_branch(self) -> NDArray[np.bool_]:
        return np.array(list(map(bool, self.branches)), bool)

    @cached_property
    def _periods(self) -> tuple[Ints, Ints, list[Ints]]:
        """The buffers in order of birth, their births, and for each period of those the older ones that reach it."""
        born = np.argsort(self.first, kind="stable")
        births, older = self.first[born], [born[:0]]
        for start in range(_PERIOD, len(born), _PERIOD):
            alive = np.concatenate([older[-1], born[start - _PERIOD : start]])
            older.append(alive[self.last[alive] >= births[start]])
        return born, births, older

    def _alive_with(self, row: int, among: NDArray[np.bool_]) -> Ints:
        first, last = self.first[row], self.last[row]
        if len(self.first) <= 4 * _PERIOD:
            return np.flatnonzero(among & (self.first <= last) & (self.last >= first))
        born, births, older = self._periods
        period = int(births.searchsorted(first)) // _PERIOD
        near: Ints = np.concatenate([older[period], born[period * _PERIOD : births.searchsorted(last, "right")]])
        return np.compress(among[near] & (self.last[near] >= first), near)

    def rivals(self, row: int, among: NDArray[np.bool_]) -> Ints:
        """The buffers that are alive at some time together with `row`."""
        found = self._alive_with(row, among)
        if not self.branches[row]:
            return found
        apart = [
            other for other in found[self._in_branch[found]] if exclusive(self.branches[row], self.branches[other])
        ]
        return np.setdiff1d(found, np.array(apart, np.int64))


def first_fit(problem: Problem, order: Ints) -> Ints:
    """Each buffer in turn goes to the lowest offset at which it clears its rivals."""
    size, offsets = problem.size, np.maximum(problem.fixed, 0)
    placed = (problem.fixed >= 0) & (size > 0)
    for row in order[(problem.fixed[order] < 0) & (size[order] > 0)].tolist():
        rivals = problem.rivals(row, placed)
        rivals = rivals[np.argsort(offsets[rivals])]
        starts, unit = offsets[rivals], problem.alignment[row]
        floors = -(-np.maximum.accumulate(np.append(0, starts + size[rivals])) // unit) * unit
        offsets[row], placed[row] = floors[np.append(starts - floors[:-1] >= size[row], True).argmax()], True
    return offsets


def drawn_offsets(buffers: pd.DataFrame) -> NDArray[np.float64]:
    """Where to draw each buffer: at its offset, or packed for illustration where it has none yet."""
    offsets = buffers["offset_bytes"].astype("float64")
    owners = buffers["alias_of"].isna()
    for _, unplaced in buffers[offsets.isna() & owners].groupby("arena"):
        problem = Problem.of(unplaced)
        offsets.loc[unplaced.index] = first_fit(problem, np.argsort(-problem.size, kind="stable"))
    by_name = dict(zip(buffers["name"][owners], offsets[owners], strict=True))
    return np.asarray(offsets.fillna(buffers["alias_of"].map(by_name).astype("float64")), np.float64)
