"""A method's graph in an ETRecord, from the JSON of ExecuTorch's serializer for exported programs."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple, TypeAlias

from msgspec import Meta, Struct, field

_FRAME = re.compile(r'File "([^"\n]*)", line (\d+)')
_LIBRARY = re.compile(r"(^|[/\\])(torch|torchao|executorch[/\\](exir|backends))[/\\]")
_NAMESPACE = re.compile(r"^(executorch\.exir\.dialects\.\w+\.ops|torch\.ops)\.")
# What torch.export puts on the nodes that its own passes add.
_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"

# The parts of the JSON that are read. An argument is a union, whose other members are null or left out.
Number: TypeAlias = Annotated[str, Meta(pattern=r"\A-?[0-9]{1,18}\Z")]


class _Metadata(Struct):
    debug_handle: Number | None = None
    nn_module_stack: str = ""
    stack_trace: str | None = None
    torch_fn: str | None = None


class _Expression(Struct):
    expr_str: str


class _Size(Struct):
    as_int: int | None = None
    as_expr: _Expression | None = None


class _TensorMeta(Struct):
    sizes: list[_Size] = field(default_factory=list)


class _Graph(Struct):
    nodes: list["_SerializedNode"]
    inputs: list["_Argument"] = field(default_factory=list)
    tensor_values: dict[str, _TensorMeta] = field(default_factory=dict)


class _Lifted(Struct):
    arg: "_Name"
    parameter_name: str | None = None
    buffer_name: str | None = None


class _UserInput(Struct):
    arg: "_Argument | None" = None


class _InputSpec(Struct):
    user_input: _UserInput | None = None
    # A scalar, whose value the export fixed.
    constant_input: "_Name | None" = None
    parameter: _Lifted | None = None
    buffer: _Lifted | None = None


class _Signature(Struct):
    input_specs: list[_InputSpec] = field(default_factory=list)


class _GraphHolder(Struct):
    graph: _Graph
    signature: _Signature | None = None


class _Name(Struct):
    name: str = ""


class _Argument(Struct):
    as_graph: _GraphHolder | None = None
    as_tensor: _Name | None = None
    as_tensors: list[_Name] | None = None
    as_operator: str | None = None


class _Input(Struct):
    arg: _Argument = field(default_factory=_Argument)


class _SerializedNode(Struct):
    target: str
    name: str | None = None
    inputs: list[_Input] = field(default_factory=list)
    outputs: list[_Argument] = field(default_factory=list)
    metadata: _Metadata = field(default_factory=_Metadata)


class _Range(Struct):
    max_val: float | None = None


class Exported(Struct):
    graph_module: _GraphHolder
    range_constraints: dict[str, _Range] = field(default_factory=dict)


# A dimension that is not fixed is a formula.
Sizes: TypeAlias = tuple[int | str, ...]


class EdgeNode(NamedTuple):
    name: str | None
    target: str
    # The target or, for an operator that writes to its argument and is therefore wrapped, that operator.
    operator: str
    debug_handle: int | None
    # From the root inwards. Empty if it has no module.
    modules: tuple[str, ...]
    module_type: str | None
    source: str | None
    stack_trace: str | None
    # The function that the user's code called.
    origin: str | None
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # For each of `modules`, a key that tells one call of it from another.
    calls: tuple[str, ...] = ()

    @property
    def module(self) -> str | None:
        return self.modules[-1] if self.modules and self.modules[-1] != _NO_MODULE else None


@dataclass(frozen=True)
class RecordGraph:
    # With those of the branches and loop bodies that they take as arguments.
    nodes: list[EdgeNode]
    # Weights and buffers come before the user's own.
    inputs: tuple[str, ...]
    sizes: Mapping[str, Sizes]
    # The largest value of each symbol that has one.
    bounds: Mapping[str, int]
    # For an input that is a parameter or a buffer, its name in the model.
    parameters: Mapping[str, str]
    # The placeholder of each of the user's inputs, scalars too, in the order of the method's.
    user_inputs: tuple[str | None, ...]

    @cached_property
    def by_handle(self) -> dict[int | None, list[EdgeNode]]:
        """A handle stands for an op before decomposition, so many nodes can have it."""
        nodes = defaultdict(list)
        for node in self.nodes:
            nodes[node.debug_handle].append(node)
        return dict(nodes)

    @cached_property
    def producers(self) -> dict[str, EdgeNode]:
        return {name: node for node in self.nodes for name in node.outputs}


def record_graph(exported: Exported) -> RecordGraph:
    graph, ranges = exported.graph_module.graph, exported.range_constraints.items()
    sizes = {name: tuple(map(_size, meta.sizes)) for name, meta in graph.tensor_values.items()}
    bounds = {name: int(each.max_val) for name, each in ranges if each.max_val and math.isfinite(each.max_val)}
    specs = (exported.graph_module.signature or _Signature()).input_specs
    lifted = filter(None, (spec.parameter or spec.buffer for spec in specs))
    parameters = {each.arg.name: each.parameter_name or each.buffer_name or "" for each in lifted}
    return RecordGraph(
        list(_nodes(graph, "")), _tensors(graph.inputs, ""), sizes, bounds, parameters, tuple(_user_inputs(specs))
    )


def _user_inputs(specs: list[_InputSpec]) -> Iterator[str | None]:
    for spec in specs:
        if spec.constant_input:
            yield spec.constant_input.name or None
        elif spec.user_input:
            argument = spec.user_input.arg
            yield argument.as_tensor.name if argument and argument.as_tensor else None


def _size(size: _Size) -> int | str:
    return size.as_expr.expr_str if size.as_expr else size.as_int or 0


def _nodes(graph: _Graph, scope: str) -> Iterator[EdgeNode]:
    """An inner graph names its tensors afresh, so those get a `scope` before them."""
    for number, node in enumerate(graph.nodes):
        yield _described(node, scope)
        for position, given in enumerate(node.inputs):
            if given.arg.as_graph:
                yield from _nodes(given.arg.as_graph.graph, f"{scope}{number}.{position}/")


def _tensors(arguments: list[_Argument], scope: str) -> tuple[str, ...]:
    named = (each.as_tensors or ([each.as_tensor] if each.as_tensor else []) for each in arguments)
    return tuple(scope + tensor.name for tensors in named for tensor in tensors)


def _source(stack_trace: str) -> str | None:
    """The user's own innermost line says more than the line of torch.nn that it called."""
    frames = _FRAME.findall(stack_trace)
    own = [frame for frame in frames if not _LIBRARY.search(frame[0])] or frames
    return ":".join(own[-1]) if own else None


def _origin(torch_fn: str | None) -> str | None:
    """From a form such as `linear_1;builtin_function_or_method.linear`."""
    parts = (torch_fn or "").rpartition(";")[2].split(".")
    return parts[1].strip("_") if len(parts) > 1 else None


def _described(node: _SerializedNode, scope: str) -> EdgeNode:
    metadata, arguments = node.metadata, [each.arg for each in node.inputs]
    entries = [entry.split(",") for entry in metadata.nn_module_stack.split(";") if entry.count(",") >= 2]
    wrapped = next((each.as_operator for each in arguments if each.as_operator), None)
    return EdgeNode(
        node.name,
        target=_NAMESPACE.sub("", node.target),
        operator=_NAMESPACE.sub("", wrapped or node.target),
        debug_handle=None if metadata.debug_handle is None else int(metadata.debug_handle),
        modules=tuple(entry[1] for entry in entries),
        module_type=entries[-1][-1].rpartition(".")[2] if entries else None,
        source=_source(metadata.stack_trace or ""),
        stack_trace=metadata.stack_trace,
        origin=_origin(metadata.torch_fn),
        inputs=_tensors(arguments, scope),
        outputs=_tensors(node.outputs, scope),
        calls=tuple(entry[0] for entry in entries),
    )
