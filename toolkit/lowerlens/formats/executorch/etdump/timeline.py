"""A trace as a timeline."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.frames import make_frame
from lowerlens.formats.executorch.etdump import kinds as k
from lowerlens.formats.executorch.etdump.event_times import EventTimes
from lowerlens.formats.executorch.etdump.events import Labels
from lowerlens.formats.executorch.etdump.sites import RunTimes
from lowerlens.models.timeline.model import Timeline
from lowerlens.models.timeline.span_table import SITES, SpanTable, split_sites
from lowerlens.wire.buffer import Ints

_TRACKS = {"device": " (own clock)", "none": " (totals)", "unknown": " (unknown clock)", "runtime": ""}


def _other_clocks(events: pd.DataFrame, spans: pd.DataFrame) -> dict[str, Any]:
    """Each clock gets a track of its own. Totals overlap, so each of a call's gets a lane, the longest on top."""
    totals = events.assign(start_ns=spans["start_ns"])[events["clock"] == "none"]
    calls, is_time = [totals["run"], totals["start_ns"]], totals["duration_ns"] > 0
    ranks = totals["duration_ns"].groupby(calls).rank(method="first", ascending=False).astype("int64")
    # Counts and cycles have no length, and share one lane under the times.
    lanes = (ranks - 1).where(is_time, is_time.groupby(calls).transform("sum"))
    detail = spans["detail"].astype("str")
    detail[totals.index] = totals["amount"].astype("str") + " " + totals["unit"].astype("str")
    return {
        "track": spans["track"].astype("str") + events["clock"].astype("str").map(_TRACKS),
        "depth": events["depth"] + lanes.reindex(events.index, fill_value=0),
        "detail": detail,
        "parent": events["parent"],
    }


def _span_table(run: Ints, times: EventTimes, labels: Labels) -> SpanTable:
    sites = labels.table
    code, instruction = sites["code"], sites["instruction"]
    is_delegate, from_backend = code == k.DELEGATE, code == k.BACKEND
    # Once a backend itemizes its work, the call's own time is only what it left unexplained.
    itemized = is_delegate & instruction.isin(instruction[from_backend])
    backend = sites["backend"].fillna("delegate").where(is_delegate | from_backend)
    is_json = from_backend & sites["name"].str.startswith("{")
    sites = sites.assign(
        track=backend.where(from_backend, "runtime"),
        label=sites["op"].where(k.is_call(code.to_numpy()) | is_json, sites["name"]),
        op=sites["op"].mask(itemized, backend + " (unexplained)"),
        backend=backend.mask(code.isin([k.OPERATOR, k.KERNEL]), "kernels"),
        detail=sites["signature"].mask(sites["is_estimate"], "an estimate, not measured"),
    )
    start = times.on_one_clock() if times.clocks.any() else times.start
    own = run, start, times.end - times.start, times.self_ns, times.parent, labels.of_event
    table = SpanTable(
        *own, make_frame(SITES, sites.assign(depth=0)), sites["event"].to_numpy(), pd.RangeIndex(len(run))
    )
    table = split_sites(table, times.depth)
    return replace(table, sites=table.sites.assign(depth=times.depth[table.samples].astype(np.int64)))


def build_timeline(name: str, recorded: RunTimes, labels: Labels, frames: Mapping[str, pd.DataFrame]) -> Timeline:
    """Of the trace's `frames`, `events` is slow to build, and needed only where there are several clocks."""
    runs, allocations = frames["runs"], frames["allocations"]
    table = _span_table(recorded.run, recorded.times, labels)
    spans: SpanTable | pd.DataFrame = table
    if recorded.times.clocks.any():
        plain = table.take(slice(None))
        spans = plain.assign(**_other_clocks(frames["events"], plain))
    is_named = runs["method"].notna() | (runs["phase"].nunique() > 1)
    shown = runs.assign(name=runs["phase"].where(is_named).fillna(runs["name"]), measured=runs["executes"])
    timed = allocations.dropna(subset="at_ns")
    totals = timed["size_bytes"].groupby([timed["run"], timed["allocator"]]).cumsum()
    names = timed["name"].fillna("allocator " + timed["allocator"].astype(np.str_))
    return Timeline(name, spans, shown, timed.assign(size_bytes=totals, name=names))
