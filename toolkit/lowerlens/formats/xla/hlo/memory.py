"""The memory plan of a program: from its buffer assignment or, if it holds none, from the slices of its thunks."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from lowerlens.base.frames import rows_of
from lowerlens.formats.xla.fields import text
from lowerlens.formats.xla.hlo.arguments import Argument
from lowerlens.formats.xla.hlo.assignment import Allocation, Assigned
from lowerlens.formats.xla.hlo.holders import GRADIENTS, Holder, Holders
from lowerlens.formats.xla.hlo.schema import hlo_text
from lowerlens.formats.xla.live_ranges import Occupants, Span, Storage, accessed_spans, joined
from lowerlens.models.memory.buffers import OTHER_SPACES, Arena, Buffer
from lowerlens.models.memory.model import MemoryPlan
from lowerlens.models.schedule.model import Schedule, Step

# XLA:GPU puts every temporary on this boundary.
_ALIGNMENT = 256
# These belong to the caller from start to end, whatever passes through them.
_HELD_THROUGHOUT = ("parameter", "constant")
# What an allocation's bytes are for, where the file tells no more.
_PURPOSES = {"parameter": "arguments", "constant": "constants", "output": "outputs", "temporary": "temporaries"}


class _Origin(NamedTuple):
    """What is known of a value, besides where and when it lives."""

    name: str
    detail: str | None
    scope: str | None
    step: int | None
    holder: Holder = Holder()


class _PlanValues(NamedTuple):
    # By allocation. A span's `value` is a position in `origins`.
    spans: dict[int, list[Span]]
    origins: list[_Origin]


def memory_plan(
    schedule: Schedule,
    method: str | None,
    allocations: list[Allocation],
    assigned: list[Assigned] | None,
    holders: Holders,
) -> MemoryPlan:
    steps = rows_of(schedule.steps, Step)
    last_step = max(len(steps) - 1, 0)
    # A thread-local allocation stands for registers or the stack, and no memory is reserved for it.
    table = {each.allocation: each for each in allocations if each.role != "thread_local"}
    skipped = {each.allocation for each in allocations if each.role in (*_HELD_THROUGHOUT, "thread_local")}
    if assigned is None:
        values = _accessed_values(schedule, steps, skipped)
    else:
        values = _assigned_values([each for each in assigned if each.value.allocation not in skipped], holders)
    # An output that holds no value is the table of the result's members.
    whole = [each for each in table.values() if each.role in (*_HELD_THROUGHOUT, "output")]
    whole = [each for each in whole if each.allocation not in values.spans]
    buffers = [_whole_buffer(each, last_step, holders.arguments.get(each.parameter)) for each in whole]
    for index, spans in sorted(values.spans.items()):
        role = table[index].role if index in table else None
        if role == "output" and assigned is None:
            _keep_results(spans, last_step)
        stored = [each for one in joined(spans) for each in _stored_buffers(one, index, role, values.origins, method)]
        if role == "output":
            result = max(stored, key=lambda each: (each.last_step, each.size_bytes))
            purpose = GRADIENTS if result.purpose == GRADIENTS else _PURPOSES[role]
            stored = [each._replace(purpose=purpose) for each in stored]
        buffers += stored
    return MemoryPlan(schedule.name, buffers, list(_arenas(table, buffers)), [step.name for step in steps])


def _assigned_values(assigned: list[Assigned], holders: Holders) -> _PlanValues:
    values = _PlanValues(defaultdict(list), [])
    for value, first_step, last_step, step in assigned:
        if value.size and first_step <= last_step:
            holder, extent = holders.of(value.maker.name, value.index), (value.offset, value.offset + value.size)
            span = Span(
                *extent, first_step, last_step, len(values.origins), value.buffer, value.is_phi, holder.is_stack
            )
            values.spans[value.allocation].append(span)
            scope = text(value.maker.stored.metadata.op_name) or None
            values.origins.append(_Origin(value.name, hlo_text(value.shape), scope, step, holder))
    return values


def _accessed_values(schedule: Schedule, steps: list[Step], skipped: set[int]) -> _PlanValues:
    accesses = schedule.accesses
    spans = accessed_spans(schedule.steps, accesses[~accesses["arena"].isin(skipped)])
    return _PlanValues(spans, [_Origin(step.name, step.detail, step.scope, step.step) for step in steps])


def _keep_results(spans: list[Span], last_step: int) -> None:
    """What is written last in an output is the result, which no thunk reads."""
    occupants = Occupants[Span]()
    for span in sorted(spans, key=lambda span: span.first_step):
        occupants.occupy(span)
    for span in occupants.within(0, max(span.end for span in spans)):
        span.last_step = last_step


def _stored_buffers(
    storage: Storage, arena: int, role: str | None, origins: list[_Origin], module: str | None
) -> Iterator[Buffer]:
    """The first of the largest values owns the storage, and those that are computed in its place are its aliases.

    A stack is owned by what fills it, and not by the zeros that it begins as.
    """
    spans = [span for span in storage.spans if not span.is_carried] or storage.spans[:1]
    spans.sort(key=lambda span: (span.offset - span.end, span.first_step * (-1 if span.is_stack else 1), span.value))
    owner, names = None, set()
    for span in spans:
        origin, extent = origins[span.value], span if owner else storage
        name = f"{origin.name} @{arena}+{extent.offset} from {extent.first_step}"
        if name in names:
            continue
        names.add(name)
        yield Buffer(
            arena=arena,
            name=name,
            offset_bytes=extent.offset,
            size_bytes=extent.end - extent.offset,
            first_step=extent.first_step,
            last_step=min(extent.last_step, storage.last_step),
            alias_of=owner,
            alignment_bytes=min(_ALIGNMENT, extent.offset & -extent.offset or _ALIGNMENT),
            pinned=role != "temporary" or storage.is_tied,
            role=role or "temporary",
            branch=None,
            # XLA keeps names apart with numbers, as in `all-gather.1.1{0}`.
            op=re.sub(r"(\.[0-9]+)*(\{[0-9,]+\})?$", "", origin.name),
            detail=origin.detail if (span.offset, span.end) == (extent.offset, extent.end) else None,
            scope=origin.scope,
            method=module,
            instruction=origin.step,
            node=None,
            module=origin.holder.module,
            stage=origin.holder.stage,
            saved=origin.holder.saved,
            source=origin.holder.source,
            purpose=role and (origin.holder.purpose or _PURPOSES[role]),
        )
        owner = owner or name


def _whole_buffer(allocation: Allocation, last_step: int, argument: Argument | None) -> Buffer:
    number = allocation.parameter if allocation.role == "parameter" else allocation.allocation
    return Buffer(
        arena=allocation.allocation,
        name=(argument.name if argument else None) or f"{allocation.role} {number}",
        offset_bytes=0,
        size_bytes=allocation.size_bytes,
        first_step=0,
        last_step=last_step,
        alias_of=None,
        alignment_bytes=None,
        pinned=True,
        role=allocation.role or "temporary",
        branch=None,
        op=None,
        detail=hlo_text(argument.shape) if argument else None,
        scope=None,
        method=None,
        instruction=None,
        node=None,
        module=argument.module if argument else None,
        saved=False,
        purpose=(argument and argument.role) or _PURPOSES.get(allocation.role or ""),
    )


def _arenas(table: dict[int, Allocation], buffers: list[Buffer]) -> list[Arena]:
    """A view opens on the first, which is the busiest of those that hold temporaries on the device."""
    counts = Counter(int(buffer.arena) for buffer in buffers)
    arenas = [Arena(index, _label(each), each.size_bytes, 0, None, None, each.space) for index, each in table.items()]
    arenas += [Arena(index, f"allocation {index}", None, 0, None, None) for index in counts if index not in table]
    temporaries = {index for index, each in table.items() if each.role == "temporary"}

    def rank(arena: Arena) -> tuple[bool, bool, bool, int]:
        count = counts[int(arena.arena)]
        return not count, arena.space in OTHER_SPACES, arena.arena not in temporaries, -count

    return sorted(arenas, key=rank)


def _label(allocation: Allocation) -> str:
    label = f"{allocation.role or ''} allocation {allocation.allocation}".strip()
    return f"{label} {OTHER_SPACES[allocation.space]}" if allocation.space in OTHER_SPACES else label
