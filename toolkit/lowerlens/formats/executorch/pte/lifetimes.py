"""The memory plan of a method: lifetimes are not stored, so they come from its data flow."""

from collections import defaultdict

from lowerlens.base.units import format_tensor
from lowerlens.formats.executorch.operators import operator_of
from lowerlens.formats.executorch.pte.checks import guess_findings
from lowerlens.formats.executorch.pte.dataflow import ControlFlow, Dataflow, expand
from lowerlens.formats.executorch.pte.method import Method, PteInstruction, Tensor
from lowerlens.models.memory.buffers import Arena, Buffer, Doubts
from lowerlens.models.memory.model import MemoryPlan

# ExecuTorch's planners put every tensor on this boundary unless told otherwise.
_ALIGNMENT = 16


def value_name(flow: Dataflow, value: int) -> str:
    tensor = flow.tensors.get(value)
    return f"value {value}" + (f" ({tensor.name})" if tensor and tensor.name else "")


def step_name(instruction: PteInstruction) -> str:
    if instruction.kind == "delegate":
        return f"{instruction.backend or 'delegate'} #{instruction.delegate}"
    return str(instruction.op or instruction.kind)


def _uses(method: Method, flow: Dataflow, last: int) -> dict[int, list[int]]:
    """The steps at which each value must be intact."""
    uses: dict[int, list[int]] = defaultdict(list)
    touched = [(0, method.inputs), (last, method.outputs), (0, list(flow.state)), (last, list(flow.state))]
    touched += [(step, effect.values) for step, effect in enumerate(flow.effects)]
    for step, values in touched:
        for value in (item for given in values for item in method.lists.get(given, (given,))):
            for user in {value, *flow.holders(value)}:
                uses[user].append(step)
    return uses


def _lifetime(steps: list[int], control: ControlFlow) -> tuple[int, int]:
    """Whatever crosses the edge of a loop must survive all of its iterations."""
    first, last = min(steps), max(steps)
    for start, end in control.loops:
        if first <= end and last >= start and (first < start or last > end):
            first, last = min(first, start), max(last, end)
    return first, last


def _makers(flow: Dataflow) -> dict[int, list[int]]:
    """The steps that put data in each value. One that may be a workspace is taken to be made where it first appears."""
    makers: dict[int, list[int]] = defaultdict(list)
    for step, effect in enumerate(flow.effects):
        unclear = [value for value in effect.reads if value in flow.unclear and not makers[value]]
        for value in [*effect.writes, *effect.scratch, *unclear]:
            if value not in flow.state or value in effect.writes:
                makers[value].append(step)
    return makers


def immovable(flow: Dataflow) -> set[int]:
    """The tensors that a new plan must leave alone, since something may rely on where they are."""
    kept = (value for effect in flow.effects if effect.fixed for value in effect.values)
    return flow.unsure | {holder for value in kept for holder in flow.holders(value)}


def _whole_until(method: Method, flow: Dataflow, control: ControlFlow) -> dict[str, int]:
    """For each result of a branch, the last step that reads all of it. A loop may read it row by row."""
    sources = {source for each in flow.moved.values() for source in each}
    steps: dict[int, list[int]] = {holder: [] for source in sources for holder in flow.holders(source)}
    reading = [(len(flow.effects), expand(method, method.outputs))]
    for step, (instruction, effect) in enumerate(zip(flow.instructions, flow.effects, strict=True) if steps else ()):
        operator = operator_of(instruction.op or "")
        if not (operator and operator.reads_part):
            reading.append((step, effect.values))
    for step, values in reading:
        for holder in (holder for value in values for holder in flow.holders(value) if holder in steps):
            steps[holder].append(step)
    return {value_name(flow, holder): _lifetime(own, control)[1] for holder, own in steps.items() if own}


def _doubts(method: Method, flow: Dataflow, control: ControlFlow) -> Doubts:
    in_place = (holder for each in flow.effects if each.returned is not None for holder in flow.holders(each.returned))
    return Doubts(
        {value_name(flow, value) for value in flow.unsure},
        _whole_until(method, flow, control),
        {value_name(flow, value) for value in in_place},
    )


def memory_plan(name: str, method: Method, flow: Dataflow, control: ControlFlow) -> MemoryPlan:
    last = max(len(flow.effects) - 1, 0)
    uses, makers, pinned = _uses(method, flow, last), _makers(flow), flow.state | immovable(flow)
    # The exporter plans nothing around an input that no instruction touches.
    special_roles = {value: "unused" for value in method.inputs if uses[value] == [0]}
    special_roles |= {value: "scratch" for effect in flow.effects for value in effect.scratch}
    rows = []
    for value, tensor in flow.tensors.items():
        if tensor.arena is None or value not in uses:
            continue
        owner = flow.owners.get(value, value)
        # A move's target stands for all its sources, but for none before that exists, unless a loop comes round.
        is_made_here = owner == value and value not in flow.state and not tensor.is_input
        made = min(makers[value], default=0) if is_made_here else 0
        made = min([made, *(start for start, end in control.loops if start <= made <= end)])
        first_step, last_step = _lifetime([step for step in uses[value] if step >= made], control)
        # A buffer belongs to an arm only if nothing outside that arm puts data in it.
        arms = {control.branch(step) for step in makers[owner]}
        lives_outside = owner in flow.state or flow.tensors[owner].is_input or len(arms) != 1
        maker = flow.instructions[makers[owner][0]] if makers[owner] else None
        rows.append(
            Buffer(
                arena=tensor.arena,
                name=value_name(flow, value),
                offset_bytes=tensor.offset_bytes,
                size_bytes=tensor.size_bytes or 0,
                first_step=first_step,
                last_step=last_step,
                alias_of=value_name(flow, owner) if owner != value else None,
                alignment_bytes=_ALIGNMENT,
                pinned=owner in pinned,
                role=special_roles.get(owner) or _role(flow, owner, tensor),
                branch=None if lives_outside else arms.pop(),
                op=step_name(maker) if maker else None,
                method=method.name,
                instruction=maker.instruction if maker else None,
                detail=format_tensor(tensor.dtype, tensor.dims),
            )
        )
    rows += [
        Buffer(
            arena=scratch.arena,
            name=f"scratch {number}",
            offset_bytes=scratch.offset,
            size_bytes=scratch.size,
            first_step=scratch.step,
            last_step=scratch.step,
            alignment_bytes=_ALIGNMENT,
            pinned=True,
            role="scratch",
            branch=control.branch(scratch.step),
            op=step_name(flow.instructions[scratch.step]),
            method=method.name,
            instruction=flow.instructions[scratch.step].instruction,
        )
        for number, scratch in enumerate(method.scratch)
    ]
    # Entry 0 is a placeholder.
    arenas = [Arena(arena, f"arena {arena}", size) for arena, size in enumerate(method.arena_sizes) if arena]
    steps = list(map(step_name, flow.instructions))
    return MemoryPlan(name, rows, arenas, steps, list(guess_findings(flow)), _doubts(method, flow, control))


def _role(flow: Dataflow, owner: int, tensor: Tensor) -> str:
    if flow.tensors[owner].is_input:
        return "input"
    if owner in flow.unclear:
        return "unknown"
    if owner in flow.state:
        return "state"
    return "output" if tensor.is_output else "temporary"
