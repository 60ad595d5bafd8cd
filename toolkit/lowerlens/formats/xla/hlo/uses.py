"""How a program uses its arguments: what each value is made from, which feed the model, and which come back changed."""

from collections.abc import Callable, Iterator, Set
from functools import cached_property
from typing import TypeAlias

from lowerlens.formats.xla.fields import text
from lowerlens.formats.xla.hlo.flow import FlowNode, FusedFlow
from lowerlens.formats.xla.hlo.index import COLLECTIVE, Index, Indexed
from lowerlens.formats.xla.hlo.scopes import BACKWARD, FORWARD, RECOMPUTE, is_traced, stage_of

# The numbers of the arguments that a value is made from, or None for too many to be a prepared weight.
Sources: TypeAlias = frozenset[int] | None
_NONE: frozenset[int] = frozenset()
# Enough for three quantized weights, with scales and zero points, that XLA has merged into one product.
MOST_SOURCES = 9
# An optimizer's update of one array is a few dozen instructions.
_MOST_FOLLOWED = 256
# Between a value and the product that reads it lie a few changes of type and layout.
MOST_MOVES = 8
UPDATES = ("dynamic-update-slice", "scatter")
LOOKUPS = ("gather", "dynamic-slice")
_MOVES = frozenset(("copy", "convert", "reshape", "transpose", "conditional", "async-done", "dynamic-update-slice"))


def dims_of(node: FlowNode) -> tuple[int, ...]:
    return tuple(node.instruction.stored.shape.dimensions)


def is_scalar(node: FlowNode) -> bool:
    shape = node.instruction.stored.shape
    return not shape.dimensions and not shape.tuple_shapes


def is_move(node: FlowNode) -> bool:
    """Whether it only hands an array on, perhaps in another type, order or place."""
    opcode = node.instruction.opcode
    return node.is_carry or opcode in _MOVES or bool(COLLECTIVE.match(opcode))


def factors_of(product: FlowNode) -> list[FlowNode]:
    """A library's further operands are a bias, a scale or what the result is added to."""
    return product.producers[:2]


class Uses:
    def __init__(self, index: Index, products: Set[Indexed]) -> None:
        self.flow = flow = FusedFlow(index)
        root = index.entry.root
        shape = root.stored.shape if root else None
        self.output_dims = [tuple(each.dimensions) for each in (shape.tuple_shapes or [shape] if shape else ())]
        self.products = {node: None for node in flow.steps if node.instruction in products}
        # Of the nodes that JAX named. XLA leaves most of its own without a name.
        self.stages: dict[FlowNode, str | None] = {}
        self.sources: dict[FlowNode, Sources] = {node: frozenset([at]) for at, node in flow.arguments.items()}
        self.sources |= dict.fromkeys(flow.constants, _NONE)
        self.frames: dict[FlowNode, int] = {}
        self.past_a_product: set[FlowNode] = set()
        self._read_stages()
        self.is_training = BACKWARD in self.stages.values()
        self._read_sources()

    def _read_stages(self) -> None:
        known: dict[bytes, tuple[bool, str | None]] = {}
        for node in self.flow.steps:
            metadata = node.instruction.stored.metadata
            self.frames[node] = metadata.stack_frame_id
            if (name := metadata.op_name) not in known:
                known[name] = is_traced(text(name)), stage_of(text(name))
            is_named, stage = known[name]
            if is_named:
                self.stages[node] = stage

    def _read_sources(self) -> None:
        sources, deep, has_loops = self.sources, self.past_a_product, bool(self.flow.carries)
        for node in self.flow.steps:
            producers, opcode = node.producers, node.instruction.opcode
            for each in producers if has_loops else ():
                if each.member is not None:
                    self._read_carry(each)
            if opcode in LOOKUPS and producers and len(dims_of(producers[0])) > 2:
                producers = producers[:1]  # One layer's or one expert's part of a stack of weights is still a weight.
            elif opcode == "dynamic-update-slice" and producers and self._is_stack(producers[0]):
                producers = producers[1:2]
            sources[node] = sources.get(producers[0]) if len(producers) == 1 else self._joined(producers)
            if node in self.products or not deep.isdisjoint(producers):
                deep.add(node)
        for carry in self.flow.carries:
            self._read_carry(carry)

    def _is_stack(self, node: FlowNode) -> bool:
        return node.is_carry and bool(node.producers) and self.sources.get(node.producers[0]) == _NONE

    def _joined(self, nodes: list[FlowNode]) -> Sources:
        found = _NONE
        for each in nodes:
            if (own := self.sources.get(each)) is None:
                return None
            if own and own is not found:
                found = found | own if found else own
        return found if len(found) <= MOST_SOURCES else None

    def _read_carry(self, carry: FlowNode) -> None:
        """Inside its loop only its start is known yet. An array that starts as a constant will not stay one."""
        for outer in carry.producers:
            if outer.is_carry and outer not in self.sources:
                self.sources[outer] = self._joined(outer.producers[:1])
        known = [each for each in carry.producers if each in self.sources]
        found = self._joined(known)
        is_open = len(known) < len(carry.producers) and found == _NONE and not all(map(is_scalar, known))
        self.sources[carry] = None if is_open else found
        if is_open or not self.past_a_product.isdisjoint(known):
            self.past_a_product.add(carry)

    @cached_property
    def feeding(self) -> set[FlowNode]:
        """What the model is computed from, in one trip of any loop around the whole step."""
        stages = self.stages
        waiting = [node for node, stage in stages.items() if stage in (FORWARD, RECOMPUTE)]
        # Some optimizers have products of their own.
        products = (each for each in self.products if stages.get(each) or not self.is_training)
        waiting += (factor for each in products for factor in factors_of(each))
        found = set(waiting)
        while waiting:
            node = waiting.pop()
            is_outer_loop = node.member is not None and self.is_training and not stage_of(node.instruction.op_name)
            for each in node.producers[:1] if is_outer_loop else node.producers:
                if each not in found:
                    found.add(each)
                    waiting.append(each)
        return found

    def following(self, start: FlowNode, passes: Callable[[FlowNode, FlowNode], bool]) -> Iterator[FlowNode]:
        """It, and what is made from it nearby. `passes` takes a producer and its consumer."""
        found, seen = [start], {start}
        for node in found:
            yield node
            for each in node.consumers[:_MOST_FOLLOWED]:
                if each not in seen and len(found) < _MOST_FOLLOWED and passes(node, each):
                    seen.add(each)
                    found.append(each)

    def meetings(self, number: int) -> Iterator[tuple[FlowNode, FlowNode]]:
        """Where an argument first meets something else: its own value there, and the reader."""
        own = frozenset([number])

        def is_own(node: FlowNode) -> bool:
            return node.is_carry or self.sources.get(node) == own

        for view in self.following(self.flow.arguments[number], lambda _, reader: is_own(reader)):
            yield from ((view, each) for each in view.consumers if not is_own(each))

    def is_optimizers(self, product: FlowNode) -> bool:
        """Some optimizers, such as Muon, have products. One without a name is told by what made its factors."""
        if product in self.stages:
            return self.is_training and self.stages[product] is None and product not in self.feeding
        makers = factors_of(product)
        for _ in range(MOST_MOVES):
            makers = [each if each in self.stages or not each.producers else each.producers[-1] for each in makers]
        unstaged = (each for each in makers if self.stages.get(each, BACKWARD) is None)
        return self.is_training and any(each in self.past_a_product and each not in self.feeding for each in unstaged)

    def returned(self, argument: FlowNode) -> FlowNode | None:
        """The result of its own shape that it becomes, outside any gradient and without being multiplied."""
        dims = dims_of(argument)

        def passes(node: FlowNode, reader: FlowNode) -> bool:
            if reader in self.products:
                return node in reader.producers[2:]
            return not self.stages.get(reader) and reader.instruction.opcode not in ("broadcast", "reduce", "gather")

        ends = (each for each in self.following(argument, passes) if each.outputs)
        return next(
            (each for each in ends if any(self.output_dims[at : at + 1] == [dims] for at in each.outputs)), None
        )

    def gradients_returned(self, candidates: list[list[int]]) -> dict[int, FlowNode]:
        """By argument. JAX returns gradients in the order of the tree, and `candidates` has each tree's leaves."""
        ends = [node for node in (*self.flow.steps, *self.flow.carries) if node.outputs and node in self.past_a_product]
        results = sorted(((at, node) for node in ends for at in node.outputs), key=lambda each: each[0])
        results = [each for each in results if self.stages.get(each[1]) != FORWARD and each[0] < len(self.output_dims)]
        best: dict[int, FlowNode] = {}
        best_fit = (0, 0, 0.0)
        backward = (each for each in self.products if self.stages.get(each) == BACKWARD)
        read = (self.sources.get(factor) for each in backward for factor in factors_of(each))
        read_backward = {at for each in read if each and len(each) == 1 for at in each}
        for numbers in candidates if self.is_training else ():
            waiting: dict[tuple[int, ...], list[int]] = {}
            for number in reversed(numbers):
                waiting.setdefault(dims_of(self.flow.arguments[number]), []).append(number)
            found = {own.pop(): node for at, node in results if (own := waiting.get(self.output_dims[at]))}
            # Where only some leaves of one shape have a gradient, nothing tells which.
            found = {at: node for at, node in found.items() if not waiting[dims_of(self.flow.arguments[at])]}
            # A teacher has its student's shapes, but no backward pass.
            fit = len(found), len(read_backward.intersection(found)), len(found) / max(len(numbers), 1)
            if fit > best_fit:
                best, best_fit = found, fit
        return best
