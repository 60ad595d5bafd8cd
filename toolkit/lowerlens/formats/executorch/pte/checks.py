"""Findings about programs and data files."""

from collections.abc import Iterable, Iterator, Mapping

import pandas as pd

from lowerlens.base.findings import CUT_OFF, Finding, finding
from lowerlens.base.frames import rows_of
from lowerlens.base.units import counted, format_bytes, format_share, listed
from lowerlens.formats.executorch.pte.container import Container, StoredTensor
from lowerlens.formats.executorch.pte.dataflow import Dataflow
from lowerlens.formats.executorch.pte.method import PteInstruction
from lowerlens.models.layout import Region, uncompared_text
from lowerlens.wire.source import Extent

BAD_INDEX = "bad_index"
# Waste is a warning from this share of the file on, and a note below it.
_COSTLY_SHARE = 0.01
# Some padding is the price of alignment, so its threshold is higher.
_COSTLY_PADDING_SHARE, _COSTLY_PADDING_BYTES = 0.1, 2048
_DUPLICATES_NAMED = 5


def container_findings(segments: list[Extent], file: Extent, unknown: list[str]) -> Iterator[Finding]:
    end = file.offset + file.size
    short = [index for index, segment in enumerate(segments) if segment.size and segment.offset + segment.size > end]
    if short:
        missing = max(segments[index].offset + segments[index].size for index in short) - end
        yield finding(
            CUT_OFF,
            f"The file is cut off: {missing:,} bytes are missing, so {counted(len(short), 'segment')} "
            f"of {len(segments)} cannot be read in full. Copy or export it again.",
            f"segment {listed(short)}",
        )
    if unknown:
        yield finding(
            "newer_schema",
            f"A newer ExecuTorch than 1.6 wrote this file: it holds {listed(unknown)}. "
            "The frames leave that out, and the file cannot be rewritten.",
        )


def segment_index_findings(roles: Mapping[int, list[str]], count: int) -> Iterator[Finding]:
    for index, uses in roles.items():
        if index >= count:
            message = f"A {listed(uses)} entry points at segment {index}, but there are only {count}."
            yield finding(BAD_INDEX, message, f"segment {index}")


def index_findings(container: Container, stored: list[StoredTensor]) -> Iterator[Finding]:
    """References that lead nowhere."""
    for method, number, delegate in container.delegates:
        if not delegate.in_segment and container.blob(delegate) is None:
            message = f"It points at inline blob {delegate.index}, but there are only {len(container.inline_blobs)}."
            yield finding(BAD_INDEX, message, f"{method}: delegate {number}")
    lost = [
        f"{tensor.method}: value {tensor.value}" for entry in stored if entry.extent is None for tensor in entry.users
    ]
    if lost:
        message = f"The data of {counted(len(lost), 'tensor')} lies outside the file's constants."
        yield finding(BAD_INDEX, message, listed(lost))
    for each in container.methods.values():
        if stray := [row.instruction for row in each.instruction_rows if _is_stray(row, each.value_count)]:
            message = "Instructions name a value, operator or delegate that the method does not have."
            yield finding(BAD_INDEX, message, f"{each.name}: instruction {listed(stray)}")
        if len(sizeless := each.tensors[each.tensors["size_bytes"].isna()]):
            message = (
                f"{counted(len(sizeless), 'tensor')} of unknown type or impossible shape cannot be counted in the "
                "sizes."
            )
            yield finding("unknown_size", message, f"{each.name}: value {listed(sizeless['value'])}")


def _is_stray(instruction: PteInstruction, value_count: int) -> bool:
    if instruction.kind in ("kernel", "delegate") and instruction.op is None and instruction.backend is None:
        return True
    return not all(0 <= value < value_count for value in instruction.arguments)


def unknown_operators(flow: Dataflow) -> list[str]:
    pairs = zip(flow.instructions, flow.effects, strict=True)
    return list(dict.fromkeys(each.op for each, effect in pairs if effect.guessed and each.op))


def guess_findings(flow: Dataflow) -> Iterator[Finding]:
    if unknown := unknown_operators(flow):
        message = (
            f"It is not known whether {listed(unknown)} writes to its arguments. lowerlens assumes that each is read "
            "and may be written. So the edges and lifetimes around it are cautious guesses, and its tensors are never "
            "replanned."
        )
        yield finding("unknown_operator", message, flow.instructions[0].method)


def dataflow_findings(method: str, flow: Dataflow) -> Iterator[Finding]:
    yield from guess_findings(flow)
    if flow.unwritten:
        yield finding(
            "unwritten_read",
            "A tensor is read from bytes that no instruction writes, so the method's results are probably wrong. The "
            "exporter placed it where a branch's result should be, but a branch writes its result elsewhere.",
            f"{method}: value {listed(sorted(flow.unwritten))}",
        )


def external_findings(wanted: Mapping[str, int | None], supplied: Mapping[str, int]) -> Iterator[Finding]:
    if absent := [key for key in wanted if key not in supplied]:
        sizes = [size for key in absent if (size := wanted[key]) is not None]
        amount = counted(len(absent), "block of data", "blocks of data")
        if len(sizes) == len(absent):
            amount = f"{counted(len(absent), 'weight')} ({format_bytes(sum(sizes))})"
        yield finding(
            "external_data_missing",
            f"{amount} must come from a .ptd file, but no file that holds them was given. Pass it as data=.",
            listed(absent, 3),
        )
    for key, size_bytes in wanted.items():
        if size_bytes is not None and supplied.get(key, size_bytes) < size_bytes:
            message = f"The program needs {size_bytes:,} bytes under this key, but there are only {supplied[key]:,}."
            yield finding("external_data_mismatch", message, key)


def waste_findings(regions: pd.DataFrame) -> Iterable[Finding]:
    total = int(regions["size_bytes"].sum())

    def waste(code: str, size: int, message: str, place: str | None = None) -> Finding:
        amount = f"{size:,} bytes ({format_share(size, total)} of the file)"
        return finding(
            code, f"{amount} {message}", place, severity="warning" if size >= _COSTLY_SHARE * total else "note"
        )

    rows = rows_of(regions, Region)
    copies = sorted((row for row in rows if row.duplicate_of is not None), key=lambda row: -row.size_bytes)
    for copy in copies[:_DUPLICATES_NAMED]:
        first = rows[copy.duplicate_of or 0]
        message = f"are stored twice: {copy.name} ({copy.owners[0]}) equals {first.name} ({first.owners[0]})."
        yield waste("duplicate_data", copy.size_bytes, message, f"byte {copy.offset_bytes:,}")
    if rest := copies[_DUPLICATES_NAMED:]:
        message = f"more are stored twice, in {counted(len(rest), 'smaller block')}."
        yield waste("duplicate_data", sum(copy.size_bytes for copy in rest), message)
    if uncompared := uncompared_text(regions):
        advice = "Download the file to find out whether any is stored twice."
        yield finding("copies_unknown", f"{uncompared}, since that would mean fetching them. {advice}")
    padding = sum(row.size_bytes for row in rows if row.category == "padding")
    if padding >= max(_COSTLY_PADDING_SHARE * total, _COSTLY_PADDING_BYTES):
        message = (
            "are padding. Unless the device maps segments by page, a smaller segment alignment removes most of it."
        )
        yield waste("costly_padding", padding, message)
    if unused := [row for row in rows if row.category == "unreferenced"]:
        size = sum(row.size_bytes for row in unused)
        yield waste("unreferenced_data", size, "are data that nothing refers to.", listed(row.name for row in unused))
