"""A buffer assignment: its allocations, and for each value who makes it, where it lies and how long it lives.

The assignment stores all but the lifetimes. Its heap trace is missing on the CPU and covers only part of the values on
the GPU, so lifetimes are worked out as XLA does in hlo_live_range.cc. The module is flattened into one sequence, in
which what a loop, a conditional, a call or an asynchronous start runs comes just before it; fusions are not entered.
Each value is then followed through tuples, calls and loops to its last use. Tuples themselves, which are tables of a
few pointers, are left out. Last, the lifetimes are counted in steps: thunks, or the instructions that do work.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from lowerlens.base.arrays import subtree_ends
from lowerlens.base.errors import FormatError
from lowerlens.base.units import format_bytes
from lowerlens.formats.xla.fields import text
from lowerlens.formats.xla.hlo.schema import first_array, shape_of
from lowerlens.models.memory.buffers import DEVICE, HOST, ON_CHIP, OTHER_SPACES
from lowerlens.models.shapes import Shape
from lowerlens.wire.limits import check_limit

# Keeps every sum of offsets and sizes inside 64 bits.
LARGEST_BYTES = 2**48
# An allocation's color is its memory space. 0 is the device's main memory, and this is Layout::kHostMemorySpace.
_HOST_COLOR = 5


class Allocation(NamedTuple):
    allocation: int
    size_bytes: int
    role: str | None
    parameter: int | None
    live_out: bool
    color: int
    space: str


def _role(stored: Any) -> str:
    if stored.is_entry_computation_parameter:
        return "parameter"
    if stored.is_constant:
        return "constant"
    if stored.is_thread_local:
        return "thread_local"
    return "output" if stored.maybe_live_out else "temporary"


def _spaces(colors: set[int], module: Any) -> dict[int, str]:
    """A GPU's other colors are pools in its main memory. A TPU's are VMEM (1) and its smaller on-chip memories.

    A module does not name its device, but only a TPU's layouts have tiles. All of them do, so a few tell.
    """
    others = colors - {0, _HOST_COLOR}
    computations = () if module is None else module.computations
    shapes = (each.shape for computation in computations for each in computation.instructions[-1:])
    is_tpu = bool(others) and any(first_array(shape).layout.tiles for shape in shapes)
    return {0: DEVICE, _HOST_COLOR: HOST} | dict.fromkeys(others, ON_CHIP if is_tpu else DEVICE)


def read_allocations(table: Sequence[Any], module: Any = None) -> list[Allocation]:
    """A hand-written program does not say which allocations the caller fills, so its roles are left missing.

    Give the `module` unless the device is known not to be a TPU.
    """
    table = table[:]
    roles, spaces = list(map(_role, table)), _spaces({each.color for each in table}, module)
    has_roles = not {"temporary", "constant"}.issuperset(roles)
    allocations = []
    for stored, role in zip(table, roles, strict=True):
        if not 0 <= stored.size <= LARGEST_BYTES:
            raise FormatError(f"is damaged: allocation {stored.index} has {stored.size:,} bytes.")
        known_role = role if has_roles or role == "constant" else None
        parameter = stored.parameter_number if role == "parameter" else None
        space = spaces[stored.color]
        allocations.append(
            Allocation(stored.index, stored.size, known_role, parameter, stored.maybe_live_out, stored.color, space)
        )
    return allocations


def memory_text(allocations: list[Allocation]) -> str:
    """The device's main memory by role, and then the other spaces."""
    reserved = [each for each in allocations if each.role != "thread_local"]
    by_role = Counter[str]()
    for each in reserved:
        if each.space == DEVICE:
            by_role[each.role or "virtual"] += each.size_bytes
    parts = [", ".join(f"{format_bytes(size)} {role}" for role, size in by_role.most_common())]
    for space, where in OTHER_SPACES.items():
        if size := sum(each.size_bytes for each in reserved if each.space == space):
            parts.append(f"{format_bytes(size)} {where}")
    return "; ".join(filter(None, parts)) or "not stated"


_CALLERS = ("while", "conditional", "call", "async-start")


@dataclass(eq=False, slots=True)
class Scheduled:
    stored: Any
    name: str
    opcode: str
    computation: "Computation"
    operands: list["Scheduled"] = field(default_factory=list)
    # A loop's condition and then its body, or a conditional's branches.
    called: list["Computation"] = field(default_factory=list)
    # The position in the sequence.
    time: int = 0


@dataclass(eq=False, slots=True)
class Computation:
    caller: Scheduled | None
    # Which of the caller's computations it is.
    position: int
    first_time: int
    last_time: int = 0
    root: Scheduled | None = None


class _Flattener:
    def __init__(self, module: Any) -> None:
        self.stored = {each.id: each for each in module.computations}
        self.orders = {each.key: each.value.instruction_ids for each in module.schedule.sequences}
        self.sequence: list[Scheduled] = []

    def enter(self, identity: int, caller: Scheduled | None, depth: int) -> Computation | None:
        """None for one that has no schedule or has been entered before."""
        check_limit("depth", depth, "the nesting of computations")
        if identity not in self.orders or identity not in self.stored:
            return None
        stored = self.stored.pop(identity)
        computation = Computation(caller, len(caller.called) if caller else 0, len(self.sequence))
        waiting = {each.id: each for each in stored.instructions}
        placed: dict[int, Scheduled] = {}
        for key in self.orders[identity]:
            if (found := waiting.pop(key, None)) is None:
                continue
            instruction = Scheduled(found, text(found.name), text(found.opcode), computation)
            instruction.operands = [placed[each] for each in found.operand_ids if each in placed]
            if instruction.opcode in _CALLERS:
                self.enter_called(instruction, depth + 1)
            instruction.time, placed[key] = len(self.sequence), instruction
            self.sequence.append(instruction)
        computation.last_time, computation.root = len(self.sequence) - 1, placed.get(stored.root_id)
        return computation

    def enter_called(self, caller: Scheduled, depth: int) -> None:
        identities = list(caller.stored.called_computation_ids)
        if caller.opcode == "while":
            identities.reverse()  # The body is stored first.
        for identity in identities:
            if called := self.enter(identity, caller, depth):
                caller.called.append(called)


def flattened(module: Any) -> list[Scheduled]:
    """Empty for a module that has no schedule."""
    flattener = _Flattener(module)
    flattener.enter(module.entry_computation_id, None, 1)
    return flattener.sequence


@dataclass(eq=False, slots=True)
class AssignedValue:
    maker: Scheduled
    # Where it is in the maker's result, if that is a tuple.
    index: tuple[int, ...]
    shape: Shape | None
    allocation: int
    offset: int
    size: int
    # The values that XLA must keep in the same bytes have the same number here.
    buffer: int
    first_time: int
    last_time: int

    @property
    def name(self) -> str:
        return f"{self.maker.name}{{{','.join(map(str, self.index))}}}" if self.index else self.maker.name

    @property
    def is_phi(self) -> bool:
        """Nothing computes it. It stands for whichever value the trip before, or the branch taken, left there."""
        is_inner_parameter = self.maker.opcode == "parameter" and self.maker.computation.caller is not None
        return is_inner_parameter or self.maker.opcode in ("while", "conditional")


# What an instruction's result holds: a value, a tuple by position, or nothing that has bytes.
_Held: TypeAlias = AssignedValue | dict[int, "_Held"] | None

_SAME_AS_OPERAND = {
    "bitcast",
    "add-dependency",
    "domain",
    "opt-barrier",
    "copy",
    "while",
    "async-update",
    "all-reduce-done",
}
# The member of its operand that each of these hands on.
_TAKES_MEMBER = {"async-done": 1, "all-gather-done": 1, "collective-permute-done": 1, "copy-done": 0}
# The member of its result in which each of these keeps its operands until it is done.
_KEEPS_OPERANDS = {"async-start": 0, "all-gather-start": 0, "collective-permute-start": 0, "send": 0, "copy-start": 1}


class HloValues(NamedTuple):
    every: list[AssignedValue]
    held: Mapping[Scheduled, _Held]

    def read_by(self, instruction: Scheduled) -> list[AssignedValue]:
        found: dict[AssignedValue, None] = {}
        waiting, opened = [self.held[each] for each in instruction.operands], set[int]()
        while waiting:
            if isinstance(held := waiting.pop(), AssignedValue):
                found[held] = None
            elif held and id(held) not in opened:
                opened.add(id(held))
                waiting += held.values()
        return list(found)[::-1]


def assigned_values(sequence: list[Scheduled], assignment: Any) -> HloValues:
    values = list(_defined(sequence, assignment))
    made: dict[Scheduled, list[AssignedValue]] = defaultdict(list)
    for value in values:
        made[value.maker].append(value)
    held: dict[Scheduled, _Held] = {}
    for instruction in sequence:
        held[instruction] = _overlaid(_forwarded(instruction, held), made.get(instruction, []), 0)
    # Walking backwards, the first sight of a value is its last use, so no tuple needs opening twice.
    opened: set[int] = set()
    for time, instruction in sorted(_uses(sequence), key=lambda use: -use[0]):
        _keep_until(held[instruction], time, opened)
    for start, done in _asynchronous(sequence):
        for inner in sequence[start.called[0].first_time : start.time]:
            for value in made.get(inner, ()):
                value.last_time = max(value.last_time, done.time)
    return HloValues(values, held)


def _defined(sequence: list[Scheduled], assignment: Any) -> Iterator[AssignedValue]:
    makers = {each.stored.id: each for each in sequence}
    places = {
        each.id: (each.defined_at.instruction_id, tuple(each.defined_at.shape_index))
        for each in assignment.logical_buffers
        if each.defined_at.instruction_id in makers
    }
    buffers = _buffers(places, assignment)
    for allocation in assignment.buffer_allocations:
        for slot in allocation.assigned:
            if (identity := slot.logical_buffer_id) not in places:
                continue
            if not (0 <= slot.offset <= LARGEST_BYTES and 0 <= slot.size <= LARGEST_BYTES):
                raise FormatError(f"is damaged: value {identity} has {slot.size:,} bytes at offset {slot.offset:,}.")
            maker, index = makers[places[identity][0]], places[identity][1]
            check_limit("depth", len(index), "the nesting of tuples")
            stored = _shape_at(maker.stored.shape, index)
            if stored is not None and stored.tuple_shapes:
                continue
            shape = None if stored is None else shape_of(stored)
            first = maker.computation.first_time if maker.opcode == "parameter" else maker.time
            buffer = buffers.get(identity, identity)
            yield AssignedValue(
                maker, index, shape, allocation.index, slot.offset, slot.size, buffer, first, maker.time
            )


def _buffers(places: dict[int, tuple[int, tuple[int, ...]]], assignment: Any) -> dict[int, int]:
    """For each value that has aliases, the lowest id among them. One of them lists all the rest, or each does."""
    identities = {place: identity for identity, place in places.items()}
    aliases: dict[int, list[int]] = defaultdict(list)
    for each in assignment.buffer_aliases:
        if (other := identities.get((each.location.instruction_id, tuple(each.location.shape_index)))) is not None:
            aliases[each.source_buffer_id].append(other)
    buffers: dict[int, int] = {}
    for source, others in aliases.items():
        buffers |= dict.fromkeys([source, *others], min(source, *others))
    return buffers


def _shape_at(shape: Any, index: tuple[int, ...]) -> Any:
    for position in index:
        if not 0 <= position < len(shape.tuple_shapes):
            return None
        shape = shape.tuple_shapes[position]
    return shape


def _member(held: _Held, position: int) -> _Held:
    return held.get(position) if isinstance(held, dict) else None


def _forwarded(instruction: Scheduled, held: dict[Scheduled, _Held]) -> _Held:
    """What the result holds of values that were made before."""
    opcode = instruction.opcode
    if opcode == "parameter":
        return _argument(instruction, held)
    operands = [held[each] for each in instruction.operands]
    first = operands[0] if operands else None
    root = instruction.called[0].root if instruction.called else None
    result = held[root] if root else None
    if opcode in _SAME_AS_OPERAND:
        return first
    if opcode == "tuple":
        return dict(enumerate(operands))
    if opcode == "get-tuple-element":
        return _member(first, instruction.stored.tuple_index)
    if opcode in _TAKES_MEMBER:
        return _member(first, _TAKES_MEMBER[opcode])
    if opcode in _KEEPS_OPERANDS:
        return {1: result, _KEEPS_OPERANDS[opcode]: dict(enumerate(operands))}
    if opcode == "recv-done":
        return {0: _member(first, 0)}
    return result


def _argument(parameter: Scheduled, held: dict[Scheduled, _Held]) -> _Held:
    caller, position = parameter.computation.caller, parameter.stored.parameter_number
    if caller is None:
        return None
    if caller.opcode == "conditional":
        position = parameter.computation.position + 1  # The first operand picks the branch.
    return held[caller.operands[position]] if 0 <= position < len(caller.operands) else None


def _overlaid(held: _Held, values: list[AssignedValue], depth: int) -> _Held:
    """A result with the instruction's own values put in their places."""
    if not values:
        return held
    by_member: dict[int, list[AssignedValue]] = defaultdict(list)
    for value in values:
        if len(value.index) == depth:
            return value
        by_member[value.index[depth]].append(value)
    members = dict(held) if isinstance(held, dict) else {}
    for position, inner in by_member.items():
        members[position] = _overlaid(members.get(position), inner, depth + 1)
    return members


def _uses(sequence: list[Scheduled]) -> Iterator[tuple[int, Scheduled]]:
    """Times at which an instruction's whole result must still be there."""
    for instruction in sequence:
        computation, time = instruction.computation, instruction.time
        yield computation.last_time if instruction is computation.root else time, instruction
        if instruction.opcode == "get-tuple-element" or (instruction.opcode == "call" and instruction.called):
            continue
        if instruction.opcode == "while" and instruction.called:
            # From the body on, the loop's own values take over.
            time = instruction.called[-1].first_time - 1
        yield from ((time, operand) for operand in instruction.operands)


def _keep_until(held: _Held, time: int, opened: set[int]) -> None:
    waiting = [held]
    while waiting:
        held = waiting.pop()
        if isinstance(held, AssignedValue):
            held.last_time = max(held.last_time, time)
        elif held and id(held) not in opened:
            opened.add(id(held))
            waiting += held.values()


def _asynchronous(sequence: list[Scheduled]) -> Iterator[tuple[Scheduled, Scheduled]]:
    """Each start that runs a computation, with its done."""
    starts: dict[Scheduled, Scheduled] = {}
    for each in sequence:
        if each.opcode == "async-start" and each.called:
            starts[each] = each
        elif each.opcode in ("async-update", "async-done") and each.operands and each.operands[0] in starts:
            starts[each] = starts.pop(each.operands[0])
            if each.opcode == "async-done":
                yield starts[each], each


class Assigned(NamedTuple):
    value: AssignedValue
    # The last comes before the first if it lives only between two steps.
    first_step: int
    last_step: int
    # The step that makes it. There is none for a phi, or for memory that is left unwritten on purpose.
    step: int | None


class _Steps(NamedTuple):
    """Those of one instruction, with everything nested in them."""

    first: int
    last: int


def in_steps(
    sequence: list[Scheduled], values: list[AssignedValue], names: Sequence[str | None], parents: Sequence[int | None]
) -> list[Assigned]:
    """`names` has the instruction of each step, and `parents` the step around it."""
    steps = _steps_of(sequence, names, parents)
    # For each time, the last step that has been issued before it.
    issued = [-1]
    for each in sequence:
        issued.append(max(issued[-1], steps[each].last) if each in steps else issued[-1])
    found = []
    for value in values:
        last = issued[value.last_time + 1]
        if value.is_phi or value.maker not in steps:
            found.append(Assigned(value, issued[value.first_time] + 1, last, None))
        else:
            found.append(Assigned(value, steps[value.maker].first, last, steps[value.maker].first))
    return found


def _steps_of(
    sequence: list[Scheduled], names: Sequence[str | None], parents: Sequence[int | None]
) -> dict[Scheduled, _Steps]:
    ends = subtree_ends(parents)
    by_name: dict[str, _Steps] = {}
    for position, name in enumerate(names):
        if name is not None:
            first, last = by_name.get(name, (position, position))
            by_name[name] = _Steps(first, max(last, ends[position] - 1))
    steps = {each: by_name[each.name] for each in sequence if each.name in by_name}
    # A whole computation can be one step, as a small loop is on the CPU. All its instructions then run in that.
    for caller in reversed(sequence):
        if caller.called and caller in steps:
            inner = sequence[caller.called[0].first_time : caller.time]
            if not any(each in steps for each in inner):
                steps |= dict.fromkeys(inner, steps[caller])
    return steps
