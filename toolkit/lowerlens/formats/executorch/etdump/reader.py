"""An ETDump's bytes as columns. Everything is read at load, and the bytes are then let go."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from lowerlens.base.arrays import narrowest
from lowerlens.base.errors import FormatError
from lowerlens.formats.executorch.buffers import cut_off
from lowerlens.formats.executorch.dtypes import dtype_name
from lowerlens.formats.executorch.etdump.schema import IDENTIFIER, ROOT, VALUE_KINDS
from lowerlens.wire.buffer import Buffer, Column, Ints, categorical
from lowerlens.wire.flatbuffer import Tables
from lowerlens.wire.limits import check_limit
from lowerlens.wire.source import Extent, Source

# Reading takes some hundred bytes for each event at hand, so a long trace is read some runs at a time.
_BATCH_EVENTS = 2**17


@dataclass(frozen=True)
class ProfileEvents:
    """Profile events in file order. A backend's events go by their string or integer id."""

    run: Ints
    name: pd.Categorical
    chain: Column
    instruction: Column
    from_backend: Column
    delegate_index: Column
    metadata: tuple[Column, list[bytes]]
    start: Column
    end: Column


@dataclass(frozen=True)
class LoggedTensor:
    dtype: str
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


@dataclass(frozen=True)
class Debug:
    columns: dict[str, Any]
    # A scalar, a LoggedTensor, a list of those, or None, for each debug event.
    payloads: list[Any]


@dataclass(frozen=True)
class EtDump:
    run_names: pd.Categorical
    bundled_inputs: Ints
    allocators: list[list[str]]
    profile: ProfileEvents
    # run, allocator, size_bytes, and `after`: how many profile events the file holds before each.
    allocations: dict[str, Column]
    debug: Debug
    empty_events: int


class _Batch(NamedTuple):
    """The events of some runs that follow each other."""

    # How many profile events each run has, their names, their distinct metadata, and their other columns.
    counts: Ints
    names: pd.Categorical
    metadata: list[bytes]
    profile: dict[str, Column]
    allocations: dict[str, Column]
    debug: Debug
    empty_events: int


def root_table(source: Source) -> Tables:
    head = source.head(12)
    if head[4:8] == IDENTIFIER:
        return Tables.root(Buffer(Extent(source, 0, source.size)), ROOT)
    # What follows the stated size is the unused rest of a device's buffer, or another trace.
    size = int.from_bytes(head[:4], "little") + 4
    if size > source.size:
        raise cut_off("the trace", size, source.size)
    return Tables.root(Buffer(Extent(source, 0, size)), ROOT, at=4)


def read_dump(source: Source) -> tuple[EtDump, int]:
    """The trace, and the number of bytes that it takes up."""
    root = root_table(source)
    runs, size = root.items("runs"), root.buffer.size
    batches, (start, end) = _batches(runs)
    allocators, allocator_counts = runs.tables("allocators")
    allocator_names = iter(allocators.texts("name"))
    of_runs = runs.strings("name"), runs.ints("bundled_input")
    # Joining the batches needs the room that the file's bytes take.
    del root, runs, allocators
    dump = EtDump(
        *of_runs,
        [[next(allocator_names) for _ in range(count)] for count in allocator_counts.tolist()],
        _joined_profile(batches, start, end),
        _joined_allocations(batches),
        Debug(_joined([each.debug.columns for each in batches]), [x for each in batches for x in each.debug.payloads]),
        sum(each.empty_events for each in batches),
    )
    return dump, size


def _batches(runs: Tables) -> tuple[list[_Batch], Ints]:
    """The batches, and the starts and the ends of all their profile events."""
    totals = np.cumsum(runs.spans("events", 4)[1])
    if (total := int(totals.max(initial=0))) > runs.buffer.size:
        check_limit("rows", total, "the number of events")
    edges = [0, *(np.flatnonzero(np.diff(totals // _BATCH_EVENTS)) + 1).tolist(), len(runs)]
    # The times are most of a batch. Freed in pieces, their memory would not go back to the system.
    batches, times, filled = list[_Batch](), np.empty((2, total), np.int64), 0
    for first, last in pairwise(edges):
        batches.append(batch := _batch(runs[first:last], first))
        own = times[:, filled : filled + len(batch.names)]
        own[0], own[1] = batch.profile.pop("start"), batch.profile.pop("end")
        filled += len(batch.names)
    return batches, times[:, :filled]


def _batch(runs: Tables, first_run: int) -> _Batch:
    events, counts = runs.tables("events")
    run = np.repeat(np.arange(first_run, first_run + len(runs)), counts)
    profile, allocation, debug = (events.table(name) for name in ("profile", "allocation", "debug"))
    is_profile, is_allocation, is_debug = profile.present, allocation.present, debug.present
    allocation = allocation[is_allocation]
    sizes = allocation.scalar("size")
    if sizes.max(initial=0) >= 2**48:
        raise FormatError(f"is damaged: an allocation event claims {sizes.max():,} bytes.")
    return _Batch(
        np.bincount(run[is_profile] - first_run, minlength=len(runs)),
        *_profile(profile if is_profile.all() else profile[is_profile]),
        {
            "run": run[is_allocation],
            "allocator": allocation.ints("allocator"),
            "size_bytes": sizes.astype(np.int64),
            "after": np.cumsum(is_profile)[is_allocation] if len(sizes) else np.zeros(0, np.int64),
        },
        _debug(debug[is_debug], run[is_debug]),
        int(np.count_nonzero(~(is_profile | is_allocation | is_debug))),
    )


def _joined(parts: list[dict[str, Column]]) -> dict[str, Column]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _joined_allocations(batches: list[_Batch]) -> dict[str, Column]:
    earlier = accumulate((len(each.names) for each in batches[:-1]), initial=0)
    return _joined(
        [
            each.allocations | {"after": each.allocations["after"] + count}
            for each, count in zip(batches, earlier, strict=True)
        ]
    )


def _joined_profile(batches: list[_Batch], start: Ints, end: Ints) -> ProfileEvents:
    known: dict[bytes, int] = {}
    for each in batches:
        codes = np.array([*(known.setdefault(value, len(known)) for value in each.metadata), -1])
        each.profile["metadata"] = narrowest(codes)[each.profile["metadata"]]
    columns = _joined([each.profile for each in batches])
    counts = np.concatenate([each.counts for each in batches])
    return ProfileEvents(
        run=np.repeat(np.arange(len(counts)), counts),
        name=union_categoricals([each.names for each in batches], sort_categories=True),
        metadata=(columns.pop("metadata"), list(known)),
        start=start,
        end=end,
        **columns,
    )


def _names(events: Tables) -> tuple[pd.Categorical, Column, Column]:
    """Each event's name or id as text, whether a backend logged it, and its integer id."""
    codes, names = events.distinct("name")
    string_codes, strings = events.distinct("delegate_name")
    index = events.scalar("delegate_index")
    labels = [text.decode("utf-8", "backslashreplace") for text in names + strings]
    by_string, by_index = string_codes >= 0, (index != -1) & (string_codes < 0)
    if strings:
        codes = np.where(by_string, string_codes + len(names), codes)
    if by_index.any():
        index_codes, indices = pd.factorize(index[by_index])
        codes = codes.astype(np.int64)
        codes[by_index] = index_codes + len(labels)
        labels += map(str, indices.tolist())
    return categorical(codes, labels), by_string | by_index, index


def _profile(events: Tables) -> tuple[pd.Categorical, list[bytes], dict[str, Column]]:
    names, from_backend, index = _names(events)
    start, end = events.scalar("start"), events.scalar("end")
    if (latest := int(max(start.max(initial=0), end.max(initial=0)))) >= 2**62:
        raise FormatError(f"is damaged: an event is stamped with the impossible time {latest:,}.")
    metadata_codes, metadata = events.distinct("metadata")
    numbers = {name: events.scalar(name) for name in ("chain", "instruction")}
    numbers |= {"delegate_index": index, "metadata": metadata_codes}
    columns = {name: narrowest(values) for name, values in numbers.items()}
    return names, metadata, columns | {"from_backend": from_backend, "start": start, "end": end}


def _tensors(tables: Tables) -> list[LoggedTensor]:
    dtypes = map(dtype_name, tables.scalar("dtype").tolist())
    shapes = (tables.vectors(name).tuples() for name in ("dims", "strides"))
    return list(map(LoggedTensor, dtypes, *shapes, tables.ints("offset").tolist()))


def _debug(events: Tables, run: Ints) -> Debug:
    values = events.table("value")
    kinds = values.ints("kind")
    payloads: list[Any] = [None] * len(events)
    for code in np.unique(kinds).tolist():
        rows = np.flatnonzero(kinds == code)
        kind = VALUE_KINDS[code] if 0 <= code < len(VALUE_KINDS) else "unknown"
        if kind not in values.schema.fields:  # Null, and string, whose text the format has no place for.
            continue
        tables = values[rows].table(kind)
        found: list[Any]
        if kind == "tensor":
            found = _tensors(tables)
        elif kind == "tensor_list":
            items, counts = tables.tables("tensors")
            flat = iter(_tensors(items))
            found = [[next(flat) for _ in range(count)] for count in counts.tolist()]
        else:
            found = (tables.scalar("value") != 0 if kind == "bool" else tables.scalar("value")).tolist()
        for row, payload in zip(rows.tolist(), found, strict=True):
            payloads[row] = payload
    name, from_backend, _ = _names(events)
    known = (kinds >= 0) & (kinds < len(VALUE_KINDS))
    columns = {
        "run": run,
        "chain": events.ints("chain"),
        "instruction": events.ints("instruction"),
        "name": np.asarray(name, object),
        "from_backend": from_backend,
        "kind": np.array([*VALUE_KINDS, "unknown"])[np.where(known, kinds, -1)],
        "is_output": values.table("output").scalar("value") != 0,
    }
    return Debug(columns, payloads)


class RunMark(NamedTuple):
    """What was run, which the runtime does not store in a trace."""

    method: str
    # For a language model, the length of the run if that is known, and else 0.
    tokens: int = 0
    # For any other model, the position and the dims of each dynamic input.
    shapes: tuple[tuple[int, tuple[int, ...]], ...] = ()
