"""`sensitivity`: a run for each layer, in which it alone stays in float."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from lowerlens.base.arguments import PathLike, check_positive
from lowerlens.base.errors import RewriteError, about_file
from lowerlens.base.progress import counting, with_progress
from lowerlens.formats.executorch.optimizer.editing import file_size
from lowerlens.formats.executorch.quantizer.quantizing import Quantizer
from lowerlens.formats.executorch.quantizer.schemes import choose, layer_groups, why_none, wishes_of
from lowerlens.formats.executorch.quantizer.scoring import Score, Scorer, decibels, metric_of
from lowerlens.formats.executorch.runtime.bench import open_bench, plan_batches
from lowerlens.formats.executorch.runtime.builds import open_program
from lowerlens.formats.executorch.runtime.runners import choose_runner
from lowerlens.models.precision import LayerGain, Measured, Sensitivity, check_scheme

_SEEDED_BATCHES = 8


@with_progress("Measuring each layer")
def sensitivity(
    program: Any,
    inputs: Any = None,
    scheme: str = "int8",
    metric: str | Callable[..., Any] | None = None,
    *,
    groups: str | Sequence[str] = (),
    python: PathLike | None = None,
    command: str | Sequence[PathLike] | None = None,
    timeout_s: float = 600,
    progress: bool | None = None,
) -> Sensitivity:
    """Measure on the real runtime what each layer's quantization costs the outputs, and what it saves.

    Args:
        program: A .pte, in any form that `load` takes.
        inputs: A list of batches, each as `record` takes its inputs, or arrays that hold one batch after another. By
            default eight are seeded.
        scheme: What all other layers get: `int8`, `int8_weights`, `int4` or `float16`.
        metric: `top1`, `cosine`, `perplexity`, or a function of one batch's outputs before and after, for which higher
            is better. Each side is an array, or a tuple if there are several outputs. A parameter named `inputs` gets
            the batch.
        groups: Patterns of modules. The layers that match each pattern are left in float together, in one run.
        python: The Python, or the environment, that has ExecuTorch. By default this one.
        command: Another runner, as for `record`. It needs `{debug_buffer}`.
        timeout_s: How long one trial may take.
        progress: Whether a terminal or a notebook shows the progress. By default it does after a second.

    Returns:
        Each layer's gain and extra bytes in `modules`, ranked by the metric if there is one.

    Raises:
        RewriteError: No layer can be quantized.
        RunnerError: The runtime is missing, or cannot run a program.
        UsageError: An argument is wrong, or a pattern matches no layer.
    """
    check_scheme(scheme, "scheme")
    check_positive(timeout_s, "timeout_s")
    measure, runner, before = metric_of(metric), choose_runner(python, command), open_program(program)
    with about_file(before.name):
        quantizer = Quantizer(before)
        wishes = wishes_of(scheme, (), quantizer.layers)
        choices = choose(quantizer.layers, wishes)
        if not (taken := [each for each in choices if each.scheme]):
            raise RewriteError(why_none(choices))
        units = layer_groups(groups, [each.layer for each in taken])
    batches = plan_batches(quantizer.joined, inputs, _SEEDED_BATCHES)
    numbers, rows = range(len(batches.calls)), list[LayerGain]()
    with open_bench(quantizer.bare, runner, timeout_s) as bench, counting(len(units) + 1, "trials") as count:
        scorer = Scorer(bench, quantizer.bare, batches, measure)
        whole = quantizer.trial(wishes)
        base, size = scorer.score(whole, numbers), file_size(whole)
        for label, names in units.items():
            count.done += 1
            trial, own = (
                quantizer.trial({**wishes, **dict.fromkeys(names)}),
                [each for each in taken if each.layer.name in names],
            )
            kind, got = (_only(values) for values in ({each.layer.kind for each in own}, {each.scheme for each in own}))
            rows.append(_row(label, kind, got, file_size(trial) - size, base, scorer.score(trial, numbers)))
    rows.sort(key=lambda row: (-(row.metric_gain or 0), -(row.gain_db or 0)))
    measured = Measured(scheme, size, decibels(base.noise), base.metric, len(numbers), bool(batches.seeded))
    return Sensitivity(before, rows, measured, [*scorer.findings(), *quantizer.findings(choices)], units)


def _only(values: set[Any]) -> Any:
    return values.pop() if len(values) == 1 else None


def _row(label: str, kind: str | None, scheme: str | None, size: int, base: Score, score: Score) -> LayerGain:
    # Between two programs that both give NaN, nothing is known to be gained.
    gain = (
        (None if base.noise == math.inf else 0.0)
        if score.noise == base.noise
        else decibels(score.noise) - decibels(base.noise)
    )
    metric_gain = None if score.metric is None or base.metric is None else score.metric - base.metric
    return LayerGain(label, kind, scheme, gain, size, decibels(score.noise), score.metric, metric_gain)
