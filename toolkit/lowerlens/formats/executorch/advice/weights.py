"""Weights that are larger than they need be: floats in a quantized model, and one matrix stored twice."""

import math
from collections.abc import Iterator
from functools import cache

from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import counted, listed
from lowerlens.formats.executorch.advice.evidence import LEAST_SHARE, AdviceEvidence, advised
from lowerlens.formats.executorch.layers.attribution import used_weights
from lowerlens.formats.executorch.layers.checkpoint import CheckpointTensor, fingerprint, is_comparable
from lowerlens.formats.executorch.layers.sizes import is_float
from lowerlens.formats.executorch.layers.tasks import Task, TaskWeight
from lowerlens.wire.duplicates import are_costly, first_copies


def _is_embedding(task: Task) -> bool:
    return task.kind == "lookup" and "embedding" in task.op.lower()


def _matrices(tasks: list[Task]) -> dict[int, TaskWeight]:
    """The main weight of each linear layer, convolution and embedding, by the position of its task."""
    found = {}
    for position, (task, weights) in enumerate(zip(tasks, used_weights(tasks), strict=True)):
        matrices = [weight for weight in weights if len(weight.shape.dims or ()) > 1 and weight.size]
        # Constant indices and masks can be larger than a small table.
        matrices = [weight for weight in matrices if weight.shape.dtype not in ("int64", "bool")]
        if matrices and (task.kind in ("product", "convolution") or _is_embedding(task)):
            found[position] = max(matrices, key=lambda weight: weight.size or 0)
    return found


def float_layer_advice(evidence: AdviceEvidence) -> Iterator[Finding]:
    matrices, tasks = _matrices(evidence.tasks), evidence.tasks
    floats = [position for position, weight in matrices.items() if is_float(weight.shape.dtype)]
    if len(floats) == len(matrices):
        return
    embeddings = [position for position in floats if _is_embedding(tasks[position])]
    layers = [position for position in floats if not _is_embedding(tasks[position])]
    for positions, noun, change in (
        (
            layers,
            "layer",
            "Check that the quantizer covers their kind of op, and that its group size divides their width.",
        ),
        (embeddings, "embedding", "Most quantizers skip embeddings, so quantize them in a separate step."),
    ):
        if not positions:
            continue
        size = sum({matrices[each].identity: matrices[each].size or 0 for each in positions}.values())
        share, time, where = evidence.weight_share(size), evidence.share(positions), evidence.where(positions)
        also = f", and {time.text}" if evidence.measured and time.fraction >= 0.01 else ""
        dtypes = listed(sorted({matrices[each].shape.dtype for each in positions}))
        if count := evidence.would_quantize(positions):
            which = f"{count:,} of them" if count < len(positions) else "it" if count == 1 else "them"
            change += f" ll.pte.quantize(program) quantizes {which} from the file alone."
        message = (
            f"{share.text}{also} {'go' if also else 'goes'} to {counted(len(positions), noun)} left in {dtypes} in a "
            f"model that is otherwise quantized, {where.text}. {change}"
        )
        yield from advised("float_in_quantized", max(share, time) if also else share, where, message)


def tied_embedding_advice(evidence: AdviceEvidence) -> Iterator[Finding]:
    """Only a layer of an embedding's very size and type is read."""
    matrices, tasks = _matrices(evidence.tasks), evidence.tasks
    readable = {at: each for at, each in matrices.items() if each.extent and not each.extent.missing_bytes}
    tables = {each.identity: at for at, each in readable.items() if _is_embedding(tasks[at])}
    layers = {each.identity: at for at, each in readable.items() if tasks[at].kind == "product"}
    print_of = cache(fingerprint)
    for lookup in tables.values():
        for product in (at for identity, at in layers.items() if identity not in tables):
            table, layer = readable[lookup], readable[product]
            share = evidence.weight_share(layer.size or 0)
            if _outline(table) != _outline(layer) or share.fraction < LEAST_SHARE:
                continue
            assert table.extent and layer.extent and table.size
            extents = [each.part(0, min(table.size, each.size)) for each in (table.extent, layer.extent)]
            if are_costly(extents):
                message = (
                    f"{evidence.where([product]).text} has the size and the type of the embedding, and may be a "
                    "second copy of it. They are on a server, and were not fetched to compare them. Download the file "
                    "to find out."
                )
                yield finding("copies_unknown", message)
                continue
            if first_copies(extents) == [0, 0]:
                change = "lowerlens.pte.deduplicate stores it once, though a backend may still pack a copy in RAM."
            elif (
                is_comparable(table.shape.dtype)
                and len({print_of(CheckpointTensor(table.shape.dtype, each)) for each in extents}) == 1
            ):
                change = (
                    "The copy is transposed, so use one matrix in both places, with a linear op that takes it as it is."
                )
            else:
                continue
            where = evidence.where([product])._replace(operations=evidence.places([lookup, product]))
            message = (
                f"{share.text} is a tied embedding that is stored twice: {evidence.where([lookup]).text} for the "
                f"lookup, and again {where.text} for the output layer. {change}"
            )
            yield from advised("tied_embedding_twice", share, where, message)


def _outline(weight: TaskWeight) -> tuple[object, ...]:
    dims = weight.shape.dims or ()
    return weight.size, weight.shape.dtype, math.prod(dims), max(dims)
