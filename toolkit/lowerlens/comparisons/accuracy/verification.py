"""`Rewrite.verify`: the outputs of a program before and after a rewrite, on the real runtime."""

import math
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from lowerlens.base.arguments import PathLike, check_number, check_type
from lowerlens.base.errors import RunnerError, UsageError
from lowerlens.base.findings import finding
from lowerlens.base.progress import working
from lowerlens.base.units import counted, listed
from lowerlens.comparisons.accuracy.blame import Blame
from lowerlens.comparisons.accuracy.pairing import TensorPair, compare_outputs, pair_outputs
from lowerlens.comparisons.accuracy.points import RunPair, diverges, look_inside, point_of
from lowerlens.comparisons.accuracy.result import Accuracy, Compared
from lowerlens.comparisons.accuracy.rows import OutputError, badness
from lowerlens.comparisons.accuracy.sides import executions_of
from lowerlens.comparisons.gate import Evidence, Ledger
from lowerlens.formats.table import format_of
from lowerlens.models.logged import Elements, Logged, LoggedRun, Trial, Trials
from lowerlens.models.noise import Metrics
from lowerlens.models.rewrite import Rewrite

# Sums of float32 in another order stay far above this, and a wrong node far below.
_LEAST_INEXACT_DB = 60.0
# Below `_ROUNDING_DB`, a tensor's error is more than rounding. Even one changed bit in a billion elements is below
# `_ANY_CHANGE_DB`.
_ROUNDING_DB, _ANY_CHANGE_DB = 100.0, 300.0


@working("Verifying on the runtime")
def verify(
    rewrite: Rewrite[Any],
    inputs: Any,
    python: PathLike | None,
    command: str | Sequence[PathLike] | None,
    min_sqnr_db: float | None,
    timeout_s: float,
    inside: bool | None,
) -> Accuracy:
    check_type(inside, "inside", bool | None, "True, False or None")
    if min_sqnr_db is not None:
        check_number(min_sqnr_db, "min_sqnr_db")
    if (module := format_of(rewrite.before).runs_in) is None:
        raise UsageError(
            f"Only a rewrite of an ExecuTorch program can be run, and this is of kind {rewrite.before.kind}."
        )
    ran: Trials = import_module(module).run_both(rewrite.before, rewrite.after, inputs, python, command, timeout_s)
    ledger, outputs, identical = Ledger(), list[OutputError](), 0
    pairs: list[TensorPair] = []
    given, runs = {each.method for each in ran.trials if each.is_given}, set[int]()
    for run, trial in enumerate(ran.trials):
        where = f"run {run} of {trial.method}"
        if isinstance(trial.after, str):
            ledger.require(Evidence("runs", where, "candidate", 1, 0), finding("run_failed", trial.after, where))
            continue
        if trial.method in ran.random:
            continue
        # A probe may make no sense to the model. Then it proves nothing, and that is no fault of the rewrite.
        is_same = list(map(_bits, trial.before)) == list(map(_bits, trial.after))
        own = Ledger()
        ends = pair_outputs(_run(trial, trial.before), _run(trial, trial.after))
        rows = compare_outputs(own, ends, trial.method, run, where)
        has_new_nonfinite = any(each.new_nonfinite for each in rows)
        if own.findings and (is_same or (_is_void(trial) and not has_new_nonfinite)):
            continue
        runs.add(run)
        # The loss from quantizing on seeded inputs says little about real data. So if real data was given, a probe only
        # looks for faults.
        if has_new_nonfinite or trial.is_given or trial.method not in given or not rewrite.is_lossy:
            outputs, pairs, identical = outputs + rows, pairs + ends.pairs, identical + is_same
        ledger.evidence += own.evidence
        ledger.findings += own.findings
    _check_coverage(ledger, ran, [ran.trials[run] for run in runs])
    if rewrite.is_exact:
        message = (
            f"The rewrite should keep every bit, but the outputs of {counted(len(runs) - identical, 'run')} differ."
        )
        ledger.require(Evidence("identical runs", None, None, len(runs), identical), finding("bits_differ", message))
    elif rewrite.is_lossy:
        if seeded := [repr(each) for each in ran.methods if each not in given]:
            message = f"The inputs of {listed(seeded)} were only seeded, and real data can lose more or less accuracy."
            ledger.findings.append(finding("inputs_seeded", message))
    elif min_sqnr_db is None:
        min_sqnr_db = _LEAST_INEXACT_DB
    threshold_db = _ROUNDING_DB if min_sqnr_db is None else min_sqnr_db
    threshold_db = _ANY_CHANGE_DB if rewrite.is_exact and identical < len(runs) else threshold_db
    points = [
        point_of(
            pair, Metrics(*(getattr(row, name) for name in Metrics._fields)), Blame(), threshold_db, row.method, row.run
        )
        for pair, row in zip(pairs, outputs, strict=True)
    ]
    compared = Compared(rewrite.after, pairs, points, outputs, [], ledger, False, identical)
    # With no floor, only a new NaN is a fault of a lossy rewrite.
    floor_db = -math.inf if min_sqnr_db is None and not rewrite.is_exact else threshold_db
    if outputs and (any(diverges(each, floor_db) for each in outputs) if inside is None else inside):
        threshold_db = max(threshold_db, _ROUNDING_DB)
        compared = _looked_into(compared, ran, min(outputs, key=badness).run, threshold_db)
    return Accuracy(f"{rewrite.name} before and after", compared, threshold_db, min_sqnr_db)


def _looked_into(compared: Compared, ran: Trials, run: int, threshold_db: float) -> Compared:
    """With the tensors inside one run as its points. What that finds changes no verdict."""
    try:
        traces = ran.log(run)
    except RunnerError as error:
        message = f"The tensors inside could not be logged, so no layer can be named. {error}"
        compared.ledger.findings.append(finding("outputs_only", message))
        return compared
    old, new = (executions_of(Ledger(), [trace], None, None).chosen[-1].read() for trace in traces)
    inside = look_inside(own := Ledger(), RunPair(old, new, pair_outputs(old, new).pairs, run), threshold_db, False)
    compared.ledger.findings += (each for each in own.findings if each.severity == "note")
    return compared._replace(candidate=traces[1], **inside._asdict(), is_exposed=True)


def _is_void(trial: Trial) -> bool:
    """Whether a probe made the original give NaN, whose bits another kernel need not keep."""
    return not trial.is_given and any(each.is_real and np.isnan(each.array()).all() for each in trial.before)


def _bits(elements: Elements) -> tuple[str, tuple[int, ...], bytes]:
    return elements.dtype, elements.dims, elements.raw()


def _run(trial: Trial, outputs: Sequence[Elements]) -> LoggedRun:
    logged = [Logged(None, position, None, each) for position, each in enumerate(outputs)]
    return LoggedRun("", trial.method, [], logged, output_count=len(trial.before))


def _check_coverage(ledger: Ledger, ran: Trials, compared: list[Trial]) -> None:
    for method in ran.methods:
        shapes = {trial.input_dims for trial in compared if trial.method == method}
        message = f"No run of {method!r} gave numbers that could be compared. Give realistic data as inputs=."
        if method in ran.random:
            message = f"{method!r} draws random numbers, so no two runs of it can be compared."
        ledger.require(
            Evidence("methods", method, None, 1, min(len(shapes), 1)), finding("method_not_run", message, method)
        )
        if shapes and method in ran.dynamic:
            message = (
                f"{method!r} has dynamic sizes, but took inputs of only one size. Give inputs= of a smaller size too."
            )
            ledger.require(Evidence("sizes", method, None, 2, len(shapes)), finding("one_size_only", message, method))
    if ran.state_unseen:
        message = (
            f"{listed(map(repr, ran.state_unseen))} keeps state from call to call, but a command with "
            "{input_files} makes only one call. Use the Python runtime, or a runner that takes {inputs}."
        )
        ledger.require(Evidence("calls", None, None, 2, 1), finding("one_call_only", message))
