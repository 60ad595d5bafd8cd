"""`limit_context`: shorter caches, for ExecuTorch's Llama and for a static cache.

In the Llama, `update_cache` writes a call's tokens from a position on, and fails past the cache's end. Without a mask,
`custom_sdpa` reads up to the last of those tokens. So where nothing else touches a cache, its length affects no result.
"""

import math
from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any

from lowerlens.base.arguments import as_count
from lowerlens.base.artifact import origin_of
from lowerlens.base.errors import LowerlensError, RewriteError, UsageError, about_file
from lowerlens.base.progress import working
from lowerlens.base.recipe import Recipe, call_text
from lowerlens.base.units import format_tensor, listed
from lowerlens.formats.executorch.optimizer.editing import Editor
from lowerlens.formats.executorch.optimizer.graph import (
    DYNAMIC_VIEW,
    UNKNOWN,
    Argument,
    Edit,
    Items,
    MethodGraph,
    Node,
    Value,
)
from lowerlens.formats.executorch.optimizer.passes.constant_work import Room, fold_constant_work
from lowerlens.formats.executorch.optimizer.pipeline import run_passes
from lowerlens.formats.executorch.optimizer.reading import MAIN_ARENA
from lowerlens.formats.executorch.optimizer.report import edited
from lowerlens.formats.executorch.optimizer.static_cache import ContextAxes, UnprovedError, written_axis
from lowerlens.formats.executorch.pte.program import Program, contents_of
from lowerlens.formats.executorch.runtime.builds import open_program
from lowerlens.models.rewrite import Rewrite

_UPDATE, _ATTENTION = "llama::update_cache.out", "llama::custom_sdpa.out"
# Where each has its caches, and its position.
_CACHES, _POSITION = {_UPDATE: (1,), _ATTENTION: (1, 2)}, {_UPDATE: 2, _ATTENTION: 3}
_MASK, _IS_CAUSAL = 4, 6
_LENGTHS = ("get_max_context_len", "get_max_seq_len")
# By how much the file may grow so that the positions of a mask are stored. Those are then cut.
_MASK_ROOM = 2**21
_ADVICE = "Export it again with the shorter context."


def limit_context(program: Any, tokens: int) -> Rewrite[Program]:
    """Shorten the caches of a language model. This saves RAM, and also time if attention reads a whole cache.

    With ExecuTorch's Llama, results within the new length keep every bit. With Hugging Face's static cache, sums have
    fewer zero terms, so their last bits can differ, and `is_exact` is False.

    Args:
        program: A .pte, in any form that `load` takes.
        tokens: How many positions are left, for the prompt and the answer together.

    Returns:
        The rewrite, whose `after` can be saved.

    Raises:
        LowerlensError: The file is damaged, has no cache, or has one whose length may affect its results.
        ArgumentTypeError: `program` is not a program, or `tokens` is not an integer.
        UsageError: `tokens` is more than the caches hold, or less than a method of fixed length takes.
    """
    tokens, before = as_count(tokens, "tokens"), open_program(program)
    with about_file(before.name), working("Running limit_context on", before.name):
        editor, is_exact = _shortened(before, tokens)
        if editor.edits:
            editor.finish(deduplicates=False)
    call = call_text("ll.pte", limit_context, "program", {"tokens": tokens})
    return edited(editor, Recipe(call, origin=origin_of(before)), is_exact=is_exact)


def _shortened(program: Program, tokens: int) -> tuple[Editor, bool]:
    """All edits, yet to be written, and whether they keep every bit."""
    editor = Editor(program)
    caches = dict(_caches_by_method(editor))
    lengths = sorted({cache.dims[axis] for own in caches.values() for cache, axis in own.items()})
    if len(lengths) != 1:
        found = f"caches of {listed(map(str, lengths))} positions" if lengths else "no cache"
        raise RewriteError(f"has {found}, so there is no single context to limit.")
    if tokens > lengths[0]:
        raise UsageError(f"Its caches hold {lengths[0]:,} tokens, and cannot grow to {tokens:,}. Export it again.")
    if tokens == lengths[0]:
        return Editor(program, methods=()), True
    static = [method for method, own in caches.items() if any(map(_writes, own))]
    for method, own in caches.items():
        (_shorten_static if method in static else _shorten)(editor.graphs[method], method, own, tokens)
        editor.take_edits(method, "context")
    _state_lengths(editor, tokens)
    return editor, not static


def can_shorten(program: Program, tokens: int) -> bool:
    try:
        return bool(_shortened(program, tokens)[0].edits)
    except LowerlensError:
        return False


def _refusal(method: str, reason: str) -> RewriteError:
    return RewriteError(f"cannot be given a shorter context: in {method!r}, {reason}. {_ADVICE}")


def _writes(state: Value) -> list[tuple[Node, int, Value]]:
    """Each `index_put` into it, with its axis and its positions."""
    return [(node, *found) for node in state.readers if node.source is state and (found := written_axis(node))]


def _caches_by_method(editor: Editor) -> Iterator[tuple[str, dict[Value, int]]]:
    """Each cache with the axis of its positions."""
    contents = contents_of(editor.before)
    for method in contents.running_methods:
        name, state = method.name, contents.flow(method).state
        if not state:
            continue
        if name in editor.obstacles:
            raise _refusal(name, f"the method has state, and {editor.obstacles[name]}")
        graph = editor.graphs[name]
        # Exports can hold pairs of permutes and copies between a cache and its kernels.
        for pass_name in run_passes(graph, ("copies", "permutes")):
            editor.take_edits(name, pass_name)
        states = list(dict.fromkeys(each for node in graph.nodes() for each in node.inputs if each.is_state))
        caches = {state: axis for state in states for _, axis, _ in _writes(state)}
        if caches and not any(node.op in _CACHES for node in graph.nodes()):
            # The positions that a mask compares are then one constant, and those that are written one tensor.
            fold = partial(fold_constant_work, own_keys=(), room=Room(_MASK_ROOM), run=None)
            for pass_name in run_passes(graph, ("dead_work", "copies", "repeats", "constant_work"), fold):
                editor.take_edits(name, pass_name)
        else:
            caches = dict.fromkeys(states, 1)
            _check_fused(name, states)
        for cache, axis in caches.items():
            _check_storage(name, cache, axis)
        yield name, caches


def _check_storage(method: str, cache: Value, axis: int) -> None:
    described, table = f"the state {format_tensor(cache.dtype, cache.dims)}", cache.table or {}
    if cache.is_output or not cache.is_plain:
        raise _refusal(method, f"{described} is not a cache that only this method fills and reads")
    if table.get("allocation", {}).get("arena") != MAIN_ARENA:
        raise _refusal(method, f"{described} is shared with other methods, or belongs to the app")
    if table.get("extra", {}).get("external") or (table.get("data_index") and math.prod(cache.dims[:axis]) > 1):
        raise _refusal(method, f"{described} has an initial value that cannot be shortened")


def _check_fused(method: str, caches: list[Value]) -> None:
    for cache in caches:
        described = f"the state {format_tensor(cache.dtype, cache.dims)}"
        for node in cache.readers:
            places = {at for at, argument in enumerate(node.arguments) if argument is cache}
            if node.op not in _CACHES or not places <= set(_CACHES[node.op]):
                raise _refusal(method, f"{described} is used by {node.op}, so its length may affect the results")
            if node.op == _ATTENTION and not (node.literal(_IS_CAUSAL) is True and _is_none(node.arguments[_MASK])):
                raise _refusal(method, "the attention is not plainly causal, and its mask spans the whole cache")
        if len(cache.dims) != 4 or _UPDATE not in {node.op for node in cache.readers}:
            raise _refusal(method, f"{described} is not a cache that only this method fills and reads")
    kernels = [node for cache in caches for node in cache.readers]
    if len({(_number(node.arguments[_POSITION[node.op]]), node.source.dims[1:2]) for node in kernels}) > 1:
        raise _refusal(method, "the caches may be written and read at different positions")


def _shorten_static(graph: MethodGraph, method: str, caches: dict[Value, int], tokens: int) -> None:
    try:
        axes = ContextAxes(graph, caches, tokens)
    except UnprovedError as error:
        raise _refusal(method, str(error)) from None
    written = [positions for cache in caches for _, _, positions in _writes(cache) if positions.count > tokens]
    if fixed := [each.count for each in written if not each.is_dynamic]:
        raise UsageError(f"{method!r} takes {max(fixed):,} tokens at once, so the context cannot be shorter than that.")
    for cache, axis in caches.items():
        _cut(graph, cache, axis % len(cache.dims), tokens, "the cache holds only the positions that are left")
    axes.cut()
    # A file does not say which sizes go together. If this shortens one input too many, a call fails, but no result
    # changes.
    bounds = {each.count for each in written}
    for value in (each for each in graph.inputs if each.is_dynamic and each.dtype in ("int32", "int64")):
        if value.dims[-1] in bounds and value.readers:
            _cut(graph, value, len(value.dims) - 1, tokens, "a call cannot take more tokens than the caches hold")


def _is_none(argument: Argument) -> bool:
    return isinstance(argument, Value) and argument.kind == "null"


def _number(argument: Argument) -> Hashable:
    """How a number is computed, so that two which are equal in every call compare equal."""
    if not isinstance(argument, Value):
        return argument
    if argument.literal is not UNKNOWN and argument.kind == "int":
        return int(argument.literal)
    node = argument.maker
    if node is None or argument.is_mutable:
        return argument
    if node.name == "sym_size":
        return node.source, node.literal(1)
    if node.op == "executorch_prim::add.Scalar":
        return frozenset(map(_number, node.arguments[:2]))
    # Each of these hands on the one element that it is given.
    if (node.is_alias or node.name in ("_local_scalar_dense", "select_copy")) and not node.source.is_mutable:
        if node.source.count == 1:
            return _number(node.source)
        if node.name == "select_copy":
            return "element", node.source, node.literal(1), node.literal(2)
    return argument


def _token_count(update: Node) -> Hashable:
    """How many positions an update writes, or None if the file does not show that."""
    written = update.source
    if not written.is_dynamic:
        return written.dims[1]
    node = written.maker
    if node and node.op == DYNAMIC_VIEW and isinstance(sizes := node.arguments[1], Items):
        count = _number(sizes.values[1])
        return None if count == -1 else count
    return None


def _shorten(graph: MethodGraph, method: str, caches: dict[Value, int], tokens: int) -> None:
    updates = [node for cache in caches for node in cache.readers if node.op == _UPDATE]
    counts = {_token_count(node) for node in updates} - {None}
    if (most := max((node.source.dims[1] for node in updates), default=0)) > tokens:
        sequences = [each for each in graph.inputs if each.is_dynamic and (each, 1) in counts]
        if not sequences:
            raise UsageError(f"{method!r} takes {most:,} tokens at once, so the context cannot be shorter than that.")
        for value in sequences:
            _cut(graph, value, 1, tokens, "a call cannot take more tokens than the caches hold")
    for cache in caches:
        _cut(graph, cache, 1, tokens, "the cache holds only the positions that are left")
    constants = dict.fromkeys(each for node in graph.nodes() for each in node.inputs if each.data and each.is_plain)
    for value in constants if updates else ():
        position = _number(updates[0].arguments[_POSITION[_UPDATE]])
        is_longer = bool(value.dims) and value.dims[0] > tokens and not value.is_output
        if is_longer and all(_reads_written_rows(node, position, counts) for node in value.readers):
            assert value.data
            _cut(graph, value, 0, tokens, "the table is read only at positions that the caches hold")
            value.data, value.table = value.data.part(0, value.size), None


def _reads_written_rows(node: Node, position: Hashable, counts: set[Hashable]) -> bool:
    """Whether it is `table[position : position + count]`, as the rotary embedding is."""
    if node.op != "aten::slice_copy.Tensor_out" or node.literal(1) != 0:
        return False
    start, end = map(_number, node.arguments[2:4])
    return start == position and any(end == frozenset([position, count]) for count in counts)


def _cut(graph: MethodGraph, value: Value, axis: int, tokens: int, reason: str) -> None:
    old, size = format_tensor(value.dtype, value.dims), value.size
    value.dims = (*value.dims[:axis], min(tokens, value.dims[axis]), *value.dims[axis + 1 :])
    value.table = value.table and value.table | {"dims": value.dims}
    origin, new = next(iter(value.readers)).origin, format_tensor(value.dtype, value.dims)
    graph.edits.append(Edit(origin, "resized", old, new, reason, size - value.size))


def _state_lengths(editor: Editor, tokens: int) -> None:
    for name in (name for name in _LENGTHS if name in editor.trees):
        tree = editor.trees[name]
        match [tree["values"][index]["content"] for index in tree.get("outputs", ())]:
            case [("int", table)] if name not in editor.graphs:
                if (old := table.get("value", 0)) > tokens:
                    table["value"] = tokens
                    reason = "runners read it to learn how many tokens they may give"
                    editor.edits.append(("context", name, Edit(None, "replaced", str(old), str(tokens), reason, None)))
            case _:
                raise _refusal(name, "the result is not a plain number that could be lowered")
