"""Scenes for the segment layout view."""

from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.frames import rows_of
from lowerlens.base.units import format_tensor, listed
from lowerlens.models.layout import CATEGORIES, ByteLayout, Region, matched_regions, source_of
from lowerlens.models.rewrite import Rewrite
from lowerlens.wire.duplicates import are_costly
from lowerlens.wire.source import Extent, prefetch
from lowerlens_widgets.shell.palette import by_category
from lowerlens_widgets.shell.scene import Scene, legend_data

_PREVIEW_BYTES = 32
# Each preview is a read of the file, so only the largest regions of a huge one get theirs.
_MOST_PREVIEWS = 20_000
# From a server, each is a request.
_MOST_FETCHED_PREVIEWS = 8


def _previews(layout: ByteLayout) -> "pd.Series[Any]":
    source = source_of(layout)
    most = _MOST_FETCHED_PREVIEWS if are_costly([Extent(source, 0, source.size)]) else _MOST_PREVIEWS
    largest = layout.regions.nlargest(most, "size_bytes").sort_index()
    places = zip(largest["offset_bytes"].tolist(), largest["size_bytes"].tolist(), strict=True)
    prefetch(starts := [Extent(source, offset, min(size, _PREVIEW_BYTES)) for offset, size in places])
    return pd.Series([each.read().hex() for each in starts], largest.index, dtype="str").reindex(layout.regions.index)


def _data(sides: dict[str, ByteLayout]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The regions of all sides in one frame, and what the view needs of them."""
    tables, extents, first = [], [], 0
    for label, layout in sides.items():
        table = layout.regions
        tables.append(table.assign(duplicate_of=table["duplicate_of"] + first, side=label))
        extents.append({"label": label, "first": first, "end": first + len(table), "size": table["size_bytes"].sum()})
        first += len(table)
    regions = pd.concat(tables, ignore_index=True)
    colouring = by_category(regions)
    tensors = (
        None if each.dims is None else format_tensor(each.dtype or "", each.dims) for each in rows_of(regions, Region)
    )
    columns = {name: regions[name] for name in ("name", "op", "dtype", "method", "backend", "segment")} | {
        "offset": regions["offset_bytes"],
        "size": regions["size_bytes"],
        "category": regions["category"].map(CATEGORIES),
        "fill": colouring.fill,
        "duplicateOf": regions["duplicate_of"].fillna(-1),
        "tensor": pd.Series(list(tensors), dtype="str"),
        "owners": pd.Series([listed(owners, 8) for owners in regions["owners"]], dtype="str"),
        "hex": pd.concat([_previews(layout) for layout in sides.values()]),
    }
    return regions, {"regions": columns, "sides": extents, "legend": legend_data(colouring)}


def layout_scene(layout: ByteLayout) -> Scene:
    return Scene("layout", layout, layout.headline, layout.regions, _data({"file": layout})[1])


def moves_scene(rewrite: Rewrite[Any]) -> Scene:
    sides = {"before": rewrite.before.layout(), "after": rewrite.after.layout()}
    regions, data = _data(sides)
    pairs = np.array(matched_regions(*(side.regions for side in sides.values())), np.int64).reshape(-1, 2)
    changes = rewrite.changes.drop_duplicates("before_offset_bytes").set_index("before_offset_bytes")
    offsets = regions["offset_bytes"].where(regions["side"] == "before")
    change = offsets.map(changes["change"]).astype("str")
    data["regions"] |= {"change": change, "reason": offsets.map(changes["reason"]).astype("str")}
    notable = change.notna() & (change != "moved")
    data["moves"] = {
        "before": pairs[:, 0],
        "after": pairs[:, 1] + data["sides"][1]["first"],
        "notable": notable.iloc[pairs[:, 0]],
    }
    return Scene("layout", rewrite, rewrite.headline, regions.assign(change=change), data)
