"""The times of a trace that the runtime damaged while it logged a tensor.

For a type that ETDump lacks, such as float16 in ExecuTorch 1.5, the runtime gives up in the middle of a table and
leaves it open. Every list that it closes later is then the wrong one, so the root leads to no block. But each profile
event is written whole when it ends, from the back of the file to the front, and is found by the form of its table.
"""

import struct
from collections.abc import Iterator

import numpy as np

from lowerlens.base.errors import FormatError
from lowerlens.formats.executorch.etdump.reader import root_table
from lowerlens.formats.executorch.etdump.schema import IDENTIFIER, ROOT
from lowerlens.wire.flattree import Tree, encode
from lowerlens.wire.source import MemorySource, Source

# A profile event's vtable: its own size, the table's, and an offset for each of the eight fields.
_VTABLE = struct.Struct("<10H")
_NUMBERS = {
    "chain": (1, "<i"),
    "instruction": (2, "<i"),
    "delegate_index": (3, "<i"),
    "start": (6, "<Q"),
    "end": (7, "<Q"),
}
_STRINGS = {"name": 0, "delegate_name": 4, "metadata": 5}
# The event that ends a block, and that block's name.
_BLOCKS = {b"Program::load_method": b"Default", b"Method::execute": b"Execute"}


def salvaged(source: Source) -> Source | None:
    """A sound trace of its profile events. None unless it is whole, has lost its blocks, and holds a finished run."""
    if not _has_lost_blocks(source):
        return None
    blocks, events = list[Tree](), list[Tree]()
    for event in _profile_events(source.read(0, source.size)):
        events.append({"profile": event})
        if name := _BLOCKS.get(event.get("name", b"")):
            blocks.append({"name": name, "events": events})
            events = []
    if all(block["name"] != b"Execute" for block in blocks):
        return None
    return MemorySource(encode({"runs": blocks}, ROOT, IDENTIFIER), source.name)


def _has_lost_blocks(source: Source) -> bool:
    """What stands in their place are events, none of which has a block's name."""
    try:
        runs = root_table(source).items("runs")
    except FormatError:
        return False
    for number in range(len(runs)):
        try:
            if runs[number : number + 1].texts("name")[0] in ("Default", "Execute"):
                return False
        except FormatError:
            continue
    return len(runs) > 0


def _profile_events(data: bytes) -> Iterator[Tree]:
    """In the order in which they ended."""
    words, halves = np.frombuffer(data, "<i4", len(data) // 4), np.frombuffer(data, "<u2", len(data) // 2)
    tables = 4 * np.arange(len(words))
    vtables = tables - words
    fits = (vtables >= 0) & (vtables + _VTABLE.size <= len(data)) & (vtables % 2 == 0) & (words != 0)
    tables, vtables = tables[fits], vtables[fits]
    is_event = halves[vtables // 2] == _VTABLE.size
    for table, vtable in zip(tables[is_event][::-1].tolist(), vtables[is_event][::-1].tolist(), strict=True):
        try:
            event = _event(data, table, _VTABLE.unpack_from(data, vtable)[2:])
        except (struct.error, ValueError):
            continue
        is_named = event.keys() & {"name", "delegate_name", "delegate_index"}
        if is_named and 0 < event.get("end", 0) < 2**62 and event.get("start", 0) < 2**62:
            yield event


def _event(data: bytes, table: int, offsets: tuple[int, ...]) -> Tree:
    numbers = ((name, code, offsets[slot]) for name, (slot, code) in _NUMBERS.items())
    event: Tree = {name: struct.unpack_from(code, data, table + offset)[0] for name, code, offset in numbers if offset}
    for name, place in ((name, table + offsets[slot]) for name, slot in _STRINGS.items() if offsets[slot]):
        start = place + struct.unpack_from("<I", data, place)[0] + 4
        (size,) = struct.unpack_from("<I", data, start - 4)
        if start + size > len(data):
            raise ValueError(name)
        event[name] = data[start : start + size]
    return event
