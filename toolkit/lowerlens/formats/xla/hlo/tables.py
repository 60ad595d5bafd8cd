"""The frames of an HLO module."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from math import prod
from typing import NamedTuple

import pandas as pd

from lowerlens.base.frames import frame_of
from lowerlens.formats.xla.fields import text
from lowerlens.formats.xla.hlo.flow import CALLERS
from lowerlens.formats.xla.hlo.index import Body, Indexed
from lowerlens.formats.xla.hlo.layers import step_flops
from lowerlens.formats.xla.hlo.mesh import Axes
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.models.layers.model import Layers
from lowerlens.models.profile.model import step_operations
from lowerlens.models.schedule.model import Schedule, graph_of
from lowerlens.models.shapes import Dims, Shapes

# So many rows are turned into columns while they are still in the processor's cache.
_BATCH = 2**14
_ROLES = {"fusion": "fusion", "call": "call", "conditional": "branch", "async-start": "asynchronous"}


class ComputationRow(NamedTuple):
    computation: str
    role: str | None
    callers: tuple[str, ...]
    instructions: int
    root: str | None


class InstructionRow(NamedTuple):
    computation: str
    name: str
    op: str
    step: int | None
    module: str | None
    module_from: str | None
    stage: str | None
    source: str | None
    scope: str | None
    shape_text: str | None
    size_bytes: int | None
    operands: tuple[str, ...]
    target: str | None


class ParameterRow(NamedTuple):
    parameter: int
    name: str | None
    role: str | None
    module: str | None
    shape_text: str | None
    size_bytes: int | None
    dims: Dims | None
    global_dims: Dims | None
    copies: int | None
    mesh_axes: tuple[Axes, ...] | None
    donated: bool
    is_weight: bool


def computations_frame(module: HloModule) -> pd.DataFrame:
    index, callers = module.index, defaultdict[Body, list[str]](list)
    roles = {index.entry: "entry"}
    for each in (each for body in index.bodies for each in body.instructions):
        for at, body in enumerate(index.called(each)):
            callers[body].append(each.name)
            loop_role = "condition" if at else "body"
            roles.setdefault(body, loop_role if each.opcode == "while" else _ROLES.get(each.opcode, "applied"))
    rows = (
        ComputationRow(
            each.name,
            roles.get(each),
            tuple(callers[each]),
            len(each.instructions),
            each.root.name if each.root else None,
        )
        for each in index.bodies
    )
    return frame_of(ComputationRow, rows)


def instructions_frame(module: HloModule) -> pd.DataFrame:
    rows = _instruction_rows(module)
    parts = [frame_of(InstructionRow, islice(rows, _BATCH))]
    while len(parts[-1]) == _BATCH:
        parts.append(frame_of(InstructionRow, islice(rows, _BATCH)))
    return pd.concat(parts, ignore_index=True)


def _instruction_rows(module: HloModule) -> Iterator[InstructionRow]:
    owners, nodes = module.owners, module.flow.by_instruction
    for body in module.index.bodies:
        for each in body.instructions:
            node, sized = nodes.get(each), module.shapes.of(each.stored.shape)
            owner = owners.of_steps[node] if node else owners.named(each)
            yield InstructionRow(
                body.name,
                each.name,
                each.opcode,
                node.step if node else None,
                owner.module,
                owner.module_from,
                owner.stage,
                owner.source,
                each.op_name or None,
                sized.text,
                sized.size_bytes,
                tuple([operand.name for operand in each.operands]),
                text(each.stored.custom_call_target) or None if each.opcode == "custom-call" else None,
            )


def parameter_rows(module: HloModule) -> Iterator[ParameterRow]:
    for number, node in sorted(module.flow.arguments.items()):
        argument, sized = module.arguments[number], module.shapes.of(node.instruction.stored.shape)
        stored, size = sized.shape.dims if sized.shape else None, sized.size_bytes
        shard = module.placement.shard(node.instruction, stored)
        if size and stored and shard.dims != stored:
            size = None if shard.dims is None else size * prod(shard.dims) // prod(stored)
        yield ParameterRow(
            parameter=number,
            name=node.instruction.op_name or None,
            role=argument.role,
            module=argument.module,
            shape_text=sized.text,
            size_bytes=size,
            donated=number in module.donated,
            is_weight=argument.is_weight,
            **shard._asdict(),
        )


def shapes_of(module: HloModule, each: Indexed) -> tuple[Shapes | None, Shapes | None]:
    """Its inputs and outputs. Those of a loop are all that it carries, and say nothing of the loop."""
    if each.opcode in CALLERS:
        return None, None
    *inputs, output = (module.shapes.of(one.stored.shape).shape for one in (*each.operands, each))
    return tuple(filter(None, inputs)), (output,) if output else None


def hlo_operations(module: HloModule, schedule: Schedule, layers: Layers) -> pd.DataFrame:
    """A row for each step. One that is not among the layers' operations does no work of its own."""
    steps = module.flow.steps
    shapes = [shapes_of(module, node.instruction) for node in steps]
    return step_operations(graph_of(schedule).steps, [None] * len(steps)).assign(
        inputs=pd.Series([each[0] for each in shapes], dtype=object),
        outputs=pd.Series([each[1] for each in shapes], dtype=object),
        module=pd.array([module.owners.of_steps[node].module for node in steps], "str"),
        flops=step_flops(layers.operations).reindex(range(len(steps)), fill_value=0).array,
    )
