"""Work that a run does not need: what depends on no input, and copies that change nothing."""

from collections.abc import Collection

from lowerlens.base.findings import Finding
from lowerlens.base.units import counted, listed
from lowerlens.formats.executorch.advice.evidence import LEAST_SHARE, OPTIMIZE, AdviceEvidence, advised
from lowerlens.formats.executorch.layers.sizes import shape_bytes
from lowerlens.formats.executorch.layers.tasks import Task
from lowerlens.formats.executorch.pte.dataflow import Dataflow
from lowerlens.formats.executorch.pte.training import trainable_values
from lowerlens.models.profile.op_names import stem

_COPIES = {"_clone_dim_order", "_to_copy", "_to_dim_order_copy", "alias_copy", "clone", "detach_copy"}
# These are plain copies if they keep the shape, which equal upper bounds do not prove.
_RESIZING = {"cat", "expand_copy", "narrow_copy", "repeat", "slice_copy", "view_copy"}
# Less than this costs little more than the calls of its kernels, which are a large share only of a tiny model.
_LEAST_BYTES = 16 << 10


def constant_work(evidence: AdviceEvidence) -> set[int]:
    method, tasks = evidence.mapped.tasks.method, evidence.tasks
    if not method.inputs or trainable_values(evidence.program.container, method):
        return set()
    found: set[int] = set()
    for position, task in enumerate(tasks):
        # Weights are quantized to keep them small, so storing their dequantized form would not help.
        if not (evidence.dependence.of_task[position] or task.unpacks_weight) and found.issuperset(task.sources):
            found.add(position)
    return {each for each in found if not (tasks[each].is_bookkeeping or _is_piece_of_linear(tasks, tasks[each]))}


def _is_piece_of_linear(tasks: list[Task], task: Task) -> bool:
    """The permute of a stored weight goes away once a backend takes the layer."""
    is_for_kernels = all(tasks[each].kind == "product" and tasks[each].backend is None for each in task.readers)
    return task.kind == "permute" and not task.sources and is_for_kernels


def constant_advice(evidence: AdviceEvidence, positions: Collection[int]) -> list[Finding]:
    share, size = evidence.share(positions), sum(evidence.amounts[each].moved_bytes or 0 for each in positions)
    if size < 2 * _LEAST_BYTES or share.fraction < LEAST_SHARE:
        return []
    where = evidence.where(positions)
    cure = f"{OPTIMIZE} computes it once, unless the file would grow by much. Or compute"
    message = (
        f"{share.text} goes to work that depends on no input, and so gives the same result at every call: "
        f"{counted(len(positions), 'op')} ({listed(evidence.kernels(positions), 4)}), {where.text}. "
        f"{cure if evidence.can_optimize else 'Compute'} it before export, and keep the result as a buffer."
    )
    return advised("constant_work", share, where, message)


def idle_copies(evidence: AdviceEvidence) -> set[int]:
    flow = evidence.flow
    last_change = {
        flow.owners.get(value, value): instruction.instruction
        for instruction, effect in zip(flow.instructions, flow.effects, strict=True)
        if not effect.aliases
        for value in effect.changed
    }

    def is_changed_later(task: Task) -> bool:
        """Then the copy keeps the two sides apart."""
        values = (each.value for each in (*task.inputs, *task.outputs) if each.value is not None)
        return any(last_change.get(flow.owners.get(each, each), -1) > task.instruction for each in values)

    return {at for at, task in enumerate(evidence.tasks) if _is_large_copy(task, flow) and not is_changed_later(task)}


def _is_large_copy(task: Task, flow: Dataflow) -> bool:
    if task.backend or stem(task.op) not in _COPIES | _RESIZING or (len(task.inputs), len(task.outputs)) != (1, 1):
        return False
    [given], [result] = task.inputs, task.outputs
    if given.value is None or result.value is None or result.is_state or task.is_returned or task.is_in_branch:
        return False
    before, after = flow.tensors[given.value], flow.tensors[result.value]
    is_same = (before.dtype, before.dims, before.dim_order) == (after.dtype, after.dims, after.dim_order)
    is_sure = stem(task.op) in _COPIES or not (given.is_dynamic or result.is_dynamic)
    return is_same and is_sure and (shape_bytes(result.shape) or 0) >= _LEAST_BYTES


def copy_advice(evidence: AdviceEvidence, positions: Collection[int]) -> list[Finding]:
    if (share := evidence.share(positions)).fraction < LEAST_SHARE:
        return []
    where = evidence.where(positions)
    cure = f"{OPTIMIZE} removes such copies, and keeps every bit. Or drop"
    message = (
        f"{share.text} goes to {counted(len(positions), 'large copy', 'large copies')} whose result equals the input "
        f"({listed(evidence.kernels(positions), 4)}), {where.text}. "
        f"{cure if evidence.would_edit(positions) else 'Drop'} them from the model, or with a pass before lowering."
    )
    return advised("idle_copy", share, where, message)
