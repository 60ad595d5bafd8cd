"""Where the time of a run went."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from lowerlens.base.arguments import PathLike, as_integer, as_path
from lowerlens.base.bridge import make_page
from lowerlens.base.cards import Table, table_of
from lowerlens.base.errors import ArgumentTypeError
from lowerlens.base.frames import event_frame, frame, make_frame
from lowerlens.base.model import Model
from lowerlens.base.units import counted, format_ns, format_share
from lowerlens.models.timeline.chrome import chrome_trace
from lowerlens.models.timeline.span_table import SPANS, SpanTable, span_table_of, with_totals
from lowerlens.wire.atomic_file import saving

RUNS = {
    "run": "int64",
    "name": "str",
    "start_ns": "Int64",
    "duration_ns": "Int64",
    "measured": "bool",
    "phase": "str",
    "cold": "boolean",
}
COUNTERS = {"run": "int64", "name": "str", "at_ns": "int64", "size_bytes": "int64"}


class Timeline(Model):
    """Nested spans of time, in runs. An artifact's `timeline()` makes it."""

    def __init__(
        self,
        name: str,
        spans: pd.DataFrame | SpanTable,
        runs: pd.DataFrame,
        counters: pd.DataFrame,
        headline: str | None = None,
    ) -> None:
        """`headline` is for spans that run side by side, whose self times are no shares of a run."""
        self._headline = headline
        self.name, self._spans, self._runs, self._counters = name, spans, runs, counters

    @event_frame
    def spans(self) -> pd.DataFrame:
        """One row per timed event. `parent` is a row of this frame."""
        return self._spans.take(slice(None)) if isinstance(self._spans, SpanTable) else make_frame(SPANS, self._spans)

    @frame
    def runs(self) -> pd.DataFrame:
        """One row per run. `measured` is false for set-up work, such as loading a method."""
        return make_frame(RUNS, self._runs)

    @frame
    def counters(self) -> pd.DataFrame:
        """Bytes handed out so far, by allocator."""
        return make_frame(COUNTERS, self._counters)

    def to_chrome_trace(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write Chrome trace JSON, which Perfetto and speedscope open.

        Args:
            path: The file to write.
            overwrite: Replace a file that is there already.

        Returns:
            The path that was written.

        Raises:
            FileError: The file exists, or cannot be written.
        """
        with saving(path, overwrite) as file:
            for text in chrome_trace(self.name, self.spans, self.counters):
                file.write(text.encode())
        return as_path(path)

    def to_html(self, path: PathLike, *, overwrite: bool = False, runs: Iterable[int] | None = None) -> Path:
        """Write the view as one page that needs no kernel and no network.

        A page holds up to 2,000,000 events. For a longer trace it holds a summary and some runs in full, and says so.

        Args:
            path: The file to write.
            overwrite: Replace a file that is there already.
            runs: The runs to hold in full. By default all that fit, or else the first two and each phase's typical and
                slowest run.

        Returns:
            The path that was written.

        Raises:
            FileError: The file exists, or cannot be written.
            ArgumentTypeError: `runs` is not a list of integers.
            UsageError: There is no such run, or these runs have too many events.
        """
        if runs is not None and not isinstance(runs, Iterable):
            raise ArgumentTypeError(f"runs takes a list of run numbers, not {type(runs).__name__}.")
        return make_page(self, path, overwrite, runs=None if runs is None else [as_integer(x, "runs") for x in runs])

    @cached_property
    def _table(self) -> SpanTable:
        groups = pd.concat([own[["run"]].assign(group=at) for at, own in enumerate(comparable_groups(self))])
        table = self._spans if isinstance(self._spans, SpanTable) else span_table_of(self.spans)
        return with_totals(table, groups.drop_duplicates("run").set_index("run")["group"])

    @property
    def headline(self) -> str:
        if self._headline:
            return self._headline
        runs = comparable_runs(self)
        if runs.empty:
            return "This trace holds no timed events"
        median = format_ns(float(np.median(runs["duration_ns"].to_numpy(float))))
        lead = f"A run takes {median} (median of {counted(len(runs), 'warm run')})"
        if len(runs) == 1:
            lead = f"The run takes {median}"
        if (runs["phase"] == "decode").all():
            prefill = self.runs["duration_ns"][self.runs["phase"] == "prefill"].sum()
            lead = f"A decode step takes {median} (median of {len(runs):,})"
            lead = f"Prefill takes {format_ns(prefill)}, and a{lead[1:]}" if prefill else lead
        sites = self._table.sites[self._table.sites["group"] == 0]
        by_op = sites.groupby("op")["self_ns"].sum()
        if by_op.empty:
            return f"{lead}; the trace has no events inside it"
        return f"{lead}; {format_share(by_op.max(), sites['self_ns'].sum())} of it is {by_op.idxmax()}"

    def _main_figures(self) -> Table:
        """The runs of each kind."""
        lengths = self.runs.groupby(["name", "phase", "cold"], dropna=False, sort=False)["duration_ns"]
        table = lengths.agg(runs="size", median_ns="median", min_ns="min", max_ns="max").reset_index()
        return table_of(table.dropna(axis="columns", how="all") if len(table) else table)


def span_table(timeline: Timeline) -> SpanTable:
    """Its spans without the cost of their frame. A site's `group` is a position in `comparable_groups`."""
    return timeline._table  # noqa: SLF001


def comparable_runs(timeline: Timeline) -> pd.DataFrame:
    """The warm decode steps, or runs of whatever took the most time; a median over phases would mean nothing."""
    timed = timeline.runs.dropna(subset="duration_ns")
    runs = timed[timed["measured"]] if timed["measured"].any() else timed
    if runs.empty:
        return runs
    names = runs["name"].fillna("")
    is_step = runs["phase"] == "decode"
    runs = runs[is_step if is_step.any() else names == runs["duration_ns"].groupby(names).sum().idxmax()]
    is_warm = ~runs["cold"].fillna(runs["run"] == runs["run"].iloc[0])
    return runs[is_warm] if is_warm.any() else runs


def comparable_groups(timeline: Timeline) -> list[pd.DataFrame]:
    """The runs that may be compared with each other, for each phase. The usual one is first."""
    usual, runs = comparable_runs(timeline), timeline.runs.dropna(subset=["duration_ns", "phase"])
    others = (own for _, own in runs[~runs["phase"].isin(usual["phase"].unique())].groupby("phase", sort=False))
    return [usual, *(own if (is_cold := own["cold"].fillna(False)).all() else own[~is_cold] for own in others)]


def middle_run(runs: pd.DataFrame) -> int | None:
    """The one of median length."""
    return int(runs.sort_values("duration_ns", kind="stable")["run"].iloc[(len(runs) - 1) // 2]) if len(runs) else None


def typical_run(timeline: Timeline) -> int | None:
    return middle_run(comparable_runs(timeline))
