"""Read a module's text, whole or as it was pasted, into its message. It follows XLA's printer from jax 0.4 to 0.12.

The instructions that the printer leaves out are put back. Setting a message's fields one by one takes most of a load,
so each instruction is put together as bytes. Protobuf reads pieces that follow each other as one message.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

from google.protobuf.message import DecodeError, EncodeError

from lowerlens.base.errors import FormatError, parser_failures
from lowerlens.base.findings import CUT_OFF, Finding, finding
from lowerlens.base.units import clipped, counted, listed
from lowerlens.formats.xla.hlo.schema import DEVICES_ATTRIBUTE, MESHES_ATTRIBUTE, HloProto, InstructionProto
from lowerlens.formats.xla.hlo.text.lines import (
    HEADER,
    INSTRUCTION,
    Statements,
    hlo_lines,
    is_foreign,
    opens_computation,
)
from lowerlens.formats.xla.hlo.text.syntax import (
    STRING,
    Attributes,
    PrintedInstruction,
    attributes_of,
    first_integer,
    integers,
    operand_names,
    parse_shape,
    read_attributes,
    read_literal,
    split_line,
    unquoted,
    without_comments,
)
from lowerlens.wire.logs import clean_log
from lowerlens.wire.protos import DELIMITED, VARINT, parse_text_proto, tag_of, write_varint

# Any other `OP-start` is short for an `async-start` whose computation holds that op.
_OWN_OPCODES = re.compile(r"(async|all-reduce|all-gather|collective-permute|copy|send|recv)-\w+")
_ASYNCHRONOUS = ("-start", "-update", "-done")
_NAME_TAG, _INSTRUCTION_TAG = (write_varint(tag_of(number, DELIMITED)) for number in (1, 2))
_ID, _OPERAND, _CALLED = (write_varint(tag_of(number, VARINT)) for number in (35, 36, 38))


@dataclass(slots=True)
class _Defined:
    identity: int
    # The piece that makes it an operand.
    as_operand: bytes
    shape: Any


@dataclass(slots=True)
class _Computation:
    name: str
    identity: int
    instructions: bytearray = field(default_factory=bytearray)
    identities: list[int] = field(default_factory=list)
    defined: dict[str, _Defined] = field(default_factory=dict)
    root: int | None = None


class Builder:
    def __init__(self) -> None:
        self.proto = HloProto()
        self.module = self.proto.hlo_module
        # Each with the number of the first line that uses it.
        self.undefined: dict[str, int] = {}
        self.count = 0
        self._computations: dict[str, _Computation] = {}
        self._open: _Computation | None = None
        self._identities: dict[str, int] = {}
        self._called: dict[str, int] = {}
        # Shapes, opcodes and attributes come again and again.
        self._shapes: dict[str, Any] = {}
        self._pieces: dict[tuple[str, str], bytes] = {}
        self._attributes: dict[str, Attributes | None] = {}

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def open(self, name: str, is_entry: bool) -> _Computation:
        self.close()
        self._open = self._new_computation(name)
        if is_entry:
            self.module.entry_computation_id = self._open.identity
        return self._open

    def close(self) -> None:
        if self._open:
            # No later line can name them, and the next computation reuses their memory.
            self._open.defined.clear()
        self._open = None

    def _identity(self, computation: str) -> int:
        return self._identities.setdefault(computation, len(self._identities) + 1)

    def _new_computation(self, name: str) -> _Computation:
        """Excerpts can give one name twice. Calls then go to the first."""
        key = f"{name} {len(self._identities)}" if name in self._computations else name
        return self._computations.setdefault(key, _Computation(name, self._identity(key)))

    def _new(self, body: _Computation, name: str, shape: Any, operands: Sequence[_Defined], piece: bytes) -> _Defined:
        self.count += 1
        identity, encoded = write_varint(self.count), name.encode()
        whole = b"".join((_NAME_TAG, write_varint(len(encoded)), encoded, _ID, identity, piece))
        if operands:
            whole += b"".join([each.as_operand for each in operands])
        body.instructions += _INSTRUCTION_TAG + write_varint(len(whole)) + whole
        body.identities.append(self.count)
        body.defined[name] = defined = _Defined(self.count, _OPERAND + identity, shape)
        return defined

    def add(self, line: PrintedInstruction, number: int) -> bool:
        """Whether the line could be read."""
        is_root, name, shape_text, opcode, arguments, rest = line
        if shape_text not in self._shapes:
            self._shapes[shape_text] = parse_shape(shape_text)
        if rest not in self._attributes:
            self._attributes[rest] = read_attributes(rest)
        shape, attributes = self._shapes[shape_text], self._attributes[rest]
        if shape is None or attributes is None:
            return False
        body = self._open or self.open("(fragment)", False)
        operands: list[_Defined] = []
        for each in () if opcode in ("parameter", "constant") else operand_names(arguments):
            if operand := body.defined.get(each) or self._member(body, each, number):
                operands.append(operand)
        piece = attributes.piece + read_literal(arguments) if opcode == "constant" else attributes.piece
        for callee in attributes.called:
            self._called.setdefault(callee, number)
            piece += _CALLED + write_varint(self._identity(callee))
        if opcode.endswith(_ASYNCHRONOUS) and not _OWN_OPCODES.fullmatch(opcode):
            inner, _, phase = opcode.rpartition("-")
            opcode = f"async-{phase}"
            piece = attributes.piece + (self._unwrap(name, inner, shape, operands, piece) if phase == "start" else b"")
        key = (f"parameter {arguments}" if opcode == "parameter" else opcode, shape_text)
        if key not in self._pieces:
            position = first_integer(arguments) if opcode == "parameter" else None
            self._pieces[key] = _piece(opcode, shape, parameter_number=position)
        defined = self._new(body, name, shape, operands, self._pieces[key] + piece)
        if is_root:
            body.root = defined.identity
        return True

    def _member(self, body: _Computation, name: str, number: int) -> _Defined | None:
        """From jax 0.12 on, `%pair#1` stands for a `get-tuple-element` that has no line."""
        whole, *members = name.split("#")
        if (found := body.defined.get(whole)) is None:
            self.undefined.setdefault(whole, number)
            return None
        for at in map(int, members):
            whole, shape = f"{whole}#{at}", _member_shape(found.shape, at)
            if whole not in body.defined:
                self._new(body, whole, shape, [found], _piece("get-tuple-element", shape, tuple_index=at))
            found = body.defined[whole]
        return found

    def _unwrap(self, start: str, opcode: str, shape: Any, operands: list[_Defined], piece: bytes) -> bytes:
        """Gives the piece that calls the computation. The text has no names for it, so it is named after the start."""
        body, result = self._new_computation(f"{start}.computation"), _member_shape(shape, 1)
        self._called.setdefault(body.name, 0)
        given = [
            self._new(
                body, f"{start}.parameter{at}", each.shape, (), _piece("parameter", each.shape, parameter_number=at)
            )
            for at, each in enumerate(operands)
        ]
        self._new(body, f"{start}.root", result, given, _piece(opcode, result) + piece)
        return _CALLED + write_varint(body.identity)

    def finish(self, is_scheduled: bool) -> None:
        """Without an `ENTRY`, the last computation that nothing calls stands for it."""
        module, bodies = self.module, self._computations
        for body in bodies.values():
            root = body.root or max(body.identities, default=0)
            stored = module.computations.add(name=body.name.encode(), id=body.identity, root_id=root)
            stored.MergeFromString(bytes(body.instructions))
            body.instructions.clear()
            if is_scheduled:
                module.schedule.sequences.add(key=body.identity).value.instruction_ids.extend(body.identities)
        self.undefined |= {name: number for name, number in self._called.items() if name not in bodies}
        if not module.entry_computation_id:
            uncalled = [body for name, body in bodies.items() if name not in self._called]
            module.entry_computation_id = (uncalled or list(bodies.values()))[-1].identity


def _piece(opcode: str, shape: Any, **numbers: int | None) -> bytes:
    piece: bytes = InstructionProto(opcode=opcode.encode(), shape=shape, **numbers).SerializeToString()
    return piece


def _member_shape(shape: Any, at: int) -> Any:
    return shape.tuple_shapes[at] if shape is not None and at < len(shape.tuple_shapes) else None


_ROW = re.compile(rf"[0-9]{{1,9}} (?:({STRING})|\{{([^}}]*+)\}})")
_ROW_FIELD = re.compile(r"\b(file_name_id|function_name_id|line|file_location_id|parent_frame_id)=([0-9]{1,9})\b")
_TABLES = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")
_ALIAS = re.compile(r"\{([0-9, ]*)\}: \(([0-9]{1,9}),")


class _Reader:
    def __init__(self, text: str) -> None:
        self.lines, self.numbers, self.next_module = hlo_lines(text)
        # Each line has one after it.
        self.lines.append("")
        self.builder, self.statements = Builder(), Statements(self.lines)
        self.header: dict[str, str] | None = None
        # Positions in `lines`.
        self.unreadable: list[int] = []
        self.unclosed = 0
        self._table: str | None = None
        self._has_computation = False

    def read(self) -> None:
        at, lines, numbers = 0, self.lines, self.numbers
        while at < len(numbers):
            # A fifth of the lines end a computation or are blank, and need none of the patterns.
            if not (line := lines[at]):
                at += 1
            elif line == "}":
                self.builder.close()
                at += 1
            elif lines[at + 1][:1] != "," and (parts := split_line(line)) and self.builder.add(parts, numbers[at]):
                # The line is not needed again, so its memory goes to what is made from the next ones.
                lines[at] = ""
                at += 1
            else:
                at = self._read_other(at)

    def _read_other(self, at: int) -> int:
        """Anything but an instruction on one line. Like the methods below, it gives the position to go on from."""
        line = without_comments(self.lines[at]).lstrip()
        if not line or line.startswith("```"):
            return at + 1
        if line.startswith("/*"):
            return self._skip_comment(at)
        if INSTRUCTION.match(line) or split_line(line):
            return self._read_wrapped(at)
        if "HloModule" in line and HEADER.search(line):
            return self._read_header(at)
        if opening := opens_computation(line, self.lines[at + 1]):
            return self._open(opening, at)
        if line.startswith("}"):
            self.builder.close()
        elif self.builder.is_open:
            self.unreadable += [] if is_foreign(line) else [at]
        elif line in _TABLES:
            self._table = line
        elif self._table and (row := _ROW.match(line)):
            self._read_row(row)
        return at + 1

    def _skip_comment(self, first: int) -> int:
        end = next((at for at in range(first, len(self.lines)) if "*/" in self.lines[at]), None)
        self.unreadable += [first] if end is None else []
        return len(self.lines) if end is None else end + 1

    def _open(self, opening: re.Match[str], at: int) -> int:
        self.unclosed += self.builder.is_open
        self.builder.open(opening[2], bool(opening[1]))
        self._has_computation, line = True, opening.string
        while not line.endswith("{") and " = " not in line and self._continues_signature(self.lines[at + 1]):
            at += 1
            line = without_comments(self.lines[at])
        if body := re.search(r"\{\s++(\S.* = .*)", line) if " = " in line else None:
            self.lines[at] = body[1]
            return self._read_wrapped(at)
        return at + 1

    @staticmethod
    def _continues_signature(line: str) -> bool:
        return bool(line) and line != "}" and not INSTRUCTION.match(line) and not split_line(line)

    def _read_wrapped(self, at: int) -> int:
        """An instruction that goes on over more lines, or has its computation's closing brace after it."""
        taken, end = self.statements.gather(at)
        for text in (blank.join(taken).lstrip() for blank in (" ", "")):
            for closing in ("", "}"):
                if (parts := split_line(text.removesuffix(closing))) and self.builder.add(parts, self.numbers[at]):
                    if closing:
                        self.builder.close()
                    return end
        # Outside a module, `x = f(y)` is some other program's.
        if self.builder.is_open or self.header is not None or "[" in taken[0]:
            self.unreadable += range(at, end)
        return end

    def _read_header(self, at: int) -> int:
        if self.builder.count and (self.header is not None or self._has_computation):
            self.next_module = self.numbers[at]
            return len(self.lines)
        # A log can quote instructions, as in an error, before it prints their module.
        self.builder, self.unreadable = Builder(), []
        self.lines[at] = self.lines[at][self.lines[at].index("HloModule") :]
        is_open = self.lines[at + 1].startswith(",") or attributes_of(*_after_name(self.lines[at])) is None
        taken, end = self.statements.gather(at) if is_open else ([self.lines[at]], at + 1)
        text, start = _after_name(" ".join(taken))
        module = self.builder.module
        module.name, self.header = text[len("HloModule") : start].strip(" \t:").encode(), attributes_of(text, start)
        if self.header is None:
            self.header = {"is_scheduled": str("is_scheduled=true" in text).lower()}
            self.unreadable.append(at)
            # A header that was cut short has taken lines that are not its own.
            end = at + 1
        for output, parameter in _ALIAS.findall(self.header.get("input_output_alias", "")):
            module.input_output_alias.entries.add(output_shape_index=integers(output), parameter_number=int(parameter))
        for parameter in re.findall(r"\(([0-9]{1,9}),", self.header.get("buffer_donor", "")):
            module.buffer_donor.entries.add(parameter_number=int(parameter))
        _keep_devices(module.frontend_attributes.map, self.header)
        return end

    def _read_row(self, row: re.Match[str]) -> None:
        """A row that is missing would shift all the ids after it, so its table ends there."""
        index, fields = self.builder.module.stack_frame_index, dict(_ROW_FIELD.findall(row[2] or ""))
        tables = (index.file_names, index.function_names, index.file_locations, index.stack_frames)
        table = tables[_TABLES.index(self._table or "")]
        if int(row[0].partition(" ")[0]) != len(table) + 1:
            return
        if self._table in _TABLES[:2]:
            table.append(unquoted(row[1] or ""))
            return
        added = table.add()
        for key, value in fields.items():
            if key in added.DESCRIPTOR.fields_by_name:
                setattr(added, key, int(value))


def _keep_devices(attributes: Any, header: dict[str, str]) -> None:
    """A count of 1 is not printed, and neither is any before the module is compiled."""
    counts = [first_integer(header[key]) for key in ("num_partitions", "replica_count") if key in header]
    if counts:
        attributes.add(key=DEVICES_ATTRIBUTE, value=str(prod(counts)).encode())
    if meshes := header.get("frontend_attributes", "").partition(MESHES_ATTRIBUTE.decode())[2]:
        attributes.add(key=MESHES_ATTRIBUTE, value=meshes.encode())


def _after_name(header: str) -> tuple[str, int]:
    """Old releases print a colon after the name."""
    name = re.match(r"HloModule\s*+[\w.\-]*+:?", header)
    return header, name.end() if name else 0


def _mend_parents(frames: Any) -> None:
    """Some releases print each parent one too high. The first frame has none, so it shows whether this one does."""
    if frames and frames[0].parent_frame_id == 1:
        for frame in frames:
            frame.parent_frame_id -= 1


def _findings(reader: _Reader, has_entry: bool) -> Iterator[Finding]:
    builder = reader.builder
    if reader.header is not None and (builder.is_open or not has_entry):
        what = "inside a computation" if builder.is_open else "before its ENTRY computation"
        yield finding(CUT_OFF, f"The text ends {what}, so it is cut off or is an excerpt.", severity="warning")
    elif not has_entry:
        yield finding("fragment", "This is a part of a module. Its last computation stands for the whole.")
    if lines := [reader.numbers[at] for at in reader.unreadable]:
        first = clipped(reader.lines[reader.unreadable[0]], 80)
        message = (
            f"{counted(len(lines), 'line')} cannot be read, and whatever they held is left out. The first: {first}"
        )
        yield finding("unreadable_line", message, f"line {listed(lines)}", severity="warning")
    if reader.unclosed:
        yield finding("lines_left_out", f"The end of {counted(reader.unclosed, 'computation')} is missing.")
    if names := builder.undefined:
        message = f"The text uses {counted(len(names), 'name')} that it does not define: {listed(names)}."
        yield finding("undefined_name", message, f"line {min(names.values())}")
    if reader.next_module:
        message = "The text goes on with another module, which is left out. Load each on its own."
        yield finding("several_modules", message, f"line {reader.next_module}")


def read_text(text: str) -> tuple[Any, list[Finding]]:
    """An HloProto, without a buffer assignment."""
    problem = "is HLO whose tuples nest more deeply than protobuf can read"
    with parser_failures(problem, DecodeError, EncodeError, advice=""):
        return _read(_Reader(text))


def _read(reader: _Reader) -> tuple[Any, list[Finding]]:
    reader.read()
    builder = reader.builder
    if not builder.count:
        raise FormatError(
            "is HLO text that is cut off or damaged: it has no instruction that can be read. Copy it again."
        )
    has_entry = bool(builder.module.entry_computation_id)
    builder.finish((reader.header or {}).get("is_scheduled", "").strip() == "true")
    _mend_parents(builder.module.stack_frame_index.stack_frames)
    return builder.proto, list(_findings(reader, has_entry))


def read_text_proto(text: str, is_bare: bool) -> Any:
    """An HloProto, from protobuf's text form of one or of a bare module."""
    proto = HloProto()
    parse_text_proto(clean_log(text), proto.hlo_module if is_bare else proto)
    if not any(computation.instructions for computation in proto.hlo_module.computations):
        raise FormatError("is an HLO module as a text proto, without any instruction. It may be cut off.")
    return proto
