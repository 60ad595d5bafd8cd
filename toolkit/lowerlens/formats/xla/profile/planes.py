"""One plane of an XSpace, with its events decoded into columns.

The messages follow xplane.proto as of jax 0.10.2. A plane's events stay bytes, so that a million of them can be read at
once into columns, with those of their stats that tell what ran where.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lowerlens.formats.xla.fields import group, many, text
from lowerlens.wire.buffer import Ints
from lowerlens.wire.lockstep import Messages, keep_freed_memory
from lowerlens.wire.protos import DELIMITED, VARINT, Field, Message, build_classes, tag_of

_STAT = Message(
    metadata_id=Field(1, "int64"),
    double_value=Field(2, "double", one_of="value"),
    uint64_value=Field(3, "uint64", one_of="value"),
    int64_value=Field(4, "int64", one_of="value"),
    str_value=Field(5, "bytes", one_of="value"),
    bytes_value=Field(6, "bytes", one_of="value"),
    ref_value=Field(7, "int64", one_of="value"),
)
_PLANE = Message(
    name=Field(2, "bytes"),
    lines=many(group(3, name=Field(2, "bytes"), timestamp_ns=Field(3, "int64"), events=Field(4, "bytes", True))),
    event_metadata=many(
        group(4, key=Field(1, "int64"), value=group(2, name=Field(2, "bytes"), stats=Field(5, _STAT, True)))
    ),
    stat_metadata=many(group(5, key=Field(1, "int64"), value=group(2, name=Field(2, "bytes")))),
    stats=Field(6, _STAT, True),
)
Plane, Event = build_classes(_PLANE, Message(metadata_id=Field(1, "int64"), stats=Field(4, _STAT, True)))


def stat_names(plane: Any) -> dict[int, str]:
    return {each.key: text(each.value.name) for each in plane.stat_metadata}


def stat_values(stats: Any, names: dict[int, str]) -> dict[str, Any]:
    """A reference is the id of another stat's name."""
    found = {}
    for stat in stats:
        kind = stat.WhichOneof("value")
        value = getattr(stat, kind) if kind else None
        value = names.get(value or 0) if kind == "ref_value" else text(value or b"") if kind == "str_value" else value
        found[names.get(stat.metadata_id, str(stat.metadata_id))] = value
    return found


# In a column of numbers or of codes, the mark of an event that lacks the stat.
ABSENT = np.iinfo(np.int64).min
TEXT_STATS = ("hlo_op", "hlo_module", "module_name", "allocator_name")
NUMBER_STATS = ("program_id", "run_id", "device_ordinal", "_p", "_c", "step_num", "correlation_id", "bytes_allocated")
STATS = (*TEXT_STATS, *NUMBER_STATS)
# So many events keep the arrays of a step in the processor's cache.
_BATCH = 2**14

_ID, _OFFSET, _DURATION, _OCCURRENCES = (tag_of(number, VARINT) for number in (1, 2, 3, 5))
_STAT_TAG = tag_of(4, DELIMITED)
_UNSIGNED, _SIGNED, _STRING, _REFERENCE = tag_of(3, VARINT), tag_of(4, VARINT), tag_of(5, DELIMITED), tag_of(7, VARINT)

# Ids below this are looked up in a plain array. XLA counts them from 1.
_SMALL_IDS = 2**20


class Stat(NamedTuple):
    """Most events lack most stats, so only those that have one are listed. A later value replaces an earlier one."""

    rows: NDArray[Any]
    values: NDArray[Any]


class Batch(NamedTuple):
    name: NDArray[np.int32]
    # From the timestamp of its line.
    offset_ns: Ints
    duration_ns: Ints
    is_sum: NDArray[np.bool_]
    is_damaged: NDArray[np.bool_]
    # Each of the `STATS` that the plane declares.
    stats: dict[str, Stat]


class Strings:
    """A code for each distinct text."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}

    def code(self, string: str) -> int:
        return self._codes.setdefault(string, len(self._codes))

    def find(self, string: str) -> int:
        return self._codes.get(string, -1)

    @property
    def texts(self) -> list[str]:
        return list(self._codes)


class _Lookup:
    def __init__(self, values: dict[int, int], default: int, dtype: type[np.integer] = np.int64) -> None:
        self._keys = None
        if all(0 <= key < _SMALL_IDS for key in values):
            self._values = np.full(max(values, default=0) + 2, default, dtype)
            self._values[list(values)] = list(values.values())
        else:
            self._keys = pd.Index(np.array(list(values), np.int64))
            self._values = np.array([*values.values(), default], dtype)

    def __call__(self, keys: Ints) -> NDArray[Any]:
        if self._keys is None:
            return self._values.take(keys.clip(-1, len(self._values) - 1))
        return self._values.take(self._keys.get_indexer(pd.Index(keys)))


def _batches(plane: Any) -> Iterator[list[bytes]]:
    """A plane can have hundreds of short lines, whose events are read together."""
    pieces: list[bytes] = []
    for line in plane.lines:
        for start in range(0, len(line.events), _BATCH):
            pieces += line.events[start : start + _BATCH]
            if len(pieces) >= _BATCH // 2:
                yield pieces
                pieces = []
    if pieces:
        yield pieces


class PlaneReader:
    def __init__(self, plane: Any, names: dict[int, str], strings: Strings) -> None:
        """`names` are those of the plane's stats."""
        self._plane, self._strings = plane, strings
        self._event_names = _Lookup(
            {each.key: strings.code(text(each.value.name)) for each in plane.event_metadata}, -1, np.int32
        )
        self._references = _Lookup({key: strings.code(name) for key, name in names.items()}, ABSENT)
        wanted = {key: STATS.index(name) for key, name in names.items() if name in STATS}
        self._stat_of, self._declared = _Lookup(wanted, -1, np.int8), sorted(set(wanted.values()))
        # By the first byte of a stat's id, whether it may be wanted.
        self._may_be_wanted = np.isin(np.arange(256), [key if 0 <= key < 128 else key & 127 | 128 for key in wanted])

    def batches(self) -> Iterator[Batch]:
        keep_freed_memory()
        return (self._read(Messages(pieces)) for pieces in _batches(self._plane))

    def _read(self, events: Messages) -> Batch:
        at, ends = events.starts, events.ends
        numbers, is_damaged = {_OCCURRENCES: np.zeros(len(at), np.int64)}, np.zeros(len(at), bool)
        for leading in (_ID, _OFFSET, _DURATION):
            numbers[leading], at = events.leading(leading, at, ends)
        stats = [(np.zeros(0, np.int64),) * 3]
        for message, tag, value, end in events.fields(at, ends, is_damaged):
            if not (is_stat := tag == _STAT_TAG).all():
                for number, column in numbers.items():
                    column[message[tag == number]] = value[tag == number]
                message, value, end = message[is_stat], value[is_stat], end[is_stat]
            start = end - value
            is_other = events.octets.take(start) != _ID
            kept = np.flatnonzero(self._may_be_wanted.take(events.octets[1:].take(start)) | is_other)
            stats.append((message.take(kept), start.take(kept), end.take(kept)))
        owner, start, end = map(np.concatenate, zip(*stats, strict=True))
        found = self._stats(events, owner, start, end, is_damaged)
        is_damaged |= numbers[_DURATION] < 0
        offset_ns, duration_ns = numbers[_OFFSET] // 1000, numbers[_DURATION] // 1000
        return Batch(
            self._event_names(numbers[_ID]), offset_ns, duration_ns, numbers[_OCCURRENCES] != 0, is_damaged, found
        )

    def _stats(self, events: Messages, owner: Ints, start: Ints, end: Ints, is_damaged: Any) -> dict[str, Stat]:
        identity, start = events.leading(_ID, start, end)
        kind, held, held_end = np.zeros((3, len(owner)), np.int64)
        is_broken = np.zeros(len(owner), bool)
        for stat, tag, value, after in events.fields(start, end, is_broken):
            if (is_id := tag == _ID).any():
                identity[stat[is_id]] = value[is_id]
                stat, tag, value, after = (each[~is_id] for each in (stat, tag, value, after))
            if len(stat) == len(owner):
                kind, held, held_end = tag, value, after
            else:
                kind[stat], held[stat], held_end[stat] = tag, value, after
        is_damaged[owner[is_broken]] = True
        which = self._stat_of(identity)
        is_text = (which >= 0) & (which < len(TEXT_STATS))
        references, strings = (np.flatnonzero(is_text & (kind == each)) for each in (_REFERENCE, _STRING))
        values = np.where(~is_text & ((kind == _SIGNED) | (kind == _UNSIGNED)), held, ABSENT)
        values[references] = self._references(held[references])
        if len(strings):
            codes, distinct = events.strings(held_end[strings], held[strings])
            values[strings] = np.array([self._strings.code(text(each)) for each in distinct])[codes]
        which[values == ABSENT] = -1
        listed = {STATS[at]: np.flatnonzero(which == at) for at in self._declared}
        return {name: Stat(owner.take(own), values.take(own)) for name, own in listed.items()}
