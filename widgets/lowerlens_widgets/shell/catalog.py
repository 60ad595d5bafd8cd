"""Which scene each model gets, and the tabs of an artifact, with their rewrites and the ties between their rows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any, TypeVar

import pandas as pd

from lowerlens.base.artifact import Artifact, View, capabilities_of, model_of
from lowerlens.base.errors import about_file
from lowerlens.base.format import RewriteAction
from lowerlens.base.gc_pause import collector_paused
from lowerlens.base.model import Model, recipe_of
from lowerlens.base.recipe import Control
from lowerlens.base.units import printable
from lowerlens.comparisons.accuracy.result import Accuracy, compared_of
from lowerlens.comparisons.builds.result import Comparison
from lowerlens.comparisons.check.result import Check
from lowerlens.comparisons.diff.comparison import Diff
from lowerlens.comparisons.review.result import Review
from lowerlens.formats.table import format_of
from lowerlens.models.layers.model import Layers, module_uses, operation_uses
from lowerlens.models.layout import ByteLayout, region_uses
from lowerlens.models.memory.buffers import owner_rows
from lowerlens.models.memory.model import MemoryPlan
from lowerlens.models.place import PLACE, own_places
from lowerlens.models.precision import Quantization, Sensitivity, Tuning, program_of
from lowerlens.models.rewrite import Rewrite, changes_graph, is_logged, listing_of
from lowerlens.models.schedule.model import Schedule, graph_of
from lowerlens.models.timeline.model import Timeline, span_table
from lowerlens_widgets.accuracy import data as accuracy
from lowerlens_widgets.builds import data as builds
from lowerlens_widgets.graph import data as graph
from lowerlens_widgets.layers import data as layers
from lowerlens_widgets.layout import data as layout
from lowerlens_widgets.memory import data as memory
from lowerlens_widgets.memory.data import footprint_data
from lowerlens_widgets.memory.passes import log_tabs
from lowerlens_widgets.precision import data as precision
from lowerlens_widgets.review import data as review
from lowerlens_widgets.shell import frames
from lowerlens_widgets.shell.scene import MODE, Scene
from lowerlens_widgets.timeline import data as timeline

T = TypeVar("T")


def _rewritable(artifact: Artifact) -> tuple[Artifact, tuple[RewriteAction, ...]]:
    subject = capabilities_of(artifact).program or artifact
    return subject, format_of(subject).rewrites.get(subject.kind, ())


def rewrites_of(artifact: Artifact, view: str | None = None, findings: Iterable[str] = ()) -> dict[str, str]:
    """Each rewrite's label by its name. For a view, only those that belong to it or that one of its findings names."""
    said, (_, rewrites) = " ".join(findings), _rewritable(artifact)
    return {each.key: each.label for each in rewrites if view in (None, each.view) or f".{each.key}" in said}


def run_rewrite(given: Artifact | Rewrite[Any], name: str) -> Rewrite[Any]:
    """On an artifact, or on the result of an earlier rewrite."""
    subject, rewrites = _rewritable(given.after if isinstance(given, Rewrite) else given)
    [rewrite] = (each for each in rewrites if each.key == name)
    return rewrite.run(given if rewrite.chains and isinstance(given, Rewrite) else subject)


def find_uses(artifact: Artifact, model: Model, part: str | None) -> pd.DataFrame | None:
    """Each row of a model with the places that it is used at, or None for a model that has no places."""
    if isinstance(model, Layers):
        return module_uses(model)
    if isinstance(model, Schedule):
        return own_places(graph_of(model).steps)
    if isinstance(model, Timeline):
        return own_places(span_table(model).sites)
    if isinstance(model, ByteLayout):
        return region_uses(model)
    if not isinstance(model, MemoryPlan):
        return None
    if "schedule" not in capabilities_of(artifact).models:
        return own_places(model.buffers)
    schedule = artifact.schedule(part)
    # A lifetime counts instructions, which are the steps only while delegates are closed.
    if (recipe := recipe_of(schedule)) and recipe.rerun and "delegates" in recipe.controls:
        schedule = recipe.rerun(delegates=False)
    return _buffer_steps(model.buffers, schedule.accesses).merge(graph_of(schedule).steps[["step", *PLACE]], on="step")


def _buffer_steps(buffers: pd.DataFrame, accesses: pd.DataFrame) -> pd.DataFrame:
    """A step uses a buffer that it names, or one that starts where it reads or writes and is live then.

    An alias leads to its steps, but they lead to its owner alone, so that a selection has no byte twice.
    """
    owners, buffers = owner_rows(buffers), buffers.assign(row=buffers.index)
    named = buffers.merge(accesses[["step", "buffer"]].dropna(), left_on="name", right_on="buffer")
    keys = ["arena", "offset_bytes"]
    places = [table.dropna(subset=keys).astype({"arena": "str"}) for table in (accesses[["step", *keys]], buffers)]
    placed = pd.merge_asof(
        places[0].astype({"step": buffers["first_step"].dtype}).sort_values("step"),
        places[1].sort_values("first_step"),
        left_on="step",
        right_on="first_step",
        by=keys,
    )
    placed = placed[placed["step"] <= placed["last_step"]]
    uses = pd.concat([named[["row", "step"]], placed[["row", "step"]]]).astype("int64")
    uses = pd.concat([uses, uses.assign(row=uses["row"].map(owners))]).drop_duplicates()
    return uses.assign(is_own=uses["row"].map(owners) == uses["row"])


def _rewrite_scene(rewrite: Rewrite[Any]) -> Scene:
    if isinstance(rewrite, Quantization):
        scene = precision.quantization_scene(rewrite)
    elif (listing := listing_of(rewrite)) is None:
        scene = layout.moves_scene(rewrite)
    else:
        scene = memory.rewrite_scene(rewrite, listing)
    if is_logged(rewrite):
        return scene
    # What came from no file has a name in angle brackets, and no suffix.
    name = PurePath(f"program.{rewrite.after.kind}" if rewrite.name.startswith("<") else rewrite.name)
    # A listing of a log has its line after the file's name.
    return replace(scene, save_as=printable(f"{name.stem}.rewritten{name.suffix.partition(' ')[0]}"))


_SCENES: dict[type, Callable[[Any], Scene]] = {
    Layers: layers.layers_scene,
    ByteLayout: layout.layout_scene,
    Timeline: timeline.timeline_scene,
    MemoryPlan: memory.plan_scene,
    Rewrite: _rewrite_scene,
    Schedule: graph.schedule_scene,
    Check: frames.check_scene,
    Review: review.review_scene,
    Diff: review.diff_scene,
    Comparison: builds.builds_scene,
    Accuracy: accuracy.accuracy_scene,
    Sensitivity: precision.sensitivity_scene,
}


def scene_of(model: Model, finish: Callable[[Scene], Scene] = lambda scene: scene) -> Scene:
    """`finish` adds what a tab has beyond a view by itself, to this scene and to each that its controls lead to."""
    make = next(make for model_type, make in _SCENES.items() if isinstance(model, model_type))
    with about_file(model.name), collector_paused():
        scene = finish(make(model))
    if (recipe := recipe_of(model)) is None:
        return scene
    rerun = recipe.rerun
    return replace(
        scene,
        call=recipe.whole_call or recipe.call,
        call_runs=recipe.whole_call is not None,
        controls=recipe.controls,
        rerun=None if rerun is None else lambda **choices: scene_of(rerun(**choices), finish),
    )


def result_scene(rewrite: Rewrite[Any]) -> Scene:
    """For the tab with a rewrite's result, to which further rewrites can be applied."""
    return scene_of(rewrite, lambda scene: replace(scene, rewrites=rewrites_of(rewrite.after)))


def tabs_of(artifact: Artifact) -> dict[str, Callable[[], Scene]]:
    """Each tab's title, and how to make its scene."""
    if "rewrite" in capabilities_of(artifact).models:
        return log_tabs(artifact, _own_tabs)
    tabs, modes = _own_tabs(artifact), format_of(artifact).modes(artifact)
    return {title: partial(_in_mode, modes, title, next(iter(modes))) for title in tabs} if modes else tabs


def precision_tabs(result: Sensitivity | Quantization[Any]) -> dict[str, Callable[[], Scene]]:
    """Those that its page has too, which is all but a quantization's graphs."""
    if isinstance(result, Sensitivity):
        return {
            "Sensitivity": partial(scene_of, result, lambda scene: replace(scene, uses=precision.layer_uses(result))),
            "Layers": partial(_linked_scene, program_of(result), "layers", None),
        }
    trials = {"Trials": partial(precision.trials_scene, result)} if isinstance(result, Tuning) else {}
    return {"Changes": partial(scene_of, result), **trials}


def accuracy_tabs(result: Accuracy) -> dict[str, Callable[[], Scene]]:
    """Its own, and the candidate's layers and graph."""
    theirs = tabs_of(compared_of(result).candidate)
    return {"Accuracy": partial(scene_of, result)} | {
        title: theirs[title] for title in ("Layers", "Schedule") if title in theirs
    }


def rewrite_tabs(rewrite: Rewrite[Any]) -> dict[str, Callable[[], Scene]]:
    """What changed, and the graph of each side. They have no control that would make one of them another rewrite's."""
    return {"Changes": lambda: replace(scene_of(rewrite), controls={}, rerun=None), **graph_tabs(rewrite)}


def graph_tabs(rewrite: Rewrite[Any]) -> dict[str, Callable[[], Scene]]:
    """None for a rewrite that leaves the graph as it is."""

    def graph_scene(side: Artifact, part: str | None = None, **choices: Any) -> Scene:
        scene = _linked_scene(side, "schedule", part or next(iter(capabilities_of(rewrite.after).parts)), **choices)
        # The two sides number their instructions differently, so a selection cannot be passed between them.
        return replace(scene, uses=None, rewrites={}, rerun=scene.rerun and partial(graph_scene, side, part=part))

    sides = {"Graph before": rewrite.before, "Graph after": rewrite.after} if changes_graph(rewrite) else {}
    return {title: partial(graph_scene, side) for title, side in sides.items()}


def _own_tabs(artifact: Artifact) -> dict[str, Callable[[], Scene]]:
    capabilities = capabilities_of(artifact)
    tabs: dict[str, Callable[[], Scene]] = {
        view.capitalize(): partial(_linked_scene, artifact, view, next(iter(capabilities.parts_of(view)), None))
        for view in capabilities.models
    }
    return tabs | {
        "Findings": lambda: replace(frames.findings_scene(artifact), rewrites=rewrites_of(artifact)),
        "Frames": partial(frames.frame_scene, artifact),
    }


def _in_mode(modes: Mapping[str, Callable[[], Artifact]], title: str, mode: str, **choices: Any) -> Scene:
    scene = _own_tabs(modes[mode]())[title]()
    if choices and scene.rerun:
        scene = scene.rerun(**choices)
    controls = {**scene.controls, MODE: Control("Mode", {name: name for name in modes}, mode)}
    return replace(scene, controls=controls, rerun=partial(_in_mode, modes, title))


def _linked_scene(artifact: Artifact, view: View, part: str | None, **choices: Any) -> Scene:
    """`choices` are for the view's own controls, which keep their values from part to part."""
    capabilities = capabilities_of(artifact)

    def finish(scene: Scene) -> Scene:
        model = scene.subject
        assert isinstance(model, Model)
        findings = model.findings["message"] if isinstance(model, Layers) else ()
        if view == "memory" and capabilities.footprint is not None:
            scene = replace(scene, data={**scene.data, "footprint": footprint_data(capabilities.footprint(part))})
        if isinstance(model, Layers):
            scene = replace(scene, item_uses=operation_uses(model, part))
        return replace(scene, uses=find_uses(artifact, model, part), rewrites=rewrites_of(artifact, view, findings))

    model = model_of(artifact, view, part)
    if (recipe := recipe_of(model)) and recipe.rerun:
        model = _as_chosen(recipe.controls, recipe.rerun, choices) or model
    scene = scene_of(model, finish)
    if scene.rerun:
        scene = _as_chosen(scene.controls, scene.rerun, choices) or scene
    if len(parts := capabilities.parts_of(view)) < 2:
        return scene
    control = Control("Show", {name: name for name in parts}, part)
    return replace(scene, controls={"part": control, **scene.controls}, rerun=partial(_linked_scene, artifact, view))


def _as_chosen(controls: Mapping[str, Control], rerun: Callable[..., T], choices: Mapping[str, Any]) -> T | None:
    """What `rerun` gives for those of the choices that the controls have, or None if that would change nothing."""
    values = {name: control.value for name, control in controls.items()}
    wanted = {
        name: value for name, value in choices.items() if name in controls and value in controls[name].choices.values()
    }
    return None if wanted.items() <= values.items() else rerun(**values | wanted)
