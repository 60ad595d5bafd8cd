"""Which instruction's value a buffer holds. That is not always its maker: a scan's stacked results begin as zeros."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from lowerlens.formats.xla.hlo.arguments import Argument
from lowerlens.formats.xla.hlo.flow import Flow, FlowNode, members_of
from lowerlens.formats.xla.hlo.index import Index, Indexed
from lowerlens.formats.xla.hlo.owners import HloOwner, HloOwners, shared_owner
from lowerlens.formats.xla.hlo.scopes import (
    BACKWARD,
    FORWARD,
    RECOMPUTE,
)

GRADIENTS, SAVED, WORKSPACE = "gradients", "saved activations", "workspace"
# These leave a value what it was.
_RESTATING = {"convert", "copy", "transpose", "bitcast", "reshape", "parameter", "fusion"}
_MOST_RESTATEMENTS = 4
_LATE = (BACKWARD, RECOMPUTE)


class Holder(NamedTuple):
    module: str | None = None
    stage: str | None = None
    source: str | None = None
    saved: bool | None = None
    # GRADIENTS, SAVED or WORKSPACE. Missing in a file without JAX's names.
    purpose: str | None = None
    # A loop fills it part by part.
    is_stack: bool = False


def _place(each: Indexed) -> tuple[Indexed, int]:
    """The instruction that makes a result, and the member of its tuple."""
    member = 0
    while each.opcode in ("bitcast", "get-tuple-element") and each.operands:
        each, member = each.operands[0], each.stored.tuple_index
    return each, member


class Holders:
    def __init__(self, index: Index, flow: Flow, owners: HloOwners, arguments: dict[int | None, Argument]) -> None:
        self._index, self._flow, self._owners = index, flow, owners
        self.arguments = arguments
        # What a loop starts with, has inside, leaves after a trip and returns all lies in the same bytes.
        self._carries: dict[tuple[Indexed, int], FlowNode] = {}
        parameters: dict[Indexed, list[Indexed]] = {}
        for carry in flow.carries:
            loop, at = carry.instruction, carry.member or 0
            bodies = index.called(loop)
            if loop not in parameters:
                parameters[loop] = [one for body in bodies for one in body.instructions if one.opcode == "parameter"]
            ends = (members_of(each)[at : at + 1] for each in (*loop.operands[:1], bodies[0].root))
            places = [
                *((each, at) for each in (loop, *parameters[loop])),
                *(_place(one) for end in ends for one in end),
            ]
            for place in places:
                self._carries.setdefault(place, carry)

    def of(self, name: str, position: tuple[int, ...]) -> Holder:
        """Of the value at a position in an instruction's result."""
        if (maker := self._index.by_name.get(name)) is None:
            return Holder()
        node, owner = self._flow.by_instruction.get(maker), self._owners.of(maker)
        shape, is_stack = maker.stored.shape, False
        for member in position:
            shape = shape.tuple_shapes[member] if member < len(shape.tuple_shapes) else shape
        if carry := self._carries.get((maker, position[0] if position else 0)):
            written = self._owners.carried(carry)
            if written.is_stacked or owner.module is None or maker.opcode == "while":
                owner = self._by_later_readers(carry, written.owner)
            node, is_stack = carry, written.is_stacked
        elif node and node in self._read_later and (holder := self._of_original(node)).stage == FORWARD:
            return holder._replace(saved=True, purpose=SAVED, is_stack=False)
        elif node and node.parent and owner.module == self._owners.of_steps[node.parent].module:
            owner = self._in_a_layer(node, owner)
        saved = None if node is None else owner.stage == FORWARD and node in self._read_later
        purpose = SAVED if saved else GRADIENTS if node and self._is_gradient(node, owner, shape) else WORKSPACE
        return Holder(owner.module, owner.stage, owner.source, saved, purpose if self._has_names else None, is_stack)

    @cached_property
    def _has_names(self) -> bool:
        return any(each.is_named for each in self._owners.of_steps.values())

    def _owner(self, node: FlowNode) -> HloOwner | None:
        """None for an argument or a constant."""
        return self._owners.named(node.instruction) if node.is_carry else self._owners.of_steps.get(node)

    def _of_original(self, node: FlowNode) -> Holder:
        """Of the value that XLA gives another type or layout here, as the CPU widens a bf16 stack between two loops."""
        original = node
        for _ in range(_MOST_RESTATEMENTS):
            is_plain = original.step is not None and len(original.producers) == 1
            if not is_plain or self._owners.named(original.instruction).is_named:
                break
            if any(each.opcode not in _RESTATING for each, _ in self._index.inside(original.instruction)):
                break
            original = original.producers[0]
        else:
            return Holder()
        return Holder() if original is node else self.of(original.instruction.name, (original.member or 0,))

    def _in_a_layer(self, node: FlowNode, owner: HloOwner) -> HloOwner:
        """A scan's own ops take one trip's part out of a stack, or hand it on to the layer that reads it."""
        stacks = (self._owners.carried(each) for each in node.producers if each.is_carry)
        readers = [self._owners.of_steps[each] for each in node.consumers if not each.is_carry]
        for others in ([each.owner for each in stacks if each.is_stacked], readers):
            if module := shared_owner([each for each in others if each.module != owner.module], None).module:
                return owner._replace(module=module) if module.startswith(owner.module or "") else owner
        return owner

    def _by_later_readers(self, carry: FlowNode, owner: HloOwner) -> HloOwner:
        """A layer's input is stacked just as the loop got it, so only those who read the stack tell whose it is."""
        if owner.module != self._owners.named(carry.instruction).module:
            return owner
        readers = (self._owners.of_steps[each] for each in carry.consumers if not each.is_carry)
        shared = shared_owner([each for each in readers if each.module != owner.module], None)
        return owner._replace(module=shared.module or owner.module)

    @cached_property
    def _read_later(self) -> set[FlowNode]:
        """What the backward pass reads. XLA can put off a cheap forward op until then, and its operands wait too."""
        owners = self._owners.of_steps
        turn = min((at.step or 0 for at, each in owners.items() if each.has_product and each.stage in _LATE), default=0)
        late = [each for each in (*owners, *self._flow.carries) if (own := self._owner(each)) and own.stage in _LATE]
        found: set[FlowNode] = set()
        while late:
            for producer in late.pop().producers:
                if producer not in found:
                    found.add(producer)
                    late += [producer] if turn and (producer.step or 0) > turn else []
        return found

    def _is_gradient(self, node: FlowNode, owner: HloOwner, shape: Any) -> bool:
        """It has a weight's shape, comes from the backward pass, and no product of either pass needs it."""
        if extents(shape.dimensions) not in self._weight_extents or node in self._feeds_a_product:
            return False
        if owner.stage is None and (node.is_carry or not owner.is_named):
            return node in self._after_backward
        return owner.stage == BACKWARD

    @cached_property
    def _weight_extents(self) -> set[tuple[int, ...]]:
        """A scan's weights are stacked, and each trip makes the gradient of one layer's."""
        shapes = [each.shape.dims for each in self.arguments.values() if each.is_weight and each.shape]
        return {extents(dims[start:]) for dims in shapes if dims for start in range(1 + (len(dims) > 1))}

    @cached_property
    def _feeds_a_product(self) -> set[FlowNode]:
        products = [node for node, each in self._owners.of_steps.items() if each.has_product and each.stage]
        # A product that adds to a running sum of gradients does not need that sum.
        operands = (each for node in products for each in node.producers if not _is_summed_by(each, node))
        # In a loop of whole steps, a gradient reaches the next step's products through the optimizer.
        updates = {node for node, each in self._owners.of_steps.items() if each.is_named and not each.stage}
        return reached(operands, lambda node: () if node in updates else node.producers)

    @cached_property
    def _after_backward(self) -> set[FlowNode]:
        backward = (node for node, each in self._owners.of_steps.items() if each.stage == BACKWARD)
        return reached(backward, lambda node: node.consumers)


def _is_summed_by(value: FlowNode, step: FlowNode) -> bool:
    return value.is_carry and value in step.consumers


def extents(dims: Iterable[int]) -> tuple[int, ...]:
    """The same for an array and its transposes."""
    return tuple(sorted(each for each in dims if each != 1))


def reached(start: Iterable[FlowNode], onward: Callable[[FlowNode], Iterable[FlowNode]]) -> set[FlowNode]:
    found = set(waiting := list(start))
    while waiting:
        new = set(onward(waiting.pop())) - found
        found |= new
        waiting += new
    return found
