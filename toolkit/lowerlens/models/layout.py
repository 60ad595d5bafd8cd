"""Where the bytes of a file went."""

from collections.abc import Callable, Iterable, Mapping

import pandas as pd

from lowerlens.models.bridge import Model
from lowerlens.models.frames import frame, make_frame
from lowerlens.units import counted, format_bytes, format_share

REGIONS = {
    "offset_bytes": "int64",
    "size_bytes": "int64",
    "category": "str",
    "name": "str",
    "segment": "Int64",
    "method": "str",
    "backend": "str",
    "op": "str",
    "dtype": "str",
    "dims": "object",
    "owners": "object",
    "duplicate_of": "Int64",
}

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

# Waste below this share of the file is not the story.
_NOTABLE_SHARE = 0.05


class ByteLayout(Model):
    """Regions that tile a file, with no gap and no overlap."""

    _picture = "layout"

    def __init__(
        self,
        name: str,
        regions: pd.DataFrame,
        read: Callable[[int, int], bytes],
        users: Callable[[str | None], Mapping[str, Iterable[int]]] = lambda part: {},
    ) -> None:
        """`users` gives, for a method, the steps that use each owner."""
        self.name, self._regions, self._read, self._users = name, regions, read, users

    @frame
    def regions(self) -> pd.DataFrame:
        """One row per run of bytes, in file order. Shared bytes are one row with several owners."""
        return make_frame(REGIONS, self._regions)

    @property
    def headline(self) -> str:
        regions = self.regions
        total = int(regions["size_bytes"].sum())
        whole = f"of this {format_bytes(total)} file"
        copies = regions[regions["duplicate_of"].notna()]
        if (wasted := int(copies["size_bytes"].sum())) >= _NOTABLE_SHARE * total:
            largest = int(copies["size_bytes"].max())
            if largest >= 0.9 * wasted:
                return f"{format_share(largest, total)} {whole} is a second copy of one {format_bytes(largest)} block"
            return f"{format_share(wasted, total)} {whole} is data stored twice, in {counted(len(copies), 'block')}"
        sizes = regions.groupby("category")["size_bytes"].sum().nlargest(2)
        first, *others = ((CATEGORIES[str(category)], format_share(size, total)) for category, size in sizes.items())
        rest = "".join(f" and {share} is {category}" for category, share in others)
        return f"{first[1]} {whole} is {first[0]}{rest}"
