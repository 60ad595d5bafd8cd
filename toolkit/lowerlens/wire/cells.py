"""Text in a CSV cell, which a spreadsheet must not take for a formula."""

import re

_FORMULA = re.compile(r"'*\s*[-=+@\t\r]")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def guard_cell(text: str) -> str:
    """A leading apostrophe is how spreadsheets mark text."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unguard_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and guard_cell(text[1:]) == text else text
