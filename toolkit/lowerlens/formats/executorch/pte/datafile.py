""".ptd files: weights that a program finds by name."""

import struct
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd
from numpy.typing import NDArray

from lowerlens.base.arguments import check_type
from lowerlens.base.artifact import Artifact, Capabilities, label_of, load_findings
from lowerlens.base.errors import FormatError, UsageError, about_file
from lowerlens.base.findings import Finding
from lowerlens.base.frames import frame, frame_of_rows
from lowerlens.base.units import counted, format_bytes, listed
from lowerlens.formats.executorch.buffers import cut_off, table_buffer
from lowerlens.formats.executorch.dtypes import dtype_name, tensor_bytes, to_array
from lowerlens.formats.executorch.pte import checks
from lowerlens.formats.executorch.pte.container import PREFIX_BYTES, read_segments
from lowerlens.formats.executorch.pte.regions import claim, regions_frame, segment_claims, with_duplicates
from lowerlens.formats.executorch.pte.schema import DATA_FILE, EARLY_DATA_FILE
from lowerlens.models.layout import ByteLayout
from lowerlens.wire.flatbuffer import Tables
from lowerlens.wire.flattree import Tree, decode
from lowerlens.wire.source import Extent, Source

SEGMENTS = {
    "segment": "int64",
    "offset_bytes": "Int64",
    "size_bytes": "int64",
    "role": "str",
    "stored_offset_bytes": "int64",
    "missing_bytes": "int64",
}
NAMED_DATA = {
    "key": "str",
    "segment": "int64",
    "size_bytes": "Int64",
    "offset_bytes": "Int64",
    "dtype": "str",
    "dims": "object",
}
DATA_HEADER = struct.Struct("<4sIQQQQ")


class NamedEntry(NamedTuple):
    key: str
    segment: int
    extent: Extent | None
    dtype: str | None = None
    dims: tuple[int, ...] | None = None
    dim_order: tuple[int, ...] = ()

    def row(self) -> dict[str, Any]:
        place = {} if self.extent is None else {"size_bytes": self.extent.size, "offset_bytes": self.extent.offset}
        return {"key": self.key, "segment": self.segment, "dtype": self.dtype, "dims": self.dims} | place

    def array(self) -> NDArray[Any]:
        """Typed and shaped where the layout is known and is plain, and bytes otherwise."""
        if self.extent is None:
            raise FormatError(f"is damaged: the data of {self.key!r} lies outside its segments.")
        size = tensor_bytes(self.dtype or "", self.dims or ())
        if size is None or size > self.extent.size:
            return to_array(self.extent, "uint8", [self.extent.size])
        return to_array(self.extent.part(0, size), self.dtype or "", self.dims or (), self.dim_order)


class NamedWeights(NamedTuple):
    """What a program needs of an attached file."""

    label: str
    entries: list[NamedEntry]
    findings: list[Finding]
    source: Source


def segments_frame(
    segments: list[Extent], roles: dict[int, list[str]], base: int, end: int, placed: bool
) -> pd.DataFrame:
    rows = (
        {
            "segment": index,
            "offset_bytes": segment.offset if placed else None,
            "size_bytes": segment.size,
            "role": ", ".join(roles.get(index, ["unreferenced"])),
            "stored_offset_bytes": segment.offset - base,
            "missing_bytes": min(segment.size, max(0, segment.offset + segment.size - end)),
        }
        for index, segment in enumerate(segments)
    )
    return frame_of_rows(SEGMENTS, rows)


def named_array(entries: Iterable[NamedEntry], key: str) -> NDArray[Any]:
    check_type(key, "key", str, "a string")
    by_key = {entry.key: entry for entry in entries}
    if key not in by_key:
        raise UsageError(f"There is no named data {key!r}. The keys are: {listed(by_key, 3) or 'none'}.")
    return by_key[key].array()


class DataFile(Artifact):
    """An ExecuTorch .ptd file, in the layout that is used since 0.7 or in the earlier one."""

    kind = "ptd"
    _title = "ExecuTorch data file"

    def __init__(self, source: Source) -> None:
        self._source, self._file = source, Extent(source, 0, source.size)
        magic, self._header_length, at, size, self._base, _ = DATA_HEADER.unpack(
            source.read(PREFIX_BYTES, DATA_HEADER.size)
        )
        self._tables_end = at + size
        if magic != b"FH01" or not DATA_HEADER.size <= self._header_length <= self._tables_end:
            raise FormatError(f"is damaged: expected the header FH01 at byte 8, but found {magic!r}.")
        if self._tables_end > source.size:
            raise cut_off("the table of weights", self._tables_end, source.size)
        buffer = table_buffer(self._file.part(0, self._tables_end))
        # Nothing marks the early layout, except that the later one has no fourth field.
        root = Tables.root(buffer, EARLY_DATA_FILE)
        if not root.has("segments")[0]:
            root = Tables.root(buffer, DATA_FILE)
        unknown = sorted(set(root.verify()))
        self._segments = read_segments(root.items("segments"), self._file, self._base)
        lists = [name for name in ("tensors", "named_data") if name in root.schema.fields]
        self._entries = [self._entry(tree) for name in lists for tree in decode(root.items(name))]
        self._roles = {entry.segment: ["named_data"] for entry in self._entries}
        findings = checks.container_findings(self._segments, self._file, unknown)
        super().__init__(source.name, [*findings, *checks.segment_index_findings(self._roles, len(self._segments))])

    def _entry(self, tree: Tree) -> NamedEntry:
        key, index = tree.get("key", b"").decode("utf-8", "backslashreplace"), tree.get("segment", 0)
        extent = self._segments[index] if index < len(self._segments) else None
        layout = tree if "dims" in tree else tree.get("layout")
        if layout is None:
            return NamedEntry(key, index, extent)
        dtype, dims = dtype_name(layout.get("dtype", 0)), layout.get("dims", ())
        if extent is not None and layout is tree:  # Early files keep several tensors in one segment.
            offset, size = tree.get("offset", 0), tensor_bytes(dtype, dims)
            extent = extent.part(offset, size) if size is not None and offset + size <= extent.size else None
        return NamedEntry(key, index, extent, dtype, dims, layout.get("dim_order", ()))

    @frame
    def segments(self) -> pd.DataFrame:
        """One row per segment."""
        return segments_frame(self._segments, self._roles, self._base, self._source.size, placed=True)

    @frame
    def named_data(self) -> pd.DataFrame:
        """One row per key."""
        return frame_of_rows(NAMED_DATA, (entry.row() for entry in self._entries))

    def named_array(self, key: str) -> NDArray[Any]:
        """The data under a key.

        Args:
            key: Its key, as in `named_data`.

        Returns:
            The array, read now. It is typed where the file says how, and bytes otherwise.

        Raises:
            LowerlensError: Its bytes are not there, or the file has changed.
            ArgumentTypeError: `key` is not a string.
            UsageError: There is no such key.
        """
        with about_file(self.name):
            return named_array(self._entries, key)

    def _capabilities(self) -> Capabilities:
        return Capabilities({"layout": lambda: ByteLayout(label_of(self), self._regions, self._source)})

    @cached_property
    def _regions(self) -> pd.DataFrame:
        claims = [
            claim(self._file.part(0, PREFIX_BYTES + self._header_length), "header", "header", ["header"]),
            claim(self._file.part(0, self._tables_end), "program", "table of weights"),
            *(
                claim(e.extent, "named_data", e.key, [f"key {e.key}"], segment=e.segment, dtype=e.dtype, dims=e.dims)
                for e in self._entries
                if e.extent is not None
            ),
            *segment_claims(self._segments, self._roles, self._tables_end, self._file),
        ]
        return with_duplicates(regions_frame(claims, self._source), self._source)

    def _inspect(self) -> Iterable[Finding]:
        return checks.waste_findings(self._regions)

    def summary(self) -> dict[str, str]:
        return {
            "size": format_bytes(self._source.size),
            "holds": f"{counted(len(self._entries), 'named weight')} in {counted(len(self._segments), 'segment')}",
        }


def named_weights_of(data: DataFile) -> NamedWeights:
    return NamedWeights(label_of(data), data._entries, load_findings(data), data._source)  # noqa: SLF001
