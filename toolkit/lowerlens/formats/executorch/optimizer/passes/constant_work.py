"""Compute once what depends on no input, unless storing the result would cost much for the time that it saves.

Weights in a .ptd count as inputs, since another .ptd can take its place.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from lowerlens.formats.executorch.optimizer.arrays import evaluate, is_exact_in_numpy, needed_inputs
from lowerlens.formats.executorch.optimizer.graph import UNKNOWN, MethodGraph, Node, Value, can_share, is_dead
from lowerlens.formats.executorch.optimizer.moves import keeps_order

# Runs nodes on the real runtime, and gives some of their results as constants.
Run = Callable[[Sequence[Node], Sequence[Value]], Sequence[Value]]
# A result is worth its bytes in the file if making it writes this many times as many.
_WORK_PER_BYTE = 8
# Their results hold nothing yet.
_EMPTY = ("empty", "_empty_dim_order")


class Room:
    """How much the file may still grow for results that save little."""

    def __init__(self, size: int) -> None:
        self.size = size


class _Cost(NamedTuple):
    # The bytes that making a value writes, and the stored bytes that only it needs. Both are shared out among readers.
    work: float
    freed: float


def fold_constant_work(graph: MethodGraph, own_keys: Collection[str], room: Room, run: Run | None) -> None:
    """`own_keys` are those of the named data in the program itself. Without `run`, arithmetic stays."""
    nodes = constant_nodes(graph, own_keys, with_arithmetic=run is not None)
    wanted = _worth_storing(nodes, room)
    cone = _cone(nodes, wanted)
    known: dict[Value, Value] = {}
    for node in cone:
        is_ready = all(each in known or each.data is not None for each in needed_inputs(node))
        if is_ready and is_exact_in_numpy(node) and (made := evaluate(node, known)):
            known[node.result] = made
    if run and (rest := [each for each in wanted if each not in known]):
        known.update(zip(rest, run(_cone(nodes, rest, with_shapes=True), rest), strict=True))
    for value in (each for each in wanted if each in known):
        graph.replace(value, known[value])
    for node in reversed(cone):
        if is_dead(node):
            edits = len(graph.edits)
            graph.remove(node, _REASON, "folded", "constant")
            graph.edits[edits:] = [each._replace(change="folded", reason=_REASON) for each in graph.edits[edits:]]


_REASON = "it depends on no input, so its result is stored"


def constant_nodes(graph: MethodGraph, own_keys: Collection[str], with_arithmetic: bool) -> list[Node]:
    made: set[Value] = set()

    def is_constant(value: Value) -> bool:
        if value.form and value.form.constant:
            return all(
                each.key is None or each.key in own_keys for each in (value.form.constant, value.form.scales) if each
            )
        return value in made or (value.data is not None and value.is_plain and not value.is_mutable)

    found = []
    for node in graph.nodes():
        inputs = needed_inputs(node)
        is_fixed = all(each.literal is not UNKNOWN for each in node.inputs if each.kind != "tensor")
        is_static = all(each.size and not (each.is_dynamic or each.is_mutable) for each in node.outputs)
        if not (node.is_pure and node.outputs and is_fixed and is_static and all(map(is_constant, inputs))):
            continue
        # XNNPACK treats a value that it computes from its own constants as another constant, and chooses kernels
        # accordingly.
        if node.name in _EMPTY or (node.call and all(each.is_in_blob for each in inputs)):
            continue
        if node.delegate and not all(key in own_keys for key in node.delegate["keys"]):
            continue
        if is_exact_in_numpy(node) or with_arithmetic:
            found.append(node)
            made.update(node.outputs)
    return found


def _costs(nodes: list[Node]) -> dict[Value, _Cost]:
    inside, costs = set(nodes), dict[Value, _Cost]()
    for node in nodes:
        work, freed = 0.0 if node.is_alias else float(sum(each.size for each in node.outputs)), 0.0
        for value in set(needed_inputs(node)):
            if value not in costs:
                costs[value] = _Cost(0, value.size)
            shares = len(value.readers)
            work += costs[value].work / shares
            freed += costs[value].freed / shares if inside.issuperset(value.readers) else 0
        costs |= dict.fromkeys(node.outputs, _Cost(work / len(node.outputs), freed / len(node.outputs)))
    return costs


def _worth_storing(nodes: list[Node], room: Room) -> list[Value]:
    """From the last on: a node whose result is not stored stays, and so its own inputs come into question."""
    costs, folded, wanted = _costs(nodes), set(nodes), []
    for node in reversed(nodes):
        read = [each for each in node.outputs if each.is_output or not folded.issuperset(each.readers)]
        growth = sum(each.size - costs[each].freed for each in read)
        if keeps_order(node) and node.source.data is not None:
            growth = 0  # It shares the bytes of its input.
        is_cheap = sum(costs[each].work for each in read) >= _WORK_PER_BYTE * growth
        if not all(map(_is_storable, read)) or not (is_cheap or growth <= room.size):
            folded.discard(node)
        else:
            room.size -= 0 if is_cheap else int(growth)
            wanted += read
    return wanted


def _is_storable(value: Value) -> bool:
    return value.is_contiguous and not value.is_private and can_share(value, Value())


def _cone(nodes: list[Node], wanted: Sequence[Value], with_shapes: bool = False) -> list[Node]:
    """The nodes that some values are made by, in their order."""
    needed, found = set(wanted), []
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            found.append(node)
            needed.update(node.inputs if with_shapes else needed_inputs(node))
    return found[::-1]
