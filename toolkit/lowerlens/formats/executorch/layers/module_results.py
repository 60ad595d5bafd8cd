"""Which of a program's results are what a module returns, by the graph of its record."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from lowerlens.formats.executorch.etrecord.graph import EdgeNode, RecordGraph, Sizes
from lowerlens.formats.executorch.layers.model_map import MappedMethod
from lowerlens.models.layers.tree import lineage
from lowerlens.models.profile.op_names import stem

# Ops that give the elements that they are given, in the same order and but for rounding.
_KEEPING = {
    "view_copy",
    "clone",
    "_clone_dim_order",
    "_to_dim_order_copy",
    "alias_copy",
    "detach_copy",
    "squeeze_copy",
    "unsqueeze_copy",
}


def _keeps(node: EdgeNode) -> bool:
    return (stem(node.operator) in _KEEPING or "quantize_" in node.operator) and bool(node.inputs and node.outputs)


class ModuleResults:
    def __init__(self, mapped: MappedMethod, graph: RecordGraph) -> None:
        self._tasks, self._origins, self._graph = mapped.tasks.tasks, mapped.origins, graph

    def of(self, position: int, output: int) -> tuple[str, ...]:
        """The modules that return one result of a task, the innermost first."""
        name = self._inside(position) if self._tasks[position].node is not None else self._of_kernel(position, output)
        return tuple(self._returning.get(self._firsts.get(name, name), ())) if name else ()

    @cached_property
    def _firsts(self) -> dict[str, str]:
        """For a tensor that only repeats another's elements, the first that has them."""
        firsts: dict[str, str] = {}
        for node in filter(_keeps, self._graph.nodes):
            firsts[node.outputs[0]] = firsts.get(node.inputs[0], node.inputs[0])
        return firsts

    @cached_property
    def _readers(self) -> dict[str, list[EdgeNode]]:
        """Asking for a size is no use of a tensor."""
        readers = defaultdict(list)
        for node in (each for each in self._graph.nodes if each.outputs):
            for name in node.inputs:
                readers[name].append(node)
        return readers

    def _leaving(self) -> Iterator[tuple[str, Sizes | None, str]]:
        """Each tensor that is read outside a module in which it was made."""
        for node in (each for each in self._graph.nodes if each.module):
            for name in node.outputs:
                readers = self._readers.get(name, [])
                # Of several results, one that nothing reads was dropped. A single one is the model's own.
                if readers or len(node.outputs) == 1:
                    inside = set.intersection(*(set(lineage(each.module)) for each in readers)) if readers else {""}
                    leaves = (module for module in reversed(lineage(node.module)) if module not in inside)
                    yield from (
                        (module, self._graph.sizes.get(name), self._firsts.get(name, name)) for module in leaves
                    )

    @cached_property
    def _returning(self) -> dict[str, list[str]]:
        """A module that gives several tensors of one size, or is called several times, has no sure result."""
        leaving = list(dict.fromkeys(self._leaving()))
        counts, found = Counter(each[:2] for each in leaving), defaultdict(list)
        for module, _, name in (each for each in leaving if counts[each[:2]] == 1):
            found[name].append(module)
        return found

    @cached_property
    def _alike(self) -> dict[tuple[int, str], list[int]]:
        """The kernels that stand for the same nodes and have the same op, in order."""
        alike = defaultdict(list)
        for position, (task, origin) in enumerate(zip(self._tasks, self._origins, strict=True)):
            if origin.nodes and task.node is None:
                alike[id(origin.nodes[0]), stem(task.op)].append(position)
        return alike

    def _of_kernel(self, position: int, output: int) -> str | None:
        nodes, op = self._origins[position].nodes, stem(self._tasks[position].op)
        # A fused kernel, such as `embedding_byte`, has the name of its last node and more.
        own = [node for node in nodes if stem(node.operator) == op] or [
            node for node in nodes if op.startswith(stem(node.operator))
        ]
        peers = self._alike.get((id(nodes[0]), op), []) if nodes else []
        if not peers or len(peers) != len(own):
            return None
        outputs = own[peers.index(position)].outputs
        return outputs[output] if output < len(outputs) else None

    @cached_property
    def _claimed(self) -> set[int]:
        return {id(node) for origin in self._origins for node in origin.nodes}

    def _inside(self, position: int) -> str | None:
        """A backend's node also does the work of the nodes after it that have none, such as a batch norm and a ReLU."""
        while not self._origins[position].nodes or self._tasks[position].kind == "convert":
            task = self._tasks[position]
            if not task.sources or self._tasks[task.sources[0]].instruction != task.instruction:
                return None
            position = task.sources[0]
        nodes = self._origins[position].nodes
        # Of the pieces of one op, only a single node in the backend is known to be all of it.
        if self._shares[id(nodes[0])] > 1:
            return None
        name = next((node.outputs[0] for node in reversed(nodes) if node.outputs), None)
        while name and len(after := self._readers.get(name, [])) == 1 and id(after[0]) not in self._claimed:
            name = after[0].outputs[0]
        return name

    @cached_property
    def _shares(self) -> Counter[int]:
        pairs = zip(self._tasks, self._origins, strict=True)
        return Counter(
            id(origin.nodes[0])
            for task, origin in pairs
            if origin.nodes and task.kind != "convert" and not task.is_bookkeeping
        )
