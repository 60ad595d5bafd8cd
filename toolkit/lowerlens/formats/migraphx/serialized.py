""".mxr and JSON: one tree in two encodings, file versions 5 to 8.

In memory the tree has msgpack's key order, `bytes` for binary data and `{}` for no attributes.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any

from msgspec import DecodeError, Struct, msgpack

from lowerlens.base.errors import FormatError, parser_failures
from lowerlens.formats.migraphx.ir import (
    MAIN,
    RETURN,
    Dialect,
    IrInstruction,
    IrShape,
    Listing,
    parse_shape,
    print_order,
    with_maxima,
)
from lowerlens.formats.migraphx.printed_forms import StoredShape, attribute_text, checked, formula_maxima, shape_text
from lowerlens.wire.limits import check_limit

# JSON sorts its keys, and text shows attributes in the order that they are declared. This one order agrees
# with every declaration that it lists; keys that it lacks follow alphabetically.
_KEY_ORDER = """
version migraphx_version target context targets contexts modules events streams
code_object symbol_name global local expected_inputs output output_arg
type name nodes sub_shapes lens strides dynamic_dimensions dyn_strides range min max optimals sym value coeff factors
expr exp
shape normalized data literal operator inputs module_inputs debug_symbols buf_type id offset
op additional_args ignore_modules output_shape solution_object algo solution_id
alpha beta compute_fp32 trans_batch solution_idx k axis largest out_lens out_dyn_dims axes starts ends steps
mode padding stride dilation group padding_mode lengths dilations ceil_mode lp_order dyn_global
max_iterations scan_output_directions
"""
_RANKS = {key: rank for rank, key in enumerate(_KEY_ORDER.split())}
# Neither encoding tells an empty blob from an empty list, and msgpack writes a whole float as an integer.
_BINARY_KEYS = ("data", "solution_object")
_FLOAT_KEYS = ("alpha", "beta")
_CHUNK_BYTES = 2**32 - 2
_NESTED = frozenset((dict, list))


class _StoredNode(Struct):
    output: str
    name: str
    shape: dict[str, Any]
    inputs: list[str]
    operator: dict[str, Any] | None = None
    literal: Any = None
    module_inputs: tuple[str, ...] = ()
    debug_symbols: tuple[str, ...] = ()


class _Module(Struct):
    nodes: list[_StoredNode]


class _StoredFile(Struct):
    version: int
    modules: dict[str, _Module]
    # Files of version 5 do not say.
    migraphx_version: str = "2.6"


def is_program(tree: object) -> bool:
    return isinstance(tree, dict) and isinstance(tree.get("modules"), dict) and "version" in tree


def unpack(data: bytes) -> Any:
    problem, failures = (
        "is an .mxr file that is cut off or damaged",
        (DecodeError, ValueError, TypeError, RecursionError),
    )
    with parser_failures(problem, *failures, advice="Copy or save it again."):
        return msgpack.decode(data)


def _from_json(value: dict[str, Any] | list[Any], key: str = "", depth: int = 1) -> Any:
    check_limit("depth", depth, "the nesting of values")
    if isinstance(value, list):
        if not value and key in _BINARY_KEYS:
            return b""
        if _NESTED.isdisjoint(map(type, value)):
            return value
        return [_from_json(item, "", depth + 1) if type(item) in _NESTED else item for item in value]
    if value.keys() == {"bytes"}:
        numbers = checked(value["bytes"], list[int])
        with parser_failures("is a MIGraphX program with damaged binary data", ValueError):
            return bytes(numbers)
    items = sorted(value.items(), key=lambda item: (_RANKS.get(item[0], len(_RANKS)), item[0]))
    return {name: _from_json(item, name, depth + 1) if type(item) in _NESTED else item for name, item in items}


def _from_msgpack(value: Any, key: str = "", depth: int = 1) -> Any:
    if isinstance(value, dict):
        check_limit("depth", depth, "the nesting of values")
        if not {str}.issuperset(map(type, value)):
            raise _damage("a key is not a string")
        return {
            name: _from_msgpack(item, name, depth + 1) if type(item) in _NESTED or name in _FLOAT_KEYS else item
            for name, item in value.items()
        }
    if not isinstance(value, list):
        return float(value) if key in _FLOAT_KEYS and isinstance(value, int) else value
    if not value:
        if key == "operator":
            return {}
        return b"" if key in _BINARY_KEYS else value
    if isinstance(value[0], bytes):
        return b"".join(checked(value, list[bytes]))
    if _NESTED.isdisjoint(map(type, value)):
        return value
    check_limit("depth", depth, "the nesting of values")
    return [_from_msgpack(item, "", depth + 1) for item in value]


def _to_json(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _to_json(item, name) for name, item in value.items()}
    if isinstance(value, bytes):
        return {"bytes": list(value)} if value or key == "data" else []
    nested = isinstance(value, list) and value and isinstance(value[0], dict | list)
    return list(map(_to_json, value)) if nested else value


def _to_msgpack(value: Any, chunked: bool) -> Any:
    if isinstance(value, dict):
        return {key: _to_msgpack(item, chunked) for key, item in value.items()} if value else []
    if isinstance(value, bytes) and chunked:
        return [value[start : start + _CHUNK_BYTES] for start in range(0, len(value), _CHUNK_BYTES)]
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    nested = isinstance(value, list) and value and isinstance(value[0], dict | list | float)
    return [_to_msgpack(item, chunked) for item in value] if nested else value


def decode(document: dict[str, Any], form: str) -> tuple[Listing, dict[str, Any]]:
    """The program, and the rest of the file."""
    tree = _from_json(document) if form == "json" else _from_msgpack(document)
    file = checked(tree, _StoredFile)
    if MAIN not in file.modules:
        raise _damage("it has no main module")
    # JSON sorts the modules too, so they are put back in print order, parents first.
    skeleton = {
        name: tuple(IrInstruction(0, "", modules=node.module_inputs) for node in module.nodes if node.module_inputs)
        for name, module in file.modules.items()
    }
    identities, known, shapes = count(), dict[str, int](), dict[str, IrShape]()
    names, modules = {}, {}
    for module in dict.fromkeys(print_order(skeleton)):
        body = []
        for node, stored in zip(file.modules[module].nodes, tree["modules"][module]["nodes"], strict=True):
            try:
                each = _instruction(next(identities), node, stored, known, shapes)
            except FormatError as error:
                error.args = (f"{error.args[0]} The fault is in node {node.output!r} of module {module!r}.",)
                raise
            known[node.output], names[each.identity] = each.identity, _encodable(node.output)
            body.append(each)
        modules[_encodable(module)] = tuple(body)
    return Listing(modules, names, _dialect(file.migraphx_version)), tree | {"modules": None}


def _damage(problem: str) -> FormatError:
    return FormatError(f"is a MIGraphX program that is damaged ({problem}).")


def _dialect(library_version: str) -> Dialect:
    numbers = re.match(r"([0-9]{1,3})\.([0-9]{1,3})", library_version)
    if numbers is None:
        raise _damage(f"its migraphx_version is {library_version!r}")
    version = int(numbers[1]), int(numbers[2])
    return Dialect(prefixes_main=version < (2, 7), target_on_every_line=(2, 7) <= version < (2, 10))


def _encodable(name: str) -> str:
    """JSON can spell half of a surrogate pair, which no frame can hold."""
    return name if name.isascii() else name.encode("utf-8", "backslashreplace").decode()


def _shape(stored: dict[str, Any]) -> IrShape:
    declared = checked(stored, StoredShape)
    text = _encodable(shape_text(declared))
    parsed = parse_shape(text)
    if parsed is None or parsed[1]:
        raise _damage(f"the shape {text} is not valid")
    shape = parsed[0]
    if shape.dims is None and (maxima := formula_maxima(declared)):
        shape = with_maxima(shape, maxima)
    return replace(shape, stored=stored)


def _instruction(
    identity: int, node: _StoredNode, stored: Mapping[str, Any], known: Mapping[str, int], shapes: dict[str, IrShape]
) -> IrInstruction:
    """`shapes` remembers those that have been read, since a program has few distinct ones."""
    shape = None
    if node.name != RETURN:
        key = repr(node.shape)
        shape = shapes.get(key) or shapes.setdefault(key, _shape(node.shape))
    if unknown := [name for name in node.inputs if name not in known]:
        raise _damage(f"no earlier node is called {unknown[0]!r}")
    attributes = node.operator or {}
    if shape and attributes.get("shape") == node.shape:
        attributes = {**attributes, "shape": shape.text}
    size_bytes = (shape.size_bytes or 0) if shape else 0
    return IrInstruction(
        identity,
        _encodable(node.name),
        _encodable(attribute_text(node.name, attributes, node.literal, size_bytes)),
        tuple(map(known.__getitem__, node.inputs)),
        tuple(map(_encodable, node.module_inputs)),
        shape,
        symbols=_encodable(", ".join(node.debug_symbols)),
        node=stored,
    )


def _new_node(each: IrInstruction, version: int) -> dict[str, Any]:
    """The node of an instruction that a pass made. Its shape is that of the instruction it was made from."""
    shape = each.shape.stored if each.shape else None
    if shape is None:  # Only scratch has a shape that no instruction had before.
        shape = {
            "type": "int8_type",
            "sub_shapes": [],
            "lens": [each.size_bytes],
            "strides": [1],
            "dynamic_dimensions": [],
        }
        if version >= 8:
            shape["dyn_strides"] = []
    attributes: dict[str, Any] = {}
    if each.parameter is not None:
        attributes = {"parameter": each.parameter}
    elif each.op == "load":
        attributes = {"shape": shape, "offset": each.number("offset")}
    elif each.op == "allocate":
        attributes = {"shape": shape, "buf_type": None}
    elif each.attributes:
        attributes = {"shape": shape}
    return {"output": "", "name": each.op, "shape": shape, "normalized": False, "operator": attributes, "inputs": []}


def encode(listing: Listing, envelope: Mapping[str, Any], form: str) -> bytes:
    modules = {}
    for module in dict.fromkeys(print_order(listing.modules)):
        nodes = []
        for each in listing.modules[module]:
            node = dict(each.node or _new_node(each, envelope["version"]))
            node["output"] = listing.names[each.identity]
            node["inputs"] = [listing.names[value] for value in each.inputs]
            if each.symbols and "debug_symbols" not in node:
                node["debug_symbols"] = each.symbols.split(", ")
            nodes.append(node)
        modules[module] = {"name": module, "nodes": nodes}
    tree = {**envelope, "modules": modules}
    plain = _to_msgpack(tree, chunked=envelope["version"] >= 7) if form == "mxr" else _to_json(tree)
    # Each encoding has values that the other lacks, though MIGraphX writes none of them.
    with parser_failures(f"holds a value that {form} cannot store", TypeError, ValueError, OverflowError, advice=""):
        if form == "mxr":
            return msgpack.encode(plain)
        return json.dumps(plain, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()
