"""How often an operation runs, and the findings for when a file does not give that or the operation's FLOPs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lowerlens.base.findings import Finding, OperationPlace, finding
from lowerlens.base.units import counted, format_flops, listed
from lowerlens.models.layers.model import LayerOperation
from lowerlens.models.schedule.model import Step

# Only a damaged file claims more, and sums of such figures would not fit a column.
_LARGEST = 2**60


class Counted(NamedTuple):
    """An operation with the figures of one execution."""

    once: LayerOperation
    # None in a loop of unknown length.
    repeat: int | None = 1


def total(amounts: Sequence[int | None]) -> int | None:
    """Unknown if any part is."""
    return None if None in amounts else sum(filter(None, amounts))


def in_branches(steps: Sequence[Step]) -> list[bool]:
    """For each step, whether it may not run at all, so that its figures are bounds."""
    found: list[bool] = []
    for step in steps:
        found.append(step.parent is not None and (found[step.parent] or steps[step.parent].kind == "branch"))
    return found


def over_a_run(each: Counted) -> LayerOperation:
    once, repeat = each.once, each.repeat
    if repeat == 1 and once.detail != "" and all(0 <= (n or 0) < _LARGEST for n in (once.flops, once.moved_bytes)):
        return once
    flops, moved = (_repeated(amount, repeat) for amount in (once.flops, once.moved_bytes))
    if repeat is None:
        note = "in a loop of unknown length" + (f", {format_flops(once.flops)} each time" if once.flops else "")
    else:
        note = f"{repeat:,} times" if repeat > 1 else ""
    return once._replace(flops=flops, moved_bytes=moved, detail=", ".join(filter(None, (once.detail, note))) or None)


def _repeated(amount: int | None, repeat: int | None) -> int | None:
    if amount == 0:
        return 0
    return amount * repeat if amount is not None and repeat is not None and 0 <= amount * repeat < _LARGEST else None


def gap_findings(operations: Sequence[Counted], remedy: str = "") -> Iterator[Finding]:
    """`remedy` says how to get the FLOPs that are unknown."""
    if looped := [each.once for each in operations if each.repeat is None]:
        by_module = Counter[str]()
        for each in looped:
            by_module[each.module or "no module"] += each.flops or 0
        message = (
            f"FLOPs and moved bytes leave out {counted(len(looped), 'operation')} in loops whose length the file "
            "does not give."
        )
        if shares := [f"{format_flops(flops)} in {module}" for module, flops in by_module.most_common() if flops]:
            message += f" Run once each, they take {format_flops(by_module.total())}: {listed(shares, 3)}."
        yield finding("unknown_trips", message, _places(looped), about=_about(looped))
    if unknown := [each.once for each in operations if _repeated(each.once.flops, each.repeat or 1) is None]:
        names = listed(dict.fromkeys(each.op for each in unknown), 3)
        message = f"FLOPs leave out {counted(len(unknown), 'operation')} whose work or size is not known: {names}."
        yield finding("unknown_flops", f"{message} {remedy}".rstrip(), _places(unknown), about=_about(unknown))


def _about(operations: list[LayerOperation]) -> list[OperationPlace]:
    return [(each.method, each.instruction, each.node) for each in operations]


def _places(operations: list[LayerOperation]) -> str:
    return f"instruction {listed(each.instruction for each in operations)}"
