"""The tensors that one run logged, and the work that joins them. `accuracy` compares two of these."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowerlens.base.artifact import Artifact
from lowerlens.base.findings import Finding
from lowerlens.models.shapes import Dims
from lowerlens.wire.source import Extent

# Small enough for a pair of them and their difference to stay in a cache.
_PIECE_ELEMENTS = 2**16
# How two tensors are known to be the same value.
BY_INSTRUCTION, BY_OP, BY_MODULE, BY_OUTPUT = "instruction", "op", "module", "output"


@dataclass(frozen=True)
class Elements:
    """A tensor's numbers, which are read only when they are asked for."""

    dtype: str
    dims: Dims
    # Its bytes, or how to get it whole. None if they are not there.
    data: Extent | Callable[[], NDArray[Any]] | None
    # The axes from outermost to innermost in `data`, if that is not their own order.
    order: Dims | None = None
    # The scale and the zero point of integers that stand for real numbers.
    scaling: tuple[float, int] | None = None

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Elements":
        return cls(array.dtype.name, array.shape, lambda: array)

    @property
    def count(self) -> int:
        return math.prod(self.dims)

    @property
    def is_real(self) -> bool:
        return "float" in self.dtype or self.scaling is not None

    def array(self) -> NDArray[Any]:
        assert self.data is not None
        return self._real(self._stored(self.data) if isinstance(self.data, Extent) else self.data())

    def raw(self) -> bytes:
        """Its very bits, in the order of its dimensions."""
        assert self.data is not None
        if not isinstance(self.data, Extent):
            return np.asarray(self.data(), self._numpy_dtype()).tobytes()
        return self._stored(self.data).tobytes()

    def _stored(self, data: Extent) -> NDArray[Any]:
        order = self.order or range(len(self.dims))
        stored = np.frombuffer(data.read(), self._numpy_dtype()).reshape([self.dims[axis] for axis in order])
        return stored.transpose(np.argsort(order))

    def pieces(self, as_stored: bool) -> Iterator[NDArray[Any]]:
        """In the order of its dimensions or, with `as_stored`, of its bytes. Only the first needs it whole."""
        if isinstance(self.data, Extent) and (as_stored or self.order is None):
            dtype = self._numpy_dtype()
            step = _PIECE_ELEMENTS * dtype.itemsize
            for start in range(0, self.data.size, step):
                yield self._real(np.frombuffer(self.data.part(start, min(step, self.data.size - start)).read(), dtype))
        else:
            flat = self.array().ravel()
            yield from (flat[start : start + _PIECE_ELEMENTS] for start in range(0, len(flat), _PIECE_ELEMENTS))

    def _numpy_dtype(self) -> np.dtype[Any]:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, self.dtype, self.dtype))

    def _real(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.scaling is not None:
            return np.asarray((values.astype(np.float64) - self.scaling[1]) * self.scaling[0])
        if values.dtype.kind == "c":
            return np.asarray(np.abs(values))
        return values if values.dtype in (np.float32, np.float64) else values.astype(np.float64)


class LoggedStep(NamedTuple):
    """An operator, or a node of a delegate."""

    module: str | None
    # The steps whose results it reads, and the positions of the method's inputs that it reads.
    sources: tuple[int, ...]
    inputs: tuple[int, ...]
    # Gives its op and settings. None if it only gives a tensor another shape.
    work: Callable[[], Hashable] | None
    # None for one whose bytes are not there.
    weights: tuple[Extent | None, ...]
    # It is a layer with a matrix, a filter or a table.
    is_layer: bool
    # It quantizes, or works with fewer bits than float32 has.
    rounds: bool
    # Its result is the sum or the difference of its inputs, or has the elements of its first in their order.
    adds: bool = False
    repeats: bool = False
    # A token of its result is made from other tokens too, or lies in another place.
    mixes: bool = False


class TensorName(NamedTuple):
    """Tensors of two runs that share one are the same value, with their elements in the same order."""

    kind: str
    key: Hashable


class ModuleResult(NamedTuple):
    module: str
    # Equal for tensors that have the same elements.
    tensor: str
    # How many different tensors of this size leave the module, in all its calls.
    alike: int


class Logged(NamedTuple):
    # Missing for an output of the method.
    instruction: int | None
    # Among the tensors of its instruction, a delegate's inputs first, or among the outputs.
    position: int
    op: str | None
    elements: Elements
    module: str | None = None
    # For a delegate call, the modules of its nodes.
    inside: frozenset[str] | None = None
    # The step that made it, with the node of that step's delegate.
    step: int | None = None
    node: int | None = None
    # It was logged as what a delegate is given and, if so, which input of the method it is.
    is_given: bool = False
    input: int | None = None
    # The surest come first.
    names: tuple[TensorName, ...] = ()
    # The modules that return it, the innermost first.
    result_of: tuple[ModuleResult, ...] = ()
    # The op of `node`.
    node_op: str | None = None
    # If a linear layer made it, that layer's weights, with a row for each result.
    matrix: Elements | None = None


@dataclass(frozen=True)
class LoggedRun:
    name: str
    method: str | None
    tensors: Sequence[Logged]
    outputs: Sequence[Logged]
    # Empty without a program.
    steps: Sequence[LoggedStep] = ()
    # How many tensors and numbers the method gives, if its program is known.
    output_count: int | None = None
    # Its delegates give tensors that nothing outside them reads, as after `expose`.
    is_exposed: bool = False


class LoggedTrace(NamedTuple):
    # The executions that logged values, in order: the method of each, if it is known, and how to read it.
    executions: Sequence[tuple[str | None, Callable[[], LoggedRun]]]
    # The methods of its program that do any work.
    methods: Sequence[str]
    findings: Sequence[Finding]


class ModelInput(NamedTuple):
    # The argument's position or keyword, and then the keys and positions inside it. Empty if that is not known.
    path: tuple[str | int, ...]
    value: Any


class LoggedBuilds(NamedTuple):
    """Programs that were run here, on equal inputs."""

    traces: Sequence[Sequence[Artifact]]
    methods: list[str]
    # Those of the first call.
    inputs: Sequence[ModelInput]


class Trial(NamedTuple):
    """One call that was made of a program before and after a rewrite."""

    method: str
    input_dims: tuple[Dims, ...]
    before: Sequence[Elements]
    # Or what the runtime said when it failed.
    after: Sequence[Elements] | str
    # Its inputs are the user's, and not seeded.
    is_given: bool


class Trials(NamedTuple):
    trials: Sequence[Trial]
    methods: Sequence[str]
    # The methods with dynamic sizes, and those whose state the runner could not carry from one call to the next.
    dynamic: Sequence[str]
    state_unseen: Sequence[str]
    # Those that draw random numbers.
    random: Sequence[str]
    # Makes the call of one trial again, and gives a trace of each side whose last execution has all its tensors.
    log: Callable[[int], Sequence[Artifact]]
