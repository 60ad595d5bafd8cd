"""ETRecords, read as a zip of JSON. The pickles in them are never opened."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias, TypeVar

import pandas as pd
from msgspec import Struct

from lowerlens.base.artifact import Artifact
from lowerlens.base.findings import finding
from lowerlens.base.frames import frame, frame_of, rows_of
from lowerlens.base.units import counted, listed
from lowerlens.formats.executorch.etrecord.graph import EdgeNode, Exported, Number, RecordGraph, record_graph
from lowerlens.wire.compression import open_zip, read_member
from lowerlens.wire.source import Source
from lowerlens.wire.text import decode_text, parse_json, typed

T = TypeVar("T")
MARKER = "ETRECORD_V0"
# The members that go by the numbers of instructions.
HANDLES, _DELEGATES, _ = MAPS = "debug_handle_map", "delegate_map", "instruction_id_to_num_outs_map"

_GRAPH = re.compile(r"edge_dialect_exported_program(?:/(.+?))?(_state_dict|_constants|_example_inputs)?")


class RecordNode(NamedTuple):
    method: str
    node: int
    name: str | None
    target: str
    debug_handle: int | None
    module: str | None
    module_type: str | None
    modules: tuple[str, ...]
    source: str | None
    stack_trace: str | None


class RecordInstruction(NamedTuple):
    method: str
    instruction: int
    backend: str | None
    debug_handles: tuple[int | None, ...]
    targets: tuple[str, ...]
    module: str | None
    source: str | None


class _Delegate(Struct):
    name: str | None = None


_HandleMap: TypeAlias = dict[str, dict[Number, int | list[int | None] | None]]
_DelegateMap: TypeAlias = dict[str, dict[str, _Delegate]]


class Record(Artifact):
    """The graph that a program was exported from, with each node's module and source line."""

    kind = "etrecord"
    _title = "ExecuTorch ETRecord"

    def __init__(self, source: Source) -> None:
        with open_zip(source) as archive:
            self._graphs = dict(_graphs(archive))
            maps = {name: _document(archive, name) for name in MAPS if name in archive.namelist()}
        self._source = source
        self._rows = [_row(method, *each) for method, graph in self._graphs.items() for each in enumerate(graph.nodes)]
        self._nodes = frame_of(RecordNode, self._rows)
        self._set_maps(maps)
        message = "It holds no map from instructions to nodes, so it cannot name a trace's events."
        super().__init__(source.name, [] if len(self._instructions) else [finding("no_handles", message)])

    def _set_maps(self, maps: dict[str, Any]) -> None:
        handles = _typed(maps.get(HANDLES), HANDLES, _HandleMap)
        delegates = _typed(maps.get(_DELEGATES), _DELEGATES, _DelegateMap)
        self._maps, self._instructions = (
            maps,
            frame_of(RecordInstruction, _instructions(handles, delegates, self._rows)),
        )

    @frame
    def nodes(self) -> pd.DataFrame:
        """One row per node of the edge-dialect graph."""
        return self._nodes

    @frame
    def instructions(self) -> pd.DataFrame:
        """The nodes behind each instruction. A delegate's module is the innermost that holds all of its nodes."""
        return self._instructions

    def summary(self) -> dict[str, str]:
        return {
            "methods": listed(self._nodes["method"].unique()) or "none",
            "holds": f"{counted(len(self._nodes), 'node')} behind {counted(len(self._instructions), 'instruction')}",
        }


def graphs_of(record: Record) -> dict[str, RecordGraph]:
    return record._graphs  # noqa: SLF001


def source_of(record: Record) -> Source:
    return record._source  # noqa: SLF001


def maps_of(record: Record) -> dict[str, Any]:
    """The JSON of those of `MAPS` that it has."""
    return record._maps  # noqa: SLF001


def with_maps(record: Record, maps: dict[str, Any]) -> Record:
    """The same graphs, behind other instructions."""
    result = Record.__new__(Record)
    vars(result).update({name: getattr(record, name) for name in ("_graphs", "_source", "_rows", "_nodes")})
    result._set_maps(maps)  # noqa: SLF001
    Artifact.__init__(result, record.name)
    return result


def instructions_of(record: Record) -> dict[str, dict[int, RecordInstruction]]:
    """By method and number."""
    found: dict[str, dict[int, RecordInstruction]] = {}
    for each in rows_of(record.instructions, RecordInstruction):
        found.setdefault(each.method, {})[each.instruction] = each
    return found


def _document(archive: zipfile.ZipFile, name: str) -> Any:
    return parse_json(decode_text(read_member(archive, name)))


def _typed(document: Any, name: str, form: type[T]) -> T:
    return typed(document or {}, form, f"an ETRecord with a member {name}")


def _graphs(archive: zipfile.ZipFile) -> Iterator[tuple[str, RecordGraph]]:
    for name in archive.namelist():
        if (match := _GRAPH.fullmatch(name)) and not match[2]:
            # Older records hold one graph and do not name its method.
            yield match[1] or "forward", record_graph(_typed(_document(archive, name), name, Exported))


def _row(method: str, number: int, node: EdgeNode) -> RecordNode:
    columns = node.name, node.target, node.debug_handle, node.module, node.module_type, node.modules
    return RecordNode(method, number, *columns, node.source, node.stack_trace)


def _common_module(nodes: list[RecordNode]) -> str | None:
    stacks = [node.modules for node in nodes if node.module is not None]
    if not stacks:
        return None
    shared = [paths[0] for paths in zip(*stacks, strict=False) if len(set(paths)) == 1]
    return shared[-1] if shared else ""


def _instructions(
    handle_map: _HandleMap, delegates: _DelegateMap, nodes: list[RecordNode]
) -> Iterator[RecordInstruction]:
    by_handle: dict[tuple[str, int | None], list[RecordNode]] = defaultdict(list)
    for node in nodes:
        by_handle[node.method, node.debug_handle].append(node)
    for method, instructions in handle_map.items():
        for instruction, given in instructions.items():
            handles = tuple(given) if isinstance(given, list) else (given,)
            behind = [node for handle in handles for node in by_handle[method, handle]]
            yield RecordInstruction(
                method,
                int(instruction),
                backend=delegates.get(method, {}).get(instruction, _Delegate()).name,
                debug_handles=handles,
                targets=tuple(node.target for node in behind),
                module=_common_module(behind),
                source=next((node.source for node in behind if node.source), None),
            )
