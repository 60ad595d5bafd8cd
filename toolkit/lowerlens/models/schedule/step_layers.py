"""Joins the rows of `Layers` to the steps of a schedule, by their place."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.arrays import distinct_rows, objects
from lowerlens.models.layers.model import Layers, separator_of
from lowerlens.models.layers.tree import common_module
from lowerlens.models.place import PLACE
from lowerlens.models.shapes import AT_MOST


def steps_at(steps: pd.DataFrame, table: pd.DataFrame) -> "pd.Series[Any]":
    """The step of each row of a table. A node that is no step of its own is in that of its call."""
    known = steps.loc[steps["instruction"].isin(table["instruction"].dropna()), ["step", *PLACE]]
    both = pd.concat([known[list(PLACE)], table[list(PLACE)].astype(PLACE)])
    method, instruction, node = (pd.factorize(both[name])[0] for name in PLACE)
    call = distinct_rows(method, instruction)[0]
    place = distinct_rows(call, node)[0]
    is_step = np.arange(len(both)) < len(known)
    # A MIGraphX module that several instructions call has its places once for each.
    turn = pd.Series(place).groupby(2 * place + is_step).cumcount().to_numpy()
    found = np.full(len(table), -1)
    # The closest match comes last.
    for codes, among in ((call, is_step & (node < 0)), (place, is_step), (distinct_rows(place, turn)[0], is_step)):
        first = np.full(len(both), len(both))
        np.minimum.at(first, codes[among], np.flatnonzero(among))
        matches = first[codes[~is_step]]
        found = np.where(matches < len(known), matches, found)
    return pd.Series(known["step"].astype("Int64").array.take(found, allow_fill=True), table.index, name="step")


def details_as_run(steps: pd.DataFrame, edges: pd.DataFrame, layers: Layers) -> "pd.Series[Any]":
    """A result that the program holds as a bound has the shape that it ran with, where the layers know that."""
    details, operations = objects(steps["detail"]).tolist(), layers.operations
    ran = operations.assign(step=steps_at(steps, operations)).dropna(subset=["step", "detail"]).sort_values("step")
    # The nodes of a call that is one step do not tell which of their results are the call's.
    ran = ran[ran["node"].isna() | ran["step"].isin(steps["step"][steps["node"].notna()])]
    sources = defaultdict[int, list[int]](list)
    data = edges[edges["kind"] == "data"]
    for source, target in zip(data["source_step"], data["target_step"], strict=True):
        sources[target].append(source)
    columns = (objects(ran[name]) for name in ("step", "detail", "is_bound", "moved_bytes"))
    for step, detail, is_bound, moved in zip(*columns, strict=True):
        stored, result = details[step] or "", detail.rpartition("→ ")[2]
        if AT_MOST in stored and result != stored.replace(AT_MOST, ""):
            # A view has no amounts that could be bounds, so its shape is one if that of its operand is.
            follows = moved == 0 and any(AT_MOST in (details[source] or "") for source in sources[step])
            details[step] = AT_MOST + result if is_bound or follows else result
    return pd.Series(details, steps.index, "str")


def step_modules(steps: pd.DataFrame, layers: Layers) -> "pd.Series[Any]":
    """A delegate's call is in the innermost module that holds all its nodes, and in none if a node has none."""
    operations, separator = layers.operations, separator_of(layers)
    is_node = operations["node"].notna()
    own = operations["module"].set_axis(steps_at(steps, operations).array)
    nodes = operations[is_node].assign(node=None)
    calls = {
        step: None if modules.hasnans else common_module(modules.unique(), separator)
        for step, modules in nodes["module"].groupby(steps_at(steps, nodes))
    }
    own = own[own.index.notna() & ~own.index.duplicated() & ~own.index.isin(list(calls))]
    return own.reindex(steps.index).fillna(pd.Series(calls, dtype="str")).astype("str")
