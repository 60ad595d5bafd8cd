"""What the devices did: each execution of an op, and the program and launch that it is part of.

A CPU, a GPU and a TPU each leave different events for an execution.
"""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lowerlens.base.arrays import Numbers, batches, distinct_rows, narrowest
from lowerlens.formats.xla.hlo.program import Hlo
from lowerlens.formats.xla.profile.gpu_launches import gpu_launches
from lowerlens.formats.xla.profile.intervals import union_lengths
from lowerlens.formats.xla.profile.kinds import CONTAINER, KINDS
from lowerlens.formats.xla.profile.ops import Described, OpEvents, ProfiledOp, describe
from lowerlens.formats.xla.profile.planes import ABSENT
from lowerlens.formats.xla.profile.programs import ProfiledProgram, attach, join_programs
from lowerlens.formats.xla.profile.xspace import Space, Track, split_program
from lowerlens.formats.xla.thunks.executable import Executable
from lowerlens.wire.buffer import Ints

# `event` is a row of the space. `module`, `op` and `device` are codes of its strings, and the first two can be -1.
# Ops with the same host, program and `launch` are of one call of that program, which the host made at `asked_ns`.
WORK = (
    "event",
    "host",
    "device",
    "module",
    "program_id",
    "op",
    "launch",
    "asked_ns",
    "start_ns",
    "end_ns",
    "is_beside",
)
_TPU_OPS, _TPU_ASYNC, _TPU_LAUNCHES = "XLA Ops", "Async XLA Ops", "XLA Modules"


def on_lines(space: Space, test: Callable[[Track], object]) -> NDArray[np.bool_]:
    return space.of_lines(np.array([bool(test(each)) for each in space.lines], bool))


def is_device(line: Track) -> bool:
    return line.plane.startswith("/device:")


def _is_kernel(space: Space) -> NDArray[np.bool_]:
    """A GPU's other lines are derived from its streams, and repeat their time.

    CUDA's tracer renames a whole stream if it has noted its own overhead there.
    """
    is_renamed = on_lines(space, lambda line: is_device(line) and line.name == "CUPTI overhead")
    is_stream = on_lines(space, lambda line: is_device(line) and line.name.startswith("Stream"))
    return np.asarray(is_stream | (is_renamed & space.has("hlo_op")))


def _recoded(space: Space, codes: Ints, change: Callable[[str], str | int]) -> Ints:
    """A function of each distinct text: another text's code, or a number."""
    positions, distinct = pd.factorize(codes)
    texts = space.strings.texts
    results = (change(texts[code]) if code >= 0 else ABSENT for code in distinct)
    return np.array([space.strings.code(each) if isinstance(each, str) else each for each in results], np.int64)[
        positions
    ]


def _look_up(space: Space, rows: Ints, keys: Ints, among: Ints, their_keys: Ints) -> Ints:
    """For each row, the first to start of the events `among` that has its host and its key; or -1."""
    found = np.full(len(rows), -1)
    hosts, their_hosts = narrowest(space.host_of(rows)), narrowest(space.host_of(among))
    for host in range(len(space.hosts)):
        is_own = (their_hosts == host) & (their_keys != ABSENT)
        if not is_own.any():
            continue
        events, ordered = among[is_own], their_keys[is_own]
        # Keys are counters, so they come almost in order. A search among them stays in the cache, unlike a hash table.
        order = np.lexsort((space.start_ns[events], ordered))
        events, ordered = events[order], ordered[order]
        for part in batches(len(rows)):
            asking = part.start + np.flatnonzero(hosts[part] == host)
            at = np.searchsorted(ordered[:-1], keys[asking])
            found[asking] = np.where(ordered[at] == keys[asking], events[at], -1)
    return found


def _starts(space: Space, rows: Ints, default: Any) -> Ints:
    return np.where(rows >= 0, space.start_ns[rows], default)


def _codes(values: Numbers) -> Numbers:
    """With -1 for `ABSENT`."""
    return _compact(np.maximum(values, -1))


def _plain(space: Space, rows: Ints) -> dict[str, Any]:
    start = space.start_ns[rows]
    devices = [space.strings.code(each.plane.removeprefix("/device:")) for each in space.lines]
    return {
        "event": rows,
        "host": _codes(space.host_of(rows)),
        "device": _codes(space.of_lines_at(rows, devices)),
        "module": _codes(space.stat("hlo_module", rows)),
        "program_id": space.stat("program_id", rows),
        "op": _codes(space.stat("hlo_op", rows)),
        "launch": space.stat("run_id", rows),
        "asked_ns": start,
        "start_ns": start,
        "end_ns": start + space.duration_ns[rows],
        "is_beside": np.zeros(len(rows), bool),
    }


def _asked(space: Space, rows: Ints, is_host: NDArray[np.bool_]) -> Ints:
    """The call that dispatches a program has its run id."""
    calls = np.flatnonzero(is_host & space.has("run_id") & ~space.has("hlo_op"))
    found = _look_up(space, rows, space.stat("run_id", rows), calls, space.stat("run_id", calls))
    start = space.start_ns[rows]
    return np.asarray(np.minimum(_starts(space, found, start), start))


def _ended(space: Space, rows: Ints) -> Ints:
    """A thunk's event covers only the call that starts it. It is over at the `end:` event whose `_c` is its `_p`."""
    ends = _compact(np.flatnonzero(is_end(space)))
    found = _look_up(space, rows, space.stat("_p", rows), ends, space.stat("_c", ends))
    start = space.start_ns[rows]
    return np.asarray(np.maximum(_starts(space, found, start + space.duration_ns[rows]), start))


def _cpu_devices(space: Space, rows: Ints) -> Numbers:
    positions, ordinals = pd.factorize(space.stat("device_ordinal", rows), size_hint=1024)
    return np.array([space.strings.code(f"CPU:{max(each, 0)}") for each in ordinals], np.int32)[positions]


def _cpu(space: Space, is_host: NDArray[np.bool_]) -> dict[str, Any]:
    is_op = is_host & space.has("hlo_op") & space.has("hlo_module")
    # The calls that launch a GPU's kernels name their ops too.
    is_op &= ~space.has("correlation_id")
    rows = np.flatnonzero(is_op if is_host.all() else is_op & space.has("run_id"))
    # These need the most memory while they are found, so they come before the other columns.
    own = {"end_ns": _ended(space, rows), "asked_ns": _asked(space, rows, is_host), "device": _cpu_devices(space, rows)}
    return _plain(space, rows) | own


def is_end(space: Space) -> NDArray[np.bool_]:
    return np.array([*(each.startswith("end: ") for each in space.texts), False])[space.name]


def _gpu(space: Space, is_host: NDArray[np.bool_]) -> dict[str, Any]:
    """A kernel leads to the host's call by its correlation id, and that lies inside the launch of a program."""
    work = _plain(space, rows := np.flatnonzero(_is_kernel(space)))
    if not len(rows):
        return work
    calls = np.flatnonzero(is_host & space.has("correlation_id"))
    call = _look_up(space, rows, space.stat("correlation_id", rows), calls, space.stat("correlation_id", calls))
    kernels = pd.DataFrame({name: work[name] for name in ("host", "device", "module", "program_id")})
    launch = gpu_launches(space, kernels, call)
    # Inside a loop or an asynchronous start, CUDA's annotations give the path to the op.
    op = _recoded(space, work["op"], lambda path: path.rpartition("::")[2])
    return work | {"op": _codes(op), "launch": launch, "asked_ns": _starts(space, call, work["start_ns"])}


def _signed_id(label: str) -> int:
    number = split_program(label)[1]
    return ABSENT if number is None else (number + 2**63) % 2**64 - 2**63


def _instruction_name(text: str) -> str:
    return re.split(r"\s", text.lstrip("%"), maxsplit=1)[0]


def _tpu(space: Space, is_host: NDArray[np.bool_]) -> dict[str, Any]:
    """An op is named by its instruction's text, and lies inside an event that names its program.

    Each chip counts its own runs, so each has launches of its own.
    """
    is_op = on_lines(space, lambda line: line.plane.startswith("/device:TPU") and line.name in (_TPU_OPS, _TPU_ASYNC))
    work = _plain(space, rows := np.flatnonzero(is_op))
    launches = _plain(
        space, np.flatnonzero(on_lines(space, lambda line: is_device(line) and line.name == _TPU_LAUNCHES))
    )
    if not len(rows):
        return work
    sides = [
        pd.DataFrame({name: each[name] for name in ("event", "host", "device", "start_ns")})
        for each in (work, launches)
    ]
    ops, around = (each.reset_index().sort_values("start_ns", kind="stable") for each in sides)
    joined = pd.merge_asof(ops, around, on="start_ns", by=["host", "device"]).sort_values("index_x")
    launch = joined["event_y"].fillna(-1).to_numpy(np.int64)
    # Picoseconds were rounded down, in the start and in the duration.
    launch = np.where(work["start_ns"] <= space.start_ns[launch] + space.duration_ns[launch] + 1, launch, -1)
    label = np.where(launch >= 0, space.name[launch].astype(np.int64), ABSENT)
    work |= {
        "module": _codes(_recoded(space, label, lambda each: split_program(each)[0])),
        "program_id": _recoded(space, label, _signed_id),
        "op": _codes(_recoded(space, space.name[rows], _instruction_name)),
        "launch": np.where(launch >= 0, launch, ABSENT),
        "is_beside": on_lines(space, lambda line: line.name == _TPU_ASYNC)[rows],
    }
    calls = np.flatnonzero(is_host & space.has("run_id"))
    asked = _look_up(
        space, rows, np.where(launch >= 0, space.stat("_c", launch), ABSENT), calls, space.stat("_p", calls)
    )
    return work | {"asked_ns": np.minimum(_starts(space, asked, work["start_ns"]), work["start_ns"])}


def device_work(space: Space) -> dict[str, Any]:
    """The columns of `WORK`, in order of start. `is_beside` marks a TPU's transfer between its start and its done."""
    is_host = ~on_lines(space, is_device)
    parts = [read(space, is_host) for read in (_cpu, _gpu, _tpu)]
    order = np.argsort(np.concatenate([each["start_ns"] for each in parts]), kind="stable")
    return {name: np.concatenate([each.pop(name) for each in parts])[order] for name in WORK}


def _compact(numbers: Numbers) -> Numbers:
    """Positions or codes in 32 bits, if they fit. Fresh memory is much of what a large profile costs."""
    return numbers.astype(np.int32) if numbers.max(initial=0) < 2**31 else numbers


def _small(column: Numbers) -> Numbers:
    """Small numbers that are equal where the column's are."""
    low, high = (int(column.min()), int(column.max())) if len(column) else (0, 0)
    return column if -(2**20) < low <= high < 2**20 else narrowest(pd.factorize(column, size_hint=1024)[0])


def _groups(*columns: Numbers) -> tuple[Numbers, Ints]:
    """A number for each combination, in the order in which they first come, and the first row of each."""
    codes, samples = distinct_rows(*map(_small, columns))
    for rows in batches(len(codes)):
        np.minimum.at(samples, codes[rows], np.arange(rows.start, rows.stop))
    return _compact(codes), samples


class OpExecutions:
    """Each array has a row for each execution, in order of start.

    `op`, `device` and `program` are positions in the lists of those names. A `launch` is a row of `launches`. Where
    there is no program or launch, it is -1.
    """

    def __init__(self, name: str, space: Space, given: Hlo | Executable | None) -> None:
        work = device_work(space)
        texts = space.strings.texts
        self.event, self.start_ns, self.end_ns, self.is_beside = (
            work[key] for key in ("event", "start_ns", "end_ns", "is_beside")
        )
        self._space, self.has_op = space, work["op"] >= 0
        self._name_devices(space, work, texts)
        is_op = self.has_op & (work["module"] >= 0)
        names = np.where(self.has_op, work["op"], space.name[self.event])
        hosted, firsts = _groups(work["host"], np.where(is_op, work["module"], -1), work["program_id"])
        ran = {at: _program(work, row, texts) for at, row in enumerate(firsts.tolist()) if is_op[row]}
        for row in _groups(hosted, names)[1].tolist():
            if is_op[row]:
                ran[hosted[row]].ops.add(texts[names[row]])
        by_host = [(int(work["host"][firsts[at]]), program) for at, program in ran.items()]
        same, self.programs, self.findings = join_programs(name, by_host, space.embedded)
        if given is not None:
            attach(given, self.programs)
        positions, numbers = np.full(len(firsts), -1), {each: at for at, each in enumerate(self.programs)}
        positions[list(ran)] = [numbers[each] for each in same]
        self.program: Numbers = _compact(positions)[hosted]
        self.op, firsts = _groups(self.program, names)
        self._op_keys = [(int(self.program[row]), texts[names[row]] if names[row] >= 0 else "") for row in firsts]
        del work["module"], work["op"], work["device"], work["program_id"], names
        self._find_launches(work, is_op & (work["launch"] != ABSENT), hosted)

    def _name_devices(self, space: Space, work: dict[str, Any], texts: list[str]) -> None:
        codes, firsts = _groups(work["host"], work["device"])
        keys = [(int(work["host"][row]), texts[work["device"][row]]) for row in firsts]
        ranked = sorted(range(len(keys)), key=lambda at: (keys[at][0], len(keys[at][1]), keys[at][1]))
        self.device: Numbers = _compact(np.argsort(np.array(ranked, np.int64)))[codes]
        self.device_hosts = [keys[at][0] for at in ranked]
        self.devices = [
            keys[at][1] if len(space.hosts) == 1 else f"{space.hosts[keys[at][0]]} {keys[at][1]}" for at in ranked
        ]

    def _find_launches(self, work: dict[str, Any], is_known: Any, hosted: Numbers) -> None:
        rows = np.flatnonzero(is_known)
        codes, firsts = _groups(hosted[rows], work["launch"][rows])
        self.launch = np.full(len(hosted), -1, codes.dtype)
        self.launch[rows] = codes
        firsts, count = rows[firsts], len(firsts)
        end, asked = self.end_ns[firsts], work["asked_ns"][firsts]
        np.maximum.at(end, codes, self.end_ns[rows])
        np.minimum.at(asked, codes, work["asked_ns"][rows])
        self.launches = pd.DataFrame(
            {
                "program": self.program[firsts],
                "host": work["host"][firsts],
                "device": self.device[firsts],
                "asked_ns": asked,
                "start_ns": self.start_ns[firsts],
                "end_ns": end,
                "devices": np.bincount(codes[distinct_rows(codes, self.device[rows])[1]], minlength=count),
                "events": np.bincount(codes[~self.is_beside[rows]], minlength=count),
            }
        )

    @cached_property
    def _described(self) -> tuple[Described, NDArray[np.int8]]:
        """With the position in `KINDS` of each execution."""
        space, names = self._space, self._space.name[self.event]
        group, firsts = _groups(self.op, names)
        totals = np.zeros(len(firsts))
        for rows in batches(len(group)):
            np.add.at(totals, group[rows], (self.end_ns[rows] - self.start_ns[rows]).astype(float))
        columns = self.op[firsts].tolist(), names[firsts].tolist(), _is_kernel(space)[self.event[firsts]].tolist()
        events = [
            OpEvents(op, space.texts[name] if name >= 0 else "", is_kernel, space.categories.get(name, ""), int(total))
            for op, name, is_kernel, total in zip(*columns, totals.tolist(), strict=True)
        ]
        described = describe([(self.programs[at] if at >= 0 else None, name) for at, name in self._op_keys], events)
        return described, np.array([KINDS.index(each) for each in described.kinds], np.int8)[group]

    @property
    def ops(self) -> list[ProfiledOp]:
        return self._described[0].ops

    def is_kind(self, kind: str) -> Any:
        """One op's kernels can be of several kinds."""
        return self._described[1] == KINDS.index(kind)

    @cached_property
    def counts(self) -> Any:
        """Whether an execution's time is its op's own, and so may be added to others'."""
        return np.array([each.kind != CONTAINER for each in self.ops], bool)[self.op] & ~self.is_beside

    @cached_property
    def gpu_contents_ns(self) -> dict[int, Ints | None]:
        """For each loop and branch on a GPU, how long its kernels kept the devices busy in each launch.

        The last is for those in no launch. None where the profile does not show which kernels are inside.
        """
        found: dict[int, Ints | None] = dict.fromkeys(self._described[0].contents)
        for op, inside in self._described[0].contents.items():
            if inside:
                rows = np.flatnonzero(np.isin(self.op, inside))
                group, firsts = _groups(self.launch[rows], self.device[rows])
                lengths = union_lengths(group, self.start_ns[rows], self.end_ns[rows], len(firsts))
                found[op] = times = np.zeros(len(self.launches) + 1, np.int64)
                np.add.at(times, self.launch[rows[firsts]], lengths)
        return found


def _program(work: dict[str, Any], row: int, texts: list[str]) -> ProfiledProgram:
    number = int(work["program_id"][row])
    return ProfiledProgram(texts[work["module"][row]], None if number == ABSENT else number % 2**64)
