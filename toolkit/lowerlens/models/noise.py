"""How far one tensor is from another, worked out piece by piece."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Frameworks mask with minus infinity or with a type's least value, which mean the same.
_MASKED = -1e30
# Below this, squares in single precision begin to vanish.
_TINY = 1e-15


class Metrics(NamedTuple):
    """Over the elements that are finite in both. The ratio is infinite where those are equal."""

    max_abs: float | None = None
    mse: float | None = None
    sqnr_db: float | None = None
    cosine: float | None = None
    new_nonfinite: int | None = None


def comparable(baseline: NDArray[Any], candidate: NDArray[Any]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which elements are finite in both, and which differ in being infinite or not a number."""
    is_finite = np.isfinite(baseline) & np.isfinite(candidate)
    is_alike = (baseline == candidate) | (np.isnan(baseline) & np.isnan(candidate))
    return is_finite, ~(is_finite | is_alike | ((baseline < _MASKED) & (candidate < _MASKED)))


def _sums(baseline: NDArray[Any], candidate: NDArray[Any]) -> tuple[float, float, float, float]:
    """The largest difference, and the sums of squares of the differences and of each."""
    change = baseline - candidate
    largest = max(float(change.max(initial=0)), -float(change.min(initial=0)))
    return largest, float(change @ change), float(baseline @ baseline), float(candidate @ candidate)


def metrics_of(pieces: Iterable[tuple[NDArray[Any], NDArray[Any]]]) -> Metrics:
    largest, squares, count, nonfinite = 0.0, np.zeros(3), 0, 0
    with np.errstate(all="ignore"):
        for baseline, candidate in pieces:
            most, *sums = _sums(baseline, candidate)
            # Single precision does, but for what is not finite, or overflows or vanishes when squared.
            if not math.isfinite(sum(sums)) or 0 < most < _TINY or sums[1] < _TINY**2:
                is_finite, differs = comparable(baseline, candidate)
                baseline, candidate = (each[is_finite].astype(np.float64) for each in (baseline, candidate))
                most, *sums = _sums(baseline, candidate)
                nonfinite += int(differs.sum())
            largest, squares, count = max(largest, most), squares + sums, count + len(baseline)
        if not count:
            return Metrics(new_nonfinite=nonfinite)
        noise, signal, other = squares
        ratio = float(10 * np.log10(signal / noise)) if noise else math.inf
        cosine = (
            float(np.clip((signal + other - noise) / (2 * np.sqrt(signal) * np.sqrt(other)), -1, 1))
            if signal and other
            else None
        )
    return Metrics(largest, float(noise) / count, None if math.isnan(ratio) else ratio, cosine, nonfinite)
