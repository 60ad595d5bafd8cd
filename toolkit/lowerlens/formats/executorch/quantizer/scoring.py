"""How far a quantized program's outputs are from the original's, over some batches."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lowerlens.base.errors import ArgumentTypeError, UsageError
from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import listed
from lowerlens.formats.executorch.dtypes import numpy_dtype
from lowerlens.formats.executorch.pte.program import Program
from lowerlens.formats.executorch.runtime.bench import Batches, Bench
from lowerlens.models.logged import Elements
from lowerlens.models.noise import metrics_of

Metric: TypeAlias = Callable[..., Any]


def _first(outputs: Any) -> NDArray[Any]:
    return np.atleast_1d(outputs[0] if isinstance(outputs, tuple) else outputs)


def top1(before: Any, after: Any) -> float:
    return float(np.mean(_first(before).argmax(-1) == _first(after).argmax(-1)))


def cosine(before: Any, after: Any) -> float:
    old, new = (_first(each).astype(np.float64) for each in (before, after))
    lengths = np.linalg.norm(old, axis=-1) * np.linalg.norm(new, axis=-1)
    # Rows of zeros, as padding gives, agree only with each other.
    agreed = (old == new).all(-1).astype(np.float64)
    return float(np.divide((old * new).sum(-1), lengths, out=np.asarray(agreed), where=lengths > 0).mean())


def perplexity(before: Any, after: Any, inputs: Any) -> float:
    """The original's over the trial's, so that higher is better."""
    from scipy.special import log_softmax

    tokens, logits = _first(inputs), [_first(each) for each in (before, after)]
    if tokens.dtype.kind != "i" or logits[0].shape[:-1] != tokens.shape or tokens.shape[-1] < 2:
        raise UsageError(
            "The metric 'perplexity' needs a method whose first input is two or more tokens, and whose first output "
            "is the logits for each of them. For any other method, give a function as the metric."
        )
    old, new = (np.take_along_axis(log_softmax(each[..., :-1, :], -1), tokens[..., 1:, None], -1) for each in logits)
    return math.exp(new.mean(dtype=np.float64) - old.mean(dtype=np.float64))


METRICS: dict[str, Metric] = {"top1": top1, "cosine": cosine, "perplexity": perplexity}


def metric_of(metric: object) -> Metric | None:
    if isinstance(metric, str):
        if metric not in METRICS:
            raise UsageError(f"metric must be a function or one of {', '.join(METRICS)}, not {metric!r}.")
        return METRICS[metric]
    if metric is not None and not callable(metric):
        raise ArgumentTypeError(f"metric must be a function or a name, not {type(metric).__name__}.")
    return metric


class Score(NamedTuple):
    # Noise over signal: its mean over all outputs of all batches, and its largest. A new NaN or infinity is infinite.
    noise: float
    worst_noise: float
    metric: float | None


def decibels(noise: float) -> float:
    return math.inf if not noise else -10 * math.log10(noise)


def _as_returned(arrays: Sequence[Any]) -> Any:
    """As a module takes and gives them: one by itself, and several as a tuple."""
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def _arrays(outputs: Sequence[Elements]) -> Any:
    return _as_returned(
        [np.frombuffer(each.raw(), numpy_dtype(each.dtype)).reshape(each.dims).copy() for each in outputs]
    )


def _noise(old: Elements, new: Elements) -> float | None:
    """None if the original has no number in it."""
    if old.dims != new.dims:
        return math.inf
    found = metrics_of(zip(old.pieces(False), new.pieces(False), strict=True))
    return math.inf if found.new_nonfinite else None if found.sqnr_db is None else 10 ** (-found.sqnr_db / 10)


class Scorer:
    """Runs the original once, and holds each trial against that."""

    def __init__(self, bench: Bench, original: Program, batches: Batches, metric: Metric | None) -> None:
        self.bench, self.batches, self._metric = bench, batches, metric
        self._takes_inputs = metric is not None and "inputs" in inspect.signature(metric).parameters
        # A metric is written for the user's own batches, and may make no sense of another method's.
        given = [at for at, call in enumerate(batches.calls) if call.method not in batches.seeded]
        self._measured = set(given or range(len(batches.calls)))
        self._reference = bench.outputs(original, batches.calls, "reference")
        # What the original scores against itself.
        self.ideal = self._score(range(len(batches.calls)), enumerate(self._reference()))
        if self.ideal.metric is not None and not math.isfinite(self.ideal.metric):
            raise UsageError(
                f"metric gives {self.ideal.metric} when the original is compared with itself, so it cannot rank "
                "anything."
            )

    def score(self, program: Program, numbers: Sequence[int]) -> Score:
        """On the batches with those numbers, which ascend. Where there is state, all before them are run too."""
        run = range(numbers[-1] + 1) if self.batches.has_state else numbers
        outputs = self.bench.outputs(program, [self.batches.calls[at] for at in run], "trial")
        return self._score(numbers, zip(run, outputs(), strict=True))

    def _score(self, numbers: Sequence[int], trial: Iterator[tuple[int, list[Elements]]]) -> Score:
        noises, metrics, reference = list[float](), list[float](), enumerate(self._reference())
        for number, new in (each for each in trial if each[0] in numbers):
            old = next(outputs for at, outputs in reference if at == number)
            own = [each for each in map(_noise, old, new) if each is not None]
            if not own:
                raise UsageError(
                    f"The original gives no finite number for batch {number}, so nothing can be compared with it. "
                    "Give realistic data as inputs=."
                )
            noises += own
            if self._metric and number in self._measured and math.inf not in own:
                metrics.append(self._measure(old, new, self.batches.calls[number].values))
        is_whole = metrics and len(metrics) == len(self._measured.intersection(numbers))
        return Score(float(np.mean(noises)), max(noises), float(np.mean(metrics)) if is_whole else None)

    def _measure(self, old: list[Elements], new: list[Elements], inputs: list[Any]) -> float:
        assert self._metric
        more = {"inputs": _as_returned([np.array(each) for each in inputs])} if self._takes_inputs else {}
        value = np.asarray(self._metric(_arrays(old), _arrays(new), **more))
        if value.size != 1 or value.dtype.kind not in "biuf":
            raise UsageError(f"metric must give one number for a batch, and gave {value.dtype} of shape {value.shape}.")
        return float(value.item())

    def findings(self) -> list[Finding]:
        message = (
            f"The inputs of {listed(map(repr, self.batches.seeded))} were seeded. Real data can lose more or less "
            "accuracy, and can lose it in other layers. Give some as inputs=."
        )
        return [finding("inputs_seeded", message)] if self.batches.seeded else []
