"""An XNNPACK blob as nodes of a graph, and nodes as a blob."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from lowerlens.formats.executorch.delegates.fields import HEADER, HeadedGraph
from lowerlens.formats.executorch.delegates.xnnpack_schema import (
    DTYPES,
    IS_INPUT,
    IS_OUTPUT,
    NO_VALUE,
    ROLES,
    WHOLE_GRAPH,
)
from lowerlens.formats.executorch.optimizer.graph import BlobConstant, Call, Form, Node, Origin, Value, flat
from lowerlens.formats.executorch.rewrites.alignments import round_up
from lowerlens.wire.flattree import Tree, encode_around
from lowerlens.wire.source import Extent, JoinedSource

# The types that a call can take or give, each with the dtype of the tensor outside.
_OUTER_DTYPES = {"float32": "float32", "float16": "float16", "qint8": "int8", "quint8": "uint8"}
_CODES = {name: code for code, name in DTYPES.items()}
_NAMED = 2**64 - 1
_ALIGNMENT = 16
_CHANNELS_LAST = (0, 2, 3, 1)


def _form(value: Tree, constants: Sequence[BlobConstant]) -> tuple[Tree, Form]:
    kind, content = value["content"]
    tensor = content if kind == "plain" else content["tensor"]
    how, fields = content.get("quantization", (None, {}))
    constant, scales = (constants[at] if at else None for at in (tensor.get("constant"), fields.get("scales")))
    quantization = how and (how, tuple(item for item in fields.items() if item[0] != "scales"))
    return tensor, Form(DTYPES[tensor.get("dtype", 0)], quantization, constant, scales, tensor.get("dims", ()))


def _fits(value: Value, form: Form) -> bool:
    """A tensor has one form. Where two calls see it differently, its bytes are all that they share."""
    if not value.is_contiguous and (value.table is None or tuple(value.table.get("dim_order", ())) != _CHANNELS_LAST):
        return False
    is_alike, dims = value.dtype == _OUTER_DTYPES.get(form.dtype) and value.form in (None, form), value.stored_dims
    # A scalar is declared with one dimension, and takes its true shape at run time.
    has_shape = len(form.dims or ()) == len(dims) if value.is_dynamic else form.dims in (dims, dims or (1,))
    return is_alike and has_shape and form.constant is None


def open_call(headed: HeadedGraph, inputs: Sequence[Value], outputs: Sequence[Value], instruction: int) -> Call | None:
    """None for a blob that is not wholly understood, which then stays as it is."""
    if headed.tree.get("early_constants") or headed.tree.get("externals") != len(inputs) + len(outputs):
        return None
    try:
        constants = [BlobConstant(*each) for each in headed.constants()]
        described = [_form(each, constants) for each in headed.tree["values"]]
        values, forms = dict[int, Value](), dict[Value, Form]()
        for tensor, form in described:
            if flags := tensor.get("flags"):
                value = [*inputs, *outputs][tensor.get("external", 0)]
                is_sided = flags == (IS_OUTPUT if value in outputs else IS_INPUT)
                if not (is_sided and _fits(value, form)) or forms.setdefault(value, form) != form:
                    return None
            else:
                dtype = _OUTER_DTYPES.get(form.dtype, form.dtype)
                value = Value(dtype=dtype, dims=form.dims or (), form=form)
            values[tensor.get("id", 0)] = value
        call = Call()
        call.nodes = [
            _node(each, values, Origin(instruction, at, each.get("debug_handle", 0)), call)
            for at, each in enumerate(headed.tree["nodes"])
        ]
    except (KeyError, IndexError):
        return None
    if not _is_in_order(call.nodes, inputs, outputs):
        return None
    for value, form in forms.items():
        value.form = value.form or form
    for node in call.nodes:
        for value in (each for each in node.outputs if each not in forms):
            assert value.form
            value.is_dynamic = any(each.is_dynamic for each in node.inputs)
            value.is_private = value.is_dynamic or value.form.dtype not in _OUTER_DTYPES
    for value in (each for node in call.nodes for each in node.outputs if each not in forms and each.dims == (1,)):
        # A scalar is declared so too, and only a run tells which this is.
        value.is_dynamic = value.is_private = True
    return call


def _node(tree: Tree, values: dict[int, Value], origin: Origin, call: Call) -> Node:
    op, fields = tree["call"]
    named = {role: None if (key := fields.get(role, 0)) == NO_VALUE else values[key] for role in ROLES[op]}
    inputs = [value for role, value in named.items() if not role.startswith("output")]
    outputs = list(flat(value for role, value in named.items() if role.startswith("output")))
    settings = {name: field for name, field in fields.items() if name not in named}
    return Node(op, [*inputs], outputs, origin, call, settings, tree.get("clamp"))


def _is_in_order(nodes: list[Node], inputs: Sequence[Value], outputs: Sequence[Value]) -> bool:
    """Whether each value is made once, before it is read."""
    known = set(inputs)
    for node in nodes:
        if not node.outputs or known.intersection(node.outputs):
            return False
        if not all(each in known or each.is_in_blob for each in flat(node.arguments)):
            return False
        known.update(node.outputs)
    return known.issuperset(outputs)


class WrittenBlob(NamedTuple):
    extent: Extent
    # The named data that it uses.
    named: list[BlobConstant]


def write_blob(nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value]) -> WrittenBlob:
    externals = {value: position for position, value in enumerate([*inputs, *outputs])}
    ordered = dict.fromkeys(value for node in nodes for value in (*node.inputs, *node.outputs))
    ids = {value: number for number, value in enumerate(ordered)}
    constants: dict[BlobConstant, int] = {}
    values = []
    for value, number in ids.items():
        flags = 0 if value not in externals else IS_INPUT if externals[value] < len(inputs) else IS_OUTPUT
        place = {"id": number, "external": externals.get(value, NO_VALUE), "flags": flags}
        values.append({"content": _value_table(value, place, constants)})
    entries: list[Tree] = [{}]
    pieces: list[int | Extent] = []
    end = 0
    for constant in constants:
        if constant.key is not None:
            entries.append({"offset": _NAMED, "size": constant.size, "key": constant.key.encode()})
        else:
            assert constant.extent is not None
            entries.append({"offset": (start := round_up(end, _ALIGNMENT)), "size": constant.size})
            pieces += [start - end, constant.extent]
            end = start + constant.size
    tree = {
        "version": b"0",
        "nodes": [_node_table(node, ids) for node in nodes],
        "values": values,
        "externals": len(externals),
        "inputs": [ids[each] for each in inputs],
        "outputs": [ids[each] for each in outputs],
        "constants": entries,
    }
    tables = JoinedSource(encode_around(tree, WHOLE_GRAPH, b"XN01", {}), "").whole()
    tables_at = round_up(HEADER.size, _ALIGNMENT)
    weights_at = round_up(tables_at + len(tables), _ALIGNMENT)
    # A kernel may read a little past a constant's end.
    spare = round_up(end, _ALIGNMENT) - end + _ALIGNMENT if end else 0
    header = HEADER.pack(b"XH00", HEADER.size, tables_at, len(tables), weights_at, end + spare)
    head = (header.ljust(tables_at, b"\0") + tables).ljust(weights_at, b"\0")
    blob = JoinedSource([head, *pieces, spare], "")
    return WrittenBlob(Extent(blob, 0, blob.size), [each for each in constants if each.key is not None])


def _value_table(value: Value, place: Tree, constants: dict[BlobConstant, int]) -> tuple[str, Tree]:
    def number(constant: BlobConstant | None) -> int:
        return 0 if constant is None else constants.setdefault(constant, len(constants) + 1)

    form = value.form
    assert form
    dims = value.stored_dims if form.dims is None or not (value.is_dynamic or value.count == 1) else form.dims
    tensor = place | {"dtype": _CODES[form.dtype], "rank": len(dims), "dims": dims, "constant": number(form.constant)}
    if form.quantization is None:
        return "plain", tensor
    how, fields = form.quantization
    return "quantized", {"tensor": tensor, "quantization": (how, dict(fields, scales=number(form.scales)))}


def _node_table(node: Node, ids: dict[Value, int]) -> Tree:
    operands = zip(ROLES[node.op], [*node.arguments, *node.outputs], strict=True)
    fields = {role: ids[value] if isinstance(value, Value) else NO_VALUE for role, value in operands}
    return {"call": (node.op, node.settings | fields), "debug_handle": node.origin.handle, "clamp": node.clamp}


def reshaped_form(value: Value) -> Form | None:
    """The form of a tensor that holds the same numbers in another shape."""
    return value.form and replace(value.form, dims=None)
