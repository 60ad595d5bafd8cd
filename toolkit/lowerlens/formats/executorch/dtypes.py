"""ExecuTorch's element types, and arrays made from stored bytes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowerlens.base.errors import FormatError
from lowerlens.wire.source import Extent

# Code: torch's name, and the NumPy type of one stored element.
_TYPES = {
    0: ("uint8", "uint8"),
    1: ("int8", "int8"),
    2: ("int16", "int16"),
    3: ("int32", "int32"),
    4: ("int64", "int64"),
    5: ("float16", "float16"),
    6: ("float32", "float32"),
    7: ("float64", "float64"),
    9: ("complex64", "complex64"),
    10: ("complex128", "complex128"),
    11: ("bool", "bool"),
    12: ("qint8", "int8"),
    13: ("quint8", "uint8"),
    14: ("qint32", "int32"),
    15: ("bfloat16", "bfloat16"),
    16: ("quint4x2", "uint8"),
    17: ("quint2x4", "uint8"),
    22: ("bits16", "uint16"),
    23: ("float8_e5m2", "float8_e5m2"),
    24: ("float8_e4m3fn", "float8_e4m3fn"),
    25: ("float8_e5m2fnuz", "float8_e5m2fnuz"),
    26: ("float8_e4m3fnuz", "float8_e4m3fnuz"),
    27: ("uint16", "uint16"),
    28: ("uint32", "uint32"),
    29: ("uint64", "uint64"),
}
CODES = {name: code for code, (name, _) in _TYPES.items()}
_STORED_AS = dict(_TYPES.values())
# No real tensor is this large, and sums of such sizes still fit in 64 bits.
LARGEST_BYTES = 2**48


def dtype_name(code: int) -> str:
    return _TYPES[code][0] if code in _TYPES else f"dtype_{code}"


def element_bytes(name: str) -> int | None:
    if name == "bfloat16" or name.startswith("float8"):  # Spares the import of ml_dtypes.
        return 2 if name == "bfloat16" else 1
    return np.dtype(_STORED_AS[name]).itemsize if name in _STORED_AS else None


def tensor_bytes(name: str, dims: Sequence[int]) -> int | None:
    width = element_bytes(name)
    if width is None or min(dims, default=0) < 0:
        return None
    size = width * math.prod(dims)
    return size if size < LARGEST_BYTES else None


def numpy_dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes

    if name not in _STORED_AS:
        raise FormatError(f"holds a tensor of {name}, a type that this version of lowerlens does not know.")
    return np.dtype(getattr(ml_dtypes, name, _STORED_AS[name]))


def to_array(data: Extent, name: str, dims: Sequence[int], dim_order: Sequence[int] = ()) -> NDArray[Any]:
    """`dim_order` lists the axes from outermost to innermost in memory."""
    dtype = numpy_dtype(name)
    order = list(dim_order or range(len(dims)))
    if sorted(order) != list(range(len(dims))) or len(data) != tensor_bytes(name, dims) or len(dims) > 32:
        raise FormatError(f"holds a damaged tensor: {len(data):,} bytes for {name}{list(dims)} in dim order {order}.")
    data.check_present()
    # Filled a chunk at a time, so that a large tensor is never in memory twice.
    array, start = np.empty(dims, dtype), 0
    as_stored = array.reshape(-1) if order == sorted(order) else array.transpose(order).flat
    for values in (np.frombuffer(chunk, dtype) for chunk in data.chunks()):
        as_stored[start : start + len(values)] = values
        start += len(values)
    return array
