"""Weights that every device holds whole, in a program that splits its other weights."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from math import gcd, prod

from lowerlens.base.findings import Finding
from lowerlens.base.units import format_bytes, listed
from lowerlens.formats.xla.advice.subject import Subject
from lowerlens.formats.xla.hlo.arguments import readers_of
from lowerlens.formats.xla.hlo.collectives import gathers_weights
from lowerlens.formats.xla.hlo.flow import members_of
from lowerlens.formats.xla.hlo.index import Indexed
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.formats.xla.hlo.roles import OPTIMIZER, WEIGHTS
from lowerlens.formats.xla.hlo.tables import ParameterRow, parameter_rows
from lowerlens.models.shapes import Dims

# Biases and the scales of norms are replicated on purpose. In a large model even those exceed `_LEAST_BYTES`.
_LEAST_BYTES, _LEAST_SHARE = 2**16, 0.01


def _shards(row: ParameterRow) -> int:
    return prod(row.global_dims) // prod(row.dims) if row.global_dims and row.dims and row.size_bytes else 1


def _usual_shards(weights: list[ParameterRow]) -> int | None:
    """Into how many parts most of the bytes that are split go. None for data parallelism, which splits no weight."""
    sizes = Counter[int]()
    for each in weights:
        sizes[_shards(each)] += (each.size_bytes or 0) * _shards(each)
    return next((shards for shards, _ in sizes.most_common() if shards > 1), None)


def _saved_bytes(module: HloModule, rows: list[ParameterRow], shards: int, is_gathered: bool) -> int:
    """By splitting these weights of one shape, with their optimizer state."""
    dims, weights = rows[0].dims or (1,), [each for each in rows if each.is_weight]
    results = (module.shapes.of(each.stored.shape).shape for each in members_of(module.index.entry.root))
    is_trained = any(each and each.dims == dims for each in results)
    # What was not donated is there once more, as a result.
    held = sum((each.size_bytes or 0) * (1 + (is_trained and not each.donated)) for each in rows)
    size = sum(each.size_bytes or 0 for each in weights)
    readers = (reader for each in weights for reader in readers_of(module.flow.arguments[each.parameter]))
    is_stack = len(dims) > 2 and any(each.parent for each in readers)
    # A weight that is gathered for its use has a whole gradient too. Of a scan's stack, only one layer is whole.
    held += size * (is_trained and (is_stack or not is_gathered))
    return held - held // shards - (size // dims[0] if is_gathered and is_stack else 0)


def _products(module: HloModule, weights: list[ParameterRow]) -> list[Indexed]:
    """The steps that use them: products where any can be found, and else all that read them."""
    nodes = [reader for each in weights for reader in readers_of(module.flow.arguments[each.parameter])]
    modules, owners = {each.module for each in weights} - {None}, module.owners.of_steps
    products = [node for node, owner in owners.items() if owner.has_product and owner.module in modules]
    return [each.instruction for each in products or [one for one in nodes if owners[one].has_product] or nodes]


def replicated_weight(subject: Subject) -> Iterator[Finding]:
    module = subject.module
    if (devices := module.placement.devices or 1) == 1:
        return
    rows = list(parameter_rows(module))
    if (usual := _usual_shards([each for each in rows if each.role == WEIGHTS])) is None:
        return
    whole = defaultdict[Dims, list[ParameterRow]](list)
    for each in rows:
        if each.dims and each.role in (WEIGHTS, OPTIMIZER) and each.copies == devices:
            whole[each.dims].append(each)
    least = _LEAST_SHARE * sum(each.size_bytes or 0 for each in rows)
    weights, gain, is_gathered = list[ParameterRow](), 0, gathers_weights(module)
    for dims, own in whole.items():
        large = [each for each in own if each.role == WEIGHTS and (each.size_bytes or 0) >= _LEAST_BYTES]
        if large and (saved := _saved_bytes(module, own, gcd(usual, prod(dims)), is_gathered)) >= least:
            weights, gain = weights + large, gain + saved
    if not weights:
        return
    weights.sort(key=lambda each: -(each.size_bytes or 0))
    users, is_one = _products(module, weights), len(weights) == 1
    source = next(filter(None, (module.owners.of(each).source for each in users)), None)
    axes = Counter(name for each in rows if each.role == WEIGHTS for names in each.mesh_axes or () for name in names)
    message = (
        f"Splitting {listed((each.name or f'argument {each.parameter}' for each in weights), 3)} would save about "
        f"{format_bytes(gain)} on each device. All {devices:,} devices hold {'its' if is_one else 'their'} "
        f"{format_bytes(sum(each.size_bytes or 0 for each in weights))} in full, along with any gradient and "
        f"optimizer state, while other weights are split {usual:,} ways{f' over {listed(axes)}' if axes else ''}. "
        + (f"{'It is' if is_one else 'The largest is'} used at {source}. " if source else "")
        + f"Give {'it' if is_one else 'them'} a PartitionSpec like the others', in in_shardings or jax.device_put."
        + " The peak can fall by less, since a split weight is gathered for its use." * is_gathered
    )
    place = listed(dict.fromkeys(each.module for each in weights if each.module)) or None
    yield subject.advice("replicated_weight", message, place, users)
