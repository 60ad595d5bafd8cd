"""Core ML blobs: a package of files, or a reference to one function of a package that is named data.

Follows ExecuTorch 1.5. A package that was compiled on a Mac has no protobuf, so it gives files and weights only.

A package holds the files' bytes, and then their index as JSON that is written backwards.

There is an event for each operation, named `OUTPUT:TYPE`, in nanoseconds of the system's uptime. None is measured. The
backend times one prediction and divides that by Core ML's estimated costs.
"""

import json
import posixpath
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from msgspec import Struct

from lowerlens.base.errors import FormatError, parser_failures
from lowerlens.formats.executorch.delegates.backend import Backend, Blob, DelegateGraph, Events, Part, Reading, Weight
from lowerlens.formats.executorch.delegates.coreml_program import Function, parse_model
from lowerlens.formats.executorch.delegates.fields import head, text, unpacked, unused, within
from lowerlens.wire.limits import check_limit
from lowerlens.wire.source import Extent
from lowerlens.wire.text import parse_json, typed

_FIRST_TAIL_BYTES = 2048
_FILE = 0
# A weight file starts with a count, and has a record in front of each weight. Each takes 64 bytes, and is aligned so.
_COUNT, _RECORD, _RECORD_BYTES = struct.Struct("<I"), struct.Struct("<I4xQQ"), 64
_SENTINEL = 0xDEADBEEF


class _Region(Struct):
    offset: int
    size: int


class _PackageEntry(Struct, rename="camel"):
    name: str
    kind: int
    data_region: _Region
    children: dict[str, int] = {}


class _PackageIndex(Struct):
    nodes: list[_PackageEntry]


def package_files(package: Extent) -> dict[str, Extent]:
    """By path, in the order of their bytes."""
    index = _index_text(package)
    entries = typed(parse_json(text(index)), _PackageIndex, "a package's index").nodes
    data = package.part(0, package.size - len(index))
    files = {
        path: within(data, entry.data_region.offset, entry.data_region.size, path)
        for path, entry in _walk(entries)
        if entry.kind == _FILE
    }
    return dict(sorted(files.items(), key=lambda file: file[1].offset))


def _index_text(package: Extent) -> bytes:
    """Its length is not stored, so ever more of the tail is tried."""
    size = _FIRST_TAIL_BYTES
    while True:
        size = min(size, package.size)
        tail = package.part(package.size - size, size).read()[::-1]
        if not tail.startswith(b"{"):
            raise FormatError(f"the package at byte {package.offset:,} does not end with an index")
        if length := _json_length(tail):
            return tail[:length]
        if size == package.size:
            raise FormatError(f"the index of the package at byte {package.offset:,} is not valid JSON")
        size *= 2
        check_limit("line_length", size, "the search for the start of a Core ML package's index")


def _json_length(data: bytes) -> int | None:
    with parser_failures("a package's index cannot be read", RecursionError, ValueError, advice=""):
        try:
            return json.JSONDecoder().raw_decode(data.decode("latin-1"))[1]
        except json.JSONDecodeError:
            return None


def _walk(entries: list[_PackageEntry]) -> Iterator[tuple[str, _PackageEntry]]:
    children = [child for entry in entries for child in entry.children.values()]
    if len(set(children)) < len(children) or not all(0 <= child < len(entries) for child in children):
        raise FormatError("the folders in a package's index are not a tree")
    pending = [("", number, 1) for number in sorted(set(range(len(entries))) - set(children))]
    path_bytes = 0
    while pending:
        folder, number, depth = pending.pop()
        check_limit("depth", depth, "the nesting of a Core ML package's folders")
        path = folder + entries[number].name
        path_bytes += len(path)
        check_limit("line_length", path_bytes, "the length of a Core ML package's paths")
        yield path, entries[number]
        inside = f"{path}/"
        pending += [(inside, child, depth + 1) for child in entries[number].children.values()]


def weight_at(file: Extent, offset: int) -> Extent:
    """The data that the record at `offset` of a weight file describes."""
    sentinel, size, start = unpacked(_RECORD, file, "a weight's record", offset)
    if sentinel != _SENTINEL or start < offset + _RECORD_BYTES:
        raise FormatError(f"there is no weight's record at byte {file.offset + offset:,}")
    return within(file, start, size, "a weight")


def every_weight(file: Extent) -> Iterator[Extent]:
    offset = _RECORD_BYTES
    for _ in range(unpacked(_COUNT, file, "a weight file's header")[0]):
        yield (weight := weight_at(file, offset))
        end = weight.offset + weight.size - file.offset
        offset = end + -end % _RECORD_BYTES


def _recognises(_name: str, metadata: bytes) -> bool:
    return b'"preferredComputeUnit"' in metadata or b'"estimatedCost"' in metadata


def _without_opset(name: str) -> str:
    """Without debug info in the blob, the type is Core ML's own name for it, such as `ios18.linear`."""
    output, colon, op = name.rpartition(":")
    return output + colon + op.rpartition(".")[2]


def _reading(name: str) -> Reading:
    return Reading("device", "ns", is_estimate=True, op=_without_opset(name).rpartition(":")[2] or None)


def _nodes_of(events: Sequence[str], graph: DelegateGraph) -> list[int | None]:
    numbers = {node.name: number for number, node in enumerate(graph.nodes)}
    return [numbers.get(_without_opset(name)) for name in events]


COREML_EVENTS = Events(_recognises, _reading, _nodes_of)


T = TypeVar("T")
_REFERENCE = b"CMJR"


class _Reference(Struct, rename="camel"):
    key: str
    function_name: str = "main"


class _Arguments(Struct, rename="camel"):
    input_names: list[str] | None = None
    output_names: list[str] | None = None


class _PackageMetadata(_Arguments):
    methods: dict[str, _Arguments] = {}


def _json(file: Extent, form: type[T], what: str) -> T:
    check_limit("line_length", file.size, f"the size of {what} in bytes")
    return typed(parse_json(text(file.read())), form, what)


class _Package:
    def __init__(self, extent: Extent, key: str | None) -> None:
        self._files = package_files(extent)
        self._parts = [Part(path, file, key) for path, file in self._files.items()]
        if (metadata := self._find("metadata.json")) is None:
            raise FormatError(f"the package at byte {extent.offset:,} has no metadata.json")
        self._metadata = _json(self._files[metadata], _PackageMetadata, "a package's metadata")
        path = self._find("model.mlmodel")
        self._folder = posixpath.dirname(path or "")
        self._model = parse_model(self._files[path]) if path else None

    def _find(self, name: str) -> str | None:
        """The outermost, since a compiled model has a metadata.json of its own."""
        paths = (path for path in self._files if posixpath.basename(path) == name)
        return min(paths, key=lambda path: path.count("/"), default=None)

    def _weight(self, name: str, offset: int) -> Extent:
        path = name.replace("@model_path", self._folder, 1)
        if path not in self._files:
            raise FormatError(f"its model reads weights from {name}, which is not in the package")
        return weight_at(self._files[path], offset)

    def graph(self, name: str) -> DelegateGraph:
        arguments = self._metadata.methods.get(name, self._metadata)
        if self._model is None or not self._model.HasField("program"):
            return self._opaque_graph(arguments)
        function = Function(self._model, name, self._weight)
        inputs, outputs = (
            None if names is None else tuple(function.keys.get(each.encode(errors="replace"), -1) for each in names)
            for names in (arguments.input_names, arguments.output_names)
        )
        return DelegateGraph(
            inputs,
            outputs,
            function.nodes,
            function.tensors.shapes,
            function.tensors.open_dims,
            unused(function.weights.values(), function.nodes),
            knows_weights=True,
            parts=self._parts,
            facts={"function": name, "opset": function.opset, "specification_version": str(self._model.version)},
        )

    def _opaque_graph(self, arguments: _Arguments) -> DelegateGraph:
        files = [file for path, file in self._files.items() if path.endswith("/weights/weight.bin")]
        extents = (extent for file in files for extent in every_weight(file))
        weights = [Weight("weight", number, None, each, each.size, None, None) for number, each in enumerate(extents)]
        graph = DelegateGraph(loose_weights=weights, knows_weights=bool(files), parts=self._parts)
        if arguments.input_names is None or arguments.output_names is None:
            return graph
        inputs, outputs = len(arguments.input_names), len(arguments.output_names)
        return replace(graph, inputs=tuple(range(inputs)), outputs=tuple(range(inputs, inputs + outputs)))


def _referred_graph(
    reference: _Reference, named_data: Mapping[str, Extent], packages: dict[str, _Package]
) -> DelegateGraph:
    key = reference.key
    if key not in named_data:
        return DelegateGraph(parts=[Part("package", None, key)], facts={"function": reference.function_name})
    if key not in packages:
        packages[key] = _Package(named_data[key], key)
    return packages[key].graph(reference.function_name)


def _read(blobs: Sequence[Blob]) -> list[DelegateGraph]:
    packages: dict[str, _Package] = {}
    graphs = []
    for extent, _, named_data in blobs:
        if head(extent, len(_REFERENCE)) == _REFERENCE:
            document = extent.part(len(_REFERENCE), extent.size - len(_REFERENCE))
            graphs.append(_referred_graph(_json(document, _Reference, "a reference"), named_data, packages))
        else:
            graphs.append(_Package(extent, None).graph("main"))
    return graphs


# Core ML works in the arguments' own memory, but only during a call, when no plan lets them overlap.
CORE_ML = Backend(
    "CoreMLBackend",
    "Core ML",
    _read,
    movable_arguments=True,
    events=COREML_EVENTS,
    loads_to="device",
)
