"""A decoder's step that projects the encoder's output to keys and values again."""

from lowerlens.base.findings import Finding
from lowerlens.base.units import counted
from lowerlens.formats.executorch.advice.evidence import AdviceEvidence, advised
from lowerlens.formats.executorch.layers.language import caches_of
from lowerlens.formats.executorch.layers.sizes import is_float
from lowerlens.formats.executorch.layers.tasks import Task, TaskOperand


def _is_step(evidence: AdviceEvidence) -> bool:
    """Whether it is called for one token after another."""
    if evidence.measured and evidence.measured.is_decode:
        return True
    method = evidence.mapped.tasks.method
    inputs = [tensor for value in method.inputs if (tensor := method.tensors_by_value.get(value))]
    tokens = [each for each in inputs if len(each.dims) == 2 and "int" in each.dtype]
    if not caches_of(evidence.program, method):
        # The caller may keep the cache, and pass it in by batch, head, position and feature.
        return any(each.dims[1] == 1 for each in tokens) and any(len(each.dims) == 4 for each in inputs)
    tokens = tokens or [each for each in inputs if len(each.dims) == 3]
    return any(each.dims[1] == 1 for each in tokens) or any(each.dynamism != "static" for each in tokens[:1])


def _activations(task: Task) -> TaskOperand | None:
    return task.inputs[task.work.left] if task.work and 0 <= task.work.left < len(task.inputs) else None


def _projections(evidence: AdviceEvidence) -> list[int]:
    """The first layers that read an input, if the keys that they make meet queries that do not depend on that input."""
    tasks, dependence = evidence.tasks, evidence.dependence
    # By input, the layers that read it alone; and by task, the most layers on a path to its result.
    layers: dict[int, list[int]] = {}
    depths: list[int] = []
    attended = set()
    for position, task in enumerate(tasks):
        depths.append(max((depths[each] for each in task.sources), default=0))
        if task.kind not in ("product", "attention") or (left := _activations(task)) is None:
            continue
        own, others = dependence.inputs_of(left), [each for each in task.inputs if each is not left]
        if task.kind == "product" and not any(map(dependence.inputs_of, others)):
            depths[-1] += 1
            if depths[-1] == 1 and own.bit_count() == 1 and not task.is_in_branch and _is_sequence(left):
                layers.setdefault(own, []).append(position)
        elif own:
            keys = (each for each in others if each.source is not None and depths[each.source] == 1)
            attended |= {mask for mask in map(dependence.inputs_of, keys) if not mask & own}
    return [position for mask, positions in layers.items() if mask in attended for position in positions]


def _is_sequence(operand: TaskOperand) -> bool:
    dims = operand.shape.dims or ()
    return len(dims) > 1 and dims[-2] > 1


def cross_attention_advice(evidence: AdviceEvidence) -> list[Finding]:
    method = evidence.mapped.tasks.method
    given = (method.tensors_by_value.get(value) for value in method.inputs)
    has_states = any(each and is_float(each.dtype) and len(each.dims) == 3 for each in given)
    if not (has_states and _is_step(evidence) and (positions := _projections(evidence))):
        return []
    share = evidence.share(positions) if evidence.measured else evidence.flop_share(positions)
    where = evidence.where(positions)
    message = (
        f"{share.text} goes to {counted(len(positions), 'layer')} that make the keys and values of cross-attention, "
        f"{where.text}. They depend on the encoder's output alone, and are recomputed at every step. Compute them once "
        f"with the encoder, and give them to {method.name} as inputs or keep them in its cache."
    )
    return advised("cross_attention_recomputed", share, where, message)
