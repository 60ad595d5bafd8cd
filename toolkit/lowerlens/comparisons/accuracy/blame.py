"""Whether a point inherited or added its error, and which layers can have added it."""

import hashlib
import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from lowerlens.base.errors import MismatchError
from lowerlens.comparisons.accuracy.pairing import TensorPair
from lowerlens.comparisons.accuracy.reach import Energies, Numbers, Split, carried, reaching, share, token_energies
from lowerlens.comparisons.accuracy.rows import as_noise
from lowerlens.models.layers.tree import common_module
from lowerlens.models.logged import BY_OUTPUT, LoggedRun, LoggedStep
from lowerlens.models.noise import Metrics
from lowerlens.wire.source import Extent

# The same kernel on the same input agrees far better than this, on any processor.
_SAME_INPUT_DB = 60
# One backend stores a scalar as a weight where another has it as a setting.
_SCALAR_BYTES = 8
# A layer in full precision is not expected to magnify noise more than this.
_MOST_GAIN = 10
# At most so many tokens are put through a linear layer, to tell its own error from what it passes on.
_MOST_TOKENS = 512


class StepsBehind(NamedTuple):
    """The steps behind a tensor, back to the tensors that were compared."""

    steps: list[int]
    # Rows of the points at which it begins: those that are only added to it, as by a residual sum, and the others.
    summands: list[int]
    operands: list[int]
    # The method's inputs that it reads.
    inputs: set[int]

    @property
    def points(self) -> list[int]:
        return [*self.summands, *self.operands]


class Blame(NamedTuple):
    inherited: float | None = None
    added: float | None = None
    # The modules in which it can have been added.
    suspects: tuple[str, ...] = ()
    # The part of the outputs' noise that began as `added`.
    reaching: float | None = None


def noise_of(figures: Metrics) -> float | None:
    return None if figures.sqnr_db is None else as_noise(max(figures.sqnr_db, -300))


def _stretch(steps: Sequence[LoggedStep], last: int, points: Mapping[int | None, int]) -> StepsBehind:
    """Along each way back, `way` is whether it has only sums and copies so far, and whether it has a sum."""
    found, pending = StepsBehind([], [], [], set()), [(last, (True, False))]
    seen = set(pending)
    while pending:
        at, (is_direct, has_sum) = pending.pop()
        step = steps[at]
        found.steps.append(at)
        found.inputs.update(step.inputs)
        way = (True, has_sum or step.adds) if is_direct and (step.adds or step.repeats) else (False, False)
        for source in (each for each in step.sources if (each, way) not in seen):
            seen.add((source, way))
            if source in points:
                (found.summands if all(way) else found.operands).append(points[source])
            else:
                pending.append((source, way))
    return found._replace(steps=sorted(set(found.steps)))


class Blamer:
    """`baseline` is None for eager outputs, of which no steps are known."""

    def __init__(
        self, baseline: LoggedRun | None, candidate: LoggedRun, pairs: Sequence[TensorPair], figures: Sequence[Metrics]
    ) -> None:
        self._runs, self.pairs, self.figures = (baseline, candidate), pairs, figures
        # For each side, the first point that each step made.
        self._points = [
            {
                pair.of_side(side).step: row
                for row, pair in reversed(list(enumerate(pairs)))
                if figures[row].new_nonfinite is not None
            }
            for side in (0, 1)
        ]
        self._digest = cache(_digest)

    def _stretch(self, side: int, pair: TensorPair) -> StepsBehind | None:
        run, step = self._runs[side], pair.of_side(side).step
        return None if run is None or step is None else _stretch(run.steps, step, self._points[side])

    @cached_property
    def stretches(self) -> list[StepsBehind | None]:
        """The candidate's, for each point."""
        return [self._stretch(1, pair) for pair in self.pairs]

    @cached_property
    def in_running_order(self) -> list[int]:
        """The rows. A call's results are logged in the order of its arguments, and not of its nodes."""
        return sorted(range(len(self.pairs)), key=lambda row: self.pairs[row].candidate.step or 0)

    def first_of(self, row: int) -> int:
        """The row at which a tensor that is listed again was judged: as a delegate's input, or for an outer module."""
        own = self.pairs[row].candidate
        first = row if own.step is None else self._points[1].get(own.step, row)
        return first if own.is_given or own.elements is self.pairs[first].candidate.elements else row

    def rounds(self, stretch: StepsBehind) -> bool:
        return any(self._runs[1].steps[at].rounds for at in stretch.steps)

    def only_repeats(self, stretch: StepsBehind) -> bool:
        return all(self._runs[1].steps[at].repeats for at in stretch.steps)

    def _recipe(self, side: int, stretch: StepsBehind | None) -> Counter[Hashable] | None:
        """What a stretch does, with its weights. None if that is not known."""
        run = self._runs[side]
        if run is None or stretch is None:
            return None
        steps = [run.steps[at] for at in stretch.steps if run.steps[at].work is not None]
        if any(each is None or each.missing_bytes for step in steps for each in step.weights):
            return None
        return Counter((step.work() if step.work else None, *map(self._digest, step.weights)) for step in steps)

    def _is_same_work(self, pair: TensorPair, stretch: StepsBehind) -> bool:
        own = self._recipe(1, stretch)
        return own is not None and own == self._recipe(0, self._stretch(0, pair))

    def _has_same_numbers(self, pair: TensorPair, stretch: StepsBehind) -> bool:
        """Whichever kernels they use, both sides work with the same weights, and round as often."""
        found = []
        for side, own in enumerate((self._stretch(0, pair), stretch)):
            run = self._runs[side]
            if run is None or own is None or self._recipe(side, own) is None:
                return False
            steps = [run.steps[at] for at in own.steps]
            digests = {
                self._digest(each) for step in steps for each in step.weights if each and each.size > _SCALAR_BYTES
            }
            found.append((digests, sum(step.rounds for step in steps), pair.of_side(side).elements.dtype))
        return found[0] == found[1]

    def _only_passes_on(self, pair: TensorPair, stretch: StepsBehind, gain: float) -> bool:
        steps = [self._runs[1].steps[at] for at in stretch.steps]
        if self._runs[0] is not None and self._has_same_numbers(pair, stretch):
            return True
        if self.rounds(stretch) or any(None in step.weights for step in steps):
            return False
        # Eager weights are not known, so a layer is trusted unless it makes the noise far worse.
        if self._runs[0] is None:
            return gain < _MOST_GAIN or not any(step.is_layer for step in steps)
        return self.only_repeats(stretch)

    def blames(self, least_noise: float, ends: Sequence[int]) -> list[Blame]:
        """Noise below `least_noise` is rounding. `ends` are the rows of the outputs."""
        rows = self.in_running_order
        blames, splits, disturbed = [Blame()] * len(rows), dict[int, Split](), set[int]()
        for row in rows:
            stretch, noise = self.stretches[row], noise_of(self.figures[row])
            if stretch is None or self.first_of(row) != row or (noise is None and not self.figures[row].new_nonfinite):
                continue
            is_disturbed = not disturbed.isdisjoint(stretch.points)
            blames[row], own = self._blame(row, stretch, least_noise, is_disturbed)
            if is_disturbed or (noise or 0) > least_noise:
                disturbed.add(row)
                mixes = any(self._runs[1].steps[at].mixes for at in stretch.steps)
                splits[row] = Split(stretch.summands, stretch.operands, mixes, own)
        noises = [(self.first_of(row), noise_of(self.figures[row]) or 0) for row in ends]
        reached = reaching(self.pairs, splits, [each for each in noises if each[0] in splits])
        return [
            each._replace(reaching=reached.get(row, 0.0) if each.added not in (None, math.inf) else each.added)
            for row, each in enumerate(blames)
        ]

    def _energies(self, row: int, needs_signal: bool) -> Energies:
        """The signal of a tensor without error has to be read."""
        error, noise = self.figures[row].mse or 0.0, noise_of(self.figures[row])
        if noise and error:
            return Energies(error / noise, error)
        return Energies(token_energies(self.pairs[row]).signal.mean() if needs_signal else 0.0, 0.0)

    def _blame(
        self, row: int, stretch: StepsBehind, least_noise: float, is_disturbed: bool
    ) -> tuple[Blame, float | Numbers]:
        """With the part of its noise that it adds, which is known for each token of a linear layer."""
        pair, figures = self.pairs[row], self.figures[row]
        noise, has_branch = noise_of(figures) or 0, is_disturbed and bool(stretch.operands)
        summands = {each: self._energies(each, has_branch) for each in stretch.summands}
        operands = {each: self._energies(each, False) for each in stretch.operands}
        before = [float(each) for each in carried(self._energies(row, False), summands, operands).values()]
        inherited, by_token = sum(before) if summands else max(before, default=0.0), None
        if figures.new_nonfinite and not any(self.figures[each].new_nonfinite for each in stretch.points):
            added = math.inf
        elif noise <= least_noise or (
            is_disturbed and self._only_passes_on(pair, stretch, noise / inherited if inherited else math.inf)
        ):
            added = 0.0
        elif is_disturbed and (parts := self._linear_parts(row, stretch)) is not None:
            by_token, added = share(parts[0], parts.sum(axis=0)), noise * float(share(parts[0].sum(), parts.sum()))
            inherited = noise - added
        else:
            added = max(noise - inherited, 0.0)
        if not added:
            return Blame(inherited, 0.0), 0.0
        steps = [self._runs[1].steps[at] for at in stretch.steps]
        working = [step for step in steps if step.rounds or not step.repeats] or steps
        suspects = dict.fromkeys(each.module for each in self._changed(pair, stretch) or working if each.module)
        own = min(added / noise, 1.0) if noise else 0.0
        return Blame(inherited, added, tuple(suspects)), own if by_token is None else by_token

    def _linear_parts(self, row: int, stretch: StepsBehind) -> Numbers | None:
        """For each token of a linear layer, the energy of its own error and of the error that it passes on.

        The second is the baseline's weights times the error of its input. Deep in a model, how a layer happens to scale
        the noise that it inherits would otherwise hide all that it adds itself.
        """
        pair, steps = self.pairs[row], [self._runs[1].steps[at] for at in stretch.steps]
        matrix, working = pair.baseline.matrix, [step for step in steps if not (step.repeats or step.adds)]
        if matrix is None or len(stretch.points) != 1 or len(working) != 1 or not working[0].is_layer:
            return None
        (width, depth), given, own = matrix.dims, self.pairs[stretch.points[0]], pair.candidate.elements
        count = own.count // width
        if own.dims[-1:] != (width,) or count * depth != given.candidate.elements.count:
            return None
        tokens = np.unique(np.linspace(0, count - 1, _MOST_TOKENS).round().astype(int))
        old_in, new_in, old, new = (
            side.elements.array().reshape(count, -1)[tokens].astype(np.float32) for side in (*given[:2], *pair[:2])
        )
        with np.errstate(all="ignore"):
            # An activation that is folded into the layer lets nothing through where it is flat.
            passed = np.where((old == 0) & (new == 0), 0, (new_in - old_in) @ matrix.array().astype(np.float32).T)
            found = np.square([new - old - passed, passed], dtype=np.float64).sum(axis=2)
        parts: Numbers = np.repeat(found.mean(axis=1, keepdims=True), count, axis=1)
        parts[:, tokens] = found
        return parts if np.isfinite(parts).all() else None

    def _changed(self, pair: TensorPair, stretch: StepsBehind) -> list[LoggedStep]:
        """The steps whose weights the other side lacks or, where that is not known, the layers."""
        steps, theirs = [self._runs[1].steps[at] for at in stretch.steps], self._recipe(0, self._stretch(0, pair))
        if theirs is not None and self._recipe(1, stretch) is not None:
            known = {digest for recipe in theirs for digest in recipe[1:]}  # type: ignore[index]
            if changed := [step for step in steps if not known.issuperset(map(self._digest, step.weights))]:
                return changed
        return [step for step in steps if step.is_layer]

    def check_inputs(self) -> None:
        """An input is logged only if a delegate is given it. Any other shows in what the same work makes of it."""
        for pair, figures, stretch in zip(self.pairs, self.figures, self.stretches, strict=True):
            if pair.paired_by == BY_OUTPUT or (not figures.max_abs and not figures.new_nonfinite):
                continue
            if pair.candidate.input is not None and pair.baseline.input is not None:
                if pair.baseline.elements.dtype == pair.candidate.elements.dtype:
                    raise self._other_inputs({pair.candidate.input}, "where it enters the delegate", figures)
                continue
            is_far = figures.sqnr_db is not None and figures.sqnr_db < _SAME_INPUT_DB
            if (
                is_far
                and stretch
                and stretch.inputs
                and not any(self.figures[row].max_abs for row in stretch.points)
                and self._is_same_work(pair, stretch)
            ):
                raise self._other_inputs(
                    stretch.inputs, f"in the result of {pair.candidate.op} at {pair.candidate.instruction}", figures
                )

    def _other_inputs(self, inputs: set[int], seen: str, figures: Metrics) -> MismatchError:
        names = [each.name for each in self._runs if each]
        return MismatchError(
            f"{names[0]} and {names[1]} ran on different inputs: input {' or '.join(map(str, sorted(inputs)))} "
            f"differs, by up to {figures.max_abs or 0:.3g} {seen}. Record both sides on the same inputs."
        )


def _digest(extent: Extent | None) -> bytes:
    digest = hashlib.blake2b()
    for chunk in extent.chunks() if extent else ():
        digest.update(chunk)
    return digest.digest()


def blamed_module(blame: Blame, own: str | None) -> str | None:
    return common_module(blame.suspects) if blame.suspects else own
