"""The frames of a profile."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.arrays import Numbers, batches
from lowerlens.base.frames import columns_of, frame_of, frame_of_rows, make_frame, masked, rows_of
from lowerlens.formats.xla.hlo.collectives import CollectiveRow, collectives_of
from lowerlens.formats.xla.hlo.index import is_done, started_by
from lowerlens.formats.xla.profile.executions import OpExecutions
from lowerlens.formats.xla.profile.kinds import COMMUNICATION, CONTAINER
from lowerlens.formats.xla.profile.ops import ProfiledOp
from lowerlens.formats.xla.profile.programs import ProfiledProgram
from lowerlens.formats.xla.profile.runs import Runs
from lowerlens.formats.xla.profile.xspace import Space

EVENTS = (
    dict.fromkeys(("host", "plane", "track", "name"), "category")
    | {"start_ns": "int64", "duration_ns": "int64", "hlo_module": "category", "hlo_op": "category"}
    | dict.fromkeys(("run_id", "device_ordinal", "step_num"), "Int64")
)
_OP_COLUMNS = columns_of(ProfiledOp)
OPS = (
    {"program": "str", "name": "str", "calls": "int64", "total_ns": "Int64", "contents_ns": "Int64"}
    | {
        name: _OP_COLUMNS[name]
        for name in ("module", "stage", "source", "kind", "opcode", "module_from", "shape_text", "scope")
    }
    | {"instruction": "Int64"}
)
PROGRAMS = {
    "program": "str",
    "module_name": "str",
    "program_id": "UInt64",
    "launches": "int64",
    "ops": "int64",
    "total_ns": "int64",
    "has_hlo": "bool",
}
LAUNCHES = {"run": "int64", "program": "str", "host": "str"} | dict.fromkeys(
    ("start_ns", "duration_ns", "devices", "events"), "int64"
)
COLLECTIVES = {"program": "str"} | columns_of(CollectiveRow) | {"calls": "Int64", "total_ns": "Int64"}
_HALVES = ("-start", "-done")


class _OpTime(NamedTuple):
    program: str
    name: str
    opcode: str | None
    module: str | None
    stage: str | None
    source: str | None
    scope: str | None
    instruction: int | None
    calls: int
    total_ns: int


def coded(texts: Sequence[str | None], codes: Numbers) -> Any:
    """A column with the text of each code. A negative one is missing, and only texts that occur are categories."""
    codes = np.maximum(codes, -1)
    occurs = np.zeros(len(texts) + 1, bool)
    occurs[codes] = True
    used: list[int] = np.flatnonzero(occurs[:-1]).tolist()
    distinct = pd.Categorical(pd.Series([texts[at] for at in used], dtype="str"))
    recoded = np.full(len(texts) + 1, -1, distinct.codes.dtype)
    recoded[used] = distinct.codes
    return pd.Categorical.from_codes(recoded[codes], dtype=distinct.dtype, validate=False)


def _of_lines(space: Space, texts: list[str]) -> Any:
    """A column with the text of each event's line."""
    has_events = np.array(space.line_sizes, bool)
    lines = coded(texts, np.where(has_events, np.arange(len(texts)), -1))
    return pd.Categorical.from_codes(space.of_lines(lines.codes), dtype=lines.dtype, validate=False)


def events_frame(space: Space) -> pd.DataFrame:
    columns = {
        "host": _of_lines(space, [space.hosts[each.host] for each in space.lines]),
        "plane": _of_lines(space, [each.plane for each in space.lines]),
        "track": _of_lines(space, [each.name for each in space.lines]),
        "name": coded(space.texts, space.name),
        "start_ns": space.start_ns,
        "duration_ns": space.duration_ns,
    }
    for name in ("hlo_module", "hlo_op"):
        columns[name] = coded(space.texts, space.column(name, -1, np.int32))
    for name in ("run_id", "device_ordinal", "step_num"):
        columns[name] = masked(space.column(name, 0, np.int64), space.has(name))
    return make_frame(EVENTS, columns)


def ops_frame(done: OpExecutions) -> pd.DataFrame:
    """A loop's time is in a column of its own, so that no sum of `total_ns` counts anything twice."""
    ops = frame_of(ProfiledOp, done.ops)
    total, calls = np.zeros((2, len(ops)), np.int64)
    for rows in batches(len(done.op)):
        ran, is_own = done.op[rows], ~done.is_beside[rows]
        np.add.at(total, ran, (done.end_ns[rows] - done.start_ns[rows]) * is_own)
        np.add.at(calls, ran, is_own.astype(np.int64))
    is_container = (ops["kind"] == CONTAINER).to_numpy()
    contents = masked(total.copy(), is_container)
    for op, times in done.gpu_contents_ns.items():
        contents[op] = pd.NA if times is None else times.sum()
    table = ops.assign(
        calls=calls,
        total_ns=masked(total, ~is_container),
        contents_ns=contents,
    )
    table = table[table["program"].notna() & ((table["calls"] > 0) | table.index.isin(list(done.gpu_contents_ns)))]
    return make_frame(OPS, table.sort_values("total_ns", ascending=False, kind="stable"))


def _timed_collectives(program: ProfiledProgram, ran: dict[str, _OpTime]) -> Iterator[dict[str, Any]]:
    """`ran` has its ops that are collectives. One that the HLO does not show to be one has only its name and time."""
    module, left = program.module, dict(ran)
    found, waits = list(collectives_of(module)) if module else [], defaultdict[str, list[str]](list)
    for wait in filter(is_done, module.index.by_name.values()) if module and found else ():
        waits[started_by(wait).name].append(wait.name)
    in_step = Counter(row.name for _, row in found)
    for each, row in found:
        # A step that holds several has one time for them all, and so a row of its own.
        names = [row.name, each.name, *waits[row.name]] if in_step[row.name] == 1 else [each.name]
        own = [left.pop(name) for name in names if name in left]
        times = {"calls": own[0].calls, "total_ns": sum(op.total_ns for op in own)} if own else {}
        yield row._asdict() | times | {"program": program.part, "step": program.steps.get(row.name)}
    for op in left.values():
        yield op._asdict() | {"step": op.instruction, "asynchronous": op.name.partition(".")[0].endswith(_HALVES)}


def collectives_frame(programs: Sequence[ProfiledProgram], ops: pd.DataFrame) -> pd.DataFrame:
    ran = defaultdict[str, dict[str, _OpTime]](dict)
    for op in rows_of(ops[ops["kind"] == COMMUNICATION], _OpTime):
        ran[op.program][op.name] = op
    table = frame_of_rows(COLLECTIVES, (row for each in programs for row in _timed_collectives(each, ran[each.part])))
    return table.sort_values("total_ns", ascending=False, kind="stable", ignore_index=True)


def programs_frame(done: OpExecutions) -> pd.DataFrame:
    programs, own = done.programs, ~done.is_beside & (done.program >= 0) & done.counts
    total = np.zeros(len(programs), np.int64)
    np.add.at(total, done.program[own], (done.end_ns - done.start_ns)[own])
    columns = {
        "program": [each.part for each in programs],
        "module_name": [each.name for each in programs],
        "program_id": [each.program_id for each in programs],
        "launches": np.bincount(done.launches["program"], minlength=len(programs)),
        "ops": [len(each.ops) for each in programs],
        "total_ns": total,
        "has_hlo": [bool(each.embedded or each.given) for each in programs],
    }
    table = make_frame(PROGRAMS, columns)
    return table.sort_values(["total_ns", "ops"], ascending=False, kind="stable", ignore_index=True)


def launches_frame(space: Space, done: OpExecutions, runs: Runs) -> pd.DataFrame:
    launches = done.launches
    table = launches.assign(
        run=runs.of_launch,
        program=[done.programs[at].part for at in launches["program"]],
        host=[space.hosts[at] for at in launches["host"]],
        duration_ns=launches["end_ns"] - launches["start_ns"],
    )
    return make_frame(LAUNCHES, table)
