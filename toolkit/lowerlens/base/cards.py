"""What a cell's last line shows: a short card, as text and as HTML, and any frame in a form that people can read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any, NamedTuple

import pandas as pd

from lowerlens.base.arguments import as_integer, check_type
from lowerlens.base.columns import unit_of
from lowerlens.base.errors import UsageError
from lowerlens.base.findings import Finding, with_place
from lowerlens.base.private_paths import shared_texts
from lowerlens.base.progress import working
from lowerlens.base.units import counted, format_bytes, format_db, format_flops, format_ns, printable

MOST_ROWS = 6
_MOST_FINDINGS = 6
_FORMATS = {"ns": format_ns, "bytes": format_bytes, "dB": format_db, "FLOP": format_flops}
_COLOURS = {"error": "#cc3311", "warning": "#b8860b"}
# Longer cells wrap, and shorter ones, such as a number with its unit, never do.
_WRAPS_FROM = 24


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    # The positions of the columns that hold numbers.
    numbers: Sequence[int] = ()
    # What it leaves out.
    caption: str = ""


@dataclass(frozen=True, repr=False)
class Card:
    name: str = ""
    kind: str = ""
    headline: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)
    table: Table | None = None
    # Each is a label, such as a severity, and a sentence.
    notes: Sequence[tuple[str, str]] = ()

    def __repr__(self) -> str:
        return "\n".join(_lines(_shareable(self)))

    def _repr_html_(self) -> str:
        # The two classes keep MathJax away from a name with dollar signs in it.
        edge = "border-left:3px solid #4e8fd0;padding:2px 12px;" if self.name or self.kind else ""
        style = f"{edge}overflow-x:auto;overflow-wrap:anywhere;display:grid;gap:6px;justify-items:start"
        return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(_blocks(_shareable(self)))}</div>'


class HasCard:
    def _card(self) -> Card:
        raise NotImplementedError

    @working("Working out the card")
    def __repr__(self) -> str:
        return repr(self._card())

    @working("Working out the card")
    def _repr_html_(self) -> str:
        return self._card()._repr_html_()


def readable(frame: "pd.DataFrame | pd.Series[Any]", rows: int | None = 60) -> Card:
    """Show a frame with its text in full, and with times, sizes and FLOPs in readable units. It is not changed.

    Args:
        frame: Any frame or series. The end of a column's name, such as `_ns` or `_bytes`, gives its unit.
        rows: How many rows to show. None shows all.

    Returns:
        A table to end a cell with, or to print.

    Raises:
        UsageError: `frame` is not a frame or series, or `rows` is negative.
    """
    check_type(frame, "frame", pd.DataFrame | pd.Series, "a frame or a series")
    if rows is not None and as_integer(rows, "rows") < 0:
        raise UsageError(f"rows must be 0 or more, not {rows}.")
    table = frame.to_frame(frame.name or "") if isinstance(frame, pd.Series) else frame
    labels = [name or "" for name in table.index.names]
    return Card(table=table_of(table.reset_index(names=labels, allow_duplicates=True), rows))


def table_of(table: pd.DataFrame, most: int | None = MOST_ROWS, noun: str = "row") -> Table:
    shown = table.iloc[:most]
    names = [each if isinstance(each, tuple) else (each,) for each in table.columns]
    columns = [[_cell(value, name) for value in shown.iloc[:, at].tolist()] for at, name in enumerate(names)]
    caption = f"The first {len(shown):,} of {counted(len(table), noun)}" if len(shown) < len(table) else ""
    return Table(
        [" ".join(map(str, name)).strip() for name in names],
        list(zip(*columns, strict=True)),
        [at for at, dtype in enumerate(table.dtypes) if dtype.kind in "iuf"],
        caption if len(table) else f"No {noun}s",
    )


def _cell(value: Any, name: tuple[Any, ...]) -> str:
    """`name` has several parts after an aggregation, such as `("time_ns", "median")`."""
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(str, value))}]"
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    column = str(name[0])
    # An offset is an address, so it is useful only if it is exact.
    has_unit = not column.startswith("offset") and name[-1] not in ("count", "size", "nunique", "var")
    if has_unit and (text := _FORMATS.get(unit_of(column) or "")):
        return text(value)
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.3g}"


def finding_notes(findings: Sequence[Finding]) -> list[tuple[str, str]]:
    """The worst few, whole. One of each code comes before a second of any, so that no kind hides the others."""
    seen: dict[str, int] = {}
    repeats = [seen.setdefault(each.code, at) != at for at, each in enumerate(findings)]
    shown = sorted(sorted(range(len(findings)), key=repeats.__getitem__)[:_MOST_FINDINGS])
    notes = [(str(findings[at].severity), with_place(findings[at])) for at in shown]
    if more := len(findings) - len(shown):
        notes.append(("", f"The frame `findings` has {more:,} more."))
    return notes


def _shareable(card: Card) -> Card:
    """A saved notebook holds the card, so it has no private path."""
    table = card.table or Table((), ())
    groups = [(card.name, card.headline), table.headings, *card.facts.items(), *table.rows, *card.notes]
    shared = shared_texts(text for group in groups for text in group)
    (name, headline), headings, *rest = ([printable(shared.get(text, text)) for text in group] for group in groups)
    rows_start, notes_start = len(card.facts), len(card.facts) + len(table.rows)
    return replace(
        card,
        name=name,
        headline=headline,
        facts={label: text for label, text in rest[:rows_start]},  # noqa: C416
        table=card.table and table._replace(headings=headings, rows=rest[rows_start:notes_start]),
        notes=[(label, text) for label, text in rest[notes_start:]],
    )


def aligned(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> Iterator[str]:
    """Lines in columns. `right` has the positions of those that are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.rjust(widths[at]) if at in right else cell.ljust(widths[at]) for at, cell in enumerate(row))
        yield "  ".join(cells).rstrip()


def _lines(card: Card) -> Iterator[str]:
    indent = ""
    if title := ": ".join(filter(None, [card.name, card.kind])):
        indent = "  "
        yield title
    lines = [card.headline] if card.headline else []
    lines += aligned(list(card.facts.items()))
    if table := card.table:
        lines += aligned([table.headings, *table.rows], table.numbers)
        lines += [table.caption] if table.caption else []
    lines += (f"{label}: {text}" if label else text for label, text in card.notes)
    yield from (indent + line for line in lines)


def _blocks(card: Card) -> Iterator[str]:
    if card.name or card.kind:
        title = filter(None, [card.name and f"<b>{escape(card.name)}</b>", escape(card.kind)])
        yield f"<div>{' &middot; '.join(title)}</div>"
    if card.headline:
        yield f'<div style="font-weight:600">{escape(card.headline)}</div>'
    if card.facts:
        yield _labelled(list(card.facts.items()))
    if table := card.table:
        head, *body = (
            "".join(_html_cell("td" if number else "th", text, at in table.numbers) for at, text in enumerate(row))
            for number, row in enumerate([table.headings, *table.rows])
        )
        rows = "".join(f"<tr>{row}</tr>" for row in body)
        yield f'<table style="margin:0;table-layout:auto"><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>'
        if table.caption:
            yield f'<div style="opacity:.65">{escape(table.caption)}</div>'
    if card.notes:
        yield _labelled(card.notes)


def _html_cell(tag: str, text: str, is_number: bool) -> str:
    wrapping = "white-space:nowrap" if len(text) < _WRAPS_FROM else f"min-width:{min(len(text) // 2, 48)}ch"
    style = f"text-align:{'right' if is_number else 'left'};vertical-align:top;padding:2px 8px;{wrapping}"
    return f'<{tag} style="{style}">{escape(text)}</{tag}>'


def _labelled(pairs: Sequence[tuple[str, str]]) -> str:
    def style(label: str) -> str:
        return f"color:{_COLOURS[label]};font-weight:600" if label in _COLOURS else "opacity:.65"

    cells = "".join(
        f'<span style="{style(label)}">{escape(label)}</span><span>{escape(text)}</span>' for label, text in pairs
    )
    gap = 16 if any(label for label, _ in pairs) else 0
    return f'<div style="display:grid;grid-template-columns:max-content 1fr;gap:2px {gap}px">{cells}</div>'
