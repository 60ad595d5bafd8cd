"""Read and write IR v2 JSON. Where the engine would coerce a value, the graph does too, and a finding says so.

Where the engine would coerce a value, the graph has the engine's and a finding says so.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from lowerlens.base.errors import FormatError, LowerlensError, RewriteError
from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import clipped, listed
from lowerlens.formats.ckernel.buffer_plan import ALIGNMENT, dimension_values, plan_totals
from lowerlens.formats.ckernel.structure import (
    ARENAS,
    DIMENSIONS,
    MODES,
    NAMED_DTYPES,
    REQUIRED_CONFIG,
    ROLES,
    Binding,
    Dim,
    GraphBuffer,
    GraphNode,
    Placement,
    Structure,
    standard_dims,
    text_or_none,
)

MOST_BINDINGS, MOST_DIMS = 24, 4
_NODE_KEYS = ("layer", "op", "kernel", "kernel_variant", "kernel_dtype", "flags", "condition", "bindings")
_COERCIONS = {
    "unknown_dtype": "The engine does not know the dtype {}, and uses fp32.",
    "unknown_role": "The engine does not know the role {}, and uses activation.",
    "unknown_scope": "The engine does not know the scope {}, and uses global.",
    "layer_coerced": "The engine keeps a layer as a 16-bit integer, so it does not read {} as written.",
    "flags_coerced": "The engine keeps flags in 8 bits, so it does not read {} as written.",
    "too_many_bindings": f"The engine keeps the first {MOST_BINDINGS} bindings of a node, and drops the rest of {{}}.",
    "binding_dropped": "The engine drops a binding whose arg is not a string: {}.",
    "shape_entry_dropped": (
        f"The engine drops shape entries that name no dimension or come after the first {MOST_DIMS}: {{}}."
    ),
    "undecoded_escape": "The engine leaves JSON escapes undecoded, so it may print or match {} differently.",
    "key_search": "The engine finds keys by text search, and will take an earlier {} for this node's key of that name.",
}


def is_v2(document: Any) -> bool:
    return (
        isinstance(document, dict)
        and "format" not in document
        and len(document.keys() & {"config", "buffers", "nodes"}) >= 2
    )


def _number(value: Any) -> float | None:
    return value if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf else None


def checked_config(config: Mapping[str, Any], error: type[LowerlensError]) -> dict[str, Any]:
    """`error` says whose fault a wrong value is: the file's or the caller's."""
    checked: dict[str, Any] = {}
    for key in (*REQUIRED_CONFIG, "vocab_size", "context_window"):
        value = _number(config.get(key))
        if value is None and key not in REQUIRED_CONFIG:
            value = 0
        if value is None or not 0 <= value < 2**31:
            found = f"is {config[key]!r}" if key in config else "is missing"
            raise error(f"`config.{key}` {clipped(found, 60)}; the engine requires a number of 0 or more.")
        checked[key] = int(value)
    return checked | {key: _number(config.get(key)) or 0 for key in ("rms_norm_eps", "rope_theta")}


def _dimension_name(entry: Mapping[str, Any]) -> str | None:
    """By name, else by `dim_id`, else by a number in `dim`."""
    if entry.get("dim") in DIMENSIONS:
        return str(entry["dim"])
    for key in ("dim_id", "dim"):
        if (number := _number(entry.get(key))) is not None and 0 <= int(number) < len(DIMENSIONS):
            return DIMENSIONS[int(number)]
    return None


def _factor(value: object) -> int:
    return min(max(int(_number(value) or 1), 1), 2**31)


def _quoted_words(key: str, value: object, bindings: list[Binding]) -> Collection[str | None]:
    """The strings that the engine's text search passes over in one member of a node."""
    if key == "bindings":
        return [word for binding in bindings for word in (binding.arg, binding.written)]
    if isinstance(value, str):
        return [value]
    return value.keys() if isinstance(value, dict) else ()


class _Parser:
    def __init__(self, has_escapes: bool) -> None:
        self.has_escapes = has_escapes
        self.coerced: dict[str, list[tuple[str, Any]]] = defaultdict(list)
        self.indices: dict[str | None, int] = {}

    def choice(self, entry: Mapping[str, Any], key: str, allowed: Collection[str], default: str, place: str) -> str:
        value = entry.get(key, default)
        if isinstance(value, str) and value in allowed:
            return value
        self.coerced[f"unknown_{key.removeprefix('kernel_')}"].append((place, value))
        return default

    def wrapped(self, entry: Mapping[str, Any], key: str, modulus: int, place: str) -> int:
        value = entry.get(key, 0)
        kept = int(_number(value) or 0) % modulus
        if kept != value:
            self.coerced[f"{key}_coerced"].append((place, value))
        return kept

    def text(self, entry: Mapping[str, Any], key: str, place: str) -> str | None:
        value = entry.get(key)
        if not isinstance(value, str):
            return None
        if self.has_escapes and (not value.isascii() or not value.isprintable() or any(c in value for c in '"\\/')):
            self.coerced["undecoded_escape"].append((place, value))
        return value if value.isascii() else text_or_none(value)

    def dims(self, shape: Any, place: str) -> tuple[Dim, ...]:
        dims: list[Dim] = []
        for entry in shape if isinstance(shape, list) else ():
            fields = entry if isinstance(entry, dict) else {}
            name = _dimension_name(fields)
            if name is None or len(dims) == MOST_DIMS:
                self.coerced["shape_entry_dropped"].append((place, entry))
            else:
                dims.append(Dim(name, _factor(fields.get("mult")), _factor(fields.get("div"))))
        return tuple(dims)

    def buffer(self, number: int, entry: Mapping[str, Any]) -> GraphBuffer:
        place = f"buffer {number}"
        name = self.text(entry, "name", place)
        if name is not None:
            self.indices.setdefault(name, number)
        return GraphBuffer(
            name,
            self.choice(entry, "scope", ("layer", "global"), "global", place),
            self.choice(entry, "role", ROLES, "activation", place),
            self.choice(entry, "dtype", NAMED_DTYPES, "fp32", place),
            self.dims(entry.get("shape"), place) or standard_dims(name),
            self.text(entry, "alias_of", place),
            self.text(entry, "condition", place),
            bool(entry.get("optional")),
        )

    def node(self, number: int, entry: Mapping[str, Any]) -> GraphNode:
        place, given = f"node {number}", entry.get("bindings", [])
        if not isinstance(given, list):
            raise FormatError(
                f"`bindings` of node {number} is {clipped(repr(given), 40).replace('None', 'null')}; "
                "the engine requires a list."
            )
        bindings = []
        for each in given:
            arg = self.text(each, "arg", place) if isinstance(each, dict) else None
            if arg is None:
                self.coerced["binding_dropped"].append((place, each))
            else:
                written = self.text(each, "buffer", place)
                bindings.append(Binding(arg, self.indices.get(written), written))
        if len(bindings) > MOST_BINDINGS:
            self.coerced["too_many_bindings"].append((place, len(bindings)))
        self.note_shadowed_keys(entry, bindings, place)
        kernel = self.text(entry, "kernel", place)
        return GraphNode(
            self.wrapped(entry, "layer", 2**16, place),
            self.text(entry, "op", place),
            self.text(entry, "kernel_variant", place) if kernel is None else kernel,
            self.choice(entry, "kernel_dtype", NAMED_DTYPES, "fp32", place),
            self.wrapped(entry, "flags", 2**8, place),
            self.text(entry, "condition", place),
            tuple(bindings[:MOST_BINDINGS]),
        )

    def note_shadowed_keys(self, entry: Mapping[str, Any], bindings: list[Binding], place: str) -> None:
        unseen = set(_NODE_KEYS)
        for key, value in entry.items():
            unseen.discard(key)
            if not unseen:
                return
            for word in sorted(unseen.intersection(_quoted_words(key, value, bindings))):
                self.coerced["key_search"].append((place, word))

    def findings(self) -> list[Finding]:
        return [
            finding(
                code,
                _COERCIONS[code].format(listed(dict.fromkeys(clipped(repr(value), 40) for _, value in cases))),
                listed(dict.fromkeys(place for place, _ in cases)),
            )
            for code, cases in self.coerced.items()
        ]


def _objects(document: Mapping[str, Any], key: str) -> list[Any]:
    entries = document.get(key)
    if not isinstance(entries, list) or not entries:
        raise FormatError(
            f"`{key}` is {'empty' if entries == [] else 'missing or not a list'}; "
            "the engine requires at least one entry."
        )
    if strays := [number for number, entry in enumerate(entries) if not isinstance(entry, dict)]:
        raise FormatError(f"entry {strays[0]} of `{key}` is not an object.")
    return entries


def _stored_plan(document: Mapping[str, Any], count: int) -> tuple[Placement, ...] | None:
    plan = document.get("memory_plan")
    rows = plan.get("buffers") if isinstance(plan, dict) else None
    if not isinstance(rows, list) or len(rows) != count or not all(isinstance(row, dict) for row in rows):
        return None
    stored = tuple(Placement(row.get("arena"), row.get("offset_bytes"), row.get("size_bytes")) for row in rows)
    sound = all(each.arena in ARENAS and all(type(n) is int and 0 <= n < 2**56 for n in each[1:]) for each in stored)
    return stored if sound else None


def parse_v2(document: Mapping[str, Any], has_escapes: bool) -> tuple[Structure, list[Finding]]:
    parser = _Parser(has_escapes)
    if not isinstance(document.get("config"), dict):
        raise FormatError("has no `config` object, which the engine requires.")
    config = checked_config(document["config"], FormatError)
    buffers = tuple(parser.buffer(number, entry) for number, entry in enumerate(_objects(document, "buffers")))
    nodes = tuple(parser.node(number, entry) for number, entry in enumerate(_objects(document, "nodes")))
    meta, lowering = (value if isinstance(value := document.get(key), dict) else {} for key in ("meta", "lowering"))
    mode = lowering.get("mode") if lowering.get("mode") in MODES else None
    findings = parser.findings()
    keys = list(document)
    if "memory_plan" in keys and keys.index("memory_plan") < keys.index("buffers"):
        message = (
            "The engine would take memory_plan.buffers for the buffer table if it read this file back. "
            "The frames have the real one."
        )
        findings.append(finding("engine_misreads_lowered", message))
    plan = _stored_plan(document, len(buffers)) if mode else None
    return Structure(config, buffers, nodes, meta, mode, plan), findings


def _refuse_losses(graph: Structure) -> None:
    if not graph.nodes or not graph.buffers:
        raise RewriteError("cannot be saved: IR v2 needs at least one node and one buffer.")
    dtypes = {buffer.dtype for buffer in graph.buffers} | {node.dtype for node in graph.nodes}
    if nameless := sorted(dtypes - set(NAMED_DTYPES)):
        raise RewriteError(
            f"cannot be saved: IR v2 has no name for {listed(nameless, 7)}, which would be read back as fp32."
        )
    for number, node in enumerate(graph.nodes):
        if any(
            each.arg is None or (each.buffer is not None and graph.buffers[each.buffer].name is None)
            for each in node.bindings
        ):
            raise RewriteError(
                f"cannot be saved: a binding of node {number} has no arg or a buffer with no name, and would be lost."
            )


def _buffer(buffer: GraphBuffer, values: Mapping[str, int]) -> dict[str, Any]:
    return {
        "name": buffer.name,
        "scope": buffer.scope,
        "role": buffer.role,
        "dtype": buffer.dtype,
        "optional": int(buffer.optional),
        "shape": [
            {"dim": dim.name, "dim_id": DIMENSIONS.index(dim.name), "mult": dim.mult, "div": dim.div}
            for dim in buffer.dims
        ],
        "resolved_shape": [values[dim.name] * dim.mult // dim.div for dim in buffer.dims],
        "alias_of": buffer.alias_of,
        "condition": buffer.condition,
    }


def _node(node: GraphNode, graph: Structure) -> dict[str, Any]:
    return {
        "layer": node.layer,
        "op": node.op,
        "kernel": node.kernel,
        "kernel_variant": node.kernel,
        "kernel_dtype": node.dtype,
        "flags": node.flags,
        "condition": node.condition,
        "bindings": [
            {"arg": each.arg, "buffer": each.written if each.buffer is None else graph.buffers[each.buffer].name}
            for each in node.bindings
        ],
    }


def to_document(graph: Structure) -> dict[str, Any]:
    """`buffers` goes before `memory_plan`, so that the engine's text search finds the right one."""
    _refuse_losses(graph)
    values = dimension_values(graph.config, graph.mode)

    document: dict[str, Any] = {
        "version": 2,
        "config": graph.config,
        "dimensions": [{"id": number, "name": name, "value": values[name]} for number, name in enumerate(DIMENSIONS)],
        "meta": graph.meta,
        "buffers": [_buffer(each, values) for each in graph.buffers],
        "nodes": [_node(each, graph) for each in graph.nodes],
    }
    if graph.mode and graph.plan:
        document["lowering"] = {"mode": graph.mode, "training": graph.mode == "backward", "tokens": values["tokens"]}
        if graph.mode == "decode":
            document["lowering"]["base_context_window"] = graph.config["context_window"]
        rows = [
            {
                "name": buffer.name,
                "arena": place.arena,
                "offset_bytes": place.offset,
                "size_bytes": place.size,
                "enabled": place.size > 0,
            }
            for buffer, place in zip(graph.buffers, graph.plan, strict=True)
        ]
        document["memory_plan"] = {
            "alignment_bytes": ALIGNMENT,
            "total_bytes": plan_totals(graph.plan),
            "buffers": rows,
        }
    return document
