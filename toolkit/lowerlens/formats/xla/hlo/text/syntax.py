"""The parts of one instruction's line: name, shape, opcode, operands and attributes.

Attributes become fields of the instruction's message. Those that nothing here reads are passed over.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from lowerlens.formats.xla.hlo.schema import COMBINED_AXIS, TYPE_CODES, InstructionProto, ShapeProto
from lowerlens.formats.xla.hlo.text.devices import DEVICE_ATTRIBUTES, device_piece
from lowerlens.wire.limits import check_limit

NAME = r"[A-Za-z_][\w.\-]*+"
STRING = r'"(?:[^"\\]++|\\.)*+"'
# How deeply the patterns follow brackets. A text with deeper ones is matched with those hidden.
_LEVELS = 6


def _balanced(opening: str, closing: str) -> str:
    """A pattern for brackets with others inside. No quantifier gives anything back, so it takes linear time."""
    plain = rf'[^"{opening}{closing}]++|{STRING}'
    pattern = rf"{opening}(?:{plain})*+{closing}"
    for _ in range(_LEVELS):
        pattern = rf"{opening}(?:{plain}|{pattern})*+{closing}"
    return pattern


_ROUND, _CURLY = _balanced(r"\(", r"\)"), _balanced(r"\{", r"\}")
_LINE = re.compile(
    rf"(ROOT\s++)?%?({NAME})\s*+=\s*+({_ROUND}|\w++\[[^\]]*+\](?:{_CURLY})?|\w++{_ROUND})\s*+([a-z][\w\-]*+)({_ROUND})"
)
_ATTRIBUTE = re.compile(rf'\s*+,\s*+([\w\-]++)=((?:[^,{{}}"\[(]++|{STRING}|{_CURLY}|\[[^\]]*+\]|{_ROUND})++)')
_BRACKET = re.compile(rf'{STRING}|".*+|[(){{}}]')
_ENCLOSED = re.compile(f"{STRING}|{_CURLY}|{_ROUND}")
_LITERAL = re.compile(rf"(?<=[\]}})] constant){_ROUND}")
_STRING_OR_COMMENT = re.compile(rf'({STRING}|".*+)|//.*+|/\*[^*]*+\*/')
# An instruction in the place of an operand, which only people write. `b(` starts the shape of a buffer.
_NESTED = re.compile(r"(?:^|[\s,])(?!b\()[a-z][\w\-]*+\(")
_COMMENT = re.compile(r"/\*[^*]*+\*/")
_MARKED_OPERAND = re.compile(rf"%({NAME}(?:#[0-9]{{1,9}})*+)")
_BARE_OPERAND = re.compile(rf"(?:^|[\s,])%?({NAME}(?:#[0-9]{{1,9}})*+)\s*+(?=,|$)")
_SHAPE_PART = re.compile(rf"[(),]|(\w++)(?:\[([^\]]*+)\]({_CURLY})?|{_ROUND})|(\S)")
_DIMENSIONS = re.compile(r"(?:\s*+(?:<=)?[0-9]{1,18}\s*+(?:,|$))*+")
_LAYOUT_PART = re.compile(r"\b([A-Z]++)((?:\([^()]*+\))++)")
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_NUMBER = re.compile(r"-?(?:[0-9]{1,18}(?:\.[0-9]{1,40})?(?:e[+-]?[0-9]{1,3})?|inf|nan)|true|false")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)", re.DOTALL)
_ESCAPED = {b"n": b"\n", b"t": b"\t", b"r": b"\r"}


class PrintedInstruction(NamedTuple):
    is_root: bool
    name: str
    shape: str
    opcode: str
    # What stands in the brackets after the opcode.
    arguments: str
    attributes: str


def _shallow(text: str) -> str:
    """The same text, but with underscores for the brackets that the patterns do not reach."""
    if text.count("(") + text.count("{") <= _LEVELS:
        return text
    depth = 0

    def hide(found: re.Match[str]) -> str:
        nonlocal depth
        if found[0] not in ("(", "{", ")", "}"):
            return found[0]
        level = depth = depth + (found[0] in "({")
        check_limit("depth", level, "the nesting of brackets")
        depth -= found[0] in ")}"
        return found[0] if level <= _LEVELS else "_"

    return _BRACKET.sub(hide, text)


def without_comments(line: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", line).rstrip() if "/" in line else line


def without_literal(line: str) -> str:
    """A constant's line as XLA prints it when it leaves the values out."""
    start = line.find(" constant(")
    literal = _LITERAL.match(line, start + len(" constant")) if start >= 0 else None
    return f"{line[: literal.start()]}({{...}}){line[literal.end() :]}" if literal else line


def attributes_of(text: str, at: int) -> dict[str, str] | None:
    """None unless they take the rest of the text."""
    found = _attributes(text, text, at)
    if found is None or "//" in text:
        text = without_comments(text[at:])
        found = _attributes(text, _shallow(text), 0)
    return found


def _attributes(text: str, shallow: str, at: int) -> dict[str, str] | None:
    found, end = {}, len(text)
    while at < end and (match := _ATTRIBUTE.match(shallow, at)):
        found[match[1]], at = text[match.start(2) : match.end()], match.end()
        # A value that is in no brackets or quotes has run into an instruction that was glued to this one.
        if " = " in match[2] and " = " in _ENCLOSED.sub("", match[2]):
            return None
    return None if text[at:].strip() else found


def split_line(text: str) -> PrintedInstruction | None:
    if match := _LINE.match(text):
        root, name, shape, opcode, arguments = match.groups()
    elif "=" in text and (match := _LINE.match(_shallow(text))):
        root, name, shape, opcode, arguments = (text[slice(*match.span(group))] for group in range(1, 6))
    else:
        return None
    if opcode != "constant" and arguments.find("(", 1) > 0 and _NESTED.search(arguments[1:]):
        return None
    return PrintedInstruction(bool(root), name, shape, opcode, arguments[1:-1], text[match.end() :])


def operand_names(arguments: str) -> list[str]:
    """Older releases print each operand's shape before it, and hand-written HLO has no `%`, or has it on some."""
    marked = _MARKED_OPERAND.findall(arguments)
    return marked if len(marked) > arguments.count(",") else _BARE_OPERAND.findall(_COMMENT.sub(" ", arguments))


def integers(text: str) -> list[int]:
    return list(map(int, _INTEGER.findall(text)))


def first_integer(text: str) -> int:
    match = _INTEGER.search(text)
    return int(match[0]) if match else 0


def read_literal(text: str) -> bytes:
    """An instruction's message that has only a constant's value, if that is one number."""
    return _number_literal(text) if _NUMBER.fullmatch(text) else b""


@lru_cache(maxsize=2**10)
def _number_literal(text: str) -> bytes:
    if text in ("true", "false"):
        literal: dict[str, list[float]] = {"preds": [text == "true"]}
    else:
        literal = {"s64s": [int(text)]} if _INTEGER.fullmatch(text) and text != "-0" else {"f64s": [float(text)]}
    piece: bytes = InstructionProto(literal=literal).SerializeToString()
    return piece


def unquoted(text: str) -> bytes:
    """A string with C's escapes. Anything that is not in quotes is left as it is."""
    if not text.startswith('"'):
        return text.encode()
    data = text.rstrip()[1:-1].encode()
    return _ESCAPE.sub(_unescaped, data) if b"\\" in data else data


def _unescaped(match: re.Match[bytes]) -> bytes:
    return bytes([int(match[1], 8)]) if len(match[1]) == 3 else _ESCAPED.get(match[1], match[1])


def parse_shape(text: str) -> Any:
    """A ShapeProto, or None. An element type that is not known, or a dimension without a bound, leaves it empty."""
    whole = ShapeProto()
    open_tuples = [whole]
    for part in _SHAPE_PART.finditer(_COMMENT.sub("", text)):
        if part[0] == "(":
            open_tuples.append(open_tuples[-1].tuple_shapes.add(element_type=TYPE_CODES["TUPLE"]))
        elif part[4] or (part[0] == ")" and len(open_tuples) == 1):
            return None
        elif part[0] == ")":
            open_tuples.pop()
        elif part[1]:
            array = open_tuples[-1].tuple_shapes.add()
            if part[2] is not None and part[1].upper() in TYPE_CODES and _DIMENSIONS.fullmatch(part[2]):
                array.element_type = TYPE_CODES[part[1].upper()]
                array.dimensions.extend(integers(part[2]))
                _set_layout(array.layout, part[3] or "")
        check_limit("depth", len(open_tuples) - 1, "the nesting of a shape's tuples")
    return whole.tuple_shapes[0] if len(whole.tuple_shapes) == len(open_tuples) == 1 else None


def _set_layout(layout: Any, text: str) -> None:
    """As in `{1,0:T(8,128)(2,1)L(1024)E(4)S(1)}`. A physical shape, `P(...)`, has a layout of its own."""
    order, _, rest = text.partition("P(")[0].partition(":")
    layout.minor_to_major.extend(integers(order))
    for letters, groups in _LAYOUT_PART.findall(rest):
        if letters == "T":
            for tile in groups[:-1].split(")"):
                steps = (COMBINED_AXIS if "*" in step else first_integer(step) for step in tile.split(","))
                layout.tiles.add(dimensions=steps)
        elif letters == "E":
            layout.element_size_in_bits = first_integer(groups)
        elif letters == "L":
            layout.tail_padding_alignment_in_elements = first_integer(groups)


# In the order in which a proto lists the computations.
_CALLING = (
    "calls",
    "to_apply",
    "body",
    "condition",
    "true_computation",
    "false_computation",
    "branch_computations",
    "select",
    "scatter",
    "called_computations",
)
_CALLING_KEYS = frozenset(_CALLING)
_USUAL_METADATA = re.compile(
    rf'\{{op_name="([^"\\]*+)"(?: scheduling_name={STRING})?(?: stack_frame_id=(\d{{1,9}}))?\}}'
)
_CALLED = re.compile(NAME)
_METADATA = re.compile(
    rf"\b(?:(op_name|source_file)=({STRING})|(source_line|stack_frame_id)=([0-9]{{1,9}})\b)|{STRING}"
)
_NUMBERS = {
    "index": "tuple_index",
    "feature_group_count": "feature_group_count",
    "batch_group_count": "batch_group_count",
}
_WINDOW_FIELDS = {
    "stride": "stride",
    "pad": "padding_low",
    "lhs_dilate": "base_dilation",
    "rhs_dilate": "window_dilation",
}
_LABELS = re.compile(r"([bf0-9?]+)_([io0-9?]+)->([bf0-9?]+)")


class Attributes(NamedTuple):
    # An instruction's message that has only these.
    piece: bytes
    called: Sequence[str]


def read_attributes(text: str) -> Attributes | None:
    """Of what follows an instruction's operands. None unless all of that is attributes."""
    if (attributes := attributes_of(text, 0)) is None:
        return None
    stored = InstructionProto()
    called: list[str] = []
    _set_attributes(stored, attributes)
    if not _CALLING_KEYS.isdisjoint(attributes):
        called = [name for key in _CALLING if key in attributes for name in _CALLED.findall(attributes[key])]
    return Attributes(stored.SerializeToString(), called)


def _set_attributes(stored: Any, attributes: dict[str, str]) -> None:
    for key, value in attributes.items():
        if key == "metadata":
            _set_metadata(stored.metadata, value)
        elif key in ("backend_config", "custom_call_target"):
            setattr(stored, key, unquoted(value))
        elif key in DEVICE_ATTRIBUTES:
            stored.MergeFromString(device_piece(key, _with_device_ids(value, attributes)))
        elif key in ("dimensions", "slice"):
            stored.MergeFromString(_axes_piece(key, value))
        elif key == "kind":
            stored.fusion_kind = value.encode()
        elif key in _NUMBERS:
            setattr(stored, _NUMBERS[key], first_integer(value))
        elif key == "lhs_contracting_dims":
            stored.dot_dimension_numbers.lhs_contracting_dimensions.extend(integers(value))
        elif key == "lhs_ragged_dims":
            axes = stored.ragged_dot_dimension_numbers
            axes.lhs_ragged_dimensions.extend(integers(value))
            contracted = integers(attributes.get("lhs_contracting_dims", ""))
            axes.dot_dimension_numbers.lhs_contracting_dimensions.extend(contracted)
        elif key == "direction":
            stored.comparison_direction = value.strip().encode()
        elif key == "window":
            _set_window(stored.window, value)
        elif key == "dim_labels" and (labels := _LABELS.match(value)):
            _set_axes(stored.convolution_dimension_numbers, *labels.groups())


def _with_device_ids(value: str, attributes: dict[str, str]) -> str:
    """A mesh has a comma before the order of its devices, so outside braces that looks like another attribute."""
    is_cut = value.startswith("mesh[") and "device_ids" in attributes
    return f"{value}, device_ids={attributes['device_ids']}" if is_cut else value


@lru_cache(maxsize=2**10)
def _axes_piece(key: str, value: str) -> bytes:
    """As in `dimensions={0,2}` and `slice={[0:4], [8:16:2]}`."""
    stored = InstructionProto(dimensions=integers(value) if key == "dimensions" else ())
    for bounds in value.split("[")[1:]:
        stored.slice_dimensions.add(start=first_integer(bounds))
    piece: bytes = stored.SerializeToString()
    return piece


def _set_metadata(metadata: Any, text: str) -> None:
    if usual := _USUAL_METADATA.fullmatch(text):
        metadata.op_name, metadata.stack_frame_id = usual[1].encode(), int(usual[2] or 0)
        return
    for string_key, string, number_key, number in _METADATA.findall(text):
        if string_key:
            setattr(metadata, string_key, unquoted(string))
        elif number_key:
            setattr(metadata, number_key, int(number))


def _set_window(window: Any, text: str) -> None:
    """As in `{size=3x3 stride=2x2 pad=0_1x0_1}`."""
    parts = {key: value.split("x") for key, _, value in (each.partition("=") for each in text.strip("{} ").split())}
    axes = [window.dimensions.add() for _ in parts.get("size", ())]
    for key, name in _WINDOW_FIELDS.items():
        for axis, value in zip(axes, parts.get(key, ()), strict=False):
            setattr(axis, name, first_integer(value))


def _spatial(labels: str) -> list[int]:
    return [labels.index(digit) for digit in sorted(filter(str.isdigit, labels))]


def _set_axes(axes: Any, data: str, kernel: str, output: str) -> None:
    """As in `b01f_01io->b01f`."""
    axes.input_batch_dimension, axes.input_feature_dimension = data.find("b"), data.find("f")
    axes.output_feature_dimension = output.find("f")
    axes.input_spatial_dimensions.extend(_spatial(data))
    axes.kernel_spatial_dimensions.extend(_spatial(kernel))
    axes.output_spatial_dimensions.extend(_spatial(output))
