"""Why a function was compiled again, by its new program against its earlier ones, and what to change."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.errors import FormatError
from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import rows_of
from lowerlens.base.units import counted, format_ns, format_share, listed
from lowerlens.formats.xla.cells import source_line
from lowerlens.formats.xla.fields import text
from lowerlens.formats.xla.hlo.mesh import Shard
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.formats.xla.hlo.schema import hlo_text
from lowerlens.formats.xla.hlo.settings import settings_of
from lowerlens.formats.xla.profile.compiles import Compile, find_compiles
from lowerlens.formats.xla.profile.executions import OpExecutions
from lowerlens.formats.xla.profile.intervals import holding
from lowerlens.formats.xla.profile.programs import ProfiledProgram
from lowerlens.formats.xla.profile.runs import Runs, plain_name
from lowerlens.formats.xla.profile.xspace import Space
from lowerlens.models.profile.model import Setting, changed_settings

SHAPE, OTHER = "shape", "other"
# A new shape is held against so many of the latest programs, which keeps the time linear in their number.
_MOST_COMPARED = 32
_PAD = "Pad {} to one shape and type, or to a few that you compile before the loop."
_TRACE = "Pass what changes as an array in place of a static argument or a closure, and call jax.jit only once."
_PLACE = "Give {} one sharding with jax.device_put, or with in_shardings and out_shardings."
_UNTYPE = (
    "Call jax.jit only once, and give Python numbers a type, as in jnp.float32(x). "
    "The option jax_explain_cache_misses prints the reason."
)


class CompileRow(NamedTuple):
    step_num: int | None
    function: str | None
    duration_ns: int
    cause: str | None
    changed: str | None
    reason: str | None
    source: str | None
    program: str | None
    start_ns: int
    host: str


class _Why(NamedTuple):
    cause: str | None = None
    changed: str | None = None
    reason: str | None = None
    remedy: str = _UNTYPE
    # Whether the function is known to have had a program already.
    is_again: bool = False


class _Step(NamedTuple):
    step_num: int | None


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


def _with_equal_shapes(new: _Interface, old: _Interface) -> _Why:
    if other := [name for name in (*new.shapes, *old.shapes) if (name in new.shapes) != (name in old.shapes)]:
        return _Why(OTHER, None, f"Only one of its programs uses {listed(other, 3)}.", _TRACE)
    if moved := [name for name, shard in new.shards.items() if shard[:3] != old.shards[name][:3]]:
        return _Why(OTHER, moved[0], f"The sharding of {listed(moved, 3)} changed.", _PLACE.format(moved[0]))
    if change := next(changed_settings(old.settings, new.settings), None):
        where = f" at {change.source}" if change.source else ""
        reason = f"Its arguments have the same shapes, and the {change.name} {change.text}{where}."
        return _Why(OTHER, None, reason, _TRACE)
    reason = "Its arguments have the same shapes, as after a new weak type, static argument or call of jax.jit."
    return _Why(OTHER, None, reason)


def _why(new: _Interface, earlier: list[_Interface], alike: list[_Interface]) -> _Why:
    """`alike` are those of the earlier ones that have these very shapes. Of equally near ones the latest counts."""
    latest = reversed(earlier[-_MOST_COMPARED:] + alike[-_MOST_COMPARED:])
    if not (known := [each for each in latest if not new.is_namesake(each)]):
        return _Why(reason="The profile holds no earlier program of this function.")
    nearest = min(known, key=new.distance)
    if not (changed := new.changed_since(nearest)):
        return _with_equal_shapes(new, nearest)._replace(is_again=True)
    name, more = changed[0], f", and {counted(len(changed) - 1, 'more argument')} changed" * (len(changed) > 1)
    reason = f"{name} went from {nearest.shapes[name]} to {new.shapes[name]}{more}."
    return _Why(SHAPE, name, reason, _PAD.format(name), True)


def _is_older(idle: ProfiledProgram, first: ProfiledProgram) -> bool:
    """Ids count up, but on a TPU they are hashes."""
    ids = [each.embedded.program_id or 0 if each.embedded else 0 for each in (idle, first)]
    return ids[0] < ids[1] or max(ids) >= 2**32


def _explained(compiles: Sequence[Compile], programs: Sequence[ProfiledProgram]) -> Iterator[tuple[_Why, str | None]]:
    """For the compiles of one function on one host, each with its line. `programs` are all of that name."""
    made = [each.program for each in compiles if each.program]
    others = set(programs).difference(made)
    before = [each for each in programs if each in others and (each.ops or not made or _is_older(each, made[0]))]
    earlier = list(filter(None, map(_interface, before)))
    by_key = defaultdict[Hashable, list[_Interface]](list)
    for old in earlier:
        by_key[old.key].append(old)
    for at, each in enumerate(compiles):
        if (new := _interface(each.program)) is None:
            is_again = at > 0 or any(one.ops for one in before if made)
            yield _Why(reason="The profile does not show which program this made.", is_again=is_again), None
            continue
        why = _why(new, earlier, by_key[new.key])
        # Each eager op is a function of JAX's own, and a model's set-up calls them with many shapes.
        yield why if new.lines or not why.is_again else why._replace(remedy=""), new.source
        earlier.append(new)
        by_key[new.key].append(new)


class Compiles:
    def __init__(self, space: Space, done: OpExecutions, runs: Runs) -> None:
        self.every = find_compiles(space, done)
        self._why: dict[Compile, tuple[_Why, str | None]] = {}
        by_function, by_name = defaultdict[tuple[int, str], list[Compile]](list), defaultdict(list)
        for each in self.every:
            by_function[each.host, each.program.name if each.program else f"jit_{each.function}"].append(each)
        for program in done.programs:
            by_name[program.name].append(program)
        for (_, name), own in by_function.items():
            self._why |= zip(own, _explained(own, by_name[name]), strict=True) if own[0].function else ()
        table, start = runs.table, np.array([each.start_ns for each in self.every], np.int64)
        begins = table["start_ns"].to_numpy()
        steps = dict(enumerate(rows_of(table, _Step))) if self.every else {}
        inside = holding(begins, begins + table["duration_ns"].to_numpy(), start, start).tolist()
        marked = [at for at, each in steps.items() if each.step_num is not None]
        # The runs that had to wait for one.
        self.stalled_runs = set(inside) - {-1}
        self.rows: list[CompileRow] = []
        # By host and function, the compiles that a sound program would not have had.
        self.again = defaultdict[tuple[int, str], list[int]](list)
        for at, (each, run) in enumerate(zip(self.every, inside, strict=True)):
            why, source = self._why.get(each, (_Why(reason="It was compiled outside any call."), None))
            step = steps[run] if run >= 0 and steps[run].step_num is not None else None
            self.rows.append(
                CompileRow(
                    step_num=step.step_num if step else None,
                    function=each.function,
                    duration_ns=each.duration_ns,
                    cause=why.cause,
                    changed=why.changed,
                    reason=why.reason,
                    source=source,
                    program=each.program.part if each.program else None,
                    start_ns=each.start_ns,
                    host=space.hosts[each.host],
                )
            )
            is_later = bool(marked) and each.start_ns >= begins[marked[0]] + table["duration_ns"].iloc[marked[0]]
            is_set_up = bool(marked) and each.start_ns < begins[marked[0]]
            if why.is_again and not is_set_up and (is_later or (why.remedy and why.cause)):
                self.again[each.host, each.function or ""].append(at)
        self.recorded_ns = int((space.start_ns + space.duration_ns).max() - space.start_ns.min()) if self.every else 0

    @property
    def times(self) -> pd.DataFrame:
        rows = np.array([(each.host, each.start_ns, each.end_ns) for each in self.every], np.int64).reshape(-1, 3)
        return pd.DataFrame(rows, columns=["host", "start_ns", "end_ns"])

    def total_ns(self, rows: Sequence[int]) -> int:
        """Hosts compile side by side, so it is that of the one that takes longest."""
        by_host = Counter[int]()
        for each in map(self.every.__getitem__, rows):
            by_host[each.host] += each.duration_ns
        return min(max(by_host.values(), default=0), self.recorded_ns)

    @cached_property
    def recompiled(self) -> dict[str, list[int]]:
        """By function, the costliest first, the rows of its recompiles on the host where they took longest."""
        found: dict[str, list[int]] = {}
        for (_, function), rows in sorted(self.again.items(), key=lambda item: -self.total_ns(item[1])):
            found.setdefault(function, rows)
        return found

    def causes(self, function: str) -> str:
        """As in "2 for a new shape of x, 1 with the same shapes"."""
        rows = [self.rows[at] for at in self.recompiled[function]]
        words = {SHAPE: "for a new shape or type of {}", OTHER: "with the same shapes", None: "for an unknown reason"}
        counts = Counter(
            f"for a new sharding of {each.changed}"
            if each.cause == OTHER and each.changed
            else words[each.cause].format(each.changed)
            for each in rows
        )
        return listed((f"{count:,} {why}" if len(counts) > 1 else why for why, count in counts.most_common()), 3)

    def sentence(self) -> str | None:
        if not self.every:
            return None
        total = self.total_ns(range(len(self.every)))
        lead = f"Compiling takes {format_ns(total)} of the {format_ns(self.recorded_ns)} recorded"
        if not (function := next(iter(self.recompiled), None)):
            return lead
        return (
            f"{lead}: {function} is compiled again {_times(len(self.recompiled[function]))} ({self.causes(function)})"
        )

    def findings(self) -> Iterator[Finding]:
        for function, rows in self.recompiled.items():
            total, whys = self.total_ns(rows), [self._why[self.every[at]][0] for at in rows]
            source = next(filter(None, (self.rows[at].source for at in rows)), None)
            # One example of each kind of cause.
            examples = {each.remedy: each for each in reversed(whys)}
            told = (
                f"{each.reason} {each.remedy or 'It is an eager op: move it into a jitted function with fixed shapes.'}"
                for each in list(reversed(examples.values()))[:3]
            )
            message = (
                f"{function}{f' ({source})' if source else ''} was compiled again {_times(len(rows))}, which took "
                f"{format_ns(total)}, or {format_share(total, self.recorded_ns)} of the recording. {' '.join(told)}"
            )
            yield finding("recompiles", message, function)


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
