"""XNNPACK: its events, and its blobs' nodes with the weights that each uses.

There is an event for each operator that XNNPACK made of the nodes, in whole microseconds that are given as ticks. They
come in the order of the nodes, but XNNPACK fuses some nodes and splits others.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from lowerlens.formats.executorch.delegates.backend import (
    UNKNOWN_OP,
    Backend,
    Blob,
    DelegateGraph,
    DelegateNode,
    Events,
    Reading,
    Weight,
)
from lowerlens.formats.executorch.delegates.fields import (
    HeadedGraph,
    StoredConstant,
    Tensors,
    read_headed,
    within,
)
from lowerlens.formats.executorch.delegates.xnnpack_memory import xnnpack_allocations
from lowerlens.formats.executorch.delegates.xnnpack_schema import DTYPES, NO_VALUE, NODES, ROLES, TENSOR, graph_table
from lowerlens.formats.executorch.work import (
    ATTENTION,
    CHANNELS_LAST,
    CONVERT,
    LOOKUP,
    PERMUTE,
    PLAIN,
    PRODUCT,
    TRANSPOSED_CHANNELS_LAST,
)
from lowerlens.models.profile.alignment import sure_pairs
from lowerlens.wire.flatschema import Table, Union
from lowerlens.wire.flattree import Tree

# It numbers the operators of one name within a call.
_COUNTER = re.compile(r" #[0-9]+$")
_BINARY_NODES = "Add Div Maximum Minimum Multiply PReLU Subtract"
_UNARY_NODES = """
    Abs ApproxGelu Ceiling Clamp Cos ELU Exp Floor Gelu Hardswish LeakyReLU Log Negate ReciprocalSquareRoot Sigmoid Sin
    Square SquareRoot Tanh
"""
# The nodes that an operator can be made of, where it is not simply named after one.
_MADE_OF = {
    "ArgMax Pooling": "ArgMaxPooling2d",
    "Average Pooling": "AvgPooling2d",
    "Binary Elementwise": _BINARY_NODES,
    "Constant Pad": "StaticConstantPad",
    "Convolution": "Conv2d DepthwiseConv2d",
    "Copy": "Copy StaticReshape Concatenate2 Concatenate3 Concatenate4 Concatenate5",
    "Cosine": "Cos",
    "Deconvolution": "ConvTranspose2d",
    "Divide": "Div",
    "Dynamic Fully Connected": "FullyConnected",
    # A 1x1 convolution, and a product with a constant matrix, are rewritten as this.
    "Fully Connected": "FullyConnected Conv2d BatchMatrixMultiply",
    "Global Average Pooling": "GlobalAvgPooling2d",
    # A lookup table, for a float operator between quantized values.
    "Invalid Unary Op": _UNARY_NODES,
    "Max Pooling": "MaxPooling2d",
    "Mean": "GlobalAvgPooling2d",
    "Resize Bilinear": "StaticResizeBilinear2D",
    "Sine": "Sin",
    "Slice": "StaticSlice",
    # A value that is multiplied by itself, as in an RMS norm, is rewritten as this.
    "Square": "Square Multiply",
    "Transpose": "StaticTranspose",
    "Unary Elementwise": f"{_UNARY_NODES} Convert",
}


def _recognises(name: str, _metadata: bytes) -> object:
    return _COUNTER.search(name)


def _reading(name: str) -> Reading:
    return Reading(op=_COUNTER.sub("", name))


def _nodes_of(events: Sequence[str], graph: DelegateGraph) -> Sequence[int | None]:
    operators = tuple(_COUNTER.sub("", name).partition(" (")[0] for name in events)
    return _aligned(operators, tuple(node.op.removeprefix("XNN").lower() for node in graph.nodes))


@lru_cache(256)  # A model's repeated blocks are repeated calls.
def _aligned(operators: tuple[str, ...], ops: tuple[str, ...]) -> tuple[int | None, ...]:
    names = np.array(ops, str)
    found = sure_pairs(
        operators, lambda each: np.isin(names, _MADE_OF.get(each, each.replace(" ", "")).lower().split())
    )
    # A node's activation range can become an operator of its own, which follows it.
    for position, node in list(found.items()):
        if operators[position + 1 : position + 2] == ("Clamp",) and operators[position] != "Clamp":
            found.setdefault(position + 1, node)
    return tuple(map(found.get, range(len(operators))))


def _contradiction(event: str, node: DelegateNode) -> str | None:
    """An event's type words tell how its filter is stored, whichever kernel the processor was given."""
    dtype = next((weight.dtype for weight in node.weights if weight.role == "filter"), None)
    words = set(re.findall(r"\w+", event.partition(" (")[2].partition(")")[0]))
    if dtype is None or not words:
        return None
    is_quantized, is_four_bit = any(word.startswith("Q") for word in words), bool(words & {"QC4W", "QB4W"})
    # A name with no type word at all, as in "Fully Connected (NC)", says nothing.
    is_float = not is_quantized and any(word.endswith(("F32", "F16")) for word in words)
    fits = (
        not is_quantized if "float" in dtype else not is_float and (not is_quantized or is_four_bit == ("4" in dtype))
    )
    return None if fits else f"{node.op} with a filter of {dtype}"


XNNPACK_EVENTS = Events(_recognises, _reading, _nodes_of, are_all_of_nodes=True, contradiction=_contradiction)


# Of a newer node, all that can be said is which numbers it holds.
_NEWER = Table("XNNPACK node", **{f"_{slot}": "u4" for slot in range(32)})
_ANY_NODE = Union(**NODES.members, **{f"newer {tag}": _NEWER for tag in range(len(ROLES) + 1, 256)})
# Scales that are listed in the tables are left unread.
_QUANTIZATION = Union(
    per_channel=Table("quantization", _0="u1", _1="u1", scales="u4", count="u4"),
    per_tensor=Table("quantization", scale="f4", zero_point="i4"),
    per_token=Table("quantization"),
    per_group=Table("quantization", _0="u1", _1="u1", _2="u1", _3="u1", scales="u4", count="u4"),
)
_VALUES = Union(plain=TENSOR, quantized=Table("XNNPACK value", tensor=TENSOR, quantization=_QUANTIZATION))
GRAPH = graph_table(Table("XNNPACK node", call=_ANY_NODE, debug_handle="u4"), _VALUES)
_WORK = {
    **dict.fromkeys(ROLES, PLAIN),
    "XNNScaledDotProductAttention": ATTENTION,
    "XNNFullyConnected": PRODUCT,
    "XNNBatchMatrixMultiply": PRODUCT,
    "XNNConv2d": CHANNELS_LAST,
    "XNNDepthwiseConv2d": CHANNELS_LAST,
    "XNNConvTranspose2d": TRANSPOSED_CHANNELS_LAST,
    "XNNStaticSlice": LOOKUP,
    "XNNStaticTranspose": PERMUTE,
    "XNNConvert": CONVERT,
}


def _read(blobs: Sequence[Blob]) -> list[DelegateGraph]:
    return [_graph(headed) for headed in read_headed(blobs, GRAPH, b"XH00", [b"XN00", b"XN01"])]


def _constants(headed: HeadedGraph) -> list[StoredConstant]:
    """The earliest graphs hold their weights themselves."""
    if constants := headed.constants():
        return constants
    for entry in headed.tree.get("early_constants", ()):
        offset, size = (data.offset - headed.start, data.size) if (data := entry.get("data")) else (0, 0)
        constants.append(StoredConstant(None, within(headed.tables, offset, size, "a weight"), size))
    return constants


def _graph(headed: HeadedGraph) -> DelegateGraph:
    tree, constants, tensors = headed.tree, _constants(headed), Tensors()
    positions: dict[int, int] = {}
    stored: dict[int, Tree] = {}
    for kind, content in (value["content"] for value in tree.get("values", ()) if "content" in value):
        tensor = content if kind == "plain" else content.get("tensor", {})
        key = tensor.get("id", 0)
        tensors.add(key, DTYPES.get(tensor.get("dtype", 0), ""), tensor.get("dims"))
        positions[key] = tensor.get("external", 0)
        if "constant" in tensor or "quantization" in content:
            stored[key] = tensor | content.get("quantization", ("", {}))[1]
    nodes = [_node_of(node, stored, constants) for node in tree.get("nodes", ())]
    used = {key for node in nodes for key in node.inputs}
    rest = {key: _weights("weight", value, constants) for key, value in stored.items() if key not in used}
    _give_to_newer_nodes(nodes, tree.get("nodes", ()), rest)
    # A value of a newer kind has weights too, of which only the bytes are known.
    described = {weight.number: weight for weights in rest.values() for weight in weights}
    taken = {0, *(weight.number for node in nodes for weight in node.weights)}
    loose = [
        described.get(number) or Weight("weight", number, *constant, None, None)
        for number, constant in enumerate(constants)
        if constant.size and number not in taken
    ]
    inputs, outputs = (
        tuple(sorted(tree.get(side, ()), key=lambda key: positions.get(key, 0))) for side in ("inputs", "outputs")
    )
    scalings = {key: (each["scale"], each.get("zero_point", 0)) for key, each in stored.items() if "scale" in each}
    return DelegateGraph(
        inputs, outputs, nodes, tensors.shapes, loose_weights=loose, knows_weights=True, scalings=scalings
    )


def _node_of(tree: Tree, stored: dict[int, Tree], constants: list[StoredConstant]) -> DelegateNode:
    (op, call), handle = tree.get("call", (UNKNOWN_OP, {})), tree.get("debug_handle", 0)
    if op not in ROLES:
        return DelegateNode(UNKNOWN_OP, (), (), (), handle, knows_inputs=False, knows_outputs=False)
    inputs: list[int] = []
    outputs: list[int] = []
    weights: list[Weight] = []
    for role in ROLES[op]:
        if (key := call.get(role, 0)) == NO_VALUE:
            continue
        if role.startswith("output"):
            outputs.append(key)
            continue
        inputs.append(key)
        if key in stored:
            weights += _weights(role, stored[key], constants)
    settings: tuple[object, ...] = ()
    if "order" in call:
        settings = (tuple(call["order"]),)
    elif op == "XNNConvert":
        scaled = (stored[key] for key in (*inputs, *outputs) if "scale" in stored.get(key, ()))
        settings = tuple(each for value in scaled for each in (value["scale"], value.get("zero_point", 0)))
    return DelegateNode(op, tuple(inputs), tuple(outputs), tuple(weights), handle, settings=settings, work=_WORK[op])


def _give_to_newer_nodes(nodes: list[DelegateNode], trees: Sequence[Tree], rest: dict[int, list[Weight]]) -> None:
    """A weight that no known node reads is a newer node's, if that node alone holds the weight's id."""
    holders = defaultdict(list)
    for position, (node, tree) in enumerate(zip(nodes, trees, strict=True)):
        if node.op == UNKNOWN_OP and "call" in tree:
            for number in {0, *tree["call"][1].values()}:  # A field that is 0 is not stored.
                holders[number].append(position)
    for key, weights in rest.items():
        if len(holders[key]) == 1:
            (position,) = holders[key]
            nodes[position] = nodes[position]._replace(weights=(*nodes[position].weights, *weights))


def _weights(role: str, value: Tree, constants: list[StoredConstant]) -> list[Weight]:
    found = []
    if 0 < (number := value.get("constant", 0)) < len(constants):
        found.append(Weight(role, number, *constants[number], DTYPES.get(value.get("dtype", 0)), value.get("dims", ())))
    if 0 < (number := value.get("scales", 0)) < len(constants):
        count = value.get("count", 0)
        dtype = "bfloat16" if constants[number].size == 2 * count else "float32"
        found.append(Weight(f"{role} scales", number, *constants[number], dtype, (count,)))
    return found


XNNPACK = Backend(
    "XnnpackBackend",
    "XNNPACK",
    _read,
    movable_arguments=True,
    events=XNNPACK_EVENTS,
    op_prefix="XNN",
    loads_to="heap",
    allocations=xnnpack_allocations,
)
