"""Checkers for the lesson on liveness and memory planning."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from lowerlens.base.units import listed
from lowerlens.lessons.feedback import Feedback, as_dict, as_list, as_whole, checker, right, wrong
from lowerlens.models.memory.buffers import Arena, Buffer
from lowerlens.models.memory.model import MemoryPlan

# A step is the name of its result, that result's size, and the names that it reads.
Steps: TypeAlias = Sequence[tuple[str, int, Sequence[str]]]


def _lifetimes(steps: Steps) -> dict[str, tuple[int, int]]:
    return {
        name: (at, max([at, *(later for later, step in enumerate(steps) if name in step[2])]))
        for at, (name, _, _) in enumerate(steps)
    }


def plan_of(steps: Steps, offsets: Mapping[str, int] | None = None) -> MemoryPlan:
    """Make a plan of the buffers of some steps, to look at or to replan.

    Args:
        steps: For each step, the name of its result, that result's size, and the names that it reads.
        offsets: The offset of each name. Without them the buffers are not placed.

    Returns:
        A plan with one arena.
        A buffer that `offsets` lacks is drawn wherever there is room.
    """
    lifetimes, offsets = _lifetimes(steps), dict({} if offsets is None else offsets)
    rows = [Buffer("memory", name, offsets.get(name), size, *lifetimes[name], op=name) for name, size, _ in steps]
    is_placed = offsets.keys() >= lifetimes.keys()
    top = max((offsets[name] + size for name, size, _ in steps), default=0) if is_placed else None
    return MemoryPlan("the exercise", rows, [Arena("memory", "memory", top)], [name for name, _, _ in steps])


@checker("a dict from each name to its first and last step")
def check_lifetimes(answer: Any, steps: Steps) -> Feedback:
    """Check that each buffer lives from its write to its last read.

    Args:
        answer: A dict from each name to its first and last step.
        steps: For each step, the name of its result, that result's size, and the names that it reads.

    Returns:
        Feedback, which is true if the answer is right and else says what is wrong.
        An answer of the wrong form gets feedback too.
    """
    lifetimes = _lifetimes(steps)
    answer = {name: [*map(as_whole, as_list(pair, 2))] for name, pair in as_dict(answer, lifetimes).items()}
    for name, (first, last) in lifetimes.items():
        if name not in answer:
            return wrong(f"{name} has no lifetime.")
        if answer[name][0] != first:
            return wrong(f"{name} comes to life when it is written, and step {answer[name][0]} does not write it.")
        if answer[name][1] < last:
            return wrong(f"you free {name} after step {answer[name][1]}, but {steps[last][0]} still needs it.")
        if answer[name][1] > last:
            return wrong(f"you keep {name} until step {answer[name][1]}, but that step does not read it.")
    return right("each buffer lives from its write to its last read.")


@checker("a step and a number of bytes")
def check_peak(answer: Any, steps: Steps) -> Feedback:
    """Check for the step at which the most bytes are live.

    Args:
        answer: That step, and the number of bytes.
        steps: For each step, the name of its result, that result's size, and the names that it reads.

    Returns:
        Feedback, which is true if the answer is right and else says what is wrong.
        An answer of the wrong form gets feedback too.
    """
    (step, claimed), lifetimes = map(as_whole, as_list(answer, 2)), _lifetimes(steps)
    if step >= len(steps):
        return wrong(f"there is no step {step}. The step comes first, and then the bytes.")
    alive = [
        {name: size for name, size, _ in steps if lifetimes[name][0] <= at <= lifetimes[name][1]}
        for at in range(len(steps))
    ]
    if sum(alive[step].values()) != claimed:
        return wrong(f"at step {step} the live buffers are {listed(alive[step])}, and they do not add up to {claimed}.")
    if claimed < max(sum(each.values()) for each in alive):
        return wrong(f"{claimed} bytes are live at step {step}, but another step has more.")
    return right(f"{listed(alive[step])} are live together, so no plan can be smaller than {claimed} bytes.")


@checker("a dict from each name to its offset")
def check_plan(offsets: Any, steps: Steps) -> Feedback:
    """Check for a sound plan that is as small as the planner's.

    Args:
        offsets: The answer: a dict from each name to its offset.
        steps: For each step, the name of its result, that result's size, and the names that it reads.

    Returns:
        Feedback, which is true if the answer is right and else says what is wrong.
        An answer of the wrong form gets feedback too.
    """
    offsets = {name: as_whole(each) for name, each in as_dict(offsets, _lifetimes(steps)).items()}
    if missing := [name for name, _, _ in steps if name not in offsets]:
        return wrong(f"there is no offset for {listed(missing)}.")
    plan = plan_of(steps, offsets)
    if len(plan.findings):
        return wrong(plan.findings["message"].iloc[0])
    size, best = (each.arenas["size_bytes"].iloc[0] for each in (plan, plan.replan(1)))
    if size > best:
        return wrong(
            f"nothing overlaps, but your arena takes {size} bytes and {best} are enough. Which dead buffer's "
            "bytes lie idle?"
        )
    return right(f"nothing that is live overlaps, in {size} bytes.")
