"""The XSpace files of a profile, one for each host, as one table of events."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import DTypeLike, NDArray

from lowerlens.base.arrays import GrowingArray, narrowest
from lowerlens.base.errors import FormatError, about_file, parser_failures
from lowerlens.base.findings import CUT_OFF, Finding, finding
from lowerlens.base.units import counted, format_ns
from lowerlens.formats.xla.fields import text
from lowerlens.formats.xla.parts import unpacked
from lowerlens.formats.xla.profile.planes import (
    ABSENT,
    STATS,
    Batch,
    Event,
    Plane,
    PlaneReader,
    Stat,
    Strings,
    stat_names,
    stat_values,
)
from lowerlens.wire.buffer import Ints
from lowerlens.wire.compression import compression_of
from lowerlens.wire.protos import DELIMITED, read_varint
from lowerlens.wire.source import Extent, MemorySource, Source

_PLANES, _ERRORS, _WARNINGS, _HOST_NAME = 1, 2, 3, 4
# A tag and a length.
_FIELD_HEAD_BYTES = 20
# Times stay so far inside 64 bits that they can be added. A wall-clock time in nanoseconds is below it.
_LATEST_NS = 2**61
_PROGRAM = re.compile(r"(.*)\((-?[0-9]{1,20})\)", re.DOTALL)


class Track(NamedTuple):
    host: int
    plane: str
    name: str
    timestamp_ns: int
    # Where it is in its file.
    plane_number: int
    line_number: int


class Embedded(NamedTuple):
    host: int
    name: str
    program_id: int | None
    proto: bytes


def split_program(label: str) -> tuple[str, int | None]:
    """`jit_f(4)` as its name and its id."""
    match = _PROGRAM.fullmatch(label)
    return (match[1], int(match[2]) % 2**64) if match else (label, None)


def _plain(source: Source) -> Source:
    return MemorySource(unpacked(source), source.name) if compression_of(source.head(64)) else source


def _fields(source: Source) -> Iterator[tuple[int, Extent | None]]:
    """Those of an XSpace, which are all delimited. The content is None for one that does not fit, which is the last.

    Each is read only when it is needed, so the whole file is never in memory.
    """
    at = 0
    while at < source.size:
        head = memoryview(source.read(at, min(_FIELD_HEAD_BYTES, source.size - at)))
        try:
            tag, start = read_varint(head, 0)
            length, start = read_varint(head, start)
        except FormatError:
            tag = length = start = 0
        content = Extent(source, at + start, length)
        if tag & 7 != DELIMITED or (at := at + start + length) > source.size:
            yield tag >> 3, None
            return
        yield tag >> 3, content


def recorded_times(source: Source) -> tuple[int | None, int | None]:
    """When a file's recording started and stopped. Of a file that is not packed, only that small plane is read."""
    facts: dict[str, Any] = {}
    for number, content in _fields(_plain(source)):
        if facts or not content:
            break
        if number == _PLANES and b"Task Environment" in content.part(0, min(content.size, 64)).read():
            with parser_failures("holds a damaged plane", DecodeError):
                plane = Plane.FromString(content.read())
            facts = stat_values(plane.stats, stat_names(plane))
    started, stopped = (facts.get(name) for name in ("profile_start_time", "profile_stop_time"))
    return started if isinstance(started, int) else None, stopped if isinstance(stopped, int) else None


class _Columns:
    """The batches that have been read so far, joined."""

    def __init__(self) -> None:
        self.name, self.offset_ns, self.duration_ns = map(GrowingArray, (np.int32, np.int64, np.int64))
        self.is_sum, self.is_damaged = GrowingArray(bool), GrowingArray(bool)
        self._stats = {name: (GrowingArray(np.int32), GrowingArray(np.int8)) for name in STATS}
        self._count = 0

    def add(self, batch: Batch) -> None:
        for name in ("name", "offset_ns", "duration_ns", "is_sum", "is_damaged"):
            getattr(self, name).extend(getattr(batch, name))
        for name, stat in batch.stats.items():
            rows, values = self._stats[name]
            rows.extend(narrowest(stat.rows + self._count))
            values.extend(narrowest(stat.values))
        self._count += len(batch.name)

    def stats(self) -> dict[str, Stat]:
        return {name: Stat(rows.finished(), values.finished()) for name, (rows, values) in self._stats.items()}


class Space:
    """Each array has a row for each event. `line` is a position in `lines`, and names are positions in `texts`."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources, self.strings = list(sources), Strings()
        # JAX names each file after its host. A file that is alone may have been renamed, so it has to say itself.
        self.hosts = (
            [PurePath(each.name).name.rpartition(".xplane.pb")[0] for each in sources] if sources[1:] else ["host"]
        )
        self.lines: list[Track] = []
        self.embedded: list[Embedded] = []
        self.findings: list[Finding] = []
        # The stats of each host's planes, such as its release of jax.
        self.facts: list[dict[str, Any]] = [{} for _ in sources]
        # By the code of a TPU op's name, what its compiler calls it.
        self.categories: dict[int, str] = {}
        self.line_sizes: list[int] = []
        columns = _Columns()
        for host, source in enumerate(sources):
            with about_file(source.name):
                for batch in self._read(host, _plain(source)):
                    columns.add(batch)
        self.texts = self.strings.texts
        self._finish(columns)

    def _read(self, host: int, source: Source) -> Iterator[Batch]:
        place, planes, readable = self.hosts[host] if self.hosts[1:] else None, 0, 0
        source.prefetch([(0, source.size)])
        for number, content in _fields(source):
            if content is None:
                message = f"The file is cut off or damaged after {counted(planes, 'plane')}, and the rest is lost."
                self.findings.append(finding(CUT_OFF, message, place))
            elif number in (_ERRORS, _WARNINGS):
                self.findings.append(finding("profiler", f"The profiler says: {text(content.read())}", place))
            elif number == _HOST_NAME and len(self.hosts) == 1:
                self.hosts = [text(content.read())]
            elif number == _PLANES:
                planes += 1
                try:
                    plane = Plane.FromString(content.read())
                except DecodeError:
                    self.findings.append(finding("damaged_plane", f"Plane {planes} is damaged, and left out.", place))
                    continue
                readable += 1
                yield from self._read_plane(host, planes - 1, plane)
                # Its memory is free for the next one.
                del plane
        if not readable:
            raise FormatError("is a profile that is cut off or damaged: none of its planes can be read. Copy it again.")

    def _read_plane(self, host: int, number: int, plane: Any) -> Iterator[Batch]:
        name, names = text(plane.name), stat_names(plane)
        self.facts[host] |= stat_values(plane.stats, names)
        for entry in plane.event_metadata if name == "/host:metadata" else ():
            if isinstance(proto := stat_values(entry.value.stats, names).get("Hlo Proto"), bytes):
                self.embedded.append(Embedded(host, *split_program(text(entry.value.name)), proto))
        if keys := {key for key, each in names.items() if each == "hlo_category"}:
            for entry in plane.event_metadata:
                for category in stat_values(
                    (one for one in entry.value.stats if one.metadata_id in keys), names
                ).values():
                    self.categories[self.strings.code(text(entry.value.name))] = str(category)
        self.lines += [
            Track(host, name, text(each.name), each.timestamp_ns, number, at) for at, each in enumerate(plane.lines)
        ]
        self.line_sizes += [len(each.events) for each in plane.lines]
        if plane.lines:
            yield from PlaneReader(plane, names, self.strings).batches()

    def _origins(self) -> list[int]:
        """Each host counts from its own start. Their wall clocks put them on one axis."""
        starts = [each.get("profile_start_time") for each in self.facts]
        known = [each for each in starts if isinstance(each, int) and 0 <= each < _LATEST_NS]
        return [each - min(known) for each in known] if len(known) == len(starts) else [0] * len(starts)

    def _finish(self, columns: _Columns) -> None:
        self.name, self.duration_ns = columns.name.finished(), columns.duration_ns.finished()
        self.start_ns, is_damaged = columns.offset_ns.finished(), columns.is_damaged.finished()
        # With these, a row is found in the file again.
        self._line_starts = np.cumsum([0, *self.line_sizes])
        origins = self._origins()
        for line, (start, end) in zip(self.lines, pairwise(self._line_starts), strict=True):
            if abs(line.timestamp_ns) < _LATEST_NS:
                self.start_ns[start:end] += line.timestamp_ns + origins[line.host]
            else:
                is_damaged[start:end] = True
        is_sum = columns.is_sum.finished() & ~is_damaged
        self._stats = columns.stats()
        if is_damaged.any():
            message = f"The frames leave out {counted(int(is_damaged.sum()), 'damaged event')} that cannot be read."
            self.findings.append(finding("damaged_event", message))
        if is_sum.any():
            total = format_ns(self.duration_ns[is_sum].sum(dtype=float))
            message = (
                f"The frames leave out {counted(int(is_sum.sum()), 'aggregated event')} ({total}). Such an event is "
                "a sum over many executions and has no start time. Record again without gpu_aggregated_tracing."
            )
            self.findings.append(finding("aggregated_events", message))
        self._left_out = np.flatnonzero(is_left_out := is_damaged | is_sum)
        if len(self._left_out):
            self._keep(~is_left_out)
        if nameless := int((self.name < 0).sum()):
            message = f"The names of {counted(nameless, 'event')} are missing from their planes."
            self.findings.append(finding("damaged_event", message))

    def _keep(self, is_kept: NDArray[np.bool_]) -> None:
        self.name, self.start_ns, self.duration_ns = (
            self.name[is_kept],
            self.start_ns[is_kept],
            self.duration_ns[is_kept],
        )
        kept_before = np.append(0, np.cumsum(is_kept))
        self.line_sizes = np.diff(kept_before[self._line_starts]).tolist()
        self._stats = {
            name: Stat(kept_before[rows[is_kept[rows]]], values[is_kept[rows]])
            for name, (rows, values) in self._stats.items()
        }

    def __len__(self) -> int:
        return len(self.name)

    @cached_property
    def line(self) -> Ints:
        return self.of_lines(np.arange(len(self.lines)))

    def of_lines(self, values: NDArray[Any]) -> NDArray[Any]:
        """For each event, the value of its line."""
        return np.repeat(values, self.line_sizes)

    def of_lines_at(self, rows: Ints, values: list[int]) -> Ints:
        """The same, for some of the events."""
        return self.of_lines(narrowest(np.array(values, np.int64))).take(rows).astype(np.int64)

    def has(self, name: str) -> NDArray[np.bool_]:
        """Whether each event has the stat."""
        found = np.zeros(len(self), bool)
        found[self._stats[name].rows] = True
        return found

    def column(self, name: str, default: int, dtype: DTypeLike) -> NDArray[Any]:
        """The stat of each event, or `default` where it has none."""
        rows, values = self._stats[name]
        # Untouched zeros cost no memory, and on one device every ordinal is zero.
        found = np.full(len(self), default, dtype) if default else np.zeros(len(self), dtype)
        if default or values.any():
            found[rows] = values
        return found

    def stat(self, name: str, rows: Ints) -> Ints:
        """`ABSENT` for those of the events that lack it."""
        if not len(rows):
            return np.full(len(rows), ABSENT)
        found = self.column(name, 0, self._stats[name].values.dtype).take(rows).astype(np.int64)
        found[~self.has(name).take(rows)] = ABSENT
        return found

    def rows_with(self, name: str) -> Ints:
        return np.flatnonzero(self.has(name))

    def host_of(self, rows: Ints) -> Ints:
        return self.of_lines_at(rows, [each.host for each in self.lines])

    def all_stats(self, row: int) -> dict[str, Any]:
        """Read again from the file. Those of the event's metadata, where a TPU has its figures, come first."""
        line = self.lines[self.line[row]]
        fields = _fields(_plain(self._sources[line.host]))
        planes = [content for number, content in fields if number == _PLANES and content is not None]
        plane = Plane.FromString(planes[line.plane_number].read())
        skipped = np.searchsorted(self._left_out - np.arange(len(self._left_out)), row, "right")
        stored = plane.lines[line.line_number].events[int(row + skipped - self._line_starts[self.line[row]])]
        with parser_failures("holds a damaged event", DecodeError):
            event = Event.FromString(stored)
        shared = [stat for each in plane.event_metadata if each.key == event.metadata_id for stat in each.value.stats]
        return stat_values([*shared, *event.stats], stat_names(plane))
