"""Modules as the tree that the layers view shows, with equal layers folded.

A node stands for one module, or for the same part of several layers. A fold has two sets of children: its layers'
parts taken together, and, marked `is_layer`, the layers one by one.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import pandas as pd

from lowerlens.models.layers.equal_layers import Module, OddLayer, odd_layers
from lowerlens.models.layers.folding import AMOUNTS, Folding, branches
from lowerlens.models.layers.tree import NO_MODULE, ModulePath, ModuleTree, Rollup, rollup_into, totals


class TreeRow(NamedTuple):
    parent: int
    # `own` is what a module holds itself, beside its children; `unowned` is what has no module.
    kind: Literal["module", "fold", "own", "unowned"]
    # What it adds to its parent's path.
    label: str
    path: str
    is_layer: bool
    # Rows of the modules: those that it stands for, and all whose own operations and weights it counts.
    members: tuple[int, ...]
    holds: tuple[int, ...]

    @property
    def title(self) -> str:
        return f"{self.path or 'the model'} itself" if self.kind == "own" else self.path or self.label


class FoldedTree(NamedTuple):
    # A `TreeRow` each, before its descendants, with its totals and its members' medians, such as `each_flops`.
    nodes: pd.DataFrame
    # An `OddLayer` each.
    odd_layers: pd.DataFrame
    # For each row of the modules, the node that shows it alone. A list of layers has that of its fold.
    node_of: list[int]


def folded_tree(folding: Folding, operations: pd.DataFrame, weights: pd.DataFrame) -> FoldedTree:
    """The frames are those of `Layers`."""
    tree, every = folding.tree, folding.modules
    builder = _Builder(every, tree.separator)
    builder.add(-1, ("whole model",), (), every[:1], is_merged=False)
    nodes, homes = builder.nodes, [tree.rows(table["module"]) for table in (operations, weights)]
    nodes[0] = nodes[0]._replace(holds=(NO_MODULE, *nodes[0].holds))
    if any((rows == NO_MODULE).any() for rows in homes):
        nodes.append(TreeRow(0, "unowned", "(no module)", "no module", False, (), (NO_MODULE,)))

    table = pd.DataFrame(nodes).assign(title=[node.title for node in nodes])
    of_operations, of_weights = (rollup_into_nodes(tree, table["holds"], each) for each in (operations, weights))
    sums = totals(operations, of_operations, weights, of_weights)
    each = pd.DataFrame(
        [
            {"node": at} | dict(every[row].own if node.kind == "own" else every[row].total)
            for at, node in enumerate(nodes)
            for row in node.members
        ],
        columns=["node", *AMOUNTS],
    )
    medians = each.astype(dict.fromkeys(AMOUNTS, float)).groupby("node").median().add_prefix("each_")
    found = pd.DataFrame(builder.odd_layers, columns=list(OddLayer._fields))
    return FoldedTree(table.join(sums).join(medians), found, builder.node_of)


def rollup_into_nodes(tree: ModuleTree, holds: "pd.Series[Any]", table: pd.DataFrame) -> Rollup:
    """Each row counts in the nodes that hold its module."""
    # The last is for `NO_MODULE`.
    holders: list[list[int]] = [[] for _ in range(len(tree) + 1)]
    for at, rows in enumerate(holds):
        for row in rows:
            holders[row].append(at)
    return rollup_into(tree.rows(table["module"]), holders, len(holds))


class _Builder:
    def __init__(self, every: Sequence[Module], separator: str) -> None:
        self._separator, self._whole_ns = separator, every[0].total.get("time_ns", 0)
        self.nodes: list[TreeRow] = []
        self.odd_layers: list[OddLayer] = []
        self.node_of = [0] * len(every)

    def add(
        self,
        parent: int,
        label: ModulePath,
        path: ModulePath,
        members: list[Module],
        *,
        is_merged: bool,
        is_fold: bool = False,
        is_layer: bool = False,
    ) -> None:
        """`is_merged` says that it lies among a fold's parts, and so is a second showing of its modules."""
        at, below, passed = len(self.nodes), branches(members), []
        has_own = any(member.has_own for member in members)
        # A module that only wraps another shares its row.
        while len(below) == 1 and not (has_own or is_fold or is_layer or parent < 0):
            passed += members
            [(name, members, is_fold)] = below
            label, path, below = (*label, name), (*path, name), branches(members)
            has_own = any(member.has_own for member in members)
        rows = tuple(member.row for member in members)
        holds = tuple(part.row for member in members for part in member.parts.values() if part.has_own)
        path = members[0].path if len(members) == 1 else path
        text, shown_path = self._separator.join(label), self._separator.join(path)
        self.nodes.append(TreeRow(parent, "fold" if is_fold else "module", text, shown_path, is_layer, rows, holds))
        if not is_merged:
            for module in (*passed, *members):
                self.node_of[module.row] = at
        for name, like, folds in below:
            # A bare number or `*` would not say what it counts.
            shown = (*members[0].path[-1:], name) if name.isdecimal() or (folds and name[0] in "*{") else (name,)
            self.add(at, shown, (*path, name), like, is_merged=is_merged or is_fold, is_fold=folds)
        if has_own and (below or parent < 0):
            owners = tuple(member.row for member in members if member.has_own)
            self.nodes.append(TreeRow(at, "own", "(its own)", shown_path, False, owners, owners))
        if is_fold and not is_merged:
            self.odd_layers += odd_layers(members, self._whole_ns, self._separator)
            for layer in members:
                own_label = layer.path[-2 if layer.name.isdecimal() else -1 :]
                self.add(at, own_label, layer.path, [layer], is_merged=False, is_layer=True)
