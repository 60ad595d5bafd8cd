"""The result of a check, with its headline and its table."""

from collections.abc import Mapping

import pandas as pd

from lowerlens.base.findings import findings_in, with_place
from lowerlens.base.frames import frame, rows_of
from lowerlens.base.units import format_bytes, format_db, format_ns, spaced
from lowerlens.comparisons.check.limits import FAILED, PASSED, RAM, SIZE, SQNR, TIME, Limit
from lowerlens.comparisons.gate import is_proven
from lowerlens.comparisons.reports import ComparisonResult, Report

_HEADINGS = ("Limit", "Outcome", "Found", "Allowed", "From")
_NOUNS = {SIZE: "size", RAM: "RAM", TIME: "time", SQNR: "SQNR"}
# As in a ceiling such as 512MB.
_DECIMAL_UNITS = {"kb": ("kB", 10**3), "mb": ("MB", 10**6), "gb": ("GB", 10**9), "tb": ("TB", 10**12)}


class Check(ComparisonResult):
    """What `check` found."""

    _format = "lowerlens check", 1

    def __init__(self, name: str, frames: Mapping[str, pd.DataFrame]) -> None:
        self.name, self._stored = name, frames

    @frame
    def limits(self) -> pd.DataFrame:
        """One row per limit, and per phase for a time. `bound` and `found` are in bytes, nanoseconds or decibels."""
        return self._stored["limits"]

    @frame
    def outputs(self) -> pd.DataFrame:
        """Each output compared with the baseline's. It is empty unless a floor was given."""
        return self._stored["outputs"]

    @frame
    def evidence(self) -> pd.DataFrame:
        """What the check had to see in order to pass, and how much of each it saw."""
        return self._stored["evidence"]

    @frame
    def findings(self) -> pd.DataFrame:
        """Why a limit could not be judged, and what weakens one that was. With an error, the check never passes."""
        return self._stored["findings"]

    @property
    def passed(self) -> bool:
        """Whether every limit is shown to hold."""
        return bool((self.limits["outcome"] == PASSED).all()) and is_proven(self.evidence, self.findings)

    @property
    def headline(self) -> str:
        limits = rows_of(self.limits, Limit)
        if failed := [each for each in limits if each.outcome == FAILED]:
            return f"Failed: {'; '.join(_clause(each, limits) for each in failed)}"
        if self.passed:
            return f"Passed: {'; '.join(_clause(each, limits) for each in limits)}"
        errors = (with_place(each) for each in findings_in(self.findings) if each.severity == "error")
        return f"Not passed: {next(errors, 'A limit could not be judged').rstrip('.')}"

    def _report(self) -> Report:
        limits = rows_of(self.limits, Limit)
        rows = [
            [label(each, limits), each.outcome, found_text(each), allowed_text(each), each.basis] for each in limits
        ]
        notes = list(map(with_place, findings_in(self.findings)))
        return Report(_HEADINGS, rows, notes, any(each.outcome == FAILED for each in limits))


def label(limit: Limit, limits: list[Limit]) -> str:
    is_named = limit.phase and (limit.phase != "forward" or sum(each.limit == TIME for each in limits) > 1)
    return f"time of {limit.phase}" if is_named else _NOUNS[limit.limit]


def allowed_text(limit: Limit) -> str:
    return f"{'at least' if limit.limit == SQNR else 'at most'} {spaced(limit.given)}"


def found_text(limit: Limit) -> str:
    """Bytes are in the kind of unit that the ceiling has, since 500 MiB would seem to be under 512 MB."""
    if limit.found is None:
        return "not known"
    if limit.limit == SQNR:
        return format_db(limit.found)
    if limit.limit == TIME:
        ends = [format_ns(each) for each in (limit.found_low, limit.found_high) if each is not None]
        return format_ns(limit.found) + (f" (95%: {' to '.join(ends)})" if ends else "")
    text = format_bytes(limit.found)
    if decimal := _DECIMAL_UNITS.get(limit.given[-2:].casefold()):
        count = limit.found / decimal[1]
        text = f"{count:,.0f} {decimal[0]}" if count >= 100 else f"{count:.3g} {decimal[0]}"
    return f"at least {text}" if limit.is_lower_bound else f"about {text}" if limit.limit == RAM else text


def _clause(limit: Limit, limits: list[Limit]) -> str:
    if limit.limit != SQNR:
        side = "over" if limit.outcome == FAILED else "within"
        return f"the {label(limit, limits)} is {found_text(limit)}, {side} {spaced(limit.given)}"
    if "NaN" in limit.basis and limit.outcome == FAILED:
        return limit.basis
    if limit.found == float("inf"):
        return "the outputs are exact"
    return f"the SQNR is {limit.found:.1f} dB, {'under' if limit.outcome == FAILED else 'above'} {spaced(limit.given)}"
