"""Everything that lowerlens raises on purpose. Any other exception is a bug of ours, and is left as it is."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

# The command's status for a bug: EX_SOFTWARE. Python's own is 1, which here means a regression.
CRASHED = 70
# A library may quote a whole line of a file, between the place and the fault. So only the ends of its message are kept.
_QUOTED_END = 150
# A reader sees only bytes, so most of its messages start with a verb, and get the file's name as their subject later.
_STARTS_WITH_VERB = re.compile(
    r"(cannot|describes|does|gives|has|holds|is|keeps|looks|needs|ran|takes|uses|was|would|ends) "
)


def about(file: object, message: str) -> str:
    """Put a file's name before a message: as its subject if it has none, and otherwise with a colon."""
    return f"{file} {message}" if _STARTS_WITH_VERB.match(message) else f"{file}: {message}"


class LowerlensError(Exception):
    """Base of all errors. The message names the file, the place, what was found and what to do."""

    file: str | None = None

    def __str__(self) -> str:
        message = super().__str__()
        return about(self.file, message) if self.file else message


class FileError(LowerlensError):
    """A file is missing or unreadable, is in the way of a save, or has changed since it was loaded."""


class FormatError(LowerlensError):
    """The content is cut off or damaged."""


class ForeignError(FormatError):
    """The content is not in a format that lowerlens reads."""


class LimitError(LowerlensError):
    """The content asks for more than `lowerlens.limits` allows."""


class UsageError(LowerlensError, ValueError):
    """An argument has a wrong value."""


class ArgumentTypeError(UsageError, TypeError):
    """An argument has a wrong type."""


class MismatchError(UsageError):
    """Two files that were given together do not belong together."""


class RewriteError(LowerlensError):
    """A rewrite refuses its input, because the result would lose or misplace something."""


class RunnerError(LowerlensError):
    """A process that should record a trace is missing, failed, hung, or wrote no trace of its program."""


@contextmanager
def about_file(file: str) -> Iterator[None]:
    """Put the file's name on our errors from the layers below, which see only bytes."""
    try:
        yield
    except LowerlensError as error:
        error.file = error.file or file
        raise


@contextmanager
def parser_failures(problem: str, *failures: type[Exception], advice: str = "Copy it again.") -> Iterator[None]:
    """The one place where a parsing library's exceptions become ours.

    The body must hold the library's call and none of our own logic, or our bugs would read as damage to the file.
    """
    try:
        yield
    except LowerlensError:
        raise
    except failures as error:
        if len(said := str(error)) > 2 * _QUOTED_END:
            said = f"{said[:_QUOTED_END]}…{said[-_QUOTED_END:]}"
        raise FormatError(f"{problem} ({said}). {advice}".strip()) from error
