"""The one tree of modules, and the one rollup of amounts into it.

A module is a path such as `("layers", "0", "mlp")` until it is shown, when its framework's separator joins the parts.
Frames show modules, so their text is split once, on its way into a tree.
"""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from lowerlens.base.arrays import Ints
from lowerlens.wire.limits import check_limit

ModulePath: TypeAlias = tuple[str, ...]

# The name of the root, whose path is empty.
ROOT = ""
# Stands for a row of a tree, for what has no module.
NO_MODULE = -1


def path_of(module: str | None, separator: str = ".") -> ModulePath:
    return tuple(module.split(separator)) if module else ()


def separator_in(modules: Iterable[str | None]) -> str:
    """For names that come from a stored result or from two files. JAX's can hold dots, and PyTorch's no slash."""
    return "/" if any(isinstance(name, str) and "/" in name for name in modules) else "."


def common_path(paths: Iterable[ModulePath]) -> ModulePath:
    return tuple(parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False)))


def common_module(modules: Iterable[str | None], separator: str = ".") -> str | None:
    """The innermost module that holds all of those that are known; None if none is."""
    known = {module for module in modules if module is not None}
    if len(known) < 2:
        return next(iter(known), None)
    return separator.join(common_path(path_of(module, separator) for module in known))


def lineage(module: str | None, separator: str = ".") -> list[str]:
    """From the root down to the module. What has no module lies in the root alone."""
    path = path_of(module, separator)
    return [separator.join(path[:length]) for length in range(len(path) + 1)]


class Rollup(NamedTuple):
    """Which rows of a table count in which of some groups, such as modules. A row can count in several."""

    rows: Ints
    groups: Ints
    group_count: int

    @classmethod
    def of_pairs(cls, pairs: Sequence[tuple[int, int]], group_count: int) -> "Rollup":
        """Each pair is a row and a group."""
        rows, groups = np.array(pairs, np.int64).reshape(-1, 2).T
        return cls(rows, groups, group_count)

    def counts(self) -> Ints:
        return np.bincount(self.groups, minlength=self.group_count)

    def sums(self, table: pd.DataFrame) -> pd.DataFrame:
        """A row for each group. A sum of no known amount is missing."""
        return table.take(self.rows).groupby(self.groups).sum(min_count=1).reindex(range(self.group_count))

    def once_each(self, keys: "pd.Series[Any]") -> "Rollup":
        """Of the rows that share a key, only the first counts in a group."""
        is_first = ~pd.DataFrame({"key": keys.to_numpy()[self.rows], "group": self.groups}).duplicated().to_numpy()
        return Rollup(self.rows[is_first], self.groups[is_first], self.group_count)


def rollup_into(homes: Ints, holders: Sequence[Sequence[int]], group_count: int) -> Rollup:
    """Row `r` lies in `homes[r]`, and so counts in each of `holders[homes[r]]`."""
    lengths = np.array([len(groups) for groups in holders], np.int64)
    flat = np.array([group for groups in holders for group in groups], np.int64)
    starts, counts = (np.cumsum(lengths) - lengths)[homes], lengths[homes]
    rows = np.repeat(np.arange(len(homes)), counts)
    return Rollup(rows, flat[np.arange(len(rows)) + (starts - np.cumsum(counts) + counts)[rows]], group_count)


class ModuleTree:
    """Some modules and their ancestors, a row each: the root first, and siblings as they first come."""

    def __init__(self, modules: Iterable[str | None], separator: str = ".") -> None:
        ranks: dict[ModulePath, tuple[int, ...]] = {(): ()}
        for path in (path_of(name, separator) for name in dict.fromkeys(modules) if isinstance(name, str)):
            check_limit("depth", len(path) - 1, "the nesting of modules")
            for length in range(1, len(path) + 1):
                ranks.setdefault(path[:length], (*ranks[path[: length - 1]], len(ranks)))
        self.separator, self.paths = separator, sorted(ranks, key=ranks.__getitem__)
        self.names = [separator.join(path) for path in self.paths]
        self.row_of = {path: row for row, path in enumerate(self.paths)}
        # The root has none.
        self.parents = [self.row_of[path[:-1]] if path else None for path in self.paths]

    def __len__(self) -> int:
        return len(self.paths)

    def rows(self, modules: "pd.Series[Any]") -> Ints:
        """The row that each lies in itself."""
        rows = pd.Series(range(len(self)), pd.Index(self.names, dtype="str"))
        return np.asarray(modules.map(rows[~rows.index.duplicated()]).fillna(NO_MODULE), np.int64)

    def rollup(self, modules: "pd.Series[Any]") -> Rollup:
        """Each row counts in its module and in that one's ancestors. What has no module counts in the root."""
        lineages: list[list[int]] = []
        for row, parent in enumerate(self.parents):
            lineages.append([row] if parent is None else [*lineages[parent], row])
        return rollup_into(np.maximum(self.rows(modules), 0), lineages, len(self))


def totals(operations: pd.DataFrame, of_operations: Rollup, weights: pd.DataFrame, of_weights: Rollup) -> pd.DataFrame:
    """The figures of each group, from the frames of `Layers`. A weight counts once in each.

    A missing amount is unknown, never zero: every group that holds one is marked as partial.
    """
    marks = {
        "is_bound": operations["is_bound"],
        **{name: operations[name].isna() for name in ("flops", "weight_bytes")},
        "ram_bytes": operations["ram_bytes"].isna() | operations["is_ram_partial"],
    }
    amounts = operations[["flops", "time_ns", "moved_bytes", "ram_bytes"]].assign(
        **{f"{name}_marks": marked.astype("int64") for name, marked in marks.items()}
    )
    # A rate is of the operations that have one themselves, since the others' amounts are not known.
    rates = {"gflop_per_s": "flops", "gb_per_s": "moved_bytes"}
    for rate, amount in rates.items():
        has_rate = operations[rate].notna()
        amounts[rate], amounts[f"{rate}_ns"] = (operations[name].where(has_rate) for name in (amount, "time_ns"))
    sums, stored = of_operations.sums(amounts), of_weights.once_each(weights["weight"])
    sizes = weights[["size_bytes", "parameter_count"]]
    held = stored.sums(sizes.join(sizes.isna().astype("int64").add_suffix("_marks")))
    is_weights_partial = (sums["weight_bytes_marks"] > 0) | (held["size_bytes_marks"] > 0)
    has_none = (stored.counts() == 0) & ~is_weights_partial
    return sums[["flops", "time_ns", "moved_bytes", "ram_bytes"]].assign(
        flops=sums["flops"].mask(of_operations.counts() == 0, 0),
        weight_bytes=held["size_bytes"].mask(has_none, 0),
        parameter_count=held["parameter_count"].mask(held["parameter_count_marks"] > 0).mask(has_none, 0),
        is_bound=sums["is_bound_marks"] > 0,
        is_flops_partial=sums["flops_marks"] > 0,
        is_weights_partial=is_weights_partial,
        is_ram_partial=sums["ram_bytes_marks"] > 0,
        operations=of_operations.counts(),
        **{rate: sums[rate] / sums[f"{rate}_ns"] for rate in rates},
    )
