"""Checkers for the lesson on dependencies, streams and lowering."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, TypeAlias

from lowerlens.base.errors import UsageError
from lowerlens.base.frames import frame_of_rows, rows_of
from lowerlens.lessons.feedback import Feedback, as_dict, as_list, as_name, as_whole, checker, right, wrong
from lowerlens.models.schedule.model import (
    ACCESSES,
    STEPS,
    Edge,
    Schedule,
    StepGraph,
)
from lowerlens.thunks import Executable, lower

# A step is its name, the buffers that it reads, and the buffer that it writes.
Steps: TypeAlias = Sequence[tuple[str, Sequence[str], str]]

_WHY = {"data": "reads what {} writes", "reuse": "overwrites a buffer that {} uses"}


def schedule_of(steps: Steps) -> Schedule:
    """Make a schedule of some steps, to look at.

    Args:
        steps: For each step, its name, the buffers that it reads, and the buffer that it writes.

    Returns:
        The schedule, with the edges that follow from the buffers.

    Raises:
        UsageError: A step does not have those three parts.
    """
    if any(len(step) != 3 for step in steps):
        raise UsageError("Each step must be its name, the buffers that it reads, and the buffer that it writes.")
    named = (
        {
            "step": at,
            "name": name,
            "lane": "main",
            "kind": "kernel",
            "repeat": 1,
            "detail": f"{', '.join(reads)} → {write}",
        }
        for at, (name, reads, write) in enumerate(steps)
    )
    accesses = (
        {"step": at, "arena": "memory", "access": access, "buffer": buffer}
        for at, (_, reads, write) in enumerate(steps)
        for access, buffers in (("read", reads), ("write", [write]))
        for buffer in buffers
    )
    return Schedule("the exercise", StepGraph(frame_of_rows(STEPS, named), frame_of_rows(ACCESSES, accesses)))


def _edges(steps: Steps) -> dict[tuple[str, str], str]:
    return {
        (steps[edge.source_step][0], steps[edge.target_step][0]): edge.kind
        for edge in rows_of(schedule_of(steps).edges, Edge)
    }


def _implied(edges: Any) -> set[tuple[str, str]]:
    found = {(source, target) for source, target in edges}
    while more := {(first, last) for first, middle in found for other, last in found if middle == other} - found:
        found |= more
    return found


@checker("a list of (earlier, later) pairs of names")
def check_edges(answer: Any, steps: Steps) -> Feedback:
    """Check for edges that order exactly the steps that must be ordered.

    Args:
        answer: A list of (earlier, later) pairs of names. One that follows from others may be left out.
        steps: For each step, its name, the buffers that it reads, and the buffer that it writes.

    Returns:
        Feedback, which is true if the answer is right and else says what is wrong.
        An answer of the wrong form gets feedback too.
    """
    edges, names = _edges(steps), [name for name, _, _ in steps]
    answer = [[as_name(each, names) for each in as_list(pair, 2)] for pair in as_list(answer)]
    if needless := sorted({(source, target) for source, target in answer} - _implied(edges)):
        return wrong(f"nothing makes {needless[0][1]} wait for {needless[0][0]}.")
    for (source, target), kind in edges.items():
        if (source, target) not in _implied(answer):
            return wrong(f"{target} {_WHY[kind].format(source)}, but your edges let it start first.")
    return right(
        f"{sum(kind == 'reuse' for kind in edges.values())} of the {len(edges)} edges exist only because a buffer "
        "is reused."
    )


@checker("a dict from each name to its stream and its start time")
def check_streams(answer: Any, steps: Steps, streams: int) -> Feedback:
    """Check that steps of one unit of time each are done as soon as the longest chain and the streams allow.

    Args:
        answer: A dict from each name to its stream and its start time.
        steps: For each step, its name, the buffers that it reads, and the buffer that it writes.
        streams: How many streams there are.

    Returns:
        Feedback, which is true if the answer is right and else says what is wrong.
        An answer of the wrong form gets feedback too.
    """
    names = [name for name, _, _ in steps]
    answer = {name: [*map(as_whole, as_list(pair, 2))] for name, pair in as_dict(answer, names).items()}
    if missing := [name for name in names if name not in answer]:
        return wrong(f"{missing[0]} never runs.")
    if len({stream for stream, _ in answer.values()}) > streams:
        return wrong(f"there are only {streams} streams.")
    for one, other in combinations(answer, 2):
        if answer[one][0] == answer[other][0] and abs(answer[one][1] - answer[other][1]) < 1:
            return wrong(f"{one} and {other} are on one stream at the same time.")
    for (source, target), kind in _edges(steps).items():
        if answer[target][1] < answer[source][1] + 1:
            return wrong(f"that is a race: {target} {_WHY[kind].format(source)}, and starts before that has ended.")
    took, bound = (
        max(start for _, start in answer.values()) + 1,
        max(len(schedule_of(steps).longest_chain()), -(-len(steps) // streams)),
    )
    if took > bound:
        return wrong(
            f"it is safe, but takes {took} units where the longest chain allows {bound}. Which step could start "
            "earlier?"
        )
    return right(f"it takes {took} units, and no order can be faster.")


@checker("a list with an (allocation, offset, size) for each virtual buffer")
def check_slices(slices: Any, program: Executable, alignment: int) -> Feedback:
    """Check for aligned slices of allocation 0 that hold every virtual buffer without overlap.

    Args:
        slices: The answer: an (allocation, offset, size) for each virtual buffer.
        program: The program to lower onto them.
        alignment: What each offset must be a multiple of.

    Returns:
        Feedback, which is true if the answer is right and else says what is wrong.
        An answer of the wrong form gets feedback too.
    """
    slices, sizes = (
        [tuple(map(as_whole, as_list(each, 3))) for each in as_list(slices)],
        program.allocations["size_bytes"],
    )
    if len(slices) != len(sizes):
        return wrong(f"there are {len(sizes)} virtual buffers, and you gave {len(slices)} slices.")
    for index, ((allocation, offset, size), needed) in enumerate(zip(slices, sizes, strict=True)):
        if allocation != 0 or offset % alignment:
            return wrong(f"virtual buffer {index} must be in allocation 0, on a multiple of {alignment}.")
        if size < needed:
            return wrong(f"virtual buffer {index} needs {needed} bytes, and its slice has {size}.")
    for (one, (_, start, size)), (other, (_, other_start, other_size)) in combinations(enumerate(slices), 2):
        if start < other_start + other_size and other_start < start + size:
            return wrong(
                f"virtual buffers {one} and {other} share byte {max(start, other_start)}, so a write to one "
                "spoils the other."
            )
    if loose := [index for index, needed in enumerate(sizes) if slices[index][2] > needed]:
        return wrong(f"the slice of virtual buffer {loose[0]} is larger than it. The third number is the size.")
    after = lower(program, slices).after
    return right(
        f"all {len(after.slices)} slices now lie in {after.allocations['size_bytes'].sum()} bytes of one allocation."
    )
