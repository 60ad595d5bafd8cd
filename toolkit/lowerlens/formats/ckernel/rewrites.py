"""Lowering and code generation as users call them, with the graph before and after side by side."""

from collections.abc import Container, Iterator
from functools import partial
from itertools import count, repeat
from typing import NamedTuple

import pandas as pd

from lowerlens.base.artifact import origin_of
from lowerlens.base.errors import ArgumentTypeError, about_file
from lowerlens.base.frames import Lazy, frame_of, make_frame
from lowerlens.base.progress import working
from lowerlens.base.recipe import Control, Recipe
from lowerlens.base.units import counted, format_bytes, in_words
from lowerlens.formats.ckernel import c_source
from lowerlens.formats.ckernel.buffer_plan import ALIGNMENT, first_indices, is_enabled, lowered, runs_in
from lowerlens.formats.ckernel.graph import Graph, check_mode, needed_bytes, structure_of
from lowerlens.formats.ckernel.structure import MODES, GraphBuffer, Placement, Structure
from lowerlens.formats.ckernel.v8_graph import Staged
from lowerlens.models.rewrite import LISTING, Rewrite


class ListingRow(NamedTuple):
    module: str
    before: str
    after: str | None
    change: str | None = None
    reason: str | None = None
    before_buffer: str | None = None
    after_buffer: str | None = None


def lowering_listing(before: Structure, after: Structure, mode: str) -> pd.DataFrame:
    lines = frame_of(ListingRow, [*_buffer_lines(before, after, mode), *_node_lines(before, mode)])
    return make_frame(LISTING, lines.assign(identity=lines.index))


def _buffer_lines(before: Structure, after: Structure, mode: str) -> Iterator[ListingRow]:
    names = first_indices(before)
    for buffer, old, new in zip(before.buffers, before.plan or repeat(None), after.plan or (), strict=False):
        declared = f"{buffer.name}: {buffer.dtype}[{', '.join(map(str, buffer.dims))}]"
        name = f"layer 0 {buffer.name}" if buffer.scope == "layer" else buffer.name
        old_text = _placed(buffer, old) or declared
        if old == new:
            yield ListingRow("buffers", old_text, old_text, None, None, name, name)
        else:
            change, reason = "replaced" if new.size else "removed", _reason(buffer, new, before, mode, names)
            yield ListingRow("buffers", old_text, _placed(buffer, new), change, reason, name, name)


def _placed(buffer: GraphBuffer, place: Placement | None) -> str | None:
    if place is None or not place.size:
        return None
    return f"{buffer.name}: {place.arena} [{place.offset}:{place.offset + place.size}]"


def _reason(buffer: GraphBuffer, place: Placement, graph: Structure, mode: str, names: Container[str | None]) -> str:
    if not is_enabled(buffer, graph, mode):
        return _is_false(buffer.condition, mode) if buffer.condition else f"{mode} has no gradients"
    if buffer.alias_of in names:
        reason = f"an alias of {buffer.alias_of}, so it takes that buffer's place"
        return reason if place.size else f"{reason}, which is not planned yet"
    return f"{format_bytes(place.size)}, on the next multiple of {ALIGNMENT} in {place.arena}"


def _is_false(condition: str | None, mode: str) -> str:
    return f"its condition, {condition}, is false in {mode}"


def _node_lines(graph: Structure, mode: str) -> Iterator[ListingRow]:
    new_numbers = count()
    for number, node in enumerate(graph.nodes):
        text = f"layer {node.layer} {node.op} ({node.kernel})"
        if runs_in(node, mode):
            yield ListingRow("nodes", f"{number}: {text}", f"{next(new_numbers)}: {text}")
        else:
            yield ListingRow("nodes", f"{number}: {text}", None, "removed", _is_false(node.condition, mode))


CHANGES = {"change": "str", "before": "str", "after": "str", "reason": "str"}


def _checked_structure(graph: object) -> Structure:
    if not isinstance(graph, Graph):
        found = "a v8 file, which is lowered already" if isinstance(graph, Staged) else type(graph).__name__
        raise ArgumentTypeError(f"graph must be a C-Kernel IR v2 graph, not {found}.")
    return structure_of(graph)


def emit_schedule(
    graph: Graph,
    prefill: str | None = None,
    decode: str | None = None,
    backward: str | None = None,
    *,
    declarations: bool = False,
) -> str:
    """Write the C functions that dispatch a graph's nodes, as the engine's code generator does.

    Args:
        graph: An IR v2 graph, lowered or not.
        prefill: The runtime object of the prefill function: a C name, with optional member access or subscript.
            By default `ck_v2_prefill_runtime`.
        decode: The same for the decode function.
        backward: The same for the backward function.
        declarations: Make it a whole translation unit, which lacks only `ck_v2_dispatch_node`.

    Returns:
        The C source.

    Raises:
        UsageError: `graph` is not IR v2, or a symbol would not compile.
    """
    structure = _checked_structure(graph)
    symbols = c_source.runtime_symbols({"prefill": prefill, "decode": decode, "backward": backward})
    preamble = c_source.declarations(symbols) if declarations else []
    return "\n".join([*preamble, *(line for _, line in c_source.schedule_lines(structure, symbols)), ""])


def lower(graph: Graph, mode: str) -> Rewrite[Graph]:
    """Keep the nodes that run in a mode, and give every buffer its place.

    Args:
        graph: An IR v2 graph.
        mode: `prefill`, `decode` or `backward`.

    Returns:
        A rewrite whose `after` is the lowered graph.

    Raises:
        UsageError: `graph` is not IR v2, or `mode` is none of the three.
        RewriteError: The graph has no attention heads, which the engine's planner needs.
        FormatError: The config gives a buffer an impossible size.
    """
    before = _checked_structure(graph)
    check_mode(mode)
    with about_file(graph.name), working("Lowering", graph.name):
        after = Graph(graph.name, lowered(before, mode))
    listing = Lazy(partial(lowering_listing, before, structure_of(after), mode))
    control = Control("Mode", {name: name for name in MODES}, mode)
    return Rewrite(
        graph,
        after,
        lambda: _changes(listing()),
        headline=partial(_headline, graph, after),
        recipe=Recipe(f"ll.ckernel.lower(graph, {mode!r})", {"mode": control}, partial(lower, graph), origin_of(graph)),
        listing=listing,
    )


def _changes(listing: pd.DataFrame) -> pd.DataFrame:
    return make_frame(CHANGES, listing[listing["change"].notna()])


def _headline(before: Graph, after: Graph) -> str:
    kept, given = len(structure_of(after).nodes), len(structure_of(before).nodes)
    needs = in_words(f"{format_bytes(size)} of {arena}" for arena, size in needed_bytes(after).items())
    return (
        f"Lowering for {after.mode} keeps {kept:,} of {counted(given, 'node')}; "
        f"the whole model needs {needs or 'nothing'}"
    )
