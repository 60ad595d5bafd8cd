"""The explorer's ways to a file: a sample, a path, the server's folders, and an upload in chunks.

`js/chooser.js` is the other end.
"""

import atexit
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from lowerlens.base.bundled_files import sample, samples
from lowerlens.base.errors import FileError
from lowerlens.base.units import printable

_MOST_ENTRIES = 2000
_PREFIX = "lowerlens-"
_upload_numbers = itertools.count(1)


@cache
def _upload_folder() -> Path:
    """Weights are read on demand, so an upload has to stay for as long as the kernel does."""
    folder = tempfile.mkdtemp(prefix=_PREFIX)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def without_upload_folders(message: str) -> str:
    """The user knows an upload by its name alone."""
    return re.sub(rf"{re.escape(tempfile.gettempdir())}[/\\]{_PREFIX}\w+[/\\]upload-\d+[/\\]", "", message)


def _entry(found: os.DirEntry[str]) -> dict[str, Any]:
    size = found.stat().st_size if found.is_file() else None
    return {"name": printable(found.name), "path": found.path, "size": size, "isFolder": found.is_dir()}


def _listing(typed: str) -> dict[str, Any]:
    """Of the folder that is named, or else of the nearest one above it. Hidden files are left out."""
    try:
        path = Path(typed).expanduser().resolve()
        folder = next(each for each in (path, *path.parents) if each.is_dir())
        with os.scandir(folder) as scan:
            found = [each for each in scan if not each.name.startswith(".")]
        found.sort(key=lambda each: (not each.is_dir(), each.name.casefold()))
        entries = [_entry(each) for each in found[:_MOST_ENTRIES]]
    except (OSError, RuntimeError, ValueError) as error:
        raise FileError(f"{typed or 'This folder'} cannot be listed: {error}.") from error
    more = len(found) - len(entries)
    return {"folder": printable(str(folder)), "parent": str(folder.parent), "entries": entries, "more": more}


class Chooser:
    """Calls `chosen` with the paths of the files that the user picks, and whether they are uploads."""

    def __init__(self, chosen: Callable[[list[Any], bool], None]) -> None:
        self._chosen, table = chosen, samples()
        self.samples = list(zip(table["name"], table["description"], strict=True))
        self._companions = dict(zip(table["name"], table["companions"], strict=True))
        # The files of each upload that is under way, by their number in it.
        self._batches: dict[str, dict[int, Path]] = {}

    def answer(self, request: dict[str, Any], buffers: list[Any]) -> dict[str, Any] | None:
        match request:
            case {"folder": typed}:
                return _listing(typed)
            case {"sample": name}:
                self._chosen([sample(each) for each in (name, *self._companions[name])], False)
            case {"paths": paths}:
                self._chosen(paths, False)
            case {"batch": batch, "number": number, "name": name}:
                self._append(self._batches.setdefault(batch, {}), number, name, buffers[0] if buffers else b"")
            case {"uploaded": batch}:
                self._chosen(list(self._batches.pop(batch).values()), True)
        return None

    @staticmethod
    def _append(files: dict[int, Path], number: int, name: str, chunk: bytes) -> None:
        try:
            if number not in files:
                # Each has a folder of its own, so that it keeps its name and replaces no file that is open.
                plain = re.sub(r"[/\\:\0\n]", "_", name).strip(".") or "upload"
                (folder := _upload_folder() / f"upload-{next(_upload_numbers)}").mkdir()
                files[number] = folder / plain
            with files[number].open("ab") as file:
                file.write(chunk)
        except OSError as error:
            raise FileError(f"{name} cannot be stored in the kernel's temporary folder: {error.strerror}.") from error
