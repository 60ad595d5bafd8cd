"""Modules chosen by patterns of their names."""

from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase

from lowerlens.base.errors import UsageError
from lowerlens.base.units import listed


def matches(pattern: str, module: str) -> bool:
    """As a shell matches names, where `*` also takes dots. A module stands for all that lies in it."""
    is_named = not pattern or f"{module}.".startswith(f"{pattern}.")
    return is_named or fnmatchcase(module, pattern) or fnmatchcase(module, f"{pattern}.*")


def matching(patterns: Iterable[str], modules: Iterable[str], noun: str = "module") -> dict[str, list[str]]:
    """Each pattern's modules. One that has none is an error, since a misspelt name would silently do nothing."""
    names = list(dict.fromkeys(modules))
    found = {pattern: [name for name in names if matches(pattern, name)] for pattern in patterns}
    for pattern in (pattern for pattern, own in found.items() if not own):
        if any(matches(f"*.{pattern}", name) for name in names):
            hint = f"A pattern starts at the model's root, so try '*.{pattern}'."
        else:
            near = get_close_matches(pattern, names, cutoff=0)
            hint = f"The nearest are {listed(map(repr, near))}." if near else "There are none."
        raise UsageError(f"The pattern {pattern!r} matches no {noun}. {hint}")
    return found
