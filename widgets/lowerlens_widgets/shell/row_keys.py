"""Names for a scene's rows that stay the same when a control changes, so that a selection survives that."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

# Comes between the key of a row and that of a part of it, such as a delegate's call and one of its nodes.
PART = "\n"


def row_keys(table: pd.DataFrame) -> "pd.Series[Any]":
    """From the columns that tell the rows apart. Rows that agree in all of them go by their order."""
    keys, *others = (table[name].astype("str").fillna("") for name in table.columns)
    for other in others:
        keys = keys + " " + other
    return keys + " " + keys.groupby(keys).cumcount().astype("str")


def carried_rows(old: "pd.Series[Any] | None", rows: Sequence[int], new: "pd.Series[Any] | None") -> list[int]:
    """The new rows that have the keys of some old ones. A part that is gone gives way to its whole."""
    if old is None or new is None or not rows:
        return []
    wanted = old.iloc[list(rows)]
    wholes = [key.partition(PART)[0] for key in wanted[~wanted.isin(new)]]
    return np.flatnonzero(new.isin([*wanted, *wholes])).tolist()
