"""An artifact as a list of operations, with or without times. Reviews, diffs and histories compare these."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

import pandas as pd

from lowerlens.base.findings import Finding
from lowerlens.base.frames import columns_of, make_frame, stacked
from lowerlens.base.units import listed
from lowerlens.models.place import PLACE
from lowerlens.models.shapes import Shape, Shapes


class Operation(NamedTuple):
    """Operations are listed in the order they run. Shapes are missing where the program is not known."""

    method: str | None
    instruction: int | None
    node: int | None
    op: str | None
    event: str | None
    delegated: bool
    inputs: Shapes | None
    outputs: Shapes | None
    module: str | None = None
    phase: str | None = None
    weight_bytes: int | None = None
    # How often it runs in a run, and the FLOPs of all those times, where a file gives them.
    repeat: int | None = None
    flops: int | None = None


OPERATIONS = columns_of(Operation)
# `median_ns` is self time per run, and `tick_ns` the step of the clock that timed it. Where there are runs,
# `steady_ns` is the median with each run's own speed taken out, and `least_ns` the minimum.
TIMED_OPERATIONS = OPERATIONS | {
    "median_ns": "float64",
    "tick_ns": "float64",
    "steady_ns": "Float64",
    "least_ns": "Float64",
}
# One typical run. `row` is a row of the operations.
RUN_SPANS = {"row": "int64", "start_ns": "int64", "duration_ns": "int64", "depth": "int64"}


# The op that stands for the time in which a function is compiled again and again.
COMPILING = "compiling"


class Setting(NamedTuple):
    """Something that is compiled into a program, and that its operations do not show, such as a constant."""

    name: str
    value: str
    source: str | None


class SettingChange(NamedTuple):
    name: str
    before: list[str]
    after: list[str]
    source: str | None

    @property
    def text(self) -> str:
        before, after = listed(self.before, 3), listed(self.after, 3)
        if before and after:
            return f"went from {before} to {after}"
        return f"{after} was added" if after else f"{before} was removed"


def changed_settings(before: Iterable[Setting], after: Iterable[Setting]) -> Iterator[SettingChange]:
    """Equal ones cancel, whatever their lines. Those whose value was replaced come first."""
    sides = list(before), list(after)
    old, new = (Counter(each[:2] for each in side) for side in sides)
    gone, come = old - new, new - old
    sources = {each.name: each.source for side in sides for each in side if each[:2] in gone or each[:2] in come}
    changes = [
        SettingChange(
            name, [old for own, old in gone if own == name], [new for own, new in come if own == name], source
        )
        for name, source in sources.items()
    ]
    return iter(sorted(changes, key=lambda each: not (each.before and each.after)))


class PhaseTotal(NamedTuple):
    total_ns: float
    runs: int | None
    spread: float
    least_ns: float | None


@dataclass(frozen=True)
class Profile:
    """What one process measured."""

    name: str
    operations: pd.DataFrame
    total_ns: float
    runs: int | None
    spans: pd.DataFrame
    findings: list[Finding] = field(default_factory=list)
    # The file that named the operations, if that is another one.
    program: str | None = None
    # How much its runs differ, as the deviation of their logarithms.
    spread: float = 0
    # A run in which each op, and the time between ops, is at its least.
    least_ns: float | None = None
    # If the operations name their phases, those. `total_ns` is then a run of each, and `spans` holds a run of each.
    phases: Mapping[str, PhaseTotal] = field(default_factory=dict)
    # What the program takes and gives, which two builds of one model share.
    interface: Hashable | None = None
    # What stands between the parts of a module's name.
    separator: str = "."
    # The program's methods that have no run here.
    idle_methods: tuple[str, ...] = ()
    # If a tick is only assumed to be a nanosecond, whatever in the files suggests that the clock counts cycles.
    counts_cycles: str | None = None


def long_phase(name: str | None) -> str:
    """The name for those runs of a phase that take many times as long as the others."""
    return f"long {name} run" if name else "long run"


def joined_phases(name: str, parts: Mapping[str, Profile]) -> Profile:
    """One profile from that of each phase."""
    starts = accumulate((len(each.operations) for each in parts.values()), initial=0)
    # A phase of one or two runs is as noisy as the others, though it cannot show it.
    spread = max(parts.values(), key=lambda each: each.runs or 0).spread
    return Profile(
        name,
        stacked(TIMED_OPERATIONS, (each.operations.assign(phase=phase) for phase, each in parts.items())),
        sum(each.total_ns for each in parts.values()),
        sum(each.runs or 0 for each in parts.values()) or None,
        stacked(
            RUN_SPANS,
            (
                each.spans.assign(row=each.spans["row"] + start)
                for each, start in zip(parts.values(), starts, strict=False)
            ),
        ),
        [finding for each in parts.values() for finding in each.findings],
        spread=spread,
        least_ns=sum(each.least_ns or each.total_ns for each in parts.values()),
        phases={
            phase: PhaseTotal(each.total_ns, each.runs, each.spread if (each.runs or 0) > 3 else spread, each.least_ns)
            for phase, each in parts.items()
        },
    )


def split_phases(profile: Profile) -> dict[str | None, Profile]:
    """The reverse of `joined_phases`."""
    if len(profile.phases) < 2:
        return {next(iter(profile.phases), None): profile}
    parts: dict[str | None, Profile] = {}
    for phase, total in profile.phases.items():
        own = profile.operations[profile.operations["phase"] == phase]
        spans = profile.spans.assign(row=own.index.get_indexer(pd.Index(profile.spans["row"])))
        parts[phase] = replace(
            profile, operations=own.reset_index(drop=True), spans=spans[spans["row"] >= 0], phases={}, **total._asdict()
        )
    return parts


def step_operations(steps: pd.DataFrame, results: Sequence[Shape | None]) -> pd.DataFrame:
    """The steps of a schedule as operations, given the result of each."""
    # Compilers number their names anew in every build.
    op = steps["name"].str.replace(r"[._][0-9]+\b", "", regex=True)
    outputs = [None if shape is None else (shape,) for shape in results]
    return make_frame(
        OPERATIONS,
        {name: steps[name] for name in PLACE}
        | {"op": op, "delegated": False, "outputs": outputs, "repeat": steps["repeat"]},
    )


def timeline_profile(
    name: str, spans: pd.DataFrame, results: Iterable[Shape | None], total_ns: float | None = None
) -> Profile:
    """The profile of a producer that averages its runs itself, and so gives one span for each operation."""
    timed = spans.assign(
        event=spans["name"],
        delegated=False,
        outputs=pd.Series([None if shape is None else (shape,) for shape in results], spans.index, object),
        median_ns=spans["duration_ns"],
        tick_ns=1,
    )
    first_track = spans.assign(row=spans.index)[spans["track"] == spans["track"].iloc[0]]
    total = total_ns or float(spans["duration_ns"].sum())
    return Profile(name, make_frame(TIMED_OPERATIONS, timed), total, None, make_frame(RUN_SPANS, first_track))
