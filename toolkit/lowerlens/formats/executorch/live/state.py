"""The tensors of a module or a state dict, as runs of bytes that are not copied."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowerlens.base.errors import UsageError
from lowerlens.wire.source import Extent, Source


class _ArraySource(Source):
    def __init__(self, data: NDArray[np.uint8], name: str) -> None:
        self.name, self.size, self._data = name, data.size, data

    def _read(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + size].tobytes()


def holds_state(given: object) -> bool:
    return isinstance(given, Mapping) or hasattr(given, "state_dict")


def state_tensors(given: Any) -> list[tuple[str, str, Extent]]:
    """The name, the dtype and the bytes of each."""
    # An exported program has its state as a property.
    state = given if isinstance(given, Mapping) else given.state_dict
    if callable(state):
        # An export also stores the buffers that a state dict leaves out.
        state = {**state(), **dict(given.named_buffers(remove_duplicate=False))}
    if not (tensors := [each for name, value in state.items() for each in _tensors(str(name), value)]):
        raise UsageError(
            f"weights= is a {type(given).__name__} that holds no tensor's values. Give the model, with its weights "
            "loaded, or a mapping from its parameters' names to tensors."
        )
    return tensors


def _tensors(name: str, value: Any) -> Iterator[tuple[str, str, Extent]]:
    if hasattr(value, "__tensor_flatten__"):
        # A quantized tensor wraps its integers and scales, which belong to the same module.
        for part in value.__tensor_flatten__()[0]:
            yield from _tensors(f"{name}_{part}", getattr(value, part))
    elif isinstance(value, np.ndarray):
        if not value.dtype.hasobject:
            array = np.ascontiguousarray(value, value.dtype.newbyteorder("<"))
            yield _held(name, value.dtype.name, array)
    elif hasattr(value, "detach") and not value.is_meta and str(value.layout) == "torch.strided":
        tensor = value.detach().cpu()
        tensor = tensor.int_repr() if tensor.is_quantized else tensor
        # NumPy does not know torch's narrow floats, but bytes it does.
        data = tensor.resolve_conj().contiguous().reshape(-1).view(tensor.new_empty(0).byte().dtype).numpy()
        yield _held(name, str(tensor.dtype).removeprefix("torch."), data)


def _held(name: str, dtype: str, array: NDArray[Any]) -> tuple[str, str, Extent]:
    source = _ArraySource(array.reshape(-1).view(np.uint8), name)
    return name, dtype, Extent(source, 0, source.size)
