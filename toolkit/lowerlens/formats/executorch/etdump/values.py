"""Logged values. A tensor's bytes are in a separate debug buffer, which has no header."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lowerlens.base.errors import FormatError, UsageError
from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import frame_of_rows, make_frame, masked
from lowerlens.base.units import counted
from lowerlens.formats.executorch.dtypes import numpy_dtype, tensor_bytes
from lowerlens.formats.executorch.etdump.reader import Debug, LoggedTensor
from lowerlens.wire.source import Extent, Source

# `min`, `max` and `mean` alone would be hidden by the DataFrame methods of those names.
_DESCRIBED = {
    "dtype": "str",
    "dims": "object",
    "size_bytes": "Int64",
    "min_value": "Float64",
    "max_value": "Float64",
    "mean_value": "Float64",
    "nan_count": "Int64",
    "inf_count": "Int64",
}
VALUES = {
    "run": "int64",
    "method": "str",
    "chain": "Int64",
    "instruction": "Int64",
    "op": "str",
    "name": "str",
    "from_backend": "bool",
    "is_output": "bool",
    "kind": "str",
} | _DESCRIBED
HOW_TO_LOG = (
    "Record them with lowerlens.record(values=True). In ExecuTorch's Python runtime, pass debug_buffer_size= when you "
    "load the program, and a second path to write_etdump_result_to_file. In C++, give ETDumpGen a debug buffer and "
    "the level kIntermediateOutputs."
)


def tensors_of(payload: Any) -> list[LoggedTensor]:
    return [payload] if isinstance(payload, LoggedTensor) else payload if isinstance(payload, list) else []


def stored_bytes(tensor: LoggedTensor) -> int | None:
    """None if the tensor's own description is not sound."""
    size = tensor_bytes(tensor.dtype, tensor.dims)
    if size is None or len(tensor.dims) > 32 or len(tensor.strides) != len(tensor.dims):
        return None
    if not size:
        return 0 if max(tensor.dims) < 2**31 else None
    reach = sum((dim - 1) * stride for dim, stride in zip(tensor.dims, tensor.strides, strict=True))
    in_range = all(0 <= stride < 2**48 for stride in tensor.strides) and reach < math.prod(tensor.dims)
    return size if in_range and tensor.offset >= 0 else None


def _available(tensor: LoggedTensor, buffer: Source | None) -> bool:
    size = stored_bytes(tensor)
    return size == 0 or (size is not None and buffer is not None and tensor.offset + size <= buffer.size)


def extent_of(tensor: LoggedTensor, buffer: Source | None) -> Extent | None:
    if buffer is None or not _available(tensor, buffer):
        return None
    return Extent(buffer, max(tensor.offset, 0), stored_bytes(tensor) or 0)


def read_tensor(tensor: LoggedTensor, buffer: Source | None) -> NDArray[Any]:
    size = stored_bytes(tensor)
    if size is None:
        raise FormatError(
            f"is damaged: it logs {tensor.dtype}{list(tensor.dims)} with strides "
            f"{list(tensor.strides)} at offset {tensor.offset}."
        )
    dtype = numpy_dtype(tensor.dtype)
    if not size:
        return np.zeros(tensor.dims, dtype)
    if buffer is None:
        raise UsageError("keeps the bytes of its tensors in a debug buffer. Load it with debug_buffer=.")
    strides = [stride * dtype.itemsize for stride in tensor.strides]
    stored: NDArray[Any] = np.ndarray(tensor.dims, dtype, buffer.read(tensor.offset, size), strides=strides)
    return stored.copy()


def read_value(payload: Any, buffer: Source | None) -> Any:
    if isinstance(payload, list):
        return [read_tensor(tensor, buffer) for tensor in payload]
    return read_tensor(payload, buffer) if isinstance(payload, LoggedTensor) else payload


def describe(payload: Any, buffer: Source | None) -> dict[str, Any]:
    """Min, max and mean are over the finite elements; what cannot be read stays missing."""
    if payload is None:
        return {}
    tensors, row = tensors_of(payload), {}
    if isinstance(payload, LoggedTensor | list):
        sizes = [tensor_bytes(tensor.dtype, tensor.dims) for tensor in tensors]
        row = {
            "dtype": ", ".join(dict.fromkeys(tensor.dtype for tensor in tensors)) or None,
            "dims": payload.dims if isinstance(payload, LoggedTensor) else tuple(tensor.dims for tensor in tensors),
            "size_bytes": None if None in sizes else sum(filter(None, sizes)),
        }
        if buffer is None or not all(_available(tensor, buffer) for tensor in tensors):
            return row
        parts = [read_tensor(tensor, buffer).ravel() for tensor in tensors]
    else:
        parts = [np.array([payload])]
    with np.errstate(all="ignore"):
        numbers = np.concatenate(
            [np.zeros(0), *((abs(p) if p.dtype.kind == "c" else p).astype(np.float64) for p in parts)]
        )
        finite = numbers[np.isfinite(numbers)]
        nans = int(np.isnan(numbers).sum())
        row |= {"nan_count": nans, "inf_count": len(numbers) - len(finite) - nans}
        if len(finite):
            row |= {"min_value": finite.min(), "max_value": finite.max(), "mean_value": finite.mean()}
    return row


def values_frame(debug: Debug, methods: "pd.Series[str]", calls: pd.DataFrame, buffer: Source | None) -> pd.DataFrame:
    """`methods` has the method of each run, and `calls` the op at each place."""
    columns, place = debug.columns, ["method", "chain", "instruction"]
    is_placed = (columns["chain"] >= 0) & (columns["instruction"] >= 0)
    events = {name: masked(columns[name], is_placed) for name in place[1:]} | {
        "method": methods.array.take(columns["run"])
    }
    described = frame_of_rows(_DESCRIBED, (describe(payload, buffer) for payload in debug.payloads))
    table = make_frame(VALUES, columns | events | {name: described[name] for name in _DESCRIBED})
    # Where the method is not known, two ops can share a place, and then neither is certain.
    ops = calls[[*place, "op"]].drop_duplicates().drop_duplicates(place, keep=False)
    return make_frame(VALUES, table.drop(columns="op").merge(ops, "left", place))


def buffer_findings(payloads: list[Any], buffer: Source | None) -> Iterator[Finding]:
    tensors = [tensor for payload in payloads for tensor in tensors_of(payload)]
    if broken := sum(stored_bytes(tensor) is None for tensor in tensors):
        message = (
            f"{counted(broken, 'logged tensor')} have an unknown type, or strides or an offset that cannot be right."
        )
        yield finding("unreadable_tensor", message)
    needed = max((tensor.offset + size for tensor in tensors if (size := stored_bytes(tensor))), default=0)
    if needed and buffer is None:
        message = (
            f"{counted(len(tensors), 'tensor')} were logged, but their bytes are in a debug buffer. Pass debug_buffer=."
        )
        yield finding("no_debug_buffer", message)
    elif buffer is not None and needed > buffer.size:
        message = (
            f"The debug buffer has {buffer.size:,} bytes, but the trace needs {needed:,}. It is cut off, or belongs "
            "to another run."
        )
        yield finding("debug_buffer_short", message, buffer.name)
