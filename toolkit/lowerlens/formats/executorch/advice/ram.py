"""Why a program needs much RAM: memory that is sized for dynamic bounds, and weights that are packed again."""

from collections.abc import Iterator

from lowerlens.base.findings import Finding
from lowerlens.base.units import counted, format_bytes, format_share, format_tensor, listed
from lowerlens.formats.executorch.advice.evidence import AdviceEvidence, Share, advised
from lowerlens.formats.executorch.layers.sizes import shape_bytes
from lowerlens.formats.executorch.pte.footprint import method_allocations
from lowerlens.models.memory.footprint import is_cached

# Every dynamic model spends something on its bounds, so they are named only where they make most of a large figure.
_BOUND_SHARE, _BOUND_BYTES = 0.5, 2**24
_REPACKED_BYTES = 2**20


def ram_advice(evidence: AdviceEvidence) -> Iterator[Finding]:
    yield from _bound_advice(evidence)
    yield from _repacking_advice(evidence)


def _share(evidence: AdviceEvidence, size: float) -> Share:
    whole, method = sum(evidence.ram.sizes), evidence.mapped.tasks.method.name
    if evidence.ram.partial:
        return Share(size / max(whole, 1), f"{format_bytes(size)} of the RAM of {method}")
    amounts = f"{format_bytes(size)} of {format_bytes(whole)}"
    return Share(size / max(whole, 1), f"{format_share(size, whole)} of the RAM of {method} ({amounts})")


def _bound_advice(evidence: AdviceEvidence) -> Iterator[Finding]:
    tasks = evidence.tasks
    if not (inputs := list(_dynamic_inputs(evidence))):
        return
    dynamic = [at for at, task in enumerate(tasks) if any(each.is_dynamic for each in task.outputs)]
    size = float(evidence.ram.for_tensors[dynamic].sum())
    if size < _BOUND_BYTES or (share := _share(evidence, size)).fraction < _BOUND_SHARE:
        return
    results = ((at, each.shape) for at in dynamic for each in tasks[at].outputs)
    position, largest = max(results, key=lambda result: shape_bytes(result[1]) or 0)
    holding = {position, *(at for at in dynamic if evidence.ram.for_tensors[at])}
    where = evidence.where([position])._replace(operations=evidence.places(holding))
    message = (
        f"{share.text} is for tensors at their dynamic bounds, where {listed(inputs)}. The largest is "
        f"{format_tensor(largest.dtype, largest.dims or ())}, {where.text}. The arenas are allocated for the bounds "
        "however small the input is. Export with torch.export.Dim(name, max=...) at the largest size that you need."
    )
    yield from advised("ram_for_bounds", share, where, message)


def _dynamic_inputs(evidence: AdviceEvidence) -> Iterator[str]:
    graph, method = evidence.mapped.graph, evidence.mapped.tasks.method
    names = graph.user_inputs if graph and len(graph.user_inputs) == len(method.inputs) else None
    for number, value in enumerate(method.inputs):
        if (tensor := method.tensors_by_value.get(value)) and tensor.dynamism != "static":
            name = names[number] if names and names[number] else f"input {number}"
            yield f"{name} is {format_tensor(tensor.dtype, tensor.dims)}"


def _repacking_advice(evidence: AdviceEvidence) -> Iterator[Finding]:
    """A weight that an earlier method packed counts too."""
    contents, method = evidence.program, evidence.mapped.tasks.method
    first, again = {}, []
    for other in contents.running_methods:
        for each in filter(is_cached, method_allocations(contents, other)):
            if each.key not in first:
                first[each.key] = other.name
            elif other is method:
                again.append(each)
        if other is method:
            break
    size = sum(each.need.size_bytes or 0 for each in again)
    if size < _REPACKED_BYTES:
        return
    places = {(each.need.delegate, each.node) for each in again}
    delegates = {each.instruction: each.delegate for each in evidence.flow.instructions}
    where = evidence.where(
        [at for at, task in enumerate(evidence.tasks) if (delegates[task.instruction], task.node) in places]
    )
    others = sorted({first[each.key] for each in again} - {method.name})
    share = _share(evidence, size)
    message = (
        f"{share.text} is {counted(len(again), 'further copy', 'further copies')} of weights that XNNPACK has packed "
        f"already{f' for {listed(others)}' if others else ''}, {where.text}. XNNPACK packs a weight once for each use "
        "in each delegate, unless its weight cache is on. Android and Apple builds have it on. Elsewhere, build with "
        "EXECUTORCH_XNNPACK_ENABLE_WEIGHT_CACHE=ON. ram(weight_cache=True) gives the RAM with the cache."
    )
    yield from advised("weights_packed_again", share, where, message)
