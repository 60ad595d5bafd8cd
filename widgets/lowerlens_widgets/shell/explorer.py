"""The explorer: a chooser of files, above the tabs of those that are open.

The ways to a file are a sample, a path, the server's folders, and an upload in chunks.
"""

import atexit
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import ipywidgets
import pandas as pd
import traitlets

from lowerlens.base.artifact import Artifact, joining_findings, label_of, named_message
from lowerlens.base.bundled_files import sample, samples
from lowerlens.base.errors import ArgumentTypeError, FileError, LowerlensError, UsageError
from lowerlens.base.units import printable
from lowerlens.formats.loader import load_together
from lowerlens_widgets.shell.static_image import display_with_image
from lowerlens_widgets.shell.tabs import LinkedViews, message_widget, open_scene
from lowerlens_widgets.shell.view import Answering, View, close_children

_MOST_ENTRIES = 2000


@cache
def _upload_folder() -> Path:
    """Weights are read on demand, so an upload has to stay for as long as the kernel does."""
    folder = tempfile.mkdtemp(prefix="lowerlens-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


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
        raise FileError(f"{typed or 'This folder'}: cannot be listed: {error}.") from error
    more = len(found) - len(entries)
    return {"folder": printable(str(folder)), "parent": str(folder.parent), "entries": entries, "more": more}


class Chooser(Answering):
    """Calls `chosen` with the paths of the files that the user picks."""

    _samples = traitlets.List[tuple[str, str]]().tag(sync=True)

    def __init__(self, chosen: Callable[[list[Any]], None]) -> None:
        self._chosen, table = chosen, samples()
        self._companions = dict(zip(table["name"], table["companions"], strict=True))
        # The files of each upload that is under way, by their number in it.
        self._batches: dict[str, dict[int, Path]] = {}
        super().__init__("explorer", _samples=list(zip(table["name"], table["description"], strict=True)))

    def _answer(self, request: dict[str, Any], buffers: list[Any]) -> dict[str, Any] | None:
        match request:
            case {"folder": typed}:
                return _listing(typed)
            case {"sample": name}:
                self._chosen([sample(each) for each in (name, *self._companions[name])])
            case {"paths": paths}:
                self._chosen(paths)
            case {"batch": batch, "number": number, "name": name}:
                self._append(self._batches.setdefault(batch, {}), number, name, buffers[0] if buffers else b"")
            case {"uploaded": batch}:
                self._chosen(list(self._batches.pop(batch).values()))
        return None

    @staticmethod
    def _append(files: dict[int, Path], number: int, name: str, chunk: bytes) -> None:
        try:
            if number not in files:
                # Each has a folder of its own, so that it keeps its name and replaces no file that is open.
                plain = re.sub(r"[/\\\0\n]", "_", name).strip(".") or "upload"
                files[number] = Path(tempfile.mkdtemp(dir=_upload_folder())) / plain
            with files[number].open("ab") as file:
                file.write(chunk)
        except OSError as error:
            raise FileError(f"{name}: cannot be stored in {tempfile.gettempdir()}: {error.strerror}.") from error


class Explorer(ipywidgets.VBox):  # type: ignore[misc]
    """`artifacts` is what is open. `views`, `selection` and `selected` are those of the file on show."""

    def __init__(self, *sources: Any) -> None:
        self.artifacts: list[Artifact] = []
        self._built: dict[int, LinkedViews] = {}
        self._messages, self._shown = ipywidgets.VBox(), ipywidgets.VBox()
        self._picker = ipywidgets.Dropdown(description="File", layout={"width": "auto", "display": "none"})
        self._picker.observe(self._show, "value")
        super().__init__([*(() if sources else [Chooser(self._open)]), self._messages, self._picker, self._shown])
        self.add_class("ll-explorer")
        try:
            self._open(list(sources))
        except ArgumentTypeError:
            raise
        except LowerlensError as error:
            self._messages.children = [message_widget(str(error))]

    @property
    def views(self) -> Mapping[str, View]:
        return self._current.views

    @property
    def selection(self) -> list[int]:
        return self._current.selection

    @selection.setter
    def selection(self, rows: list[int]) -> None:
        self._current.selection = rows

    @property
    def selected(self) -> pd.DataFrame:
        return self._current.selected

    @property
    def _current(self) -> LinkedViews:
        if not self.artifacts:
            raise UsageError("No file is open in this explorer yet.")
        if (at := self._picker.value) not in self._built:
            self._built[at] = LinkedViews(self.artifacts[at])
        return self._built[at]

    def _open(self, sources: list[Any]) -> None:
        """On an error, what was open stays open."""
        if not (artifacts := load_together(sources)):
            return
        self._close_files()
        self.artifacts = artifacts
        # A trace repeats what is said of its program, which may be open too.
        said = {named_message(file, each): each.severity for file in artifacts for each in joining_findings(file)}
        said = {text: severity for text, severity in said.items() if text.partition(": ")[2] not in said}
        self._messages.children = [message_widget(text, is_note=severity == "note") for text, severity in said.items()]
        self._picker.options = [(printable(label_of(each)), at) for at, each in enumerate(artifacts)]
        self._picker.layout.display = None if len(artifacts) > 1 else "none"
        self._picker.value = 0

    def _show(self, _change: object) -> None:
        self._shown.children = [] if self._picker.value is None else [self._current]

    def _close_files(self) -> None:
        self._picker.value = None
        close_children(self._messages)
        while self._built:
            self._built.popitem()[1].close()

    def close(self) -> None:
        if self.comm is not None:
            self._close_files()
            close_children(self)
        super().close()

    def _ipython_display_(self) -> None:
        display_with_image(self, open_scene(self._current) if self.artifacts else None)

    def __repr__(self) -> str:
        return "<lowerlens explorer>"
