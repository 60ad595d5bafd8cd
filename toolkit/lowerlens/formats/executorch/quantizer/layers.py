"""The layers of a program that have a matrix, a filter or a table, and which schemes each can take."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lowerlens.base.errors import LowerlensError
from lowerlens.formats.executorch.delegates.table import backend_of
from lowerlens.formats.executorch.delegates.xnnpack import XNNPACK
from lowerlens.formats.executorch.layers.attribution import is_block, used_weights
from lowerlens.formats.executorch.layers.tasks import Task, TaskWeight
from lowerlens.formats.executorch.optimizer.editing import Editor
from lowerlens.formats.executorch.optimizer.graph import Node, Value
from lowerlens.formats.executorch.pte.program import Program, contents_of, model_map_of
from lowerlens.formats.executorch.quantizer.rounding import GROUP, Floats
from lowerlens.models.place import Place
from lowerlens.models.precision import CONVOLUTION, EMBEDDING, LINEAR
from lowerlens.models.shapes import Dims
from lowerlens.wire.duplicates import first_copies
from lowerlens.wire.source import Extent

_CONVOLUTIONS = ("XNNConv2d", "XNNDepthwiseConv2d", "XNNConvTranspose2d")
# XNN_FLAG_TRANSPOSE_WEIGHTS: the filter is [in, out].
TRANSPOSED = 1
# Small enough to stay in a cache while it is rounded.
_PIECE_BYTES = 2**18
_FLOAT16_MOST = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Weights:
    """Of float32, with a row for each output channel or index."""

    extent: Extent
    dims: Dims
    # They are stored with a column for each.
    is_transposed: bool = False

    @property
    def width(self) -> int:
        return math.prod(self.dims[1:])

    def pieces(self) -> Iterator[Floats]:
        count, size = max(_PIECE_BYTES // (4 * self.width), 1), 4 * self.width
        starts = range(0, self.dims[0], count)
        if self.is_transposed:
            whole = np.frombuffer(self.extent.read(), np.float32).reshape(-1, self.dims[0]).T
            return (np.ascontiguousarray(whole[at : at + count]) for at in starts)
        parts = (self.extent.part(at * size, min(count, self.dims[0] - at) * size) for at in starts)
        return (np.frombuffer(part.read(), np.float32).reshape(-1, self.width) for part in parts)

    @cached_property
    def largest(self) -> float:
        """NaN if any weight is NaN."""
        return float(np.max([np.abs(piece).max() for piece in self.pieces()]))


@dataclass(eq=False)
class Layer:
    place: Place
    # Its module. Where that is not known, its place, such as `forward#12.3`.
    name: str
    kind: str
    op: str
    size: int
    # None if it can take no scheme, and then `obstacle` says why. Layers with the same weights share this object.
    weights: Weights | None = None
    obstacle: str | None = None
    # The type of an embedding's indices.
    index_dtype: str | None = None


def nodes_by_place(editor: Editor) -> dict[Place, Node]:
    """Before any edit. A view has the origin of the instruction that reads it."""
    return {
        Place(method, *node.origin[:2]): node
        for method, graph in editor.graphs.items()
        for node in graph.nodes()
        if not node.is_alias
    }


def find_layers(editor: Editor) -> list[Layer]:
    """In the order in which they run. Those of other backends are listed too, so that no layer is passed over."""
    contents, nodes, layers = contents_of(editor.before), nodes_by_place(editor), list[Layer]()
    named = {entry.key: entry.extent for entry in contents.entries}
    for method in (each.name for each in contents.running_methods):
        mapped = model_map_of(editor.before).method(method)
        tasks = mapped.tasks.tasks
        for task, origin, used in zip(tasks, mapped.origins, used_weights(tasks), strict=True):
            matrices = [each for each in used if len(each.shape.dims or ()) > 1]
            if (kind := _kind(task)) is None or not (matrices or task.op in ("XNNFullyConnected", *_CONVOLUTIONS)):
                continue
            place = Place(method, task.instruction, task.node)
            name = f"{method}#{task.instruction}" + ("" if task.node is None else f".{task.node}")
            name = name if origin.module is None or is_block(origin.module) else origin.module
            layers.append(layer := Layer(place, name, kind, task.op, sum(each.size or 0 for each in matrices)))
            if reason := _outer_obstacle(task, matrices, editor.obstacles.get(method)):
                layer.obstacle = reason
            elif place not in nodes:
                layer.obstacle = "its XNNPACK call holds something that lowerlens cannot write again"
            else:
                layer.weights, layer.obstacle = _weights(nodes[place], named)
                layer.index_dtype = nodes[place].inputs[1].dtype if kind == EMBEDDING else None
    _share_equal_weights([each for each in layers if each.weights])
    return layers


def quantizable_places(program: Program, method: str) -> set[tuple[int | None, int | None]]:
    """The instruction and node of each layer of a method that can take some scheme."""
    try:
        layers = find_layers(Editor(program, [method]))
    except LowerlensError:
        return set()
    return {each.place[1:] for each in layers if each.weights}


def _kind(task: Task) -> str | None:
    if task.kind == "lookup":
        return EMBEDDING if "embedding" in task.op.lower() else None
    return {"product": LINEAR, "convolution": CONVOLUTION}.get(task.kind or "")


def _outer_obstacle(task: Task, matrices: list[TaskWeight], of_method: str | None) -> str | None:
    if task.backend not in (None, XNNPACK.id):
        return f"it runs in {backend_of(task.backend or '').title}, whose graphs lowerlens does not write"
    if matrices and (dtype := matrices[0].shape.dtype) != "float32":
        return f"its weights are {dtype} already"
    if of_method:
        return f"its method cannot be edited, since {of_method}"
    if task.node is None and task.op != "aten::embedding.out":
        return "it runs in a portable kernel; run optimize(exact=False) first to move what it can into XNNPACK"
    return "it is a batched product, not a linear layer" if task.op == "XNNBatchMatrixMultiply" else None


def constant_bytes(value: Value, named: Mapping[str, Extent | None]) -> Extent | None:
    if value.form is None or (stored := value.form.constant) is None:
        return value.data if value.is_plain else None
    extent = stored.extent or named.get(stored.key or "")
    return extent.part(0, value.size) if extent and extent.size >= value.size else None


def _weights(node: Node, named: Mapping[str, Extent | None]) -> tuple[Weights | None, str | None]:
    first, second, *rest = node.inputs
    value = second if node.call else first
    if (extent := constant_bytes(value, named)) is None or not value.count:
        return None, "its weights are computed when it runs; run optimize first to store those that depend on no input"
    if {value.dtype, node.result.dtype, first.dtype} != {"float32"}:
        return None, "it does not compute in float32"
    if node.call and rest and constant_bytes(rest[0], named) is None:
        return None, "its bias is computed when it runs"
    is_transposed = node.op == "XNNFullyConnected" and bool(node.settings.get("flags", 0) & TRANSPOSED)
    return Weights(extent, value.dims[::-1] if is_transposed else value.dims, is_transposed), None


def _share_equal_weights(layers: list[Layer]) -> None:
    """An exporter stores a tied table once for the lookup and once for XNNPACK."""
    weights = [each.weights for each in layers if each.weights]
    shared: dict[tuple[int, Dims, bool], Weights] = {}
    for layer, own, first in zip(layers, weights, first_copies([each.extent for each in weights]), strict=True):
        layer.weights = shared.setdefault((first, own.dims, own.is_transposed), own)


def refusal(layer: Layer, scheme: str) -> str | None:
    """Why it cannot take a scheme. The runtime would refuse such a program when it loads, or abort."""
    if (weights := layer.weights) is None:
        return layer.obstacle
    if not math.isfinite(weights.largest):
        return "its weights hold a NaN or an infinity"
    if scheme == "float16":
        return "a weight is too large for float16" if weights.largest > _FLOAT16_MOST else None
    if layer.kind == EMBEDDING and layer.index_dtype != "int64":
        return "the quantized embedding kernels take only int64 indices"
    if layer.kind == CONVOLUTION and scheme != "int8":
        return f"XNNPACK has no convolution for {scheme}"
    if layer.op == "XNNDepthwiseConv2d":
        return "XNNPACK has no depthwise convolution with dynamic int8"
    if scheme == "int4" and weights.width % GROUP:
        return f"its rows of {weights.width:,} do not divide into groups of {GROUP}"
    return None
