"""How much of the outputs' noise began at each point.

Noise is measured as a share of the signal. Each point's noise is split between the points that it was made from and the
work in between. Going back from the outputs through those splits charges every part of their noise to where it began,
so a layer whose error is scaled down, or drowned in a residual sum, counts for little.

Where an op treats each token separately, the noise is split for each token too. A model's output often rests on one
token, such as the class token or the last, and a few tokens with huge activations would otherwise dominate the result.
Here a token is a run along a tensor's last axis.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lowerlens.comparisons.accuracy.pairing import TensorPair

Numbers: TypeAlias = NDArray[np.float64]
# The least share of a sum that a branch is taken to have, where the branch itself was not logged.
_LEAST_BRANCH = 0.05
# So many tokens are looked for in the tensor that they may have been selected from.
_MOST_SELECTED = 64


class Energies(NamedTuple):
    """Mean squares, of the baseline and of the difference: for a whole tensor, or for each of its tokens."""

    signal: Any
    error: Any

    @property
    def noise(self) -> Numbers:
        return share(self.error, self.signal)


class Split(NamedTuple):
    # Rows of the points that it was made from: those that are only added to it, and the others.
    summands: Sequence[int]
    operands: Sequence[int]
    # The work on its operands mixes tokens.
    mixes: bool
    # The part of its noise that it adds itself, for the whole or for each token.
    own: float | Numbers


def share(part: Any, whole: Any) -> Numbers:
    """Zero where there is no whole."""
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(np.divide(part, whole), nan=0, posinf=0))


def carried(own: Energies, summands: Mapping[int, Energies], operands: Mapping[int, Energies]) -> dict[int, Numbers]:
    """The noise that each point before would give it. Errors add up in a sum, and keep their share elsewhere."""
    found = {row: share(each.error, own.signal) for row, each in summands.items()}
    branch = np.maximum(1 - share(sum(each.signal for each in summands.values()), own.signal), _LEAST_BRANCH)
    return found | {row: found.get(row, 0) + branch * each.noise for row, each in operands.items()}


def token_energies(pair: TensorPair) -> Energies:
    """In pieces, like the figures. Both sides have their elements in the order of the candidate's dimensions."""
    one, other = pair.baseline.elements, pair.candidate.elements
    width = other.dims[-1] if other.dims else 1
    sums, start = np.zeros((2, other.count // width)), 0
    with np.errstate(all="ignore"):
        for old, new in zip(one.pieces(False), other.pieces(False), strict=True):
            edges = np.unique(np.append(0, np.arange(-start % width, len(old), width)))
            squares = np.square([old, new - old], dtype=np.float64)
            squares[:, ~np.isfinite(squares[1])] = 0
            sums[:, start // width : start // width + len(edges)] += np.add.reduceat(squares, edges, axis=1)
            start += len(old)
    return Energies(*sums / width)


def reaching(
    pairs: Sequence[TensorPair], splits: dict[int, Split], ends: Sequence[tuple[int, float]]
) -> dict[int, float]:
    """`splits` are in running order, and `ends` has the row and the noise of each output."""
    energies = cache(lambda row: token_energies(pairs[row]))

    def by_error(row: int, noise: float) -> Numbers:
        return noise * share(energies(row).error, energies(row).error.sum())

    # For each token of a point, the part of the outputs' noise that comes through it.
    passing: dict[int, Any] = defaultdict(float)
    for row, noise in (each for each in ends if each[1]):
        passing[row] += by_error(row, noise)
    found = dict.fromkeys(splits, 0.0)
    for row, split in reversed(splits.items()):
        if row not in passing:
            continue
        own, through = energies(row), passing.pop(row)
        found[row] = float((through * split.own).sum())
        # The tokens of a source that are these tokens, if that is known.
        places = {each: _same_tokens(own, energies(each), False) for each in split.summands}
        others = {each: _same_tokens(own, energies(each), split.mixes) for each in split.operands}
        noises = carried(
            own, *({each: _at(energies(each), at) for each, at in side.items()} for side in (places, others))
        )
        whole = sum(noises.values())
        for source, given in noises.items():
            part = through * (1 - split.own) * share(given, whole)
            if (at := (others | places)[source]) is not None:
                passing[source] += np.bincount(at, part, len(energies(source).error))
            elif part.any():
                passing[source] += by_error(source, part.sum())
    return found


def _at(energies: Energies, tokens: NDArray[np.intp] | None) -> Energies:
    return Energies(*(each.mean() if tokens is None else each[tokens] for each in energies))


def _same_tokens(own: Energies, source: Energies, mixes: bool) -> NDArray[np.intp] | None:
    """A token that was only selected has the very energies that it had."""
    count = len(own.error)
    if count == len(source.error):
        return None if mixes else np.arange(count)
    if count > min(_MOST_SELECTED, len(source.error)):
        return None
    nearest = np.array([np.abs(source.signal - each).argmin() for each in own.signal])
    is_same = all(math.isclose(*each, rel_tol=1e-6) for each in zip(own.signal, source.signal[nearest], strict=True))
    return nearest if is_same else None
