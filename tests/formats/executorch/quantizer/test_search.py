"""The search of `tune`, on a runtime whose noise and time for each layer are known."""

import itertools
import math
from contextlib import nullcontext

import numpy as np
import pytest

import lowerlens as ll
from lowerlens.formats.executorch.quantizer import quantizing, scoring, tuning
from lowerlens.formats.executorch.quantizer.frontier import frontier
from lowerlens.models.logged import Elements
from lowerlens.wire.source import Extent, MemorySource

NOISES = {"int4": 1e-3, "int8": 1e-5, "float16": 1e-8}
LAYERS = {"0.output.dense": 30, "1.output.dense": 1, "0.intermediate.dense": 4, "0.attention.self.key": 0.5}
LAYERS = {f"bert.encoder.layer.{name}": weight for name, weight in LAYERS.items()}
KEEP = ["bert.embeddings", "*.layer.2", "*.1.attention", "*.1.intermediate", "*.query", "*.value", "*.attention.output"]


@pytest.mark.parametrize("seed", range(20))
def test_the_frontier_is_that_of_all_choices(seed):
    random = np.random.default_rng(seed)
    options = [random.integers(-5, 20, (random.integers(1, 5), 2)).tolist() for _ in range(5)]
    sums = {tuple(np.sum(each, 0)) for each in itertools.product(*options)}
    best = sorted(
        one for one in sums if not any(other != one and other[0] <= one[0] and other[1] <= one[1] for other in sums)
    )
    found = frontier(options)
    assert [
        tuple(np.sum([own[at] for own, at in zip(options, picks, strict=True)], 0)) for picks in found.picks
    ] == best
    assert found.noises.tolist() == [noise for noise, _ in best]


class Runtime:
    """A trial is its wishes. Batch 5, which is held out, is `harder` times as noisy."""

    def __init__(self):
        self.harder, self.times, self.batches_run = 1, {}, []

    def outputs(self, program, calls, name):
        wishes = getattr(program, "wishes", {})
        noise = sum(NOISES[scheme] * LAYERS[name] for name, scheme in wishes.items() if scheme)
        numbers = [int(call.values[0].flat[0]) for call in calls]
        arrays = [np.array([1, math.sqrt(noise * (self.harder if each == 5 else 1))]) for each in numbers]
        return lambda: ([Elements("float64", (2,), Extent(MemorySource(each.tobytes(), ""), 0, 16))] for each in arrays)

    def times_ns(self, programs, calls):
        return [
            1e6 * (1 + sum(self.times.get(each, 0) for each in getattr(program, "wishes", {}).values()))
            for program in programs
        ]


@pytest.fixture
def runtime(monkeypatch):
    def trial(self, wishes):
        """Only its size matters, and making the file would take most of the time."""
        chosen = [each for each in self.layers if wishes.get(each.name)]
        saved = sum(each.size - self._rounder.stored(each, wishes[each.name]).size for each in chosen)
        return type("Trial", (), {"wishes": wishes, "size": 10**6 - saved})

    monkeypatch.setattr(quantizing.Quantizer, "trial", trial)
    for module in ("tuning", "search"):
        monkeypatch.setattr(f"lowerlens.formats.executorch.quantizer.{module}.file_size", lambda each: each.size)
    monkeypatch.setattr(tuning, "open_bench", lambda *_: nullcontext(runtime))
    return (runtime := Runtime())


def tune(count=6, **more):
    program = ll.load(ll.sample("bert.pte"), etrecord=ll.sample("bert.etrecord"))
    shapes = program.tensors.query("is_input")["dims"]
    batches = [[np.full(dims, number) for dims in shapes] for number in range(count)]
    return ll.pte.tune(program, batches, **{"schemes": list(NOISES), "keep": KEEP} | more)


def smallest(floor, harder=1):
    """By trying all."""
    sizes = {None: 32, "float16": 16, "int8": 8.5, "int4": 4.5}
    counts = [1024 if "key" in name else 4096 for name in LAYERS]
    allowed = (
        each
        for each in itertools.product(sizes, repeat=len(LAYERS))
        if harder * sum(NOISES.get(scheme, 0) * weight for scheme, weight in zip(each, LAYERS.values(), strict=True))
        <= 10 ** (-floor / 10)
    )
    return dict(
        zip(LAYERS, min(allowed, key=lambda each: np.dot(counts, [sizes[scheme] for scheme in each])), strict=True)
    )


def chosen(result):
    return {name: result.scheme[name] for name in LAYERS}


@pytest.mark.parametrize("floor", [10, 22, 27, 45, 70])
def test_it_finds_the_smallest_that_meets_the_floor(runtime, floor):
    assert chosen(tune(min_sqnr_db=floor)) == smallest(floor)


def test_it_retreats_if_the_batches_that_were_held_out_miss_the_floor(runtime):
    runtime.harder = 4
    result = tune(min_sqnr_db=22)
    assert chosen(result) == smallest(22, 4) != smallest(22)
    assert result.trials.query("kind == 'check'")["passed"].tolist()[::-1][:2] == [True, False]


def test_a_floor_on_a_metric(runtime):
    result = tune(metric=lambda before, after: -np.square(before - after).sum(), min_metric=-(10**-2.2))
    assert chosen(result) == smallest(22) and "the metric is -0.00" in result.headline


def test_the_fastest_is_not_the_smallest(runtime):
    runtime.times = {"int4": 0.05, "int8": -0.1}
    assert set(chosen(tune(min_sqnr_db=10, goal="time")).values()) == {"int8"}
    runtime.times = dict.fromkeys(NOISES, 0.05)
    result = tune(min_sqnr_db=10, goal="time")
    assert result.after is result.before and "is faster than float" in result.headline


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"min_sqnr_db": 90}, "nearest miss, .*key in float16, has 83.0 dB"),
        ({"min_sqnr_db": 20, "count": 1}, "needs two or more"),
        ({}, "needs a floor"),
        ({"metric": "cosine"}, "needs a floor"),
        ({"min_metric": 0.9}, "needs a metric"),
        ({"metric": "cosine", "min_metric": 1.5}, "the original itself has 1"),
        ({"metric": lambda before, after: after, "min_metric": 1}, "one number"),
        ({"metric": "perplexity", "min_metric": 0.9}, "first output is the logits"),
        ({"min_sqnr_db": 20, "goal": "speed"}, "size or time"),
    ],
)
def test_what_cannot_be_done_is_an_error(runtime, arguments, said):
    with pytest.raises(ll.LowerlensError, match=said):
        tune(**arguments)


def test_the_named_metrics():
    before = np.log([[[0.5, 0.25, 0.25], [0.1, 0.8, 0.1], [0.2, 0.2, 0.6]]])
    after = np.log([[[0.125, 0.125, 0.75], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]]])
    assert scoring.top1((before, None), (after, None)) == pytest.approx(2 / 3)
    # The tokens 0, 0, 1 have the chances 0.5 and 0.8 before, and 0.125 and 0.8 after.
    assert scoring.perplexity(before, after, np.array([[0, 0, 1]])) == pytest.approx(0.5)
    assert scoring.cosine(np.array([[1, 0], [0, 0], [0, 0]]), np.array([[1, 1], [0, 0], [1, 0]])) == pytest.approx(
        (0.5**0.5 + 1) / 3
    )
