"""Which axis of which tensor is the context, in attention over a static cache such as Hugging Face's.

An axis is never taken for the context merely because its size equals the context's length. The axis starts at the
caches, where `index_put` names it, and at the causal mask, which compares constant positions with those being written.
It is followed through each op that is known to treat its elements one by one, so that a shorter tensor is the start of
the longer one.

A write past the new end fails. So in a call that succeeds the mask hides all that is cut off, the softmax gives it a
weight of zero, and it adds nothing to a sum. Each op along the axis has to show that. Scores are assumed to be ordinary
numbers.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowerlens.base.units import format_tensor
from lowerlens.formats.executorch.optimizer.arrays import array_of, constant
from lowerlens.formats.executorch.optimizer.graph import DYNAMIC_VIEW, Items, MethodGraph, Node, Value, scalar
from lowerlens.formats.executorch.optimizer.moves import is_move, is_standard, keeps_order, moved_from, order_of

# A softmax gives exactly zero for a score that is this far below an ordinary one. Some masks add no more than this.
_HIDDEN, _MOST_ORDINARY = -1e9, 1e8
# What is known of some elements: their one value, None if they are ordinary numbers, and NaN if they may be anything.
Known = float | None


class UnprovedError(Exception):
    """Its message says how the length may affect a result."""


class Along(NamedTuple):
    """Counted from the last axis, as -1, so that broadcasting keeps it. Zero is for a tensor that lacks the context."""

    axis: int
    # The first position, which a causal mask always shows, and those that are cut off.
    first: Known = None
    rest: Known = None


def written_axis(node: Node) -> tuple[int, Value] | None:
    """For `cache[:, :, positions] = …`, that axis and those positions."""
    if node.op not in ("aten::index_put.out", "aten::index_put_") or not isinstance(node.arguments[1], Items):
        return None
    indices = [(at, each) for at, each in enumerate(node.arguments[1].values) if each and each.kind == "tensor"]
    if len(indices) != 1 or indices[0][1].dtype != "int64" or len(indices[0][1].dims) != 1:
        return None
    return indices[0][0] - len(node.source.dims), indices[0][1]


def _whole(value: Value) -> Value:
    """The first value that has all of its elements, and no others."""
    while value.maker and keeps_order(value.maker) and not value.is_mutable:
        value = value.maker.source
    return value


def _sum(one: Known, other: Known) -> Known:
    if one is not None and other is not None:
        return one + other
    number = other if one is None else one
    return None if number is None or abs(number) < _MOST_ORDINARY else number


def _product(one: Known, other: Known) -> Known:
    if one is not None and other is not None:
        return one * other
    return math.nan if _sum(one, other) is not None else 0 if 0 in (one, other) else None


def _ordinary(*numbers: Known) -> Known:
    return None if all(_sum(each, None) is None for each in numbers) else math.nan


def _maximum(one: Known, other: Known) -> Known:
    return one if other == -math.inf else _ordinary(one, other)


def _choice(condition: Known, one: Known, other: Known) -> Known:
    return one if condition == 1 or one == other else other if condition == 0 else _ordinary(one, other)


def _negation(truth: Known) -> Known:
    return truth if truth is None else 1 - truth


_ELEMENTWISE: dict[str, Callable[..., Known]] = {
    **dict.fromkeys(("XNNAdd", "aten::add.out"), _sum),
    **dict.fromkeys(("XNNMultiply", "aten::mul.out"), _product),
    **dict.fromkeys(("XNNDiv", "XNNTanh", "aten::div.out", "aten::tanh.out"), _ordinary),
    **dict.fromkeys(("aten::mul.Scalar_out", "aten::div.Scalar_out"), _ordinary),
    "XNNMaximum": _maximum,
    "aten::where.self_out": _choice,
    "aten::logical_not.out": _negation,
}
# For each comparison that shows a position, which argument has the cache's positions.
_CAUSAL = {"aten::le.Tensor_out": 0, "aten::ge.Tensor_out": 1}


def _known(array: NDArray[Any]) -> Known:
    least, most = float(array.min()), float(array.max())
    return least if least == most else _ordinary(least, most)


class ContextAxes:
    """Finding them edits nothing, and raises `UnprovedError` on any doubt."""

    def __init__(self, graph: MethodGraph, caches: dict[Value, int], tokens: int) -> None:
        self.graph, self.tokens = graph, tokens
        [self.length] = {cache.dims[axis] for cache, axis in caches.items()}
        self.found = {cache: Along(axis) for cache, axis in caches.items()}
        writes = (written_axis(node) for cache in caches for node in cache.readers if node.source is cache)
        self.positions = {_whole(each[1]) for each in writes if each and not each[1].is_mutable}
        # Each reader gets a shorter constant of its own, since another may need the whole.
        self.constants: dict[tuple[Node, Value], int] = {}
        for node in graph.nodes():
            if along := self._result(node):
                self.found[node.result] = along
        for value, along in self.found.items():
            if along.axis and (value.is_output or not value.is_contiguous or value.dims[along.axis] != self.length):
                raise UnprovedError(f"{format_tensor(value.dtype, value.dims)} may reveal its length to the caller")

    def _axis(self, value: Value) -> int:
        return self.found[value].axis if value in self.found else 0

    def _result(self, node: Node) -> Along | None:
        has_context = any(map(self._axis, [*node.inputs, *(each.root for each in node.updates)]))
        if node.op in _CAUSAL and not has_context:
            return self._causal_mask(node)
        if not has_context:
            return self._elementwise(node) if node.name == "where" and node.source in self.found else None
        source, axis = self.found.get(node.source, Along(0)), self._axis(node.source)
        if node.name == "sym_size" and node.literal(1) % len(node.source.dims) != axis % len(node.source.dims):
            return None
        if node.op == "aten::copy_" and node.source.is_state and source == self.found.get(node.inputs[1]):
            return source if node.outputs else None
        if (write := written_axis(node)) and write[0] == axis and not any(map(self._axis, node.inputs[1:])):
            return source if node.outputs else None
        is_plain = node.is_pure and is_standard(node) and len(node.outputs) == 1
        if not (along := self._through(node, source) if is_plain else None):
            raise UnprovedError(f"{node.op} works on the whole cache in a way that may depend on its length")
        return along

    def _through(self, node: Node, source: Along) -> Along | None:
        if node.clamp not in (None, {"least": -math.inf, "most": math.inf}):
            return None
        if node.op in _ELEMENTWISE:
            return self._elementwise(node)
        if node.op in ("XNNBatchMatrixMultiply", "aten::bmm.out"):
            return None if node.settings.get("flags") else self._matrix_product(node)
        if not source.axis or any(map(self._axis, node.inputs[1:])):
            return None
        if is_move(node):
            return source._replace(axis=axis) if (axis := self._moved(node, source.axis)) else None
        if node.op == "aten::full_like.out":
            return Along(source.axis, node.literal(1), node.literal(1)) if node.literal(1) == 0 else None
        if node.op == "aten::eq.Scalar_out" and node.literal(1) == -math.inf:
            ends = (each if each is not None and math.isnan(each) else float(each == -math.inf) for each in source[1:])
            return Along(source.axis, *ends)
        is_last = source.axis == -1 and (node.call or node.literal(1) in (-1, len(node.source.dims) - 1))
        if node.op == "aten::any.out" and is_last and source.first == 1:
            return Along(0, 1, 1)
        if node.op in ("XNNSoftmax", "aten::_softmax.out") and is_last:
            if _ordinary(source.first) is not None or source.rest is None or not source.rest <= _HIDDEN:
                raise UnprovedError("no causal mask was found that hides the end of the cache from a softmax")
            return Along(-1, None, 0)
        return None

    def _causal_mask(self, node: Node) -> Along | None:
        keys, queries = node.inputs[_CAUSAL[node.op]], node.inputs[1 - _CAUSAL[node.op]]
        is_row = keys.data is not None and keys.is_plain and keys.dims[-1:] == (self.length,)
        if not (
            is_row
            and moved_from(queries) in self.positions
            and not queries.is_mutable
            and queries.dims[-1:] in ((), (1,))
        ):
            return None
        if (array_of(keys) != np.arange(self.length)).any():
            return None
        self.constants[node, keys] = -1
        return Along(-1, 1, 0)

    def _operand(self, node: Node, value: Value, axis: int) -> Along | None:
        """An operand of an op whose result has the context along an axis."""
        if self._axis(value):
            return self.found[value] if self._axis(value) == axis else None
        is_spread = not axis or len(value.dims) < -axis or value.dims[axis] == 1
        stored = self._stored(value)
        if stored is None:
            return self.found.get(value, Along(0)) if is_spread else None
        if is_spread:
            return Along(0, _known(stored), _known(stored))
        if value.is_in_blob:
            return None
        self.constants[node, value] = axis
        first, _, rest = np.split(stored, [1, self.tokens], axis)
        return Along(axis, _known(first), _known(rest))

    @staticmethod
    def _stored(value: Value) -> NDArray[Any] | None:
        return array_of(value) if value.data is not None and value.is_plain and value.count else None

    def _elementwise(self, node: Node) -> Along | None:
        tensors = [each for each in node.inputs if each.kind == "tensor"]
        axis = next(filter(None, map(self._axis, tensors)), 0)
        operands = [operand for each in tensors if (operand := self._operand(node, each, axis))]
        if len(operands) < len(tensors) or (node.op == "aten::add.out" and node.literal(2) != 1):
            return None
        function = _ELEMENTWISE[node.op]
        return Along(axis, function(*(each.first for each in operands)), function(*(each.rest for each in operands)))

    def _matrix_product(self, node: Node) -> Along | None:
        left, right = (self.found.get(each, Along(0)) for each in node.inputs[:2])
        if (left.axis, right.axis) == (0, -1):
            return Along(-1, _ordinary(right.first), _ordinary(right.rest))
        return Along(0) if (left.axis, right.axis) == (-1, -2) and _product(left.rest, right.rest) == 0 else None

    def _moved(self, node: Node, axis: int) -> int:
        """Zero if it is merged with another, or may be."""
        source, result = node.source, node.result
        if (order := order_of(node)) is not None:
            return order.index(axis % len(order)) - len(order)
        if node.name == "expand_copy":
            return axis
        if not keeps_order(node) or node.name in ("slice_copy", "narrow_copy", "select_copy", "XNNStaticSlice"):
            return 0
        if source.is_dynamic:
            # Bounds prove nothing, but a last size that is written out does.
            sizes = _sizes(node)
            return -1 if axis == -1 and sizes and sizes[-1] == self.length else 0
        behind = math.prod(source.dims[axis:])
        places = (at for at in range(-len(result.dims), 0) if math.prod(result.dims[at:]) == behind)
        return next((at for at in places if result.dims[at] == self.length), 0)

    def cut(self) -> None:
        shorter: dict[tuple[Value, int], Value] = {}
        for (node, value), axis in self.constants.items():
            if (value, axis) not in shorter:
                shorter[value, axis] = constant(np.take(array_of(value), range(self.tokens), axis))
                shorter[value, axis].form = value.form and replace(value.form, dims=None)
            self.graph.replace(value, shorter[value, axis], [node])
        for value, (axis, *_) in self.found.items():
            if axis:
                self._cut_value(value, axis)

    def _cut_value(self, value: Value, axis: int) -> None:
        def shortened(sizes: Any, size: Any = self.tokens) -> tuple[Any, ...]:
            return *sizes[:axis], size, *sizes[len(sizes) + axis + 1 :]

        value.dims = shortened(value.dims)
        value.table = value.table and value.table | {"dims": value.dims}
        if value.form and value.form.dims:
            value.form = replace(value.form, dims=shortened(value.form.dims))
        if (node := value.maker) is None or not (sizes := _sizes(node)) or sizes[axis] != self.length:
            return
        if node.call:
            node.settings = node.settings | {"dims": shortened(sizes)}
        elif isinstance(items := node.arguments[1], Items):
            old, new = items.values[axis], scalar(self.tokens)
            node.arguments[1] = items._replace(values=shortened(items.values, new))
            new.readers[node] = None
            if old and old not in node.inputs:
                del old.readers[node]


def _sizes(node: Node) -> tuple[Any, ...]:
    """The shape that a node is told to give."""
    if node.op == "XNNStaticReshape":
        return tuple(node.settings.get("dims", ()))
    has_sizes = node.op in (DYNAMIC_VIEW, "aten::view_copy.out", "aten::expand_copy.out")
    items = node.arguments[1] if has_sizes else None
    return tuple(each and each.literal for each in items.values) if isinstance(items, Items) else ()
