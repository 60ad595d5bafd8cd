"""Record a jitted function in this process, and leave its arguments as they were."""

import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from lowerlens.base.errors import RunnerError, UsageError
from lowerlens.base.progress import counting
from lowerlens.formats.loader import as_artifact
from lowerlens.formats.xla.hlo.program import Hlo
from lowerlens.formats.xla.live.objects import Built, Call, call_of, framework_of, is_compiled, is_exported, unwrapped
from lowerlens.formats.xla.live.stages import build, is_shape
from lowerlens.formats.xla.profile.profiled import ProfiledTrace
from lowerlens.formats.xla.thunks.executable import Executable
from lowerlens.wire.source import MemorySource

# The first calls load kernels and grow the allocator's pools.
_WARM_UPS = 2


class _Intercepted(Exception):
    """Carries a wrapper's arguments out, before it can write any result back into them."""


def profile_function(subject: Any, args: tuple[Any, ...], runs: int) -> ProfiledTrace:
    built = _prepare(subject, args)
    program = as_artifact(built, "subject")
    assert isinstance(program, Executable | Hlo)
    source = MemorySource(_record(built, program.name, runs), f"<profile of {program.name.strip('<>')}>")
    # HLO that came as text has no memory plan, and the profile's own has.
    return ProfiledTrace(source, program if isinstance(program, Executable) else None)


def _prepare(subject: Any, args: tuple[Any, ...]) -> Built:
    call = call_of(subject, args)
    if any(map(is_shape, jax.tree.leaves((call.args, call.kwargs)))):
        raise UsageError("A profile runs the function, so args must hold arrays. With shapes alone, use ll.load.")
    if is_compiled(call.function):
        return Built(call.function, call)
    built = build(subject, args)
    return Built(built.compiled, Call(built.compiled, args, {})) if is_exported(subject) else built


def _record(built: Built, name: str, runs: int) -> bytes:
    """Every step starts from the same arguments."""
    call = _plain_call(built)
    leaves, tree = jax.tree.flatten((call.args, call.kwargs))
    # A reference is written in place, and copying one is a program that must not run amid the steps.
    leaves = [jax.new_ref(each[...]) if isinstance(each, jax.Ref) else each for each in leaves]
    has_references = any(isinstance(each, jax.Ref) for each in leaves)
    donated = _donated(leaves, jax.tree.leaves(unwrapped(built.compiled, "compiled").args_info))

    def step(annotation: Callable[[], Any]) -> None:
        own = [_copy(each) if at in donated else each for at, each in enumerate(leaves)]
        args, kwargs = tree.unflatten(jax.block_until_ready(own))
        with annotation():
            results = call.function(*args, **kwargs)
            # What is written to a reference is not among the results, and a reference cannot be waited for.
            jax.block_until_ready([results, jax.live_arrays() if has_references else ()])

    options = jax.profiler.ProfileOptions()
    # Python's tracer slows the host, and its events can be most of the file.
    options.python_tracer_level = 0
    with counting(_WARM_UPS + runs, "steps") as count, tempfile.TemporaryDirectory(prefix="lowerlens-") as folder:
        for _ in range(_WARM_UPS):
            step(lambda: jax.profiler.TraceAnnotation("warm-up"))
            count.done += 1
        try:
            jax.profiler.start_trace(folder, profiler_options=options)
        except RuntimeError as error:
            raise RunnerError(f"JAX's profiler cannot start: {error}") from error
        try:
            for number in range(runs):
                step(lambda: jax.profiler.StepTraceAnnotation(name, step_num=number))  # noqa: B023
                count.done += 1
        finally:
            jax.profiler.stop_trace()
        [file] = Path(folder).rglob("*.xplane.pb")
        return file.read_bytes()


def _plain_call(built: Built) -> Call:
    """The call that reaches JAX itself. flax.nnx writes each result into the user's model, and so is left out."""
    assert built.call
    compiled, call = unwrapped(built.compiled, "compiled"), built.call
    if compiled is built.compiled:
        return call

    def intercept(*args: Any, **kwargs: Any) -> None:
        raise _Intercepted(args, kwargs)

    try:
        dataclasses.replace(built.compiled, compiled=intercept)(*call.args, **call.kwargs)
    except _Intercepted as intercepted:
        args, kwargs = intercepted.args
    # A compiled function takes no static arguments, and flax.nnx leaves them in.
    has_static = framework_of(built.compiled) == "flax" and jax.tree.structure((args, kwargs)) != compiled.in_tree
    return Call(built.compiled.jit_wrapped.jitted_fn if has_static else compiled, args, kwargs)


def _donated(leaves: Sequence[Any], infos: Sequence[Any]) -> set[int]:
    """`infos` lacks the static arguments. An array is never one, so those with axes pair up in order."""
    arrays = [at for at, each in enumerate(leaves) if isinstance(each, jax.Array | np.ndarray | jax.Ref)]
    with_axes, flags = [at for at in arrays if leaves[at].shape], [each.donated for each in infos if each.shape]
    kept = {at for at, flag in zip(with_axes, flags, strict=False) if not flag} if len(flags) == len(with_axes) else ()
    return {at for at in arrays if at not in kept and not isinstance(leaves[at], jax.Ref)}


def _copy(array: Any) -> Any:
    """`array.copy()` would be a program in the profile. This is a transfer, and keeps the sharding and the layout."""
    return array.copy() if isinstance(array, np.ndarray) else jax.device_put(array, may_alias=False)
