"""Write a new memory plan into a program. A wrong plan corrupts results silently, so a doubtful tensor is not moved."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import count
from typing import Any

import pandas as pd

from lowerlens.base.artifact import origin_of
from lowerlens.base.errors import about_file
from lowerlens.base.frames import frame_of_rows, make_frame, rows_of
from lowerlens.base.progress import working
from lowerlens.base.recipe import Recipe, call_text
from lowerlens.base.units import counted, format_bytes, format_share, listed
from lowerlens.formats.executorch.pte.dataflow import Dataflow
from lowerlens.formats.executorch.pte.lifetimes import immovable, memory_plan, value_name
from lowerlens.formats.executorch.pte.method import Method
from lowerlens.formats.executorch.pte.program import Program, contents_of
from lowerlens.formats.executorch.rewrites.alignments import TENSOR_ALIGNMENT, round_up
from lowerlens.formats.executorch.rewrites.draft import CHANGES, PteDraft, assemble
from lowerlens.formats.executorch.runtime.builds import open_program
from lowerlens.models.memory.buffers import BUFFERS, Buffer, faults, replanned
from lowerlens.models.memory.model import MemoryPlan
from lowerlens.models.rewrite import LISTING, Rewrite
from lowerlens.wire.flattree import Tree

# Effort is counted in steps of the planner rather than in seconds, so that the result is always the same.
_PLANNER_STEPS = 200
_SHARED_ARENA = 2


def replan_memory(program: Any) -> Rewrite[Program]:
    """Pack each method's tensors into smaller arenas, leaving in place whatever cannot be proved safe to move.

    Args:
        program: A .pte, in any form that `load` takes.

    Returns:
        The rewrite. Its `changes` also say what was kept, and why.

    Raises:
        LowerlensError: The file is damaged or newer than the schema.
        ArgumentTypeError: `program` is not a program.
    """
    program = open_program(program)
    with about_file(program.name), working("Running replan_memory on", program.name):
        draft = PteDraft(program)
        changes = frame_of_rows(CHANGES, _replan_arenas(draft))
        after = assemble(draft)

    def headline() -> str:
        old, new = (int(each.arenas["size_bytes"].sum()) for each in (program, after))
        if new == old:
            return f"Planned memory stays at {format_bytes(old)}"
        return (
            f"Planned memory goes from {format_bytes(old)} to {format_bytes(new)}, {format_share(old - new, old)} less"
        )

    recipe = Recipe(call_text("ll.pte", replan_memory, "program", {}), origin=origin_of(program))
    listing = cache(lambda: frame_of_rows(LISTING, _plan_listing(program, after)))
    return Rewrite(program, after, lambda: changes, headline=headline, recipe=recipe, listing=listing)


def _plan_listing(before: Program, after: Program) -> Iterator[dict[str, Any]]:
    for method in (each.name for each in contents_of(before).running_methods):
        sides = (rows_of(each.memory(method).buffers, Buffer) for each in (before, after))
        for number, (old, new) in enumerate(zip(*sides, strict=True)):
            texts = [
                f"{each.name} {each.detail or ''} [{each.offset_bytes}:{(each.offset_bytes or 0) + each.size_bytes}]"
                for each in (old, new)
            ]
            row = {"module": method, "before": texts[0], "after": texts[1], "identity": number}
            row |= {"before_buffer": old.alias_of or old.name, "after_buffer": new.alias_of or new.name}
            moved = {
                "change": "replaced",
                "reason": (
                    f"live from step {old.first_step} to {old.last_step}, and free for other tensors at all other steps"
                ),
            }
            yield row | (moved if old.offset_bytes != new.offset_bytes else {})


def _replan_arenas(draft: PteDraft) -> list[dict[str, Any]]:
    """Edit the draft, and return a row for each change."""
    contents, changes = draft.contents, list[dict[str, Any]]()
    methods = contents.container.methods.values()
    for method, tree in zip(methods, draft.tree.get("methods", ()), strict=True):
        if not method.instruction_count:
            continue
        flow = contents.flow(method)
        plan = memory_plan(method.name, method, flow, contents.control(method))
        for arena, size in enumerate(method.arena_sizes):
            buffers = plan.buffers[plan.buffers["arena"] == arena]
            if arena == 0 or buffers.empty:
                continue
            obstacle = _obstacle(method, flow, plan, arena, shares_state=len(contents.running_methods) > 1)
            buffers = _with_holds(buffers, flow)
            offsets, top = ({}, size) if obstacle else _propose(plan, buffers, flow, arena)
            # A backend may read past the end of a tensor, and the exporter leaves room for that after the last one.
            old_top = round_up(int((buffers["offset_bytes"] + buffers["size_bytes"]).max()), TENSOR_ALIGNMENT)
            top += max(size - old_top, 0) if method.delegates else 0
            label = f"{method.name}: arena {arena}"
            if top < size:
                changes += _apply(draft, tree, method, flow, arena, offsets, top)
            else:
                changes.append(_kept(label, obstacle or "no smaller plan was found", size))
            if not obstacle and (held := int(buffers["held"].sum())):
                changes.append(_kept(f"{label}: {counted(held, 'tensor')}", _why_held(flow), None))
    return changes


def _kept(label: str, reason: str, size: int | None) -> dict[str, Any]:
    return {"change": "kept", "before": label, "after": label, "reason": reason, "size_bytes": size}


def _why_held(flow: Dataflow) -> str:
    pairs = zip(flow.instructions, flow.effects, strict=True)
    users = dict.fromkeys(each.op or each.backend for each, effect in pairs if effect.guessed or effect.fixed)
    if not users:
        return "they are written and never read, so they may be state"
    return (
        f"it is not known how {listed(users)} uses its arguments, so they stay in place, with every tensor that "
        "shares their bytes"
    )


def _obstacle(method: Method, flow: Dataflow, plan: MemoryPlan, arena: int, shares_state: bool) -> str | None:
    if shares_state and arena == _SHARED_ARENA:
        return "other methods may keep their state in this arena"
    if any(each.chain for each in flow.instructions):
        return "the method has several chains"
    if any(tensor.arena == arena and tensor.dynamism == "unbounded" for tensor in flow.tensors.values()):
        return "a tensor in it has no bound on its size"
    if any(flow.tensors[value].arena == arena for value in flow.unwritten):
        return "a tensor is read from bytes that nothing writes, so any move could change the results"
    if any(fault.buffer.arena == arena for fault in faults(plan.buffers, plan.arenas)):
        return "tensors that seem to be live together share bytes, so they alias in a way that the file does not show"
    return None


def _with_holds(buffers: pd.DataFrame, flow: Dataflow) -> pd.DataFrame:
    """An unknown operator's argument may be a view of anything in its bytes, or state that outlives the call."""
    unsure = buffers["name"].isin([value_name(flow, value) for value in immovable(flow)])
    start, end = buffers["offset_bytes"], buffers["offset_bytes"] + buffers["size_bytes"]
    held = unsure.astype(bool)
    # Whatever shares bytes with a buffer that stays must stay too, and so on.
    while unsure.any():
        before = held.copy()
        for low, high in set(zip(start[unsure], end[unsure], strict=True)):
            held |= ((start < high) & (end > low)).astype(bool)
        unsure = held & ~before
    return buffers.assign(held=held)


def _propose(plan: MemoryPlan, buffers: pd.DataFrame, flow: Dataflow, arena: int) -> tuple[dict[str, int], int]:
    last = max(len(flow.effects) - 1, 0)
    # Held bytes are kept clear for the whole method, as one block where they touch.
    blocks: list[list[int]] = []
    held = buffers[buffers["held"]].sort_values("offset_bytes")
    for start, size in zip(held["offset_bytes"].tolist(), held["size_bytes"].tolist(), strict=True):
        if blocks and start <= blocks[-1][1]:
            blocks[-1][1] = max(blocks[-1][1], start + size)
        else:
            blocks.append([start, start + size])
    walls = pd.DataFrame(
        [{"name": f"held {low}", "offset_bytes": low, "size_bytes": high - low} for low, high in blocks]
    )
    walls = walls.assign(arena=arena, first_step=0, last_step=last, pinned=True)
    free = buffers[~buffers["held"]]
    free = free.assign(alignment_bytes=_alignment(buffers))
    table = pd.concat([free, walls], ignore_index=True) if blocks else free
    result, _ = replanned(make_frame(BUFFERS, table), plan.arenas[plan.arenas["arena"] == arena], _counted_budget)
    top = int((result["offset_bytes"] + result["size_bytes"]).max())
    return dict(zip(result["name"], result["offset_bytes"].tolist(), strict=True)), round_up(top, TENSOR_ALIGNMENT)


def _alignment(buffers: pd.DataFrame) -> int:
    """More than the usual, if the old plan padded a tensor in a way that only a larger alignment explains."""
    offsets = sorted(set(buffers["offset_bytes"].tolist()))
    common = min([4096, *(offset & -offset for offset in offsets if offset)])
    return common if common > TENSOR_ALIGNMENT and (buffers["size_bytes"] % common).any() else TENSOR_ALIGNMENT


def _counted_budget(arenas_left: int) -> Callable[[], bool]:
    steps = count()
    return lambda: next(steps) > _PLANNER_STEPS


def _apply(
    draft: PteDraft, tree: Tree, method: Method, flow: Dataflow, arena: int, offsets: dict[str, int], size: int
) -> Iterator[dict[str, Any]]:
    draft.edited = True
    for value, tensor in draft.tensors(tree).items():
        known = flow.tensors[value]
        if known.arena != arena:
            continue
        name = value_name(flow, value)
        own_size = known.size_bytes or 0
        offset = offsets.get(name, known.offset_bytes or 0)
        if offset + own_size > size:  # Only a tensor that nothing uses can be left out there.
            offset, size = 0, max(size, round_up(own_size, TENSOR_ALIGNMENT))
        if offset != known.offset_bytes:
            tensor["allocation"] |= {"offset_low": offset % 2**32, "offset_high": offset >> 32}
            yield (
                {
                    "change": "moved",
                    "before": f"{method.name}: {name} at {known.offset_bytes}",
                    "after": f"{method.name}: {name} at {offset}",
                }
                | {
                    "reason": "it shares bytes only with tensors that are never live with it",
                    "size_bytes": known.size_bytes,
                }
                | {"before_offset_bytes": known.offset_bytes, "after_offset_bytes": offset}
            )
    tree["arena_sizes"] = [size if index == arena else old for index, old in enumerate(tree["arena_sizes"])]
    label = f"{method.name}: arena {arena} of"
    yield (
        {"change": "resized", "before": f"{label} {method.arena_sizes[arena]} bytes", "after": f"{label} {size} bytes"}
        | {"reason": "its tensors were packed by their lifetimes", "size_bytes": size}
    )
