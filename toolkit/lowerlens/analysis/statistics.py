"""Is it slower? The unit of noise is the process, so every array here has a row per process and a column per op."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]

MARGIN = 0.03
FALSE_DISCOVERY_RATE = 0.05
DISTURBED_RATIO = 1.2
# No machine repeats itself better than this; without a floor, copies of one trace would make any change certain.
_LEAST_DEVIATION = 0.003


@dataclass(frozen=True)
class Comparison:
    """Per op: candidate over baseline, its 95% interval, and the chance of such data if it is within the margin."""

    ratio: Floats
    low: Floats
    high: Floats
    p_value: Floats


def compare(baseline: Floats, candidate: Floats) -> Comparison:
    """A moderated t-test of log times against a margin (Smyth 2004; McCarthy and Smyth 2009). Times are positive."""
    from scipy import special

    old, new = np.log(baseline), np.log(candidate)
    change, freedom = new.mean(axis=0) - old.mean(axis=0), len(old) + len(new) - 2
    if min(len(old), len(new)) < 2 or not change.size:
        return Comparison(np.exp(change), *np.full((3, len(change)), np.nan))
    variance = np.maximum((old.var(axis=0) * len(old) + new.var(axis=0) * len(new)) / freedom, _LEAST_DEVIATION**2)
    prior, prior_freedom = _prior(variance, freedom)
    shrunk = (prior * prior_freedom + variance * freedom) / (prior_freedom + freedom)
    error, total_freedom, margin = (
        np.sqrt(shrunk * (1 / len(old) + 1 / len(new))),
        freedom + prior_freedom,
        np.log1p(MARGIN),
    )
    tails = (special.stdtr(total_freedom, (side * margin - np.abs(change)) / error) for side in (1, -1))
    reach = special.stdtrit(total_freedom, 0.975) * error
    return Comparison(
        np.exp(change), np.exp(change - reach), np.exp(change + reach), np.minimum(next(tails) + next(tails), 1)
    )


def _prior(variance: Floats, freedom: int) -> tuple[float, float]:
    """The variance that ops have in common, and how far to trust it, by the moments of log variances.

    Ops share their process's noise, so they agree better than independent ones would: hence the cap at `freedom`.
    """
    from scipy import special

    if len(variance) < 2:
        return 0.0, 0.0
    logs = np.log(variance) - special.digamma(freedom / 2) + np.log(freedom / 2)
    spread = logs.var(ddof=1) - special.polygamma(1, freedom / 2)
    choices = np.linspace(0.1, freedom, 200)
    chosen = float(choices[np.abs(special.polygamma(1, choices / 2) - spread).argmin()])
    return float(np.exp(logs.mean() + special.digamma(chosen / 2) - np.log(chosen / 2))), chosen


def discoveries(p_values: Floats, tested: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Benjamini and Hochberg's choice among the `tested`."""
    ordered = np.sort(p_values[tested])
    passing = ordered[ordered <= FALSE_DISCOVERY_RATE * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)]
    return np.asarray(tested & (p_values <= passing.max(initial=-1)))


def slowdowns(times: Floats) -> Floats:
    """For each process, the median over ops of its time against a typical sibling's."""
    if len(times) < 2:
        return np.ones(len(times))
    logs = np.log(times)
    levels = np.median(logs - logs.mean(axis=0), axis=1)
    # Of an even number of siblings the faster middle one counts, since load only ever slows a process.
    typical = [np.sort(np.delete(levels, own))[(len(levels) - 2) // 2] for own in range(len(levels))]
    return np.asarray(np.exp(levels - typical))
