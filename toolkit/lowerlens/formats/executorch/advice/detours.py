"""Work that a later op undoes: permutes that cancel, and quantizing only to dequantize."""

import math
from collections.abc import Callable, Iterator

from lowerlens.base.findings import Finding
from lowerlens.base.units import counted
from lowerlens.formats.executorch.advice.evidence import LEAST_SHARE, OPTIMIZE, AdviceEvidence, advised
from lowerlens.formats.executorch.layers.sizes import dtype_bits, is_float
from lowerlens.formats.executorch.layers.tasks import Task
from lowerlens.models.profile.op_names import stem

_COPIES = {"clone", "_clone_dim_order", "alias_copy", "detach_copy"}
_RESHAPES = {"view_copy", "squeeze_copy", "unsqueeze_copy", "XNNStaticReshape"}


def _undone(
    tasks: list[Task], kind: str, passes: Callable[[Task], bool], undoes: Callable[[Task, Task], bool]
) -> set[int]:
    """Each task that undoes an earlier one, and that one too if nothing else wants its result."""
    seconds: set[int] = set()
    firsts: set[int] = set()
    for position, task in enumerate(tasks):
        if task.kind != kind or not (task.inputs and task.outputs):
            continue
        source = task.inputs[0].source
        while source is not None and passes(tasks[source]) and tasks[source].inputs:
            source = tasks[source].inputs[0].source
        # Of three in a row, the second is already paired with the first.
        if source is None or source in seconds or not (first := tasks[source]).inputs:
            continue
        if first.kind == kind and first.outputs and undoes(first, task):
            seconds.add(position)
            firsts.add(source)
    return seconds | {
        first for first in firsts if all(each in seconds for each in _final_readers(tasks, first, passes))
    }


def _final_readers(tasks: list[Task], position: int, passes: Callable[[Task], bool]) -> Iterator[int | None]:
    """None stands for the method's caller."""
    pending = [position]
    while pending:
        task = tasks[pending.pop()]
        if task.is_returned:
            yield None
        pending += [reader for reader in task.readers if passes(tasks[reader])]
        # Asking for a size needs none of the elements.
        yield from (reader for reader in task.readers if tasks[reader].outputs and not passes(tasks[reader]))


def _order(task: Task) -> list[int] | None:
    """For each dimension of the result, the one of the input that it was."""
    rank = len(task.inputs[0].shape.dims or ())
    match task.settings:
        case (tuple(order),) if len(order) == rank:
            return [each % rank for each in order]
        case (int(one), int(other)) if rank:
            swapped = {one % rank: other % rank, other % rank: one % rank}
            return [swapped.get(each, each) for each in range(rank)]
    return None


def _restores_order(first: Task, second: Task) -> bool:
    there, back = _order(first), _order(second)
    if there is None or back is None or len(there) != len(back):
        return False
    return [there[each] for each in back] == list(range(len(there)))


def cancelling_permutes(tasks: list[Task]) -> set[int]:
    return _undone(tasks, "permute", lambda task: stem(task.op) in _COPIES, _restores_order)


def _restores_type(first: Task, second: Task) -> bool:
    before, between, after = (each.shape.dtype for each in (first.inputs[0], first.outputs[0], second.outputs[0]))
    if is_float(before) == is_float(between) or (is_float(before), dtype_bits(before)) != (
        is_float(after),
        dtype_bits(after),
    ):
        return False
    if is_float(before):
        return True
    # Integers come back the same only under the same scale and zero point.
    match first.settings, second.settings:
        case (float(scale), int(zero)), (float(other_scale), int(other_zero)):
            return zero == other_zero and math.isclose(scale, other_scale, rel_tol=1e-6)
    return False


def _moves_only(task: Task) -> bool:
    is_view = task.is_bookkeeping and bool(task.outputs)
    return is_view or task.kind == "permute" or stem(task.op) in _COPIES | _RESHAPES


def _restores_integers(first: Task, second: Task) -> bool:
    return not is_float(first.inputs[0].shape.dtype) and _restores_type(first, second)


def cancelling_conversions(tasks: list[Task]) -> set[int]:
    return _undone(tasks, "convert", _moves_only, _restores_type)


def permute_advice(evidence: AdviceEvidence, wasted: set[int]) -> list[Finding]:
    if (share := evidence.share(wasted)).fraction < LEAST_SHARE:
        return []
    where = evidence.where(wasted)
    change = (
        "To export without them, remove the transposes from the model, or "
        "run ExecuTorch's pass RemoveRedundantTransposes before lowering."
        if any(evidence.tasks[each].backend is None for each in wasted)
        else "Each delegate call converts the layout separately, so put the neighbouring ops into one call."
    )
    if evidence.would_edit(wasted):
        change = f"{OPTIMIZE} removes them, and keeps every bit. {change}"
    message = f"{share.text} goes to {counted(len(wasted), 'permute')} that cancel each other, {where.text}. {change}"
    return advised("permutes_cancel", share, where, message)


def conversion_advice(evidence: AdviceEvidence, wasted: set[int]) -> list[Finding]:
    if (share := evidence.share(wasted)).fraction < LEAST_SHARE:
        return []
    where = evidence.where(wasted)
    # Quantizing and then dequantizing rounds, so only the reverse can go without a change to the results.
    exact = _undone(evidence.tasks, "convert", _moves_only, _restores_integers)
    is_exact = evidence.would_edit(exact)
    cure = f" {OPTIMIZE} removes the pairs that dequantize first, since those change no value." if is_exact else ""
    message = (
        f"{share.text} goes to {len(wasted):,} quantize and dequantize ops that cancel each other except for their "
        f"rounding, {where.text}. No backend took the layers between them as integer ops.{cure} Lower with the "
        "backend that the quantizer was made for, or leave those layers out of the quantization."
    )
    return advised("quantize_pairs_cancel", share, where, message)
