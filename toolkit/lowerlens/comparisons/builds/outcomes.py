"""How each build's run ended, and how far its outputs are from the first build's."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowerlens.base.findings import Finding, finding
from lowerlens.comparisons.builds.opening import Build
from lowerlens.comparisons.gate import Ledger
from lowerlens.comparisons.outputs import Outputs, compare_kept, worst_of

RAN, RECORDED, NOT_RUN, CRASHED, NOT_FINITE = "ran", "recorded", "not run", "crashed", "not finite"


class Outcome(NamedTuple):
    status: str
    sqnr_db: float | None = None
    findings: Sequence[Finding] = ()


def outcomes_of(builds: Sequence[Build]) -> list[Outcome]:
    first = builds[0].outputs
    is_usable = first is not None and not _has_nan(first)
    return [_outcome(each, first if is_usable else None, builds[0].name) for each in builds]


def _outcome(build: Build, first: Outputs | None, first_name: str) -> Outcome:
    if build.run and build.run.error:
        return Outcome(CRASHED, findings=[finding("build_crashed", build.run.error)])
    status = RAN if build.run else RECORDED if build.traces else NOT_RUN
    if (own := build.outputs) is None:
        return Outcome(status)
    if _has_nan(own):
        return Outcome(NOT_FINITE, findings=[finding("build_not_finite", "Its outputs hold NaN.")])
    if first is None:
        message = (
            f"SQNR is measured against the first build, {first_name}, which gave no usable outputs. Put a working "
            "build first."
        )
        return Outcome(status, findings=[finding("sqnr_unknown", message)])
    worst = worst_of(compare_kept(ledger := Ledger(), (first, own), [*first, *own], has_floor=False))
    if worst and worst.new_nonfinite:
        message = f"Its output {worst.output} of {worst.method} is infinite where that of {first_name} is not."
        return Outcome(NOT_FINITE, findings=[finding("build_not_finite", message)])
    # If only some outputs were compared, their worst would be mistaken for the worst of all.
    if ledger.findings or worst is None:
        why = (
            " ".join(each.message for each in ledger.findings)
            or "No output can be compared. That happens when the outputs are random, for example."
        )
        return Outcome(
            status, findings=[finding("sqnr_unknown", f"It has no SQNR with {first_name} as baseline. {why}")]
        )
    message = (
        "Its SQNR was measured on the inputs of its recording. Those were only seeded, unless the recording was given "
        "real ones."
    )
    is_unsure = not build.run and worst.sqnr_db != math.inf
    return Outcome(status, worst.sqnr_db, [finding("inputs_seeded", message)] * is_unsure)


def _has_nan(outputs: Outputs) -> bool:
    return any(np.isnan(array).any() for each in outputs.values() for arrays in each.batches for array in arrays)
