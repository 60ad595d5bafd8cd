"""The ipywidget that shows a scene, and how a widget answers the browser. `js/kernel.js` is the other end."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import anywidget
import pandas as pd
import traitlets

from lowerlens.base.arguments import as_path
from lowerlens.base.errors import FileError, LowerlensError, UsageError
from lowerlens.base.private_paths import without_private_paths
from lowerlens.base.units import printable
from lowerlens_widgets.shell import bundler
from lowerlens_widgets.shell.row_keys import carried_rows
from lowerlens_widgets.shell.scene import Scene, encode, pack
from lowerlens_widgets.shell.selection import as_selection, items_of
from lowerlens_widgets.shell.static_image import display_with_image

_OUR_BUG = "That failed because of a bug in lowerlens. The traceback is in JupyterLab's log console."
_MOST_SENT_ROWS = 2000


class Answering(anywidget.AnyWidget):
    """Says at once that it has heard a request, so that the browser can tell slow work from a kernel that is gone."""

    _esm = traitlets.Unicode().tag(sync=True)
    _css = bundler.styles()

    def __init__(self, script: str, **traits: Any) -> None:
        super().__init__(_esm=script, **traits)
        self.on_msg(self._hear)

    def _answer(self, request: dict[str, Any], buffers: list[Any]) -> dict[str, Any] | None:
        raise NotImplementedError

    def _worded(self, message: str) -> str:
        return printable(message)

    def _hear(self, _widget: object, request: dict[str, Any], buffers: list[Any]) -> None:
        self.send({"id": request.get("id")})
        reply = {"error": _OUR_BUG}
        try:
            reply = self._answer(request, buffers) or {}
        except LowerlensError as error:
            reply = {"error": self._worded(str(error))}
        finally:
            blobs = [reply.pop("blob")] if "blob" in reply else None
            self.send({"id": request.get("id"), "reply": reply}, blobs)


class _Rows(traitlets.TraitType[list[int], Any]):
    """Positions in a view's frame, given as any sequence of integers or as a boolean mask."""

    def validate(self, view: Any, value: Any) -> list[int]:
        return as_selection(value, len(shown_scene(view).rows))


def sent_rows(rows: list[int], view: "View") -> list[int] | dict[str, Any]:
    """A view that can ask is sent only the start of a long selection, with a mark to tell it from the next."""
    if (items := items_of(rows)) is not None:
        return {"rows": list(rows), "items": items}
    if len(rows) <= _MOST_SENT_ROWS or shown_scene(view).answer is None:
        return list(rows)
    return {"some": rows[:_MOST_SENT_ROWS], "mark": id(rows)}


class View(Answering):
    """A view. `selection` holds row numbers and syncs both ways; `selected` is those rows."""

    selection = _Rows([]).tag(sync=True, to_json=sent_rows)
    _scene = traitlets.Dict().tag(sync=True)

    def __init__(self, scene: Scene, run_rewrite: Callable[[Scene, str], None] | None = None) -> None:
        """`run_rewrite` is for the tabs, which have somewhere to show the result."""
        self._shown, self._run_rewrite = scene, run_rewrite
        # Set by a holder that draws this view.
        self._on_change: Callable[[], None] | None = None
        self._scene = encode(scene)

    @cached_property
    def _model_id(self) -> str:
        """A view in a tab reaches the browser through its holder, and becomes a widget of its own only if displayed.

        So its scene is not sent twice, and it can be built outside a cell, where marimo allows no new widget. Every
        host asks for this id before it displays a widget.
        """
        super().__init__(bundler.view_script(self._shown.view))
        return str(self.comm.comm_id)

    @property
    def model_id(self) -> str:
        _ = self._model_id
        return str(self.comm.comm_id)

    def send_state(self, key: Any = None) -> None:
        super().send_state(key)
        self._tell_holder()

    @traitlets.observe("selection", "_scene")
    def _tell_holder(self, _change: object = None) -> None:
        """Changes that are held back go together, when `send_state` ends the hold."""
        if self._on_change and not self._holding_sync:
            self._on_change()

    @property
    def selected(self) -> pd.DataFrame:
        """The selected rows."""
        return self._shown.rows.take(self.selection)

    @property
    def subject(self) -> Any:
        """The model on show. A control replaces it with the result of running the rewrite again."""
        return self._shown.subject

    def _answer(self, request: dict[str, Any], _buffers: object) -> dict[str, Any] | None:
        match request:
            case {"ask": _} if self._shown.answer:
                return pack(self._shown.answer(request, self.selection))
            case {"control": name, "chosen": chosen}:
                show_scene(self, self._shown.with_choice(name, chosen))
            case {"rewrite": name} if self._run_rewrite:
                self._run_rewrite(self._shown, name)
            case {"save": str(path), "overwrite": bool(overwrite)}:
                if not path.strip():
                    raise UsageError("Type the name of a file to save the result in.")
                if not overwrite and os.path.isfile(as_path(path.strip())):  # noqa: PTH113
                    raise FileError(f"{path.strip()} already exists. Tick overwrite to replace it.")
                saved: Path = self.subject.after.save(path.strip(), overwrite=overwrite)
                return {"said": printable(f"Saved as {saved.expanduser().resolve()}")}
        return None

    def _ipython_display_(self) -> None:
        display_with_image(self, self._shown)

    def __repr__(self) -> str:
        return printable(f"<{self._shown.view} view: {without_private_paths(self._shown.headline)}>")


def connected(view: View) -> View:
    """For a view by itself. In marimo a widget lasts as long as the cell that it was connected in."""
    _ = view.model_id
    return view


def shown_scene(view: View) -> Scene:
    return view._shown  # noqa: SLF001


def show_scene(view: View, scene: Scene) -> None:
    encoded, rows = encode(scene), carried_rows(shown_scene(view).row_keys, view.selection, scene.row_keys)
    with view.hold_sync():
        # Whoever hears of the selection must find the scene that it is of.
        view._shown = scene  # noqa: SLF001
        view.selection = rows
        view._scene = encoded  # noqa: SLF001


def set_control(view: View, name: str, label: str) -> None:
    scene = shown_scene(view)
    if scene.controls[name].chosen != (chosen := list(scene.controls[name].choices).index(label)):
        show_scene(view, scene.with_choice(name, chosen))
