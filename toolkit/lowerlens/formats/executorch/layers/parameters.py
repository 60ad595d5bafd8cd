"""How many of the model's parameters each stored weight holds, whatever it was packed into.

Scales, zero points, indices and like constants hold none. The places of operands follow each operator's signature in
ExecuTorch 1.5, TOSA 1.0 and OpenVINO 2025, and their names those of coremltools 9.
"""

import math
import re
from collections.abc import Hashable, Iterator, Sequence

from lowerlens.formats.executorch.etrecord.graph import RecordGraph
from lowerlens.formats.executorch.layers.attribution import used_weights
from lowerlens.formats.executorch.layers.tasks import Task, TaskOperand, TaskOrigin, Tasks, TaskWeight
from lowerlens.models.profile.op_names import stem

# How many of an op's first inputs can be parameters. The rest say how those are quantized, or are statistics.
_LEADING = {
    name: count
    for count, names in {
        1: """
            embedding_byte embedding_2bit embedding_4bit embedding_q4gsw quantized_embedding_byte
            AVG_POOL2D NEGATE PAD RESCALE TABLE FakeQuantize GatherCompressed
        """,
        2: "_weight_int8pack_mm linear_qcs4w linear_qcs8w mixed_linear mixed_mm MATMUL MUL",
        3: """
            _native_batch_norm_legit _native_batch_norm_legit_no_training
            CONV2D CONV3D DEPTHWISE_CONV2D TRANSPOSE_CONV2D FullyConnectedCompressed FullyConnectedQuantized
        """,
    }.items()
    for name in names.split()
}
_PER_BYTE = {"embedding_2bit": 4, "embedding_4bit": 2, "embedding_q4gsw": 2, "linear_qcs4w": 2}
# Vulkan's own ops take a packed and padded filter, then perhaps its sums, its scales, and perhaps a bias.
_VULKAN_PACKED = re.compile(r"q8ta_(linear|conv2d)\w*|(linear|conv2d)_(q4gsw|dq8ca_q4gsw|q8ta_q8csw\w*|q8csw)")
_SETTING_ROLES = {"filter scales", "lut", "mask", "mean", "offset", "scale", "variance", "zero_point"}
_COMPRESSED_ROLES = {"data", "indices", "nonzero_data", "quantized_data"}
_INDEX_DTYPES = {"bool", "int32", "int64"}
# Exporters and quantizers keep these as buffers or constants, though they are made of parameters.
_ONCE_LEARNED = re.compile(r"_frozen_param|_prop_tensor_constant|_fused|(weight|bias)$")


def parameter_counts(
    tasks: Tasks, origins: Sequence[TaskOrigin], graph: RecordGraph | None
) -> dict[Hashable, int | None]:
    """By a weight's identity. None where its stored bytes are no plain tensor."""
    counts: dict[Hashable, int | None] = {}
    learned = {} if graph is None else _learned(graph)
    for task, origin in zip(tasks.tasks, origins, strict=True):
        is_constant = task.kind not in ("product", "convolution") and _reads_nothing_learned(origin, learned)
        for weight, count in _counts(task):
            if weight.parameter_count is not None:
                count = weight.parameter_count
            elif is_constant:
                count = 0
            # Equal bytes are stored once, so a bias may also be another op's zero point.
            counts[weight.identity] = counts.get(weight.identity) or count
    for _, weight in tasks.loose:
        counts[weight.identity] = weight.parameter_count if weight.parameter_count is not None else _plain(weight)
    if learned:
        counts |= dict.fromkeys(_copies(tasks.tasks, origins, learned, counts), 0)
    return counts


def _elements(dims: Sequence[int] | None) -> int | None:
    return None if dims is None else math.prod(dims)


def _plain(weight: TaskWeight) -> int | None:
    dtype, dims, role = weight.shape
    is_setting = role in _SETTING_ROLES or (role or "").endswith(" scales")
    return 0 if is_setting or dtype in _INDEX_DTYPES or dims == () else _elements(dims)


def _counts(task: Task) -> Iterator[tuple[TaskWeight, int | None]]:
    if not task.weights:
        return
    name = stem(task.op)
    if _VULKAN_PACKED.fullmatch(name):
        yield from zip(task.weights, _vulkan_counts(task, name), strict=True)
    elif name.startswith("constexpr_"):
        whole = _elements(task.outputs[-1].shape.dims) if task.outputs else None
        yield from ((each, whole if each.shape.role in _COMPRESSED_ROLES else 0) for each in task.weights)
    elif leading := _LEADING.get(name, 1 if "quantize_" in name else None):
        # A node's weights are in the order of its inputs.
        held = sum(bool(each.weights) for each in task.inputs[:leading])
        for at, weight in enumerate(task.weights):
            count = _operand(task, weight, is_typed=name.startswith(("dequantize_", "CONV", "DEPTH", "TRANSPOSE_")))
            yield weight, 0 if at >= held else count and count * _PER_BYTE.get(name, 1)
    else:
        # Cortex-M's convolutions end in their multipliers and shifts.
        held = len(task.weights) - 2 * (task.op.startswith("cortex_m::") and "conv" in name)
        for at, weight in enumerate(task.weights):
            yield weight, _operand(task, weight, is_typed=task.kind in ("product", "convolution")) if at < held else 0


def _operand(task: Task, weight: TaskWeight, is_typed: bool) -> int | None:
    """With `is_typed`, an integer is a quantized bias and no index."""
    dtype, dims, role = weight.shape
    if is_typed:
        return _elements(dims) if dtype == "int32" else _plain(weight)
    # Backends without scalars give one the rank of the other operand.
    is_scalar = dims is not None and math.prod(dims) == 1 and role != "bias" and task.node is not None
    return 0 if is_scalar and "prelu" not in task.op.lower() else _plain(weight)


def _vulkan_counts(task: Task, name: str) -> list[int | None]:
    counts: list[int | None] = [0] * len(task.weights)
    at = next((at for at, each in enumerate(task.weights) if len(each.shape.dims or ()) > 1), None)
    source, result = (_first_dims(side) for side in (task.inputs, task.outputs))
    if at is None or not source or len(result) < (1 if "linear" in name else 2):
        return [_plain(each) for each in task.weights]
    channels = result[-1 if "linear" in name else 1]
    if "linear" in name:
        counts[at] = channels * source[-1]
    elif task.work and task.work.taps is not None:
        # A transposed filter is applied at each element of the input.
        counts[at] = task.work.taps * (source[1] if task.work.is_transposed else channels)
    else:
        counts[at] = _plain(task.weights[at])
    if sum("float" in each.shape.dtype for each in task.weights[at:]) > 1:
        counts[-1] = channels
    return counts


def _first_dims(operands: Sequence[TaskOperand]) -> tuple[int, ...]:
    return (operands[0].shape.dims or ()) if operands else ()


def _learned(graph: RecordGraph) -> dict[str, str | None]:
    """For each tensor that no input of the user's goes into, the first parameter that it is made of, or None."""
    found: dict[str, str | None] = {}
    for name in (each for each in graph.inputs if each not in graph.user_inputs):
        is_parameter = name.startswith("p_") or _ONCE_LEARNED.search(graph.parameters.get(name, name))
        found[name] = graph.parameters.get(name, name) if is_parameter else None
    for node in graph.nodes:
        if all(name in found for name in node.inputs):
            found |= dict.fromkeys(node.outputs, next(filter(None, (found[name] for name in node.inputs)), None))
    return found


def _reads_nothing_learned(origin: TaskOrigin, learned: dict[str, str | None]) -> bool:
    """Such as an op on a mask, or on a table of rotations. The tensors of a branch cannot be followed."""
    inputs = [name for node in origin.nodes for name in node.inputs]
    return any(name in learned for name in inputs) and not any(learned.get(name) or "/" in name for name in inputs)


def _copies(
    tasks: list[Task], origins: Sequence[TaskOrigin], learned: dict[str, str | None], counts: dict[Hashable, int | None]
) -> Iterator[Hashable]:
    """A tied weight that is stored for each of its readers counts at the first, as in `named_parameters()`."""
    first: dict[Hashable, Hashable] = {}
    for task, origin, weights in zip(tasks, origins, used_weights(tasks), strict=True):
        if task.kind not in ("product", "convolution", "lookup"):
            continue
        names = frozenset(learned.get(name) for node in origin.nodes for name in node.inputs) - {None}
        for weight in (each for each in weights if names and len(each.shape.dims or ()) > 1 and counts[each.identity]):
            matrices = frozenset(name for name in names if not (name or "").endswith("bias"))
            if first.setdefault((matrices, counts[weight.identity]), weight.identity) != weight.identity:
                yield weight.identity
