"""The shapes that ran. A program holds only upper bounds, so these follow from the number of tokens.

A record writes sizes as arithmetic in symbols, such as `2*s0 + 1`. They are parsed, and never run.
"""

import ast
import math
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import NamedTuple

from lowerlens.formats.executorch.dtypes import LARGEST_BYTES
from lowerlens.formats.executorch.etrecord.graph import EdgeNode, RecordGraph, Sizes
from lowerlens.formats.executorch.layers.language import token_axis
from lowerlens.formats.executorch.layers.tasks import Task, TaskOperand, TaskOrigin
from lowerlens.formats.executorch.pte.method import Method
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


class Sizer:
    """Without `tokens`, or for a method that has no dynamic length, shapes stay as they are stored."""

    def __init__(self, method: Method, graph: RecordGraph | None, tokens: int | None) -> None:
        axis = token_axis(method)
        self._bound = axis.length if axis and axis.is_bound else None
        self._tokens = tokens if tokens and self._bound and tokens <= self._bound else None
        self._graph = graph
        formulas = (size for name in graph.inputs for size in graph.sizes.get(name, ())) if graph else ()
        at_bound = (size for size in formulas if graph and graph.bounds.get(str(size)) == self._bound)
        self._symbol = str(next(at_bound, ""))
        self._both = cache(self._bound_and_actual)

    def _bound_and_actual(self, sizes: Sizes) -> tuple[Dims | None, Dims | None]:
        assert self._graph and self._tokens
        return dims_at(sizes, self._graph.bounds), dims_at(sizes, {self._symbol: self._tokens})

    def _recorded(self, nodes: Iterable[EdgeNode]) -> dict[Dims | None, set[Dims | None]]:
        """For the upper bound of each tensor around some nodes, what it comes to."""
        found = defaultdict(set)
        for name in (name for node in nodes for name in (*node.inputs, *node.outputs)):
            if self._graph and name in self._graph.sizes:
                bound, actual = self._both(self._graph.sizes[name])
                found[bound].add(actual)
        return found

    def _actual(self, task: Task, operand: TaskOperand, recorded: dict[Dims | None, set[Dims | None]]) -> Dims | None:
        """None if it cannot be told."""
        dims = operand.shape.dims
        if not operand.is_dynamic or dims is None:
            return dims
        if self._tokens is None:
            return None
        if len(recorded.get(dims, ())) == 1:
            return min(recorded[dims], key=str)
        # Without formulas, a dimension that is as long as the bound is the tokens, if it is the only one.
        fixed_last = task.kind == "product" and bool(task.weights)
        axes = [axis for axis, size in enumerate(dims[:-1] if fixed_last else dims) if size == self._bound]
        return (*dims[: axes[0]], self._tokens, *dims[axes[0] + 1 :]) if len(axes) == 1 else None

    def amounts(self, task: Task, origin: TaskOrigin) -> Amounts:
        operands = [*task.inputs, *task.outputs]
        recorded = self._recorded(origin.nodes) if self._tokens and any(each.is_dynamic for each in operands) else {}
        actual = [self._actual(task, each, recorded) for each in operands]
        is_bound = any(
            dims is None and each.shape.dims is not None for each, dims in zip(operands, actual, strict=True)
        )
        shapes = [Shape(each.shape.dtype, dims or each.shape.dims) for each, dims in zip(operands, actual, strict=True)]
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
