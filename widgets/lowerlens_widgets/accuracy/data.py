"""The scene of the accuracy view: each tensor's point, and how the error of a chosen one is spread."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lowerlens.base.artifact import capabilities_of
from lowerlens.base.units import format_db, listed, printable
from lowerlens.comparisons.accuracy.pairing import TensorPair, is_comparable
from lowerlens.comparisons.accuracy.result import Accuracy, accuracy_notes, compared_of
from lowerlens.comparisons.accuracy.rows import Point, first_wrong
from lowerlens.comparisons.accuracy.wording import label_of_point, place_of, shown_outputs
from lowerlens.models.logged import BY_OUTPUT
from lowerlens.models.noise import comparable
from lowerlens.models.place import PLACE
from lowerlens_widgets.shell.palette import NEUTRAL
from lowerlens_widgets.shell.scene import Scene

FILLS = {
    "agrees": 0,
    "differs": 2,
    "inherits its error": 3,
    "adds error": 1,
    "new NaN or infinity": 4,
    "not read": NEUTRAL,
}
# Exact tensors are drawn in a row above the scale, and those without a signal at its foot.
_GAP_DB, _LEAST_DB, _MOST_DB = 20, -40, 160
_BINS, _WORST, _MOST_CHANNELS = 48, 5, 128
# Masks hold a type's least value, which would leave every other element in one bin.
_LARGEST_SHOWN = 1e30
# A page has no kernel to ask, so tensors are looked into beforehand: as many as this allows, the most telling first.
_MOST_ELEMENTS, _MOST_TENSORS = 2**24, 400
# A figure that sums over this many elements tells none of them.
_FEWEST_HIDDEN = 8


class Marks(NamedTuple):
    heights: NDArray[np.float64]
    kinds: "pd.Series[Any]"
    low: float
    # The height of the exact ones.
    top: float
    # The first row that diverges.
    first: int | None
    # Missing if it lies above the scale.
    threshold: float | None
    caption: str


def marks_of(accuracy: Accuracy) -> Marks:
    points = accuracy.points
    ratios = points["sqnr_db"].to_numpy(float, na_value=np.nan)
    finite = np.clip([*ratios[np.isfinite(ratios)], accuracy.threshold_db], _LEAST_DB, _MOST_DB)
    low, high = min(10 * np.floor(finite.min() / 10), 0), 10 * np.ceil(finite.max() / 10)
    conditions = [
        points["new_nonfinite"].isna(),
        points["new_nonfinite"].fillna(0) > 0,
        points["diverges"] & (points["added_db"].fillna(np.inf) < np.inf),
        points["diverges"] & (points["added_db"].notna() | (points["paired_by"] != BY_OUTPUT)),
        points["diverges"],
    ]
    kinds = np.select([each.to_numpy(bool) for each in conditions], [*FILLS][:0:-1], "agrees")
    is_exact = (ratios == np.inf) | (np.isnan(ratios) & (kinds == "agrees"))
    heights = np.where(is_exact, high + _GAP_DB, np.clip(np.nan_to_num(ratios, nan=low), low, high))
    # Outputs alone have no order in which one could be the first to go wrong.
    first = None if has_only_outputs(accuracy) else first_wrong(compared_of(accuracy).points)
    threshold = accuracy.threshold_db if accuracy.threshold_db <= high else None
    caption = "each output of each run" if has_only_outputs(accuracy) else "each tensor, in the order of execution"
    caption = f"Signal to noise of {caption}{'' if threshold is None else '; the dashed line is the threshold'}"
    return Marks(heights, pd.Series(kinds, dtype="str"), float(low), float(high + _GAP_DB), first, threshold, caption)


def has_only_outputs(accuracy: Accuracy) -> bool:
    return all(each.paired_by == BY_OUTPUT and each.added_db is None for each in compared_of(accuracy).points)


class Element(NamedTuple):
    place: tuple[int, ...]
    baseline: float
    candidate: float


class Spread(NamedTuple):
    # Both histograms have equal bins between these.
    low: float
    high: float
    counts: tuple[list[int], list[int]]
    worst: list[Element]
    # The root mean square of the error along `axis`, the worst of `width` neighbouring channels to an entry.
    axis: int
    width: int
    by_channel: list[float]


def spread_of(baseline: NDArray[Any], candidate: NDArray[Any], axis: int) -> Spread:
    baseline, candidate = np.atleast_1d(baseline, candidate)
    with np.errstate(all="ignore"):
        is_finite, differs = comparable(baseline, candidate)
        error = np.where(is_finite, np.abs(baseline.astype(np.float64) - candidate), 0)
        shown = [each[np.abs(each) < _LARGEST_SHOWN].astype(np.float64) for each in (baseline, candidate)]
        ends = [float(end(each)) for each in shown if len(each) for end in (np.min, np.max)] or [0.0]
        low, high = min(ends), max(max(ends), min(ends) + 1e-6 * max(abs(min(ends)), 1e-30))
        one, other = (np.histogram(each, _BINS, (low, high))[0].tolist() for each in shown)
        ranked = np.where(differs, np.inf, error).ravel()
        rows = np.argpartition(-ranked, min(_WORST, len(ranked)) - 1)[:_WORST]
        places = (np.unravel_index(row, error.shape) for row in rows[np.argsort(-ranked[rows])] if ranked[row])
        worst = [Element(tuple(map(int, at)), float(baseline[at]), float(candidate[at])) for at in places]
        channels = np.sqrt(np.square(np.moveaxis(error, axis, 0).reshape(error.shape[axis], -1)).mean(axis=1))
    width = -(-len(channels) // _MOST_CHANNELS)
    by_channel = np.nan_to_num(np.maximum.reduceat(channels, np.arange(0, len(channels), width))).tolist()
    return Spread(low, high, (one, other), worst, axis % error.ndim, width, by_channel)


def accuracy_scene(accuracy: Accuracy) -> Scene:
    points, compared, marks = accuracy.points, compared_of(accuracy), marks_of(accuracy)

    # Those whose error reaches the outputs come first, then those that add error, and then those that have it.
    order = ["output_db", "added_db", "sqnr_db"]
    ranked = points.fillna(dict.fromkeys(order, np.inf)).sort_values(order).index.to_numpy()
    spreads = dict(_spreads(accuracy, ranked.tolist() if marks.first is None else [marks.first, *ranked.tolist()]))

    def texts(values: Any) -> "pd.Series[str]":
        return pd.Series(list(values), dtype="str")

    data = {
        "label": texts(map(_label, compared.points)),
        "caption": marks.caption,
        "outputsOnly": has_only_outputs(accuracy),
        "module": points["added_in"].where(points["suspects"].map(len) == 1).fillna(points["module"]),
        "rank": np.argsort(ranked),
        "dims": texts(str(list(each.dims)) for each in compared.points),
        "suspects": texts(
            listed(each.suspects, len(each.suspects)) if len(each.suspects) > 1 else None for each in compared.points
        ),
        "kind": marks.kinds,
        "fill": marks.kinds.map(FILLS).astype(int),
        "legend": [{"label": kind, "fill": fill} for kind, fill in FILLS.items() if (marks.kinds == kind).any()],
        "height": marks.heights,
        "scale": {"low": marks.low, "top": marks.top, "threshold": marks.threshold},
        "first": marks.first,
        "firstLabel": None if marks.first is None else printable(place_of(compared.points[marks.first])),
        **{name: points[name] for name in (*order, "inherited_db", "max_abs", "cosine", "new_nonfinite")},
        "outputs": [
            [label, format_db(each.sqnr_db) or "not compared"]
            for label, each in shown_outputs(compared.outputs).items()
        ],
        "spreads": {
            row: _without_elements(spread, compared.pairs[row].candidate.elements.dims)
            for row, spread in spreads.items()
        },
        # A notebook can be saved with its widgets' state, so a live view asks for the elements of what is selected.
        "values": "asked",
        "notes": list(map(printable, accuracy_notes(accuracy))),
    }
    return Scene(
        "accuracy",
        accuracy,
        accuracy.headline,
        points,
        data,
        uses=_uses(accuracy),
        answer=partial(_answer, accuracy),
        for_page=partial(_for_page, spreads=spreads),
    )


def _label(point: Point) -> str:
    of_run = f" of {point.method or 'the method'}, run {point.run}" if point.paired_by == BY_OUTPUT else ""
    return label_of_point(point) + of_run


def _uses(accuracy: Accuracy) -> pd.DataFrame:
    """A point is where its module works in its call. The node that made it may only reshape that module's result."""
    points, compared = accuracy.points, compared_of(accuracy)
    places = points[["candidate_instruction", "node", "module"]].rename(
        columns={"candidate_instruction": "instruction"}
    )
    places = places.assign(row=points.index, method=points["method"])
    if points["module"].isna().all():
        return places
    phases: list[str | None] = [
        each for each in capabilities_of(compared.candidate).phases if each in set(points["method"])
    ]
    operations = pd.concat([compared.candidate.layers(each).operations for each in phases or [None]])
    operations = operations[[*PLACE, "module"]].dropna(subset="module")
    named = places.drop(columns="node").merge(operations, on=["method", "instruction", "module"])
    return pd.concat([named, places[~places["row"].isin(named["row"])]], ignore_index=True)


def _spread(accuracy: Accuracy, row: int) -> dict[str, Any]:
    baseline, candidate = accuracy.arrays(row)
    # Images have their channels second, and sequences last.
    spread = spread_of(baseline, candidate, axis=1 if candidate.ndim == 4 else -1)
    worst = [[str(list(each.place)), f"{each.baseline:.5g} → {each.candidate:.5g}"] for each in spread.worst]
    return spread._asdict() | {"worst": worst}


def _is_readable(pair: TensorPair) -> bool:
    one, other = (side.elements for side in pair[:2])
    return one.data is not None and other.data is not None and is_comparable(one, other)


def _spreads(accuracy: Accuracy, rows: list[int]) -> Iterator[tuple[int, dict[str, Any]]]:
    pairs, left = compared_of(accuracy).pairs, _MOST_ELEMENTS
    for row in list(dict.fromkeys(rows))[:_MOST_TENSORS]:
        if (count := pairs[row].candidate.elements.count) <= left and _is_readable(pairs[row]):
            left -= count
            yield row, _spread(accuracy, row)


def _without_elements(spread: dict[str, Any], dims: Sequence[int]) -> dict[str, Any]:
    """A histogram's ends are elements, and so is the error of a channel that has few, where one side is zero."""
    has_enough = bool(dims) and math.prod(dims) >= _FEWEST_HIDDEN * dims[spread["axis"]]
    return {key: spread[key] for key in ("axis", "width", "by_channel")} if has_enough else {}


def _answer(accuracy: Accuracy, question: Mapping[str, Any], _selection: Sequence[int]) -> dict[str, Any]:
    row = question["row"]
    return {"spread": _spread(accuracy, row) if _is_readable(compared_of(accuracy).pairs[row]) else None}


def _for_page(scene: Scene, spreads: dict[int, dict[str, Any]], values: bool = False) -> Scene:
    if values:
        return replace(scene, data={**scene.data, "spreads": spreads, "values": "held"})
    # With its ratio, the largest error of a tensor of few elements gives those away.
    assert isinstance(scene.rows, pd.DataFrame)
    max_abs = scene.data["max_abs"].where(scene.rows["dims"].map(math.prod) >= _FEWEST_HIDDEN)
    return replace(scene, data={**scene.data, "max_abs": max_abs, "values": "withheld"})
