"""Whether a candidate's outputs still match the baseline's, judged by the outputs that their recordings kept."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lowerlens.base.arguments import check_number
from lowerlens.base.finding_codes import Severity
from lowerlens.base.findings import finding
from lowerlens.base.frames import columns_of
from lowerlens.base.units import counted, format_tensor
from lowerlens.comparisons.gate import Evidence, Ledger
from lowerlens.comparisons.sides import SIDES
from lowerlens.models.logged import Elements
from lowerlens.models.noise import comparable, metrics_of
from lowerlens.wire.kept_outputs import KeptOutputs, outputs_beside, read_outputs

# By method.
Outputs: TypeAlias = Mapping[str, KeptOutputs]
# Sums of float32 in another order stay above this.
_SAME_DB = 100
NOT_COMPARED = "outputs_not_compared"
_HOW_TO_KEEP = (
    "`record` keeps them beside the traces, unless its command lacks {debug_buffer} or inputs, or cannot log them."
)


class OutputChange(NamedTuple):
    method: str | None
    output: int
    max_abs: float | None
    sqnr_db: float | None
    cosine: float | None
    # Those that the candidate has. One that it has lost is no fault.
    new_nonfinite: int | None


OUTPUTS = columns_of(OutputChange)


def as_floor(min_sqnr_db: float | None) -> float | None:
    if min_sqnr_db is None:
        return None
    check_number(min_sqnr_db, "min_sqnr_db")
    return float(min_sqnr_db)


def kept_beside(traces: Iterable[str]) -> Outputs | None:
    """None if no recording kept any."""
    paths = dict.fromkeys(filter(None, map(outputs_beside, traces)))
    return {method: kept for path in paths for method, kept in read_outputs(path).items()} if paths else None


def compare_kept(
    ledger: Ledger, sides: Sequence[Outputs | None], methods: Iterable[str], has_floor: bool
) -> list[OutputChange]:
    """What could not be compared is a warning. Where a floor depends on it, it is evidence that is lacking."""
    old, new = sides
    rows: list[OutputChange] = []

    def require(method: str | None, needed: int, problems: list[str], seen: int = 0) -> None:
        if has_floor:
            ledger.evidence.append(Evidence("outputs", method, None, needed, seen))
        message = f"Outputs were not compared{', so the floor cannot be checked' * has_floor}: "
        severity: Severity = "error" if has_floor else "warning"
        ledger.findings += (finding(NOT_COMPARED, message + each, severity=severity) for each in problems)

    if old is None or new is None:
        lacking = [name for name, each in zip(SIDES, sides, strict=True) if each is None]
        who = f"the {lacking[0]} has none" if len(lacking) == 1 else "neither side has any"
        require(None, 1, [f"{who}. {_HOW_TO_KEEP}"])
        return rows
    for method in dict.fromkeys(methods) or new:
        if method not in old or method not in new:
            require(method, 1, [f"those of {method} were not kept. It was not recorded, or draws random numbers."])
        elif old[method].inputs_digest != new[method].inputs_digest:
            require(method, 1, [f"the sides ran {method} on different inputs. Record them together."])
        else:
            before, after = old[method].batches[0], new[method].batches[0]
            batches = zip(old[method].batches, new[method].batches, strict=False)
            by_output = zip(*(_compared(method, *batch) for batch in batches), strict=False)
            found = list(map(_worst_batch, by_output))
            rows += (row for row, _ in found)
            problems = [f"output {row.output} of {method} {problem}." for row, problem in found if problem]
            seen = len(found) - len(problems)
            if len(before) != len(after):
                had = counted(len(before), "output")
                problems.append(f"{method} has {had} in the baseline and {len(after):,} in the candidate.")
            require(method, max(len(before), len(after)), problems, seen)
    return rows


def _worst_batch(batches: Sequence[tuple[OutputChange, str | None]]) -> tuple[OutputChange, str | None]:
    """Of one output. Pooled with the good batches, a bad one could pass a floor."""
    problem = next((problem for _, problem in batches if problem), None)
    return worst_of([row for row, _ in batches]) or batches[0][0], problem


def _compared(
    method: str, before: Sequence[NDArray[Any]], after: Sequence[NDArray[Any]]
) -> Iterator[tuple[OutputChange, str | None]]:
    """By position, from the end: a method gives the state that it changed before its own results."""
    partners = dict(zip(reversed(range(len(after))), reversed(before), strict=False))
    was_finite = all(np.isfinite(each).all() for each in before)
    for position, new in enumerate(after):
        old = partners.get(position)
        if old is None or old.shape != new.shape:
            row = OutputChange(method, position, None, None, None, int(np.isnan(new).sum()) if was_finite else None)
            was = "missing" if old is None else format_tensor(old.dtype.name, old.shape)
            yield row, f"is {was} in the baseline and {format_tensor(new.dtype.name, new.shape)} in the candidate"
            continue
        figures = metrics_of(zip(_pieces(old), _pieces(new), strict=True))
        gained, problem = 0, None
        if figures.new_nonfinite:
            gained = int((comparable(old, new)[1] & ~np.isfinite(new)).sum())
        if (figures.new_nonfinite or 0) > gained:
            problem = "has NaN or infinities in the baseline alone"
        elif figures.max_abs is None and not gained and np.isnan(new).any():
            problem = "is NaN on both sides"
        yield OutputChange(method, position, figures.max_abs, figures.sqnr_db, figures.cosine, gained), problem


def _pieces(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """A complex number counts as two, so that its phase is compared too."""
    return Elements.of(np.stack([array.real, array.imag]) if array.dtype.kind == "c" else array).pieces(False)


def worst_of(rows: Sequence[OutputChange]) -> OutputChange | None:
    known = (each for each in rows if each.new_nonfinite or each.sqnr_db is not None)
    return min(known, key=lambda each: (-(each.new_nonfinite or 0), each.sqnr_db or 0), default=None)


def outputs_fail(rows: Sequence[OutputChange], floor: float | None) -> bool:
    worst = worst_of(rows)
    return worst is not None and bool(worst.new_nonfinite or (floor is not None and (worst.sqnr_db or 0) < floor))


def outputs_alarm(rows: Sequence[OutputChange], floor: float | None) -> str | None:
    """For a headline, if they changed."""
    if (worst := worst_of(rows)) is None:
        return None
    which = f"output {worst.output} of {worst.method}"
    if worst.new_nonfinite:
        return f"Outputs are broken: {which} has {counted(worst.new_nonfinite, 'new NaN or infinite value')}"
    if not outputs_fail(rows, floor) and (worst.sqnr_db or 0) >= _SAME_DB:
        return None
    text = f"Outputs changed: {which} has an SQNR of {worst.sqnr_db:.1f} dB"
    if floor is None:
        return text
    return f"{text}, {'under' if outputs_fail(rows, floor) else 'above'} the floor of {floor:g} dB"


def outputs_notes(rows: Sequence[OutputChange], floor: float | None) -> list[str]:
    if (worst := worst_of(rows)) is None or outputs_fail(rows, floor):
        return []
    if outputs_alarm(rows, floor):
        return ["To fail on such a change of the outputs, give a floor with min_sqnr_db= (--min-sqnr)."] * (
            floor is None
        )
    count = sum(each.sqnr_db is not None for each in rows)
    agreement = "exactly" if worst.sqnr_db == math.inf else f"to {worst.sqnr_db:.0f} dB"
    return [f"The sides agree {agreement} on {counted(count, 'output')}."]
