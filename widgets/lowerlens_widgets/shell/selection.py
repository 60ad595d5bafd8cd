"""What is selected in a view, as users give it and as it travels to the browser and back."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.errors import ArgumentTypeError, UsageError


class Selection(list[int]):
    """Row numbers. Where rows hold smaller things, as modules hold operations, `items` narrows it to some of those."""

    def __init__(self, rows: Iterable[int] = (), items: Iterable[int] | None = None) -> None:
        super().__init__(rows)
        self.items = None if items is None else list(items)

    def __eq__(self, other: object) -> bool:
        """A trait tells of a change only if the values differ, and other items of the same rows are one."""
        return super().__eq__(other) is True and (not isinstance(other, Selection) or self.items == other.items)

    def __ne__(self, other: object) -> bool:
        return not self == other


def items_of(rows: list[int]) -> list[int] | None:
    return rows.items if isinstance(rows, Selection) else None


def as_selection(value: Any, count: int) -> Selection:
    """Takes row numbers, a boolean mask over all `count` rows, or the browser's `{rows, items}`."""
    if isinstance(value, dict) and value.keys() == {"rows", "items"}:
        value = Selection(value["rows"], value["items"])
    if _is_mask(value):
        return Selection(_masked_rows(pd.Series(value, dtype="boolean"), count))
    try:
        rows = Selection(dict.fromkeys(map(operator.index, value)), items_of(value))
    except TypeError as error:
        raise ArgumentTypeError(f"selection takes a list of row numbers, or a boolean mask: {error}.") from error
    if rows and (min(rows) < 0 or max(rows) >= count):
        outside = next(row for row in rows if not 0 <= row < count)
        raise UsageError(f"There is no row {outside}: this view has {count:,}.")
    return rows


def _is_mask(value: Any) -> bool:
    is_column = pd.api.types.is_list_like(value, allow_sets=False) and getattr(value, "ndim", 1) == 1
    return is_column and hasattr(value, "__len__") and pd.api.types.infer_dtype(value) == "boolean"


def _masked_rows(mask: "pd.Series[bool]", count: int) -> list[int]:
    """As in pandas, a mask goes by its index, so that of a sorted frame is right too. A missing value is false."""
    if len(mask) != count:
        raise UsageError(f"This mask has {len(mask):,} values, and this view has {count:,} rows.")
    if not (mask := mask.sort_index()).index.equals(pd.RangeIndex(count)):
        raise UsageError("The index of this mask is not the view's row numbers. Make it from the view's own frame.")
    return np.flatnonzero(mask.to_numpy(bool, na_value=False)).tolist()
