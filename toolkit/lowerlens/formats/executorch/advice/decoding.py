"""What a language model spends on positions and tokens that nobody asked for."""

from collections import Counter
from collections.abc import Iterator

from lowerlens.base.findings import Finding
from lowerlens.base.units import format_bytes, format_share
from lowerlens.formats.executorch.advice.evidence import LEAST_SHARE, AdviceEvidence, Share, advised
from lowerlens.formats.executorch.layers.language import caches_of, token_axis
from lowerlens.formats.executorch.layers.tasks import Task
from lowerlens.formats.executorch.pte.tables import metadata

# A cache has to leave room for a longer conversation than the one that was recorded.
_SPARE_FACTOR = 4
# The constant methods in which exporters state a cache's length, the surer one first.
_LENGTH_METHODS = ("get_max_context_len", "get_max_seq_len")


def _cache_length(evidence: AdviceEvidence) -> int | None:
    """The one that the program states, else the longest dimension of its caches. They are all of one length."""
    caches = caches_of(evidence.program, evidence.mapped.tasks.method)
    stated = dict(metadata(evidence.program).to_numpy().tolist())
    for length in map(stated.get, _LENGTH_METHODS):
        if isinstance(length, int) and any(length in each.dims for each in caches):
            return length
    return Counter(max(each.dims) for each in caches).most_common(1)[0][0] if caches else None


def cache_advice(evidence: AdviceEvidence) -> Iterator[Finding]:
    used = evidence.measured and evidence.measured.most_positions
    length = _cache_length(evidence) if used else None
    if not used or length is None or length < _SPARE_FACTOR * used:
        return
    caches = [each for each in caches_of(evidence.program, evidence.mapped.tasks.method) if length in each.dims]
    size = sum(each.size_bytes or 0 for each in caches)
    whole = evidence.weight_bytes + sum(evidence.mapped.tasks.method.arena_sizes[1:])
    memory = Share(
        size / max(whole, size, 1), f"{format_bytes(size)}, {format_share(size, whole)} of weights and arenas"
    )
    touching = [at for at, task in enumerate(evidence.tasks) if any(each.is_state for each in task.inputs)]
    sweeping = [at for at, task in enumerate(evidence.tasks) if _sweeps(task, length)]
    time, where = evidence.share(sweeping), evidence.where(sweeping or touching)
    also = f", and ops that go over all of it take {time.text}" if time.fraction >= 0.01 else ""
    if max(memory, time).fraction < LEAST_SHARE:
        return
    # The smallest power of two that is at least twice what was used.
    tokens, change = 1 << (2 * used - 1).bit_length(), "export"
    if evidence.can_limit_context(tokens):
        change = f"ll.pte.limit_context(program, {tokens}) cuts it to {tokens:,}. Or export"
    message = (
        f"The cache holds {length:,} positions, and this trace fed it at most {used:,}. The cache takes "
        f"{memory.text}{also}, {where.text}. If real sequences are no longer than this, {change} with a shorter "
        "context length."
    )
    yield from advised("cache_too_long", max(memory, time), where, message)


def _sweeps(task: Task, length: int) -> bool:
    """A fused attention op stops at the position, and a lookup or a store touches a few rows."""
    if task.is_bookkeeping or task.weights or task.kind in ("attention", "lookup", "store"):
        return False
    return any(length in dims and len(dims) > 3 for each in task.inputs if (dims := each.shape.dims))


def logits_advice(evidence: AdviceEvidence) -> Iterator[Finding]:
    tasks, method = evidence.tasks, evidence.mapped.tasks.method
    axis, is_decode = token_axis(method), evidence.measured and evidence.measured.is_decode
    if axis is None or axis.length < 2 or is_decode or not caches_of(evidence.program, method):
        return
    for position in (at for at, task in enumerate(tasks) if task.is_returned and task.outputs):
        returned = tasks[position].outputs[0].shape.dims or ()
        head = _product_behind(tasks, position)
        if head is None or len(returned) < 2 or returned[-2] != axis.length:
            continue
        # A vocabulary is wider than the model, which tells logits from a last hidden state.
        work, inputs = tasks[head].work, tasks[head].inputs
        if work is None or work.left >= len(inputs) or returned[-1] <= (inputs[work.left].shape.dims or (0,))[-1]:
            continue
        share, where = evidence.flop_share([head]), evidence.where([head])
        time = evidence.share([head]) if evidence.measured else Share(0, "")
        message = (
            f"{share.text}{f', and {time.text},' if time.fraction else ''} go to logits for every token of the "
            f"prompt, {where.text}, though sampling needs only those of the last token. Select the last position "
            "before that layer: logits_to_keep=1 in transformers, or generate_full_logits=False in ExecuTorch's "
            "export_llm."
        )
        yield from advised("logits_for_every_token", max(share, time), where, message)


def _product_behind(tasks: list[Task], position: int) -> int | None:
    """Through what only reshapes, converts or scales its result."""
    while tasks[position].kind != "product":
        if len(sources := set(tasks[position].sources)) != 1:
            return None
        position = sources.pop()
    return position
