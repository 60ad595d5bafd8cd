"""The ways to group a schedule's graph, the totals of its steps and groups, and which groups are open at first."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.arrays import objects
from lowerlens.models.layers.folding import Folding
from lowerlens.models.layers.model import Layers, folding_of
from lowerlens.models.layers.tree import ModulePath, ModuleTree, Rollup, path_of
from lowerlens.models.schedule.model import Schedule, graph_of
from lowerlens.models.schedule.step_layers import steps_at
from lowerlens.models.shapes import Shape
from lowerlens_widgets.graph.extras import ABSENT, Extra, Extras
from lowerlens_widgets.graph.nesting import (
    Nesting,
    drawn_modules,
    group_modules,
    innermost_groups,
    nest,
    outward,
    regrouped,
)
from lowerlens_widgets.graph.rows import Edge, Outline, clutter

_FEW_ROWS, _FEW_REUSES = 40, 4
# The colouring that shows each column of the operations.
_AMOUNTS = {"time": "time_ns", "bytes": "moved_bytes", "FLOPs": "flops"}
# A graph of no more steps than this opens whole.
_FEW_STEPS = 24
# A module opens by itself only if that leaves no more boxes than this.
_FEW_BOXES = 48
# A group with more than this share of the steps would hide the whole model in one box.
_BULK = 2 / 3


class Grouping(NamedTuple):
    name: str
    nesting: Nesting
    # The calls that are not drawn, since their nodes are in their own modules.
    is_spread: Any
    # None if its groups are no modules.
    tree: ModuleTree | None

    def name_of(self, path: ModulePath) -> str:
        return (self.tree.separator if self.tree else ".").join(path)

    def modules(self) -> dict[int, set[ModulePath]]:
        return group_modules(self.nesting.groups) if self.tree else {}

    def lineage(self, module: str | None) -> list[ModulePath]:
        """From the root down to a module that a frame names."""
        path = path_of(module, self.tree.separator) if self.tree else ()
        return [path[:length] for length in range(len(path) + 1)]


def opens_on_graph(steps: pd.DataFrame) -> bool:
    """Streams and races need the rows."""
    return steps["lane"].nunique() < 2


def opens_with_reuse(edges: Sequence[Edge]) -> bool:
    """A planned program has more waits for a buffer than edges of data, which they would bury."""
    return sum(kind == "reuse" for _, _, kind in edges) <= _FEW_REUSES


def bytes_verb(layers: Layers | None) -> str:
    """What a step does to the bytes that `step_shares` gives it."""
    return "moved" if layers is not None and layers.operations["moved_bytes"].notna().any() else "touched"


def opens_folded(steps: pd.DataFrame, edges: Sequence[Edge]) -> bool:
    return int((~clutter(steps)).sum()) > _FEW_ROWS and not any(kind == "race" for _, _, kind in edges)


def touched_bytes(schedule: Schedule) -> tuple[pd.DataFrame, "pd.Series[Any]"]:
    """The accesses that hold bytes, by step, and each step's sum. Any other name only carries a dependency."""
    accesses = schedule.accesses.dropna(subset="size_bytes").drop_duplicates().sort_values("step", kind="stable")
    sums = accesses["size_bytes"].astype("float64").groupby(accesses["step"]).sum()
    return accesses, sums.reindex(graph_of(schedule).steps.index)


def step_shares(steps: pd.DataFrame, layers: Layers | None, touched: "pd.Series[Any]") -> pd.DataFrame:
    """The amounts by step and module: those of the operations where they are known, and else those of the steps.

    A container has only what its contents do not, so that a total is a plain sum. `bounds` counts the upper bounds,
    and `unknowns` the operations whose FLOPs are not known.
    """
    is_leaf = ~steps["step"].isin(steps["parent"].dropna())
    time = steps["duration_ns"].astype("float64").where(is_leaf)
    own = steps[["step", "module"]].assign(time=time, bytes=touched, FLOPs=np.nan, bounds=0.0, unknowns=0.0)
    if layers is None:
        return own
    operations = layers.operations
    known = {name: operations[key].astype("float64") for name, key in _AMOUNTS.items() if operations[key].notna().any()}
    theirs = operations[["module"]].assign(
        step=steps_at(steps, operations),
        bounds=operations["is_bound"] * 1.0,
        unknowns=operations["flops"].isna() * 1.0,
        **known,
    )
    return pd.concat([own.assign(**dict.fromkeys(known, np.nan)), theirs], ignore_index=True)


def step_facts(steps: pd.DataFrame, layers: Layers | None, shares: pd.DataFrame) -> pd.DataFrame:
    facts = shares.drop(columns="module").groupby("step").sum(min_count=1).reindex(steps.index)
    facts = facts.assign(is_bound=facts["bounds"] > 0, backend=pd.Series(dtype="str"), weights=pd.Series(dtype="str"))
    if layers is None:
        return facts
    backends = layers.operations["backend"].groupby(steps_at(steps, layers.operations)).first()
    weights = layers.weights.assign(step=steps_at(steps, layers.weights)).dropna(subset="step")
    chips: dict[int, list[str]] = {}
    uses = weights.drop_duplicates(["step", "weight"])
    for step, dtype, dims, name in zip(*(objects(uses[key]) for key in ("step", "dtype", "dims", "name")), strict=True):
        chips.setdefault(step, []).append(str(Shape(dtype or "", dims)) or name or "weight")
    return facts.assign(
        backend=backends.reindex(steps.index),
        weights=pd.Series({step: "\n".join(own) for step, own in chips.items()}, dtype="str"),
    )


def groupings(
    steps: pd.DataFrame, flows: Sequence[Edge], extras: Extras, layers: Layers | None, folded: Outline | None
) -> list[Grouping]:
    """By module, and also with each delegate kept whole. Without modules, as the program nests its steps."""
    parents, regions, found = objects(steps["parent"]).tolist(), objects(steps["region"]).tolist(), []
    if layers is not None and steps["module"].fillna("").ne("").any():
        folding, calls = folding_of(layers), set(steps["parent"][steps["node"].notna()].tolist())
        # A call that does not say which nodes take its arguments has edges of its own, and so stays whole.
        spread = calls - {end for source, target, kind in flows if kind != "reuse" for end in (source, target)}
        spread -= {end for tie in extras.ties for end in tie}
        names, folds = objects(steps["module"]).tolist(), _folds(folding)
        paths = {name: path_of(name, folding.tree.separator) for name in set(names) - {None}}
        modules, hidden = drawn_modules(list(map(paths.get, names)), flows, folds), set(steps["step"][clutter(steps)])
        for name, own in [("module", spread), *[("delegate", set[int]())] * bool(spread)]:
            nesting = regrouped(nest(parents, regions, modules, folds, own), flows, own | hidden)
            found.append(Grouping(name, nesting, steps["step"].isin(own).to_numpy(), folding.tree))
    else:
        copies = [None] * len(steps) if folded is None else folded.copy_of
        repeats = [None if copy is None else (f"(repeat at step {copy[0]})", str(copy[1])) for copy in copies]
        folds = dict.fromkeys(filter(None, repeats), "*")
        nesting = nest(parents, regions, drawn_modules(repeats, flows, folds), folds)
        found.append(Grouping("delegate", nesting, np.zeros(len(steps), bool), None))
    return found


def _folds(folding: Folding) -> dict[ModulePath, str]:
    """The label of the fold that each folded module is in, such as `*`."""
    tree = folding.tree
    folded = (path_of(folding.folded(name), tree.separator) for name in tree.names)
    return {path: shared[-1] for path, shared in zip(tree.paths, folded, strict=True) if path[-1:] != shared[-1:]}


def extra_groups(grouping: Grouping, boxes: Sequence[Extra]) -> list[int]:
    """An op of the other side is in the innermost group of its module, or else beside the step that it came after."""
    nesting = grouping.nesting
    known = {nesting.groups[key].path: key for key in reversed(grouping.modules())}

    def group_of(box: Extra) -> int:
        if box.kind not in ABSENT:
            return 0
        homes = [known[path] for path in grouping.lineage(box.module) if path in known]
        return homes[-1] if homes else nesting.group_of[max(box.step, 0)]

    return list(map(group_of, boxes))


class Sums(NamedTuple):
    """Each has a row for each group, and a column for each amount."""

    # For a module or a fold, of what belongs to it. For any other group, of all that it holds.
    own: pd.DataFrame
    # Of what is only drawn in it.
    borrowed: pd.DataFrame
    # Of the module wherever it is drawn. Missing where that is no more than `own`.
    whole: pd.DataFrame


def group_sums(grouping: Grouping, shares: pd.DataFrame) -> Sums:
    """`shares` has a `step`, a `module` and the amounts."""
    nesting, modules = grouping.nesting, grouping.modules()
    groups, amounts = nesting.groups, shares.columns.drop(["step", "module"])
    keys = np.append(innermost_groups(nesting), -1)[shares["step"].fillna(-1).to_numpy(np.int64)]
    parts = shares[amounts].groupby([keys, shares["module"].fillna("")]).sum(min_count=1)
    groups_of: dict[ModulePath, list[int]] = defaultdict(list)
    for key, paths in modules.items():
        for path in paths:
            groups_of[path].append(key)
    own, borrowed, whole = list[tuple[int, int]](), list[tuple[int, int]](), list[tuple[int, int]]()
    for part, (innermost, module) in enumerate(parts.index.tolist()):
        homes = {key for path in grouping.lineage(module) for key in groups_of.get(path, ())}
        whole += [(part, key) for key in homes]
        for key in outward(groups, innermost):
            (own if key in homes or key not in modules else borrowed).append((part, key))

    def summed(pairs: list[tuple[int, int]]) -> pd.DataFrame:
        return Rollup.of_pairs(pairs, len(groups)).sums(parts)

    inside, anywhere = summed(own), summed(whole)
    return Sums(inside, summed(borrowed), anywhere.mask(np.isclose(anywhere, inside.fillna(0), rtol=1e-12)))


def open_at_first(nesting: Nesting, is_seen: Any) -> list[bool]:
    """For each group: the top modules are in sight, and equal layers stay folded unless they are all there is."""
    groups, sizes = nesting.groups, Counter[int]()
    counts = Counter(innermost_groups(nesting)[is_seen].tolist())
    for innermost, count in counts.items():
        sizes.update(dict.fromkeys(outward(groups, innermost), count))
    if sizes[0] <= _FEW_STEPS:
        return [True] * len(groups)
    children: dict[int, list[int]] = defaultdict(list)
    for key in sorted(sizes):
        children[groups[key].parent].append(key)
    boxes = [counts[key] - (group.step >= 0) + len(children[key]) for key, group in enumerate(groups)]
    # A module that holds only one thing gives way to it.
    is_open = [
        group.is_region or (count == 1 and group.step < 0 and not group.copies)
        for group, count in zip(groups, boxes, strict=True)
    ]
    key, in_sight, is_open[0] = 0, boxes[0], True
    while children[key]:
        key = max(children[key], key=sizes.__getitem__)
        group, after = groups[key], in_sight + boxes[key] - 1
        has_room = after <= _FEW_BOXES or (group.step >= 0 and in_sight <= _FEW_STEPS)
        if in_sight > 1 and not (sizes[key] > _BULK * sizes[0] and has_room and not group.copies):
            break
        is_open[key], in_sight = True, after
        if group.copies:
            is_open[children[key][0] if children[key] else key] = True
            break
    return is_open
