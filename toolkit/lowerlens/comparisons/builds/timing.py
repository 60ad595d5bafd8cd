"""Each build's time in each phase, and how any two compare, by the statistics of a review."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import rows_of
from lowerlens.base.units import listed
from lowerlens.comparisons.builds.opening import Build
from lowerlens.comparisons.trace_files import own_findings, profile_of
from lowerlens.comparisons.verdicts import (
    ByPhase,
    SideTimes,
    TimeChange,
    by_phase,
    gather,
    judge_total,
    least_deviation,
    paired_phases,
)
from lowerlens.models.layers.tree import ModuleTree
from lowerlens.models.profile.model import Profile
from lowerlens.models.profile.statistics import Floats, mean_interval

# Processes of one build differ by a branch at most.
_SAME_BUILD_SHARE = 0.8


class PhaseTime(NamedTuple):
    build: str
    phase: str | None
    time_ns: float
    time_low_ns: float | None
    time_high_ns: float | None
    processes: int


class Pair(NamedTuple):
    baseline: str
    build: str
    phase: str | None
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None
    verdict: str


class BuildTimes:
    """The processes of one build. `first` is another build's, whose names it takes for phases that are the same."""

    def __init__(self, build: Build, first: "BuildTimes | None") -> None:
        self.name, self.kind = build.name, build.traces[0].kind
        self.profiles = [profile_of(each) for each in build.traces]
        found = by_phase(self.profiles)
        # In the order in which they ran.
        self.phases: ByPhase = {name: found[name] for name in [*self.profiles[0].phases, *found] if name in found}
        # For each phase, what its own traces call it.
        self.own_names = {name: name for name in self.phases}
        if first and len(first.phases) == len(self.phases) == 1:
            self.own_names = dict(paired_phases(first.phases, self.phases))
            self.phases = {name: self.phases[own] for name, own in self.own_names.items()}

    def side(self, phase: str | None, opposite: "BuildTimes | None" = None) -> SideTimes:
        """Which processes look disturbed depends on the build that they are held against."""
        alone = self._alone[phase]
        if opposite is None or not alone.is_slow.any():
            return alone
        usual = np.median([each.total_ns for each in opposite.phases[phase].values()])
        return gather(list(self.phases[phase].values()), float(usual))

    @cached_property
    def _alone(self) -> dict[str | None, SideTimes]:
        return {phase: gather(list(own.values())) for phase, own in self.phases.items()}

    @cached_property
    def rows(self) -> list[PhaseTime]:
        return [PhaseTime(self.name, phase, *_summary(side.totals, side)) for phase, side in self._alone.items()]

    @property
    def whole(self) -> tuple[float, float | None, float | None, int]:
        """One run of each phase. The ends of the phases' intervals add up, which can only make it wider."""
        ends = [[row.time_low_ns for row in self.rows], [row.time_high_ns for row in self.rows]]
        low, high = (None if None in own else sum(filter(None, own)) for own in ends)
        return sum(row.time_ns for row in self.rows), low, high, min(row.processes for row in self.rows)

    def by_module(self, phase: str | None) -> pd.DataFrame:
        """Each module with all that it holds. The root is the sum of the ops, without the time between them."""
        side = self._alone[phase]
        modules, separator = side.operations["module"], self.profiles[0].separator
        tree = ModuleTree(modules, separator)
        times = tree.rollup(modules).sums(pd.DataFrame(side.times.medians.T)).fillna(0).to_numpy(float).T
        # A time of zero has no logarithm.
        low, high = mean_interval(np.maximum(times, 1), least_deviation(side, side))
        columns = {"time_ns": times.mean(axis=0), "time_low_ns": low, "time_high_ns": high}
        return pd.DataFrame(columns).assign(module=pd.array(tree.names, "str"))

    @cached_property
    def findings(self) -> list[Finding]:
        return [*(each for profile in self.profiles for each in own_findings(profile)), *self._doubts()]

    @property
    def is_sound(self) -> bool:
        return all(each.severity != "error" for each in self.findings)

    def _doubts(self) -> Iterator[Finding]:
        if len(set(map(_fingerprint, self.profiles))) < len(self.profiles):
            message = "Some of its traces have identical times. Copies hide the noise between processes."
            yield finding("identical_traces", message)
        if cycles := next(filter(None, (each.counts_cycles for each in self.profiles)), None):
            message = f"It ran on {cycles}, which counts cycles. Its times assume that a tick is one nanosecond."
            yield finding("tick_assumed", f"{message} Give the real length as ns_per_tick= (--ns-per-tick).")
        for phase, side in self._alone.items():
            if len(self.phases[phase]) < len(self.profiles):
                yield finding("unmatched_phase", f"Some of its traces have no runs of {phase or 'the usual kind'}.")
            if any((rows >= 0).sum() < _SAME_BUILD_SHARE * max(len(rows), len(side.operations)) for rows in side.rows):
                yield finding("mixed_side", "Its traces ran different ops. Are they all from the same build?")
            if len(side.totals) < 2:
                message = "One process cannot tell a change from a busy machine, so its time has no interval"
                yield finding("weak_evidence", f"{message} and is not ranked. Record three or more.")
            if left := [str(number + 1) for number in np.array(list(self.phases[phase]))[~side.is_used]]:
                message = f"Process {listed(left)} was slow throughout, as on a busy machine, and was left out."
                yield finding("disturbed_process", message)


def _fingerprint(profile: Profile) -> tuple[float, bytes]:
    return profile.total_ns, profile.operations["median_ns"].to_numpy().tobytes()


def _summary(totals: Floats, side: SideTimes) -> tuple[float, float | None, float | None, int]:
    ends = mean_interval(totals[:, None], least_deviation(side, side))
    low, high = (None if np.isnan(end[0]) else float(end[0]) for end in ends)
    return float(totals.mean()), low, high, len(totals)


def times_of(builds: Sequence[Build]) -> dict[str, BuildTimes]:
    """Of those that have traces."""
    found: dict[str, BuildTimes] = {}
    for build in (each for each in builds if each.traces):
        found[build.name] = BuildTimes(build, next(iter(found.values()), None))
    return found


def pairs_of(times: Sequence[BuildTimes]) -> Iterator[Pair]:
    """Each verdict is the `total_verdict` of the two builds' review, or `unclear` where that could not be trusted."""
    for old, new in permutations(times, 2):
        is_sound = old.is_sound and new.is_sound and old.kind == new.kind
        for phase in (each for each in new.phases if each in old.phases):
            before, after = old.side(phase, new), new.side(phase, old)
            [row] = rows_of(judge_total(before.whole, after.whole, least_deviation(before, after)), TimeChange)
            verdict = row.verdict if is_sound and row.ratio_low is not None else "unclear"
            yield Pair(old.name, new.name, phase, row.ratio, row.ratio_low, row.ratio_high, verdict)
