"""Which tensor of the user's model a task's result is, so that it can be found in another build or in eager PyTorch.

A result is followed through the data that joins the tasks, and never by their order: a backend reorders the pieces of
one op. Tensors that only repeat another's elements, such as views and their quantized copies, count as that one.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property

from lowerlens.formats.executorch.delegates.xnnpack import XNNPACK
from lowerlens.formats.executorch.etrecord.graph import EdgeNode, RecordGraph
from lowerlens.formats.executorch.layers.conversions import is_quantizing
from lowerlens.formats.executorch.layers.model_map import MappedMethod
from lowerlens.formats.executorch.layers.tasks import Task
from lowerlens.models.layers.tree import lineage
from lowerlens.models.logged import BY_MODULE, BY_OP, ModuleResult, TensorName
from lowerlens.models.profile.op_names import is_same_work, stem

TO_CHANNELS_LAST, _TO_CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
# Ops that give the elements that they are given, in the same order and but for rounding.
_KEEPING = {
    "view_copy",
    "clone",
    "_clone_dim_order",
    "_to_dim_order_copy",
    "_to_copy",
    "alias_copy",
    "detach_copy",
    "squeeze_copy",
    "unsqueeze_copy",
    "XNNStaticReshape",
    "XNNCopy",
}
# These do so if their result is as large as their input.
_MAYBE_KEEPING = {"expand_copy", "slice_copy"}
# What XNNPACK's exporter folds into the node before it.
_FOLDED = ("batch_norm", "relu", "hardtanh", "clamp")
_PRODUCTS = dict.fromkeys(("addmm", "mm"), "linear")
# The handle of the transposes that XNNPACK's exporter adds.
_NO_HANDLE = 2**16 - 1
_IMAGE_NODES = ("Conv2d", "ConvTranspose", "Pooling", "Resize")


def changes_layout(task: Task) -> bool:
    return task.op == "XNNStaticTranspose" and task.debug_handle == _NO_HANDLE


def repeats_input(task: Task) -> bool:
    """Whether its result has the elements of its first input in the same order, but for rounding."""
    if not (task.inputs and task.outputs):
        return False
    if task.is_bookkeeping or task.kind == "convert":
        return True
    old, new = task.inputs[0].shape.dtype, task.outputs[0].shape.dtype
    return stem(task.op) in _KEEPING and (old == new or ("float" in old and "float" in new))


def channels_last(tasks: list[Task]) -> set[int]:
    """The positions of the XNNPACK nodes whose result is an image with its channels moved last."""
    found: set[int] = set()
    for position, task in enumerate(tasks):
        if task.backend != XNNPACK.id or not task.outputs or len(task.outputs[0].shape.dims or ()) != 4:
            continue
        if changes_layout(task):
            is_moved = task.settings == (TO_CHANNELS_LAST,)
        else:
            follows = task.op != "XNNStaticReshape" and not found.isdisjoint(task.sources)
            is_moved = follows or any(word in task.op for word in _IMAGE_NODES)
        found.update([position] if is_moved else [])
    return found


class _RecordTensors:
    """What the record alone says of its tensors. Each goes by the name of the first that has its elements."""

    def __init__(self, graph: RecordGraph) -> None:
        self._graph, self._firsts = graph, dict[str, str]()
        for node in filter(self.keeps, graph.nodes):
            self._firsts[node.outputs[0]] = self.first(node.inputs[0])

    def first(self, name: str) -> str:
        return self._firsts.get(name, name)

    def keeps(self, node: EdgeNode) -> bool:
        op, sizes = stem(node.operator), self._graph.sizes
        if not (node.inputs and node.outputs):
            return False
        is_whole = op in _MAYBE_KEEPING and sizes.get(node.inputs[0], 0) == sizes.get(node.outputs[0], 1)
        return is_whole or op in _KEEPING or "quantize_" in node.operator

    @cached_property
    def _readers(self) -> dict[str, list[EdgeNode]]:
        """Asking for a size is no use of a tensor."""
        readers = defaultdict(list)
        for node in (each for each in self._graph.nodes if each.outputs):
            for name in node.inputs:
                readers[name].append(node)
        return readers

    def users(self, name: str) -> list[EdgeNode | None]:
        """Its readers, looking through conversions, which lie in the root. None stands for the model's caller."""
        found: list[EdgeNode | None] = []
        for node in self._readers.get(name, ()):
            if not is_quantizing(node):
                found.append(node)
            elif self.keeps(node) and node.inputs[0] == name:
                found += self.users(node.outputs[0])
        return found if name in self._readers else [None]

    def sole_user(self, name: str) -> EdgeNode | None:
        """The one op that works on its elements, if there is just one."""
        while len(users := self.users(name)) == 1 and (user := users[0]):
            if not self.keeps(user):
                return user
            name = user.outputs[0]
        return None

    def _is_normalized(self, name: str) -> bool:
        """Quantizing folds a batch norm into the layer before it, whose result is then another tensor."""
        return "batch_norm" in getattr(self.sole_user(name), "operator", "")

    def _length(self, name: str) -> Hashable:
        sizes = self._graph.sizes.get(name, ())
        fixed = math.prod(each for each in sizes if isinstance(each, int))
        return fixed, *sorted(each for each in sizes if isinstance(each, str))

    def _leaving(self) -> Iterator[tuple[str, str]]:
        """Each module, with each tensor that was made in it and is read outside that call of it."""
        for node in (each for each in self._graph.nodes if each.module):
            # Of several results, one that nothing reads was dropped. A single one is the model's own.
            for name in (each for each in node.outputs if each in self._readers or len(node.outputs) == 1):
                own, homes = _calls(node), [set(_calls(each)) for each in self.users(name)]
                left = (call[0] for call in reversed(own) if call[0] and any(call not in each for each in homes))
                yield from ((module, self.first(name)) for module in left)

    @cached_property
    def results(self) -> dict[str, list[ModuleResult]]:
        leaving = list(dict.fromkeys(self._leaving()))
        counts, found = Counter((module, self._length(name)) for module, name in leaving), defaultdict(list)
        for module, name in leaving:
            found[name].append(ModuleResult(module, name, counts[module, self._length(name)]))
        return found

    @cached_property
    def names(self) -> dict[str, list[TensorName]]:
        """Another export has other names for its nodes, but the same ops in the same modules, in the same order."""
        alike, found = defaultdict(list), defaultdict(list)
        for node in (each for each in self._graph.nodes if each.outputs and not self.keeps(each)):
            alike[node.module, node.origin, _PRODUCTS.get(op := stem(node.operator), op)].append(node)
        for kind, nodes in alike.items():
            for turn, node in enumerate(nodes):
                for at, name in enumerate(node.outputs):
                    found[name].append(TensorName(BY_OP, (kind, turn, len(nodes), at, self._is_normalized(name))))
        for name, results in self.results.items():
            sure = (each.module for each in results if each.alike == 1)
            found[name] += (TensorName(BY_MODULE, (module, self._is_normalized(name))) for module in sure)
        return found


class TaskResults:
    def __init__(self, mapped: MappedMethod) -> None:
        self._tasks, self._origins = mapped.tasks.tasks, mapped.origins
        self._record = _RecordTensors(mapped.graph) if mapped.graph else None
        self.channels_last = channels_last(self._tasks)
        # For each task, the task and the result of it that its own result repeats.
        self._makers: list[tuple[int, int] | None] = []
        for position, task in enumerate(self._tasks):
            self._makers.append(self._made_by(task, 0) if self._repeats(position) else None)
        self._tensors: dict[tuple[int, int], str] = {}
        for position in self._working if self._record else ():
            self._tensors |= {(position, at): name for at, name in enumerate(self._find(position))}

    def names(self, position: int, output: int) -> tuple[TensorName, ...]:
        """The surest come first."""
        place = self._makers[position] or (position, output)
        recorded = self._record.names.get(self._tensors.get(place, ""), []) if self._record else []
        return *self._by_handle.get(place, ()), *recorded

    def modules(self, position: int, output: int) -> tuple[ModuleResult, ...]:
        """Those that return a result, the innermost first."""
        name = self._tensors.get(self._makers[position] or (position, output), "")
        return tuple(self._record.results.get(name, ())) if self._record else ()

    def _repeats(self, position: int) -> bool:
        task = self._tasks[position]
        if changes_layout(task):
            was_moved = not self.channels_last.isdisjoint(task.sources)
            return task.settings == (_TO_CHANNELS_FIRST if was_moved else TO_CHANNELS_LAST,)
        if (op := stem(task.op)) in _MAYBE_KEEPING and task.inputs and task.outputs:
            # Equal bounds prove nothing of dynamic sizes, but the record's formulas do.
            nodes = [node for node in self._origins[position].nodes if stem(node.operator) == op]
            is_proven = not task.inputs[0].is_dynamic or (
                self._record and nodes and all(map(self._record.keeps, nodes))
            )
            return bool(is_proven) and task.inputs[0].shape.dims == task.outputs[0].shape.dims
        # XNNPACK reshapes what it holds, whatever the layout.
        return repeats_input(task) and not (task.op == "XNNStaticReshape" and self.channels_last & set(task.sources))

    def _made_by(self, task: Task, operand: int) -> tuple[int, int] | None:
        given = task.inputs[operand]
        if given.source is None:
            return None
        # A view is another value than the one that was written, and those are of first results.
        values = [each.value for each in self._tasks[given.source].outputs]
        return self._makers[given.source] or (given.source, values.index(given.value) if given.value in values else 0)

    @cached_property
    def _working(self) -> list[int]:
        return [at for at, task in enumerate(self._tasks) if task.outputs and not self._repeats(at)]

    @cached_property
    def _pieces(self) -> dict[int | None, list[int]]:
        """By the handle of an op of the user's, the tasks that do its work."""
        pieces = defaultdict(list)
        for position in self._working:
            nodes = self._origins[position].nodes
            pieces[nodes[0].debug_handle if nodes else self._tasks[position].debug_handle].append(position)
        return pieces

    def _find(self, position: int) -> tuple[str, ...]:
        """The record's names for the results of a task that works."""
        task, record = self._tasks[position], self._record
        assert record
        nodes = [each for each in self._origins[position].nodes if each.outputs and not record.keeps(each)]
        if task.node is not None:
            nodes = [each for each in nodes if not is_quantizing(each)]
        if not nodes or (task.node is None and task.backend is not None):
            return ()
        if len(nodes) == 1 and task.node is not None:
            # One op can become several nodes, as a product and then its bias. Only the last gives its result.
            nodes = nodes if position == self._pieces[nodes[0].debug_handle][-1] else []
        else:
            nodes = self._told_apart(task, [each for each in nodes if _does(task, each)])
        if len(nodes) != 1:
            return ()
        return nodes[0].outputs if task.node is None else (self._after_folding(nodes[0].outputs[0]),)

    def _told_apart(self, task: Task, nodes: list[EdgeNode]) -> list[EdgeNode]:
        """Pieces of one op that are of one kind differ in what they read."""
        assert self._record
        if len(nodes) < 2:
            return nodes
        read = {self._tensors.get(place) for at in range(len(task.inputs)) if (place := self._made_by(task, at))} - {
            None
        }
        return [node for node in nodes if read and read <= set(map(self._record.first, node.inputs))]

    def _after_folding(self, name: str) -> str:
        """A backend's node also does the work of a batch norm and an activation after it that have no node."""
        assert self._record
        while (user := self._record.sole_user(name)) and user.debug_handle not in self._pieces:
            if not any(word in user.operator for word in _FOLDED):
                break
            name = user.outputs[0]
        return name

    @cached_property
    def _by_handle(self) -> dict[tuple[int, int], list[TensorName]]:
        """Handles need no record, but mean the same only in programs from one export, whose layers share theirs."""
        nodes = defaultdict(list)
        for position in self._working:
            if (handle := self._tasks[position].debug_handle) not in (None, _NO_HANDLE):
                nodes[handle].append(position)
        layers = (task for task in self._tasks if task.weights and task.kind in ("product", "convolution"))
        export = frozenset((task.debug_handle, task.op) for task in layers if task.debug_handle is not None)
        found = defaultdict(list)
        for handle, positions in nodes.items() if export else ():
            ops = tuple(self._tasks[at].op for at in positions)
            for turn, position in enumerate(positions):
                found[position, 0].append(TensorName(BY_OP, (export, handle, ops, turn)))
            # A layer's bias can move into a node of its own.
            if (handle, ops[0]) in export:
                found[positions[-1], 0].append(TensorName(BY_OP, (export, handle)))
        return found


def _calls(node: EdgeNode | None) -> list[tuple[str, str | None]]:
    """The modules that it lies in, from the root inwards, each with which of its calls this is."""
    keys = dict(zip(node.modules, node.calls, strict=False)) if node else {}
    # Only a later call has a number, as in `activation@1`.
    return [(each, keys.get(each, "").partition("@")[2]) for each in lineage(node.module if node else None)]


def _does(task: Task, node: EdgeNode) -> bool:
    """A fused kernel, such as `embedding_byte`, has the name of its last node and more."""
    if task.node is not None:
        # A product of batches is no multiplication, though one name holds the other.
        is_product = stem(node.operator) in ("bmm", "linear", *_PRODUCTS)
        return is_same_work(node.operator, task.op) and is_product == (task.kind == "product")
    own, theirs = stem(task.op), stem(node.operator)
    return own == theirs or own.startswith(f"{theirs}_")
