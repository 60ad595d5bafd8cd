"""Convert a graph to frames, and convert frames that a user made or edited back to a graph."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.arguments import check_type
from lowerlens.base.errors import ArgumentTypeError, UsageError
from lowerlens.base.frames import frame_of
from lowerlens.base.units import listed
from lowerlens.formats.ckernel import buffer_plan
from lowerlens.formats.ckernel.structure import (
    ARENAS,
    BLOCKS,
    DIMENSIONS,
    ROLES,
    Binding,
    Dim,
    GraphBuffer,
    GraphNode,
    Structure,
    accesses,
    parse_dim,
    standard_dims,
    text_or_none,
)
from lowerlens.formats.ckernel.v2_json import MOST_BINDINGS, MOST_DIMS, checked_config


class NodeRow(NamedTuple):
    node: int
    layer: int
    op: str | None
    kernel: str | None
    dtype: str | None = None
    flag_bits: int | None = None
    condition: str | None = None
    section: str | None = None


class BindingRow(NamedTuple):
    node: int
    arg: str | None
    buffer: str | None
    access: str
    buffer_index: int | None = None
    as_written: str | None = None


class BufferRow(NamedTuple):
    name: str | None
    role: str
    dtype: str | None
    size_bytes: int | None
    scope: str = "global"
    dims: tuple[str, ...] | None = None
    alias_of: str | None = None
    condition: str | None = None
    optional: bool = False
    arena: str = "activations"
    offset_bytes: int | None = None


class FootprintRow(NamedTuple):
    arena: str
    true_bytes: int
    engine_plan_bytes: int
    engine_model_bytes: int
    layer_stride_bytes: int


def nodes_frame(graph: Structure) -> pd.DataFrame:
    rows = (
        NodeRow(number, node.layer, node.op, node.kernel, node.dtype, node.flags, node.condition)
        for number, node in enumerate(graph.nodes)
    )
    return frame_of(NodeRow, rows)


def bindings_frame(graph: Structure) -> pd.DataFrame:
    names: dict[int | None, str | None] = {index: buffer.name for index, buffer in enumerate(graph.buffers)}
    rows = (
        BindingRow(number, binding.arg, names.get(binding.buffer), access, binding.buffer, binding.written)
        for number, node in enumerate(graph.nodes)
        for binding, access in accesses(node)
    )
    return frame_of(BindingRow, rows)


def buffers_frame(graph: Structure) -> pd.DataFrame:
    values = buffer_plan.dimension_values(graph.config, graph.mode)
    rows = [
        BufferRow(
            name=buffer.name,
            role=buffer.role,
            dtype=buffer.dtype,
            size_bytes=buffer_plan.size_bytes(buffer, values),
            scope=buffer.scope,
            dims=tuple(map(str, buffer.dims)),
            alias_of=buffer.alias_of,
            condition=buffer.condition,
            optional=buffer.optional,
            arena=buffer.arena,
        )
        for buffer in graph.buffers
    ]
    if graph.plan:
        rows = [
            row._replace(arena=place.arena, offset_bytes=place.offset, size_bytes=place.size)
            for row, place in zip(rows, graph.plan, strict=True)
        ]
    return frame_of(BufferRow, rows)


def footprint_frame(graph: Structure, mode: str) -> pd.DataFrame:
    totals, layers = buffer_plan.plan_totals(buffer_plan.plan_buffers(graph, mode)), graph.config["num_layers"]
    rows = []
    for arena in ARENAS:
        engine = buffer_plan.lay_out_sections(graph, mode, arena, layers, as_engine=True)
        true = buffer_plan.lay_out_sections(graph, mode, arena, layers, as_engine=False)
        rows.append(FootprintRow(arena, true.total, totals[arena], engine.total, engine.stride))
    return frame_of(FootprintRow, rows)


@dataclass(frozen=True)
class _Row:
    """The cells of a row that are not missing. `argument` names its frame in errors."""

    argument: str
    cells: Mapping[str, Any]

    def text(self, column: str) -> str | None:
        return text_or_none(self.cells.get(column))

    def scalar(self, column: str, default: object = None) -> Any:
        value = self.cells.get(column, default)
        if pd.api.types.is_list_like(value):
            raise UsageError(f"In {self.argument}, {column} must be a single value, not {value!r}.")
        return value

    def one_of(self, column: str, allowed: Collection[str], default: str) -> str:
        value = self.cells.get(column, default)
        if not isinstance(value, str) or value not in allowed:
            raise UsageError(f"In {self.argument}, {value!r} is not a {column}. Choose from {listed(allowed, 20)}.")
        return value

    def whole(self, column: str, limit: int) -> int:
        value = self.cells.get(column, 0)
        if not isinstance(value, Real) or not 0 <= float(value) < limit or not float(value).is_integer():
            raise UsageError(
                f"In {self.argument}, {column} must be a whole number from 0 to {limit - 1}, not {value!r}."
            )
        return int(float(value))


def _rows(table: pd.DataFrame, argument: str, required: tuple[str, ...]) -> list[_Row]:
    check_type(table, argument, pd.DataFrame, "a DataFrame")
    if len(table) and (absent := [column for column in required if column not in table]):
        raise UsageError(f"{argument} lacks the column {listed(absent)}.")
    return [
        _Row(argument, {str(column): value for column, value in row.items() if _is_present(value)})
        for row in table.to_dict("records")
    ]


def _is_present(value: Any) -> bool:
    return pd.api.types.is_list_like(value) or not pd.isna(value)


def _plain(given: Mapping[str, Any], argument: str) -> dict[str, Any]:
    check_type(given, argument, Mapping, "a dict")
    return {key: value.item() if isinstance(value, np.generic) else value for key, value in given.items()}


def _checked_meta(meta: Mapping[str, Any]) -> dict[str, Any]:
    plain = _plain(meta, "meta")
    try:
        json.dumps(plain)
    except (TypeError, ValueError) as error:
        raise ArgumentTypeError(f"meta must hold only what JSON can ({error}).") from error
    return plain


def _dims(row: _Row) -> tuple[Dim, ...]:
    given = row.cells.get("dims", ())
    texts = given if pd.api.types.is_list_like(given) else str(given).split()
    dims = [parse_dim(str(text)) for text in texts]
    if len(dims) > MOST_DIMS or not all(dim and dim.name in DIMENSIONS for dim in dims):
        raise UsageError(
            f"In buffers, dims must be up to {MOST_DIMS} of {listed(DIMENSIONS, 20)}, "
            f"each like `head_dim*3/2`, not {given!r}."
        )
    return tuple(filter(None, dims)) or standard_dims(row.text("name"))


def _buffer(row: _Row) -> GraphBuffer:
    return GraphBuffer(
        name=row.text("name"),
        scope=row.one_of("scope", ("layer", "global"), "global"),
        role=row.one_of("role", ROLES, "activation"),
        dtype=row.one_of("dtype", BLOCKS, "fp32"),
        dims=_dims(row),
        alias_of=row.text("alias_of"),
        condition=row.text("condition"),
        optional=bool(row.scalar("optional")),
    )


def _binding(row: _Row, indices: Mapping[str | None, int], buffer_count: int) -> Binding:
    """A name decides; an index reaches the buffers that have none."""
    if (name := row.text("buffer")) is not None:
        return Binding(row.text("arg"), indices.get(name), name)
    index = row.scalar("buffer_index")
    return Binding(row.text("arg"), int(index) if index in range(buffer_count) else None, row.text("as_written"))


def _node(row: _Row, position: int, bound: Mapping[object, list[Binding]]) -> GraphNode:
    number = row.scalar("node", position)
    bindings = tuple(bound.get(number, ()))
    if len(bindings) > MOST_BINDINGS:
        raise UsageError(f"Node {number} has {len(bindings)} bindings; the engine holds at most {MOST_BINDINGS}.")
    return GraphNode(
        layer=row.whole("layer", 2**16),
        op=row.text("op"),
        kernel=row.text("kernel"),
        dtype=row.one_of("dtype", BLOCKS, "fp32"),
        flags=row.whole("flag_bits", 2**8),
        condition=row.text("condition"),
        bindings=bindings,
    )


def structure_of_frames(
    config: Mapping[str, Any],
    nodes: pd.DataFrame,
    bindings: pd.DataFrame,
    buffers: pd.DataFrame,
    meta: Mapping[str, Any],
) -> Structure:
    """Nodes take their new numbers from their order. Bindings of nodes that were filtered out go with them."""
    config = checked_config(_plain(config, "config"), UsageError)
    table = tuple(map(_buffer, _rows(buffers, "buffers", ("name",))))
    indices = buffer_plan.first_indices(Structure(config, table, ()))
    bound: dict[object, list[Binding]] = defaultdict(list)
    for row in _rows(bindings, "bindings", ("node", "arg")):
        bound[row.scalar("node")].append(_binding(row, indices, len(table)))
    built = tuple(_node(row, position, bound) for position, row in enumerate(_rows(nodes, "nodes", ("op",))))
    return Structure(config, table, built, _checked_meta(meta))
