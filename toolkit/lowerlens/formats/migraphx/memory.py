"""The scratch memory of a module, before or after colouring."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import rows_of
from lowerlens.base.units import listed
from lowerlens.formats.migraphx.aliases import ALLOCATIONS, Aliasing, is_scratch, output_index
from lowerlens.formats.migraphx.ir import PARAM, IrInstruction, Listing, descendants, returned
from lowerlens.formats.migraphx.passes.coloring import scratch_unit
from lowerlens.models.memory.buffers import Arena, Buffer, faults
from lowerlens.models.memory.model import MemoryPlan

_ARENA = "scratch"


@dataclass
class _Uses:
    """Steps by buffer. MIGraphX itself knows only `declared`: it forgets where an `if` leaves its results."""

    declared: dict[int, list[int]] = field(default_factory=dict)
    through_if: dict[int, int] = field(default_factory=dict)
    by_value: dict[int, int] = field(default_factory=dict)


def step_name(each: IrInstruction) -> str:
    inner = each.attribute("symbol_name") or (each.attribute("op") if each.op == "gpu::precompile_op" else None)
    return each.parameter or (inner or each.op).partition("[")[0]


def used_values(listing: Listing, each: IrInstruction) -> list[int]:
    """Submodules use their ancestors' values directly, with no argument on the calling instruction."""
    called = [module for module in each.modules if module in listing.modules]
    nested = dict.fromkeys([*called, *(name for module in called for name in descendants(listing.modules, module))])
    return [*each.inputs, *(value for module in nested for inner in listing.modules[module] for value in inner.inputs)]


def _if_results(listing: Listing, aliasing: Aliasing, value: int) -> list[int]:
    """The buffers that hold `value`, if it is a view of what an `if` returned."""
    call = listing.by_identity.get(aliasing.root(value))
    if call is None or call.op != "if":
        return []
    index = None
    while value != call.identity:
        each = listing.by_identity[value]
        index = each.number("index") if each.op == "get_tuple_elem" else None
        value = each.inputs[aliasing.aliased(each) or 0]
    buffers = []
    parameters = {
        p.attributes[1:].encode(): p for name in call.modules for p in listing.modules.get(name, ()) if p.op == PARAM
    }
    passed = [parameters[name] for name in sorted(parameters) if output_index(parameters[name]) is not None]
    holders = {parameter.identity: buffer for parameter, buffer in zip(passed, call.inputs[1:], strict=False)}
    for results in (returned(listing.modules.get(name, ())) for name in call.modules):
        for result in results if index is None else results[index : index + 1]:
            root = aliasing.root(result)
            buffers += [aliasing.root(holders.get(root, root)), *_if_results(listing, aliasing, result)]
    return buffers


def _uses(listing: Listing, aliasing: Aliasing, module: str) -> _Uses:
    uses, body = _Uses(), listing.modules[module]
    for step, each in enumerate(body):
        for value in used_values(listing, each):
            uses.declared.setdefault(aliasing.root(value), []).append(step)
            uses.by_value[value] = step
            if each.op != "get_tuple_elem":
                uses.through_if.update(dict.fromkeys(_if_results(listing, aliasing, value), step))
    return uses


def _signed_offset(load: IrInstruction) -> int | None:
    """An offset that wrapped around is really negative, though its type is unsigned."""
    if (offset := load.number("offset")) is None:
        return None
    signed = (offset + 2**63) % 2**64 - 2**63
    return max(-(2**62), min(signed, 2**62))


def memory_plan(name: str, listing: Listing, aliasing: Aliasing, module: str, suffix: str = "") -> MemoryPlan:
    """`suffix` follows the module in each place, to tell the listings of a log apart."""
    body, uses = listing.modules[module], _uses(listing, aliasing, module)
    scratch = next((each for each in body if is_scratch(each)), None)
    rows: dict[int, Buffer] = {}
    outputs = {aliasing.root(value) for value in returned(body)}
    unit = scratch_unit(each for each in body if each.op in ALLOCATIONS or aliasing.is_scratch_load(each))
    for step, each in enumerate(body):
        root = aliasing.root(each.identity)
        detail = each.shape.brief if each.shape else None
        if root != each.identity:
            if root in rows:
                rows[each.identity] = rows[root]._replace(
                    name=listing.names[each.identity],
                    size_bytes=each.size_bytes or 0,
                    first_step=step,
                    last_step=uses.by_value.get(each.identity, step),
                    alias_of=rows[root].name,
                    op=step_name(each),
                    detail=detail,
                    instruction=step,
                )
            continue
        is_placed = aliasing.is_scratch_load(each)
        # Once there is a scratch buffer, a leftover allocation is not part of it.
        if not is_placed and (each.op not in ALLOCATIONS or scratch is not None):
            continue
        steps = uses.declared.get(root, [])
        role = "output" if root in outputs else "temporary"
        rows[root] = Buffer(
            arena=_ARENA,
            name=listing.names[root],
            offset_bytes=_signed_offset(each) if is_placed else None,
            size_bytes=each.size_bytes or 0,
            first_step=step,
            last_step=max(step, *steps, uses.through_if.get(root, 0)),
            alias_of=None,
            alignment_bytes=unit,
            pinned=False,
            role=role if steps else "unused",
            branch=None,
            op=step_name(body[steps[0]]) if steps else None,
            detail=detail,
            scope=None,
            method=module + suffix,
            instruction=step,
            node=None,
        )
    size = scratch.size_bytes if scratch else None
    arenas = [Arena(_ARENA, _ARENA, size)] if rows or scratch else []
    return MemoryPlan(name, list(rows.values()), arenas, list(map(step_name, body)))


def memory_findings(listing: Listing, aliasing: Aliasing, module: str) -> Iterator[Finding]:
    """The plan's own checks, with the two faults of MIGraphX that cause them called by their names."""
    sources = {each.inputs[0] for each in listing.modules[module] if aliasing.is_scratch_load(each)}
    for problem in _plan_findings(listing, aliasing, module) if sources else ():
        # Of several buffers that a fragment loads from, it does not show which is scratch.
        if len(sources) > 1 and problem.severity == "error" and not sources <= listing.by_identity.keys():
            names = listed(listing.names[source] for source in sorted(sources))
            yield problem._replace(severity="warning", message=f"If {names} are all scratch: {problem.message}")
        else:
            yield problem


def _plan_findings(listing: Listing, aliasing: Aliasing, module: str) -> Iterator[Finding]:
    body = listing.modules[module]
    plan, uses = memory_plan(module, listing, aliasing, module), _uses(listing, aliasing, module)
    steps = {listing.names[root]: found for root, found in uses.declared.items()}
    for buffer in rows_of(plan.buffers, Buffer):
        if buffer.alias_of is None and buffer.offset_bytes is not None and buffer.offset_bytes < 0:
            message = (
                f"The offset of {buffer.name} wrapped around to {buffer.offset_bytes % 2**64}, far outside scratch. "
                "Up to ROCm 6.3, memory_coloring overflows at 2**31 units; 6.4 fixed that."
            )
            yield finding("offset_wrapped", message, f"module {module}: {buffer.name}")
        elif buffer.role == "unused" and buffer.name == listing.names[body[-1].identity] and buffer.size_bytes:
            message = (
                f"The result {buffer.name} is an allocation that nothing writes, "
                "so memory_coloring kept no room for it."
            )
            yield finding("unwritten_result", message, f"module {module}: {buffer.name}")
    for problem, earlier, later in faults(plan.buffers, plan.arenas):
        if (earlier.offset_bytes or 0) < 0:
            continue
        if later is None or max(steps.get(earlier.name, [0])) >= later.first_step:
            yield problem._replace(place=f"module {module}: {problem.place}")
        elif steps.get(later.name, [later.first_step])[0] <= earlier.last_step:
            first_write = next((step for step in steps.get(later.name, ()) if not aliasing.is_view(body[step])), None)
            is_certain = first_write is not None and first_write < earlier.last_step
            yield _if_result_finding(module, earlier, later, is_certain)


def _if_result_finding(module: str, earlier: Buffer, later: Buffer, is_certain: bool) -> Finding:
    """A kernel that reads a result while it writes over it may do no harm, as an elementwise one does not."""
    cause = "MIGraphX frees such a buffer as soon as the `if` ends, because `if` declares no alias."
    place = f"module {module}: {earlier.name}"
    if is_certain:
        message = f"{later.name} is written over {earlier.name} while that still holds the result of an `if`. {cause}"
        return finding("if_result_overwritten", message, place)
    message = (
        f"{later.name} shares bytes with {earlier.name}, the result of an `if`, at that result's last use. "
        f"That is safe only if the kernel there can work in place. {cause}"
    )
    return finding("if_result_overwritten", message, place, severity="warning")
