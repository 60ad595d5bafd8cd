"""Live programs that have yet to be compiled, such as a jitted function with its `args=`."""

from collections.abc import Iterable
from typing import Any

from lowerlens.base.errors import ArgumentTypeError, UsageError
from lowerlens.formats.table import FORMATS

_COMPILERS = [each.compiler for each in FORMATS if each.compiler]


def takes_args(given: object) -> bool:
    return any(each.takes_args(given) for each in _COMPILERS)


def as_args(args: Any) -> tuple[Any, ...]:
    """A named tuple or a dict is more likely one argument than all, so neither is taken apart."""
    if type(args) in (tuple, list):
        return tuple(args)
    if hasattr(args, "shape") and hasattr(args, "dtype"):
        return (args,)
    raise ArgumentTypeError(
        f"args must be a tuple of the function's arguments, not {type(args).__name__}. Write a single one as (x,), "
        "and bind keywords with functools.partial."
    )


def args_among(subjects: Iterable[object], args: Any, inputs: Any) -> tuple[Any, Any]:
    """`args` and `inputs`. Where a call has both, `inputs` stands for `args` if a subject takes them."""
    return (inputs, None) if args is None and any(map(takes_args, subjects)) else (args, inputs)


def with_args(subjects: Iterable[Any], args: Any) -> list[Any]:
    """Those that take `args` are compiled for them. One must, if there are any."""
    subjects = list(subjects)
    if args is None:
        return subjects
    if not any(map(takes_args, subjects)):
        is_plain = any(callable(each) and not hasattr(each, "as_text") for each in subjects)
        advice = " Wrap a plain function in jax.jit first." * is_plain
        raise UsageError(f"args= is for a jitted function or a jax.export.Exported, and none is given.{advice}")
    return [_compiled(each, as_args(args)) if takes_args(each) else each for each in subjects]


def compiled(given: Any) -> Any:
    """For whatever needs a memory plan, which a program has only once it is compiled. Anything else stays as it is."""
    return _compiled(given, None)


def _compiled(given: Any, args: tuple[Any, ...] | None) -> Any:
    return next((built for each in _COMPILERS if (built := each.compile(given, args)) is not None), given)
