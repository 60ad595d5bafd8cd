"""Protobuf messages declared in Python, and a look at bytes whose type is not known yet.

The classes live in a private pool. Generated code would fail on other versions of the protobuf runtime,
and would clash with the copy of XLA's messages that JAX loads into the same kernel.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from lowerlens.base.errors import FormatError, parser_failures
from lowerlens.wire.limits import check_limit

VARINT, DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_OCTETS = [bytes([each]) for each in range(256)]
_Descriptor = descriptor_pb2.FieldDescriptorProto


@dataclass(frozen=True)
class Enum:
    values: Mapping[str, int]


@dataclass(frozen=True, eq=False)
class Field:
    """`of` is a scalar type's name, an Enum or a Message. `role` is for the declarer's own use."""

    number: int
    of: "str | Enum | Message"
    repeated: bool = False
    role: Any = None
    one_of: str | None = None


class Message:
    """Only the fields that are read need declaring; protobuf carries the others along untouched."""

    def __init__(self, **fields: Field) -> None:
        self.fields = fields


def build_classes(*roots: Message) -> list[Any]:
    # proto2 reports whether each field was present, and reads the same wire format as proto3.
    file = descriptor_pb2.FileDescriptorProto(name="lowerlens.proto", package="lowerlens", syntax="proto2")
    names: dict[int, str] = {}

    def declare(kind: Enum | Message) -> str:
        if id(kind) in names:
            return names[id(kind)]
        name = f"T{len(names)}"
        names[id(kind)] = f".lowerlens.{name}"
        if isinstance(kind, Enum):
            values = [
                descriptor_pb2.EnumValueDescriptorProto(name=key, number=code) for key, code in kind.values.items()
            ]
            # Inside a message of its own, so that two enums can have a value of one name.
            file.message_type.add(name=name).enum_type.add(name="Values", value=values)
            names[id(kind)] += ".Values"
            return names[id(kind)]
        message = file.message_type.add(name=name)
        groups = list(dict.fromkeys(field.one_of for field in kind.fields.values() if field.one_of))
        for group in groups:
            message.oneof_decl.add(name=group)
        for key, field in kind.fields.items():
            label = _Descriptor.LABEL_REPEATED if field.repeated else _Descriptor.LABEL_OPTIONAL
            declared = message.field.add(name=key, number=field.number, label=label)
            if isinstance(field.of, str):
                declared.type = getattr(_Descriptor, f"TYPE_{field.of.upper()}")
                if field.repeated and field.of != "bytes":
                    declared.options.packed = True
            else:
                declared.type = _Descriptor.TYPE_ENUM if isinstance(field.of, Enum) else _Descriptor.TYPE_MESSAGE
                declared.type_name = declare(field.of)
            if field.one_of:
                declared.oneof_index = groups.index(field.one_of)
        return names[id(kind)]

    full_names = [declare(root)[1:] for root in roots]
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in full_names]


def parse_text_proto(text: str, message: Any) -> Any:
    """Fill the message from protobuf's text form. Fields that it does not declare are left out."""
    try:
        with parser_failures("is a text proto that is cut off or damaged", text_format.ParseError, StopIteration):
            return text_format.Parse(text, message, allow_unknown_field=True)
    except RecursionError as error:
        levels = accumulate(1 if mark in "{<" else -1 for mark in re.findall("[{<>}]", text))
        check_limit("depth", max(levels), "the nesting of messages")
        raise FormatError("is a text proto that nests more deeply than protobuf can read.") from error


def tag_of(number: int, kind: int) -> int:
    return number << 3 | kind


def write_varint(number: int) -> bytes:
    if number < 0x80:
        return _OCTETS[number]
    rest = number >> 7
    return _OCTETS[number & 0x7F | 0x80] + (_OCTETS[rest] if rest < 0x80 else write_varint(rest))


def read_varint(data: memoryview, at: int) -> tuple[int, int]:
    """The number, and the position after it."""
    value = 0
    for length, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * length
        if byte < 0x80:
            return value, at + length + 1
    raise FormatError(f"is cut off or damaged: the number at byte {at:,} of a proto has no end. Copy it again.")


def wire_fields(data: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """Number, wire type and content of each field. The last content is short if `data` is cut off."""
    at = 0
    while at < len(data):
        try:
            tag, start = read_varint(data, at)
            if tag & 7 == DELIMITED:
                length, start = read_varint(data, start)
                at = start + length
            else:
                at = read_varint(data, start)[1] if tag & 7 == VARINT else start + _FIXED_BYTES[tag & 7]
        except (FormatError, KeyError):
            return
        yield tag >> 3, tag & 7, data[start:at]


def first_field(data: memoryview, *path: int) -> memoryview | None:
    """The content of the first length-delimited field along a path of field numbers."""
    for wanted in path:
        found = next(
            (content for number, kind, content in wire_fields(data) if (number, kind) == (wanted, DELIMITED)), None
        )
        if found is None:
            return None
        data = found
    return data
