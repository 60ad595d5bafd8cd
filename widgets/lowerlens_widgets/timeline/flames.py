"""Spans as a flame chart holds them: merged into a left-heavy tree, or sorted into lanes for searching."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.arrays import Ints, Numbers, batches, distinct_rows
from lowerlens.models.layers.equal_layers import LEFT_OVER


def call_names(ops: "pd.Series[Any]") -> "pd.Series[Any]":
    """An op's name is that of its self time. For a delegate's call, that is only what its nodes leave unexplained."""
    return ops.astype("str").str.removesuffix(f" {LEFT_OVER}")


def lanes_of(spans: pd.DataFrame) -> tuple[Ints, list[str]]:
    """Each span's lane, and each lane's track. A track has a lane for each depth that occurs in it."""
    codes, firsts = distinct_rows(spans["track"], spans["depth"])
    lanes = pd.DataFrame(
        {"track": spans["track"].iloc[firsts].astype("str").fillna(""), "depth": spans["depth"].iloc[firsts]}
    )
    lanes = lanes.reset_index(drop=True).assign(top=lambda table: table.groupby("track")["depth"].transform("min"))
    lanes = lanes.sort_values(["top", "track", "depth"])
    return np.argsort(lanes.index.to_numpy())[codes], lanes["track"].tolist()


def left_heavy(sites: pd.DataFrame, run_counts: Sequence[int]) -> tuple[Ints, pd.DataFrame]:
    """In each group of runs, merge the sites that have the same op under the same parent, and sort them longest first.

    Gives each site's node, or -1, and the nodes, whose times and calls are means per run.
    """
    group, depth, parent = (sites[name].to_numpy(np.int64) for name in ("group", "depth", "parent"))
    sizes = np.array(run_counts)
    kind, _ = distinct_rows(sites["track"], sites["op"])
    track = sites["track"].cat.codes.to_numpy()
    node = np.full(len(sites) + 1, -1)  # The last stands for "no parent".
    starts, levels = np.zeros(0), []
    for level in range(int(depth.max(initial=-1)) + 1):
        rows = np.flatnonzero((group >= 0) & (depth == level))
        codes, firsts = distinct_rows(node[parent[rows]], kind[rows], group[rows])
        above, own = node[parent[rows[firsts]]], group[rows[firsts]]
        sums = {
            name: np.bincount(codes, sites[summed].to_numpy()[rows]) / sizes[own]
            for name, summed in (("calls", "count"), ("duration_ns", "duration_ns"), ("self_ns", "self_ns"))
        }
        nodes = pd.DataFrame({"site": rows[firsts], "group": own, **sums})
        # Tracks without a common parent run side by side, so each starts from the left.
        siblings = pd.Series(np.where(above < 0, -2 - track[rows[firsts]].astype(np.int64), above))
        longest_first = nodes["duration_ns"].sort_values(ascending=False, kind="stable")
        before = longest_first.groupby([siblings, pd.Series(own)]).cumsum() - longest_first
        nodes["start_ns"] = before + pd.Series(np.append(starts, 0)[above])
        node[rows] = len(starts) + codes
        starts = np.append(starts, nodes["start_ns"])
        levels.append(nodes)
    empty = pd.DataFrame(
        {name: np.zeros(0, np.int64) for name in ("site", "group", "calls", "duration_ns", "self_ns", "start_ns")}
    )
    return node[:-1], pd.concat(levels, ignore_index=True) if levels else empty


@dataclass(frozen=True)
class Lane:
    # In order of their start, and then of their row.
    rows: Ints
    starts: Ints

    def window(self, low: int, high: int, cells: int) -> tuple[Ints, bool]:
        """The rows that show from `low` to `high`, and whether that is all of them.

        Where there are more than two for each of `cells`, it is those that were last to start at each cell's edge.
        Every span that is as long as a cell is among those.
        """
        before, end = np.searchsorted(self.starts, [low, high], "right")
        first = np.searchsorted(self.starts, self.starts[before - 1]) if before else 0
        if end - first <= 2 * cells:
            return self.rows[first:end], True
        edges = low + np.linspace(0, high - low, cells + 1).astype(np.int64)
        places = np.unique(np.searchsorted(self.starts, edges, "right") - 1)
        return self.rows[places[places >= 0]], False

    def following(self, site: Numbers, is_wanted: Numbers, start: int, row: int, by: int) -> int | None:
        """The first span of a wanted site after the one at `start` and `row`, or before it if `by` is -1."""
        first, end = (int(np.searchsorted(self.starts, start, side)) for side in ("left", "right"))
        at = first + int(np.searchsorted(self.rows[first:end], row, "right" if by > 0 else "left"))
        rest = self.rows[at:] if by > 0 else self.rows[:at][::-1]
        for part in batches(len(rest)):
            if (hits := is_wanted[site[rest[part]]]).any():
                return int(rest[part][hits.argmax()])
        return None


def sorted_lanes(lane: Numbers, count: int, start: Ints, rows: Ints | None = None) -> list[Lane]:
    """`lane` and `start` are of every span. `rows`, which ascend, are the ones to take if not all."""
    own = lane if rows is None else lane[rows]
    order = np.argsort(own, kind="stable")
    ends = np.searchsorted(own, np.arange(1, count, dtype=own.dtype), sorter=order)
    return [_sorted(part, start[part]) for part in np.split(order if rows is None else rows[order], ends)][:count]


def _sorted(rows: Ints, starts: Ints) -> Lane:
    if (starts[1:] >= starts[:-1]).all():
        return Lane(rows, starts)
    order = np.argsort(starts, kind="stable")
    return Lane(rows[order], starts[order])
