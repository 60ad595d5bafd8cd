"""What a checker answers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec

from lowerlens.errors import LowerlensError

P = ParamSpec("P")


@dataclass(frozen=True, repr=False)
class Feedback:
    is_right: bool
    message: str

    def __bool__(self) -> bool:
        return self.is_right

    def __repr__(self) -> str:
        return f"{'Right' if self.is_right else 'Not yet'}: {self.message}"


def right(message: str) -> Feedback:
    return Feedback(True, message)


def wrong(message: str) -> Feedback:
    return Feedback(False, message)


def checker(
    expected: str,
) -> Callable[[Callable[Concatenate[Any, P], Feedback]], Callable[Concatenate[Any, P], Feedback]]:
    """An answer that is missing, or is not of the `expected` form, gets a sentence rather than a traceback."""

    def decorate(check: Callable[Concatenate[Any, P], Feedback]) -> Callable[Concatenate[Any, P], Feedback]:
        @functools.wraps(check)
        def checked(answer: Any, /, *arguments: P.args, **keywords: P.kwargs) -> Feedback:
            if answer is None:
                return wrong(f"replace None with {expected}.")
            try:
                return check(answer, *arguments, **keywords)
            except LowerlensError as error:
                return wrong(str(error))
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                return wrong(f"the answer should be {expected} ({type(error).__name__}: {error}).")

        return checked

    return decorate
