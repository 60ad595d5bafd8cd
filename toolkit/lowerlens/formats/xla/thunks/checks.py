"""Findings about the order in which thunks touch memory."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator

from lowerlens.base.arrays import subtree_ends
from lowerlens.base.findings import Finding, OperationPlace, finding
from lowerlens.base.frames import rows_of
from lowerlens.base.units import counted, listed
from lowerlens.formats.xla.thunks.contents import ExecutableContents
from lowerlens.formats.xla.thunks.nodes import UNSET, SliceUse, Thunk
from lowerlens.models.schedule.dependencies import races
from lowerlens.models.schedule.model import Schedule, Step


def _places(contents: ExecutableContents, *positions: int) -> list[OperationPlace]:
    return [(contents.module_name or None, position, None) for position in positions]


def kind_findings(contents: ExecutableContents) -> Iterator[Finding]:
    strangers = defaultdict(list)
    for position, node in enumerate(contents.nodes):
        if node.is_unknown:
            strangers[node.kind].append(position)
    for kind, positions in strangers.items():
        what = "no known kind" if kind == UNSET else f"kind {kind.rpartition('_')[2]}, which is newer than jax 0.12.2"
        message = (
            f"The executable has {counted(len(positions), 'thunk')} of {what}. The frames leave out the slices and "
            "nested thunks of such a thunk."
        )
        yield finding("unknown_kind", message, f"thunk {listed(positions)}", about=_places(contents, *positions))


def race_findings(schedule: Schedule) -> Iterator[Finding]:
    found = list(races(schedule.steps, schedule.edges))
    steps = rows_of(schedule.steps, Step) if found else []
    for start, step in found:
        message = (
            f"Thunk {step} ({steps[step].name}) and the asynchronous work that thunk {start} starts on "
            f"{steps[start].lane} touch the same bytes, and nothing orders them."
        )
        yield finding("race", message, f"thunk {step}", about=[(steps[at].method, at, None) for at in (start, step)])


def bounds_findings(contents: ExecutableContents) -> Iterator[Finding]:
    sizes = {each.allocation: each.size_bytes for each in contents.allocations}
    for position, node in enumerate(contents.nodes if sizes else ()):
        for use in () if node.private else node.uses:
            if use.offset + use.size > sizes.get(use.allocation, -1):
                limit = f"has {sizes[use.allocation]:,} bytes" if use.allocation in sizes else "is not in the table"
                message = (
                    f"{use.field} reaches byte {use.offset + use.size:,} of allocation {use.allocation}, which {limit}."
                )
                yield finding(
                    "slice_outside_allocation", message, f"thunk {position}", about=_places(contents, position)
                )


class _Written:
    """The bytes of one allocation that something has written, as sorted edges of disjoint ranges."""

    def __init__(self) -> None:
        self.edges: list[int] = []

    def touches(self, use: SliceUse) -> bool:
        first = bisect_right(self.edges, use.offset)
        return first % 2 == 1 or bisect_left(self.edges, use.offset + use.size) > first

    def add(self, use: SliceUse) -> None:
        low, high = bisect_left(self.edges, use.offset), bisect_right(self.edges, use.offset + use.size)
        # An end that falls inside a written range is no new edge.
        ends = ((low, use.offset), (high, use.offset + use.size))
        self.edges[low:high] = [edge for position, edge in ends if position % 2 == 0]


def uninitialized_findings(contents: ExecutableContents) -> Iterator[Finding]:
    suspects = list(_unwritten_reads(contents))
    # The program itself can ask for memory that nothing fills, as `jax.lax.empty` does on the GPU.
    values = [each.value for each in contents.assigned() or ()] if suspects else []
    left_empty = {
        (value.allocation, value.offset)
        for value in values
        if value.maker.stored.custom_call_target == b"AllocateBuffer"
    }
    for position, use in suspects:
        # The CPU runs a small loop as one kernel, which lists the loop's own temporaries among its arguments.
        is_whole_loop = contents.is_cpu and contents.descriptions[position].opcode == "call"
        if not is_whole_loop and (use.allocation, use.offset) not in left_empty:
            message = (
                f"{use.field} reads {use.size:,} bytes at offset {use.offset:,} of allocation {use.allocation}, "
                "which nothing has written."
            )
            yield finding("uninitialized_read", message, f"thunk {position}", about=_places(contents, position))


def _unwritten_reads(contents: ExecutableContents) -> Iterator[tuple[int, SliceUse]]:
    nodes = contents.nodes
    unfilled = {each.allocation for each in contents.allocations if each.role in ("temporary", "output")}
    written: dict[int, _Written] = defaultdict(_Written)
    for _, is_write, position in sorted(_turns(nodes)):
        node = nodes[position]
        if node.is_unknown:
            return  # It may have written anything.
        for use in node.uses:
            if use.allocation not in unfilled or not use.size or node.private:
                continue
            # cuBLASLt's `c` is the output again, and is not read when beta is 0.
            is_accumulator = node.kind == "cublas_lt_matmul_thunk" and use.field == "c"
            if is_write and use.access == "write":
                written[use.allocation].add(use)
            elif not (is_write or is_accumulator) and use.access == "read" and not written[use.allocation].touches(use):
                yield position, use


def _turns(nodes: list[Thunk]) -> Iterator[tuple[int, bool, int]]:
    """For each thunk, when its reads are judged and when its writes count."""
    ends = subtree_ends([node.parent for node in nodes])
    # For each thunk, the outermost loop that it is in, and whether a branch inside that loop holds it.
    around: list[tuple[int | None, bool]] = []
    for position, node in enumerate(nodes):
        loop, is_guarded = None, False
        if node.parent is not None:
            (loop, is_guarded), category = around[node.parent], nodes[node.parent].category
            is_guarded |= loop is not None and category == "branch"
            loop = node.parent if loop is None and category == "loop" else loop
        around.append((loop, is_guarded))
        if loop is not None and is_guarded:
            # Its branch may be taken only on a later trip.
            yield ends[loop], False, position
        else:
            # A loop reads its predicate only after its condition has written it.
            yield ends[position] if node.category == "loop" else position, False, position
        yield position, True, position
