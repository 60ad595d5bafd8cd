"""Which buffer lives where, and when."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

import pandas as pd

from lowerlens.base.arguments import PathLike, check_type
from lowerlens.base.bridge import make_figure
from lowerlens.base.cards import Table, table_of
from lowerlens.base.errors import UsageError, about_file
from lowerlens.base.findings import UNDECODED_TEXT, Finding, findings_frame
from lowerlens.base.frames import frame, frame_of, make_frame, rows_of
from lowerlens.base.model import Model
from lowerlens.base.units import counted, format_bytes, format_share, listed
from lowerlens.models.memory.breakdown import breakdown_frame, on_device, whole_headline
from lowerlens.models.memory.buffers import (
    OTHER_SPACES,
    PEAK_BY_MODULE,
    Arena,
    Buffer,
    Doubts,
    faults,
    replanned,
    with_peaks,
)
from lowerlens.models.memory.minimalloc import read_problem, write_problem
from lowerlens.wire.atomic_file import save_bytes
from lowerlens.wire.source import Input, open_source
from lowerlens.wire.text import UNDECODED, decode_text, unfenced

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class MemoryPlan(Model):
    """Buffers with lifetimes, in arenas. An artifact's `memory()` makes it, and so does `from_csv`."""

    def __init__(
        self,
        name: str,
        buffers: Sequence[Buffer],
        arenas: Sequence[Arena],
        step_names: Sequence[str],
        findings: Sequence[Finding] = (),
        doubts: Doubts | None = None,
    ) -> None:
        """The first of `arenas` is the one that a view opens on. Their peaks are worked out here."""
        self.name, self._buffers, self._arenas, self._step_names = name, buffers, arenas, step_names
        self._findings, self._doubts = findings, doubts or Doubts()

    @frame
    def buffers(self) -> pd.DataFrame:
        """One row per buffer. An alias lives in the bytes of `alias_of`, whose lifetime covers its own."""
        return frame_of(Buffer, self._buffers)

    @frame
    def arenas(self) -> pd.DataFrame:
        """One row per arena. Its size is missing until a planner has placed its buffers."""
        return frame_of(Arena, arena_rows(self))

    @frame
    def peak(self) -> pd.DataFrame:
        """The buffers that are alive at the peak of their arena, largest first."""
        buffers = self.buffers
        step = buffers["arena"].map(self.arenas.set_index("arena")["peak_step"]).astype("float64")
        alive = buffers["alias_of"].isna() & (buffers["first_step"] <= step) & (step <= buffers["last_step"])
        return buffers[alive].sort_values("size_bytes", ascending=False, kind="stable")

    @frame
    def peak_by_module(self) -> pd.DataFrame:
        """The bytes of `peak` by module, role and stage, largest first. `saved` ones wait for the backward pass."""
        peak = on_device(self.peak, self.arenas)
        groups = peak.groupby(["module", "role", "stage", "saved"], dropna=False, sort=False)["size_bytes"]
        table = groups.agg(buffers="size", size_bytes="sum").reset_index()
        return make_frame(PEAK_BY_MODULE, table.sort_values("size_bytes", ascending=False, kind="stable"))

    @frame
    def breakdown(self) -> pd.DataFrame:
        """The bytes of all arenas on one device by role, largest first. For JAX that is the whole peak, as weights,
        optimizer, cache, inputs, gradients, saved activations, workspace, outputs, constants and unused."""
        return breakdown_frame(self.peak, self.arenas)

    def plot(self, colour_by: str | None = None) -> "Figure":
        """Draw the view as a static picture.

        Args:
            colour_by: `role` or `op` and, for JAX, `module` or `stage`. By default `role` for JAX, and else `op`.

        Returns:
            A matplotlib figure.

        Raises:
            UsageError: The file does not give that property for its buffers.
        """
        check_type(colour_by, "colour_by", str | None, "a name")
        return make_figure(self, colour_by)

    def replan(self, time_limit_s: float = 2) -> "MemoryPlan":
        """Place the buffers anew. It returns early once no smaller plan can exist.

        Args:
            time_limit_s: How long to search. One greedy pass is made however short the limit.

        Returns:
            A checked plan. It is no larger than this one, if this one is sound.

        Raises:
            UsageError: `time_limit_s` is not a number of seconds.
            RewriteError: No sound plan exists, because the buffers at fault are pinned.
        """
        if not isinstance(time_limit_s, int | float) or not 0 <= time_limit_s < math.inf:
            raise UsageError(f"time_limit_s must be a number of seconds, not {time_limit_s!r}.")
        deadline = time.monotonic() + time_limit_s

        def share_of_the_rest(arenas_left: int) -> Callable[[], bool]:
            until = time.monotonic() + (deadline - time.monotonic()) / arenas_left
            return lambda: time.monotonic() >= until

        buffers, arenas = replanned(self.buffers, frame_of(Arena, self._arenas), share_of_the_rest)
        return MemoryPlan(self.name, rows_of(buffers, Buffer), rows_of(arenas, Arena), self._step_names)

    @classmethod
    def from_csv(cls, path: Input) -> "MemoryPlan":
        """Read MiniMalloc's CSV: id, lower, upper (exclusive), size, and optionally offset and alignment.

        Args:
            path: A path, bytes or an open file.

        Returns:
            A plan with one arena.

        Raises:
            FileError: The file is missing or unreadable.
            FormatError: A column is missing, or a row is not a buffer.
        """
        source = open_source(path, "path")
        with about_file(source.name):
            buffers = [Buffer(**row) for row in read_problem(unfenced(decode_text(source.whole())))]
        ends = [one.offset_bytes + one.size_bytes for one in buffers if one.offset_bytes is not None]
        arena = Arena("memory", "memory", max(ends) if len(ends) == len(buffers) else None)
        findings = [UNDECODED_TEXT] if any(UNDECODED in buffer.name for buffer in buffers) else []
        return cls(PurePath(source.name).name, buffers, [arena], [], findings)

    def to_csv(self, path: PathLike, arena: int | str | None = None, *, overwrite: bool = False) -> Path:
        """Write one arena as MiniMalloc's CSV. Aliases take no room and are left out.

        Args:
            path: The file to write.
            arena: The number or name of the arena; by default the first.
            overwrite: Replace a file that is there already.

        Returns:
            The path that was written.

        Raises:
            UsageError: There is no such arena.
            FileError: The file exists, or cannot be written.
        """
        check_type(arena, "arena", Integral | str | None, "the number or name of an arena")
        names = [each.arena for each in self._arenas]
        if (arena := names[0] if arena is None and names else arena) not in names:
            raise UsageError(f"There is no arena {arena!r}. This plan has {listed(map(repr, names)) or 'none'}.")
        buffers = self.buffers
        text = write_problem(buffers[(buffers["arena"] == arena) & buffers["alias_of"].isna()])
        return save_bytes(text.encode(), path, overwrite)

    @frame
    def findings(self) -> pd.DataFrame:
        """Live buffers that overlap, and buffers that leave their arena."""
        found = faults(self.buffers, frame_of(Arena, self._arenas))
        return findings_frame([*self._findings, *map(self._doubts.weigh, found)])

    @property
    def headline(self) -> str:
        if is_whole(self):
            return ". ".join([whole_headline(self.breakdown), *_elsewhere(self.arenas)])
        arenas = rows_of(self.arenas.head(1), Arena)
        return arena_headline(self, arenas[0], self.buffers) if arenas else "Nothing here needs planned memory"

    def _main_figures(self) -> Table:
        """What is live at the peak."""
        if is_whole(self):
            return table_of(self.breakdown, None, "role")
        table = self.peak[["name", "module", "role", "detail", "size_bytes"]]
        return table_of(table.dropna(axis="columns", how="all") if len(table) else table, noun="live buffer")


def is_whole(plan: MemoryPlan) -> bool:
    """Whether it has all that its program holds on a device, arguments included."""
    return bool(plan.buffers["purpose"].notna().any())


def buffer_rows(plan: MemoryPlan) -> Sequence[Buffer]:
    """Its `buffers` without the cost of a frame, which adds up over a program of hundreds of methods."""
    return plan._buffers  # noqa: SLF001


def arena_rows(plan: MemoryPlan) -> list[Arena]:
    return with_peaks(plan._arenas, plan._buffers)  # noqa: SLF001


def step_names_of(plan: MemoryPlan) -> Sequence[str]:
    return plan._step_names  # noqa: SLF001


def arena_headline(plan: MemoryPlan, arena: Arena, buffers: pd.DataFrame) -> str:
    """It ends with what the plan holds outside the device's main memory, which no picture of that memory shows."""
    return ". ".join([_use_of(arena, buffers), *_elsewhere(plan.arenas[plan.arenas["arena"] != arena.arena])])


def _elsewhere(arenas: pd.DataFrame) -> Iterator[str]:
    for space, where in OTHER_SPACES.items():
        others = arenas[arenas["space"] == space]
        if size := int(others["size_bytes"].fillna(others["peak_live_bytes"]).sum()):
            yield f"Another {format_bytes(size)} is {where}"


def _use_of(arena: Arena, buffers: pd.DataFrame) -> str:
    owners = buffers[(buffers["arena"] == arena.arena) & buffers["alias_of"].isna()]
    if owners.empty:
        return f"No step uses {arena.label}"
    count, size, peak = counted(len(owners), "buffer"), arena.size_bytes, arena.peak_live_bytes
    live = f"{format_bytes(peak)} is live at the peak, in step {arena.peak_step}"
    if size is None:
        where = "without offsets yet" if owners["offset_bytes"].isna().all() else f"in {arena.label}"
        return f"{count} {where}; {live}"
    lead = f"{count} in {format_bytes(size)} of {arena.label}; {live}"
    if peak >= size:
        return lead + (", so no plan can be smaller" if peak == size else ", which is more than fits")
    return f"{lead}, which leaves {format_share(size - peak, size)} unused"
