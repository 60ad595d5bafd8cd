"""Where an artifact's bytes come from.

Weights are read on demand and never mapped: a re-export truncates the file, and touching a mapping
of it would then kill the kernel with SIGBUS.
"""

import io
import os
import shutil
import stat
import sys
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, NamedTuple, SupportsIndex, TypeAlias

from lowerlens.base.addresses import is_address, shown_name
from lowerlens.base.arguments import as_path
from lowerlens.base.errors import ArgumentTypeError, FileError, FormatError, UsageError, about_file

Input: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]

# The offsets of a first byte, and of the one after the last.
Span: TypeAlias = tuple[int, int]

CHUNK_BYTES = 8 * 2**20
# The least that is fetched from a server. Fetching a gap up to the other size is quicker than a second request.
PAGE_BYTES, _GAP_BYTES = 2**12, 2**15


class Source(ABC):
    name: str
    size: int
    # It came from an object of its producer, so what belongs with it lies in no file either.
    is_live = False
    # Each read can cost a request, so what nobody asked for is read sparingly.
    is_remote = False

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

    def prefetch(self, spans: Iterable[Span]) -> None:  # noqa: B027 - A local file gains nothing from it.
        """Fetch these together, since they are about to be read."""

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

    @property
    def span(self) -> Span:
        return self.offset, self.offset + self.size

    def read(self) -> bytes:
        return self.source.read(self.offset, self.size)

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.size, CHUNK_BYTES):
            yield self.source.read(self.offset + start, min(CHUNK_BYTES, self.size - start))

    def check_present(self) -> None:
        """Raise what reading all of it would, if its file is cut off."""
        if self.missing_bytes:
            self.read()

    @property
    def missing_bytes(self) -> int:
        return min(self.size, max(0, self.offset + self.size - self.source.size))


def prefetch(extents: Iterable[Extent]) -> None:
    """Say what is about to be read, so that what lies on a server is fetched in few requests."""
    spans: dict[Source, list[Span]] = defaultdict(list)
    for extent in (each for each in extents if each.source.is_remote):
        spans[extent.source].append(extent.span)
    for source, own in spans.items():
        source.prefetch(own)


def joined_spans(spans: Iterable[Span]) -> list[Span]:
    """The requests that fetch them: in order, and with those that lie close as one."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start - joined[-1][1] <= _GAP_BYTES:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


class MemorySource(Source):
    def __init__(self, data: bytes, name: str) -> None:
        self.name, self.size, self._data = name, len(data), data

    def _read(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + size]


class FileSource(Source):
    """Opens the file for each read, so that it holds no handle and notices a replaced file."""

    def __init__(self, path: Path) -> None:
        self.name, self.path = str(path), path.resolve()
        self.signature = _signature_at(path)
        self.size = self.signature.size
        # The same content, once we have saved over the file.
        self.kept: Source | None = None
        with _REGISTRY_LOCK:
            _FILE_SOURCES.add(self)

    def _read(self, offset: int, size: int) -> bytes:
        try:
            if self.kept:
                return self.kept.read(offset, size)
            with self.path.open("rb") as file:
                file.seek(offset)
                data, signature = file.read(size), _signature(file.fileno())
        except OSError as error:
            raise FileError(f"cannot be read: {error.strerror}.") from error
        if signature != self.signature or len(data) != size:
            raise FileError(_CHANGED)
        return data

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Another process cannot open a file that has no name, so it gets the bytes."""
        return super().__reduce_ex__(protocol) if self.kept is None else (MemorySource, (self.whole(), self.name))


_FILE_SOURCES: "weakref.WeakSet[FileSource]" = weakref.WeakSet()
_REGISTRY_LOCK = threading.Lock()
_CHANGED = "has changed on disk since it was loaded. Load it again."


class TemporarySource(FileSource):
    """Its file goes when it does."""

    def __init__(self, path: Path, name: str) -> None:
        super().__init__(path)
        self.name = name
        weakref.finalize(self, _remove, path, os.getpid())

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return MemorySource, (self.whole(), self.name)


def _remove(path: Path, owner: int) -> None:
    """A forked worker that ends must leave its parent's file."""
    if os.getpid() == owner:
        with suppress(OSError):
            path.unlink()


@contextmanager
def temporary_file(suffix: str = "") -> Iterator[tuple[IO[bytes], Path]]:
    """For a `TemporarySource`. It is closed after the body, and removed if that fails."""
    handle, name = tempfile.mkstemp(prefix="lowerlens-", suffix=suffix)
    try:
        with os.fdopen(handle, "wb") as file:
            yield file, Path(name)
    except BaseException:
        _remove(Path(name), os.getpid())
        raise


def keep_readable(path: Path) -> None:
    """Let whatever was loaded from `path` outlive our own save over it, as a rewrite of that file must."""
    with _REGISTRY_LOCK:
        sources = [each for each in _FILE_SOURCES if each.path == path and each.kept is None]
    if sources := [each for each in sources if each.signature == _signature_at(path)]:
        kept = _outliving(path, sources[0].name)
        for each in sources:
            each.kept = kept


def _outliving(path: Path, name: str) -> Source:
    """Windows replaces no file that is open, so there it is a copy."""
    if sys.platform != "win32":
        return _HeldSource(path, name)
    with temporary_file() as (copy, copy_path), path.open("rb") as file:
        shutil.copyfileobj(file, copy)
    return TemporarySource(copy_path, name)


class _HeldSource(Source):
    """An open file stays on disk, nameless, when it is replaced."""

    def __init__(self, path: Path, name: str) -> None:
        self._handle = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._handle)
        self._signature = _signature(self._handle)
        self.name, self.size = name, self._signature.size

    def _read(self, offset: int, size: int) -> bytes:
        starts = range(offset, offset + size, CHUNK_BYTES)
        data = b"".join(os.pread(self._handle, min(CHUNK_BYTES, offset + size - start), start) for start in starts)
        # Losing its name has changed the file's ctime.
        if _signature(self._handle)[:-1] != self._signature[:-1] or len(data) != size:
            raise FileError(_CHANGED)
        return data


class JoinedSource(Source):
    """A file that exists only as a list of pieces: new bytes, runs of zeros, parts of other files."""

    def __init__(self, pieces: Sequence[bytes | int | Extent], name: str) -> None:
        self._pieces = list(pieces)
        sizes = (piece if isinstance(piece, int) else len(piece) for piece in self._pieces)
        self._starts = list(accumulate(sizes, initial=0))
        self.name, self.size = name, self._starts[-1]
        self.is_remote = any(isinstance(piece, Extent) and piece.source.is_remote for piece in self._pieces)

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


class _Signature(NamedTuple):
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int


def _signature(handle: int) -> _Signature:
    """`cp -p` and reproducible builds put the old mtime back, but nothing can set the ctime.

    On Windows it is the time of creation or of a change to any attribute, by the version of Python, and so is left out.
    """
    status = os.fstat(handle)
    ctime_ns = 0 if sys.platform == "win32" else status.st_ctime_ns
    return _Signature(status.st_ino, status.st_size, status.st_mtime_ns, ctime_ns)


def _signature_at(path: Path) -> _Signature:
    """Always of the open file, since Windows can say otherwise of its name."""
    with path.open("rb") as file:
        return _signature(file.fileno())


def open_source(given: Input, argument: str) -> Source:
    """`argument` is the caller's name for it. A string with a line break is the text itself, and not a path."""
    if isinstance(given, bytes | bytearray | memoryview):
        return MemorySource(bytes(given), "<bytes>")
    if is_address(given):
        from lowerlens.wire.remote.opening import open_address

        return open_address(given)
    if _is_of_fsspec(given):
        return _open_with_fsspec(given)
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
    return MemorySource(data, shown_name(str(getattr(given, "name", "<bytes>"))))


def _is_of_fsspec(given: Any) -> bool:
    """What `fsspec.open` gives, or a file that a file system has opened and that is still to be read from its start."""
    fsspec = sys.modules.get("fsspec")
    if fsspec is None or not isinstance(getattr(given, "fs", None), fsspec.AbstractFileSystem):
        return False
    if isinstance(given, fsspec.core.OpenFile):
        return True
    return isinstance(given, io.IOBase) and not given.closed and given.readable() and given.tell() == 0


def _open_with_fsspec(given: Any) -> Source:
    from lowerlens.wire.remote.opening import open_on

    return open_source(Path(given.path), "source") if "local" in given.fs.protocol else open_on(given.fs, given.path)


def _open_path(path: Path) -> Source:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise FileError("is a folder. Name one of the files in it.")
        if not stat.S_ISREG(status.st_mode):  # A pipe can be read only once.
            return MemorySource(path.read_bytes(), str(path))
        return FileSource(path)
    except FileNotFoundError:
        raise FileError("no such file. Check the path.") from None
    except OSError as error:
        raise FileError(f"cannot be read: {error.strerror}.") from error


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
