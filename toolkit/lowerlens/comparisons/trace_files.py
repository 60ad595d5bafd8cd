"""Find traces in paths, folders and globs, and open each with the program that it ran."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lowerlens.base.arguments import as_path
from lowerlens.base.artifact import Artifact, capabilities_of
from lowerlens.base.errors import (
    FileError,
    ForeignError,
    FormatError,
    LimitError,
    LowerlensError,
    UsageError,
    about_file,
)
from lowerlens.base.finding_codes import Gate
from lowerlens.base.findings import Finding, as_evidence, finding
from lowerlens.formats.loader import Opener, load
from lowerlens.formats.table import FORMATS, format_of
from lowerlens.models.profile.model import Profile
from lowerlens.wire.compression import compression_of, decompress_start, unpacked
from lowerlens.wire.source import MemorySource, open_source
from lowerlens.wire.text import Content, decode_text, is_text
from lowerlens.wire.text_transport import base64_payload, c_array_payload

_TIMED = [each for each in FORMATS if "timeline" in each.models]
# Files that lie among traces and need not be read to know that they are none.
_UNTIMED_SUFFIXES = tuple(suffix for each in FORMATS if each not in _TIMED for suffix in each.suffixes)
HOW_TO_GET_TIMES = f"Give {' or '.join(each.title for each in _TIMED)} with times"
# How much of a file, and of what it unpacks to, is read to tell what it holds.
_START_BYTES = 2**20
# A text up to this size is read whole, since a log can have its times anywhere. A longer one is judged by its start.
_LONG_TEXT_BYTES = 2**24
_MAGIC = re.compile(b"|".join(each.magic for each in _TIMED if each.magic), re.DOTALL)


def listed_items(given: Any) -> Iterable[Any]:
    is_one = (
        isinstance(given, str | bytes | os.PathLike | Artifact)
        or not isinstance(given, Iterable)
        or hasattr(given, "read")
    )
    return [given] if is_one else given


def folder_processes(folder: Path) -> dict[Path, Path]:
    """The folders in it that are each one process, with the folder that each was recorded into."""
    return {key: home for each in _TIMED if each.folder for key, home in each.folder.processes(folder).items()}


def process_folders(folder: Path) -> list[Path]:
    """All the folders that hold the files of its processes."""
    return [member for each in _TIMED if each.folder for member in each.folder.members(folder)]


def expand(given: str | os.PathLike[str], recursive: bool = False) -> Iterator[tuple[Path, bool]]:
    """The files that a path, folder or glob stands for, each with whether it was named outright.

    A folder that is one process, as a session of a JAX profile is, stands in place of its files. Broken links and
    folders that cannot be listed are given too, since they may hide traces.
    """
    path = as_path(given)
    if path.is_dir():
        yield from ((each, False) for each in _inside(path, recursive))
    elif os.path.lexists(path) or not any(mark in str(given) for mark in "*?["):
        yield path, True
    elif matches := _without_aliases(_matches(Path(), path.parts)):
        found = (each for match in matches for each in (_inside(match, recursive) if match.is_dir() else [match]))
        yield from ((each, False) for each in dict.fromkeys(found))
    else:
        raise FileError(f"{given} matches no file.")


def _inside(top: Path, recursive: bool) -> list[Path]:
    entries = _walk(top) if recursive else {top: _visible(top)}
    inside = sorted(each for own in entries.values() for each in own or ())
    folders = list(entries) if recursive else [top, *filter(Path.is_dir, inside)]
    sessions = {each: None for folder in folders for each in folder_processes(folder) if each == top or _shows(each)}
    taken = {each for session in sessions for each in process_folders(session)}
    files = (each for each in inside if each.parent not in taken and (each.is_file() or not each.exists()))
    return [*sessions, *files, *(folder for folder, own in entries.items() if own is None)]


def _shows(path: Path) -> bool:
    return not path.name.startswith(".")


def _visible(folder: Path) -> list[Path]:
    return sorted(filter(_shows, folder.iterdir()))


def _walk(top: Path) -> dict[Path, list[Path] | None]:
    """What each folder holds, or None if it cannot be listed. Each is seen once, by its own name if that is here."""
    entries: dict[Path, list[Path] | None] = {}
    seen, folders, links = set[Path](), [top], list[Path]()
    while folders or links:
        folder = folders.pop() if folders else links.pop(links.index(min(links)))
        if (real := folder.resolve()) in seen or (folder != top and _leads_up(folder, real)):
            continue
        seen.add(real)
        try:
            entries[folder] = own = _visible(folder)
            for each in filter(Path.is_dir, own):
                (links if each.is_symlink() else folders).append(each)
        except OSError:
            entries[folder] = None
    return dict(sorted(entries.items()))


def _leads_up(folder: Path, real: Path) -> bool:
    """A link to a folder above itself leads back to itself, and into all that lies beside."""
    above = Path(os.path.abspath(folder)).parents  # noqa: PTH100 - It takes ".." out, and leaves links in.
    return folder.is_symlink() and any(each.resolve().is_relative_to(real) for each in above)


def _matches(base: Path, parts: Sequence[str]) -> Iterator[Path]:
    """Of a glob. A part that is the very name of something, as `build [arm64]` may be, is no pattern."""
    if not parts:
        yield base
    elif base.is_dir():
        if parts[0] == "**":
            entries = _walk(base)
            found = [*entries, *(each for own in entries.values() for each in own or () if not each.exists())]
        elif os.path.lexists(base / parts[0]):
            found = [base / parts[0]]
        elif not os.access(base, os.R_OK):
            found, parts = [base], ()
        else:
            found = [base / name for name in glob.glob(parts[0], root_dir=base)]  # noqa: PTH207 - It skips hidden names.
        for path in found:
            yield from _matches(path, parts[1:])
    elif not base.exists():
        yield base


def _without_aliases(paths: Iterable[Path]) -> list[Path]:
    """A link such as `latest` gives what is there under its own name too. Links to one file are not aliases."""
    names: dict[Path, list[Path]] = {}
    for path in paths:
        names.setdefault(path.resolve() if path.is_dir() else path.parent.resolve() / path.name, []).append(path)
    return sorted(
        min(own, key=lambda path: (sum(map(Path.is_symlink, (path, *path.parents))), path)) for own in names.values()
    )


class TraceOpener:
    """Opens traces, each joined with the companions beside it that fit."""

    def __init__(self, ns_per_tick: float | None = None) -> None:
        self._opener = Opener(shared={"ns_per_tick": ns_per_tick})
        self.companions = self._opener.neighbours.tried

    def open(self, path: Path, is_named: bool) -> Artifact | None:
        """None for a file that merely lies among traces. One that may be a damaged trace is an error."""
        if not is_named and is_stray(path):
            return None
        try:
            artifact = self._opener.open(path, "path")
        except (ForeignError, LimitError) as error:
            if is_named or looks_like_a_trace(path) or (isinstance(error, LimitError) and _starts_as_timed_text(path)):
                raise
            return None
        return artifact if is_named or capabilities_of(artifact).profile else None


def _has_suffix(path: Path, suffixes: Iterable[str]) -> bool:
    return unpacked(path).suffix.lower() in suffixes


def _start(path: Path, size: int = _START_BYTES) -> bytes:
    """The first bytes of a file's content, unpacked. They end early where its packing is damaged."""
    data = open_source(path, "path").head(size)
    codec = None if _MAGIC.match(data) else compression_of(data[:64])
    return decompress_start(data, codec, size) if codec else data


def _is_named_as_a_trace(path: Path) -> bool:
    return any(_has_suffix(path, each.suffixes) for each in _TIMED)


def _is_binary_trace(start: bytes) -> bool:
    content = Content(MemorySource(start, ""))
    return bool(_MAGIC.match(start)) or (not is_text(start) and any(each.recognises(content) for each in _TIMED))


def is_stray(path: Path) -> bool:
    """Whether its name or its first bytes show that it is no trace. Of a short text, only loading tells."""
    if path.is_dir() or _is_named_as_a_trace(path):
        return False
    if _has_suffix(path, _UNTIMED_SUFFIXES) or not path.exists():
        return True
    start = _start(path)
    if compression_of(start[:64]) or _is_binary_trace(start):
        return False
    if not is_text(start):
        return True
    return len(_start(path, _LONG_TEXT_BYTES)) >= _LONG_TEXT_BYTES and not _starts_as_timed_text(path)


def looks_like_a_trace(path: Path) -> bool:
    """Without loading it. A folder is a session that `expand` gave."""
    return path.is_dir() or _is_named_as_a_trace(path) or _is_binary_trace(_start(path))


def _starts_as_timed_text(path: Path) -> bool:
    """Its format is enough, since the times may come later."""
    start = _start(path)
    if _starts_an_encoded_trace(decode_text(start)):
        return True
    try:
        return format_of(load(start.rpartition(b"\n")[0])) in _TIMED
    except LowerlensError:
        return False


def _starts_an_encoded_trace(text: str) -> bool:
    try:
        return bool(base64_payload(text, _MAGIC) or c_array_payload(text, _MAGIC))
    except FormatError:  # It has begun, and goes on past this start.
        return True


def profile_of(artifact: Artifact) -> Profile:
    with about_file(artifact.name):
        if (profile := capabilities_of(artifact).profile) is None:
            raise UsageError(f"holds no times. {HOW_TO_GET_TIMES}; `diff` compares other files.")
        return profile()


def own_findings(profile: Profile) -> Iterator[Finding]:
    yield from as_evidence(profile.findings, Gate.TIMES, profile.name)
    if not profile.total_ns:
        yield finding("no_times", "Its runs take no time at all. Did the runtime have a clock?", profile.name)
