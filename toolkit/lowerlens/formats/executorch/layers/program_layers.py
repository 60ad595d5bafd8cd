"""The layers of one method, with or without times."""

from collections.abc import Iterator

import pandas as pd

from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import frame_of
from lowerlens.base.gc_pause import collector_paused
from lowerlens.base.units import counted, format_share
from lowerlens.formats.executorch.advice import advice
from lowerlens.formats.executorch.advice.evidence import AdviceEvidence, Measured
from lowerlens.formats.executorch.layers.model_map import MappedMethod, ModelMap
from lowerlens.formats.executorch.layers.run_shapes import run_amounts
from lowerlens.formats.executorch.layers.tables import operation_rows, weight_rows
from lowerlens.formats.executorch.layers.tasks import TaskOrigin
from lowerlens.models.layers.gaps import Counted, over_a_run
from lowerlens.models.layers.model import LayerOperation, Layers, WeightUse
from lowerlens.models.place import places_in

# A few scalars that the exporter made are in no module, and are not worth a finding.
_UNNAMED_SHARE = 0.03


def evidence_of(model: ModelMap, method: str, tokens: int | None, measured: Measured | None = None) -> AdviceEvidence:
    mapped = model.method(method)
    with collector_paused():
        amounts = run_amounts(mapped, tokens, model.context.shapes or {})
    return AdviceEvidence(model.contents, mapped, amounts, measured)


def method_layers(name: str, model: ModelMap, evidence: AdviceEvidence) -> Layers:
    mapped, measured = evidence.mapped, evidence.measured
    with collector_paused():
        once = zip(operation_rows(mapped, evidence.amounts), evidence.tasks, strict=True)
        rows = [row if task.repeat == 1 else over_a_run(Counted(row, task.repeat)) for row, task in once]
        ram = evidence.ram
        rows = [row._replace(ram_bytes=ram.sizes[at], is_ram_partial=at in ram.partial) for at, row in enumerate(rows)]
        operations = frame_of(LayerOperation, rows if measured is None else _timed(rows, evidence, measured))
        weights = frame_of(WeightUse, weight_rows(mapped, model.weight_names))
    return Layers(
        name,
        operations,
        weights,
        pooled=_pooled_calls(mapped),
        run_ns=measured and measured.run_ns,
        findings=lambda: [*advice(evidence), *_limits(model, evidence, operations, weights)],
    )


def _pooled_calls(mapped: MappedMethod) -> set[int]:
    """A call's loose weights count in its own module, so they stand for its nodes' only if those are there too."""
    calls, owned = mapped.calls, zip(mapped.tasks.tasks, mapped.origins, strict=True)
    return mapped.tasks.pooled - {
        task.instruction
        for task, origin in owned
        if task.instruction in mapped.tasks.pooled and origin.module != calls.get(task.instruction, TaskOrigin()).module
    }


def _timed(rows: list[LayerOperation], evidence: AdviceEvidence, measured: Measured) -> list[LayerOperation]:
    """Time that is of no row gets a row of its own: what a delegate left unexplained, and jumps and moves."""
    method, left, calls = evidence.mapped.tasks.method, dict(measured.times), evidence.mapped.calls
    timed = [row._replace(time_ns=left.pop((row.instruction or 0, row.node), None)) for row in rows]
    instructions = {each.instruction: each for each in method.instruction_rows}
    for (number, _), time in left.items():
        each = instructions[number]
        op = f"{each.backend} (unexplained)" if number in calls else each.op or each.kind
        module, found_by = calls[number][:2] if number in calls else (None, None)
        row = LayerOperation(method.name, number, None, each.backend, op, module, found_by, time_ns=time)
        # A delegate's weights, FLOPs and RAM are in the rows of its nodes.
        timed.append(row._replace(weight_bytes=0, flops=0, ram_bytes=0))
    return sorted(timed, key=lambda row: row.instruction or 0)


def _limits(
    model: ModelMap, evidence: AdviceEvidence, operations: pd.DataFrame, weights: pd.DataFrame
) -> Iterator[Finding]:
    """What could not be told, and how to tell it."""
    is_named = weights["module"].notna() & (weights["module_from"] != "repeat")
    stored = weights.assign(is_named=is_named).groupby("weight").agg({"size_bytes": "first", "is_named": "any"})
    whole, unnamed = stored["size_bytes"].sum(), stored["size_bytes"][~stored["is_named"]].sum()
    if evidence.mapped.graph is None:
        has_checkpoint = model.context.checkpoint is not None
        message = "Without an ETRecord, only ops that read a named weight have a module. Pass etrecord= for the rest"
        message += "." if has_checkpoint else ", or weights= to name the weights from a checkpoint."
        if has_checkpoint and unnamed > _UNNAMED_SHARE * whole:
            message = (
                f"{format_share(unnamed, whole)} of the weights' bytes are not in the checkpoint: they were quantized "
                "or had a batch norm folded in, or the checkpoint belongs to another model. An ETRecord names those "
                "too."
            )
        yield finding("modules_unknown", message)
    nodes = operations.dropna(subset=["node", "time_ns"])
    if 2 * len(zeros := nodes[nodes["time_ns"] == 0]) > len(nodes):
        message = (
            f"The backend's clock is too coarse for {len(zeros):,} of {counted(len(nodes), 'timed node')}, which read "
            "0 ns. Their time is in the (unexplained) rows of their calls."
        )
        yield finding("coarse_clock", message, about=places_in(zeros)[1])
    if len(bounded := operations[operations["is_bound"]]):
        message = (
            f"The FLOPs and bytes of {counted(len(bounded), 'op')} are upper bounds, so they have no rates. Give the "
            "length that ran as tokens=, or the shape of each input as shapes=. No file records the position in a "
            "cache, or which branch was taken."
        )
        yield finding("figures_are_bounds", message, about=places_in(bounded)[1])
