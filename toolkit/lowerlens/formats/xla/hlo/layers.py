"""A program as `Layers`: its steps, with what its HLO module says of them, and the weights that they read."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import frame_of, rows_of
from lowerlens.formats.xla.hlo.arguments import Argument, readers_of
from lowerlens.formats.xla.hlo.costs import moved_bytes, work_of
from lowerlens.formats.xla.hlo.index import Indexed
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.formats.xla.hlo.naming import scopes_by_path
from lowerlens.formats.xla.hlo.owners import HloOwner
from lowerlens.formats.xla.hlo.products import is_product, own_flops
from lowerlens.formats.xla.hlo.schema import size_bytes
from lowerlens.formats.xla.hlo.scopes import SEPARATOR, is_by_position, primitive_of
from lowerlens.models.layers.gaps import Counted, gap_findings, in_branches, over_a_run, total
from lowerlens.models.layers.model import LayerOperation, Layers, WeightUse
from lowerlens.models.memory.model import MemoryPlan
from lowerlens.models.schedule.model import Schedule, Step

# Smaller constants are the scalars and indices of the code, and not arrays that the function closed over.
SMALLEST_CONSTANT = 1024


class Held(NamedTuple):
    """An argument that is a weight, or a constant that is large enough to be one."""

    number: int
    argument: Argument
    size_bytes: int | None
    readers: list[int]


def module_weights(module: HloModule) -> list[Held]:
    arguments, found = module.arguments, list[Held]()
    nodes = [(node, arguments[number]) for number, node in module.flow.arguments.items()]
    for node in module.flow.constants:
        nodes.append((node, Argument(node.name, module.shapes.of(node.instruction.stored.shape).shape)))
    for node, argument in nodes:
        size = module.shapes.of(node.instruction.stored.shape).size_bytes
        # A TPU pads even a scalar to a whole tile.
        is_large = (size_bytes(node.instruction.stored.shape, padded=False) or 0) >= SMALLEST_CONSTANT
        if argument.is_weight or (node.instruction.opcode == "constant" and is_large):
            found.append(Held(len(found), argument, size, [each.step or 0 for each in readers_of(node)]))
    return found


def weight_uses(weights: list[Held], operations: Mapping[int, Counted]) -> list[WeightUse]:
    """`operations` are by step. Empty where the file does not tell the weights from the other arguments."""
    readers = [[operations[step] for step in each.readers if step in operations] for each in weights]
    if not any(each.argument.is_weight for each in weights) and not any(
        one.once.flops for own in readers for one in own
    ):
        return []
    scopes = scopes_by_path(each.once.module for each in operations.values())
    return [use for each, own in zip(weights, readers, strict=True) for use in _uses(each, own, scopes)]


def _uses(held: Held, readers: list[Counted], scopes: dict[str, str]) -> Iterator[WeightUse]:
    # An optimizer reads every weight. A product tells whose it is, and so does a scan that takes one layer's part.
    weight = held.argument
    telling = [each.once for each in readers if each.once.module and (each.once.flops or each.repeat != 1)]
    by_reader = {each.instruction: each.module for each in telling}
    module, module_from = next(iter(by_reader.values()), weight.module), "reader"
    if weight.names_module:
        module, module_from, by_reader = weight.module, "argument", {}
    elif weight.path and (weight.path in scopes or not telling):
        module, module_from, by_reader = scopes.get(weight.path, weight.path), "argument", {}
    dtype, dims = (weight.shape.dtype, weight.shape.dims) if weight.shape else (None, None)
    # This type has only an exponent, and is for the scales of blocks.
    count = 0 if dtype == "f8e8m0fnu" else None
    for method, step in [(each.once.method, each.once.instruction) for each in readers] or [(None, None)]:
        own = by_reader.get(step, module)
        figures = held.size_bytes, dtype, dims
        yield WeightUse(
            held.number, weight.name, *figures, own, None if own is None else module_from, method, step, None, count
        )


# Their kind tells that they have no products, where the file has no HLO to say so.
_PLAIN_THUNKS = ("replica_id", "partition_id", "fft", "cub_sort", "cub_scan")
_IDLE = ("control", "async", "loop", "branch", "group")


def step_layers(
    module: HloModule,
    schedule: Schedule,
    instructions: Sequence[Indexed | None],
    weights: list[Held],
    memory: Callable[[], MemoryPlan] | None,
    advice: Callable[[], list[Finding]],
) -> Layers:
    """`instructions` has that of each step."""
    steps = rows_of(schedule.steps, Step)
    operations = {each.once.instruction or 0: each for each in _operations(module, steps, instructions)}
    uses = weight_uses(weights, operations)
    sizes: dict[int | None, list[int | None]] = defaultdict(list)
    for use in uses:
        sizes[use.instruction].append(use.size_bytes)
    rows = (
        over_a_run(row)._replace(weight_bytes=total(sizes[at] if row.once.node is None else []) if uses else None)
        for at, each in operations.items()
        for row in _by_product(module, each, instructions[at])
    )
    return Layers(
        schedule.name,
        frame_of(LayerOperation, rows),
        frame_of(WeightUse, uses) if uses else None,
        separator=SEPARATOR,
        findings=lambda: [*advice(), *_unnamed(weights), *gap_findings(list(operations.values()))],
        peak=lambda: memory().peak_by_module if memory else pd.DataFrame(),
    )


def _unnamed(weights: list[Held]) -> Iterator[Finding]:
    if names := [name for each in weights if (name := each.argument.name) and is_by_position(name)]:
        message = (
            f"The weights were passed by position, as {names[0]}, so the layers of one class count together. "
            "To tell them apart, give the model too: ll.load(..., model=model)."
        )
        yield finding("unnamed_weights", message)


def _by_product(module: HloModule, whole: Counted, instruction: Indexed | None) -> list[Counted]:
    """A kernel with the products of several instances keeps its time and its bytes, and a node has each one's FLOPs."""
    naming, once = module.owners.naming, whole.once
    if not once.flops or instruction is None or not naming.by_weights:
        return [whole]
    parts: list[tuple[HloOwner, int]] = []
    for each in (each for each, _ in module.index.inside(instruction) if is_product(each)):
        owner, flops = module.owners.named(each), own_flops(module.index, each) or 0
        sizes = naming.merged.get(each, {})
        shares = [(naming.instance(path), flops * size // sum(sizes.values())) for path, size in sizes.items()]
        parts += [(owner._replace(module=name), share) for name, share in shares] or [(owner, flops)]
    if len({owner.module for owner, _ in parts}) < 2 or sum(flops for _, flops in parts) != once.flops:
        return [whole]
    bare = once._replace(moved_bytes=0, detail=None)
    nodes = (
        bare._replace(node=at, module=own.module, module_from=own.module_from, source=own.source, flops=flops)
        for at, (own, flops) in enumerate(parts)
    )
    return [whole._replace(once=each) for each in (once._replace(flops=0), *nodes)]


def step_flops(operations: pd.DataFrame) -> "pd.Series[Any]":
    """By step, with those of its nodes."""
    return operations.groupby("instruction")["flops"].sum(min_count=1)


def _operations(module: HloModule, steps: list[Step], instructions: Sequence[Indexed | None]) -> Iterator[Counted]:
    """An instruction can become several thunks. The first kernel or library call among them has its figures."""
    containers, in_branch = {step.parent for step in steps}, in_branches(steps)
    working = [step for step in steps if step.step not in containers and step.kind not in _IDLE and step.repeat != 0]
    main: dict[Indexed | None, int] = {}
    for step in sorted(working, key=lambda step: step.kind not in ("kernel", "library")):
        main.setdefault(instructions[step.step], step.step)
    work = {each: work_of(module, each) for each in main if each}
    for step in working:
        once = LayerOperation(
            step.method, step.step, None, None, step.name, is_bound=in_branch[step.step], detail=step.detail
        )
        if step.kind in ("copy", "collective") or step.op in _PLAIN_THUNKS:
            once = once._replace(flops=0)
        if (instruction := instructions[step.step]) is None:
            yield Counted(once, step.repeat)
            continue
        owner = module.owners.of(instruction)
        once = once._replace(
            module=owner.module,
            module_from=owner.module_from,
            source=owner.source,
            stage=owner.stage,
            origin=primitive_of(step.scope),
        )
        flops, is_bound = work[instruction]
        is_main = main[instruction] == step.step
        if flops is not None:
            once = once._replace(flops=flops if is_main else 0)
        if is_main:
            once = once._replace(moved_bytes=moved_bytes(module.index, instruction), is_bound=once.is_bound or is_bound)
        yield Counted(once, step.repeat)
