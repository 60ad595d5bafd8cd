"""A module of a MIGraphX program as `Layers`."""

from itertools import chain

import pandas as pd

from lowerlens.base.frames import frame_of
from lowerlens.formats.migraphx import times
from lowerlens.formats.migraphx.checks import advice
from lowerlens.formats.migraphx.contents import ProgramContents
from lowerlens.formats.migraphx.ir import IrInstruction
from lowerlens.formats.migraphx.kernels import moved_bytes, operand_shapes
from lowerlens.formats.migraphx.owners import Owner, Owners, symbols_of
from lowerlens.formats.migraphx.packing import parameter_counts
from lowerlens.formats.migraphx.passes.draft import CONTROL_FLOW
from lowerlens.formats.migraphx.products import flops_of, group_flops
from lowerlens.formats.migraphx.schedule import IDLE_KINDS, module_steps
from lowerlens.models.layers.gaps import Counted, gap_findings, in_branches, over_a_run, total
from lowerlens.models.layers.model import LayerOperation, Layers, WeightUse
from lowerlens.models.layers.plain import plain_layers
from lowerlens.models.schedule.model import Step
from lowerlens.models.timeline.model import Timeline

_REMEDY = "A listing from before gpu::compile_ops, as in a MIGRAPHX_TRACE_COMPILE log, has the kernels' bodies."


def module_layers(name: str, contents: ProgramContents, module: str, suffix: str = "") -> Layers:
    """With the bodies of its branches and loops. `suffix` is that of the schedule's places."""
    listing, owners = contents.listing, contents.owners
    steps, instructions = module_steps(listing, contents.aliasing, module, suffix)
    modules = dict.fromkeys(method.removesuffix(suffix) for method in {step.method or "": None for step in steps})
    own_ns, may_not_run = _own_times(steps, instructions), in_branches(steps)
    operations: list[Counted] = []
    weights: list[WeightUse] = []
    for step, each in zip(steps, instructions, strict=True):
        if step.kind not in IDLE_KINDS:
            operations.append(_operation(contents, owners, step, each, own_ns[step.step], may_not_run[step.step]))
            weights += [_weight_use(owners, weight, operations[-1].once) for weight in owners.weights_read(each)]
    read = {use.weight for use in weights}
    unread = (each for name in modules for each in listing.modules[name] if each.identity not in read)
    weights += [_weight_use(owners, each) for each in unread if owners.is_weight(each)]
    counts = parameter_counts(listing, contents.aliasing) if weights else {}
    return Layers(
        name,
        frame_of(LayerOperation, map(over_a_run, operations)),
        frame_of(WeightUse, (use._replace(parameter_count=counts.get(use.weight)) for use in weights)),
        separator=owners.separator,
        run_ns=times.whole_run_ns(contents) if module == listing.root else None,
        findings=lambda: chain(advice(contents, modules, suffix), gap_findings(operations, _REMEDY)),
    )


def summary_layers(timeline: Timeline) -> Layers:
    """Of a perf report that has only its summary."""
    groups = plain_layers(timeline).operations
    return Layers(timeline.name, groups.assign(flops=pd.array(list(map(group_flops, groups["op"])), "Int64")))


def _own_times(steps: list[Step], instructions: list[IrInstruction]) -> list[float | None]:
    """A branch's or a loop's time includes that of its body. A body that several call is timed once, in the first."""
    own: list[float | None] = []
    seen: set[int] = set()
    for step, each in zip(steps, instructions, strict=True):
        own.append(None if each.duration_ns is None or each.identity in seen else max(each.duration_ns, 0))
        seen.add(each.identity)
        if step.parent is not None and (around := own[step.parent]) is not None:
            own[step.parent] = max(around - (own[-1] or 0), 0)
    return own


def _operation(
    contents: ProgramContents, owners: Owners, step: Step, each: IrInstruction, time_ns: float | None, may_not_run: bool
) -> Counted:
    listing, aliasing = contents.listing, contents.aliasing
    if each.op in CONTROL_FLOW:
        # The steps of its bodies have the FLOPs, unless this is a fragment without them.
        is_shown = each.modules and all(map(listing.modules.get, each.modules))
        flops = 0 if is_shown and step.kind in ("branch", "loop") else None
    else:
        flops = flops_of(listing, aliasing, each)
    weights = [weight.size_bytes for weight in owners.weights_read(each)]
    is_dynamic = any(shape and shape.dynamic for shape in (each.shape, *operand_shapes(listing, each)))
    once = LayerOperation(
        step.method,
        step.instruction,
        None,
        None,
        step.name,
        *owners.of_instruction(each),
        weight_bytes=total(weights)
        if all(aliasing.root(value) in listing.by_identity for value in each.inputs)
        else None,
        flops=flops,
        moved_bytes=None if each.op in CONTROL_FLOW else moved_bytes(listing, aliasing, each),
        is_bound=is_dynamic or may_not_run,
        time_ns=time_ns,
        origin=", ".join(symbols_of(each)) or None,
        detail=step.detail,
    )
    return Counted(once, step.repeat)


def _weight_use(owners: Owners, weight: IrInstruction, reader: LayerOperation | None = None) -> WeightUse:
    owner = owners.of_weight(weight)
    if owner.module is None:
        owner = Owner(reader.module, "reader") if reader and reader.module is not None else Owner()
    name = weight.parameter or weight.symbols or weight.attribute("id")
    dtype, dims = (weight.shape.dtype, weight.shape.dims) if weight.shape else (None, None)
    method, instruction = (reader.method, reader.instruction) if reader else (None, None)
    return WeightUse(weight.identity, name, weight.size_bytes, dtype, dims, *owner, method, instruction, None)
