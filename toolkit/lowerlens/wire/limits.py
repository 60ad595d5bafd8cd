"""Caps that keep a damaged or hostile file from exhausting the machine."""

import os
import re
import sys
from dataclasses import dataclass, fields
from numbers import Real

from lowerlens.base.arguments import check_type
from lowerlens.base.errors import LimitError, UsageError


@dataclass(slots=True)
class Limits:
    """Caps on what a file may ask for. Assign to a field of `lowerlens.limits` to raise or lower that cap.

    A file that exceeds one raises `LimitError`. Each cap starts from its environment variable, such as
    `LOWERLENS_LIMIT_ROWS`, and an assignment sets that too, so that child processes have the same caps.

    Attributes:
        decompressed_bytes: The bytes that unpacking may add to a file.
        rows: The rows that a file may claim beyond what its size accounts for.
        depth: How deeply its parts may nest.
        line_length: The characters in one line of text.
        compression_layers: How many layers of compression it may have.
    """

    # What unpacking may add to a file. Weights hardly compress, so a large packed program stays far below this.
    decompressed_bytes: int = 400_000_000
    # FlatBuffer tables can be shared, so a small file can claim billions of rows. A file may always
    # have as many rows as it has bytes, which no file without such sharing exceeds.
    rows: int = 2**20
    depth: int = 100
    line_length: int = 2**22
    compression_layers: int = 3

    def __setattr__(self, name: str, value: int) -> None:
        check_type(value, f"limits.{name}", Real, "a number")
        if not value >= 0:
            raise UsageError(f"limits.{name} must be zero or more, not {value!r}.")
        is_change = hasattr(self, name)
        object.__setattr__(self, name, value)
        if is_change:
            os.environ[variable_of(name)] = str(int(min(value, sys.maxsize)))


NAMES = tuple(field.name for field in fields(Limits))


def variable_of(name: str) -> str:
    return f"LOWERLENS_LIMIT_{name.upper()}"


def flag_of(name: str) -> str:
    return f"--limit-{name.replace('_', '-')}"


def parse_limit(text: str, where: str) -> int:
    found = re.fullmatch(r"([0-9]{1,30}(?:_[0-9]{3}){0,9})(?:[eE]([0-9]{1,2}))?", text.strip())
    if found is None:
        raise UsageError(f"{where} must be a whole number, such as 2000000000 or 2e9, not {text!r}.")
    return int(found[1] + "0" * int(found[2] or 0))


def _from_environment() -> Limits:
    texts = {name: os.environ.get(variable_of(name)) for name in NAMES}
    return Limits(**{name: parse_limit(text, variable_of(name)) for name, text in texts.items() if text})


limits = _from_environment()


def check_limit(name: str, found: int, what: str) -> None:
    allowed = getattr(limits, name)
    if found > allowed:
        raise LimitError(
            f"{what} reaches {found:,}, over the limit of {allowed:,}. If the file is sound, raise the limit with "
            f"{flag_of(name)}, the environment variable {variable_of(name)} or lowerlens.limits.{name}."
        )
