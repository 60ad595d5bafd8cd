"""Where a profile's files lie: `plugins/profile/SESSION/HOST.xplane.pb` under the folder that was given to JAX.

Each host names its session's folder by the second at which it writes, so one recording can lie in several.
"""

import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from lowerlens.base.errors import LowerlensError
from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import counted, listed
from lowerlens.wire.source import open_source

# The folder may be a session, or any of the three above it.
_SESSIONS = {"profile": "*/", "plugins": "profile/*/"}
_CLOCK_NAME = re.compile(r"[0-9]{4}(_[0-9]{2}){5}")


class Recording(NamedTuple):
    folders: list[Path]
    # By the name of its host.
    files: dict[str, Path]
    # When all of its folders were being recorded, by the wall clock.
    start_ns: int | None
    stop_ns: int | None

    @property
    def name(self) -> str:
        return " with ".join(each.name for each in self.folders)


def profile_files(folder: Path) -> dict[Path, dict[str, Path]]:
    """Each session's folder, with the file of each host."""
    sessions: dict[Path, dict[str, Path]] = {}
    for above in dict.fromkeys(("", "plugins/profile/*/", _SESSIONS.get(folder.name, ""))):
        for path in sorted(folder.glob(f"{above}*.xplane.pb*")):
            if (name := path.name.removesuffix(".gz")).endswith(".xplane.pb"):
                sessions.setdefault(path.parent, {}).setdefault(name, path)
    return sessions


def _is_session(folder: Path) -> bool:
    """Whether it lies where JAX puts one. Files elsewhere are no hosts of one job."""
    return folder.absolute().parent.match("plugins/profile")


@lru_cache(maxsize=2**14)
def _read_times(path: Path, *version: int) -> tuple[int | None, int | None]:
    from lowerlens.formats.xla.profile.xspace import recorded_times

    return recorded_times(open_source(path, "source"))


def _times(path: Path) -> tuple[int | None, int | None]:
    """What is wrong with a file is said when it is loaded."""
    with suppress(LowerlensError, OSError):
        status = path.stat()
        return _read_times(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return None, None


def _recording(folder: Path, files: dict[str, Path]) -> Recording:
    starts, stops = zip(*map(_times, files.values()), strict=True)
    return Recording([folder], files, min(filter(None, starts), default=None), max(filter(None, stops), default=None))


def _joined(parts: list[Recording]) -> list[Recording]:
    """Folders of other hosts that were recorded at the same time are one recording."""
    timed, found, ongoing = [], list[Recording](), list[int]()
    for part in parts:
        # With a `session_id`, all hosts write into the folder of that name.
        if part.start_ns and part.stop_ns and _CLOCK_NAME.fullmatch(part.name):
            timed.append((part.start_ns, part.stop_ns, part))
        else:
            found.append(part)
    for start, stop, part in sorted(timed, key=lambda item: (item[0], item[2].folders)):
        ongoing = [at for at in ongoing if start < (found[at].stop_ns or 0)]
        beside = (at for at in ongoing if found[at].folders[0].parent == part.folders[0].parent)
        if (at := next((at for at in beside if found[at].files.keys().isdisjoint(part.files)), None)) is None:
            ongoing.append(len(found))
            found.append(part)
        else:
            folders, files, _, until = found[at]
            found[at] = Recording(sorted(folders + part.folders), files | part.files, start, min(stop, until or stop))
    return found


def _written_ns(recording: Recording) -> int:
    return max(each.lstat().st_mtime_ns for each in recording.files.values())


def _is_in_every_session(file: str, above: Path) -> bool:
    """Then none can be joined. A history asks for each of its sessions, so this does without the slower `Path`."""
    names = os.listdir(above) if os.access(above, os.R_OK) else []  # noqa: PTH208
    return all(os.path.exists(f"{above}/{name}/{file}") for name in names)  # noqa: PTH110


def _with_other_hosts(session: Path, files: dict[str, Path]) -> Recording:
    own = session if session.parent.name == "profile" else session.absolute()
    if not _CLOCK_NAME.fullmatch(own.name) or _is_in_every_session(next(iter(files.values())).name, own.parent):
        return Recording([session], files, None, None)
    beside = {each: theirs for each, theirs in profile_files(own.parent).items() if not each.is_symlink()}
    beside[own] = files
    whole = next(each for each in _joined([_recording(*item) for item in beside.items()]) if own in each.folders)
    return whole._replace(folders=[session if each == own else each for each in whole.folders])


def recordings_in(folder: Path) -> list[Recording]:
    """The oldest first. A session's folder stands for its whole recording."""
    sessions = profile_files(folder)
    if folder in sessions and _is_session(folder) and not folder.is_symlink():
        return [_with_other_hosts(folder, sessions[folder])]
    if len(sessions) == 1:
        return [Recording([each], files, None, None) for each, files in sessions.items()]
    # A link such as `latest` gives a session that is there under its own name too.
    real = {each.resolve(): each for each in sorted(sessions, key=lambda each: not each.is_symlink())}
    found = sorted(_joined([_recording(each, sessions[each]) for each in real.values()]), key=lambda each: each.folders)
    # A file that is cut off has lost its times, and then a name that JAX gave is the best evidence.
    if all(_CLOCK_NAME.fullmatch(each.name) for each in sessions) and not all(each.stop_ns for each in found):
        return found
    return sorted(found, key=lambda each: each.start_ns or _written_ns(each))


def processes(folder: Path) -> dict[Path, Path]:
    """The first folder of each recording, with the folder that JAX was given."""
    firsts = (each.folders[0] for each in recordings_in(folder))
    return {each: each.absolute().parents[2] for each in firsts if _is_session(each)}


def session_folders(folder: Path) -> list[Path]:
    return [each for recording in recordings_in(folder) for each in recording.folders if _is_session(each)]


def other_sessions(recordings: list[Recording]) -> list[Finding]:
    *older, newest = recordings
    others = f"{counted(len(older), 'older one')}: {listed((each.name for each in older), 100)}"
    message = f"This is the newest session, {newest.name}. The folder has {others}. To read one, load its own folder."
    return [finding("other_sessions", message, str(newest.folders[0].parent))] if older else []
