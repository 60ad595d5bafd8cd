"""Data flow of an IR v2 graph, which stores no edges: its schedule, its buffers' lifetimes, and what looks wrong."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import Lazy, make_frame
from lowerlens.base.recipe import Recipe
from lowerlens.base.units import counted, format_bytes, listed
from lowerlens.formats.ckernel import c_source
from lowerlens.formats.ckernel.buffer_plan import (
    ALIGNMENT,
    Sections,
    dimension_values,
    first_indices,
    for_one_token,
    holds_scores,
    is_enabled,
    is_footer,
    lay_out_sections,
    size_bytes,
    touched_bytes,
)
from lowerlens.formats.ckernel.structure import MODES, Structure, accesses, is_in_place, is_known_op
from lowerlens.models.memory.buffers import Arena, Buffer
from lowerlens.models.memory.model import MemoryPlan
from lowerlens.models.schedule.model import (
    ACCESSES,
    STEPS,
    Attachments,
    Schedule,
    StepGraph,
)
from lowerlens.wire.limits import check_limit

# A layer's `input` is the `output` of the one before, and its `d_output` the `d_input` of the one after.
_LINKS = {"input": ("output", -1), "d_output": ("d_input", 1)}
_PROBLEMS = {
    "unresolved_binding": "In {}, a binding names no buffer of the graph: {}.",
    "direction_guessed": (
        "In {}, the engine does not know the op ({}), so only an arg named `out` or `output` counts as written."
    ),
    "gradient_overwritten": "In {}, a gradient that an earlier node wrote is overwritten rather than summed: {}.",
    "disabled_buffer": "In {}, a node writes to a buffer that has no room in this mode: {}.",
    "layer_order": (
        "In {}, {} is read before the layer that makes it has run. Backpropagation must go from the last layer down."
    ),
    "unwritten_read": "In {}, a buffer is read before anything has written it: {}.",
}


class LayerBuffer(NamedTuple):
    """A buffer, and for one of layer scope, which layer's copy."""

    buffer: int
    layer: int | None


class Touch(NamedTuple):
    node: int
    own: LayerBuffer
    # Where the data comes from, which differs from `own` across layers.
    source: LayerBuffer
    access: str


def natural_mode(graph: Structure) -> str:
    return graph.mode or ("backward" if any(node.is_backward for node in graph.nodes) else "prefill")


def copy_name(graph: Structure, copy: LayerBuffer) -> str:
    name = graph.buffers[copy.buffer].name or f"buffer {copy.buffer}"
    return name if copy.layer is None else f"layer {copy.layer} {name}"


def touches(graph: Structure) -> Iterator[Touch]:
    indices, layers = first_indices(graph), {node.layer for node in graph.nodes}
    for number, node in enumerate(graph.nodes):
        for binding, access in accesses(node):
            if binding.buffer is None:
                continue
            index = indices.get(graph.buffers[binding.buffer].alias_of, binding.buffer)
            buffer = graph.buffers[index]
            own = source = LayerBuffer(index, node.layer if buffer.scope == "layer" else None)
            if own.layer is not None and buffer.name in _LINKS:
                other, shift = _LINKS[buffer.name]
                if other in indices and node.layer + shift in layers:
                    source = LayerBuffer(indices[other], node.layer + shift)
            if is_in_place(node, binding):
                yield Touch(number, own, source, "read")
            yield Touch(number, own, source, access)


def graph_schedule(name: str, graph: Structure, recipe: Recipe) -> Schedule:
    sizes, found = touched_bytes(graph), list(touches(graph))
    accesses = {
        "step": [touch.node for touch in found],
        "arena": [graph.buffers[touch.source.buffer].arena for touch in found],
        "size_bytes": [sizes[touch.source.buffer] for touch in found],
        "access": [touch.access for touch in found],
        "buffer": [copy_name(graph, touch.source) for touch in found],
    }
    steps = {
        "step": range(len(graph.nodes)),
        "instruction": range(len(graph.nodes)),
        "name": [node.op or "none" for node in graph.nodes],
        "op": [node.op for node in graph.nodes],
        "lane": "main",
        "repeat": 1,
        "kind": "kernel",
        "detail": [node.kernel for node in graph.nodes],
        "scope": [f"layer {node.layer}" for node in graph.nodes],
    }
    # A lowered graph has the nodes of one mode, so only that mode's function is worth reading.
    symbols = c_source.runtime_symbols(dict.fromkeys([graph.mode] if graph.mode else MODES))
    code = partial(c_source.function_lines if graph.mode else c_source.schedule_lines, graph, symbols)
    return Schedule(
        name,
        StepGraph(make_frame(STEPS, steps), make_frame(ACCESSES, accesses)),
        Attachments(code=code and Lazy(code), recipe=recipe),
    )


def _score_findings(graph: Structure) -> Iterator[Finding]:
    if graph.mode != "decode":
        return
    values = dimension_values(graph.config, graph.mode)
    for index, (buffer, place) in enumerate(zip(graph.buffers, graph.plan or (), strict=False)):
        if holds_scores(buffer) and place.size > (needed := size_bytes(for_one_token(buffer), values)):
            message = (
                f"The engine's plan gives {buffer.name} {format_bytes(place.size)}, as for a prefill. One token needs "
                f"{format_bytes(needed)}. The stock graphs leave it out with the condition training_enabled."
            )
            yield finding("prefill_sized_scores", message, f"buffer {index}")


def flow_findings(graph: Structure) -> Iterator[Finding]:
    problems: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for number, node in enumerate(graph.nodes):
        problems["unresolved_binding"] += [
            (number, repr(each.written)) for each in node.bindings if each.buffer is None
        ]
        if node.bindings and not is_known_op(node):
            problems["direction_guessed"].append((number, repr(node.op)))
    found = list(touches(graph))
    ever_written = {touch.source for touch in found if touch.access == "write"}
    reads = {(touch.node, touch.source) for touch in found if touch.access == "read"}
    written: set[LayerBuffer] = set()
    for touch in found:
        buffer, is_backward = graph.buffers[touch.own.buffer], graph.nodes[touch.node].is_backward
        case = (touch.node, buffer.name or "unnamed")
        if touch.access == "write":
            if buffer.role == "grad" and touch.source in written and (touch.node, touch.source) not in reads:
                problems["gradient_overwritten"].append(case)
            if graph.mode and not is_enabled(buffer, graph, graph.mode):
                problems["disabled_buffer"].append(case)
            written.add(touch.source)
        elif touch.source not in written and touch.source != touch.own and touch.source in ever_written:
            problems["layer_order"].append(case)
        elif touch.source not in written:
            # The caller fills weights, inputs and globals, and the forward pass what the backward one reads.
            given = buffer.role in ("weight", "input") or touch.own.layer is None or buffer.name == "d_output"
            if not given and not (is_backward and buffer.role != "grad"):
                problems["unwritten_read"].append(case)
    for code, cases in problems.items():
        if cases:
            nodes, names = dict.fromkeys(node for node, _ in cases), dict.fromkeys(name for _, name in cases)
            message = _PROBLEMS[code].format(counted(len(nodes), "node"), listed(names))
            yield finding(code, message, f"node {listed(nodes)}", about=[(None, node, None) for node in nodes])
    yield from _score_findings(graph)


class _Planned(NamedTuple):
    arena: str
    name: str
    offset_bytes: int
    size_bytes: int
    first_step: int
    last_step: int
    pinned: bool
    role: str
    op: str | None
    detail: str
    instruction: int | None


class _Lifetimes:
    """When each copy of a buffer is needed, and which node makes it."""

    def __init__(self, graph: Structure) -> None:
        self.graph, self.last = graph, max(len(graph.nodes) - 1, 0)
        self.spans: dict[LayerBuffer, tuple[int, int]] = {}
        self.makers: dict[LayerBuffer, int] = {}
        for touch in touches(graph):
            for copy in {touch.own, touch.source}:
                # What is read before any write was made before the graph starts, unless another layer hands it over.
                starts_here = touch.access == "write" or copy != touch.source
                first, _ = self.spans.get(copy, (touch.node if starts_here else 0, 0))
                self.spans[copy] = first, touch.node
                if touch.access == "write":
                    self.makers.setdefault(copy, touch.node)
        self.layer_spans: dict[int, tuple[int, int]] = {}
        for number, node in enumerate(graph.nodes):
            first, _ = self.layer_spans.get(node.layer, (number, number))
            self.layer_spans[node.layer] = first, number

    def of(self, copy: LayerBuffer) -> tuple[int, int]:
        if copy in self.spans:
            return self.spans[copy]
        if copy.layer is not None:
            return self.layer_spans.get(copy.layer, (0, self.last))
        # The graph has no nodes for the embedding or the head, whose buffers are used at its two ends.
        return (self.last, self.last) if is_footer(self.graph.buffers[copy.buffer]) else (0, 0)


def graph_memory(name: str, graph: Structure) -> MemoryPlan:
    check_limit("rows", graph.config["num_layers"] * len(graph.buffers), "the number of buffers in all layers")
    layers = sorted({*range(graph.config["num_layers"]), *(node.layer for node in graph.nodes)})
    mode, lifetimes = natural_mode(graph), _Lifetimes(graph)
    rows, arenas = list[_Planned](), list[Arena]()
    for arena in ("activations", "grads", "weights"):
        sections = lay_out_sections(graph, mode, arena, len(layers), as_engine=False)
        if sections.total:
            arenas.append(Arena(arena, arena, sections.total, 0, None, None))
        rows += _planned(graph, sections, layers, lifetimes)
    buffers = [Buffer(**row._asdict(), alignment_bytes=ALIGNMENT) for row in rows]
    return MemoryPlan(name, buffers, arenas, [node.op or "none" for node in graph.nodes])


def _planned(graph: Structure, sections: Sections, layers: list[int], lifetimes: _Lifetimes) -> Iterator[_Planned]:
    weights = {buffer.name for buffer in graph.buffers if buffer.role == "weight"}
    for index, (offset, size) in sections.places.items():
        buffer = graph.buffers[index]
        is_weight, is_weights_gradient = buffer.role == "weight", (buffer.name or "").removeprefix("d_") in weights
        copies = (
            [LayerBuffer(index, layer) for layer in layers] if buffer.scope == "layer" else [LayerBuffer(index, None)]
        )
        for position, copy in enumerate(copies):
            first, last = lifetimes.of(copy)
            role = "temporary"
            if is_weight:
                role, first, last = "constant", 0, lifetimes.last
            elif is_weights_gradient or (buffer.name == "output" and copy.layer in layers[-1:]):
                role, last = "output", lifetimes.last
            yield _Planned(
                arena=buffer.arena,
                name=copy_name(graph, copy),
                offset_bytes=offset + position * sections.stride,
                size_bytes=size,
                first_step=first,
                last_step=last,
                pinned=is_weight,
                role=role,
                op=graph.nodes[first].op if copy in lifetimes.spans and not is_weight else None,
                detail=buffer.dtype,
                instruction=lifetimes.makers.get(copy),
            )
