"""How a delegate backend declares itself, and the one graph that every backend's blob is read into."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from lowerlens.formats.executorch.work import Work
from lowerlens.models.memory.footprint import Allocation, Need, Where
from lowerlens.models.shapes import Shape
from lowerlens.wire.source import Extent


class Blob(NamedTuple):
    """What a backend is given for one delegate."""

    extent: Extent
    compile_specs: Mapping[str, Extent]
    # Of the program and of its attached files.
    named_data: Mapping[str, Extent]


class Weight(NamedTuple):
    """Either all the named data under `key`, or an `extent` of the blob or of a `Part`.

    `number` tells it from the graph's others. `dims` is None where the stored bytes are no plain tensor.
    """

    role: str
    number: int
    key: str | None
    extent: Extent | None
    # None for named data that was not given, if the blob does not state its size.
    size: int | None
    dtype: str | None
    dims: tuple[int, ...] | None
    # What the model calls it, and how many of its parameters it holds, where only the blob's reader can tell.
    name: str | None = None
    parameter_count: int | None = None

    @property
    def shape(self) -> Shape:
        return Shape(self.dtype or "", self.dims, self.role)

    @property
    def storage(self) -> str | Extent | None:
        """Equal for weights that are the same stored bytes, in whichever graphs."""
        return self.key or self.extent


class DelegateNode(NamedTuple):
    # In the backend's own spelling, or `UNKNOWN_OP`.
    op: str
    # Keys of the graph's `tensors`.
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    weights: tuple[Weight, ...]
    debug_handle: int | None = None
    # What the backend calls it, which is how its events refer to it.
    name: str | None = None
    # False where empty `inputs` and `weights`, or `outputs`, mean that the blob does not say.
    knows_inputs: bool = True
    knows_outputs: bool = True
    # For a transpose its permutation, and for a conversion the scale and the zero point, each as one item.
    settings: tuple[object, ...] = ()
    # None if it is not known whether it has products, or how many.
    work: Work | None = None

    @property
    def weight_bytes(self) -> int | None:
        return total_bytes(self.weights) if self.knows_inputs or self.weights else None


UNKNOWN_OP = "unknown"


class Part(NamedTuple):
    """A named run of a delegate's bytes, such as a file of a package. It may hold weights."""

    name: str
    # None if it is named data that was not given.
    extent: Extent | None
    # Set if it lies in named data, and not in the blob.
    key: str | None = None


class DelegateScratch(NamedTuple):
    """Memory that a call needs beyond the arenas and the weights."""

    size: int
    place: Literal["heap", "device"]
    # Otherwise `size` is a lower bound.
    is_exact: bool


@dataclass(frozen=True)
class DelegateGraph:
    """All that a blob says. Each default stands for not known."""

    # A call's arguments are the inputs and then the outputs. One that is no tensor has a key that `tensors` lacks.
    inputs: tuple[int, ...] | None = None
    outputs: tuple[int, ...] | None = None
    nodes: Sequence[DelegateNode] = ()
    # One with a dimension that is not fixed has no `dims` here, and is in `open_dims` too.
    tensors: Mapping[int, Shape] = field(default_factory=dict)
    open_dims: Mapping[int, tuple[int | None, ...]] = field(default_factory=dict)
    # Those that cannot be tied to a node.
    loose_weights: Sequence[Weight] = ()
    # False if there may be more than `weights`, as in a compiled binary.
    knows_weights: bool = False
    scratch: DelegateScratch | None = None
    parts: Sequence[Part] = ()
    # Such as the chip that it was compiled for.
    facts: Mapping[str, str] = field(default_factory=dict)
    # The scale and the zero point of each of `tensors` that holds integers under one scale.
    scalings: Mapping[int, tuple[float, int]] = field(default_factory=dict)

    @property
    def input_count(self) -> int | None:
        return None if self.inputs is None else len(self.inputs)

    @property
    def output_count(self) -> int | None:
        return None if self.outputs is None else len(self.outputs)

    @cached_property
    def weights(self) -> list[Weight]:
        """Each stored weight once, however many nodes use it."""
        uses = (*(weight for node in self.nodes for weight in node.weights), *self.loose_weights)
        return list({weight.storage: weight for weight in uses}.values())

    @property
    def weight_bytes(self) -> int | None:
        return total_bytes(self.weights) if self.knows_weights else None

    def output_dims(self, node: DelegateNode) -> tuple[tuple[int | None, ...] | None, ...] | None:
        if not node.knows_outputs:
            return None
        return tuple([self.open_dims.get(key) or self.tensors[key].dims for key in node.outputs if key in self.tensors])

    def results(self, node: DelegateNode) -> tuple[Shape, ...]:
        return tuple([self.tensors[key] for key in node.outputs if key in self.tensors])


def total_bytes(weights: Sequence[Weight]) -> int | None:
    sizes = [weight.size for weight in weights if weight.size is not None]
    return sum(sizes) if len(sizes) == len(weights) else None


def while_loading(title: str, size: int | None) -> Allocation:
    """Stored bytes that a backend frees once it has them in a form of its own."""
    return Allocation(Need(f"{title} weights as stored", "mapped", size, True, "freed after loading"), "moment")


class Reading(NamedTuple):
    """What the start and the end of one of a backend's events mean."""

    # `device` is a clock whose origin has nothing to do with the runtime's. With `none`, the end is a bare amount.
    clock: Literal["runtime", "device", "none"] = "runtime"
    unit: Literal["ticks", "ns", "us", "cycles", "count", "bytes", "unknown"] = "ticks"
    is_estimate: bool = False
    # A short name, where the event's own is not one.
    op: str | None = None
    # It is a figure about a whole call, and no operation.
    is_counter: bool = False
    # For work on a device, the backend's event on the runtime's clock that waits for it. By default the call does.
    awaited_by: str | None = None


@dataclass(frozen=True)
class Events:
    """How the events that a backend logs inside its calls are to be read."""

    # Whether an event is one of its own, by name and metadata. A trace alone does not name its backends.
    recognises: Callable[[str, bytes], object] | None = None
    # Without this, an event counts as ticks of the runtime's clock only if it lies inside its call.
    reading: Callable[[str], Reading] | None = None
    # Given the names of one call's events, in order, the node that each belongs to, or None.
    nodes_of: Callable[[Sequence[str], DelegateGraph], Sequence[int | None]] | None = None
    # Each of its events is the work of a node, so one that has none shows that the alignment failed.
    are_all_of_nodes: bool = False
    # Given an event's name and its node, what the node is if the event cannot have been of it, and else None.
    contradiction: Callable[[str, DelegateNode], str | None] | None = None


@dataclass(frozen=True)
class Backend:
    """Each default is the safe answer, which is what a backend that is not in the table gets."""

    # As a program names it.
    id: str
    title: str
    # A graph for each blob, or an error if any is damaged. They come together, so that they can be read as columns.
    read: Callable[[Sequence[Blob]], Sequence[DelegateGraph]] | None = None
    # The keys of those that `read` looks at.
    compile_specs: tuple[str, ...] = ()
    # What its blob's offset in the file must be a multiple of.
    alignment: int = 1
    # Whether a new memory plan may move the arguments of its calls.
    movable_arguments: bool = False
    events: Events = Events()
    # Its runners time events with a counter of cycles.
    counts_cycles: bool = False
    # Where its blob's contents are while it runs: read in place, or turned into a form of its own elsewhere.
    loads_to: Where | None = None
    # What a delegate needs, in the order in which it is taken, where that is known better than from `loads_to`.
    allocations: Callable[[DelegateGraph], Iterable[Allocation]] | None = None
    # What its ops' names start with, which a short label leaves out.
    op_prefix: str = ""
