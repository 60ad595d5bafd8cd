"""Typical times: of a launch, for a program's layers and schedule, and of a step, for a review."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.errors import UsageError
from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import frame_of, make_frame, masked, stacked
from lowerlens.formats.xla.hlo.layers import step_flops
from lowerlens.formats.xla.hlo.scopes import SEPARATOR
from lowerlens.formats.xla.hlo.tables import shapes_of
from lowerlens.formats.xla.profile.executions import OpExecutions
from lowerlens.formats.xla.profile.intervals import free_lanes
from lowerlens.formats.xla.profile.kinds import CONTAINER
from lowerlens.formats.xla.profile.ops import ProfiledOp, stem_of
from lowerlens.formats.xla.profile.programs import COMMAND_BUFFER, ProfiledProgram
from lowerlens.formats.xla.profile.recompiles import Compiles
from lowerlens.models.layers.model import OPERATIONS, Layers, finding_rows
from lowerlens.models.profile.model import COMPILING, RUN_SPANS, TIMED_OPERATIONS, Profile
from lowerlens.models.profile.statistics import Floats, log_spread, steady_times
from lowerlens.models.schedule.model import (
    Schedule,
    graph_of,
    with_durations,
)
from lowerlens.wire.buffer import Ints


class Typical(NamedTuple):
    # The program's ops in the order of its schedule, with `op_index`, `time_ns` and its other statistics.
    ops: pd.DataFrame
    # The rows of `launches` that count.
    launches: Ints
    durations_ns: Floats
    # For each op of the profile, the one that it counts as.
    counts_as: Ints

    @property
    def launch_ns(self) -> float | None:
        return float(np.median(self.durations_ns)) if len(self.durations_ns) else None


def typical_launch(done: OpExecutions, *programs: ProfiledProgram) -> Typical:
    """An op's time is the median over launches of its sum in each, for one device. Each host's first is left out.

    Several programs count as one, with the ops of the first: their launches are pooled, and so are ops of one name.
    """
    parts, launches = {each.part: at for at, each in enumerate(programs)}, done.launches
    own = launches[launches["program"].isin([at for at, each in enumerate(done.programs) if each.part in parts])]
    warm = own[own["host"].duplicated()] if own["host"].duplicated().any() else own
    members = sorted((parts[each.program], at) for at, each in enumerate(done.ops) if each.program in parts)
    counts_as, by_name = np.arange(len(done.ops)), dict[str, int]()
    for _, op in members:
        counts_as[op] = by_name.setdefault(done.ops[op].name, op)
    op_indices = np.array(sorted(by_name.values()), np.int64)
    rows = np.flatnonzero(np.isin(done.launch, warm.index) & ~done.is_beside)
    cells = np.searchsorted(op_indices, counts_as[done.op[rows]]) * len(warm) + np.searchsorted(
        warm.index, done.launch[rows]
    )
    sums = np.bincount(cells, (done.end_ns - done.start_ns)[rows], len(op_indices) * len(warm))
    ops = frame_of(ProfiledOp, (done.ops[at] for at in op_indices)).assign(op_index=op_indices, time_ns=np.nan)
    ops["instruction"] = ops["instruction"].where(ops["program"] == programs[0].part)
    if len(warm):
        sums, is_hidden = sums.reshape(len(op_indices), -1), np.zeros(len(ops), bool)
        for at in np.flatnonzero(np.isin(op_indices, list(done.gpu_contents_ns))):
            if (contents := done.gpu_contents_ns[op_indices[at]]) is None:
                is_hidden[at] = True
            else:
                sums[at] = contents[warm.index]
        times = (sums / warm["devices"].to_numpy()).T
        steady = steady_times(times, pd.factorize(ops["name"].map(stem_of))[0], np.ones(len(ops)))
        ops = ops.assign(time_ns=np.median(times, axis=0), steady_ns=steady, least_ns=times.min(axis=0))
        # What most launches do not run has no median, and costs each its share.
        is_rare = 2 * (times > 0).sum(axis=0) <= len(warm)
        for name in ("time_ns", "steady_ns", "least_ns"):
            ops[name] = np.select([is_hidden, is_rare], [np.nan, times.mean(axis=0)], ops[name])
    durations = (warm["end_ns"] - warm["start_ns"]).to_numpy(float)
    return Typical(
        ops.sort_values(["instruction", "name"], ignore_index=True), warm.index.to_numpy(), durations, counts_as
    )


def timed_schedule(schedule: Schedule, typical: Typical) -> Schedule:
    """A loop's step has the time of the whole loop."""
    times = typical.ops.groupby("instruction")["time_ns"].sum(min_count=1).reindex(graph_of(schedule).steps["step"])
    return with_durations(schedule, [None if np.isnan(each) else round(each) for each in times])


def timed_layers(name: str, untimed: Layers | None, typical: Typical) -> Layers:
    """An op that ran and is no operation of the program, such as a loop that became one kernel, gets a row too.

    Its FLOPs and weights are in the program's own rows, if it is part of the HLO. Otherwise they are unknown.
    """
    ops = typical.ops[typical.ops["kind"] != CONTAINER]
    operations = make_frame(OPERATIONS, {}) if untimed is None else untimed.operations
    times = ops.groupby("instruction")["time_ns"].sum(min_count=1).reindex(operations["instruction"])
    times = times.where(operations["node"].isna().to_numpy())  # A kernel's time is not known product by product.
    rest = ops[~ops["instruction"].isin(operations["instruction"]).fillna(False)]
    is_counted = (rest["opcode"].notna() | rest["name"].str.fullmatch(COMMAND_BUFFER.pattern)).to_numpy(bool)
    zeros = {
        name: masked(np.zeros(len(rest), np.int64), is_counted & bool(operations[name].count()))
        for name in ("flops", "weight_bytes")
    }
    rest = make_frame(OPERATIONS, rest.assign(op=rest["name"], is_bound=False, detail=rest["shape_text"], **zeros))
    operations = pd.concat([make_frame(OPERATIONS, operations.assign(time_ns=times.array)), rest], ignore_index=True)
    return Layers(
        name,
        operations.sort_values("instruction", kind="stable"),
        untimed.weights if untimed and len(untimed.weights) else None,
        separator=SEPARATOR,
        run_ns=typical.launch_ns,
        findings=partial(list, [each.finding for each in finding_rows(untimed)] if untimed else ()),
        peak=lambda: untimed.peak if untimed else pd.DataFrame(),
    )


def _methods(programs: list[ProfiledProgram]) -> Iterator[str]:
    """Ids differ between processes, so programs of one name are numbered in the order in which they first ran."""
    seen = Counter[str]()
    for each in programs:
        seen[each.name] += 1
        yield each.name if seen[each.name] == 1 else f"{each.name} {seen[each.name]}"


def _calls(done: OpExecutions, numbers: list[int]) -> float:
    """How often each of their devices ran one of these programs."""
    devices = len(np.unique(done.device[np.isin(done.program, numbers)]))
    return float(done.launches["devices"][done.launches["program"].isin(numbers)].sum()) / devices


def _functions(done: OpExecutions, compiles: Compiles) -> list[list[int]]:
    """The programs that were launched. A recompiled program replaces an earlier one, so it is not extra work."""
    launches = done.launches["program"].value_counts().sort_index()
    again = {compiles.every[at].program for rows in compiles.again.values() for at in rows}
    groups, latest = list[list[int]](), dict[str, list[int]]()
    for number in launches.index.tolist():
        program = done.programs[number]
        own = latest.get(program.name, [])
        if not own or not (program in again or again.issuperset(done.programs[at] for at in own)):
            groups.append(own := [])
        own.append(number)
        latest[program.name] = own
    # Among programs that ran equally often, prefer the latest. A static count can begin with a 0 that is folded away.
    return [sorted(own, key=lambda at: (launches[at], at), reverse=True) for own in groups]


def _compiling(compiles: Compiles, runs: float) -> pd.DataFrame:
    """An op for each function that keeps being compiled. A single recompile is part of warming up."""
    lasting = {function: rows for function, rows in compiles.recompiled.items() if len(rows) > 1}
    times = [compiles.total_ns(rows) / runs for rows in lasting.values()]
    programs = [compiles.every[rows[0]].program for rows in lasting.values()]
    columns = {
        "method": [each.name if each else f"jit_{name}" for each, name in zip(programs, lasting, strict=True)],
        "op": COMPILING,
        "event": [f"{COMPILING} {function}" for function in lasting],
        "delegated": False,
        "tick_ns": 1,
    }
    return make_frame(TIMED_OPERATIONS, columns | dict.fromkeys(("median_ns", "steady_ns", "least_ns"), times))


def _recompiles(compiles: Compiles) -> Iterator[Finding]:
    """The messages hold no times, so that those which a side's processes have in common are reported once."""
    for function, rows in compiles.recompiled.items():
        counts = (
            "That time is counted as part of a run." if len(rows) > 1 else "It happens once, so that time is left out."
        )
        yield finding("recompiles", f"{function} is compiled again ({compiles.causes(function)}). {counts}")


def _operations(program: ProfiledProgram, method: str, typical: Typical, calls_per_run: float) -> pd.DataFrame:
    ops, module = typical.ops[typical.ops["kind"] != CONTAINER], program.module
    instructions = [module.index.by_name.get(op) if module else None for op in ops["name"]]
    shapes = [shapes_of(module, each) if module and each else (None, None) for each in instructions]
    known = program.artifact.layers().operations if program.artifact else make_frame(OPERATIONS, {})
    flops = step_flops(known)
    return ops.assign(
        method=method,
        event=ops["name"],
        op=ops["name"].map(stem_of),
        delegated=False,
        inputs=pd.Series([each[0] for each in shapes], ops.index, object),
        outputs=pd.Series([each[1] for each in shapes], ops.index, object),
        median_ns=ops["time_ns"] * calls_per_run,
        steady_ns=ops["steady_ns"] * calls_per_run,
        least_ns=ops["least_ns"] * calls_per_run,
        flops=flops.reindex(ops["instruction"]).array,
        tick_ns=1,
    )


def _spans(done: OpExecutions, typicals: list[Typical], op_indices: pd.Index) -> Iterator[dict[str, object]]:
    """The median launch of each program on one of its devices, one after the other."""
    origin, lengths = 0, done.launches["end_ns"] - done.launches["start_ns"]
    for typical in typicals:
        launch = lengths[typical.launches].sort_values().index[(len(typical.launches) - 1) // 2]
        rows = np.flatnonzero((done.launch == launch) & done.counts & (done.device == done.launches["device"][launch]))
        start, end = done.start_ns[rows], done.end_ns[rows]
        yield {
            "row": op_indices.get_indexer(pd.Index(typical.counts_as[done.op[rows]])),
            "start_ns": origin + start - done.launches["start_ns"][launch],
            "duration_ns": end - start,
            "depth": free_lanes(start, end),
        }
        origin += lengths[launch]


def process_profile(name: str, done: OpExecutions, steps: int, compiles: Compiles, findings: list[Finding]) -> Profile:
    """A run is a step or, where none is marked, a launch of the program that takes longest.

    Its time is that of its launches, and of compiling again and again. What else the host does between them is far
    noisier, and is left out.
    """
    if not (groups := _functions(done, compiles)):
        raise UsageError("holds no launch of a program, so there is nothing to review. See its findings.")
    programs, calls = [done.programs[own[0]] for own in groups], np.array([_calls(done, own) for own in groups])
    typicals = [typical_launch(done, *(done.programs[at] for at in own)) for own in groups]
    times = calls * [each.launch_ns or 0 for each in typicals]
    runs = steps or calls[times.argmax()]
    operations = pd.concat(map(_operations, programs, _methods(programs), typicals, calls / runs), ignore_index=True)
    spans = make_frame(RUN_SPANS, stacked(RUN_SPANS, _spans(done, typicals, pd.Index(operations["op_index"]))))
    compiling = _compiling(compiles, runs)
    return Profile(
        name,
        stacked(TIMED_OPERATIONS, [operations, compiling]),
        times.sum() / runs + compiling["median_ns"].sum(),
        max(round(runs) - 1, 1),
        spans,
        [*findings, *_recompiles(compiles)],
        # With its HLO, a launch is known to be whole.
        program=name if all(each.artifact for each in programs) else None,
        spread=log_spread(typicals[times.argmax()].durations_ns),
        least_ns=(calls * [each.durations_ns.min() for each in typicals]).sum() / runs + compiling["least_ns"].sum(),
        separator=SEPARATOR,
    )
