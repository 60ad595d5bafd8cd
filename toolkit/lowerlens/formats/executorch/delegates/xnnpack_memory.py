"""What XNNPACK allocates for a delegate, following its own planner and operators.

Sizes are for a 64-bit runtime that shares one workspace between all delegates of all methods, as ExecuTorch's builds do
by default. Tiles depend on the processor, so what follows from them is an estimate.
"""

import math
from collections import Counter
from collections.abc import Iterator

from lowerlens.formats.executorch.delegates.backend import (
    UNKNOWN_OP,
    DelegateGraph,
    DelegateNode,
    Weight,
    total_bytes,
    while_loading,
)
from lowerlens.models.memory.footprint import Allocation, Life, Need, live_bytes

_POINTER = 8
# Output channels are packed in groups. Kernels take 8 to 64 at a time, by processor and type.
_CHANNEL_TILE = 16
# The structures of an operator and of a value, which the runtime keeps for each.
_OPERATOR_BYTES, _VALUE_BYTES = 2048, 256
_ELEMENT_BYTES = {"float32": 4, "pfp32": 4, "int32": 4, "qint32": 4, "qcint32": 4, "float16": 2, "bfloat16": 2}
_FILTERED = {"XNNFullyConnected", "XNNConv2d", "XNNDepthwiseConv2d", "XNNConvTranspose2d"}
# These write their result over an input of the same size that nothing else reads.
_IN_PLACE = {
    f"XNN{name}"
    for name in """
        Abs Add ApproxGelu Ceiling Clamp Convert Copy Cos Div ELU Exp Floor Gelu Hardswish LeakyReLU Log Maximum Minimum
        Multiply Negate PReLU ReciprocalSquareRoot Sigmoid Sin Softmax Square SquareRoot StaticReshape Subtract Tanh
    """.split()  # noqa: SIM905
}


_PACKED = Need(
    "XNNPACK packed weights", "heap", 0, False, "a copy of each filter and bias, in the layout that its kernel reads"
)
_KEPT = Need("XNNPACK other constants", "mapped", 0, True, "the constants that it keeps reading in their stored form")
_INDIRECTION = Need(
    "XNNPACK indirection buffers",
    "heap",
    0,
    False,
    "a pointer for each output pixel and kernel tap of a convolution, pooling or resizing",
)
_OPERATORS = Need("XNNPACK operators", "heap", 0, False, "a structure for each operator and value")
_WORKSPACE = Need(
    "XNNPACK workspace",
    "heap",
    0,
    False,
    "the values that are live together inside the largest delegate, at their largest shapes; all delegates share one "
    "workspace",
)


def xnnpack_allocations(graph: DelegateGraph) -> Iterator[Allocation]:
    """It loads all of a delegate's weights, packs them, and only then frees those that it packed."""
    kept: dict[int, tuple[Weight, int | None]] = {each.number: (each, None) for each in graph.loose_weights}
    values = _VALUE_BYTES * len(graph.tensors) // max(len(graph.nodes), 1)
    operator = _OPERATORS._replace(size_bytes=_OPERATOR_BYTES + values)
    for position, node in enumerate(graph.nodes):
        yield Allocation(operator, node=position)
        if node.op not in _FILTERED:
            kept |= {each.number: (each, position) for each in node.weights}
        if (packed := _packed_bytes(graph, node)) != 0:
            # The cache knows packed weights by the names of the filter and the bias. Those in a blob have none.
            names = tuple(each.key for each in node.weights if "scales" not in each.role)
            key = (node.op, names) if all(names) else None
            yield Allocation(_PACKED._replace(size_bytes=packed), "load", key, "weight_cache", node=position)
        if pointers := _indirection_bytes(graph, node):
            yield Allocation(_INDIRECTION._replace(size_bytes=pointers), "run", node=position)
    for weight, reader in kept.values():
        yield Allocation(_KEPT._replace(size_bytes=weight.size), "load", weight.storage, "mapping", node=reader)
    freed = {each.number: each for node in graph.nodes for each in node.weights if each.number not in kept}
    yield while_loading("XNNPACK", total_bytes(list(freed.values())))
    lives = _lives(graph)
    size = int(live_bytes(lives).max(initial=0))
    # What a node of a newer kind reads and writes is not known.
    is_partial = any(node.op == UNKNOWN_OP for node in graph.nodes)
    yield Allocation(_WORKSPACE._replace(size_bytes=size), "run", _WORKSPACE, is_lower_bound=is_partial, lives=lives)


def _dims(graph: DelegateGraph, value: int) -> tuple[int, ...]:
    shape = graph.tensors.get(value)
    return (shape and shape.dims) or ()


def _value_bytes(graph: DelegateGraph, value: int) -> int:
    shape = graph.tensors.get(value)
    return 0 if shape is None else min(math.prod(shape.dims or ()) * _ELEMENT_BYTES.get(shape.dtype, 1), 2**48)


def _packs(node: DelegateNode) -> bool:
    return node.op in _FILTERED or node.op == "XNNBatchMatrixMultiply"


def _packed_bytes(graph: DelegateGraph, node: DelegateNode) -> int | None:
    if not _packs(node) or not node.outputs or not node.weights:
        return 0
    if node.weight_bytes is None:
        return None
    channels = max((*_dims(graph, node.outputs[0])[-1:], 1))
    stored = sum(weight.size or 0 for weight in node.weights if not weight.role.startswith("bias"))
    # Every channel gets a bias, and one with dynamically quantized inputs also the sum of its weights.
    is_dynamic = any(graph.tensors[value].dtype == "qdint8" for value in node.inputs if value in graph.tensors)
    per_channel = stored / channels + 4 * (2 if is_dynamic else 1)
    return round(per_channel * math.ceil(channels / _CHANNEL_TILE) * _CHANNEL_TILE)


def _indirection_bytes(graph: DelegateGraph, node: DelegateNode) -> int:
    """Images are NHWC, and one buffer serves the whole batch."""
    shapes = [_dims(graph, value) for value in (*node.outputs[:1], *node.inputs[:2])]
    if len(shapes) < 2 or any(len(dims) != 4 or 0 in dims for dims in shapes):
        return 0
    (_, height, width, _), (_, input_height, input_width, _) = shapes[:2]
    stride = max(round(input_width / width), 1)
    kernel_height, kernel_width = shapes[2][1:3] if len(shapes) > 2 else (max(round(input_height / height), 2), 2)
    taps = kernel_height * kernel_width
    match node.op:
        case "XNNConv2d":
            # A pointwise convolution is a plain matrix product.
            pointers = 0 if taps == 1 and shapes[0][1:3] == shapes[1][1:3] else taps * height * width
        case "XNNConvTranspose2d":
            # It is split into one convolution for each phase of the stride.
            pointers = taps * input_height * input_width
        case "XNNDepthwiseConv2d" | "XNNMaxPooling2d" | "XNNAvgPooling2d" | "XNNArgMaxPooling2d":
            # Neighbouring windows of a row share their columns.
            pointers = height * (taps + (width - 1) * stride * kernel_height)
        case "XNNStaticResizeBilinear2D":
            pointers = 5 * height * width  # Four corners, and two weights.
        case _:
            pointers = 0
    return _POINTER * pointers


def _lives(graph: DelegateGraph) -> list[Life]:
    """Of the values between nodes. Inputs and outputs lie in the method's arenas."""
    consumers = Counter(value for node in graph.nodes for value in set(node.inputs))
    outputs = set(graph.outputs or ())
    homes: dict[int, int] = {}
    lives: dict[int, list[int]] = {}
    operands = []
    for step, node in enumerate(graph.nodes):
        for value in (value for value in node.inputs if value in homes):
            lives[homes[value]][1] = step
        for value in (value for value in node.outputs if value not in outputs):
            size = _value_bytes(graph, value)
            donors = (each for each in node.inputs if each in homes and consumers[each] == 1)
            donor = next((each for each in donors if _value_bytes(graph, each) == size), None)
            homes[value] = homes[donor] if node.op in _IN_PLACE and donor is not None else value
            lives.setdefault(homes[value], [step, step])
        if (
            _packs(node)
            and len(node.inputs) > 1
            and not any(each.role in ("filter", "input2") for each in node.weights)
        ):
            # A second operand that is no constant is packed anew at each call.
            operands.append(Life(step, step, step, _value_bytes(graph, node.inputs[1])))
    return operands + [Life(first, first, last, _value_bytes(graph, value)) for value, (first, last) in lives.items()]
