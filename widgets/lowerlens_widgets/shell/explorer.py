"""The explorer: a chooser of files, above the tabs of those that are open. `js/explorer.js` is the other end."""

from collections.abc import Mapping, Sequence
from typing import Any

import traitlets

from lowerlens.base.artifact import Artifact
from lowerlens.base.errors import ArgumentTypeError, LowerlensError, UsageError
from lowerlens.base.model import Model
from lowerlens.base.units import printable
from lowerlens_widgets.shell.banners import Banner
from lowerlens_widgets.shell.catalog import tabs_of
from lowerlens_widgets.shell.chooser import Chooser, without_upload_folders
from lowerlens_widgets.shell.holder import Content, Holder
from lowerlens_widgets.shell.open_files import OpenFiles, open_files
from lowerlens_widgets.shell.scene import Scene
from lowerlens_widgets.shell.static_image import display_with_image, replace_image
from lowerlens_widgets.shell.tabs import Tabs
from lowerlens_widgets.shell.view import View, shown_scene

_NOTHING_OPEN = "No file is open in this explorer yet."


class Explorer(Holder):
    """`artifacts` is what is open. `views`, `selection` and `selected` are those of the file on show."""

    # None where the files were given, and there is no chooser.
    _samples = traitlets.Any().tag(sync=True)
    _files = traitlets.Dict().tag(sync=True)

    def __init__(self, *sources: Any) -> None:
        self._opened = OpenFiles()
        self._built: dict[int, Tabs] = {}
        self._position, self._banners = 0, list[Banner]()
        self._chooser = None if sources else Chooser(self._open)
        # The scene that each displayed picture shows, by its mark.
        self._pictured: dict[str, Scene | None] = {}
        super().__init__("shell/js/explorer.js", _samples=self._chooser and self._chooser.samples)
        try:
            self._open(sources)
        except ArgumentTypeError:
            self.close()
            raise
        except LowerlensError as error:
            self._banners = [Banner(str(error), "error")]
            self._update()

    @property
    def artifacts(self) -> list[Artifact]:
        return [each.artifact for each in self._opened.files]

    @property
    def views(self) -> Mapping[str, View]:
        return self._tabs.views

    @property
    def _tabs(self) -> Tabs:
        if not self.artifacts:
            raise UsageError(_NOTHING_OPEN)
        if self._position not in self._built:
            artifact = self.artifacts[self._position]
            self._built[self._position] = Tabs(tabs_of(artifact), artifact, self._update)
        return self._built[self._position]

    def _compose(self) -> Content:
        if not self.artifacts:
            return Content(banners=self._banners, current=_NOTHING_OPEN)
        content = self._tabs.content()
        panes = (pane for tabs in self._built.values() for pane in tabs.content().panes)
        kept = [each for pane in panes for each in pane if isinstance(each, View)]
        return content._replace(banners=[*self._banners, *content.banners], kept=kept)

    def _answer_own(self, request: dict[str, Any], buffers: list[Any]) -> dict[str, Any] | None:
        match request:
            case {"tab": position}:
                self._tabs.open(position)
                self._update()
            case {"file": position}:
                self._show(position)
            case {"picture": _}:
                self._replace_pictures()
            case _ if self._chooser:
                return self._chooser.answer(request, buffers)
        return None

    def _open(self, sources: Sequence[Any], are_uploads: bool = False) -> None:
        """On an error, what was open stays open."""
        opened = open_files(sources, self._opened, are_uploads)
        self._close_files()
        self._opened, self._banners = opened, opened.banners
        self._show(opened.first)

    def _show(self, position: int) -> None:
        self._position = position
        self._update()
        self._files = {"labels": list(map(printable, self._opened.labels)), "chosen": position}

    def _worded(self, message: str) -> str:
        return printable(without_upload_folders(message))

    @property
    def _to_picture(self) -> Scene | None:
        """A table has no figure, so it leaves the picture to another tab of its file that has been open."""
        views = (each for pane in self._content.panes for each in pane if isinstance(each, View))
        scenes = filter(None, (self._shown, *map(shown_scene, views)))
        return next((scene for scene in scenes if isinstance(scene.subject, Model)), self._shown)

    def _replace_pictures(self) -> None:
        scene = self._to_picture
        for mark in [mark for mark, pictured in self._pictured.items() if pictured is not scene]:
            replace_image(mark, scene, self._errors)
            self._pictured[mark] = scene

    def _close_files(self) -> None:
        while self._built:
            self._built.popitem()[1].close()

    def close(self) -> None:
        self._close_files()
        self._opened, self._pictured = OpenFiles(), {}
        super().close()

    def _ipython_display_(self) -> None:
        self._pictured[display_with_image(self, self._to_picture, self._errors)] = self._to_picture

    def __repr__(self) -> str:
        return "<lowerlens explorer>"
