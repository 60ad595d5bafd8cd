"""A method as a graph, or the reason why it has to stay as it is."""

from collections.abc import Mapping, Sequence

from lowerlens.base.errors import FormatError
from lowerlens.base.units import listed
from lowerlens.formats.executorch.delegates.backend import Blob
from lowerlens.formats.executorch.delegates.fields import HeadedGraph, read_headed
from lowerlens.formats.executorch.delegates.xnnpack import XNNPACK
from lowerlens.formats.executorch.delegates.xnnpack_schema import WHOLE_GRAPH
from lowerlens.formats.executorch.optimizer.blobs import open_call
from lowerlens.formats.executorch.optimizer.graph import (
    DYNAMIC_VIEW,
    NO_HANDLE,
    UNKNOWN,
    Argument,
    Items,
    MethodGraph,
    Node,
    Origin,
    Step,
    Value,
    flat,
    view,
)
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.formats.executorch.pte.dataflow import Effect
from lowerlens.formats.executorch.pte.lifetimes import memory_plan, step_name
from lowerlens.formats.executorch.pte.method import Method, PteInstruction, Tensor
from lowerlens.models.memory.buffers import faults
from lowerlens.wire.flattree import Tree
from lowerlens.wire.source import Extent

# The arena in which the exporter plans all that is no state shared between methods.
MAIN_ARENA = 1
# Their results differ from call to call, or lie on another device.
_IMPURE = ("aten::rand", "aten::native_dropout", "et_copy::")


def obstacle(contents: PteContents, method: Method, tree: Tree) -> str | None:
    """Any edit needs a new memory plan, so all that could rely on the old one is an obstacle."""
    flow = contents.flow(method)
    steps = list(zip(flow.instructions, flow.effects, strict=True))
    if any(each.kind not in ("kernel", "delegate") or each.chain for each in flow.instructions):
        return "it has branches or loops"
    if doubtful := dict.fromkeys(
        step_name(each).partition(" #")[0] for each, effect in steps if _is_doubtful(each, effect)
    ):
        return f"it is not known how {listed(doubtful)} uses its arguments"
    views = {effect.writes[0] for each, effect in steps if each.op == DYNAMIC_VIEW and effect.aliases}
    pairs = ((flow.tensors[value], flow.tensors[owner]) for value, owner in flow.owners.items())
    if (
        flow.unclear
        or flow.unwritten
        or set(flow.moved) - views
        or any(one.dtype != other.dtype for one, other in pairs)
    ):
        return "the file does not show which of its tensors are views or state"
    if any(each.dynamism not in ("static", "bounded") or each.size_bytes is None for each in flow.tensors.values()):
        return "a tensor has no bound on its size"
    elsewhere = (value for value, each in flow.tensors.items() if each.arena not in (None, MAIN_ARENA))
    if (
        method.scratch
        or tree.get("arena_devices")
        or any(flow.owners.get(each, each) not in flow.state for each in elsewhere)
    ):
        return "its tensors were placed in several kinds of memory"
    if any(value in method.lists for value in (*method.inputs, *method.outputs)):
        return "it takes or gives a list"
    plan = memory_plan(method.name, method, flow, contents.control(method))
    if any(faults(plan.buffers, plan.arenas)):
        return "tensors that seem to be live together share bytes"
    return None


def _is_doubtful(instruction: PteInstruction, effect: Effect) -> bool:
    """An unknown kernel with an out argument writes there. Any other may give back a view."""
    if effect.fixed or not effect.guessed:
        return effect.fixed
    return instruction.kind != "kernel" or not set(effect.writes) <= set(instruction.arguments[:-1])


def read_graph(
    contents: PteContents, method: Method, tree: Tree, constants: Mapping[int, Extent], handles: Mapping[int, int]
) -> MethodGraph:
    """`constants` are the stored entries that nothing writes to, and `handles` each kernel's debug handle."""
    return _Reader(contents, method, tree, constants).graph(handles)


class _Reader:
    def __init__(self, contents: PteContents, method: Method, tree: Tree, constants: Mapping[int, Extent]) -> None:
        self.method, self.tree, self.flow = method, tree, contents.flow(method)
        self.blobs = _xnnpack_blobs(contents, method)
        unknown = {*method.inputs, *(value for effect in self.flow.effects for value in effect.changed)}
        self.values = [
            _value(each, self.flow.tensors.get(index), constants, index in unknown)
            for index, each in enumerate(tree.get("values", ()))
        ]
        self.steps: list[Step] = []
        self.made = {*method.inputs, *self.flow.state}

    def graph(self, handles: Mapping[int, int]) -> MethodGraph:
        method, values = self.method, self.values
        for index in self.flow.state:
            values[index].is_state = True
        for instruction, effect in zip(self.flow.instructions, self.flow.effects, strict=True):
            origin = Origin(instruction.instruction, None, handles.get(instruction.instruction, NO_HANDLE))
            self.add_views([*effect.reads, *(() if effect.aliases else effect.writes)], origin)
            self.steps.append(self.step(instruction, effect, origin))
        self.add_views(method.outputs, Origin(method.instruction_count - 1))
        inputs, outputs = ([values[index] for index in side] for side in (method.inputs, method.outputs))
        for value in outputs:
            value.is_output = True
        named = {*method.outputs, *(index for effect in self.flow.effects for index in effect.values)}
        unread = [each for index, each in enumerate(values) if each.data and index not in named]
        return MethodGraph(self.steps, inputs, outputs, unread)

    def add_views(self, indices: Sequence[int], origin: Origin) -> None:
        for index in indices:
            if index in self.flow.owners and index not in self.made:
                self.made.add(index)
                self.steps.append(view(self.values[self.flow.owners[index]], self.values[index], origin))

    def argument(self, index: int) -> Argument:
        if (items := self.method.lists.get(index)) is None:
            return self.values[index]
        return Items(self.values[index].kind, tuple(self.values[item] if item >= 0 else None for item in items))

    def step(self, instruction: PteInstruction, effect: Effect, origin: Origin) -> Step:
        values, arguments = self.values, list(map(self.argument, instruction.arguments))
        if effect.returned is not None:
            results, changed = [each for each in [effect.returned] if each not in effect.writes], effect.writes
        else:
            written = dict.fromkeys([*effect.writes, *effect.scratch])
            results = [each for each in written if each not in self.made]
            changed = [*effect.updates, *(each for each in written if each in self.made)]
        self.made.update(results)
        outputs, updates = ([values[index] for index in each] for each in (results, changed))
        if (number := instruction.delegate) is None:
            op = instruction.op or ""
            is_alias = bool(outputs) and (effect.aliases or effect.returned is not None)
            node = Node(op, arguments, outputs, origin, updates=updates, is_alias=is_alias)
            node.is_pinned = effect.guessed or op.startswith(_IMPURE)
        else:
            delegate, inputs = self.tree["delegates"][number], [values[index] for index in effect.reads]
            is_whole = number in self.blobs and not updates
            if is_whole and (call := open_call(self.blobs[number], inputs, outputs, instruction.instruction)):
                call.delegate = delegate
                return call
            node = Node(step_name(instruction), arguments, outputs, origin, updates=updates, delegate=delegate)
            node.is_pinned = effect.guessed or instruction.backend != XNNPACK.id
        # What is not known may write to any tensor that it is given. XNNPACK writes only its outputs.
        if effect.guessed or instruction.backend not in (None, XNNPACK.id):
            node.updates += [each for each in flat(arguments) if each.kind == "tensor" and each not in outputs]
        for value in node.updates:
            value.data = None
        return node


def _value(stored_value: Tree, tensor: Tensor | None, constants: Mapping[int, Extent], is_unknown: bool) -> Value:
    kind, table = stored_value.get("content", ("null", {}))
    if tensor is None:
        return Value(kind, table, literal=UNKNOWN if is_unknown else _literal(kind, table))
    # Where an axis of length one lies makes no difference to the bytes, but it does to the kernels.
    is_contiguous = tensor.dim_order == tuple(range(len(tensor.dims)))
    stored = constants.get(tensor.data_index or 0) if tensor.storage == "constant" else None
    data = stored and stored.part(0, tensor.size_bytes or 0)
    return Value(kind, table, tensor.dtype, tensor.dims, tensor.dynamism != "static", is_contiguous, data or None)


def _literal(kind: str, table: Tree) -> object:
    match kind:
        case "int":
            return table.get("value", 0)
        case "double":
            return table.get("value", 0.0)
        case "bool":
            return bool(table.get("value"))
        case "string":
            return table.get("value", b"")
        case "double_list" | "bool_list":
            return tuple(table.get("items", ()))
    return None


def _xnnpack_blobs(contents: PteContents, method: Method) -> dict[int, HeadedGraph]:
    """By the delegate's number. If one has a field that would be lost, all stay closed: one exporter wrote them."""
    graphs = contents.payloads.of_method(method.name)
    blobs = {
        number: Blob(extent, {}, {})
        for number, delegate in enumerate(method.delegates)
        if delegate.backend == XNNPACK.id and number in graphs and (extent := contents.container.blob(delegate))
    }
    try:
        read = read_headed(list(blobs.values()), WHOLE_GRAPH, b"XH00", (), is_strict=True) if blobs else []
    except FormatError:
        return {}
    return dict(zip(blobs, read, strict=True))
