"""The two sides of any comparison: their names, files and modules, and whether a side's recording is complete."""

import os
from collections.abc import Hashable, Iterable, Set
from pathlib import PurePath
from typing import Any

from lowerlens.base.addresses import is_address
from lowerlens.base.arguments import as_path, is_local_path
from lowerlens.base.artifact import Artifact, is_rewritten, origin_of
from lowerlens.base.findings import finding
from lowerlens.base.units import listed
from lowerlens.comparisons.gate import Evidence, Ledger
from lowerlens.wire.compression import unpacked
from lowerlens.wire.manifest import MANIFEST, digest, read_manifest

SIDES = ("baseline", "candidate")


def file_identity(artifact: Artifact) -> Hashable:
    """The same for one file under any name or link. Content from memory is only ever itself."""
    if is_rewritten(artifact):
        return id(artifact)
    # An address with a query has no origin. Its name leaves the query out, and so may be another file's too.
    if is_address(artifact.name) and origin_of(artifact):
        return artifact.name
    try:
        found = os.stat(artifact.name)  # noqa: PTH116 - a label need not be a valid path
    except (OSError, ValueError):
        return id(artifact)
    return found.st_dev, found.st_ino or os.path.realpath(artifact.name)


def check_recordings(ledger: Ledger, side: str, given: Iterable[Any]) -> list[str] | None:
    """A folder that `record` wrote must hold what it wrote. Gives the methods that were recorded, if any were."""
    methods: list[str] = []
    folders = (as_path(each) for each in given if is_local_path(each))
    for folder in (each for each in folders if os.path.isfile(each / MANIFEST)):  # noqa: PTH113 - it never raises
        manifest, held = read_manifest(folder), {path.name: path for path in folder.iterdir() if path.is_file()}
        # A file that has been compressed since is checked as any other is: when it is read.
        packed = {unpacked(path).name for path in held.values()} - set(held)
        lost = [
            name
            for name, recorded in manifest.files.items()
            if name not in packed and (name not in held or digest(held[name]) != recorded)
        ]
        message = (
            f"The {side} is a recording, and some of its files are missing or changed: {listed(lost)}. Record it "
            "again, or name the traces that you mean to compare."
        )
        evidence = Evidence("recorded files", None, side, len(manifest.files), len(manifest.files) - len(lost))
        ledger.require(evidence, finding("recording_changed", message, side))
        methods += manifest.methods
    return list(dict.fromkeys(methods)) or None


def title_of_sides(names: list[list[str]]) -> str:
    """The sides by whatever tells them apart: their files' names, else their folders'."""
    paths = [list(map(PurePath, side)) for side in names]
    stems = [{path.name.partition(".")[0] for path in side} for side in paths]
    for old, new in (stems, [{path.parent.name for path in side} for side in paths]):
        if len(old) == len(new) == 1 and old != new:
            return f"{min(new)} against {min(old)}"
    return "candidate against baseline"


def named_modules(modules: Iterable[str | None]) -> set[str]:
    """Every model has a root, so that tells nothing."""
    return {module for module in modules if module}


def have_same_modules(before: Set[str], after: Set[str]) -> bool:
    """Whether most names of the side with fewer are the other's too. A renamed wrapper gives every module another."""
    return 2 * len(before & after) > min(len(before), len(after))
