"""Judge two sets of processes: line them up by phase and by op, then give a verdict for each op, each kind of op
and the whole run. A review does so once. A history does so for each build, against the one before.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from lowerlens.base.frames import columns_of, make_frame
from lowerlens.comparisons.pairs import pair_operations, paired_operations, reasons, without_merged_calls, work_ratio
from lowerlens.comparisons.peers import PLAIN, with_known_work, with_peers
from lowerlens.comparisons.sides import SIDES
from lowerlens.models.profile.model import Profile, split_phases
from lowerlens.models.profile.op_names import op_key
from lowerlens.models.profile.statistics import MARGIN, Floats, compare, discoveries, slowdowns

# By phase, the processes that have it, each under its number.
ByPhase: TypeAlias = dict[str | None, dict[int, Profile]]
# An op must last this many ticks of its clock to say anything about its process.
_TELLING_TICKS = 5
# A process is disturbed if its typical op and its whole run take these many times as long as its siblings'.
_DISTURBED_OPS, _DISTURBED_TOTAL = 1.2, 1.1
OTHER = "other"
# A change under this share of the run is no alarm, however certain.
LEAST_SHARE = 0.005
# A change this large that the data cannot confirm is called unclear rather than unchanged.
UNCLEAR_OP, _UNCLEAR_TOTAL = 1.25, 1.05
# An unclear total beyond this leaves the whole review inconclusive.
DOUBTFUL_TOTAL = 1.1
# No noise makes every process of one side take this many times as long as every one of the other.
_BEYOND_NOISE = 2
# The minima confirm a change if they move by at least half as much, with a p-value below `_AGREEING_CHANCE`. From
# `_PLAIN_RATIO` on, their change alone is enough for the whole run.
_AGREEING_CHANCE, _PLAIN_RATIO = 0.05, 1.2
# Three processes can agree by chance. They cannot be trusted further than this share of their own runs' spread.
_SPREAD_SHARE = 0.5
_WEIGHT_OF_MINIMA = 0.3


class Times(NamedTuple):
    """Each has a row for each process that counts, and a column for each op or sum of ops."""

    medians: Floats
    minima: Floats

    def map(self, change: Callable[[Floats], Floats]) -> "Times":
        return Times(change(self.medians), change(self.minima))


@dataclass(frozen=True)
class SideTimes:
    """One phase of one build."""

    operations: pd.DataFrame
    times: Times
    # The whole run, as one column.
    whole: Times
    # For every process given, its times with each run's speed taken out, and drawn toward its minima.
    steady: Floats
    # How much the runs of one process differ, as the deviation of their logarithms.
    spread: float
    # For every process given: its time against its siblings', whether that looks disturbed, and whether it counts.
    slowdown: Floats
    is_slow: Any
    is_used: Any
    # For every process given, the row of `operations` that each of its own operations is.
    rows: list[Any]

    @property
    def totals(self) -> Floats:
        return self.whole.medians[:, 0]


def gather(profiles: Sequence[Profile], opposite_ns: float | None = None) -> SideTimes:
    """Line the processes up, and leave out a disturbed minority. `opposite_ns` is the other build's usual run."""
    operations = max((each.operations for each in profiles), key=len)
    rows = [_rows_in(operations, profile.operations) for profile in profiles]
    times, steady, minima = np.full((3, len(profiles), len(operations)), np.nan)
    for process, (profile, own) in enumerate(zip(profiles, rows, strict=True)):
        medians, is_known = profile.operations["median_ns"], own >= 0
        times[process, own[is_known]] = medians.to_numpy()[is_known]
        for table, name in ((steady, "steady_ns"), (minima, "least_ns")):
            table[process, own[is_known]] = profile.operations[name].fillna(medians).to_numpy(float)[is_known]
    # Blend the two, since each can mislead: a median through a slow stretch of one op, and a minimum through one lucky
    # run.
    steady = steady ** (1 - _WEIGHT_OF_MINIMA) * minima**_WEIGHT_OF_MINIMA
    totals = np.maximum([each.total_ns for each in profiles], 1.0)
    telling = (times >= _TELLING_TICKS * operations["tick_ns"].to_numpy()).all(axis=0)
    slowdown = slowdowns(times[:, telling] if telling.any() else totals[:, None])
    # A few short ops can be far off in a process that is as fast as the rest, so its total has to agree.
    is_slow = (slowdown > _DISTURBED_OPS) & (slowdowns(totals[:, None]) > _DISTURBED_TOTAL)
    # If half of the processes are slow, the fast ones may just as well be the odd ones, such as stale traces.
    is_used = ~is_slow | (2 * is_slow.sum() >= len(profiles))
    if opposite_ns and is_slow.any():
        # Keep a process that is as slow as the other build. Both may be in the same slow state, and then nothing has
        # changed.
        to_other, to_own = (np.abs(np.log(totals / each)) for each in (opposite_ns, np.median(totals)))
        is_used |= to_other < np.minimum(to_own / 2, np.log(_DISTURBED_OPS))
    # A branch that a process never took cost it nothing.
    times, spread = np.nan_to_num(times[is_used]), float(np.median([each.spread for each in profiles]))
    operations = operations.assign(median_ns=times.mean(axis=0))
    used = Times(times, np.nan_to_num(minima[is_used]))
    least = np.maximum([each.least_ns or each.total_ns for each in profiles], 1.0)
    whole = Times(totals, least).map(lambda each: each[is_used, None])
    return SideTimes(operations, used, whole, np.nan_to_num(steady), spread, slowdown, is_slow, is_used, rows)


def gather_both(old: Mapping[int, Profile], new: Mapping[int, Profile]) -> tuple[SideTimes, SideTimes]:
    """The processes of one phase on both sides."""
    old_ns, new_ns = (float(np.median([each.total_ns for each in side.values()])) for side in (old, new))
    return gather(list(old.values()), new_ns), gather(list(new.values()), old_ns)


def _rows_in(operations: pd.DataFrame, own: pd.DataFrame) -> Any:
    if own[["op", "instruction"]].equals(operations[["op", "instruction"]]):
        return np.arange(len(operations))
    pairs = pair_operations(operations, own)
    return pairs[pairs["after"] >= 0].sort_values("after")["before"].to_numpy()


def by_phase(profiles: Sequence[Profile]) -> ByPhase:
    """The phases that most of a build's processes have, the one with the most runs first."""
    split = [split_phases(each) for each in profiles]
    counts = Counter(name for each in split for name in each)
    common = [name for name, count in counts.items() if 2 * count > len(split)] or [counts.most_common(1)[0][0]]
    phases: ByPhase = {
        name: {number: each[name] for number, each in enumerate(split) if name in each} for name in common
    }
    phases = dict(sorted(phases.items(), key=lambda item: -max(each.runs or 0 for each in item[1].values())))
    # A process whose runs did not fall into phases has the median of the usual one.
    for number, each in enumerate(split):
        if len(each) == 1 and not each.keys() & phases.keys():
            next(iter(phases.values()))[number] = next(iter(each.values()))
    return {name: dict(sorted(own.items())) for name, own in phases.items()}


def paired_phases(old: ByPhase, new: ByPhase) -> list[tuple[str | None, str | None]]:
    """By name or, if the sides have none in common, as when only one has its program, by their numbers of runs."""
    return [(name, name) for name in new if name in old] or list(zip(old, new, strict=False))


class TimeChange(NamedTuple):
    """A time before and after: of the whole run, of an op or of a kind of op."""

    baseline_ns: float | None
    candidate_ns: float | None
    change_ns: float
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None
    verdict: str


TIME_CHANGE = columns_of(TimeChange)
OPS = (
    {"op": "str", "event": "str", "method": "str", "baseline_instruction": "Int64", "candidate_instruction": "Int64"}
    | TIME_CHANGE
    | {"reason": "str", "phase": "str", "module": "str", "basis": "str", "work_ratio": "Float64"}
    | {f"{side}_weight_bytes": "Int64" for side in SIDES}
    | {f"{side}_node": "Int64" for side in SIDES}
)
GROUPS = {"op": "str", "ops": "int64"} | TIME_CHANGE | {"phase": "str"}


def least_deviation(old: SideTimes, new: SideTimes) -> float:
    return _SPREAD_SHARE * max(old.spread, new.spread)


def judged(old: Times, new: Times, tick: Any, least_ns: float, unclear: float, deviation: float) -> dict[str, Any]:
    """By plain times. `tick` keeps a zero out of the logarithm, and a change of one tick from counting."""
    found, floor = (compare(one + tick / 2, other + tick / 2, deviation) for one, other in zip(old, new, strict=True))
    before, after = old.medians.mean(axis=0), new.medians.mean(axis=0)
    matters = np.abs(after - before) > np.maximum(least_ns, tick)
    # What is too small to matter even if it vanished is not tested, which leaves more power for the rest.
    is_tested = np.maximum(before, after) >= least_ns
    # A busy machine moves medians far more than minima. So the minima have to confirm a change, and a large change in
    # them is enough alone.
    agrees = (np.log(floor.ratio) / np.log(found.ratio + (found.ratio == 1)) > 0.5) & (floor.p_value < _AGREEING_CHANCE)
    is_plain = np.minimum(*(np.log(each.ratio) * np.sign(after - before) for each in (found, floor))) > np.log(
        _PLAIN_RATIO
    )
    is_sure = discoveries(found.p_value, is_tested) & agrees
    is_sure = (is_sure | (discoveries(floor.p_value, is_tested) & is_plain & (len(before) == 1))) & matters
    is_large = np.abs(np.log(found.ratio)) > np.log(unclear)
    verdict = np.select(
        [is_sure & (after > before), is_sure, matters & is_large], ["slower", "faster", "unclear"], "unchanged"
    )
    times = {"baseline_ns": before, "candidate_ns": after, "change_ns": after - before}
    return times | {"ratio": found.ratio, "ratio_low": found.low, "ratio_high": found.high, "verdict": verdict}


@dataclass(frozen=True)
class Judgement:
    verdict: str
    # In running order, then the row for everything else. `pairs` has each one's row on either side, or -1.
    ops: pd.DataFrame
    pairs: pd.DataFrame
    groups: pd.DataFrame
    total: pd.DataFrame
    # The least ratio that would have shown in a typical op that has peers.
    least_op_ratio: float | None


def judge(old: SideTimes, new: SideTimes) -> Judgement:
    pairs = without_merged_calls(old.operations, new.operations, pair_operations(old.operations, new.operations))
    before, after = pairs["before"].to_numpy(), pairs["after"].to_numpy()
    left, right = (side.operations.reindex(rows).reset_index(drop=True) for side, rows in ((old, before), (new, after)))
    is_paired = (before >= 0) & (after >= 0)
    least_ns, deviation = LEAST_SHARE * old.totals.mean(), least_deviation(old, new)
    tick = np.maximum(left["tick_ns"].to_numpy(), right["tick_ns"].to_numpy())[is_paired]
    times = (
        old.times.map(lambda each: each[:, before[is_paired]]),
        new.times.map(lambda each: each[:, after[is_paired]]),
    )
    paired = pd.DataFrame(judged(*times, tick, least_ns, UNCLEAR_OP, deviation), pairs.index[is_paired])
    operations = paired_operations(old.operations, new.operations, pairs)
    work = pd.Series([work_ratio(*each) for each in operations], pairs.index, float)[is_paired]
    paired = paired.assign(op=right["op"][is_paired], basis=PLAIN, work_ratio=work)
    steady = old.steady[:, before[is_paired]], new.steady[:, after[is_paired]]
    paired, least_op_ratio = with_peers(with_known_work(paired, steady, tick, least_ns), steady, tick, least_ns)
    ops = paired.reindex(pairs.index)
    ops = ops.assign(
        **{name: right[name].fillna(left[name]) for name in ("op", "event", "method", "module")},
        baseline_instruction=left["instruction"],
        candidate_instruction=right["instruction"],
        baseline_node=left["node"],
        candidate_node=right["node"],
        baseline_ns=left["median_ns"],
        candidate_ns=right["median_ns"],
        baseline_weight_bytes=left["weight_bytes"],
        candidate_weight_bytes=right["weight_bytes"],
        change_ns=right["median_ns"].fillna(0) - left["median_ns"].fillna(0),
        verdict=np.select([before < 0, after < 0], ["added", "removed"], ops["verdict"].to_numpy(object)),
        reason=np.array(reasons(operations), object),
    )
    total = judge_total(old.whole, new.whole, deviation)
    groups = _groups(paired, times, tick, least_ns, deviation)
    rest = {f"{side}_ns": [total[f"{side}_ns"].iloc[0] - ops[f"{side}_ns"].sum()] for side in SIDES}
    change = rest["candidate_ns"][0] - rest["baseline_ns"][0]
    is_large = abs(change) > (DOUBTFUL_TOTAL - 1) * old.totals.mean()
    other = rest | {"op": OTHER, "change_ns": change, "verdict": "unclear" if is_large else "unchanged"}
    ops = pd.concat([make_frame(OPS, ops), make_frame(OPS, other)], ignore_index=True)
    verdict = _verdict(ops, groups, total, min(len(old.totals), len(new.totals)))
    return Judgement(verdict, ops, pairs, groups, total, least_op_ratio)


def judge_total(before: Times, after: Times, deviation: float) -> pd.DataFrame:
    old, new = before.medians, after.medians
    found = judged(before, after, 1, LEAST_SHARE * old.mean(), _UNCLEAR_TOTAL, deviation)
    if min(len(old), len(new)) > 1 and max(new.min() / old.max(), old.min() / new.max()) >= _BEYOND_NOISE:
        found["verdict"] = ["slower" if new.min() > old.max() else "faster"]
    return make_frame(TIME_CHANGE, found)


def _groups(
    paired: pd.DataFrame, times: tuple[Times, Times], tick: Floats, least_ns: float, deviation: float
) -> pd.DataFrame:
    """Each kind of op taken together, except for ops that have a verdict of their own."""
    is_left = ~paired["verdict"].isin(["slower", "faster"]).to_numpy()
    keys = op_key(paired["op"])[is_left].to_numpy()
    members = pd.Series(keys).value_counts(sort=False)
    members = members[members > 1]

    def summed(values: Floats) -> Floats:
        return np.asarray(
            pd.DataFrame(values[:, is_left].T).groupby(keys).sum().reindex(members.index).to_numpy(float).T
        )

    found = judged(
        times[0].map(summed), times[1].map(summed), summed(tick[None, :])[0], least_ns, UNCLEAR_OP, deviation
    )
    names = paired["op"][is_left].groupby(keys).first().reindex(members.index)
    groups = make_frame(GROUPS, found | {"op": names, "ops": members})
    return groups.sort_values("change_ns", ascending=False, kind="stable", ignore_index=True)


def _verdict(ops: pd.DataFrame, groups: pd.DataFrame, total: pd.DataFrame, fewest_processes: int) -> str:
    if fewest_processes < 2:
        return "inconclusive"
    verdicts = {*ops["verdict"], *groups["verdict"], *total["verdict"]}
    net_added = ops["change_ns"][ops["verdict"].isin(["added", "removed"])].sum() / total["baseline_ns"].iloc[0]
    if "slower" in verdicts or net_added > MARGIN:
        return "regressed"
    if "faster" in verdicts or net_added < -MARGIN:
        return "improved"
    return "inconclusive" if abs(np.log(total["ratio"].iloc[0])) > np.log(DOUBTFUL_TOTAL) else "unchanged"


def overall(verdicts: list[str]) -> str:
    """The verdict of several phases. If one cannot be judged, the others do not count as a gain."""
    return next(each for each in ("regressed", "inconclusive", "improved", "unchanged") if each in verdicts)
