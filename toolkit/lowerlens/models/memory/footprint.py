"""What a program will need in RAM: part by part, in total, and at its peak while it loads.

A format lists the allocations of each method as if that were alone. What methods share, and what a loader copies, is
worked out here for one `Setup`.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lowerlens.base.arguments import check_type
from lowerlens.base.cards import Card, HasCard, Table
from lowerlens.base.errors import UsageError
from lowerlens.base.frames import frame_of
from lowerlens.base.units import format_bytes, in_words, listed

# `mapped` is read where it lies, in flash or in a mapped file. A loader that copies the file puts it on the heap.
Where: TypeAlias = Literal["heap", "mapped", "device"]
PLACES = {"heap": "on the heap", "device": "on the device", "mapped": "mapped", "loading": "more while loading"}
LOADERS = {
    "file": "read from a file",
    "mlock": "mapped and locked",
    "mmap": "mapped",
    "buffer": "held whole in a buffer",
    "flash": "read from flash",
}
# Any method can be the last to load. Only this many are tried as the last: those that need the most while they load.
_MOST_ORDERS = 4


class Need(NamedTuple):
    part: str
    place: str
    # None if nothing in the file tells.
    size_bytes: int | None
    is_exact: bool
    # What the size follows from.
    basis: str
    # None for what is not one delegate's own.
    delegate: int | None = None
    # None for what is the whole program's.
    method: str | None = None


class Life(NamedTuple):
    """A tensor in memory that is used again and again. `owner` made it, and the steps are inclusive."""

    owner: int
    first: int
    last: int
    size: int


def live_bytes(lives: Sequence[Life]) -> NDArray[np.float64]:
    """At each step."""
    _, first, last, size = np.array(lives, np.int64).reshape(-1, 4).T
    steps = int(last.max(initial=-1)) + 2
    return np.cumsum(np.bincount(first, size, steps) - np.bincount(last + 1, size, steps), dtype=np.float64)


class Allocation(NamedTuple):
    need: Need
    # It is taken when the program loads, when its method loads, at the first run, or for a moment of the loading.
    when: Literal["program", "load", "run", "moment"] = "load"
    # Of those with equal keys only the largest is held, if the set-up shares that kind.
    key: Hashable = None
    shared_by: Literal["runtime", "mapping", "weight_cache", "shared_arenas"] = "runtime"
    is_lower_bound: bool = False
    # The delegate's node that it is for; or, for memory that nodes share, their tensors.
    node: int | None = None
    lives: Sequence[Life] = ()
    # Its number, if it is an arena.
    arena: int | None = None


def is_cached(allocation: Allocation) -> bool:
    """Whether a weight cache would hold it."""
    return allocation.shared_by == "weight_cache" and allocation.key is not None


@dataclass(frozen=True)
class Setup:
    """How an app loads a program. The defaults need the most, but for a buffer that the app itself fills."""

    loader: str = "file"
    weight_cache: bool = False
    shared_arenas: bool = False

    def __post_init__(self) -> None:
        check_type(self.loader, "loader", str, "a name")
        check_type(self.weight_cache, "weight_cache", bool, "True or False")
        check_type(self.shared_arenas, "shared_arenas", bool, "True or False")
        if self.loader not in LOADERS:
            raise UsageError(f"loader must be one of {listed(map(repr, LOADERS), 5)}, not {self.loader!r}.")

    def shares(self, allocation: Allocation) -> bool:
        if allocation.key is None:
            return False
        if allocation.shared_by == "mapping":
            return self.loader != "file"
        return allocation.shared_by == "runtime" or bool(getattr(self, allocation.shared_by))


@dataclass(frozen=True, repr=False)
class Ram(HasCard):
    """The RAM that a program needs in one set-up. A program's `ram()` makes it.

    Attributes:
        total_bytes: What it holds once each method has run.
        loading_bytes: The most that it holds while a method loads, when it holds weights both packed and unpacked.
        mapped_bytes: The part of the total that is pages of a mapped file.
        left_out: What the figures leave out, because the files do not tell its size.
        loader: How the program is loaded.
        weight_cache: Whether XNNPACK's weight cache is on.
        shared_arenas: Whether the methods share their arenas.
    """

    total_bytes: int
    loading_bytes: int
    mapped_bytes: int
    left_out: tuple[str, ...]
    loader: str
    weight_cache: bool
    shared_arenas: bool
    _needs: Sequence[Need] = field(compare=False)

    @property
    def peak_bytes(self) -> int:
        """The most that it ever holds, which is what must fit."""
        return max(self.total_bytes, self.loading_bytes)

    @property
    def is_whole(self) -> bool:
        """False if something is left out, which makes every figure a lower bound."""
        return not self.left_out

    @property
    def headline(self) -> str:
        """The figures and the set-up, in one line."""
        text = f"{'About' if self.is_whole else 'At least'} {format_bytes(self.peak_bytes)}"
        if format_bytes(self.peak_bytes) != format_bytes(self.total_bytes):
            text += f" while it loads and {format_bytes(self.total_bytes)} after that,"
        options = {"the weight cache": self.weight_cache, "shared arenas": self.shared_arenas}
        text += f" when {LOADERS[self.loader]}"
        text += f", with {on}" if (on := " and ".join(name for name, is_on in options.items() if is_on)) else ""
        return text if self.is_whole else f"{text}. This leaves out {in_words(self.left_out)}"

    def _card(self) -> Card:
        """The footprint with each part once, over all methods and delegates."""
        parts = needs_frame(self._needs).groupby(["part", "place"], sort=False)
        ranked = sorted(parts, key=lambda item: -item[1]["size_bytes"].sum())
        rows = [[str(part), str(place), amount_text(needs)] for (part, place), needs in ranked]
        peak = f"{'about' if self.is_whole else 'at least'} {format_bytes(self.peak_bytes)}"
        table = Table(["part", "place", "size"], [*rows, ["in RAM at the peak", "", peak]], [2])
        return Card(kind="RAM", headline=self.headline, table=table)


def held_needs(allocations: Iterable[Allocation], setup: Setup) -> list[Need]:
    """What is held once everything has run, with the allocations of one part taken together."""
    kept: dict[Hashable, Need] = {}
    for number, each in enumerate(allocations):
        if each.when != "moment":
            need, key = each.need, (each.key,) if setup.shares(each) else number
            if is_cached(each) and not setup.weight_cache:
                need, key = (_repacked(need), number) if (each.key,) in kept else (need, (each.key,))
            if key not in kept or (need.size_bytes or 0) > (kept[key].size_bytes or 0):
                kept[key] = need
    sizes: dict[Need, list[int | None]] = {}
    for need in kept.values():
        sizes.setdefault(need._replace(size_bytes=None), []).append(need.size_bytes)
    needs = (
        need._replace(
            size_bytes=None if None in own else sum(filter(None, own)),
            place="heap" if need.place == "mapped" and setup.loader == "file" else need.place,
        )
        for need, own in sizes.items()
    )
    return [need for need in needs if need.size_bytes != 0]


def _repacked(need: Need) -> Need:
    basis = "extra copies of weights that are already packed; the weight cache saves all of these"
    return need._replace(part=f"{need.part}, repeated", basis=basis)


def _resident(need: Need, setup: Setup) -> int:
    return 0 if need.place == "mapped" and setup.loader == "flash" else need.size_bytes or 0


def _loading_peak(methods: Sequence[Sequence[Allocation]], setup: Setup) -> int:
    """A method loads at its first call, so those before it have run."""
    shared: dict[Hashable, int] = {}
    held = peak = 0

    def turn(entry: tuple[int, Allocation]) -> tuple[int, bool]:
        number, each = entry
        return (
            (number, True) if _is_taken_by_running(each, setup) else (-1 if each.when == "program" else number, False)
        )

    for _, each in sorted(((number, each) for number, own in enumerate(methods) for each in own), key=turn):
        size = _resident(each.need, setup)
        if setup.shares(each):
            before = shared.get(each.key, 0)
            shared[each.key], size = max(size, before), max(size - before, 0)
        if not _is_taken_by_running(each, setup):
            peak = max(peak, held + size)
        held += 0 if each.when == "moment" else size
    return peak


def _is_taken_by_running(allocation: Allocation, setup: Setup) -> bool:
    """The pages of a mapping that is not locked come in as they are read."""
    is_lazy = allocation.when != "moment" and allocation.need.place == "mapped" and setup.loader == "mmap"
    return is_lazy or allocation.when == "run"


def _orders(methods: Sequence[Sequence[Allocation]]) -> Iterator[list[Sequence[Allocation]]]:
    moments = [max((each.need.size_bytes or 0 for each in own if each.when == "moment"), default=0) for own in methods]
    for last in sorted(range(len(methods)), key=moments.__getitem__)[-_MOST_ORDERS:]:
        yield [*methods[:last], *methods[last + 1 :], methods[last]]


def footprint_of(methods: Sequence[Sequence[Allocation]], setup: Setup) -> tuple[list[Need], Ram]:
    """The needs add up to the peak: the last is what loading takes beyond the rest, if it does."""
    allocations = [each for own in methods for each in own]
    needs = held_needs(allocations, setup)
    total = sum(_resident(need, setup) for need in needs)
    loading = max((_loading_peak(order, setup) for order in _orders(methods)), default=0)
    mapped = sum(_resident(need, setup) for need in needs if need.place == "mapped")
    gaps = (each for each in allocations if each.is_lower_bound or each.need.size_bytes is None)
    left_out = dict.fromkeys(("some " if each.is_lower_bound else "") + each.need.part for each in gaps)
    if loading > total:
        basis = "how far the peak is above the total, while a backend holds weights both as stored and in its own form"
        needs.append(Need("weights being loaded", "loading", loading - total, False, basis))
    return needs, Ram(
        total, loading, mapped, tuple(left_out), setup.loader, setup.weight_cache, setup.shared_arenas, needs
    )


def needs_frame(needs: Iterable[Need]) -> pd.DataFrame:
    # A damaged file can claim any size.
    return frame_of(
        Need, (need if (need.size_bytes or 0) < 2**62 else need._replace(size_bytes=None) for need in needs)
    )


def amount_text(needs: pd.DataFrame) -> str:
    """Their sum, worded so that an estimate or a gap shows."""
    sizes = needs["size_bytes"]
    if sizes.isna().all():
        return "an unknown amount"
    total = format_bytes(sum(sizes.dropna().tolist()))
    if sizes.isna().any():
        return f"{total} plus an unknown amount"
    return total if needs["is_exact"].all() else f"about {total}"


def footprint_text(needs: pd.DataFrame) -> str:
    by_place = ((needs[needs["place"] == place], words) for place, words in PLACES.items())
    return ", ".join(f"{amount_text(own)} {words}" for own, words in by_place if len(own))
