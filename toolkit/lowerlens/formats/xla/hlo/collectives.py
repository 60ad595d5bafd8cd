"""The collectives of an HLO module: what each moves, between which devices, and for which line."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lowerlens.formats.xla.hlo.flow import FlowNode
from lowerlens.formats.xla.hlo.index import Indexed, is_done
from lowerlens.formats.xla.hlo.mesh import Axes
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.formats.xla.hlo.owners import HloOwner
from lowerlens.formats.xla.hlo.schedule import is_asynchronous, repeats_of
from lowerlens.formats.xla.hlo.schema import Sized
from lowerlens.formats.xla.hlo.scopes import SEPARATOR
from lowerlens.models.layers.tree import common_module

# These give a tuple of what they need meanwhile, with their result at this position.
_RESULT_AT = {"all-gather-start": 1, "collective-permute-start": 1, "send": 0, "recv": 0}
# What lies further off says little of a collective.
_MOST_STEPS, _MOST_NEIGHBOURS = 3, 16


class CollectiveRow(NamedTuple):
    step: int | None
    # That of its step, which is an asynchronous start or a fusion where one holds it.
    name: str
    opcode: str | None
    module: str | None = None
    stage: str | None = None
    source: str | None = None
    shape_text: str | None = None
    size_bytes: int | None = None
    repeat: int | None = None
    group_size: int | None = None
    mesh_axes: Axes | None = None
    asynchronous: bool = False
    scope: str | None = None


def _result(module: HloModule, each: Indexed) -> Sized:
    shape, at = each.stored.shape, _RESULT_AT.get(each.opcode)
    return module.shapes.of(shape.tuple_shapes[at] if at is not None and at < len(shape.tuple_shapes) else shape)


def _nearest(module: HloModule, node: FlowNode, is_forward: bool) -> Iterator[FlowNode]:
    """The products and arguments next to it, seen through the copies, slices and conversions around a collective."""
    seen, waiting = {node}, [node]
    for _ in range(_MOST_STEPS):
        near = (one for each in waiting for one in (each.consumers if is_forward else each.producers))
        waiting = [each for each in dict.fromkeys(near) if each not in seen and not each.is_carry][:_MOST_NEIGHBOURS]
        seen.update(waiting)
        if found := [each for each in waiting if _module_of(module, each)]:
            yield from found
            return


def _module_of(module: HloModule, node: FlowNode) -> str | None:
    if node.instruction.opcode == "parameter":
        return module.arguments[node.instruction.stored.parameter_number].module
    owner = module.owners.of_steps.get(node)
    return owner.module if owner and owner.has_product else None


def gathers_weights(module: HloModule) -> bool:
    """As FSDP does, and tensor parallelism does not."""
    gathers = (module.flow.steps[row.step or 0] for _, row in collectives_of(module) if row.opcode == "all-gather")
    return any(each.step is None for node in gathers for each in _nearest(module, node, False))


def _owner(module: HloModule, node: FlowNode, each: Indexed) -> HloOwner:
    """Without a module of its own, it is in that of the weight or the product that it moves, or else that it feeds.

    XLA combines collectives, and the one that results has the name of only one of them.
    """
    own, named = module.owners.of(node.instruction), module.owners.named(each)
    own = own._replace(stage=own.stage or named.stage, source=named.source or own.source)
    is_combined = len(each.operands) > 1 and each.opcode.startswith(("all-reduce", "all-gather", "reduce-scatter"))
    before, after = (list(_nearest(module, node, is_forward)) for is_forward in (False, True))
    if own.source is None:
        steps = (one for one in (*node.producers, *before, *node.consumers, *after) if one.step is not None)
        own = own._replace(source=next(filter(None, (module.owners.of_steps[one].source for one in steps)), None))
    if own.module and not is_combined:
        return own
    near = before or after
    modules = [own.module, *(_module_of(module, one) for one in near)]
    if is_combined:
        modules += (name for part in node.producers for name in _modules_behind(module, part))
    return own._replace(module=common_module(modules, SEPARATOR) or None)


def _modules_behind(module: HloModule, node: FlowNode) -> Iterable[str | None]:
    owner = module.owners.of_steps.get(node)
    own = owner.module if owner else _module_of(module, node)
    return [own] if own else (_module_of(module, each) for each in _nearest(module, node, False))


def collectives_of(module: HloModule) -> Iterator[tuple[Indexed, CollectiveRow]]:
    """The collectives in the order of the steps, each with its own instruction.

    The wait for one is not counted again.
    """
    wanted = {each for each in module.placement.collectives if not is_done(each)}
    repeats = repeats_of(module) if wanted else {}
    for node in (node for node in repeats if not node.is_container and not is_done(node.instruction)):
        for each, callers in module.index.inside(node.instruction):
            if each not in wanted:
                continue
            owner, result, group = _owner(module, node, each), _result(module, each), module.placement.group(each)
            yield (
                each,
                CollectiveRow(
                    step=node.step,
                    name=node.name,
                    opcode=each.opcode.removesuffix("-start"),
                    module=owner.module,
                    stage=owner.stage,
                    source=owner.source,
                    shape_text=result.text,
                    size_bytes=result.size_bytes,
                    repeat=None if any(one.opcode == "while" for one in callers) else repeats[node],
                    group_size=group.size,
                    mesh_axes=group.axes,
                    asynchronous=is_asynchronous(module.index, node.instruction),
                    scope=each.op_name or node.instruction.op_name or None,
                ),
            )
