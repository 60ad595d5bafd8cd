"""How each build's run ended, and how far its outputs are from the first build's."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import counted, format_tensor
from lowerlens.comparisons.builds.opening import Build
from lowerlens.models.logged import Elements
from lowerlens.models.noise import metrics_of
from lowerlens.wire.kept_outputs import KeptOutputs

Outputs = Mapping[str, KeptOutputs]
RAN, RECORDED, NOT_RUN, CRASHED, NOT_FINITE = "ran", "recorded", "not run", "crashed", "not finite"


class Outcome(NamedTuple):
    status: str
    sqnr_db: float | None = None
    findings: Sequence[Finding] = ()


class _IncomparableError(Exception):
    """Its text says why."""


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
        message = f"SQNR is against the first build, {first_name}, which gave no usable outputs. Put a sound one first."
        return Outcome(status, findings=[finding("sqnr_unknown", message)])
    try:
        figures = [
            metrics_of(zip(old.pieces(False), new.pieces(False), strict=True)) for old, new in _pairs(first, own)
        ]
    except _IncomparableError as problem:
        return Outcome(status, findings=[finding("sqnr_unknown", f"It has no SQNR against {first_name}: {problem}")])
    if any(each.new_nonfinite for each in figures):
        message = f"Its outputs and those of {first_name} are infinite in different places."
        return Outcome(NOT_FINITE, findings=[finding("build_not_finite", message)])
    sqnr_db = min((each.sqnr_db for each in figures if each.sqnr_db is not None), default=None)
    message = "Its SQNR is on the inputs of its recording. Unless that was given any, they were only seeded."
    is_unsure = not build.run and sqnr_db is not None and math.isfinite(sqnr_db)
    return Outcome(status, sqnr_db, [finding("inputs_seeded", message)] * is_unsure)


def _has_nan(outputs: Outputs) -> bool:
    return any(np.isnan(array).any() for each in outputs.values() for array in each.arrays)


def _pairs(first: Outputs, own: Outputs) -> Iterator[tuple[Elements, Elements]]:
    if first.keys() != own.keys():
        raise _IncomparableError("the two have outputs of different methods.")
    if not first:
        raise _IncomparableError("its methods draw random numbers.")
    for method, (digest, before) in first.items():
        if own[method].inputs_digest != digest:
            raise _IncomparableError("the two were not given the same inputs.")
        if len(after := own[method].arrays) != len(before):
            raise _IncomparableError(f"{method} has {counted(len(after), 'output')} and not {len(before):,}.")
        for position, (old, new) in enumerate(zip(map(Elements.of, before), map(Elements.of, after), strict=True)):
            if old.dims != new.dims:
                found, wanted = (format_tensor(each.dtype, each.dims) for each in (new, old))
                raise _IncomparableError(f"output {position} of {method} is {found} and not {wanted}.")
            yield old, new
