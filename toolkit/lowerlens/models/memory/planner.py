"""The best placement of an arena's buffers that can be found before being told to stop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pandas as pd

from lowerlens.base.arrays import Ints
from lowerlens.models.memory.placement import Problem, first_fit, live_bytes

# Search for a placement under a given height, building the plan from the bottom up.
#
# Time is cut into sections. Each unplaced buffer has a lowest offset left to it; a section's floor is the
# least of those among its buffers, and the floor plus everything still to be placed there must fit. The search
# takes a section at the bottom of a valley in the floors, and tries each buffer that could lie on that floor,
# and then none. It restarts often, and turns first to the sections where it has failed before.


@dataclass
class _Choice:
    lowest: Ints
    remaining: Ints
    floors: Ints
    candidates: list[int]
    tried: int = 0


class Packer:
    def __init__(self, problem: Problem) -> None:
        """`problem` has no pinned or empty buffers, and its sizes are multiples of every alignment."""
        self.unit = int(np.gcd.reduce(problem.size))
        self.size = problem.size // self.unit
        # Only the steps at which a death follows a birth need a section: the others hold subsets of those.
        births = np.unique(problem.first)
        moments = births[np.unique(np.searchsorted(births, problem.last, "right") - 1)]
        self.start, self.stop = (
            np.searchsorted(moments, problem.first),
            np.searchsorted(moments, problem.last, "right"),
        )
        sections = np.arange(len(moments))
        self.covers = (self.start[None, :] <= sections[:, None]) & (sections[:, None] < self.stop[None, :])
        self.overlap = (self.start[:, None] < self.stop[None, :]) & (self.start[None, :] < self.stop[:, None])
        np.fill_diagonal(self.overlap, False)
        self.load = self.covers @ self.size
        # The buffers of each section, end to end, so that one reduction gives every floor.
        self.members = np.nonzero(self.covers)[1]
        self.bounds = np.append(0, np.cumsum(self.covers.sum(axis=1)))
        self.placed = 4 * int(self.size.sum())  # A lowest offset this high marks a buffer as placed.
        self.failures = np.ones(len(sections))
        self.random = np.random.default_rng(0)

    def attempt(self, height: int, backtracks: int, stop: Callable[[], bool]) -> Ints | None:
        capacity, count = height // self.unit, len(self.size)
        preference = self._preference()
        offsets, stack = np.zeros(count, np.int64), list[_Choice]()
        lowest, remaining, floors = np.zeros(count, np.int64), self.load, np.zeros(len(self.load), np.int64)
        while not stop():
            slack = np.where(remaining > 0, capacity - floors - remaining, capacity)
            if slack.min() >= 0:
                if not remaining.any():
                    return offsets * self.unit
                stack.append(_Choice(lowest, remaining, floors, self._candidates(lowest, floors, slack, preference)))
            else:
                self.failures[slack < 0] += 1
                backtracks -= 1
            while stack and stack[-1].tried > len(stack[-1].candidates):
                stack.pop()
            if not stack or backtracks < 0:
                break
            lowest, remaining = self._branch(stack[-1], offsets)
            floors = np.minimum.reduceat(lowest[self.members], self.bounds[:-1])
        self.failures = 1 + 0.9 * (self.failures - 1)
        return None

    def _preference(self) -> Ints:
        """Long and large buffers first, in a mix that differs from one attempt to the next."""
        width, weight = self.stop - self.start, self.random.random()
        score = (
            weight * np.log(self.size) + np.log(width) + self.random.normal(0, 0.3 * self.random.random(), len(width))
        )
        return np.argsort(np.argsort(-score))

    def _candidates(self, lowest: Ints, floors: Ints, slack: Ints, preference: Ints) -> list[int]:
        edges = np.flatnonzero(floors[1:] != floors[:-1]) + 1
        levels = floors[np.append(0, edges)]
        walls = np.concatenate([[self.placed], levels, [self.placed]])
        is_valley = (levels < walls[:-2]) & (levels < walls[2:])
        in_valley = np.repeat(is_valley, np.diff(np.concatenate([[0], edges, [len(floors)]])))
        section = int(np.where(in_valley, (slack + 1) / self.failures, np.inf).argmin())
        members = self.members[self.bounds[section] : self.bounds[section + 1]]
        found = members[lowest[members] == floors[section]]
        return list(found[np.argsort(preference[found])].tolist())

    def _branch(self, choice: _Choice, offsets: Ints) -> tuple[Ints, Ints]:
        lowest, remaining = choice.lowest.copy(), choice.remaining
        choice.tried += 1
        if choice.tried > len(choice.candidates):
            # None lies on this floor, so each must rest on some other buffer that is still to come.
            tops = choice.lowest + self.size
            for row in choice.candidates:
                lowest[row] = min(
                    max(tops[self.overlap[row]].min(initial=self.placed), lowest[row] + 1), self.placed - 1
                )
            return lowest, remaining
        row = choice.candidates[choice.tried - 1]
        offsets[row] = lowest[row]
        np.maximum(lowest, (lowest[row] + self.size[row]) * self.overlap[row], out=lowest)
        lowest[row] = self.placed
        remaining = remaining.copy()
        remaining[self.start[row] : self.stop[row]] -= self.size[row]
        return lowest, remaining


# The search keeps tables of buffers by buffers, and one attempt takes a step per buffer.
_MOST_SEARCHED = 3000
_BACKTRACKS = 300


class _Best:
    def __init__(self, problem: Problem, bound: int) -> None:
        self.problem, self.bound = problem, bound
        self.offsets, self.height = np.zeros(0, np.int64), 2**63

    def offer(self, offsets: Ints) -> None:
        if (height := self.problem.height(offsets)) < self.height:
            self.offsets, self.height = offsets, height

    @property
    def is_optimal(self) -> bool:
        return self.height <= self.bound


def plan_offsets(buffers: pd.DataFrame, is_sound: bool, stop: Callable[[], bool]) -> Ints:
    """If the buffers' own offsets are sound, the result is never higher than they are."""
    problem = Problem.of(buffers)
    # Under one common alignment, padding is part of every buffer, and the bound counts it.
    unit = int(problem.alignment.min())
    padded = -(-problem.size // unit) * unit if not (problem.alignment % unit).any() else problem.size
    bound = max(
        int(live_bytes(buffers.assign(size_bytes=padded)).max()),
        int((problem.fixed + problem.size)[problem.fixed >= 0].max(initial=0)),
    )
    best = _Best(problem, bound)
    if is_sound:
        best.offer(buffers["offset_bytes"].to_numpy(np.int64))
    width = problem.last - problem.first + 1
    for tried, key in enumerate((-problem.size, -width, -width * problem.size.astype(float), problem.first)):
        # One order is always tried, or a busy machine would make a poor plan look like the best there is.
        if best.is_optimal or (tried and stop()):
            return best.offsets
        best.offer(first_fit(problem, np.lexsort((-problem.size, key))))
    if (problem.fixed < 0).all() and not any(problem.branches) and np.count_nonzero(problem.size) <= _MOST_SEARCHED:
        _search(best, stop)
    else:
        _reorder(best, stop)
    return best.offsets


def _search(best: _Best, stop: Callable[[], bool]) -> None:
    """Aim at the bound and just under the best so far, by turns."""
    problem = best.problem
    rows, unit = np.flatnonzero(problem.size), int(np.lcm.reduce(np.unique(problem.alignment)))
    packer = Packer(
        replace(problem, first=problem.first[rows], last=problem.last[rows], size=-(-problem.size[rows] // unit) * unit)
    )
    floor = int(packer.load.max()) * packer.unit
    for turn in count():
        if best.is_optimal or best.height <= floor or stop():
            return
        target = floor + int((best.height - floor) * (0.0, 0.5, 0.0, 0.85)[turn % 4])
        if (found := packer.attempt(target, _BACKTRACKS, stop)) is not None:
            offsets = np.zeros(len(problem.size), np.int64)
            offsets[rows] = found
            best.offer(offsets)
            # The search never slides a buffer into a gap below others; first fit in the same order does.
            best.offer(first_fit(problem, np.argsort(offsets, kind="stable")))


def _reorder(best: _Best, stop: Callable[[], bool]) -> None:
    """First fit again and again, each time moving the buffers that stuck out earlier in the order."""
    problem, random = best.problem, np.random.default_rng(0)
    offsets = best.offsets
    while not best.is_optimal and not stop():
        sticks_out = offsets + problem.size > best.bound + (best.height - best.bound) * random.random()
        trial = first_fit(
            problem, np.argsort(np.where(sticks_out, offsets * random.random(len(offsets)), offsets), kind="stable")
        )
        best.offer(trial)
        offsets = trial if problem.height(trial) <= best.height * 1.02 else offsets
