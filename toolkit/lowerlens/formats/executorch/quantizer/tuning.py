"""`tune`: its arguments, the batches that it holds out, and what it says of its result."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from lowerlens.base.arguments import PathLike, as_names, check_number, check_positive
from lowerlens.base.artifact import origin_of
from lowerlens.base.errors import RewriteError, UsageError, about_file
from lowerlens.base.progress import counting, with_progress
from lowerlens.base.recipe import Recipe, call_text
from lowerlens.base.units import counted, format_db, format_ns, listed
from lowerlens.formats.executorch.optimizer.editing import file_size
from lowerlens.formats.executorch.pte.program import Program
from lowerlens.formats.executorch.quantizer.quantizing import Quantizer, quantize
from lowerlens.formats.executorch.quantizer.schemes import choose, layer_groups, why_none, wishes_of, with_ties
from lowerlens.formats.executorch.quantizer.scoring import Score, Scorer, decibels, metric_of
from lowerlens.formats.executorch.quantizer.search import WHOLE_TRIALS, Floor, Found, Search, fastest, options_of
from lowerlens.formats.executorch.runtime.bench import Batches, open_bench, plan_batches
from lowerlens.formats.executorch.runtime.builds import open_program
from lowerlens.formats.executorch.runtime.runners import choose_runner
from lowerlens.models.precision import SCHEMES, Tuning, TuningTrial, check_scheme

_SEEDED_BATCHES = 12
# One batch in so many is held out.
_HELD_OUT = 3


@with_progress("Tuning")
def tune(
    program: Any,
    inputs: Any = None,
    min_sqnr_db: float | None = None,
    metric: str | Callable[..., Any] | None = None,
    goal: Literal["size", "time"] = "size",
    *,
    min_metric: float | None = None,
    schemes: str | Sequence[str] = SCHEMES,
    keep: str | Sequence[str] = (),
    groups: str | Sequence[str] = (),
    python: PathLike | None = None,
    command: str | Sequence[PathLike] | None = None,
    timeout_s: float = 600,
    progress: bool | None = None,
) -> Tuning[Program]:
    """Choose each layer's precision by trials on the real runtime: the smallest or fastest program that meets a floor.

    A third of the batches is held out of the search, and the floor is checked on those too.

    Args:
        program: A .pte, in any form that `load` takes.
        inputs: Two or more batches, as for `sensitivity`. By default twelve are seeded.
        min_sqnr_db: The lowest SQNR that any output of any batch may have.
        metric: A name or a function, as for `sensitivity`.
        goal: `size`, or `time` as it is measured on the runner, on one thread.
        min_metric: The lowest allowed mean of the metric over the batches.
        schemes: The schemes that a layer may get, besides float32.
        keep: Patterns of modules that stay in float32.
        groups: Patterns of modules. The layers that match each pattern get one scheme, which takes fewer trials.
        python: The Python, or the environment, that has ExecuTorch. By default this one.
        command: Another runner, as for `record`. It needs `{debug_buffer}`.
        timeout_s: How long one trial may take.
        progress: Whether a terminal or a notebook shows the progress. By default it does after a second.

    Returns:
        The rewrite, with its `scheme`, its `trials` and a `filter_fn` for torchao.

    Raises:
        RewriteError: No quantized program meets the floor.
        RunnerError: The runtime is missing, or cannot run a program.
        UsageError: There is no floor or only one batch, a pattern matches no layer, or another argument is wrong.
    """
    floor, measure, allowed = _floor(min_sqnr_db, min_metric, metric), metric_of(metric), as_names(schemes, "schemes")
    for each in allowed or [""]:
        check_scheme(each, "each of schemes")
    if goal not in ("size", "time"):
        raise UsageError(f"goal must be size or time, not {goal!r}.")
    check_positive(timeout_s, "timeout_s")
    runner, before = choose_runner(python, command), open_program(program)
    with about_file(before.name):
        quantizer = Quantizer(before)
        choices = choose(quantizer.layers, wishes_of(allowed[0], keep, quantizer.layers))
        free = [each.layer for each in choices if each.layer.weights]
        units = with_ties(layer_groups(groups, free), free)
        if not any(options := options_of(quantizer, units, allowed)):
            raise RewriteError(why_none(choices))
    batches = plan_batches(quantizer.joined, inputs, _SEEDED_BATCHES)
    used, held_out = _split(batches)
    with (
        open_bench(quantizer.bare, runner, timeout_s) as bench,
        counting(sum(map(len, options)) + WHOLE_TRIALS, "trials") as count,
    ):
        scorer = Scorer(bench, quantizer.bare, batches, measure)
        if not floor.is_met(scorer.ideal):
            raise UsageError(
                f"min_metric is {min_metric:g}, but the original itself has {scorer.ideal.metric:.4g}. Higher must be "
                "better, so negate a loss and its floor."
            )
        search = Search(quantizer, scorer, floor, used, held_out, count)
        found = list(search.candidates(options, search.time_shares(options) if goal == "time" else None))
        # The order is only an estimate, and the result should never lose to one scheme for all.
        for uniform in ({layer.name: scheme for layer in free} for scheme in allowed):
            is_rival = goal == "time" or all(file_size(quantizer.trial(uniform)) < each.size for each in found)
            found += filter(None, [search.found(uniform)] if is_rival else [])
        if not found:
            raise RewriteError(_shortfall(floor, search.trials({})))
        found = found if goal == "time" else [min(found, key=lambda each: each.size)]
        original, times = search.times_ns([each.wishes for each in found])
    best = 0 if goal == "size" else fastest(found, original, times)
    wishes: dict[str, str | None]
    if best is None:
        wishes, verdict = {}, f"No choice that meets the floor is faster than float, at {format_ns(original)}"
    else:
        wishes, verdict = dict(found[best].wishes), _verdict(found[best], batches, len(held_out), original, times[best])
    recipe = Recipe(call_text("ll.pte", quantize, "program", {"scheme": wishes}), origin=origin_of(before))
    return quantizer.result(partial(Tuning, search.trials(wishes)), wishes, recipe, verdict, scorer.findings())


def _floor(min_sqnr_db: float | None, min_metric: float | None, metric: object) -> Floor:
    for name, value in (("min_sqnr_db", min_sqnr_db), ("min_metric", min_metric)):
        if value is not None:
            check_number(value, name)
    if min_metric is not None and metric is None:
        raise UsageError("min_metric needs a metric= (--metric).")
    if min_sqnr_db is None and min_metric is None:
        raise UsageError("tune needs a floor: min_sqnr_db= (--min-sqnr), or a metric with min_metric= (--min-metric).")
    return Floor(min_sqnr_db, min_metric)


def _split(batches: Batches) -> tuple[list[int], list[int]]:
    """Spread through the batches, since those may be sorted. With state the last are held out, which need the first."""
    by_method, held_out = defaultdict[str, list[int]](list), list[int]()
    for number, call in enumerate(batches.calls):
        by_method[call.method].append(number)
    for method, own in by_method.items():
        if len(own) < 2:
            raise UsageError(
                f"inputs has one batch for {method!r}, and tune needs two or more, because it checks the floor on "
                "batches that its search did not use. Give a list of them."
            )
        count = max(len(own) // _HELD_OUT, 1)
        held_out += own[-count:] if batches.has_state else own[::-_HELD_OUT][:count]
    return [at for at in range(len(batches.calls)) if at not in held_out], sorted(held_out)


def _figures(score: Score) -> str:
    worst = decibels(score.worst_noise)
    parts = ["every output is exact" if not score.worst_noise else f"the worst output is at {format_db(worst)}"]
    return listed(parts + ([] if score.metric is None else [f"the metric is {score.metric:.4g}"]))


def _verdict(found: Found, batches: Batches, held_out: int, original: float, time: float) -> str:
    seeded = "seeded " if len(batches.seeded) == len({each.method for each in batches.calls}) else ""
    partly = ", some of them seeded" if batches.seeded and not seeded else ""
    on = f"On {counted(held_out, f'{seeded}batch', f'{seeded}batches')} that the search did not use{partly}"
    return f"{on}, {_figures(found.checked)}. A run takes {format_ns(time)}, against {format_ns(original)} before"


def _shortfall(floor: Floor, trials: Sequence[TuningTrial]) -> str:
    wanted = [] if floor.sqnr_db is None else [format_db(floor.sqnr_db)]
    wanted += [] if floor.metric is None else [f"a metric of {floor.metric:g}"]
    lead = f"No quantized program was found that keeps {listed(wanted)} on all batches."
    tried = [each for each in trials if each.sqnr_db is not None and not each.passed]
    if not tried:
        return lead
    best = max(tried, key=lambda each: ((each.metric or 0) * (floor.metric is not None), each.sqnr_db))
    reached = format_db(best.sqnr_db) + ("" if best.metric is None else f" and a metric of {best.metric:g}")
    return f"{lead} The nearest miss, {best.label}, has {reached}. Lower the floor."
