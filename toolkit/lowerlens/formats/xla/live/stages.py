"""From any of JAX's stages to the next, and from there to the bytes that the readers take."""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from typing import Any

import jax

from lowerlens.base.errors import UsageError
from lowerlens.base.format import Live
from lowerlens.base.progress import working
from lowerlens.formats.xla.live.names import add_names, models_of
from lowerlens.formats.xla.live.objects import Built, Call, call_of, framework_of, is_exported, is_traced, unwrapped
from lowerlens.wire.source import MemorySource

_MAIN = re.compile(r"func\.func public @main\((.*)\) ->")
_NAME = re.compile(r'loc\("([A-Za-z_]\w*)')
_DONATED = re.compile(r"tf\.aliasing_output|jax\.buffer_donor = true")


def function_name(module_name: str) -> str:
    """JAX names a module `jit_` and its function, and writes `<lambda>` as `_lambda`."""
    return re.sub(r"^_lambda_?$", "lambda", re.sub(r"^(p?jit|pmap)_(?=.)", "", module_name))


def is_shape(leaf: object) -> bool:
    return isinstance(leaf, jax.ShapeDtypeStruct)


def lowered_file(given: Any) -> Live:
    """The proto has every name and stack frame, which the text has only if it is asked for them."""
    if is_exported(given) and len(given.platforms) > 1:
        # It has a branch for each platform around most products, and only the compiler drops the others.
        return compiled_file(build(given, None))
    lowered = _lower_exported(given, None) if is_exported(given) else _lowered(given)
    module = (lowered := unwrapped(lowered, "lowered")).compiler_ir("hlo")
    source = MemorySource(module.as_serialized_hlo_module_proto(), function_name(module.name()))
    return Live(source, complete=partial(add_names, (), models_of(lowered, None)))


def compiled_file(built: Built) -> Live:
    compiled = unwrapped(built.compiled, "compiled")
    executable = compiled.runtime_executable()
    name = function_name(executable.hlo_modules()[0].name)
    shardings = set(jax.tree.leaves(compiled.input_shardings))
    # A TPU's executable is of a closed format, so only its HLO can be read.
    is_on_tpu = any(device.platform == "tpu" for each in shardings for device in each.device_set)
    content = compiled.as_text().encode() if is_on_tpu else bytes(executable.serialize())
    return Live(MemorySource(content, name), complete=partial(add_names, shardings, models_of(compiled, built.call)))


def build(given: Any, args: tuple[Any, ...] | None) -> Built:
    """Nothing runs, so no argument is donated and no state advances."""
    with working("Compiling"):
        if is_exported(given):
            return Built(_compile_exported(given, args))
        if args is None:
            return Built(_lowered(given).compile())
        return Built(_lower_call(call := call_of(given, args)).compile(), call)


def _lowered(given: Any) -> Any:
    return given.lower() if is_traced(given) else given


def _lower_call(call: Call) -> Any:
    if framework_of(call.function) == "equinox":
        leaves = jax.tree.leaves((call.function.__wrapped__, call.args, call.kwargs))
        if any(map(is_shape, leaves)):
            return _lower_filtered(call)
    return call.function.lower(*call.args, **call.kwargs)


def _lower_filtered(call: Call) -> Any:
    """`filter_jit` takes a shape for a static value. Inside another jit, it sees an array in its place."""
    import equinox

    def is_dynamic(leaf: object) -> bool:
        return is_shape(leaf) or bool(equinox.is_array(leaf))

    function, inner = call.function, call.function.__wrapped__
    donates = [function.donate_rest if at else function.donate_first for at in range(len(call.args))]
    # A model that is jitted itself becomes an argument, or its weights would be constants.
    is_model = any(map(is_dynamic, jax.tree.leaves(inner)))
    (args, kwargs), static = equinox.partition(((inner,) * is_model + call.args, call.kwargs), is_dynamic)

    def outer(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = equinox.combine((args, kwargs), static)
        results = args[0](*args[1:], **kwargs) if is_model else function(*args, **kwargs)
        return equinox.filter(results, equinox.is_array)

    names = ["model", *(f"argument{at}" for at in range(len(call.args)))]
    named = _named(outer, type(inner).__name__, names) if is_model else wraps(inner, updated=())(outer)
    donated = [at for at, flag in enumerate([function.donate_rest] * is_model + donates) if flag]
    return jax.jit(named, donate_argnums=donated).lower(*args, **kwargs)


def _compile_exported(exported: Any, args: tuple[Any, ...] | None) -> Any:
    advice = "Give args= whose shardings name such devices: real ones, or those of a topology."
    if args is None and exported.nr_devices > 1:
        raise UsageError(f"{exported.fun_name} was exported for {exported.nr_devices} devices. {advice}")
    if args is None and jax.export.default_export_platform() not in exported.platforms:
        platforms = " or ".join(exported.platforms)
        raise UsageError(f"{exported.fun_name} was exported for {platforms}, which JAX does not use here. {advice}")
    return _lower_exported(exported, args).compile()


def _lower_exported(exported: Any, args: tuple[Any, ...] | None) -> Any:
    if args is not None:
        return _jit_exported(exported).lower(*args)
    if open_shapes := [each for each in exported.in_avals if any(map(jax.export.is_symbolic_dim, each.shape))]:
        raise UsageError(
            f"{exported.fun_name} was exported for shapes such as {open_shapes[0].str_short()}. Give the sizes to "
            "look at as args=, with arrays or jax.ShapeDtypeStruct."
        )
    both = zip(exported.in_avals, exported.in_shardings_jax(None), strict=True)
    shapes = (jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=sharding) for each, sharding in both)
    shaped, named = exported.in_tree.unflatten(shapes)
    here = jax.export.default_export_platform()
    platform = here if here in exported.platforms else exported.platforms[0]
    return _jit_exported(exported).trace(*shaped, **named).lower(lowering_platforms=(platform,))


def _jit_exported(exported: Any) -> Any:
    """`call` forgets what the arguments were named and which were donated. The module's signature has both."""
    main, kept = _MAIN.search(exported.mlir_module()), exported.module_kept_var_idx
    # A platform's index and tokens come first.
    texts = dict(zip(kept[::-1], (main[1] if main else "").split("%arg")[::-1], strict=False))
    positional, _ = exported.in_tree.unflatten(range(exported.in_tree.num_leaves))
    arguments = [[texts[at] for at in jax.tree.leaves(each) if at in texts] for each in positional]
    donated = [at for at, own in enumerate(arguments) if any(map(_DONATED.search, own))]
    return jax.jit(_named(exported.call, exported.fun_name, _names(arguments)), donate_argnums=donated)


def _names(arguments: Sequence[Sequence[str]]) -> list[str]:
    found = [next((name[1] for name in map(_NAME.search, own) if name), None) for own in arguments]
    return [name if name and found.count(name) == 1 else f"argument{at}" for at, name in enumerate(found)]


def _named(function: Callable[..., Any], name: str, parameters: Iterable[str]) -> Callable[..., Any]:
    def named(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    own = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_ONLY) for each in parameters]
    rest = inspect.Parameter("keywords", inspect.Parameter.VAR_KEYWORD)
    named.__name__, vars(named)["__signature__"] = name, inspect.Signature([*own, rest])
    return named
