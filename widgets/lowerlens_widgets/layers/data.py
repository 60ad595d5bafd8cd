"""The scene of the layers view, and the notes that it shares with the figure."""

from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.arrays import objects
from lowerlens.base.units import counted, format_ns, format_share, format_tensor
from lowerlens.models.layers.equal_layers import LEFT_OVER
from lowerlens.models.layers.focus import amounts_of, children_of, opened_nodes, outline
from lowerlens.models.layers.folding import AMOUNTS
from lowerlens.models.layers.model import (
    Layers,
    ceiling_of,
    finding_rows,
    folded_tree_of,
    folding_of,
    headline_of,
    is_partial,
    measures_of,
    run_ns_of,
    stages_of,
)
from lowerlens.models.layers.stages import OTHER, Stage
from lowerlens.models.layers.unknowns import PARTIAL
from lowerlens_widgets.layers.roofline import roofline_note, roofline_points
from lowerlens_widgets.shell.palette import NEUTRAL, by_part
from lowerlens_widgets.shell.row_keys import row_keys
from lowerlens_widgets.shell.scene import Scene

MEASURE_NAMES = {"time_ns": "Time", "weight_bytes": "Bytes", "flops": "FLOPs", "ram_bytes": "RAM"}
_STAGE_TITLES = {
    "forward": "Forward pass",
    "backward": "Backward pass",
    "recompute": "Recomputation",
    OTHER: "Outside the passes",
}
# A smaller share of the time, left over in a delegate's calls, is not worth a sentence.
_LEAST_LEFT_OVER = 0.1
# The words of `module_from` that "their" does not suit, or that are a guess.
_WAYS = {
    "record": "the ETRecord",
    "checkpoint": "the checkpoint",
    "call": "their delegate call",
    "neighbour": "a neighbour (a guess)",
    "repeat": "where ops repeat (a guess)",
    "fused": "what is fused into them",
}
# Rows of the tree table: the fewest that the picture needs, how many it opens with, and how many it shows before it
# scrolls.
_LEAST_ROWS, _OPENED_ROWS, _MOST_ROWS = 11, 17, 21


def footnote(layers: Layers, measure: str) -> str:
    """What a measure counts and leaves out, and how its modules were found."""
    names = _naming_note(layers.operations, "operations")
    if measure == "weight_bytes":
        names = _naming_note(layers.weights.sort_values("module_from").drop_duplicates("weight"), "weights")
    if is_partial(layers, measure):
        names = f"≥ means at least. Such a total leaves out what could not be counted, so no shares are given. {names}"
    return f"{_measure_note(layers, measure) if measure in MEASURE_NAMES else ''} {names}".strip()


def _measure_note(layers: Layers, measure: str) -> str:
    operations = layers.operations
    if measure == "time_ns":
        untimed = int(operations["time_ns"].isna().sum())
        lacking = f"{untimed:,} of {counted(len(operations), 'operation')} have no time of their own."
        run = _run_note(operations["time_ns"].sum(), run_ns_of(layers))
        return " ".join(filter(None, (run, _left_over_note(operations), lacking if untimed else "")))
    if measure == "flops":
        bound = " ≤ marks what comes from the upper bound of a dynamic size." if operations["is_bound"].any() else ""
        return f"FLOPs of matrix products, convolutions and attention, at two for each multiply-add.{bound}"
    if measure == "ram_bytes":
        return (
            "Estimated RAM after loading, without the weight cache. An arena or a workspace is charged to the "
            "operations whose results are in it at its peak."
        )
    weights = layers.weights
    is_shared = len(weights.drop_duplicates(["weight", "module"])) > weights["weight"].nunique()
    shared = " A weight that modules share counts in each of them, and once in their parent." if is_shared else ""
    unsized = weights["weight"][weights["size_bytes"].isna()].nunique()
    return f"Weights, as they are stored.{shared}" + (
        f" For {unsized:,} of them, the size is not known." if unsized else ""
    )


def _run_note(ops_ns: float, run_ns: float | None) -> str:
    if run_ns is None:
        return "Times are those of a typical run."
    lead = f"A typical run takes {format_ns(run_ns)}"
    if run_ns < ops_ns:
        return f"{lead}, and its operations add up to {format_ns(ops_ns - run_ns)} more."
    between = run_ns - ops_ns
    return f"{lead}, of which {format_ns(between)} ({format_share(between, run_ns)}) lies between its operations."


def _left_over_note(operations: pd.DataFrame) -> str:
    times = operations["time_ns"]
    left_over = times[operations["op"].str.endswith(LEFT_OVER, na=False)].sum()
    if left_over <= _LEAST_LEFT_OVER * times.sum():
        return ""
    too_short = int((times[operations["node"].notna()] == 0).sum())
    nodes = (
        f". The clock is too coarse for {counted(too_short, 'node')}, whose time is included in that"
        if too_short
        else ""
    )
    share = format_share(left_over, times.sum())
    return (
        f"{share} of the operations' time is {LEFT_OVER}: it is spent in a delegate's calls, but in none of their "
        f"nodes{nodes}."
    )


def _naming_note(table: pd.DataFrame, noun: str) -> str:
    clauses: list[str] = []
    for way, count in table["module_from"][table["module"].notna()].value_counts().items():
        share = "All" if count == len(table) else format_share(count, len(table))
        verb = "" if clauses else f"of the {noun} have their module "
        clauses.append(f"{share} {verb}from " + _WAYS.get(str(way), f"their {way}"))
    return f"{', '.join(clauses)}." if clauses else ""


def _columns(table: pd.DataFrame, *names: str) -> dict[str, Any]:
    return {name: table[name] for name in names}


def _texts(values: Any) -> "pd.Series[Any]":
    return pd.Series(list(values), dtype="str")


def _remarks(layers: Layers) -> dict[str, Any]:
    """The findings and then the odd layers, each with the modules and the operations that it is about."""
    nodes, odd, _ = folded_tree_of(layers)
    findings, names = layers.findings, layers.modules["module"].tolist()
    places: dict[str, list[int]] = {}
    for row, name in enumerate(names[1:], 1):
        for spelling in {name, folding_of(layers).folded(name)}:
            places.setdefault(spelling, []).append(row)
    folded = nodes[(nodes["kind"] != "own") & (nodes["members"].map(len) > 1)]
    places |= dict(zip(folded["path"], map(list, folded["members"]), strict=True))
    return {
        "kind": _texts([*findings["severity"], *["odd"] * len(odd)]),
        "message": _texts([*findings["message"], *odd["message"]]),
        "rows": [places.get(place, []) for place in objects(findings["place"])] + [[part] for part in odd["part"]],
        "operations": [np.array(each.rows, np.int64) for each in finding_rows(layers)] + [[]] * len(odd),
        "layer": [None] * len(findings) + odd["layer"].tolist(),
    }


def _amounts(nodes: pd.DataFrame) -> dict[str, Any]:
    return _columns(nodes, "operations", "is_bound", *AMOUNTS, *(f"each_{name}" for name in AMOUNTS)) | {
        "partial": {measure: nodes[mark] for measure, mark in PARTIAL.items()}
    }


def _stage_data(layers: Layers, stage: Stage, measures: list[str]) -> dict[str, Any]:
    """What takes the place of the whole step's figures while a stage is chosen."""

    def headline(measure: str) -> str:
        if measure in MEASURE_NAMES and amounts_of(stage.nodes, measure)[0]:
            text = headline_of(layers, measure, stage)
            return text[0].lower() + text[1:]
        return counted(len(stage.operations), "operation")

    title = _STAGE_TITLES.get(stage.name, stage.name.capitalize())
    return {
        "name": stage.name.capitalize(),
        "value": "" if stage.name == OTHER else stage.name,
        "headlines": _texts(f"{title}: {headline(key)}" for key in measures),
        "opened": [opened_nodes(stage.nodes, key, _OPENED_ROWS) for key in measures],
        "nodes": _amounts(stage.nodes),
        "modules": _columns(stage.modules, *stage.modules),
    }


def layers_scene(layers: Layers) -> Scene:
    modules, operations, weights = layers.modules, layers.operations, layers.weights
    nodes, _, node_of = folded_tree_of(layers)
    measures, points = measures_of(layers), roofline_points(layers)
    colouring, own_fills = by_part(nodes, measures)
    tensors = zip(objects(weights["dtype"]), objects(weights["dims"]), strict=True)

    # With nothing else to go by, a module is as large as its number of operations.
    opened = {key: opened_nodes(nodes, key, _OPENED_ROWS) for key in measures or ["operations"]}
    lengths = (len(list(outline(children_of(nodes, amounts_of(nodes, key)), opened[key]))) for key in opened)

    def placed(table: pd.DataFrame) -> dict[str, Any]:
        rows = pd.Series(folding_of(layers).tree.rows(table["module"]), table.index)
        return _columns(table, "module", "module_from") | {
            "row": rows,
            "fill": rows.map(own_fills).fillna(NEUTRAL).astype("int64"),
        }

    data = {
        "rows": min(max(_LEAST_ROWS, *lengths), _MOST_ROWS),
        "measures": [
            {"key": key, "name": MEASURE_NAMES.get(key, "Operations"), "opened": opened[key]} for key in opened
        ],
        "headlines": _texts([headline_of(layers, key) for key in measures] or [layers.headline]),
        "notes": _texts(footnote(layers, key) for key in opened),
        "nodes": _columns(nodes, "parent", "kind", "label", "title", "is_layer")
        | _amounts(nodes)
        | {"parameters": nodes["parameter_count"]}
        | {"members": nodes["members"].tolist(), "holds": nodes["holds"].tolist(), "fill": colouring.fill},
        "modules": _columns(modules, "module", "operations", *AMOUNTS)
        | {"node": node_of, "folded": modules["module"].map(folding_of(layers).folded).astype("str")},
        "operations": placed(operations)
        | _columns(operations, "op", "backend", "origin", "detail", "source", "instruction", "node", "moved_bytes")
        | _columns(operations, "time_ns", "flops", "ram_bytes", "is_ram_partial", "is_bound", "gflop_per_s", "gb_per_s")
        | {"stage": operations["stage"], "lacksWeights": operations["weight_bytes"].isna()},
        "weights": placed(weights)
        | {
            "name": weights["name"],
            "weight_bytes": weights["size_bytes"],
            "weight": pd.factorize(weights["weight"])[0],
            "tensor": _texts(dtype if dims is None else format_tensor(dtype or "", dims) for dtype, dims in tensors),
        },
        "stages": [_stage_data(layers, stage, list(opened)) for stage in stages_of(layers)],
        "remarks": _remarks(layers),
        "roofline": {
            "operation": points.index.to_numpy(),
            "note": roofline_note(layers, points),
            "ceiling": ceiling_of(layers)._asdict(),
        },
        "legend": {"label": _texts(colouring.legend), "fill": list(colouring.legend.values())},
    }
    return Scene("layers", layers, layers.headline, modules, data, row_keys=row_keys(modules[["module"]]))
