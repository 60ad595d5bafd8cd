"""What the results of comparisons share: one way from a result to its text, its Markdown and its JSON."""

import json
import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from lowerlens.base.arguments import PathLike
from lowerlens.base.cards import Table
from lowerlens.base.model import Model
from lowerlens.base.private_paths import shared_json, shared_texts
from lowerlens.base.units import counted, printable
from lowerlens.wire.atomic_file import saved_text
from lowerlens.wire.cells import plain_rows, plain_value

# Fewer equal changes than this are listed one by one.
LEAST_MERGED = 3
_MOST_CARD_ROWS = 10


class Report(NamedTuple):
    """What stands under a result's headline, in a terminal and in Markdown."""

    headings: Sequence[str]
    rows: list[list[str]]
    notes: list[str]
    # Whether the candidate is at fault, rather than the evidence.
    has_failed: bool


class ReportedResult(Model):
    """A result that has a table for a terminal and for Markdown, and versioned JSON."""

    # The `format` and the `format_version` of its JSON.
    _format: ClassVar[tuple[str, int]]

    @abstractmethod
    def _report(self) -> Report: ...

    def _main_figures(self) -> Table | None:
        headings, rows, _, _ = self._report()
        # A review's last row is the whole run's.
        shown = rows if len(rows) <= _MOST_CARD_ROWS else [*rows[: _MOST_CARD_ROWS - 1], rows[-1]]
        caption = f"to_markdown() has {counted(len(rows) - len(shown), 'more row')}" if len(shown) < len(rows) else ""
        return Table(headings, shown, caption=caption) if rows else None

    def _card_notes(self) -> list[tuple[str, str]]:
        return [("", note) for note in self._report().notes]

    def _comment_title(self) -> str:
        return self.headline

    def _facts(self) -> dict[str, Any]:
        """What its JSON holds besides the frames and what every result has."""
        return {}

    def to_markdown(self, path: PathLike | None = None, *, overwrite: bool = False) -> str:
        """Write a comment for a pull request.

        Args:
            path: A file to write it to as well.
            overwrite: Replace a file that is there already.

        Returns:
            The Markdown.

        Raises:
            FileError: The file exists, or cannot be written.
        """
        return saved_text(_markdown(self._comment_title(), self._report()), path, overwrite)

    def to_json(self, path: PathLike | None = None, *, overwrite: bool = False) -> str:
        """Write every frame, with a format version. JSON has no infinity, so it is written as "inf" or "-inf".

        Args:
            path: A file to write it to as well.
            overwrite: Replace a file that is there already.

        Returns:
            The JSON.

        Raises:
            FileError: The file exists, or cannot be written.
        """
        form, version = self._format
        document = {"format": form, "format_version": version, "name": self.name, "headline": self.headline}
        document |= {"passed": self.passed} if isinstance(self, ComparisonResult) else {}
        document |= {name: plain_value(fact) for name, fact in self._facts().items()}
        document |= {name: plain_rows(table) for name, table in self.frames.items()}
        return saved_text(shared_json(json.dumps(document, allow_nan=False)) + "\n", path, overwrite)


class ComparisonResult(ReportedResult):
    """The result of comparing two sides, which can gate a merge."""

    @property
    @abstractmethod
    def passed(self) -> bool:
        """Whether to let the candidate merge."""


def report_of(result: ReportedResult) -> Report:
    return result._report()  # noqa: SLF001


def _escaped(text: str) -> str:
    """Text that Markdown will not read as markup, a link, a mention, mathematics or the end of a cell."""
    escaped = re.sub(
        r"[\\`*_\[\]|~$!#]", r"\\\g<0>", printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    )
    return re.sub(r"@|(?<=:)(?=//)|(?<=www)(?=\.)", "\\g<0>&#8203;", escaped)


def _markdown(headline: str, report: Report) -> str:
    headings, table, notes, _ = report
    shared = shared_texts([headline, *notes, *(cell for row in table for cell in row)])
    headline, *notes = (shared.get(text, text) for text in (headline, *notes))
    table = [[shared.get(cell, cell) for cell in row] for row in table]
    head, *body = ([_escaped(cell) for cell in row] for row in (headings, *table))
    rows = [head, ["---"] * len(head), *body] if table else []
    parts = [
        f"**{_escaped(headline)}**",
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        "\n".join(f"- {_escaped(note)}" for note in notes),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
