"""A method as one graph of kernels and of XNNPACK's nodes, and the edits that keep it sound.

Each value is made once. A view is a node whose result shares the bytes of its input, whether or not it has an
instruction. A node that changes a tensor in place lists it in `updates`, and the tensor that owns those bytes is then
mutable: what is read from it depends on when.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from lowerlens.formats.executorch.dtypes import tensor_bytes
from lowerlens.models.shapes import Dims
from lowerlens.wire.flattree import Tree
from lowerlens.wire.source import Extent

# The literal of a value that is known only at run time.
UNKNOWN: Any = object()
VIEW, DYNAMIC_VIEW = "view", "executorch_prim::et_view.default"
# The handle that ExecuTorch's exporter gives to the nodes that it adds.
NO_HANDLE = 2**16 - 1


class BlobConstant(NamedTuple):
    """Bytes that XNNPACK reads when it loads: named data, or without a key a part of the blob."""

    key: str | None
    extent: Extent | None
    size: int


@dataclass(frozen=True)
class Form:
    """What XNNPACK knows of a value beyond its shape."""

    dtype: str
    # Its kind, and its fields as pairs.
    quantization: tuple[str, tuple[tuple[str, Any], ...]] | None = None
    constant: BlobConstant | None = None
    scales: BlobConstant | None = None
    # For a dynamic value these are the sizes of the export's example, and not bounds.
    dims: Dims | None = field(default=None, compare=False)


@dataclass(eq=False, repr=False)
class Value:
    # A member of `VALUE_KINDS`, with its table as it is stored. A new tensor has none.
    kind: str = "tensor"
    table: Tree | None = None
    dtype: str = ""
    dims: Dims = ()
    is_dynamic: bool = False
    is_contiguous: bool = True
    # For a constant that lies in the program, its bytes.
    data: Extent | None = None
    literal: Any = UNKNOWN
    form: Form | None = None
    # It cannot leave its XNNPACK call, since no tensor has its type or its bounds are not known.
    is_private: bool = False
    is_output: bool = False
    is_state: bool = False
    maker: "Node | None" = None
    readers: "dict[Node, None]" = field(default_factory=dict)
    # The nodes that change its bytes. Only a root has any.
    updaters: "list[Node]" = field(default_factory=list)

    @property
    def root(self) -> "Value":
        """The value that owns its bytes."""
        value = self
        while value.maker and value.maker.is_alias:
            value = value.maker.source
        return value

    @property
    def is_mutable(self) -> bool:
        return self.root.is_state or bool(self.root.updaters)

    @property
    def is_plain(self) -> bool:
        """Whether it is a tensor whose shape is fixed, and whose elements lie in the order of its dimensions."""
        return self.kind == "tensor" and self.is_contiguous and not self.is_dynamic

    @property
    def is_in_blob(self) -> bool:
        return self.form is not None and self.form.constant is not None

    @property
    def stored_dims(self) -> Dims:
        """Its sizes in the order in which they lie in memory. That is the shape which XNNPACK is given."""
        if self.is_contiguous or self.table is None:
            return self.dims
        return tuple(self.dims[axis] for axis in self.table["dim_order"])

    @property
    def count(self) -> int:
        return math.prod(self.dims)

    @property
    def size(self) -> int:
        return tensor_bytes(self.dtype, self.dims) or 0

    def like(self, dtype: str | None = None, dims: Dims | None = None) -> "Value":
        """A new contiguous tensor, which is dynamic if this one is."""
        dims = self.stored_dims if dims is None else dims
        return Value(dtype=dtype or self.dtype, dims=dims, is_dynamic=self.is_dynamic)


class Items(NamedTuple):
    """A list of values, as an argument."""

    kind: str
    values: tuple[Value | None, ...]


Argument: TypeAlias = Value | Items | None


def flat(arguments: Iterable[Argument]) -> Iterator[Value]:
    for argument in arguments:
        yield from filter(None, argument.values if isinstance(argument, Items) else (argument,))


def scalar(number: bool | int | float) -> Value:
    kind = {bool: "bool", int: "int", float: "double"}[type(number)]
    return Value(kind, {"value": number}, literal=number)


def integers(numbers: Iterable[int]) -> Items:
    return Items("int_list", tuple(scalar(int(each)) for each in numbers))


@dataclass(eq=False, repr=False)
class Call:
    """One call to XNNPACK."""

    nodes: "list[Node]" = field(default_factory=list)
    # Its entry in the method's delegates, for the compile specs and for where the blob is kept.
    delegate: Tree | None = None


class Origin(NamedTuple):
    """Where in the original method a node was, or what it stands in for."""

    instruction: int
    node: int | None = None
    handle: int = NO_HANDLE


@dataclass(eq=False, repr=False)
class Node:
    op: str
    # A kernel's are as it is called, with its results. An XNNPACK node's are its inputs, in the order of their roles.
    arguments: list[Argument]
    outputs: list[Value]
    origin: Origin
    call: Call | None = None
    # For an XNNPACK node, its other fields and its output range.
    settings: Tree = field(default_factory=dict)
    clamp: Tree | None = None
    updates: list[Value] = field(default_factory=list)
    # Its result means the bytes of its first argument.
    is_alias: bool = False
    # It may do more than give results, so it stays, and in order with all such.
    is_pinned: bool = False
    # For a delegate call that stays closed, its entry in the method's delegates.
    delegate: Tree | None = None
    position: int = 0
    is_removed: bool = False

    @property
    def name(self) -> str:
        """The operator, without its namespace and its overload."""
        return self.op.rpartition("::")[2].partition(".")[0]

    @property
    def inputs(self) -> list[Value]:
        return [each for each in flat(self.arguments) if each not in self.outputs]

    @property
    def source(self) -> Value:
        return next(flat(self.arguments))

    @property
    def result(self) -> Value:
        return self.outputs[0]

    @property
    def is_pure(self) -> bool:
        return not (self.is_pinned or self.updates)

    def literal(self, position: int) -> Any:
        """An argument that is no tensor. A list is a tuple, and is unknown if any item is."""
        argument = self.arguments[position]
        if not isinstance(argument, Items):
            return argument and argument.literal
        items = tuple(each and each.literal for each in argument.values)
        return UNKNOWN if any(each is UNKNOWN for each in items) else items


def kernel(op: str, arguments: Sequence[Argument], result: Value, origin: Origin) -> Node:
    """An out variant is given its result twice: to write to, and to give back."""
    return Node(op, [*arguments, result, result], [result], origin)


def view(source: Value, result: Value, origin: Origin) -> Node:
    return Node(VIEW, [source], [result], origin, is_alias=True)


def xnnpack_node(op: str, inputs: Sequence[Value | None], result: Value, origin: Origin, **settings: Any) -> Node:
    """Values that XNNPACK has not seen yet are float32."""
    for value in flat([*inputs, result]):
        value.form = value.form or Form("float32")
    return Node(op, list(inputs), [result], origin, settings=settings)


Step: TypeAlias = Node | Call


def nodes_of(step: Step) -> list[Node]:
    return step.nodes if isinstance(step, Call) else [step]


class Edit(NamedTuple):
    origin: Origin | None
    change: str
    before: str | None
    after: str | None
    reason: str
    size_bytes: int | None


def with_views(value: Value) -> list[Value]:
    """It, and every later value that means its bytes."""
    found = [value]
    for each in found:
        found += (out for node in each.readers if node.is_alias and node.source is each for out in node.outputs)
    return found


class MethodGraph:
    def __init__(self, steps: list[Step], inputs: list[Value], outputs: list[Value], unread: list[Value]) -> None:
        self.steps, self.inputs, self.outputs = steps, inputs, outputs
        # Constants that no instruction names.
        self.unread = unread
        self.edits: list[Edit] = []
        self._added: dict[Step, list[Step]] = defaultdict(list)
        for node in self.nodes():
            _link(node)
            for value in node.updates:
                value.root.updaters.append(node)

    def nodes(self) -> Iterator[Node]:
        """Those that are there now, in order. One that is removed before its turn is left out."""
        self.settle()
        nodes = [node for step in self.steps for node in nodes_of(step)]
        for position, node in enumerate(nodes):
            node.position = position
        return (node for node in nodes if not node.is_removed)

    def settle(self) -> None:
        """Bring `steps` and each call's nodes up to date with the edits."""
        steps = self._with_added(self.steps)
        for call in (step for step in steps if isinstance(step, Call)):
            call.nodes = [node for node in self._with_added(call.nodes) if isinstance(node, Node)]
        self.steps = [step for step in steps if nodes_of(step)]

    def _with_added(self, steps: Sequence[Step]) -> list[Step]:
        found: list[Step] = []
        for step in steps:
            found += self._with_added(self._added.pop(step)) if step in self._added else ()
            if isinstance(step, Call) or not step.is_removed:
                found.append(step)
        return found

    def add(self, step: Step, before: Step) -> None:
        """Before a node of a call, it joins that call."""
        self._added[before].append(step)
        for node in nodes_of(step):
            node.call = step if isinstance(step, Call) else before.call if isinstance(before, Node) else None
            node.position = nodes_of(before)[0].position
            _link(node)

    def note(self, node: Node, change: str, reason: str, after: str | None = None) -> None:
        """A view does no work, so nothing is said of one."""
        if node.op != VIEW:
            size = sum(each.size for each in node.outputs)
            self.edits.append(Edit(node.origin, change, node.op, after, reason, size))

    def remove(self, node: Node, reason: str | None, change: str = "removed", after: str | None = None) -> None:
        """With it goes all that only it needed. Its results have no readers left, or another maker."""
        pending = [(node, reason, change, after)]
        while pending:
            node, reason, change, after = pending.pop()
            node.is_removed = True
            if reason:
                self.note(node, change, reason, after)
            for value in dict.fromkeys(node.inputs):
                del value.readers[node]
                if value.maker and is_dead(value.maker):
                    value.maker.is_removed = True
                    pending.append((value.maker, "nothing reads its result any more", "removed", None))

    def substitute(self, node: Node, new: Step, reason: str) -> None:
        """`new` makes the same results in its place."""
        self.add(new, node)
        self.remove(node, reason, "replaced", nodes_of(new)[-1].op)

    def replace(self, old: Value, new: Value, readers: Iterable[Node] | None = None) -> None:
        """Let the readers of `old`, or some of them, read `new`."""

        def swapped(argument: Argument) -> Argument:
            if isinstance(argument, Items):
                return argument._replace(values=tuple(new if each is old else each for each in argument.values))
            return new if argument is old else argument

        for reader in list(old.readers if readers is None else readers):
            reader.arguments = list(map(swapped, reader.arguments))
            new.readers[reader] = old.readers.pop(reader)
            if reader.call:
                new.form = new.form or old.form


def _link(node: Node) -> None:
    for value in node.inputs:
        value.readers[node] = None
    for value in node.outputs:
        value.maker = node


def is_dead(node: Node) -> bool:
    return node.is_pure and not node.is_removed and not any(each.readers or each.is_output for each in node.outputs)


def is_unchanged(value: Value, since: Node, until: int) -> bool:
    """Whether its bytes stay as they are after a node, up to and with the node at a position."""
    return not any(since.position < each.position <= until for each in value.root.updaters)


def can_read(node: Node, value: Value) -> bool:
    if value.is_in_blob:
        return node.call is not None
    return not value.is_private or (value.maker is not None and value.maker.call is node.call)


def can_share(old: Value, new: Value) -> bool:
    """Whether `old` can do without bytes of its own, given that `new` holds the same ones when `old` is made."""
    assert old.maker
    aliases = with_views(old)
    if old.is_mutable or any(each.is_output for each in aliases):
        return False
    last = max((reader.position for each in aliases for reader in each.readers), default=0)
    return is_unchanged(new, old.maker, last)


def can_replace(old: Value, new: Value) -> bool:
    """The same, for reading `new` itself wherever `old` is read."""
    is_alike = all(getattr(old, name) == getattr(new, name) for name in ("kind", "dtype", "dims", "is_dynamic"))
    fits = not any(each.call for each in old.readers) or new.form in (None, old.form)
    readable = not new.is_in_blob and all(can_read(each, new) for each in old.readers)
    return is_alike and old.is_contiguous and new.is_contiguous and fits and readable and can_share(old, new)
