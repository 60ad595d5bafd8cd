"""A profile's compiles with their causes: as rows, as a sentence, and as advice where a function is compiled again."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import format_ns, format_share, listed
from lowerlens.formats.xla.profile.causes import JIT_IT, OTHER, SHAPE, Why, explained
from lowerlens.formats.xla.profile.compiles import Compile, find_compiles
from lowerlens.formats.xla.profile.executions import OpExecutions
from lowerlens.formats.xla.profile.intervals import holding
from lowerlens.formats.xla.profile.programs import ProfiledProgram
from lowerlens.formats.xla.profile.runs import Runs, plain_name
from lowerlens.formats.xla.profile.xspace import Space


class CompileRow(NamedTuple):
    step_num: int | None
    function: str | None
    duration_ns: int
    cause: str | None
    changed: str | None
    reason: str | None
    source: str | None
    program: str | None
    start_ns: int
    host: str


def _whys(compiles: list[Compile], programs: list[ProfiledProgram]) -> list[Why]:
    by_function = defaultdict[tuple[int, str], list[Compile]](list)
    by_name, found = defaultdict[str, list[ProfiledProgram]](list), dict[Compile, Why]()
    for each in compiles:
        if each.function:
            by_function[each.host, plain_name(each.function)].append(each)
    for program in programs:
        by_name[plain_name(program.name.removeprefix("jit_"))].append(program)
    for (_, name), own in by_function.items():
        found |= zip(own, explained(own, by_name[name]), strict=True)
    return [found.get(each, Why(reason="It was compiled outside any call.")) for each in compiles]


def _is_waste(compiled: Compile, why: Why, first_step: tuple[int, int] | None) -> bool:
    """What comes before the first step is set-up. That step, or a profile with none, may still hold its eager ops."""
    if not why.is_again or (first_step and compiled.start_ns < first_step[0]):
        return False
    is_later = first_step is not None and compiled.start_ns >= first_step[1]
    return is_later or (why.cause is not None and why.remedy != JIT_IT)


class Compiles:
    def __init__(self, space: Space, done: OpExecutions, runs: Runs) -> None:
        self.every = find_compiles(space, done)
        self._whys = _whys(self.every, done.programs)
        self.recorded_ns = int((space.start_ns + space.duration_ns).max() - space.start_ns.min()) if self.every else 0
        steps, starts = runs.table[runs.table["step_num"].notna()], self.times["start_ns"].to_numpy()
        begins, ends = steps["start_ns"].to_numpy(), (steps["start_ns"] + steps["duration_ns"]).to_numpy()
        inside = holding(begins, ends, starts, starts)
        self.stalled_runs = steps["run"].to_numpy()[inside[inside >= 0]]
        numbers = [*steps["step_num"].tolist(), None]
        self.rows = [
            CompileRow(
                step_num=numbers[step],
                function=each.function,
                duration_ns=each.duration_ns,
                cause=why.cause,
                changed=why.changed,
                reason=why.reason,
                source=why.source,
                program=each.program.part if each.program else None,
                start_ns=each.start_ns,
                host=space.hosts[each.host],
            )
            for each, why, step in zip(self.every, self._whys, inside.tolist(), strict=True)
        ]
        # By host and function, the rows of the compiles that a sound program would not have had.
        self.again = defaultdict[tuple[int, str], list[int]](list)
        for at, (each, why) in enumerate(zip(self.every, self._whys, strict=True)):
            if _is_waste(each, why, (begins[0], ends[0]) if len(steps) else None):
                self.again[each.host, each.function or ""].append(at)

    @property
    def times(self) -> pd.DataFrame:
        rows = np.array([(each.host, each.start_ns, each.end_ns) for each in self.every], np.int64).reshape(-1, 3)
        return pd.DataFrame(rows, columns=["host", "start_ns", "end_ns"])

    def total_ns(self, rows: Sequence[int]) -> int:
        """Hosts compile side by side, so it is that of the one that takes longest."""
        by_host = Counter[int]()
        for each in map(self.every.__getitem__, rows):
            by_host[each.host] += each.duration_ns
        return min(max(by_host.values(), default=0), self.recorded_ns)

    @property
    def all_ns(self) -> int:
        return self.total_ns(range(len(self.every)))

    @property
    def is_much(self) -> bool:
        """Whether it is the first thing to say of the profile."""
        return self.all_ns > self.recorded_ns / 10

    @cached_property
    def recompiled(self) -> dict[str, list[int]]:
        """By function, the costliest first, the rows of its recompiles on the host where they took longest."""
        found: dict[str, list[int]] = {}
        for (_, function), rows in sorted(self.again.items(), key=lambda item: -self.total_ns(item[1])):
            found.setdefault(function, rows)
        return found

    def causes(self, function: str) -> str:
        """As in "2 for a new shape of x, 1 with the same shapes"."""
        rows = [self.rows[at] for at in self.recompiled[function]]
        words = {SHAPE: "for a new shape or type of {}", OTHER: "with the same shapes", None: "for an unknown reason"}
        counts = Counter(
            f"for a new sharding of {each.changed}"
            if each.cause == OTHER and each.changed
            else words[each.cause].format(each.changed)
            for each in rows
        )
        return listed((f"{count:,} {why}" if len(counts) > 1 else why for why, count in counts.most_common()), 3)

    def sentence(self) -> str | None:
        if not self.every:
            return None
        lead = f"Compiling takes {format_ns(self.all_ns)} of the {format_ns(self.recorded_ns)} recorded"
        if not (function := next(iter(self.recompiled), None)):
            return lead
        return (
            f"{lead}: {function} is compiled again {_times(len(self.recompiled[function]))} ({self.causes(function)})"
        )

    def findings(self) -> Iterator[Finding]:
        for function, rows in self.recompiled.items():
            total, whys = self.total_ns(rows), [self._whys[at] for at in rows]
            source = next(filter(None, (self.rows[at].source for at in rows)), None)
            # One example of each kind of cause.
            examples = {each.remedy: each for each in reversed(whys)}
            told = (f"{each.reason} {each.remedy}" for each in list(reversed(examples.values()))[:3])
            message = (
                f"{function}{f' ({source})' if source else ''} was compiled again {_times(len(rows))}, which took "
                f"{format_ns(total)}, or {format_share(total, self.recorded_ns)} of the recording. {' '.join(told)}"
            )
            yield finding("recompiles", message, function)


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
