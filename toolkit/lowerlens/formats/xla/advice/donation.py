"""Arguments that the program could write over, if they were donated."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from lowerlens.base.findings import Finding
from lowerlens.base.units import format_bytes
from lowerlens.formats.xla.advice.caches import copied_caches
from lowerlens.formats.xla.advice.gains import buffers_in, peak_bytes
from lowerlens.formats.xla.advice.subject import Subject
from lowerlens.formats.xla.advice.wording import arguments_text, where
from lowerlens.formats.xla.hlo.arguments import CACHE, OPTIMIZER, WEIGHTS
from lowerlens.formats.xla.hlo.copies import copies_of
from lowerlens.formats.xla.hlo.flow import FlowNode
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.formats.xla.hlo.scopes import BACKWARD, FORWARD
from lowerlens.models.memory.model import MemoryPlan
from lowerlens.models.shapes import Shape

# Counters and keys are returned anew too, and cost nothing.
_LEAST_BYTES = 2**16


def not_donated(subject: Subject) -> Iterator[Finding]:
    module = subject.module
    arguments, writers = module.flow.arguments, _updated(module) | _copied(module)
    # Donating such a cache saves nothing until it is updated in place.
    for number in copied_caches(module):
        writers.pop(number, None)
    sizes = {number: module.shapes.of(arguments[number].instruction.stored.shape).size_bytes or 0 for number in writers}
    if (size := sum(sizes.values())) < _LEAST_BYTES:
        return
    names = [module.arguments[number].name or f"argument {number}" for number in sorted(writers)]
    source = module.owners.of(writers[max(sizes, key=sizes.__getitem__)].instruction).source
    message = (
        f"{format_bytes(size)} is held twice: {arguments_text(names)} is not donated, so the new values that are "
        f"made{where(source)} need bytes of their own. If you no longer need the old values, name the arguments in "
        "jax.jit's donate_argnames."
    )
    if subject.plan is not None:
        gain = size - _displaced_bytes(subject.plan, size)
        if gain >= size / 20:
            message += f" That saves about {format_bytes(gain)}."
        else:
            message += " That saves little at this peak, where activations borrow the results' bytes."
    yield subject.advice("not_donated", message, source, (each.instruction for each in writers.values()))


def _updated(module: HloModule) -> dict[int, FlowNode]:
    """Each undonated weight, optimizer state or cache that a result replaces, with what makes that result."""
    owners, roles = module.owners, {each.role for each in module.arguments.values()}
    trains = OPTIMIZER in roles or any(each.stage == BACKWARD for each in owners.of_steps.values())
    state = (WEIGHTS, OPTIMIZER, CACHE) if trains else (CACHE,)
    aliased = {(*each.output_shape_index, 0)[0] for each in module.stored.input_output_alias.entries}
    root = module.index.entry.root
    shapes = (root.stored.shape.tuple_shapes or [root.stored.shape]) if root else []
    results: dict[Shape | None, list[FlowNode]] = defaultdict(list)
    for node in (*module.flow.steps, *module.flow.carries):
        # A gradient has its weight's shape too, and does not replace it.
        if node.outputs and owners.of(node.instruction).stage not in (FORWARD, BACKWARD):
            for at in node.outputs:
                if at not in aliased and at < len(shapes):
                    results[module.shapes.of(shapes[at]).shape].append(node)
    found = {}
    for number, node in module.flow.arguments.items():
        argument = module.arguments[number]
        if argument.role in state and number not in module.donated and (candidates := results[argument.shape]):
            writer = next((each for each in node.consumers if each in candidates), None)
            writer = writer or (None if argument.is_weight and OPTIMIZER not in roles else candidates[0])
            if writer:
                candidates.remove(writer)
                found[number] = writer
    return found


def _copied(module: HloModule) -> dict[int, FlowNode]:
    """Each argument that is copied only because the program must not write over it, with its copy."""
    copies = (module.flow.steps[each.step or 0] for each in copies_of(module) if each.cause == "not_donated")
    return {node.producers[0].instruction.stored.parameter_number: node for node in copies}


def _displaced_bytes(plan: MemoryPlan, size: int) -> int:
    """Temporaries use a result's bytes until it is written. A donated argument has no such idle time to lend."""
    temporaries, outputs = buffers_in(plan, "temporary"), buffers_in(plan, "output")
    lent = outputs[outputs["last_step"] < outputs.groupby("arena")["last_step"].transform("max")]
    return min(peak_bytes(pd.concat([temporaries, lent])) - peak_bytes(temporaries), size)
