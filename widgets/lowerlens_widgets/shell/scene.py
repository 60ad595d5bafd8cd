"""A scene is what Python hands to a view: its rows, its sums and its controls. It is sent as JSON and one blob.

The browser does the work that follows a gesture, since a page has no kernel. It searches and sorts, lays out the graph,
and adds up the spans in sight. `js/columns.js` decodes a scene.

All that a browser gets of a scene passes through `pack`, which takes the private paths out. That goes for a live view
too, since its downloads and a notebook's widget state are shared as well.
"""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.arrays import Numbers
from lowerlens.base.artifact import Artifact, label_of
from lowerlens.base.model import Model
from lowerlens.base.private_paths import shared_json
from lowerlens.base.recipe import Control
from lowerlens.base.units import printable
from lowerlens.models.place import rows_at
from lowerlens.models.timeline.span_table import SpanTable
from lowerlens_widgets.shell.palette import PALETTE, Colouring

# The control that all the tabs of an artifact share.
MODE = "mode"
_NARROW = (np.int8, np.int16, np.int32)
# MIGraphX prints a small literal's elements, which may be weights. A page has it as MIGraphX prints a large one.
_LITERAL = re.compile(r'@literal\{[^{}",]*,[^{}"]*\}')


@dataclass(frozen=True)
class Scene:
    # A key of `bundler.VIEWS`.
    view: str
    # The model or artifact that is drawn.
    subject: Model | Artifact
    headline: str
    # What a selection is rows of.
    rows: pd.DataFrame | SpanTable
    # JSON, in which a Series or an array stands for a binary column.
    data: Mapping[str, Any]
    call: str | None = None
    # False for a call that names its subject by a variable, which the user may not have.
    call_runs: bool = False
    # The rewrites that it can run, as the label of each by its name.
    rewrites: Mapping[str, str] = field(default_factory=dict)
    # For a result that can be saved, the name to suggest.
    save_as: str | None = None
    controls: Mapping[str, Control] = field(default_factory=dict)
    # Takes a value for every control, by name.
    rerun: "Callable[..., Scene] | None" = None
    # The places at which its rows are used, which tie it to the other views. Where there is an `is_own`, a row selects
    # all of its places, and is selected only by its own.
    uses: pd.DataFrame | None = None
    # Where many rows share their uses, the site of each row. The `row` of a use is then a site.
    sites: Numbers | None = None
    # The uses of the operations that a selection's `items` are, each with the row that is its `holder`, or -1. These,
    # and the uses of findings, also have the `part` that they are of, such as a phase.
    item_uses: pd.DataFrame | None = None
    # A name for each row that a control leaves as it is, from `row_keys`. Without them a control drops the selection.
    row_keys: "pd.Series[Any] | None" = None
    # For a view that is sent only a part of its rows. Takes its question and the selection, and gives data.
    answer: Callable[[Mapping[str, Any], Sequence[int]], Mapping[str, Any]] | None = None
    # Gives this scene as a page holds it, with the choices that its subject's `to_html` takes.
    for_page: "Callable[..., Scene] | None" = None

    def with_choice(self, name: str, chosen: int) -> "Scene":
        """The scene after one control is set to its choice at position `chosen`."""
        assert self.rerun is not None
        values = {key: control.value for key, control in self.controls.items()}
        return self.rerun(**values | {name: list(self.controls[name].choices.values())[chosen]})


def places_of(scene: Scene, rows: Sequence[int]) -> pd.DataFrame:
    assert scene.uses is not None
    return scene.uses[scene.uses["row"].isin(rows if scene.sites is None else np.unique(scene.sites[list(rows)]))]


def rows_used_at(scene: Scene, places: pd.DataFrame) -> list[int]:
    if (uses := scene.uses) is None:
        return []
    rows = rows_at(uses[uses["is_own"]] if "is_own" in uses else uses, places)
    return rows if scene.sites is None else np.flatnonzero(np.isin(scene.sites, rows)).tolist()


def legend_data(colouring: Colouring) -> list[dict[str, Any]]:
    return [{"label": label, "fill": fill} for label, fill in colouring.legend.items()]


def colouring_data(colouring: Colouring) -> dict[str, Any]:
    return {"name": colouring.name, "fill": colouring.fill, "legend": legend_data(colouring)}


def _numbers(values: Any) -> Any:
    """In the narrowest type that JavaScript has for them. A missing number is NaN."""
    if isinstance(values, pd.Series):
        values = (
            values.to_numpy(float, na_value=np.nan)
            if values.hasnans
            else values.to_numpy(getattr(values.dtype, "numpy_dtype", None))
        )
    if values.dtype.kind == "b":
        return values.astype(np.uint8)
    if values.dtype.kind in "iu":
        low, high = int(values.min(initial=0)), int(values.max(initial=0))
        for narrow in _NARROW:
            if np.iinfo(narrow).min <= low and high <= np.iinfo(narrow).max:
                return values.astype(narrow)
    return values.astype("<f8")


def _text(value: object) -> str:
    text = str(value)
    return text if text.isprintable() else "\n".join(map(printable, text.split("\n")))


def pack(data: Mapping[str, Any]) -> dict[str, Any]:
    blob = bytearray()

    def column(values: Any) -> Any:
        if isinstance(values, np.generic):
            return values.item()
        if isinstance(values, pd.Series) and not pd.api.types.is_numeric_dtype(values):
            codes, texts = pd.factorize(values)
            return {"$codes": codes, "values": [_text(text) for text in texts.tolist()]}
        array = _numbers(values)
        blob.extend(bytes(-len(blob) % 8))
        blob.extend(array.tobytes())
        return {"$array": array.dtype.name, "offset": len(blob) - array.nbytes, "length": len(array)}

    return {"spec": shared_json(json.dumps(data, default=column, separators=(",", ":"))), "blob": bytes(blob)}


def _links(uses: pd.DataFrame) -> dict[str, Any]:
    return {
        "row": uses["row"],
        "method": uses["method"].astype("str").fillna(""),
        "instruction": uses["instruction"],
        "node": uses["node"].fillna(-1),
        "isOwn": uses.get("is_own"),
        "part": uses.get("part"),
        "holder": uses.get("holder"),
    }


def encode(scene: Scene, on_page: Collection[str] | None = None) -> dict[str, Any]:
    """For a page, `on_page` has the controls that work there. It gets links too, having no kernel to follow them."""
    controls = [
        {
            "name": name,
            "label": control.label,
            "labels": list(map(printable, control.choices)),
            "chosen": control.chosen,
            "steps": control.steps,
            "memory": control.memory and control.memory(),
            "isLive": on_page is None or name in on_page,
        }
        for name, control in scene.controls.items()
    ]
    subject = scene.subject
    spec = {
        "name": printable(label_of(subject) if isinstance(subject, Artifact) else subject.name),
        "headline": printable(scene.headline),
        "controls": controls,
        "callRuns": scene.call_runs,
        "rewrites": [{"name": name, "label": label} for name, label in scene.rewrites.items() if on_page is None],
        "saveAs": scene.save_as if on_page is None else None,
        "palette": PALETTE,
        "data": scene.data,
    }
    if on_page is not None and scene.uses is not None:
        spec["links"] = _links(scene.uses) | {"areSites": scene.sites is not None}
        spec["itemLinks"] = None if scene.item_uses is None else _links(scene.item_uses)
    if on_page is not None:
        packed = pack(spec | {"call": scene.call, "rowKeys": scene.row_keys if on_page else None})
        return packed | {"spec": _LITERAL.sub("@literal{ ... }", packed["spec"])}
    # A live view's call must run, so it alone keeps its paths as the user gave them.
    packed = pack(spec)
    return packed | {"spec": f'{{"call":{json.dumps(scene.call)},{packed["spec"][1:]}'}
