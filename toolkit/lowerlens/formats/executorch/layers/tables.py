"""The rows of a method's layers."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence

from lowerlens.formats.executorch.etrecord.graph import RecordGraph
from lowerlens.formats.executorch.layers.attribution import owner_of, owners, used_weights
from lowerlens.formats.executorch.layers.model_map import MappedMethod
from lowerlens.formats.executorch.layers.parameters import parameter_counts
from lowerlens.formats.executorch.layers.sizes import Amounts
from lowerlens.formats.executorch.layers.tasks import TaskOrigin, TaskWeight
from lowerlens.models.layers.model import LayerOperation, WeightUse


def operation_rows(mapped: MappedMethod, amounts: Sequence[Amounts]) -> Iterator[LayerOperation]:
    method = mapped.tasks.method.name
    for task, origin, amount in zip(mapped.tasks.tasks, mapped.origins, amounts, strict=True):
        yield LayerOperation(
            method,
            task.instruction,
            task.node,
            task.backend,
            task.op,
            origin.module,
            origin.found_by,
            origin.source,
            task.weight_bytes,
            origin=origin.op,
            **amount._asdict(),
        )


def _own_name(weight: TaskWeight, origin: TaskOrigin, graph: RecordGraph | None) -> str | None:
    """Its name in the file, else that of the one parameter of its size that its op reads, else its role there."""
    if owner_of(weight.name) is not None:
        return weight.name
    if graph is not None and weight.shape.dims is not None and "scale" not in (weight.shape.role or ""):
        inputs = {name for node in origin.nodes for name in node.inputs if owner_of(graph.parameters.get(name))}
        alike = [name for name in inputs if Counter(graph.sizes.get(name, ())) == Counter(weight.shape.dims)]
        if len(alike) == 1:
            return graph.parameters[alike[0]]
    return weight.shape.role if weight.shape.role != "weight" else weight.name


def weight_rows(mapped: MappedMethod, names: Mapping[Hashable, Sequence[str]]) -> Iterator[WeightUse]:
    tasks, method, numbers = mapped.tasks.tasks, mapped.tasks.method.name, dict[Hashable, int]()
    counts = parameter_counts(mapped.tasks, mapped.origins, mapped.graph)

    def rows(weight: TaskWeight, origin: TaskOrigin, instruction: int | None, node: int | None) -> Iterator[WeightUse]:
        number, (modules, found_by) = numbers.setdefault(weight.identity, len(numbers)), owners(weight, names)
        # What reads a weight owns it, unless its reader's module is only what its several names have in common.
        is_by_reader = origin.module is not None and (mapped.graph is not None or origin.module in modules)
        held = [(module, found_by) for module in modules]
        for module, how in held if held and not is_by_reader else [(origin.module, origin.found_by)]:
            known: Sequence[str | None] = names.get(weight.identity) or [_own_name(weight, origin, mapped.graph)]
            name = next((each for each in known if (owner_of(each) or "") == module), known[0])
            dtype, dims, _ = weight.shape
            place, count = (method, instruction, node), counts.get(weight.identity)
            yield WeightUse(number, name, weight.size, dtype or None, dims, module, how, *place, count)

    for task, origin, weights in zip(tasks, mapped.origins, used_weights(tasks), strict=True):
        for weight in weights:
            yield from rows(weight, origin, task.instruction, task.node)
    for instruction, weight in mapped.tasks.loose:
        yield from rows(
            weight,
            TaskOrigin() if instruction is None else mapped.calls.get(instruction, TaskOrigin()),
            instruction,
            None,
        )
