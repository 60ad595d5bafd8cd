"""The tabs of a log of passes. They share the choice of a pass, and show the program as that pass left it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from lowerlens.base.artifact import Artifact, model_of
from lowerlens.base.model import recipe_of
from lowerlens.base.recipe import Control
from lowerlens_widgets.shell.scene import MODE, Scene

_Tabs: TypeAlias = Mapping[str, Callable[[], Scene]]
_PASSES = "Rewrite"
_FOLLOWING = ("Memory", "Schedule", "Layers")


def log_tabs(log: Artifact, tabs_of: Callable[[Artifact], _Tabs]) -> dict[str, Callable[[], Scene]]:
    """Until a pass is chosen, the first tab shows the first pass and the others the finished program."""
    tabs = dict(tabs_of(log))
    following = {title: partial(_after_pass, log, tabs_of, title) for title in _FOLLOWING if title in tabs}
    return tabs | following | {_PASSES: lambda: _shared(tabs[_PASSES]())}


def _shared(scene: Scene) -> Scene:
    """Its control goes by the name under which tabs share a choice, with labels for values."""
    [(name, control)] = scene.controls.items()
    labels = list(control.choices)
    shared = replace(control, choices={label: label for label in labels}, value=labels[control.chosen])
    return replace(
        scene, controls={MODE: shared}, rerun=lambda mode: _shared(scene.with_choice(name, labels.index(mode)))
    )


def _after_pass(
    log: Artifact, tabs_of: Callable[[Artifact], _Tabs], title: str, mode: str | None = None, **choices: Any
) -> Scene:
    recipe = recipe_of(model_of(log, "rewrite"))
    assert recipe is not None and recipe.rerun is not None
    [passes] = recipe.controls.values()
    last = next(reversed(list(passes.choices)))
    mode = mode or last
    program = log if mode == last else recipe.rerun(passes.choices[mode]).after
    scene = tabs_of(program)[title]()
    # An earlier program may lack the module that was on show.
    own = {name: control.value for name, control in scene.controls.items()}
    kept = {
        name: value for name, value in choices.items() if name in own and value in scene.controls[name].choices.values()
    }
    if scene.rerun and own | kept != own:
        scene = scene.rerun(**own | kept)
    control = Control("After pass", {label: label for label in passes.choices}, mode)
    rerun = partial(_after_pass, log, tabs_of, title)
    return replace(scene, controls={MODE: control, **scene.controls}, rerun=rerun, rewrites={})
