"""HloModuleProto, BufferAssignmentProto and ShapeProto, as of jax 0.12.2, and the reading of shapes.

Only what is read is declared. Of a shape's layout, that is the order of the axes and what decides its size.
"""

import re
from itertools import islice, zip_longest
from math import prod
from typing import Any, NamedTuple

from lowerlens.formats.xla.fields import group, many
from lowerlens.models.shapes import Shape
from lowerlens.wire.protos import DELIMITED, Enum, Field, Message, build_classes, wire_fields

# PrimitiveType of xla_data.proto, in the order of its codes.
_TYPE_NAMES = """
PRIMITIVE_TYPE_INVALID PRED S8 S16 S32 S64 U8 U16 U32 U64 F16 F32 F64 TUPLE OPAQUE_TYPE C64 BF16 TOKEN C128
F8E5M2 F8E4M3FN S4 U4 F8E4M3B11FNUZ F8E5M2FNUZ F8E4M3FNUZ S2 U2 F8E4M3 F8E3M4 S1 U1 F4E2M1FN F8E8M0FNU BUFFER
F6E3M2FN F6E2M3FN F8E5M3FNU
"""
_ELEMENT_TYPES = _TYPE_NAMES.split()
_BITS = {"PRED": 8, "TOKEN": 0} | {name: int(bits[0]) for name in _ELEMENT_TYPES if (bits := re.search(r"\d+", name))}
TYPE_CODES = {name: code for code, name in enumerate(_ELEMENT_TYPES)}
# Only a damaged file claims more, and sums of such sizes would not fit a column.
_LARGEST_ARRAY = 2**48
# Tile::kCombineDimension, printed as `*`: this axis is merged into the next more minor one before tiling.
COMBINED_AXIS = -(2**63)

_LAYOUT = Message(
    minor_to_major=Field(1, "int64", True),
    tiles=many(group(6, dimensions=Field(1, "int64", True))),
    element_size_in_bits=Field(7, "int64"),
    tail_padding_alignment_in_elements=Field(16, "int64"),
)
SHAPE = Message(
    element_type=Field(2, Enum(TYPE_CODES)),
    dimensions=Field(3, "int64", True),
    layout=Field(5, _LAYOUT),
)
SHAPE.fields["tuple_shapes"] = Field(4, SHAPE, True)


def shape_of(stored: Any) -> Shape | None:
    """None for an element type that is newer than this table."""
    if not stored.element_type:
        return None
    name = _ELEMENT_TYPES[stored.element_type].lower()
    if name == "tuple":
        members = (hlo_text(shape_of(member)) or "?" for member in stored.tuple_shapes)
        return Shape(f"({', '.join(members)})", None)
    return Shape(name, tuple(stored.dimensions))


def size_bytes(stored: Any, *, padded: bool = True) -> int | None:
    """The bytes that its layout takes, as in ShapeUtil::ArraySize, or those of its elements alone.

    Types of under 8 bits count as packed unless the layout says otherwise, as they are once compiled.
    """
    name = _ELEMENT_TYPES[stored.element_type]
    if name == "TUPLE":
        sizes = [size_bytes(member, padded=padded) for member in stored.tuple_shapes]
        return None if None in sizes else sum(filter(None, sizes))
    if name not in _BITS:
        return None
    bits, elements, layout = _BITS[name], prod(stored.dimensions[:]), stored.layout
    if padded and layout.tiles:
        if (axes := tiled_axes(stored)) is None:
            return None
        bits, elements = max(bits, 8), prod(each.padded for each in axes)
        elements = _rounded_up(elements, max(layout.tail_padding_alignment_in_elements, 1))
    size = -(-((padded and layout.element_size_in_bits) or bits) * elements // 8)
    return size if 0 <= size <= _LARGEST_ARRAY else None


class TiledAxis(NamedTuple):
    # None for an axis that the tile has and the array lacks, as with a scalar.
    axis: int | None
    length: int
    padded: int


def tiled_axes(stored: Any) -> list[TiledAxis] | None:
    """From the most minor axis on, or None if the layout does not fit the shape.

    The first tile covers the most minor axes. Later tiles only arrange the elements inside it.
    """
    dims, layout = stored.dimensions[:], stored.layout
    order, tile = layout.minor_to_major[:], layout.tiles[0].dimensions[::-1] if layout.tiles else []
    if sorted(order) != list(range(len(dims))):
        return None
    merged: list[tuple[int | None, int, int]] = []
    for axis, step in zip_longest(order, tile):
        length = 1 if axis is None else dims[axis]
        if step == COMBINED_AXIS and merged:
            minor, minor_length, minor_step = merged.pop()
            merged.append((minor, minor_length * length, minor_step))
        elif step is None or step > 0:
            merged.append((axis, length, step or 1))
        else:
            return None
    return [TiledAxis(axis, length, _rounded_up(length, step)) for axis, length, step in merged]


def _rounded_up(count: int, step: int) -> int:
    return -(-count // step) * step


def first_array(stored: Any) -> Any:
    while stored.tuple_shapes:
        stored = stored.tuple_shapes[0]
    return stored


def hlo_text(shape: Shape | None) -> str | None:
    """As HLO prints it."""
    if shape is None:
        return None
    return shape.dtype if shape.dims is None else f"{shape.dtype}[{','.join(map(str, shape.dims))}]"


class Sized(NamedTuple):
    shape: Shape | None
    text: str | None
    size_bytes: int | None


class KnownShapes:
    """Thousands of instructions have a few dozen shapes, so each is worked out once."""

    def __init__(self) -> None:
        self._known: dict[bytes, Sized] = {}

    def of(self, stored: Any) -> Sized:
        if (key := stored.SerializeToString()) not in self._known:
            shape = shape_of(stored)
            self._known[key] = Sized(shape, hlo_text(shape), size_bytes(stored))
        return self._known[key]


_WINDOW_DIMENSION = Message(
    stride=Field(2, "int64"),
    padding_low=Field(3, "int64"),
    window_dilation=Field(5, "int64"),
    base_dilation=Field(6, "int64"),
)
_CONVOLUTION_DIMENSIONS = Message(
    kernel_spatial_dimensions=Field(6, "int64", True),
    input_batch_dimension=Field(7, "int64"),
    input_feature_dimension=Field(8, "int64"),
    output_feature_dimension=Field(10, "int64"),
    input_spatial_dimensions=Field(11, "int64", True),
    output_spatial_dimensions=Field(12, "int64", True),
)
_DOT_DIMENSIONS = Message(lhs_contracting_dimensions=Field(1, "int64", True))
# Of a constant only single numbers are read: a loop's bounds, and what a static argument became.
_LITERAL = Message(
    preds=Field(2, "bool", True),
    u8s=Field(3, "bytes"),
    s32s=Field(4, "int32", True),
    s64s=Field(5, "int64", True),
    u32s=Field(6, "uint32", True),
    u64s=Field(7, "uint64", True),
    f32s=Field(8, "float", True),
    f64s=Field(9, "double", True),
    f16s=Field(11, "bytes"),
    bf16s=Field(13, "bytes"),
    s8s=Field(15, "bytes"),
    u16s=Field(16, "bytes"),
    s16s=Field(17, "bytes"),
)
_SHARDING_TYPE = Enum(
    {"REPLICATED": 0, "MAXIMAL": 1, "TUPLE": 2, "OTHER": 3, "MANUAL": 4, "UNKNOWN": 5, "UNREDUCED": 6}
)
# The other types say nothing of an array's shards, and text is read as MANUAL for them all.
REPLICATED, SINGLE_DEVICE, TILED, MANUAL = (
    _SHARDING_TYPE.values[name] for name in ("REPLICATED", "MAXIMAL", "OTHER", "MANUAL")
)
# Text has its number of devices in its header, and a module has no field for that. It is kept as this attribute.
DEVICES_ATTRIBUTE = b"lowerlens.devices"
MESHES_ATTRIBUTE = b"xla.sdy.meshes"
_MESH = Message(
    axes=many(group(1, name=Field(1, "bytes"), size=Field(2, "int64"))),
    device_ids=Field(2, "int64", True),
    iota_transform=group(3, reshape_dims=Field(1, "int64", True), transpose_perm=Field(2, "int64", True)),
)
_AXIS = Message(
    mesh_axis_index=Field(1, "int64"), sub_axis_info=group(2, pre_size=Field(1, "int64"), size=Field(2, "int64"))
)
_SHARDING = Message(
    type=Field(1, _SHARDING_TYPE),
    tile_assignment_dimensions=Field(3, "int64", True),
    tile_assignment_devices=Field(4, "int64", True),
    replicate_on_last_tile_dim=Field(6, "bool"),
    last_tile_dims=Field(8, _SHARDING_TYPE, True),
    iota_reshape_dims=Field(9, "int64", True),
    iota_transpose_perm=Field(10, "int32", True),
    named_sharding=group(
        14,
        mesh=Field(2, _MESH),
        dim_shardings=many(group(3, axes=Field(1, _AXIS, True))),
        unreduced_axes=Field(5, _AXIS, True),
        manual_axes=Field(7, _AXIS, True),
    ),
)
_SHARDING.fields["tuple_shardings"] = Field(5, _SHARDING, True)
_GROUP = Message(replica_ids=Field(1, "int64", True))
_IOTA_GROUPS = Message(
    num_replica_groups=Field(1, "int64"),
    num_devices_per_group=Field(2, "int64"),
    iota_reshape_dims=Field(3, "int64", True),
    iota_transpose_perm=Field(4, "int32", True),
)
_INSTRUCTION = Message(
    name=Field(1, "bytes"),
    opcode=Field(2, "bytes"),
    shape=Field(3, SHAPE),
    metadata=group(
        7,
        op_name=Field(2, "bytes"),
        source_file=Field(3, "bytes"),
        source_line=Field(4, "int32"),
        stack_frame_id=Field(15, "int32"),
    ),
    literal=Field(8, _LITERAL),
    parameter_number=Field(9, "int64"),
    fusion_kind=Field(11, "bytes"),
    tuple_index=Field(13, "int64"),
    dimensions=Field(14, "int64", True),
    window=group(15, dimensions=Field(1, _WINDOW_DIMENSION, True)),
    convolution_dimension_numbers=Field(16, _CONVOLUTION_DIMENSIONS),
    slice_dimensions=many(group(17, start=Field(1, "int64"))),
    custom_call_target=Field(28, "bytes"),
    dot_dimension_numbers=Field(30, _DOT_DIMENSIONS),
    id=Field(35, "int64"),
    operand_ids=Field(36, "int64", True),
    called_computation_ids=Field(38, "int64", True),
    sharding=Field(40, _SHARDING),
    backend_config=Field(43, "bytes"),
    replica_groups=Field(49, _GROUP, True),
    feature_group_count=Field(50, "int64"),
    source_target_pairs=many(group(52, source=Field(1, "int64"), target=Field(2, "int64"))),
    batch_group_count=Field(58, "int64"),
    comparison_direction=Field(63, "bytes"),
    # Older releases keep groups that follow a pattern in here too.
    collective_device_list=group(
        87, replica_groups=Field(1, _GROUP, True), iota_replica_group_list=Field(2, _IOTA_GROUPS)
    ),
    ragged_dot_dimension_numbers=group(
        90, dot_dimension_numbers=Field(1, _DOT_DIMENSIONS), lhs_ragged_dimensions=Field(2, "int64", True)
    ),
    iota_collective_device_list=Field(92, _IOTA_GROUPS),
    mesh_axes_replica_group_list=group(93, mesh=Field(1, _MESH), axes=Field(2, _AXIS, True)),
    backend_config_payload=group(99, value=Field(1, "bytes"), id=Field(2, "int64")),
)
MODULE = Message(
    name=Field(1, "bytes"),
    computations=many(
        group(
            3,
            name=Field(1, "bytes"),
            instructions=Field(2, _INSTRUCTION, True),
            id=Field(5, "int64"),
            root_id=Field(6, "int64"),
        )
    ),
    entry_computation_id=Field(6, "int64"),
    schedule=group(
        7, sequences=many(group(1, key=Field(1, "int64"), value=group(2, instruction_ids=Field(1, "int64", True))))
    ),
    input_output_alias=group(
        8, entries=many(group(1, output_shape_index=Field(1, "int64", True), parameter_number=Field(2, "int64")))
    ),
    spmd_output_sharding=Field(12, _SHARDING),
    spmd_parameters_shardings=Field(14, _SHARDING, True),
    stack_frame_index=group(
        17,
        file_names=Field(1, "bytes", True),
        function_names=Field(2, "bytes", True),
        file_locations=many(
            group(3, file_name_id=Field(1, "int32"), function_name_id=Field(2, "int32"), line=Field(3, "int32"))
        ),
        stack_frames=many(group(4, file_location_id=Field(1, "int32"), parent_frame_id=Field(2, "int32"))),
    ),
    buffer_donor=group(18, entries=many(group(1, parameter_number=Field(1, "int64")))),
    frontend_attributes=group(19, map=many(group(1, key=Field(1, "bytes"), value=Field(2, "bytes")))),
    payloads=Field(22, "bytes", True),
)
ALLOCATION = Message(
    index=Field(1, "int64"),
    size=Field(2, "int64"),
    is_thread_local=Field(3, "bool"),
    is_entry_computation_parameter=Field(5, "bool"),
    parameter_number=Field(6, "int64"),
    maybe_live_out=Field(7, "bool"),
    color=Field(8, "int64"),
    assigned=many(group(9, logical_buffer_id=Field(1, "int64"), offset=Field(2, "int64"), size=Field(3, "int64"))),
    is_constant=Field(12, "bool"),
)
_LOCATION = Message(shape_index=Field(3, "int64", True), instruction_id=Field(4, "int64"))
ASSIGNMENT = Message(
    logical_buffers=many(group(1, id=Field(1, "int64"), defined_at=Field(3, _LOCATION))),
    buffer_aliases=many(group(2, source_buffer_id=Field(1, "int64"), location=Field(2, _LOCATION))),
    buffer_allocations=Field(3, ALLOCATION, True),
)
_HLO_PROTO = Message(hlo_module=Field(1, MODULE), buffer_assignment=Field(3, ASSIGNMENT))
HloProto, InstructionProto, ShapeProto = build_classes(_HLO_PROTO, _INSTRUCTION, SHAPE)


def is_module(data: memoryview | None) -> bool:
    """An HLO module begins with its name and its entry's, and then its computations.

    In a file that lowerlens saved, the entry's name comes later: protobuf writes undeclared fields last.
    """
    heads = list(islice(wire_fields(data or memoryview(b"")), 3))
    numbers = [number if kind == DELIMITED else None for number, kind, _ in heads]
    names = (content[:64] for number, _, content in heads if number in (1, 2))
    return (numbers == [1, 2, 3] or numbers[:2] == [1, 3]) and all(min(name, default=0) >= 32 for name in names)
