"""A side's program with the files that belong to it."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from lowerlens.base.arguments import as_path, check_type
from lowerlens.base.artifact import Artifact, refuse_cut_off
from lowerlens.base.errors import FileError, MismatchError, UsageError
from lowerlens.base.units import listed
from lowerlens.formats.executorch.etrecord.record import Record
from lowerlens.formats.executorch.pte.bundle import Bundle
from lowerlens.formats.executorch.pte.datafile import DataFile
from lowerlens.formats.executorch.pte.program import Program, contents_of
from lowerlens.formats.loader import as_artifact, load
from lowerlens.models.rewrite import Rewrite
from lowerlens.wire.atomic_file import save_source

T = TypeVar("T")
A = TypeVar("A", bound=Artifact)
SIDES = ("baseline", "candidate")


class Build(NamedTuple):
    side: str
    name: str
    # What its files in the recording are named after.
    stem: str
    program: Program
    data: list[Path]
    record: Path | None
    # By method, its own position for each of the baseline's inputs. One that is not here has the baseline's order.
    orders: Mapping[str, Sequence[int]]

    @property
    def pte(self) -> Program:
        """The program, out of its bundle."""
        return self.program.program if isinstance(self.program, Bundle) else self.program

    def in_shared_order(self, method: str, items: Sequence[T]) -> list[T]:
        return [items[at] for at in self.orders.get(method, range(len(items)))]


def open_build(given: object, side: str) -> Build:
    files = [_open_file(item, side) for item in (given if isinstance(given, list | tuple) else [given])]
    programs = [file for file in files if isinstance(file, Program)]
    records = [Path(file.name) for file in files if isinstance(file, Record)]
    if len(programs) != 1 or len(records) > 1:
        raise UsageError(f"The {side} must be one .pte or .bpte, with any .ptd files and at most one .etrecord.")
    program, path = programs[0], Path(programs[0].name)
    stem = _stem(path)
    # Whatever data a loaded program was given, its file tells what it needs.
    data = [file for file in files if isinstance(file, DataFile)]
    if not contents_of(program).context.owns_data:
        alone: Program = load(path) if path.is_file() else program
        data = data or _data_beside(alone, stem, side)
        _check_data(alone, data, side)
    records += _records_beside(path, stem)
    if contents_of(program).context.is_renumbered:
        records = []  # Those are of the program before its rewrite, and `save` writes its own.
    # A review passes over hidden files.
    stem = stem.lstrip(".") if path.is_file() else ""
    return Build(
        side, program.name, stem or "model", program, [Path(each.name) for each in data], next(iter(records), None), {}
    )


def _open_file(item: Any, side: str) -> Artifact:
    item = item.after if isinstance(item, Rewrite) else item
    check_type(item, side, str | os.PathLike | Artifact, "a path or a loaded program, or a list of paths")
    file = as_artifact(item if isinstance(item, Artifact) else as_path(item, side), side)
    if not isinstance(file, Program | DataFile | Record):
        raise UsageError(f"{file.name}: is of kind {file.kind}, but the {side} must be an ExecuTorch program.")
    if not isinstance(file, Program) and not Path(file.name).is_file():
        raise UsageError(f"The {side}'s {file.kind} must be a file, which can be copied.")
    return _whole(file)


def _whole(artifact: A) -> A:
    refuse_cut_off(artifact)
    return artifact


def _beside(path: Path) -> list[Path]:
    return sorted(each for each in path.parent.glob("*") if each.is_file()) if path.is_file() else []


def _messages(program: Program, code: str) -> list[str]:
    findings = program.findings
    return list(findings.loc[findings["code"] == code, "message"])


def _data_beside(program: Program, stem: str, side: str) -> list[DataFile]:
    """The one of its own name; else those that hold something that it lacks, if no two hold the same."""
    path = Path(program.name)
    found = [each for each in _beside(path) if each.suffix == ".ptd"]
    if own := [each for each in found if each.stem == stem]:
        return [_whole(load(own[0]))]
    if not found or not (lacking := _messages(program, "external_data_missing")):
        return []
    loaded = [load(each) for each in [each for each in found if each.name.startswith(f"{stem}.")] or found]
    useful: list[DataFile] = [
        _whole(each) for each in loaded if _messages(load(path, data=each), "external_data_missing") != lacking
    ]
    if max(Counter(key for each in useful for key in set(each.named_data["key"])).values(), default=0) > 1:
        raise UsageError(
            f"{path}: its weights could be those of {listed(Path(each.name).name for each in useful)}. {_give(side)}"
        )
    return useful


def _give(side: str) -> str:
    return f"Give the {side} as a list of its .pte and its .ptd files (--{side}-with on the command line)."


def _check_data(program: Program, data: list[DataFile], side: str) -> None:
    if len({Path(each.name).stem for each in data}) < len(data):
        raise UsageError(f"Two of the {side}'s .ptd files have one name, and could not lie in one folder.")
    if data and not Path(program.name).is_file():
        return  # A program in memory takes no further data, so the runtime will have to tell.
    joined = load(Path(program.name), data=data) if data else program
    if _messages(joined, "external_data_missing"):
        raise FileError(f"{program.name}: keeps weights in a .ptd file that was not found. {_give(side)}")
    if problems := _messages(joined, "external_data_mismatch"):
        raise MismatchError(f"{program.name}: does not fit {listed(each.name for each in data)}. {problems[0]}")


def open_program(given: object) -> Program:
    """A rewrite stands for its result. A path is loaded with the record and the data that lie beside it."""
    check_type(
        given, "program", str | os.PathLike | Program | Rewrite, "an ExecuTorch program, a rewrite of one or a path"
    )
    program = _open_file(given, "program")
    check_type(program, "program", Program, "an ExecuTorch program")
    assert isinstance(program, Program)
    if not isinstance(given, str | os.PathLike):
        return program
    path = Path(program.name)
    stem = _stem(path)
    joined: Program = load(
        path, data=_data_beside(program, stem, "program"), etrecord=next(iter(_records_beside(path, stem)), None)
    )
    return joined


def data_paths(program: Program, folder: Path) -> list[Path]:
    """The .ptd files that it was loaded with, saved in a new folder; or else those beside it."""
    sources = [
        extent.source
        for data in contents_of(program).data
        for extent in [each.extent for each in data.entries if each.extent][:1]
    ]
    if not sources:
        return open_build(program, "program").data if _messages(program, "external_data_missing") else []
    folder.mkdir()
    return [save_source(source, folder / f"{number}.ptd", False, False) for number, source in enumerate(sources)]


def _stem(path: Path) -> str:
    return re.sub(r"\.b?pte(\.\w+)?$", "", path.name)


def _records_beside(path: Path, stem: str) -> list[Path]:
    return [each for each in _beside(path) if re.fullmatch(rf"{re.escape(stem)}\.etrecord(\.\w+)?", each.name)]


def copy_build(build: Build, folder: Path, with_record: bool = True) -> tuple[Path, list[Path]]:
    """The copies are what is run, so a new export during the recording changes nothing."""
    if build.record:
        packing = build.record.suffix if build.record.stem.endswith(".etrecord") else ""
        shutil.copyfile(build.record, folder / f"{build.stem}.etrecord{packing}")
    data = [Path(shutil.copyfile(each, folder / f"{each.stem}.ptd")) for each in build.data]
    path, contents = folder / f"{build.stem}.pte", contents_of(build.pte)
    if with_record and contents.context.owns_data and contents.data:
        data.append(path.with_suffix(".ptd"))
    return build.pte.save(path, progress=False) if with_record else save_source(
        contents_of(build.pte).source, path, False, False
    ), data
