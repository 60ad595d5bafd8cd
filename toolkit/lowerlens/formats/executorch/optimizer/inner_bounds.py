"""The largest shapes of the dynamic values inside an XNNPACK call, which its blob does not store.

XNNPACK works out each node's shape from those of its inputs at every call, and no result shrinks when an input grows.
So the same rules, applied to the bounds of the call's inputs, give bounds. A rule is trusted for a node only if it also
turns the blob's example shapes into the blob's example result.
"""

import math
from collections.abc import Sequence

import numpy as np

from lowerlens.formats.executorch.optimizer.graph import Call, Node, Value
from lowerlens.models.shapes import Dims

_WINDOWED = ("XNNConv2d", "XNNDepthwiseConv2d", "XNNMaxPooling2d", "XNNAvgPooling2d", "XNNArgMaxPooling2d")
_BROADCASTING = ("XNNAdd", "XNNSubtract", "XNNMultiply", "XNNDiv", "XNNMinimum", "XNNMaximum")
# The flag with which a matrix product takes its second operand transposed.
_TRANSPOSES_SECOND = 1


def inner_bounds(call: Call) -> dict[Value, Dims]:
    """For each private value of the call whose bound can be told."""
    found: dict[Value, Dims] = {}
    for node in call.nodes:
        if not node.result.is_private:
            continue
        bounds = [found.get(each) if each.is_private else each.stored_dims for each in node.inputs]
        examples, example = [_example(each) for each in node.inputs], _example(node.result)
        if None not in bounds and _result(node, examples, example) == example:
            bound = _result(node, [each or () for each in bounds], example)
            found |= {} if bound is None else dict.fromkeys(node.outputs, bound)
    return found


def _example(value: Value) -> Dims:
    return value.stored_dims if value.form is None or value.form.dims is None else value.form.dims


def _result(node: Node, inputs: Sequence[Dims], example: Dims) -> Dims | None:
    """None if the shapes do not fit the node. `example` gives the sizes that come from its filter."""
    try:
        return tuple(map(int, _sizes(node, inputs, example)))
    except (ValueError, IndexError, ZeroDivisionError):
        return None


def _sizes(node: Node, inputs: Sequence[Dims], example: Dims) -> Sequence[int]:
    op, settings, first = node.op, node.settings, inputs[0]
    if op in _BROADCASTING:
        return _broadcast(inputs)
    if op in (*_WINDOWED, "XNNConvTranspose2d"):
        return first[0], _window(node, first[1], 0), _window(node, first[2], 1), example[-1]
    if op.startswith("XNNConcatenate"):
        axis = settings.get("axis", 0)
        return [(sum if at == axis else max)(sizes) for at, sizes in enumerate(zip(*inputs, strict=True))]
    match op:
        case "XNNFullyConnected":
            return *first[:-1], example[-1]
        case "XNNBatchMatrixMultiply":
            columns = inputs[1][-2 if settings.get("flags", 0) & _TRANSPOSES_SECOND else -1]
            return *_broadcast([each[:-2] for each in inputs]), first[-2], columns
        case "XNNStaticTranspose":
            return [first[axis] for axis in settings.get("order", ())]
        case "XNNStaticReshape":
            # A zero is the one size that is inferred.
            sizes = settings.get("dims", ())
            return [size or -(-math.prod(first) // math.prod(filter(None, sizes))) for size in sizes]
        case "XNNStaticSlice":
            return [size or whole for size, whole in zip(settings.get("dims", ()), first, strict=True)]
        case "XNNStaticConstantPad":
            return list(map(sum, zip(settings.get("before", ()), first, settings.get("after", ()), strict=True)))
        case "XNNStaticResizeBilinear2D":
            return first[0], *example[1:3], first[3]
        case "XNNGlobalAvgPooling2d":
            return *first[:-3], *example[len(first) - 3 : -1], first[-1]
        case "XNNScaledDotProductAttention":
            return *first[:-1], inputs[2][-1]
    return first


def _broadcast(shapes: Sequence[Dims]) -> Sequence[int]:
    """Two bounds of one size can differ, as after a reshape that was rounded up."""
    rank = max(map(len, shapes))
    return list(np.max([(1,) * (rank - len(each)) + each for each in shapes], axis=0))


def _window(node: Node, size: int, axis: int) -> int:
    """The height, for axis 0, or the width of a convolution's or a pooling's result."""
    name, edges = (("height", ("top", "bottom")), ("width", ("left", "right")))[axis]
    taps, padding = node.settings.get(name, 1), sum(node.settings.get(f"pad_{edge}", 0) for edge in edges)
    reach = (taps - 1) * (node.settings.get(f"dilation_{name}") or 1) + 1
    stride = node.settings.get(f"stride_{name}") or taps
    if node.op == "XNNConvTranspose2d":
        return int(stride * (size - 1) + node.settings.get(f"extra_{name}", 0) + reach - padding)
    return int(max(size + padding - reach, 0) // stride + 1)
