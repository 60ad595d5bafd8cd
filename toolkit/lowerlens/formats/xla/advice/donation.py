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
from lowerlens.formats.xla.hlo.copies import copies_of
from lowerlens.formats.xla.hlo.flow import FlowNode
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.formats.xla.hlo.roles import CACHE, OPTIMIZER
from lowerlens.formats.xla.hlo.scopes import BACKWARD, FORWARD
from lowerlens.models.memory.model import MemoryPlan
from lowerlens.models.shapes import Shape

# Counters and keys are returned anew too, and cost nothing.
_LEAST_BYTES, _LEAST_SHARE = 2**16, 0.05


def not_donated(subject: Subject) -> Iterator[Finding]:
    module = subject.module
    sizes = {
        at: module.shapes.of(each.instruction.stored.shape).size_bytes or 0
        for at, each in module.flow.arguments.items()
    }
    writers = _replaced(module)
    if (size := sum(sizes[number] for number in writers)) < max(_LEAST_BYTES, _LEAST_SHARE * sum(sizes.values())):
        return
    names = [module.arguments[number].name or f"argument {number}" for number in sorted(writers)]
    source = module.owners.of(writers[max(writers, key=sizes.__getitem__)].instruction).source
    message = (
        f"{format_bytes(size)} is held twice, because the call does not donate {arguments_text(names)}. The new values "
        f"that are made{where(source)} need bytes of their own. If you no longer need the old values, give jax.jit "
        "donate_argnums or donate_argnames."
    )
    if subject.plan is not None:
        gain = size - _displaced_bytes(subject.plan, size)
        if gain >= _LEAST_SHARE * size:
            message += f" That saves about {format_bytes(gain)}."
        else:
            message += " That saves little at this peak, because temporaries reuse the results' bytes there."
    yield subject.advice("not_donated", message, source, (each.instruction for each in writers.values()))


def _free_results(module: HloModule) -> dict[Shape | None, list[FlowNode]]:
    """By shape, what makes each result that lies in no argument's bytes. A gradient does not replace its weight."""
    aliased = {(*each.output_shape_index, 0)[0] for each in module.stored.input_output_alias.entries}
    root = module.index.entry.root
    shapes = (root.stored.shape.tuple_shapes or [root.stored.shape]) if root else []
    results: dict[Shape | None, list[FlowNode]] = defaultdict(list)
    for node in (*module.flow.steps, *module.flow.carries):
        if node.outputs and module.owners.of(node.instruction).stage not in (FORWARD, BACKWARD):
            for at in node.outputs:
                if at not in aliased and at < len(shapes):
                    results[module.shapes.of(shapes[at]).shape].append(node)
    return results


def _replaced(module: HloModule) -> dict[int, FlowNode]:
    """Each undonated argument that a result takes the place of, with what makes that result or copies the argument."""
    results, roles = _free_results(module), {each.role for each in module.arguments.values()}
    trains = OPTIMIZER in roles or any(each.stage == BACKWARD for each in module.owners.of_steps.values())
    copies = (module.flow.steps[each.step or 0] for each in copies_of(module) if each.cause == "not_donated")
    copy_of = {node.producers[0]: node for node in copies}
    # Donating a cache that is copied anyway saves nothing.
    left_alone, found = module.donated | set(copied_caches(module)), {}
    for number, node in module.flow.arguments.items():
        argument = module.arguments[number]
        if number in left_alone or not (candidates := results.get(argument.shape)):
            continue
        reader = next((each for each in node.consumers if each in candidates), None)
        # With no optimizer state, only a result that is made from a weight is known to be its update.
        is_update = argument.is_weight and trains and (reader is not None or OPTIMIZER in roles)
        if is_update or argument.role in (OPTIMIZER, CACHE) or node in copy_of:
            candidates.remove(writer := reader or candidates[0])
            found[number] = copy_of.get(node, writer)
    return found


def _displaced_bytes(plan: MemoryPlan, size: int) -> int:
    """Temporaries use a result's bytes until it is written. A donated argument's bytes are never free in that way."""
    temporaries, outputs = buffers_in(plan, "temporary"), buffers_in(plan, "output")
    lent = outputs[outputs["last_step"] < outputs.groupby("arena")["last_step"].transform("max")]
    return min(peak_bytes(pd.concat([temporaries, lent])) - peak_bytes(temporaries), size)
