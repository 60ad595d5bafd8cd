"""What is odd about a file that could still be read."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import pandas as pd

from lowerlens.base.arrays import objects
from lowerlens.base.finding_codes import CODES, Gate, Severity
from lowerlens.base.frames import frame_of_rows
from lowerlens.base.units import encodable

SEVERITIES = ("error", "warning", "note")

# The one code that every format shares: part of the file is not there.
CUT_OFF = "cut_off"
JOINED, NOT_JOINED, REFUSED = JOINING_CODES = "joined", "not_joined", "companion_refused"

# The method, the instruction and the node, as in `models/place.py`.
OperationPlace: TypeAlias = tuple[str | None, int | None, int | None]


class Finding(NamedTuple):
    """A row of `findings`. `finding` makes one from its declared code."""

    severity: Severity
    code: str
    message: str
    place: str | None = None
    # The places of the operations that it is about. No frame shows them.
    about: tuple[OperationPlace, ...] = ()
    # In a file whose layers have several parts, such as phases or programs, the one that it was found in.
    part: str | None = None


FINDINGS = dict.fromkeys(("severity", "code", "message", "place"), "str")


def finding(
    code: str,
    message: str,
    place: str | None = None,
    *,
    severity: Severity | None = None,
    about: Iterable[OperationPlace] = (),
) -> Finding:
    """`severity` chooses among those that the code declares, in place of its usual one."""
    declared = CODES[code].severities
    assert severity is None or severity in declared, f"{code} is not declared as a {severity}"
    return Finding(severity or declared[0], code, message, place, tuple(about))


UNDECODED_TEXT = finding(
    "not_utf8",
    "Some names hold bytes that are not UTF-8, and show \ufffd for them. Save the file as UTF-8 to keep them.",
)


def with_place(found: Finding) -> str:
    needs_place = found.place is not None and found.place not in found.message
    return f"{found.place}: {found.message}" if needs_place else found.message


def blocks(found: Finding, gate: Gate) -> bool:
    return found.severity == "error" or gate in CODES[found.code].blocks


def as_evidence(findings: Iterable[Finding], gate: Gate, place: str) -> list[Finding]:
    """A file's findings as a gate reports them: what blocks it is an error, and other notes are left out."""
    graded = (each._replace(severity="error") if blocks(each, gate) else each for each in findings)
    return [each._replace(place=place) for each in graded if each.severity != "note"]


def by_severity(findings: Iterable[Finding]) -> list[Finding]:
    """Those that read alike become one, which is about the operations of all."""
    alike: dict[Finding, list[Finding]] = {}
    for found in findings:
        alike.setdefault(found._replace(about=(), part=None), []).append(found)
    whole = (
        group[0]._replace(about=tuple(dict.fromkeys(place for found in group for place in found.about)))
        for group in alike.values()
    )
    return sorted(whole, key=lambda found: SEVERITIES.index(found.severity))


def _row(found: Finding) -> dict[str, str | None]:
    texts = found.severity, found.code, found.message, found.place
    return {name: text and encodable(text) for name, text in zip(FINDINGS, texts, strict=True)}


def findings_frame(findings: Iterable[Finding]) -> pd.DataFrame:
    return frame_of_rows(FINDINGS, map(_row, by_severity(findings)))


def findings_in(table: pd.DataFrame) -> list[Finding]:
    """The reverse of `findings_frame`, but for what each is about."""
    return [Finding(*row) for row in zip(*(objects(table[name]).tolist() for name in FINDINGS), strict=True)]
