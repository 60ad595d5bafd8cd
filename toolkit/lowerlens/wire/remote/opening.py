"""From an address, or a file that was opened with fsspec, to a source."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from fsspec.implementations.http import HTTPFileSystem

from lowerlens.base.addresses import is_on_hub, shown_name
from lowerlens.base.errors import FileError, UsageError, about_file
from lowerlens.wire.remote.http import Link
from lowerlens.wire.remote.hub import open_on_hub
from lowerlens.wire.remote.ranged import HEAD_BYTES, RangedSource, changed
from lowerlens.wire.source import Source, Span

T = TypeVar("T")

# What fsspec's file systems call the facts that change with a file's content.
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "updated")


def open_address(address: str) -> Source:
    address = address.strip()
    scheme, name = address.partition(":")[0].lower(), shown_name(address)
    with about_file(name):
        if is_on_hub(address):
            return open_on_hub(address)
        if scheme not in ("http", "https"):
            raise UsageError(
                "is neither a path nor an address that starts with https://, http:// or hf://. In Python, "
                "`load(fsspec.open(address))` reads from any other store."
            )
        return Link(address).open(name)


def open_on(filesystem: Any, path: str) -> Source:
    """Through the file system and not the open file, which may be closed before its weights are needed."""
    address = filesystem.unstrip_protocol(path)
    with about_file(name := shown_name(address)):
        if isinstance(filesystem, HTTPFileSystem):
            return Link(path, filesystem).open(name)
        if is_on_hub(address):
            return open_on_hub(address, filesystem)
        stored = _StoredFile(filesystem, path)
        [head] = stored([(0, min(stored.size, HEAD_BYTES))]) if stored.size else [b""]
        return RangedSource(name, stored.size, head, stored, stored.is_versioned)


class _StoredFile:
    """A file on any other of fsspec's file systems."""

    # A file system is pickled with its keys.
    is_private = True

    def __init__(self, filesystem: Any, path: str) -> None:
        self._filesystem, self._path = filesystem, path
        self.size, self._marks = self._version()
        self.is_versioned = any(self._marks)

    def __call__(self, spans: Sequence[Span]) -> list[bytes]:
        def read() -> list[bytes]:
            return [self._filesystem.cat_file(self._path, start=start, end=end) for start, end in spans]

        parts = _attempt(read)
        is_whole = list(map(len, parts)) == [end - start for start, end in spans]
        if not is_whole or self._version() != (self.size, self._marks):
            raise changed()
        return parts

    def _version(self) -> tuple[int, list[Hashable]]:
        self._filesystem.invalidate_cache(self._path)
        facts = _attempt(lambda: self._filesystem.info(self._path))
        if facts.get("type") != "file" or facts.get("size") is None:
            raise FileError("is not a file whose size is known. Name one file, or read it and give its bytes.")
        return facts["size"], [facts.get(key) for key in _VERSION_KEYS]


def _attempt(call: Callable[[], T]) -> T:
    """A store's exception can hold a key, so only its kind is told."""
    try:
        return call()
    except Exception as error:  # noqa: BLE001 - Each store has its own.
        kind = type(error).__name__
    raise FileError(f"cannot be read: its file system raised {kind}. Check the address and your access to it.")
