"""The search of `tune`.

Each layer is tried alone in each scheme, which gives its noise and its cost. Noises nearly add up, so those figures put
all choices into one order, from the finest to the cheapest. Whole programs are then run, to find where in that order
the floor lies.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from lowerlens.base.progress import Count
from lowerlens.base.units import listed
from lowerlens.formats.executorch.optimizer.editing import file_size
from lowerlens.formats.executorch.quantizer.frontier import Choices, Probe
from lowerlens.formats.executorch.quantizer.quantizing import Quantizer
from lowerlens.formats.executorch.quantizer.schemes import Wishes, choose
from lowerlens.formats.executorch.quantizer.scoring import Score, Scorer, decibels
from lowerlens.models.precision import SCHEMES, TuningTrial

# One layer's noise hardly differs from batch to batch.
_PROBED_BATCHES = 4
# Noises do not quite add up, so a cheaper choice can pass where a dearer one failed. Choices this many dB past the
# failure are tried too.
_BEYOND_DB = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 0.9)
_FIRST_RETREAT_DB = 0.15
# Times that differ by a smaller share are taken to be the same.
_TIME_NOISE = 0.02
# Weight-only int8 saves as much as dynamic int8 but is often much slower, so its saving counts a little less.
_SLOW_SCHEME_WORTH = 0.993
# The weight of what only breaks ties: size between equal times, and noise between equal metrics.
_TIE = 1e-4
# About how many whole programs are run after the probes.
WHOLE_TRIALS = 25
# What some layers are and get. Options for which this is the same take the same time.
Form: TypeAlias = tuple[object, ...]


class Floor(NamedTuple):
    sqnr_db: float | None
    metric: float | None

    def is_met(self, score: Score) -> bool:
        is_quiet = score.worst_noise < math.inf and (
            self.sqnr_db is None or decibels(score.worst_noise) >= self.sqnr_db
        )
        return is_quiet and (self.metric is None or (score.metric is not None and score.metric >= self.metric))


class Option(NamedTuple):
    """A scheme for the layers of one unit."""

    label: str
    wishes: Wishes
    form: Form


class Found(NamedTuple):
    wishes: Wishes
    size: int
    # On the batches that were held out.
    checked: Score


def _key(wishes: Wishes) -> frozenset[tuple[str, str | None]]:
    return frozenset(item for item in wishes.items() if item[1])


def _label(wishes: Wishes) -> str:
    counts = Counter(wishes.values())
    return listed(f"{counts[each]:,} in {each}" for each in SCHEMES if counts[each]) or "all in float"


def options_of(quantizer: Quantizer, units: Mapping[str, list[str]], schemes: Sequence[str]) -> list[list[Option]]:
    """For each unit, its schemes that give different programs."""
    found = []
    for label, names in units.items():
        options: dict[Form, Option] = {}
        # The finest first, since a coarser one that falls back to it is the same option.
        for scheme in (each for each in reversed(SCHEMES) if each in schemes):
            wishes = dict.fromkeys(names, scheme)
            choices = [each for each in choose(quantizer.layers, wishes) if each.scheme]
            form = tuple(
                (layer.place.method, layer.op, layer.weights and layer.weights.dims, got)
                for layer, _, got, _ in choices
            )
            if form:
                options.setdefault(form, Option(f"{label} in {scheme}", wishes, form))
        found.append(list(options.values()))
    return found


class Search:
    def __init__(
        self, quantizer: Quantizer, scorer: Scorer, floor: Floor, used: list[int], held_out: list[int], count: Count
    ) -> None:
        self._quantizer, self._scorer, self._floor, self._count = quantizer, scorer, floor, count
        self._batches = {"search": used, "check": held_out, "probe": _first_of_each_method(scorer, used)}
        self._trials: list[tuple[Wishes, TuningTrial]] = []
        self._scores: dict[object, tuple[Score, int]] = {}

    def trials(self, chosen: Wishes) -> list[TuningTrial]:
        return [trial._replace(chosen=_key(wishes) == _key(chosen)) for wishes, trial in self._trials]

    def _note(self, wishes: Wishes, trial: TuningTrial) -> None:
        self._trials.append((wishes, trial))
        self._count.done += 1
        self._count.total = max(self._count.total, self._count.done + 1)

    def _run(self, kind: str, wishes: Wishes, label: str | None = None) -> tuple[Score, int]:
        if (key := (kind, _key(wishes))) not in self._scores:
            program = self._quantizer.trial(wishes)
            score, size = self._scores[key] = self._scorer.score(program, self._batches[kind]), file_size(program)
            figures = decibels(score.worst_noise), score.metric, None, self._floor.is_met(score)
            self._note(wishes, TuningTrial(kind, label or _label(wishes), size, *figures, False))
        return self._scores[key]

    def _passes(self, kind: str, wishes: Wishes) -> bool:
        return self._floor.is_met(self._run(kind, wishes)[0])

    def times_ns(self, choices: Sequence[Wishes], labels: Sequence[str] = ()) -> tuple[float, list[float]]:
        """The original's and those of some choices, taking turns."""
        programs = [self._quantizer.trial(each) for each in choices]
        calls = [self._scorer.batches.calls[at] for at in self._batches["search"]]
        original, *times = self._scorer.bench.times_ns([self._quantizer.bare, *programs], calls)
        for wishes, label, program, time in zip(choices, labels or map(_label, choices), programs, times, strict=True):
            self._note(wishes, TuningTrial("timing", label, file_size(program), None, None, time, None, False))
        return original, times

    def time_shares(self, options: Sequence[Sequence[Option]]) -> dict[Form, float]:
        """By form, the share of a run that one option adds. One layer's is within noise, so equal ones go together."""
        alike = defaultdict[Form, list[Option]](list)
        for option in (option for own in options for option in own):
            alike[option.form].append(option)
        self._count.total += len(alike)
        shares = {}
        for form, own in alike.items():
            wishes = {name: scheme for each in own for name, scheme in each.wishes.items()}
            label = own[0].label + f", and {len(own) - 1:,} like it" * (len(own) > 1)
            original, [time] = self.times_ns([wishes], [label])
            share = time / original - 1
            shares[form] = share / len(own) if abs(share) > _TIME_NOISE else 0.0
        return shares

    def candidates(self, options: Sequence[Sequence[Option]], shares: Mapping[Form, float] | None) -> Iterator[Found]:
        """The cheapest that passes, by the order of noise and by that of the metric. `shares` makes time the cost."""
        ideal, size = self._run("probe", {})
        probes = [[Probe({}, ideal, 0.0), *self._probes(own, size, shares)] for own in options]
        losses: list[Callable[[Score], float]] = [lambda score: score.noise]
        if self._floor.metric is not None:
            # A metric that one layer does not move, such as top-1 agreement, still has the noise to go by.
            losses.append(lambda score: max((ideal.metric or 0) - (score.metric or 0), 0) + _TIE * score.noise)
        for choices in (Choices(probes, loss) for loss in losses):
            if found := self._checked(choices, self._last_that_passes(choices)):
                yield found

    def _probes(self, options: Sequence[Option], whole: int, shares: Mapping[Form, float] | None) -> Iterator[Probe]:
        for option in options:
            if shares and shares[option.form] > 0:
                self._count.total -= 1
                continue
            score, size = self._run("probe", option.wishes, option.label)
            growth = (size / whole - 1) * (_SLOW_SCHEME_WORTH if "int8_weights" in option.wishes.values() else 1)
            if score.noise < math.inf:
                yield Probe(option.wishes, score, growth if shares is None else shares[option.form] + _TIE * growth)

    def _last_that_passes(self, choices: Choices) -> int:
        last = (
            bisect_left(range(len(choices.losses)), True, 1, key=lambda at: not self._passes("search", choices[at])) - 1
        )
        further = sorted({choices.shifted(last, each) for each in _BEYOND_DB} - {last}, reverse=True)
        return next((at for at in further if self._passes("search", choices[at])), last)

    def _checked(self, choices: Choices, at: int) -> Found | None:
        """The held-out batches only decide when to stop moving to finer choices. They never choose between layers."""
        retreat = _FIRST_RETREAT_DB
        while not (found := self.found(choices[at])) and at:
            at, retreat = min(choices.shifted(at, -retreat), at - 1), retreat * 1.5
        return found

    def found(self, wishes: Wishes) -> Found | None:
        if not (_key(wishes) and self._passes("search", wishes) and self._passes("check", wishes)):
            return None
        score, size = self._run("check", wishes)
        return Found(wishes, size, score)


def _first_of_each_method(scorer: Scorer, numbers: list[int]) -> list[int]:
    by_method = defaultdict[str, list[int]](list)
    for number in numbers:
        by_method[scorer.batches.calls[number].method].append(number)
    return sorted(number for own in by_method.values() for number in own[:_PROBED_BATCHES])


def fastest(found: Sequence[Found], original: float, times: Sequence[float]) -> int | None:
    """The smallest of the fastest choices. None if no choice is faster than the original beyond noise."""
    if min(times) > original * (1 - _TIME_NOISE):
        return None
    return min(
        (at for at, time in enumerate(times) if time <= min(times) * (1 + _TIME_NOISE)), key=lambda at: found[at].size
    )
