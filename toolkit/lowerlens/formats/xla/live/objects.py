"""Which of JAX's stages an object is, told without importing jax.

flax.nnx and Equinox wrap each stage in a dataclass of their own, which holds JAX's in a field named after it.
"""

from dataclasses import dataclass
from functools import partial
from types import MethodType
from typing import Any

_FRAMEWORKS = ("jax", "jaxlib", "flax", "equinox")


@dataclass(frozen=True)
class Call:
    """A jitted or compiled function, with all that it is called with."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Built:
    """What a call compiled to. The call knows more of the arguments than the program does."""

    compiled: Any
    call: Call | None = None


def framework_of(given: object) -> str | None:
    package = type(given).__module__.partition(".")[0]
    return package if package in _FRAMEWORKS else None


def unwrapped(given: Any, stage: str) -> Any:
    """JAX's own object, if this is a framework's wrapper of that stage."""
    return getattr(given, stage, given) if framework_of(given) in ("flax", "equinox") else given


def is_compiled(given: object) -> bool:
    return hasattr(unwrapped(given, "compiled"), "runtime_executable")


def is_lowered(given: object) -> bool:
    return hasattr(unwrapped(given, "lowered"), "compiler_ir")


def is_traced(given: object) -> bool:
    return bool(framework_of(given)) and hasattr(given, "out_info") and hasattr(given, "lower")


def is_exported(given: object) -> bool:
    return framework_of(given) == "jax" and hasattr(given, "mlir_module_serialized")


def is_uncompiled(given: object) -> bool:
    """A program that has its shapes, and that XLA has not seen yet."""
    return is_lowered(given) or is_traced(given) or is_exported(given)


def is_jitted(given: object) -> bool:
    function = call_of(given, ()).function
    return callable(function) and hasattr(function, "lower") and not (is_traced(function) or isinstance(function, type))


def takes_args(given: object) -> bool:
    return is_jitted(given) or is_exported(given)


def is_runnable(given: object) -> bool:
    return takes_args(given) or is_compiled(call_of(given, ()).function)


def call_of(function: Any, args: tuple[Any, ...]) -> Call:
    """A method, and what `functools.partial` or Equinox's `Partial` has bound, are taken apart."""
    kwargs: dict[str, Any] = {}
    while True:
        if isinstance(function, MethodType):
            function, args = function.__func__, (function.__self__, *args)
        elif isinstance(function, partial) or (framework_of(function) and type(function).__name__ == "Partial"):
            function, args, kwargs = function.func, (*function.args, *args), {**function.keywords, **kwargs}
        else:
            return Call(function, args, kwargs)
