"""A method as one list of tasks, with the data that joins them. A task is a kernel call or a delegate's node.

A task's origin is the place in the user's model that it comes from.
"""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from lowerlens.formats.executorch.delegates.backend import DelegateGraph, DelegateNode, Weight
from lowerlens.formats.executorch.etrecord.graph import EdgeNode
from lowerlens.formats.executorch.kernel_work import kernel_work, setting_positions
from lowerlens.formats.executorch.layers.loops import repeats
from lowerlens.formats.executorch.operators import operator_of
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.formats.executorch.pte.dataflow import Effect
from lowerlens.formats.executorch.pte.method import Method, PteInstruction
from lowerlens.formats.executorch.pte.training import trainable_values
from lowerlens.formats.executorch.work import PLAIN, Work
from lowerlens.models.shapes import Shape
from lowerlens.wire.source import Extent


class TaskWeight(NamedTuple):
    """A weight, wherever it lies."""

    # Equal for the same stored bytes.
    identity: Hashable
    # A key or a tensor's name, which may or may not mean something.
    name: str | None
    size: int | None
    shape: Shape
    # None if its bytes are in a file that was not given.
    extent: Extent | None
    # Set where the file tells how many of the model's parameters it holds.
    parameter_count: int | None = None


class TaskOperand(NamedTuple):
    shape: Shape
    # Its shape is an upper bound.
    is_dynamic: bool = False
    # The position of the task that wrote it last.
    source: int | None = None
    # Its stored bytes, if it is a weight.
    weights: tuple[TaskWeight, ...] = ()
    # The method's own value, for what is not inside a delegate.
    value: int | None = None
    is_state: bool = False
    name: str | None = None


@dataclass
class Task:
    instruction: int
    node: int | None
    backend: str | None
    op: str
    inputs: list[TaskOperand]
    outputs: list[TaskOperand]
    weights: list[TaskWeight]
    # None if it is not known whether it has products.
    work: Work | None = None
    settings: tuple[object, ...] = ()
    debug_handle: int | None = None
    # It only gives bytes another shape, or works on scalars.
    is_bookkeeping: bool = False
    # False for a delegate whose blob does not tell them.
    knows_weights: bool = True
    # Whether the method returns one of its results.
    is_returned: bool = False
    readers: list[int] = field(default_factory=list)
    # How often it runs, which is None in a loop of unknown length. In a branch it may not run at all.
    repeat: int | None = 1
    is_in_branch: bool = False

    @property
    def kind(self) -> str | None:
        return self.work.kind if self.work else None

    @property
    def weight_bytes(self) -> int | None:
        sizes = {weight.identity: weight.size for weight in self.weights}.values()
        return sum(filter(None, sizes)) if self.knows_weights and None not in sizes else None

    @property
    def unpacks_weight(self) -> bool:
        """Whether it dequantizes a stored weight."""
        is_dequantize = self.kind == "convert" or "dequantize" in self.op
        return is_dequantize and bool(self.inputs and self.inputs[0].weights)

    @property
    def sources(self) -> list[int]:
        return [each.source for each in self.inputs if each.source is not None]


@dataclass(frozen=True)
class Tasks:
    method: Method
    tasks: list[Task]
    # The weights that no task is known to read, each with the instruction that holds it, if one does.
    loose: list[tuple[int | None, TaskWeight]]
    # The calls that have all their weights among those, because their blobs tie none to a node.
    pooled: set[int]

    @cached_property
    def weights(self) -> list[TaskWeight]:
        """Each once."""
        uses = (*(weight for task in self.tasks for weight in task.weights), *(weight for _, weight in self.loose))
        return list({weight.identity: weight for weight in uses}.values())


def method_tasks(contents: PteContents, method: Method) -> Tasks:
    builder, flow = _TaskBuilder(contents, method), contents.flow(method)
    graphs = contents.payloads.of_method(method.name)
    control = contents.control(method)
    looped = repeats(method, flow, control)
    for step, (instruction, effect) in enumerate(zip(flow.instructions, flow.effects, strict=True)):
        first = len(builder.tasks)
        graph = None if instruction.delegate is None else graphs.get(instruction.delegate)
        if graph and graph.nodes:
            builder.add_nodes(instruction, effect, graph)
        elif instruction.kind in ("kernel", "delegate"):
            builder.add_call(instruction, effect, graph)
        for task in builder.tasks[first:]:
            task.repeat, task.is_in_branch = looped.get(step, 1), bool(control.arms[step])
    return builder.finished()


class _TaskBuilder:
    def __init__(self, contents: PteContents, method: Method) -> None:
        self.method, self.flow = method, contents.flow(method)
        self.named = {entry.key: entry.extent for entry in contents.entries}
        self.constants = dict(_constants(contents, method, self.named))
        self.tasks: list[Task] = []
        self.loose: list[tuple[int | None, TaskWeight]] = []
        self.pooled: set[int] = set()
        self.writers: dict[int, int] = {}

    def writer(self, value: int) -> int | None:
        return self.writers.get(value, self.writers.get(self.flow.owners.get(value, value)))

    def operands(self, values: list[int]) -> list[TaskOperand]:
        flow, found = self.flow, []
        for tensor in (flow.tensors[value] for value in values if value in flow.tensors):
            value, holder = tensor.value, flow.owners.get(tensor.value, tensor.value)
            weights = (self.constants[value],) if value in self.constants else ()
            shape, is_dynamic = Shape(tensor.dtype, tensor.dims), tensor.dynamism != "static"
            is_state = holder in flow.state
            found.append(TaskOperand(shape, is_dynamic, self.writer(value), weights, value, is_state, tensor.name))
        return found

    def stored(self, weight: Weight) -> TaskWeight:
        extent = weight.extent or self.named.get(weight.key or "")
        found = _stored(weight.storage, weight.key, weight.size, weight.shape, extent)
        return found._replace(name=weight.name or weight.key, parameter_count=weight.parameter_count)

    def add_call(self, instruction: PteInstruction, effect: Effect, graph: DelegateGraph | None) -> None:
        inputs, outputs = self.operands(effect.reads), self.operands(effect.writes)
        weights = [weight for each in inputs for weight in each.weights]
        weights += map(self.stored, graph.weights if graph else ())
        op = instruction.op or instruction.backend or instruction.kind
        task = Task(instruction.instruction, None, instruction.backend, op, inputs, outputs, weights)
        task.is_bookkeeping = effect.aliases or not outputs
        task.knows_weights = instruction.kind == "kernel" or bool(graph and graph.knows_weights)
        if instruction.kind == "kernel":
            task.settings = self.settings(instruction)
            task.work = kernel_work(op, task.settings)
            # A call that is not of its operator's known form may have its operands elsewhere.
            if effect.guessed and operator_of(op):
                task.work = PLAIN if task.work and not task.work.has_products else None
        self.writers |= dict.fromkeys(effect.changed, len(self.tasks))
        self.tasks.append(task)

    def settings(self, instruction: PteInstruction) -> tuple[object, ...]:
        arguments = instruction.arguments
        values = [arguments[at] for at in setting_positions(instruction.op or "") if at < len(arguments)]
        is_sound = values and all(0 <= value < self.method.value_count for value in values)
        return tuple(self.method.literals(values)) if is_sound else ()

    def add_nodes(self, instruction: PteInstruction, effect: Effect, graph: DelegateGraph) -> None:
        # If the graph's inputs and outputs do not match the call's arguments, no data is known to pass between them.
        arguments, ends = instruction.arguments, (*(graph.inputs or ()), *(graph.outputs or ()))
        pairs = list(zip(ends, arguments, strict=True)) if len(ends) == len(arguments) else []
        split = len(graph.inputs or ())
        known = {key: each for key, value in pairs[:split] for each in self.operands([value])}
        results = {key: each for key, value in pairs[split:] for each in self.operands([value])}
        given = self.operands(effect.reads)
        is_any_dynamic = not pairs and any(each.is_dynamic for each in given)
        for position, node in enumerate(graph.nodes):
            task = self.node_task(instruction, graph, position, known)
            is_dynamic = is_any_dynamic or any(each.is_dynamic for each in task.inputs)
            for key in (key for key in node.outputs if key in graph.tensors):
                made = results.get(key, TaskOperand(graph.tensors[key], is_dynamic))
                known[key] = made._replace(shape=graph.tensors[key], source=len(self.tasks))
                task.outputs.append(known[key])
                if made.value is not None:
                    self.writers[made.value] = len(self.tasks)
            self.tasks.append(task)
        loose = [*map(self.stored, graph.loose_weights), *(weight for each in given for weight in each.weights)]
        self.loose += [(instruction.instruction, weight) for weight in loose]
        if graph.knows_weights and all(node.weight_bytes is None for node in graph.nodes):
            self.pooled.add(instruction.instruction)

    def node_task(
        self, instruction: PteInstruction, graph: DelegateGraph, position: int, known: Mapping[int, TaskOperand]
    ) -> Task:
        node = graph.nodes[position]
        own = [self.stored(weight) for weight in node.weights]
        inputs = list(_node_inputs(node, graph, known, own))
        passed = [weight for key in node.inputs if key in known for weight in known[key].weights]
        task = Task(instruction.instruction, position, instruction.backend, node.op, inputs, [], own + passed)
        task.settings, task.debug_handle, task.knows_weights = (
            node.settings,
            node.debug_handle,
            node.weight_bytes is not None,
        )
        task.work = node.work
        return task

    def finished(self) -> Tasks:
        tasks = self.tasks
        for position, task in enumerate(tasks):
            for source in dict.fromkeys(task.sources):
                tasks[source].readers.append(position)
        for value in self.method.outputs:
            if (writer := self.writer(value)) is not None:
                tasks[writer].is_returned = True
        read = {weight.identity for task in tasks for weight in task.weights}
        loose = [each for each in self.loose if each[1].identity not in read]
        read |= {weight.identity for _, weight in loose}
        loose += [(None, weight) for weight in self.constants.values() if weight.identity not in read]
        return Tasks(self.method, tasks, loose, self.pooled)


def _stored(key: Hashable, name: str | None, size: int | None, shape: Shape, extent: Extent | None) -> TaskWeight:
    """A key and a constant can point at the same bytes, so `key` counts only for those that are not here."""
    return TaskWeight(key if extent is None else (extent.source, extent.offset, size), name, size, shape, extent)


def _node_inputs(
    node: DelegateNode, graph: DelegateGraph, known: Mapping[int, TaskOperand], own: list[TaskWeight]
) -> Iterator[TaskOperand]:
    """An input that nothing made is a weight, and is told from the node's others by its shape."""
    for key in (key for key in node.inputs if key in graph.tensors):
        shape = graph.tensors[key]
        if key in known:
            yield known[key]._replace(shape=shape)
        else:
            yield TaskOperand(shape, weights=tuple(each for each in own if each.shape[:2] == shape[:2])[:1])


def _constants(
    contents: PteContents, method: Method, named: Mapping[str, Extent | None]
) -> Iterator[tuple[int, TaskWeight]]:
    extents = {entry.index: entry.extent for entry in contents.stored if entry.mutable_table is None}
    first_values = {
        each: entry.extent for entry in contents.stored if entry.mutable_table is not None for each in entry.users
    }
    trainable = trainable_values(contents.container, method)
    for value, tensor in method.tensors_by_value.items():
        shape = Shape(tensor.dtype, tensor.dims, "weight")
        if value in trainable:
            # Two that start with equal bytes are still two.
            name, extent = trainable[value] or tensor.name, first_values.get(tensor) or named.get(tensor.name or "")
            yield (
                value,
                TaskWeight((method.name, value), name, tensor.size_bytes, shape, extent, math.prod(tensor.dims)),
            )
        elif tensor.storage == "constant":
            extent = extents.get(tensor.data_index or 0)
            yield value, _stored(tensor.data_index, tensor.name, tensor.size_bytes, shape, extent)
        elif tensor.storage == "external" and tensor.arena is None:
            yield value, _stored(tensor.name, tensor.name, tensor.size_bytes, shape, named.get(tensor.name or ""))


class TaskOrigin(NamedTuple):
    module: str | None = None
    # One of `record`, `order`, `neighbour`, `call`, `checkpoint`, `name` and `repeat`.
    found_by: str | None = None
    source: str | None = None
    # The function that the user's code called.
    op: str | None = None
    # Those of the record that it stands for.
    nodes: tuple[EdgeNode, ...] = ()
