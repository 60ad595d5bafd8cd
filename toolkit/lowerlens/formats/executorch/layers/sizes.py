"""The sizes of tensors, and a task's FLOPs and bytes at those sizes.

A record writes sizes as arithmetic in symbols, such as `2*s0 + 1`. They are parsed, and never run.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from lowerlens.formats.executorch.dtypes import LARGEST_BYTES
from lowerlens.formats.executorch.etrecord.graph import Sizes
from lowerlens.formats.executorch.layers.tasks import Task
from lowerlens.formats.executorch.work import flops_of
from lowerlens.models.shapes import Dims, Shape, shapes_text

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"Max": max, "Min": min, "FloorDiv": operator.floordiv}
# Real ones are far shorter, and this keeps both the nesting and the numbers small.
_MOST_LETTERS = 200


def value_of(formula: str, symbols: Mapping[str, int]) -> int | None:
    """None if it has another symbol, or is more than integer arithmetic."""
    try:
        return _value(ast.parse(formula, mode="eval").body, symbols) if len(formula) <= _MOST_LETTERS else None
    except (SyntaxError, ValueError, LookupError, ZeroDivisionError):
        return None


def _value(node: ast.expr, symbols: Mapping[str, int]) -> int:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name):
            return symbols[name]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_value(operand, symbols)
        case ast.BinOp(left=left, op=op, right=right):
            return _OPERATORS[type(op)](_value(left, symbols), _value(right, symbols))
        case ast.Call(func=ast.Name(id=name), args=[left, right]):
            return _FUNCTIONS[name](_value(left, symbols), _value(right, symbols))
    raise ValueError


class Amounts(NamedTuple):
    flops: int | None
    moved_bytes: int | None
    is_bound: bool
    detail: str | None


def amounts_of(task: Task, dims: Sequence[Dims | None], is_bound: bool) -> Amounts:
    """`dims` are of its inputs and then its results."""
    shapes = [Shape(each.shape.dtype, own) for each, own in zip((*task.inputs, *task.outputs), dims, strict=True)]
    inputs, outputs = shapes[: len(task.inputs)], shapes[len(task.inputs) :]
    result = outputs[0].dims if outputs else None
    flops = flops_of(task.work, [each.dims for each in inputs], result) if task.work else None
    detail = f"{shapes_text(each for each in inputs if each.dims)} → {shapes_text(outputs)}" if outputs else None
    is_bound |= task.is_in_branch or bool(task.work and task.work.is_cached)
    moved = _moved_bytes(task, inputs, outputs)
    return Amounts(_plausible(flops), _plausible(moved), is_bound and not task.is_bookkeeping, detail)


def dims_at(sizes: Sizes, symbols: Mapping[str, int]) -> Dims | None:
    values = [size if isinstance(size, int) else value_of(size, symbols) for size in sizes]
    return None if None in values else tuple(value or 0 for value in values)


def _plausible(amount: int | None) -> int | None:
    return amount if amount is not None and 0 <= amount < LARGEST_BYTES else None


@cache
def dtype_bits(dtype: str) -> int | None:
    """Every backend's name for a type has its width in it."""
    width = re.search(r"[0-9]{1,3}", dtype) if not dtype.startswith("dtype_") else None
    return 8 if dtype == "bool" else int(width[0]) if width else None


def is_float(dtype: str) -> bool:
    return "float" in dtype or dtype.startswith("fp")


def shape_bytes(shape: Shape) -> int | None:
    bits = dtype_bits(shape.dtype)
    return None if bits is None or shape.dims is None else (math.prod(shape.dims) * bits + 7) // 8


def _moved_bytes(task: Task, inputs: list[Shape], outputs: list[Shape]) -> int | None:
    if task.is_bookkeeping:
        return 0
    if not (task.knows_weights and outputs):
        return None
    if task.kind in ("lookup", "store"):
        sizes = 2 * [shape_bytes(each) for each in (outputs if task.kind == "lookup" else inputs[:1])]
    else:
        # A backend may list its scalar settings as inputs of no shape.
        activations = [
            shape for shape, each in zip(inputs, task.inputs, strict=True) if not each.weights and shape.dims
        ]
        sizes = [*map(shape_bytes, activations + outputs), *(weight.size for weight in task.weights)]
    return None if None in sizes else sum(filter(None, sizes))
