"""Saves that either complete or leave the old files whole."""

import errno
import glob
import os
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from lowerlens.base.arguments import PathLike, as_path
from lowerlens.base.errors import FileError, UsageError
from lowerlens.base.progress import BYTES, counting, working
from lowerlens.wire.locks import locked, remove_quietly, turn_at
from lowerlens.wire.source import Extent, Source, keep_readable

# Without locks, only its age says that nobody is writing a file any more.
_ABANDONED_AFTER_S = 24 * 3600
# Moving files takes an instant, so one that holds them for longer has been stopped.
_PATIENCE_S = 10
_BUSY_TRIES, _BUSY_PAUSE_S = 200, 0.01


@dataclass(frozen=True)
class _Save:
    """A complete file at `partial`, which is to become `target`. `path` is the caller's name for that."""

    path: PathLike
    target: Path
    partial: Path
    overwrite: bool


@dataclass
class _SaveGroup:
    saves: list[_Save] = field(default_factory=list)
    cleanups: ExitStack = field(default_factory=ExitStack)


_open_group: ContextVar[_SaveGroup | None] = ContextVar("open_group", default=None)


@contextmanager
def all_or_none() -> Iterator[None]:
    """The saves in the body take effect together at its end. If one fails, or the body does, no file changes."""
    with _group() as group, _joining(group):
        yield


@contextmanager
def saving(path: PathLike, overwrite: bool) -> Iterator[IO[bytes]]:
    """Give a file beside `path`, and move it into place once it is complete and on disk."""
    with _group() as group, _joining(None), _write_failures(path):
        target = _target(path, overwrite)
        for other in group.saves:
            if other.target == target or (other.target.exists() and target.exists() and target.samefile(other.target)):
                raise UsageError(f"{path} is named for two outputs. Give each a path of its own. Nothing was changed.")
        partial, file = _new_partial(target, group.cleanups)
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        group.saves.append(_Save(path, target, partial, overwrite))


@contextmanager
def _group() -> Iterator[_SaveGroup]:
    """The group that is open, or else a new one, whose files are moved into place after the body."""
    if (group := _open_group.get()) is not None:
        yield group
        return
    group = _SaveGroup()
    with group.cleanups:
        yield group
        _move_all(group.saves)


@contextmanager
def _joining(group: _SaveGroup | None) -> Iterator[None]:
    token = _open_group.set(group)
    try:
        yield
    finally:
        _open_group.reset(token)


@contextmanager
def _write_failures(path: PathLike) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise FileError(
            f"{path} already exists. To replace it, pass overwrite=True (--overwrite on the command line)."
        ) from None
    except OSError as error:
        reason = "it is a link that leads back to itself" if error.errno == errno.ELOOP else error.strerror
        if sys.platform == "win32" and isinstance(error, PermissionError):
            reason = "it is open in another program, or is read-only"
        raise FileError(f"{path} cannot be written: {reason}. Nothing was changed.") from error


def check_target(path: PathLike, overwrite: bool) -> None:
    """Fail now as a save would, before long work."""
    with _write_failures(path):
        _target(path, overwrite).parent.stat()


def _target(path: PathLike, overwrite: bool) -> Path:
    """The file that a link leads to. An existing one is refused here to save the work, and again when it is moved."""
    target = Path(os.path.realpath(as_path(path)))
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(target.stat().st_mode):
            raise FileError(f"{path} is a folder or a device. Give the name of a file.")
        if not overwrite:
            raise FileExistsError
    return target


def _stem(target: Path) -> str:
    return f".{target.name[:50]}"


def _new_partial(target: Path, cleanups: ExitStack) -> tuple[Path, IO[bytes]]:
    """An empty file beside the target. It stays locked until it has been moved, or it would look abandoned."""
    stem = _stem(target)
    for leftover in target.parent.glob(f"{glob.escape(stem)}.{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError), locked(leftover) as is_locked:
            if is_locked or time.time() - leftover.stat().st_mtime > _ABANDONED_AFTER_S:
                leftover.unlink()
    while True:
        partial = target.with_name(f"{stem}.{secrets.token_hex(4)}.partial")
        file = partial.open("xb")
        cleanups.callback(remove_quietly, partial)
        cleanups.enter_context(file)
        cleanups.enter_context(locked(file, wait=True))
        if partial.exists():  # Or else another save cleared it away before it was locked.
            return partial, file


def _move_all(saves: Sequence[_Save]) -> None:
    with ExitStack() as turns, ExitStack() as undoing:
        # Two groups that moved their files at once would leave a mixture. In one order, neither blocks the other.
        lock_files = {save.target.with_name(f"{_stem(save.target)}.saving"): save for save in saves}
        for lock_file in sorted(lock_files) if len(saves) > 1 else ():
            with _write_failures(lock_files[lock_file].path):
                turns.enter_context(turn_at(lock_file, _PATIENCE_S))
        for save in saves:
            with _write_failures(save.path):
                if save.overwrite and save.target.exists():
                    # The only mode of Windows is read-only, and such a file could not be cleared away.
                    if sys.platform != "win32":
                        shutil.copymode(save.target, save.partial)
                    keep_readable(save.target)
                if save is not saves[-1]:
                    undoing.enter_context(_undone_on_failure(save))
                if save.overwrite:
                    _replace(save.partial, save.target)
                else:
                    _move_unless_taken(save.partial, save.target)


def _replace(source: Path, target: Path) -> None:
    """Windows refuses while anyone has either file open, as a virus scanner or another save has for a moment."""
    for _ in range(_BUSY_TRIES if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(_BUSY_PAUSE_S)
    source.replace(target)


def _move_unless_taken(partial: Path, target: Path) -> None:
    """A rename would replace a file that has appeared meanwhile. A new link fails instead."""
    try:
        target.hardlink_to(partial)
    except FileExistsError:
        raise
    except OSError:
        # FAT and many network file systems have no hard links. Only one writer can create the empty file.
        target.touch(exist_ok=False)
        with ExitStack() as undoing:
            undoing.callback(remove_quietly, target)
            _replace(partial, target)
            undoing.pop_all()


@contextmanager
def _undone_on_failure(save: _Save) -> Iterator[None]:
    """Keep the old file under a second name, and put it back if the body fails after the new one took its place."""
    written, previous = save.partial.stat(), save.partial.with_suffix(".previous")
    has_previous = save.overwrite and save.target.exists()
    with ExitStack() as cleanups:
        cleanups.callback(remove_quietly, previous)
        if has_previous:
            try:
                previous.hardlink_to(save.target)
            except OSError:
                shutil.copy2(save.target, previous)
        try:
            yield
        except BaseException:
            try:
                if save.target.exists() and os.path.samestat(save.target.stat(), written):
                    if has_previous:
                        _replace(previous, save.target)
                    else:
                        save.target.unlink()
            except OSError as error:
                cleanups.pop_all()
                kept = f" Its old content is in {previous}." if has_previous else ""
                raise FileError(
                    f"{save.path} was written, but another file of the same save was not, and this one could not be "
                    f"put back: {error.strerror}.{kept}"
                ) from error
            raise


def save_bytes(data: bytes | bytearray, path: PathLike, overwrite: bool) -> Path:
    with saving(path, overwrite) as file:
        file.write(data)
    return as_path(path)


def save_source(source: Source, path: PathLike, overwrite: bool, progress: bool | None) -> Path:
    """Stream a source to disk."""
    with (
        working("Saving", str(as_path(path)), progress),
        saving(path, overwrite) as file,
        counting(source.size, BYTES) as count,
    ):
        for chunk in Extent(source, 0, source.size).chunks():
            file.write(chunk)
            count.done += len(chunk)
    return as_path(path)


def saved_text(text: str, path: PathLike | None, overwrite: bool) -> str:
    """The text, which is written to `path` too if there is one."""
    if path is not None:
        save_bytes(text.encode(), path, overwrite)
    return text
