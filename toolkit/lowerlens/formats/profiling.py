"""`profile`: from one program, of ExecuTorch or of JAX, to its trace."""

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from lowerlens.base.arguments import PathLike, as_count
from lowerlens.base.errors import UsageError
from lowerlens.base.progress import with_progress
from lowerlens.base.units import listed
from lowerlens.formats.functions import as_args
from lowerlens.formats.xla.live.objects import is_runnable, is_uncompiled

if TYPE_CHECKING:
    from lowerlens.formats.loaded import Profiled


@with_progress("Profiling")
def profile(
    subject: Any,
    inputs: Any = None,
    python: PathLike | None = None,
    command: str | Sequence[PathLike] | None = None,
    *,
    args: Any = None,
    method: str | Sequence[str] | None = None,
    tokens: int | None = None,
    runs: int = 30,
    threads: int = 1,
    timeout_s: float = 600,
    ns_per_tick: float | None = None,
    progress: bool | None = None,
) -> "Profiled":
    """Run a program, and give its trace joined with it.

    An ExecuTorch program runs in a fresh process, which also measures the peak of its RAM. A JAX function runs in this
    one, after a warm-up, with each run marked as a step. Every step starts from the same arguments, and neither
    donation nor a flax.nnx update changes them. For JAX, only the function's arguments, `runs` and `progress` apply.

    Args:
        subject: A .pte or .bpte in any form that `load` takes, such as a live program or a `Rewrite`. Or a function
            of `jax.jit`, `nnx.jit` or `eqx.filter_jit`, its `Compiled`, or an `Exported`.
        inputs: For ExecuTorch, as `record` takes them; by default they are made from the shapes with a fixed seed.
            For JAX, the function's arguments as a tuple.
        python: The Python, or the environment, that has ExecuTorch. By default this one.
        command: Another runner, as `record` takes it.
        args: A JAX function's arguments under the keyword that `load` has for them, in place of `inputs`.
        method: The method to run, or several. By default all that have instructions.
        tokens: The length of a language model's prompt. By default 64, or less if that exceeds what one run takes or
            half of the context.
        runs: How often each method, or the function, runs.
        threads: The size of the runtime's thread pool.
        timeout_s: How long one process may take.
        ns_per_tick: The length of a tick of another runner's clock. It is otherwise taken to be 1.
        progress: Whether a terminal or a notebook shows the progress. By default it does after a second.

    Returns:
        The trace, held in memory until it is saved. An ExecuTorch trace knows the methods, phases and shapes that ran.

    Raises:
        UsageError: An argument is wrong, or the program cannot take the inputs.
        RunnerError: The runtime is missing, a process failed, hung or left no trace of the methods asked for, or JAX's
            profiler is recording already.
        LowerlensError: A file is missing or damaged.
    """
    settings: dict[str, Any] = {"python": python, "command": command, "method": method, "tokens": tokens}
    settings |= {"threads": threads, "timeout_s": timeout_s, "ns_per_tick": ns_per_tick}
    if not is_runnable(subject):
        if args is not None or is_uncompiled(subject) or inspect.isfunction(subject):
            raise UsageError(
                "To profile JAX, give a jitted function or its Compiled, with its arguments: "
                "ll.profile(jax.jit(step), (state, batch))."
            )
        from lowerlens.formats.executorch.runtime.profiling import profile_program

        return cast("Profiled", profile_program(subject, inputs, runs=runs, **settings))
    defaults = inspect.signature(profile).parameters
    if misplaced := [f"{name}=" for name, value in settings.items() if value != defaults[name].default]:
        raise UsageError(f"{listed(misplaced)} is for an ExecuTorch program. A JAX function runs in this process.")
    if (inputs is None) == (args is None):
        raise UsageError("Give the function's arguments once, as a tuple: ll.profile(step, (state, batch)).")
    from lowerlens.formats.xla.live.profiling import profile_function

    return cast(
        "Profiled", profile_function(subject, as_args(inputs if args is None else args), as_count(runs, "runs"))
    )
