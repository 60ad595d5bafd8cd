"""Advice on what to change in a model. Each piece names a module and its measured share. A sound model gets none."""

from collections.abc import Iterator

from lowerlens.base.findings import Finding
from lowerlens.formats.executorch.advice import (
    bounds,
    cross_attention,
    decoding,
    detours,
    fallbacks,
    ram,
    waste,
    weights,
)
from lowerlens.formats.executorch.advice.causes import ATTENTION
from lowerlens.formats.executorch.advice.evidence import AdviceEvidence


def advice(evidence: AdviceEvidence) -> Iterator[Finding]:
    yield from _advice_on_time(evidence)
    yield from weights.float_layer_advice(evidence)
    yield from weights.tied_embedding_advice(evidence)
    yield from decoding.cache_advice(evidence)
    yield from decoding.logits_advice(evidence)
    yield from cross_attention.cross_attention_advice(evidence)
    yield from bounds.bound_advice(evidence)
    yield from ram.ram_advice(evidence)


def _advice_on_time(evidence: AdviceEvidence) -> Iterator[Finding]:
    """A task counts towards one finding. Work that need not be done at all comes before work that is done slowly."""
    permutes, conversions = detours.cancelling_permutes(evidence.tasks), detours.cancelling_conversions(evidence.tasks)
    yield from detours.permute_advice(evidence, permutes)
    yield from detours.conversion_advice(evidence, conversions)
    explained = permutes | conversions
    # Decomposed attention has idle copies among its pieces, and is reported as one fault.
    attention = {at for at, origin in enumerate(evidence.mapped.origins) if origin.op == ATTENTION}
    for find, advise in ((waste.constant_work, waste.constant_advice), (waste.idle_copies, waste.copy_advice)):
        positions = find(evidence) - explained - attention
        if found := advise(evidence, positions):
            explained |= positions
            yield from found
    yield from fallbacks.fallback_advice(evidence, explained)
    yield from fallbacks.undelegated_advice(evidence)
