"""Find runs of bytes that are equal, reading as little as possible."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from lowerlens.wire.source import PAGE_BYTES, Extent, Span, joined_spans, prefetch

# Two different weights of one size nearly always differ within their first bytes.
_PROBE_BYTES = 512
# What a search that nobody asked for may fetch from a server: for the probes, and then for the whole of what is alike.
_MOST_REQUESTS_AND_BYTES = (32, 2**20), (16, 2**21)
# A file up to this size is always searched in full.
_SMALL_FILE_BYTES = 2**22


class Copies(NamedTuple):
    # For each extent, the index of the first one with the same bytes.
    firsts: list[int]
    # The extents that have the size of another, and of which that is not known.
    uncompared: list[int]


def first_copies(extents: Sequence[Extent]) -> list[int]:
    """For each extent, the index of the first one with the same bytes."""
    return _copies(extents, is_sparing=False).firsts


def affordable_copies(extents: Sequence[Extent]) -> Copies:
    """All of them in a local file. On a server, those that a few small requests can find."""
    return _copies(extents, is_sparing=are_costly(extents))


def are_costly(extents: Sequence[Extent]) -> bool:
    """Whether they are to be read only when the user asks for it."""
    return any(each.source.is_remote and each.source.size > _SMALL_FILE_BYTES for each in extents)


def _copies(extents: Sequence[Extent], is_sparing: bool) -> Copies:
    groups = _alike([[index for index, extent in enumerate(extents) if not extent.missing_bytes]], extents, len)
    probes, uncompared = [extent.part(0, min(extent.size, _PROBE_BYTES)) for extent in extents], list[int]()
    stages = zip((probes, extents), (Extent.read, _digest), _MOST_REQUESTS_AND_BYTES, strict=True)
    for parts, test, allowed in stages:
        if is_sparing:
            groups, rest = _affordable(groups, parts, *allowed)
            uncompared += rest
        prefetch(parts[index] for group in groups for index in group)
        groups = _alike(groups, parts, test)
    firsts = {index: group[0] for group in groups for index in group}
    return Copies([firsts.get(index, index) for index in range(len(extents))], sorted(uncompared))


def _alike(groups: list[list[int]], parts: Sequence[Extent], test: Callable[[Extent], Hashable]) -> list[list[int]]:
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for number, group in enumerate(groups):
        for index in group:
            alike[number, test(parts[index])].append(index)
    return [group for group in alike.values() if len(group) > 1]


def _affordable(
    groups: list[list[int]], parts: Sequence[Extent], most_requests: int, most_bytes: int
) -> tuple[list[list[int]], list[int]]:
    """The groups that can be fetched, and the members of the rest. A pair, such as a tied embedding, comes first."""
    chosen, rest, planned = list[list[int]](), list[int](), list[Span]()
    for group in sorted(groups, key=len):
        spans = joined_spans([*planned, *(parts[index].span for index in group)])
        if len(spans) <= most_requests and sum(end - start + PAGE_BYTES for start, end in spans) <= most_bytes:
            chosen.append(group)
            planned = spans
        else:
            rest += group
    return chosen, rest


def _digest(extent: Extent) -> bytes:
    digest = hashlib.sha256()
    if extent.size > _PROBE_BYTES:
        for chunk in extent.chunks():
            digest.update(chunk)
    return digest.digest()


def is_zero(extent: Extent) -> bool:
    return all(chunk.count(0) == len(chunk) for chunk in extent.chunks())
