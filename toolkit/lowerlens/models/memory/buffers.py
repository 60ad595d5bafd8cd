"""Buffers and arenas as frames: their columns, the faults of a placement, and a new placement."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, TypeAlias

import pandas as pd

from lowerlens.base.arrays import objects
from lowerlens.base.errors import RewriteError
from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import Key, columns_of, rows_of
from lowerlens.models.memory.placement import live_curve, overlaps
from lowerlens.models.memory.planner import plan_offsets


class Buffer(NamedTuple):
    arena: Key
    name: str
    offset_bytes: int | None
    size_bytes: int
    first_step: int
    last_step: int
    alias_of: str | None = None
    alignment_bytes: int | None = None
    pinned: bool = False
    role: str = "temporary"
    branch: str | None = None
    op: str | None = None
    detail: str | None = None
    scope: str | None = None
    # The place of the instruction that makes it.
    method: str | None = None
    instruction: int | None = None
    node: int | None = None
    # Whose value it holds, and the line of the user's code that makes it.
    module: str | None = None
    source: str | None = None
    # In a training step: forward, backward or recompute, and whether the backward pass reads what the forward one made.
    stage: str | None = None
    saved: bool | None = None
    # Only in a plan of all that a program holds on its device: weights, gradients, workspace and so on.
    purpose: str | None = None


class Arena(NamedTuple):
    arena: Key
    label: str
    size_bytes: int | None
    peak_live_bytes: int = 0
    peak_step: int | None = None
    waste_bytes: int | None = None
    # DEVICE, HOST or ON_CHIP, for a format that keeps buffers in more than one.
    space: str | None = None


class Fault(NamedTuple):
    finding: Finding
    buffer: Buffer
    # For an overlap, the later buffer that runs into it.
    other: Buffer | None


@dataclass(frozen=True)
class Doubts:
    """What keeps an overlap from proving a plan wrong. Buffers go by their names."""

    # Those whose lifetimes rest on a guess.
    guessed: Collection[str] = ()
    # For those that are only read in parts from some step on, the last step that needs the whole.
    whole_until: Mapping[str, int] = field(default_factory=dict)
    # Those that an operator changed in place, after which a planner may give their bytes to their last reader.
    changed_in_place: Collection[str] = ()

    def weigh(self, fault: Fault) -> Finding:
        problem, one, other = fault
        if other is None:
            return problem
        if one.name in self.guessed or other.name in self.guessed:
            message = f"{one.name} and {other.name} share bytes, and one may be a view of the other."
            return finding("possible_overlap", message, problem.place, severity="note")
        is_handed_on = one.last_step == other.first_step and one.offset_bytes == other.offset_bytes
        if is_handed_on and one.name in self.changed_in_place:
            message = (
                f"Step {other.first_step} writes {other.name} over its input {one.name}, which is right only if it "
                "can work in place."
            )
            return finding("possible_overlap", message, problem.place)
        if self.whole_until.get(one.name, other.first_step) < other.first_step:
            message = (
                f"{other.name} overwrites {one.name} at step {other.first_step}, while parts of it are still to be "
                "read. If those parts are the ones overwritten, the results are wrong."
            )
            return finding("possible_overlap", message, problem.place)
        return problem


DEVICE, HOST, ON_CHIP = "device", "host", "on_chip"
# The spaces that are no part of the device's main memory, and so of no peak or budget, as they read in a sentence.
OTHER_SPACES = {ON_CHIP: "on the chip", HOST: "on the host"}
BUFFERS = columns_of(Buffer)
PEAK_BY_MODULE = {name: BUFFERS[name] for name in ("module", "role", "stage", "saved")} | {
    "buffers": "int64",
    "size_bytes": "int64",
}
# It is told how many arenas are left, and gives the test for when to stop on the next.
Budget: TypeAlias = Callable[[int], Callable[[], bool]]
# Per arena. A plan with more is simply wrong, and listing every pair would take for ever.
_MOST_OVERLAPS = 1000


def owner_rows(buffers: pd.DataFrame) -> "pd.Series[int]":
    """For each buffer, the row of the one whose bytes it lives in. That is its own, unless it is an alias."""
    owners = pd.Series(buffers.index, buffers["name"])[buffers["alias_of"].isna().to_numpy()]
    rows = buffers["alias_of"].map(owners[~owners.index.duplicated()]).astype("float64")
    return rows.fillna(buffers.index.to_series()).astype("int64")


def with_peaks(arenas: Iterable[Arena], buffers: Iterable[Buffer]) -> list[Arena]:
    """The arenas with their peaks and their waste filled in."""
    held: dict[Key, list[Buffer]] = defaultdict(list)
    for buffer in buffers:
        held[buffer.arena].append(buffer)
    rows = []
    for arena in arenas:
        peak, step = _peak(held[arena.arena]) if arena.arena in held else (0, None)
        waste = None if arena.size_bytes is None else max(arena.size_bytes - peak, 0)
        rows.append(arena._replace(peak_live_bytes=peak, peak_step=step, waste_bytes=waste))
    return rows


def _peak(buffers: Sequence[Buffer]) -> tuple[int, int]:
    """The most bytes that are alive together, and the step at which they are."""
    # XLA has an arena per parameter, thousands in all, and one buffer alone is its own peak.
    if len(buffers) == 1:
        return buffers[0].size_bytes, buffers[0].first_step
    owners = [buffer for buffer in buffers if buffer.alias_of is None]
    steps, curve = live_curve([(one.first_step, one.last_step, one.size_bytes, one.branch) for one in owners])
    peak_steps = steps[curve == curve.max()].tolist()
    # A result's bytes are lent to temporaries until it is written, but they are there for the result.
    is_result = all(buffer.purpose is not None and buffer.role == "output" for buffer in buffers)
    written = max((buffer.first_step for buffer in owners), default=None) if is_result else None
    return int(curve.max()), written if written is not None and written in peak_steps else peak_steps[0]


def faults(buffers: pd.DataFrame, arenas: pd.DataFrame) -> Iterator[Fault]:
    sizes = dict(zip(objects(arenas["arena"]), objects(arenas["size_bytes"]), strict=True))
    is_placed = buffers["alias_of"].isna() & buffers["offset_bytes"].notna() & (buffers["size_bytes"] > 0)
    buffers = buffers[is_placed & (buffers["role"] != "unused")]
    for row in rows_of(buffers, Buffer):
        size, offset = sizes.get(row.arena, 0), row.offset_bytes or 0
        if offset < 0 or (size is not None and offset + row.size_bytes > size):
            message = f"{row.name} takes {row.size_bytes:,} bytes from offset {offset:,}, outside arena {row.arena}."
            yield Fault(finding("outside_arena", message, row.name), row, None)
    for arena, group in buffers[buffers["arena"].duplicated(keep=False)].groupby("arena"):
        rows = rows_of(group, Buffer)
        for earlier, later in islice(overlaps(group), _MOST_OVERLAPS):
            one, other = rows[earlier], rows[later]
            message = (
                f"{one.name} and {other.name} overlap in arena {arena}, and both are live at step {other.first_step}."
            )
            yield Fault(finding("live_overlap", message, one.name), one, other)


def replanned(buffers: pd.DataFrame, arenas: pd.DataFrame, budget: Budget) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The buffers with new offsets and the arenas with new sizes, checked for faults."""
    faulty = {fault.buffer.arena for fault in faults(buffers, arenas)}
    arenas = arenas.set_index("arena", drop=False)
    owners = buffers[buffers["alias_of"].isna()]
    is_fixed = owners["pinned"] & owners["offset_bytes"].notna()
    open_arenas = owners[owners["arena"].isin(owners["arena"][~is_fixed])].groupby("arena")
    groups = sorted(open_arenas, key=lambda item: len(item[1]))
    offsets = buffers["offset_bytes"].copy()
    for done, (arena, group) in enumerate(groups):
        is_sound = arena not in faulty and group["offset_bytes"].notna().all() and (group["role"] != "unused").all()
        offsets[group.index] = plan_offsets(group, bool(is_sound), budget(len(groups) - done))
        arenas.loc[arena, "size_bytes"] = int((offsets[group.index] + group["size_bytes"]).max())

    # An alias keeps its distance from the start of its owner.
    rows_by_name = pd.Series(owners.index, owners["name"]).groupby(level=0).first()
    owner_row = buffers["alias_of"].map(rows_by_name).dropna().astype("int64")
    within = (buffers["offset_bytes"][owner_row.index] - buffers["offset_bytes"][owner_row].array).fillna(0)
    offsets[owner_row.index] = within + offsets[owner_row].array

    buffers, arenas = buffers.assign(offset_bytes=offsets), arenas.reset_index(drop=True)
    for problem, one, other in faults(buffers, arenas):
        if not (one.pinned and (other is None or other.pinned)):
            raise AssertionError(f"The planner made an unsound plan: {problem.message}")
        raise RewriteError(f"No sound plan exists, because the buffers at fault are pinned: {problem.message}")
    return buffers, arenas
