"""Who reads whose result, seen through tuples, bitcasts, calls and whatever a loop hands on unchanged."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TypeAlias

from lowerlens.formats.xla.hlo.index import COLLECTIVE, Body, Index, Indexed, is_done
from lowerlens.wire.limits import check_limit

CALLERS = ("while", "conditional", "call")
_OPENED = ("fusion", "async-start", "conditional")
_RENAMING = ("bitcast", "opt-barrier", "add-dependency", "domain")
_IDLE = frozenset(("get-tuple-element", "tuple", "parameter", "constant", *_RENAMING))


@dataclass(eq=False, slots=True)
class FlowNode:
    """An instruction that does work, an argument or a constant; or one of the values that a loop carries."""

    instruction: Indexed
    name: str
    # Its position in `Flow.steps`, if it is one of them.
    step: int | None = None
    parent: "FlowNode | None" = None
    region: str | None = None
    # Whether it runs steps of its own. A computation that is called again has its steps under its first caller.
    is_container: bool = False
    # For a carried value, its position in the loop's state.
    member: int | None = None
    producers: list["FlowNode"] = field(default_factory=list)
    consumers: list["FlowNode"] = field(default_factory=list)
    # Its positions in the program's result.
    outputs: tuple[int, ...] = ()

    @property
    def is_carry(self) -> bool:
        return self.member is not None


_Held: TypeAlias = FlowNode | list["_Held"] | None


def _member(held: _Held, position: int) -> _Held:
    if isinstance(held, list):
        return held[position] if 0 <= position < len(held) else None
    return held


def _leaves(held: _Held) -> list[FlowNode]:
    if isinstance(held, FlowNode):
        return [held]
    found: dict[FlowNode, None] = {}
    waiting, opened = list[_Held]([held]), set[int]()
    while waiting:
        if isinstance(held := waiting.pop(), FlowNode):
            found[held] = None
        elif held and id(held) not in opened:
            opened.add(id(held))
            waiting += held[::-1]
    return list(found)


def _link(held: _Held, consumer: FlowNode) -> None:
    for producer in _leaves(held):
        producer.consumers.append(consumer)
        consumer.producers.append(producer)


def members_of(each: Indexed | None) -> list[Indexed]:
    return [] if each is None else each.operands if each.opcode == "tuple" else [each]


def _is_handed_on(result: Indexed, position: int) -> bool:
    is_member = result.opcode == "get-tuple-element" and result.stored.tuple_index == position
    return is_member and [each.opcode for each in result.operands] == ["parameter"]


class Flow:
    def __init__(self, index: Index) -> None:
        self._index, self._entered = index, set[Body]()
        # In the order in which they run, a container before its contents.
        self.steps: list[FlowNode] = []
        self.carries: list[FlowNode] = []
        self.arguments: dict[int, FlowNode] = {}
        self.constants: list[FlowNode] = []
        result = self._enter(index.entry, None, None, [], 1)
        for position, member in enumerate(result if isinstance(result, list) else [result]):
            for node in _leaves(member):
                node.outputs += (position,)

    @cached_property
    def by_instruction(self) -> dict[Indexed, FlowNode]:
        return {node.instruction: node for node in self.steps}

    def callers_of(self, each: Indexed) -> list[Indexed]:
        """The containers around a step, from the entry's on."""
        found, node = list[Indexed](), self.by_instruction.get(each)
        while node and (node := node.parent):
            found.append(node.instruction)
        return found[::-1]

    def _enter(self, body: Body, caller: FlowNode | None, region: str | None, given: list[_Held], depth: int) -> _Held:
        check_limit("depth", depth, "the nesting of computations")
        self._entered.add(body)
        held: dict[Indexed, _Held] = {}
        for each in body.instructions:
            operands, opcode = list(map(held.get, each.operands)), each.opcode
            if opcode not in _IDLE:
                self.steps.append(node := FlowNode(each, each.name, len(self.steps), caller, region))
                held[each] = self._run(node, operands, depth + 1)
            elif opcode == "get-tuple-element":
                held[each] = _member(_member(operands, 0), each.stored.tuple_index)
            elif opcode == "tuple":
                held[each] = operands
            elif opcode in _RENAMING:
                held[each] = _member(operands, 0)
            elif opcode == "parameter" and caller:
                held[each] = _member(given, each.stored.parameter_number)
            elif opcode == "parameter":
                held[each] = self.arguments[each.stored.parameter_number] = FlowNode(each, each.name)
            else:
                held[each] = constant = FlowNode(each, each.name)
                self.constants.append(constant)
        return held.get(body.root) if body.root else None

    def _are_new(self, bodies: list[Body]) -> bool:
        return self._entered.isdisjoint(bodies) and len(set(bodies)) == len(bodies)

    def _run(self, node: FlowNode, operands: list[_Held], depth: int) -> _Held:
        opcode = node.instruction.opcode
        bodies = self._index.called(node.instruction) if opcode in CALLERS else []
        node.is_container = bool(bodies) and self._are_new(bodies)
        if not node.is_container:
            _link(operands, node)
        elif opcode == "call":
            return self._enter(bodies[0], node, None, operands, depth)
        elif opcode == "while":
            return self._loop(node, bodies, _member(operands, 0), depth)
        else:
            _link(operands[:1], node)
            for at, body in enumerate(bodies):
                _link(self._enter(body, node, f"branch {at}", operands[at + 1 : at + 2], depth), node)
        return node

    def _loop(self, loop: FlowNode, bodies: list[Body], initial: _Held, depth: int) -> _Held:
        root = bodies[0].root
        is_tuple = root is not None and root.opcode == "tuple"
        members: list[_Held] = []
        carries: dict[int, FlowNode] = {}
        for at, result in enumerate(members_of(root)):
            members.append(_member(initial, at) if is_tuple else initial)
            if not _is_handed_on(result, at):
                carries[at] = FlowNode(loop.instruction, f"{loop.name}{{{at}}}", parent=loop, member=at)
                _link(members[at], carries[at])
                members[at] = carries[at]
        self.carries += carries.values()
        state = members if is_tuple else _member(members, 0)
        for condition in bodies[1:2]:
            self._enter(condition, loop, "condition", [state], depth)
        updated = self._enter(bodies[0], loop, "body", [state], depth)
        for at, carry in carries.items():
            _link(_member(updated, at) if is_tuple else updated, carry)
        return state


class FusedFlow(Flow):
    """The flow of single arrays: into fusions too, and member by member through branches and combined collectives.

    Its `steps` are not those of a schedule. An instruction can have several, and each has a producer for each operand.
    """

    def __init__(self, index: Index) -> None:
        # The nodes that give the result of each fusion.
        self.results: dict[Indexed, list[FlowNode]] = {}
        super().__init__(index)

    def _run(self, node: FlowNode, operands: list[_Held], depth: int) -> _Held:
        each, opcode = node.instruction, node.instruction.opcode
        if opcode in _OPENED and (bodies := self._index.called(each)) and self._are_new(bodies):
            node.is_container = True
            if opcode == "conditional":
                ends = [self._enter(one, node, None, operands[at + 1 : at + 2], depth) for at, one in enumerate(bodies)]
                width = max(len(end) if isinstance(end, list) else 0 for end in ends)
                merged: list[_Held] = [self._part(node, [_member(end, at) for end in ends]) for at in range(width)]
                return merged or self._part(node, ends)
            result = self._enter(bodies[0], node, None, operands, depth)
            self.results[each] = _leaves(result)
            return result
        if opcode in CALLERS:
            return super()._run(node, operands, depth)
        if _is_memberwise(opcode) and (len(operands) > 1 or isinstance(_member(operands, 0), list)):
            members = operands[0] if is_done(each) and isinstance(operands[0], list) else operands
            return [self._part(node, member) for member in members]
        for operand in operands:
            if isinstance(operand, FlowNode):
                operand.consumers.append(node)
                node.producers.append(operand)
            else:
                _link(operand, node)
        return node

    def _part(self, whole: FlowNode, given: _Held) -> FlowNode:
        self.steps.append(node := FlowNode(whole.instruction, whole.name, len(self.steps), whole.parent))
        _link(given, node)
        return node


@lru_cache(maxsize=256)
def _is_memberwise(opcode: str) -> bool:
    return opcode == "async-done" or bool(COLLECTIVE.match(opcode))
