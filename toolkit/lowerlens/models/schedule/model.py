"""What runs, in which order, and what waits for what."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from lowerlens.base.cards import Table, table_of
from lowerlens.base.columns import KEY
from lowerlens.base.frames import columns_of, frame, frame_of, make_frame, rows_of
from lowerlens.base.model import Model
from lowerlens.base.recipe import Recipe
from lowerlens.base.units import counted
from lowerlens.models.layers.model import Layers
from lowerlens.models.schedule.dependencies import BOOKKEEPING, dependency_edges, longest_chain, races
from lowerlens.models.schedule.executions import executions_by_kind
from lowerlens.models.schedule.step_layers import details_as_run, step_modules
from lowerlens.models.shapes import AT_MOST


class Step(NamedTuple):
    step: int
    name: str
    parent: int | None
    lane: str
    repeat: int | None
    kind: str
    op: str | None
    region: str | None
    awaits: int | None
    detail: str | None
    scope: str | None
    duration_ns: int | None
    method: str | None
    instruction: int | None
    node: int | None
    module: str | None = None


class Edge(NamedTuple):
    source_step: int
    target_step: int
    kind: str


class Executions(NamedTuple):
    kind: str
    steps: int
    min_executions: int
    max_executions: int | None


class StepChange(NamedTuple):
    step: int | None
    op: str | None
    module: str | None
    change: str
    reason: str | None
    change_ns: float | None
    phase: str | None
    after_step: int | None


class End(NamedTuple):
    # `input` or `output`.
    kind: str
    name: str
    detail: str
    size_bytes: int | None
    # Those of `accesses` that hold it.
    buffers: tuple[str, ...]


class Fused(NamedTuple):
    """An instruction inside a step. The one that gives the step's result comes last."""

    step: int
    op: str
    detail: str | None
    size_bytes: int | None
    name: str
    # Its framework's name for it.
    scope: str
    # Positions among all of a schedule's fused instructions.
    operands: tuple[int, ...]
    # For a parameter, the step whose result it is, or -1.
    fed_by: int


STEPS, EDGES = columns_of(Step), columns_of(Edge)
_MOST_EXECUTIONS = 2**62
ACCESSES = {
    "step": "int64",
    "arena": KEY,
    "offset_bytes": "Int64",
    "size_bytes": "Int64",
    "access": "str",
    "buffer": "str",
    "detail": "str",
}
# Generated code to show beside the graph: each line, with the step that it is about.
Code: TypeAlias = list[tuple[int | None, str]]


class StepGraph:
    """Steps and their accesses, with what follows from those alone. Schedules that differ in the rest share one."""

    def __init__(self, steps: pd.DataFrame, accesses: pd.DataFrame) -> None:
        self._given, self._chains = (steps, accesses), dict[bool, list[int]]()

    @cached_property
    def steps(self) -> pd.DataFrame:
        """Without modules, which can cost more than all the rest."""
        return make_frame(STEPS, self._given[0])

    @cached_property
    def accesses(self) -> pd.DataFrame:
        return make_frame(ACCESSES, self._given[1])

    @cached_property
    def edges(self) -> pd.DataFrame:
        return make_frame(EDGES, dependency_edges(self.steps, self.accesses))

    def chain(self, reuse: bool) -> list[int]:
        is_reuse = self.edges["kind"] == "reuse"
        if (reuse := reuse and bool(is_reuse.any())) not in self._chains:
            self._chains[reuse] = longest_chain(self.steps, self.edges if reuse else self.edges[~is_reuse])
        return self._chains[reuse]


@dataclass(frozen=True)
class Attachments:
    """What a format or a comparison can add to a schedule. It is pickled, so a closure must be held by a `Lazy`."""

    # How many arms each branch has.
    arms: Mapping[int, int] = field(default_factory=dict)
    ends: Sequence[End] = ()
    code: Callable[[], Code] | None = None
    fused: Callable[[], list[Fused]] | None = None
    # They give its steps their modules and amounts.
    layers: Callable[[], Layers] | None = None
    changes: pd.DataFrame | None = None
    recipe: Recipe | None = None


class Schedule(Model):
    """Steps in the order they are issued, the bytes they touch, and the edges that follow from those.

    An artifact's `schedule()` makes it.
    """

    def __init__(self, name: str, graph: StepGraph, attached: Attachments | None = None) -> None:
        self.name, self._graph, self._attached = name, graph, attached or Attachments()
        self._recipe = self._attached.recipe

    @frame
    def steps(self) -> pd.DataFrame:
        """One row per step, with a container before its contents. `step` is the row's position.

        A shape in `detail` is the one that ran, or has ≤ before it if it is an upper bound.
        """
        steps, layers = self._graph.steps, self._layers
        if layers is None:
            return steps
        if steps["detail"].str.contains(AT_MOST, na=False).any():
            steps = steps.assign(detail=details_as_run(steps, self.edges, layers))
        return steps.assign(module=step_modules(steps, layers))

    @cached_property
    def _layers(self) -> Layers | None:
        return self._attached.layers() if self._attached.layers else None

    @frame
    def accesses(self) -> pd.DataFrame:
        """Each read and write. An access with no offset covers the whole of the named `buffer`."""
        return self._graph.accesses

    @frame
    def edges(self) -> pd.DataFrame:
        """`target_step` must wait for `source_step`. Edges join siblings: a container stands for its contents."""
        return self._graph.edges

    @frame
    def work(self) -> pd.DataFrame:
        """Steps by kind, with the fewest and most times that they run. A loop of unknown length leaves no maximum."""
        steps = self._graph.steps
        leaves = steps["kind"][~steps["step"].isin(steps["parent"].dropna())].value_counts()
        rows = []
        counts = sorted(executions_by_kind(steps, self._attached.arms).items())
        for kind, count in sorted(counts, key=lambda item: -min(item[1].nominal, _MOST_EXECUTIONS)):
            fewest, most = (int(min(each, _MOST_EXECUTIONS)) for each in (count.fewest, count.most))
            rows.append(Executions(kind, leaves[kind], fewest, None if count.most == math.inf else most))
        return frame_of(Executions, rows)

    @frame
    def changes(self) -> pd.DataFrame:
        """What a diff or a review has marked.

        An op that only the other side has gets an `after_step` instead of a `step`.
        """
        return make_frame(columns_of(StepChange), {} if self._attached.changes is None else self._attached.changes)

    def longest_chain(self, reuse: bool = True) -> pd.DataFrame:
        """Find the most steps that must run one after another.

        Args:
            reuse: Count the waits that exist only because a buffer is reused. False shows what the data alone requires.

        Returns:
            Those rows of `steps`, in order.
        """
        return self.steps.iloc[self._graph.chain(bool(reuse))]

    def parallelism(self, reuse: bool = True) -> float:
        """Work out how many steps could run at once, on average.

        Args:
            reuse: Count the waits that exist only because a buffer is reused. False shows what the data alone requires.

        Returns:
            The number of steps divided by the length of the longest chain. Allocations, views and literals are not
            counted.
        """
        return _working(self._graph.steps) / max(_working(self._graph.steps.iloc[self._graph.chain(bool(reuse))]), 1)

    def _main_figures(self) -> Table:
        return table_of(self.work)

    @property
    def headline(self) -> str:
        steps = self._graph.steps
        if not (count := _working(steps)):
            return "There are no steps to schedule"
        lanes = steps["lane"].nunique()
        lead = counted(count, "step") + (f" on {lanes} streams" if lanes > 1 else "")
        if count < len(steps):
            lead += f" (and {len(steps) - count:,} of bookkeeping)"
        if self._attached.changes is not None:
            counts = self.changes["change"].value_counts()
            return f"{lead}; " + (", ".join(f"{n:,} {change}" for change, n in counts.items()) or "no op has changed")
        if found := races(steps, self.edges):
            return (
                f"{lead}, with {counted(len(found), 'race')}: step {found[0][1]} does not wait for step {found[0][0]}"
            )
        chain, with_reuse = (_working(steps.iloc[self._graph.chain(reuse)]) for reuse in (False, True))
        if chain == count:
            return lead + (", each waiting for the one before" if count > 1 else "")
        tail = f", and reused buffers stretch that to {with_reuse:,}" if with_reuse > chain else ""
        return f"{lead}; the longest chain of data dependencies has {chain:,}{tail}"


def graph_of(schedule: Schedule) -> StepGraph:
    return schedule._graph  # noqa: SLF001


def attachments_of(schedule: Schedule) -> Attachments:
    return schedule._attached  # noqa: SLF001


def layers_of(schedule: Schedule) -> Layers | None:
    return schedule._layers  # noqa: SLF001


def attach(schedule: Schedule, **attachments: Any) -> Schedule:
    """The same steps with other `Attachments`."""
    return Schedule(schedule.name, graph_of(schedule), replace(attachments_of(schedule), **attachments))


def fused_of(schedule: Schedule) -> list[Fused]:
    return fused() if (fused := attachments_of(schedule).fused) else []


def code_of(schedule: Schedule) -> Code | None:
    return code() if (code := attachments_of(schedule).code) else None


def with_durations(schedule: Schedule, duration_ns: Sequence[int | None]) -> Schedule:
    steps = graph_of(schedule).steps.assign(duration_ns=pd.array(duration_ns, "Int64"))
    return Schedule(schedule.name, StepGraph(steps, schedule.accesses), attachments_of(schedule))


def marked_edges(schedule: Schedule) -> list[Edge]:
    """The edges as a picture draws them, with `race` as a kind of its own."""
    racing = set(races(graph_of(schedule).steps, schedule.edges))
    edges = rows_of(schedule.edges, Edge)
    return [edge._replace(kind="race") if edge[:2] in racing else edge for edge in edges] if racing else edges


def _working(steps: pd.DataFrame) -> int:
    return int((steps["kind"] != BOOKKEEPING).sum())
