"""A cache that is written out whole at every call, though the call changes only a small part of it."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from lowerlens.base.findings import Finding
from lowerlens.base.units import format_bytes
from lowerlens.formats.xla.advice.gains import buffers_in, peak_bytes
from lowerlens.formats.xla.advice.subject import Subject
from lowerlens.formats.xla.advice.wording import arguments_text, where
from lowerlens.formats.xla.hlo.copies import copies_of
from lowerlens.formats.xla.hlo.flow import FlowNode
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.formats.xla.hlo.roles import CACHE
from lowerlens.formats.xla.hlo.schema import hlo_text
from lowerlens.models.shapes import Shape

_LEAST_BYTES = 2**16
_RESTACKED = (
    "The scan{where} takes the cache apart as xs and builds a new one as ys. Pass it in the scan's carry, and update "
    "it there with dynamic_update_slice"
)
_JOINED = "The cache is put together from its parts{where}. Update it in place with dynamic_update_slice or .at[].set"
_KEPT = "The update{where} cannot work in place, because the old cache is still read. Read only the updated one"


def copied_caches(module: HloModule) -> dict[int, list[FlowNode]]:
    """For each argument that is such a cache, the steps and the carried values that hold an array like it anew."""
    by_shape: dict[str | None, list[int]] = defaultdict(list)
    for number in module.flow.arguments:
        if (each := module.arguments[number]).role == CACHE and each.shape:
            by_shape[hlo_text(each.shape)].append(number)
    if not by_shape:
        return {}
    # The others change the layout, or go when the argument is donated.
    plain = {each.name for each in copies_of(module) if each.cause not in ("layout", "transpose", "not_donated")}
    found: dict[str | None, list[FlowNode]] = defaultdict(list)
    for node in (*module.flow.carries, *module.flow.steps):
        if (shape := _shape(module, node)) in by_shape and (
            node.name in plain or _is_restacked(module, node) or _is_joined(module, node)
        ):
            found[shape].append(node)
    return {number: nodes for shape, nodes in found.items() for number in by_shape[shape]}


def _shape(module: HloModule, node: FlowNode) -> str | None:
    shape = node.instruction.stored.shape
    members = shape.tuple_shapes[node.member : node.member + 1] if node.member is not None else []
    return module.shapes.of(members[0] if members else shape).text


def _is_restacked(module: HloModule, node: FlowNode) -> bool:
    """A loop fills it, and it does not begin as an argument."""
    if not node.is_carry or not node.producers or not module.owners.carried(node).is_stacked:
        return False
    start = node.producers[0]
    while start.instruction.opcode == "copy" and start.producers:
        start = start.producers[0]
    return start.step is not None and all(each.instruction.opcode == "constant" for each in start.producers)


def _is_joined(module: HloModule, node: FlowNode) -> bool:
    inside = () if node.is_carry or node.is_container or not node.outputs else module.index.inside(node.instruction)
    shape = _shape(module, node)
    return any(one.opcode == "concatenate" and module.shapes.of(one.stored.shape).text == shape for one, _ in inside)


def cache_copied(subject: Subject) -> Iterator[Finding]:
    module = subject.module
    caches = copied_caches(module)
    sizes = {at: module.shapes.of(module.flow.arguments[at].instruction.stored.shape).size_bytes or 0 for at in caches}
    if (size := sum(sizes.values())) < _LEAST_BYTES:
        return
    nodes = list(dict.fromkeys(node for each in caches.values() for node in each))
    first = next((each for each in nodes if each.is_carry or _is_joined(module, each)), nodes[0])
    change = _RESTACKED if first.is_carry else _JOINED if _is_joined(module, first) else _KEPT
    source = (module.owners.named if first.is_carry else module.owners.of)(first.instruction).source
    kept = sum(size for number, size in sizes.items() if number not in module.donated)
    names = arguments_text(module.arguments[number].name or f"argument {number}" for number in sorted(caches))
    message = (
        f"Every call copies the whole cache, {format_bytes(size)} in {names}. {change.format(where=where(source))}."
        f"{' Donate it too.' if kept else ''}"
    )
    if subject.plan is not None:
        temporaries = buffers_in(subject.plan, "temporary")
        others = temporaries[~temporaries["detail"].isin({_shape(module, each) for each in nodes})]
        if change == _JOINED:
            others = _one_part_at_a_time(others, module.arguments[min(caches)].shape)
        if (gain := kept + peak_bytes(temporaries) - peak_bytes(others)) >= _LEAST_BYTES:
            message += f" That saves about {format_bytes(gain)}."
    # Of a stack, the steps that begin it and fill it.
    steps = (one for each in nodes for one in (each.producers if each.is_carry else [each]))
    yield subject.advice("cache_copied", message, source, (each.instruction for each in steps))


def _one_part_at_a_time(temporaries: pd.DataFrame, cache: Shape | None) -> pd.DataFrame:
    """Every layer's part stays live until it is joined to the others. That ends once it is written in place."""
    if cache is None or not cache.dims:
        return temporaries
    layers, *dims = cache.dims
    is_part = temporaries["detail"].isin([hlo_text(Shape(cache.dtype, (*lead, *dims))) for lead in ((), (1,))])
    sizes = temporaries["size_bytes"]
    return temporaries.assign(size_bytes=sizes.mask(is_part, sizes // max(layers, 1)))
