"""The rows of a diff: how two files differ in memory, bytes, operations, constants, modules and buffers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from lowerlens.base.arrays import objects
from lowerlens.base.artifact import Artifact, capabilities_of
from lowerlens.base.errors import about_file
from lowerlens.base.frames import make_frame, rows_of
from lowerlens.base.units import counted, format_bytes, format_flops, format_tensor, times
from lowerlens.comparisons.budgets import Planned, footprints
from lowerlens.comparisons.pairs import pair_operations, paired_operations, reasons
from lowerlens.comparisons.reports import LEAST_MERGED
from lowerlens.models.layers.folding import Folding
from lowerlens.models.layout import CATEGORIES, Region
from lowerlens.models.memory.buffers import ON_CHIP, OTHER_SPACES, Buffer
from lowerlens.models.memory.model import arena_rows, buffer_rows
from lowerlens.models.place import Place
from lowerlens.models.profile.model import OPERATIONS, changed_settings
from lowerlens.models.profile.op_names import layer_noun
from lowerlens.models.shapes import Shape

OUTSIDE = "external data (.ptd)"
# XLA numbers the programs of one function, as in `jit_step(4)`, and does so anew in every process.
_NUMBERED = re.compile(r"^(.*)\(([0-9]{1,20})\)( [0-9]+)?$")
# Under a label and a module, the size and shape of each buffer.
_Alike: TypeAlias = dict[tuple[str, str | None], Counter[tuple[int, str]]]


class Difference(NamedTuple):
    subject: str
    name: str
    change: str
    before_bytes: int | None = None
    after_bytes: int | None = None
    change_bytes: int | None = None
    reason: str | None = None
    module: str | None = None
    source: str | None = None


def _size_change(old: int | None, new: int | None) -> str:
    if old is None or new is None:
        return "added" if old is None else "removed"
    if old == new:
        return "changed"
    return "grew" if new > old else "shrank"


def sized(
    subject: str, name: str, old: int | None, new: int | None, reason: str | None = None, module: str | None = None
) -> Iterator[Difference]:
    """A row, unless nothing changed. A side that lacks the thing is None."""
    if old != new or reason:
        yield Difference(subject, name, _size_change(old, new), old, new, (new or 0) - (old or 0), reason, module)


def by_name(subject: str, old: "pd.Series[Any]", new: "pd.Series[Any]") -> Iterator[Difference]:
    for name in dict.fromkeys([*old.index, *new.index]):
        yield from sized(subject, name, old.get(name), new.get(name))


def merged(rows: Iterable[Difference], folding: Folding) -> Iterator[Difference]:
    """Many equal changes as one, with their count and their sums."""
    alike: dict[tuple[str, str, str | None], list[Difference]] = {}
    for row in rows:
        name = re.sub(r" at [0-9]+\b", "", row.name or "")
        name = name.replace(row.module, folding.folded(row.module)) if row.module else name
        alike.setdefault((name, row.change, row.reason), []).append(row)
    for (name, _, _), own in alike.items():
        if len(own) < LEAST_MERGED:
            yield from own
            continue
        before, after, change = (
            _total([getattr(row, field) for row in own]) for field in ("before_bytes", "after_bytes", "change_bytes")
        )
        yield own[0]._replace(name=times(len(own), name), before_bytes=before, after_bytes=after, change_bytes=change)


def _total(sizes: list[int | None]) -> int | None:
    return None if None in sizes else sum(filter(None, sizes))


def _largest_parts(planned: Planned) -> "pd.Series[str]":
    """The name under which each part that counts is compared. Of a function's programs, the largest counts."""
    if not planned.take_turns:
        return planned.sizes.index.to_series().replace("", "all arenas")
    parts = planned.sizes.sort_values("size_bytes", ascending=False, kind="stable").index.to_series()
    return parts.str.replace(_NUMBERED, r"\1", regex=True).drop_duplicates()


def _sizes_by_name(planned: Planned) -> pd.DataFrame:
    names = _largest_parts(planned)
    return planned.sizes.loc[names.index].set_axis(names.tolist())


def memory_changes(sides: Sequence[Planned]) -> Iterator[Difference]:
    """A side without a plan, such as HLO before optimization, needs an unknown amount, and not none."""
    if not all(side.plans for side in sides):
        return
    old, new = map(_sizes_by_name, sides)
    yield from by_name("memory", old["size_bytes"], new["size_bytes"])
    yield from by_name("peak", old["peak_live_bytes"], new["peak_live_bytes"])
    for space in ("host", "on_chip"):
        yield from by_name(space, *(each[f"{space}_bytes"][each[f"{space}_bytes"] > 0] for each in (old, new)))


def footprint_changes(sides: tuple[Artifact, Artifact]) -> Iterator[Difference]:
    """Delegates are numbered anew in each build, so their parts are summed by kind."""
    old, new = map(footprints, sides)
    if old is None or new is None:
        return
    before, after = (
        each["size_bytes"].groupby((each["method"] + ": ").fillna("") + each["part"], sort=False).sum(skipna=False)
        for each in (old, new)
    )
    unknown = before.index[before.isna()].union(after.index[after.isna()])
    yield from by_name("footprint", before.drop(unknown, errors="ignore"), after.drop(unknown, errors="ignore"))
    for name in unknown:
        if (name in before) != (name in after):
            yield Difference("footprint", name, "added" if name in after else "removed", reason="its size is not known")


def byte_changes(sides: Sequence[Artifact], operations: Sequence[pd.DataFrame]) -> Iterator[Difference]:
    if not all("layout" in capabilities_of(each).models for each in sides):
        return
    regions = [each.layout().regions for each in sides]
    yield from by_name("file", *(pd.Series({"whole file": each["size_bytes"].sum()}) for each in regions))
    old, new = (capabilities_of(each).outside_bytes() for each in sides)
    if old is None or new is None:
        yield Difference(
            "file", OUTSIDE, "changed", reason="it may have changed, but its size is known only with data="
        )
    else:
        yield from sized("file", OUTSIDE, old or None, new or None)
    by_category = (each["size_bytes"].groupby(each["category"].map(CATEGORIES)).sum() for each in regions)
    yield from by_name("category", *by_category)
    weights = [rows_of(each[each["dims"].notna() | (each["category"] == "named_data")], Region) for each in regions]
    before, after = map(_as_operations, weights, operations)
    pairs = pair_operations(before, after)
    paired = paired_operations(before, after, pairs)
    for one, other, (was, now), reason in zip(pairs["before"], pairs["after"], paired, reasons(paired), strict=True):
        shown, module = weights[1][other] if other >= 0 else weights[0][one], getattr(now or was, "module", None)
        sizes = [side[row].size_bytes if row >= 0 else None for side, row in zip(weights, (one, other), strict=True)]
        yield from sized(
            "tensor", f"{shown.name} of {module or shown.op or shown.category}", sizes[0], sizes[1], reason, module
        )


def _role(weight: Region) -> str:
    """A backend's word for it, which begins its name. A kernel's weights have only their rank to tell them apart."""
    if weight.dims is None:
        return ""
    text = format_tensor(weight.dtype or "", weight.dims)
    is_named = weight.backend is not None and weight.name.endswith(text)
    return weight.name.removesuffix(text).strip() if is_named else "filter" if len(weight.dims) > 1 else "bias"


def _as_operations(weights: list[Region], operations: pd.DataFrame) -> pd.DataFrame:
    """Weights pair as operations do, by module and in order, and only with those of their role in a like op."""
    modules = dict(zip(rows_of(operations, Place), operations["module"], strict=True))
    shapes = [Shape(each.name if each.dims is None else each.dtype or "", each.dims, "weight") for each in weights]
    columns = {
        "method": [each.method for each in weights],
        "op": [f"{_role(each)} of {layer_noun(each.op) or each.op or each.category}" for each in weights],
        "module": [modules.get(Place(each.method, each.instruction, each.node)) for each in weights],
        "inputs": [(shape,) for shape in shapes],
        "delegated": False,
    }
    return make_frame(OPERATIONS, columns)


def operations_of(artifact: Artifact) -> pd.DataFrame:
    with about_file(artifact.name):
        operations = capabilities_of(artifact).operations
        return make_frame(OPERATIONS, operations() if operations else {})


def _without_ids(operations: pd.DataFrame) -> pd.DataFrame:
    """The programs of one function pair up in the order in which they were compiled."""
    numbered = (found for method in operations["method"].dropna().unique() if (found := _NUMBERED.fullmatch(method)))
    seen, names = Counter[str](), {}
    for found in sorted(numbered, key=lambda found: int(found[2])):
        names[found[0]] = f"{found[1]} {seen[found[1]] + 1}" if seen[found[1]] else found[1]
        seen[found[1]] += 1
    return operations.assign(method=operations["method"].replace(names)) if names else operations


def op_changes(sides: Sequence[pd.DataFrame]) -> Iterator[Difference]:
    before, after = map(_without_ids, sides)
    pairs = paired_operations(before, after, pair_operations(before, after))
    for (old, new), reason in zip(pairs, reasons(pairs), strict=True):
        if (shown := new or old) and (reason or not (old and new)):
            name = f"{shown.op}" if shown.instruction is None else f"{shown.op} at {shown.instruction}"
            name += f" in {shown.module}" if shown.module else ""
            change = "removed" if new is None else "added" if old is None else "changed"
            # An op in a loop weighs as many.
            weight = f"runs {shown.repeat:,} times" if change != "changed" and (shown.repeat or 0) > 1 else None
            yield Difference("op", name, change, reason=reason or weight, module=shown.module)
    before_flops, after_flops = (int(each["flops"].sum()) for each in sides)
    if before_flops and after_flops and before_flops != after_flops:
        is_partial = [bool(each["flops"].hasnans) for each in sides]
        texts = [
            "at least " * partial + format_flops(flops)
            for partial, flops in zip(is_partial, (before_flops, after_flops), strict=True)
        ]
        # The larger side is surely so only if the smaller is whole.
        is_sure = not is_partial[after_flops < before_flops]
        change = "changed" if not is_sure else "grew" if after_flops > before_flops else "shrank"
        yield Difference("work", "FLOPs of a run", change, reason=" to ".join(texts))


def setting_changes(sides: Sequence[Artifact]) -> Iterator[Difference]:
    for each in changed_settings(*(capabilities_of(side).settings() for side in sides)):
        change = "changed" if each.before and each.after else "added" if each.after else "removed"
        reason = each.text + (f" at {each.source}" if each.source else "")
        yield Difference("setting", each.name, change, reason=reason, source=each.source)


def _own_weights(sides: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """By module, the bytes that its own ops read before and after, and the kind of its largest. Methods share them."""
    if any(each["module"].isna().all() for each in sides):
        return pd.DataFrame({"before": [], "after": [], "noun": []})
    weighted = [each[each["weight_bytes"].fillna(0) > 0].fillna({"method": ""}) for each in sides]
    before, after = (
        each.groupby(["module", "method"], sort=False)["weight_bytes"].sum().groupby(level=0, sort=False).max()
        for each in weighted
    )
    table = pd.concat({"before": before, "after": after}, axis=1, sort=False)
    largest = pd.concat(weighted).sort_values("weight_bytes").drop_duplicates("module", keep="last").set_index("module")
    # Weights that one side does not tell have not gone or come.
    unknown = pd.concat([each["module"][each["weight_bytes"].isna()] for each in sides])
    changed = table[(table["before"].fillna(0) != table["after"].fillna(0)) & ~table.index.isin(unknown)]
    return changed.assign(noun=[layer_noun(op) or "module" for op in largest["op"].reindex(changed.index)])


def module_changes(sides: Sequence[pd.DataFrame]) -> Iterator[Difference]:
    table = _own_weights(sides)
    for module, old, new in zip(table.index, *(objects(table[side]) for side in ("before", "after")), strict=True):
        yield from sized("module", module or "(model)", old, new, module=module)


def folding_of_sides(sides: Sequence[pd.DataFrame]) -> Folding:
    """By the new build, and by the old one for the modules that only it has."""
    before, after = sides
    return Folding.of_operations(pd.concat([after, before[~before["module"].isin(after["module"])]], ignore_index=True))


def layers_sentence(sides: Sequence[pd.DataFrame], folding: Folding) -> str | None:
    """Of the kind of layer whose weights changed most."""
    table = _own_weights(sides).fillna(0)
    if table.empty:
        return None
    change = (table["after"] - table["before"]).abs()
    noun = str(change.groupby(table["noun"]).sum().idxmax())
    own = table[table["noun"] == noun]
    where = folding.described(zip(own.index, change[own.index], strict=True))
    subject = counted(len(own), noun) + (f" in {where[1]}" if where else "")
    return f"{subject} went from {format_bytes(own['before'].sum())} to {format_bytes(own['after'].sum())}"


def _label(buffer: Buffer) -> str:
    """Compilers number their names anew in every build, but an argument keeps its own."""
    if buffer.role == "parameter":
        return buffer.name
    what = " ".join(filter(None, ("saved" if buffer.saved else buffer.stage, buffer.op or buffer.role)))
    return f"{what} of {buffer.module}" if buffer.module else what


def _alike(planned: Planned) -> _Alike:
    found: _Alike = defaultdict(Counter)
    counting = _largest_parts(planned).index
    for plan in (plan for part, plan in planned.plans.items() if (part or "") in counting):
        if any(buffer.module is not None for buffer in buffer_rows(plan)):
            on_chip = {arena.arena for arena in arena_rows(plan) if arena.space == ON_CHIP}
            for each in (buffer for buffer in buffer_rows(plan) if buffer.alias_of is None):
                label = f"{_label(each)} {OTHER_SPACES[ON_CHIP]}" if each.arena in on_chip else _label(each)
                found[label, each.module][each.size_bytes, each.detail or ""] += 1
    return found


def buffer_changes(sides: Sequence[Planned]) -> Iterator[Difference]:
    """It takes buffers that have modules. Of those with one label, equal ones cancel and the rest pair by size."""
    before, after = map(_alike, sides)
    for key in dict.fromkeys([*before, *after]) if before and after else ():
        gone, come = (
            sorted(each.elements(), reverse=True) for each in (before[key] - after[key], after[key] - before[key])
        )
        for old, new in zip_longest(gone, come):
            if not (old and new and old[0] == new[0]):
                reason = " to ".join(each[1] for each in (old, new) if each and each[1]) or None
                yield from sized("buffer", key[0], old[0] if old else None, new[0] if new else None, reason, key[1])
