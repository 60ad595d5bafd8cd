"""Checks for the arguments of public calls, so that a caller's mistake is named as one."""

import math
import os
from collections.abc import Iterable, Mapping, Set
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

from lowerlens.base.addresses import is_address, shown_name, was_address
from lowerlens.base.errors import ArgumentTypeError, UsageError

PathLike: TypeAlias = str | os.PathLike[str]


def check_type(value: object, name: str, wanted: type | UnionType, described: str) -> None:
    if not isinstance(value, wanted):
        raise ArgumentTypeError(f"{name} must be {described}, not {type(value).__name__}.")


def as_integer(value: int, name: str) -> int:
    """NumPy's integers count, since that is what a frame hands out."""
    check_type(value, name, Integral, "an integer")
    return int(value)


def as_count(value: int, name: str) -> int:
    if isinstance(value, bool) or not 0 < as_integer(value, name) < 2**31:
        raise UsageError(f"{name} must be a positive count, not {value!r}.")
    return int(value)


def _is_list(value: object) -> bool:
    """Arrays and the columns of frames count."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set)


def as_counts(value: Any, name: str) -> int | list[int]:
    return [as_count(each, f"each of {name}") for each in value] if _is_list(value) else as_count(value, name)


def as_names(value: Any, name: str) -> list[str]:
    """One name, or a list of them."""
    names = list(value) if _is_list(value) else [value]
    for each in names:
        check_type(each, name, str, "a name or a list of names")
    return names


def check_number(value: float, name: str) -> None:
    check_type(value, name, Real, "a number")
    if isinstance(value, bool) or not math.isfinite(value):
        raise UsageError(f"{name} must be a finite number, not {value!r}.")


def check_positive(value: float, name: str) -> None:
    check_type(value, name, Real, "a number")
    if isinstance(value, bool) or not 0 < value < math.inf:
        raise UsageError(f"{name} must be a positive number, not {value!r}.")


def as_array(value: Any, name: str) -> NDArray[Any]:
    """Of an array or a torch tensor. NumPy has no types of its own for torch's narrow floats."""
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        value = (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()
    if not hasattr(value, "__array__") or np.asarray(value).dtype.kind in "OSU":
        raise ArgumentTypeError(f"{name} must be an array of numbers or a tensor, not {type(value).__name__}.")
    return np.asarray(value)


def is_local_path(given: object) -> TypeGuard[PathLike]:
    """A string with a line break is a file's text, and one such as `https://…` is an address."""
    return isinstance(given, os.PathLike) or (isinstance(given, str) and "\n" not in given and not is_address(given))


def as_path(value: PathLike, name: str = "path") -> Path:
    check_type(value, name, str | os.PathLike, "a path")
    if "\0" in str(value):
        raise UsageError(f"{name} must be a path, and a path cannot hold a null character.")
    if was_address(text := os.fsdecode(value)):
        advice = (
            "" if isinstance(value, str) else " Where an address is allowed, give it as a string rather than a Path."
        )
        raise UsageError(f"{name} must be a path on this machine, and {shown_name(text)} is an address.{advice}")
    return Path(os.path.expanduser(value))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
