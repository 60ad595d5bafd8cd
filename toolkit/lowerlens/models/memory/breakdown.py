"""The whole peak on one device, by what its bytes are for."""

import pandas as pd

from lowerlens.base.columns import declared
from lowerlens.base.frames import make_frame
from lowerlens.base.units import format_bytes
from lowerlens.models.memory.buffers import OTHER_SPACES

BREAKDOWN = declared("role size_bytes") | {"size_bytes": "int64"}
# Reserved in an arena, and holding nothing at its peak.
UNUSED = "unused"
_IN_HEADLINE = 3
# How a role reads after an amount, where its name alone does not do.
_WORDS = {"optimizer": "of optimizer state", UNUSED: "unused"}


def on_device(table: pd.DataFrame, arenas: pd.DataFrame) -> pd.DataFrame:
    """The rows whose `arena` is in the device's main memory."""
    return table[~table["arena"].isin(arenas["arena"][arenas["space"].isin(OTHER_SPACES)])]


def roles_of(buffers: pd.DataFrame) -> "pd.Series[str]":
    return buffers["purpose"].fillna(buffers["role"])


def breakdown_frame(peak: pd.DataFrame, arenas: pd.DataFrame) -> pd.DataFrame:
    live = on_device(peak, arenas)
    sizes = live["size_bytes"].groupby(roles_of(live)).sum()
    sizes[UNUSED] = sizes.get(UNUSED, 0) + on_device(arenas, arenas)["waste_bytes"].sum()
    sizes = sizes[sizes > 0].sort_values(ascending=False, kind="stable")
    return make_frame(BREAKDOWN, {"role": sizes.index, "size_bytes": sizes.array})


def whole_headline(breakdown: pd.DataFrame) -> str:
    sizes = breakdown["size_bytes"]
    named = zip(breakdown["role"][:_IN_HEADLINE], sizes, strict=False)
    parts = [f"{format_bytes(size)} {_WORDS.get(role, f'of {role}')}" for role, size in named]
    if rest := sizes[_IN_HEADLINE:].sum():
        parts.append(f"{format_bytes(rest)} more")
    listing = " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
    return f"The peak is {format_bytes(sizes.sum())} on one device" + (listing and f": {listing}")
