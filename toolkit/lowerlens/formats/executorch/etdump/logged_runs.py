"""The tensors that one execution logged, each with the task that made it.

A kernel logs its results. A delegate call logs all its tensor arguments, the inputs first, and nothing from inside.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from lowerlens.formats.executorch.dtypes import numpy_dtype, tensor_bytes
from lowerlens.formats.executorch.etdump.reader import Debug, LoggedTensor
from lowerlens.formats.executorch.etdump.values import extent_of, stored_bytes, tensors_of
from lowerlens.formats.executorch.layers.attribution import is_block, used_weights
from lowerlens.formats.executorch.layers.model_map import MappedMethod, ModelMap
from lowerlens.formats.executorch.layers.module_results import TO_CHANNELS_LAST, TaskResults, repeats_input
from lowerlens.formats.executorch.layers.tasks import Task
from lowerlens.formats.executorch.pte.dataflow import expand
from lowerlens.models.logged import Elements, Logged, LoggedRun, LoggedStep
from lowerlens.models.profile.op_names import stem
from lowerlens.wire.source import Source

_SUMS = ("add", "sub", "XNNAdd", "XNNSubtract")
# XNNPACK's quantized types, and the short floats.
_COARSE = ("q", "float16", "bfloat16")


def logged_run(
    name: str,
    debug: Debug,
    run: int,
    method: str | None,
    ops: Mapping[int, str],
    buffer: Source | None,
    model: ModelMap | None,
) -> LoggedRun:
    """`ops` has the op of each instruction."""
    columns, by_place = debug.columns, defaultdict[int | None, list[Elements]](list)
    # A method can give plain numbers too. They come after its tensors here, whose positions so stay the same.
    numbers: list[Elements] = []
    for row in np.flatnonzero((columns["run"] == run) & ~columns["from_backend"]):
        place = None if columns["is_output"][row] or columns["chain"][row] < 0 else int(columns["instruction"][row])
        payload = debug.payloads[row]
        by_place[place] += (_elements(each, buffer) for each in tensors_of(payload))
        if place is None and isinstance(payload, bool | int | float):
            numbers.append(Elements(np.asarray(payload).dtype.name, (), partial(np.asarray, payload)))
    logged = {
        place: [Logged(place, at, ops.get(-1 if place is None else place), each) for at, each in enumerate(own)]
        for place, own in by_place.items()
    }
    outputs = logged.pop(None, [])
    plain = [Logged(None, at, None, each) for at, each in enumerate(numbers, len(outputs))]
    if model is None or method is None:
        return LoggedRun(name, method, [each for own in logged.values() for each in own], outputs + plain)
    tied = _Ties(model, model.method(method))
    tensors = [each for place, own in logged.items() for each in tied.tensors(place or 0, own)]
    ends, count = tied.outputs(outputs) + plain, len(tied.results) + len(plain)
    return LoggedRun(name, method, tensors, ends, list(tied.steps()), count, tied.is_exposed)


def _elements(tensor: LoggedTensor, buffer: Source | None) -> Elements:
    if stored_bytes(tensor) is None:
        return Elements(tensor.dtype, tensor.dims, None)
    wide = [axis for axis, size in enumerate(tensor.dims) if size > 1]
    is_plain = sorted(wide, key=lambda axis: -tensor.strides[axis]) == wide
    order = None if is_plain else tuple(sorted(range(len(tensor.dims)), key=lambda axis: -tensor.strides[axis]))
    return Elements(numpy_dtype(tensor.dtype).name, tensor.dims, extent_of(tensor, buffer), order)


class _Call(NamedTuple):
    arguments: tuple[int, ...]
    results: list[int]


class _Ties:
    def __init__(self, model: ModelMap, mapped: MappedMethod) -> None:
        self._mapped, self._tasks, self._method = mapped, mapped.tasks.tasks, mapped.tasks.method
        self._flow = model.contents.flow(self._method)
        self._results = TaskResults(mapped)
        self._calls = {
            each.instruction: _Call(each.arguments, effect.writes)
            for each, effect in zip(self._flow.instructions, self._flow.effects, strict=True)
        }
        self.results = [value for value in expand(self._method, self._method.outputs) if value in self._flow.tensors]
        self._inputs = {value: position for position, value in enumerate(self._method.inputs)}
        self._scalings = dict(self._blob_scalings(model))
        # By value, the tasks that write it, and which of their results it is.
        self._makers: dict[int | None, list[tuple[int, int]]] = defaultdict(list)
        for position, task in enumerate(self._tasks):
            for number, each in enumerate(task.outputs):
                self._makers[each.value].append((position, number))

    def _blob_scalings(self, model: ModelMap) -> Iterator[tuple[int, tuple[float, int]]]:
        graphs = model.contents.payloads.of_method(self._method.name)
        for call in (each for each in self._flow.instructions if each.delegate in graphs):
            graph = graphs[call.delegate or 0]
            if len(ends := (*(graph.inputs or ()), *(graph.outputs or ()))) == len(call.arguments):
                pairs = zip(ends, call.arguments, strict=True)
                yield from ((value, graph.scalings[key]) for key, value in pairs if key in graph.scalings)

    @property
    def is_exposed(self) -> bool:
        read = {*self.results, *(value for effect in self._flow.effects for value in effect.reads)}
        read |= {self._flow.owners.get(value, value) for value in read}
        given = (each.value for task in self._tasks if task.node is not None for each in task.outputs)
        return any(value is not None and value not in read for value in given)

    @cached_property
    def _of_instruction(self) -> dict[int, list[int]]:
        positions = defaultdict(list)
        for position, task in enumerate(self._tasks):
            positions[task.instruction].append(position)
        return positions

    def _module(self, position: int) -> str | None:
        module = self._mapped.origins[position].module
        return None if is_block(module) else module

    def _is_the_users(self, position: int) -> bool:
        """Quantizing adds conversions, and moves the transposes that a backend adds."""
        return self._tasks[position].kind != "convert" and self._mapped.origins[position].found_by not in (
            "neighbour",
            "call",
        )

    def _input(self, value: int | None) -> int | None:
        return None if value is None else self._inputs.get(self._flow.owners.get(value, value))

    def steps(self) -> Iterator[LoggedStep]:
        for position, (task, used) in enumerate(zip(self._tasks, used_weights(self._tasks), strict=True)):
            inputs = (self._input(each.value) for each in task.inputs if each.source is None)
            is_layer = task.kind in ("product", "convolution", "lookup") and any(
                len(each.shape.dims or ()) > 1 for each in used
            )
            weights = tuple(
                each.extent and each.extent.part(0, min(each.size or 0, each.extent.size)) for each in task.weights
            )
            work = None if task.is_bookkeeping else partial(self._work, task)
            own = tuple(each for each in inputs if each is not None)
            yield LoggedStep(
                self._module(position),
                tuple(task.sources),
                own,
                work,
                weights if task.knows_weights else (None,),
                is_layer,
                _rounds(task),
                stem(task.op) in _SUMS,
                repeats_input(task),
                task.kind in ("convolution", "attention", "permute") or (task.kind == "product" and not is_layer),
            )

    def _work(self, task: Task) -> Hashable:
        if task.backend is not None:
            return task.op, task.settings, tuple(each.shape.dtype for each in task.outputs)
        arguments = [each for each in self._calls[task.instruction].arguments if 0 <= each < self._method.value_count]
        return task.op, repr(self._method.literals(arguments)), tuple(each.shape.dtype for each in task.outputs)

    def tensors(self, instruction: int, own: list[Logged]) -> Iterator[Logged]:
        positions = self._of_instruction.get(instruction, [])
        if not positions:
            yield from own
            return
        call, is_delegate = self._calls[instruction], self._tasks[positions[0]].backend is not None
        values = [
            value
            for value in (expand(self._method, call.arguments) if is_delegate else call.results)
            if value in self._flow.tensors
        ]
        # A trace that was made of returned tensors has only a call's results.
        if len(own) == len(call.results) < len(values):
            skipped, values = len(values) - len(own), call.results
            own = [each._replace(position=each.position + skipped) for each in own]
        inside = frozenset(filter(None, map(self._module, filter(self._is_the_users, positions))))
        for at, each in enumerate(own):
            each = each._replace(inside=inside) if is_delegate else each._replace(module=self._module(positions[0]))
            # In a loop, an instruction logs its tensors once for each trip.
            if not values or len(own) % len(values):
                yield each
            elif (value := values[at % len(values)]) in call.results:
                yield self._made(each, value, positions)
            else:
                yield self._given(each, value, positions)

    def outputs(self, own: list[Logged]) -> list[Logged]:
        values, everything = self.results, range(len(self._tasks))
        return (
            [self._made(each, value, everything) for each, value in zip(own, values, strict=True)]
            if len(own) == len(values)
            else own
        )

    def _made(self, logged: Logged, value: int, among: Sequence[int]) -> Logged:
        writers = [*self._makers.get(value, ()), *self._makers.get(self._flow.owners.get(value, value), ())]
        if not (found := [each for each in writers if among[0] <= each[0] <= among[-1]]):
            return logged
        position, number = max(found)
        task = self._tasks[position]
        around = [task, *(self._tasks[each] for each in task.readers)]
        return logged._replace(
            instruction=task.instruction,
            elements=self._as_the_model_has_it(logged.elements, value, position, around),
            module=self._module(position),
            step=position,
            node=task.node,
            names=self._results.names(position, number),
            result_of=self._results.modules(position, number),
            node_op=None if task.node is None else task.op,
            matrix=_matrix(task),
        )

    def _given(self, logged: Logged, value: int, positions: list[int]) -> Logged:
        readers = [self._tasks[at] for at in positions if any(each.value == value for each in self._tasks[at].inputs)]
        source = next((each.source for task in readers for each in task.inputs if each.value == value), None)
        makers = [] if source is None else [self._tasks[source]]
        is_first = len(makers) == 1 and len(makers[0].outputs) == 1
        return logged._replace(
            elements=self._as_the_model_has_it(logged.elements, value, source, readers + makers),
            module=None if source is None else self._module(source),
            step=source,
            is_given=True,
            input=self._input(value) if source is None else None,
            names=self._results.names(source or 0, 0) if is_first else (),
        )

    def _as_the_model_has_it(self, elements: Elements, value: int, maker: int | None, around: list[Task]) -> Elements:
        """With the scale of its integers, and with the channels of an image where they were before XNNPACK."""
        elements = replace(elements, scaling=self._scalings.get(value) or _scaling(elements, around))
        # The runtime itself undoes the layout of a tensor that is declared with its channels last.
        is_declared_plain = self._flow.tensors[value].dim_order == (0, 1, 2, 3)
        if maker in self._results.channels_last and is_declared_plain and len(elements.dims) == 4:
            batch, height, width, channels = elements.dims
            return replace(elements, dims=(batch, channels, height, width), order=TO_CHANNELS_LAST)
        return elements


def _scaling(elements: Elements, around: list[Task]) -> tuple[float, int] | None:
    """That of the conversions that make or read a tensor of integers, if they agree."""
    found = {task.settings for task in around if task.kind == "convert"} if "int" in elements.dtype else set()
    match list(found):
        case [(float(scale), int(zero))]:
            return scale, zero
    return None


def _rounds(task: Task) -> bool:
    shapes = (*(each.shape for each in task.outputs), *(each.shape for each in task.weights))
    is_quantizing = task.kind == "convert" and any("int" in each.shape.dtype for each in task.outputs)
    return is_quantizing or any(each.dtype.startswith(_COARSE) for each in shapes)


def _matrix(task: Task) -> Elements | None:
    if task.op != "XNNFullyConnected" or not task.weights:
        return None
    (dtype, dims, role), extent = task.weights[0].shape[:3], task.weights[0].extent
    size = tensor_bytes(dtype, dims) if role == "filter" and dims and dtype in ("float32", "float16") else None
    is_there = size and extent and size <= extent.size and not extent.missing_bytes
    return Elements(dtype, dims or (), extent.part(0, size or 0)) if is_there and extent else None
