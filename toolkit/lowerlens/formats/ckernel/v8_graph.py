"""The artifact for a file of the engine's v8 pipeline."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from lowerlens.base.arguments import PathLike
from lowerlens.base.artifact import Artifact, Capabilities, View, choose, label_of, with_layers
from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import columns_of, frame, frame_of, make_frame, rows_of
from lowerlens.base.model import Model
from lowerlens.base.units import counted, format_bytes, listed
from lowerlens.formats.ckernel import tables, v8_reader, v8_schema
from lowerlens.formats.ckernel.layers import kernel_operations, stage_layers
from lowerlens.formats.ckernel.structure import text_or_none
from lowerlens.formats.ckernel.v8_reader import CACHES
from lowerlens.models.memory.buffers import BUFFERS, Arena, Buffer
from lowerlens.models.memory.model import MemoryPlan
from lowerlens.models.schedule.model import (
    ACCESSES,
    STEPS,
    Schedule,
    StepGraph,
    attach,
)
from lowerlens.wire.atomic_file import save_bytes

M = TypeVar("M", bound=Model)


def save_document(document: Mapping[str, Any], path: PathLike, overwrite: bool) -> Path:
    """Text is not escaped, because the engine would not decode it."""
    text = json.dumps(document, indent=1, ensure_ascii=False)
    return save_bytes(f"{text}\n".encode("utf-8", "backslashreplace"), path, overwrite)


class Staged(Artifact):
    """One stage of a v8 build. `mode` is prefill or decode, and is its only part."""

    kind = "ckernel"
    _title = "C-Kernel v8 graph"

    def __init__(self, name: str, stage: v8_reader.Stage) -> None:
        self.mode, self._stage = stage.mode, stage
        findings = [finding("engine_error", f"The engine reported: {text_or_none(each)}") for each in stage.errors]
        if not stage.arena_sizes:
            message = (
                "No layout file was found beside it, "
                "so activations have no sizes and nothing has an offset. Pass layout=."
            )
            findings.append(finding("no_layout", message))
        super().__init__(name, findings)

    @frame
    def nodes(self) -> pd.DataFrame:
        """One row per op. The layer is -1 outside the stack, as the engine writes it."""
        return frame_of(tables.NodeRow, self._stage.nodes)

    @frame
    def bindings(self) -> pd.DataFrame:
        """One row per use of a buffer or weight."""
        return make_frame(columns_of(tables.BindingRow), frame_of(v8_reader.StageUse, self._stage.uses))

    @frame
    def buffers(self) -> pd.DataFrame:
        """One row per weight and activation buffer."""
        return frame_of(tables.BufferRow, self._stage.buffers).drop_duplicates(["name", "role"], ignore_index=True)

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write the JSON that was loaded.

        Args:
            path: The file to write.
            overwrite: Replace a file that is there already.

        Returns:
            The path that was written.

        Raises:
            FileError: The file exists, or cannot be written.
        """
        return save_document(self._stage.document, path, overwrite)

    def summary(self) -> dict[str, str]:
        stage = self._stage
        return {
            "stage": f"{v8_schema.TITLES[stage.format]}, {stage.mode}",
            "holds": f"{counted(len(stage.nodes), 'node')} and {counted(len(self.buffers), 'buffer')}",
            "memory": ", ".join(f"{format_bytes(size)} {arena}" for arena, size in stage.arena_sizes.items())
            or "no layout",
        }

    def _capabilities(self) -> Capabilities:
        models: dict[View, Callable[..., Model]] = {}
        if self._stage.nodes:
            models["schedule"] = self._of_mode(self._schedule)
        if self._stage.arena_sizes:
            models["memory"] = self._of_mode(self._memory)
        models = with_layers(models, self._of_mode(partial(stage_layers, label_of(self), self._stage)), True)
        operations = partial(kernel_operations, self) if self._stage.nodes else None
        advice = "Load it with layout=, or open its lowered file."
        return Capabilities(models, operations=operations, advice={"memory": advice})

    def _of_mode(self, build: Callable[[], M]) -> Callable[[str | None], M]:
        def model(part: str | None) -> M:
            if part is not None:
                choose([self.mode] if self.mode else [], part, part, "mode")
            return build()

        return model

    def _schedule(self) -> Schedule:
        nodes, uses = self.nodes, frame_of(v8_reader.StageUse, self._stage.uses)
        steps = nodes.assign(
            step=nodes["node"],
            instruction=nodes["node"],
            # In a schedule, `node` is one inside a delegate.
            node=None,
            name=nodes["op"].fillna("none"),
            lane="main",
            repeat=1,
            kind="kernel",
            detail=nodes["kernel"],
            scope=("layer " + nodes["layer"].astype("str")).where(nodes["layer"] >= 0, nodes["section"]),
        )
        places = self.buffers.drop_duplicates("name").set_index("name")
        accesses = uses.assign(
            step=uses["node"],
            arena=uses["buffer"].map(places["arena"]).where(uses["buffer"] == uses["value"]).fillna("activations"),
            size_bytes=uses["buffer"].map(places["size_bytes"]),
            buffer=uses["value"],
        )
        schedule = Schedule(label_of(self), StepGraph(make_frame(STEPS, steps), make_frame(ACCESSES, accesses)))
        return attach(schedule, layers=self.layers)

    def _memory(self) -> MemoryPlan:
        """The layout's buffers. A cache, or one that the ops do not both write first and read last, is always live."""
        stage = self._stage
        # IR1 names slots, which are not the layout's buffers.
        uses = self.bindings.head(0) if stage.format == v8_schema.IR1 else self.bindings
        spans = uses.groupby("buffer").agg(
            first=("node", "min"), last=("node", "max"), opens=("access", "first"), closes=("access", "last")
        )
        is_temporary = (spans["opens"] == "write") & (spans["closes"] == "read") & ~spans.index.isin(CACHES)
        first_writers = uses[uses["access"] == "write"].groupby("buffer")["node"].min().rename("instruction")
        buffers = self.buffers.join(spans[is_temporary], on="name").join(first_writers, on="name")
        pinned = buffers["first"].isna()
        buffers = buffers.assign(
            first_step=buffers["first"].fillna(0),
            last_step=buffers["last"].fillna(max(len(stage.nodes) - 1, 0)),
            size_bytes=buffers["size_bytes"].fillna(0),
            pinned=pinned,
            role=pinned.map({True: "state", False: "temporary"}).mask(buffers["role"] == "weight", "constant"),
            detail=buffers["dtype"],
            scope=None,
        )
        arenas = [Arena(arena, arena, size) for arena, size in reversed(stage.arena_sizes.items())]
        steps = [node.op or "none" for node in stage.nodes]
        return MemoryPlan(label_of(self), rows_of(make_frame(BUFFERS, buffers), Buffer), arenas, steps)

    def _inspect(self) -> Iterator[Finding]:
        if unfilled := [use for use in self._stage.uses if (use.value or "").startswith("uninitialized:")]:
            buffers, nodes = dict.fromkeys(use.buffer for use in unfilled), dict.fromkeys(use.node for use in unfilled)
            message = f"No op of this stage writes {listed(buffers)}; lowering adds the ops that do."
            about = [(None, node, None) for node in nodes]
            yield finding("unwritten_read", message, f"node {listed(nodes)}", severity="note", about=about)


def stage_of(staged: Staged) -> v8_reader.Stage:
    return staged._stage  # noqa: SLF001
