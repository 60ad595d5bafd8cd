"""Pairs that the numbers themselves refute.

Later ops cannot repair a wrong tensor. So if two paired tensors are unrelated, although their inputs agree and so does
everything computed from them, then they are different values or have different layouts.
"""

import math
from collections import defaultdict

from lowerlens.comparisons.accuracy.blame import Blamer

# Below the first ratio two tensors have nothing in common, and above the second they are alike.
_UNRELATED_DB, _ALIKE_DB = 3, 10
# How much better all of a tensor's readers must be than the tensor. Later ops can damp a real fault by
# `_SUSPICIOUS_DB`, but hardly by `_IMPOSSIBLE_DB`.
_SUSPICIOUS_DB, _IMPOSSIBLE_DB = 20, 60
# A sum that holds this share of a summand's error has really been given it.
_TRACE = 0.25


def refuted_rows(blamer: Blamer, threshold_db: float) -> set[int]:
    ratios = [-math.inf if each.new_nonfinite or each.sqnr_db is None else each.sqnr_db for each in blamer.figures]
    # A copy that is as far off as its original is the same case, so both go by the original's row.
    originals, readers = dict[int, int](), defaultdict(list)
    for row in blamer.in_running_order:
        stretch, first = blamer.stretches[row], blamer.first_of(row)
        if first != row:
            originals[row] = originals.get(first, first)
        elif (
            stretch
            and len(stretch.points) == 1
            and blamer.only_repeats(stretch)
            and max(ratios[row], ratios[stretch.points[0]]) < _UNRELATED_DB
        ):
            originals[row] = originals.get(stretch.points[0], stretch.points[0])
        else:
            for source in stretch.points if stretch else ():
                readers[originals.get(source, source)].append(row)

    def is_borne_out(row: int, reader: int) -> bool:
        """Whether the reader has an error that must have come from it."""
        stretch, errors = blamer.stretches[reader], [blamer.figures[each].mse or 0 for each in (row, reader)]
        assert stretch
        if any(originals.get(each, each) == row for each in stretch.summands) and errors[1] >= _TRACE * errors[0]:
            return True
        if blamer.only_repeats(stretch):
            return False
        others = (ratios[each] for each in stretch.points if originals.get(each, each) != row)
        return ratios[reader] < threshold_db <= min(others, default=math.inf) and not blamer.rounds(stretch)

    refuted = set()
    for row, stretch in enumerate(blamer.stretches):
        if not -math.inf < ratios[row] < _UNRELATED_DB:
            continue
        if stretch is None:
            # Without a program, any later tensor may be its reader.
            if blamer.pairs[row].candidate.input is None and _is_far_below(
                ratios[row], ratios[row + 1 :], _IMPOSSIBLE_DB
            ):
                refuted.add(row)
            continue
        first = originals.get(row, row)
        after, sources = [ratios[each] for each in readers[first]], (blamer.stretches[first] or stretch).points
        if all(ratios[each] >= _ALIKE_DB for each in sources) and _is_far_below(ratios[row], after, _SUSPICIOUS_DB):
            is_real = any(is_borne_out(first, each) for each in readers[first])
            refuted.update([row] if not is_real or _is_far_below(ratios[row], after, _IMPOSSIBLE_DB) else [])
    return refuted


def _is_far_below(ratio: float, others: list[float], gap: float) -> bool:
    return bool(others) and min(others) >= max(ratio + gap, _ALIKE_DB)
