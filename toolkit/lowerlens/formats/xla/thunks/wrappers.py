"""The messages around the thunks, with the field numbers of jax 0.12.2, and how to peel a file down to them.

A cache entry is a compile time and an executable; a pickle holds an executable; an executable is IFRT metadata and
ExecutableAndOptions, whose payload is a GPU or CPU proto, split over riegeli records or not.
"""

import pickletools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from google.protobuf.message import DecodeError

from lowerlens.base.errors import FormatError, parser_failures
from lowerlens.formats.xla.fields import group, many
from lowerlens.formats.xla.hlo.schema import ALLOCATION, ASSIGNMENT, MODULE, is_module
from lowerlens.formats.xla.thunks import cpu_kinds, gpu_kinds
from lowerlens.formats.xla.thunks.notation import SHAPED, SLICE
from lowerlens.wire import riegeli
from lowerlens.wire.limits import check_limit
from lowerlens.wire.protos import (
    DELIMITED,
    VARINT,
    Field,
    Message,
    build_classes,
    first_field,
    parse_text_proto,
    read_varint,
    wire_fields,
)

_HLO = group(
    1, hlo_module=Field(1, MODULE), config=group(2, replica_count=Field(4, "int64"), num_partitions=Field(5, "int64"))
)
_ASSIGNMENT = Field(2, ASSIGNMENT)
_GPU_EXECUTABLE = Message(
    hlo_module_with_config=_HLO,
    buffer_assignment=_ASSIGNMENT,
    asm_text=Field(3, "bytes"),
    binary=Field(4, "bytes"),
    thunk=Field(7, gpu_kinds.THUNK),  # Up to 0.8.3, one root in place of the list.
    module_name=Field(8, "bytes"),
    buffer_allocations=group(10, values=Field(1, ALLOCATION, True)),
    constants=many(
        group(
            12,
            symbol_name=Field(1, "bytes"),
            content=group(2, data=Field(1, "bytes")),
            allocation_index=Field(3, "int64"),
        )
    ),
    thunks=Field(13, gpu_kinds.THUNK, True),
)
_CPU_EXECUTABLE = Message(hlo_module=_HLO, buffer_assignment=_ASSIGNMENT, thunk_sequence=Field(6, cpu_kinds.SEQUENCE))

GpuExecutable, CpuExecutable, Sequence, Thunk, Slice, ShapedSlice = build_classes(
    _GPU_EXECUTABLE, _CPU_EXECUTABLE, gpu_kinds.SEQUENCE, gpu_kinds.THUNK, SLICE, SHAPED
)
# The messages that a file can hold. Their classes are made at run time, so a pickle refers to them by these names.
ROOTS: dict[str, Any] = {"gpu": GpuExecutable, "cpu": CpuExecutable, "sequence": Sequence, "thunk": Thunk}


_COPY_AGAIN = "Copy or export it again."
_COMPILE_TIME_BYTES = 4
# The metadata's length, perhaps its version, and the name of its format.
_IFRT_START = re.compile(rb"[\x80-\xff]{0,4}[\x00-\x7f](\x08.)?\x12\x09pjrt_ifrt", re.DOTALL)
# The fields of a thunk and of its info, and no others, tell a bare thunk from a bare executable.
_INFO_FIELDS = {(1, DELIMITED), (2, VARINT), (3, VARINT), (4, VARINT)}
# The tags of fields 1, 8 and 10: a module, a thunk or its info; a module's name; an allocation table.
_BARE_STARTS = (b"\x0a", b"\x42", b"\x52")
_OLD_NAME = re.compile(rf"\b({'|'.join(gpu_kinds.OLD_NAMES.values())})\b")
_NEW_NAMES = {old: new for new, old in gpu_kinds.OLD_NAMES.items()}
_TEXT_START = re.compile(r"(\s*#.*\n)*\s*(thunks|thunk_info|buffer_allocations|hlo_module\w*|(\w+_thunk))\s*:?\s*[{<]")


@dataclass(frozen=True)
class Unwrapped:
    message: Any
    # Read from text, of which the fields that are not declared here are gone.
    lossy: bool = False
    old_names: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        root = next(name for name, kind in ROOTS.items() if isinstance(self.message, kind))
        return _unpickled, (root, self.message.SerializeToString(), self.lossy, self.old_names)


def _unpickled(root: str, data: bytes, lossy: bool, old_names: bool) -> Unwrapped:
    return Unwrapped(ROOTS[root].FromString(data), lossy, old_names)


def _parse(kind: Any, parts: Iterable[memoryview]) -> Any:
    message = kind()
    for part in parts:
        with parser_failures("is an XLA proto that is cut off or damaged", DecodeError, advice=_COPY_AGAIN):
            message.MergeFromString(part)
    return message


def unwrap(data: memoryview, depth: int = 1) -> Unwrapped | None:
    """None if the bytes are none of XLA's."""
    check_limit("depth", depth, "the nesting of wrappers")
    if bytes(data[:2]) in (b"\x80\3", b"\x80\4", b"\x80\5") and not _IFRT_START.match(data[:32]):
        inner = _from_pickle(data)
        return None if inner is None else unwrap(inner, depth + 1)
    # No proto begins with a zero byte, and no big-endian count of seconds to compile begins with another.
    return _executable(data[_COMPILE_TIME_BYTES:] if bytes(data[:1]) == b"\0" else data, depth)


def _pickle_arguments(data: bytes) -> Iterator[object]:
    with parser_failures("is a pickle that is cut off or damaged", ValueError, MemoryError, OverflowError):
        for _, argument, _ in pickletools.genops(data):
            yield argument


def _from_pickle(data: memoryview) -> memoryview | None:
    """Walk the opcodes, and run none. Hoisted constants can be larger than the executable, so size says nothing."""
    first, after_marker = None, False
    for argument in _pickle_arguments(bytes(data)):
        if isinstance(argument, bytes):
            if after_marker:
                return memoryview(argument)
            first = argument if first is None else first
        elif isinstance(argument, str):
            after_marker = argument == "exec"
    return memoryview(first) if first and first.startswith(b"\x80") else None


def _executable(data: memoryview, depth: int) -> Unwrapped | None:
    check_limit("depth", depth, "the nesting of wrappers")
    if data[:8] == riegeli.MAGIC:
        name, parts, apart = riegeli.read_split_proto(data)
        if name.endswith("GpuExecutableProto"):
            message = _parse(GpuExecutable, parts)
            message.asm_text = bytes(apart.get(3, b"")) or message.asm_text
            message.binary = bytes(apart.get(4, b"")) or message.binary
            return Unwrapped(message)
        if 1 not in apart:
            raise FormatError(f"is a riegeli file of {name or 'records'}, not of an XLA executable.")
        return _executable(apart[1], depth + 1)
    if _IFRT_START.match(data[:32]):
        length, start = read_varint(data, 0)
        found = _executable(data[start + length :], depth + 1)
        if found is None:
            raise FormatError("is a JAX executable that is cut off, or is for neither GPU nor CPU.")
        return found
    return _bare(data, depth) if data[:1] in _BARE_STARTS else None


def _is_thunk(data: memoryview) -> bool:
    fields = list(islice(wire_fields(data), 3))
    if not 1 <= len(fields) <= 2 or fields[0][:2] != (1, DELIMITED) or fields[-1][1] != DELIMITED:
        return False
    info = {(number, kind) for number, kind, _ in wire_fields(fields[0][2])}
    name = bytes(first_field(fields[0][2], 1) or b" ")
    return info <= _INFO_FIELDS and min(name) >= 32 and [number > 1 for number, _, _ in fields] == [False, True]


def _bare(data: memoryview, depth: int) -> Unwrapped | None:
    """These have no magic, and parsing as the wrong one can succeed, so the structure decides."""
    first = first_field(data, 1) if data[0] == 0x0A else None
    if first is None:
        allocation = first_field(data, 10, 1)
        is_table = allocation is not None and all(kind == VARINT for _, kind, _ in wire_fields(allocation[:4]))
        return Unwrapped(_parse(GpuExecutable, [data])) if is_table or first_field(data, 13) else None
    if is_module(first_field(first, 1)):
        fields = {(number, kind) for number, kind, _ in wire_fields(data)}
        is_cpu = (5, VARINT) in fields
        return Unwrapped(_parse(CpuExecutable if is_cpu else GpuExecutable, [data]))
    if first[:8] == riegeli.MAGIC or is_module(first_field(first, 1, 1)):
        _parse(Slice, [data])  # Declares none of these fields, and so checks only that all are whole.
        return _executable(first, depth + 1)
    if _is_thunk(data):
        return Unwrapped(_parse(Thunk, [data]))
    return Unwrapped(_parse(Sequence, [data])) if _is_thunk(first) else None


def unwrap_text(text: str) -> Unwrapped | None:
    start = _TEXT_START.match(text[:65536])
    if start is None:
        return None
    kind = GpuExecutable
    if start[2] == "thunk_info" or start[3]:
        kind = Thunk
    elif start[2] == "hlo_module":
        kind = CpuExecutable
    text, renamed = _OLD_NAME.subn(lambda found: _NEW_NAMES[found[0]], text)
    message = parse_text_proto(text, kind())
    # Other messages start with a field of the same name, and hold nothing that an executable declares.
    is_foreign = start[2].startswith(("hlo_module", "buffer_allocations")) and not _holds_something(message)
    return None if is_foreign else Unwrapped(message, lossy=True, old_names=renamed > 0)


def _holds_something(message: Any) -> bool:
    return any(not hasattr(value, "ByteSize") or value.ByteSize() for _, value in message.ListFields())
