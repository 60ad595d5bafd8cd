"""Everything that the commands print. Text from a file can never act as an escape sequence or a CI runner's command.

GitHub's runner takes a line for a command if it starts with `::` after any white space, or has `##[` anywhere
(`ActionCommand.cs` in actions/runner). Azure's agent looks for `##vso[` anywhere (`Command.cs` in
microsoft/azure-pipelines-agent). The command cannot tell whether a runner reads its output through a pipe or from
outside a container, so these are always escaped.
"""

import errno
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal, TextIO

import click

from lowerlens.base.addresses import without_secrets
from lowerlens.base.cards import aligned
from lowerlens.base.errors import FileError
from lowerlens.base.units import printable

_BREAKS = r"\n\r\v\f\x1c-\x1e\x85\u2028\u2029"
_LINE_START = rf"(?<![^{_BREAKS}])(?:[^\S{_BREAKS}]|\ufeff)*+"
# Each match ends in the one character that gets escaped.
_MARKER = re.compile(rf"{_LINE_START}:(?=:)|##[A-Za-z]*\[")
# Compressed bytes hold a bare marker by chance, but not one with a command's name after it.
_COMMAND = re.compile(rf"(?:{_LINE_START}::|##[A-Za-z]*\[)[A-Za-z][A-Za-z.-]{{3,}}(?: |::|\])")
_SPELLINGS = {"text": "\\x{:02x}", "json": "\\u{:04x}", "markdown": "&#{};"}


def without_commands(text: str, form: Literal["text", "json", "markdown"] = "text") -> str:
    """The same text to a reader of that form, with one character of each marker escaped."""
    return _MARKER.sub(lambda found: found[0][:-1] + _SPELLINGS[form].format(ord(found[0][-1])), text)


def holds_command(data: bytes) -> bool:
    return (b"::" in data or b"##" in data) and _COMMAND.search(data.decode("utf-8", "replace")) is not None


def say(text: str, err: bool = False) -> None:
    """One line. A character that the terminal's encoding lacks is spelt out rather than fatal."""
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    write(f"{_harmless(text)}\n".encode(encoding, "backslashreplace").decode(encoding), err)


def complain(error: object) -> None:
    say(f"lowerlens: {error}", err=True)


def complain_in_lines(text: str) -> None:
    for line in text.rstrip("\n").split("\n"):
        say(line, err=True)


def say_table(headings: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[bool] = ()) -> None:
    lines = [[_harmless(cell) for cell in row] for row in (headings, *rows)]
    for line in aligned(lines, [at for at, is_right in enumerate(right) if is_right]):
        say(line)


def say_document(text: str, form: Literal["json", "markdown"]) -> None:
    """In UTF-8, as its file would be."""
    write(without_commands(text, form).encode("utf-8", "backslashreplace"))


def _harmless(text: str) -> str:
    """click repeats a wrong argument in its message, and that may be a signed address."""
    return without_commands(printable(without_secrets(text)))


def write(data: str | bytes, err: bool = False) -> None:
    """Write what is known to be harmless, and flush it.

    A message that cannot be written is lost, and leaves the status as it was. Lost output is an error.
    """
    if sys.stdout is None and not err:
        raise FileError("Standard output is closed.")
    try:
        with closed_pipe_forgiven(err):
            click.echo(data, nl=False, err=err)
    except OSError as error:
        _drop(sys.stderr if err else sys.stdout)
        if not err:
            raise FileError(f"Standard output cannot be written: {error.strerror}.") from error


@contextmanager
def closed_pipe_forgiven(err: bool = False) -> Iterator[None]:
    """A reader such as `head` closes the pipe once it has what it wanted. The command goes on to its own status."""
    try:
        yield
    except OSError as error:
        # Windows says of a closed pipe that an argument is invalid.
        if not isinstance(error, BrokenPipeError) and (sys.platform, error.errno) != ("win32", errno.EINVAL):
            raise
        _drop(sys.stderr if err else sys.stdout)


def settle_streams() -> None:
    """Python would flush at exit what a library failed to write, fail again, and replace our status by its own."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            _drop(stream)


def _drop(stream: TextIO) -> None:
    with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())
