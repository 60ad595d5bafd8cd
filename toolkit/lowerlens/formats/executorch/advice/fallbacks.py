"""Advice on ops outside the delegates, grouped by the op that they were decomposed from, with their splits."""

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator

from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import counted, listed
from lowerlens.formats.executorch.advice.causes import explanation, movable
from lowerlens.formats.executorch.advice.evidence import LEAST_SHARE, OPTIMIZE_INEXACTLY, AdviceEvidence, advised
from lowerlens.formats.executorch.layers.tasks import Task
from lowerlens.formats.executorch.pte.training import trainable_values

_MOST_GROUPS = 2
# A delegate would also spend time on ops that were not decomposed, so these must cost more before they get advice. The
# share of bytes moved is higher than that of time, because bytes are weaker evidence.
_LEAST_TIME_OF_WHOLE_OPS, _LEAST_BYTES_OF_WHOLE_OPS = 0.2, 0.4
# Products below `_LEAST_FLOPS` are too quick to be worth a delegate call. From `_COSTLY_FLOPS` on, they take
# milliseconds.
_LEAST_FLOPS, _COSTLY_FLOPS = 10**5, 10**7


def _could_be_delegated(task: Task) -> bool:
    """A custom op is where its author put it, and a table lookup or a write to state is no work for a backend."""
    is_standard = task.op.startswith(("aten::", "dim_order_ops::"))
    is_memory_work = "embedding" in task.op or any(each.is_state for each in task.outputs)
    return task.backend is None and is_standard and not (task.is_bookkeeping or is_memory_work)


def fallback_advice(evidence: AdviceEvidence, explained: set[int]) -> Iterator[Finding]:
    """Tasks that are `explained` have advice of their own."""
    calls = sorted({task.instruction for task in evidence.tasks if task.backend is not None})
    groups = defaultdict(list)
    for position, (task, origin) in enumerate(zip(evidence.tasks, evidence.mapped.origins, strict=True)):
        if calls and _could_be_delegated(task) and position not in explained:
            groups[origin.op].append(position)
    shares = {op: evidence.share(positions).fraction for op, positions in groups.items() if op}
    of_whole_ops = _least_share_of_whole_ops(evidence)
    least = {op: LEAST_SHARE if len(evidence.kernels(groups[op])) > 2 else of_whole_ops for op in shares}
    costliest = [op for op in sorted(shares, key=lambda op: -shares[op]) if shares[op] >= least[op]][:_MOST_GROUPS]
    for op in costliest:
        positions = groups.pop(op)
        change = explanation(evidence, positions, op)
        kernels = evidence.kernels(positions)
        what = kernels[0] if len(kernels) == 1 else f"the pieces of {op} ({listed(kernels, 4)})"
        yield from _finding(evidence, positions, calls, what, change)
    rest = [position for positions in groups.values() for position in positions]
    if rest and evidence.share(rest).fraction >= of_whole_ops:
        what = f"{'other ops' if costliest else 'ops'} such as {listed(evidence.kernels(rest)[:5])}"
        cause = (
            " With etrecord=, they are grouped by the op that they come from." if evidence.mapped.graph is None else ""
        )
        yield from _finding(evidence, rest, calls, what, explanation(evidence, rest, None) + cause)


def _least_share_of_whole_ops(evidence: AdviceEvidence) -> float:
    if evidence.measured:
        # A cold run slows many small kernels far more than a few large ones.
        return 2 * _LEAST_TIME_OF_WHOLE_OPS if evidence.measured.is_cold else _LEAST_TIME_OF_WHOLE_OPS
    # At their upper bounds, activations can outweigh the weights more than they do in any real run.
    return math.inf if any(each.is_bound for each in evidence.amounts) else _LEAST_BYTES_OF_WHOLE_OPS


def _finding(evidence: AdviceEvidence, positions: list[int], calls: list[int], what: str, change: str) -> list[Finding]:
    share, where = evidence.share(positions), evidence.where(positions)
    gaps = {bisect(calls, evidence.tasks[position].instruction) for position in positions} - {0, len(calls)}
    every = len(calls) - 1
    places = f"at {len(gaps):,} of the {every:,} gaps between its calls"
    splits = f" That splits the delegate {f'into {len(calls):,} calls' if len(gaps) == every else places}."
    message = (
        f"{share.text} goes to {counted(len(positions), 'kernel')} outside the delegate: {what}, {where.text}."
        f"{splits if gaps else ''} {change}"
    )
    return advised("outside_delegate", share, where, message)


def undelegated_advice(evidence: AdviceEvidence) -> list[Finding]:
    """Kernels of a board's own library are its way to run products, and no backend takes a backward pass."""
    method, tasks = evidence.mapped.tasks.method, evidence.tasks
    if evidence.backends or trainable_values(evidence.program.container, method):
        return []
    positions = [at for at, task in enumerate(tasks) if _could_be_delegated(task) and evidence.amounts[at].flops]
    flops = sum(evidence.amounts[each].flops or 0 for each in positions)
    share = evidence.share(positions) if evidence.measured else evidence.flop_share(positions)
    if flops < _LEAST_FLOPS or share.fraction < LEAST_SHARE:
        return []
    cure = f"{OPTIMIZE_INEXACTLY} moves the float32 ones into XNNPACK, which may change the last bits. Or lower"
    can_move = evidence.can_optimize and movable(evidence, positions)
    message = (
        f"{method.name} has no delegate. {share.text} goes to {counted(len(positions), 'kernel')} "
        f"({listed(evidence.kernels(positions))}) of the kind that a backend runs far faster than portable code. "
        f"{cure if can_move else 'Lower'} the model with a partitioner, such as XnnpackPartitioner for a CPU."
    )
    about = evidence.places(positions)
    return [finding("no_delegate", message, severity="warning" if flops >= _COSTLY_FLOPS else "note", about=about)]
