"""Walk the thunks of a message in pre-order, as the table of kinds directs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, count, repeat
from typing import Any, NamedTuple, TypeAlias

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from lowerlens.base.arrays import new_row
from lowerlens.formats.xla.fields import text
from lowerlens.formats.xla.thunks import cpu_kinds, gpu_kinds, wrappers
from lowerlens.formats.xla.thunks.notation import READ, WRITE, Slot, ThunkField
from lowerlens.wire.protos import Field, Message

UNSET = "unset"
_STREAM_KINDS = ("compute", "communication", "memcpy", "locality")


class SliceUse(NamedTuple):
    """One slice of one thunk."""

    field: str
    allocation: int
    offset: int
    size: int
    access: str | None
    rebased: bool
    # The message in which the slice lies, bare or with its shape. None unless the walk was for editing.
    holder: Any


@dataclass(slots=True)
class Thunk:
    message: Any
    parent: int | None
    depth: int
    region: str | None
    private: bool
    kind: str = UNSET
    category: str = "other"
    annotation: str = ""
    thunk_id: int | None = None
    stream: str = "main"
    attributes: dict[str, Any] = field(default_factory=dict)
    uses: list[SliceUse] = field(default_factory=list)
    # How many sequences it holds, the empty ones included.
    regions: int = 0

    @property
    def is_unknown(self) -> bool:
        return self.kind == UNSET or self.kind.startswith("unknown")


def _flags(written: Any) -> Iterator[str]:
    return chain([WRITE if flag else READ for flag in written[:]], repeat(READ))


def _if_parameter(body: Any) -> Iterator[str | None]:
    """XLA counts neither offset scalars nor the buffer that a fusion updates in place among its reads."""
    numbers = {each.parameter_number for each in body.parameters}
    return (READ if index in numbers else None for index in count())


# How the slices of a field are used, one after another, where the field alone does not say. Each rule gets the thunk.
_RULES: Mapping[str, Callable[[Any], Iterator[str | None]]] = {
    "written": lambda body: _flags(body.written),
    "output_args": lambda body: _flags(body.output_args),
    "first_is_input": lambda body: chain([READ], repeat(WRITE)),
    "read_backward": lambda body: repeat(READ if body.HasField("dy") else WRITE),
    "if_parameter": _if_parameter,
    "uncounted": lambda body: repeat(None),
    "as_embedded": lambda body: repeat(READ),
}


def slice_of(holder: Any) -> Any:
    """The slice in a message that may be bare or shaped, whichever of the two the schema expected.

    Many fields changed from one to the other between 0.8 and 0.9 under the same number. Read as the wrong
    one, all their content is unknown fields, which would give a slice of zeros and no error.
    """
    try:
        if type(holder) is wrappers.Slice:
            if holder.size or not holder.ByteSize():
                return holder
            other = wrappers.ShapedSlice.FromString(holder.SerializeToString())
            return other.slice if other.HasField("slice") else holder
        if holder.HasField("slice"):
            return holder.slice
        return None if holder.HasField("shape") else wrappers.Slice.FromString(holder.SerializeToString())
    except DecodeError:
        return None


def move_slice(holder: Any, allocation: int, offset: int) -> None:
    # One that is stored in the other wrapping is edited in a copy, and written back.
    is_bare = isinstance(holder, wrappers.Slice)
    is_copy = slice_of(holder) is not holder if is_bare else not holder.HasField("slice")
    target = holder
    if is_copy:
        stored_as = wrappers.ShapedSlice if is_bare else wrappers.Slice
        target = stored_as.FromString(holder.SerializeToString())
    inner = target if isinstance(target, wrappers.Slice) else target.slice
    for name, value in (("buffer_allocation_index", allocation), ("offset", offset)):
        if value:
            setattr(inner, name, value)
        else:
            inner.ClearField(name)  # XLA leaves zeros off the wire.
    if is_copy:
        holder.ParseFromString(target.SerializeToString())


class _Part(NamedTuple):
    """A field that is read: an attribute, a slice, thunks, or a message with such `parts` of its own."""

    name: str
    is_repeated: bool
    role: str | Slot | ThunkField | None
    is_thunk: bool
    parts: "list[_Part]"


def _parts(fields: Mapping[str, Field]) -> list[_Part]:
    found = []
    for name, each in fields.items():
        inner = _parts(each.of.fields) if each.role is None and isinstance(each.of, Message) else []
        if inner or each.role is not None:
            found.append(_Part(name, each.repeated, each.role, each.of in (gpu_kinds.THUNK, cpu_kinds.THUNK), inner))
    return found


_GPU_KINDS, _CPU_KINDS = (
    {name: (kind.category, _parts(kind.fields)) for name, kind in kinds.items()}
    for kinds in (gpu_kinds.KINDS, cpu_kinds.KINDS)
)


# A label, whether it is private, and its thunks.
_Region: TypeAlias = tuple[str, bool, Any]


@lru_cache(maxsize=2**8)
def _places(name: str, length: int) -> list[str]:
    return [f"{name}[{index}]" for index in range(length)]


class _Walker:
    def __init__(self, is_cpu: bool, for_editing: bool) -> None:
        self.is_cpu, self.kinds = is_cpu, _CPU_KINDS if is_cpu else _GPU_KINDS
        self.for_editing = for_editing
        self.nodes: list[Thunk] = []

    def read_parts(self, node: Thunk, body: Any, message: Any, parts: list[_Part], path: str) -> list[_Region]:
        """Note the slices and attributes, and return the regions, which are entered after those."""
        regions, has, add_use = [], message.HasField, self.add_use
        for name, is_repeated, role, is_thunk, inner in parts:
            if not (is_repeated or has(name)):
                continue
            value = getattr(message, name)
            if isinstance(role, Slot):
                rule = _RULES.get(role.access)
                if is_repeated:
                    items = value[:]
                    accesses = rule(body) if rule else repeat(role.access)
                    for place, item, access in zip(_places(path + name, len(items)), items, accesses, strict=False):
                        add_use(node, item, place, role, access)
                else:
                    add_use(node, value, path + name, role, next(rule(body)) if rule else role.access)
            elif isinstance(role, str):
                node.attributes[role] = name if role == "variant" else value
            elif role is None:
                for index, item in enumerate(value) if is_repeated else ((0, value),):
                    place = f"{path}{name}[{index}]." if is_repeated else f"{path}{name}."
                    regions += self.read_parts(node, body, item, inner, place)
            elif is_repeated and not is_thunk:
                regions += [(f"{role.label} {index}", role.private, item.thunks) for index, item in enumerate(value)]
            else:
                regions.append((role.label, role.private, value if is_thunk else value.thunks))
        return regions

    def add_use(self, node: Thunk, holder: Any, place: str, slot: Slot, access: str | None) -> None:
        found = holder if type(holder) is wrappers.Slice else holder.slice
        # Only one without a size can be in the other wrapping, or missing.
        if not (size := found.size):
            if (found := slice_of(holder)) is None:
                return
            size = found.size
        # Protobuf keeps a table of the messages that Python holds, and every access slows down as that grows.
        kept = holder if self.for_editing else None
        values = place, found.buffer_allocation_index, found.offset, size, access, slot.rebased, kept
        node.uses.append(new_row(SliceUse, values))

    def sequence(self, thunks: Iterable[Any], parent: int | None, region: str | None, private: bool) -> None:
        for thunk in thunks:
            node = Thunk(thunk, parent, 0, region, private)
            if parent is not None:
                node.depth, node.stream = self.nodes[parent].depth + 1, self.nodes[parent].stream
            self.nodes.append(node)
            self.thunk(node, len(self.nodes) - 1)

    def thunk(self, node: Thunk, position: int) -> None:
        thunk = node.message
        if self.is_cpu:
            node.annotation = text(thunk.info.op_name)
        else:
            info = thunk.thunk_info
            node.annotation, node.thunk_id = text(info.profile_annotation), info.thunk_id
            if info.execution_stream_id:
                node.stream = f"compute {info.execution_stream_id}"
        name = thunk.WhichOneof("kind")
        if name is None:
            unknown: Any = UnknownFieldSet(thunk)
            strangers = [each.field_number for each in unknown if each.field_number > 1]
            node.kind = f"unknown_thunk_{strangers[0]}" if strangers else UNSET
            return
        node.kind, (node.category, parts) = name, self.kinds[name]
        body = getattr(thunk, name)
        regions = self.read_parts(node, body, body, parts, "")
        node.regions = len(regions)
        if name == "async_start_thunk":
            stream = next((kind for kind in _STREAM_KINDS if kind in node.attributes), "compute")
            node.stream = f"{stream} {node.attributes.get(stream, 0)}"
        for label, private, thunks in regions:
            self.sequence(thunks, position, label, node.private or private)
        if name == "dynamic_slice_thunk":
            _take_access_from_embedded(node, self.nodes[position + 1 :])


def _take_access_from_embedded(node: Thunk, embedded: list[Thunk]) -> None:
    """Argument i of a dynamic_slice_thunk stands behind private allocation i."""
    written = {f"arguments[{use.allocation}].slice" for each in embedded for use in each.uses if use.access == WRITE}
    node.uses = [use._replace(access=WRITE) if use.field in written else use for use in node.uses]


def _top_thunks(message: Any) -> list[Any]:
    if isinstance(message, wrappers.Thunk):
        return [message]
    if isinstance(message, wrappers.CpuExecutable):
        return list(message.thunk_sequence.thunks)
    has_root = isinstance(message, wrappers.GpuExecutable) and message.HasField("thunk")
    return [message.thunk] if has_root else list(message.thunks)


def walk(message: Any, *, for_editing: bool = False) -> list[Thunk]:
    walker = _Walker(isinstance(message, wrappers.CpuExecutable), for_editing)
    walker.sequence(_top_thunks(message), None, None, False)
    return walker.nodes
