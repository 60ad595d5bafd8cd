"""A row's place in the program. Spans, steps, buffers, regions and operations all carry it, so they join on it."""

from typing import NamedTuple

import pandas as pd

from lowerlens.base.frames import columns_of, rows_of


class Place(NamedTuple):
    # An ExecuTorch method, or a MIGraphX or XLA module. A format that has no such parts leaves it missing.
    method: str | None
    # The position in that method, which in a nested module is not the position in a schedule.
    instruction: int | None
    # The position in the delegate that the instruction calls. Missing for the call as a whole.
    node: int | None = None


PLACE = columns_of(Place)
# Ties a `row` of a model's main frame to a place. A weight or a buffer is used at several.
USES = {"row": "int64"} | PLACE


def own_places(table: pd.DataFrame) -> pd.DataFrame:
    """The uses of a frame whose rows are each at one place."""
    return table[list(PLACE)].assign(row=table.index).dropna(subset="instruction")


def places_in(table: pd.DataFrame) -> tuple[list[int], list[Place]]:
    """The rows that have a place, and the place of each."""
    placed = table.dropna(subset="instruction")
    return placed.index.tolist(), rows_of(placed, Place)


def rows_at(uses: pd.DataFrame, places: pd.DataFrame) -> list[int]:
    """The rows that are used at any of the places.

    A whole call stands for all of its nodes. A node stands for its call only where the uses have none of its nodes.
    """
    keys = {"method": "str", "instruction": "Int64"}
    wanted = places[list(PLACE)].drop_duplicates().astype(keys)
    near = uses[uses["instruction"].isin(wanted["instruction"])].astype(keys)
    near = near.assign(is_whole=near.groupby(list(keys), dropna=False)["node"].transform("count") == 0)
    joined = near.merge(wanted, on=list(keys), suffixes=("", "_wanted"))
    is_same_node = (joined["node"] == joined["node_wanted"]).fillna(False)
    return joined["row"][is_same_node | joined["is_whole"] | joined["node_wanted"].isna()].drop_duplicates().tolist()
