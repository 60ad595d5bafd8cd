"""Checkers for the lesson on quantization error and sensitivity."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lowerlens.base.errors import UsageError
from lowerlens.base.units import listed
from lowerlens.lessons.feedback import Feedback, as_dict, as_list, as_name, as_number, checker, right, wrong

Floats: TypeAlias = NDArray[np.float64]
# Gives the SQNR of a network's output when the named layers are quantized.
Measure: TypeAlias = Callable[[list[str]], float]

# Dividing by 127.5 in place of 127 changes a scale by more than this.
_TOLERANCE = 0.003
# Half of the last digit, for decibels that are given to one decimal.
_TOLERANCE_DB = 0.05
# An answer this near was probably worked out with rounded figures.
_ROUGHLY = 0.05


def _largest_code(bits: int) -> int:
    if bits not in range(2, 33):
        raise UsageError(f"bits must be a whole number from 2 to 32, not {bits!r}.")
    return int(2 ** (bits - 1) - 1)


def _grouped(weights: ArrayLike, group: int | None) -> Floats:
    """Has a row for each group."""
    values = np.atleast_1d(np.asarray(weights, float))
    if group is not None and (group < 1 or values.shape[-1] % group):
        raise UsageError(f"A row of {values.shape[-1]} weights cannot be split into groups of {group}.")
    return values.reshape(-1, group or values.size)


def round_trip(weights: ArrayLike, bits: int, group: int | None = None) -> Floats:
    """Quantize weights to symmetric integer codes, and turn the codes back into floats.

    Args:
        weights: An array of any shape.
        bits: The size of one code. With 8 bits, the codes run from -127 to 127.
        group: How many neighbours in a row share a scale. By default the whole array has one scale.

    Returns:
        The restored weights, in the same shape.

    Raises:
        UsageError: `bits` is not from 2 to 32, or `group` does not divide the length of a row.
    """
    groups = _grouped(weights, group)
    scales = np.abs(groups).max(1, keepdims=True) / _largest_code(bits)
    restored: Floats = np.rint(groups / np.where(scales, scales, 1)) * scales
    return restored.reshape(np.shape(weights))


def sqnr_db(original: ArrayLike, restored: ArrayLike) -> float:
    """Compute the ratio of signal to quantization noise.

    Args:
        original: The exact values.
        restored: The same values with errors.

    Returns:
        The ratio in decibels, which is infinite if there is no error.
    """
    exact = np.asarray(original, float)
    signal, noise = np.sum(exact**2), np.sum((exact - np.asarray(restored, float)) ** 2)
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(signal / noise)) if noise else math.inf


def _agrees(answer: float, value: float, slack: float = 0) -> bool:
    """Whether the answer is the value, exactly or rounded to two digits or more."""
    is_rounded = any(math.isclose(answer, float(f"{value:.{digits}g}")) for digits in (2, 3))
    return is_rounded or math.isclose(answer, value, rel_tol=_TOLERANCE, abs_tol=slack)


def _diagnosis(answer: float, value: float, mistakes: Mapping[str, float], otherwise: str, slack: float = 0) -> str:
    """Says how an answer that should have been `value` probably came about."""
    if fitting := [words for words, result in mistakes.items() if _agrees(answer, result, slack)]:
        return min(fitting, key=lambda words: abs(mistakes[words] - answer))
    if math.isclose(answer, value, rel_tol=_ROUGHLY) or math.isclose(answer, float(f"{value:.1g}")):
        return "is close. Keep more digits as you work, and give at least two significant ones"
    return otherwise


def _scale_mistakes(weights: Floats, bits: int) -> dict[str, float]:
    most, largest = _largest_code(bits), np.abs(weights).max()
    return {
        "comes from the most positive weight, but a negative one lies further from zero": weights.max() / most,
        "is the largest magnitude itself. Divide that by the largest code": largest,
        "is upside down. A scale is the distance between two neighbouring restored values": most / (largest or 1),
        f"divides by {most + 1}, but the largest code is {most}": largest / (most + 1),
        f"divides by {most + 0.5}, but the largest code is {most}": largest / (most + 0.5),
        f"divides by {2 * most + 1}, but half of the codes are for negative weights": largest / (2 * most + 1),
        f"divides by {2 * most + 2}, but half of the codes are for negative weights": largest / (2 * most + 2),
        "spreads the codes from the lowest weight to the highest, but here they are centred on zero": np.ptp(weights)
        / (2 * most + 1),
    }


@checker("a pair of the scale and the list of codes")
def check_codes(answer: Any, weights: Sequence[float], bits: int) -> Feedback:
    """Check the scale and the integer codes of some weights that share one scale.

    Args:
        answer: The scale, and a list with the code of each weight.
        weights: The weights.
        bits: The size of one code.

    Returns:
        Feedback, which is true if the answer is right and else says what is wrong.
        An answer of the wrong form gets feedback too.
    """
    values, most = np.asarray(weights, float), _largest_code(bits)
    first, second = as_list(answer, 2)
    given = as_number(first, signed=True)
    codes = np.array([as_number(code, signed=True) for code in as_list(second, len(values))])
    scale = np.abs(values).max() / most
    if given < 0:
        return wrong("your scale is negative. The codes carry the signs, so take the scale from a magnitude.")
    if not _agrees(given, scale):
        otherwise = f"is off. The weight that is furthest from zero must get the code {most} or {-most}"
        return wrong(f"your scale {_diagnosis(given, scale, _scale_mistakes(values, bits), otherwise)}.")
    # The learner may have divided by the exact scale or by the rounded one, and may round a tie either way.
    exact, own = values / scale, np.clip(values / given, -most, most)
    is_off = np.minimum(abs(codes - exact), abs(codes - own)) > 0.5 + 1e-9
    mistakes = {
        "are the restored weights. Give the integers that are stored": np.rint(exact) * scale,
        "are not rounded yet. Each must be a whole number": exact,
        "drop the fraction, as `int` and `astype` do. Round to the nearest whole number first": np.trunc(own),
        "are rounded down, as `//` does. Round to the nearest whole number": np.floor(own),
        "have lost their signs": np.abs(np.rint(exact)),
        "multiply by the scale. Divide by it": np.rint(values * scale),
    }
    if (is_off := is_off | (codes % 1 != 0)).any():
        # A quotient that should be whole can fall just short in floating point, and is then cut to its neighbour.
        slack = np.isclose(own, np.rint(own)) + 1e-6
        for words, result in mistakes.items():
            if (abs(codes - result) <= slack).all():
                return wrong(f"the scale is right, but your codes {words}.")
        at = is_off.argmax()
        return wrong(
            f"the scale is right, but the code of {values[at]:g} is not the whole number that restores it most closely."
        )
    error = np.abs(codes * scale - values).max()
    return right(f"the largest error is {error:.2g}. Rounding never costs more than half a step, or {scale / 2:.2g}.")


@checker("a number of decibels")
def check_sqnr(answer: Any, original: Sequence[float], restored: Sequence[float]) -> Feedback:
    """Check a ratio of signal to quantization noise.

    Args:
        answer: The ratio in decibels.
        original: The exact values.
        restored: The same values with errors.

    Returns:
        Feedback, which is true if the answer is right and else says what is wrong.
        An answer of the wrong form gets feedback too.
    """
    given, wanted = as_number(answer, signed=True), sqnr_db(original, restored)
    ratio, errors = 10 ** (wanted / 10), np.subtract(original, restored)
    if _agrees(given, wanted, _TOLERANCE_DB):
        return right(f"the errors are about {ratio**-0.5:.1%} of the size of the values.")
    magnitudes = np.abs(original).sum() / np.abs(errors).sum()
    mistakes = {
        "is the plain ratio. Turn it into decibels": ratio,
        "is upside down. The signal goes above the noise": -wanted,
        "is twice too large. The factor 20 is for ratios of sizes, and squares take 10": 2 * wanted,
        "is half of what it should be. Take no square root before you multiply by 10": wanted / 2,
        "is in bels. A bel has ten decibels": wanted / 10,
        "uses the natural logarithm. Use `np.log10`": 10 * math.log(ratio),
        "adds up magnitudes. Square each value and each error first": 10 * math.log10(magnitudes),
        "takes the restored values for the signal. The signal is the original": sqnr_db(restored, original),
    }
    otherwise = "is off. The noise is the difference between the two lists. Square, add up, and then divide"
    return wrong(f"your figure {_diagnosis(given, wanted, mistakes, otherwise)}.")


@checker("a list for each row, with the scale of each of its groups")
def check_group_scales(answer: Any, weights: ArrayLike, bits: int, group: int) -> Feedback:
    """Check the scales of a matrix whose rows are quantized in groups.

    Args:
        answer: For each row, a list with the scale of each of its groups.
        weights: The matrix.
        bits: The size of one code.
        group: How many neighbours in a row share a scale.

    Returns:
        Feedback, which is true if the answer is right and else says what is wrong.
        An answer of the wrong form gets feedback too.
    """
    matrix, most = np.asarray(weights, float), _largest_code(bits)
    groups = _grouped(matrix, group).reshape(len(matrix), -1, group)
    count = groups.shape[1]
    for row, entry in enumerate(as_list(answer, len(matrix))):
        scales = [entry] if isinstance(entry, Real) else as_list(entry)
        if len(scales) == 1 < count:
            return wrong(f"you give row {row} one scale, but it has {count} groups and each needs its own.")
        for at, scale in enumerate(as_list(scales, count)):
            given, wanted = as_number(scale, signed=True), np.abs(groups[row, at]).max() / most
            if not _agrees(given, wanted):
                mistakes = {
                    "is that of the whole matrix. Look only at the group's own weights": np.abs(matrix).max() / most,
                    **_scale_mistakes(groups[row, at], bits),
                    "is negative. The codes carry the signs": -wanted,
                    f"is for 8 bits, and these codes have {bits}": wanted * most / 127,
                    "is that of the whole row. Look only at the group's own weights": np.abs(matrix[row]).max() / most,
                }
                otherwise = f"is off. That group has the columns {at * group} to {(at + 1) * group - 1}"
                return wrong(f"the scale of group {at} in row {row} {_diagnosis(given, wanted, mistakes, otherwise)}.")
    zeros = [np.sum((round_trip(matrix, bits, size) == 0) & (matrix != 0)) for size in (None, group)]
    return right(f"one scale would round {zeros[0]} of the {matrix.size} weights to zero, and yours round {zeros[1]}.")


def _sqnr_keeping(kept: Sequence[str], names: Sequence[str], output_sqnr: Measure) -> float:
    return output_sqnr([name for name in names if name not in kept])


@checker("a dict from each layer's name to its gain in decibels")
def check_gains(answer: Any, names: Sequence[str], output_sqnr: Measure) -> Feedback:
    """Check what a quantized network's output gains when each layer alone is left in float.

    Args:
        answer: A dict from each layer's name to its gain in decibels.
        names: The names of the layers.
        output_sqnr: Takes the names of the layers to quantize, and gives the SQNR of the output.

    Returns:
        Feedback, which is true if the answer is right and else says what is wrong.
        An answer of the wrong form gets feedback too.
    """
    given = {name: as_number(gain, signed=True) for name, gain in as_dict(answer, names).items()}
    if missing := [name for name in names if name not in given]:
        return wrong(f"there is no gain for {listed(missing)}.")
    base = output_sqnr(list(names))
    gains = {name: _sqnr_keeping([name], names, output_sqnr) - base for name in names}
    for at, (name, gain) in enumerate(gains.items()):
        if not _agrees(given[name], gain, _TOLERANCE_DB):
            alone, so_far = output_sqnr([name]), _sqnr_keeping(names[: at + 1], names, output_sqnr)
            swapped = "quantizes only that layer. Quantize all the others, and leave that one in float"
            mistakes = {
                "is the SQNR of that trial. Subtract the SQNR with every layer quantized": gain + base,
                "has the wrong sign. A better output is a positive gain": -gain,
                "divides two SQNRs. Decibels are logarithms, so subtract them": (gain + base) / base,
                swapped: alone - base,
                f"{swapped}. Then subtract the SQNR with every layer quantized": alone,
                "leaves the earlier layers in float too. Start each trial with every layer quantized": so_far - base,
            }
            otherwise = "is off. Compare two runs: one with every layer quantized, and one with all but that layer"
            return wrong(f"the gain of {name} {_diagnosis(given[name], gain, mistakes, otherwise, _TOLERANCE_DB)}.")
    best, least = max(gains, key=gains.__getitem__), min(gains, key=gains.__getitem__)
    return right(f"the output gains most from leaving {best} in float, and least from {least}.")


def _greedy(order: Sequence[str], extra_bytes: Mapping[str, int], budget_bytes: int) -> set[str]:
    """Takes each layer in turn if it still fits."""
    kept = set[str]()
    for name in order:
        if sum(extra_bytes[layer] for layer in (*kept, name)) <= budget_bytes:
            kept.add(name)
    return kept


@checker("a list of the layers to leave in float")
def check_choice(answer: Any, extra_bytes: Mapping[str, int], budget_bytes: int, output_sqnr: Measure) -> Feedback:
    """Check that the layers left in float give the best output within a budget. Every choice that fits is run.

    Args:
        answer: The names of those layers.
        extra_bytes: For each layer, how many more bytes it takes in float.
        budget_bytes: The most extra bytes that may be spent.
        output_sqnr: Takes the names of the layers to quantize, and gives the SQNR of the output.

    Returns:
        Feedback, which is true if the answer is right and else says what is wrong.
        An answer of the wrong form gets feedback too.
    """
    costs = dict(extra_bytes)
    names = list(costs)
    kept = {as_name(name, names) for name in as_list(answer)}
    sqnrs = {
        frozenset(choice): _sqnr_keeping(choice, names, output_sqnr)
        for count in range(len(names) + 1)
        for choice in combinations(names, count)
        if sum(costs[name] for name in choice) <= budget_bytes
    }
    enough, spent = max(sqnrs.values()) - _TOLERANCE_DB, sum(costs[name] for name in kept)
    if spent > budget_bytes:
        if sqnrs.get(frozenset(names) - kept, -math.inf) >= enough:
            return wrong("those are the layers to quantize. List the ones that stay in float.")
        return wrong(f"those layers take {spent:,} extra bytes, which is {spent - budget_bytes:,} over the budget.")
    reached, base = sqnrs[frozenset(kept)], sqnrs[frozenset()]
    if reached >= enough:
        return right(f"{spent:,} extra bytes raise the output from {base:.1f} dB to {reached:.1f} dB.")
    by_gain = sorted(names, key=lambda name: -_sqnr_keeping([name], names, output_sqnr))
    if any(choice > kept and sqnr > reached + _TOLERANCE_DB for choice, sqnr in sqnrs.items()):
        advice = f"You have {budget_bytes - spent:,} bytes left, which is enough for another useful layer"
    elif kept == _greedy(by_gain, costs, budget_bytes):
        advice = "You took the largest gain first, but it uses up much of the budget. Compare the gains for each byte"
    elif kept == _greedy(sorted(names, key=costs.__getitem__), costs, budget_bytes):
        advice = "You took the cheapest layers first, but a cheap layer may gain little"
    else:
        advice = "Look for a layer in your list that gains little for its bytes"
    return wrong(f"that fits and gives {reached:.1f} dB, but another choice does better. {advice}.")
