"""A profile's runs, and how the devices spent them. A run is a step, or a launch of a program outside any step."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.arrays import distinct_rows
from lowerlens.base.frames import make_frame, masked
from lowerlens.formats.xla.profile.executions import OpExecutions, is_device, on_lines
from lowerlens.formats.xla.profile.intervals import covered, holding, merged, union_lengths
from lowerlens.formats.xla.profile.kinds import COMMUNICATION, COMPUTE, CONTAINER, UNKNOWN
from lowerlens.formats.xla.profile.xspace import Space
from lowerlens.wire.buffer import Ints

RUNS = {
    "run": "int64",
    "name": "str",
    "step_num": "Int64",
    "start_ns": "int64",
    "duration_ns": "int64",
    "launches": "int64",
}
ACTIVITY = {
    "run": "int64",
    "device": "str",
    "compute_ns": "int64",
    "collective_ns": "int64",
    "exposed_ns": "int64",
    "transfer_ns": "int64",
    "unknown_ns": "int64",
    "queued_ns": "int64",
    "idle_ns": "int64",
    "compile_ns": "int64",
    "idle_before_ns": "Int64",
}
CALL = re.compile(r"PjitFunction\((?:jit\()?(.*)\)", re.DOTALL)


class Runs(NamedTuple):
    table: pd.DataFrame
    # The run of each launch, and of each execution; -1 for one outside them all.
    of_launch: Ints
    of_execution: Ints


def _steps(space: Space) -> pd.DataFrame:
    """One row per annotation. `key` is equal for the annotations that several hosts have for one step."""
    rows = space.rows_with("step_num")
    rows = rows[~on_lines(space, is_device)[rows]]
    start = space.start_ns[rows]
    columns = {"host": space.host_of(rows), "code": space.name[rows], "step_num": space.stat("step_num", rows)}
    steps = pd.DataFrame(columns | {"start_ns": start, "end_ns": start + space.duration_ns[rows]})
    steps = steps.sort_values("start_ns", kind="stable", ignore_index=True)
    repeat = steps.groupby(list(columns)).cumcount()
    return steps.assign(key=steps.groupby([steps["code"], steps["step_num"], repeat], sort=False).ngroup())


def plain_name(function: str) -> str:
    return re.sub(r"[\W_]", "", function)


def _calls(space: Space) -> dict[tuple[int, str], Ints]:
    """For each host and jitted function, when Python called it. One call can have an event inside another."""
    names = [plain_name(match[1]) if (match := CALL.fullmatch(each)) else None for each in space.texts]
    rows = np.flatnonzero(np.array([*map(bool, names), False])[space.name])
    keys = zip(space.host_of(rows).tolist(), space.name[rows].tolist(), strict=True)
    by_function = defaultdict[tuple[int, str], list[int]](list)
    for row, (host, code) in zip(rows.tolist(), keys, strict=True):
        by_function[host, names[code] or ""].append(row)
    ends = space.start_ns + space.duration_ns
    return {key: merged(space.start_ns[own], ends[own])[0] for key, own in by_function.items()}


def _asked(space: Space, done: OpExecutions) -> Ints:
    """No id leads from Python's call to its launch. Where a function has as many of each, they pair up in order."""
    launches, calls = done.launches, _calls(space)
    names = [plain_name(each.name.removeprefix("jit_")) for each in done.programs]
    keyed = launches.assign(name=[names[at] for at in launches["program"]])
    asked = launches["asked_ns"].to_numpy().copy()
    for keys in (["host", "name"], ["host", "name", "device"]):
        for own in keyed.groupby(keys).indices.values():
            called = calls.get((keyed["host"].iloc[own[0]], keyed["name"].iloc[own[0]]), asked[:0])
            if len(called) == len(own) and (called <= asked[own]).all():
                asked[own] = called
    return asked


def find_runs(space: Space, done: OpExecutions) -> Runs:
    """Dispatch is asynchronous, so a launch is of the step that asked for it, and the run lasts until it ends."""
    steps, launches = _steps(space), done.launches
    key, asked = np.full(len(launches), -1), _asked(space, done)
    for host, own in steps.groupby("host"):
        theirs = (launches["host"] == host).to_numpy()
        at = holding(own["start_ns"].to_numpy(), own["end_ns"].to_numpy(), asked[theirs], asked[theirs])
        key[theirs] = np.where(at >= 0, own["key"].to_numpy()[at], -1)
    key[key < 0] = len(steps) + np.flatnonzero(key < 0)
    texts, parts = [*space.texts, "step"], [each.part for each in done.programs]
    pieces = [
        steps.assign(
            name=[texts[code] for code in steps["code"]], step_num=steps["step_num"].astype("Int64"), launches=0
        ),
        launches.assign(key=key, name=[parts[at] for at in launches["program"]], launches=1),
    ]
    table = (
        pd.concat(pieces)
        .groupby("key")
        .agg({"name": "first", "step_num": "first", "start_ns": "min", "end_ns": "max", "launches": "sum"})
    )
    if table.empty and len(done.op):
        whole = {"name": "profile", "start_ns": done.start_ns.min(), "end_ns": done.end_ns.max(), "launches": 0}
        table = pd.DataFrame([whole])
    table = table.sort_values("start_ns", kind="stable")
    start, end = (table[name].to_numpy(np.int64) for name in ("start_ns", "end_ns"))
    of_launch = table.index.get_indexer(pd.Index(key)).astype(np.int64)
    of_execution = np.append(of_launch, -1)[done.launch]
    loose = done.launch < 0
    of_execution[loose] = holding(start, end, done.start_ns[loose], done.start_ns[loose])
    return Runs(
        make_frame(RUNS, table.assign(run=np.arange(len(table)), duration_ns=end - start)), of_launch, of_execution
    )


def activity_frame(done: OpExecutions, runs: Runs, compiling: pd.DataFrame) -> pd.DataFrame:
    """Ops that run side by side count once. A device is idle when it has no op, of this run or of any other.

    What is unknown may be compute, so a collective or a transfer beside it is not known to be exposed. `compiling`
    has the `host`, `start_ns` and `end_ns` of each compile.
    """
    is_compute, is_collective = done.is_kind(COMPUTE) & ~done.is_beside, done.is_kind(COMMUNICATION)
    maybe_compute = is_compute | (done.is_kind(UNKNOWN) & ~done.is_beside)
    is_busy = ~(done.is_kind(CONTAINER) | done.is_beside) | is_collective
    rows = np.flatnonzero(is_busy & (runs.of_execution >= 0))
    group, firsts = distinct_rows(runs.of_execution[rows], done.device[rows])
    start, end = done.start_ns[rows], done.end_ns[rows]
    compute, at_most, collective, either, busy = (
        union_lengths(group[chosen[rows]], start[chosen[rows]], end[chosen[rows]], len(firsts))
        for chosen in (is_compute, maybe_compute, is_collective, maybe_compute | is_collective, is_busy)
    )
    times = {
        "compute_ns": compute,
        "collective_ns": collective,
        "exposed_ns": either - at_most,
        "unknown_ns": at_most - compute,
        "transfer_ns": busy - either,
    }
    table = pd.DataFrame({"run": runs.of_execution[rows[firsts]], "device": done.device[rows[firsts]]} | times)
    table = table.sort_values(["run", "device"], ignore_index=True)
    begins, lengths = (runs.table[name].to_numpy()[table["run"]] for name in ("start_ns", "duration_ns"))
    idle, before, stalled = np.zeros((3, len(table)), np.int64)
    for device in table["device"].unique():
        own, work = (table["device"] == device).to_numpy(), is_busy & (done.device == device)
        ops, ends = (done.start_ns[work], done.end_ns[work]), (begins + lengths)[own]
        earlier = np.minimum(np.append(begins[own][0], np.maximum.accumulate(ends)[:-1]), begins[own])
        idle[own] = lengths[own] - covered(*ops, begins[own], ends)
        before[own] = begins[own] - earlier - covered(*ops, earlier, begins[own])
        if len(waits := compiling[compiling["host"] == done.device_hosts[device]]):
            both = np.append(ops[0], waits["start_ns"]), np.append(ops[1], waits["end_ns"])
            stalled[own] = covered(*both, begins[own], ends) - (lengths[own] - idle[own])
    own_work = table[["compute_ns", "unknown_ns", "exposed_ns", "transfer_ns"]].to_numpy().sum(axis=1)
    # An op that no launch claims can outlast the run in which it starts.
    table = table.assign(compile_ns=stalled, queued_ns=np.maximum(lengths - idle - own_work, 0))
    names = [done.devices[each] for each in table["device"]]
    return make_frame(
        ACTIVITY, table.assign(device=names, idle_ns=idle, idle_before_ns=masked(before, table["device"].duplicated()))
    )
