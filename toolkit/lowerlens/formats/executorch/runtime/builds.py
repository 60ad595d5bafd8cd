"""The programs that are to be run, each with its data files and its record."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from lowerlens.base.artifact import Artifact, joining_findings, refuse_cut_off
from lowerlens.base.errors import FileError, FormatError, MismatchError, UsageError
from lowerlens.base.findings import CUT_OFF
from lowerlens.base.units import listed
from lowerlens.formats.companions import stem_of
from lowerlens.formats.executorch.etrecord.record import Record, source_of
from lowerlens.formats.executorch.etrecord.renumbering import write_record
from lowerlens.formats.executorch.pte import checks
from lowerlens.formats.executorch.pte.bundle import Bundle
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.formats.executorch.pte.datafile import DataFile, named_weights_of
from lowerlens.formats.executorch.pte.program import Program, contents_of
from lowerlens.formats.loader import Opener, as_artifact
from lowerlens.wire.atomic_file import save_source, saving
from lowerlens.wire.source import Source

T = TypeVar("T")
SIDES = ("baseline", "candidate")


class Build(NamedTuple):
    # What messages call it, and what its folder is named.
    side: str
    program: Program
    # What its files in a recording are named after.
    stem: str = "model"
    # By method, its own position for each of the first build's inputs. One that is not here has that build's order.
    orders: Mapping[str, Sequence[int]] = MappingProxyType({})

    @property
    def name(self) -> str:
        return self.program.name

    @property
    def pte(self) -> Program:
        """The program, out of its bundle."""
        return self.program.program if isinstance(self.program, Bundle) else self.program

    @property
    def data(self) -> list[Source]:
        return [each.source for each in contents_of(self.program).data]

    @property
    def record(self) -> Record | None:
        return contents_of(self.program).context.record

    def in_shared_order(self, method: str, items: Sequence[T]) -> list[T]:
        return [items[at] for at in self.orders.get(method, range(len(items)))]


def open_program(given: object, argument: str = "program") -> Program:
    """For an argument that takes an ExecuTorch program, in any form that `load` takes."""
    return _program(as_artifact(given, argument), argument)


def open_builds(given: Mapping[str, Any]) -> list[Build]:
    """By its side, each is a program as `load` takes it, or a list of one with its data files and its record."""
    opener = Opener()
    return [_build(opener, each, side) for side, each in given.items()]


def runnable(program: Program, side: str) -> Build:
    """Raises unless the program has all of its weights."""
    contents = contents_of(program)
    for data in contents.data:
        for problem in (each for each in data.findings if each.code == CUT_OFF):
            raise FormatError(f"{data.source.name} is cut off. {problem.message}")
    if contents.lacking_keys:
        refusals = "".join(f" {each.message}" for each in joining_findings(program) if each.place == "data")
        raise FileError(
            f"{program.name} keeps weights in a .ptd file that was not found.{refusals or ' Load it with data=.'} "
            f"Or give the {side} as a list of its .pte and its .ptd files"
            + (f" (--{side}-with on the command line)." if side in SIDES else ".")
        )
    supplied = {entry.key: len(entry.extent or b"") for entry in contents.entries}
    for problem in checks.external_findings(contents.wanted_keys(), supplied) if contents.data else ():
        files = listed(each.source.name for each in contents.data)
        raise MismatchError(f"{program.name} does not fit {files}. {problem.message}")
    return Build(side, program, _file_stem(program.name) or "model")


def _file_stem(name: str) -> str:
    """Nothing for a label such as `<bytes>`. A review passes over hidden files, so none begins with a dot."""
    return "" if name.startswith("<") else stem_of(name).lstrip(".")


def _program(artifact: Artifact, argument: str) -> Program:
    if not isinstance(artifact, Program):
        raise UsageError(
            f"{artifact.name} is of kind {artifact.kind}, but the {argument} must be an ExecuTorch program."
        )
    refuse_cut_off(artifact)
    return artifact


def _build(opener: Opener, given: Any, side: str) -> Build:
    files = [opener.open(each, side) for each in (given if isinstance(given, list | tuple) else [given])]
    data, records = ([each for each in files if isinstance(each, kind)] for kind in (DataFile, Record))
    programs = [_program(each, side) for each in files if len(files) == 1 or each not in (*data, *records)]
    if len(programs) != 1 or len(records) > 1:
        raise UsageError(f"The {side} must be one .pte or .bpte, with any .ptd files and at most one .etrecord.")
    return runnable(_given_with(programs[0], data, records) if data or records else programs[0], side)


def _given_with(program: Program, data: Sequence[Any], records: Sequence[Any]) -> Program:
    contents = contents_of(program)
    attached = tuple(map(named_weights_of, data)) or contents.data
    context = contents.context._replace(record=records[0]) if records else contents.context
    if isinstance(program, Bundle):
        return Bundle(contents.source, attached, context)
    return Program(PteContents(contents.source, attached, context=context))


def copy_build(build: Build, folder: Path, with_record: bool = True) -> tuple[Path, list[Path]]:
    """The copies are what is run, so a new export during the recording changes nothing."""
    contents = contents_of(build.pte)
    if with_record and (record := build.record):
        if contents.context.is_renumbered:
            with saving(folder / f"{build.stem}.etrecord", False) as file:
                write_record(record, file)
        else:
            save_source(source_of(record), folder / f"{build.stem}.etrecord", False, False)
    stems = [build.stem if contents.context.owns_data else _file_stem(each.name) or build.stem for each in build.data]
    if len(set(stems)) < len(stems):
        stems = [f"{build.stem}.{number}" for number in range(len(stems))]
    data = [
        save_source(each, folder / f"{stem}.ptd", False, False) for each, stem in zip(build.data, stems, strict=True)
    ]
    return save_source(contents.source, folder / f"{build.stem}.pte", False, False), data
