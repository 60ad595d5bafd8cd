"""Infer a file's alignments, which it does not store. Offsets give an upper bound, and padding a lower one."""

from collections.abc import Iterable
from typing import NamedTuple

from lowerlens.base.arguments import as_integer
from lowerlens.base.errors import UsageError
from lowerlens.formats.executorch.pte.container import Container
from lowerlens.wire.source import Extent

SEGMENT_ALIGNMENT = 128
TENSOR_ALIGNMENT = 16
# Of the alignments that fit a file, the first of these is the likeliest. 4096 was the default up to 0.3.
_USUAL = (SEGMENT_ALIGNMENT, 16384, 4096)
_LARGEST, _LARGEST_OWN = 2**30, 2**16


def round_up(value: int, alignment: int) -> int:
    return -(-value // alignment) * alignment


def checked_alignment(given: int) -> int:
    alignment = as_integer(given, "segment_alignment")
    if not 0 < alignment <= _LARGEST or alignment & (alignment - 1):
        raise UsageError(
            f"segment_alignment must be a power of two up to 2**30, such as 16 or 4096, not {alignment!r}."
        )
    return alignment


def _common(offsets: Iterable[int], most: int) -> int:
    """The largest power of two, up to `most`, that divides every offset."""
    return min([most, *(offset & -offset for offset in offsets if offset)])


def infer_segment_alignment(container: Container) -> int:
    if container.header is None:
        return SEGMENT_ALIGNMENT
    end, gaps = container.program_size, [(container.program_size, container.segment_base, False)]
    for index, segment in sorted(enumerate(container.segments), key=lambda item: item[1].offset):
        start = segment.offset - container.file.offset
        if start >= end:
            # Named data may ask for more than the others, so its padding proves nothing.
            gaps.append((max(end, container.segment_base), start, "named_data" in container.roles.get(index, ())))
        end = max(end, start + segment.size)
    most = _common((start for _, start, _ in gaps), _LARGEST)
    # One alignment that explains every gap is likelier than each named weight having asked for it.
    explaining = (size for size in _USUAL if size <= most and all(start - end < size for end, start, _ in gaps))
    fitting = (
        size for size in _USUAL if size <= most and all(is_named or start - end < size for end, start, is_named in gaps)
    )
    return next(explaining, None) or next(fitting, most)


class AlignmentNeed(NamedTuple):
    """What a segment needs beyond the segment alignment."""

    alignment: int = 1
    # Up to 1.5, ExecuTorch's writer aligned a segment from the base alone, and so not always in the file.
    in_file: bool = True


def own_need(container: Container, start: int, previous_end: int, segment_alignment: int) -> AlignmentNeed:
    """What a segment shows of its own alignment, by lying further on than the segments' would put it."""
    start, previous_end, base = (
        start - container.file.offset,
        previous_end - container.file.offset,
        container.segment_base,
    )
    if (gap := start - previous_end) >= segment_alignment:
        in_file = _common([start, start - base], _LARGEST_OWN)
        return (
            AlignmentNeed(in_file)
            if in_file > gap
            else AlignmentNeed(_common([start - base], _LARGEST_OWN), in_file=False)
        )
    # From 1.6 the base is padded for the strictest segment, which may then need no padding of its own.
    base_gap, in_file = base - container.program_size, _common([start, base], _LARGEST_OWN)
    return AlignmentNeed(in_file) if segment_alignment <= base_gap < in_file else AlignmentNeed()


def held_alignment(extent: Extent, file: Extent, wanted: int) -> int:
    """As much of an alignment as some bytes have now."""
    return _common([extent.offset - file.offset], wanted)


def table_alignment(offsets: Iterable[int]) -> int:
    """Err on the large side. A larger alignment than the exporter's wastes a little room, but a smaller could crash."""
    placed = [offset for offset in offsets if offset]
    return _common(placed, 4096) if placed else TENSOR_ALIGNMENT


def inline_alignment(extents: list[Extent], file: Extent) -> int:
    starts = [extent.offset - file.offset for extent in extents if extent.size]
    return max(_common(starts, 2**16), TENSOR_ALIGNMENT) if starts else TENSOR_ALIGNMENT
