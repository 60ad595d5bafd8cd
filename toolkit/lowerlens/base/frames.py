"""Frames with declared columns, built on first use."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from functools import partial
from operator import attrgetter
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Generic,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    overload,
)

import numpy as np
import pandas as pd
import pyarrow as pa

from lowerlens.base.arrays import new_row, objects
from lowerlens.base.columns import COLUMNS, KEY
from lowerlens.base.errors import about_file
from lowerlens.base.gc_pause import collector_paused
from lowerlens.base.progress import working

Columns: TypeAlias = Mapping[str, str]

# The annotation of a column whose dtype does not follow from a Python type.
Key: TypeAlias = Annotated[int | str, KEY]
# In a shorter frame, sharing memory costs more time than it is worth.
_SHARED_FROM_ROWS = 10_000
# For each type, its dtype without and with missing values.
_DTYPES = {int: ("int64", "Int64"), float: ("float64", "Float64"), bool: ("bool", "boolean"), str: ("str", "str")}
_ARROW_TYPES = {"str": pa.large_string(), "Int64": pa.int64(), "UInt64": pa.uint64(), "Float64": pa.float64()}


class Row(Protocol):
    """A NamedTuple that declares the columns of a frame, or those of them that some code reads."""

    @property
    def _fields(self) -> tuple[str, ...]: ...


R = TypeVar("R", bound=Row)


def columns_of(row_type: type[Row]) -> dict[str, str]:
    return {name: _dtype(annotation) for name, annotation in row_type.__annotations__.items()}


def _dtype(annotation: Any) -> str:
    if get_origin(annotation) is Annotated:
        return str(get_args(annotation)[1])
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    plain, nullable = _DTYPES.get(members[0], ("object", "object"))
    return nullable if NoneType in members else plain


def rows_of(table: pd.DataFrame, row_type: type[R]) -> list[R]:
    """The columns that `row_type` names, as rows of plain Python values with None for a missing one."""
    rows = zip(*(objects(table[name]).tolist() for name in row_type.__annotations__), strict=True)
    return list(map(partial(new_row, cast(Any, row_type)), rows))


def rows_of_columns(columns: Mapping[str, Any], row_type: type[R]) -> list[R]:
    """As `rows_of`, from what `make_frame` takes. For a short table, a frame costs far more than its rows."""
    length = max(len(values) for values in columns.values() if _is_column(values))
    plain = (_plain(columns[name], length) for name in row_type.__annotations__)
    return list(map(partial(new_row, cast(Any, row_type)), zip(*plain, strict=True)))


def _plain(values: Any, length: int) -> Any:
    if isinstance(values, pd.api.extensions.ExtensionArray):
        values = objects(values)
    return values.tolist() if isinstance(values, np.ndarray) else values if _is_column(values) else [values] * length


def frame_of(row_type: type[R], rows: Iterable[R]) -> pd.DataFrame:
    """The reverse of `rows_of`."""
    columns, rows = columns_of(row_type), list(rows)
    return make_frame(columns, {name: list(map(attrgetter(name), rows)) for name in columns})


def make_frame(columns: Columns, data: Mapping[str, Any] | pd.DataFrame) -> pd.DataFrame:
    """A frame with exactly `columns`. A single value is repeated, and a column left out is missing."""
    given = {name: data[name] for name in columns if name in data}
    length = max((len(values) for values in given.values() if _is_column(values)), default=0)
    built, missing = dict[str, Any](), dict[str, Any]()
    for name, dtype in columns.items():
        if given.get(name) is not None or length < _SHARED_FROM_ROWS:
            built[name] = _column(given.get(name), dtype, length)
            continue
        # As one Series, the missing columns of a type share their memory until one of them is written to.
        if dtype not in missing:
            values = _column(None, dtype, length)
            missing[dtype] = pd.Series(values, dtype=values.dtype, copy=False)
        built[name] = missing[dtype]
    return pd.DataFrame(built, index=pd.RangeIndex(length), copy=False)


def frame_of_rows(columns: Columns, rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    rows = list(rows)
    return make_frame(columns, {name: [row.get(name) for row in rows] for name in columns})


def stacked(columns: Columns, parts: Iterable[Mapping[str, Any] | pd.DataFrame]) -> pd.DataFrame:
    frames = [make_frame(columns, part) for part in parts]
    return pd.concat(frames, ignore_index=True) if frames else make_frame(columns, {})


def masked(values: Any, known: Any) -> pd.arrays.IntegerArray:
    return pd.arrays.IntegerArray(np.asarray(values, np.int64), ~np.asarray(known, bool))


def _is_column(values: Any) -> bool:
    return isinstance(values, Sized) and not isinstance(values, str)


def _column(values: Any, dtype: str, length: int) -> Any:
    if isinstance(values, pd.Series):
        values = values.array
    if dtype == KEY:
        inferred = pd.api.types.infer_dtype(values if _is_column(values) else [values])
        dtype = "str" if inferred == "string" else "Int64"
    if values is None:
        return _all_missing(dtype, length)
    if not _is_column(values):
        return _column([values][:length], dtype, min(length, 1)).take(np.zeros(length, np.intp))
    if dtype == "object":
        boxed = values if isinstance(values, np.ndarray) else np.fromiter(values, object, length)
        return pd.Series(boxed, dtype=object, copy=False)  # A bare array would be searched for strings.
    if dtype == "category":
        return values if isinstance(values, pd.Categorical) else pd.Categorical(pd.array(values, dtype="str"))
    if dtype in ("int64", "float64", "bool"):
        return np.asarray(values, dtype)
    declared: Any = pd.api.types.pandas_dtype(dtype)
    if isinstance(values, list | tuple) and dtype in _ARROW_TYPES:
        # Arrow reads Python's values several times as fast, but only pandas converts those of other types.
        with suppress(pa.ArrowException, OverflowError):
            # If Arrow were told to make integers, it would silently cut fractions off. A cast does not.
            found = pa.array(values, _ARROW_TYPES[dtype] if dtype == "str" else None, from_pandas=True)
            return declared.__from_arrow__(found.cast(_ARROW_TYPES[dtype]))
    return pd.array(values, dtype=declared, copy=False)


def _all_missing(dtype: str, length: int) -> Any:
    """Untouched zeros cost no memory, which matters at a million rows."""
    if dtype == "object":
        return pd.Series(np.empty(length, object), dtype=object, copy=False)
    if dtype == "category":
        return pd.Categorical.from_codes(np.full(length, -1, np.int8), pd.Index([], dtype="str"), validate=False)
    if dtype in ("Int32", "Int64"):
        return pd.arrays.IntegerArray(np.zeros(length, dtype.lower()), np.ones(length, bool))
    return _column([None] * length, dtype, length)


def conformed(table: pd.DataFrame) -> pd.DataFrame:
    """With the dtypes that its columns are declared to have, whatever was quickest to build it with."""
    changed = {}
    for name, dtype in table.dtypes.items():
        wanted = COLUMNS[name].dtype if name in COLUMNS else str(dtype)
        if wanted == KEY:
            wanted = "Int64" if dtype.kind == "i" else "str"
        # An offset that has wrapped around fits no signed type. Numbers never become text, nor text numbers.
        if str(dtype) not in (wanted, "UInt64") and (dtype.kind == "O") == (wanted in ("str", "object")):
            changed[name] = wanted
    return table.astype(changed) if changed else table


class frame:
    """Declares a frame of an artifact or a model.

    Each access gives a copy-on-write view, so that editing it cannot change what the owner computes later.
    """

    def __init__(self, build: Callable[[Any], pd.DataFrame]) -> None:
        self._build, self._name = build, build.__name__
        self.__doc__ = build.__doc__

    @overload
    def __get__(self, owner: None, owner_type: type) -> Self: ...
    @overload
    def __get__(self, owner: "HasFrames", owner_type: type) -> pd.DataFrame: ...
    def __get__(self, owner: "HasFrames | None", owner_type: type) -> Self | pd.DataFrame:
        if owner is None:
            return self
        built: dict[str, pd.DataFrame] = owner.__dict__.setdefault("_built", {})
        if self._name not in built:
            with about_file(owner.name), working(f"Building the {self._name} of", owner.name), collector_paused():
                built[self._name] = self._finished(self._build(owner))
        return built[self._name].copy(deep=False)

    def _finished(self, table: pd.DataFrame) -> pd.DataFrame:
        return conformed(table)

    def __set__(self, owner: "HasFrames", value: object) -> None:
        raise AttributeError(f"{self._name} cannot be replaced: artifacts and models never change.")


class event_frame(frame):
    """A frame with a row for each event, of which there can be millions. Its text is categorical, and its integers
    may be narrower than declared, or have no room for a missing value."""

    def _finished(self, table: pd.DataFrame) -> pd.DataFrame:
        return table


class HasFrames:
    name: str

    @property
    def frames(self) -> Mapping[str, pd.DataFrame]:
        """Every frame by name. Each is built when it is first asked for."""
        members = (item for base in reversed(type(self).__mro__) for item in vars(base).items())
        names = dict.fromkeys(name for name, member in members if isinstance(member, frame))
        return _Frames(self, sorted(names, key=lambda name: name == "findings"))

    def __getstate__(self) -> dict[str, Any]:
        """A copy, since pickling a `Lazy` that it holds can build more of it."""
        return {name: dict(value) if name == "_built" else value for name, value in vars(self).items()}


class _Frames(Mapping[str, pd.DataFrame]):
    def __init__(self, owner: HasFrames, names: Sequence[str]) -> None:
        self._owner, self._names = owner, names

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self._names:
            raise KeyError(name)
        found: pd.DataFrame = getattr(self._owner, name)
        return found

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<frames: {', '.join(self._names)}>"

    def _ipython_key_completions_(self) -> Sequence[str]:
        return self._names


T = TypeVar("T")


class Lazy(Generic[T]):
    """Unlike the closure that makes the value, this can be pickled: as the value."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make, self._made = make, list[T]()

    def __call__(self) -> T:
        if not self._made:
            self._made.append(self._make())
        return self._made[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Lazy, (partial(_itself, self()),)


def _itself(value: T) -> T:
    return value
