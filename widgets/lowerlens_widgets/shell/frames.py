"""Scenes for the frame browser and the findings."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from lowerlens.base.artifact import Artifact, capabilities_of, findings_of
from lowerlens.base.errors import LowerlensError
from lowerlens.base.findings import Finding
from lowerlens.base.frames import frame_of
from lowerlens.base.model import Model
from lowerlens.base.private_paths import without_private_paths
from lowerlens.base.recipe import Control
from lowerlens.base.units import clipped, counted, listed, printable
from lowerlens.comparisons.check.result import Check
from lowerlens.comparisons.reports import report_of
from lowerlens.models.place import Place
from lowerlens_widgets.shell.scene import Scene

_MOST_ROWS = 20_000
# A table cuts a sentence short, so the worst findings also stand above it in full.
_MOST_MESSAGES = 4
_MOST_LETTERS = 2_000
# Beyond this a JavaScript number would round an integer.
_EXACT = 2**53
# The columns that hold what a model was fed or computed.
_ELEMENTS = ("min_value", "max_value", "mean_value", "scalar")


def _cell(value: object) -> str:
    """A path that was cut short could no longer be told from other text."""
    text = str(value)
    return text if len(text) <= _MOST_LETTERS else clipped(without_private_paths(text), _MOST_LETTERS)


def _column(name: str, values: "pd.Series[Any]") -> dict[str, Any]:
    is_number = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    if not is_number or (pd.api.types.is_integer_dtype(values) and (values.abs() >= _EXACT).any()):
        values = values.astype(object).map(_cell, na_action="ignore").astype("str")
    lengths = values.dropna().head(200).map(lambda value: len(value if isinstance(value, str) else f"{value:,.0f}   "))
    return {"title": name, "values": values, "letters": int(max(lengths, default=1))}


def _table_scene(artifact: Artifact | Model, headline: str, table: pd.DataFrame, messages: Iterable[str] = ()) -> Scene:
    shown = table.head(_MOST_ROWS)
    note = f", from the first {_MOST_ROWS:,} of {len(table):,}; Python has them all" if len(shown) < len(table) else ""
    data = {
        "count": len(shown),
        "columns": [_column(name, shown[name]) for name in shown.columns],
        "note": note,
        "messages": list(map(printable, messages)),
    }
    return Scene("frames", artifact, headline, table, data)


def findings_scene(artifact: Artifact) -> Scene:
    findings = artifact.findings
    counts = findings["severity"].value_counts(sort=False)
    headline = ", ".join(counted(count, str(severity)) for severity, count in counts.items())
    messages = findings["message"].head(_MOST_MESSAGES).tolist()
    # With no view of its own, a file opens here, so this is where its facts are read.
    facts = {} if capabilities_of(artifact).models else artifact.summary()
    said = [*(f"{label.capitalize()}: {fact}." for label, fact in facts.items()), *messages]
    scene = _table_scene(artifact, headline or "Nothing is wrong, wasteful or guessed", findings, said)
    found = findings_of(artifact)
    leads = {"firstMessage": len(facts), "hasOperations": [bool(each.about) for each in found[:_MOST_ROWS]]}
    return replace(scene, data={**scene.data, "findings": leads}, uses=_finding_uses(found))


def _finding_uses(findings: list[Finding]) -> pd.DataFrame:
    """A finding selects its operations, and they do not select it."""
    rows = [row for row, each in enumerate(findings) for _ in each.about]
    places = frame_of(Place, (Place(*place) for each in findings for place in each.about))
    parts = pd.array([findings[row].part for row in rows], "str")
    return places.assign(row=pd.array(rows, "int64"), part=parts, is_own=False).dropna(subset="instruction")


def frame_scene(artifact: Artifact, frame: str | None = None) -> Scene:
    names = [name for name in artifact.frames if name != "findings"]
    frame = frame or names[0]
    scene = _table_scene(artifact, _first_paragraph(getattr(type(artifact), frame).__doc__), artifact.frames[frame])
    control = Control("Frame", {name: name for name in names}, frame)
    return replace(
        scene,
        controls={"frame": control},
        rerun=partial(frame_scene, artifact),
        for_page=partial(_without_elements, frame=frame),
    )


def _without_elements(scene: Scene, frame: str) -> Scene:
    columns, table = scene.data["columns"], scene.rows
    if isinstance(table, pd.DataFrame) and {"op", "attributes"} <= set(table):
        is_tensor = (table["op"] == "@literal") & table["attributes"].str.contains(",", na=False)
        masked = _column("attributes", table["attributes"].mask(is_tensor, "...").head(_MOST_ROWS))
        columns = [masked if column["title"] == "attributes" else column for column in columns]
    if not (left_out := [column["title"] for column in columns if column["title"] in _ELEMENTS]):
        return replace(scene, data={**scene.data, "columns": columns})
    message = (
        f"An exported page does not hold the values of tensors. `lowerlens table FILE {frame}` gives "
        f"{listed(left_out)} too."
    )
    kept = [column for column in columns if column["title"] not in left_out]
    return replace(scene, data={**scene.data, "columns": kept, "messages": [message]})


def _first_paragraph(docstring: str) -> str:
    return " ".join(docstring.partition("\n\n")[0].replace("`", "").split())


def check_scene(check: Check) -> Scene:
    """The table of its report, whose rows are those of `limits`."""
    report = report_of(check)
    table = pd.DataFrame(report.rows, columns=list(report.headings))
    return replace(_table_scene(check, check.headline, table, report.notes), rows=check.limits)


def error_scene(artifact: Artifact, error: LowerlensError) -> Scene:
    return _table_scene(artifact, str(error), pd.DataFrame())
