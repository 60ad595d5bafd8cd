"""The folder that `--xla_dump_to` fills: for each program, its HLO at several stages, and its buffer assignment."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lowerlens.base.artifact import Artifact, Capabilities, View, capabilities_of, choose, findings_of, model_of
from lowerlens.base.errors import FileError, LowerlensError, about_file
from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import frame, frame_of, stacked
from lowerlens.base.gc_pause import collector_paused
from lowerlens.base.model import Model
from lowerlens.base.units import counted, listed
from lowerlens.formats.xla.hlo.collectives import CollectiveRow
from lowerlens.formats.xla.hlo.mesh import shardy_mesh
from lowerlens.formats.xla.hlo.model_names import Tree, name_all, name_arguments
from lowerlens.formats.xla.hlo.program import HOW_TO_GET_MEMORY, Hlo, module_in, parse_proto
from lowerlens.formats.xla.hlo.schema import DEVICES_ATTRIBUTE
from lowerlens.formats.xla.hlo.tables import ParameterRow
from lowerlens.formats.xla.hlo.text.assignment import name_wrapped_roots, read_assignment
from lowerlens.formats.xla.hlo.text.reader import read_text
from lowerlens.formats.xla.parts import by_program, part_names, settings_in, unpacked
from lowerlens.models.profile.model import OPERATIONS
from lowerlens.wire.compression import compression_of, decompress_start
from lowerlens.wire.source import Source, open_source
from lowerlens.wire.text import decode_text

# As `FilenameFor` in xla/service/dump.cc has it: a time stamp if one is asked for, the module's number, its name unless
# the file's name would be too long, `cl_NUMBER` in Google's builds such as the TPU's, and the stage.
_FILE = re.compile(
    r"(?:([0-9]{1,20})\.)?module_([0-9]{1,18})\.(.+?)"
    r"(\.hlo\.pb|-buffer-assignment\.txt|-live-range\.txt|\.txt)(?:\.gz|\.zst)?"
)
# A name can hold dots, and so can a stage: that of a pass, and that of a GPU such as `sm_9.0a`. The first fit counts.
_NAME_AND_STAGE = (
    re.compile(r"(?:(.+)\.)?cl_[0-9]+\.(.+)"),
    re.compile(r"(?:(.+)\.)?([0-9]{4,}\..+\.after_.+\.before_.+)"),
    re.compile(r"(?:(.+)\.)?(sm_[0-9]+\.[^.]+)"),
    re.compile(r"(?:(.+)\.)?([^.]*)"),
)
_PROTO, _TEXT, _ASSIGNMENT, _LIVE_RANGES = ".hlo.pb", ".txt", "-buffer-assignment.txt", "-live-range.txt"
_FIRST, _LAST = "before_optimizations", "after_optimizations"
# Files by their stages and endings.
_Stages = dict[str, dict[str, Source]]


class ProgramRow(NamedTuple):
    program: str
    module_name: str
    program_id: int
    stages: tuple[str, ...]
    has_memory: bool
    size_bytes: int


@dataclass
class _Program:
    name: str
    number: int
    # In the order of compilation, each with its files by their endings.
    stages: _Stages = field(default_factory=dict)

    @property
    def last(self) -> str:
        return next(reversed(self.stages))

    @property
    def has_memory(self) -> bool:
        files = self.stages[self.last]
        return _ASSIGNMENT in files or (_PROTO in files and self.last.endswith(_LAST))

    @property
    def size_bytes(self) -> int:
        files = self.stages[self.last]
        return (files.get(_TEXT) or files[_PROTO]).size


def _holds_hlo(stage: str, files: dict[str, Source]) -> bool:
    """Reports and listings of thunks end in `.txt` too."""
    if _PROTO in files or _TEXT not in files:
        return _PROTO in files
    if stage.endswith((_FIRST, _LAST)):
        return True
    head = files[_TEXT].head(64)
    if codec := compression_of(head):
        head = decompress_start(files[_TEXT].whole(), codec, 64)
    return head.startswith(b"HloModule")


def _files(folder: Path) -> dict[tuple[int, str], dict[int | None, _Stages]]:
    """By the module's number and name, and then by time stamp."""
    files, names = [], defaultdict[tuple[str | None, str], set[str]](set)
    for path in sorted(folder.glob("*module_*")):
        if (match := _FILE.fullmatch(path.name)) and path.is_file():
            name, stage = next(split.groups() for form in _NAME_AND_STAGE if (split := form.fullmatch(match[3])))
            files.append((match, name, stage, open_source(path, "source")))
            names[match[1], match[2]].update([name] if name else [])
    found: dict[tuple[int, str], dict[int | None, _Stages]] = defaultdict(dict)
    for match, name, stage, source in files:
        stamp, number = match[1], match[2]
        # A file without a name belongs to the only module that has its number.
        known = names[stamp, number]
        name = name or (min(known) if len(known) == 1 else f"module_{number}")
        stages = found[int(number), name].setdefault(int(stamp) if stamp else None, {})
        stages.setdefault(stage, {})[match[4]] = source
    return found


def _compilations(stamped: dict[int | None, _Stages]) -> list[_Stages]:
    """With time stamps, runs do not write over each other's files. A file that comes again is of another run."""
    runs: list[_Stages] = []
    for stamp in sorted(stamped, key=lambda stamp: (stamp is None, stamp)):
        stages = stamped[stamp]
        if not runs or any(files.keys() & runs[-1].get(stage, {}).keys() for stage, files in stages.items()):
            runs.append({})
        for stage, files in stages.items():
            runs[-1].setdefault(stage, {}).update(files)
    return runs


def _programs(folder: Path) -> list[_Program]:
    programs = []
    for (number, name), stamped in sorted(_files(folder).items()):
        for stages in _compilations(stamped):
            order = sorted(stages, key=lambda stage: (stage.endswith(_LAST), not stage.endswith(_FIRST), stage))
            if kept := {stage: stages[stage] for stage in order if _holds_hlo(stage, stages[stage])}:
                programs.append(_Program(name, number, kept))
    return programs


def _read_stage(files: dict[str, Source], part: str) -> Hlo:
    source = files.get(_PROTO) or files[_TEXT]
    with about_file(source.name), collector_paused():
        data = unpacked(source)
        proto, findings = (parse_proto(data), []) if _PROTO in files else read_text(decode_text(data))
        if _ASSIGNMENT in files and not proto.buffer_assignment.buffer_allocations:
            if _LIVE_RANGES in files:
                name_wrapped_roots(proto.hlo_module, decode_text(unpacked(files[_LIVE_RANGES])))
            findings += read_assignment(decode_text(unpacked(files[_ASSIGNMENT])), proto)
        return Hlo(source.name, proto, findings, part)


def _name_axes(hlo: Hlo, program: _Program) -> None:
    """Optimizing drops the names of the mesh's axes, which the first stage has."""
    module, first = module_in(hlo), program.stages.get(_FIRST, {})
    is_shared = module.stored.spmd_parameters_shardings or any(
        each.key == DEVICES_ATTRIBUTE for each in module.stored.frontend_attributes.map
    )
    if is_shared and (source := first.get(_PROTO) or first.get(_TEXT)):
        # A damaged first stage raises its error when it is asked for.
        with suppress(LowerlensError):
            module.given_mesh = shardy_mesh(unpacked(source))


class Dump(Artifact):
    """The programs in a folder of XLA's dumps. Each is read when it is first asked for. `load` makes one."""

    kind = "xla_dump"
    _title = "XLA dump"

    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder))
        if not (programs := _programs(folder)):
            raise FileError(
                "is a folder of XLA's dumps without any HLO. Dump again with --xla_dump_hlo_as_text, and with the "
                "compilation cache off, because a program that is not compiled is not dumped."
            )
        named = zip(part_names([(each.name, each.number) for each in programs]), programs, strict=True)
        # The model is the largest. The others mostly make its inputs.
        self._programs = dict(sorted(named, key=lambda item: -item[1].size_bytes))
        self._read: dict[tuple[str, str], Hlo] = {}
        # From `model=`, for the stages that are read later.
        self._trees: Sequence[Tree] = ()

    @frame
    def programs(self) -> pd.DataFrame:
        """One row per program, the largest first. `size_bytes` is that of the file of its last stage."""
        rows = (
            ProgramRow(part, each.name, each.number, tuple(each.stages), each.has_memory, each.size_bytes)
            for part, each in self._programs.items()
        )
        return frame_of(ProgramRow, rows)

    @frame
    def parameters(self) -> pd.DataFrame:
        """The arguments of each program at its last stage. `dims` and `size_bytes` are those on one device."""
        return by_program(ParameterRow, ((name, hlo.parameters) for name, hlo in self._readable()))

    @frame
    def collectives(self) -> pd.DataFrame:
        """The collectives of each program at its last stage, with the line that needs each."""
        return by_program(CollectiveRow, ((name, hlo.collectives) for name, hlo in self._readable()))

    def _readable(self) -> Iterator[tuple[str, Hlo]]:
        """The others are among the findings."""
        for name in self._programs:
            with suppress(LowerlensError):
                yield name, self.program(name)

    def program(self, name: str | None = None, stage: str | None = None) -> Hlo:
        """Read one program's HLO, joined with its buffer assignment if the stage has one.

        Args:
            name: A `program` of `programs`. By default the largest.
            stage: One of its `stages`, by default the last. `after_optimizations` names that stage for any device.

        Returns:
            The module.

        Raises:
            UsageError: There is no such program or stage.
            LowerlensError: Its file is damaged, or has changed since the folder was loaded.
        """
        with about_file(self.name):
            name = choose(self._programs, name, next(iter(self._programs)), "name")
            program = self._programs[name]
            stage = None if stage == _LAST and program.last.endswith(_LAST) else stage
            stage = choose(program.stages, stage, program.last, "stage")
        if (name, stage) not in self._read:
            self._read[name, stage] = _read_stage(program.stages[stage], name)
            _name_axes(self._read[name, stage], program)
            if self._trees:
                name_arguments(module_in(self._read[name, stage]), self._trees)
        return self._read[name, stage]

    def summary(self) -> dict[str, str]:
        """Summarize the folder in a few facts.

        Returns:
            Its programs, and the stages of the largest, each under a label.
        """
        name, largest = next(iter(self._programs.items()))
        return {
            "holds": f"{counted(len(self._programs), 'program')}: {listed(self._programs)}",
            "largest": f"{name}, at {counted(len(largest.stages), 'stage')}: {listed(largest.stages)}",
        }

    def _model_of(self, view: View, part: str | None) -> Model:
        return model_of(self.program(part), view)

    def _operations(self) -> pd.DataFrame:
        makers = (capabilities_of(self.program(name)).operations for name in self._programs)
        return stacked(OPERATIONS, (make() for make in makers if make))

    def _capabilities(self) -> Capabilities:
        planned = [name for name, each in self._programs.items() if each.has_memory]
        views: list[View] = ["layers", "schedule", "memory"] if planned else ["layers", "schedule"]
        models: dict[View, Callable[..., Model]] = {view: partial(self._model_of, view) for view in views}
        everything = list(self._programs)
        return Capabilities(
            models,
            planned or everything,
            self._operations,
            advice={"memory": HOW_TO_GET_MEMORY},
            phases=everything,
            parts_take_turns=True,
            settings=lambda: settings_in(hlo for _, hlo in self._readable()),
        )

    def _inspect(self) -> Iterator[Finding]:
        for name, program in self._programs.items():
            if not program.last.endswith(_LAST):
                message = f"{name} was dumped only up to {program.last}. Its compilation may have failed."
                yield finding("not_optimized", message, name)
            try:
                yield from (each._replace(place=name, part=name) for each in findings_of(self.program(name)))
            except LowerlensError as error:
                yield finding("unreadable_program", str(error), name)


def name_dump(dump: Dump, trees: Sequence[Tree]) -> None:
    name_all([module_in(hlo) for _, hlo in dump._readable()], trees)  # noqa: SLF001
    dump._trees = trees  # noqa: SLF001
