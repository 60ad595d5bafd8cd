"""What is odd about a file that could still be read."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

import pandas as pd

from lowerlens.models.frames import frame_of_rows

FINDINGS = {"severity": "str", "code": "str", "message": "str", "place": "str"}
_SEVERITIES = ("error", "warning", "note")

# The one code that every format shares: part of the file is not there.
CUT_OFF = "cut_off"


@dataclass(frozen=True)
class Finding:
    severity: Literal["error", "warning", "note"]
    code: str
    message: str
    place: str | None = None


def by_severity(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(dict.fromkeys(findings), key=lambda finding: _SEVERITIES.index(finding.severity))


def findings_frame(findings: Iterable[Finding]) -> pd.DataFrame:
    return frame_of_rows(FINDINGS, map(asdict, by_severity(findings)))
