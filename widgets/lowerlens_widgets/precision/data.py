"""The scenes of a sensitivity, a quantization and a tuning's trials, and what they share with the figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.artifact import model_of, origin_of
from lowerlens.base.recipe import Recipe
from lowerlens.base.units import counted, format_bytes, format_db, printable
from lowerlens.models.layers.model import Layers, module_uses
from lowerlens.models.layers.patterns import matches
from lowerlens.models.place import PLACE, USES
from lowerlens.models.precision import (
    SCHEMES,
    Quantization,
    Sensitivity,
    Tuning,
    least_gain,
    measured_of,
    members_of,
    program_of,
)
from lowerlens_widgets.shell.palette import NEUTRAL, Colouring, by_rank
from lowerlens_widgets.shell.scene import Scene, legend_data

GAIN_TITLES = {"metric_gain": "Gain in the metric", "gain_db": "Gain in SQNR"}
TRIAL_TITLES = {"metric": "The metric", "sqnr_db": "SQNR of the worst output"}
BYTES_TITLE = "Bytes that it adds to the file"
BANDS_CAPTION = (
    "Each layer's weights, to scale and in the order of execution. A shared weight is drawn for each of its layers"
)
_UNCHANGED = "unchanged"
_SCHEME_FILLS = dict(zip(SCHEMES, (2, 0, 5, 3), strict=True)) | {_UNCHANGED: NEUTRAL}
_OUTCOME_FILLS = {"meets the floor": 2, "misses it": 1}
_MOST_NAMED = 8
# Sizes that are further apart than this would crowd one end of a linear axis.
_MOST_LINEAR_RATIO = 30


def floats(values: "pd.Series[Any]") -> Any:
    return values.to_numpy(float, na_value=np.nan)


def _columns(table: pd.DataFrame, *names: str) -> dict[str, Any]:
    return {name: table[name] for name in names}


def _notes(findings: pd.DataFrame) -> list[str]:
    return [printable(message) for message in findings["message"]]


def measures_in(table: pd.DataFrame, titles: dict[str, str]) -> list[str]:
    """The metric comes first where there is one, as it does in the ranking."""
    metric, ratio = titles
    return [metric, ratio] if table[metric].notna().any() else [ratio]


def named_rows(modules: pd.DataFrame, measure: str) -> list[int]:
    """The layers that get a label, the best first. Among a few, all do."""
    gains = floats(modules[measure])
    order = [int(row) for row in np.argsort(-gains, kind="stable") if not np.isnan(gains[row])]
    if len(gains) <= _MOST_NAMED:
        return order
    return [row for row in order if gains[row] > least_gain(measure)][:_MOST_NAMED]


def is_spread(sizes: "pd.Series[Any]") -> bool:
    return bool(sizes.max() > _MOST_LINEAR_RATIO * sizes[sizes > 0].min()) if (sizes > 0).any() else False


def by_role(modules: pd.DataFrame) -> Colouring:
    """The same layer of every block has one colour. A layer that has no like goes by its kind."""
    roles = modules["module"].str.replace(r"\b\d+\b", "*", regex=True)
    has_like = roles.duplicated(keep=False) & ~roles.str.contains("#")
    if len({role.partition("*")[0] for role in roles[has_like]}) == 1:
        roles = roles.str.replace(r"^[^*]*", "", regex=True)
    gains = np.nan_to_num(floats(modules[measures_in(modules, GAIN_TITLES)[0]]), posinf=1e9).clip(0)
    return by_rank("role", roles.where(has_like, modules["kind"].fillna("several kinds")), gains)


def labels_of(table: pd.DataFrame) -> "pd.Series[Any]":
    return table["module"].replace("", "(the root)")


def _keeps(sensitivity: Sensitivity) -> list[dict[str, list[str]]]:
    """For each row, as Python's literals: its layers, the patterns for them, and the other layers that those take."""
    members = members_of(sensitivity)
    everything = [name for own in members for name in own]

    def taken(patterns: Sequence[str]) -> list[str]:
        return [name for name in everything if any(matches(pattern, name) for pattern in patterns)]

    keeps = []
    for label, own in zip(sensitivity.modules["module"], members, strict=True):
        patterns = [label] if len(own) > 1 and set(taken([label])) == set(own) else own
        others = [name for name in taken(patterns) if name not in own]
        parts = {"layers": own, "patterns": patterns, "others": others}
        keeps.append({key: list(map(repr, names)) for key, names in parts.items()})
    return keeps


def sensitivity_scene(sensitivity: Sensitivity) -> Scene:
    modules, measured = sensitivity.modules, measured_of(sensitivity)
    colouring = by_role(modules)
    recipe = Recipe(f"ll.pte.quantize(program, {sensitivity.scheme!r})", origin=origin_of(program_of(sensitivity)))
    seeded = "seeded " * measured.is_seeded
    data = _columns(modules, "kind", "scheme", "gain_db", "extra_bytes", "sqnr_db", "metric", "metric_gain") | {
        "module": labels_of(modules),
        "fill": colouring.fill,
        "legend": legend_data(colouring),
        "measures": [
            {"key": key, "title": GAIN_TITLES[key], "named": named_rows(modules, key)}
            for key in measures_in(modules, GAIN_TITLES)
        ],
        "bytesTitle": BYTES_TITLE,
        "isLog": is_spread(modules["extra_bytes"]),
        "keeps": _keeps(sensitivity),
        "notes": _notes(sensitivity.findings),
        "overview": {
            "title": f"With {sensitivity.scheme} requested for every layer",
            "facts": [
                ["SQNR", format_db(measured.sqnr_db)],
                ["metric", None if measured.metric is None else f"{measured.metric:.5g}"],
                ["file", format_bytes(measured.file_bytes)],
                ["inputs", counted(measured.batches, f"{seeded}batch", f"{seeded}batches")],
            ],
        },
    }
    call = recipe.whole_call
    return Scene("sensitivity", sensitivity, sensitivity.headline, modules, data, call or recipe.call, bool(call))


def layer_uses(sensitivity: Sensitivity) -> pd.DataFrame:
    """The places of each row's layers. A layer whose module is not known is named after its place."""
    layers = model_of(program_of(sensitivity), "layers")
    assert isinstance(layers, Layers)
    members = [(row, name) for row, own in enumerate(members_of(sensitivity)) for name in own]
    own = module_uses(layers).query("is_own")
    places = layers.operations[list(PLACE)].dropna(subset="instruction")
    nodes = ("." + places["node"].astype("str")).fillna("")
    named = pd.concat(
        [
            own[list(PLACE)].assign(name=layers.modules["module"].take(own["row"].to_numpy()).to_numpy()),
            places.assign(name=places["method"] + "#" + places["instruction"].astype("str") + nodes),
        ]
    )
    return pd.DataFrame(members, columns=["row", "name"]).merge(named, on="name")[list(USES)]


def by_scheme(changes: pd.DataFrame) -> Colouring:
    schemes = changes["scheme"].fillna(_UNCHANGED)
    legend = {scheme: fill for scheme, fill in _SCHEME_FILLS.items() if (schemes == scheme).any()}
    return Colouring("scheme", schemes.map(_SCHEME_FILLS).to_numpy(np.int64), legend)


def quantization_scene(quantization: Quantization[Any]) -> Scene:
    changes = quantization.changes
    colouring = by_scheme(changes)
    data = _columns(changes, "kind", "asked_scheme", "reason", "before_bytes", "after_bytes") | {
        "module": labels_of(changes),
        "scheme": changes["scheme"].fillna(_UNCHANGED),
        "fill": colouring.fill,
        "legend": legend_data(colouring),
        "caption": BANDS_CAPTION,
        "notes": _notes(quantization.findings),
    }
    return Scene("quantization", quantization, quantization.headline, changes, data)


def whole_trials(trials: pd.DataFrame) -> pd.DataFrame:
    """Those that scored a choice for all layers."""
    return trials[trials["kind"].isin(["search", "check"])]


def by_outcome(trials: pd.DataFrame) -> Colouring:
    """A probe or a timing is no candidate, and so is grey."""
    fill, whole = np.full(len(trials), NEUTRAL), whole_trials(trials)
    fill[whole.index] = np.where(whole["passed"].to_numpy(bool), *_OUTCOME_FILLS.values())
    return Colouring("outcome", fill, _OUTCOME_FILLS)


def trials_headline(trials: pd.DataFrame) -> str:
    searched = trials[trials["kind"] == "search"]
    lead = f"Of {counted(len(searched), 'choice')} for the whole program, {searched['passed'].sum():,} met the floor"
    turned_down = (~trials["passed"][trials["kind"] == "check"]).sum()
    lead += f", but {turned_down:,} of those missed it on the batches that were held out" * bool(turned_down)
    for chosen in searched[searched["chosen"]].head(1).to_dict("records"):
        return f"{lead}. The chosen one takes {format_bytes(chosen['file_bytes'])}, with {chosen['label']}"
    return f"{lead}. None was chosen, so the program stays in float"


def trials_scene(tuning: Tuning[Any]) -> Scene:
    trials = tuning.trials
    colouring, whole = by_outcome(trials), whole_trials(trials)
    data = _columns(trials, "kind", "label", "file_bytes", "sqnr_db", "metric", "time_ns", "passed", "chosen") | {
        "fill": colouring.fill,
        "legend": legend_data(colouring),
        "whole": whole.index.tolist(),
        "measures": [{"key": key, "title": TRIAL_TITLES[key]} for key in measures_in(whole, TRIAL_TITLES)],
    }
    return Scene("trials", tuning, trials_headline(trials), trials, data)
