"""The attributes that say which devices hold an array or take part in a collective, as pieces of a message.

One that cannot be read becomes a message that says nothing, so that it is never taken for a replicated array.
"""

import re
from functools import lru_cache
from typing import Any

from lowerlens.formats.xla.hlo.schema import MANUAL, REPLICATED, SINGLE_DEVICE, TILED, InstructionProto

DEVICE_ATTRIBUTES = frozenset(("sharding", "replica_groups", "source_target_pairs"))
_NUMBER = re.compile(r"[0-9]{1,9}")
_LIST = r"([0-9, ]*+)"
_IOTA = rf"\[{_LIST}\](?:T\({_LIST}\))?"
# As in `[1,4,2]<=[2,4]T(1,0)` or `[2,2]0,2,1,3`.
_DEVICES = re.compile(rf"\[{_LIST}\](?:<={_IOTA}|{_LIST})")
# As in `mesh['x'=4,'y'=2], device_ids=([2,4]T(1,0))`. Early releases print the names without quotes.
_MESH = re.compile(rf"mesh\[([^\]]*+)\](?:,\s*+device_ids=\((?:{_IOTA}|{_LIST})\))?")
_MESH_AXIS = re.compile(r"(?:^|,)\s*+'?([^'=,]*+)'?=([0-9]{1,9})")
# As in `'x'`, or `'x':(2)4` for a part of it.
_AXIS = re.compile(r"\s*+'?([^':]*+)'?(?::\(([0-9]{1,9})\)([0-9]{1,9}))?")
_BRACED = re.compile(r"\{([^{}]*+)\}")


def _numbers(text: str | None) -> list[int]:
    return list(map(int, _NUMBER.findall(text or "")))


def _set_mesh(mesh: Any, found: re.Match[str]) -> list[str]:
    axes = _MESH_AXIS.findall(found[1])
    for name, size in axes:
        mesh.axes.add(name=name.encode(), size=int(size))
    mesh.device_ids.extend(_numbers(found[4]))
    if found[2]:
        mesh.iota_transform.reshape_dims.extend(_numbers(found[2]))
        mesh.iota_transform.transpose_perm.extend(_numbers(found[3]))
    return [name for name, _ in axes]


def _add_axes(axes: Any, text: str, names: list[str]) -> None:
    for found in filter(None, map(_AXIS.match, text.split(","))):
        if (name := found[1].strip()) not in ("", "?"):
            axis = axes.add(mesh_axis_index=names.index(name) if name in names else -1)
            if found[2]:
                axis.sub_axis_info.pre_size, axis.sub_axis_info.size = int(found[2]), int(found[3])


def _set_sharding(sharding: Any, text: str) -> None:
    text = text.partition("metadata=")[0].removeprefix("{").strip()
    sharding.type = MANUAL
    if text.startswith("replicated"):
        sharding.type = REPLICATED
    elif text.startswith("maximal"):
        sharding.type = SINGLE_DEVICE
    elif text.startswith("devices=") and (found := _DEVICES.match(text, len("devices="))):
        sharding.type, rest = TILED, text[found.end() :]
        sharding.tile_assignment_dimensions.extend(_numbers(found[1]))
        sharding.iota_reshape_dims.extend(_numbers(found[2]))
        sharding.iota_transpose_perm.extend(_numbers(found[3]))
        sharding.tile_assignment_devices.extend(_numbers(found[4]))
        sharding.replicate_on_last_tile_dim = "last_tile_dim_replicate" in rest
        for kinds in _BRACED.findall(rest.partition("last_tile_dims=")[2])[:1]:
            sharding.last_tile_dims.extend(REPLICATED if "replicated" in each else MANUAL for each in kinds.split(","))
    elif (found := _MESH.match(text)) and not re.search(r", (manual|unreduced)\b", rest := text[found.end() :]):
        named = sharding.named_sharding
        named.SetInParent()
        names = _set_mesh(named.mesh, found)
        for axes in _BRACED.findall(rest.partition("[")[2].partition("]")[0]):
            _add_axes(named.dim_shardings.add().axes, axes, names)


def _set_groups(stored: Any, text: str) -> None:
    if found := _MESH.match(text):
        groups = stored.mesh_axes_replica_group_list
        axes = _BRACED.search(text, found.end())
        # An axis that the mesh lacks makes the groups unknown.
        _add_axes(groups.axes, axes[1] if axes else "*", _set_mesh(groups.mesh, found))
    elif (found := _DEVICES.match(text)) and len(dims := _numbers(found[1])) == 2:
        groups = stored.iota_collective_device_list
        groups.num_replica_groups, groups.num_devices_per_group = dims
        groups.iota_reshape_dims.extend(_numbers(found[2]))
        groups.iota_transpose_perm.extend(_numbers(found[3]))
    else:
        for members in filter(None, map(_numbers, _BRACED.findall(text))):
            stored.replica_groups.add(replica_ids=members)


@lru_cache(maxsize=2**10)
def device_piece(key: str, value: str) -> bytes:
    """An instruction's message that has only this attribute. A module has a few dozen different ones."""
    stored = InstructionProto()
    if key == "sharding":
        _set_sharding(stored.sharding, value)
    elif key == "replica_groups":
        _set_groups(stored, value)
    else:
        for pair in map(_numbers, _BRACED.findall(value)):
            if len(pair) == 2:
                stored.source_target_pairs.add(source=pair[0], target=pair[1])
    piece: bytes = stored.SerializeToString()
    return piece
