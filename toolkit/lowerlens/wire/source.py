"""Where an artifact's bytes come from.

Weights are read on demand and never mapped: a re-export truncates the file, and touching a mapping
of it would then kill the kernel with SIGBUS.
"""

import io
import os
import stat
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, SupportsIndex, TypeAlias

from lowerlens.base.arguments import as_path
from lowerlens.base.errors import ArgumentTypeError, FileError, FormatError, UsageError, about_file

Input: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]

CHUNK_BYTES = 8 * 2**20


class Source(ABC):
    name: str
    size: int
    # It came from an object of its producer, so what belongs with it lies in no file either.
    is_live = False

    @abstractmethod
    def _read(self, offset: int, size: int) -> bytes: ...

    def read(self, offset: int, size: int) -> bytes:
        with about_file(self.name):
            if size and offset + size > self.size:
                raise FormatError(
                    f"is cut off: it ends at byte {self.size:,}, but bytes {offset:,} to "
                    f"{offset + size:,} are needed. Copy or export it again."
                )
            return self._read(offset, size) if size else b""

    def head(self, size: int) -> bytes:
        return self.read(0, min(size, self.size))

    def whole(self) -> bytes:
        return self.read(0, self.size)


@dataclass(frozen=True)
class Extent:
    """A run of bytes that has not been read yet."""

    source: Source
    offset: int
    size: int

    def __len__(self) -> int:
        return self.size

    def part(self, offset: int, size: int) -> "Extent":
        return Extent(self.source, self.offset + offset, size)

    def read(self) -> bytes:
        return self.source.read(self.offset, self.size)

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.size, CHUNK_BYTES):
            yield self.source.read(self.offset + start, min(CHUNK_BYTES, self.size - start))

    @property
    def missing_bytes(self) -> int:
        return min(self.size, max(0, self.offset + self.size - self.source.size))


class MemorySource(Source):
    def __init__(self, data: bytes, name: str) -> None:
        self.name, self.size, self._data = name, len(data), data

    def _read(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + size]


class FileSource(Source):
    """Opens the file for each read, so that it holds no handle and notices a replaced file."""

    def __init__(self, path: Path, status: os.stat_result) -> None:
        self.name, self.size = str(path), status.st_size
        self.path, self._signature = path.resolve(), _signature(status)
        self._kept: int | None = None
        with _REGISTRY_LOCK:
            _FILE_SOURCES.add(self)

    def keep(self) -> None:
        """Hold on to the file that a save is about to replace. It stays on disk, nameless, while this source lives."""
        if sys.platform != "win32" and self._kept is None and _signature(self.path.stat()) == self._signature:
            self._kept = os.open(self.path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._kept)

    def _read(self, offset: int, size: int) -> bytes:
        try:
            data, signature = self._read_named(offset, size) if self._kept is None else self._read_kept(offset, size)
        except OSError as error:
            raise FileError(f"cannot be read: {error.strerror}.") from error
        if signature != self._signature[: len(signature)] or len(data) != size:
            raise FileError("has changed on disk since it was loaded. Load it again.")
        return data

    def _read_named(self, offset: int, size: int) -> tuple[bytes, tuple[int, ...]]:
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(size), _signature(os.fstat(file.fileno()))

    def _read_kept(self, offset: int, size: int) -> tuple[bytes, tuple[int, ...]]:
        """Losing its name has changed the file's ctime, so that is left out."""
        assert self._kept is not None
        starts = range(offset, offset + size, CHUNK_BYTES)
        data = b"".join(os.pread(self._kept, min(CHUNK_BYTES, offset + size - start), start) for start in starts)
        return data, _signature(os.fstat(self._kept))[:-1]

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Another process cannot open a file that has no name, so it gets the bytes."""
        return super().__reduce_ex__(protocol) if self._kept is None else (MemorySource, (self.whole(), self.name))


_FILE_SOURCES: "weakref.WeakSet[FileSource]" = weakref.WeakSet()
_REGISTRY_LOCK = threading.Lock()


def keep_readable(path: Path) -> None:
    """Let whatever was loaded from `path` outlive our own save over it, as a rewrite of that file must."""
    with _REGISTRY_LOCK:
        sources = [source for source in _FILE_SOURCES if source.path == path]
    for source in sources:
        source.keep()


class JoinedSource(Source):
    """A file that exists only as a list of pieces: new bytes, runs of zeros, parts of other files."""

    def __init__(self, pieces: Sequence[bytes | int | Extent], name: str) -> None:
        self._pieces = list(pieces)
        sizes = (piece if isinstance(piece, int) else len(piece) for piece in self._pieces)
        self._starts = list(accumulate(sizes, initial=0))
        self.name, self.size = name, self._starts[-1]

    def _read(self, offset: int, size: int) -> bytes:
        parts = []
        index = bisect_right(self._starts, offset) - 1
        while size:
            piece, skip = self._pieces[index], offset - self._starts[index]
            take = min(size, self._starts[index + 1] - offset)
            if isinstance(piece, Extent):
                parts.append(piece.part(skip, take).read())
            else:
                parts.append(bytes(take) if isinstance(piece, int) else piece[skip : skip + take])
            offset, size, index = offset + take, size - take, index + 1
        return b"".join(parts)


def _signature(status: os.stat_result) -> tuple[int, ...]:
    """`cp -p` and reproducible builds put the old mtime back, but nothing can set the ctime."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def open_source(given: Input, argument: str) -> Source:
    """`argument` is the caller's name for it. A string with a line break is the text itself, and not a path."""
    if isinstance(given, bytes | bytearray | memoryview):
        return MemorySource(bytes(given), "<bytes>")
    if isinstance(given, str) and "\n" in given:
        return MemorySource(given.encode("utf-8", "replace"), "<text>")
    if isinstance(given, str | os.PathLike):
        path = as_path(given, argument)
        with about_file(str(path)):
            return _open_path(path)
    if not hasattr(given, "read"):
        raise ArgumentTypeError(f"{argument} must be a path, bytes or a binary file, not {type(given).__name__}.")
    try:
        data: object = given.read()
    except (OSError, ValueError) as error:
        raise FileError(f"The file object cannot be read ({error}). Open it with mode 'rb'.") from error
    if not isinstance(data, bytes):
        raise UsageError(f"{argument} is a file object that gives text. Open it with mode 'rb'.")
    return MemorySource(data, str(getattr(given, "name", "<bytes>")))


def _open_path(path: Path) -> Source:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise FileError("is a folder. Name one of the files in it.")
        if not stat.S_ISREG(status.st_mode):  # A pipe can be read only once.
            return MemorySource(path.read_bytes(), str(path))
    except FileNotFoundError:
        raise FileError("no such file. Check the path.") from None
    except OSError as error:
        raise FileError(f"cannot be read: {error.strerror}.") from error
    return FileSource(path, status)


class SourceFile(io.RawIOBase):
    """A source as a seekable file, for libraries that want one."""

    def __init__(self, source: Source) -> None:
        self._source, self._position = source, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._source.size)[whence]
        if position < 0:
            raise OSError("a position before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        size = max(0, min(len(buffer), self._source.size - self._position))
        buffer[:size] = self._source.read(self._position, size)
        self._position += size
        return size
