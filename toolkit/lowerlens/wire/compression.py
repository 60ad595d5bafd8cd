"""gzip, zlib, zstd, snappy and the members of zip archives, with a cap on what comes out."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader, BytesIO
from pathlib import Path

import pyarrow as pa

from lowerlens.base.errors import FormatError, parser_failures
from lowerlens.wire.limits import check_limit
from lowerlens.wire.source import Source, SourceFile

_STEP_BYTES = 2**20
# zlib copies the input that it has not used at each step and after each member, so it gets little at a time.
_FED_BYTES = 2**14
# Output up to this size is kept as it comes. Anything larger is measured first and decoded again, so
# that refusing a bomb costs no memory.
_KEPT_BYTES = 2**27
# zipfile raises RuntimeError for an encrypted member, and ValueError for a name or an offset that cannot be.
ZIP_FAILURES = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OSError, ValueError)
_PROBLEM = "is a zip archive that is cut off or damaged"


def compression_of(head: bytes) -> str | None:
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        return "zstd"
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    # Of the valid zlib headers, `x^` and `x ` are also how a text about a variable x can begin.
    if head[:2] in (b"\x78\x01", b"\x78\x9c", b"\x78\xda") or (head[:2] == b"x^" and not head.isascii()):
        return "zlib"
    return None


def decompress(data: bytes, codec: str) -> bytes:
    problem = f"is {codec} data that is cut off or damaged"
    with parser_failures(problem, OSError, EOFError, zlib.error, pa.ArrowException, advice="Copy or export it again."):
        kept, total = BytesIO(), 0
        for chunk in _chunks(data, codec):
            total += len(chunk)
            check_limit("decompressed_bytes", total - len(data), "the number of bytes that decompression adds")
            if total <= _KEPT_BYTES:
                kept.write(chunk)
        return kept.getvalue() if total <= _KEPT_BYTES else b"".join(_chunks(data, codec))


def decompress_start(data: bytes, codec: str, size: int) -> bytes:
    """About `size` bytes from the start of a stream, or as many as come before it is cut off or damaged."""
    start = BytesIO()
    with suppress(OSError, EOFError, zlib.error, pa.ArrowException):
        for chunk in _chunks(data, codec, step_bytes=2**12):
            start.write(chunk)
            if start.tell() >= size:
                break
    return start.getvalue()


def _chunks(data: bytes, codec: str, step_bytes: int = _STEP_BYTES) -> Iterator[bytes]:
    if codec == "zlib":
        yield from _zlib_chunks(memoryview(data), step_bytes)
        return
    stream = pa.CompressedInputStream(pa.BufferReader(data), codec)
    while chunk := stream.read(step_bytes):
        yield chunk


def _zlib_chunks(data: memoryview, step_bytes: int) -> Iterator[bytes]:
    """Of every member, as for the other codecs. Arrow has no codec for zlib."""
    at = 0
    while True:
        inflater = zlib.decompressobj()
        while not inflater.eof:
            fed = data[at : at + _FED_BYTES]
            chunk = inflater.decompress(fed, step_bytes)
            if not (chunk or fed or inflater.eof):
                raise EOFError("the stream has no end")
            at += len(fed) - len(inflater.unused_data if inflater.eof else inflater.unconsumed_tail)
            yield chunk
        if bytes(data[at : at + 1]) != b"x":
            return


def decompress_block(data: memoryview, codec: str, size: int) -> memoryview:
    """Decode a block whose size is stored outside it."""
    check_limit("decompressed_bytes", size - len(data), "the number of bytes that decompression adds")
    with parser_failures(f"holds a damaged {codec} block", OSError, pa.ArrowException):
        # Arrow's own memory can come in huge pages, which fill with far fewer faults than those of a `bytes`.
        return memoryview(pa.Codec(codec).decompress(data, size)).cast("B")


def unpacked(path: Path) -> Path:
    """Without the suffix of a compression."""
    return path.with_suffix("") if path.suffix.lower() in (".gz", ".zst", ".zstd", ".xz", ".bz2") else path


def open_zip(source: Source) -> zipfile.ZipFile:
    with parser_failures(_PROBLEM, *ZIP_FAILURES):
        return zipfile.ZipFile(BufferedReader(SourceFile(source)))


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    check_limit("decompressed_bytes", archive.getinfo(name).file_size, f"the size of {name} in bytes")
    with parser_failures(_PROBLEM, *ZIP_FAILURES):
        return archive.read(name)


def zip_members(source: Source) -> list[str] | None:
    """None if the archive is too damaged to list."""
    try:
        members = open_zip(source).infolist()
    except FormatError:
        return None
    # Where the end is cut off, zipfile settles for the directory of an archive that is stored inside.
    is_inner = min((member.header_offset for member in members), default=0) > 0
    return None if is_inner else [member.filename for member in members]
