"""What is odd about a file that could still be read."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from lowerlens.base.finding_codes import CODES, Gate, Severity
from lowerlens.base.frames import columns_of, frame_of_rows
from lowerlens.base.units import encodable

_SEVERITIES = ("error", "warning", "note")

# The one code that every format shares: part of the file is not there.
CUT_OFF = "cut_off"
JOINED, NOT_JOINED, REFUSED = JOINING_CODES = "joined", "not_joined", "companion_refused"


class Finding(NamedTuple):
    """A row of `findings`. `finding` makes one from its declared code."""

    severity: Severity
    code: str
    message: str
    place: str | None = None


FINDINGS = dict.fromkeys(columns_of(Finding), "str")


def finding(code: str, message: str, place: str | None = None, *, severity: Severity | None = None) -> Finding:
    """`severity` chooses among those that the code declares, in place of its usual one."""
    declared = CODES[code].severities
    assert severity is None or severity in declared, f"{code} is not declared as a {severity}"
    return Finding(severity or declared[0], code, message, place)


UNDECODED_TEXT = finding(
    "not_utf8",
    "Some names hold bytes that are not UTF-8, and show \ufffd for them. Save the file as UTF-8 to keep them.",
)


def blocks(found: Finding, gate: Gate) -> bool:
    return found.severity == "error" or gate in CODES[found.code].blocks


def as_evidence(findings: Iterable[Finding], gate: Gate, place: str) -> list[Finding]:
    """A file's findings as a gate reports them: what blocks it is an error, and other notes are left out."""
    graded = (each._replace(severity="error") if blocks(each, gate) else each for each in findings)
    return [each._replace(place=place) for each in graded if each.severity != "note"]


def by_severity(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(dict.fromkeys(findings), key=lambda found: _SEVERITIES.index(found.severity))


def _row(found: Finding) -> dict[str, str | None]:
    return {name: text and encodable(text) for name, text in found._asdict().items()}


def findings_frame(findings: Iterable[Finding]) -> pd.DataFrame:
    return frame_of_rows(FINDINGS, map(_row, by_severity(findings)))
