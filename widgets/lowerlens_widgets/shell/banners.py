"""What stands above every tab of a file, in a notebook and on a page."""

from typing import NamedTuple

from lowerlens.base.artifact import Artifact, capabilities_of, findings_of, named_message
from lowerlens.base.errors import LowerlensError
from lowerlens.base.finding_codes import Severity
from lowerlens.base.findings import Finding
from lowerlens.base.private_paths import without_private_paths
from lowerlens.base.units import counted, printable

_MOST_ERRORS = 3


class Banner(NamedTuple):
    text: str
    severity: Severity
    # Its row of the file's findings, if it is about operations, which a click then selects.
    finding: int | None = None


def error_banners(artifact: Artifact) -> list[Banner]:
    """Its error findings, since each puts every view in doubt. A trace's views also rest on its program."""
    program = capabilities_of(artifact).program
    own, theirs = _errors(artifact, is_own=True), _errors(program, is_own=False) if program else []
    errors = own + [each for each in theirs if not any(text in each.text or each.text in text for text, _, _ in own)]
    if len(errors) > _MOST_ERRORS + 1:
        more = counted(len(errors) - _MOST_ERRORS, "more error")
        errors[_MOST_ERRORS:] = [Banner(f"The findings list {more}.", "error")]
    return [each._replace(text=printable(without_private_paths(each.text))) for each in errors]


def _errors(artifact: Artifact, is_own: bool) -> list[Banner]:
    try:
        errors = [(row, each) for row, each in enumerate(findings_of(artifact)) if each.severity == "error"]
    except LowerlensError as error:
        return [Banner(str(error), "error")]
    if not is_own:
        return [Banner(named_message(artifact, each), "error") for _, each in errors]
    return [Banner(_with_place(each), "error", row if each.about else None) for row, each in errors]


def _with_place(found: Finding) -> str:
    """The place comes last, so that a banner begins with what is wrong."""
    is_said = (found.place or "").casefold() in found.message.casefold()
    return found.message if is_said else f"{found.message} ({found.place})"
