"""`accuracy`: open or run two sides, and measure how far their tensors differ."""

import os
import re
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from lowerlens.base.arguments import PathLike, as_integer, as_names, check_number, is_local_path
from lowerlens.base.artifact import Artifact, label_of
from lowerlens.base.errors import UsageError
from lowerlens.base.findings import finding
from lowerlens.base.progress import working
from lowerlens.base.units import encodable
from lowerlens.comparisons.accuracy.eager import Eager, open_eager, pair_eager_outputs
from lowerlens.comparisons.accuracy.hooking import is_torch_module, run_eagerly
from lowerlens.comparisons.accuracy.pairing import compare_outputs, pair_outputs
from lowerlens.comparisons.accuracy.points import RunPair, diverges, look_inside
from lowerlens.comparisons.accuracy.result import Accuracy, Compared
from lowerlens.comparisons.accuracy.rows import OutputError, first_wrong
from lowerlens.comparisons.accuracy.sides import Execution, check_methods, executions_of, open_traces, pair_executions
from lowerlens.comparisons.gate import Evidence, Ledger
from lowerlens.comparisons.sides import check_recordings, file_identity, title_of_sides
from lowerlens.formats.loader import as_artifact
from lowerlens.formats.table import format_of
from lowerlens.models.logged import LoggedBuilds


@working("Comparing the numbers")
def accuracy(
    baseline: Any,
    candidate: Any,
    *,
    threshold_db: float = 100,
    min_sqnr_db: float | None = None,
    run: int | None = None,
    method: str | Sequence[str] | None = None,
    inputs: Any = None,
    python: PathLike | None = None,
    command: str | Sequence[PathLike] | None = None,
    timeout_s: float = 600,
) -> Accuracy:
    """Find where two runs on the same inputs diverge, and which layers' errors reach the outputs.

    Args:
        baseline: A `torch.nn.Module` or an ExecuTorch program, which is then run. Or a trace that was loaded with its
            debug buffer, or the path of one or of its folder; the program, the record and `NAME.bin` beside it are
            then joined. Or eager outputs by module, with the model's own under `output`, `output[1]` and so on: a
            mapping of arrays, an .npz or a safetensors file.
        candidate: An ExecuTorch program in any form, which is run with its inner tensors exposed. Or a trace.
        threshold_db: A tensor diverges if its ratio of signal to noise is below this, or if it has a new NaN.
        min_sqnr_db: The lowest SQNR that each output may have for the result to pass.
        run: The one run of each side to compare, counted from 0. By default all are compared.
        method: The methods to compare. By default those that were recorded, or else all of the program's.
        inputs: What a model or a program is run on, as for `record`. By default seeded inputs.
        python: The Python, or the environment, that has ExecuTorch. By default this one.
        command: Another runner, as for `record`. It needs `{debug_buffer}`.
        timeout_s: How long one process may take.

    Returns:
        The figures of each tensor and output, the `first_divergence`, and the `layers` that are to blame.
        A method or an output that could not be compared is an error in its `findings`, and never passes.

    Raises:
        UsageError: A trace holds no values, the runs had different inputs, or an argument is wrong.
        RunnerError: The runtime is missing, or cannot run a program.
        LowerlensError: A file is missing or damaged.
    """
    check_number(threshold_db, "threshold_db")
    if min_sqnr_db is not None:
        check_number(min_sqnr_db, "min_sqnr_db")
    run, methods = (
        None if run is None else as_integer(run, "run"),
        None if method is None else as_names(method, "method"),
    )
    if is_torch_module(candidate) or open_eager(candidate):
        raise UsageError("An eager model or its outputs can only be the baseline. Give that first.")
    ledger, is_live = Ledger(), is_torch_module(baseline)
    eager, program = None if is_live else open_eager(baseline), _as_program(candidate, "candidate")
    other = None if is_live or eager else _as_program(baseline, "baseline")
    _check_sides(program is not None, is_live or other is not None, eager is not None, (inputs, python, command))
    # For the candidate and then the baseline, the methods that were run.
    wanted: list[list[str] | None]
    if program is not None:
        programs = [program] if other is None else [other, program]
        ran: LoggedBuilds = import_module(format_of(program).runs_in or "").run_logging(
            programs, inputs, python, command, methods, timeout_s
        )
        others, traces, wanted = ran.traces[0], ran.traces[-1], [ran.methods, ran.methods]
        eager = run_eagerly(baseline, ran.inputs) if is_live else eager
        if inputs is None:
            message = (
                "The inputs were only seeded, and real data can lose more or less accuracy. Give real data as inputs=."
            )
            ledger.findings.append(finding("inputs_seeded", message))
    else:
        traces, others = open_traces(candidate, "candidate"), [] if eager else open_traces(baseline, "baseline")
        wanted = [check_recordings(ledger, "candidate", [candidate])]
        wanted += [] if eager else [check_recordings(ledger, "baseline", [baseline])]
        if set(map(file_identity, others)) & set(map(file_identity, traces)):
            message = "The same trace was given for both sides, so this says nothing about another build."
            ledger.findings.append(finding("same_traces", message, severity="warning"))
    new = executions_of(ledger, traces, run, methods or wanted[0])
    paired: Sequence[tuple[Execution | Eager, Execution]]
    if eager:
        # Eager outputs are those of one call.
        paired, name = [(eager, each) for each in new.chosen[:1]], f"{label_of(traces[0])} against {eager.name}"
        check_methods(ledger, "candidate", new, new.chosen[:1])
        message = (
            f"The eager outputs come from one run, and the candidate has {len(new.chosen):,}. Choose one with run=."
        )
        ledger.require(
            Evidence("runs", None, None, max(len(new.chosen), 1), len(paired)), finding("runs_unpaired", message)
        )
    else:
        paired = pair_executions(ledger, executions_of(ledger, others, run, methods or wanted[1]), new)
        name = title_of_sides([[encodable(each.name) for each in side] for side in (others, traces)])
    return Accuracy(name, _compare(ledger, paired, traces[0], threshold_db, program is None), threshold_db, min_sqnr_db)


def _as_program(given: Any, side: str) -> Artifact | None:
    """None for what is to be opened as traces."""
    if is_local_path(given) and not re.search(r"\.b?pte(\.\w+)?$", os.fspath(given)):
        return None
    artifact = as_artifact(given, side)
    return artifact if format_of(artifact).runs_in else None


def _check_sides(runs_candidate: bool, runs_baseline: bool, is_eager: bool, options: tuple[Any, ...]) -> None:
    if runs_baseline and not runs_candidate:
        raise UsageError("The baseline still has to be run, so the candidate must be a program rather than a trace.")
    if runs_candidate and not (runs_baseline or is_eager):
        raise UsageError("The candidate is a program, so the baseline must be one too, or an eager model.")
    if runs_candidate and is_eager and options[0] is None:
        raise UsageError("Give the inputs from which the eager outputs were made, as inputs=.")
    if not runs_candidate and any(each is not None for each in options):
        raise UsageError("inputs=, python= and command= are for running a program, but the candidate is a trace.")


def _compare(
    ledger: Ledger,
    paired: Sequence[tuple[Execution | Eager, Execution]],
    usual: Artifact,
    threshold_db: float,
    checks_inputs: bool,
) -> Compared:
    outputs, telling = _all_outputs(ledger, paired, threshold_db)
    inside = [look_inside(ledger, each, threshold_db, checks_inputs) for each in telling]
    points = [point for each in inside for point in each.points]
    # The views of the candidate are those of the trace in which the numbers first go wrong.
    shown = None if (first := first_wrong(points)) is None else points[first].run
    return Compared(
        next((each.trace for _, each in paired if each.run == shown), usual),
        [pair for each in inside for pair in each.pairs],
        points,
        outputs,
        [tensor for each in inside for tensor in each.unpaired],
        ledger,
        any(each.has_new_nonfinite for each in inside),
        is_exposed=any(each.candidate.is_exposed for each in telling),
        is_quantized=any(step.rounds for each in telling for step in each.candidate.steps),
    )


def _all_outputs(
    ledger: Ledger, paired: Sequence[tuple[Execution | Eager, Execution]], threshold_db: float
) -> tuple[list[OutputError], list[RunPair]]:
    """Compare the outputs of every execution, and pick for each method the first execution whose outputs diverge."""
    outputs, first, wrong = list[OutputError](), dict[str | None, RunPair](), dict[str | None, RunPair]()
    for other, execution in paired:
        old, new = other if isinstance(other, Eager) else other.read(), execution.read()
        ends = pair_eager_outputs(old.outputs, new) if isinstance(old, Eager) else pair_outputs(old, new)
        where = f"run {execution.run}{f' of {execution.method}' if execution.method else ''}" if len(paired) > 1 else ""
        outputs += (rows := compare_outputs(ledger, ends, execution.method, execution.run, where))
        first.setdefault(execution.method, runs := RunPair(old, new, ends.pairs, execution.run))
        if any(diverges(each, threshold_db) for each in rows):
            wrong.setdefault(execution.method, runs)
    return outputs, list((first | wrong).values())
