"""Riegeli records, in a chunk that is put together here."""

import struct

import pyarrow as pa
import pytest

import lowerlens as ll
from lowerlens.wire.riegeli import read_records


def snappy_stream(record, claimed):
    """A block's header, and a chunk with one record that claims a size of under 128 bytes."""
    sizes = b"\x01" + pa.compress(bytes([claimed]), "snappy", asbytes=True)
    chunk = b"s" + bytes([len(sizes)]) + sizes + bytes([claimed]) + pa.compress(record, "snappy", asbytes=True)
    return memoryview(bytes(24) + struct.pack("<8xQ8xc7sQ", len(chunk), b"r", b"\x01", claimed) + chunk)


def test_a_record_that_is_shorter_than_it_claims_is_refused():
    assert [bytes(record) for record in read_records(snappy_stream(b"abc" * 10, 30))] == [b"abc" * 10]
    with pytest.raises(ll.FormatError, match="claims 50 bytes but holds 30"):
        read_records(snappy_stream(b"abc" * 10, 50))
