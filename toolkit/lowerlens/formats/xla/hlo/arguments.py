"""What each argument of a program is, and the module that it belongs to."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from lowerlens.formats.xla.hlo.flow import Flow, FlowNode
from lowerlens.formats.xla.hlo.owners import HloOwners, shared_owner
from lowerlens.formats.xla.hlo.schema import shape_of
from lowerlens.formats.xla.hlo.scopes import (
    FORWARD,
    SEPARATOR,
    keys_of,
    weight_path,
)
from lowerlens.models.layers.tree import ModuleTree
from lowerlens.models.shapes import Shape

WEIGHTS, OPTIMIZER, CACHE, INPUTS = "weights", "optimizer", "cache", "inputs"


class Argument(NamedTuple):
    # Missing unless it is this argument's alone.
    name: str | None
    shape: Shape | None = None
    # WEIGHTS, OPTIMIZER, CACHE or INPUTS. Missing where the file does not tell.
    role: str | None = None
    # The keys above a weight's own in the tree of parameters, joined as a module is.
    path: str | None = None
    module: str | None = None

    @property
    def is_weight(self) -> bool:
        return self.role == WEIGHTS


def scopes_by_path(modules: Iterable[str | None]) -> dict[str, str]:
    """The scope that a weight's path stands for. flax leaves the top module out of a path, and not out of a scope."""
    scopes = set(ModuleTree(modules, SEPARATOR).names)
    below: dict[str, list[str]] = {}
    for scope in scopes:
        below.setdefault(scope.partition(SEPARATOR)[2], []).append(scope)
    # What JAX hoists out of a scan loses the top module too, so the longer name wins.
    return {scope: scope for scope in scopes} | {path: found[0] for path, found in below.items() if len(found) == 1}


def readers_of(node: FlowNode) -> list[FlowNode]:
    """The steps that read it, or a plain copy of it."""
    copies = [each for each in node.consumers if each.instruction.opcode == "copy"]
    readers = (reader for each in (node, *copies) for reader in each.consumers)
    return [each for each in dict.fromkeys(readers) if not each.is_carry]


def read_arguments(flow: Flow, owners: HloOwners) -> dict[int | None, Argument]:
    """By number. An optimizer's state belongs to the module of the weight whose keys it ends with."""
    names = {number: node.instruction.op_name for number, node in flow.arguments.items()}
    counts, scopes = Counter(names.values()), scopes_by_path(each.module for each in owners.of_steps.values())
    found: dict[int | None, Argument] = {}
    by_keys: dict[tuple[str, ...], str | None] = {}
    for number, node in flow.arguments.items():
        name = names[number]
        found[number] = Argument(name if name and counts[name] == 1 else None, shape_of(node.instruction.stored.shape))
        if (keys := weight_path(name)) is not None:
            path = SEPARATOR.join(keys[:-1]) or None
            readers = [owners.of_steps[each] for each in readers_of(node)]
            telling = [each for each in readers if each.has_product or each.stage == FORWARD]
            module = scopes.get(path) if path else None
            by_keys[tuple(keys)] = module = module or shared_owner(telling, None).module or path
            found[number] = found[number]._replace(role=WEIGHTS, path=path, module=module)
    for number, name in names.items():
        if not found[number].is_weight:
            keys = keys_of(name)
            endings = (tuple(keys[start:]) for start in range(1, min(len(keys), 16)))
            module = next((by_keys[each] for each in endings if each in by_keys), None)
            found[number] = found[number]._replace(module=module)
    return found
