"""Nodes that only move elements, whether they are kernels or XNNPACK's."""

from collections.abc import Iterator

from lowerlens.formats.executorch.optimizer.graph import DYNAMIC_VIEW, UNKNOWN, VIEW, Node, Value

# These give their input again, whatever its size.
_COPIES = {
    "alias_copy",
    "clone",
    "detach_copy",
    "lift_fresh_copy",
    "_clone_dim_order",
    "_to_dim_order_copy",
    "_to_copy",
}
_COPIES |= {"XNNCopy"}
_RESHAPES = {VIEW, "et_view", "view_copy", "squeeze_copy", "unsqueeze_copy", "XNNStaticReshape"}
# These give the elements in the order that they have, if they give as many.
_SELECTIONS = {"expand_copy", "repeat", "slice_copy", "select_copy", "narrow_copy", "XNNStaticSlice"}
_TO_THE_END = 2**63 - 1


def is_standard(node: Node) -> bool:
    """A custom op may have the name of one of ATen's."""
    return bool(node.call) or node.op in (VIEW, DYNAMIC_VIEW) or node.op.startswith(("aten::", "dim_order_ops::"))


def order_of(node: Node) -> tuple[int, ...] | None:
    """For a permute, the axis of the input that each axis of the result was."""
    if node.op == "XNNStaticTranspose":
        return tuple(node.settings.get("order", ()))
    if node.op == "aten::permute_copy.out" and (order := node.literal(1)) is not UNKNOWN:
        return tuple(axis % len(order) for axis in order)
    return None


def _keeps_numbers(node: Node) -> bool:
    if not (is_standard(node) and node.is_pure and node.inputs and len(node.outputs) == 1):
        return False
    source, result = node.source, node.result
    is_alike = source.dtype == result.dtype and (not node.call or source.form == result.form)
    return is_alike and source.is_contiguous and result.is_contiguous and not _clamps(node)


def _clamps(node: Node) -> bool:
    return node.clamp is not None and (node.clamp.get("least"), node.clamp.get("most")) != (-float("inf"), float("inf"))


def is_move(node: Node) -> bool:
    """Whether each element of its result is one of its first input's."""
    is_listed = node.name in _COPIES | _RESHAPES | _SELECTIONS or order_of(node) is not None
    return is_listed and _keeps_numbers(node)


def _is_copy(node: Node) -> bool:
    if node.op == "aten::slice_copy.Tensor_out":
        start, end, step = map(node.literal, (2, 3, 4))
        return start in (None, 0) and end in (None, _TO_THE_END) and step == 1
    if node.op == "aten::mul.Scalar_out":
        # Decomposed attention scales even by one.
        return bool(node.literal(1) == 1)
    order = order_of(node)
    is_alone = node.op == "aten::cat.out" and sum(each.kind == "tensor" for each in node.inputs) == 1
    return node.name in _COPIES or is_alone or (order is not None and order == tuple(range(len(order))))


def keeps_order(node: Node) -> bool:
    """Whether its result has the very bytes of its input. Equal bounds prove nothing of a dynamic tensor."""
    if not _keeps_numbers(node):
        return False
    if node.name in _RESHAPES or _is_copy(node):
        return True
    source, result = node.source, node.result
    if not (source.is_plain and result.is_plain and source.count == result.count):
        return False
    if (order := order_of(node)) is not None:
        moved = [axis for axis in order if source.dims[axis] != 1]
        return moved == sorted(moved)
    return node.name in _SELECTIONS


def is_identity(node: Node) -> bool:
    """For a node that keeps the order, whether it keeps the shape too."""
    return _is_copy(node) or (node.source.is_plain and node.result.is_plain and node.source.dims == node.result.dims)


def moved_from(value: Value) -> Value:
    """The value whose elements it has."""
    while value.maker and is_move(value.maker) and not value.is_mutable:
        value = value.maker.source
    return value


def final_readers(value: Value) -> Iterator[Node | None]:
    """Those that compute with its elements. None stands for the method's caller."""
    pending = [value]
    while pending:
        value = pending.pop()
        yield from [None] * value.is_output
        for reader in value.readers:
            if is_move(reader):
                pending.append(reader.result)
            elif reader.name not in ("sym_size", "sym_numel"):
                yield reader
