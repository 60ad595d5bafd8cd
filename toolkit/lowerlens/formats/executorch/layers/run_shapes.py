"""The shapes that ran. A program holds only upper bounds, so these follow from the sizes of its inputs.

A record has a formula for each tensor of the exported graph, but does not say which of the program's tensors that is.
So a task's inputs take the shapes of the results that they come from, and its results take the shapes of the recorded
node that has such inputs and results with the same bounds.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

from lowerlens.formats.executorch.etrecord.graph import EdgeNode, RecordGraph, Sizes
from lowerlens.formats.executorch.layers.context import InputShapes
from lowerlens.formats.executorch.layers.input_shapes import (
    changed_sizes,
    input_formulas,
    largest_symbols,
    shapes_of,
    symbols_of,
    token_symbol,
)
from lowerlens.formats.executorch.layers.language import token_axis
from lowerlens.formats.executorch.layers.model_map import MappedMethod
from lowerlens.formats.executorch.layers.sizes import Amounts, amounts_of, dims_at, value_of
from lowerlens.formats.executorch.layers.tasks import Task, TaskOperand, Tasks
from lowerlens.models.profile.op_names import is_same_work
from lowerlens.models.shapes import Dims


class _Size(NamedTuple):
    bound: int
    actual: int
    # It depends on a symbol that was not given, which is taken at its bound.
    is_open: bool = False


_Sized: TypeAlias = tuple[_Size, ...]


def run_amounts(mapped: MappedMethod, tokens: int | None, shapes: InputShapes) -> list[Amounts]:
    """With neither `tokens` nor `shapes`, or for a method that has no dynamic input, shapes stay as they are stored."""
    method, graph, tasks = mapped.tasks.method, mapped.graph, mapped.tasks.tasks
    axis, given = token_axis(method), shapes_of(shapes, method, graph) if shapes else {}
    length = (axis.length, tokens) if tokens and axis and axis.is_bound and tokens <= axis.length else None
    if not (length or given):
        return list(map(_at_bounds, tasks))
    if graph is not None and input_formulas(method, graph):
        symbols = symbols_of(method, graph, given) | (token_symbol(method, graph, length[1]) if length else {})
        found = _Follower(mapped, graph, symbols).shapes()
    else:
        length = length or min(changed_sizes(method, given), default=axis and (axis.length, axis.length))
        found = _without_record(mapped.tasks, length, given)
    return [_amounts(task, sized) for task, sized in zip(tasks, found, strict=True)]


def _at_bounds(task: Task) -> Amounts:
    operands = (*task.inputs, *task.outputs)
    is_bound = any(each.is_dynamic and each.shape.dims is not None for each in operands)
    return amounts_of(task, [each.shape.dims for each in operands], is_bound)


def _without_record(
    tasks: Tasks, length: tuple[int, int] | None, given: Mapping[int, Dims]
) -> Iterator[list[_Sized | None]]:
    """A second sequence, such as an encoder's output, can have a length of its own. What it reaches stays a bound."""
    method, reached = tasks.method, set[int | None]()
    tensors = ((at, method.tensors_by_value.get(value)) for at, value in enumerate(method.inputs))
    dynamic = [(at, each) for at, each in tensors if each and each.dynamism != "static"]
    others = {
        each.value
        for at, each in dynamic
        if (length and length[1] not in given[at] if at in given else len(each.dims) == 3 and at != dynamic[0][0])
    }
    for position, task in enumerate(tasks.tasks):
        if any(each.value in others or each.source in reached for each in task.inputs):
            reached.add(position)
        own = None if position in reached else length
        yield [_by_length(task, each, own) for each in (*task.inputs, *task.outputs)]


def _amounts(task: Task, sized: Sequence[_Sized | None]) -> Amounts:
    operands = list(zip((*task.inputs, *task.outputs), sized, strict=True))
    is_bound = any(
        each.shape.dims is not None if own is None else each.is_dynamic and any(size.is_open for size in own)
        for each, own in operands
    )
    dims = [
        tuple([size.actual for size in own]) if own and each.is_dynamic else each.shape.dims for each, own in operands
    ]
    return amounts_of(task, dims, is_bound)


def _fixed(dims: Dims) -> _Sized:
    return tuple(_Size(size, size) for size in dims)


def _varies(operand: TaskOperand) -> bool:
    return operand.is_dynamic and bool(operand.shape.dims)


def _static(operand: TaskOperand) -> _Sized | None:
    return None if _varies(operand) or operand.shape.dims is None else _fixed(operand.shape.dims)


def _by_length(task: Task, operand: TaskOperand, length: tuple[int, int] | None) -> _Sized | None:
    """Without formulas, a dimension that is as long as the bound is the length, if it is the only one."""
    dims = operand.shape.dims
    if not _varies(operand) or dims is None or length is None:
        return _static(operand)
    fixed_last = task.kind == "product" and bool(task.weights)
    axes = [axis for axis, size in enumerate(dims[:-1] if fixed_last else dims) if size == length[0]]
    return (*_fixed(dims[: axes[0]]), _Size(*length), *_fixed(dims[axes[0] + 1 :])) if len(axes) == 1 else None


def _bounds(sized: _Sized) -> Dims:
    return tuple([size.bound for size in sized])


def _rearranged(dims: Dims, sized: _Sized) -> _Sized | None:
    """A backend adds dimensions of 1, and moves the channels last. Neither changes the order of equal sizes."""
    if sorted(size for size in dims if size != 1) != sorted(size.bound for size in sized if size.bound != 1):
        return None
    left = defaultdict[int, list[_Size]](list)
    for size in reversed(sized):
        left[size.bound].append(size)
    return tuple([left[size].pop() if size != 1 else _Size(1, 1) for size in dims])


def _only_match(dims: Dims, pools: Iterable[Iterable[_Sized | None]]) -> _Sized | None:
    """From the first pool that has any with these bounds; None if those differ."""
    for pool in pools:
        known = {each for each in pool if each is not None}
        found = {each for each in known if _bounds(each) == dims}
        if found := found or {own for each in known if (own := _rearranged(dims, each)) is not None}:
            return found.pop() if len(found) == 1 else None
    return None


class _Follower:
    def __init__(self, mapped: MappedMethod, graph: RecordGraph, symbols: Mapping[str, int]) -> None:
        self._mapped, self._graph, self._given = mapped, graph, symbols
        method = mapped.tasks.method
        self._largest = largest_symbols(method, graph)
        self._of_sizes = cache(self._sized)
        formulas = input_formulas(method, graph).items()
        self._inputs = {method.inputs[at]: self._of_sizes(tuple(sizes)) for at, sizes in formulas}
        self._results: list[list[_Sized | None]] = []
        # Where one size is all that varies, it can be told by its bound, as it is without a record.
        varying = {
            size for sized in self._inputs.values() for size in sized or () if size.is_open or size.actual != size.bound
        }
        self._length = next(
            ((each.bound, each.actual) for each in varying if len(varying) == 1 and not each.is_open), None
        )

    def _sized(self, sizes: Sizes) -> _Sized | None:
        bounds, actual = dims_at(sizes, self._largest), dims_at(sizes, {**self._largest, **self._given})
        if bounds is None or actual is None:
            return None
        is_open = (value_of(str(size), self._given) is None for size in sizes)
        return tuple(map(_Size, bounds, actual, is_open))

    def _recorded(self, names: Iterable[str]) -> list[_Sized | None]:
        return [self._of_sizes(self._graph.sizes[name]) for name in names if name in self._graph.sizes]

    def shapes(self) -> Iterator[list[_Sized | None]]:
        """For each task, of its inputs and then its results."""
        for task, origin in zip(self._mapped.tasks.tasks, self._mapped.origins, strict=True):
            inputs = [self._input(task, each, origin.nodes) for each in task.inputs]
            self._results.append([self._result(task, each, inputs, origin.nodes) for each in task.outputs])
            yield [*inputs, *self._results[-1]]

    def _input(self, task: Task, operand: TaskOperand, nodes: Sequence[EdgeNode]) -> _Sized | None:
        if not _varies(operand) or operand.shape.dims is None:
            return _static(operand)
        made = [self._inputs.get(-1 if operand.value is None else operand.value)]
        if operand.source is not None and operand.source < len(self._results):
            results = zip(self._mapped.tasks.tasks[operand.source].outputs, self._results[operand.source], strict=True)
            made = [sized for each, sized in results if each.value == operand.value]
        around = self._recorded(name for node in nodes for name in (*node.inputs, *node.outputs))
        return _only_match(operand.shape.dims, [made, around]) or _by_length(task, operand, self._length)

    def _result(
        self, task: Task, operand: TaskOperand, inputs: list[_Sized | None], nodes: Sequence[EdgeNode]
    ) -> _Sized | None:
        if not _varies(operand) or (dims := operand.shape.dims) is None:
            return _static(operand)
        fitting = [node for node in nodes if self._takes(node, inputs)]
        alike = (node for node in fitting if is_same_work(node.target, task.op))
        pools = [
            [_permuted(task, inputs)],
            *(self._recorded(name for node in own for name in node.outputs) for own in (alike, fitting)),
            [sized for each, sized in zip(task.inputs, inputs, strict=True) if each.is_dynamic],
            self._recorded(name for node in nodes for name in node.inputs),
        ]
        return _only_match(dims, pools) or _by_length(task, operand, self._length)

    def _takes(self, node: EdgeNode, inputs: list[_Sized | None]) -> bool:
        """False if one of its inputs has the bounds of one of these, but other sizes."""
        known = [each for each in inputs if each is not None]
        bounds = set(map(_bounds, known))
        return all(each in known for each in self._recorded(node.inputs) if each and _bounds(each) in bounds)


def _permuted(task: Task, inputs: list[_Sized | None]) -> _Sized | None:
    if task.kind != "permute" or not (task.settings and inputs and (sized := inputs[0])):
        return None
    order = task.settings[0]
    if not isinstance(order, tuple | list) or not all(isinstance(axis, int) for axis in order):
        return None
    return tuple([sized[axis % len(sized)] for axis in order])
