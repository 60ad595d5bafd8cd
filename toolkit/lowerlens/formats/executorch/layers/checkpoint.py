"""Name a program's weights from a checkpoint, by their values. Nothing is mapped, and nothing is unpickled."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from lowerlens.base.addresses import is_address
from lowerlens.base.arguments import as_path, is_local_path
from lowerlens.base.errors import FileError, FormatError, UsageError, about_file
from lowerlens.formats.executorch.dtypes import element_bytes, numpy_dtype
from lowerlens.formats.executorch.live.state import holds_state, state_tensors
from lowerlens.wire.safetensors import is_safetensors, read_safetensors
from lowerlens.wire.source import Extent, Source, open_source
from lowerlens.wire.text import decode_text, is_text, parse_json, typed

_DTYPES = {"float32", "float16", "bfloat16", "int8", "uint8", "int32", "int64"}
# Small enough to stay in a cache while it is widened and summed.
_PIECE_BYTES = 2**19
# Equal scalars and pairs are chance, not a shared origin.
_LEAST_ELEMENTS = 3
_CONVERT = (
    "which lowerlens does not open, since loading a pickle runs code. Convert it where you trust it: "
    "`safetensors.torch.save_model(model, 'model.safetensors')`, or `model.save_pretrained(folder)`."
)


class CheckpointTensor(NamedTuple):
    dtype: str
    extent: Extent

    @property
    def count_of_elements(self) -> int:
        return self.extent.size // (element_bytes(self.dtype) or 1)


class _ShardIndex(Struct):
    weight_map: dict[str, str]


def read_checkpoint(given: Iterable[Any]) -> dict[str, CheckpointTensor]:
    """Each is a module, a state dict, a safetensors file, the index of its shards, or their folder."""
    tensors: dict[str, CheckpointTensor] = {}
    for each in given:
        if holds_state(each):
            held = state_tensors(each)
            tensors |= {name: CheckpointTensor(dtype, extent) for name, dtype, extent in held if is_comparable(dtype)}
        else:
            tensors |= (pair for source in _shards(each) for pair in _tensors(source))
    return tensors


def _shards(given: Any) -> list[Source]:
    if is_local_path(given) and os.path.isdir(folder := as_path(given, "weights")):  # noqa: PTH112
        if paths := sorted(folder.glob("*.safetensors.index.json"))[:1] or sorted(folder.glob("*.safetensors")):
            return [source for path in paths for source in _shards(path)]
        if any(path.suffix in (".bin", ".pt", ".pth") for path in folder.iterdir()):
            raise UsageError(f"{given} holds only pickled checkpoints, {_CONVERT}")
        raise FileError(f"{given} holds no .safetensors file.")
    source = open_source(given, "weights")
    head = source.head(1024)
    if not (is_text(head) and decode_text(head).lstrip().startswith("{")):
        return [source]
    with about_file(source.name):
        index = typed(parse_json(decode_text(source.whole())), _ShardIndex, "an index of safetensors shards")
    # Shards lie beside their index, and a name in a file is not followed anywhere else.
    names = dict.fromkeys(Path(name).name for name in index.weight_map.values())
    if is_address(source.name):
        raise UsageError(
            f"{source.name} is an index of shards, and lowerlens never fetches an address that it finds in a file. "
            "Give weights= a list with the address of each shard."
        )
    return [open_source(Path(source.name).parent / name, "weights") for name in names]


def _tensors(source: Source) -> Iterator[tuple[str, CheckpointTensor]]:
    with about_file(source.name):
        if not is_safetensors(source):
            if re.match(rb"PK\x03\x04|\x80[\x02-\x05]", source.head(4)):
                raise UsageError(f"is a pickled checkpoint, {_CONVERT}")
            raise FormatError("is not a safetensors file, which is what weights= takes.")
        for name, (dtype, _, extent) in read_safetensors(source).items():
            if dtype is not None and is_comparable(dtype):
                yield name, CheckpointTensor(dtype, extent)


def is_comparable(dtype: str) -> bool:
    return dtype in _DTYPES


def fingerprint(values: CheckpointTensor) -> tuple[int, int, int]:
    """Equal for the same numbers in any order and any float type, since exporters transpose and widen weights."""
    dtype, extent = numpy_dtype(values.dtype), values.extent
    size, sums = values.count_of_elements * dtype.itemsize, np.zeros(2, np.uint64)
    for start in range(0, size, _PIECE_BYTES):
        piece = np.frombuffer(extent.part(start, min(_PIECE_BYTES, size - start)).read(), dtype)
        words = piece.astype(np.float32, copy=False).view(np.uint32).astype(np.uint64)
        sums += np.array([words.sum(), np.dot(words, words)], np.uint64)
    return values.count_of_elements, int(sums[0]), int(sums[1])


def find_names(
    checkpoint: Mapping[str, CheckpointTensor], weights: Mapping[Hashable, CheckpointTensor]
) -> dict[Hashable, list[str]]:
    """For each weight that the checkpoint holds, its names there. Only tensors of a shared length are read."""
    lengths = [{each.count_of_elements for each in side.values()} for side in (checkpoint, weights)]
    shared = {length for length in lengths[0] & lengths[1] if length >= _LEAST_ELEMENTS}
    names = defaultdict(list)
    for name, values in checkpoint.items():
        if values.count_of_elements in shared:
            names[fingerprint(values)].append(name)
    prints = {key: fingerprint(values) for key, values in weights.items() if values.count_of_elements in shared}
    return {key: names[each] for key, each in prints.items() if each in names}
