"""Spans with their text kept apart. Millions of them come from a few thousand sites, and differ only in their times."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.arrays import batches, distinct_rows, split_rows
from lowerlens.base.frames import make_frame
from lowerlens.wire.buffer import Column, Ints

SPANS = {
    "run": "int64",
    "track": "category",
    "name": "category",
    "start_ns": "int64",
    "duration_ns": "int64",
    "depth": "int64",
    "self_ns": "int64",
    "parent": "Int64",
    "label": "category",
    "op": "category",
    "backend": "category",
    "module": "category",
    "instruction": "Int64",
    "detail": "category",
    "source": "category",
    "method": "category",
    "node": "Int64",
    "event_row": "Int64",
}
_OWN = ("run", "start_ns", "duration_ns", "self_ns", "parent")
# What the spans of a site have in common.
SITES = {name: dtype for name, dtype in SPANS.items() if name not in (*_OWN, "event_row")}


@dataclass(frozen=True)
class SpanTable:
    run: Ints
    start_ns: Ints
    duration_ns: Ints
    self_ns: Ints
    # A row, or -1.
    parent: Ints
    # A row of `sites`.
    site: Column
    sites: pd.DataFrame
    # For each site, one of its spans.
    samples: Ints
    # The row of the artifact's `events` that each was made from, if it has events.
    event_row: pd.Index | None = None

    def __len__(self) -> int:
        return len(self.site)

    def take(self, rows: Any) -> pd.DataFrame:
        """Some rows of the `spans` frame, given as their numbers or as a slice."""
        if not isinstance(rows, slice):
            rows = np.asarray(rows, np.int64)
        site, parent = self.site[rows].astype(np.intp), self.parent[rows]
        columns = {name: getattr(self, name)[rows] for name in _OWN}
        columns |= {name: self.sites[name].array.take(site) for name in SITES}
        columns["parent"] = pd.arrays.IntegerArray(parent, parent < 0)
        columns["event_row"] = None if self.event_row is None else self.event_row[rows].to_numpy()
        return make_frame(SPANS, columns).set_axis(pd.RangeIndex(len(self))[rows])

    @cached_property
    def run_firsts(self) -> Ints:
        """The rows at which the run changes. There are few, so what follows from the run is looked up for them."""
        return np.flatnonzero(np.append(True, self.run[1:] != self.run[:-1])[: len(self)])

    @cached_property
    def run_ends(self) -> "pd.Series[Any]":
        ends = np.maximum.reduceat(self.start_ns + self.duration_ns, self.run_firsts)
        return pd.Series(ends).groupby(self.run[self.run_firsts]).max()


def span_table_of(spans: pd.DataFrame) -> SpanTable:
    site, samples = distinct_rows(*(spans[name] for name in SITES))
    own = {name: spans[name].to_numpy(np.int64, na_value=-1) for name in _OWN}
    sites, event_row = spans[list(SITES)].take(samples).reset_index(drop=True), spans["event_row"]
    events = None if event_row.hasnans else pd.Index(event_row.to_numpy(np.int64), copy=False)
    return SpanTable(**own, site=site, sites=sites, samples=samples, event_row=events)


def split_sites(table: SpanTable, values: Column) -> SpanTable:
    """With as many sites as it takes for the spans of each to agree in `values`."""
    site, samples = split_rows(table.site, table.samples, values)
    sites = table.sites.take(table.site[samples]).reset_index(drop=True)
    return replace(table, site=site, sites=sites, samples=samples)


def with_totals(table: SpanTable, group_of_run: "pd.Series[int]") -> SpanTable:
    """Sites whose spans share their `group` of runs and the site of their `parent`, each -1 if there is none.

    They then make a tree, and have their spans' `count`, `duration_ns` and `self_ns`.
    """
    groups = group_of_run.reindex(table.run[table.run_firsts], fill_value=-1).to_numpy(np.int16)
    group = np.repeat(groups, np.diff(table.run_firsts, append=len(table)))
    table, count = split_sites(table, group), -1
    while count != len(table.sites):
        above = np.append(table.site, table.site.dtype.type(-1))[table.parent]
        count, table = len(table.sites), split_sites(table, above)
    sums = np.zeros((3, count))
    for rows in batches(len(table)):
        site = table.site[rows].astype(np.intp)
        sums += [np.bincount(site, values, count) for values in (None, table.duration_ns[rows], table.self_ns[rows])]
    totals = dict(zip(("count", "duration_ns", "self_ns"), sums.astype(np.int64), strict=True))
    return replace(table, sites=table.sites.assign(group=group[table.samples], parent=above[table.samples], **totals))
