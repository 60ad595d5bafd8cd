"""The flow of a method: what each instruction does to its values, which values share their bytes, and its branches.

None of this is stored. Effects follow from the table of operators. A static view has no instruction and state has no
mark, so both are recognized by a tensor that is used before any write. Branches and loops are recovered from the jumps
that they were flattened into.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lowerlens.formats.executorch.delegates.backend import DelegateGraph
from lowerlens.formats.executorch.delegates.table import backend_of
from lowerlens.formats.executorch.operators import Access, Operator, operator_of
from lowerlens.formats.executorch.pte.method import Method, PteInstruction, Tensor
from lowerlens.wire.limits import check_limit


@dataclass
class Effect:
    reads: list[int] = field(default_factory=list)
    # Its results.
    writes: list[int] = field(default_factory=list)
    # What it changes besides, such as a cache. These are in `reads` too.
    updates: list[int] = field(default_factory=list)
    scratch: list[int] = field(default_factory=list)
    # A move or a view makes its one result mean the bytes of its first read, and copies nothing.
    aliases: bool = False
    # For an in-place operator, the value that it gives back, which means the bytes of its one result.
    returned: int | None = None
    # The operator or the backend is not known, so any of `reads` may really be written, or be a workspace.
    guessed: bool = False
    # Its backend may keep pointers to its arguments.
    fixed: bool = False

    @property
    def changed(self) -> list[int]:
        return [*self.writes, *self.updates, *self.scratch]

    @property
    def values(self) -> list[int]:
        return [*self.reads, *self.writes, *self.scratch, *([] if self.returned is None else [self.returned])]


def expand(method: Method, values: Iterable[int]) -> list[int]:
    """Lists are replaced by their items."""
    items = (item for value in values for item in method.lists.get(value, (value,)))
    return [item for item in items if 0 <= item < method.value_count]


def kernel_effect(method: Method, instruction: PteInstruction) -> Effect:
    """A kernel is given its schema's arguments, and then a value for what it gives back."""
    operator = operator_of(instruction.op or "")
    effect = None if operator is None else _declared(method, operator, instruction.arguments)
    return effect or _guessed(method, instruction.arguments)


def _declared(method: Method, operator: Operator, values: tuple[int, ...]) -> Effect | None:
    """None if the call is not of the declared form, as when another release gave the operator another schema."""
    arguments, returned = (values, []) if operator.returns == "nothing" else (values[:-1], expand(method, values[-1:]))
    accesses = operator.access_of_each(len(arguments))

    def having(*wanted: Access) -> list[int]:
        return expand(method, (value for value, access in zip(arguments, accesses, strict=True) if access in wanted))

    scratch = [value for value in having("scratch") if value in method.tensors_by_value]
    effect = Effect(having("read", "both"), having("write"), having("both"), scratch)
    first = expand(method, arguments[:1])
    match operator.returns:
        case "outs":
            return effect if effect.writes == returned else None
        case "first":
            fits = len(first) == len(returned) == 1
            return Effect(effect.reads, first, returned=returned[0]) if fits else None
        case "view":
            return Effect(effect.reads, returned, aliases=True) if len(first) == len(returned) == 1 else None
        case "new":
            return Effect(effect.reads, returned)
        case "nothing":
            return effect


def _guessed(method: Method, values: tuple[int, ...]) -> Effect:
    """All that holds for every kernel: what it gives back is written, and an out variant lists that last."""
    reads, writes = expand(method, values[:-1]), expand(method, values[-1:])
    if writes and len(reads) > len(writes) and reads[-len(writes) :] == writes:
        del reads[-len(writes) :]
    return Effect(reads, writes, guessed=True)


@dataclass
class Dataflow:
    tensors: dict[int, Tensor]
    instructions: list[PteInstruction]
    effects: list[Effect] = field(default_factory=list)
    # The planned tensor in whose bytes a view lives.
    owners: dict[int, int] = field(default_factory=dict)
    # Every value that the target of a move may stand for.
    moved: dict[int, list[int]] = field(default_factory=dict)
    state: set[int] = field(default_factory=set)
    # Tensors that could be state, a view, a result or a workspace: the file shows no difference.
    unclear: set[int] = field(default_factory=set)
    # Views of a move's target. The move points the target elsewhere, so nothing fills the bytes that they read.
    unwritten: set[int] = field(default_factory=set)

    def holders(self, value: int) -> list[int]:
        """The values whose bytes are touched when `value` is."""
        found, pending = {}, [value]
        while pending:
            holder = pending.pop()
            holder = self.owners.get(holder, holder)
            if holder not in found:
                found[holder] = True
                pending += self.moved.get(holder, ())
        return list(found)

    @cached_property
    def unsure(self) -> set[int]:
        """The tensors whose lifetimes rest on a guess."""
        values = (value for effect in self.effects if effect.guessed for value in effect.values)
        return {holder for value in (*values, *self.unclear) for holder in self.holders(value)}


class _Bytes(NamedTuple):
    arena: int
    offset: int
    size: int


class _Tracer:
    def __init__(self, method: Method) -> None:
        self.method = method
        self.flow = Dataflow(method.tensors_by_value, method.instruction_rows)
        self.places = {
            value: _Bytes(tensor.arena, tensor.offset_bytes or 0, tensor.size_bytes or 0)
            for value, tensor in self.flow.tensors.items()
            if tensor.arena is not None
        }
        self.outputs = set(expand(method, method.outputs))
        self.step = 0
        self.seen: set[int] = set()
        self.unread: set[int] = set()
        self.latest: dict[_Bytes, int] = {}

    @cached_property
    def last_uses(self) -> dict[int, int]:
        rows = enumerate(self.flow.instructions)
        steps = {value: step for step, each in rows for value in expand(self.method, each.arguments)}
        return steps | dict.fromkeys(self.outputs, len(self.flow.instructions))

    @cached_property
    def distinct_places(self) -> "np.ndarray[tuple[int, int], np.dtype[np.int64]]":
        return np.array(list(set(self.places.values())), np.int64).T

    def is_reused(self, place: _Bytes) -> bool:
        """Whether a tensor of another offset or size lies in these bytes. That never happens in the bytes of state."""
        arena, offset, size = self.distinct_places
        is_inside = (arena == place.arena) & (offset < place.offset + place.size) & (place.offset < offset + size)
        return int(np.count_nonzero(is_inside & (size > 0))) > 1

    def is_needed(self, owner: int) -> bool:
        """Whether its bytes are in use now, so that a tensor in the same place can only be a view of it."""
        if owner in self.flow.state:
            return True
        views = [view for view, held_by in self.flow.owners.items() if held_by == owner]
        return any(self.last_uses.get(value, -1) >= self.step for value in (owner, *views))

    def write(self, value: int) -> None:
        self.seen.add(value)
        self.unread.add(value)
        if place := self.places.get(value):
            self.latest[place] = self.flow.owners.get(value, value)

    def read(self, value: int) -> None:
        """A tensor read before any write is a view of the latest one in its place, or else is state."""
        if value not in self.seen and (place := self.places.get(value)):
            if place in self.latest:
                owner = self.flow.owners[value] = self.latest[place]
                if owner in self.flow.moved and place not in map(self.places.get, self.flow.holders(owner)[1:]):
                    self.flow.unwritten.add(value)
            else:
                self.flow.state.add(value)
                self.latest[place] = value
        self.seen.add(value)
        self.unread.discard(self.flow.owners.get(value, value))

    def meet(self, value: int) -> None:
        """An argument of an unknown operator. If it is new, the plan is taken to be sound, and says what it can be."""
        if value in self.seen or (place := self.places.get(value)) is None:
            self.read(value)
            return
        self.flow.unclear.add(value)
        latest = self.latest.get(place)
        may_be_view = latest is not None and (latest in self.unread or self.is_needed(latest))
        may_be_state = latest is None and not self.is_reused(place) and not self.is_written_later(value, place)
        if may_be_view or may_be_state:
            self.read(value)
        else:
            self.write(value)
            self.unread.discard(value)

    def is_written_later(self, value: int, place: _Bytes) -> bool:
        """Whether a kernel puts the result of other work in just these bytes."""
        returned = (each.arguments[-1:] for each in self.flow.instructions[self.step :] if each.kind == "kernel")
        return any(other != value and self.places.get(other) == place for each in returned for other in each)

    def overwrite(self, value: int) -> None:
        """An in-place operator fills a tensor. If that is new, it is a view, a loop's carry, or state."""
        if value not in self.seen and (place := self.places.get(value)):
            if place in self.latest and self.is_needed(self.latest[place]):
                self.read(value)
            elif place not in self.latest and self.last_uses[value] == self.step and not self.is_reused(place):
                # Nothing reads it under this name, so it is written for a view of it or for a later call.
                self.flow.unclear.add(value)
        self.write(value)

    def alias(self, source: int, target: int, is_move: bool) -> None:
        self.seen.add(target)
        place = self.places.get(target)
        if is_move or place is None or place != self.places.get(source):
            self.flow.moved.setdefault(target, []).append(source)
            if is_move and place:
                self.latest[place] = target
        elif (owner := self.flow.owners.get(source, source)) != target:
            self.flow.owners[target] = owner

    def delegate(self, instruction: PteInstruction, graph: DelegateGraph | None) -> Effect:
        """A call's arguments are its inputs and then its outputs, with no mark between them."""
        arguments, fixed = instruction.arguments, not backend_of(instruction.backend or "").movable_arguments
        inputs, outputs = (graph.input_count, graph.output_count) if graph else (None, None)
        is_known = inputs is not None and outputs is not None and inputs + outputs == len(arguments)
        split = inputs if is_known else self.guess_split(arguments)
        reads, writes = expand(self.method, arguments[:split]), expand(self.method, arguments[split:])
        return Effect(reads, writes, guessed=not is_known, fixed=fixed)

    def guess_split(self, arguments: tuple[int, ...]) -> int:
        split = max(len(arguments) - 1, 0)
        while split > 1 and self.looks_like_output(arguments[split - 1]):
            split -= 1
        return split

    def looks_like_output(self, value: int) -> bool:
        """New, and not sitting on a result that nothing has read, which would make it a view."""
        tensor = self.flow.tensors.get(value)
        if value in self.seen or tensor is None:
            return False
        # A tensor that is neither planned, stored nor an input gets its bytes from the caller, to be written.
        return (
            self.latest.get(self.places[value]) not in self.unread
            if value in self.places
            else tensor.storage == "runtime"
        )

    def effect(self, instruction: PteInstruction, graphs: Mapping[int, DelegateGraph]) -> Effect:
        if instruction.kind == "kernel":
            return kernel_effect(self.method, instruction)
        if instruction.delegate is not None:
            return self.delegate(instruction, graphs.get(instruction.delegate))
        if instruction.kind == "move":
            reads, writes = (
                expand(self.method, instruction.arguments[:1]),
                expand(self.method, instruction.arguments[1:]),
            )
            return Effect(reads, writes, aliases=len(reads) == len(writes) == 1)
        return Effect(expand(self.method, instruction.arguments))

    def apply(self, instruction: PteInstruction, effect: Effect) -> None:
        is_unknown_kernel = effect.guessed and instruction.kind == "kernel"
        for value in effect.reads:
            (self.meet if is_unknown_kernel else self.read)(value)
        if effect.aliases:
            self.alias(effect.reads[0], effect.writes[0], instruction.kind == "move")
        elif effect.returned is not None:
            self.overwrite(effect.writes[0])
            if effect.returned != effect.writes[0]:
                self.alias(effect.writes[0], effect.returned, is_move=False)
        else:
            for value in effect.changed:
                self.write(value)
            self.unread.difference_update(effect.scratch)
        self.flow.effects.append(effect)
        self.step += 1


def trace_dataflow(method: Method, graphs: Mapping[int, DelegateGraph]) -> Dataflow:
    tracer = _Tracer(method)
    for value in expand(method, method.inputs):
        tracer.write(value)
    for value, tensor in method.tensors_by_value.items():
        if tensor.arena is not None and (tensor.name or tensor.storage != "planned"):
            tracer.read(value)
    for instruction in method.instruction_rows:
        tracer.apply(instruction, tracer.effect(instruction, graphs))
    for value in expand(method, method.outputs):
        tracer.read(value)
    return tracer.flow


@dataclass(frozen=True)
class ControlFlow:
    # For each step, the conditional jumps that it lies under, outermost first, with the arm taken.
    arms: list[tuple[tuple[int, str], ...]]
    # First and last step of each loop, innermost first.
    loops: list[tuple[int, int]]

    def branch(self, step: int) -> str | None:
        return "/".join(f"{jump}:{arm}" for jump, arm in self.arms[step]) or None if self.arms else None


def recover_control(flow: Dataflow, false_values: set[int]) -> ControlFlow:
    written = {value for effect in flow.effects for value in effect.changed}
    count = len(flow.instructions)
    jumps = {
        step: (min(max(step - each.instruction + (each.jump_to or 0), 0), count), each.arguments[0])
        for step, each in enumerate(flow.instructions)
        if each.kind == "jump_false"
    }
    # A jump on a constant false is always taken: it ends a true arm by skipping the false one.
    skips = {step: target for step, (target, value) in jumps.items() if value in false_values - written}
    arms: list[tuple[tuple[int, str], ...]] = []
    inside: list[tuple[int, int, int]] = []  # The jump, where its false arm starts, and where that ends.
    for step in range(count):
        while inside and step >= inside[-1][2]:
            inside.pop()
        arms.append(tuple((jump, "true" if step < middle else "false") for jump, middle, _ in inside))
        if step in jumps and step not in skips and (middle := jumps[step][0]) > step + 1:
            end = max(skips.get(middle - 1, middle), middle)
            bound = count if not inside else inside[-1][1] if step < inside[-1][1] else inside[-1][2]
            if end <= bound:
                inside.append((step, middle, end))
                check_limit("depth", len(inside), "the nesting of branches")
    loops = [(target, step) for step, (target, _) in jumps.items() if target <= step]
    return ControlFlow(arms, sorted(loops, key=lambda loop: loop[1] - loop[0]))
