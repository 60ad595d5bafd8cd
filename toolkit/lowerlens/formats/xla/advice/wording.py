"""Phrases that several kinds of advice share."""

from collections.abc import Iterable

from lowerlens.base.units import counted, listed
from lowerlens.formats.xla.hlo.scopes import keys_of


def where(source: str | None, module: str | None = None) -> str:
    """It follows a verb, and is empty if the file tells neither."""
    return (f" in {module}" if module else "") + (f" at {source}" if source else "")


def arguments_text(names: Iterable[str]) -> str:
    """By the function's own parameters, which are what `jax.jit` takes. `params['w']` is a part of `params`."""
    names = list(names)
    parameters = dict.fromkeys((keys_of(name) or [name])[0] for name in names)
    return listed(names) if len(names) <= 2 else f"{listed(parameters, 4)} ({counted(len(names), 'array')})"
