"""The one lock on a file or a folder. It lets a writer tell work in progress from what a dead process left."""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

if sys.platform != "win32":
    import fcntl

_POLL_S = 0.01


@contextmanager
def locked(path: Path | IO[bytes], wait: bool = False) -> Iterator[bool]:
    """Lock a file or a folder that exists, for the body. Gives False where the system has no such locks.

    Raises BlockingIOError if another holds the lock, unless `wait` is set. The lock follows a file that is renamed, and
    ends with its process, however that dies. Give a file that is being written as the open file, since SMB lets no
    other handle write to it. The lock then outlasts its closing.
    """
    with ExitStack() as cleanups:
        yield _acquire(path, wait, cleanups)


@contextmanager
def turn_at(path: Path, patience_s: float) -> Iterator[None]:
    """Hold a lock file that exists only for the body. Raises TimeoutError if another keeps it for too long."""
    deadline = time.monotonic() + patience_s
    while time.monotonic() < deadline:
        with ExitStack() as cleanups:
            if _take_turn(path, cleanups):
                yield
                return
        time.sleep(_POLL_S)
    raise TimeoutError(errno.ETIMEDOUT, "another save is still writing it")


def _take_turn(path: Path, cleanups: ExitStack) -> bool:
    if sys.platform == "win32":
        # Windows removes such a file when its handle is closed, however the process ends. Meanwhile it denies access.
        with suppress(FileExistsError, PermissionError):
            cleanups.callback(os.close, os.open(path, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY))
            return True
        return False
    with path.open("ab") as file, suppress(BlockingIOError, FileNotFoundError):
        cleanups.enter_context(locked(file))
        # The last holder may have removed this file before it let go.
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):
            cleanups.callback(remove_quietly, path)
            return True
    return False


def remove_quietly(path: Path) -> None:
    """For a cleanup, whose failure must not hide how the work ended."""
    with suppress(OSError):
        path.unlink()


def _acquire(path: Path | IO[bytes], wait: bool, cleanups: ExitStack) -> bool:
    if sys.platform == "win32":
        return False
    try:
        if isinstance(path, Path):
            # NFS gives an exclusive lock only on a file that is open for writing.
            handle = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        else:
            handle = os.dup(path.fileno())
    except PermissionError:
        return False
    cleanups.callback(os.close, handle)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True
