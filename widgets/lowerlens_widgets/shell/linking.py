"""The views of one subject, each built on first use, which share their selection."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import pandas as pd

from lowerlens_widgets.shell.scene import MODE, Scene, places_of, rows_used_at
from lowerlens_widgets.shell.view import View, set_control, shown_scene


class Views(Mapping[str, View]):
    """An artifact's views by name, each built on first use. A selection or a mode in one reaches all the others.

    A module can select millions of spans, so a view that only a closed tab holds catches up when it is next wanted.
    """

    def __init__(self, tabs: Mapping[str, Callable[[], Scene]], run_rewrite: Callable[[Scene, str], None]) -> None:
        self._run_rewrite = run_rewrite
        self._scenes = {title.lower(): scene for title, scene in tabs.items()}
        self._built: dict[str, View] = {}
        self._places: pd.DataFrame | None = None
        self._mode: str | None = None
        self._is_passing = False
        # The views that the user's code may hold, that of the open tab, and those that have missed a selection.
        self._given: set[str] = set()
        self._open: str | None = None
        self._behind: set[str] = set()

    def __getitem__(self, name: str) -> View:
        view = self._up_to_date(name)
        self._given.add(name)
        return view

    def _for_tab(self, name: str) -> View:
        self._open = name
        return self._up_to_date(name)

    def _up_to_date(self, name: str) -> View:
        if name not in self._built:
            self._built[name] = View(self._scenes[name](), self._run_rewrite)
            self._built[name].observe(partial(self._selected_in, name), "selection")
            self._built[name].observe(partial(self._controlled_in, name), "_scene")
            self._behind.add(name)
        if name in self._behind:
            self._catch_up(self._built[name])
            self._behind.remove(name)
        return self._built[name]

    def _replace_from(self, position: int, tabs: Mapping[str, Callable[[], Scene]]) -> None:
        for name in list(self._scenes)[position:]:
            del self._scenes[name]
            self._given.discard(name)
            self._behind.discard(name)
            if name in self._built:
                self._built.pop(name).close()
        self._scenes |= {title.lower(): scene for title, scene in tabs.items()}

    def _close(self) -> None:
        for view in self._built.values():
            view.close()

    def __contains__(self, name: object) -> bool:
        return name in self._scenes

    def __iter__(self) -> Iterator[str]:
        return iter(self._scenes)

    def __len__(self) -> int:
        return len(self._scenes)

    def _selected_in(self, name: str, _change: object) -> None:
        view = self._built[name]
        if not self._is_passing and shown_scene(view).uses is not None:
            self._places = places_of(shown_scene(view), view.selection)
            self._spread_from(name)

    def _controlled_in(self, name: str, _change: object) -> None:
        control = shown_scene(self._built[name]).controls.get(MODE)
        if (
            not self._is_passing
            and control is not None
            and control.value != (self._mode or next(iter(control.choices)))
        ):
            # A mode numbers the steps anew, so the places of another mean nothing in it.
            self._mode, self._places = control.value, None
            self._spread_from(name)

    def _spread_from(self, name: str) -> None:
        self._behind = set(self._built) - {name}
        for other in self._behind & {*self._given, self._open}:
            self._up_to_date(other)

    def _catch_up(self, view: View) -> None:
        self._is_passing = True
        try:
            if self._mode is not None:
                set_control(view, MODE, self._mode)
            if self._places is not None:
                select_places(view, self._places)
        finally:
            self._is_passing = False


def select_places(view: View, places: pd.DataFrame) -> None:
    """Select the rows at some places. A view of one method turns to theirs, if it has none of them."""
    scene = shown_scene(view)
    if scene.uses is None:
        return
    parts = list(scene.controls["part"].choices) if "part" in scene.controls else []
    theirs = [method for method in places["method"].dropna().unique() if method in parts]
    if theirs and not scene.uses["method"].isin(places["method"]).any():
        set_control(view, "part", theirs[0])
    view.selection = rows_used_at(shown_scene(view), places)
