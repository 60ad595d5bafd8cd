"""What runs, in which order, and what waits for what."""

from collections.abc import Callable

import pandas as pd

from lowerlens.analysis.dependencies import BOOKKEEPING, dependency_edges, longest_chain, races
from lowerlens.models.bridge import Model
from lowerlens.models.frames import KEY, frame, make_frame
from lowerlens.units import counted

STEPS = {
    "step": "int64",
    "name": "str",
    "parent": "Int64",
    "lane": "str",
    "repeat": "Int64",
    "kind": "str",
    "op": "str",
    "region": "str",
    "awaits": "Int64",
    "detail": "str",
    "scope": "str",
    "duration_ns": "Int64",
}
ACCESSES = {
    "step": "int64",
    "arena": KEY,
    "offset_bytes": "Int64",
    "size_bytes": "Int64",
    "access": "str",
    "buffer": "str",
}
EDGES = {"source": "int64", "target": "int64", "kind": "str"}
WORK = {"kind": "str", "steps": "int64", "executions": "int64", "exact": "bool"}


class Schedule(Model):
    """Steps in the order they are issued, the bytes they touch, and the edges that follow from those."""

    _picture = "schedule"

    def __init__(self, name: str, steps: pd.DataFrame, accesses: pd.DataFrame) -> None:
        self.name, self._steps, self._accesses = name, steps, accesses
        self._chains: dict[bool, list[int]] = {}
        # Generated code to show beside the graph: each line, with the step that it is about.
        self._code: Callable[[], list[tuple[int | None, str]]] | None = None

    @frame
    def steps(self) -> pd.DataFrame:
        """One row per step, a container before its contents. `step` is the row's position."""
        return make_frame(STEPS, self._steps)

    @frame
    def accesses(self) -> pd.DataFrame:
        """Each read and write. One with no offset stands for the whole of the named `buffer`."""
        return make_frame(ACCESSES, self._accesses)

    @frame
    def edges(self) -> pd.DataFrame:
        """`target` must wait for `source`. Edges join siblings: a container stands for its contents."""
        return make_frame(EDGES, dependency_edges(self.steps, self.accesses))

    @frame
    def work(self) -> pd.DataFrame:
        """Steps by kind, with loops weighted by their trip counts. A loop of unknown length counts once."""
        steps = self.steps
        leaves = steps[~steps["step"].isin(steps["parent"].dropna())]
        weighted = leaves.assign(
            executions=leaves["repeat"].fillna(1).astype("float64"), exact=leaves["repeat"].notna()
        )
        totals = weighted.groupby("kind").agg(
            steps=("step", "size"), executions=("executions", "sum"), exact=("exact", "all")
        )
        totals["executions"] = totals["executions"].clip(upper=2**62)
        return make_frame(WORK, totals.reset_index().sort_values("executions", ascending=False, kind="stable"))

    def longest_chain(self, reuse: bool = True) -> pd.DataFrame:
        """The most steps that must run one after another; with `reuse=False`, if no buffer were reused."""
        if reuse not in self._chains:
            edges = self.edges
            self._chains[reuse] = longest_chain(self.steps, edges if reuse else edges[edges["kind"] != "reuse"])
        return self.steps.iloc[self._chains[reuse]]

    def parallelism(self, reuse: bool = True) -> float:
        """Steps per step of the longest chain: how many could run at once, on average."""
        return _working(self.steps) / max(_working(self.longest_chain(reuse)), 1)

    def _races(self) -> list[tuple[int, int]]:
        return races(self.steps, self.edges)

    def _marked_edges(self) -> list[tuple[int, int, str]]:
        """The edges as a picture draws them, with `race` as a kind of its own."""
        racing, edges = set(self._races()), self.edges
        rows = zip(edges["source"].tolist(), edges["target"].tolist(), edges["kind"].tolist(), strict=True)
        return [(source, target, "race" if (source, target) in racing else kind) for source, target, kind in rows]

    @property
    def headline(self) -> str:
        steps = self.steps
        if not (count := _working(steps)):
            return "There are no steps to schedule"
        lanes = steps["lane"].nunique()
        lead = counted(count, "step") + (f" on {lanes} streams" if lanes > 1 else "")
        if found := self._races():
            return (
                f"{lead}, with {counted(len(found), 'race')}: step {found[0][1]} does not wait for step {found[0][0]}"
            )
        chain, with_reuse = (_working(self.longest_chain(reuse)) for reuse in (False, True))
        if chain == count:
            return lead + (", each waiting for the one before" if count > 1 else "")
        tail = f", and reused buffers stretch that to {with_reuse:,}" if with_reuse > chain else ""
        return f"{lead}; the longest chain of data has {chain:,}{tail}"


def _working(steps: pd.DataFrame) -> int:
    return int((steps["kind"] != BOOKKEEPING).sum())
