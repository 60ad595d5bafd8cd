"""Join the traces of several processes into one, and record in it which method each run executed.

The runtime stores no method's name and no sizes. Here an empty block, which ExecuTorch's Inspector skips, gives them
for the runs after it: `lowerlens: 64 tokens of method forward`, or `lowerlens: shapes 0=1x8 1=8 of method forward`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from lowerlens.formats.executorch.etdump.backend_events import find_readings
from lowerlens.formats.executorch.etdump.event_times import RUNTIME, event_times
from lowerlens.formats.executorch.etdump.reader import EtDump, RunMark, read_dump, root_table
from lowerlens.formats.executorch.etdump.schema import IDENTIFIER, ROOT
from lowerlens.formats.executorch.layers.context import InputShapes
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.wire.flattree import Tree, decode, encode
from lowerlens.wire.source import Source

_NUMBER = "[0-9]{1,9}"
_SHAPE = f" {_NUMBER}=(?:{_NUMBER}(?:x{_NUMBER})*)?"
_MARK = re.compile(f"lowerlens: (?:({_NUMBER}) tokens of )?(?:shapes((?:{_SHAPE})+) of )?method (.*)", re.DOTALL)


def read_marks(dump: EtDump) -> dict[int, RunMark]:
    """By the number of each block that is one."""
    names = dump.run_names
    found = {code: match for code, name in enumerate(names.categories) if (match := _MARK.fullmatch(name))}
    runs = np.flatnonzero(np.isin(names.codes, list(found))).tolist()
    matches = (found[int(names.codes[run])] for run in runs)
    return dict(zip(runs, map(_mark, matches), strict=True))


def _mark(match: re.Match[str]) -> RunMark:
    inputs = (list(map(int, re.findall(_NUMBER, each))) for each in (match[2] or "").split())
    return RunMark(match[3], int(match[1] or 0), tuple((position, tuple(dims)) for position, *dims in inputs))


def _name(mark: RunMark) -> str:
    shapes = " ".join(f"{position}={'x'.join(map(str, dims))}" for position, dims in mark.shapes)
    sizes = f"{mark.tokens} tokens of " if mark.tokens else f"shapes {shapes} of " if shapes else ""
    return f"lowerlens: {sizes}method {mark.method}"


def marked_shapes(marks: Mapping[int, RunMark]) -> InputShapes:
    """Those of the methods whose runs all had the same."""
    distinct = dict.fromkeys(marks.values())
    counts = Counter(mark.method for mark in distinct)
    return {(mark.method, at): dims for mark in distinct if counts[mark.method] == 1 for at, dims in mark.shapes}


def join_traces(program: PteContents, parts: Iterable[tuple[Source, Mapping[int, RunMark]]]) -> bytes:
    """Each part is a trace, with a mark for each of its executions by the number of the block."""
    blocks, last_tick = list[Tree](), 0
    for source, marks in parts:
        own = decode(root_table(source))[0].get("runs", [])
        last_tick = _move_after(own, read_dump(source)[0], program, last_tick)
        blocks += _marked(own, marks)
    return encode({"runs": blocks}, ROOT, IDENTIFIER)


def _move_after(blocks: list[Tree], dump: EtDump, program: PteContents, tick: int) -> int:
    """Each process starts its clock anew, which would look like a clock that wrapped. Returns the last tick."""
    times = event_times(dump.profile, find_readings(dump.profile, program), 1)
    events = [event["profile"] for block in blocks for event in block.get("events", ()) if "profile" in event]
    rows = np.flatnonzero(times.clocks == RUNTIME)
    shift = max(tick - int(times.start[rows].min(initial=tick)), 0)
    for row, start, end in zip(rows.tolist(), times.start[rows].tolist(), times.end[rows].tolist(), strict=True):
        events[row] |= {"start": start + shift, "end": end + shift}
    return max(int(times.end[rows].max(initial=0)) + shift, tick)


def _marked(blocks: list[Tree], marks: Mapping[int, RunMark]) -> Iterator[Tree]:
    current = None
    for number, block in enumerate(blocks):
        if marks.get(number, current) != current:
            current = marks[number]
            yield {"name": _name(current).encode()}
        yield block
