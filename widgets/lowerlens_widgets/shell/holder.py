"""One widget that draws several views. `js/holder.js` is the other end.

marimo has none of ipywidgets' containers and Colab's `Tab` is broken, so a holder carries its views' state and
messages itself. Each view gets a number, and the selection of view 3 is `3:selection` in the holder's state.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import traitlets

from lowerlens.base.errors import UsageError
from lowerlens_widgets.shell import bundler
from lowerlens_widgets.shell.banners import Banner
from lowerlens_widgets.shell.scene import Scene
from lowerlens_widgets.shell.static_image import display_with_image
from lowerlens_widgets.shell.view import Answering, View, sent_rows, shown_scene

_CARRIED = ("_scene", "selection")
_NO_ROWS: list[int] = []


class Content(NamedTuple):
    """What a holder shows."""

    titles: Sequence[str] = ()
    # What each tab holds, from the top: views, or the reason why there is none. A tab that was never open is empty.
    panes: Sequence[Sequence[View | str]] = ()
    open: int = 0
    banners: Sequence[Banner] = ()
    # The view whose selection is the holder's, or the reason why there is none.
    current: View | str = "Nothing is open."
    # Views that are out of sight, and keep their zoom and place for when they return.
    kept: Sequence[View] = ()
    # Takes the `finding` of a banner that was clicked.
    select_finding: Callable[[int], None] | None = None


@dataclass
class _Carried:
    view: View
    # The values of its traits that the browser has.
    sent: dict[str, object] = field(default_factory=dict)


def _sent_selection(rows: list[int], holder: "Holder") -> object:
    return sent_rows(rows, holder._current) if rows else []  # noqa: SLF001


class Holder(Answering):
    """`selection` and `selected` are those of the view in sight."""

    selection = traitlets.Any([]).tag(sync=True, to_json=_sent_selection)
    _layout = traitlets.Dict().tag(sync=True)
    # marimo reruns dependent cells only for a change that comes from the browser, so the browser counts the kernel's
    # changes here.
    _changes_seen = traitlets.Int().tag(sync=True)

    def __init__(self, module: str = "shell/js/holder.js", **traits: Any) -> None:
        self._carried: dict[int, _Carried] = {}
        self._numbers = itertools.count()
        self._content = Content()
        self._heard: dict[str, Any] = {}
        self._update()
        super().__init__(bundler.holder_script(module), **traits)

    def _compose(self) -> Content:
        raise NotImplementedError

    def _answer_own(self, request: dict[str, Any], buffers: list[Any]) -> dict[str, Any] | None:
        """For a request that is not a view's."""
        return None

    @property
    def selected(self) -> pd.DataFrame:
        return self._current.selected

    @property
    def _current(self) -> View:
        if isinstance(current := self._content.current, str):
            raise UsageError(current)
        return current

    @property
    def _shown(self) -> Scene | None:
        return None if isinstance(current := self._content.current, str) else shown_scene(current)

    @traitlets.validate("selection")
    def _pass_down(self, proposal: Any) -> list[int]:
        if proposal["value"] is not self._selection_in_sight():
            self._current.selection = proposal["value"]
        return self._selection_in_sight()

    def _selection_in_sight(self) -> list[int]:
        return _NO_ROWS if isinstance(current := self._content.current, str) else current.selection

    def _update(self) -> None:
        """After anything that changes what `_compose` gives."""
        self._content = content = self._compose()
        views = [*content.kept, *(each for pane in content.panes for each in pane if isinstance(each, View))]
        numbers = {each.view: number for number, each in self._carried.items()}
        for view in views:
            if view not in numbers:
                numbers[view] = self._carry(view)

        def part(each: View | str) -> dict[str, Any]:
            if isinstance(each, str):
                return {"problem": self._worded(each)}
            return {"view": numbers[each], "module": bundler.VIEWS[shown_scene(each).view]}

        self._layout = {
            "titles": list(content.titles),
            "panes": [list(map(part, pane)) for pane in content.panes],
            "open": content.open,
            "banners": [each._replace(text=self._worded(each.text))._asdict() for each in content.banners],
            "views": sorted({numbers[view] for view in views}),
        }
        for view in numbers.keys() - views:
            self._drop(numbers[view])
        self.selection = self._selection_in_sight()

    def _carry(self, view: View) -> int:
        self._carried[number := next(self._numbers)] = _Carried(view)
        view._on_change = partial(self._pass_up, number)  # noqa: SLF001
        self._pass_up(number)
        return number

    def _drop(self, number: int) -> None:
        if (carried := self._carried.pop(number, None)) is not None:
            carried.view._on_change = None  # noqa: SLF001
            self.send_state([f"{number}:{name}" for name in _CARRIED])

    def _pass_up(self, number: int) -> None:
        view, sent = self._carried[number].view, self._carried[number].sent
        changed = {name: value for name in _CARRIED if (value := getattr(view, name)) is not sent.get(name)}
        sent |= changed
        # What the browser has just said is not sent back, since it may have moved on.
        state = self.get_state([f"{number}:{name}" for name in changed])
        self.send_state([key for key, value in state.items() if key not in self._heard or value != self._heard[key]])
        if view is self._content.current:
            self.selection = view.selection

    def get_state(self, key: Any = None, drop_defaults: bool = False) -> dict[str, Any]:
        if key is None:
            key = [*self.keys, *(f"{number}:{name}" for number in self._carried for name in _CARRIED)]
        keys = [key] if isinstance(key, str) else list(key)
        state: dict[str, Any] = super().get_state([each for each in keys if ":" not in each], drop_defaults)
        for each in (each for each in keys if ":" in each):
            view, name = self._addressed(each)
            state[each] = view and view.get_state(name)[name]
        return state

    def set_state(self, sync_data: dict[str, Any]) -> None:
        super().set_state({key: value for key, value in sync_data.items() if ":" not in key})
        self._heard = {key: value for key, value in sync_data.items() if key.endswith(":selection")}
        try:
            for key, rows in self._heard.items():
                if view := self._addressed(key)[0]:
                    view.selection = rows
        finally:
            self._heard = {}

    def _addressed(self, key: str) -> tuple[View | None, str]:
        """A view may have been closed while a message for it was under way."""
        number, _, name = key.partition(":")
        carried = self._carried.get(int(number))
        return carried.view if carried else None, name

    def _answer(self, request: dict[str, Any], buffers: list[Any]) -> dict[str, Any] | None:
        if "toView" in request:
            carried = self._carried.get(request["toView"])
            return carried.view._answer(request, buffers) if carried else None  # noqa: SLF001
        if "finding" in request and self._content.select_finding:
            self._content.select_finding(request["finding"])
            return None
        return self._answer_own(request, buffers)

    def close(self) -> None:
        super().close()
        for number in list(self._carried):
            self._drop(number)
        self._content = Content()

    def _ipython_display_(self) -> None:
        display_with_image(self, self._shown, self._errors)

    @property
    def _errors(self) -> list[str]:
        return [self._worded(each.text) for each in self._content.banners if each.severity == "error"]
