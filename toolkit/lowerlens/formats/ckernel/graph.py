"""The artifact for a C-Kernel IR v2 graph."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from lowerlens.base.arguments import PathLike, as_integer, check_positive, check_type
from lowerlens.base.artifact import Artifact, Capabilities, View, label_of, origin_of, with_layers
from lowerlens.base.errors import UsageError, about_file
from lowerlens.base.findings import Finding
from lowerlens.base.frames import frame, rows_of
from lowerlens.base.model import Model
from lowerlens.base.recipe import Control, Recipe
from lowerlens.base.units import counted, format_bytes, listed
from lowerlens.formats.ckernel import buffer_plan, dataflow, tables
from lowerlens.formats.ckernel.buffer_plan import lowered
from lowerlens.formats.ckernel.dataflow import graph_memory
from lowerlens.formats.ckernel.layers import graph_layers, kernel_operations
from lowerlens.formats.ckernel.structure import BLOCKS, MODES, Structure
from lowerlens.formats.ckernel.tables import structure_of_frames
from lowerlens.formats.ckernel.v2_json import to_document
from lowerlens.formats.ckernel.v8_graph import save_document
from lowerlens.models.schedule.model import Schedule, attach


def check_mode(mode: object, argument: str = "mode") -> None:
    check_type(mode, argument, str, "a string")
    if mode not in MODES:
        raise UsageError(f"{argument} must be one of {listed(MODES)}, not {mode!r}.")


class Graph(Artifact):
    """An IR v2 graph. `mode` is what it was lowered for, or None.

    Its parts are the modes `prefill`, `decode` and `backward`. Given a mode, `layers`, `memory` and `schedule` describe
    the graph lowered for that mode. Without one, they describe the graph as it is.
    """

    kind = "ckernel"
    _title = "C-Kernel IR v2 graph"

    def __init__(
        self,
        name: str,
        structure: Structure,
        findings: Iterable[Finding] = (),
        document: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, findings)
        self.mode, self._structure, self._document = structure.mode, structure, document

    @classmethod
    def from_frames(
        cls,
        config: Mapping[str, Any],
        nodes: pd.DataFrame,
        bindings: pd.DataFrame,
        buffers: pd.DataFrame,
        meta: Mapping[str, Any] | None = None,
    ) -> "Graph":
        """Build an unlowered graph from frames like a loaded graph's. Sizes, offsets and access are worked out anew.

        Args:
            config: The model's sizes, with the keys of `Graph.config`.
            nodes: A row per node, in order. It needs the column `op`.
            bindings: A row per argument of a node. It needs `node` and `arg`, and names its buffer in `buffer`.
            buffers: A row per buffer. It needs `name`.
            meta: The flags of the file's `meta`, such as `has_pos_emb`.

        Returns:
            The new graph.

        Raises:
            UsageError: A key or a column is missing, or has a value that the engine cannot hold.
        """
        return cls("<frames>", structure_of_frames(config, nodes, bindings, buffers, {} if meta is None else meta))

    def replace(
        self,
        *,
        config: Mapping[str, Any] | None = None,
        nodes: pd.DataFrame | None = None,
        bindings: pd.DataFrame | None = None,
        buffers: pd.DataFrame | None = None,
    ) -> "Graph":
        """Make an unlowered copy with some frames, or some keys of the config, replaced.

        Args:
            config: The keys to change.
            nodes: In place of `nodes`. The bindings of a node that is left out go with it.
            bindings: In place of `bindings`.
            buffers: In place of `buffers`.

        Returns:
            The new graph.

        Raises:
            UsageError: A column is missing, or a value is one that the engine cannot hold.
        """
        check_type(config, "config", Mapping | None, "a dict")
        structure = structure_of_frames(
            {**self.config, **(config or {})},
            self.nodes if nodes is None else nodes,
            self.bindings if bindings is None else bindings,
            self.buffers if buffers is None else buffers,
            self._structure.meta,
        )
        return Graph(self.name, structure)

    @property
    def config(self) -> dict[str, Any]:
        """The model's sizes."""
        return dict(self._structure.config)

    @frame
    def nodes(self) -> pd.DataFrame:
        """One row per node, with the values that the engine would use."""
        return tables.nodes_frame(self._structure)

    @frame
    def bindings(self) -> pd.DataFrame:
        """One row per argument of a node. `buffer` is missing where the name matches none."""
        return tables.bindings_frame(self._structure)

    @frame
    def buffers(self) -> pd.DataFrame:
        """One row per buffer.

        A buffer of layer scope stands for a copy in each layer. Lowering fills in the offsets.
        """
        return tables.buffers_frame(self._structure)

    def footprint(
        self, part: str | None = None, *, context_length: int | None = None, weight_dtype: str | None = None
    ) -> pd.DataFrame:
        """Work out the whole model's bytes, as it is or with other sizes.

        Args:
            part: The mode: `prefill`, `decode` or `backward`. By default the one that the graph was made for.
            context_length: In place of the config's `context_window`.
            weight_dtype: A dtype of the engine, such as `q8_0`, for every weight.

        Returns:
            A row per arena, with `true_bytes` beside the engine's two figures.

        Raises:
            UsageError: The mode or the dtype is unknown, or the length is not a positive integer.
            FormatError: The sizes are impossibly large.
        """
        mode = dataflow.natural_mode(self._structure) if part is None else part
        check_mode(mode, "part")
        check_type(weight_dtype, "weight_dtype", str | None, "a string")
        if weight_dtype is not None and weight_dtype not in BLOCKS:
            raise UsageError(f"weight_dtype must be one of {listed(BLOCKS, 20)}, not {weight_dtype!r}.")
        if context_length is not None:
            check_positive(context_length, "context_length")
            context_length = as_integer(context_length, "context_length")
        with about_file(self.name):
            return tables.footprint_frame(buffer_plan.what_if(self._structure, context_length, weight_dtype), mode)

    def _in_mode(self, mode: str | None) -> Structure:
        if mode is None:
            return self._structure
        check_mode(mode, "part")
        return lowered(self._structure, mode)

    def _schedule(self, mode: str | None) -> Schedule:
        structure = self._in_mode(mode)
        call = "graph" if mode is None else f"ll.ckernel.lower(graph, {mode!r}).after"
        switch = Control("Mode", {"as it is": None} | {name: name for name in MODES}, mode)
        recipe = Recipe(f"{call}.schedule()", {"mode": switch}, self._schedule, origin_of(self))
        schedule = dataflow.graph_schedule(label_of(self), structure, recipe)
        return attach(schedule, layers=partial(graph_layers, label_of(self), structure))

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write IR v2 JSON. A graph that was loaded keeps everything that its file had.

        Args:
            path: The file to write.
            overwrite: Replace a file that is there already.

        Returns:
            The path that was written.

        Raises:
            FileError: The file exists, or cannot be written.
            RewriteError: An edited graph holds something that IR v2 would lose.
        """
        with about_file(self.name):
            document = to_document(self._structure) if self._document is None else self._document
        return save_document(document, path, overwrite)

    def summary(self) -> dict[str, str]:
        structure = self._structure
        layers = len({node.layer for node in structure.nodes})
        needs = ", ".join(f"{format_bytes(size)} {arena}" for arena, size in needed_bytes(self).items())
        return {
            "holds": (
                f"{counted(len(structure.nodes), 'node')} in {counted(layers, 'layer')}, "
                f"and {counted(len(structure.buffers), 'buffer')}"
            ),
            "lowered": f"for {self.mode}" if self.mode else "no",
            "whole model": needs or "empty",
        }

    def _capabilities(self) -> Capabilities:
        models: dict[View, Callable[..., Model]] = {
            "schedule": self._schedule,
            "memory": lambda mode: graph_memory(label_of(self), self._in_mode(mode)),
        }
        models = with_layers(models, lambda mode: graph_layers(label_of(self), self._in_mode(mode)), True)
        return Capabilities(models, operations=partial(kernel_operations, self))

    def _inspect(self) -> Iterable[Finding]:
        return dataflow.flow_findings(self._structure)


def structure_of(graph: Graph) -> Structure:
    return graph._structure  # noqa: SLF001


def needed_bytes(graph: Graph) -> dict[str, int]:
    """The whole model's bytes in each arena that has any."""
    return {row.arena: row.true_bytes for row in rows_of(graph.footprint(), tables.FootprintRow) if row.true_bytes}
