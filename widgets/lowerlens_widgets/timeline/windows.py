"""The kernel's side of the timeline view: tiles of spans for a window of time, and answers that cover every span.

A tile holds real spans. If there are too many, it has a `grain`, and keeps only one of the shorter spans for each grain
of time. Its times count from the trace's first event, which keeps them exact in a double.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.arrays import Ints, Numbers, batches, narrowest
from lowerlens.models.timeline.span_table import SpanTable
from lowerlens_widgets.timeline.flames import Lane, sorted_lanes

_NONE = np.zeros(0, np.int64)


def site_totals(table: SpanTable, rows: Ints, cut: "pd.Series[int] | None" = None) -> pd.DataFrame:
    """One row for each `site` among `rows`, which ascend. `cut` has other self times for some of them, by row.

    `start_ns` and `end_ns` enclose the site's spans, and `row` is one of those with the most self time, `most_ns`.
    """
    count = len(table.sites)
    sums, row = np.zeros((3, count)), np.zeros(count, np.int64)
    start, (end, most) = np.full(count, np.iinfo(np.int64).max), np.full((2, count), np.iinfo(np.int64).min)
    for part in batches(len(rows)):
        own = rows[part]
        site, starts = table.site[own].astype(np.intp), table.start_ns[own]
        durations, self_times = table.duration_ns[own], table.self_ns[own]
        sums += [np.bincount(site, values, count) for values in (None, durations, self_times)]
        np.minimum.at(start, site, starts)
        np.maximum.at(end, site, starts + durations)
        np.maximum.at(most, site, self_times)
        is_most = self_times == most[site]
        row[site[is_most]] = own[is_most]
    if cut is not None:
        sums[2] += np.bincount(table.site[cut.index], cut - table.self_ns[cut.index], count)
    columns = dict(zip(("count", "duration_ns", "self_ns"), sums.astype(np.int64), strict=True))
    totals = pd.DataFrame({"site": np.arange(count), **columns, "start_ns": start, "end_ns": end})
    return totals.assign(most_ns=most, row=row)[totals["count"] > 0]


def range_totals(table: SpanTable, low: int, high: int) -> pd.DataFrame:
    """The totals from `low` to `high`. Of a span that the range cuts, only the self time inside counts."""
    found, cuts = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for part in batches(len(table)):
        start = table.start_ns[part]
        end = start + table.duration_ns[part]
        is_whole = (start >= low) & (end <= high)
        is_cut = ~is_whole & (start < high) & (end > low)
        found.append(part.start + np.flatnonzero(is_whole | is_cut))
        cuts.append(part.start + np.flatnonzero(is_cut))
    rows, cut = np.concatenate(found), np.concatenate(cuts)

    def inside(own: Ints) -> "pd.Series[int]":
        start = table.start_ns[own]
        return pd.Series(np.minimum(start + table.duration_ns[own], high) - np.maximum(start, low), own)

    has_cut_parent = np.zeros(len(table) + 1, bool)
    has_cut_parent[cut] = True
    children = rows[has_cut_parent[table.parent[rows]]]
    left = inside(cut) - inside(children).groupby(table.parent[children]).sum().reindex(cut, fill_value=0)
    return site_totals(table, rows, left.clip(0, pd.Series(table.self_ns[cut], cut)))


class Tiles:
    def __init__(self, table: SpanTable, lane: Numbers, runs: pd.DataFrame, counters: pd.DataFrame) -> None:
        """`lane` is of each site. `runs` are in order of time, with the columns that the view reads."""
        self.table, self.origin = table, int(table.start_ns.min()) if len(table) else 0
        self.runs = runs.assign(start=runs["start_ns"] - self.origin, end=runs["end_ns"] - self.origin)
        self._run_numbers, self._lane_of_site = pd.Index(runs["run"]), lane
        self._lane = narrowest(lane)[table.site]
        self.lanes = sorted_lanes(self._lane, int(lane.max(initial=-1)) + 1, table.start_ns)
        self.counters = counters
        self._series = sorted_lanes(
            counters["series"].to_numpy(), counters["series"].nunique(), counters["at_ns"].to_numpy()
        )
        self._chosen: tuple[Sequence[int], Ints, list[Lane]] = ([], _NONE, [])

    def shown(self, low: int, high: int, cells: int, chosen: Sequence[int] = ()) -> tuple[Ints, Ints, float]:
        """The rows of the spans and of the counters that show in a window, and the grain."""
        lanes = [*self.lanes, *self._selection(chosen)[1]]
        spans, counts = (
            [lane.window(self.origin + low, self.origin + high, cells) for lane in each]
            for each in (lanes, self._series)
        )
        rows, counted = (np.unique(np.concatenate([_NONE, *(own for own, _ in each)])) for each in (spans, counts))
        return rows, counted, 0 if all(is_all for _, is_all in spans + counts) else (high - low) / cells

    def window(self, low: int, high: int, cells: int, chosen: Sequence[int] = ()) -> dict[str, Any]:
        rows, counted, grain = self.shown(low, high, cells, chosen)
        marked = self._selection(chosen)[0]
        is_chosen = np.searchsorted(marked, rows, "right") > np.searchsorted(marked, rows)
        return self.tile(rows, counted) | {"low": low, "high": high, "grain": grain, "chosen": is_chosen}

    def tile(self, rows: Ints, counted: Ints = _NONE) -> dict[str, Any]:
        """These rows, which ascend, with the runs that they are in."""
        table, counters = self.table, self.counters.take(counted)
        at = self._run_numbers.get_indexer(pd.Index(table.run[rows]))
        runs = np.unique(at[at >= 0])
        spans = {
            "row": rows,
            "start": table.start_ns[rows] - self.origin,
            "duration": table.duration_ns[rows],
            "self": table.self_ns[rows],
            "site": table.site[rows],
            "run": np.where(at >= 0, np.searchsorted(runs, at), -1),
        }
        times, sizes = counters["at_ns"] - self.origin, counters["size_bytes"]
        return {
            "spans": spans,
            "runs": self.run_data(runs),
            "counters": {"series": counters["series"], "time": times, "size": sizes},
        }

    def run_data(self, at: Any) -> dict[str, Any]:
        runs = self.runs.take(at)
        own = {name: runs[name] for name in ("run", "name", "start", "end", "phase", "comparable")}
        return own | {"at": np.asarray(at, np.int64), "duration": runs["duration_ns"]}

    def answer(self, question: Mapping[str, Any], selection: Sequence[int]) -> dict[str, Any]:
        """`js/tiles.js` asks. It names the rows of a selection unless it was sent only a part, and then says `true`."""
        given = question.get("rows")
        chosen = selection if given is True else given or []
        match question:
            case {"ask": "window", "low": low, "high": high, "cells": cells}:
                return self.window(low, high, cells, chosen)
            case {"ask": "span", "row": row}:
                return self.tile(np.array([row]))
            case {"ask": "run", "at": at}:
                return self.run_data([at])
            case {"ask": "durations", "site": site}:
                return {"durations": self.table.duration_ns[self.table.site == site]}
            case {"ask": "rows", "sites": sites, "run": at}:
                rows = self._in_run(at)
                return {"rows": rows[np.isin(self.table.site[rows], sites)]}
            case {"ask": "next", "sites": sites, "start": start, "row": row, "by": by}:
                return {"row": self._following(sites, self.origin + start, row, by)}
            case {"ask": "totals", "range": [low, high]}:
                return self._totals_data(range_totals(self.table, self.origin + low, self.origin + high))
        return self.totals(question.get("run"), None if given is None else self._selection(chosen)[0])

    def totals(self, run: int | None, rows: Ints | None = None) -> dict[str, Any]:
        """Of the spans of the run at a position, or of some rows, or of those of the rows that are in the run."""
        if run is not None:
            rows = self._in_run(run, rows)
        return self._totals_data(site_totals(self.table, _NONE if rows is None else rows))

    def _totals_data(self, totals: pd.DataFrame) -> dict[str, Any]:
        times = {name: totals[f"{name}_ns"] for name in ("duration", "self", "most")}
        times |= {name: totals[f"{name}_ns"] - self.origin for name in ("start", "end")}
        return times | {name: totals[name] for name in ("site", "count", "row")}

    def _in_run(self, at: int, rows: Ints | None = None) -> Ints:
        run = self._run_numbers[at]
        return np.flatnonzero(self.table.run == run) if rows is None else rows[self.table.run[rows] == run]

    def _following(self, sites: list[int], start: int, row: int, by: int) -> int | None:
        is_wanted = np.isin(np.arange(len(self._lane_of_site)), sites)
        lanes = (self.lanes[lane] for lane in np.unique(self._lane_of_site[is_wanted]))
        found = (lane.following(self.table.site, is_wanted, start, row, by) for lane in lanes)
        rows = [each for each in found if each is not None]
        return min(rows, key=lambda each: (by * int(self.table.start_ns[each]), by * each), default=None)

    def _selection(self, chosen: Sequence[int]) -> tuple[Ints, list[Lane]]:
        """Its rows in order, and its lanes. A module's millions of rows are sorted once."""
        if not chosen:
            return _NONE, []
        if chosen is not self._chosen[0]:
            rows = np.sort(np.array(chosen, np.int64))
            self._chosen = chosen, rows, sorted_lanes(self._lane, len(self.lanes), self.table.start_ns, rows)
        return self._chosen[1:]
