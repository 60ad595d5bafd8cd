"""A file on a server as a source: it is fetched by ranges, and small reads are kept."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from lowerlens.base.errors import FileError, about_file
from lowerlens.base.progress import BYTES, counting, working
from lowerlens.wire.source import CHUNK_BYTES, PAGE_BYTES, Source, Span, joined_spans

# It gives the bytes of each span, and raises `changed()` unless all are of the file that was opened.
Fetch = Callable[[Sequence[Span]], list[bytes]]

# What the loader looks at to tell a format.
HEAD_BYTES = 2**16
_MOST_KEPT_BYTES = 2**25
# A longer read is of weights or of a whole file, and is seldom repeated.
_LONGEST_KEPT_BYTES = 2**21
CONNECTIONS = 8
_WITNESS_BYTES = 1024


def changed() -> FileError:
    return FileError("has changed on the server since it was loaded. Load it again.")


def without_key(_spans: Sequence[Span]) -> NoReturn:
    """What a pickle holds in place of a way to fetch that needs a secret."""
    raise FileError(
        "cannot be fetched from this pickled copy, which leaves out the login or the signature. Load it again."
    )


class RangedSource(Source):
    """`is_versioned` says that `fetch` can tell a changed file of the same size."""

    is_remote = True

    def __init__(self, name: str, size: int, head: bytes, fetch: Fetch, is_versioned: bool) -> None:
        self.name, self.size, self._fetch = name, size, fetch
        self._pages, self._lock = OrderedDict[int, bytes](), threading.RLock()
        self._keep(0, head)
        # Bytes that must still be the same after each fetch: the first, and the latest that arrived.
        self._witnesses = [] if is_versioned else [(0, head[:PAGE_BYTES])]

    def prefetch(self, spans: Iterable[Span]) -> None:
        with about_file(self.name), self._lock:
            missing = joined_spans(self._page(at) for span in spans for at in self._absent(span))
            if sum(end - start for start, end in missing) <= _MOST_KEPT_BYTES // 2:
                for (start, _), data in zip(missing, self._fetched(missing), strict=True):
                    self._keep(start, data)

    def _read(self, offset: int, size: int) -> bytes:
        end = offset + size
        with self._lock:
            if size > _LONGEST_KEPT_BYTES and self._absent((offset, end)):
                starts = range(offset, end, CHUNK_BYTES)
                return b"".join(self._fetched([(start, min(start + CHUNK_BYTES, end)) for start in starts]))
            self.prefetch([(offset, end)])
            data = b"".join(self._pages[at] for at in self._starts((offset, end)))
        return data[offset % PAGE_BYTES :][:size]

    def _page(self, start: int) -> Span:
        return start, min(start + PAGE_BYTES, self.size)

    def _starts(self, span: Span) -> range:
        """A file that is cut off lacks some of what it refers to."""
        start, end = span[0], min(span[1], self.size)
        return range(start - start % PAGE_BYTES, end if start < end else 0, PAGE_BYTES)

    def _absent(self, span: Span) -> list[int]:
        """Its pages that are here become the last to be dropped."""
        absent = []
        for start in self._starts(span):
            if start in self._pages:
                self._pages.move_to_end(start)
            else:
                absent.append(start)
        return absent

    def _keep(self, start: int, data: bytes) -> None:
        for at in range(0, len(data), PAGE_BYTES):
            self._pages[start + at] = data[at : at + PAGE_BYTES]
            self._pages.move_to_end(start + at)
        while len(self._pages) > _MOST_KEPT_BYTES // PAGE_BYTES:
            self._pages.popitem(last=False)

    def _fetched(self, spans: Sequence[Span]) -> list[bytes]:
        if not spans:
            return []
        parts: list[bytes] = []
        with working("Fetching", self.name), counting(sum(end - start for start, end in spans), BYTES) as count:
            for at in range(0, len(spans), CONNECTIONS):
                parts += (arrived := self._fetch(spans[at : at + CONNECTIONS]))
                count.done += sum(map(len, arrived))
            if self._witnesses:
                again = self._fetch([(start, start + len(data)) for start, data in self._witnesses])
                if again != [data for _, data in self._witnesses]:
                    raise changed()
                self._witnesses[1:] = [(spans[-1][0], parts[-1][:_WITNESS_BYTES])]
        return parts

    def __getstate__(self) -> dict[str, Any]:
        is_private = getattr(self._fetch, "is_private", False)
        return vars(self) | {"_lock": None, "_fetch": without_key if is_private else self._fetch}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())
