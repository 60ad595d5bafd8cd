"""Each time that JAX compiled while a profile was recorded: how long it took, and why no earlier program would do.

JAX's own annotations are there whether the Python tracer is on or not. They have no stats, so the function is that of
the call around them, and the program is the first of that name to be launched afterwards.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lowerlens.formats.xla.profile.executions import OpExecutions
from lowerlens.formats.xla.profile.intervals import nested
from lowerlens.formats.xla.profile.programs import ProfiledProgram
from lowerlens.formats.xla.profile.runs import CALL, plain_name
from lowerlens.formats.xla.profile.xspace import Space

_LOWERING = "lower_sharding_computation"
# The first is the name up to jax 0.6.
_COMPILING = ("backend_compile", "backend_compile_and_load")


@dataclass(eq=False)
class Compile:
    host: int
    # From the call that it served, so with tracing and lowering, to the end of compiling.
    start_ns: int
    end_ns: int
    # Less any other that it holds, as when tracing one function runs another.
    duration_ns: int
    # Missing for one that was compiled ahead of time, outside any call.
    function: str | None
    # It was traced and lowered, and XLA had no work to do, as after a hit in the compilation cache.
    is_cached: bool
    program: ProfiledProgram | None = None


class _Event(NamedTuple):
    row: int
    name: str
    start_ns: int
    end_ns: int
    parent: int


def may_have_compiles(space: Space) -> bool:
    """Told at once, by the names of its events."""
    return any(space.strings.find(name) >= 0 for name in (_LOWERING, *_COMPILING))


def _events(space: Space) -> list[_Event]:
    """The calls of jitted functions and the parts of compiling, in order. A parent is a position among these."""
    if not may_have_compiles(space):
        return []
    codes = [at for at, name in enumerate(space.texts) if name in (_LOWERING, *_COMPILING) or CALL.fullmatch(name)]
    rows = np.flatnonzero(np.isin(space.name, codes))
    rows = rows[np.lexsort((-space.duration_ns[rows], space.start_ns[rows]))]
    start, end = space.start_ns[rows], space.start_ns[rows] + space.duration_ns[rows]
    names = [space.texts[code] for code in space.name[rows]]
    columns = rows.tolist(), names, start.tolist(), end.tolist(), nested(space.line[rows], start, end)[1].tolist()
    return [_Event(*each) for each in zip(*columns, strict=True)]


def _function(call: str) -> str:
    return re.sub(r"^jit\((.*)\)$", r"\1", call.removeprefix("PjitFunction(").removesuffix(")"))


def _stretches(space: Space, events: list[_Event]) -> Iterator[tuple[int, Compile]]:
    """Each with its thread."""
    parts = defaultdict[tuple[int, int], list[_Event]](list)
    for each in (each for each in events if each.name == _LOWERING or each.name in _COMPILING):
        parts[int(space.line[each.row]), each.parent].append(each)
    for (line, parent), own in parts.items():
        host = space.lines[line].host
        call = events[parent] if parent >= 0 and CALL.fullmatch(events[parent].name) else None
        function, since = call and _function(call.name), call and call.start_ns
        for each in own:
            # Outside a call, what was lowered may have been compiled much later, or never.
            if call is None and each.name != _LOWERING and (parent < 0 or events[parent].name not in _COMPILING):
                yield line, Compile(host, each.start_ns, each.end_ns, each.end_ns - each.start_ns, None, False)
            elif since is not None and each.name != _LOWERING:
                yield line, Compile(host, since, each.end_ns, each.end_ns - since, function, False)
                since = each.end_ns
        if call and all(each.name == _LOWERING for each in own):
            yield line, Compile(host, call.start_ns, call.end_ns, call.end_ns - call.start_ns, function, True)


def _give_programs(compiles: list[Compile], done: OpExecutions) -> None:
    """A host asks for its programs in the order in which it compiled them."""
    firsts = defaultdict[tuple[int, str], list[tuple[int, int]]](list)
    asked = done.launches.groupby(["host", "program"])["asked_ns"].min().sort_values(kind="stable").reset_index()
    for host, number, time in asked.to_numpy().tolist():
        firsts[host, plain_name(done.programs[number].name.removeprefix("jit_"))].append((time, number))
    later: dict[tuple[int, str], int] = {}
    # From the last one back, so that one whose program never ran does not take that of the next.
    for each in reversed(compiles):
        own = firsts[key := (each.host, plain_name(each.function or ""))]
        at = bisect_left(own, (each.start_ns, 0))
        if each.function and at < len(own) and (key not in later or own[at][0] < later[key]):
            each.program = done.programs[own[at][1]]
            if each.is_cached and each.start_ns < own[at][0] < each.end_ns:
                # Its call goes on to run it.
                each.duration_ns -= each.end_ns - own[at][0]
                each.end_ns = own[at][0]
            later[key] = own[at][0]


def find_compiles(space: Space, done: OpExecutions) -> list[Compile]:
    """In order of their start."""
    found = sorted(_stretches(space, _events(space)), key=lambda item: item[1].start_ns)
    if not (compiles := [each for _, each in found]):
        return []
    _give_programs(compiles, done)
    start, end = np.array([(each.start_ns, each.end_ns) for each in compiles]).T
    for inner, outer in enumerate(nested(np.array([line for line, _ in found]), start, end)[1].tolist()):
        if outer >= 0:
            compiles[outer].duration_ns -= int(end[inner] - start[inner])
    return compiles
