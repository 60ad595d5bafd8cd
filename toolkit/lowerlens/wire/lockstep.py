"""Many small protobuf messages read side by side, a field of each at a time, with no Python object for any of them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lowerlens.wire.buffer import Ints
from lowerlens.wire.protos import DELIMITED, VARINT

# Room for a tag and a number that begin at the last byte.
_PADDING = bytes(32)
_U = np.uint64
_HIGH_BITS = _U(0x8080808080808080)
# Each step closes the gaps between the 7-bit groups of neighbouring bytes, then pairs, then quadruples.
_PACKING = [(_U(0x7F007F007F007F00), _U(1)), (_U(0x3FFF00003FFF0000), _U(2)), (_U(0x0FFFFFFF00000000), _U(4))]
_FIXED_BYTES = np.array([0, 8, 0, -1, -1, 4, -1, -1])


class Fields(NamedTuple):
    """The next field of each message that has one."""

    message: Ints
    tag: Ints
    # A number, or the length of what is delimited. A fixed-size field is passed over, and has no value.
    value: Ints
    # The position after the field.
    end: Ints


def keep_freed_memory() -> None:
    """Call this before many rounds of work that each make and free a few megabytes of arrays.

    glibc hands such memory back to the system after each round, and the next round faults it in again, which takes a
    quarter of the time. It stops once a larger block has been freed: see M_MMAP_THRESHOLD in mallopt(3).
    """
    np.empty(2**24, np.uint8)


class Messages:
    def __init__(self, pieces: list[bytes]) -> None:
        lengths = np.fromiter(map(len, pieces), np.int64, len(pieces))
        self.ends = np.cumsum(lengths)
        self.starts = self.ends - lengths
        self._data = b"".join([*pieces, _PADDING])
        self.octets = np.frombuffer(self._data, np.uint8)
        self._words: NDArray[np.uint64] = np.ndarray((len(self._data) - 7,), "<u8", self._data, strides=(1,))

    def _varints(self, at: Ints) -> tuple[Ints, Ints]:
        """The numbers, and the positions after them."""
        first = self.octets.take(at)
        if (count := np.count_nonzero(is_long := first > 127)) > len(at) // 2:
            return self._long_varints(at)
        value, after = first.astype(np.int64), at + 1
        if count:
            long = np.flatnonzero(is_long)
            value[long], after[long] = self._long_varints(at[long])
        return value, after

    def _long_varints(self, at: Ints) -> tuple[Ints, Ints]:
        word = self._words[at]
        stops = ~word & _HIGH_BITS
        # Every bit up to the first byte that ends the number.
        used = stops ^ (stops - _U(1))
        after = at + (np.bitwise_count(used) >> 3)
        word &= used
        word &= ~_HIGH_BITS
        for upper, gap in _PACKING:
            moved = word & upper
            word ^= moved
            moved >>= gap
            word |= moved
        if len(longer := np.flatnonzero(stops == 0)):
            ninth, tenth = (self.octets[at[longer] + more].astype(np.uint64) for more in (8, 9))
            word[longer] |= (ninth & _U(127)) << _U(56) | (tenth & ninth >> _U(7)) << _U(63)
            after[longer] += 1 + (ninth > 127)
        return word.view(np.int64), after

    def leading(self, tag: int, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
        """The number with which each message begins, or 0 if it has another tag, and where the rest of it starts.

        Writers put fields in the order of their numbers. This takes those at a fraction of the cost of `fields`.
        """
        value, after = self._varints(starts + 1)
        if len(lacking := np.flatnonzero((self.octets.take(starts) != tag) | (after > ends))):
            value[lacking], after[lacking] = 0, starts[lacking]
        return value, after

    def fields(self, starts: Ints, ends: Ints, is_damaged: NDArray[np.bool_]) -> Iterator[Fields]:
        """Of the messages between these positions. One whose next field does not fit is marked, and left there."""
        message, at = np.arange(len(starts)), starts
        while len(left := np.flatnonzero(at < ends)):
            if len(left) < len(message):
                message, at, ends = message.take(left), at.take(left), ends.take(left)
            tag, at = self._varints(at)
            kind = tag.astype(np.uint8) & 7
            value, after = self._varints(at)
            skip = value * (is_delimited := kind == DELIMITED)
            if len(other := np.flatnonzero(~is_delimited & (kind != VARINT))):
                after[other], skip[other] = at[other], _FIXED_BYTES[kind[other]]
            at = after + skip
            if not (fits := (skip >= 0) & (skip <= ends - after) & (tag >= 8)).all():
                is_damaged[message[~fits]] = True
                message, tag, value, at, ends = (each[fits] for each in (message, tag, value, at, ends))
            yield Fields(message, tag, value, at)

    def strings(self, ends: Ints, lengths: Ints) -> tuple[Ints, list[bytes]]:
        """For pieces that do not overlap, a code each, and the distinct pieces."""
        order = np.argsort(ends)
        bounds = np.column_stack([(ends - lengths)[order], ends[order]]).ravel()
        buffers = [None, pa.py_buffer(bounds), pa.py_buffer(self._data)]
        with_gaps = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)
        encoded = with_gaps.take(np.arange(0, len(bounds), 2)).dictionary_encode()
        codes = np.empty(len(order), np.int64)
        codes[order] = encoded.indices.to_numpy()
        return codes, encoded.dictionary.to_pylist()
