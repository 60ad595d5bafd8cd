"""Why XNNPACK's partitioner skips a kernel, according to its configs in ExecuTorch 1.5 (backends/xnnpack/partition)."""

from enum import Enum, auto
from typing import NamedTuple

from lowerlens.formats.executorch.layers.tasks import Task, TaskOperand
from lowerlens.models.profile.op_names import stem

XNNPACK = "XnnpackBackend"

# Kernels that `optimize(exact=False)` can move into XNNPACK, where they are in float32.
_MOVABLE_NAMES = """
    _softmax add addmm bmm clamp convolution div gelu hardswish hardtanh leaky_relu linear mm mul permute_copy relu
    sigmoid slice_copy sub tanh
"""
# The other kernels that the partitioner has a config for. A max pool that it leaves becomes the one with indices.
_OTHER_NAMES = """
    _clone_dim_order _native_batch_norm_legit_no_training _to_copy _to_dim_order_copy abs avg_pool2d cat ceil clone
    constant_pad_nd cos exp floor log max max_pool2d_with_indices maximum mean minimum neg pow rsqrt sin sqrt
    unsqueeze_copy upsample_bilinear2d view_copy
"""
_MOVABLE = set(_MOVABLE_NAMES.split())
_TAKEN = _MOVABLE | set(_OTHER_NAMES.split())
# A config is for one overload. Its kernel is the plain `out`, but for these.
_OVERLOADS = {
    "max": "dim_max",
    "pow": "Tensor_Scalar_out",
    "slice_copy": "Tensor_out",
    "upsample_bilinear2d": "vec_out",
}
# Among a kernel's tensors, the positions of the weight and the bias, which XNNPACK packs when it loads.
_PACKED = {"addmm": (2, 0), "convolution": (1, 2), "linear": (1, 2), "mm": (1,)}


class Reason(Enum):
    NO_OP = auto()
    DTYPE = auto()
    FORM = auto()
    # Its weight is computed from other weights alone, or else is dequantized, or else depends on an input.
    CONSTANT_WEIGHT = auto()
    DEQUANTIZED_WEIGHT = auto()
    VARYING_WEIGHT = auto()
    UNKNOWN = auto()


class Cause(NamedTuple):
    reason: Reason
    # The kernel, as a sentence about this reason names it.
    subject: str


def kernel_name(task: Task) -> str:
    return stem(task.op).strip("_").removesuffix("_copy")


def packed_operands(task: Task) -> list[TaskOperand]:
    return [task.inputs[at] for at in _PACKED.get(stem(task.op), ()) if at < len(task.inputs)]


def is_movable(task: Task) -> bool:
    is_float32 = all(each.shape.dtype == "float32" for each in (*task.inputs, *task.outputs))
    return task.op.startswith("aten::") and stem(task.op) in _MOVABLE and is_float32 and _has_config(task)


def _has_config(task: Task) -> bool:
    return stem(task.op) in _TAKEN and task.op.partition(".")[2] == _OVERLOADS.get(stem(task.op), "out")


def refusal(task: Task, second_argument: object) -> Cause | None:
    """What the kernel alone shows. `second_argument` is None unless it is a literal."""
    name = kernel_name(task)
    if stem(task.op) not in _TAKEN:
        # It takes `relu`, so the kernel `relu_` says nothing of what the partitioner saw.
        return None if stem(task.op).removesuffix("_") in _TAKEN else Cause(Reason.NO_OP, name)
    if not _has_config(task):
        return Cause(Reason.NO_OP, f"{name}.{task.op.partition('.')[2].replace('_out', '').replace('out_', '')}")
    # The later results of a pool or a maximum are indices.
    dtypes = list(dict.fromkeys(each.shape.dtype for each in (*task.inputs, *task.outputs[:1])))
    if len(dtypes) > 1 or not {"float32", "float16"}.issuperset(dtypes) or (name, dtypes) == ("gelu", ["float16"]):
        return Cause(Reason.DTYPE, f"{name} on {' with '.join(dtypes)}")
    form = _refused_form(task, second_argument) if task.inputs and task.outputs else None
    return None if form is None else Cause(Reason.FORM, form)


def _refused_form(task: Task, second_argument: object) -> str | None:
    given, result = task.inputs[0].shape.dims or (), task.outputs[0].shape.dims or ()
    is_dynamic = task.inputs[0].is_dynamic or task.outputs[0].is_dynamic
    match stem(task.op):
        case "_softmax" if isinstance(second_argument, int) and second_argument not in (-1, len(given) - 1):
            return "softmax only over the last dimension"
        case "convolution" if len(given) > 4:
            return "convolution only in one or two dimensions"
        case "mean" if len(given) != 4 or result != (*given[:2], 1, 1):
            return "mean only over the last two of four dimensions, with keepdim"
        case "pow" if isinstance(second_argument, int | float) and (type(second_argument), second_argument) != (int, 2):
            return "pow only with the integer exponent 2"
        case "slice_copy" | "upsample_bilinear2d" if is_dynamic:
            return f"{kernel_name(task)} only with static shapes"
        case "unsqueeze_copy" if result != (*given, 1):
            return "unsqueeze only at the last dimension"
    return None
