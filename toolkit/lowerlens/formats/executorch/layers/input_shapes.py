"""The shapes that the user says a method's inputs had, and the values that they give a record's symbols."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any

from lowerlens.base.arguments import as_integer, check_type
from lowerlens.base.errors import UsageError
from lowerlens.base.units import format_tensor, listed
from lowerlens.formats.executorch.etrecord.graph import RecordGraph
from lowerlens.formats.executorch.layers.context import InputShapes
from lowerlens.formats.executorch.layers.language import token_axis
from lowerlens.formats.executorch.layers.sizes import value_of
from lowerlens.formats.executorch.pte.method import Method, Tensor
from lowerlens.models.shapes import Dims

_DESCRIBED = "a list with a shape for each input, or a dict of shapes by input or of those by method"
# A name that no bracket follows, as one follows a function's.
_SYMBOL = re.compile(r"\b[A-Za-z_]\w*\b(?!\()")


def as_shapes(given: Any, method: str | None = None) -> InputShapes:
    check_type(given, "shapes", Mapping | list | tuple, _DESCRIBED)
    found: dict[tuple[str | None, str | int], Dims] = {}
    for key, shape in given.items() if isinstance(given, Mapping) else enumerate(given):
        if shape is None:
            continue
        check_type(key, "shapes", str | int, _DESCRIBED)
        check_type(shape, "shapes", Mapping | list | tuple, _DESCRIBED)
        is_nested = isinstance(shape, Mapping) or any(isinstance(each, list | tuple) for each in shape)
        if is_nested and method is None and isinstance(key, str):
            found |= as_shapes(shape, key)
        else:
            found[method, key] = tuple(as_integer(size, "each size in shapes") for size in shape)
    return found


def _inputs(method: Method) -> dict[int, Tensor]:
    tensors = method.tensors_by_value
    return {position: tensors[value] for position, value in enumerate(method.inputs) if value in tensors}


def _names(method: Method, graph: RecordGraph | None) -> Sequence[str | None]:
    return graph.user_inputs if graph and len(graph.user_inputs) == len(method.inputs) else ()


def input_formulas(method: Method, graph: RecordGraph) -> dict[int, Sequence[int | str]]:
    """By position, for the inputs that the record describes."""
    names, inputs = _names(method, graph), _inputs(method)
    sizes = {at: graph.sizes.get(names[at] or "", ()) for at in inputs} if names else {}
    return {at: own for at, own in sizes.items() if len(own) == len(inputs[at].dims)}


def _position(key: str | int, method: Method, graph: RecordGraph | None) -> int | None:
    names = _names(method, graph)
    position = key if isinstance(key, int) else names.index(key) if key in names else None
    return position if position in _inputs(method) else None


def shapes_of(shapes: InputShapes, method: Method, graph: RecordGraph | None) -> dict[int, Dims]:
    """By position. What is given for any method is meant for the dynamic ones."""
    is_dynamic = any(each.dynamism != "static" for each in _inputs(method).values())
    own = {key: dims for (name, key), dims in shapes.items() if name == method.name or (name is None and is_dynamic)}
    return {at: dims for key, dims in own.items() if (at := _position(key, method, graph)) is not None}


def check_shapes(shapes: InputShapes, methods: Sequence[tuple[Method, RecordGraph | None]]) -> None:
    for name, key in shapes:
        meant = [(method, graph) for method, graph in methods if name in (None, method.name)]
        if not meant:
            raise UsageError(f"has no method {name!r} for shapes=. It has {listed(each.name for each, _ in methods)}.")
        if all(_position(key, *each) is None for each in meant):
            names = listed((own for each in meant for own in _names(*each) if own), 12)
            hint = f"Its inputs are {names}." if names else "Without etrecord=, inputs are named by their positions."
            raise UsageError(f"has no tensor input {key!r} for shapes=. {hint}")
    for method, graph in methods:
        given = shapes_of(shapes, method, graph)
        for at, dims in given.items():
            tensor = _inputs(method)[at]
            is_bound = tensor.dynamism != "static"
            pairs = zip(dims, tensor.dims, strict=False)
            if len(dims) != len(tensor.dims) or not all(0 <= n <= most if is_bound else n == most for n, most in pairs):
                takes = ("up to " if is_bound else "") + format_tensor(tensor.dtype, tensor.dims)
                raise UsageError(f"takes {takes} as input {at} of {method.name!r}, so shapes= cannot give it {dims}.")
        if graph is not None:
            _check_formulas(method, graph, given)
        elif len(changed_sizes(method, given)) > 1:
            raise UsageError(
                f"shapes= changes several sizes of {method.name!r}, and only its record tells which tensors follow "
                "which. Pass etrecord=."
            )


def _check_formulas(method: Method, graph: RecordGraph, given: Mapping[int, Dims]) -> None:
    formulas, symbols = input_formulas(method, graph), symbols_of(method, graph, given)
    for at in given.keys() & formulas.keys():
        for axis, (formula, size) in enumerate(zip(formulas[at], given[at], strict=True)):
            if (value := value_of(str(formula), symbols)) != size:
                reason = f"fixed at {formula:,}" if isinstance(formula, int) else f"{formula} in the export"
                reason += f", which the other sizes make {value:,}" if value and isinstance(formula, str) else ""
                raise UsageError(
                    f"shapes= gives {size:,} for dimension {axis} of input {at} of {method.name!r}, "
                    f"but that is {reason}."
                )


def changed_sizes(method: Method, given: Mapping[int, Dims]) -> set[tuple[int, int]]:
    """Each bound that an input is below, with the size that it has."""
    inputs = _inputs(method)
    pairs = (pair for at, dims in given.items() for pair in zip(inputs[at].dims, dims, strict=False))
    return {(bound, size) for bound, size in pairs if bound != size}


def symbols_of(method: Method, graph: RecordGraph, given: Mapping[int, Dims]) -> dict[str, int]:
    """Those that these shapes settle."""
    formulas = input_formulas(method, graph)
    pairs = (pair for at in given.keys() & formulas.keys() for pair in zip(formulas[at], given[at], strict=False))
    return _solved([(formula, size) for formula, size in pairs if isinstance(formula, str)])


def largest_symbols(method: Method, graph: RecordGraph) -> dict[str, int]:
    """The program has the last word: it plans for the example's size where the export declared no maximum."""
    return {**graph.bounds, **symbols_of(method, graph, {at: each.dims for at, each in _inputs(method).items()})}


def token_symbol(method: Method, graph: RecordGraph, tokens: int) -> dict[str, int]:
    """That of the first dynamic size that is as long as the method's input of tokens."""
    axis, inputs = token_axis(method), _inputs(method)
    pairs = (
        pair for at, own in input_formulas(method, graph).items() for pair in zip(own, inputs[at].dims, strict=True)
    )
    found = [formula for formula, bound in pairs if isinstance(formula, str) and axis and bound == axis.length]
    return _solved([(formula, tokens) for formula in found[:1]])


def _solved(equations: list[tuple[str, int]]) -> dict[str, int]:
    """torch.export lets an input's size be only a rising linear function of one symbol, such as `2*s0 + 1`."""
    symbols: dict[str, int] = {}
    for formula, size in equations:
        if len(names := set(_SYMBOL.findall(formula))) == 1 and not names <= symbols.keys() and size < 2**31:
            symbols |= _root(formula, names.pop(), size)
    return symbols


def _root(formula: str, symbol: str, size: int) -> dict[str, int]:
    value = bisect_left(range(2**31 - 1), size, key=lambda guess: value_of(formula, {symbol: guess}) or 0)
    return {symbol: value} if value_of(formula, {symbol: value}) == size else {}
