"""A training step whose memory is mostly what the forward pass keeps for the backward pass."""

from collections import Counter
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import pandas as pd

from lowerlens.base.findings import Finding
from lowerlens.base.units import format_bytes, format_share
from lowerlens.formats.xla.advice.gains import at_peak, buffers_in, makers_of, peak_bytes, whole_bytes
from lowerlens.formats.xla.advice.subject import Subject
from lowerlens.formats.xla.advice.wording import where
from lowerlens.formats.xla.hlo.assignment import read_allocations
from lowerlens.formats.xla.hlo.flow import FlowNode
from lowerlens.formats.xla.hlo.holders import SAVED
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.formats.xla.hlo.products import is_product
from lowerlens.formats.xla.hlo.schema import first_array
from lowerlens.formats.xla.hlo.scopes import BACKWARD, FORWARD, RECOMPUTE
from lowerlens.models.memory.buffers import DEVICE

# Recomputing costs time, so it has to win a good part of the peak.
_LEAST_GAIN_SHARE, _LEAST_GAIN_BYTES = 0.2, 2**20
# From this share of the forward steps on, the author has chosen a policy, and what is saved is saved on purpose.
_CHOSEN_RECOMPUTE = 0.1


class _Blocks(NamedTuple):
    """The layers that the forward pass repeats."""

    repeats: int
    # What one hands to the next, which stays saved.
    input_bytes: int
    # The scan that runs them.
    loop: FlowNode | None


def saved_activations(subject: Subject) -> Iterator[Finding]:
    module = subject.module
    if not _is_mostly_temporaries(module):
        return
    stages = Counter(each.stage for each in module.owners.of_steps.values())
    if not stages[BACKWARD] or stages[RECOMPUTE] >= _CHOSEN_RECOMPUTE * stages[FORWARD]:
        return
    products = [node for node, each in module.owners.of_steps.items() if each.has_product and each.stage == FORWARD]
    if not products or (plan := subject.plan) is None:
        return
    temporaries, blocks, whole = buffers_in(plan, "temporary"), _blocks(module, products), whole_bytes(plan)
    last_product = max(subject.steps_of([products[-1].instruction]), default=0)
    gain = peak_bytes(temporaries) - peak_bytes(_checkpointed(temporaries, blocks, last_product))
    if gain < max(_LEAST_GAIN_SHARE * whole, _LEAST_GAIN_BYTES):
        return
    saved = at_peak(temporaries)
    saved = saved[saved["purpose"] == SAVED]
    size = int(saved["size_bytes"].sum())
    owner, source = (_largest(saved, name) for name in ("module", "source"))
    scan = module.owners.named(blocks.loop.instruction).source if blocks.loop else None
    target = f"the body of the scan{where(scan)}" if blocks.loop else "each layer"
    # The CPU recomputes unrolled layers long before it needs them, and so holds several at once.
    saves = "That saves" if blocks.loop else "On a GPU that saves"
    most = where(source if source != scan else None, owner)
    message = (
        f"{format_bytes(size)} of activations, {format_share(size, whole)} of the peak, is saved for the backward "
        f"pass{most and f', the largest part{most}'}. Wrap {target} in jax.checkpoint (nnx.remat, "
        f"eqx.filter_checkpoint). {saves} about {format_bytes(gain)}, for at most one more forward pass."
    )
    yield subject.advice("saved_activations", message, scan or source, makers_of(subject, saved))


def _is_mostly_temporaries(module: HloModule) -> bool:
    sizes = Counter[str | None]()
    for each in read_allocations(module.assignment.buffer_allocations, module.stored):
        sizes[each.role] += each.size_bytes * (each.space == DEVICE)
    # Temporaries pass through the results' bytes too.
    return sizes["temporary"] > sizes["parameter"]


def _largest(buffers: pd.DataFrame, column: str) -> str | None:
    sizes = buffers.groupby(column)["size_bytes"].sum()
    return str(sizes.idxmax()) if len(sizes) else None


def _blocks(module: HloModule, products: list[FlowNode]) -> _Blocks:
    """Layers that a Python loop calls share their stack frames, and those of a scan run once for each trip."""
    counts, sizes, loops = Counter[object](), dict[object, int](), dict[object, FlowNode]()
    for node in products:
        callers = module.flow.callers_of(node.instruction)
        # A loop around both passes, as over micro-batches, saves nothing from trip to trip.
        scans = [each for each in callers if each.opcode == "while" and module.owners.named(each).stage == FORWARD]
        trips = prod(module.loops.trip_count(each, callers[: callers.index(each)]) or 1 for each in scans)
        for each, _ in module.index.inside(node.instruction):
            if is_product(each):
                key = each.stored.metadata.stack_frame_id or module.owners.named(each).source
                counts[key] += trips
                size = module.shapes.of(first_array(each.stored.shape)).size_bytes or 0
                sizes[key] = min(sizes.get(key, size), size)
                if scans:
                    loops[key] = module.flow.by_instruction[scans[0]]
    products_by_count = Counter[int]()
    for count in counts.values():
        products_by_count[count] += count
    repeats = max(products_by_count, key=lambda count: (count > 1, products_by_count[count]), default=1)
    keys = [key for key, count in counts.items() if count == repeats]
    loop = next((loops[key] for key in keys if key in loops), None)
    # Layers that are written out one by one have about two products each.
    repeats = repeats if repeats > 1 else max(len(keys) // 2, 1)
    return _Blocks(repeats, min((sizes[key] for key in keys), default=0), loop)


def _checkpointed(temporaries: pd.DataFrame, blocks: _Blocks, last_product: int) -> pd.DataFrame:
    """Each layer keeps its input, and one layer at a time has its activations back. The loss keeps all of its own."""
    is_saved = temporaries["purpose"] == SAVED
    of_loss = is_saved & temporaries["scope"].notna() & (temporaries["instruction"] >= last_product).fillna(False)
    in_layers = temporaries[is_saved & ~of_loss]
    if in_layers.empty:
        return temporaries
    end, loss_end = in_layers["last_step"].max(), temporaries[of_loss].nlargest(1, "size_bytes")["last_step"].sum()
    # A scan's backward loop already takes about half of a layer's out of the stacks.
    size = peak_bytes(in_layers) // (blocks.repeats * (2 if blocks.loop else 1))
    one_layer = in_layers.head(1).assign(size_bytes=size, first_step=min(loss_end + 1, end), last_step=end)
    inputs = one_layer.assign(size_bytes=blocks.repeats * blocks.input_bytes, first_step=0)
    return pd.concat([temporaries.drop(index=in_layers.index), one_layer, inputs])
