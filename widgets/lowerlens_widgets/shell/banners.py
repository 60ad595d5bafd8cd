"""What stands above every tab of a file, in a notebook and on a page."""

from typing import NamedTuple

from lowerlens.base.artifact import Artifact, capabilities_of, named_message
from lowerlens.base.errors import LowerlensError
from lowerlens.base.findings import Finding, Severity, findings_in, with_place
from lowerlens.base.private_paths import without_private_paths
from lowerlens.base.units import counted, printable

_MOST_ERRORS = 3


class Banner(NamedTuple):
    text: str
    severity: Severity


def error_banners(artifact: Artifact) -> list[Banner]:
    """Its error findings, since each puts every view in doubt. A trace's views also rest on its program."""
    program = capabilities_of(artifact).program
    own, theirs = _errors(artifact, is_named=False), _errors(program, is_named=True) if program else []
    errors = own + [text for text in theirs if not any(each in text or text in each for each in own)]
    if len(errors) > _MOST_ERRORS + 1:
        errors[_MOST_ERRORS:] = [f"The findings list {counted(len(errors) - _MOST_ERRORS, 'more error')}."]
    return [Banner(printable(without_private_paths(text)), "error") for text in errors]


def _errors(artifact: Artifact, is_named: bool) -> list[str]:
    try:
        findings = artifact.findings
    except LowerlensError as error:
        return [str(error)]
    errors = findings_in(findings[findings["severity"] == "error"])
    return [named_message(artifact, each) if is_named else _with_place(each) for each in errors]


def _with_place(found: Finding) -> str:
    return found.message if (found.place or "").casefold() in found.message.casefold() else with_place(found)
