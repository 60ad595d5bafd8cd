"""Merge two permutes in a row into one, or remove both if they cancel."""

from dataclasses import replace

from lowerlens.formats.executorch.optimizer.graph import (
    MethodGraph,
    Node,
    Value,
    can_read,
    can_replace,
    integers,
    is_unchanged,
)
from lowerlens.formats.executorch.optimizer.moves import is_move, order_of


def join_permutes(graph: MethodGraph) -> None:
    for second in graph.nodes():
        if (back := _order(second)) is None or not (first := second.source.maker) or (there := _order(first)) is None:
            continue
        source, between = first.source, first.result
        if between.is_mutable or not is_unchanged(source, first, second.position):
            continue
        order = tuple(there[axis] for axis in back)
        if order == tuple(range(len(order))) and can_replace(second.result, source):
            graph.replace(second.result, source)
            graph.remove(second, "it undoes the permute before it")
        elif len(between.readers) == 1 and not between.is_output and _can_take(second, source):
            graph.substitute(second, _permute(second, source, order), "it is merged with the permute before it")


def _order(node: Node) -> tuple[int, ...] | None:
    return order_of(node) if is_move(node) else None


def _can_take(node: Node, source: Value) -> bool:
    return can_read(node, source) and not source.is_in_blob and (not node.call or source.form == node.source.form)


def _permute(like: Node, source: Value, order: tuple[int, ...]) -> Node:
    if like.call:
        return replace(like, arguments=[source], settings=like.settings | {"order": order})
    return replace(like, arguments=[source, integers(order), *like.arguments[2:]])
