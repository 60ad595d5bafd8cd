"""A program's methods as tasks, each with the place in the user's model that it comes from."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from lowerlens.base.frames import frame_of, rows_of
from lowerlens.base.gc_pause import collector_paused
from lowerlens.formats.executorch.etrecord.graph import RecordGraph
from lowerlens.formats.executorch.etrecord.record import Record, graphs_of, instructions_of
from lowerlens.formats.executorch.layers.attribution import (
    is_block,
    named_origins,
    owner_of,
    record_origins,
    with_repeats,
)
from lowerlens.formats.executorch.layers.checkpoint import CheckpointTensor, find_names, is_comparable
from lowerlens.formats.executorch.layers.context import Context, InputShapes
from lowerlens.formats.executorch.layers.input_shapes import check_shapes
from lowerlens.formats.executorch.layers.record_fit import check_record
from lowerlens.formats.executorch.layers.tasks import TaskOrigin, Tasks, method_tasks
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.formats.executorch.pte.training import trainable_values
from lowerlens.models.layers.tree import common_module
from lowerlens.models.place import PLACE, Place


class PlacedOrigin(NamedTuple):
    method: str
    instruction: int | None
    node: int | None
    module: str | None
    source: str | None


@dataclass(frozen=True)
class MappedMethod:
    tasks: Tasks
    # One for each task.
    origins: list[TaskOrigin]
    graph: RecordGraph | None

    @cached_property
    def calls(self) -> dict[int, TaskOrigin]:
        """For each delegate call that has nodes, the innermost module that holds them all."""
        modules: dict[int, set[str | None]] = {}
        for task, origin in zip(self.tasks.tasks, self.origins, strict=True):
            if task.node is not None:
                modules.setdefault(task.instruction, set()).add(origin.module)
        # A node without a module may lie anywhere.
        calls = {call: None if None in own else common_module(own) for call, own in modules.items()}
        return {call: TaskOrigin(module, None if module is None else "call") for call, module in calls.items()}


class ModelMap:
    def __init__(self, contents: PteContents, context: Context) -> None:
        self.contents, self.context = contents, context
        if context.record is not None:
            check_record(context.record, contents)
        self._tasks: dict[str, Tasks] = {}
        self._mapped: dict[str, MappedMethod] = {}
        self._latest: ModelMap | None = None

    def with_names(
        self,
        record: Record | None,
        checkpoint: Mapping[str, CheckpointTensor] | None,
        shapes: InputShapes | None = None,
    ) -> "ModelMap":
        """For a trace that brings its own. The traces of one review share a record, and so its map."""
        own = self.context
        context = own._replace(
            record=record or own.record,
            checkpoint=own.checkpoint if checkpoint is None else checkpoint,
            shapes=shapes or own.shapes,
        )
        if context == own:
            return self
        if self._latest is None or self._latest.context != context:
            self._latest = ModelMap(self.contents, context)
        return self._latest

    def check_shapes(self) -> None:
        graphs = {} if self.context.record is None else graphs_of(self.context.record)
        methods = [(each, graphs.get(each.name)) for each in self.contents.running_methods]
        check_shapes(self.context.shapes or {}, methods)

    @cached_property
    def knows_modules(self) -> bool:
        """Whether any name is the model's own. Repeated blocks do not count."""
        if self.context.record is not None or self.context.checkpoint is not None:
            return True
        methods = self.contents.running_methods
        if any(owner_of(name) for each in methods for name in trainable_values(self.contents.container, each).values()):
            return True
        tensors = (each for method in methods for each in method.tensors_by_value.values())
        return any(owner_of(tensor.name) for tensor in tensors if tensor.storage == "external")

    def tasks(self, name: str) -> Tasks:
        if name not in self._tasks:
            with collector_paused():
                self._tasks[name] = method_tasks(self.contents, self.contents.method(name))
        return self._tasks[name]

    def method(self, name: str) -> MappedMethod:
        if name not in self._mapped:
            with collector_paused():
                self._mapped[name] = self._map(name)
        return self._mapped[name]

    def _map(self, name: str) -> MappedMethod:
        tasks, record = self.tasks(name), self.context.record
        if record is not None and (graph := graphs_of(record).get(name)):
            return MappedMethod(tasks, record_origins(tasks.tasks, graph, instructions_of(record).get(name, {})), graph)
        origins = named_origins(tasks.tasks, self.weight_names)
        # Beside real names, a made-up block would hold a layer's ops without its weights.
        named = sum(
            weight.size or 0
            for task, each in zip(tasks.tasks, origins, strict=True)
            if each.module is not None
            for weight in task.weights
        )
        whole = sum(weight.size or 0 for task in tasks.tasks for weight in task.weights)
        return MappedMethod(tasks, origins if 2 * named > whole else with_repeats(tasks.tasks, origins), None)

    def origins(self, names: Sequence[str]) -> pd.DataFrame | None:
        """The module and source line at each place of some methods, if the model's own names are known."""
        if not self.knows_modules:
            return None
        rows = []
        for name, mapped in ((name, self.method(name)) for name in names):
            own = zip(mapped.tasks.tasks, mapped.origins, strict=True)
            rows += [PlacedOrigin(name, task.instruction, task.node, each.module, each.source) for task, each in own]
            rows += [PlacedOrigin(name, call, None, each.module, None) for call, each in mapped.calls.items()]
        return frame_of(PlacedOrigin, (row for row in rows if not is_block(row.module))).drop_duplicates(list(PLACE))

    @cached_property
    def operations(self) -> pd.DataFrame:
        """What a diff compares."""
        operations, names = self.contents.operations, [method.name for method in self.contents.running_methods]
        sizes = {
            Place(name, task.instruction, task.node): task.weight_bytes
            for name in names
            for task in self.tasks(name).tasks
        }
        known = [sizes.get(place) for place in rows_of(operations, Place)]
        operations = operations.assign(weight_bytes=pd.Series(known, dtype="Int64"))
        if (origins := self.origins(names)) is None:
            return operations
        return operations.assign(module=operations[list(PLACE)].merge(origins, "left", list(PLACE))["module"])

    @cached_property
    def weight_names(self) -> dict[Hashable, list[str]]:
        """By a weight's identity, its names in the checkpoint."""
        if self.context.checkpoint is None:
            return {}
        weights = (each for method in self.contents.running_methods for each in self.tasks(method.name).weights)
        values = {
            each.identity: CheckpointTensor(each.shape.dtype, each.extent.part(0, each.size))
            for each in weights
            if each.extent is not None and each.size and each.size <= each.extent.size
            if is_comparable(each.shape.dtype) and not each.extent.missing_bytes
        }
        return find_names(self.context.checkpoint, values)
