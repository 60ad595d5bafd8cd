"""What a checker answers."""

import functools
import numbers
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec

import numpy as np
import pandas as pd

from lowerlens.base.errors import LowerlensError
from lowerlens.base.units import clipped, listed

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


class _FormError(Exception):
    """Says what an answer has in place of the form that was asked for."""


def _found(value: object) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    return clipped(repr(value), 40) if isinstance(value, str | numbers.Number | None) else f"a {type(value).__name__}"


def as_number(value: Any, *, signed: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        raise _FormError(f"has {_found(value)} where one number belongs")
    if not (-(2**40) if signed else 0) <= value < 2**40:
        raise _FormError(f"has {_found(value)}, which is out of range")
    return float(value)


def as_whole(value: Any) -> int:
    if not as_number(value).is_integer():
        raise _FormError(f"has {value} where a whole number belongs")
    return int(value)


def as_list(value: Any, length: int | None = None) -> list[Any]:
    if isinstance(value, str | bytes | Mapping | pd.DataFrame) or not np.iterable(value):
        raise _FormError(f"has {_found(value)} where a list or a tuple belongs")
    items = list(value)
    if length is not None and len(items) != length:
        raise _FormError(f"has {len(items)} values where {length} belong")
    return items


def as_name(value: Any, names: Collection[str]) -> str:
    if not isinstance(value, str) or value not in names:
        raise _FormError(f"has {_found(value)}, which is none of {listed(names, 8)}")
    return value


def as_dict(value: Any, names: Collection[str]) -> dict[str, Any]:
    """Its keys are among `names`."""
    if not isinstance(value, Mapping | pd.Series):
        raise _FormError(f"is {_found(value)}")
    if len(found := {as_name(key, names): each for key, each in value.items()}) < len(value):
        raise _FormError("has a name more than once")
    return found


def check_kind(value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise _FormError(f"is {_found(value)}")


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
            except _FormError as error:
                return wrong(f"the answer should be {expected}, but it {error}.")

        return checked

    return decorate
