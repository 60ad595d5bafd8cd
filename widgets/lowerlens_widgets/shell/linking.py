"""The views of one subject, each built on first use, which share their selection."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.arrays import objects
from lowerlens.models.place import rows_at
from lowerlens.models.timeline.model import Timeline, span_table
from lowerlens_widgets.shell.scene import MODE, Scene, places_of, rows_used_at
from lowerlens_widgets.shell.selection import Selection, items_of
from lowerlens_widgets.shell.view import View, set_control, shown_scene


class Target(NamedTuple):
    """Where a selection is, in terms that every view of the subject shares."""

    places: pd.DataFrame
    # It is of operations themselves, as a finding's is, and not of what holds or uses them.
    names_operations: bool = False
    # The phase or program that those operations were selected in.
    part: str | None = None


def target_of(scene: Scene, selection: list[int]) -> Target:
    if (items := items_of(selection)) is not None and scene.item_uses is not None:
        places = scene.item_uses[scene.item_uses["row"].isin(items)]
    else:
        places = places_of(scene, selection)
    if "part" not in places:
        return Target(places)
    parts = set(objects(places["part"]))
    return Target(places, True, parts.pop() if len(parts) == 1 else None)


def selection_at(scene: Scene, target: Target) -> Selection:
    if target.names_operations and scene.item_uses is not None:
        items = rows_at(scene.item_uses, target.places)
        holders = scene.item_uses["holder"][items]
        return Selection(holders[holders >= 0].unique().tolist(), items or None)
    rows = rows_used_at(scene, target.places)
    if isinstance(timeline := scene.subject, Timeline) and target.part is not None:
        runs = timeline.runs["run"][timeline.runs["phase"] == target.part]
        if len(runs):
            rows = np.compress(np.isin(span_table(timeline).run[rows], runs), rows).tolist()
    return Selection(rows)


class Views(Mapping[str, View]):
    """An artifact's views by name, each built on first use. A selection or a mode in one reaches all the others.

    A module can select millions of spans, so a view that only a closed tab holds catches up when it is next wanted.
    """

    def __init__(self, tabs: Mapping[str, Callable[[], Scene]], run_rewrite: Callable[[Scene, str], None]) -> None:
        self._run_rewrite = run_rewrite
        self._scenes = {title.lower(): scene for title, scene in tabs.items()}
        self._built: dict[str, View] = {}
        # The scene that each had when it was last heard from.
        self._seen: dict[str, Scene] = {}
        self._target: Target | None = None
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
            self._built[name].observe(partial(self._changed_in, name), ["selection", "_scene"])
            self._seen[name] = shown_scene(self._built[name])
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
                del self._seen[name]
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

    def _changed_in(self, name: str, change: Mapping[str, Any]) -> None:
        view = self._built[name]
        scene, before, self._seen[name] = shown_scene(view), self._seen[name], shown_scene(view)
        if self._is_passing:
            return
        # What a control leaves of a selection is no new one.
        if scene is not before:
            self._controlled_in(name, before)
        elif change["name"] == "selection" and scene.uses is not None:
            self._target = target_of(scene, view.selection)
            self._spread_from(name)

    def _controlled_in(self, name: str, before: Scene) -> None:
        view = self._built[name]
        control = shown_scene(view).controls.get(MODE)
        if control is not None and control.value != before.controls[MODE].value:
            # A mode numbers the steps anew, so the places of another mean nothing in it.
            self._mode, self._target = control.value, None
            self._spread_from(name)
        elif self._target is not None and self._target.names_operations:
            with self._passing():
                _select(view, self._target)

    def _spread_from(self, name: str) -> None:
        self._behind = set(self._built) - {name}
        for other in self._behind & {*self._given, self._open}:
            self._up_to_date(other)

    def _catch_up(self, view: View) -> None:
        with self._passing():
            if self._mode is not None and MODE in shown_scene(view).controls:
                set_control(view, MODE, self._mode)
            if self._target is not None:
                _turn(view, self._target)
                _select(view, self._target)

    @contextmanager
    def _passing(self) -> Iterator[None]:
        self._is_passing = True
        try:
            yield
        finally:
            self._is_passing = False


def _turn(view: View, target: Target) -> None:
    """A view of one part turns to the target's, or else to its method if it has none of its places."""
    scene, methods = shown_scene(view), target.places["method"]
    if scene.uses is None or "part" not in scene.controls:
        return
    wanted = [target.part, *([] if scene.uses["method"].isin(methods).any() else methods.dropna().unique())]
    if part := next((each for each in wanted if each in scene.controls["part"].choices), None):
        set_control(view, "part", part)


def _select(view: View, target: Target) -> None:
    if (scene := shown_scene(view)).uses is not None:
        view.selection = selection_at(scene, target)
