"""Arm Ethos-U blobs: a chain of blocks with the NPU's commands, its weights, its scratch size and its arguments.

Follows ExecuTorch 1.5, and the earlier forms of the argument and scratch blocks. The weights are one compressed block
with no directory, so they belong to no command.

Vela writes the command stream: words for the driver, and then the NPU's own commands. Codes follow Vela 5 and, for the
U85, Linux's ethosu driver. Of the registers, only sizes, kernels and regions are read.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lowerlens.base.errors import FormatError
from lowerlens.base.units import counted
from lowerlens.formats.executorch.delegates.backend import (
    UNKNOWN_OP,
    Backend,
    Blob,
    DelegateGraph,
    DelegateNode,
    DelegateScratch,
    Part,
    Weight,
)
from lowerlens.formats.executorch.delegates.fields import Tensors, head, text, unpacked, within
from lowerlens.formats.executorch.work import PLAIN, Work, fixed
from lowerlens.wire.source import Extent

_CONFIGURATION, _COMMANDS, _PADDING = 1, 2, 5
_PRODUCTS = {0: "Ethos-U55", 1: "Ethos-U65", 2: "Ethos-U85"}
_DMA_START = 0x10
_OPERATIONS = {2: "CONV", 3: "DEPTHWISE", 5: "POOL", 6: "ELEMENTWISE", 7: "RESIZE", _DMA_START: "DMA_START"}
# Stop, interrupt, two waits and a mask for the counters, which do no work.
_CONTROLS = {0, 1, 0x11, 0x12, 0x13}
_FIRST_REGISTER, _HAS_PAYLOAD = 0x100, 0x4000
# Height, width and depth, each less one.
_OUTPUT_SIZES = (0x112, 0x111, 0x113)
_OUTPUT_PRECISION, _OUTPUT_REGION, _DMA_TARGET_REGION = 0x114, 0x11F, 0x131
_INPUT_DEPTH, _INPUT_UPSCALE, _KERNEL_STRIDE = 0x104, 0x107, 0x122
# For the height and the width: the register of a kernel's dilated size less one, and its dilation's bit of the stride.
_KERNEL_SIZES = {0x121: 4, 0x120: 3}
_REDUCE_SUM = 2
_FAST_SCRATCH_REGION = 2
# The U85 can hand a result straight to the next operation, and its region is then the number of that link.
_CHAINED = 2


class Command(NamedTuple):
    op: str
    output_dims: tuple[int, ...] | None
    work: Work | None = None


class Stream(NamedTuple):
    commands: list[Command]
    facts: dict[str, str]
    # None if the commands could not be looked at.
    uses_fast_scratch: bool | None


def read_stream(extent: Extent) -> Stream:
    data = extent.read()
    if data[:4] not in (b"COP1", b"COP2") or len(data) % 4:
        raise FormatError(f"the commands at byte {extent.offset:,} are not a driver's payload")
    words: list[int] = np.frombuffer(data, "<u4").tolist()
    facts: dict[str, str] = {}
    at = 1
    while at < len(words):
        word, tag = words[at], words[at] & 0xFF
        if tag == _COMMANDS:
            length = (word >> 16) + ((word >> 8 & 0xFF) << 16)
            if at + 1 + length > len(words):
                break
            return _stream(words[at + 1 : at + 1 + length], facts)
        if tag == _CONFIGURATION and at + 2 < len(words):
            product, macs = words[at + 1] >> 28, 2 ** (words[at + 1] & 0xF)
            facts = {"chip": _PRODUCTS.get(product, f"product {product}"), "macs_per_cycle": str(macs)}
            at += 3
        elif tag == _PADDING:
            at += 1
        elif data.startswith(b"COP2"):  # Its additions are not published.
            return Stream([], facts, None)
        else:
            break
    raise FormatError(f"the driver's payload at byte {extent.offset:,} has no whole command stream")


def _target_region(code: int, registers: dict[int, int], chip: str | None) -> int | None:
    if code == _DMA_START:
        return registers[_DMA_TARGET_REGION] & 7
    is_chained = chip == "Ethos-U85" and registers[_OUTPUT_PRECISION] >> 14 == _CHAINED
    return None if is_chained else registers[_OUTPUT_REGION] & 7


def _work(op: str, mode: int, registers: dict[int, int], chip: str | None) -> Work | None:
    if op == "POOL":
        # Only the U85 multiplies two activations. The others do so by elementwise multiplies and sums like this one.
        return None if mode & 7 == _REDUCE_SUM and chip != "Ethos-U85" else PLAIN
    if op not in ("CONV", "DEPTHWISE"):
        return PLAIN
    if registers[_INPUT_UPSCALE]:  # It is a transposed convolution that also multiplies inserted zeros, or a resize.
        return None
    taps = math.prod(
        (registers[size] >> (registers[_KERNEL_STRIDE] >> bit & 1)) + 1 for size, bit in _KERNEL_SIZES.items()
    )
    depth = registers[_INPUT_DEPTH] + 1 if op == "CONV" else 1
    return fixed(2 * math.prod(registers[size] + 1 for size in _OUTPUT_SIZES) * taps * depth)


def _stream(words: list[int], facts: dict[str, str]) -> Stream:
    # A register keeps its value from one operation to the next.
    registers = defaultdict[int, int](int)
    commands, uses_fast_scratch = [], False
    remaining = iter(words)
    for word in remaining:
        code = word & 0xFFFF
        if code & _HAS_PAYLOAD:
            next(remaining, None)
        elif code >= _FIRST_REGISTER:
            registers[code] = word >> 16
        elif code in _OPERATIONS:
            dims = None if code == _DMA_START else tuple(registers[each] + 1 for each in _OUTPUT_SIZES)
            work = _work(_OPERATIONS[code], word >> 16, registers, facts.get("chip"))
            commands.append(Command(f"NPU_OP_{_OPERATIONS[code]}", dims, work))
            uses_fast_scratch |= _target_region(code, registers, facts.get("chip")) == _FAST_SCRATCH_REGION
        elif code not in _CONTROLS:
            commands.append(Command(UNKNOWN_OP, None))
    return Stream(commands, facts, uses_fast_scratch)


_BLOCK_HEAD, _NUMBER = struct.Struct("<16sIB11x"), struct.Struct("<I")
_ALIGNMENT, _KEY_BYTES = 16, 64
_FIRST, _LAST = b"vela_bin_stream\0", "vela_end_stream"
# Dimensions, element size, offset and region. Up to release 0.7 there were four dimensions, padded with zeros.
_ARGUMENT, _EARLY_ARGUMENT = struct.Struct("<9i"), struct.Struct("<7i")


class _NpuArgument(NamedTuple):
    dims: tuple[int, ...]
    element_bytes: int
    offset: int

    def __str__(self) -> str:
        return f"{list(self.dims)} of {counted(self.element_bytes, 'byte')} each, at offset {self.offset}"


def _blocks(blob: Blob) -> dict[str, Part]:
    if head(blob.extent, len(_FIRST)) != _FIRST:
        raise FormatError(f"the payload at byte {blob.extent.offset:,} does not start with vela_bin_stream")
    blocks: dict[str, Part] = {}
    at = _BLOCK_HEAD.size
    while True:
        padded_name, size, is_external = unpacked(_BLOCK_HEAD, blob.extent, "a block's head", at)
        name = text(padded_name.partition(b"\0")[0])
        if name == _LAST:
            return blocks
        if not name or name in blocks:
            raise FormatError(f"the block at byte {blob.extent.offset + at:,} has no unique name")
        data = within(blob.extent, at + _BLOCK_HEAD.size, size, f"the block {name}")
        key = text(head(data, _KEY_BYTES)) if is_external else None
        blocks[name] = Part(name, data if key is None else blob.named_data.get(key), key)
        at += _BLOCK_HEAD.size + size + -size % _ALIGNMENT


def _arguments(block: Extent | None) -> list[_NpuArgument] | None:
    if block is None:
        return None
    (count,) = unpacked(_NUMBER, block, "the count of arguments")
    rows = block.part(_NUMBER.size, block.size - _NUMBER.size)
    if rows.size == count * _ARGUMENT.size:
        return [_NpuArgument(row[:6], *row[6:8]) for row in _ARGUMENT.iter_unpack(rows.read())]
    if rows.size == count * _EARLY_ARGUMENT.size:
        return [
            _NpuArgument(tuple(filter(None, row[:4])), *row[4:6]) for row in _EARLY_ARGUMENT.iter_unpack(rows.read())
        ]
    raise FormatError(f"the block at byte {block.offset:,} has {rows.size:,} bytes for {counted(count, 'argument')}")


def _scratch_bytes(data: dict[str, Extent]) -> int | None:
    if "scratch_size" in data:
        return int(unpacked(_NUMBER, data["scratch_size"], "the scratch size")[0])
    # Up to release 0.6 the scratch itself was stored.
    return data["scratch_data"].size if "scratch_data" in data else None


def _weights(block: Part) -> list[Weight]:
    size = None if block.extent is None else block.extent.size
    extent = block.extent if block.key is None else None
    return [] if size == 0 else [Weight("compressed weights", 0, block.key, extent, size, None, None)]


def _graph(blob: Blob) -> DelegateGraph:
    blocks = _blocks(blob)
    if absent := {"cmd_data", "weight_data"} - blocks.keys():
        raise FormatError(f"the payload at byte {blob.extent.offset:,} has no block {min(absent)}")
    data = {name: block.extent for name, block in blocks.items() if block.extent is not None}
    stream = read_stream(data["cmd_data"]) if "cmd_data" in data else Stream([], {}, None)
    tensors, facts = Tensors(), dict(stream.facts)

    def declare(dims: tuple[int, ...]) -> int:
        key = len(tensors.shapes)
        tensors.add(key, "", dims)
        return key

    ends = {}
    for side in ("input", "output"):
        if (arguments := _arguments(data.get(f"{side}s"))) is not None:
            ends[side] = tuple(declare(argument.dims) for argument in arguments)
            facts.update((f"{side} {number}", str(argument)) for number, argument in enumerate(arguments))
    nodes = [
        DelegateNode(
            op, (), (declare(dims),) if dims else (), (), knows_inputs=False, knows_outputs=op != UNKNOWN_OP, work=work
        )
        for op, dims, work in stream.commands
    ]
    if stream.uses_fast_scratch:
        facts["fast_scratch"] = "used, in dedicated SRAM; its size is not stored"
    size = _scratch_bytes(data)
    return DelegateGraph(
        ends.get("input"),
        ends.get("output"),
        nodes,
        tensors.shapes,
        tensors.open_dims,
        _weights(blocks["weight_data"]),
        knows_weights=True,
        scratch=None if size is None else DelegateScratch(size, "heap", is_exact=stream.uses_fast_scratch is False),
        parts=list(blocks.values()),
        facts=facts,
    )


def _read(blobs: Sequence[Blob]) -> list[DelegateGraph]:
    return [_graph(blob) for blob in blobs]


def _read_early(blobs: Sequence[Blob]) -> list[DelegateGraph]:
    """The same id also stood for plain TOSA."""
    return [_graph(blob) if head(blob.extent, len(_FIRST)) == _FIRST else DelegateGraph() for blob in blobs]


# The runtime runs blocks where they lie, and copies arguments to and from the scratch.
ETHOS_U = Backend(
    "EthosUBackend",
    "Ethos-U",
    _read,
    alignment=_ALIGNMENT,
    movable_arguments=True,
    counts_cycles=True,
    op_prefix="NPU_OP_",
    loads_to="mapped",
)
# Its id up to release 0.5.
EARLY_ETHOS_U = replace(ETHOS_U, id="ArmBackend", read=_read_early)
