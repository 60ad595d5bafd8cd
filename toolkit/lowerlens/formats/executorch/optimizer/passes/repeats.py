"""Remove repeated work: compute once what several nodes compute from the same inputs."""

from collections.abc import Hashable

from lowerlens.formats.executorch.optimizer.graph import (
    UNKNOWN,
    Argument,
    Items,
    MethodGraph,
    Node,
    can_replace,
    is_unchanged,
)


def merge_repeats(graph: MethodGraph) -> None:
    firsts: dict[Hashable, Node] = {}
    for node in graph.nodes():
        # Convolutions that share a dynamic quantization give wrong numbers, with no error.
        if not (node.is_pure and node.outputs) or node.result.dtype == "qdint8":
            continue
        first = firsts.setdefault(key := _signature(node), node)
        if first is node:
            continue
        pairs = list(zip(node.outputs, first.outputs, strict=True))
        is_same = not first.is_removed and all(is_unchanged(each, first, node.position) for each in node.inputs)
        if is_same and all(not new.is_mutable and can_replace(old, new) for old, new in pairs):
            for old, new in pairs:
                graph.replace(old, new)
            graph.remove(node, "the same value was computed before")
        else:
            firsts[key] = node


def _signature(node: Node) -> Hashable:
    def of(argument: Argument) -> Hashable:
        if isinstance(argument, Items):
            return tuple(map(of, argument.values))
        if argument is None or argument in node.outputs:
            return None
        if argument.literal is not UNKNOWN:
            # As text, since 0.0 equals -0.0 and 1 equals True.
            return repr(argument.literal)
        if argument.is_in_blob:
            return argument.form, argument.dims
        return (
            argument
            if argument.data is None
            else (argument.data, argument.dtype, argument.dims, argument.is_contiguous)
        )

    results = tuple((each.kind, each.dtype, each.dims, each.form if node.call else None) for each in node.outputs)
    return node.op, tuple(map(of, node.arguments)), results, repr(node.settings), repr(node.clamp)
