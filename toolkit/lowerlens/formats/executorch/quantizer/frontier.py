"""The cheapest choice for each amount of noise, if the noises and the costs of layers add up."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowerlens.formats.executorch.quantizer.schemes import Wishes
from lowerlens.formats.executorch.quantizer.scoring import Score

# Choices whose costs lie closer than one part in this many of their range count as one.
_MOST_POINTS = 4096


class Frontier(NamedTuple):
    """By rising noise and falling cost."""

    noises: NDArray[np.float64]
    # For each point, the number of each layer's option.
    picks: NDArray[np.intp]


def frontier(options: Sequence[Sequence[tuple[float, float]]]) -> Frontier:
    """`options` has each layer's pairs of noise and cost. This is the multiple-choice knapsack, for all budgets."""
    noises, costs, picks = np.zeros(1), np.zeros(1), np.zeros((1, 0), np.intp)
    for own in options:
        more_noise, more_cost = np.array(own, np.float64).T
        noises, costs = (noises[:, None] + more_noise).ravel(), (costs[:, None] + more_cost).ravel()
        order = np.lexsort((costs, noises))
        least = np.minimum.accumulate(costs[order])
        order = order[np.diff(least, prepend=np.inf) < 0]
        if len(order) > _MOST_POINTS:
            steps = (costs[order[0]] - costs[order]) / (costs[order[0]] - costs[order[-1]]) * _MOST_POINTS
            order = order[np.unique(steps.astype(np.intp), return_index=True)[1]]
        noises, costs = noises[order], costs[order]
        picks = np.column_stack([picks[order // len(own)], order % len(own)])
    return Frontier(noises, picks)


class Probe(NamedTuple):
    """One option of a layer, tried alone."""

    wishes: Wishes
    score: Score
    cost: float


class Choices:
    """A choice for all layers at each point of the frontier. The first loses nothing."""

    def __init__(self, probes: Sequence[Sequence[Probe]], loss: Callable[[Score], float]) -> None:
        self._probes = probes
        self.losses, self._picks = frontier([[(loss(each.score), each.cost) for each in own] for own in probes])

    def __getitem__(self, at: int) -> Wishes:
        picked = (own[pick] for own, pick in zip(self._probes, self._picks[at].tolist(), strict=True))
        return {name: scheme for each in picked for name, scheme in each.wishes.items()}

    def shifted(self, at: int, db: float) -> int:
        """The last point whose loss is at most so much above this one's."""
        return max(int(self.losses.searchsorted(self.losses[at] * 10 ** (db / 10), "right")) - 1, 0)
