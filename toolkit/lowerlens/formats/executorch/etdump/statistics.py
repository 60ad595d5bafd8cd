"""Statistics of runs and instructions, and the split of time between delegates, kernels and the framework.

For a review, a trace is reduced to one time per phase and operation: the median, over its runs, of the innermost
event's own time.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import frame_of_rows, make_frame, masked, rows_of
from lowerlens.base.units import counted, format_share
from lowerlens.formats.executorch.etdump import kinds as k
from lowerlens.formats.executorch.etdump.backend_events import NS_PER_UNIT
from lowerlens.formats.executorch.etdump.event_times import NO_CLOCK, RUNTIME, EventTimes
from lowerlens.formats.executorch.etdump.events import Labels
from lowerlens.formats.executorch.etdump.phases import PREFILL, Phase, Phases
from lowerlens.formats.executorch.etdump.sites import RunTimes, TimeTable, time_table
from lowerlens.models.profile.model import RUN_SPANS, TIMED_OPERATIONS, Operation, Profile, joined_phases, long_phase
from lowerlens.models.profile.op_names import op_key
from lowerlens.models.profile.statistics import Floats, log_spread, steady_times
from lowerlens.models.shapes import Shapes
from lowerlens.wire.buffer import Column, Ints

RUNS = {
    "run": "int64",
    "name": "str",
    "method": "str",
    "start_ns": "Int64",
    "duration_ns": "Int64",
    "events": "int64",
    "executes": "bool",
    "cold": "bool",
    "bundled_input": "Int64",
    "phase": "str",
    "measured": "bool",
    "tokens": "Int64",
}
_KEYS = {"phase": "str", "method": "str", "chain": "Int64", "instruction": "Int64"}
_STATISTICS = {
    "name": "str",
    "op": "str",
    "module": "str",
    "calls": "int64",  # Not `count`, which the DataFrame method would hide.
    "median_ns": "Float64",
    "min_ns": "Float64",
    "p90_ns": "Float64",
    "spread_ns": "Float64",
    "total_ns": "int64",
    "share": "Float64",
    "cold_ns": "Float64",
    "signature": "str",
    "source": "str",
}
OPS = _KEYS | _STATISTICS
BACKEND_OPS = (
    _KEYS | {"node": "Int64"} | _STATISTICS | {"unit": "str", "median_amount": "Float64", "is_estimate": "bool"}
)
BREAKDOWN = {"part": "str", "total_ns": "int64", "share": "Float64"}


def run_times(run: Ints, count: int, times: EventTimes) -> dict[str, object]:
    """A run's wall time is that of its top events, which leaves out the caller's time between steps."""
    tops, start, end = np.flatnonzero((times.parent < 0) & (times.clocks == RUNTIME)), times.start, times.end
    first, total = np.full(count, np.iinfo(np.int64).max), np.zeros(count, np.int64)
    np.minimum.at(first, run[tops], start[tops])
    np.add.at(total, run[tops], end[tops] - start[tops])
    events, is_timed = np.bincount(run, minlength=count), np.bincount(run[tops], minlength=count) > 0
    return {"start_ns": masked(first, is_timed), "duration_ns": masked(total, is_timed), "events": events}


def op_statistics(events: pd.DataFrame, labels: Labels, chosen: Column, runs: pd.DataFrame) -> pd.DataFrame:
    """One row per site of the chosen events. `share` is of the wall time of the phase's measured runs."""
    site, run = labels.of_event[chosen], events["run"].to_numpy()[chosen]
    duration = pd.Series(events["duration_ns"].to_numpy()[chosen])
    measured, cold = runs["measured"].to_numpy(), runs["cold"].to_numpy()[run]
    warm = duration[measured[run]].groupby(site[measured[run]])
    table = labels.table.iloc[np.unique(site)].drop(columns="kind")
    low, median, high, p90 = (warm.quantile(level) for level in (0.25, 0.5, 0.75, 0.9))
    total = warm.sum().reindex(table.index, fill_value=0)
    wall = runs["duration_ns"][measured].groupby(runs["phase"]).sum()
    table = table.assign(
        calls=warm.size().reindex(table.index, fill_value=0),
        median_ns=median,
        min_ns=warm.min(),
        p90_ns=p90,
        spread_ns=high - low,
        total_ns=total,
        share=total / table["phase"].map(wall[wall > 0]).astype("float64"),
        cold_ns=duration[cold].groupby(site[cold]).median(),
    )
    if events["amount"].notna().any():
        amounts = pd.Series(events["amount"].array[chosen])
        table["median_amount"] = amounts[measured[run]].groupby(site[measured[run]]).median()
        is_no_time = ~table["unit"].isin(["ticks", *NS_PER_UNIT])
        table.loc[is_no_time, ["median_ns", "min_ns", "p90_ns", "spread_ns", "share", "cold_ns"]] = np.nan
        # A counter is no operation, and overlaps the others.
        table.loc[table["op"].isna() & (table["unit"] != "ticks"), "share"] = np.nan
    return make_frame(BACKEND_OPS, in_running_order(table, runs))


def in_running_order(sites: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """By method, by phase as they first ran, and by place."""
    first_runs = sites["phase"].map(runs["run"].groupby(runs["phase"]).min())
    return sites.assign(first_run=first_runs).sort_values(
        ["method", "first_run", "chain", "instruction"], kind="stable"
    )


def breakdown(events: pd.DataFrame, kinds: Column, is_chosen: Column) -> pd.DataFrame:
    """Of the runs that are chosen."""
    parent = events["parent"].to_numpy(np.int64, na_value=-1)
    has_children = np.bincount(parent + 1, minlength=len(parent) + 1)[1:] > 0
    parts = {
        "delegated": kinds == k.BACKEND,
        "delegated, unexplained": kinds == k.DELEGATE,
        # A primitive op has no kernel event of its own.
        "fallback ops": (kinds == k.KERNEL) | ((kinds == k.OPERATOR) & ~has_children),
        "framework overhead": k.is_call(kinds) | ((kinds == k.METHOD) & has_children),
        "not itemized": kinds >= k.METHOD,
    }
    self_ns = events["self_ns"].to_numpy()
    left = is_chosen[events["run"].to_numpy()]
    totals = {}
    for part, chosen in parts.items():
        totals[part] = int(self_ns[left & chosen].sum())
        left &= ~chosen
    whole = sum(totals.values())
    rows = (
        {"part": part, "total_ns": total, "share": total / whole if whole else None} for part, total in totals.items()
    )
    return frame_of_rows(BREAKDOWN, rows)


def breakdown_text(table: pd.DataFrame) -> str:
    parts = dict(zip(table["part"], table["total_ns"], strict=True))
    whole, unexplained = sum(parts.values()), parts.pop("delegated, unexplained")
    explained, parts["delegated"] = parts["delegated"], parts["delegated"] + unexplained
    notes = {"delegated": f" ({format_share(unexplained, whole)} unexplained)" if explained else ""}
    shares = (f"{format_share(ns, whole)} {part}{notes.get(part, '')}" for part, ns in parts.items() if ns)
    return ", ".join(shares) or "none recorded"


_MICROSECOND = 1000
# Runs in which most ops take this many times their median are of another size, and no median may hide them.
_LONG_RUN = 4


class _Events(NamedTuple):
    """The innermost events of measured runs."""

    run: Ints
    site: Ints
    self_ns: Ints
    start_ns: Ints
    duration_ns: Ints


def trace_profile(name: str, recorded: RunTimes, labels: Labels, phases: Phases, runs: pd.DataFrame) -> Profile:
    run, times = recorded.run, recorded.times
    kinds = times.kinds
    has_kernel = np.bincount(times.parent[kinds == k.KERNEL] + 1, minlength=len(run) + 1)[1:] > 0
    # A bare amount, such as a counter of QNN's, takes no part of a run's time.
    is_timed = (kinds > k.METHOD) & (times.clocks != NO_CLOCK)
    rows = np.flatnonzero(phases.is_measured[run] & is_timed & ~((kinds == k.OPERATOR) & has_kernel))
    start = times.on_one_clock() if times.clocks.any() else times.start
    events = _Events(
        run[rows], labels.of_event[rows], times.self_ns[rows], start[rows], (times.end - times.start)[rows]
    )
    is_fine = np.bincount(kinds[rows], events.self_ns % _MICROSECOND != 0, len(k.KINDS)) > 0
    sites = labels.table.assign(
        event=labels.table["name"],
        delegated=labels.table["code"] == k.BACKEND,
        tick_ns=np.where(is_fine[labels.table["code"]], 1, _MICROSECOND),
    )
    parts = {}
    for phase in sorted(phases.phases, key=lambda phase: phase.method or ""):
        for label, own, table in _sizes_apart(phase, phase.runs[phases.is_measured[phase.runs]], events):
            parts[label] = _part(name, sites.assign(phase=label), events, runs.iloc[own], table)
            if phase.is_split and phase.role == PREFILL and table is not None:
                parts[label] = _summed(parts[label], sites.iloc[table.sites], table, runs.iloc[own])
    return joined_phases(name, parts)


def _sizes_apart(phase: Phase, runs: Ints, events: _Events) -> Iterator[tuple[str, Ints, TimeTable | None]]:
    table = time_table(runs, events.run, events.site, events.self_ns)
    is_long: Column = np.zeros(len(runs), bool)
    if table is not None and not phase.is_split and (usual := np.median(table.times, axis=0)).any():
        is_long = np.median(table.times[:, usual > 0] / usual[usual > 0], axis=1) >= _LONG_RUN
    # One such run can be an accident.
    if table is None or is_long.sum() < 2:
        yield phase.name, runs, table
        return
    yield phase.name, runs[~is_long], table._replace(times=table.times[~is_long])
    yield (
        long_phase(phase.name if phase.method else None),
        runs[is_long],
        table._replace(times=table.times[is_long]),
    )


def _part(name: str, sites: pd.DataFrame, events: _Events, runs: pd.DataFrame, table: TimeTable | None) -> Profile:
    is_own = np.isin(events.run, runs["run"])
    if table is None:
        # Hardly two runs take the same path, so no op has a median.
        means = pd.Series(events.self_ns[is_own]).groupby(events.site[is_own]).sum() / len(runs)
        timed = sites.iloc[means.index].assign(median_ns=means)
    else:
        timed = sites.iloc[table.sites]
        counts = np.bincount(events.site[is_own], minlength=len(sites))[table.sites]
        timed = timed.assign(**_typical_times(table.times, timed, counts))
    timed = _in_order(timed)
    durations = runs["duration_ns"].to_numpy(float, na_value=0)
    typical = runs.iloc[np.argsort(durations, kind="stable")[(len(runs) - 1) // 2]]
    shown = np.flatnonzero(events.run == typical["run"])
    rows = timed.index.get_indexer(pd.Index(events.site[shown]))
    spans = {
        "row": rows,
        "start_ns": events.start_ns[shown] - (0 if pd.isna(typical["start_ns"]) else typical["start_ns"]),
        "duration_ns": events.duration_ns[shown],
        "depth": timed["delegated"].to_numpy()[rows],
    }
    least = (
        None if table is None else float(table.times.min(axis=0).sum() + (durations - table.times.sum(axis=1)).min())
    )
    findings = list(_short_runs(sites, events.run[is_own], events.site[is_own]))
    operations, total = make_frame(TIMED_OPERATIONS, timed), float(np.median(durations))
    return Profile(
        name,
        operations,
        total,
        len(runs),
        make_frame(RUN_SPANS, spans),
        findings,
        spread=log_spread(durations),
        least_ns=least,
    )


def _summed(part: Profile, sites: pd.DataFrame, table: TimeTable, runs: pd.DataFrame) -> Profile:
    """A prefill counts with all its chunks, which differ in length. A step that passed for one then hardly matters."""
    sums = _in_order(sites.assign(sums=table.times.sum(axis=0)))["sums"].to_numpy()
    operations = make_frame(TIMED_OPERATIONS, part.operations.assign(median_ns=sums, steady_ns=sums, least_ns=sums))
    return replace(part, operations=operations, total_ns=float(runs["duration_ns"].sum()), runs=1, least_ns=None)


def _in_order(sites: pd.DataFrame) -> pd.DataFrame:
    return sites.sort_values(["chain", "instruction"], kind="stable")


def _typical_times(times: Floats, sites: pd.DataFrame, counts: Ints) -> dict[str, Floats]:
    """What most runs do not do has no median, and costs each run its share."""
    is_rare = (2 * counts <= len(times)) | ((2 * (times > 0).sum(axis=0) <= len(times)) & (counts > len(times)))
    medians = np.where(is_rare, times.mean(axis=0), np.median(times, axis=0))
    steady = steady_times(times, pd.factorize(op_key(sites["op"]))[0], sites["tick_ns"].to_numpy(float))
    others = {"steady_ns": steady, "least_ns": times.min(axis=0)}
    return {"median_ns": medians} | {name: np.where(is_rare, medians, each) for name, each in others.items()}


def _short_runs(sites: pd.DataFrame, run: Ints, site: Ints) -> Iterator[Finding]:
    """Without a program, an aborted run shows only by ending before the others do."""
    if not len(run) or sites["method"].notna().any() or sites["code"].isin([k.JUMP, k.MOVE]).any():
        return
    instructions = sites["instruction"].to_numpy(np.int64, na_value=-1)[site]
    ends = pd.Series(instructions).groupby(run).max()
    if 2 * (short := int((ends < min(0.9 * ends.max(), ends.max() - 1)).sum())) >= len(ends):
        message = f"Of {counted(len(ends), 'run')}, {short:,} end before the others do, as happens after an error."
        yield finding("run_incomplete", message)


def with_shapes(timed: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """Fill in `inputs`, `outputs` and `weight_bytes` from the program's operations, by joining on the place."""
    by_place = {(each.method, each.instruction, each.node): each for each in rows_of(known, Operation)}
    rows = rows_of(timed, Operation)
    itemized = {(each.method, each.instruction) for each in rows if each.delegated}
    # A delegate that does not itemize its work answers for all its weights.
    inside: dict[tuple[str | None, int | None], list[Operation]] = defaultdict(list)
    for (method, instruction, node), each in by_place.items():
        if node is not None and (method, instruction) not in itemized:
            inside[method, instruction].append(each)
    # One that does has none left, if its nodes are known and each of them that reads any has an event.
    with_events = {(each.method, each.instruction, each.node) for each in rows}
    nodes = {place: each for place, each in by_place.items() if each.node is not None}
    unclaimed = {place[:2] for place, each in nodes.items() if each.weight_bytes != 0 and place not in with_events}
    claimed = {place[:2] for place in nodes} - unclaimed
    inputs, outputs, sizes, seen = list[Shapes | None](), list[Shapes | None](), list[int | None](), set()
    for each in rows:
        is_placed = each.node is not None or not each.delegated
        found = by_place.get((each.method, each.instruction, each.node)) if is_placed else None
        parts = [found, *inside[each.method, each.instruction]] if found else []
        inputs.append(tuple(shape for part in parts for shape in part.inputs or ()) if found else None)
        outputs.append(found.outputs if found else None)
        # A node can have several events, and its weights count with the first.
        known_sizes = [part.weight_bytes for part in parts if part.weight_bytes is not None]
        if not each.delegated and (each.method, each.instruction) in claimed:
            known_sizes.append(0)
        place = each.phase, each.method, each.instruction, each.node
        sizes.append(None if not known_sizes else 0 if place in seen else sum(known_sizes))
        seen.add(place)
    columns = {"inputs": pd.Series(inputs, dtype=object), "outputs": pd.Series(outputs, dtype=object)}
    return timed.assign(**columns, weight_bytes=pd.Series(sizes, dtype="Int64"))
