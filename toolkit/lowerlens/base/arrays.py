"""Small operations on columns and arrays that pandas lacks, or does too slowly."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

# `new_row(Row, values)` makes a NamedTuple in a third of the time of `Row(*values)`, and checks nothing.
new_row = tuple.__new__

Ints: TypeAlias = NDArray[np.int64]
Numbers: TypeAlias = NDArray[Any]

# What is made for this many rows at a time stays in the processor's cache.
_BATCH_ROWS = 2**16


def objects(column: Any) -> NDArray[Any]:
    """The values of a Series as plain Python values, with None for a missing one."""
    values: NDArray[Any] = column.to_numpy(object, na_value=None)
    return values


def batches(count: int) -> Iterator[slice]:
    return (slice(first, min(first + _BATCH_ROWS, count)) for first in range(0, count, _BATCH_ROWS))


def narrowest(values: NDArray[Any]) -> NDArray[Any]:
    """Signed integers in the smallest type that holds them."""
    return values.astype(np.min_scalar_type(min(int(values.min(initial=0)), -1 - int(values.max(initial=0)))))


class GrowingArray:
    """An array of unknown length. It grows in place, where joining its parts would need twice the memory."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._data, self._dtype = bytearray(), np.dtype(dtype)

    def extend(self, values: Numbers) -> None:
        """Values of a wider type widen the whole array."""
        if (dtype := np.promote_types(self._dtype, values.dtype)) != self._dtype:
            self._data, self._dtype = bytearray(self.finished().astype(dtype).data), dtype
        self._data += np.ascontiguousarray(values, dtype).data

    def finished(self) -> Numbers:
        """It shares this one's memory, which cannot grow while it exists."""
        return np.frombuffer(self._data, self._dtype)


def distinct_rows(*columns: Any) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """A code for each row's combination of values, and one row that has each code.

    A column is an array of small integers, or a Series that is categorical or holds integers from 0 on.
    """
    key: Numbers = np.zeros(len(columns[0]), np.int32)
    radix = 1
    for column in columns:
        if isinstance(column, pd.Series):
            is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
            column = column.cat.codes.to_numpy() if is_categorical else column.to_numpy(np.int64, na_value=-1)
        low = int(column.min(initial=0))
        width = int(column.max(initial=0)) - low + 1
        if width == 1:
            continue
        if radix * width >= 2**62:
            key, seen = pd.factorize(key)
            radix = len(seen)
        if radix * width >= 2**31:
            key = key.astype(np.int64, copy=False)
        key *= width
        key += column
        key -= low
        radix *= width
    codes, seen = pd.factorize(key, size_hint=1024)
    samples = np.empty(len(seen), np.int64)
    for rows in batches(len(codes)):
        samples[codes[rows]] = np.arange(rows.start, rows.stop)
    return codes, samples


def split_rows(codes: Numbers, samples: Ints, values: Numbers) -> tuple[Numbers, Ints]:
    """What `distinct_rows` gave, told apart by one more column. It is quick where that seldom adds anything."""
    odd = np.flatnonzero(values[samples][codes] != values)
    if not len(odd):
        return codes, samples
    added, theirs = distinct_rows(codes[odd], values[odd])
    codes = codes.astype(np.min_scalar_type(-len(samples) - len(theirs)))
    codes[odd] = len(samples) + added
    return codes, np.append(samples, odd[theirs])


def subtree_ends(parents: Sequence[int | None]) -> list[int]:
    """For each item, the position just after its last descendant."""
    ends = list(range(1, len(parents) + 1))
    for position in reversed(range(len(parents))):
        if (parent := parents[position]) is not None:
            ends[parent] = max(ends[parent], ends[position])
    return ends
