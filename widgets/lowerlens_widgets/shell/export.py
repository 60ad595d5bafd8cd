"""Views as one HTML file that needs no kernel and no network."""

import base64
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from lowerlens.base.arguments import PathLike
from lowerlens.base.artifact import Artifact, label_of
from lowerlens.base.errors import LowerlensError
from lowerlens.base.model import Model
from lowerlens.base.private_paths import without_private_paths
from lowerlens.base.units import listed, printable
from lowerlens.models.precision import Quantization, Sensitivity
from lowerlens.wire.atomic_file import save_bytes
from lowerlens_widgets.shell import bundler, frames
from lowerlens_widgets.shell.banners import error_banners
from lowerlens_widgets.shell.catalog import precision_tabs, scene_of, tabs_of
from lowerlens_widgets.shell.scene import MODE, Scene, encode

# A page holds the scene for every choice of a single control, if there are no more than this.
_MOST_CHOICES = 24


def save_page(model: Model, path: PathLike, overwrite: bool, **choices: Any) -> Path:
    tabs = precision_tabs(model) if isinstance(model, Sensitivity | Quantization) else {"": partial(scene_of, model)}
    file = {"tabs": [_tab(title, make(), **choices) for title, make in tabs.items()], "banners": []}
    return _save(model.name, [file], path, overwrite)


def save_report(artifacts: Iterable[Artifact], path: PathLike, overwrite: bool) -> Path:
    """Every tab of every artifact."""
    artifacts = list(artifacts)
    return _save(
        listed(label_of(each) for each in artifacts),
        [{"tabs": _tabs(each, tabs_of(each)), "banners": _banners(each)} for each in artifacts],
        path,
        overwrite,
    )


def _banners(artifact: Artifact) -> list[dict[str, str]]:
    return [banner._asdict() for banner in error_banners(artifact)]


def _tabs(artifact: Artifact, scenes: Mapping[str, Callable[[], Scene]]) -> list[dict[str, Any]]:
    tabs = []
    for title, make in scenes.items():
        try:
            tabs.append(_tab(title, make()))
        except LowerlensError as error:
            tabs.append(_tab(title, frames.error_scene(artifact, error)))
    return tabs


def _working_control(scene: Scene) -> str | None:
    """The one control whose every choice a page holds: that which steps through passes or parts, or the only one."""
    own = [name for name in scene.controls if name != MODE] or list(scene.controls)
    if stepping := [name for name in own if scene.controls[name].steps]:
        return stepping[0]
    own = ["part"] if "part" in own else own
    return own[0] if len(own) == 1 and len(scene.controls[own[0]].choices) <= _MOST_CHOICES else None


def _tab(title: str, scene: Scene, **choices: Any) -> dict[str, Any]:
    def encode_for_page(each: Scene, controls: list[str]) -> dict[str, Any]:
        return encode(each.for_page(each, **choices) if each.for_page else each, controls)

    encoded, chosen, working = None, 0, _working_control(scene)
    if working is not None:
        control = scene.controls[working]
        scenes = (
            scene if at == control.chosen else scene.with_choice(working, at) for at in range(len(control.choices))
        )
        # After a failure the control is shown as one that needs a kernel, which would say what is wrong.
        with suppress(LowerlensError):
            encoded, chosen = [encode_for_page(each, [working]) for each in scenes], control.chosen
    encoded = encoded or [encode_for_page(scene, [])]
    packed = [{"spec": each["spec"], "blob": base64.b64encode(each["blob"]).decode()} for each in encoded]
    return {"title": title, "module": bundler.VIEWS[scene.view], "chosen": chosen, "scenes": packed}


def _save(title: str, files: list[dict[str, Any]], path: PathLike, overwrite: bool) -> Path:
    views = sorted({tab["module"] for file in files for tab in file["tabs"]})
    page = jinja2.Environment(autoescape=True).from_string(bundler.read("shell/js/page.html"))
    html = page.render(
        title=printable(without_private_paths(title)),
        styles=bundler.styles(),
        script=bundler.joined("shell/js/page.js", *views),
        files=bundler.script_json(files),
    )
    return save_bytes(html.encode(), path, overwrite)
