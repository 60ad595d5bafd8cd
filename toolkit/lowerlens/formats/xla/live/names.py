"""The names that a live object has and its file lacks: those of a model's arrays, and of a mesh's axes."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import jax

from lowerlens.base.artifact import Artifact
from lowerlens.base.errors import UsageError
from lowerlens.formats.xla.given_model import name_programs
from lowerlens.formats.xla.hlo.program import Hlo
from lowerlens.formats.xla.live.objects import Call, framework_of
from lowerlens.formats.xla.profile.programs import hlo_of
from lowerlens.formats.xla.thunks.executable import Executable


def models_of(stage: Any, call: Call | None) -> tuple[Any, ...]:
    """What `model=` would be given, for a function that passes arrays by position. `stage` is JAX's own."""
    if call and framework_of(call.function) == "equinox":
        # The function can be a model itself.
        return (*call.args, *call.kwargs.values(), getattr(call.function, "__wrapped__", None))
    if (nnx := sys.modules.get("flax.nnx")) is None:
        return ()
    # flax.nnx keeps each module's graph beside its arrays, so the stage alone gives the module again.
    models = []
    for each in jax.tree.leaves(stage.args_info, is_leaf=lambda each: isinstance(each, nnx.NodeStates)):
        # One that shares a layer with an earlier argument cannot be made by itself.
        with suppress(KeyError):
            models += [nnx.merge(each.graphdef, *each.states)] if isinstance(each, nnx.NodeStates) else []
    return tuple(models)


def add_names(shardings: Iterable[Any], models: tuple[Any, ...], program: Artifact) -> None:
    assert isinstance(program, Executable | Hlo)
    meshes = {tuple(each.mesh.shape.items()) for each in shardings if isinstance(each, jax.NamedSharding)} - {()}
    if len(meshes) == 1:
        (module := hlo_of(program)).given_mesh = tuple((str(name), size) for name, size in meshes.pop())
        # The user's own `model=` has been matched with the shards already.
        vars(module).pop("placement", None)
    # Nobody asked for these names, so arguments that hold no model, or one that the program does not use, are no error.
    with suppress(UsageError):
        name_programs(program, models)
