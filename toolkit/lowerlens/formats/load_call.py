"""The call of `load` that gives an artifact again, for a view to show as code."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from lowerlens.base.addresses import has_secret
from lowerlens.base.artifact import Artifact, origin_of
from lowerlens.base.bundled_files import bundled_folder


@cache
def _samples() -> Path:
    return bundled_folder("sample_artifacts")


def _python(value: object) -> str | None:
    if isinstance(value, Artifact):
        return origin_of(value)
    if isinstance(value, os.PathLike):
        path = Path(os.fsdecode(value))
        is_sample = path.is_relative_to(_samples())
        return f"ll.sample({path.relative_to(_samples()).as_posix()!r})" if is_sample else repr(str(path))
    if isinstance(value, list | tuple):
        parts = [_python(each) for each in value]
        return None if None in parts else f"[{', '.join(map(str, parts))}]"
    # A string with a line break is a file's whole text.
    is_plain = type(value) in (bool, int, float) or (type(value) is str and "\n" not in value and not has_secret(value))
    return repr(value) if is_plain else None


def load_call(source: object, options: Mapping[str, Any]) -> str | None:
    """None if some of it came from memory, or from an address with a login or a query, which no call may show."""
    given = {"": _python(source)} | {f"{name}=": _python(value) for name, value in options.items()}
    return None if None in given.values() else f"ll.load({', '.join(f'{key}{text}' for key, text in given.items())})"
