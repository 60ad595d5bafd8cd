"""Why some kernels stayed outside the delegates, and what cures that. Only XNNPACK's reasons are known."""

from collections import Counter

from lowerlens.base.units import in_words
from lowerlens.formats.executorch.advice.evidence import OPTIMIZE, OPTIMIZE_INEXACTLY, AdviceEvidence
from lowerlens.formats.executorch.advice.xnnpack_support import (
    XNNPACK,
    Cause,
    Reason,
    is_movable,
    kernel_name,
    packed_operands,
    refusal,
)
from lowerlens.formats.executorch.layers.tasks import Task, TaskOperand

ATTENTION = "scaled_dot_product_attention"
# The kernels with which decomposed attention gives zeros for a row that is wholly masked.
_GUARD = {"eq", "logical_not", "any", "where"}
_HAS_GUARD = "Attention has a guard against fully masked rows"
# A reason or a cure is named if it accounts for this much of the kernels' cost.
_LEAST_PART = 0.05
_REWRITE_ATTENTION = (
    'write attention as two products and a softmax (attn_implementation="eager" in transformers), or use '
    "ExecuTorch's custom_sdpa."
)
# For each reason, the sentence that gives it, and the change to the model or its export.
_WORDS = {
    Reason.NO_OP: ("XNNPACK's partitioner has no op for {}.", "use ops that XNNPACK has"),
    Reason.DTYPE: ("XNNPACK's partitioner does not take the dtype of {}.", "keep that arithmetic in float32"),
    Reason.FORM: ("XNNPACK's partitioner takes {}.", "use the form that XNNPACK takes"),
    Reason.CONSTANT_WEIGHT: (
        "XNNPACK needs stored weights, but the weights of {} are computed from other weights at every call.",
        "store the computed weight (for weight_norm, call torch.nn.utils.parametrize.remove_parametrizations)",
    ),
    Reason.DEQUANTIZED_WEIGHT: (
        "The weights of {} are dequantized at every call, as XNNPACK did not take them in their quantized form.",
        "quantize both weights and activations, with a scheme that XNNPACK runs",
    ),
    Reason.VARYING_WEIGHT: (
        "XNNPACK needs stored weights, but the weights of {} are inputs or are computed at run time.",
        "make the weight a parameter, or write a matrix product as bmm, which needs no stored weights",
    ),
    Reason.UNKNOWN: (
        "XNNPACK supports {}, and the file does not show why the partitioner skipped it.",
        "let the partitioner take {} (XnnpackPartitioner(verbose=True) logs its reasons)",
    ),
}


def explanation(evidence: AdviceEvidence, positions: list[int], origin: str | None) -> str:
    """The causes, then the rewrite that cures them if one does, then the change to the source."""
    has_guard = {kernel_name(evidence.tasks[each]) for each in positions} >= _GUARD
    guard = [f"{_HAS_GUARD}."] if has_guard else []
    is_attention = has_guard or origin == ATTENTION
    if XNNPACK not in evidence.backends:
        unknown = f"The file does not show why {in_words(sorted(evidence.backends))} did not take them."
        change = _REWRITE_ATTENTION if is_attention else "see its partitioner's log, or use ops that the backend runs."
        return " ".join([*guard, unknown, f"Before export, {change}"])
    causes = _main_causes(evidence, positions)
    cures = _cures(evidence, positions, has_guard)
    reasons = {reason: _WORDS[reason][0].format(subjects) for reason, subjects in causes.items()}
    if has_guard and Reason.NO_OP in reasons:
        # The finding has named these kernels already.
        guard, reasons[Reason.NO_OP] = [], f"{_HAS_GUARD}, and XNNPACK lacks its ops."
    changes = "; ".join(_WORDS[reason][1].format(subjects) for reason, subjects in causes.items())
    change = _REWRITE_ATTENTION if is_attention else f"{changes}."
    return " ".join([*guard, *reasons.values(), *cures, f"{'Or, before' if cures else 'Before'} export, {change}"])


def _cost(evidence: AdviceEvidence, positions: list[int]) -> float:
    return sum(evidence.costs[each] for each in positions)


def _main_causes(evidence: AdviceEvidence, positions: list[int]) -> dict[Reason, str]:
    """Each reason with the kernels that it holds for, the costliest first."""
    subjects: dict[Reason, Counter[str]] = {}
    for position in positions:
        reason, subject = _cause(evidence, evidence.tasks[position])
        subjects.setdefault(reason, Counter())[subject] += int(evidence.costs[position])
    least = _LEAST_PART * sum(each.total() for each in subjects.values())
    return {
        reason: _joined(reason, [name for name, _ in costs.most_common()])
        for reason, costs in sorted(subjects.items(), key=lambda item: -item[1].total())
        if costs.total() >= least
    }


def _joined(reason: Reason, subjects: list[str]) -> str:
    """A form is a phrase with commas of its own."""
    return "; and ".join(subjects[:3]) if reason == Reason.FORM else in_words(subjects, 4)


def _cause(evidence: AdviceEvidence, task: Task) -> Cause:
    if found := refusal(task, evidence.second_argument(task)):
        return found
    if task.instruction in evidence.dependence.reading_scalars:
        return Cause(Reason.FORM, f"{kernel_name(task)} only with sizes and positions that are fixed at export")
    reasons = (_weight_reason(evidence, each) for each in packed_operands(task))
    return Cause(next(filter(None, reasons), Reason.UNKNOWN), kernel_name(task))


def _weight_reason(evidence: AdviceEvidence, weight: TaskOperand) -> Reason | None:
    """None for a stored one."""
    # A linear layer that no backend took is decomposed into a permute of its weight, and a product.
    if weight.source is not None and (maker := evidence.tasks[weight.source]).kind == "permute" and maker.inputs:
        weight = maker.inputs[0]
    if weight.source is None and weight.weights:
        return None
    if weight.source is not None and evidence.tasks[weight.source].unpacks_weight:
        return Reason.DEQUANTIZED_WEIGHT
    return Reason.VARYING_WEIGHT if evidence.dependence.of_operand(weight) else Reason.CONSTANT_WEIGHT


def movable(evidence: AdviceEvidence, positions: list[int]) -> list[int]:
    """Those that `optimize(exact=False)` moves into XNNPACK."""

    def can_move(task: Task) -> bool:
        reason = _cause(evidence, task).reason
        lacks_filter = task.kind == "convolution" and reason in (Reason.VARYING_WEIGHT, Reason.DEQUANTIZED_WEIGHT)
        return is_movable(task) and reason != Reason.FORM and not lacks_filter

    return [each for each in positions if can_move(evidence.tasks[each])]


def _cures(evidence: AdviceEvidence, positions: list[int], has_guard: bool) -> list[str]:
    is_cured = has_guard and evidence.would_edit(positions, "attention_guard")
    cures = [f"{OPTIMIZE} replaces the guard with a cheap one, and keeps every bit."] if is_cured else []
    moved = movable(evidence, positions)
    if moved and _cost(evidence, moved) >= _LEAST_PART * _cost(evidence, positions) and evidence.can_optimize:
        kernels = in_words(evidence.kernels(moved), 4)
        cures.append(f"{OPTIMIZE_INEXACTLY} moves {kernels} into XNNPACK, which may change the last bits.")
    return cures
