"""Why a function was compiled again, found by comparing its new program with earlier ones, and how to stop that."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from lowerlens.base.errors import FormatError
from lowerlens.base.units import counted, listed
from lowerlens.formats.xla.cells import source_line
from lowerlens.formats.xla.fields import text
from lowerlens.formats.xla.hlo.mesh import Shard
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.formats.xla.hlo.schema import hlo_text
from lowerlens.formats.xla.hlo.settings import settings_of
from lowerlens.formats.xla.profile.compiles import Compile
from lowerlens.formats.xla.profile.programs import ProfiledProgram
from lowerlens.formats.xla.profile.runs import plain_name
from lowerlens.models.profile.model import Setting, changed_settings

SHAPE, OTHER = "shape", "other"
# A new shape is held against so many of the latest programs, which keeps the time linear in their number.
_MOST_COMPARED = 32
# A TPU's ids are hashes, and say nothing of the order.
_LEAST_HASH = 2**32
_PAD = "Pad {} to one shape and type, or to a few that you compile before the loop."
_TRACE = "Pass what changes as an array rather than as a static argument or a closure, and call jax.jit only once."
_PLACE = "Give {} one sharding with jax.device_put, or with in_shardings and out_shardings."
JIT_IT = "An eager op is compiled for each shape, so move it into a jitted function with fixed shapes."
_UNTYPE = (
    "Call jax.jit only once, and give Python numbers a type, as in jnp.float32(x). "
    "The option jax_explain_cache_misses prints the reason."
)


class Why(NamedTuple):
    cause: str | None = None
    changed: str | None = None
    reason: str | None = None
    remedy: str = _UNTYPE
    # Whether the function is known to have had a program already.
    is_again: bool = False
    source: str | None = None


class _Interface:
    """What JAX looks at before it reuses a program, as far as the program shows it."""

    def __init__(self, module: HloModule) -> None:
        self.module = module
        self.shapes: dict[str, str | None] = {}
        self.shards: dict[str, Shard] = {}
        for each in sorted(
            (each for each in module.index.entry.instructions if each.opcode == "parameter"),
            key=lambda each: each.stored.parameter_number,
        ):
            name, shape = each.op_name, module.shapes.of(each.stored.shape).shape
            name = name if name and name not in self.shapes else f"argument {each.stored.parameter_number}"
            self.shards[name] = shard = module.placement.shard(each, shape.dims if shape else None)
            self.shapes[name] = hlo_text(shape and shape._replace(dims=shard.global_dims or shape.dims))
        self.key = tuple(self.shapes.items())

    @cached_property
    def lines(self) -> list[tuple[str, int]]:
        """Those of the function itself. JAX leaves its own code out of a stack, so an eager op has none."""
        index, wanted = self.module.stored.stack_frame_index, plain_name(self.module.name.removeprefix("jit_"))
        files = dict(enumerate(map(text, index.file_names), 1))
        own = {
            at for at, each in enumerate(index.function_names, 1) if plain_name(text(each).rpartition(".")[2]) == wanted
        }
        places = (each for each in index.file_locations if each.function_name_id in own)
        return sorted({(files[each.file_name_id], each.line) for each in places if each.file_name_id in files})

    @cached_property
    def sources(self) -> list[str]:
        every = self.module.index.by_name.values()
        return list(dict.fromkeys(filter(None, (self.module.stacks.source(each.stored.metadata) for each in every))))

    @property
    def source(self) -> str | None:
        """A lambda's callers can be lambdas too, so its line is that of its ops."""
        is_named = self.lines and plain_name(self.module.name) != "jitlambda"
        return source_line(*self.lines[0]) if is_named else next(iter(self.sources), None)

    def is_namesake(self, other: "_Interface") -> bool:
        """Two functions can have one name, as all lambdas do."""
        if not self.lines or not other.lines or not set(self.sources).isdisjoint(other.sources):
            return False
        return plain_name(self.module.name) == "jitlambda" or self.lines[0][0] != other.lines[0][0]

    def changed_since(self, old: "_Interface") -> list[str]:
        """An argument that only one of them takes is left out, since JAX drops those that a program does not use."""
        return [name for name, shape in self.shapes.items() if old.shapes.get(name, shape) != shape]

    @cached_property
    def settings(self) -> list[Setting]:
        return list(settings_of(self.module))

    @cached_property
    def contents(self) -> Hashable:
        return tuple(self.shards.items()), frozenset(Counter(each[:2] for each in self.settings).items())

    def distance(self, old: "_Interface") -> tuple[int, int]:
        """How many arguments changed, and how many of their types and lengths. With none, whether anything did."""
        if not (changed := self.changed_since(old)):
            return 0, int(self.contents != old.contents)
        pairs = (
            zip_longest(*(re.findall(r"\w+", each.shapes[name] or "") for each in (old, self))) for name in changed
        )
        return len(changed), sum(one != other for parts in pairs for one, other in parts)


def _interface(program: ProfiledProgram | None) -> _Interface | None:
    try:
        return _Interface(program.module) if program and program.module else None
    except FormatError:
        # One that never ran has not been read before.
        return None


def _with_equal_shapes(new: _Interface, old: _Interface) -> Why:
    if other := [name for name in (*new.shapes, *old.shapes) if (name in new.shapes) != (name in old.shapes)]:
        return Why(OTHER, None, f"Only one of its programs uses {listed(other, 3)}.", _TRACE)
    if moved := [name for name, shard in new.shards.items() if shard[:3] != old.shards[name][:3]]:
        return Why(OTHER, moved[0], f"The sharding of {listed(moved, 3)} changed.", _PLACE.format(moved[0]))
    if change := next(changed_settings(old.settings, new.settings), None):
        where = f" at {change.source}" if change.source else ""
        reason = f"Its arguments have the same shapes, and the {change.name} {change.text}{where}."
        return Why(OTHER, None, reason, _TRACE)
    reason = (
        "Its arguments have the same shapes. That happens after a new weak type, a new static argument or another "
        "call of jax.jit."
    )
    return Why(OTHER, None, reason)


def _why(new: _Interface, earlier: list[_Interface], alike: list[_Interface]) -> Why:
    """`alike` are those of the earlier ones that have these very shapes. Of equally near ones the latest counts."""
    latest = reversed(earlier[-_MOST_COMPARED:] + alike[-_MOST_COMPARED:])
    if not (known := [each for each in latest if not new.is_namesake(each)]):
        return Why(reason="The profile holds no earlier program of this function.")
    nearest = min(known, key=new.distance)
    if not (changed := new.changed_since(nearest)):
        return _with_equal_shapes(new, nearest)._replace(is_again=True)
    name, more = changed[0], f", and {counted(len(changed) - 1, 'more argument')} changed" * (len(changed) > 1)
    reason = f"{name} went from {nearest.shapes[name]} to {new.shapes[name]}{more}."
    return Why(SHAPE, name, reason, _PAD.format(name), True)


def _module_id(program: ProfiledProgram) -> int:
    return program.embedded.program_id or 0 if program.embedded else 0


def _history(
    compiles: Sequence[Compile], programs: Sequence[ProfiledProgram]
) -> tuple[list[ProfiledProgram], Sequence[ProfiledProgram | None]]:
    """The programs that were there before the first of these compiles, and the one that each of them made."""
    numbered = sorted((each for each in programs if each.embedded), key=_module_id)
    is_counted = bool(numbered) and _module_id(numbered[-1]) < _LEAST_HASH
    # What comes from the cache runs under another process's id. The modules still have this one's, which count up.
    if is_counted and any(each.is_cached for each in compiles) and len(numbered) >= len(compiles):
        return numbered[: -len(compiles)], numbered[-len(compiles) :]
    made = [each.program for each in compiles]
    first, others = next(filter(None, made), None), set(programs).difference(made)
    limit = _module_id(first) if first and is_counted else math.inf
    return [each for each in programs if each in others and (each.ops or _module_id(each) < limit)], made


def explained(compiles: Sequence[Compile], programs: Sequence[ProfiledProgram]) -> Iterator[Why]:
    """For the compiles of one function on one host. `programs` are all of that name."""
    before, made = _history(compiles, programs)
    earlier = list(filter(None, map(_interface, before)))
    by_key = defaultdict[Hashable, list[_Interface]](list)
    for old in earlier:
        by_key[old.key].append(old)
    for at, program in enumerate(made):
        if (new := _interface(program)) is None:
            is_again = at > 0 or (program is not None and any(each.ops for each in before))
            yield Why(reason="The profile does not show which program this compilation made.", is_again=is_again)
            continue
        why = _why(new, earlier, by_key[new.key])._replace(source=new.source)
        yield why._replace(remedy=JIT_IT) if len(new.sources) == 1 and not new.lines else why
        earlier.append(new)
        by_key[new.key].append(new)
