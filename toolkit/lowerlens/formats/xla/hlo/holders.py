"""Whose value a buffer holds. That is not always who makes it: a scan's stack of results begins as nameless zeros."""

from typing import NamedTuple

from lowerlens.formats.xla.hlo.arguments import Argument
from lowerlens.formats.xla.hlo.flow import Flow, FlowNode, members_of
from lowerlens.formats.xla.hlo.index import Index, Indexed
from lowerlens.formats.xla.hlo.owners import HloOwner, HloOwners, shared_owner
from lowerlens.formats.xla.hlo.scopes import (
    BACKWARD,
    FORWARD,
    RECOMPUTE,
)


class Holder(NamedTuple):
    module: str | None = None
    stage: str | None = None
    source: str | None = None
    saved: bool | None = None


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
        self._read_later: dict[FlowNode, bool] = {}

    def of(self, name: str, position: tuple[int, ...]) -> Holder:
        """Of the value at a position in an instruction's result."""
        if (maker := self._index.by_name.get(name)) is None:
            return Holder()
        node, owner = self._flow.by_instruction.get(maker), self._owners.of(maker)
        if carry := self._carries.get((maker, position[0] if position else 0)):
            written = self._owners.carried(carry)
            if written.is_stacked or owner.module is None or maker.opcode == "while":
                owner = self._by_later_readers(carry, written.owner)
            node = carry
        elif node and node.parent and owner.module == self._owners.of_steps[node.parent].module:
            owner = self._in_a_layer(node, owner)
        saved = None if node is None else owner.stage == FORWARD and self._is_read_later(node)
        return Holder(owner.module, owner.stage, owner.source, saved)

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

    def _is_read_later(self, node: FlowNode) -> bool:
        if node not in self._read_later:
            owners = self._owners
            readers = (
                owners.named(each.instruction) if each.is_carry else owners.of_steps[each] for each in node.consumers
            )
            self._read_later[node] = any(each.stage in (BACKWARD, RECOMPUTE) for each in readers)
        return self._read_later[node]
