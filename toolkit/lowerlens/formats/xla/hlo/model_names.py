"""`model=`: the names of the arrays that `nnx.jit` and `eqx.filter_jit` pass by position."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lowerlens.base.errors import ArgumentTypeError, MismatchError
from lowerlens.formats.xla.hlo.index import Indexed
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.formats.xla.hlo.naming import Naming
from lowerlens.formats.xla.hlo.roles import WEIGHTS
from lowerlens.formats.xla.hlo.schema import shape_of
from lowerlens.formats.xla.hlo.scopes import is_by_position, keys_of


class Leaf(NamedTuple):
    # As JAX writes them after an argument's name: `.blocks[0].up.weight`.
    keys: str
    # None for what is no array, such as an activation function, which has a position all the same.
    dims: tuple[int, ...] | None
    # A random key has one more axis in the program than in Python.
    is_key: bool = False


Tree = tuple[Leaf, ...]
# By position, the arguments that came in one list.
_Listed = dict[int, Indexed]


def trees_of(model: object) -> list[Tree]:
    """A tuple stands for several models. It can be all of a call's arguments, whose lone arrays need no names."""
    trees = [_tree(each) for each in (model if type(model) is tuple else [model])] if "jax" in sys.modules else []
    if found := [tree for tree in trees if any(leaf.keys and leaf.dims is not None for leaf in tree)]:
        return found
    raise ArgumentTypeError(
        f"model= takes a flax.nnx or Equinox module, or a tuple of them, and this {type(model).__name__} has no arrays."
    )


def _tree(model: object) -> Tree:
    jax, nnx = sys.modules["jax"], sys.modules.get("flax.nnx")
    # Its state has a shared layer only once, as the program does.
    tree = nnx.state(model) if nnx and isinstance(model, nnx.Module | nnx.Optimizer) else model
    found = []
    for path, leaf in jax.tree_util.tree_leaves_with_path(tree):
        is_array = hasattr(leaf, "shape") and hasattr(leaf, "dtype")
        is_key = is_array and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        found.append(Leaf(jax.tree_util.keystr(path), tuple(leaf.shape) if is_array else None, is_key))
    return tuple(found)


def _difference(module: HloModule, leaf: Leaf | None, argument: Indexed) -> str | None:
    shape = shape_of(argument.stored.shape)
    if leaf is None or leaf.dims is None:
        return f"it has no array for {argument.op_name}"
    dims = module.placement.shard(argument, shape and shape.dims).global_dims
    if dims is None or leaf.dims == (dims[:-1] if leaf.is_key else dims):
        return None
    return f"its {'/'.join(keys_of(leaf.keys))} has the shape {leaf.dims}, and {argument.op_name} has {dims}"


def _fits(module: HloModule, tree: Tree, name: str, listed: _Listed) -> Iterator[dict[Indexed, Leaf] | str]:
    """Each way to lay a tree over a list, or why it does not fit. JAX leaves out the arrays that are not used."""
    # Equinox puts all arguments after the first into one list.
    is_shared = name.endswith("['rest']")
    arrays = sum(leaf.dims is not None for leaf in tree)
    for start in range(max(listed) + 1 if is_shared else 1):
        positions = [at for at in range(start, start + len(tree)) if at in listed] if is_shared else listed
        pairs = [(tree[at - start] if at - start < len(tree) else None, listed[at]) for at in positions]
        if difference := next(filter(None, (_difference(module, *pair) for pair in pairs)), None):
            yield difference
        elif is_shared and 2 * len(pairs) < arrays:
            yield f"it has {arrays:,} arrays, and {name} has {len(pairs):,}"
        else:
            yield {argument: leaf for leaf, argument in pairs if leaf}


def _is_named_already(tree: Tree, arguments: Sequence[Indexed]) -> bool:
    names = {keys_of(each.op_name) for each in arguments}
    endings = {keys[start:] for keys in names for start in range(len(keys))}
    arrays = [leaf for leaf in tree if leaf.dims is not None]
    return 2 * sum(keys_of(f"model{leaf.keys}")[1:] in endings for leaf in arrays) >= len(arrays)


def name_arguments(module: HloModule, trees: Sequence[Tree]) -> str | None:
    """Write the names into a module from which nothing has been worked out yet. Gives the reason if no tree fits."""
    arguments = [each for each in module.index.entry.instructions if each.opcode == "parameter"]
    lists: dict[str, _Listed] = defaultdict(dict)
    for each in sorted(arguments, key=lambda each: each.stored.parameter_number):
        if is_by_position(each.op_name):
            name, _, position = each.op_name.rpartition("[")
            lists[name][int(position[:-1])] = each
    if not lists:
        is_named = any(_is_named_already(tree, arguments) for tree in trees)
        return None if is_named else "no argument is passed by position, or has the keys of its arrays"
    roles = Naming(module.index, module.stacks).roles.roles

    def weights(among: Iterable[Indexed]) -> int:
        return sum(roles.get(each.stored.parameter_number) == WEIGHTS for each in among)

    names: dict[Indexed, str] = {}
    reasons: list[str] = []
    # An optimizer's state can have the model's shapes, so the list with the weights is tried first.
    order = sorted(lists, key=lambda name: -weights(lists[name].values()))
    for number, tree in enumerate(trees):
        tried = [(name, fit) for name in order for fit in _fits(module, tree, name, lists[name])]
        reasons += (fit for _, fit in tried if isinstance(fit, str))
        if free := [(name, fit) for name, fit in tried if not isinstance(fit, str) and names.keys().isdisjoint(fit)]:
            name, fit = max(free, key=lambda each: (weights(each[1]), len(each[1])))
            # Equinox drops the names of the function's parameters too.
            made_up = "model" if weights(fit) and not weights(names) else f"argument{number}"
            top = name.partition(".states[")[0] if ".states[" in name else made_up
            names |= {argument: top + leaf.keys for argument, leaf in fit.items()}
    if not names or (weights(arguments) and not weights(names)):
        return reasons[0] if reasons else "its shapes match other arguments, not the weights"
    for argument, name in names.items():
        argument.stored.metadata.op_name = name.encode()
    return None


def name_all(modules: Sequence[HloModule], trees: Sequence[Tree]) -> None:
    """A profile has other programs too, so it is enough that one fits."""
    largest_first = sorted(modules, key=lambda each: -len(each.index.entry.instructions))
    reasons = [(each.name, name_arguments(each, trees)) for each in largest_first]
    if all(reason for _, reason in reasons):
        name, reason = reasons[0] if reasons else ("its programs", "it holds the HLO of no program")
        raise MismatchError(f"model= does not fit {name}: {reason}. Give the model that it was compiled for.")
