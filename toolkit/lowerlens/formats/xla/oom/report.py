"""The artifact for an out-of-memory report: what the program needs, its largest buffers, and what padding costs."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from lowerlens.base.artifact import Artifact, Capabilities
from lowerlens.base.errors import FormatError
from lowerlens.base.findings import CUT_OFF, Finding, finding
from lowerlens.base.frames import frame, frame_of
from lowerlens.base.units import counted, format_bytes, format_share, listed
from lowerlens.formats.xla.hlo.schema import tiled_axes
from lowerlens.formats.xla.hlo.text.syntax import parse_shape
from lowerlens.formats.xla.oom.messages import advice_for, without_report
from lowerlens.formats.xla.oom.parser import MemoryReport, PeakBuffer, Total, read_reports

# From this share of the listed bytes on, one shape's padding is worth changing the model for.
_COSTLY_PADDING = 0.1


class OutOfMemory(Artifact):
    """The totals and largest buffers of a program that did not fit. `load` makes one from the error or its text."""

    kind = "xla_oom"
    _title = "XLA out-of-memory report"

    def __init__(self, name: str, text: str) -> None:
        if not (reports := read_reports(text)):
            cut_off = "is XLA's out-of-memory report, cut off before its first buffer. Copy it again."
            raise FormatError(cut_off if "Peak buffers:" in text else without_report(text) or cut_off)
        # A logger may cut short the first copy of a report.
        copies = [at for at, each in enumerate(reports) if _is_start_of(reports[0], each)]
        chosen = max(copies, key=lambda at: (len(reports[at].buffers), len(reports[at].totals)))
        self._report = report = reports[chosen]
        self._listed = [each for each in report.buffers if each.memory_space == report.space]
        super().__init__(name, self._findings(chosen, len(reports)))

    @frame
    def buffers(self) -> pd.DataFrame:
        """One row per buffer that the report lists, which are only the largest.

        `size_bytes` includes a TPU's padding.
        """
        return frame_of(PeakBuffer, self._report.buffers)

    @frame
    def totals(self) -> pd.DataFrame:
        """The report's own totals, rounded as it rounds them. Some are parts of others, so they do not add up."""
        return frame_of(Total, (Total(part, size, space) for (space, part), size in self._report.totals.items()))

    def summary(self) -> dict[str, str]:
        """Summarize the file in a few facts.

        Returns:
            What the program needs, what the report lists, the module that has most of that, and the shape whose
            padding costs most.
        """
        totals = {part: size for (space, part), size in self._report.totals.items() if space == self._report.space}
        facts = {"needs": _needs(totals, self._report.space), "lists": "no buffers"}
        size = sum(each.size_bytes for each in self._listed)
        if self._listed:
            facts["lists"] = f"only {len(self._listed):,} of the largest buffers, with {format_bytes(size)} together"
        by_module = frame_of(PeakBuffer, self._listed).groupby("module")["size_bytes"].sum()
        if len(by_module):
            facts["largest"] = f"{format_share(by_module.max(), size)} of that is in {by_module.idxmax()}"
        if padded := _most_padded(self._listed):
            facts["padding"] = _padding_text(padded, totals)
        return facts

    def _capabilities(self) -> Capabilities:
        return Capabilities(
            advice={"memory": "A report gives no offsets or lifetimes. See its `buffers` and `totals`."}
        )

    def _findings(self, chosen: int, reports: int) -> Iterator[Finding]:
        report, numbers = self._report, [each.buffer_index for each in self._listed]
        if report.is_cut_off:
            message = "A buffer's entry is incomplete or missing, so the report is cut off or damaged."
            yield finding(CUT_OFF, message, severity="warning")
        elif report.has("stats") and (None, "total allocation") not in report.totals:
            yield finding(CUT_OFF, "The total allocation is missing, so the report is cut off.", severity="warning")
        elif numbers != list(range(1, len(numbers) + 1)):
            yield finding("partial_listing", f"The text has only part of the listing: buffers {listed(numbers)}.")
        if not report.buffers:
            yield finding("only_totals", f"The report has totals and lists no buffers. {advice_for(report.space)}")
        if padded := _most_padded(self._listed):
            yield _padding_finding(padded, sum(each.size_bytes for each in self._listed))
        if reports > 1:
            which = f"number {chosen + 1}, the fullest copy of the first" if chosen else "the first"
            yield finding("several_reports", f"The text has {reports} reports, and this is {which}.")


def _is_start_of(first: MemoryReport, other: MemoryReport) -> bool:
    """The last buffer of a report that is cut off may lack some of its fields."""
    sizes = ([each.size_bytes for each in one.buffers[: max(len(first.buffers) - 1, 0)]] for one in (first, other))
    is_alike = first.space == other.space and first.totals.items() <= other.totals.items()
    return first is other or (is_alike and bool(first.totals) and next(sizes) == next(sizes))


def _needs(totals: dict[str, int], space: str | None) -> str:
    if "used" in totals:
        return f"{format_bytes(totals['used'])} of {space}, where {format_bytes(totals['capacity'])} is available"
    if "total usage" in totals:
        return f"at least {format_bytes(totals['total usage'])} of {space}"
    if "program" in totals:
        return f"at least {format_bytes(totals['program'])} of {space}, without its arguments"
    return format_bytes(totals["total allocation"]) if "total allocation" in totals else "not stated"


def _padding(buffers: list[PeakBuffer]) -> int:
    return sum(each.padding_bytes or 0 for each in buffers)


def _most_padded(buffers: list[PeakBuffer]) -> list[PeakBuffer]:
    """The buffers of the shape that loses most to padding, over all its buffers. Every layer may have one."""
    by_shape: dict[str, list[PeakBuffer]] = defaultdict(list)
    for each in buffers:
        if each.padding_bytes and each.shape_text:
            by_shape[each.shape_text].append(each)
    return max(by_shape.values(), key=_padding, default=[])


def _padding_text(padded: list[PeakBuffer], totals: dict[str, int]) -> str:
    text = f"{padded[0].shape_text} loses most, {format_bytes(_padding(padded))} in {counted(len(padded), 'buffer')}"
    sizes = [totals.get(f"program HLO temp {each}") for each in ("padded", "unpadded")]
    if sizes[0] and sizes[1] and sizes[0] > sizes[1]:
        text += f"; all temporaries lose about {format_bytes(sizes[0] - sizes[1])}"
    return text


def _padding_finding(padded: list[PeakBuffer], listed_bytes: int) -> Finding:
    worst, padding = max(padded, key=lambda each: each.padding_bytes or 0), _padding(padded)
    message = (
        f"Of the listed shapes, {worst.shape_text} loses most to padding: {format_bytes(padding)} of the "
        f"{format_bytes(sum(each.size_bytes for each in padded))} in {counted(len(padded), 'buffer')}."
    )
    shape = parse_shape(f"{worst.shape_text}{worst.layout or ''}")
    axes = [] if shape is None else tiled_axes(shape) or []
    grown = [
        f"axis {axis} from {length:,} to {size:,}" for axis, length, size in axes if axis is not None and size > length
    ]
    if grown:
        message += (
            f" Its layout {worst.layout} pads {listed(grown)}. Make such an axis a multiple of the tile, or merge it "
            "with another."
        )
    elif shape is not None and (bits := shape.layout.element_size_in_bits):
        message += f" Its layout {worst.layout} gives each element {bits} bits."
    is_costly = padding >= _COSTLY_PADDING * listed_bytes
    return finding("tile_padding", message, worst.module or worst.name, severity="warning" if is_costly else "note")
