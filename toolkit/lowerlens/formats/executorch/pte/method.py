"""One method of a program, decoded into columns."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.errors import FormatError
from lowerlens.base.frames import columns_of, make_frame, masked, rows_of_columns
from lowerlens.formats.executorch.dtypes import LARGEST_BYTES, dtype_name, tensor_bytes
from lowerlens.formats.executorch.pte.schema import INSTRUCTION_KINDS, VALUE_KINDS
from lowerlens.models.shapes import Shape
from lowerlens.wire.buffer import Column, Ints
from lowerlens.wire.flatbuffer import Tables
from lowerlens.wire.source import Extent


class Tensor(NamedTuple):
    method: str
    value: int
    dtype: str
    dims: tuple[int, ...]
    size_bytes: int | None
    storage: str
    name: str | None
    arena: int | None
    offset_bytes: int | None
    data_index: int | None
    dim_order: tuple[int, ...]
    dynamism: str | None
    is_input: bool
    is_output: bool


class PteInstruction(NamedTuple):
    method: str
    instruction: int
    kind: str
    op: str | None
    chain: int
    delegate: int | None
    backend: str | None
    jump_to: int | None
    arguments: tuple[int, ...]


TENSORS, INSTRUCTIONS = columns_of(Tensor), columns_of(PteInstruction)
_tensor_bytes = cache(tensor_bytes)


@dataclass(frozen=True)
class Delegate:
    backend: str
    in_segment: bool
    index: int
    compile_specs: list[tuple[str, Extent]]


@dataclass(frozen=True)
class ArenaScratch:
    """Arena bytes that a delegate call owns and no tensor describes. `step` counts across chains."""

    step: int
    arena: int
    offset: int
    size: int


def _lookup(labels: list[str], codes: Column, known: Column | bool = True) -> list[str | None]:
    usable = known & (codes >= 0) & (codes < len(labels))
    return list(map([*labels, None].__getitem__, np.where(usable, codes, len(labels)).tolist()))


def shape_of(tensor: Tensor) -> Shape:
    return Shape(tensor.dtype, tensor.dims, "weight" if tensor.storage in ("constant", "external") else None)


def _arena_offsets(allocations: Tables) -> Ints:
    return allocations.ints("offset_low") + (allocations.ints("offset_high") << 32)


class Method:
    def __init__(self, table: Tables) -> None:
        self._table = table
        self.name = table.texts("name")[0]
        self.inputs: list[int] = table.vectors("inputs").values.tolist()
        self.outputs: list[int] = table.vectors("outputs").values.tolist()
        self.arena_sizes: list[int] = table.vectors("arena_sizes").values.tolist()
        self._values = table.items("values")
        self._chains = table.items("chains")
        self._instructions, self._chain_lengths = self._chains.tables("instructions")
        self.value_count, self.instruction_count = len(self._values), len(self._instructions)
        self._literals_by_kind: dict[str, dict[int, object]] = {}

    @cached_property
    def value_kinds(self) -> list[str]:
        names = dict(enumerate(VALUE_KINDS.members, 1))
        return [names.get(tag, "unknown") for tag in self._values.tags("content").tolist()]

    @cached_property
    def lists(self) -> dict[int, tuple[int, ...]]:
        """The values inside each list of tensors or ints, whose items are indices and not literals."""
        found: dict[int, tuple[int, ...]] = {}
        for kind in (each for each in ("int_list", "tensor_list", "optional_tensor_list") if each in self.value_kinds):
            rows, lists = self._values.member("content", kind)
            found.update(zip(rows.tolist(), lists.vectors("items").tuples(), strict=True))
        return found

    def literals(self, values: list[int]) -> list[object]:
        """What some values hold before the method runs. A list is a tuple, and a tensor is None."""
        return [self._literals(self.value_kinds[value]).get(value) for value in values]

    def _literals(self, kind: str) -> dict[int, object]:
        """All values of a kind are read together, since one costs as much as a thousand."""
        if kind not in self._literals_by_kind:
            self._literals_by_kind[kind] = dict(self._read_literals(kind))
        return self._literals_by_kind[kind]

    def _read_literals(self, kind: str) -> Iterable[tuple[int, object]]:
        if kind not in ("int", "double", "bool", "string", "int_list", "double_list", "bool_list"):
            return ()
        rows, tables = self._values.member("content", kind)
        found: Iterable[object]
        match kind:
            case "int" | "double":
                found = tables.scalar("value").tolist()
            case "bool":
                found = (tables.scalar("value") != 0).tolist()
            case "string":
                found = tables.texts("value")
            case "int_list":
                ints = self._literals("int")
                found = (tuple(ints[at] for at in items if at in ints) for items in tables.vectors("items").tuples())
            case _:
                item_type = float if kind == "double_list" else bool
                found = (tuple(map(item_type, items)) for items in tables.vectors("items").tuples())
        return zip(rows.tolist(), found, strict=True)

    @cached_property
    def returns_sequence(self) -> bool:
        """The outputs are stored flat, and only their pytree tells a list of one from its item."""
        return self._table.table("pytrees").texts("outputs")[0].startswith(("L", "T"))

    @property
    def input_tree(self) -> str:
        """How the flat inputs nest in the arguments, as the exporter wrote it down."""
        return self._table.table("pytrees").texts("inputs")[0]

    @property
    def dims_offsets(self) -> dict[int, int]:
        """For each tensor, by its value, where the .pte stores its dims."""
        values, tensors = self._values.member("content", "tensor")
        return dict(zip(values.tolist(), tensors.spans("dims", 4)[0].tolist(), strict=True))

    @cached_property
    def false_values(self) -> set[int]:
        rows, flags = self._values.member("content", "bool")
        return set(rows[flags.scalar("value") == 0].tolist())

    @cached_property
    def mutable_tables(self) -> dict[int, int]:
        rows, tensors = self._values.member("content", "tensor")
        return dict(zip(rows.tolist(), tensors.table("extra").scalar("mutable_table").tolist(), strict=True))

    @cached_property
    def tensors(self) -> pd.DataFrame:
        return make_frame(TENSORS, self._tensor_columns)

    @cached_property
    def _tensor_columns(self) -> dict[str, Any]:
        rows, tensors = self._values.member("content", "tensor")
        allocation, extra = tensors.table("allocation"), tensors.table("extra")
        dtypes = list(map(dtype_name, tensors.scalar("dtype").tolist()))
        dims = tensors.vectors("dims").tuples()
        data_index = tensors.ints("data_index")
        planned, stored = allocation.present, data_index > 0
        storage = np.select([extra.scalar("external") == 1, planned & stored, stored, planned], range(4), 4)
        offsets = _arena_offsets(allocation)
        if ((offsets < 0) | (offsets > LARGEST_BYTES)).any():
            raise FormatError(f"is damaged: method {self.name!r} plans a tensor at an impossible offset.")
        return {
            "method": self.name,
            "value": rows,
            "dtype": dtypes,
            "dims": dims,
            "size_bytes": list(map(_tensor_bytes, dtypes, dims)),
            "storage": _lookup(["external", "mutable", "constant", "planned", "runtime"], storage),
            "name": [name or None for name in extra.texts("name")],
            "arena": masked(allocation.ints("arena"), planned),
            "offset_bytes": masked(offsets, planned),
            "data_index": masked(data_index, stored),
            "dim_order": tensors.vectors("dim_order").tuples(),
            "dynamism": _lookup(["static", "bounded", "unbounded"], tensors.ints("dynamism")),
            "is_input": np.isin(rows, self.inputs),
            "is_output": np.isin(rows, self.outputs),
        }

    @cached_property
    def tensors_by_value(self) -> dict[int, Tensor]:
        return {tensor.value: tensor for tensor in rows_of_columns(self._tensor_columns, Tensor)}

    @cached_property
    def instruction_rows(self) -> list[PteInstruction]:
        return rows_of_columns(self._instruction_columns, PteInstruction)

    @cached_property
    def delegates(self) -> list[Delegate]:
        tables = self._table.items("delegates")
        blobs = tables.table("blob")
        specs, counts = tables.tables("compile_specs")
        pairs = zip(specs.texts("key"), specs.extents("value"), strict=True)
        columns = (tables.texts("backend"), blobs.scalar("in_segment").tolist(), blobs.ints("index").tolist())
        return [
            Delegate(backend, in_segment == 1, index, [next(pairs) for _ in range(count)])
            for backend, in_segment, index, count in zip(*columns, counts.tolist(), strict=True)
        ]

    @cached_property
    def operators(self) -> list[str]:
        tables = self._table.items("operators")
        pairs = zip(tables.texts("name"), tables.texts("overload"), strict=True)
        return [f"{name}.{overload}" if overload else name for name, overload in pairs]

    @cached_property
    def instructions(self) -> pd.DataFrame:
        return make_frame(INSTRUCTIONS, self._instruction_columns)

    @cached_property
    def _instruction_columns(self) -> dict[str, Any]:
        index = np.full(self.instruction_count, -1)
        arguments: list[tuple[int, ...]] = [()] * self.instruction_count
        scalars = {"move": ("source", "target"), "jump_false": ("condition",), "free": ("value",)}
        tags = self._instructions.tags("call").astype(np.int64)
        is_kind = {kind: tags == tag for kind, tag in INSTRUCTION_KINDS.tags.items()}
        for kind in (kind for kind, own in is_kind.items() if own.any()):
            rows, calls = self._instructions.member("call", kind)
            if "index" in calls.schema.fields:
                index[rows] = calls.ints("index")
            if kind in scalars:
                found = list(zip(*(calls.ints(name).tolist() for name in scalars[kind]), strict=True))
            else:
                found = calls.vectors("arguments").tuples()
            for row, values in zip(rows.tolist(), found, strict=True):
                arguments[row] = values
        chain, position = self._places()
        return {
            "method": self.name,
            "instruction": position,
            "kind": _lookup(["unknown", *is_kind], np.where(tags > len(is_kind), 0, tags)),
            "op": _lookup(self.operators, index, is_kind["kernel"]),
            "chain": chain,
            "delegate": masked(index, is_kind["delegate"]),
            "backend": _lookup([each.backend for each in self.delegates], index, is_kind["delegate"]),
            "jump_to": masked(index, is_kind["jump_false"]),
            "arguments": arguments,
        }

    def _places(self) -> tuple[Ints, Ints]:
        lengths = self._chain_lengths
        chain = np.repeat(np.arange(len(lengths)), lengths)
        return chain, np.arange(self.instruction_count) - (np.cumsum(lengths) - lengths)[chain]

    @cached_property
    def scratch(self) -> list[ArenaScratch]:
        rows, calls = self._instructions.member("call", "delegate")
        tables, counts = calls.tables("scratch")
        allocation = tables.table("allocation")
        columns = (np.repeat(rows, counts), allocation.ints("arena"), _arena_offsets(allocation), tables.scalar("size"))
        found = list(map(ArenaScratch, *(column.tolist() for column in columns)))
        if not all(0 <= each.offset <= each.offset + each.size <= LARGEST_BYTES for each in found):
            raise FormatError(f"is damaged: method {self.name!r} gives a delegate an impossible scratch buffer.")
        return found

    def stack_frames(self) -> dict[str, object]:
        stacks, per_chain = self._chains.tables("stacks")
        frames, counts = stacks.tables("frames")
        instruction = np.arange(len(stacks)) - np.repeat(np.cumsum(per_chain) - per_chain, per_chain)
        return {
            "method": self.name,
            "instruction": np.repeat(instruction, counts),
            "frame": np.arange(len(frames)) - np.repeat(np.cumsum(counts) - counts, counts),
            "line": frames.ints("line"),
            **{name: frames.texts(name) for name in ("file", "function", "text")},
        }


def interface_of(method: Method) -> tuple[tuple[tuple[int, ...], ...], ...]:
    """The dimensions of its inputs, and of its outputs."""
    tensors = method.tensors_by_value
    return tuple(
        tuple(tensors[value].dims for value in ends if value in tensors) for ends in (method.inputs, method.outputs)
    )
