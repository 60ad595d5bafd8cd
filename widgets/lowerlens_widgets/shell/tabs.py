"""Every view of an artifact, in tabs that are built when they open and share their selection, and a view by itself."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from html import escape
from typing import Any

import ipywidgets
import pandas as pd
import traitlets

from lowerlens.base.artifact import Artifact, label_of
from lowerlens.base.errors import LowerlensError, UsageError
from lowerlens.base.model import Model, artifact_of
from lowerlens.base.private_paths import without_private_paths
from lowerlens.base.units import listed, printable
from lowerlens.comparisons.accuracy.result import Accuracy, compared_of
from lowerlens.comparisons.builds.result import Comparison
from lowerlens.models.layers.model import Layers
from lowerlens.models.precision import Quantization, Sensitivity, program_of
from lowerlens.models.rewrite import Rewrite, changes_graph
from lowerlens_widgets.builds.data import pair_result
from lowerlens_widgets.shell.catalog import (
    accuracy_tabs,
    graph_tabs,
    precision_tabs,
    result_scene,
    rewrite_tabs,
    rewrites_of,
    run_rewrite,
    scene_of,
    tabs_of,
)
from lowerlens_widgets.shell.linking import Views
from lowerlens_widgets.shell.scene import Scene
from lowerlens_widgets.shell.static_image import display_with_image
from lowerlens_widgets.shell.view import View, close_children, shown_scene

_RESULT = "rewrite"


class _ViewWithRewrites(View):
    """It is displayed in a box, which turns into tabs when a rewrite has given a result."""

    def __init__(self, scene: Scene, artifact: Artifact) -> None:
        self._artifact = artifact
        self._box: ipywidgets.VBox | None = None
        self._tabs: LinkedViews | None = None
        super().__init__(scene, self._show_result)

    def _show_result(self, scene: Scene, name: str) -> None:
        if self._box is None:
            raise UsageError("Inside another widget the result has no place. The file's own show() has a tab for it.")
        self._tabs = self._tabs or LinkedViews(self._artifact, self)
        self._tabs._run_rewrite(scene, name)  # noqa: SLF001
        self._box.children = [self._tabs]

    def close(self) -> None:
        # The tabs close their views in turn, and this is one of them.
        holders, self._tabs, self._box = (self._tabs, self._box), None, None
        for holder in filter(None, holders):
            holder.close()
        super().close()

    def _ipython_display_(self) -> None:
        self._box = self._box or ipywidgets.VBox([self]).add_class("ll-holder")
        display_with_image(self._box, shown_scene(self))


def standalone_view(model: Model) -> View:
    """Layers have buttons for the rewrites that their findings name."""
    scene = scene_of(model)
    if not isinstance(model, Layers) or not isinstance(artifact := artifact_of(model), Artifact):
        return View(scene)
    rewrites = rewrites_of(artifact, "layers", model.findings["message"])
    return _ViewWithRewrites(replace(scene, rewrites=rewrites), artifact) if rewrites else View(scene)


def message_widget(text: str, is_note: bool = False) -> Any:
    """A plain sentence. The two classes keep MathJax away from dollar signs."""
    style = f"border-left:3px solid {'#4e8fd0' if is_note else '#cc3311'};padding:4px 10px;line-height:1.5"
    return ipywidgets.HTML(
        f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{escape(printable(text))}</div>'
    )


class LinkedViews(ipywidgets.Tab):  # type: ignore[misc]
    """`views` has each tab's view by name. `selection` and `selected` are those of the open one."""

    children: tuple[Any, ...]
    selected_index: int | None

    def __init__(self, subject: Artifact | Accuracy | Sensitivity | Rewrite[Any], only: View | None = None) -> None:
        """`only` is a view of the subject that takes the place of all its tabs."""
        if isinstance(subject, Accuracy):
            tabs, self._artifact, self._label = accuracy_tabs(subject), compared_of(subject).candidate, subject.name
        elif isinstance(subject, Sensitivity | Quantization):
            tabs, self._artifact, self._label = precision_tabs(subject), program_of(subject), subject.name
        elif isinstance(subject, Rewrite):
            tabs, self._artifact, self._label = rewrite_tabs(subject), subject.after, subject.name
        else:
            tabs, self._artifact, self._label = {} if only else tabs_of(subject), subject, label_of(subject)
        self.views = Views(tabs, self._run_rewrite)
        if only is not None:
            self.views._adopt(only)  # noqa: SLF001
        self._own_tabs = len(self.views)
        panes = [ipywidgets.Box() for _ in self.views]
        super().__init__(
            panes, titles=[name.capitalize() for name in self.views], layout={"width": "100%", "margin": "0"}
        )
        self.add_class("ll-tabs")
        if isinstance(subject, Quantization):
            self._follow_with_graphs(self.views["changes"])
        self.observe(self._open, "selected_index")
        self._open()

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
    def subject(self) -> Any:
        """What the open tab shows."""
        return self._current.subject

    @property
    def _current(self) -> View:
        if self.selected_index is None:
            raise UsageError(f"No tab is open. `views` has {listed(self.views)}.")
        return self.views._for_tab(list(self.views)[self.selected_index])  # noqa: SLF001

    def _open(self, _change: object = None) -> None:
        if self.selected_index is None:
            return
        pane = self.children[self.selected_index]
        try:
            pane.children = [self._current]
        except LowerlensError as error:
            pane.children = [message_widget(str(error))]

    def _run_rewrite(self, scene: Scene, name: str) -> None:
        """The result opens in a tab of its own. A rewrite that is run from there takes that result further."""
        subject = scene.subject.after if isinstance(scene.subject, Rewrite) else self._artifact
        result = result_scene(run_rewrite(subject, name))
        self.views._replace_from(self._own_tabs, {_RESULT: lambda: result})  # noqa: SLF001
        self._follow_with_graphs(self.views[_RESULT])
        self.selected_index = self._own_tabs
        self._open()

    def _follow_with_graphs(self, result: View) -> None:
        """The last tabs are the graphs of the result on show, which its controls can replace."""
        result.observe(add := partial(self._add_graphs, result, len(self.views)), "_scene")
        add()

    def _add_graphs(self, result: View, position: int, _change: object = None) -> None:
        self.views._replace_from(position, graph_tabs(result.subject))  # noqa: SLF001
        kept, gone = self.children[:position], self.children[position:]
        self.children = (*kept, *(ipywidgets.Box() for _ in range(len(self.views) - len(kept))))
        self.titles = [name.capitalize() for name in self.views]
        for pane in gone:
            pane.close()

    def close(self) -> None:
        if self.comm is not None:
            self.views._close()  # noqa: SLF001
            close_children(self)
        super().close()

    def _ipython_display_(self) -> None:
        display_with_image(self, open_scene(self))

    def __repr__(self) -> str:
        return printable(f"<views of {without_private_paths(self._label)}: {listed(self.views)}>")


def open_scene(tabs: LinkedViews) -> Scene | None:
    with suppress(LowerlensError):
        return shown_scene(tabs._current)  # noqa: SLF001
    return None


class BuildViews(ipywidgets.VBox):  # type: ignore[misc]
    """The view of a comparison and, beneath it while two builds are selected, their review or diff."""

    children: tuple[Any, ...]
    selection = traitlets.Any([])

    def __init__(self, comparison: Comparison) -> None:
        self.subject, self.views = comparison, {"builds": View(scene_of(comparison))}
        super().__init__([self.views["builds"]], layout={"width": "100%"})
        self.add_class("ll-holder")
        self.views["builds"].observe(self._open_pair, "selection")

    @traitlets.validate("selection")
    def _pass_down(self, proposal: Any) -> list[int]:
        self.views["builds"].selection = proposal["value"]
        return list(self.views["builds"].selection)

    @property
    def selected(self) -> pd.DataFrame:
        return self.views["builds"].selected

    def _open_pair(self, _change: object) -> None:
        own, *stale = self.children
        self.views, below = {"builds": own}, []
        if len(own.selection) == 2:
            try:
                result = pair_result(self.subject, *own.selected["build"])
                below = [self.views.setdefault(type(result).__name__.lower(), View(scene_of(result)))]
            except LowerlensError as error:
                below = [message_widget(str(error))]
        self.children, self.selection = (own, *below), own.selection
        for each in stale:
            each.close()

    def close(self) -> None:
        close_children(self)
        super().close()

    def _ipython_display_(self) -> None:
        display_with_image(self, shown_scene(self.views["builds"]))

    def __repr__(self) -> str:
        return repr(self.views["builds"])


def view_of(subject: Artifact | Model) -> Any:
    if isinstance(subject, Comparison):
        return BuildViews(subject)
    if isinstance(subject, Artifact | Accuracy | Sensitivity | Quantization) or (
        isinstance(subject, Rewrite) and changes_graph(subject)
    ):
        return LinkedViews(subject)
    return standalone_view(subject)
