"""Inputs as the user or a bundled program gives them, matched by name and position to those of both sides' methods."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lowerlens.base.addresses import is_address, shown_name
from lowerlens.base.arguments import as_array, as_path
from lowerlens.base.errors import ArgumentTypeError, FileError, UsageError
from lowerlens.base.units import counted, listed
from lowerlens.formats.executorch.etrecord.record import Record, graphs_of
from lowerlens.formats.executorch.pte.bundle import Bundle
from lowerlens.formats.executorch.pte.method import Method
from lowerlens.formats.executorch.pte.program import contents_of
from lowerlens.formats.executorch.runtime.builds import Build
from lowerlens.formats.executorch.runtime.signatures import ScalarSlot, Slot, TensorSlot, cast, slots_of
from lowerlens.formats.loader import as_artifact
from lowerlens.wire.npz import ADVICE, read_arrays, starts_as_numpy
from lowerlens.wire.source import open_source

# Keys and positions, from the outside in.
KeyPath: TypeAlias = tuple[str | int, ...]
_KEYED = ("builtins.dict", "collections.OrderedDict")


class InputName(NamedTuple):
    # It starts with the argument's position or keyword. Empty if it is not known.
    path: KeyPath
    # The name of its placeholder in the exported graph.
    placeholder: str | None


def input_names(method: Method, record: Record | None) -> list[InputName]:
    """A program stores the keywords and the keys of dicts. Only its record names the positional arguments."""
    count = len(method.inputs)
    graph = graphs_of(record).get(method.name) if record else None
    paths, placeholders = _paths(method.input_tree), graph.user_inputs if graph else ()
    return [
        InputName(paths[at] if len(paths) == count else (), placeholders[at] if len(placeholders) == count else None)
        for at in range(count)
    ]


def _paths(tree: str) -> list[KeyPath]:
    """From the JSON of torch's `treespec_dumps` for `(args, kwargs)`. Any other text names nothing."""
    try:
        _, root = json.loads(tree)
        args, kwargs = root["children_spec"]
        return [*_leaves(args, ()), *_leaves(kwargs, ())]
    except (ValueError, TypeError, KeyError, RecursionError):
        return []


def _leaves(node: Any, path: KeyPath) -> Iterator[KeyPath]:
    if node["type"] is None:
        yield path
        return
    children = node["children_spec"]
    is_keyed = node["type"] in _KEYED
    keys: Iterable[str | int] = map(str, json.loads(node["context"])) if is_keyed else range(len(children))
    for key, child in zip(keys, children, strict=True):
        yield from _leaves(child, (*path, key))


class Given(NamedTuple):
    # Where it lies in the lists and dicts that were given.
    path: KeyPath
    value: Any


def _keys(path: KeyPath) -> KeyPath:
    """From the first key on. Empty for what only has a position."""
    return next((path[at:] for at, step in enumerate(path) if isinstance(step, str)), ())


def _spelled(path: KeyPath) -> str:
    """As torch.export spells a placeholder: `batch["Ids"][0]` is batch_ids_0."""
    return re.sub(r"[^a-z0-9]+", "_", "_".join(map(str, path)).lower()).strip("_")


def _label(name: InputName) -> str:
    return name.placeholder or ".".join(map(str, _keys(name.path)))


def _likeness(path: KeyPath, name: InputName) -> int:
    """How surely a given key means that input, from 3 down to 0 for not at all."""
    keys, stored = _keys(path), _keys(name.path)
    if not keys:
        return 0
    if path == name.path:
        return 3
    if keys == stored or (name.placeholder and _spelled(keys) == _spelled((name.placeholder,))):
        return 2
    # A dict that was exported as a positional argument, and is given under that argument's name.
    return int(bool(stored) and stored != name.path and keys[1:] == stored)


def _same_inputs(ours: list[InputName], theirs: list[InputName]) -> list[int]:
    """For each of ours, its position in theirs: by name, and in order for those that are left."""
    found: dict[int, int] = {}
    for same in (
        lambda one, other: _keys(one.path) and one.path == other.path,
        lambda one, other: _label(one) and _spelled((_label(one),)) == _spelled((_label(other),)),
        lambda _one, _other: True,
    ):
        for at, one in enumerate(ours):
            free = (to for to, other in enumerate(theirs) if to not in found.values() and same(one, other))
            if at not in found and (to := next(free, None)) is not None:
                found[at] = to
    return [found[at] for at in range(len(ours))]


def align_inputs(builds: Sequence[Build], methods: Sequence[str]) -> tuple[list[Build], dict[str, list[InputName]]]:
    """The builds, each with its inputs in the order of the first; and the names that any of them has for those."""
    orders, names = [dict[str, list[int]]() for _ in builds], {}
    for method in methods:
        if len({len(slots_of(build, method)) for build in builds}) > 1:
            continue  # They are about to be refused.
        ours, *others = (input_names(contents_of(build.program).method(method), build.record) for build in builds)
        for order, theirs in zip(orders[1:], others, strict=True):
            order[method] = _same_inputs(ours, theirs)
            ours = [
                InputName(one.path if _keys(one.path) else other.path, one.placeholder or other.placeholder)
                for one, other in zip(ours, (theirs[at] for at in order[method]), strict=True)
            ]
        names[method] = ours
    return [build._replace(orders=order) for build, order in zip(builds, orders, strict=True)], names


def arrange(given: list[Given], slots: list[Slot], names: list[InputName], method: str) -> list[Any]:
    """A value for each input. Scalars can be left out, since the program knows them."""
    tensors = [at for at, slot in enumerate(slots) if isinstance(slot, TensorSlot)]
    if not len(tensors) <= len(given) <= len(slots):
        raise _miscounted(given, slots, method)
    values, unplaced = dict[int, Any](), list[Given]()
    for item in given:
        likeness = [_likeness(item.path, name) for name in names]
        if (best := max(likeness)) and likeness.count(best) == 1:
            if (at := likeness.index(best)) in values:
                raise UsageError(f"inputs has two values for {_label(names[at])!r} of {method!r}.")
            values[at] = item.value
        else:
            unplaced.append(item)
    free = [at for at in range(len(slots)) if at not in values]
    if len(unplaced) != len(free):
        free = [at for at in free if at in tensors]
    if len(unplaced) != len(free):
        raise _miscounted(given, slots, method)
    keyed = [item for item in unplaced if _keys(item.path)]
    for item in unplaced:
        if not _keys(item.path):
            values[free.pop(0)] = item.value
    nameless = [at for at in free if not _label(names[at])]
    if len(nameless) < len(keyed):
        raise UsageError(
            f"inputs has {_listed_keys(keyed)}, but {method!r} names its remaining inputs "
            f"{listed((_label(names[at]) or f'input {at}' for at in free), 12)}. Use those names, or give a list."
        )
    values |= _by_fit(keyed, {at: slots[at] for at in nameless}, method)
    return [
        slot.value if isinstance(slot, ScalarSlot) and at not in values else values[at] for at, slot in enumerate(slots)
    ]


def _miscounted(given: list[Given], slots: list[Slot], method: str) -> UsageError:
    return UsageError(
        f"{method!r} takes {counted(len(slots), 'input')} ({listed(slots, 12)}), but inputs has {len(given):,}. "
        "Each tensor needs a value."
    )


def _listed_keys(items: list[Given]) -> str:
    return listed((repr(".".join(map(str, _keys(item.path)))) for item in items), 12)


def _fits(value: Any, slot: Slot) -> bool:
    array = np.asarray(value)
    if isinstance(slot, ScalarSlot):
        return bool(array.tolist() == slot.value)
    try:
        return slot.takes(array.shape) and cast(array, slot, "") is not None
    except UsageError:
        return False


def _by_fit(items: list[Given], slots: dict[int, Slot], method: str) -> dict[int, Any]:
    """Keys that cannot be checked are ignored, and so is their order. The values must fit in exactly one way."""
    options = {number: {at for at in slots if _fits(item.value, slots[at])} for number, item in enumerate(items)}
    values: dict[int, Any] = {}
    while options:
        number = min(options, key=lambda number: len(options[number]))
        if not options[number]:
            raise UsageError(
                f"{_listed_keys([items[number]])} of inputs fits none of the inputs of {method!r} that are still "
                f"without a value: {listed((slot for at, slot in slots.items() if at not in values), 12)}."
            )
        if len(options[number]) > 1:
            raise UsageError(
                f"{_listed_keys([items[each] for each in options])} of inputs could be swapped, and the program does "
                f"not store those names for {method!r}. Give a list in the order of the arguments (an .npz without "
                "names, or a .npy for each), or put the program's .etrecord beside it."
            )
        [at] = options.pop(number)
        values[at] = items[number].value
        options = {other: places - {at} for other, places in options.items()}
    return values


def inputs_by_method(
    inputs: Any, builds: Sequence[Build], methods: list[str], is_chosen: bool
) -> dict[str, list[Given]]:
    """The flat inputs of the methods that have any. Unless the methods were chosen, plain inputs are for forward."""
    if inputs is None:
        return {
            name: build.in_shared_order(name, values)
            for build in reversed(builds)
            if isinstance(build.program, Bundle)
            for name, values in _first_cases(build.program, methods).items()
        }
    if bundle := _as_bundle(inputs):
        if not (given := _first_cases(bundle, methods)):
            raise UsageError(f"{bundle.name} has no test case for {listed(methods)}.")
        return given
    if isinstance(inputs, Mapping) and any(key in methods for key in inputs):
        if others := [key for key in inputs if key not in methods]:
            raise UsageError(f"inputs names {listed(others)}, but the methods to run are {listed(methods)}.")
        return {name: list(_flat(values)) for name, values in inputs.items()}
    if len(methods) == 1 or ("forward" in methods and not is_chosen):
        return {"forward" if len(methods) > 1 else methods[0]: list(_flat(inputs))}
    raise UsageError(f"inputs could be for any of {listed(methods)}. Name one in method=, or give a dict by method.")


def _as_bundle(inputs: object) -> Bundle | None:
    if isinstance(inputs, str | os.PathLike) and shown_name(os.fsdecode(inputs)).endswith(".bpte"):
        inputs = None if starts_as_numpy(open_source(inputs, "inputs")) else as_artifact(inputs, "inputs")
    return inputs if isinstance(inputs, Bundle) else None


def _first_cases(bundle: Bundle, methods: list[str]) -> dict[str, list[Given]]:
    cases = bundle.test_cases
    rows = cases[(cases["case"] == 0) & (cases["role"] == "input") & cases["method"].isin(methods)]
    return {
        str(name): [Given((), bundle.test_value(row)) for row in group.index]
        for name, group in rows.groupby("method", sort=False)
    }


def _flat(value: Any, path: KeyPath = ()) -> Iterator[Given]:
    """Every array and scalar, with its place. Below the top, a list of numbers is an array."""
    if isinstance(value, str | os.PathLike):
        yield from _flat(_read_arrays(value if is_address(value) else as_path(value, "inputs")), path)
    elif isinstance(value, Mapping):
        yield from (each for key, item in value.items() for each in _flat(item, (*path, str(key))))
    elif isinstance(value, list) and path and _is_numbers(value):
        try:
            yield Given(path, np.array(value))
        except ValueError as error:
            raise UsageError("inputs holds a list whose rows differ in length.") from error
    elif isinstance(value, list | tuple):
        yield from (each for at, item in enumerate(value) for each in _flat(item, (*path, at)))
    elif value is None or isinstance(value, bool | int | float):
        yield Given(path, value)
    elif hasattr(value, "detach") or hasattr(value, "__array__"):
        yield Given(path, as_array(value, "inputs"))
    else:
        raise ArgumentTypeError(
            f"inputs must be arrays, tensors, numbers or files of them, not {type(value).__name__}."
        )


def _is_numbers(value: Any) -> bool:
    return all(map(_is_numbers, value)) if isinstance(value, list) else isinstance(value, bool | int | float)


def _read_arrays(path: str | Path) -> Any:
    """An array; or those of an .npz, as those without names in their order, and then a dict of the others."""
    source = open_source(path, "inputs")
    if not starts_as_numpy(source):
        raise FileError(f"{source.name} is not an .npy, .npz or .bpte file of inputs. {ADVICE}")
    if not isinstance(arrays := read_arrays(source), dict):
        return arrays
    # numpy.savez calls its positional arguments arr_0, arr_1 and so on.
    numbered = sorted((int(found[1]), name) for name in arrays if (found := re.fullmatch(r"arr_([0-9]{1,9})", name)))
    unnamed = [arrays.pop(name) for _, name in numbered]
    return (*unnamed, arrays)
