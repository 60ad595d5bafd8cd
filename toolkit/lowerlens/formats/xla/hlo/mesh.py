"""How a program lies on its devices: its mesh, each argument's shard, and the groups that a collective joins.

A device is a partition's number. JAX numbers them along the mesh, the last axis fastest, whatever their own ids are.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lowerlens.formats.xla.fields import text
from lowerlens.formats.xla.hlo.index import COLLECTIVE, Index, Indexed
from lowerlens.formats.xla.hlo.schema import DEVICES_ATTRIBUTE, MESHES_ATTRIBUTE, REPLICATED, SINGLE_DEVICE, TILED
from lowerlens.models.shapes import Dims
from lowerlens.wire.buffer import Ints

# The name and the length of each axis.
Mesh: TypeAlias = tuple[tuple[str, int], ...]
Axes: TypeAlias = tuple[str, ...]
# Only a damaged file claims more.
_MOST_DEVICES, _MOST_AXES = 2**20, 32
_SHARDY_MESH = re.compile(rb"#sdy\.mesh<\[([^\]]{1,4096})\](>?)")
_SHARDY_AXIS = re.compile(r'"([^"\\]*)\\?"=([0-9]{1,9})')
# What the partitioner calls the axes of a mesh that it made up, and the arguments of a program that it has split.
_MADE_UP_AXIS, _SPLIT_ARGUMENT = re.compile(r"axis_[0-9]+"), re.compile(r"param(\.[0-9]+)?")


class Shard(NamedTuple):
    """Of one argument. Whatever the file does not tell is missing."""

    dims: Dims | None = None
    global_dims: Dims | None = None
    copies: int | None = None
    # For each dimension, the axes of the mesh that split it.
    mesh_axes: tuple[Axes, ...] | None = None


class Group(NamedTuple):
    size: int | None = None
    axes: Axes | None = None


def _count(dims: Sequence[int]) -> int | None:
    is_sound = len(dims) <= _MOST_AXES and min(dims, default=1) > 0 and prod(dims) <= _MOST_DEVICES
    return prod(dims) if is_sound else None


def _lengths(mesh: Mesh) -> list[int]:
    return [length for _, length in mesh]


def _only(meshes: Iterable[Mesh]) -> Mesh | None:
    """With several, nothing says which of them a collective is meant on."""
    found = set(meshes) - {()}
    return mesh if len(found) == 1 and _count(_lengths(mesh := found.pop())) else None


def shardy_mesh(data: bytes) -> Mesh | None:
    """The mesh that HLO names before it is optimized. One that lists its devices has them in an order of its own."""
    found = _SHARDY_MESH.findall(data)
    meshes = (tuple((name, int(size)) for name, size in _SHARDY_AXIS.findall(text(axes))) for axes, _ in found)
    return _only(meshes) if all(closing for _, closing in found) else None


def _mesh_of(stored: Any) -> Mesh:
    return tuple((text(each.name), each.size) for each in stored.axes)


def _arranged(dims: Sequence[int], listed: Sequence[int], shape: Sequence[int], order: Sequence[int]) -> Ints | None:
    """Devices in an array of `dims`: those listed, or else all in order, reshaped and transposed."""
    if not (count := _count(dims)):
        return None
    if listed:
        return np.reshape(listed[:], dims[:]) if len(listed) == count else None
    shape = shape[:] or [count]
    order = order[:] or range(len(shape))
    if _count(shape) != count or sorted(order) != list(range(len(shape))):
        return None
    return np.arange(count).reshape(shape).transpose(order).reshape(dims[:])


def _span(mesh: Mesh, axis: Any) -> tuple[int, int] | None:
    """The length of an axis, or of a part of one, and how many places of the mesh one step along it passes."""
    if not 0 <= axis.mesh_axis_index < len(mesh):
        return None
    whole, *minor = _lengths(mesh)[axis.mesh_axis_index :]
    before, length = axis.sub_axis_info.pre_size or 1, axis.sub_axis_info.size or whole
    is_sound = min(before, length) > 0 and whole % (before * length) == 0
    return (length, prod(minor) * whole // (before * length)) if is_sound else None


def _along(stored: Any, axes: Sequence[Any]) -> Ints | None:
    """The devices that are reached from the mesh's first one along these axes."""
    mesh, iota = _mesh_of(stored), stored.iota_transform
    devices = _arranged(_lengths(mesh), stored.device_ids, iota.reshape_dims, iota.transpose_perm)
    spans = [span for axis in axes if devices is not None and (span := _span(mesh, axis))]
    if devices is None or len(spans) < len(axes) or prod(length for length, _ in spans) > devices.size:
        return None
    places = np.zeros(1, np.int64)
    for length, step in spans:
        places = np.add.outer(places, step * np.arange(length)).ravel()
    return devices.ravel()[places] if places.max() < devices.size else None


class _Tiling(NamedTuple):
    # For each dimension, the devices that hold its parts. Empty where no dimension is split.
    parts: list[Ints]
    # How many devices it speaks of, where it says.
    devices: int | None
    is_on_one: bool = False


def _tiling(sharding: Any) -> _Tiling | None:
    """None for a manual, an unreduced or an unknown sharding, whose shards are no parts of one array."""
    if sharding.HasField("named_sharding"):
        named = sharding.named_sharding
        parts = [part for each in named.dim_shardings if (part := _along(named.mesh, each.axes)) is not None]
        if named.manual_axes or named.unreduced_axes or len(parts) < len(named.dim_shardings):
            return None
        lengths = _lengths(_mesh_of(named.mesh))
        return _Tiling(parts, _count(lengths) if lengths else None, not lengths and bool(named.mesh.device_ids))
    if sharding.type in (REPLICATED, SINGLE_DEVICE):
        return _Tiling([], None, sharding.type == SINGLE_DEVICE)
    dims, listed = sharding.tile_assignment_dimensions, sharding.tile_assignment_devices
    tiles = _arranged(dims, listed, sharding.iota_reshape_dims, sharding.iota_transpose_perm)
    if sharding.type != TILED or tiles is None or set(sharding.last_tile_dims) - {REPLICATED}:
        return None
    rank = tiles.ndim - (len(sharding.last_tile_dims) or sharding.replicate_on_last_tile_dim)
    return _Tiling([np.moveaxis(tiles, at, 0).reshape(dims[at], -1)[:, 0] for at in range(rank)], tiles.size)


def _listed_groups(stored: Any) -> Sequence[Any]:
    groups: Sequence[Any] = stored.replica_groups or stored.collective_device_list.replica_groups
    return groups


def _first_group(stored: Any) -> Ints | None:
    """All groups of a collective lie alike on the mesh. Empty where it names none, and so joins all devices."""
    if stored.HasField("mesh_axes_replica_group_list"):
        return _along(stored.mesh_axes_replica_group_list.mesh, stored.mesh_axes_replica_group_list.axes)
    if iota := _iota_groups(stored):
        dims = [iota.num_replica_groups, iota.num_devices_per_group]
        groups = _arranged(dims, [], iota.iota_reshape_dims, iota.iota_transpose_perm)
        return None if groups is None else groups[0]
    listed = _listed_groups(stored)
    return np.array(listed[0].replica_ids[:] if listed else [], np.int64)


def _iota_groups(stored: Any) -> Any:
    lists = (stored.iota_collective_device_list, stored.collective_device_list.iota_replica_group_list)
    return next((each for each in lists if each.num_replica_groups), None)


def _devices_joined(stored: Any) -> int | None:
    if stored.HasField("mesh_axes_replica_group_list"):
        return _count(_lengths(_mesh_of(stored.mesh_axes_replica_group_list.mesh)))
    if iota := _iota_groups(stored):
        return _count([iota.num_replica_groups, iota.num_devices_per_group])
    return sum(len(each.replica_ids) for each in _listed_groups(stored))


def _axes_between(mesh: Mesh | None, starts: Ints, ends: Ints) -> Axes | None:
    """The axes on which any of these pairs of devices differ. The one that changes last comes first."""
    if mesh is None or not ((both := np.append(starts, ends)) >= 0).all() or (both >= prod(_lengths(mesh))).any():
        return None
    one, other = (np.array(np.unravel_index(each, _lengths(mesh))) for each in (starts, ends))
    differs = one != other
    changing = sorted(np.flatnonzero(differs.any(axis=1)).tolist(), key=lambda axis: -differs[axis].argmax())
    return tuple(mesh[axis][0] for axis in changing)


class Placement:
    def __init__(self, module: Any, index: Index, given_devices: int | None, given_mesh: Mesh | None) -> None:
        self._module, self._index, self._given_devices, self._given_mesh = module, index, given_devices, given_mesh
        self._attributes = {each.key: each.value for each in module.frontend_attributes.map}
        self._arguments = [each for each in index.entry.instructions if each.opcode == "parameter"]
        self._tilings: dict[bytes, _Tiling | None] = {}
        self._was_partitioned = bool(module.spmd_parameters_shardings) or (
            bool(self._arguments) and all(_SPLIT_ARGUMENT.fullmatch(each.name) for each in self._arguments)
        )
        # Whether its shapes are those of one device. Before optimization they are those of all together.
        self.is_split = self._was_partitioned or bool(module.schedule.sequences)

    @cached_property
    def collectives(self) -> list[Indexed]:
        every = [each for body in self._index.bodies for each in body.instructions]
        opcodes = set(filter(COLLECTIVE.match, {each.opcode for each in every}))
        return [each for each in every if each.opcode in opcodes]

    def _sharding(self, argument: Indexed) -> Any:
        """From jax 0.12 on, only the module keeps them, and its text has none."""
        kept, number = self._module.spmd_parameters_shardings, argument.stored.parameter_number
        if 0 <= number < len(kept):
            return kept[number]
        return argument.stored.sharding if argument.stored.HasField("sharding") else None

    def _tiling(self, sharding: Any) -> _Tiling | None:
        if (key := sharding.SerializeToString()) not in self._tilings:
            self._tilings[key] = _tiling(sharding)
        return self._tilings[key]

    @cached_property
    def _shardings(self) -> list[Any]:
        result = self._module.spmd_output_sharding
        return [*filter(None, map(self._sharding, self._arguments)), result, *result.tuple_shardings]

    def _stored_meshes(self) -> Iterator[Any]:
        yield from (each.named_sharding.mesh for each in self._shardings)
        yield from (each.stored.mesh_axes_replica_group_list.mesh for each in self.collectives)

    @cached_property
    def mesh(self) -> Mesh | None:
        """With the user's names for its axes."""
        if found := self._given_mesh or shardy_mesh(self._attributes.get(MESHES_ATTRIBUTE, b"")):
            return found
        plain = (each for each in self._stored_meshes() if not each.device_ids and not each.HasField("iota_transform"))
        return _only(mesh for mesh in map(_mesh_of, plain) if not any(_MADE_UP_AXIS.fullmatch(one) for one, _ in mesh))

    @cached_property
    def devices(self) -> int | None:
        stated = self._attributes.get(DEVICES_ATTRIBUTE, b"")
        if given := self._given_devices or (stated.isdigit() and len(stated) < 9 and int(stated)):
            return given
        counts = [tiling.devices for tiling in map(self._tiling, self._shardings) if tiling]
        counts += [_devices_joined(each.stored) for each in self.collectives]
        counts.append(prod(_lengths(self.mesh)) if self.mesh else None)
        is_alone = not (self._module.spmd_parameters_shardings or self.collectives)
        return max(filter(None, counts), default=1 if is_alone else None)

    def shard(self, argument: Indexed, dims: Dims | None) -> Shard:
        """`dims` are those of its instruction."""
        if dims is None or self.devices == 1:
            return Shard(dims, dims, 1 if self.devices == 1 else None)
        tiling = None if (sharding := self._sharding(argument)) is None else self._tiling(sharding)
        if tiling is None or len(tiling.parts) not in (0, len(dims)):
            return Shard(dims=dims) if self.is_split else Shard(global_dims=dims)
        parts = tiling.parts or [np.zeros(1, np.int64)] * len(dims)
        counts, devices = [len(each) for each in parts], tiling.devices or self.devices
        copies = 1 if tiling.is_on_one else (devices and devices // prod(counts)) or None
        named = [_axes_between(self.mesh, each[:1], each) for each in parts]
        axes = tuple(each for each in named if each is not None) if self.mesh and None not in named else None
        if self.is_split:
            return Shard(dims, tuple(length * count for length, count in zip(dims, counts, strict=True)), copies, axes)
        return Shard(tuple(-(-length // count) for length, count in zip(dims, counts, strict=True)), dims, copies, axes)

    def group(self, collective: Indexed) -> Group:
        """A permute has pairs of devices in place of groups, and so no size."""
        stored = collective.stored
        if pairs := [(each.source, each.target) for each in stored.source_target_pairs]:
            return Group(None, _axes_between(self.mesh, *np.array(pairs, np.int64).T))
        if collective.opcode.startswith(("send", "recv", "collective-permute")):
            return Group()
        if (members := _first_group(stored)) is not None and not len(members):
            members = np.arange(self.devices) if self.devices and _count([self.devices]) else None
        return Group() if members is None else Group(len(members), _axes_between(self.mesh, members[:1], members))
