"""The outputs that a recording keeps beside a build's traces: an .npz with an array for each `METHOD:BATCH:OUTPUT`.

`METHOD:inputs` is a digest of the inputs, by which a reader knows whether two builds were given the same.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowerlens.base.errors import FormatError
from lowerlens.wire.npz import Npz
from lowerlens.wire.source import open_source

SUFFIX, _INPUTS = ".outputs.npz", ":inputs"
_TRACE_NAME = re.compile(r"(.+)\.[0-9]+\.etdp(?:\.\w+)?", re.DOTALL)


class KeptOutputs(NamedTuple):
    inputs_digest: bytes
    # The outputs of each batch.
    batches: Sequence[Sequence[NDArray[Any]]]


def write_outputs(path: Path, by_method: Mapping[str, KeptOutputs]) -> None:
    members: dict[str, Any] = {}
    for method, kept in by_method.items():
        members[method + _INPUTS] = np.frombuffer(kept.inputs_digest, np.uint8)
        for batch, arrays in enumerate(kept.batches):
            members |= {f"{method}:{batch}:{output}": _storable(array) for output, array in enumerate(arrays)}
    np.savez(path, **members)


def _storable(array: NDArray[Any]) -> NDArray[Any]:
    """An .npy file cannot name bfloat16 or a float8, and float32 holds all their values."""
    return array if array.dtype.isbuiltin == 1 else array.astype(np.float32)


def outputs_beside(trace: str) -> Path | None:
    """The file of the recording that wrote this trace, if it is there."""
    found = _TRACE_NAME.fullmatch(trace)
    return path if found and (path := Path(found[1] + SUFFIX)).is_file() else None


def read_outputs(path: Path) -> dict[str, KeptOutputs]:
    archive, by_method = Npz(open_source(path, "outputs")), {}
    names = set(archive.names)

    def arrays_under(prefix: str) -> list[NDArray[Any]]:
        return list(map(archive.array, takewhile(names.__contains__, (f"{prefix}:{at}" for at in count()))))

    for method in (name.removesuffix(_INPUTS) for name in archive.names if name.endswith(_INPUTS)):
        batches = list(takewhile(len, (arrays_under(f"{method}:{batch}") for batch in count()))) or [[]]
        if any(array.dtype.kind not in "biufc" for arrays in batches for array in arrays):
            raise FormatError(f"{path} holds something other than numbers, so no recording wrote it.")
        by_method[method] = KeptOutputs(archive.array(method + _INPUTS).tobytes(), batches)
    return by_method
