"""What is compiled into a program and shows in none of its steps' names or shapes. A static argument ends up here."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lowerlens.formats.xla.fields import text
from lowerlens.formats.xla.hlo.index import Body, Indexed
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.models.profile.model import Setting

_FLOATS = {"f16": np.float16, "f32": np.float32, "f64": np.float64}
# They follow from where the other instructions are, and from how the file was written.
_PLUMBING = frozenset(("parameter", "get-tuple-element", "tuple", "bitcast", "broadcast", "fusion", "call", "copy"))
_BY_AXES = ("reduce", "reverse", "concatenate", "sort", "transpose")


def _float_type(dtype: str) -> Any:
    if dtype != "bf16":
        return _FLOATS.get(dtype)
    # Importing it takes as long as loading a profile of a million events.
    import ml_dtypes

    return ml_dtypes.bfloat16


def _number(literal: Any, dtype: str) -> str | None:
    """Alike from text, which has decimal digits, and from a proto."""
    listed = (literal.f32s, literal.f64s, literal.s32s, literal.s64s, literal.u32s, literal.u64s, literal.preds)
    numbers = [each[0] for each in listed if each]
    if (float_type := _float_type(dtype)) is not None:
        if len(packed := literal.f16s or literal.bf16s) == np.dtype(float_type).itemsize:
            numbers = np.frombuffer(packed, float_type).astype(float).tolist()
        with np.errstate(over="ignore"):
            return str(float_type(float(numbers[0]))).removesuffix(".0") if numbers else None
    if packed := literal.s8s or literal.s16s or literal.u8s or literal.u16s:
        numbers = [int.from_bytes(packed[:2], "little", signed=dtype.startswith("s"))]
    return str(numbers[0]).lower() if numbers and dtype[0] in "sup" else None


def _setting(module: HloModule, each: Indexed) -> tuple[str, str] | None:
    stored = each.stored
    if each.opcode == "constant":
        shape = module.shapes.of(stored.shape).shape
        value = _number(stored.literal, shape.dtype) if shape and shape.dims == () else None
        return (f"{shape.dtype} constant", value) if shape and value else None
    if each.opcode == "slice":
        return "start of a slice", str([axis.start for axis in stored.slice_dimensions])
    if each.opcode == "compare":
        return "comparison", text(stored.comparison_direction)
    if each.opcode in _BY_AXES:
        return f"axes of a {each.opcode}", str(stored.dimensions[:])
    return None if each.opcode in _PLUMBING else ("operation", each.opcode)


def _sources(module: HloModule, body: Body) -> dict[Indexed, str | None]:
    """A constant has no line, so it gets that of what reads it."""
    found: dict[Indexed, str | None] = {}
    for each in reversed(body.instructions):
        found[each] = module.stacks.source(each.stored.metadata) or found.get(each)
        found |= dict.fromkeys(each.operands, found[each])
    return found


def settings_of(module: HloModule) -> Iterator[Setting]:
    for body in module.index.bodies:
        sources = _sources(module, body)
        for each in body.instructions:
            if found := _setting(module, each):
                yield Setting(*found, sources[each])
