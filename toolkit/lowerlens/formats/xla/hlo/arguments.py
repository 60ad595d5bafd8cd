"""What each argument of a program is, and the module that it belongs to."""

from collections import Counter
from typing import NamedTuple

from lowerlens.formats.xla.hlo.flow import Flow, FlowNode
from lowerlens.formats.xla.hlo.naming import scopes_by_path
from lowerlens.formats.xla.hlo.owners import HloOwners, shared_owner
from lowerlens.formats.xla.hlo.roles import CACHE, OPTIMIZER, WEIGHTS, Keys
from lowerlens.formats.xla.hlo.schema import shape_of
from lowerlens.formats.xla.hlo.scopes import FORWARD, SEPARATOR
from lowerlens.models.layers.tree import common_module
from lowerlens.models.shapes import Shape

# No optimizer wraps a tree of weights in more keys than this.
_MOST_WRAPPERS = 16


class Argument(NamedTuple):
    # Missing unless it is this argument's alone.
    name: str | None
    shape: Shape | None = None
    # WEIGHTS, OPTIMIZER, CACHE or INPUTS. Missing where the file does not tell.
    role: str | None = None
    # The keys above a weight's own in the tree of parameters, joined as a module is.
    path: str | None = None
    module: str | None = None
    # Whether the program's modules are named after the weights, so that no reader can say better.
    names_module: bool = False

    @property
    def is_weight(self) -> bool:
        return self.role == WEIGHTS


def readers_of(node: FlowNode) -> list[FlowNode]:
    """The steps that read it, or a plain copy of it."""
    copies = [each for each in node.consumers if each.instruction.opcode == "copy"]
    readers = (reader for each in (node, *copies) for reader in each.consumers)
    return [each for each in dict.fromkeys(readers) if not each.is_carry]


def read_arguments(flow: Flow, owners: HloOwners) -> dict[int | None, Argument]:
    """By number."""
    names = {number: node.instruction.op_name for number, node in flow.arguments.items()}
    naming, counts = owners.naming, Counter(names.values())
    roles, scopes = naming.roles, scopes_by_path(each.module for each in owners.of_steps.values())
    found: dict[int | None, Argument] = {}
    by_keys: dict[Keys, str | None] = {}
    for number, node in flow.arguments.items():
        name, shape = names[number], shape_of(node.instruction.stored.shape)
        found[number] = argument = Argument(
            name if name and counts[name] == 1 else None, shape, roles.roles.get(number)
        )
        if (keys := roles.weights.get(number)) is None:
            continue
        path = SEPARATOR.join(keys[:-1]) or None
        if naming.by_weights:
            module: str | None = naming.instance(keys[:-1])
        else:
            readers = [owners.of_steps[each] for each in readers_of(node)]
            telling = [each for each in readers if each.has_product or each.stage == FORWARD]
            module = (path and scopes.get(path)) or shared_owner(telling, None).module or path
        found[number] = argument._replace(path=path, module=module, names_module=naming.by_weights)
        if path or not keys[-1].isdigit():
            by_keys[keys] = module
    for number, node in flow.arguments.items():
        if found[number].role == CACHE:
            found[number] = found[number]._replace(module=_module_of_cache(node, owners))
        elif found[number].role == OPTIMIZER:
            # It belongs to the weight whose keys it ends with, or else to the one whose update it goes into.
            keys = tuple(SEPARATOR.join(roles.keys[number]).split(SEPARATOR))
            endings = (keys[start:] for start in range(1, min(len(keys), _MOST_WRAPPERS)))
            module = next((by_keys[each] for each in endings if each in by_keys), None)
            if module is None and (weight := naming.instances.updated_by(number)) is not None:
                module = found[weight].module
            found[number] = found[number]._replace(module=module)
    return found


def _module_of_cache(node: FlowNode, owners: HloOwners) -> str | None:
    """That of what reads it, in a loop too."""
    held = [node, *(each for each in node.consumers if each.is_carry or each.instruction.opcode == "copy")]
    held += [each for one in held[1:] for each in one.consumers if each.is_carry]
    readers = [owners.of_steps[each] for one in held for each in one.consumers if not each.is_carry]
    return common_module((each.module for each in readers if each.is_named), SEPARATOR) or None
