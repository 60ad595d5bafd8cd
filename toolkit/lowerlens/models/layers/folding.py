"""Group a tree's modules under the names that they share with their equals in other layers, such as `layers.*.mlp`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.arrays import objects
from lowerlens.base.columns import declared
from lowerlens.base.frames import make_frame
from lowerlens.base.units import listed
from lowerlens.models.layers.equal_layers import Module, folds_among
from lowerlens.models.layers.tree import ModulePath, ModuleTree, Rollup, common_path, path_of, separator_in, totals
from lowerlens.models.layers.unknowns import PARTIAL

AMOUNTS = ("time_ns", "weight_bytes", "flops", "ram_bytes")
# XLA numbers its ops, as in `fusion.3`, which would make every layer unlike the others.
_SERIAL = re.compile(r"\.[0-9]+$")
# What the rule for equal layers reads of the frames of `Layers`.
_OPERATIONS = declared(
    "module op weight_bytes flops time_ns moved_bytes is_bound gflop_per_s gb_per_s ram_bytes is_ram_partial"
)
_WEIGHTS = declared("module weight size_bytes dims parameter_count")


class Branch(NamedTuple):
    """Children of some like modules: those of one name or, for a fold, of several."""

    label: str
    members: list[Module]
    is_fold: bool


def branches(members: Sequence[Module]) -> list[Branch]:
    named: dict[str, list[Module]] = {}
    for child in (child for member in members for child in member.children):
        named.setdefault(child.name, []).append(child)
    found = dict(enumerate(Branch(name, like, False) for name, like in named.items()))
    # The first and the last of a stack are the likeliest to be odd.
    for label, positions in folds_among([like[len(like) // 2] for like in named.values()]):
        folded = [member for at in positions for member in found.pop(at).members]
        found[min(positions)] = Branch(label, folded, True)
    return [found[at] for at in sorted(found)]


class Folding:
    """`operations` and `weights` are as in `Layers`."""

    def __init__(self, tree: ModuleTree, operations: pd.DataFrame, weights: pd.DataFrame) -> None:
        self.tree, self._operations, self._weights = tree, operations, weights

    @classmethod
    def of_operations(cls, operations: pd.DataFrame, separator: str | None = None) -> "Folding":
        """For a comparison, which knows of each op its `module`, its `op`, its `weight_bytes` and perhaps `flops`."""
        modules = operations["module"].dropna().unique()
        tree = ModuleTree(modules, separator or separator_in(modules))
        weighted = operations[operations["weight_bytes"].fillna(0) > 0]
        weights = weighted.assign(weight=np.arange(len(weighted)), size_bytes=weighted["weight_bytes"])
        known = operations.filter(["module", "op", "flops", "weight_bytes"]).assign(
            is_bound=False, is_ram_partial=False
        )
        return cls(tree, make_frame(_OPERATIONS, known), make_frame(_WEIGHTS, weights))

    @cached_property
    def modules(self) -> list[Module]:
        """One for each row of the tree."""
        tree, operations, weights = self.tree, self._operations, self._weights
        rows = [tree.rows(table["module"]) for table in (operations, weights)]
        direct = [Rollup(np.flatnonzero(own >= 0), own[own >= 0], len(tree)) for own in rows]
        own = totals(operations, direct[0], weights, direct[1])
        whole = totals(operations, tree.rollup(operations["module"]), weights, tree.rollup(weights["module"]))
        ops = defaultdict[int, Counter[str]](Counter)
        for (row, op), count in Counter(zip(rows[0].tolist(), objects(operations["op"]), strict=True)).items():
            ops[row][_SERIAL.sub("", op or "unnamed")] += count
        sized = zip(objects(weights["size_bytes"]), objects(weights["dims"]), rows[1].tolist(), strict=True)
        largest = {row: (size, dims) for size, dims, row in sorted((s or 0, tuple(d or ()), r) for s, d, r in sized)}
        found: list[Module] = []
        for row, (total, mine) in enumerate(zip(_amounts(whole), _amounts(own), strict=True)):
            found.append(Module(row, tree.paths[row], total, mine, ops[row], largest.get(row)))
            if (parent := tree.parents[row]) is not None:
                found[parent].children.append(found[row])
        return found

    @cached_property
    def _folded(self) -> dict[ModulePath, ModulePath]:
        found: dict[ModulePath, ModulePath] = {}
        pending: list[tuple[ModulePath, list[Module]]] = [((), self.modules[:1])]
        while pending:
            path, members = pending.pop()
            found |= {member.path: path if len(members) > 1 else member.path for member in members}
            pending += (((*path, label), like) for label, like, _ in branches(members))
        return found

    def folded(self, module: str) -> str:
        """A module that has no equal, or that the tree lacks, keeps its name."""
        path = path_of(module, self.tree.separator)
        return self.tree.separator.join(self._folded.get(path, path))

    def described(self, costs: Iterable[tuple[str | None, float]]) -> tuple[str, str] | None:
        """One name that stands for some modules, and their description, the costliest first."""
        named, separator = [(module, cost) for module, cost in costs if module], self.tree.separator
        if len(distinct := {module for module, _ in named}) < 2:
            return next(((module, module) for module in distinct), None)
        sums, members = Counter[str](), defaultdict[str, set[str]](set)
        for module, cost in named:
            sums[key := self.folded(module)] += round(cost)
            members[key].add(module)
        names = [name if len(members[name]) > 1 else min(members[name]) for name, _ in sums.most_common()]
        if len(names) < 3:
            return names[0], " and ".join(names)
        # If no module stands out, name the one that holds them all. A fold is specific enough to be preferred sooner.
        holder = common_path(path_of(name, separator) for name in sums)
        if holder and (4 if holder in self.tree.row_of else 2) * max(sums.values()) <= sums.total():
            return separator.join(holder), separator.join(holder)
        return names[0], listed(names, 1)


def _amounts(table: pd.DataFrame) -> list[dict[str, float]]:
    """Only measures that are fully known count. A partial one cannot show that two layers differ."""
    whole = table.assign(**{name: table[name].mask(table[mark]) for name, mark in PARTIAL.items()})
    rows = zip(*(objects(whole[name]) for name in AMOUNTS), strict=True)
    return [{name: value for name, value in zip(AMOUNTS, row, strict=True) if value is not None} for row in rows]
