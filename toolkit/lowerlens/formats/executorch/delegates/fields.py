"""What every backend's reader does with the fields of a blob: locate, unpack and check them.

XNNPACK and Vulkan also share an envelope: a header, a FlatBuffer, and then any weights that are not named data.
"""

import struct
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from lowerlens.base.errors import FormatError
from lowerlens.formats.executorch.buffers import table_buffer
from lowerlens.formats.executorch.delegates.backend import Blob, DelegateNode, Weight
from lowerlens.formats.executorch.dtypes import LARGEST_BYTES
from lowerlens.models.shapes import Shape
from lowerlens.wire.buffer import Buffer
from lowerlens.wire.flatbuffer import Tables
from lowerlens.wire.flatschema import TEXT, Table
from lowerlens.wire.flattree import Tree, decode
from lowerlens.wire.source import Extent, JoinedSource

# Far beyond what any backend runs, and few enough that multiplying dimensions is always quick.
MOST_DIMENSIONS = 64


def within(holder: Extent, offset: int, size: int, what: str) -> Extent:
    if offset < 0 or size < 0 or offset + size > holder.size:
        raise FormatError(
            f"{what} claims {size:,} bytes at offset {offset:,} of the {holder.size:,} at byte {holder.offset:,}"
        )
    return Extent(holder.source, holder.offset + offset, size)


def unpacked(form: struct.Struct, holder: Extent, what: str, offset: int = 0) -> tuple[Any, ...]:
    return form.unpack(within(holder, offset, form.size, what).read())


def head(extent: Extent, size: int) -> bytes:
    return extent.part(0, min(size, extent.size)).read()


def root_of(extent: Extent, schema: Table) -> Tables:
    """The root of a FlatBuffer that has no identifier, and so may start right after its offset."""
    buffer = Buffer(extent)
    offset = buffer.numbers("u4", np.zeros(1, np.int64), f"the root of a {schema.name}")
    return Tables(buffer, schema, offset.astype(np.int64))


def text(data: bytes) -> str:
    return data.decode("utf-8", "backslashreplace")


def check_rank(rank: int) -> None:
    if rank > MOST_DIMENSIONS:
        raise FormatError(f"a tensor claims {rank:,} dimensions")


class Tensors:
    """Collects a graph's `tensors` and `open_dims`."""

    def __init__(self) -> None:
        self.shapes: dict[int, Shape] = {}
        self.open_dims: dict[int, tuple[int | None, ...]] = {}
        # A graph has few distinct shapes.
        self._fixed: dict[tuple[str, tuple[int, ...] | None], Shape] = {}

    def add(self, key: int, dtype: str, dims: tuple[int, ...] | None) -> Shape:
        """A negative dimension is one that is not fixed."""
        if (shape := self._fixed.get((dtype, dims))) is None:
            check_rank(len(dims or ()))
            if dims and min(dims) < 0:
                self.open_dims[key] = tuple(None if size < 0 else size for size in dims)
                shape = Shape(dtype, None)
            else:
                shape = self._fixed[dtype, dims] = Shape(dtype, dims)
        self.shapes[key] = shape
        return shape


def unused(weights: Iterable[Weight], nodes: Sequence[DelegateNode]) -> list[Weight]:
    used = {weight.number for node in nodes for weight in node.weights}
    return [weight for weight in weights if weight.number not in used]


HEADER = struct.Struct("<4x4sHIIIQ")
CONSTANT = Table("constant", offset="u8", size="u8", key=TEXT)


class StoredConstant(NamedTuple):
    key: str | None
    extent: Extent | None
    size: int


class HeadedGraph(NamedTuple):
    tree: Tree
    tables: Extent
    weights: Extent
    # Where `tables` start in the bytes that were decoded, which is what extents in `tree` count from.
    start: int

    def constants(self) -> list[StoredConstant]:
        return [self._constant(entry) for entry in self.tree.get("constants", ())]

    def _constant(self, entry: Tree) -> StoredConstant:
        size = entry.get("size", 0)
        if key := entry.get("key"):
            return StoredConstant(text(key), None, min(size, LARGEST_BYTES))
        return StoredConstant(None, within(self.weights, entry.get("offset", 0) if size else 0, size, "a weight"), size)


def read_headed(
    blobs: Sequence[Blob], schema: Table, magic: bytes, bare: Sequence[bytes], is_strict: bool = False
) -> list[HeadedGraph]:
    """All are decoded together, as columns. An early blob has no header, and is known by an identifier in `bare`.

    `is_strict` refuses fields that the schema lacks.
    """
    parts = [_split(blob.extent, magic, bare) for blob in blobs]
    joined = JoinedSource([tables for tables, _ in parts], blobs[0].extent.source.name)
    buffer = table_buffer(Extent(joined, 0, joined.size))
    starts = np.array(list(accumulate((tables.size for tables, _ in parts), initial=0))[:-1])
    roots = Tables(buffer, schema, starts + buffer.numbers("u4", starts, f"the root of a {schema.name}"))
    if is_strict and (unknown := next(roots.verify(), None)):
        raise FormatError(f"it has {unknown}")
    trees = decode(roots)
    return [HeadedGraph(tree, *part, start) for tree, part, start in zip(trees, parts, starts.tolist(), strict=True)]


def _split(blob: Extent, magic: bytes, bare: Sequence[bytes]) -> tuple[Extent, Extent]:
    header = head(blob, HEADER.size).ljust(HEADER.size, b"\0")
    found, _, tables_at, tables_size, weights_at, weights_size = HEADER.unpack(header)
    if found in bare:
        return blob, blob.part(0, 0)
    if found != magic or max(tables_at + tables_size, weights_at + weights_size) > blob.size or tables_size < 8:
        raise FormatError(f"the payload at byte {blob.offset:,} has no valid {magic.decode()} header")
    return blob.part(tables_at, tables_size), blob.part(weights_at, weights_size)
