"""Everything that lowerlens raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class LowerlensError(Exception):
    """Base of all errors. The message names the file, the place, what was found and what to do."""

    file: str | None = None

    def __str__(self) -> str:
        message = super().__str__()
        return f"{self.file}: {message}" if self.file else message


class FileError(LowerlensError):
    """A file is missing, unreadable, in the way of a save, or changed since it was loaded."""


class FormatError(LowerlensError):
    """The content is foreign, cut off or damaged."""


class UnforeseenError(FormatError):
    """Content that tripped a reader before any of its own checks did."""


class LimitError(LowerlensError):
    """The content asks for more than `lowerlens.limits` allows."""


class UsageError(LowerlensError, ValueError):
    """An argument is wrong, or two files that were given together do not belong together."""


class RewriteError(LowerlensError):
    """A core refuses its input, because the result would lose or misplace something."""


@contextmanager
def reading(file: str) -> Iterator[None]:
    """Put the file's name on errors from the layers below, which see only bytes."""
    try:
        try:
            yield
        except LowerlensError:
            raise
        except (ArithmeticError, LookupError, RecursionError, ValueError) as cause:
            raise UnforeseenError(
                f"could not be read ({type(cause).__name__}: {cause}). The file is probably damaged; "
                "if its producer accepts it, this is a bug in lowerlens."
            ) from cause
    except LowerlensError as error:
        error.file = error.file or file
        raise
