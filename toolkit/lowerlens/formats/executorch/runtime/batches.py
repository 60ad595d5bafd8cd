"""Inputs that are several batches: a list of them, or arrays that hold one after another."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from os import PathLike
from typing import Any

import numpy as np

from lowerlens.base.errors import UsageError
from lowerlens.formats.executorch.runtime.builds import Build
from lowerlens.formats.executorch.runtime.calls import MethodCall, plan_calls
from lowerlens.formats.executorch.runtime.inputs import Given, InputName, arrange, inputs_by_method
from lowerlens.formats.executorch.runtime.signatures import Slot, TensorSlot


def given_calls(
    inputs: Any,
    builds: Sequence[Build],
    slots: Mapping[str, list[Slot]],
    names: Mapping[str, list[InputName]],
    is_chosen: bool = False,
) -> dict[str, list[MethodCall]]:
    """A call for each batch, of the methods that have any."""
    is_stream = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes | PathLike | Mapping | Sequence)
    if is_stream and not hasattr(inputs, "__array__"):
        inputs = list(inputs)  # A generator or a DataLoader.
    if isinstance(inputs, list) and not inputs and any(slots.values()):
        raise UsageError("inputs is empty. Give at least one batch, or None for seeded inputs.")
    found = {}
    for method, items in inputs_by_method(inputs, builds, list(slots), is_chosen).items():
        own = slots[method]
        batches = (
            each for group in _listed(items, own) for each in _stacked(arrange(group, own, names[method], method), own)
        )
        found[method] = [plan_calls(builds, {method: own}, {method: each}, 1, None, False)[0] for each in batches]
    return found


def _listed(items: list[Given], slots: list[Slot]) -> list[list[Given]]:
    """Inputs that are too many for one call are a list of batches, if each item is enough for one call."""
    tensors = sum(isinstance(each, TensorSlot) for each in slots)
    if len(items) <= len(slots) and sum(isinstance(each.value, np.ndarray) for each in items) <= tensors:
        return [items]
    groups = [list(group) for _, group in groupby(items, lambda each: each.path[:1])]
    if not all(len(group) >= tensors and isinstance(group[0].path[0], int) for group in groups):
        return [items]
    return [[each._replace(path=each.path[1:]) for each in group] for group in groups]


def _stacked(values: list[Any], slots: list[Slot]) -> list[list[Any]]:
    """Batches lie along a further first axis, or along a first axis that is longer than the method takes."""
    parts: dict[int, list[Any]] = {}
    for at, slot in enumerate(slots):
        if not isinstance(slot, TensorSlot) or slot.takes((array := np.asarray(values[at])).shape):
            continue
        if array.ndim == len(slot.dims) + 1:
            parts[at] = list(array)
        elif array.ndim == len(slot.dims) and len(array) > slot.dims[0] > 0:
            parts[at] = np.split(array, range(slot.dims[0], len(array), slot.dims[0]))
        if not parts.get(at) or not all(slot.takes(each.shape) for each in parts[at]):
            return [values]  # It is refused with the shape that it has.
    counts = set(map(len, parts.values()))
    if len(counts) != 1 or len(parts) < sum(isinstance(each, TensorSlot) for each in slots):
        return [values]
    return [[parts[at][number] if at in parts else each for at, each in enumerate(values)] for number in range(*counts)]
