"""The review of one phase, and the rows that it adds to a review's frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.frames import make_frame
from lowerlens.comparisons.peers import PEER_MARGIN, PEERS
from lowerlens.comparisons.sides import SIDES
from lowerlens.comparisons.verdicts import (
    DOUBTFUL_TOTAL,
    LEAST_SHARE,
    TIME_CHANGE,
    UNCLEAR_OP,
    Judgement,
    SideTimes,
    gather_both,
    judge,
    judged,
    least_deviation,
)
from lowerlens.models.layers.tree import ROOT, ModuleTree, Rollup
from lowerlens.models.profile.model import Profile
from lowerlens.models.profile.statistics import MARGIN, Floats, least_ratio, pooled_deviation
from lowerlens.wire.buffer import Ints

# `verdict` is the phase's own, in a review's words, and `total_verdict` that of its whole run alone.
PHASES = (
    {"phase": "str"}
    | TIME_CHANGE
    | {"total_verdict": "str", "least_ratio": "Float64", "least_op_ratio": "Float64", "more_processes": "Int64"}
)
MODULES = {"phase": "str", "module": "str"} | TIME_CHANGE | {f"{side}_weight_bytes": "Int64" for side in SIDES}
_MOST_PROCESSES = 100


@dataclass(frozen=True)
class PhaseReview:
    phase: str | None
    # For each side, its processes by their numbers.
    profiles: tuple[dict[int, Profile], dict[int, Profile]]

    @cached_property
    def sides(self) -> tuple[SideTimes, SideTimes]:
        return gather_both(*self.profiles)

    @cached_property
    def found(self) -> Judgement:
        return judge(*self.sides)

    @cached_property
    def rows(self) -> list[Ints]:
        """For each side, the row of `found.ops` that each of its operations has."""
        ends = (self.found.pairs[end].to_numpy() for end in ("before", "after"))
        return [np.flatnonzero(own >= 0)[np.argsort(own[own >= 0])] for own in ends]

    def summary(self) -> pd.DataFrame:
        old, new = self.sides
        row = {"phase": self.phase, "verdict": self.found.verdict, "total_verdict": self.found.total["verdict"]}
        counts = np.array([len(old.totals), len(new.totals)])
        if counts.min() < 2:
            return self.found.total.assign(**row, more_processes=3 - counts.min())
        deviation = max(pooled_deviation(old.totals, new.totals), least_deviation(old, new))
        # To settle a doubt, the review must be able to detect the apparent change, or at least `DOUBTFUL_TOTAL`.
        wanted = max(float(np.exp(abs(np.log(self.found.total["ratio"].iloc[0])))), DOUBTFUL_TOTAL)
        enough = (more for more in range(_MOST_PROCESSES) if least_ratio(deviation, *(counts + more)) <= wanted)
        least = {"least_ratio": least_ratio(deviation, *counts), "least_op_ratio": self.found.least_op_ratio}
        return self.found.total.assign(**row, **least, more_processes=next(enough, None))

    def modules(self) -> pd.DataFrame:
        """Each module with all that it holds, ops that were added or removed included."""
        ops, (old, new) = self.found.ops.iloc[:-1], self.sides
        if ops["module"].isna().all():
            return make_frame(MODULES, {})
        tree = ModuleTree(ops["module"], next(iter(self.profiles[1].values())).separator)
        rollup, names = tree.rollup(ops["module"]), tree.names

        def summed(rows: Ints, values: Floats) -> Floats:
            by_op = np.zeros((len(ops), len(values)))
            by_op[rows] = values.T
            return np.asarray(rollup.sums(pd.DataFrame(by_op)).T)

        times = [side.times.map(partial(summed, rows)) for side, rows in zip(self.sides, self.rows, strict=True)]
        tick = summed(self.rows[1], new.operations["tick_ns"].to_numpy()[None])[0].clip(1)
        least_ns = LEAST_SHARE * old.totals.mean()
        table = pd.DataFrame(judged(times[0], times[1], tick, least_ns, UNCLEAR_OP, least_deviation(old, new)), names)
        sizes = ops[[f"{side}_weight_bytes" for side in SIDES]]
        # A module's weights are known only if those of all its ops on that side are.
        is_unknown = sizes.isna() & ops[[f"{side}_ns" for side in SIDES]].notna().to_numpy()
        weights = rollup.sums(sizes).mask(rollup.sums(is_unknown) > 0).set_axis(names)
        present = rollup.sums(ops[[f"{side}_ns" for side in SIDES]].notna()).set_axis(names)
        table = table.assign(verdict=self._module_verdicts(table, ops, rollup, present), module=names, phase=self.phase)
        table.loc[(present == 0).any(axis=1), ["ratio", "ratio_low", "ratio_high"]] = np.nan
        return make_frame(MODULES, table.join(weights))

    def _module_verdicts(self, table: pd.DataFrame, ops: pd.DataFrame, rollup: Rollup, present: pd.DataFrame) -> Any:
        """A module takes the verdict of its ops that surely changed, if they move it by more than the margin."""
        against_peers = ops["baseline_ns"] * (ops["ratio"] - 1)
        change = ops["change_ns"].mask(ops["basis"] == PEERS, against_peers)
        is_sure = ops["verdict"].isin(["slower", "faster", "added", "removed"]) & (self.found.verdict != "inconclusive")
        sure = rollup.sums(change.where(is_sure, 0).to_frame()).to_numpy(float)[:, 0]
        least = np.maximum(
            np.where(table.index == ROOT, MARGIN, PEER_MARGIN) * table["baseline_ns"],
            LEAST_SHARE / 5 * self.sides[0].totals.mean(),
        )
        verdict = table["verdict"]
        # Testing each module adds chances of a false alarm, so a module's verdict may not contradict its phase's.
        unbacked = {"regressed": [], "improved": ["slower"]}.get(self.found.verdict, ["slower", "faster"])
        verdict = verdict.mask(verdict.isin(unbacked), "unclear")
        is_open = ~verdict.isin(["slower", "faster"])
        conditions = [*(present.to_numpy().T == 0), is_open & (sure > least), is_open & (sure < -least)]
        return np.select(conditions, ["added", "removed", "slower", "faster"], verdict.to_numpy(object))

    def samples(self, rows_in_ops: Ints) -> Iterator[dict[str, Any]]:
        """`rows_in_ops` has the review's row for each of `found.ops`."""
        for name, side, own, rows in zip(SIDES, self.sides, self.profiles, self.rows, strict=True):
            for process, times in zip(np.array(list(own))[side.is_used], side.times.medians, strict=True):
                yield {"side": name, "process": process, "row": rows_in_ops[rows], "median_ns": times}

    def typical_spans(self, rows_in_ops: Ints) -> Iterator[pd.DataFrame]:
        """A run of each side's median process."""
        for name, side, own, rows in zip(SIDES, self.sides, self.profiles, self.rows, strict=True):
            used = np.flatnonzero(side.is_used)
            process = used[np.argsort(side.totals)[(len(used) - 1) // 2]]
            spans = list(own.values())[process].spans
            operation: Ints = side.rows[process][spans["row"]]
            known: pd.DataFrame = spans[operation >= 0]
            yield known.assign(side=name, row=rows_in_ops[rows[operation[operation >= 0]]])
