"""The same tree of modules with the amounts of one stage of a training step, such as the backward pass."""

from typing import NamedTuple

import pandas as pd

from lowerlens.models.layers.folded_tree import rollup_into_nodes
from lowerlens.models.layers.tree import ModuleTree, totals

# For the operations that are in no stage, such as an optimizer's.
OTHER = "other"
_IN_ORDER = ("forward", "recompute", "backward")
# Weights belong to no stage, so their figures stay as they are.
_AMOUNTS = ["time_ns", "flops", "ram_bytes"]
_TOTALS = [*_AMOUNTS, "operations", "is_bound", "is_flops_partial", "is_ram_partial"]


class Stage(NamedTuple):
    name: str
    # These are as in the whole, but hold or count the stage's operations alone.
    operations: pd.DataFrame
    nodes: pd.DataFrame
    modules: pd.DataFrame


def stages(tree: ModuleTree, nodes: pd.DataFrame, operations: pd.DataFrame, weights: pd.DataFrame) -> list[Stage]:
    """There are none unless the operations are of several."""
    groups = {str(name): own for name, own in operations.groupby(operations["stage"].fillna(OTHER))}
    names = sorted(groups, key=lambda name: (_IN_ORDER.index(name) if name in _IN_ORDER else 3, name == OTHER))
    return [_stage(name, tree, nodes, groups[name], weights.head(0)) for name in names] if len(names) > 1 else []


def _stage(name: str, tree: ModuleTree, nodes: pd.DataFrame, operations: pd.DataFrame, none: pd.DataFrame) -> Stage:
    held, no_weights = (rollup_into_nodes(tree, nodes["holds"], table) for table in (operations, none))
    sums = totals(operations, held, none, no_weights)[_TOTALS]
    modules = totals(operations, tree.rollup(operations["module"]), none, tree.rollup(none["module"]))
    # A layer that does nothing in this stage counts as zero in its fold's median.
    modules = modules[_AMOUNTS].mask(modules["operations"] == 0, 0, axis="index")
    own = operations[_AMOUNTS].groupby(tree.rows(operations["module"])).sum(min_count=1)
    own = own.reindex(modules.index, fill_value=0)
    members = nodes["members"].explode().dropna().astype("int64")
    of_whole, of_own = (table.reindex(members).set_axis(members.index) for table in (modules, own))
    is_own = (nodes["kind"] == "own")[members.index].to_numpy()
    medians = pd.concat([of_whole[~is_own], of_own[is_own]]).groupby(level=0).median().add_prefix("each_")
    return Stage(name, operations, nodes.drop(columns=[*sums, *medians]).join(sums).join(medians), modules)
