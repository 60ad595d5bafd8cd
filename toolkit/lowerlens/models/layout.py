"""Where the bytes of a file went."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import pandas as pd

from lowerlens.base.cards import Table, table_of
from lowerlens.base.frames import columns_of, frame, frame_of_rows, make_frame
from lowerlens.base.model import Model
from lowerlens.base.units import counted, format_bytes, format_share
from lowerlens.models.place import USES, own_places
from lowerlens.wire.source import Source


class Region(NamedTuple):
    offset_bytes: int
    size_bytes: int
    category: str
    name: str
    segment: int | None
    method: str | None
    backend: str | None
    op: str | None
    dtype: str | None
    dims: tuple[int, ...] | None
    owners: tuple[str, ...]
    duplicate_of: int | None
    # With `method`, the place of its first use.
    instruction: int | None
    node: int | None


REGIONS = columns_of(Region)
# Each category as it reads in a sentence or a legend.
CATEGORIES = {
    "constant": "constants",
    "named_data": "named weights",
    "delegate_weight": "weights inside delegates",
    "delegate": "delegate code",
    "program": "program tables",
    "mutable": "initial state",
    "test_data": "test data",
    "header": "header",
    "unreferenced": "unreferenced data",
    "padding": "padding",
}

# Waste below this share of the file is left out of the headline.
_NOTABLE_SHARE = 0.05


class ByteLayout(Model):
    """Regions that tile a file, with no gap and no overlap. An artifact's `layout()` makes it."""

    def __init__(self, name: str, regions: pd.DataFrame, source: Source) -> None:
        """`regions` may have a column `uses`, with every place that uses a region and not only the first."""
        self.name, self._regions, self._source = name, regions, source

    @frame
    def regions(self) -> pd.DataFrame:
        """One row per run of bytes, in file order. Shared bytes are one row with several owners."""
        return make_frame(REGIONS, self._regions)

    @property
    def headline(self) -> str:
        uncompared = uncompared_text(self._regions)
        return f"{self._shares()}. {uncompared}, so some may be copies" if uncompared else self._shares()

    def _shares(self) -> str:
        regions = self.regions
        total = int(regions["size_bytes"].sum())
        whole = f"of this {format_bytes(total)} file"
        copies = regions[regions["duplicate_of"].notna()]
        if (wasted := int(copies["size_bytes"].sum())) >= _NOTABLE_SHARE * total:
            largest = int(copies["size_bytes"].max())
            if largest >= 0.9 * wasted:
                return f"{format_share(largest, total)} {whole} is a second copy of one {format_bytes(largest)} block"
            return f"{format_share(wasted, total)} {whole} is data stored twice, in {counted(len(copies), 'block')}"
        sizes = regions.groupby("category")["size_bytes"].sum()
        # Where no weight was told apart, a blob may well hold some, and so is not known to be code.
        weights_found = "delegate_weight" in sizes or "named_data" in sizes
        words = CATEGORIES if weights_found else CATEGORIES | {"delegate": "delegate blobs"}
        first, *others = ((words[str(kind)], format_share(size, total)) for kind, size in sizes.nlargest(2).items())
        rest = "".join(f" and {share} is {category}" for category, share in others)
        return f"{first[1]} {whole} is {first[0]}{rest}"

    def _main_figures(self) -> Table:
        sizes = self.regions.groupby("category")["size_bytes"].agg(regions="size", size_bytes="sum").reset_index()
        return table_of(sizes.sort_values("size_bytes", ascending=False))


def uncompared_text(regions: pd.DataFrame) -> str | None:
    """The start of a sentence, where regions of a file on a server were not searched for copies."""
    if "is_uncompared" not in regions or not len(sizes := regions["size_bytes"][regions["is_uncompared"]]):
        return None
    return f"{counted(len(sizes), 'block')} ({format_bytes(int(sizes.sum()))}) were not compared with each other"


def source_of(layout: ByteLayout) -> Source:
    return layout._source  # noqa: SLF001


def region_uses(layout: ByteLayout) -> pd.DataFrame:
    regions = layout._regions  # noqa: SLF001
    if "uses" not in regions:
        return own_places(layout.regions)
    rows = ({"row": row, **place._asdict()} for row, places in enumerate(regions["uses"]) for place in places)
    return frame_of_rows(USES, rows)


# Turn claims on a file's bytes, which may overlap or leave gaps, into regions that tile it.


@dataclass(frozen=True)
class Claim:
    """A claim with no `owners` is background: it gets only the bytes that no owned claim wants."""

    offset: int
    size: int
    category: str
    name: str
    owners: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    # The places in the program that read these bytes.
    uses: tuple[Hashable, ...] = ()


def tile(claims: Iterable[Claim], size: int) -> list[dict[str, Any]]:
    """Rows in file order. Bytes that nothing claims are padding; of rival claims the earlier names the row."""
    opening: dict[int, dict[int, Claim]] = defaultdict(dict)
    closing: dict[int, list[int]] = defaultdict(list)
    for rank, claim in enumerate(claims):
        if claim.size > 0 and claim.offset < size:
            opening[claim.offset][rank] = claim
            closing[min(claim.offset + claim.size, size)].append(rank)
    rows: list[dict[str, Any]] = []
    active: dict[int, Claim] = {}
    previous = None
    for start, end in pairwise(sorted({0, size, *opening, *closing})):
        for rank in closing.get(start, ()):
            del active[rank]
        active.update(opening.get(start, {}))
        ranks = sorted(rank for rank, claim in active.items() if claim.owners) or sorted(active)[:1]
        if ranks == previous:
            rows[-1]["size_bytes"] += end - start
        else:
            rows.append(_row([active[rank] for rank in ranks], start, end))
        previous = ranks
    return rows


def _row(claims: list[Claim], start: int, end: int) -> dict[str, Any]:
    claims = claims or [Claim(start, end - start, "padding", "padding")]
    details: dict[str, Any] = {}
    for claim in reversed(claims):
        details |= {key: value for key, value in claim.details.items() if value is not None}
    return details | {
        "offset_bytes": start,
        "size_bytes": end - start,
        "category": claims[0].category,
        "name": claims[0].name,
        "owners": tuple(dict.fromkeys(owner for claim in claims for owner in claim.owners)),
        "uses": tuple(dict.fromkeys(place for claim in claims for place in claim.uses)),
    }


def matched_regions(before: pd.DataFrame, after: pd.DataFrame) -> list[tuple[int, int]]:
    """Pairs of rows, before and after a rewrite, that hold the bytes of the same owner."""
    places: dict[str, int] = {}
    for row, owners in enumerate(after["owners"]):
        for owner in owners:
            places.setdefault(owner, row)
    pairs = ((row, places.get(owner)) for row, owners in enumerate(before["owners"]) for owner in owners)
    return list(dict.fromkeys((old, new) for old, new in pairs if new is not None))
