"""Inputs that the program takes only in smaller sizes than its export declared."""

from collections.abc import Iterator, Mapping

from lowerlens.base.findings import Finding, finding
from lowerlens.formats.executorch.advice.evidence import AdviceEvidence
from lowerlens.formats.executorch.layers.sizes import value_of

# A range that reaches up to the largest integers stands for no maximum.
_NO_LIMIT = 2**62


def bound_advice(evidence: AdviceEvidence) -> Iterator[Finding]:
    graph, method = evidence.mapped.graph, evidence.mapped.tasks.method
    if graph is None or len(graph.user_inputs) != len(method.inputs):
        return
    for name, value in zip(graph.user_inputs, method.inputs, strict=True):
        tensor, sizes = method.tensors_by_value.get(value), graph.sizes.get(name or "", ())
        if tensor is None or len(sizes) != len(tensor.dims) or tensor.dynamism == "unbounded":
            continue
        for axis, (size, bound) in enumerate(zip(sizes, tensor.dims, strict=True)):
            if isinstance(size, str):
                takes = f"{'only' if tensor.dynamism == 'static' else 'at most'} {bound:,}"
                fact = f"{method.name} takes {takes} along dimension {axis} of its input {name}"
                yield from _compared(fact, bound, size, graph.bounds)


def _compared(fact: str, bound: int, formula: str, bounds: Mapping[str, int]) -> Iterator[Finding]:
    declared = value_of(formula, bounds)
    # The example may well be of the largest size on purpose.
    if formula.isidentifier() and (declared is None or declared >= _NO_LIMIT):
        message = (
            f"{fact}, though the export declared no maximum. ExecuTorch then plans for the example's size, and the "
            "runtime refuses a larger input. If you need one, export with torch.export.Dim(name, max=...)."
        )
        yield finding("bound_below_declared", message, severity="note")
    elif declared is not None and bound < declared:
        message = (
            f"{fact}, though the export declared up to {declared:,}. The runtime refuses a larger input. Lowering "
            "either narrowed the range or planned for the example's size, as HintBasedSymShapeEvalPass does. Export "
            "with an example of the largest size, and look for code that branches on this size."
        )
        yield finding("bound_below_declared", message, severity="warning")
