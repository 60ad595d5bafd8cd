"""The scene of builds side by side, and what it shares with the figure."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.units import printable
from lowerlens.comparisons.builds.ranking import Measure, floats
from lowerlens.comparisons.builds.result import (
    Comparison,
    comparison_notes,
    folded_names,
    measures_of,
    modules_by_stage,
    ranking_of,
)
from lowerlens.comparisons.builds.wording import BEST, FAILURES, cells_of, heading_of
from lowerlens.comparisons.diff.comparison import Diff, diff
from lowerlens.comparisons.review.comparison import review
from lowerlens.comparisons.review.result import Review
from lowerlens_widgets.shell.palette import NEUTRAL
from lowerlens_widgets.shell.scene import Scene

BEST_FILL, FAILED_FILL = 2, 1
_NO_STAGE = "no stage (arguments, optimizer)"
_MODULE_MEASURES = {
    "time_ns": ("Time", None),
    "weight_bytes": ("Weights", "is_weights_partial"),
    "ram_bytes": ("RAM", "is_ram_partial"),
    "flops": ("FLOPs", "is_flops_partial"),
}


def pair_result(result: Comparison, baseline: str, candidate: str) -> Review | Diff:
    traces = result.traces[baseline], result.traces[candidate]
    found = review(*traces) if all(traces) else diff(result.artifacts[baseline], result.artifacts[candidate])
    found.name = f"{candidate} against {baseline}"
    return found


def usual_axes(measures: Sequence[Measure]) -> tuple[int, int]:
    """Size against time or, where there is none, the first two in which the builds differ."""
    differs = [len(set(each.values[~np.isnan(each.values)])) > 1 for each in measures]
    order = sorted(range(len(measures)), key=lambda at: not differs[at])
    columns = [each.column for each in measures]
    # Without a file's size, as for JAX, the choice is between memory and work.
    if "ram_bytes" in columns and "file_bytes" not in columns:
        work = next((name for name in ("time_ns", "flops") if name in columns), columns[0])
        return columns.index("ram_bytes"), columns.index(work)
    across = order[0]
    return across, min(order[1:], key=lambda at: measures[at].column != "time_ns", default=across)


def interval_of(result: Comparison, measure: Measure) -> tuple[Any, Any]:
    """The two ends for each build, which only a time has."""
    phases = result.phases
    own = phases[(phases["phase"].fillna("") == (measure.phase or "")) & (measure.column == "time_ns")]
    ends = own.set_index("build").reindex(list(result.artifacts))
    return floats(ends["time_low_ns"]), floats(ends["time_high_ns"])


def axis_title(measure: Measure) -> str:
    if measure.column == "time_ns":
        return f"Time of {'a run' if measure.title == 'Time' else measure.title}, with its 95% interval"
    return "SQNR against the first build" if measure.column == "sqnr_db" else measure.title


def has_failed(builds: pd.DataFrame) -> "pd.Series[bool]":
    return builds["status"].isin(list(FAILURES))


def _measure_data(result: Comparison, measure: Measure) -> dict[str, Any]:
    low, high = interval_of(result, measure)
    return {
        "column": measure.column,
        "title": measure.title,
        "heading": heading_of(measure),
        "axis": axis_title(measure),
        "values": measure.values,
        "isKnown": measure.is_known,
        "texts": cells_of(measure, result.builds, result.phases),
        "low": low,
        "high": high,
    }


def _module_data(result: Comparison) -> list[dict[str, Any]]:
    """The phases and then, for training steps, the stages."""
    phases, stages = _trees(result, result.modules), modules_by_stage(result)
    if stages.empty:
        return phases
    whole = [each | {"phase": "all stages"} for each in phases] if len(phases) == 1 else phases
    return whole + _trees(result, stages.assign(phase=stages["phase"].fillna(_NO_STAGE)))


def _trees(result: Comparison, modules: pd.DataFrame) -> list[dict[str, Any]]:
    """For each phase, its modules as they are and with equal layers added up."""
    names, folded = list(result.artifacts), folded_names(result)
    known = {key: own for key, own in _MODULE_MEASURES.items() if (modules[key].fillna(0) > 0).any()}
    together = modules.assign(**{key: modules[key].map(folded) for key in ("module", "parent_module")})

    def tree(table: pd.DataFrame) -> dict[str, Any]:
        parents = table.drop_duplicates("module").set_index("module")["parent_module"]
        marks = ["is_bound", *(mark for _, mark in known.values() if mark)]
        sums = table.groupby(["build", "module"])[[*known, *marks]].sum(min_count=1)
        sums = sums.reindex(pd.MultiIndex.from_product([names, parents.index]))
        return {
            "module": pd.Series(parents.index, dtype="str"),
            "parent": parents.index.get_indexer(pd.Index(parents)),
            # Each has the modules of one build after another.
            "values": {key: floats(sums[key]) for key in known},
            "isPartial": {key: floats(sums[mark]) > 0 for key, (_, mark) in known.items() if mark},
            "isBound": {"flops": floats(sums["is_bound"]) > 0},
        }

    return [
        {
            "phase": printable(str(phase)),
            "measures": [{"column": key, "title": known[key][0]} for key in known if own[key].notna().any()],
            "trees": [tree(together.loc[own.index]), tree(own)],
        }
        for phase, own in modules.groupby(modules["phase"].fillna(""), sort=False)
        if own[list(known)].notna().any(axis=None)
    ]


def _sums(result: Comparison) -> list[dict[str, Any]]:
    """The parts of each build's RAM by role, and of its FLOPs by stage. Builds that have none are NaN."""
    names, changes = list(result.artifacts), result.changes
    roles = result.breakdown.pivot(index="build", columns="role", values="size_bytes")
    roles = roles[roles.max().sort_values(ascending=False).index].fillna(0).reindex(names)
    sums = [{"label": role, "column": "ram_bytes", "values": floats(roles[role])} for role in roles]
    for stage, own in changes.groupby("stage"):
        flops = own["flops"].mask(own["is_flops_partial"]).groupby(own["build"]).sum(skipna=False).reindex(names)
        sums.append({"label": f"{stage} FLOPs", "column": "flops", "values": floats(flops)})
    return sums


def builds_scene(result: Comparison) -> Scene:
    builds, measures, pairs = result.builds, measures_of(result), result.pairs
    rows = {name: row for row, name in enumerate(builds["build"])}
    places = [*combinations(range(len(measures)), 2), *((at, at) for at in range(len(measures)))]
    data = {
        "build": builds["build"],
        "standing": builds["reason"].fillna(BEST),
        "fill": np.select([builds["is_pareto"], has_failed(builds)], [BEST_FILL, FAILED_FILL], NEUTRAL),
        "hasFailed": has_failed(builds),
        "processes": builds["processes"],
        "fills": {"best": BEST_FILL, "failed": FAILED_FILL},
        "measures": [_measure_data(result, each) for each in measures],
        "axes": usual_axes(measures) if measures else None,
        # By the positions of two measures, the builds that no other beats in those alone.
        "fronts": {
            f"{one},{other}": np.flatnonzero(ranking_of(result, [measures[one], measures[other]]).is_best).tolist()
            for one, other in places
        },
        "pairs": {name: pairs[name] for name in ("phase", "ratio", "ratio_low", "ratio_high", "verdict")}
        | {name: pairs[name].map(rows).astype("int64") for name in ("baseline", "build")},
        "phases": _module_data(result),
        "sums": _sums(result),
        "notes": list(map(printable, comparison_notes(result))),
        "isLive": True,
    }
    return Scene("builds", result, result.headline, builds, data, for_page=_for_page)


def _for_page(scene: Scene) -> Scene:
    return replace(scene, data={**scene.data, "isLive": False})
