"""The collectives of an HLO module: what each moves, between which devices, and for which line."""

from collections.abc import Iterator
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
    axes: Axes | None = None
    asynchronous: bool = False
    scope: str | None = None


def _result(module: HloModule, each: Indexed) -> Sized:
    shape, at = each.stored.shape, _RESULT_AT.get(each.opcode)
    return module.shapes.of(shape.tuple_shapes[at] if at is not None and at < len(shape.tuple_shapes) else shape)


def _owner(module: HloModule, node: FlowNode, each: Indexed) -> HloOwner:
    """XLA combines collectives, and the one that results has the name of only one of them."""
    owners = module.owners
    own, named = owners.of(node.instruction), owners.named(each)
    own = own._replace(stage=own.stage or named.stage, source=named.source or own.source)
    if len(each.operands) < 2 or not each.opcode.startswith(("all-reduce", "all-gather", "reduce-scatter")):
        return own
    modules = [
        owners.of(one.instruction).module
        if one.step is not None
        else module.arguments[one.instruction.stored.parameter_number].module
        for one in node.producers
        if one.step is not None or one.instruction.opcode == "parameter"
    ]
    return own._replace(module=common_module([own.module, *modules], SEPARATOR) or None)


def collectives_of(module: HloModule) -> Iterator[tuple[Indexed, CollectiveRow]]:
    """In the order of the steps, each with its own instruction. The wait for one is not another."""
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
                    axes=group.axes,
                    asynchronous=is_asynchronous(module.index, node.instruction),
                    scope=each.op_name or node.instruction.op_name or None,
                ),
            )
