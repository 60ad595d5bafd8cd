"""A frame as text, CSV, JSON or Parquet."""

import csv
import json
import sys
from typing import Any

import pandas as pd

from lowerlens.base.arrays import objects
from lowerlens.base.errors import UsageError
from lowerlens.base.private_paths import shared_texts
from lowerlens.base.units import clipped
from lowerlens.cli.output import holds_command, say, say_document, say_table, write
from lowerlens.wire.cells import guard_cell, plain_rows, plain_value

FORMATS = ("csv", "json", "parquet")
_MOST_LETTERS = 60


def _cell(value: Any) -> str:
    plain = plain_value(value)
    return "" if plain is None else json.dumps(plain, ensure_ascii=False) if isinstance(plain, list) else str(plain)


def _without_private_paths(table: pd.DataFrame) -> pd.DataFrame:
    texts = table.select_dtypes(["str", "category", "object"])
    changed = shared_texts(value for name in texts for value in objects(texts[name]) if isinstance(value, str))

    def shared(value: Any) -> Any:
        return changed.get(value, value) if isinstance(value, str) else value

    private = [str(name) for name in texts if any(shared(value) is not value for value in objects(texts[name]))]
    return table.assign(**{name: table[name].map(shared, na_action="ignore") for name in private})


def encoded(table: pd.DataFrame, form: str, quoting: Any = csv.QUOTE_MINIMAL) -> bytes:
    table = _without_private_paths(table)
    if form == "json":
        return (json.dumps(plain_rows(table)) + "\n").encode()
    if form == "parquet":
        import pyarrow as pa

        try:
            return table.to_parquet(index=False)
        except (pa.ArrowException, OverflowError):
            # A column of mixed values has no Arrow type, so every such column goes as JSON text.
            mixed = [str(name) for name in table if table[name].dtype == object]
            return table.assign(**{name: table[name].map(_cell, na_action="ignore") for name in mixed}).to_parquet(
                index=False
            )
    texts = [str(name) for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    guarded = {
        name: table[name].astype(object).map(lambda value: guard_cell(_cell(value)), na_action="ignore")
        for name in texts
    }
    text = table.assign(**guarded).to_csv(index=False, lineterminator="\r\n", quoting=quoting)
    return text.encode("utf-8", "backslashreplace")


def say_encoded(table: pd.DataFrame, form: str) -> None:
    data = encoded(table, form)
    if form == "json":
        say_document(data.decode(), "json")
    elif sys.stdout and sys.stdout.isatty():
        if form == "parquet":
            raise UsageError("Parquet cannot be printed to a terminal. Name a file with -o.")
        for line in data.decode().split("\r\n"):
            say(line)
    else:
        # Quotes keep a cell from starting a line. Neither format has an escape for anything else.
        if form == "csv" and holds_command(data):
            data = encoded(table, form, csv.QUOTE_NONNUMERIC)
        if holds_command(data):
            raise UsageError(
                f"A cell holds text that a CI runner would obey as a command, and {form} cannot escape it. "
                "Name a file with -o, or print it with --format json."
            )
        write(data)


def say_frame(table: pd.DataFrame, most_rows: int) -> None:
    shown = table.head(most_rows) if most_rows else table
    rows = [
        [
            clipped(f"{value:.6g}" if isinstance(value, float) and abs(value) < 1e5 else _cell(value), _MOST_LETTERS)
            for value in row.values()
        ]
        for row in plain_rows(shown)
    ]
    say_table(list(map(str, table)), rows, [pd.api.types.is_numeric_dtype(table[name]) for name in table])
    if len(shown) < len(table):
        say(f"The first {len(shown):,} of {len(table):,} rows; --rows 0 prints them all.")
