"""Riegeli record files, and the split protos that XLA keeps in them. Hashes are not checked."""

import struct
from collections.abc import Iterator

import numpy as np

from lowerlens.base.errors import FormatError
from lowerlens.wire.compression import decompress_block
from lowerlens.wire.limits import check_limit
from lowerlens.wire.protos import first_field, read_varint, wire_fields

MAGIC = bytes.fromhex("83af70d10d884a3f")
_BLOCK_BYTES, _BLOCK_HEADER_BYTES = 65536, 24
# Two hashes, the data's size, the chunk type, the record count in 7 bytes, and the decoded size.
_CHUNK_HEADER = struct.Struct("<8xQ8xc7sQ")
_CODECS = {ord("s"): "snappy", ord("z"): "zstd", ord("b"): "brotli"}


def _damaged(what: str) -> FormatError:
    return FormatError(f"is cut off or damaged: {what}. Copy or export it again.")


def read_records(stream: memoryview) -> list[memoryview]:
    # NumPy asks for huge pages, and so copies megabytes several times as fast as `bytes.join`.
    blocks = np.split(np.frombuffer(stream, np.uint8), range(_BLOCK_BYTES, len(stream), _BLOCK_BYTES))
    data = np.concatenate([block[_BLOCK_HEADER_BYTES:] for block in blocks]).data
    records: list[memoryview] = []
    at = decoded = 0
    while at < len(data):
        if at + _CHUNK_HEADER.size > len(data):
            raise _damaged(f"the riegeli chunk at byte {at:,} has no whole header")
        size, kind, count, decoded_size = _CHUNK_HEADER.unpack_from(data, at)
        at += _CHUNK_HEADER.size
        if at + size > len(data):
            raise _damaged(f"a riegeli chunk lacks its last {at + size - len(data):,} bytes")
        decoded += decoded_size
        check_limit("decompressed_bytes", decoded, "the decompressed size in bytes")
        if kind == b"r":
            records += _chunk_records(data[at : at + size], int.from_bytes(count, "little"), decoded_size)
        elif kind not in b"smp":  # Signature, metadata and padding.
            raise FormatError(f"holds a riegeli chunk of type {kind!r}, which XLA is not known to write.")
        at += size
    return records


def _chunk_records(chunk: memoryview, count: int, decoded_size: int) -> Iterator[memoryview]:
    length, start = read_varint(chunk, 1)
    sizes = _part(chunk[start : start + length], chunk[0], 10 * min(count, decoded_size + 1))
    values = _part(chunk[start + length :], chunk[0], decoded_size)
    at = offset = 0
    for _ in range(count):
        size, at = read_varint(sizes, at)
        yield values[offset : offset + size]
        offset += size
    if offset != len(values):
        raise _damaged(f"a riegeli chunk has {len(values):,} bytes for records of {offset:,}")


def _part(data: memoryview, compression: int, most: int) -> memoryview:
    if not compression:
        return data
    size, start = read_varint(data, 0)
    if compression not in _CODECS or size > most:
        raise _damaged(f"a riegeli chunk claims {size:,} bytes under compression {compression}")
    # Snappy states the size again. Arrow would not notice a smaller one, and would leave the rest unwritten.
    if _CODECS[compression] == "snappy" and (stated := read_varint(data, start)[0]) != size:
        raise _damaged(f"a riegeli chunk claims {size:,} bytes but holds {stated:,}")
    return decompress_block(data[start:], _CODECS[compression], size)


def read_split_proto(stream: memoryview) -> tuple[str, list[memoryview], dict[int, memoryview]]:
    """The message's type, the parts to merge into it, and the large fields that are kept apart, by number."""
    manifest, *records = read_records(stream) or [memoryview(b"")]
    entries = [content for number, _, content in wire_fields(manifest) if number == 2]
    if not entries or len(entries) != len(records):
        raise _damaged(f"its manifest lists {len(entries)} records, but {len(records)} follow")
    parts, apart = [], {}
    for entry, record in zip(entries, records, strict=True):
        step = first_field(entry, 3, 1)
        if step is None:
            parts.append(record)
        else:
            apart[read_varint(step, 1)[0]] = record
    return bytes(first_field(manifest, 1) or b"").decode("utf-8", "replace"), parts, apart
