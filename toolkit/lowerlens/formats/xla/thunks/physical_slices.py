"""Lower a virtual executable onto physical slices, as jaxlib does when it inlines a thunky module."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from lowerlens.base.arguments import as_integer, check_type
from lowerlens.base.artifact import origin_of
from lowerlens.base.errors import RewriteError, UsageError, about_file
from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import frame_of, frame_of_rows
from lowerlens.base.progress import working
from lowerlens.base.recipe import Recipe, call_text
from lowerlens.base.units import counted
from lowerlens.formats.xla.hlo.assignment import LARGEST_BYTES
from lowerlens.formats.xla.thunks import wrappers
from lowerlens.formats.xla.thunks.executable import Executable, contents_of
from lowerlens.formats.xla.thunks.nodes import UNSET, SliceUse, Thunk, move_slice, walk
from lowerlens.models.rewrite import LISTING, Relocation, Rewrite

_MOST_ALLOCATIONS = 2**20
_LARGEST_ID = 2**62
# Allocation, offset and size.
_Slice: TypeAlias = tuple[int, int, int]


class SliceChange(NamedTuple):
    change: str
    before: str
    after: str
    reason: str
    thunk: int
    field: str


class _Lowered(NamedTuple):
    row: SliceChange
    kind: str
    # The virtual buffer with which the slice moved, if it did.
    buffer: str | None
    finding: Finding | None


@dataclass(frozen=True)
class _Target:
    role: str
    allocation: int
    offset: int
    size: int


def lower(
    program: Executable,
    inputs: Iterable[tuple[int, int, int]],
    scratch: Iterable[tuple[int, int, int]] = (),
    annotation: str = "",
    first_thunk_id: int | None = None,
) -> Rewrite[Executable]:
    """Map the virtual allocations onto physical (allocation, offset, size) slices and stamp every thunk anew.

    Args:
        program: A GPU executable, whose allocations are the user's inputs, then scratch, then constants.
        inputs: A slice for each of the user's inputs, and then one for each constant.
        scratch: A slice for each scratch buffer.
        annotation: The annotation that every thunk gets.
        first_thunk_id: Thunks get ids from this one on, in pre-order. None, or an id of 0, keeps the existing one.

    Returns:
        The rewrite, with a change for each slice.

    Raises:
        UsageError: An argument is wrong, or the slices given do not fit the program's allocations.
        RewriteError: The program has no table of allocations, or holds a thunk of unknown kind.
    """
    check_type(program, "program", Executable, "XLA thunks from ll.load")
    inputs, scratch = _slices(inputs, "inputs"), _slices(scratch, "scratch")
    check_type(annotation, "annotation", str, "a string")
    if first_thunk_id is not None:
        first_thunk_id = as_integer(first_thunk_id, "first_thunk_id")
        if not 0 <= first_thunk_id < _LARGEST_ID:
            raise UsageError(f"first_thunk_id must be None or an id from 0 on, not {first_thunk_id}.")
    contents = contents_of(program)
    with about_file(program.name), working("Lowering", program.name):
        if not contents.is_gpu_executable:
            raise RewriteError("is not a GpuExecutableProto, so it has no table of virtual allocations to lower.")
        targets = _targets(contents.message, inputs, scratch)
        message = wrappers.GpuExecutable()
        message.CopyFrom(contents.message)
        nodes = walk(message, for_editing=True)
        _refuse_unknown_kinds(nodes)
        sizes = [each.size for each in message.buffer_allocations.values]
        outcomes = [
            _rebase(position, node, use, targets, sizes) for position, node in enumerate(nodes) for use in node.uses
        ]
        _stamp(nodes, annotation, first_thunk_id)
        _replace_table(message, targets, [*inputs, *scratch])
        findings = [each.finding for each in outcomes if each.finding]
        after = Executable(program.name, replace(contents.unwrapped, message=message), findings)
    moved = sum(each.buffer is not None for each in outcomes)
    headline = (
        f"{counted(len(targets), 'virtual buffer')} landed in "
        f"{counted(len({target.allocation for target in targets}), 'allocation')}; "
        f"{moved:,} of {counted(len(outcomes), 'slice')} moved with them"
    )
    relocations = (
        Relocation(f"allocation {index}", target.role, size, f"allocation {target.allocation}", target.offset)
        for index, (target, size) in enumerate(zip(targets, sizes, strict=True))
    )
    arguments = {"inputs": inputs, "scratch": scratch or (), "annotation": annotation, "first_thunk_id": first_thunk_id}
    return Rewrite(
        program,
        after,
        lambda: frame_of(SliceChange, (each.row for each in outcomes)),
        headline=lambda: headline,
        recipe=Recipe(call_text("ll.thunks", lower, "program", arguments), origin=origin_of(program)),
        listing=lambda: frame_of_rows(LISTING, (_listed(each, number) for number, each in enumerate(outcomes))),
        relocations=frame_of(Relocation, relocations),
    )


def _listed(outcome: _Lowered, number: int) -> dict[str, Any]:
    row = outcome.row
    lead = f"{row.thunk} {outcome.kind.removesuffix('_thunk')} {row.field.rpartition('thunk.')[2]}"
    return {
        "module": "thunks",
        "identity": number,
        "change": "replaced" if row.change == "rebased" else "kept",
        "before": f"{lead} = {row.before}",
        "after": f"{lead} = {row.after}",
        "reason": row.reason,
        "before_buffer": outcome.buffer,
    }


def _slices(given: Iterable[_Slice], name: str) -> list[_Slice]:
    check_type(given, name, Iterable, "a list of (allocation, offset, size)")
    slices = []
    for position, each in enumerate(given):
        place = f"{name}[{position}]"
        check_type(each, place, Iterable, "an (allocation, offset, size)")
        numbers = tuple(as_integer(number, f"Each number of {place}") for number in each)
        if len(numbers) != 3:
            raise UsageError(f"{place} must be an (allocation, offset, size), not {numbers}.")
        index, offset, size = numbers
        if min(numbers) < 0 or index >= _MOST_ALLOCATIONS or offset + size > LARGEST_BYTES:
            raise UsageError(f"{name} holds the slice {numbers}, which no device could have.")
        slices.append((index, offset, size))
    return slices


def _targets(message: Any, inputs: list[_Slice], scratch: list[_Slice]) -> list[_Target]:
    total, constants = len(message.buffer_allocations.values), len(message.constants)
    if total < constants:
        raise RewriteError(f"has fewer buffer allocations ({total}) than constants ({constants}).")
    users = total - constants - len(scratch)
    if users < 0:
        raise UsageError(f"has fewer arguments ({total - constants}) than the scratch slices given ({len(scratch)}).")
    if len(inputs) < users + constants:
        raise UsageError(
            f"was given fewer input slices ({len(inputs)}) than its user inputs ({users}) and constants ({constants})."
        )
    groups = (("input", inputs[:users]), ("scratch", scratch), ("constant", inputs[users : users + constants]))
    return [_Target(role, *each) for role, slices in groups for each in slices]


def _refuse_unknown_kinds(nodes: list[Thunk]) -> None:
    for position, node in enumerate(nodes):
        if node.kind == UNSET:
            raise RewriteError(f"cannot be lowered: the kind of thunk {position} is not set.")
        if node.is_unknown:
            raise RewriteError(
                f"cannot be lowered: thunk {position} is of an unknown kind, whose slices would stay virtual."
            )


def _rebase(position: int, node: Thunk, use: SliceUse, targets: list[_Target], sizes: list[int]) -> _Lowered:
    """Where upstream is wrong, this gives upstream's result and a finding."""
    allocation, offset, problem = use.allocation, use.offset, None
    if node.private:
        reason = "it indexes the fusion's private allocations"
    elif not use.rebased:
        reason = "XLA's lowering overlooks this field, so it still names a virtual allocation"
        problem = "slice_not_rebased"
    elif not 0 <= use.allocation < len(targets):
        reason = f"there is no virtual allocation {use.allocation}, so XLA passes the index through"
        problem = "index_past_table"
    else:
        target = targets[use.allocation]
        allocation, offset = target.allocation, target.offset + use.offset
        move_slice(use.holder, allocation, offset)
        reason = f"virtual {target.role} {use.allocation} lies at byte {target.offset:,} of allocation {allocation}"
        if use.offset + use.size > (room := min(sizes[use.allocation], target.size)):
            reason += (
                f", but the slice reaches byte {use.offset + use.size:,} of its {room:,}, which XLA does not check"
            )
            problem = "slice_overrun"
    is_moved = not node.private and problem in (None, "slice_overrun")
    table = "private" if node.private else "allocation"
    row = SliceChange(
        change="rebased" if is_moved else "unchanged",
        before=f"{table} {use.allocation} [{use.offset}:{use.offset + use.size}]",
        after=f"{table} {allocation} [{offset}:{offset + use.size}]",
        reason=reason,
        thunk=position,
        field=use.field,
    )
    message = f"{use.field} of {node.kind}: {reason}."
    found = finding(problem, message, f"thunk {position}") if problem else None
    return _Lowered(row, node.kind, f"allocation {use.allocation}" if is_moved else None, found)


def _stamp(nodes: list[Thunk], annotation: str, first_id: int | None) -> None:
    """The whole info is replaced. A fusion's embedded thunks keep theirs, so ids can repeat."""
    for count, node in enumerate(node for node in nodes if not node.private):
        node.message.thunk_info.Clear()
        node.message.thunk_info.SetInParent()
        if annotation:
            node.message.thunk_info.profile_annotation = annotation.encode("utf-8", "backslashreplace")
        if thunk_id := (0 if first_id is None else first_id + count) or node.thunk_id:
            node.message.thunk_info.thunk_id = thunk_id


def _replace_table(message: Any, targets: list[_Target], physical: list[_Slice]) -> None:
    """The physical table is the caller's. All that is known of it is how far the given slices reach."""
    for constant in message.constants:
        if 0 <= constant.allocation_index < len(targets):
            constant.allocation_index = targets[constant.allocation_index].allocation
    del message.buffer_allocations.values[:]
    for index in range(max((index + 1 for index, _, _ in physical), default=0)):
        message.buffer_allocations.values.add(index=index)
    for index, offset, size in physical:
        allocation = message.buffer_allocations.values[index]
        allocation.size = max(allocation.size, offset + size)
