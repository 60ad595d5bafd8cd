"""Who owns each byte of a program, down to the insides of its delegates' blobs and the named data that they use."""

import posixpath
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.frames import frame_of_rows, masked
from lowerlens.base.units import format_tensor
from lowerlens.formats.executorch.delegates.backend import DelegateGraph, Part, Weight
from lowerlens.formats.executorch.pte.container import PREFIX_BYTES, Container, StoredTensor
from lowerlens.formats.executorch.pte.dataflow import Dataflow
from lowerlens.formats.executorch.pte.method import PteInstruction
from lowerlens.formats.executorch.pte.payloads import Payloads
from lowerlens.models.layout import REGIONS, Claim, tile
from lowerlens.models.place import Place
from lowerlens.wire.duplicates import affordable_copies
from lowerlens.wire.source import Extent, Source


def claim(
    extent: Extent, category: str, name: str, owners: Iterable[str] = (), uses: Iterable[Place] = (), **details: Any
) -> Claim:
    return Claim(extent.offset, extent.size, category, name, tuple(owners), details, tuple(uses))


# A smaller part is not worth a region. In a blob without parts, a smaller gap only aligns the next weight.
_LEAST_BYTES = 64
_SCALAR_BYTES = 8


class _Use(NamedTuple):
    owner: str
    weight: Weight
    places: list[Place]
    details: dict[str, Any]


class _Tenant:
    """A delegate, as one of those that use some bytes."""

    def __init__(self, method: str, number: int, backend: str, graph: DelegateGraph, calls: list[Place]) -> None:
        self.owner, self.name = f"{method}: delegate {number}", f"{backend} #{number}"
        self.details: dict[str, Any] = {"method": method, "backend": backend}
        self.graph, self.calls = graph, calls
        self.uses = list(self._uses())

    def _uses(self) -> Iterator[_Use]:
        for position, node in enumerate(self.graph.nodes):
            seen: Counter[str] = Counter()
            for weight in node.weights:
                seen[weight.role] += 1
                role = f"{weight.role} {seen[weight.role]}" if seen[weight.role] > 1 else weight.role
                places = [call._replace(node=position) for call in self.calls]
                yield _Use(f"{self.owner} node {position} {role}", weight, places, self._details(weight, node.op))
        for weight in self.graph.loose_weights:
            yield _Use(f"{self.owner} weight {weight.number}", weight, self.calls, self._details(weight, None))

    def _details(self, weight: Weight, op: str | None) -> dict[str, Any]:
        return self.details | {"op": op, "dtype": weight.dtype, "dims": weight.dims}


def blob_claims(container: Container, payloads: Payloads) -> Iterator[Claim]:
    calls: dict[tuple[str, int], list[Place]] = defaultdict(list)
    for each in (row for method in container.methods.values() for row in method.instruction_rows):
        if each.delegate is not None:
            calls[each.method, each.delegate].append(Place(each.method, each.instruction))
    tenants = []
    by_blob: dict[tuple[Extent, int | None], list[_Tenant]] = defaultdict(list)
    for method, number, delegate in container.delegates:
        graph = payloads.graphs.get((method, number), DelegateGraph())
        tenants.append(_Tenant(method, number, delegate.backend, graph, calls[method, number]))
        if (blob := container.blob(delegate)) is not None:
            by_blob[blob, delegate.index if delegate.in_segment else None].append(tenants[-1])
    yield from _named_claims(container, tenants)
    for (blob, segment), sharing in by_blob.items():
        yield from _inner_claims(blob, None, segment, sharing)
    used = {delegate.index for _, _, delegate in container.delegates if not delegate.in_segment}
    for index, blob in enumerate(container.inline_blobs):
        if index not in used:
            yield claim(blob, "unreferenced", f"inline blob {index}", [f"inline blob {index}"])


def _named_claims(container: Container, tenants: list[_Tenant]) -> Iterator[Claim]:
    """Named data is one weight, or else holds parts of delegates, and is then divided as a blob is."""
    uses: dict[str | None, list[_Use]] = defaultdict(list)
    holding: dict[str | None, list[_Tenant]] = defaultdict(list)
    for tenant in tenants:
        for use in tenant.uses:
            uses[use.weight.key].append(use)
        for part_key in {part.key for part in tenant.graph.parts}:
            holding[part_key].append(tenant)
    for key, index in container.named_data:
        if (segment := container.segment(index)) is None:
            continue
        if holding[key] and not uses[key]:
            yield from _inner_claims(segment, key, index, holding[key])
            continue
        users = uses[key]
        name, details = (str(users[0].weight.shape), users[0].details) if users else (key, {})
        owners = [*(use.owner for use in users), f"key {key}"]
        places = (place for use in users for place in use.places)
        yield claim(segment, "named_data", name, owners, places, segment=index, **details)


def _inner_claims(holder: Extent, key: str | None, segment: int | None, tenants: list[_Tenant]) -> Iterator[Claim]:
    """The weights inside a blob or the named data `key`, and as code whatever they leave of it."""
    weights = _apart(
        use.weight.extent for tenant in tenants for use in tenant.uses if _holds(holder, use.weight.extent)
    )
    parts = [part for part in tenants[0].graph.parts if part.key == key and _holds(holder, part.extent)]
    pieces = list(_code_pieces(holder, weights, parts))
    for tenant in tenants:
        yield from _weight_claims(tenant, weights, segment)
        owner = f"{tenant.owner} key {key}" if key else tenant.owner
        for number, (piece, part) in enumerate(pieces):
            name = f"{posixpath.basename(part.name)} of {tenant.name}" if part else tenant.name
            # Heads, records and indexes are often alike, which does not make them data that is stored twice.
            is_framing = bool(parts) and (part is None or piece != part.extent)
            details = tenant.details | {"segment": segment, "is_trivial": is_framing or None}
            owners = [f"{owner} part {number}" if number else owner]
            yield claim(piece, "delegate", name, owners, tenant.calls, **details)


def _weight_claims(tenant: _Tenant, extents: list[Extent], segment: int | None) -> Iterator[Claim]:
    uses: dict[Extent | None, list[_Use]] = defaultdict(list)
    for use in tenant.uses:
        uses[use.weight.extent].append(use)
    for extent in extents:
        if users := uses.get(extent):
            weight, places = users[-1].weight, (place for use in users for place in use.places)
            owners = [f"{tenant.owner} weight {weight.number}"]
            # Some backends store each zero point and scale as a constant of its own.
            details = users[-1].details | {"is_trivial": extent.size <= _SCALAR_BYTES or None}
            yield claim(extent, "delegate_weight", str(weight.shape), owners, places, segment=segment, **details)


def _code_pieces(holder: Extent, weights: list[Extent], parts: list[Part]) -> Iterator[tuple[Extent, Part | None]]:
    """What the weights leave, cut at the ends of the parts, each with the part that it lies in."""
    if not parts:
        gaps = _gaps(holder, weights)
        yield from ((gap, None) for gap in gaps if gap.size >= _LEAST_BYTES or not weights)
        return
    by_extent: dict[Extent | None, Part] = {
        part.extent: part for part in parts if len(part.extent or b"") >= _LEAST_BYTES
    }
    extents, starts = _apart(by_extent), [weight.offset for weight in weights]
    for area in sorted([*extents, *_gaps(holder, extents)], key=lambda area: area.offset):
        inside = weights[bisect_left(starts, area.offset) : bisect_left(starts, area.offset + area.size)]
        yield from ((gap, by_extent.get(area)) for gap in _gaps(area, inside))


def _holds(holder: Extent, extent: Extent | None) -> bool:
    if not extent or extent.source is not holder.source:
        return False
    return holder.offset <= extent.offset <= holder.offset + holder.size - extent.size


def _apart(extents: Iterable[Extent | None]) -> list[Extent]:
    """In order, and without any that overlaps an earlier one, as only happens in a damaged blob."""
    kept: list[Extent] = []
    for extent in sorted(filter(None, extents), key=lambda each: each.offset):
        if not kept or extent.offset >= kept[-1].offset + kept[-1].size:
            kept.append(extent)
    return kept


def _gaps(area: Extent, taken: list[Extent]) -> list[Extent]:
    starts = [area.offset, *(each.offset + each.size for each in taken)]
    ends = [*(each.offset for each in taken), area.offset + area.size]
    return [Extent(area.source, start, end - start) for start, end in zip(starts, ends, strict=True) if end > start]


# Mutable state is left out: equal initial values must still be stored apart.
_SHAREABLE = ("constant", "named_data", "delegate", "delegate_weight")


def regions_frame(claims: Iterable[Claim], source: Source) -> pd.DataFrame:
    rows = (row | (row["uses"][0]._asdict() if row["uses"] else {}) for row in tile(claims, source.size))
    return frame_of_rows(REGIONS | {"uses": "object", "is_trivial": "boolean"}, rows)


def with_duplicates(regions: pd.DataFrame, source: Source) -> pd.DataFrame:
    """Fill in `duplicate_of`, which takes reading the regions that have the size of another.

    `is_uncompared` marks those that were not fetched from a server for this.
    """
    rows = np.flatnonzero(regions["category"].isin(_SHAREABLE) & regions["is_trivial"].isna())
    places = regions[["offset_bytes", "size_bytes"]].to_numpy()[rows].tolist()
    copies, everyone = affordable_copies([Extent(source, *place) for place in places]), np.arange(len(regions))
    firsts = everyone.copy()
    firsts[rows] = rows[copies.firsts]
    is_uncompared = np.isin(everyone, rows[copies.uncompared])
    return regions.assign(duplicate_of=masked(firsts, firsts != everyone), is_uncompared=is_uncompared)


def segment_claims(segments: list[Extent], used: Iterable[int], tables_end: int, file: Extent) -> Iterator[Claim]:
    """Background for whatever the owners leave: unused segments, and bytes after the last one."""
    used = set(used)
    for index, segment in enumerate(segments):
        if index in used:
            yield claim(segment, "padding", "padding", segment=index)
        else:
            yield claim(segment, "unreferenced", f"segment {index}", [f"segment {index}"], segment=index)
    end = max([file.offset + tables_end, *(segment.offset + segment.size for segment in segments)])
    yield Claim(end, file.offset + file.size - end, "unreferenced", "bytes after the end")


def program_claims(
    container: Container, stored: list[StoredTensor], flows: Mapping[str, Dataflow], payloads: Payloads
) -> Iterator[Claim]:
    file, header = container.file, container.header
    yield claim(file.part(0, PREFIX_BYTES + (header.length if header else 0)), "header", "header", ["header"])
    yield claim(file.part(0, container.program_size), "program", "program tables")
    yield from _stored_claims(container, stored, flows)
    yield from blob_claims(container, payloads)
    yield from segment_claims(container.segments, container.roles, container.program_size, file)


def _stored_claims(container: Container, stored: list[StoredTensor], flows: Mapping[str, Dataflow]) -> Iterator[Claim]:
    readers: dict[tuple[str, int], list[PteInstruction]] = defaultdict(list)
    for method, flow in flows.items():
        for instruction, effect in zip(flow.instructions, flow.effects, strict=True):
            for value in effect.reads:
                readers[method, value].append(instruction)
    for entry in stored:
        if entry.extent is None:
            continue
        table = container.constants if entry.mutable_table is None else container.mutables[entry.mutable_table]
        category = "constant" if entry.mutable_table is None else "mutable"
        segment = table.segment if table else None
        if not entry.users:
            name = f"{category} {entry.index}"
            yield claim(entry.extent, "unreferenced", name, [name], segment=segment)
            continue
        tensor = entry.users[0]
        reading = [instruction for user in entry.users for instruction in readers[user.method, user.value]]
        yield claim(
            entry.extent,
            category,
            tensor.name or f"value {tensor.value} {format_tensor(tensor.dtype, tensor.dims)}",
            (f"{user.method}: value {user.value}" for user in entry.users),
            (Place(each.method, each.instruction) for each in reading),
            segment=segment,
            method=tensor.method,
            op=next(filter(None, (each.op or each.backend for each in reading)), None),
            dtype=tensor.dtype,
            dims=tensor.dims,
        )
