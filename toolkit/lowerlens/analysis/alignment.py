"""Pair the items of two sequences, keeping their order."""

from collections.abc import Hashable, Iterable, Sequence

from rapidfuzz.distance import LCSseq, Levenshtein

# A longest common subsequence takes a bit of memory per pair of items; edit distance takes far less.
_MOST_PAIRS = 10**9


def common_pairs(before: Iterable[Hashable], after: Iterable[Hashable]) -> list[tuple[int, int]]:
    """Positions of equal items, as many as can be paired without crossing."""
    codes: dict[Hashable, int] = {}
    left, right = ([codes.setdefault(item, len(codes)) for item in side] for side in (before, after))
    measure = LCSseq if len(left) * len(right) <= _MOST_PAIRS else Levenshtein
    blocks = measure.editops(left, right).as_matching_blocks()
    return [(block.a + step, block.b + step) for block in blocks for step in range(block.size)]


def side_by_side(before: Sequence[int], after: Sequence[int]) -> list[tuple[int | None, int | None]]:
    """Two lists of identities as rows. An item that is gone, new or moved has a row with one side empty."""
    rows: list[tuple[int | None, int | None]] = []
    kept = set(before) & set(after)
    shared = [[item for item in side if item in kept] for side in (before, after)]
    in_place = kept if shared[0] == shared[1] else {shared[0][left] for left, _ in common_pairs(*shared)}
    rest = iter(after)
    for item in before:
        if item not in in_place:
            rows.append((item, None))
            continue
        while (other := next(rest)) != item:
            rows.append((None, other))
        rows.append((item, item))
    return rows + [(None, other) for other in rest]
