"""Options that several commands share."""

import glob
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from lowerlens.base.addresses import is_address
from lowerlens.base.errors import FileError
from lowerlens.base.format import Option
from lowerlens.formats.loader import load
from lowerlens.formats.table import OPTIONS
from lowerlens.wire.limits import NAMES, flag_of, limits, parse_limit, variable_of

_LIMIT_HELP = {
    "decompressed_bytes": "The most bytes that decompressing may add to a file.",
    "rows": "The most rows that a file may claim, if that is more than its size in bytes.",
    "depth": "How deeply a file's parts may nest.",
    "line_length": "The most characters in one line of a file.",
    "compression_layers": "How many layers of compression a file may have.",
}
# Readers recurse, with a few calls for each level. Far beyond `_MOST_CALLS`, the C stack would overflow.
_CALLS_PER_LEVEL, _MOST_CALLS = 10, 10_000


def _flag(option: Option) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        f"--{option.name.replace('_', '-')}",
        metavar=option.metavar,
        type=option.parse,
        default=() if option.many else option.default,
        multiple=option.many,
        help=option.help,
    )


overwrite = click.option("--overwrite", is_flag=True, help="Replace an output file that exists.")
ns_per_tick = _flag(OPTIONS["ns_per_tick"])


def companions(command: Callable[..., Any]) -> Callable[..., Any]:
    """The keywords of `load`."""
    for option in reversed(OPTIONS.values()):
        if option.metavar:
            command = _flag(option)(command)
    return click.option("--alone", is_flag=True, help="Do not join the files that lie beside it.")(command)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Those of `companions` that the command line has."""
    return {
        name: value for name, value in options.items() if name == "alone" or value not in ((), OPTIONS[name].default)
    }


def limit_options() -> list[click.Option]:
    return [
        click.Option(
            [flag_of(name)],
            metavar="N",
            envvar=variable_of(name),
            expose_value=False,
            callback=partial(_set_limit, name),
            help=_LIMIT_HELP[name],
        )
        for name in NAMES
    ]


def _set_limit(name: str, context: click.Context, _option: click.Parameter, text: str | None) -> None:
    if text is not None:
        context.find_root().call_on_close(partial(setattr, limits, name, getattr(limits, name)))
        setattr(limits, name, parse_limit(text, flag_of(name)))
        sys.setrecursionlimit(max(sys.getrecursionlimit(), min(_CALLS_PER_LEVEL * limits.depth, _MOST_CALLS)))


def expanded(words: Sequence[str]) -> tuple[str, ...]:
    """For a list of files. The shells of Windows leave a glob to the program."""
    if sys.platform != "win32":
        return tuple(words)
    matches = (
        [] if is_address(word) or os.path.lexists(word) else sorted(glob.glob(os.path.expanduser(word)))  # noqa: PTH111, PTH207
        for word in words
    )
    return tuple(each for word, found in zip(words, matches, strict=True) for each in found or [word])


def source_of(path: str) -> Any:
    """A dash is standard input, and an address stays the string that it is."""
    if path == "-" and sys.stdin is None:
        raise FileError("Standard input is closed.")
    return sys.stdin.buffer if path == "-" else path if is_address(path) else Path(path)


def open_file(path: str, **options: Any) -> Any:
    return load(source_of(path), **given(options))
