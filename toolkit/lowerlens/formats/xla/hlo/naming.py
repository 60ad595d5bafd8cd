"""Where a program's modules come from: its scopes, the keys of its weights, or the calls on its stacks."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from lowerlens.base.gc_pause import collector_paused
from lowerlens.formats.xla.hlo.index import Index, Indexed
from lowerlens.formats.xla.hlo.instances import Instances, Place
from lowerlens.formats.xla.hlo.products import is_product
from lowerlens.formats.xla.hlo.roles import Roles
from lowerlens.formats.xla.hlo.scopes import SEPARATOR, Stacks, is_traced, keys_of, module_of, own_scopes
from lowerlens.formats.xla.hlo.uses import Uses
from lowerlens.models.layers.tree import ModulePath, ModuleTree, common_path


def scopes_by_path(modules: Iterable[str | None]) -> dict[str, str]:
    """The scope that a weight's path stands for. flax leaves the top module out of a path, and not out of a scope."""
    scopes = set(ModuleTree(modules, SEPARATOR).names)
    below: dict[str, list[str]] = {}
    for scope in scopes:
        below.setdefault(scope.partition(SEPARATOR)[2], []).append(scope)
    # What JAX hoists out of a scan loses the top module too, so the longer name wins.
    return {scope: scope for scope in scopes} | {path: found[0] for path, found in below.items() if len(found) == 1}


class Naming:
    """Each part is worked out on first use, so a model whose scopes name its weights never pays for the data flow."""

    def __init__(self, index: Index, stacks: Stacks) -> None:
        self._index, self._stacks = index, stacks
        self._products = [each for body in index.bodies for each in body.instructions if is_product(each)]
        self._named = [each for each in self._products if is_traced(each.op_name)]
        self._scopes = [own_scopes(each.op_name) for each in self._named]

    @cached_property
    def _uses(self) -> Uses:
        with collector_paused():
            return Uses(self._index, set(self._products))

    @cached_property
    def roles(self) -> Roles:
        with collector_paused():
            return Roles(self._uses)

    @cached_property
    def instances(self) -> Instances:
        with collector_paused():
            return Instances(self._uses, self.roles, self._stacks)

    @cached_property
    def by_weights(self) -> bool:
        """Whether the weights' keys give the modules. They do unless the scopes tell the same modules apart."""
        arguments = [each for each in self._index.entry.instructions if each.opcode == "parameter"]
        holders = {keys_of(each.op_name)[1:-1] for each in arguments} - {()}
        if not holders and not any("/" in each.op_name or "[" in each.op_name for each in arguments):
            return False
        if _are_named_alike(self._scopes, holders):
            return False
        if not any(self.instances.paths.values()):
            return False
        scopes = self.instances.scopes_of_weights()
        holding = Counter(scope for own in scopes.values() for scope in own)
        told = sum(all(holding[scope] == 1 for scope in own) for own in scopes.values())
        if not scopes:
            return not any(self._scopes)
        return None in holding or 2 * told <= len(scopes)

    @cached_property
    def _outer_scopes(self) -> ModulePath:
        """Those around the whole model."""
        return common_path(self._scopes)

    @cached_property
    def places(self) -> dict[Indexed, Place]:
        if self.by_weights:
            with collector_paused():
                return self.instances.places()
        return {}

    @cached_property
    def like_named(self) -> dict[Indexed, tuple[list[Indexed], str]]:
        return self.instances.like_named() if 0 < len(self._named) < len(self._products) else {}

    @cached_property
    def merged(self) -> dict[Indexed, dict[ModulePath, int]]:
        return self.instances.merged() if self.by_weights else {}

    def instance(self, path: ModulePath, scopes: ModulePath = ()) -> str:
        """A scope goes below the instance, so that each instance is one row of the tree, with all its work."""
        outer = self._outer_scopes
        inner = scopes[len(outer) :] if scopes[: len(outer)] == outer else scopes
        return SEPARATOR.join(
            (*(each for each in outer if each not in path), *path, *(e for e in inner if e not in path))
        )

    @cached_property
    def _outer_functions(self) -> ModulePath | None:
        """The step and the loss, around the model's top function. None where the scopes name the products."""
        if 2 * sum(map(bool, self._scopes)) > len(self._scopes) or not self._named:
            return None
        return common_path(self._stacks.functions(each.stored.metadata) for each in self._named)

    def unplaced(self, each: Indexed) -> tuple[str | None, str | None]:
        """The module of a traced instruction that is in no instance, and how it was found."""
        op_name, metadata = each.op_name, each.stored.metadata
        scopes, called = own_scopes(op_name), None
        if self.by_weights:
            return (SEPARATOR.join(scopes), "scope") if scopes else (None, None)
        if self._stacks.has_classes and (self._outer_functions is not None or not self._named):
            called = self._stacks.classes(metadata)
        elif (outer := self._outer_functions) is not None and not any(self._scopes):
            functions = self._stacks.functions(metadata)
            called = SEPARATOR.join(functions[max(len(outer) - 1, 0) :]) if functions[: len(outer)] == outer else None
        if called and (self._named or not scopes):
            return SEPARATOR.join((called, *scopes)), "stack"
        module = module_of(op_name)
        return module, module and "scope"


def _are_named_alike(scopes: list[ModulePath], holders: set[ModulePath]) -> bool:
    """Whether most products' scopes are a top module and then an argument's keys, as those of flax.linen are."""
    paths = holders | {path[1:] for path in holders if path[0] == "params"}
    return 2 * sum(len(scope) > 1 and scope[1:] in paths for scope in scopes) > len(scopes)
