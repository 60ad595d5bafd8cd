"""Each build's memory and FLOPs by module and stage, and how they differ from the first build's."""

from collections.abc import Iterable, Mapping

import pandas as pd

from lowerlens.base.artifact import Artifact, capabilities_of
from lowerlens.base.columns import declared
from lowerlens.base.frames import make_frame, stacked
from lowerlens.models.layers.model import Layers, folding_of
from lowerlens.models.memory.breakdown import BREAKDOWN, UNUSED
from lowerlens.models.memory.model import MemoryPlan

_KEYS = ["module", "stage"]
_SHARES = declared("module stage ram_bytes flops is_flops_partial is_bound")
CHANGES = declared("build module stage ram_bytes flops change_bytes change_flops is_flops_partial is_bound")
BUILD_BREAKDOWN = declared("build") | BREAKDOWN


def order_of(stage: str) -> tuple[bool, bool]:
    """As they run."""
    return stage != "forward", stage == "backward"


def plan_of(artifact: Artifact, layers: Mapping[str | None, Layers]) -> MemoryPlan | None:
    """The one plan that is all of a build's RAM, where its buffers have modules and stages."""
    if len(layers) != 1 or next(iter(layers.values())).peak.empty:
        return None
    [part] = layers
    return artifact.memory(part if part in capabilities_of(artifact).parts else None)


def shares_of(layers: Iterable[Layers], plan: MemoryPlan | None) -> pd.DataFrame:
    """One row per module and stage, without what lies further in, so that the rows add up to the whole."""
    operations = stacked(_SHARES, (each.operations.assign(ram_bytes=0, is_flops_partial=False) for each in layers))
    parts = [operations.assign(is_flops_partial=operations["flops"].isna())]
    if plan is not None:
        unused = plan.breakdown[plan.breakdown["role"] == UNUSED]
        no_work = {"flops": 0, "is_flops_partial": False, "is_bound": False}
        parts += (each.assign(ram_bytes=each["size_bytes"], **no_work) for each in (plan.peak_by_module, unused))
    # The root and no module at all are one row here: neither lies in any module.
    rows = stacked(_SHARES, parts)
    rows["module"] = rows["module"].mask(rows["module"] == "")
    sums = rows.groupby(_KEYS, dropna=False, sort=False).sum(min_count=1).reset_index()
    marks = {name: sums[name] > 0 for name in ("is_flops_partial", "is_bound")}
    return make_frame(_SHARES, sums.assign(**marks, **({"ram_bytes": None} if plan is None else {})))


def changes_frame(shares: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Every build has a row for each module and stage of any. What a build lacks is 0, unless it knows no RAM."""
    every = pd.concat(shares.values())
    has_any = (every[["ram_bytes", "flops"]].fillna(0) > 0).any(axis=1) | every["is_flops_partial"]
    keys = every.loc[has_any, _KEYS].drop_duplicates(ignore_index=True)
    tables = {name: _on_keys(keys, each) for name, each in shares.items()}
    first = next(iter(tables.values()))

    def changed(name: str, own: pd.DataFrame) -> pd.DataFrame:
        is_whole = ~(own["is_flops_partial"] | first["is_flops_partial"])
        flops = (own["flops"] - first["flops"]).where(is_whole)
        table = own.assign(build=name, change_bytes=own["ram_bytes"] - first["ram_bytes"], change_flops=flops)
        return table.sort_values(["change_bytes", "change_flops"], key=abs, ascending=False, kind="stable")

    return stacked(CHANGES, (changed(*each) for each in tables.items()))


def _on_keys(keys: pd.DataFrame, shares: pd.DataFrame) -> pd.DataFrame:
    table = keys.merge(shares, "left", _KEYS, indicator=True)
    is_absent = table.pop("_merge") == "left_only"
    table.loc[is_absent, ["is_flops_partial", "is_bound"]] = False
    table.loc[is_absent, [name for name in ("ram_bytes", "flops") if shares[name].notna().any()]] = 0
    return make_frame(_SHARES, table)


def by_module(layers: Layers, shares: pd.DataFrame, has_ram: bool) -> pd.DataFrame:
    """Each module of `layers`, with all of these shares that it holds."""
    tree = folding_of(layers).tree
    amounts = shares[["ram_bytes", "flops"]].assign(
        **{name: shares[name].astype("int64") for name in ("is_flops_partial", "is_bound")}
    )
    # A buffer can be of a module in which no op is.
    rollup = tree.rollup(shares["module"].map(lambda name: _nearest(name, tree.row_of, tree.separator), "ignore"))
    sums = rollup.sums(amounts)
    sums.loc[rollup.counts() == 0] = 0
    marks = {name: sums[name] > 0 for name in ("is_flops_partial", "is_bound")}
    return layers.modules[["module", "parent_module"]].assign(
        ram_bytes=sums["ram_bytes"] if has_ram else None, is_ram_partial=not has_ram, flops=sums["flops"], **marks
    )


def _nearest(module: str, known: Mapping[tuple[str, ...], int], separator: str) -> str:
    path = tuple(module.split(separator))
    return separator.join(next(path[:length] for length in range(len(path), -1, -1) if path[:length] in known))


def breakdown_frame(plans: Mapping[str, MemoryPlan | None]) -> pd.DataFrame:
    tables = (plan.breakdown.assign(build=name) for name, plan in plans.items() if plan is not None)
    return stacked(BUILD_BREAKDOWN, tables)
