"""Is it slower? The unit of noise is the process, so every array here has a row per process and a column per op."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]

MARGIN = 0.03
FALSE_DISCOVERY_RATE = 0.02
# No machine repeats itself better than this; without a floor, copies of one trace would make any change certain.
_LEAST_DEVIATION = 0.003


@dataclass(frozen=True)
class Comparison:
    """Per op: candidate over baseline, its 95% interval, and the chance of such data if it is within the margin."""

    ratio: Floats
    low: Floats
    high: Floats
    p_value: Floats
    # The standard error of each log ratio, with its degrees of freedom, and the margin that was tested against.
    error: Floats
    freedom: float
    margin: float

    def least_ratios(self, tests: int) -> Floats:
        """What each would have to reach to be the one discovery among so many."""
        return np.asarray((1 + self.margin) * np.exp(_critical(self.freedom, tests) * self.error))


def _critical(freedom: float, tests: int = 1) -> float:
    from scipy import special

    return float(special.stdtrit(freedom, 1 - FALSE_DISCOVERY_RATE / tests))


def least_ratio(deviation: float, old_count: int, new_count: int) -> float:
    """About the smallest that `compare` calls sure in one column, with so many processes."""
    error = max(deviation, _LEAST_DEVIATION) * np.sqrt(1 / old_count + 1 / new_count)
    return float((1 + MARGIN) * np.exp(_critical(old_count + new_count - 2) * error))


def _pooled_variance(old: Floats, new: Floats) -> Floats:
    return np.asarray((old.var(axis=0) * len(old) + new.var(axis=0) * len(new)) / (len(old) + len(new) - 2))


def pooled_deviation(baseline: Floats, candidate: Floats) -> float:
    return float(np.sqrt(_pooled_variance(np.log(baseline), np.log(candidate))))


def log_spread(times: Floats) -> float:
    """The deviation of their logarithms, from the quartiles, so that a few disturbed runs do not count."""
    low, high = np.quantile(np.log(np.maximum(times, 1)), [0.25, 0.75])
    return float(high - low) / 1.349


def compare(baseline: Floats, candidate: Floats, least_deviation: float = 0, margin: float = MARGIN) -> Comparison:
    """A moderated t-test of log times against a margin (Smyth 2004; McCarthy and Smyth 2009). Times are positive."""
    from scipy import special

    old, new = np.log(baseline), np.log(candidate)
    change, freedom = new.mean(axis=0) - old.mean(axis=0), len(old) + len(new) - 2
    if min(len(old), len(new)) < 2 or not change.size:
        unknown = np.full(len(change), np.nan)
        return Comparison(np.exp(change), unknown, unknown, unknown, unknown, 1, margin)
    variance = np.maximum(_pooled_variance(old, new), _LEAST_DEVIATION**2)
    prior, prior_freedom = _prior(variance, freedom)
    shrunk = np.maximum((prior * prior_freedom + variance * freedom) / (prior_freedom + freedom), least_deviation**2)
    error, total_freedom = np.sqrt(shrunk * (1 / len(old) + 1 / len(new))), freedom + prior_freedom
    tails = (special.stdtr(total_freedom, (side * np.log1p(margin) - np.abs(change)) / error) for side in (1, -1))
    reach, chance = special.stdtrit(total_freedom, 0.975) * error, np.minimum(next(tails) + next(tails), 1)
    low, high = np.exp(change - reach), np.exp(change + reach)
    return Comparison(np.exp(change), low, high, chance, error, total_freedom, margin)


def mean_interval(times: Floats, least_deviation: float = 0) -> tuple[Floats, Floats]:
    """The 95% interval of each column's mean, by Student's t on log times. One process has none."""
    from scipy import special

    if (count := len(times)) < 2:
        return np.full(times.shape[1], np.nan), np.full(times.shape[1], np.nan)
    deviation = np.maximum(np.log(times).std(axis=0, ddof=1), max(least_deviation, _LEAST_DEVIATION))
    reach = np.exp(special.stdtrit(count - 1, 0.975) * deviation / np.sqrt(count))
    return times.mean(axis=0) / reach, times.mean(axis=0) * reach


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


# Hold an op against others of its kind. Most of a machine's noise falls on all of those alike, and so cancels.


# An op's peers are of its kind, and at most this many times longer or shorter.
_REACH = 10
# With fewer, a change to one op would pass for a change to the others.
_LEAST_OF_A_KIND = 3


def steady_times(times: Floats, kinds: NDArray[Any], tick: Floats) -> Floats:
    """Each column's median over the runs, after each run's common speed for its kind is taken out."""
    logs = np.log(times + tick / 2)
    usual = np.median(logs, axis=0)
    steady = usual.copy()
    for kind in np.unique(kinds):
        members = np.flatnonzero(kinds == kind)
        telling = members[usual[members] >= usual[members].max() - np.log(_REACH)]
        if len(telling) >= _LEAST_OF_A_KIND:
            speed = np.median(logs[:, telling] - usual[telling], axis=1, keepdims=True)
            steady[members] = np.median(logs[:, members] - speed, axis=0)
    return np.asarray(np.maximum(np.exp(steady) - tick / 2, 0))


def peer_speeds(times: Floats, kinds: NDArray[Any], wanted: NDArray[np.bool_]) -> Floats:
    """For each process and wanted op, how long its peers took there against their usual; NaN if it has too few."""
    logs = np.log(times)
    usual = logs.mean(axis=0)
    offsets, speeds = logs - usual, np.full(times.shape, np.nan)
    for op in np.flatnonzero(wanted):
        peers = (kinds == kinds[op]) & (np.abs(usual - usual[op]) <= np.log(_REACH))
        if (count := peers.sum()) >= _LEAST_OF_A_KIND:
            # The median of two others is their mean, which one of them could move.
            peers[op] = count == _LEAST_OF_A_KIND
            speeds[:, op] = np.exp(np.median(offsets[:, peers], axis=1))
    return speeds
