"""MiniMalloc's CSV of a static allocation problem, in which a buffer is live over [lower, upper)."""

import csv
import io
import re
from typing import Any

import pandas as pd

from lowerlens.base.errors import FormatError
from lowerlens.base.frames import rows_of
from lowerlens.base.units import clipped, listed
from lowerlens.models.memory.buffers import Buffer
from lowerlens.wire.cells import guard_cell, unguard_cell

_REQUIRED = ("id", "lower", "upper", "size")
_LARGEST = 2**48


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's line, the separator and the column names. A title or a `sep=` line may come first."""
    for number, line in enumerate(lines[:50]):
        for separator in ",;\t|":
            names = [name.strip().strip('"').strip().lower() for name in line.split(separator)]
            if set(_REQUIRED) <= set(names):
                return number, separator, names
    raise FormatError(f"has no header line with the columns {listed(_REQUIRED)}, which MiniMalloc's CSV needs.")


def _integer(row: dict[str, str], column: str, line: int) -> int | None:
    text = row.get(column, "")
    if not text and column not in _REQUIRED:
        return None
    # A spreadsheet may add `.0`, but `1.024` or `1,024` could be a fraction or a thousand.
    found = re.fullmatch(r"\+?([0-9]{1,15})(?:[.,]0{1,2})?", text)
    if found is None or int(found[1]) > _LARGEST:
        raise FormatError(
            f"line {line} has {clipped(text, 30)!r} under `{column}`. Write a plain whole number of 0 or more."
        )
    return int(found[1])


def read_problem(text: str) -> list[dict[str, Any]]:
    lines = text.split("\n")
    start, separator, names = _find_header(lines)
    if repeated := [name for name in dict.fromkeys(names) if name and names.count(name) > 1]:
        raise FormatError(f"line {start + 1} names the column `{repeated[0]}` twice.")
    reader = csv.reader(
        io.StringIO("\n".join(lines[start + 1 :])), delimiter=separator, skipinitialspace=True, strict=True
    )
    buffers: dict[str, dict[str, Any]] = {}
    try:
        for cells in reader:
            line, cells = start + 1 + reader.line_num, [cell.strip() for cell in cells]
            if not any(cells):
                continue
            if any(cells[len(names) :]):
                raise FormatError(
                    f"line {line} has {len(cells)} cells under {len(names)} columns. "
                    f"Is a number written with a {separator!r}?"
                )
            row = dict(zip(names, cells, strict=False))
            lower, upper, size = (_integer(row, column, line) or 0 for column in _REQUIRED[1:])
            offset, alignment, name = (
                _integer(row, "offset", line),
                _integer(row, "alignment", line),
                unguard_cell(row.get("id", "")),
            )
            if upper <= lower or not name or name in buffers:
                problem = (
                    "an `upper` that is not above its `lower`"
                    if upper <= lower
                    else f"the empty or repeated id {name!r}"
                )
                raise FormatError(f"line {line} has {problem}.")
            buffers[name] = {
                "arena": "memory",
                "name": name,
                "first_step": lower,
                "last_step": upper - 1,
                "size_bytes": size,
            }
            buffers[name] |= {
                "offset_bytes": offset,
                "alignment_bytes": alignment or 1,
                "pinned": False,
                "role": "temporary",
            }
    except csv.Error as error:
        raise FormatError(f"line {start + 1 + reader.line_num} is not valid CSV: {error}.") from error
    if not buffers:
        raise FormatError("has a header and no buffers.")
    *others, last = rows = list(buffers.values())
    is_sum = len(others) > 1 and last["size_bytes"] == sum(each["size_bytes"] for each in others)
    if is_sum and re.match(r"(grand )?total|sum", last["name"], re.IGNORECASE):
        raise FormatError(f"ends with a row {last['name']!r} that adds up the others. Delete that row, or rename it.")
    return rows


def write_problem(buffers: pd.DataFrame) -> str:
    optional = {"alignment": "alignment_bytes"} if (buffers["alignment_bytes"] > 1).any() else {}
    optional |= {"offset": "offset_bytes"} if buffers["offset_bytes"].notna().any() else {}
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*_REQUIRED, *optional])
    for each in rows_of(buffers, Buffer):
        extras = (getattr(each, column) for column in optional.values())
        writer.writerow([guard_cell(each.name), each.first_step, each.last_step + 1, each.size_bytes, *extras])
    return text.getvalue()
