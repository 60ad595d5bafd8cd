"""The programs of a profile, joined with the HLO that the profile or the user has."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from lowerlens.base.errors import FormatError, MismatchError
from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import listed
from lowerlens.formats.xla.fields import text
from lowerlens.formats.xla.hlo.module import HloModule
from lowerlens.formats.xla.hlo.program import Hlo, module_in, parse_proto
from lowerlens.formats.xla.parts import part_names
from lowerlens.formats.xla.profile.xspace import Embedded
from lowerlens.formats.xla.thunks.executable import Executable, contents_of

# Many kernels launched as one graph. It is no instruction.
COMMAND_BUFFER = re.compile(r"command_buffer([._][0-9]+)*")


@dataclass(eq=False)
class ProfiledProgram:
    name: str
    program_id: int | None
    # The names in its events. Empty for one that did not run.
    ops: set[str] = field(default_factory=set)
    # Its name among the others, and that of the file that they are in.
    part: str = ""
    file: str = ""
    embedded: Embedded | None = None
    given: Hlo | Executable | None = None
    # Several of the embedded modules fit its events.
    is_ambiguous: bool = False

    @cached_property
    def hlo(self) -> Hlo | None:
        """Its own, and not the user's."""
        if self.embedded is None:
            return None
        return Hlo(f"{self.file}/{self.part}", parse_proto(self.embedded.proto), part=self.part)

    @property
    def artifact(self) -> Hlo | Executable | None:
        return self.given or self.hlo

    @property
    def module(self) -> HloModule | None:
        return None if self.artifact is None else hlo_of(self.artifact)

    @property
    def method(self) -> str:
        """What its schedule calls it."""
        return hlo_of(self.given).name if self.given else self.part

    @cached_property
    def steps(self) -> dict[str, int]:
        """For an instruction, its step in the schedule of `artifact`, or the step that it lies inside."""
        if isinstance(self.artifact, Executable):
            nodes = list(enumerate(contents_of(self.artifact).nodes))
            ranked = sorted(nodes, key=lambda item: item[1].category not in ("kernel", "library", "collective"))
            return {node.annotation: at for at, node in reversed(ranked)}
        found: dict[str, int] = {}
        for at, node in enumerate(self.module.flow.steps if self.module else ()):
            if self.module and node.instruction.opcode == "async-start":
                found |= {each.name: at for each, _ in self.module.index.inside(node.instruction)}
            found[node.name] = at
        return found


def hlo_of(artifact: Hlo | Executable) -> HloModule:
    return module_in(artifact) if isinstance(artifact, Hlo) else contents_of(artifact).hlo


def _unknown_ops(ops: Iterable[str], known: Iterable[str]) -> list[str]:
    return sorted(op for op in set(ops).difference(known) if not COMMAND_BUFFER.fullmatch(op))


class _Namesakes:
    """The modules that a host embedded under one name. Each is read at most once, however many programs ran."""

    def __init__(self) -> None:
        self.modules: list[Embedded] = []
        self._fitting: dict[frozenset[str], list[Embedded]] = {}

    @cached_property
    def _by_id(self) -> dict[int | None, Embedded]:
        return {each.program_id: each for each in reversed(self.modules)}

    @cached_property
    def _by_names(self) -> dict[frozenset[str], dict[Hashable, Embedded]]:
        """By the names of their instructions, and then by the shapes of those."""
        found = defaultdict[frozenset[str], dict[Hashable, Embedded]](dict)
        for each in self.modules:
            shapes = _shapes(each)
            found[frozenset(name for name, _ in shapes)].setdefault(shapes, each)
        return found

    def match(self, program: ProfiledProgram) -> None:
        """After a hit in the compilation cache the events have another id than the module, so the ops must decide."""
        own = self._by_id.get(program.program_id)
        is_sure = len(self.modules) == 1 or program.program_id
        if own and (is_sure or not _unknown_ops(program.ops, (name for name, _ in _shapes(own)))):
            program.embedded = own
            return
        if (ops := frozenset(op for op in program.ops if not COMMAND_BUFFER.fullmatch(op))) not in self._fitting:
            fitting = (each for names, alike in self._by_names.items() if ops <= names for each in alike.values())
            self._fitting[ops] = list(islice(fitting, 2))
        program.is_ambiguous = len(self._fitting[ops]) > 1
        program.embedded = self._fitting[ops][0] if len(self._fitting[ops]) == 1 else None


def _shapes(embedded: Embedded) -> frozenset[tuple[str, bytes]]:
    every = (each for body in parse_proto(embedded.proto).hlo_module.computations for each in body.instructions)
    return frozenset((text(each.name), each.shape.SerializeToString()) for each in every)


def join_programs(
    file: str, ran: list[tuple[int, ProfiledProgram]], embedded: list[Embedded]
) -> tuple[list[ProfiledProgram], list[ProfiledProgram], list[Finding]]:
    """`ran` has each host's programs in order of their first op. Gives the one that each is, then all, then findings.

    Ids are counters of one process. Hosts run the same functions in the same order, so that pairs their programs.
    """
    joined: dict[tuple[str, int], ProfiledProgram] = {}
    seen, same, findings, used = Counter[tuple[int, str]](), [], [], set[tuple[str, int | None]]()
    namesakes = defaultdict[tuple[int, str], _Namesakes](_Namesakes)
    for each in embedded:
        namesakes[each.host, each.name].modules.append(each)
    for host, own in ran:
        program = joined.setdefault((own.name, seen[host, own.name]), own)
        seen[host, own.name] += 1
        try:
            namesakes[host, own.name].match(own)
            if own.embedded:
                used.add((own.name, own.embedded.program_id))
                parse_proto(own.embedded.proto)
        except FormatError:
            own.embedded = None
            findings.append(finding("damaged_hlo", f"The HLO of {own.name} is damaged, and left out.", own.name))
        program.ops |= own.ops
        program.embedded = program.embedded or own.embedded
        same.append(program)
    idle = {(each.name, each.program_id): each for each in embedded if (each.name, each.program_id) not in used}
    running, others = list(joined.values()), [ProfiledProgram(*key, embedded=each) for key, each in idle.items()]
    # One that ran keeps its plain name, however many others were compiled from its function.
    keys = [(each.name, each.program_id) for each in (*running, *others)]
    parts = part_names(keys[: len(running)]) + part_names(keys)[len(running) :]
    for program, part in zip((*running, *others), parts, strict=True):
        program.part, program.file = part, file
    return same, [*running, *others], findings


def _disagreement(program: ProfiledProgram, given: HloModule) -> str | None:
    if unknown := _unknown_ops(program.ops, given.index.by_name):
        return f"it lacks {listed(unknown, 3)}, which {program.part} ran"
    if program.hlo is None:
        return None
    own = module_in(program.hlo)
    for op in sorted(program.ops.intersection(own.index.by_name)):
        theirs, ours = (each.shapes.of(each.index.by_name[op].stored.shape).text for each in (given, own))
        if theirs != ours:
            return f"its {op} gives {theirs}, and that of {program.part} gives {ours}"
    return None


def attach(given: Hlo | Executable, programs: list[ProfiledProgram]) -> None:
    module, running = hlo_of(given), [each for each in programs if each.ops]
    reasons = {each: _disagreement(each, module) for each in running if each.name == module.name}
    fitting = [each for each, reason in reasons.items() if reason is None]
    if len(fitting) == 1:
        fitting[0].given = given
        return
    reason = (
        f"it is {module.name or 'nameless'}, and what ran is {listed(each.part for each in running) or 'no op of XLA'}"
    )
    if fitting:
        reason = f"it fits {listed(each.part for each in fitting)} alike. Record the profile with its HLO"
    elif reasons:
        reason = str(next(iter(reasons.values())))
    raise MismatchError(f"cannot be joined with {given.name}: {reason}.")


def program_findings(programs: list[ProfiledProgram]) -> Iterator[Finding]:
    for program in (each for each in programs if each.ops):
        part, module = program.part, program.module
        if module is None:
            why = "several modules of its name fit its events" if program.is_ambiguous else "the profile lacks its HLO"
            message = (
                f"The ops of {part} have no modules, and its loops and collectives are recognized only by their "
                f"names: {why}. Give the compiled function or its cache entry as program=."
            )
            yield finding("no_hlo", message, part)
        elif unknown := _unknown_ops(program.ops, module.index.by_name):
            yield finding("unknown_op", f"The HLO of {part} lacks ops that ran: {listed(unknown)}.", part)
        if any(map(COMMAND_BUFFER.fullmatch, program.ops)):
            message = (
                f"Kernels of {part} ran in command buffers, which hide their ops and modules. Record again with "
                "XLA_FLAGS=--xla_gpu_enable_command_buffer= (and nothing after the equals sign)."
            )
            yield finding("command_buffers", message, part)
