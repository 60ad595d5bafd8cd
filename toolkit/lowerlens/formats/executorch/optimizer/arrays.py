"""Constants as arrays, and the nodes that NumPy works out with exactly the same bits as the runtime.

Those are the nodes that move elements, fill a tensor, or compute with integers and booleans.
"""

import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowerlens.formats.executorch.dtypes import numpy_dtype
from lowerlens.formats.executorch.optimizer.graph import UNKNOWN, Argument, Items, Node, Value
from lowerlens.formats.executorch.optimizer.moves import is_move, keeps_order, order_of
from lowerlens.wire.source import Extent, MemorySource, Source


def array_of(value: Value) -> NDArray[Any]:
    assert value.data is not None and value.is_contiguous
    return np.frombuffer(value.data.read(), numpy_dtype(value.dtype)).reshape(value.dims)


def extent_of(array: NDArray[Any]) -> Extent:
    return Extent(MemorySource(array.tobytes(), ""), 0, array.nbytes)


def constant(array: NDArray[Any]) -> Value:
    return Value(dtype=array.dtype.name, dims=array.shape, data=extent_of(array))


def number(value: float) -> Value:
    """A float32 scalar. XNNPACK gets it as an input, since the runtime frees a blob once it is loaded."""
    return constant(np.array(value, np.float32))


class _Permuted(Source):
    """Worked out when it is read, so that a program's weights are never all in memory."""

    def __init__(self, value: Value, order: tuple[int, ...]) -> None:
        self.name, self.size = "", value.size
        self.value, self.order = Value(dtype=value.dtype, dims=value.dims, data=value.data), order

    def _read(self, offset: int, size: int) -> bytes:
        # Deduplication compares the first bytes of every weight.
        if size < self.size // 64:
            moved, width = array_of(self.value).transpose(self.order), numpy_dtype(self.value.dtype).itemsize
            first = offset // width
            return moved.flat[first : first + size // width + 2].tobytes()[offset % width :][:size]
        return _permuted_bytes(self)[offset : offset + size]


@lru_cache(1)
def _permuted_bytes(source: _Permuted) -> bytes:
    return array_of(source.value).transpose(source.order).tobytes()


def permuted(value: Value, order: tuple[int, ...]) -> Value:
    dims = tuple(value.dims[axis] for axis in order)
    return Value(dtype=value.dtype, dims=dims, data=Extent(_Permuted(value, order), 0, value.size))


def _along(axis: int, array: NDArray[Any], index: Any) -> NDArray[Any]:
    return np.asarray(array[(*[slice(None)] * (axis % array.ndim), index)])


def _valid(indices: NDArray[Any]) -> NDArray[Any]:
    """NumPy counts a negative index from the end, where these kernels fail."""
    if (indices < 0).any():
        raise IndexError
    return indices


_MOVES: dict[str, Callable[..., Any]] = {
    "aten::expand_copy.out": lambda array, *_: array,
    "aten::slice_copy.Tensor_out": lambda array, axis, *ends: _along(axis, array, slice(*ends)),
    "aten::select_copy.int_out": lambda array, axis, index: _along(axis, array, index),
    "aten::cat.out": np.concatenate,
    "aten::embedding.out": lambda table, indices, *_: table[_valid(indices)],
    "aten::index_select.out": lambda array, axis, indices: np.take(array, _valid(indices), axis),
    "aten::gather.out": lambda array, axis, indices, _: np.take_along_axis(array, _valid(indices), axis),
    "aten::where.self_out": np.where,
}
_FILLS: dict[str, Callable[..., Any]] = {
    "aten::full.out": lambda _dims, number: number,
    "aten::full_like.out": lambda _like, number, _format: number,
    "aten::scalar_tensor.out": lambda number: number,
    "aten::zeros.out": lambda _dims: 0,
    "aten::ones.out": lambda _dims: 1,
}
_OF_INTEGERS: dict[str, Callable[..., Any]] = {
    "aten::arange.start_out": np.arange,
    "aten::logical_not.out": np.logical_not,
    "aten::logical_and.out": np.logical_and,
    "aten::bitwise_and.Tensor_out": np.bitwise_and,
    "aten::bitwise_or.Tensor_out": np.bitwise_or,
    "aten::any.out": lambda array, axis, keeps: array.any(axis, keepdims=keeps),
    "aten::add.out": lambda one, other, alpha: one + alpha * other,
    "aten::sub.out": lambda one, other, alpha: one - alpha * other,
    "aten::mul.out": np.multiply,
    **{
        f"aten::{name}.{overload}_out": getattr(operator, name)
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
        for overload in ("Scalar", "Tensor")
    },
}
_CASTS = {"aten::_to_copy.out", "dim_order_ops::_to_dim_order_copy.out"}
_INTEGERS = {"int64", "bool"}


def needed_inputs(node: Node) -> list[Value]:
    """Those whose elements count. A fill needs no more than a shape."""
    return [] if node.op == "aten::full_like.out" else [each for each in node.inputs if each.kind == "tensor"]


def _function(node: Node) -> Callable[..., Any] | None:
    if len(node.outputs) != 1 or any(each.is_in_blob for each in node.inputs):
        return None
    if not all(each.is_contiguous for each in (*node.inputs, node.result)):
        return None
    dtype, dtypes = node.result.dtype, [each.dtype for each in needed_inputs(node)]
    if node.op in _FILLS:
        return _FILLS[node.op] if dtype in (*_INTEGERS, "float32") else None
    if node.op in _MOVES:
        moved = dtypes[1:] if node.name == "where" else dtypes if node.name == "cat" else dtypes[:1]
        return _MOVES[node.op] if set(moved) == {dtype} else None
    if node.op in _CASTS and dtypes[0] in _INTEGERS and dtype in (*_INTEGERS, "float32"):
        return lambda array, *_: array
    is_integral = {dtype, *dtypes} <= _INTEGERS and all(each.kind != "double" for each in node.inputs)
    return _OF_INTEGERS.get(node.op) if is_integral else None


def is_exact_in_numpy(node: Node) -> bool:
    is_permute = is_move(node) and order_of(node) is not None
    is_moved = (is_permute or keeps_order(node)) and not node.source.is_in_blob
    return is_moved or _function(node) is not None


def evaluate(node: Node, known: Mapping[Value, Value]) -> Value | None:
    """Its result as a constant. None if the kernel would fail, as on an index that is out of range."""

    def of(argument: Argument) -> Any:
        if isinstance(argument, Items):
            return list(map(of, argument.values))
        if argument is None or argument.literal is not UNKNOWN:
            return argument and argument.literal
        return array_of(known.get(argument, argument)) if argument in needed else None

    result, needed = node.result, needed_inputs(node)
    if keeps_order(node):
        return Value(dtype=result.dtype, dims=result.dims, data=known.get(node.source, node.source).data)
    if (order := order_of(node)) is not None:
        return permuted(known.get(node.source, node.source), order)
    function = _function(node)
    assert function
    try:
        with np.errstate(over="raise"):
            array = np.asarray(function(*map(of, node.arguments[:-2]))).astype(numpy_dtype(result.dtype))
        is_spread = node.op in _FILLS or node.name == "expand_copy"
        return constant(np.broadcast_to(array, result.dims)) if is_spread or array.shape == result.dims else None
    except (IndexError, ValueError, TypeError, ArithmeticError):
        return None
