"""The schedule of an HLO module: a step for each instruction that does work, and what each fusion holds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lowerlens.base.frames import Key, frame_of
from lowerlens.formats.xla.hlo.assignment import Assigned, in_steps
from lowerlens.formats.xla.hlo.flow import FlowNode
from lowerlens.formats.xla.hlo.index import Index, Indexed, is_done, kind_of, op_of, started_by
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.models.schedule.model import Attachments, Fused, Schedule, Step, StepGraph, graph_of


class _Access(NamedTuple):
    step: int
    arena: Key
    offset_bytes: int | None
    size_bytes: int | None
    access: str
    buffer: str


def repeats_of(module: HloModule) -> dict[FlowNode, int | None]:
    """How often each step runs, if its branches are taken. A loop of known length never runs its condition."""
    found: dict[FlowNode, int | None] = {}
    trips: dict[FlowNode, int | None] = {}
    for node in module.flow.steps:
        repeat = 1 if node.parent is None else found[node.parent]
        if repeat and node.parent in trips:
            count = trips[node.parent]
            repeat = None if count is None else min(repeat * count, 2**62) if node.region == "body" else 0
        if node.instruction.opcode == "while":
            trips[node] = module.loops.trip_count(node.instruction, module.flow.callers_of(node.instruction))
        found[node] = repeat
    return found


def is_asynchronous(index: Index, each: Indexed) -> bool:
    return each.opcode.endswith("-start") and not index.setting(each, "collective_backend_config", "is_sync")


def _lane(index: Index, node: FlowNode, kind: str) -> str:
    if not is_asynchronous(index, node.instruction):
        return "main"
    return "communication" if kind == "collective" else "asynchronous"


def hlo_steps(module: HloModule, method: str | None) -> Iterator[Step]:
    index, repeats = module.index, repeats_of(module)
    for at, node in enumerate(module.flow.steps):
        each, kind = node.instruction, kind_of(index, node.instruction)
        start = module.flow.by_instruction.get(started_by(each)) if each.opcode.endswith("-done") else None
        yield Step(
            step=at,
            name=node.name,
            parent=node.parent.step if node.parent else None,
            lane=_lane(index, node, kind),
            repeat=repeats[node],
            kind=kind if node.is_container or kind not in ("loop", "branch", "group") else "kernel",
            op=op_of(index, each),
            region=node.region,
            awaits=start.step if start and (start.step or 0) < at else None,
            detail=None if node.is_container or is_done(each) else module.shapes.of(each.stored.shape).text,
            scope=each.op_name or None,
            duration_ns=None,
            method=method,
            instruction=at,
            node=None,
        )


def assigned_in_steps(module: HloModule) -> list[Assigned]:
    steps = module.flow.steps
    parents = [each.parent.step if each.parent else None for each in steps]
    return in_steps(module.sequence, module.values.every, [each.name for each in steps], parents)


def _named_accesses(module: HloModule) -> Iterator[_Access]:
    """Without a buffer assignment each result is a buffer of its own, so every edge is one of data."""
    for node in (*module.flow.steps, *module.flow.carries):
        step = (node.parent.step if node.is_carry and node.parent else node.step) or 0
        yield from (_Access(step, "values", None, None, "read", each.name) for each in node.producers)
        yield _Access(step, "values", None, None, "write", node.name)


def _placed_accesses(module: HloModule) -> Iterator[_Access]:
    steps = {each.name: each for each in module.flow.steps}
    touched = [(step, "write", value) for value, _, _, step in assigned_in_steps(module)]
    for instruction in module.sequence:
        node = steps.get(instruction.name)
        if node and not node.is_container and not is_done(node.instruction):
            touched += [(node.step, "read", value) for value in module.values.read_by(instruction)]
        elif node and instruction.opcode == "conditional":
            touched += [(node.step, "read", value) for value in module.values.read_by(instruction)[:1]]
    for step, access, value in touched:
        if step is not None and value.size:
            yield _Access(step, value.allocation, value.offset, value.size, access, value.name)


def hlo_schedule(name: str, module: HloModule, method: str | None) -> Schedule:
    accesses = sorted((_placed_accesses if module.is_placed else _named_accesses)(module), key=lambda each: each.step)
    branches = (each for each in module.flow.steps if each.instruction.opcode == "conditional")
    arms = {each.step or 0: len(module.index.called(each.instruction)) for each in branches}
    return Schedule(
        name, StepGraph(frame_of(Step, hlo_steps(module, method)), frame_of(_Access, accesses)), Attachments(arms=arms)
    )


def _producer(each: Indexed) -> Indexed:
    while each.opcode in ("bitcast", "get-tuple-element") and each.operands:
        each = each.operands[0]
    return each


def fused_instructions(module: HloModule, schedule: Schedule, instructions: Sequence[Indexed | None]) -> list[Fused]:
    """`instructions` has that of each step. One that became several thunks is shown in its first kernel."""
    steps = graph_of(schedule).steps
    is_kernel = (steps["kind"].isin(["kernel", "library"]) & ~steps["step"].isin(steps["parent"].dropna())).tolist()
    step_of: dict[Indexed | None, int] = {}
    for step in sorted(range(len(steps)), key=lambda step: not is_kernel[step]):
        step_of.setdefault(instructions[step], step)
    found: list[Fused] = []
    for fusion, step in step_of.items():
        bodies = module.index.called(fusion) if fusion and fusion.opcode == "fusion" and is_kernel[step] else []
        if not fusion or not bodies:
            continue
        inner = sorted(bodies[0].instructions, key=lambda each: each is bodies[0].root)
        rows, arguments = {each: len(found) + at for at, each in enumerate(inner)}, dict(enumerate(fusion.operands))
        for each in inner:
            name, scope, fed_by = each.name, each.op_name, -1
            # A parameter goes by the name of what it is given.
            if each.opcode == "parameter" and (argument := arguments.get(each.stored.parameter_number)):
                source = _producer(argument)
                name, scope, fed_by = source.name, source.op_name, step_of.get(source, -1)
            _, detail, size = module.shapes.of(each.stored.shape)
            operands = tuple(dict.fromkeys(rows[operand] for operand in each.operands))
            found.append(Fused(step, each.opcode, detail, size, name, scope, operands, fed_by))
    return found
