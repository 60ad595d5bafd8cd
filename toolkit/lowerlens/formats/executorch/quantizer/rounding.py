"""Float32 weights as integers with scales, a few rows at a time.

The arithmetic is in float32 and multiplies by the reciprocal of a scale, as the exporters do, so the bytes are theirs.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

GROUP = 32
_PT2E_LEAST_SCALE = np.float32(2**-12)
_EPSILON = np.finfo(np.float32).eps
# A smaller scale clips a group's largest weight, and rounds all others more finely.
_SHRINKINGS = np.linspace(1, 0.82, 5, dtype=np.float32)
Floats = NDArray[np.float32]


class Rounded(NamedTuple):
    codes: NDArray[Any]
    # One for each row, or for each group of a row.
    scales: NDArray[Any] | None


def _codes(weights: Floats, scales: Floats, least: int, most: int) -> Floats:
    codes: Floats = weights * np.reciprocal(scales)
    return np.clip(np.rint(codes, out=codes), least, most, out=codes)


def int8_rows(rows: Floats) -> Rounded:
    """As PT2E's symmetric quantizer by channel."""
    scales = np.maximum(np.abs(rows).max(1, keepdims=True) / np.float32(127), _PT2E_LEAST_SCALE)
    return Rounded(_codes(rows, scales, -127, 127).astype(np.int8), scales)


def float16_rows(rows: Floats) -> Rounded:
    return Rounded(rows.astype(np.float16), None)


def int4_rows(rows: Floats, search: bool, is_table: bool) -> Rounded:
    """Without the search, as torchao's symmetric groups.

    XNNPACK takes bfloat16 scales and the even column in the low half of a byte. The embedding kernel takes float32
    scales and the even column in the high half.
    """
    import ml_dtypes

    stored = np.float32 if is_table else ml_dtypes.bfloat16
    # With a group down each column, NumPy's reductions and broadcasts run along long rows.
    groups = np.ascontiguousarray(rows.reshape(-1, GROUP).T)
    if search:
        scales = _searched_scales(groups, stored)
    else:
        scales = np.maximum(np.abs(groups).max(0) / np.float32(7.5), _EPSILON)
    halves = (_codes(groups, scales, -8, 7) + 8).astype(np.uint8)
    low, high = (halves[1::2], halves[::2]) if is_table else (halves[::2], halves[1::2])
    return Rounded((low | high << 4).T.reshape(len(rows), -1), scales.astype(stored).reshape(len(rows), -1))


def _searched_scales(groups: Floats, stored: Any) -> Floats:
    """For each group, the scale with the least squared error among a few, each as it will be stored."""
    widest = np.maximum(groups.max(0) / 7, groups.min(0) / -8)
    tried = np.maximum(_SHRINKINGS[:, None] * widest, _EPSILON).astype(stored).astype(np.float32)
    errors = []
    for scales in tried:
        # In units of the widest scale, so that the squares neither overflow nor vanish.
        misses = (_codes(groups, scales, -8, 7) * scales - groups) / tried[0]
        errors.append(np.einsum("ij,ij->j", misses, misses))
    return np.asarray(np.take_along_axis(tried, np.argmin(errors, 0)[None], 0)[0])


def rounded(pieces: Iterable[Floats], how: Callable[[Floats], Rounded]) -> Rounded:
    codes, scales = zip(*map(how, pieces), strict=True)
    return Rounded(np.concatenate(codes), None if scales[0] is None else np.concatenate(scales))
