"""From JAX's names and Python stacks to the modules of the model, written as `Transformer/layers/attn`.

A stack gives the user's own line, and the classes that were being called.
"""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from lowerlens.formats.xla.cells import source_line
from lowerlens.formats.xla.fields import text
from lowerlens.models.layers.tree import common_module, path_of
from lowerlens.wire.limits import check_limit

SEPARATOR = "/"
_WRAPPED = re.compile(r"(\w+)\((.*)\)", re.DOTALL)
# These wrap the name of a function. Any other transform wraps the first scope inside it.
_CALLS = ("jit", "pjit", "pmap", "xla_pmap")
_STRUCTURE = re.compile(
    r"while|cond|branch_[0-9]+_fun|(closed|core)_call|checkpoint|remat2?|rematted_computation|shard_map|compute_on"
    r"|custom_(jvp|vjp|lin)(_call)?(_jaxpr)?|.*->.*"
)
FORWARD, BACKWARD, RECOMPUTE = "forward", "backward", "recompute"
_STAGE_MARKS = {RECOMPUTE: "rematted_computation", BACKWARD: "transpose(", FORWARD: "jvp("}
_BY_POSITION = re.compile(r"(.*\.states\[[0-9]+\]|dynamic_(no)?donate\['\w+'\])\[[0-9]+\]")
_KEY = re.compile(r"\['([^']*)'\]|\[([^\]]*)\]|\.?([^.\[]+)")


def _split(name: str, separator: str) -> list[str]:
    """Outside any brackets."""
    if separator not in name:
        return [name]
    parts, depth, start = [], 0, 0
    for mark in re.finditer(rf"[][(){separator}]", name):
        if mark[0] != separator:
            depth += 1 if mark[0] in "[(" else -1
            check_limit("depth", depth, "the nesting of a name")
        elif not depth:
            parts.append(name[start : mark.start()])
            start = mark.end()
    return [*parts, name[start:]]


def _scopes(parts: list[str]) -> list[str]:
    scopes: list[str] = []
    again = 0
    for previous, part in zip(["", *parts], parts, strict=False):
        if wrapped := _WRAPPED.fullmatch(part):
            if wrapped[1] not in _CALLS:
                again = len(scopes) if wrapped[1] == "jvp" else again
                scopes += _scopes(_split(wrapped[2], SEPARATOR))
        elif part and not _STRUCTURE.fullmatch(part) and (previous, part) != ("while", "body"):
            scopes.append(part)
    # The backward pass of a checkpoint or a custom rule repeats the scopes around it: `transpose(jvp(a))/jvp(a)/b`.
    return scopes[again:] if scopes[:again] == scopes[again : 2 * again] else scopes


# A program of a million instructions has about 30,000 names, and each is asked for in several passes.
@lru_cache(maxsize=2**15)
def module_of(op_name: str) -> str | None:
    """None for an op outside every scope. Of names that XLA has joined with `;`, the first is the op's own."""
    *parts, last = _split(_split(op_name, ";")[0], SEPARATOR)
    # Collectives that were combined: `shard_map/(a/all_gather:b/all_gather)`.
    tails = _split(last[1:-1], ":") if last.startswith("(") and last.endswith(")") else [last]
    paths = (SEPARATOR.join(_scopes(parts + _split(tail, SEPARATOR)[:-1])) for tail in tails)
    return common_module(paths, SEPARATOR) or None


def stage_of(op_name: str) -> str | None:
    """None for an op outside every gradient, such as an optimizer's. A last part `transpose` is the primitive."""
    own = op_name.partition(";")[0]
    return next((stage for stage, mark in _STAGE_MARKS.items() if mark in own), None)


def primitive_of(op_name: str | None) -> str | None:
    last = (op_name or "").partition(";")[0].rpartition(SEPARATOR)[2].partition("[")[0]
    return last if SEPARATOR in (op_name or "") and last.replace("-", "_").isidentifier() else None


def is_traced(op_name: str) -> bool:
    """A name without a path is an argument's, or a primitive's inside a reducer."""
    return SEPARATOR in op_name.partition("[")[0]


@lru_cache(maxsize=2**12)
def own_scopes(op_name: str) -> tuple[str, ...]:
    """Without those that Equinox opens in its layers, which name a class and no instance."""
    scopes = path_of(module_of(op_name) if is_traced(op_name) else None, SEPARATOR)
    return tuple(each for each in scopes if not each.startswith(("eqx.", "eqxi.")))


def is_by_position(argument: str) -> bool:
    """`nnx.jit` and `eqx.filter_jit` pass a model as a list, whose positions name nothing."""
    return bool(_BY_POSITION.fullmatch(argument))


def keys_of(argument: str) -> tuple[str, ...]:
    """Of a name such as `state.params['head'][0]`. flax.nnx keeps each array in a `value`, which is no key."""
    keys = tuple("".join(groups) for groups in _KEY.findall(argument))
    return keys[:-1] if len(keys) > 2 and argument.endswith((".value", ".raw_value")) else keys


_FRAMEWORK = re.compile(
    r"(^|/)(flax/(core|linen|nnx|training)/|(jax|haiku|chex)/_src/|jax/experimental/|optax/|equinox/(nn/|_))"
)
_INSTALLED = re.compile(r"(site|dist)-packages/|/lib/python3|^<frozen ")
# A framework's other classes that can be called are wrappers, such as `JitFn`.
_LAYERS = re.compile(r"/(nn|linen)/")


class Stack(NamedTuple):
    # The innermost line in the user's own files; failing that, outside the frameworks; failing that, anywhere.
    source: str | None = None
    # Of that line: 0, 1 and 2 for those three cases.
    remoteness: int = 3
    # The classes whose `__call__` is running, from the outside in.
    classes: tuple[str, ...] = ()
    # The same for the user's own functions, below the jitted one.
    functions: tuple[str, ...] = ()


class Frame(NamedTuple):
    # The number of the frame that called its function, or 0.
    caller: int
    function: str
    # Whether the function is the `__call__` of a layer.
    is_layer: bool


class _Location(NamedTuple):
    source: str
    remoteness: int
    function: str
    is_layer: bool


def _locations(index: Any) -> dict[int, _Location]:
    """All ids count from 1."""
    files, functions = (dict(enumerate(map(text, names), 1)) for names in (index.file_names, index.function_names))
    found = {}
    for number, each in enumerate(index.file_locations, 1):
        file, function = files.get(each.file_name_id, "?"), functions.get(each.function_name_id, "")
        path = file.replace("\\", "/")
        remoteness = 2 if _FRAMEWORK.search(path) else 1 if _INSTALLED.search(path) else 0
        is_layer = function.endswith(".__call__") and (remoteness < 2 or bool(_LAYERS.search(path)))
        found[number] = _Location(source_line(file, each.line), remoteness, function, is_layer)
    return found


class Stacks:
    def __init__(self, module: Any) -> None:
        index, jitted = module.stack_frame_index, text(module.name).removeprefix("jit_")
        locations, empty = _locations(index), Stack()
        self._by_frame: dict[int, Stack] = {}
        self.frames: dict[int, Frame] = {}
        for number, frame in enumerate(index.stack_frames, 1):
            outer = self._by_frame.get(frame.parent_frame_id, empty)
            location = locations.get(frame.file_location_id)
            self._by_frame[number] = outer if location is None else _entered(outer, location, jitted)
            caller = frame.parent_frame_id if frame.parent_frame_id in self.frames else 0
            self.frames[number] = Frame(caller, *(location[2:] if location else ("", False)))
        self.has_classes = any(each.classes for each in self._by_frame.values())

    def source(self, metadata: Any) -> str | None:
        """Up to jax 0.7 an instruction has one line, and no stack."""
        if stack := self._by_frame.get(metadata.stack_frame_id):
            return stack.source
        return source_line(text(metadata.source_file), metadata.source_line) if metadata.source_file else None

    def classes(self, metadata: Any) -> str | None:
        stack = self._by_frame.get(metadata.stack_frame_id)
        return SEPARATOR.join(stack.classes) or None if stack else None

    def functions(self, metadata: Any) -> tuple[str, ...]:
        stack = self._by_frame.get(metadata.stack_frame_id)
        return stack.functions if stack else ()


def _within(names: tuple[str, ...], name: str) -> tuple[str, ...]:
    """A stack can repeat its frames."""
    names = (*names[: names.index(name) if name in names else None], name)
    check_limit("depth", len(names), "the nesting of modules")
    return names


def _entered(outer: Stack, location: _Location, jitted: str) -> Stack:
    classes, functions, name = outer.classes, outer.functions, location.function.rpartition(".")[2]
    if location.is_layer:
        classes = _within(classes, location.function.split(".")[-2])
    elif name == jitted or name == f"<{jitted.strip('_')}>":
        classes = functions = ()  # What called the jitted function is no part of the model.
    elif location.remoteness == 0 and name.isidentifier():
        functions = _within(functions, name)
    nearest = location if location.remoteness <= outer.remoteness else outer
    return Stack(nearest.source, nearest.remoteness, classes, functions)
