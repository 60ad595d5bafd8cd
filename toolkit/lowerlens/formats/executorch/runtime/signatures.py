"""The methods that both sides run, the inputs that both can take, and arrays that are made or cast to fit those."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowerlens.base.arguments import check_type
from lowerlens.base.errors import MismatchError, UsageError
from lowerlens.base.units import format_tensor, listed
from lowerlens.formats.executorch.runtime.builds import Build


class TensorSlot(NamedTuple):
    dtype: str
    dims: tuple[int, ...]
    dim_order: tuple[int, ...]
    # `dims` are upper bounds.
    is_bound: bool
    # The rows of the smallest embedding table that it indexes.
    vocabulary: int | None

    def __str__(self) -> str:
        return ("up to " if self.is_bound else "") + format_tensor(self.dtype, self.dims)

    def takes(self, dims: Sequence[int]) -> bool:
        if self.is_bound and len(dims) == len(self.dims):
            return all(size <= most for size, most in zip(dims, self.dims, strict=True))
        return tuple(dims) == self.dims


class ScalarSlot(NamedTuple):
    """The export fixed its value."""

    value: Any

    def __str__(self) -> str:
        return repr(self.value)


Slot = TensorSlot | ScalarSlot


def _running(build: Build) -> list[str]:
    methods = build.program.methods
    return list(methods.loc[methods["instructions"] > 0, "method"])


def chosen_methods(builds: Sequence[Build], method: str | Sequence[str] | None) -> list[str]:
    """By default those of either side. One that the other lacks is refused only if it is to run."""
    if method is None:
        names = [name for build in builds for name in _running(build)]
    else:
        names = list(method) if isinstance(method, list | tuple) else [method]  # type: ignore[list-item]
    for name in names:
        check_type(name, "method", str, "a name or a list of names")
    if not names:
        raise UsageError("There is no method to run: method= is empty, or no program has instructions.")
    return list(dict.fromkeys(names))


def slots_of(build: Build, method: str) -> list[Slot]:
    """In the order of the baseline's inputs."""
    if method not in (running := _running(build)):
        raise UsageError(
            f"The {build.side}, {build.name}, has no method {method!r} to run. It has {listed(running) or 'none'}. In "
            "method=, name only methods that every build has."
        )
    program = build.program
    row = program.methods.set_index("method").loc[method]
    tensors = program.tensors[program.tensors["method"] == method].set_index("value")
    calls = program.instructions[program.instructions["method"] == method]
    vocabularies: dict[int, int] = {}
    # The table is the first argument of aten's embedding and of the quantized ones.
    for table, *others in filter(None, calls.loc[calls["op"].str.contains("::embedding", na=False), "arguments"]):
        if dims := tensors["dims"].get(table):
            vocabularies |= {value: min(dims[0], vocabularies.get(value, dims[0])) for value in others}
    scalars, slots = iter(row["scalar_inputs"]), list[Slot]()
    for value in row["input_values"]:
        if value in tensors.index:
            dtype, dims, order, dynamism = tensors.loc[value, ["dtype", "dims", "dim_order", "dynamism"]]
            order = order if sorted(order) == list(range(len(dims))) else tuple(range(len(dims)))
            slots.append(TensorSlot(dtype, dims, order, dynamism != "static", vocabularies.get(value)))
        else:
            slots.append(ScalarSlot(next(scalars, None)))
    return build.in_shared_order(method, slots)


def shared_slots(builds: Sequence[Build], method: str) -> list[Slot]:
    """With the first build's dtypes, and the largest shapes that all builds take."""
    shared = slots_of(builds[0], method)
    for build in builds[1:]:
        ours, theirs = shared, slots_of(build, method)
        shared = [slot for slot in map(_shared, ours, theirs) if slot is not None]
        if not len(shared) == len(ours) == len(theirs):
            earlier = f"the {builds[0].side} takes" if build is builds[1] else "those before it take"
            raise MismatchError(
                f"The sides cannot run {method!r} on equal inputs: {earlier} ({listed(ours, 12)}), and the "
                f"{build.side} ({listed(theirs, 12)}). Export them for the same inputs."
            )
    return shared


def _shared(one: Slot, other: Slot) -> Slot | None:
    if isinstance(one, ScalarSlot) or isinstance(other, ScalarSlot):
        return one if one == other else None
    dims = tuple(map(min, one.dims, other.dims))
    if not (one.takes(dims) and other.takes(dims)):
        return None
    vocabulary = min(filter(None, (one.vocabulary, other.vocabulary)), default=None)
    return one._replace(dims=dims, is_bound=one.is_bound and other.is_bound, vocabulary=vocabulary)


def _numpy_dtype(slot: TensorSlot) -> np.dtype[Any]:
    import ml_dtypes

    try:
        return np.dtype(getattr(ml_dtypes, slot.dtype, slot.dtype))
    except TypeError as error:
        raise UsageError(
            f"An input of {slot.dtype} cannot be made. Give a command= that makes its own inputs."
        ) from error


def is_fractional(slot: TensorSlot) -> bool:
    return "float" in slot.dtype or "complex" in slot.dtype


def generate(slot: TensorSlot, dims: tuple[int, ...], random: np.random.Generator) -> NDArray[Any]:
    if is_fractional(slot):
        return random.standard_normal(dims, np.float32)
    if slot.vocabulary:
        return random.integers(slot.vocabulary, size=dims)
    if slot.dtype in ("int8", "uint8") and len(dims) > 2:  # An image, or quantized features.
        return random.integers(128, size=dims)
    # The file does not say what other integers mean. The value 1 is valid as an id, a position, a length, a divisor and
    # a mask.
    return np.ones(dims, np.int64)


def cast(array: NDArray[Any], slot: TensorSlot, described: str) -> NDArray[Any]:
    """Floats may be rounded. Any other change of a value is refused."""
    dtype = _numpy_dtype(slot)
    if array.dtype == dtype:
        return array
    is_real = array.dtype.kind in "biuf" or "float" in array.dtype.name
    if is_real or (array.dtype.kind == dtype.kind == "c"):
        with np.errstate(all="ignore"):
            result = array.astype(dtype)
            if np.array_equal(*((np.isfinite(result), np.isfinite(array)) if is_fractional(slot) else (result, array))):
                return result
    raise UsageError(f"{described} is {slot.dtype}, which cannot hold these values of {array.dtype.name}.")
