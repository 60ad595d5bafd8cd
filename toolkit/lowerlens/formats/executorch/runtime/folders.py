"""A recording is written to hidden folders, which then replace an earlier recording's files, all or none.

Files that no recording wrote are never moved, so that they are safe wherever the process is killed.
"""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lowerlens.base.errors import FileError, FormatError
from lowerlens.formats.executorch.runtime.builds import SIDES
from lowerlens.wire.compression import unpacked
from lowerlens.wire.locks import locked
from lowerlens.wire.manifest import MANIFEST, digest, read_manifest, write_manifest

VALUE_FOLDERS = tuple(f"{side}_values" for side in SIDES)
# The values are removed first when a recording is replaced, so that they never lie beside the times of other builds.
_FOLDERS = (*VALUE_FOLDERS, *SIDES)
_PARTIAL = ".recording.partial."
_TRACE_SUFFIXES = (".etdp", ".etdump")
_ELSEWHERE = "Move it away or delete it yourself, or choose another output folder."


@contextmanager
def staging(out: Path, names: Sequence[str], methods: Sequence[str], overwrite: bool) -> Iterator[Path]:
    """Give a folder that holds an empty one for each name, and move those into `out` if the body ends well."""
    try:
        with ExitStack() as cleanups:
            for made in reversed([each for each in (out, *out.parents) if not each.exists()]):
                cleanups.callback(_remove_if_empty, made)
            out.mkdir(parents=True, exist_ok=True)
            try:
                is_alone = cleanups.enter_context(locked(out))
            except BlockingIOError as error:
                raise FileError(f"{out}: another recording is being written there.") from error
            for abandoned in out.glob(f"{_PARTIAL}*") if is_alone else ():
                shutil.rmtree(abandoned, ignore_errors=True)
            for name in _FOLDERS:
                _replaceable(out / name, overwrite)
            stage = Path(tempfile.mkdtemp(prefix=_PARTIAL, dir=out)).absolute()
            cleanups.callback(shutil.rmtree, stage, ignore_errors=True)
            for name in names:
                (stage / name).mkdir()
            yield stage
            for name in names:
                write_manifest(stage / name, methods)
            _publish(stage, out, overwrite)
    except OSError as error:
        raise FileError(f"{out} cannot be written: {error.strerror}. Nothing was recorded.") from error


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _is_trace(path: Path) -> bool:
    return unpacked(path).suffix.lower() in _TRACE_SUFFIXES and not path.name.startswith(".")


def _replaceable(folder: Path, overwrite: bool) -> list[Path]:
    """The files that an earlier recording wrote there. Raises unless the folder can take a new one."""
    if folder.is_symlink() or folder.is_file():
        raise FileError(
            f"{folder} is a file or a link, but a recording needs a folder there. Choose another output folder."
        )
    held = sorted(each for each in folder.iterdir() if each.name != ".DS_Store") if folder.exists() else []
    if not held:
        return []
    if (manifest := folder / MANIFEST) not in held:
        raise FileError(
            f"{folder} already exists, and has no {MANIFEST} to tell which of its files a recording wrote, so even "
            f"overwrite=True leaves it alone. {_ELSEWHERE}"
        )
    if not overwrite:
        raise FileError(
            f"{folder} already exists. To replace it, pass overwrite=True (--overwrite on the command line)."
        )
    try:
        digests = read_manifest(folder).files
    except FormatError as error:
        raise FileError(f"{folder} is not replaced, as its manifest cannot be used. {_ELSEWHERE} {error}") from error
    for path in held:
        if path.name not in digests:
            if _is_trace(path):
                raise FileError(
                    f"{path} does not belong to the recording, but would be mistaken for one of its traces. "
                    f"{_ELSEWHERE}"
                )
        elif path.is_symlink() or not path.is_file() or digest(path) != digests[path.name]:
            raise FileError(f"{path} has changed since it was recorded, so it is not replaced. {_ELSEWHERE}")
    return _in_order([path for path in held if path.name in digests or path == manifest])


def _in_order(files: list[Path]) -> list[Path]:
    """Files leave in this order and arrive in reverse, so that none is ever unlisted and no trace lacks its program."""
    return sorted(files, key=lambda path: (path.name == MANIFEST, not _is_trace(path)))


def _publish(stage: Path, out: Path, overwrite: bool) -> None:
    earlier = {name: _replaceable(out / name, overwrite) for name in _FOLDERS}
    with ExitStack() as undoing:
        for name, files in earlier.items():
            (replaced := stage / f"{name}-replaced").mkdir()
            for path in files:
                _move(path, replaced / path.name, undoing)
        for name in reversed(_FOLDERS):
            _fill(out / name, stage / name, bool(earlier[name]), undoing)
        undoing.pop_all()


def _fill(folder: Path, staged: Path, was_ours: bool, undoing: ExitStack) -> None:
    if folder.exists() and not any(folder.iterdir()) and (was_ours or staged.exists()):
        undoing.callback(folder.mkdir, exist_ok=True)
        folder.rmdir()
    if not folder.exists():
        if staged.exists():
            # The rename itself fails if another writer has filled the folder by now.
            _move(staged, folder, undoing)
        return
    if was_ours and not staged.exists():
        # Only the user's files are left. An empty list tells the next recording that they may stay.
        staged.mkdir()
        write_manifest(staged)
    for path in reversed(_in_order(sorted(staged.glob("*")))):
        _move(path, folder / path.name, undoing)


def _move(source: Path, target: Path, undoing: ExitStack) -> None:
    if os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, f"{target} is in the way, and this recording may not replace it")
    undoing.callback(_move_back, source, target)
    source.rename(target)


def _move_back(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        target.rename(source)
