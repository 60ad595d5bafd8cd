"""Replace the guard of decomposed attention by one that looks only at the mask.

PyTorch gives zeros for a row whose scores are all minus infinity, where a softmax gives NaN. To find such rows, the
guard passes five times over all scores of all heads, in kernels that XNNPACK lacks. If the scores are finite before
the mask is added, the mask alone tells the rows, once for all heads and layers. Inside XNNPACK such a row of the mask
is raised to zero, so that its softmax is finite, and that is then multiplied by zero. Other rows keep every bit.
"""

import math
from typing import NamedTuple

import numpy as np

from lowerlens.formats.executorch.optimizer.arrays import array_of, number
from lowerlens.formats.executorch.optimizer.graph import (
    MethodGraph,
    Node,
    Origin,
    Step,
    Value,
    can_replace,
    kernel,
    scalar,
    xnnpack_node,
)
from lowerlens.formats.executorch.optimizer.moves import moved_from

_WHERE, _NOT, _ANY, _EQUAL = (
    f"aten::{name}" for name in ("where.self_out", "logical_not.out", "any.out", "eq.Scalar_out")
)
_PRODUCTS = {"XNNBatchMatrixMultiply", "aten::bmm.out"}
_SCALINGS = {"XNNMultiply", "XNNDiv", "aten::mul.out", "aten::mul.Scalar_out", "aten::div.out", "aten::div.Scalar_out"}


class _Guard(NamedTuple):
    where: Node
    softmax: Node
    # Both are None for attention without a mask.
    add: Node | None
    mask: Value | None


def replace_attention_guards(graph: MethodGraph) -> None:
    rows = _Rows(graph)
    for node in graph.nodes():
        if node.op != _WHERE or not (guard := _match(node)):
            continue
        where, softmax, add, mask = guard
        if mask is None or _hides_no_row(mask):
            if can_replace(where.result, softmax.result):
                graph.replace(where.result, softmax.result)
                graph.remove(where, "no row of this attention is wholly masked")
        elif add and _fits_in_call(guard):
            _guard_in_call(graph, guard, *rows.factors(mask, add.call or add, where.origin))
        elif not (mask.is_private or mask.is_in_blob):
            arguments = [rows.seen(mask, where, where.origin), softmax.result, number(0)]
            graph.substitute(where, kernel(_WHERE, arguments, where.result, where.origin), _REASON)


_REASON = "the mask alone tells which rows are wholly masked"


def _made_by(value: Value, *ops: str) -> Node | None:
    return value.maker if value.maker and value.maker.op in ops and not value.is_mutable else None


def _match(where: Node) -> _Guard | None:
    """For `where(not(any(not(scores == -inf))), 0, softmax(scores))`."""
    value, zeros, weights = where.inputs
    steps = []
    for op in (_NOT, _ANY, _NOT, _EQUAL):
        if not (node := _made_by(value, op)):
            return None
        steps.append(node)
        value = node.source
    scores, last = value, (-1, len(value.dims) - 1)
    softmax = _made_by(weights, "XNNSoftmax", "aten::_softmax.out")
    if not softmax or softmax.source is not scores or not (softmax.call or softmax.literal(1) in last):
        return None
    is_by_row = steps[1].literal(1) in last and steps[1].literal(2) is True and steps[3].literal(1) == -math.inf
    is_plain = all(each.is_contiguous and not each.is_mutable for each in (scores, weights, where.result))
    if not (is_by_row and is_plain and _is_zero(zeros) and where.result.dtype == weights.dtype == "float32"):
        return None
    if where.result.dims != weights.dims:
        return None
    if _is_product(scores):
        return _Guard(where, softmax, None, None)
    add = _made_by(scores, "XNNAdd", "aten::add.out")
    if not add or not (_has_no_range(add) if add.call else add.literal(2) == 1):
        return None
    masks = [each for each in add.inputs[:2] if not _is_product(each)]
    if len(masks) != 1 or masks[0].is_mutable or masks[0].dtype != "float32":
        return None
    return _Guard(where, softmax, add, masks[0]) if masks[0].is_contiguous and masks[0].dims else None


def _has_no_range(node: Node) -> bool:
    return node.clamp in (None, {"least": -math.inf, "most": math.inf})


def _is_zero(value: Value) -> bool:
    if value.data is not None:
        return not any(value.data.read())
    fill = _made_by(value, "aten::full_like.out", "aten::full.out")
    return fill is not None and repr(fill.literal(1)) in ("0", "0.0")


def _is_product(value: Value) -> bool:
    """Whether these are the raw scores, which are taken to be finite."""
    while scaling := _made_by(value := moved_from(value), *_SCALINGS):
        if any(each.count != 1 for each in scaling.inputs[1:]):
            return False
        value = scaling.source
    return _made_by(value, *_PRODUCTS) is not None


def _hides_no_row(mask: Value) -> bool:
    if (shown := _condition(mask)) and shown.data is not None:
        return bool(array_of(shown).any(-1).all())
    return mask.data is not None and bool((array_of(mask) != -np.inf).any(-1).all())


def _fits_in_call(guard: _Guard) -> bool:
    """Whether the guard alone reads the scores and their softmax, which both change in a masked row."""
    where, softmax, add, mask = guard
    assert add and mask
    if not (add.call and softmax.call) or mask.is_in_blob or (mask.maker and mask.maker.call is add.call):
        return False
    pending, seen = [add.result, softmax.result], {where, softmax}
    while pending:
        value = pending.pop()
        others = [each for each in value.readers if each not in seen and each.name != "full_like"]
        if value.is_output or any(each.op not in (_EQUAL, _NOT, _ANY) for each in others):
            return False
        seen.update(others)
        pending += [each.result for each in others]
    return True


def _guard_in_call(graph: MethodGraph, guard: _Guard, floor: Value, factor: Value) -> None:
    where, softmax, add, mask = guard
    assert add and mask
    raised, weights = mask.like(), softmax.result.like()
    raised.form, weights.form = mask.form, softmax.result.form
    raised.is_private = weights.is_private = True
    graph.add(xnnpack_node("XNNMaximum", [mask, floor], raised, softmax.origin), add)
    graph.replace(mask, raised, [add])
    where.result.form = where.result.form or softmax.result.form
    graph.add(xnnpack_node("XNNSoftmax", [softmax.source], weights, softmax.origin), softmax)
    graph.add(xnnpack_node("XNNMultiply", [weights, factor], where.result, softmax.origin), softmax)
    graph.remove(where, _REASON, "replaced", "XNNMultiply")


class _Rows:
    """What is worked out once for each mask, before its first use."""

    def __init__(self, graph: MethodGraph) -> None:
        self._graph = graph
        self._seen: dict[Value, tuple[Value, int]] = {}
        self._factors: dict[Value, tuple[Value, Value]] = {}

    def _add(self, op: str, arguments: list[Value], result: Value, before: Step, origin: Origin) -> Value:
        self._graph.add(kernel(op, arguments, result, origin), before)
        return result

    def seen(self, mask: Value, before: Step, origin: Origin) -> Value:
        """Whether each row has a position that is not masked. It needs only kernels that the guard had."""
        position = before.position if isinstance(before, Node) else before.nodes[0].position
        if mask not in self._seen or self._seen[mask][1] > position:
            if (shown := _condition(mask)) is None:
                hidden = self._add(_EQUAL, [mask, scalar(-math.inf)], mask.like("bool"), before, origin)
                shown = self._add(_NOT, [hidden], mask.like("bool"), before, origin)
            rows = shown.like("bool", (*shown.dims[:-1], 1))
            self._seen[mask] = self._add(_ANY, [shown, scalar(-1), scalar(True)], rows, before, origin), position
        return self._seen[mask][0]

    def factors(self, mask: Value, before: Step, origin: Origin) -> tuple[Value, Value]:
        """For each row, the least that its mask may be, and what its softmax is multiplied by."""
        seen = self.seen(mask, before, origin)
        if seen not in self._factors:
            floor, factor = (
                self._add(_WHERE, [seen, number(shown), number(0)], seen.like("float32"), before, origin)
                for shown in (-math.inf, 1)
            )
            self._factors[seen] = floor, factor
        return self._factors[seen]


def _condition(mask: Value) -> Value | None:
    """The booleans, for a mask that was made as `where(shown, 0, -inf)`."""
    if where := _made_by(mask, _WHERE):
        shown, *numbers = where.inputs
        is_usable = shown.dims == mask.dims and shown.is_contiguous and not shown.is_mutable
        if is_usable and list(map(_only_number, numbers)) == [0, -math.inf]:
            return shown
    return None


def _only_number(value: Value) -> object:
    if value.dims:
        return None
    if value.data is not None:
        return array_of(value).item()
    return made.literal(0) if (made := _made_by(value, "aten::scalar_tensor.out")) else None
