"""Which operations a finding is about, and which finding a user's row of `findings` is."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from lowerlens.base.errors import ArgumentTypeError, UsageError
from lowerlens.base.findings import Finding, OperationPlace
from lowerlens.base.units import counted, encodable
from lowerlens.models.place import places_in


class FindingRows(NamedTuple):
    finding: Finding
    # Of `operations`, in their order.
    rows: list[int]


def with_rows(findings: Iterable[Finding], operations: pd.DataFrame) -> list[FindingRows]:
    """A delegate's call stands for all of its nodes, and a node for itself alone."""
    findings, rows_at = list(findings), defaultdict[OperationPlace, list[int]](list)
    near = operations[operations["instruction"].isin({place[1] for each in findings for place in each.about})]
    for row, (method, instruction, node) in zip(*places_in(near), strict=True):
        for place in {(method, instruction, node), (method, instruction, None)}:
            rows_at[place].append(row)
    return [FindingRows(each, sorted({row for place in each.about for row in rows_at[place]})) for each in findings]


def position_of(given: Any, findings: Sequence[Finding]) -> int | None:
    """Of a row given by its position, or as `iloc` or `itertuples` gives it. None if it is another frame's."""
    if isinstance(given, pd.DataFrame) and len(given) == 1:
        given = given.iloc[0]
    if isinstance(message := getattr(given, "message", None), str):
        alike = [at for at, each in enumerate(findings) if encodable(each.message) == message]
        # A file that has several programs gives a finding the program as its place.
        place = getattr(given, "place", None)
        return min(alike, key=lambda at: isinstance(place, str) and findings[at].place != place, default=None)
    if isinstance(given, bool) or not pd.api.types.is_integer(given):
        kind = f"a frame of {counted(len(given), 'row')}" if isinstance(given, pd.DataFrame) else type(given).__name__
        raise ArgumentTypeError(f"finding takes one row of `findings`, or its position, not {kind}.")
    if not -len(findings) <= (position := operator.index(given)) < len(findings):
        raise UsageError(f"There is no finding {position}: `findings` has {counted(len(findings), 'row')}.")
    return position % len(findings)
