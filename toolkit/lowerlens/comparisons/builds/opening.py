"""Turn the arguments of `compare` into builds, each with its name, its program and any traces."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from lowerlens.base.arguments import as_path, is_local_path
from lowerlens.base.artifact import Artifact, capabilities_of, joining_findings, label_of, refuse_cut_off, title_of
from lowerlens.base.errors import ArgumentTypeError, UsageError
from lowerlens.base.findings import Finding
from lowerlens.base.units import encodable, listed
from lowerlens.comparisons.gate import Ledger
from lowerlens.comparisons.outputs import Outputs, kept_beside
from lowerlens.comparisons.sides import check_recordings
from lowerlens.comparisons.trace_files import TraceOpener, expand, listed_items
from lowerlens.formats.functions import compiled
from lowerlens.formats.loader import Opener
from lowerlens.formats.table import FORMATS, format_of_folder
from lowerlens.models.rewrite import Rewrite
from lowerlens.wire.compression import unpacked

_RUNNABLE_SUFFIXES = {suffix for each in FORMATS if each.records_in for suffix in each.suffixes}


class BuildRun(NamedTuple):
    # What the runner said, if it failed.
    error: str | None
    peak_bytes: int | None = None


class Build(NamedTuple):
    name: str
    # Its program or, where that is not known, its first trace.
    artifact: Artifact
    # One for each process.
    traces: Sequence[Artifact]
    findings: Sequence[Finding]
    # Only if `compare` ran it.
    run: BuildRun | None = None
    # By method, if a recording kept them.
    outputs: Outputs | None = None


def listed_builds(given: Any) -> list[Any]:
    if listed_items(given) is not given or isinstance(given, Set):
        raise ArgumentTypeError(f"builds must be a dict by name or a list, not {type(given).__name__}.")
    items = list(given.values() if isinstance(given, Mapping) else given)
    if not items:
        raise UsageError("builds is empty. Give a dict by name, or a list.")
    return items


def open_builds(items: Sequence[Any], keys: Sequence[object], ns_per_tick: float | None) -> list[Build]:
    """Without `keys`, they are named after their files."""
    names = [encodable(str(name)) for name in keys]
    if unfit := [name for name, count in Counter(names).items() if count > 1 or not name.strip()]:
        raise UsageError(f"Each build needs a name of its own, and {unfit[0]!r} cannot be one.")
    labels = list(map(repr, names)) or [str(number) for number in range(1, len(items) + 1)]
    builds = [_open(compiled(item), f"build {label}", ns_per_tick) for item, label in zip(items, labels, strict=True)]
    names = names or _names(items, builds)
    return [build._replace(name=name) for build, name in zip(builds, names, strict=True)]


def _open(given: Any, label: str, ns_per_tick: float | None) -> Build:
    items, named, found = list(listed_items(given)), list[Any](), list[Artifact]()
    among, opener = TraceOpener(ns_per_tick), Opener(shared={"ns_per_tick": ns_per_tick})
    for item in items:
        paths = list(expand(item)) if is_local_path(item) and not _is_dump(item) else [(item, True)]
        loose = (among.open(path, False) for path, is_named in paths if not is_named)
        found += (traces := list(filter(None, loose)))
        named += (path for path, is_named in paths if is_named or (not traces and _is_runnable(path)))
    found += opener.together(named) if len(named) > 1 else (opener.open(each, label) for each in named)
    traces = [each for each in found if capabilities_of(each).profile]
    programs = [each for each in found if each not in traces and capabilities_of(each).operations]
    if not traces and len(programs) != 1:
        files = listed(f"{label_of(each)} ({title_of(each)})" for each in programs or found)
        raise UsageError(
            f"The {label} must be one program, or the traces of one, but it has "
            f"{files or f'neither in {listed(items)}'}."
        )
    artifact = programs[0] if not traces else capabilities_of(traces[0]).program or traces[0]
    refuse_cut_off(artifact)
    check_recordings(ledger := Ledger(), label, items)
    doubts = (each for trace in traces for each in joining_findings(trace) if each.severity != "note")
    return Build(label, artifact, traces, [*ledger.findings, *doubts], None, kept_beside(each.name for each in traces))


def _is_dump(item: Any) -> bool:
    """A folder that is one artifact, and holds no times."""
    path = as_path(item)
    return os.path.isdir(path) and (found := format_of_folder(path)) is not None and "timeline" not in found.models  # noqa: PTH112


def _is_runnable(path: Path) -> bool:
    return unpacked(path).suffix.lower() in _RUNNABLE_SUFFIXES


def _names(items: Iterable[Any], builds: Sequence[Build]) -> list[str]:
    """Each by its file, else by its folder too, else with its number."""
    choices = [_choices(item, build.artifact) for item, build in zip(items, builds, strict=True)]
    counts = Counter(name for own in choices for name in set(own))
    names = [next((name for name in own if counts[name] == 1), own[0]) for own in choices]
    while len(set(names)) < len(names):
        names = [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]
    return list(map(encodable, names))


def _choices(item: Any, artifact: Artifact) -> list[str]:
    if isinstance(item, Rewrite):
        call = re.sub(r"^(\w+\.)+|program(, )?", "", item.call)
        return [call.partition("(")[0], call]
    is_folder = is_local_path(item) and os.path.isdir(item)  # noqa: PTH112
    path = PurePath(os.path.abspath(item) if is_folder else artifact.name)  # noqa: PTH100
    stem = path.name if is_folder else unpacked(Path(path)).stem
    return [stem, f"{path.parent.name}/{stem}"] if path.parent.name else [stem]
