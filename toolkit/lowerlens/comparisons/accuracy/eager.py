"""The outputs of an eager model's modules, and which logged tensor matches each."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowerlens.base.addresses import is_address
from lowerlens.base.arguments import as_array, as_path, is_local_path
from lowerlens.base.errors import FormatError, about_file
from lowerlens.base.units import counted, encodable, listed
from lowerlens.comparisons.accuracy.pairing import PairedOutputs, TensorPair, is_comparable, metrics_between
from lowerlens.models.layers.tree import lineage
from lowerlens.models.logged import BY_MODULE, BY_OUTPUT, Elements, Logged, LoggedRun, ModuleResult
from lowerlens.wire.npz import Npz, is_npz
from lowerlens.wire.safetensors import is_safetensors, read_safetensors
from lowerlens.wire.source import Source, open_source

# The name of the model's own output among eager ones: `output` or `output[0]`, then `output[1]`, and so on.
OUTPUT = "output"
_NUMBERED = re.compile(rf"{OUTPUT}(?:\[([0-9]{{1,6}})\])?")
# A module that the export folded away takes a tensor from its neighbour if it fits better by this much.
_BETTER_DB = 6


class Eager(NamedTuple):
    name: str
    modules: dict[str, Elements]
    # The model's own, by position.
    outputs: dict[int, Elements]
    # The weights of the linear layers, where the model itself was given.
    matrices: Mapping[str, Elements] = {}


def elements_of(array: NDArray[Any]) -> Elements:
    return Elements(array.dtype.name, array.shape, partial(np.asarray, array))


def _flattened(name: str, value: Any) -> dict[str, Any]:
    if name != OUTPUT or not isinstance(value, tuple | list):
        return {name: value}
    return {
        f"{OUTPUT}[{at}]": np.asarray(each) if isinstance(each, int | float) else each for at, each in enumerate(value)
    }


def _eager(name: str, tensors: Mapping[str, Elements]) -> Eager:
    numbers = {key: int(found[1] or 0) for key in tensors if (found := _NUMBERED.fullmatch(key))}
    modules = {key: each for key, each in tensors.items() if key not in numbers}
    return Eager(name, modules, {number: tensors[key] for key, number in numbers.items()})


def open_eager(given: Any) -> Eager | None:
    """None for anything but a mapping of arrays, an .npz or a safetensors file."""
    if isinstance(given, Mapping):
        values = {name: each for key, value in given.items() for name, each in _flattened(str(key), value).items()}
        arrays = {name: as_array(value, f"The eager output {name!r}") for name, value in values.items()}
        return _eager("eager outputs", {name: elements_of(each) for name, each in arrays.items()})
    if not (isinstance(given, bytes) or is_address(given) or (is_local_path(given) and as_path(given).is_file())):
        return None
    source = open_source(given, "baseline")
    with about_file(source.name):
        name = encodable(Path(source.name).name)
        if is_safetensors(source):
            return _eager(name, dict(_safe_elements(source)))
        if is_npz(source):
            archive = Npz(source)
            return _eager(name, {module: _npz_elements(archive, module) for module in archive.names})
    return None


def _safe_elements(source: Source) -> Iterator[tuple[str, Elements]]:
    for name, (dtype, dims, extent) in read_safetensors(source).items():
        width = 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize if dtype else None
        is_sound = width is not None and width * math.prod(dims) == extent.size
        yield name, Elements(dtype or "unknown", dims, extent if is_sound else None)


def _npz_elements(archive: Npz, name: str) -> Elements:
    dtype, dims = archive.header(name)
    if dtype.kind not in "biufc":
        raise FormatError(f"has a member {name}.npy of {dtype}, which is not an array of numbers. Save it as float32.")
    return Elements(dtype.name, dims, partial(archive.array, name))


def pair_with_eager(eager: Eager, candidate: LoggedRun) -> list[TensorPair]:
    """A tensor that several modules return has a pair for each."""
    returned: dict[str, dict[str, tuple[Logged, ModuleResult]]] = defaultdict(dict)
    # Integers without a scale are of no use, so the first tensor that has a result in real numbers stands for it.
    for each in sorted(candidate.tensors, key=lambda each: not each.elements.is_real):
        for result in each.result_of:
            returned[result.module].setdefault(result.tensor, (each, result))
    prefix = _prefix(eager.modules, returned)
    found = {
        name: tensor
        for name, elements in eager.modules.items()
        if (tensor := _returned(elements, list(returned.get(prefix + name, {}).values())))
    }
    exported = {each for step in candidate.steps for each in lineage(step.module)} | set(returned)
    _place_the_rest(eager, found, {name for name in eager.modules if prefix + name not in exported})
    pairs = [
        TensorPair(
            Logged(None, 0, None, eager.modules[name], name, matrix=eager.matrices.get(name)),
            tensor._replace(module=prefix + name),
            BY_MODULE,
        )
        for name, tensor in found.items()
    ]
    order = {(each.instruction, each.position): number for number, each in enumerate(candidate.tensors)}

    def turn(pair: TensorPair) -> tuple[int, bool, int]:
        """Of the modules that return one tensor, the one that made it comes first."""
        own, maker = pair.candidate, found[pair.baseline.module or ""].module
        return order[own.instruction, own.position], own.module not in lineage(maker), -len(own.module or "")

    return sorted(pairs, key=turn)


def _ratio(one: Elements, other: Elements) -> float:
    ratio = metrics_between(one, other).sqnr_db
    return -math.inf if ratio is None else ratio


def _returned(elements: Elements, results: list[tuple[Logged, ModuleResult]]) -> Logged | None:
    """Where several tensors of its size leave a module, the nearest is its first output, if all were logged."""
    alike = [(tensor, result) for tensor, result in results if is_comparable(elements, tensor.elements)]
    if not alike or len(alike) < max(result.alike for _, result in alike):
        return None
    tensors = [tensor for tensor, _ in alike]
    return max(tensors, key=lambda each: _ratio(elements, each.elements)) if len(tensors) > 1 else tensors[0]


def _place_the_rest(eager: Eager, found: dict[str, Logged], absent: set[str]) -> None:
    """A module can return what another did. One that has no op in the export can also have been folded into another.

    So a batch norm's output goes by the name of its convolution in the graph of a quantized export.
    """
    by_shape, siblings = defaultdict(list), defaultdict(list)
    for name in found:
        by_shape[eager.modules[name].dims].append(name)
        siblings[name.rpartition(".")[0], eager.modules[name].dims].append(name)
    rest = [name for name, each in eager.modules.items() if name not in found and each.dims in by_shape]
    firsts = {name: _first_elements(eager.modules[name]) for name in found} if rest else {}
    for name in rest:
        own = eager.modules[name]
        for other in (each for each in siblings[name.rpartition(".")[0], own.dims] if each in found and name in absent):
            logged = found[other].elements
            if _ratio(own, logged) > max(_ratio(eager.modules[other], logged), 0) + _BETTER_DB:
                found[name] = found.pop(other)
                by_shape[own.dims].append(name)
                firsts[name] = _first_elements(own)
                break
    for name in (each for each in rest if each not in found):
        own = eager.modules[name]
        start = _first_elements(own)
        equal = (each for each in by_shape[own.dims] if each in found and firsts[each] == start)
        if same := next((each for each in equal if _ratio(eager.modules[each], own) == math.inf), None):
            found[name] = found[same]


def _first_elements(elements: Elements) -> bytes:
    return b"" if elements.data is None or not elements.count else next(elements.pieces(False))[:16].tobytes()


def _prefix(eager: Mapping[str, Elements], exported: Mapping[str, object]) -> str:
    """An export often wraps the model whose modules were hooked."""
    votes = Counter({"": 0})
    for module in exported:
        starts = (0, *(at + 1 for at, letter in enumerate(module) if letter == "."))
        votes.update(module[:start] for start in starts if module[start:] in eager)
    return max(sorted(votes, key=len), key=votes.__getitem__)


def pair_eager_outputs(eager: Mapping[int, Elements], new: LoggedRun) -> PairedOutputs:
    """By position if there are as many. Otherwise each goes with the next of the method's that has its size."""
    pairs, left = [], list(new.outputs)
    for number in sorted(eager):
        alike = [each for each in left if len(eager) == len(new.outputs) or each.elements.count == eager[number].count]
        for each in (alike or left)[:1]:
            pairs.append(TensorPair(Logged(None, number, None, eager[number]), each, BY_OUTPUT))
            left = [other for other in left if other is not each]
    count = max(len(eager), len(new.outputs), new.output_count or 1)
    shortfall = f"The baseline has {counted(len(eager), 'output')} and the candidate {len(new.outputs):,}."
    if left:
        shortfall = (
            f"The candidate's output {listed(each.position for each in left)} was not compared. Give the baseline "
            f"every output of the model, as a tuple under {OUTPUT!r} or under {OUTPUT!r}, '{OUTPUT}[1]' and so on."
        )
    return PairedOutputs(pairs, count, shortfall)
