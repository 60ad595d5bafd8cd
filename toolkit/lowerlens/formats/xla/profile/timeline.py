"""A profile as a `Timeline`: the ops on tracks of their devices, and below them what the host's threads did."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from lowerlens.base.frames import make_frame, masked
from lowerlens.base.units import counted, format_ns, format_share
from lowerlens.formats.xla.profile.executions import OpExecutions, is_device, is_end, on_lines
from lowerlens.formats.xla.profile.intervals import free_lanes, holding, nested
from lowerlens.formats.xla.profile.kinds import CONTAINER
from lowerlens.formats.xla.profile.ops import stem_of
from lowerlens.formats.xla.profile.recompiles import Compiles
from lowerlens.formats.xla.profile.runs import Runs
from lowerlens.formats.xla.profile.tables import coded
from lowerlens.formats.xla.profile.xspace import Space
from lowerlens.models.profile.model import COMPILING
from lowerlens.models.timeline.model import COUNTERS, RUNS, Timeline, comparable_runs
from lowerlens.models.timeline.span_table import SPANS
from lowerlens.wire.buffer import Ints

UNPLACED = "Some of the devices' work could not be placed"
_OUTSIDE = "(outside the runs)"


def _device_tracks(space: Space, done: OpExecutions) -> tuple[Ints, list[str]]:
    """Ops that overlap on one device or stream, as on the CPU's threads, go to further tracks of it."""
    streams = [f" {each.name}" if is_device(each) and each.name != "XLA Ops" else "" for each in space.lines]
    codes, suffixes = pd.factorize(np.array([*streams, " loops"], object))
    suffix = codes[np.where(done.is_kind(CONTAINER), -1, space.line[done.event])]
    track, names = np.zeros(len(suffix), np.int64), list[str]()
    for key, rows in pd.Series(suffix).groupby(done.device * len(suffixes) + suffix).indices.items():
        device, at = divmod(int(str(key)), len(suffixes))
        lanes, name = free_lanes(done.start_ns[rows], done.end_ns[rows]), done.devices[device] + suffixes[at]
        track[rows], digits = len(names) + lanes, len(str(lanes.max() + 1))
        names += [f"{name} ({lane + 1:0{digits}})" if lane else name for lane in range(lanes.max() + 1)]
    return track, names


def _thread_names(space: Space) -> list[str]:
    """A pool's threads differ only in long ids, so they are numbered."""
    stems = [(each.host, each.name.partition("/")[0]) for each in space.lines]
    counts, seen, names = Counter(stems), Counter[tuple[int, str]](), []
    for host, stem in stems:
        seen[host, stem] += 1
        number = f" {seen[host, stem]:0{len(str(counts[host, stem]))}}" if counts[host, stem] > 1 else ""
        names.append(f"thread {f'{space.hosts[host]} ' if len(space.hosts) > 1 else ''}{stem}{number}")
    return names


def _spans(space: Space, done: OpExecutions, runs: Runs) -> dict[str, Any]:
    """A thread's event has no `op`, even where it starts one, so that sums by op count each once."""
    rows = np.flatnonzero(~on_lines(space, is_device) & (space.duration_ns > 0) & ~is_end(space))
    start, duration, ops = space.start_ns[rows], space.duration_ns[rows], len(done.op)
    depth, parent = nested(space.line[rows], start, start + duration)
    own = duration.copy()
    np.subtract.at(own, parent[parent >= 0], duration[parent >= 0])
    track, tracks = _device_tracks(space, done)
    begins, lengths = (runs.table[name].to_numpy() for name in ("start_ns", "duration_ns"))
    run = np.concatenate([runs.of_execution, holding(begins, begins + lengths, start, start + duration)])
    profiled, op = done.ops, np.concatenate([done.op, np.full(len(rows), -1)])
    names = [*space.texts, *(each.name for each in profiled)]
    name = coded(names, np.concatenate([len(space.texts) + done.op, space.name[rows]]))
    steps = np.array([*(-1 if each.instruction is None else each.instruction for each in profiled), -1])[op]
    parent = np.concatenate([np.full(ops, -1), np.where(parent < 0, -1, parent + ops)])
    return {
        "run": np.where(run < 0, len(begins), run),
        "track": coded([*tracks, *_thread_names(space)], np.concatenate([track, len(tracks) + space.line[rows]])),
        "name": name,
        "label": name,
        "start_ns": np.concatenate([done.start_ns, start]),
        "duration_ns": np.concatenate([done.end_ns - done.start_ns, duration]),
        "depth": np.concatenate([np.zeros(ops, np.int64), depth]),
        "self_ns": np.concatenate([np.where(done.counts, done.end_ns - done.start_ns, 0), np.maximum(own, 0)]),
        "parent": masked(parent, parent >= 0),
        "op": coded([stem_of(each.name) for each in profiled], op),
        "module": coded([each.module for each in profiled], op),
        "source": coded([each.source for each in profiled], op),
        "method": coded([each.method for each in profiled], op),
        "detail": coded([", ".join(filter(None, (each.shape_text, each.stage))) or None for each in profiled], op),
        "instruction": masked(steps, steps >= 0),
        "event_row": np.concatenate([done.event, rows]),
    }


def _compile_spans(space: Space, compiles: Compiles, runs: pd.DataFrame) -> pd.DataFrame:
    """On a track of their own, as ops, which the view shows without being asked."""
    times, rows = compiles.times, compiles.rows
    start, end, begins = times["start_ns"].to_numpy(), times["end_ns"].to_numpy(), runs["start_ns"].to_numpy()
    run = holding(begins, begins + runs["duration_ns"].to_numpy(), start, end)
    names = [f"compiling {each.function}" if each.function else "compiling" for each in rows]
    columns = {
        "run": np.where(run < 0, len(runs), run),
        "track": [f"compiling on {each.host}" if len(space.hosts) > 1 else "compiling" for each in rows],
        "name": names,
        "label": names,
        "start_ns": start,
        "duration_ns": end - start,
        "depth": nested(times["host"].to_numpy(), start, end)[0],
        "self_ns": [each.duration_ns for each in rows],
        "op": COMPILING,
        "source": [each.source for each in rows],
        "detail": [each.reason for each in rows],
    }
    return make_frame(SPANS, columns)


def _with_rows(spans: dict[str, Any], more: pd.DataFrame) -> dict[str, Any]:
    """Text stays categorical, which `concat` would undo."""
    joined: dict[str, Any] = {}
    for name, values in spans.items():
        added: Any = more[name].array if name in more else masked(np.zeros(len(more)), np.zeros(len(more)))
        if isinstance(values, pd.Categorical):
            joined[name] = union_categoricals([values, added], sort_categories=True)
        else:
            joined[name] = pd.concat([pd.Series(values), pd.Series(added)]).array
    return joined


def _counters(space: Space, runs: pd.DataFrame) -> pd.DataFrame:
    rows = np.intersect1d(space.rows_with("bytes_allocated"), space.rows_with("allocator_name"))
    rows = rows[np.argsort(space.start_ns[rows], kind="stable")]
    time, begins = space.start_ns[rows], runs["start_ns"].to_numpy()
    run = holding(begins, begins + runs["duration_ns"].to_numpy(), time, time)
    hosts = [f"{each} " if len(space.hosts) > 1 else "" for each in space.hosts]
    names = [
        hosts[host] + space.texts[code]
        for host, code in zip(space.host_of(rows), space.stat("allocator_name", rows), strict=True)
    ]
    columns = {"run": np.where(run < 0, len(runs), run), "name": names, "at_ns": time}
    return make_frame(COUNTERS, columns | {"size_bytes": space.stat("bytes_allocated", rows)})


def activity_text(activity: pd.DataFrame, runs: pd.DataFrame) -> str | None:
    """The shares of some runs, over the devices that had work in them."""
    own = activity.merge(runs[["run", "duration_ns"]], on="run")
    if not (whole := own["duration_ns"].sum()):
        return None
    own = own.assign(idle_ns=own["idle_ns"] - own["compile_ns"])
    busy = {"compute_ns": "compute", "exposed_ns": "collectives that nothing overlaps", "transfer_ns": "transfers"}
    parts = {
        "unknown_ns": "in ops of unknown kind",
        "queued_ns": "queued behind other runs",
        "compile_ns": "waiting for compilation",
        "idle_ns": "idle",
    }
    bounds = []
    if own["unknown_ns"].sum():
        least = {noun: 100 * int(own[key].sum()) // int(whole) for key, noun in busy.items()}
        bounds = [f"at least {share}% {noun}" for noun, share in least.items() if share or noun == "compute"]
    else:
        parts = busy | parts
    shares = (f"{format_share(own[key].sum(), whole)} {noun}" for key, noun in parts.items() if own[key].sum())
    return ", ".join([*bounds, *shares])


def profile_timeline(
    name: str, space: Space, done: OpExecutions, runs: Runs, activity: pd.DataFrame, compiles: Compiles, is_whole: bool
) -> Timeline:
    spans, counters, table = _spans(space, done, runs), _counters(space, runs.table), runs.table
    if compiles.every:
        spans = _with_rows(spans, _compile_spans(space, compiles, table))
        # As in any profile, the first run of a name is cold too.
        table = table.assign(cold=table["run"].isin(compiles.stalled_runs) | ~table["name"].duplicated())
    # Where steps are marked, they are what the user measures.
    rows = make_frame(RUNS, table.assign(measured=table["step_num"].notna() | (not table["step_num"].count())))
    if len(table) in spans["run"] or len(table) in counters["run"].to_numpy():
        outside = make_frame(RUNS, {"run": [len(table)], "name": _OUTSIDE, "measured": False})
        rows = pd.concat([rows, outside], ignore_index=True)
    frames = pd.DataFrame(spans, copy=False), rows, counters
    headline = _runs_sentence(comparable_runs(Timeline(name, *frames)), table, activity, is_whole)
    if compiling := compiles.sentence():
        headline = f"{compiling}. {headline}" if compiles.is_much else f"{headline}. {compiling}"
    return Timeline(name, *frames, headline)


def _runs_sentence(warm: pd.DataFrame, runs: pd.DataFrame, activity: pd.DataFrame, is_whole: bool) -> str:
    if warm.empty:
        return "No device ran anything in this profile" if is_whole else UNPLACED
    noun = "run" if warm["cold"].fillna(False).any() else "warm run"
    median = ("" if is_whole else "at least ") + format_ns(warm["duration_ns"].median())
    headline = f"A run of {warm['name'].iloc[0]} takes {median}"
    headline += f" (median of {counted(len(warm), noun)})" if len(warm) > 1 else ""
    shares = activity_text(activity, warm) if is_whole else UNPLACED.lower()
    headline += f": {shares}" if shares else ""
    return f"{headline}. {pace}" if is_whole and (pace := _pace(warm, runs, activity)) else headline


def _pace(warm: pd.DataFrame, runs: pd.DataFrame, activity: pd.DataFrame) -> str | None:
    """In a loop that does not wait for its results, a step's duration grows with the queue and is not its pace."""
    queued = warm["run"].map(activity.groupby("run")["queued_ns"].min()).fillna(0)
    if queued.median() <= 0.1 * warm["duration_ns"].median():
        return None
    # The gaps between the ops ahead of it are part of the wait, so the whole wait is more than `queued_ns`.
    ends = runs["start_ns"] + runs["duration_ns"]
    own = ends - runs["start_ns"].clip(lower=ends.cummax().shift(fill_value=0))
    pace = own[runs["run"].isin(warm["run"])].median()
    return f"Without the queue it takes {format_ns(pace)}" if pace > 0 else None
