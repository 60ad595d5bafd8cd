"""Checkers for the lesson on arithmetic intensity, prefill and decode."""

import math
from collections.abc import Mapping
from typing import Any

from lowerlens.etdump import Trace
from lowerlens.lessons.feedback import Feedback, as_dict, as_list, as_number, checker, right, wrong

_PHASES = ("prefill", "decode")
_FLOAT32_BYTES = 4
# Enough for a figure that was rounded to three digits.
_TOLERANCE = 0.005
# The most that rounding to two digits changes a figure.
_ROUNDED = 0.05


def _is_rounding(answer: float, value: float) -> bool:
    """Whether it is the value to two digits or more, or to a whole number that is not much further off."""
    roundings = [float(f"{value:.{digits}g}") for digits in (2, 3)] + [round(value), round(value, 1)]
    is_rounded = answer in roundings and math.isclose(answer, value, rel_tol=_ROUNDED)
    return is_rounded or math.isclose(answer, value, rel_tol=_TOLERANCE)


def _mistake(answer: float, value: float, mistakes: Mapping[str, float], otherwise: str, verb: str = "is") -> str:
    """What is wrong with an answer that should have been `value`."""
    nearest = min(mistakes, key=lambda words: abs(mistakes[words] - answer))
    if math.isclose(answer, mistakes[nearest], rel_tol=_TOLERANCE):
        return nearest
    digits = math.floor(math.log10(value))
    coarse = {
        cut(value / 10.0**place) * 10.0**place for cut in (math.floor, round) for place in range(digits - 2, digits + 1)
    }
    if math.isclose(answer, value, rel_tol=_TOLERANCE) or any(math.isclose(answer, each) for each in coarse):
        return f"{verb} right but for the rounding. Give more digits, and round to the nearest"
    return nearest if _is_rounding(answer, mistakes[nearest]) else otherwise


def _is_count(answer: float, count: float) -> bool:
    """Exact, or rounded. Merely being near is not enough, since a count that leaves out a small part is near too."""
    return answer in {count, *(float(f"{count:.{digits}g}") for digits in range(2, 12))}


@checker("a pair of FLOPs and bytes")
def check_linear_work(answer: Any, tokens: int, inputs: int, outputs: int, weight_bits: int) -> Feedback:
    """Check what a linear layer without a bias computes and moves, with activations in float32.

    Args:
        answer: Its FLOPs, and the bytes that it reads and writes.
        tokens: How many tokens go through it at once.
        inputs: The numbers that it takes for each token.
        outputs: The numbers that it gives for each token.
        weight_bits: The size of one weight.

    Returns:
        Feedback, which is true if the answer is right and else says what is wrong.
        An answer of the wrong form gets feedback too.
    """
    given_flops, given_bytes = map(as_number, as_list(answer, 2))
    count = inputs * outputs
    flops, weights = 2 * tokens * count, count * weight_bits / 8
    read, written = _FLOAT32_BYTES * tokens * inputs, _FLOAT32_BYTES * tokens * outputs
    moved = weights + read + written
    if not _is_count(given_flops, flops):
        mistakes = {
            "count a multiply-add once, but it is two operations": flops / 2,
            f"are those of one token, but there are {tokens}": flops / tokens,
            "are the bytes; the FLOPs come first": moved,
        }
        otherwise = f"are off. Each of the {count:,} weights is multiplied, and added, once for each token"
        return wrong(f"your FLOPs {_mistake(given_flops, flops, mistakes, otherwise, 'are')}.")
    if not _is_count(given_bytes, moved):
        mistakes = {
            "are the weights alone. The inputs are read too, and the outputs written": weights,
            "leave out the outputs, which are written": moved - written,
            "leave out the inputs, which are read": moved - read,
            "leave out the weights": read + written,
            "read the weights again for each token. They are read once for all tokens": moved + (tokens - 1) * weights,
            f"count the weights eight times over. One weight takes {weight_bits / 8:g} bytes": moved + 7 * weights,
            f"count a byte for each weight, but a weight has {weight_bits} bits": count + read + written,
            "count one byte for each activation, but a float32 has four": weights + (read + written) / _FLOAT32_BYTES,
            f"include the activations of only one token, but there are {tokens}": weights + (read + written) / tokens,
        }
        otherwise = "are off. Add up the weights once, and the inputs and the outputs of every token"
        return wrong(f"your bytes {_mistake(given_bytes, moved, mistakes, otherwise, 'are')}.")
    return right(f"that is an intensity of {flops / moved:.1f} FLOPs for each byte.")


@checker("a dict of FLOPs per byte, for prefill and decode")
def check_intensity(answer: Any, trace: Trace, op: str) -> Feedback:
    """Check the intensity of all operations of one kind together, in each phase.

    Args:
        answer: FLOPs for each byte moved, under `prefill` and `decode`.
        trace: A language model's trace, loaded with its program and `tokens=`.
        op: The kind, as the column `op` of its layers has it.

    Returns:
        Feedback, which is true if the answer is right and else says what is wrong.
        An answer of the wrong form gets feedback too.
    """
    given = {phase: as_number(value) for phase, value in as_dict(answer, _PHASES).items()}
    operations = {phase: trace.layers(phase).operations for phase in _PHASES}
    chosen = {phase: table[table["op"] == op] for phase, table in operations.items()}
    wanted = {phase: table["flops"].sum() / table["moved_bytes"].sum() for phase, table in chosen.items()}
    for phase, other in (_PHASES, _PHASES[::-1]):
        if phase not in given:
            return wrong(f"{phase} has no entry.")
        if not _is_rounding(given[phase], wanted[phase]):
            table, everything = chosen[phase], operations[phase]
            ratios = table["flops"] / table["moved_bytes"]
            mistakes = {
                f"is that of {other}": wanted[other],
                "is upside down: it is bytes for each FLOP": 1 / wanted[phase],
                "counts only the weights, and activations move too": table["flops"].sum() / table["weight_bytes"].sum(),
                f"is that of all ops. Keep the rows of {op}": everything["flops"].sum()
                / everything["moved_bytes"].sum(),
                "is a mean of ratios, in which a small layer counts as much as a large one": ratios.mean(),
                "is a sum of ratios. Add up first, and then divide": ratios.sum(),
            }
            otherwise = (
                f"is off. Divide the sum of `flops` by that of `moved_bytes`, over the {len(table)} rows of {op}"
            )
            return wrong(f"your figure for {phase} {_mistake(given[phase], wanted[phase], mistakes, otherwise)}.")
    return right(
        f"the same layers get {wanted['prefill'] / wanted['decode']:.1f} times as much from a byte in prefill."
    )


@checker("a dict of tokens per second, for prefill and decode")
def check_speed_limit(
    answer: Any, weights: int, weight_bits: int, prompt: int, gflop_per_s: float, gb_per_s: float
) -> Feedback:
    """Check the most tokens per second that a model can reach on a device, counting only its weights.

    Args:
        answer: Tokens a second, under `prefill` and `decode`.
        weights: How many weights a run uses.
        weight_bits: The size of one weight.
        prompt: The tokens of a prefill.
        gflop_per_s: The most that the device computes, in billions of FLOPs a second.
        gb_per_s: The most that its memory moves, in billions of bytes a second.

    Returns:
        Feedback, which is true if the answer is right and else says what is wrong.
        An answer of the wrong form gets feedback too.
    """
    given = {phase: as_number(value) for phase, value in as_dict(answer, _PHASES).items()}
    moving_s, limits = weights * weight_bits / 8 / (gb_per_s * 1e9), []
    for phase, tokens in zip(_PHASES, (prompt, 1), strict=True):
        if phase not in given:
            return wrong(f"{phase} has no entry.")
        computing_s = 2 * weights * tokens / (gflop_per_s * 1e9)
        run_s = max(computing_s, moving_s)
        limit, other = ("arithmetic", "memory") if computing_s > moving_s else ("memory", "arithmetic")
        if not _is_rounding(given[phase], tokens / run_s):
            mistakes = {
                f"is what {other} allows, but {limit} takes longer": tokens / min(computing_s, moving_s),
                "adds the two times. At best they overlap, and the longer one counts": tokens
                / (computing_s + moving_s),
                f"is in runs per second, but a run handles {tokens} tokens": 1 / run_s,
                "is the seconds that a run takes": run_s,
                "is the seconds that a token takes": run_s / tokens,
                "counts a multiply-add once, but it is two operations": tokens / max(computing_s / 2, moving_s),
                "confuses bits with bytes": tokens / max(computing_s, 8 * moving_s),
                f"counts a byte for each weight, but a weight has {weight_bits} bits": tokens
                / max(computing_s, moving_s * 8 / weight_bits),
            }
            otherwise = (
                "is off. Find how long a run's arithmetic takes, and how long moving its bytes takes. Then divide its "
                "tokens by the longer time"
            )
            return wrong(f"your figure for {phase} {_mistake(given[phase], tokens / run_s, mistakes, otherwise)}.")
        limits.append(f"{limit} holds {phase} to {tokens / run_s:,.0f}")
    return right(f"{', and '.join(limits)} tokens a second.")
