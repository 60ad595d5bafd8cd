"""Every view of an artifact, in tabs that are built when they open and share their selection, and a view by itself."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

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
from lowerlens_widgets.shell.banners import error_banners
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
from lowerlens_widgets.shell.holder import Content, Holder
from lowerlens_widgets.shell.linking import Views
from lowerlens_widgets.shell.scene import Scene
from lowerlens_widgets.shell.view import View, connected

_RESULT = "rewrite"
_Scenes = Mapping[str, Callable[[], Scene]]


class Tabs:
    """The tabs of one file or result, for a holder to draw. It calls `changed` when they have changed by themselves."""

    def __init__(self, scenes: _Scenes, artifact: Artifact, changed: Callable[[], None]) -> None:
        self._artifact, self._changed = artifact, changed
        self.views = Views(scenes, self._run_rewrite)
        self._own_tabs, self._banners = len(scenes), error_banners(artifact)
        # What each tab that has been open holds.
        self._opened: dict[str, View | str] = {}
        self.open(0)

    def open(self, position: int) -> None:
        if not 0 <= position < len(self.views):
            raise UsageError(f"There is no tab {position}. `views` has {listed(self.views)}.")
        self.position, name = position, list(self.views)[position]
        try:
            self._opened[name] = self.views._for_tab(name)  # noqa: SLF001
        except LowerlensError as error:
            self._opened[name] = str(error)

    def content(self) -> Content:
        names = list(self.views)
        panes = [[self._opened[name]] if name in self._opened else [] for name in names]
        titles = [name.capitalize() for name in names]
        content = Content(titles, panes, self.position, self._banners, self._opened[names[self.position]])
        if "findings" in self.views:
            return content._replace(select_finding=self._select_finding)
        return content._replace(banners=[each._replace(finding=None) for each in self._banners])

    def _select_finding(self, row: int) -> None:
        self.views["findings"].selection = [row]

    def close(self) -> None:
        self.views._close()  # noqa: SLF001

    def _run_rewrite(self, scene: Scene, name: str) -> None:
        """The result opens in a tab of its own. A rewrite that is run from there takes that result further."""
        subject = scene.subject if isinstance(scene.subject, Rewrite) else self._artifact
        result = result_scene(run_rewrite(subject, name))
        self._replace_from(self._own_tabs, {_RESULT: lambda: result})
        self.open(self._own_tabs)
        self.follow_with_graphs(_RESULT)
        self._changed()

    def follow_with_graphs(self, name: str) -> None:
        """The last tabs are the graphs of the result in this one, which its controls can replace."""
        result, position = self.views[name], len(self.views)

        def follow(_change: object) -> None:
            self._replace_from(position, graph_tabs(result.subject))
            if self.position >= position:
                self.open(self.position if self.position < len(self.views) else position - 1)
            self._changed()

        self._replace_from(position, graph_tabs(result.subject))
        result.observe(follow, "_scene")

    def _replace_from(self, position: int, scenes: _Scenes) -> None:
        for name in list(self.views)[position:]:
            self._opened.pop(name, None)
        self.views._replace_from(position, scenes)  # noqa: SLF001


class LinkedViews(Holder):
    """`views` has each tab's view by name. `selection` and `selected` are those of the open one."""

    def __init__(self, scenes: _Scenes, artifact: Artifact, label: str, result_tab: str | None = None) -> None:
        """`result_tab` shows a rewrite, whose graphs then follow in tabs of their own."""
        self._tabs, self._label = Tabs(scenes, artifact, self._update), label
        self.views = self._tabs.views
        if result_tab is not None:
            self._tabs.follow_with_graphs(result_tab)
        super().__init__()

    @property
    def subject(self) -> Any:
        """What the open tab shows."""
        return self._current.subject

    @property
    def selected_index(self) -> int:
        """The position of the open tab in `views`."""
        return self._tabs.position

    @selected_index.setter
    def selected_index(self, position: int) -> None:
        self._tabs.open(position)
        self._update()

    def _compose(self) -> Content:
        return self._tabs.content()

    def _answer_own(self, request: dict[str, Any], _buffers: object) -> None:
        self.selected_index = request["tab"]

    def close(self) -> None:
        if self.comm is not None:
            self._tabs.close()
        super().close()

    def __repr__(self) -> str:
        return printable(f"<views of {without_private_paths(self._label)}: {listed(self.views)}>")


class _LayersWithRewrites(LinkedViews):
    """It stands for its layers, also once a rewrite's result has opened in a second tab."""

    def _compose(self) -> Content:
        return super()._compose()._replace(current=self.views["layers"])

    def __repr__(self) -> str:
        return repr(self.views["layers"])


class BuildViews(Holder):
    """The view of a comparison and, beneath it while two builds are selected, their review or diff."""

    def __init__(self, comparison: Comparison) -> None:
        self.subject, self.views = comparison, {"builds": View(scene_of(comparison))}
        self._below: list[View | str] = []
        self.views["builds"].observe(self._open_pair, "selection")
        super().__init__()

    def _compose(self) -> Content:
        return Content(["Builds"], [[self.views["builds"], *self._below]], current=self.views["builds"])

    def _open_pair(self, _change: object) -> None:
        own, *stale = self.views.values()
        self.views, self._below = {"builds": own}, []
        if len(own.selection) == 2:
            try:
                result = pair_result(self.subject, *own.selected["build"])
                self._below = [self.views.setdefault(type(result).__name__.lower(), View(scene_of(result)))]
            except LowerlensError as error:
                self._below = [str(error)]
        self._update()
        for view in stale:
            view.close()

    def close(self) -> None:
        if self.comm is not None:
            for view in self.views.values():
                view.close()
        super().close()

    def __repr__(self) -> str:
        return repr(self.views["builds"])


def _standalone_view(model: Model) -> View | Holder:
    """Layers have buttons for the rewrites that their findings name."""
    scene = scene_of(model)
    if isinstance(model, Layers) and isinstance(artifact := artifact_of(model), Artifact):
        rewrites = rewrites_of(artifact, "layers", model.findings["message"])
        if rewrites:
            return _LayersWithRewrites({"Layers": partial(replace, scene, rewrites=rewrites)}, artifact, model.name)
    return connected(View(scene))


def view_of(subject: Artifact | Model) -> View | Holder:
    if isinstance(subject, Artifact):
        return LinkedViews(tabs_of(subject), subject, label_of(subject))
    if isinstance(subject, Comparison):
        return BuildViews(subject)
    if isinstance(subject, Accuracy):
        return LinkedViews(accuracy_tabs(subject), compared_of(subject).candidate, subject.name)
    if isinstance(subject, Sensitivity | Quantization):
        result_tab = "changes" if isinstance(subject, Quantization) else None
        return LinkedViews(precision_tabs(subject), program_of(subject), subject.name, result_tab)
    if isinstance(subject, Rewrite) and changes_graph(subject):
        return LinkedViews(rewrite_tabs(subject), subject.after, subject.name)
    return _standalone_view(subject)
