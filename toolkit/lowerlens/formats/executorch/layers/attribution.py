"""Each task's module: from an ETRecord, else from the names of its weights, else from the blocks that repeat."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from lowerlens.formats.executorch.etrecord.graph import EdgeNode, RecordGraph
from lowerlens.formats.executorch.etrecord.record import RecordInstruction
from lowerlens.formats.executorch.layers.conversions import is_conversion, is_quantizing, is_stray, place_conversions
from lowerlens.formats.executorch.layers.sizes import dims_at
from lowerlens.formats.executorch.layers.tasks import Task, TaskOrigin, TaskWeight
from lowerlens.models.layers.tree import common_module
from lowerlens.models.profile.alignment import sure_pairs
from lowerlens.models.profile.op_names import is_same_work, stem
from lowerlens.models.schedule.repeats import tandem_repeats
from lowerlens.models.shapes import Dims
from lowerlens.wire.limits import check_limit


def record_origins(tasks: list[Task], graph: RecordGraph, known: Mapping[int, RecordInstruction]) -> list[TaskOrigin]:
    handles = {number: dict.fromkeys(each.debug_handles) for number, each in known.items()}
    origins = [_by_handle(task, graph, handles.get(task.instruction, {})) for task in tasks]
    calls = defaultdict(list)
    for position, task in enumerate(tasks):
        if task.node is not None:
            calls[task.instruction].append(position)
    for instruction, positions in calls.items():
        nodes = [node for handle in handles.get(instruction, ()) for node in graph.by_handle.get(handle, ())]
        if not any(origins[position].nodes for position in positions):
            _pair_in_order(tasks, origins, positions, graph, nodes)
        _fill_in_call(tasks, origins, positions, common_module(node.module for node in nodes if not is_stray(node)))
    claimed = {handle for own in handles.values() for handle in own}
    # Backwards, so that a chain of them is found from its end.
    for position, task in reversed(list(enumerate(tasks))):
        if task.node is None and task.instruction not in known:
            origins[position] = _unmapped(position, tasks, origins, graph, claimed)
    strays = (at for at, each in enumerate(origins) if each.module is None and any(map(is_stray, each.nodes)))
    place_conversions(tasks, origins, list(strays))
    return origins


def _origin(nodes: Sequence[EdgeNode], found_by: str, behind: Sequence[EdgeNode] = ()) -> TaskOrigin:
    module = common_module(node.module for node in nodes if not is_stray(node))
    sources, ops = {node.source for node in nodes}, {node.origin for node in nodes}
    source, op = (next(iter(each)) if len(each) == 1 else None for each in (sources, ops))
    return TaskOrigin(module, None if module is None else found_by, source, op, tuple(behind or nodes))


def _by_handle(task: Task, graph: RecordGraph, handles: Mapping[int | None, None]) -> TaskOrigin:
    own = handles if task.node is None else [task.debug_handle] if task.debug_handle in handles else []
    nodes = [node for handle in own if handle is not None for node in graph.by_handle.get(handle, ())]
    # Static quantization gives its own nodes the handle of the op before them, and the root as their module.
    alike = [node for node in nodes if is_quantizing(node) == is_conversion(task)]
    return _origin(alike or nodes, "record", nodes)


def _bound_dims(graph: RecordGraph, node: EdgeNode) -> list[Dims | None]:
    return [dims_at(graph.sizes[name], graph.bounds) for name in node.outputs if name in graph.sizes]


def _pair_in_order(
    tasks: list[Task], origins: list[TaskOrigin], positions: list[int], graph: RecordGraph, nodes: list[EdgeNode]
) -> None:
    """For a backend that keeps no handles: by the kind of op and the size of its result, where order settles it."""
    if not nodes:
        return
    given = set(map(id, nodes))
    nodes = [node for node in graph.nodes if id(node) in given]
    sizes = np.array([_elements(_bound_dims(graph, node)) for node in nodes])
    targets = [node.target for node in nodes]
    named = {}
    for op in {tasks[position].op for position in positions}:
        named[op] = np.isin(targets, [target for target in set(targets) if is_same_work(target, op)])
    own = (tasks[position] for position in positions)
    kinds = [(task.op, _elements([each.shape.dims for each in task.outputs])) for task in own]
    for row, column in sure_pairs(kinds, lambda kind: named[kind[0]] & (sizes == kind[1])).items():
        origins[positions[row]] = _origin([nodes[column]], "order")


def _elements(results: list[Dims | None]) -> float:
    """Not a number where it is unknown, so that it equals nothing."""
    return math.prod(map(float, results[0])) if results and results[0] is not None else math.nan


def _fill_in_call(tasks: list[Task], origins: list[TaskOrigin], positions: list[int], of_call: str | None) -> None:
    """A node that the backend added is charged to the innermost module that holds those that it feeds and follows."""
    unnamed = [position for position in positions if not origins[position].nodes]
    inside = range(positions[0], positions[-1] + 1)
    above = {position: origins[position].module for position in positions}
    below = dict(above)
    for position in unnamed:
        above[position] = common_module(above[each] for each in tasks[position].sources if each in inside)
    for position in reversed(unnamed):
        below[position] = common_module(below[each] for each in tasks[position].readers if each in inside)
    for position in unnamed:
        if (module := common_module([above[position], below[position]])) is not None:
            origins[position] = TaskOrigin(module, "neighbour")
        elif of_call is not None:
            origins[position] = TaskOrigin(of_call, "call")


def _unmapped(
    position: int, tasks: list[Task], origins: list[TaskOrigin], graph: RecordGraph, claimed: set[int | None]
) -> TaskOrigin:
    """Views, cache updates and fused kernels are not in the record's map, but lie just before what reads them."""
    task = tasks[position]
    kernel = stem(task.op)
    if "embedding" in kernel and (lookup := _fused_embedding(position, tasks, origins, graph, claimed)):
        return _origin(lookup, "record")
    readers = [node for reader in task.readers for node in origins[reader].nodes]
    # Such as `et_view` for `view_copy`, and `embedding_byte` for `embedding`.
    named = [node for node in _just_before(readers, graph, claimed) if _bare(node.operator) in kernel]
    dims = [each.shape.dims for each in task.outputs]
    if found := [node for node in named if _bound_dims(graph, node) == dims] or named:
        return _origin(found, "record")
    # Such as the copy that writes a buffer back, which the graph has no node for.
    module = common_module(origins[source].module for source in task.sources)
    return TaskOrigin(module, None if module is None else "neighbour")


def _fused_embedding(
    position: int, tasks: list[Task], origins: list[TaskOrigin], graph: RecordGraph, claimed: set[int | None]
) -> list[EdgeNode]:
    """Several embeddings are often added up. Their tables' lengths tell them apart, or else their turn in the sum."""
    task = tasks[position]

    def are_alike(nodes: Iterable[EdgeNode]) -> list[EdgeNode]:
        lookups = (node for node in nodes if node.debug_handle not in claimed and "embedding" in _bare(node.operator))
        return [node for node in lookups if node.inputs and graph.sizes.get(node.inputs[0], ())[:1] == _rows(task)]

    for reader in task.readers:
        siblings = [at for at in tasks[reader].sources if (tasks[at].op, _rows(tasks[at])) == (task.op, _rows(task))]
        inputs = (name for node in origins[reader].nodes for name in node.inputs)
        if len(found := are_alike(filter(None, map(graph.producers.get, inputs)))) == len(siblings):
            return [found[siblings.index(position)]]
    readers = [node for reader in task.readers for node in origins[reader].nodes]
    return are_alike(_just_before(readers, graph, claimed)) or are_alike(graph.nodes)


def _rows(lookup: Task) -> Dims:
    return (lookup.inputs[0].shape.dims or ())[:1] if lookup.inputs else ()


def _bare(target: str) -> str:
    return stem(target).strip("_").removesuffix("_copy")


def _just_before(nodes: list[EdgeNode], graph: RecordGraph, claimed: set[int | None]) -> Iterator[EdgeNode]:
    """Those that feed some nodes, with nothing between that an instruction answers for."""
    own = {node.debug_handle for node in nodes}
    pending, seen = [name for node in nodes for name in node.inputs], set()
    while pending:
        node = graph.producers.get(pending.pop())
        if node is None or id(node) in seen:
            continue
        seen.add(id(node))
        if node.debug_handle in own or node.debug_handle not in claimed or _bare(node.operator) == "view":
            yield node
            pending += node.inputs


# torchao keeps a quantized weight's parts under the layer's own name.
_PARAMETER = re.compile(r"(\.parametrizations\.\w+)?\.\w+$")
_EMBEDDING = re.compile(r"emb|wte|shared$")
_BLOCK = "(repeated block"


def owner_of(name: str | None) -> str | None:
    """The module in a parameter's full name. A digest, or a name that the exporter made up, has none."""
    found = _PARAMETER.search(name or "")
    return found.string[: found.start()] if found else None


def owners(weight: TaskWeight, names: Mapping[Hashable, Sequence[str]]) -> tuple[list[str], str | None]:
    """The modules that a weight's names put it in, and how they were found. `names` are from a checkpoint."""
    if weight.identity in names:
        return list(dict.fromkeys(owner_of(name) or "" for name in names[weight.identity])), "checkpoint"
    owner = owner_of(weight.name)
    return ([], None) if owner is None else ([owner], "name")


def used_weights(tasks: list[Task]) -> list[list[TaskWeight]]:
    """Each task's weights, with those that reach it through tasks that only prepare them, as by a permute."""
    used: list[list[TaskWeight]] = []
    prepared: dict[int | None, list[TaskWeight]] = {}
    passed_on = 0
    for position, task in enumerate(tasks):
        found = [*task.weights, *(weight for source in task.sources for weight in prepared.get(source, ()))]
        used.append(list({weight.identity: weight for weight in found}.values()))
        # Along a chain of ops on constants they pile up.
        if (more := len(found) - len(task.weights) - len(task.inputs)) > 0:
            check_limit("rows", passed_on := passed_on + more, "the number of weights that ops pass on to others")
        if task.kind in (None, "permute", "convert") and all(
            each.weights or each.source in prepared for each in task.inputs
        ):
            prepared[position] = used[-1]
    return used


def named_origins(tasks: list[Task], names: Mapping[Hashable, Sequence[str]]) -> list[TaskOrigin]:
    origins = []
    for task, weights in zip(tasks, used_weights(tasks), strict=True):
        found = [each for weight in weights if (each := owners(weight, names))[0]]
        found += [([owner], "name") for each in task.inputs if each.is_state and (owner := owner_of(each.name))]
        # Equal bytes are stored once, so a bias can have many owners. The weight beside it tells which one this is.
        shared = set.intersection(*(set(modules) for modules, _ in found)) if found else set()
        # An embedding that is tied to the output layer has both names, and its reader tells which one this is.
        if len(tables := set(filter(_EMBEDDING.search, shared))) < len(shared):
            shared = (tables or shared) if task.kind == "lookup" else shared - tables
        module = common_module(shared or (module for modules, _ in found for module in modules))
        origins.append(TaskOrigin(module, found[0][1]) if found else TaskOrigin())
    return origins


def is_block(module: str | None) -> bool:
    """Whether a module's name is one that `with_repeats` made up."""
    return module is not None and module.startswith(_BLOCK)


def with_repeats(tasks: list[Task], origins: list[TaskOrigin]) -> list[TaskOrigin]:
    """A block is known by its matrices and filters, since partitioning moves smaller ops about."""
    anchors, codes, items = [], dict[Hashable, int](), []
    for position, (task, weights) in enumerate(zip(tasks, used_weights(tasks), strict=True)):
        if task.kind in ("product", "convolution") and weights:
            anchors.append(position)
            items.append(codes.setdefault((task.op, *(each.shape for each in task.inputs + task.outputs)), len(codes)))
    found = list(origins)
    repeats = [each for each in tandem_repeats(items) if each.length > 1]
    for number, (first, length, copies) in enumerate(repeats, 1):
        name = f"{_BLOCK})" if len(repeats) == 1 else f"{_BLOCK} {number})"
        starts = anchors[first : first + length * copies : length]
        following = anchors[first + length * copies :] or [len(tasks)]
        end = min(2 * starts[-1] - starts[-2], following[0])
        end = max(end, anchors[first + length * copies - 1] + 1)
        for copy, (start, stop) in enumerate(pairwise([*starts, end])):
            for position in range(start, stop):
                if found[position].module is None:
                    found[position] = found[position]._replace(module=f"{name}.{copy}", found_by="repeat")
    # What prepares a block's first weight lies before that block begins.
    for position, task in reversed(list(enumerate(tasks))):
        if task.readers and all(each.weights for each in task.inputs) and origins[position].module is None:
            found[position] = found[task.readers[0]] if is_block(found[task.readers[0]].module) else TaskOrigin()
    return found
