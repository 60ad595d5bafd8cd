"""Which sibling modules are layers of one kind, and how one of them differs from the rest."""

import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, pairwise
from statistics import median, mode
from typing import NamedTuple

from lowerlens.base.units import counted, format_bytes, format_flops, format_ns, listed
from lowerlens.models.layers.tree import ModulePath, common_path

# `3` in a list of modules, Flax's `Block_3`, and a scope such as `layer3`.
_NUMBERED = re.compile(r"(.*[^0-9]|)([0-9]{1,9})")
# The first layer often holds a constant that the others reuse, which must not keep it apart.
_NEARLY_EQUAL = 0.01
# A time is odd only if it is this far from the median by all three: a share of that median, a number of the layers'
# median deviations, and a share of the whole model's time.
_ODD_SHARE, _ODD_DEVIATIONS, _ODD_SHARE_OF_WHOLE = 0.3, 8, 0.005
# A difference lies in one part if that part has this much of it.
_MOST_OF_IT = 0.7
# Fewer layers than this say little of how they scatter, and need twice the distance.
_MANY_LAYERS = 6
# Ends the name of a row for the time that a delegate's call left over, which is no part of a layer's structure.
LEFT_OVER = "(unexplained)"


@dataclass(eq=False)
class Module:
    row: int
    path: ModulePath
    # By measure, with its descendants and without. What is unknown is left out.
    total: Mapping[str, float]
    own: Mapping[str, float]
    own_ops: Counter[str]
    # The size and dims of the largest weight that it holds itself.
    own_largest: tuple[int, tuple[int, ...]] | None
    children: list["Module"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.path[-1] if self.path else ""

    @property
    def has_own(self) -> bool:
        return bool(self.own_ops) or self.own_largest is not None

    @cached_property
    def parts(self) -> dict[ModulePath, "Module"]:
        """It and its descendants, by what their paths add to its own."""
        inside = (part for child in self.children for part in child.parts.values())
        return {part.path[len(self.path) :]: part for part in (self, *inside)}

    @cached_property
    def ops(self) -> Counter[tuple[ModulePath, str]]:
        counts = (((name, op), n) for name, part in self.parts.items() for op, n in part.own_ops.items())
        return Counter({key: count for key, count in counts if not key[1].endswith(LEFT_OVER)})

    @cached_property
    def largest_dims(self) -> tuple[int, ...]:
        return max((part.own_largest for part in self.parts.values() if part.own_largest), default=(0, ()))[1]


class Fold(NamedTuple):
    # `*` for all numbered siblings, and else their numbers: `{3,5-7}`.
    label: str
    # Positions among the siblings, in the order of their numbers.
    positions: list[int]


class OddLayer(NamedTuple):
    """Both are rows of the modules: the odd layer, and the part of it that differs."""

    layer: int
    part: int
    message: str


def folds_among(siblings: Sequence[Module]) -> Iterator[Fold]:
    """Fold equal layers. If they are the majority of their kind, the rest of that kind join them as odd layers."""
    stems: dict[str, dict[int, int]] = {}
    for position, sibling in enumerate(siblings):
        if match := _NUMBERED.fullmatch(sibling.name):
            stems.setdefault(match[1], {})[position] = int(match[2])
    for stem, numbers in stems.items():
        # `ln_1` and `ln_2` are roles. A framework that numbers layers starts at 0.
        if stem and 0 not in numbers.values():
            continue
        left = set(numbers)
        for equal in sorted(_equal_groups(siblings, sorted(numbers, key=numbers.__getitem__)), key=len, reverse=True):
            if len(equal) < 2 or not left.issuperset(equal):
                continue
            others = (at for at in left.difference(equal) if _are_kin(siblings[at], siblings[equal[0]]))
            odd = list(islice(others, len(equal)))
            folded = sorted(equal + odd if len(odd) < len(equal) else equal, key=numbers.__getitem__)
            left.difference_update(folded)
            yield Fold(stem + ("*" if len(folded) == len(numbers) else _ranges([numbers[at] for at in folded])), folded)


def _equal_groups(siblings: Sequence[Module], positions: Sequence[int]) -> list[list[int]]:
    by_dims: dict[tuple[int, ...], list[list[int]]] = {}
    for at in positions:
        groups = by_dims.setdefault(siblings[at].largest_dims, [])
        if (group := next((each for each in groups if _are_equal(siblings[each[0]], siblings[at])), None)) is None:
            groups.append([at])
        else:
            group.append(at)
    return [group for groups in by_dims.values() for group in groups]


def _are_equal(one: Module, other: Module) -> bool:
    known = [name for name in ("weight_bytes", "flops") if name in one.total and name in other.total]
    amounts = ((one.total[name], other.total[name]) for name in known)
    return all(math.isclose(*pair, rel_tol=_NEARLY_EQUAL) for pair in amounts) and _are_kin(one, other)


def _are_kin(one: Module, other: Module) -> bool:
    """They share half of their parts' names or more, or, having no parts, of their kinds of op."""
    has_parts = one.children or other.children
    mine, theirs = (set(each.parts) - {()} if has_parts else {(op,) for op in each.own_ops} for each in (one, other))
    return 2 * len(mine & theirs) >= len(mine | theirs)


def _ranges(numbers: Sequence[int]) -> str:
    steps = {after - before for before, after in pairwise(numbers)}
    if len(numbers) > 4 and len(steps) == 1 and steps != {1}:
        return f"{{{numbers[0]},{numbers[1]},…,{numbers[-1]}}}"
    have = set(numbers)
    firsts, lasts = ([each for each in numbers if each + step not in have] for step in (-1, 1))
    ranges = [str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts, strict=False)]
    return "{" + listed(ranges).replace(", ", ",") + "}"


def odd_layers(layers: Sequence[Module], whole_ns: float, separator: str) -> Iterator[OddLayer]:
    """A sentence for each layer of a fold that is not like the others."""
    found: dict[Module, list[tuple[str, ModulePath]]] = {}
    for layer, clause, part in (
        *_other_amounts(layers, separator, "weight_bytes", lambda size: f"{format_bytes(size)} of weights"),
        *_other_amounts(layers, separator, "flops", format_flops),
        *_other_times(layers, whole_ns),
        *_other_ops(layers, separator),
    ):
        found.setdefault(layer, []).append((clause, part))
    for layer in filter(found.__contains__, layers):
        clauses, parts = zip(*found[layer], strict=True)
        inner = common_path(parts)
        where = f" The difference is in {separator.join(inner)}." if inner else ""
        yield OddLayer(
            layer.row, layer.parts.get(inner, layer).row, f"{separator.join(layer.path)} {'; '.join(clauses)}.{where}"
        )


# An odd layer, what to say of it, and the part that it is about.
_Odd = tuple[Module, str, ModulePath]


def _usual(layers: Sequence[Module], value: Callable[[Module], Hashable]) -> tuple[list[Module], list[Module]]:
    """The layers with the most common value, and the others if they are no majority."""
    values = [value(layer) for layer in layers]
    # If two values are equally common, take the later as the usual one, because work that layers share is charged to
    # the first.
    common = mode(reversed(values))
    like = [layer for layer, own in zip(layers, values, strict=True) if own == common]
    odd = [layer for layer, own in zip(layers, values, strict=True) if own != common]
    return like, odd if len(odd) <= len(like) else []


def _other_amounts(
    layers: Sequence[Module], separator: str, measure: str, text: Callable[[float], str]
) -> Iterator[_Odd]:
    known = [layer for layer in layers if measure in layer.total]
    if not known:
        return
    like, odd = _usual(known, lambda layer: layer.total[measure])
    usual, called = like[0], separator.join(like[0].path) if len(like) == 1 else f"each of {len(like):,} others"
    for layer in odd:
        own, other = layer.total[measure], usual.total[measure]
        clause = f"has {text(own)}, where {called} has {text(other)}"
        if math.isclose(own, other, rel_tol=_NEARLY_EQUAL):
            clause = f"has {text(abs(own - other))} {'more' if own > other else 'less'} than {called}"
        yield layer, clause, _part_with_most(layer, usual, measure)


def _other_times(layers: Sequence[Module], whole_ns: float) -> Iterator[_Odd]:
    timed = sorted((layer for layer in layers if "time_ns" in layer.total), key=lambda layer: layer.total["time_ns"])
    if len(timed) < 3:
        return
    times = [layer.total["time_ns"] for layer in timed]
    middle = median(times)
    deviation = median(abs(time - middle) for time in times)
    share = _ODD_SHARE if len(timed) >= _MANY_LAYERS else 2 * _ODD_SHARE
    least = max(share * middle, _ODD_DEVIATIONS * deviation, _ODD_SHARE_OF_WHOLE * whole_ns)
    for layer, time in zip(timed, times, strict=True):
        if abs(time - middle) > least:
            clause = f"takes {format_ns(time)}, where the median of the {len(timed):,} is {format_ns(middle)}"
            yield layer, clause, _part_with_most(layer, timed[len(timed) // 2], "time_ns")


def _other_ops(layers: Sequence[Module], separator: str) -> Iterator[_Odd]:
    like, odd = _usual(layers, lambda layer: frozenset(layer.ops.items()))
    others, lack, have = (
        (separator.join(like[0].path), "lacks", "has")
        if len(like) == 1
        else (f"the other {len(like):,}", "lack", "have")
    )
    for layer in odd:
        more, fewer = layer.ops - like[0].ops, like[0].ops - layer.ops
        part = common_path(name for name, _ in more + fewer)
        if more:
            yield layer, f"has {_some_ops(more)} that {others} {lack}", part
        if fewer:
            yield layer, f"lacks {_some_ops(fewer)} that {others} {have}", part


def _some_ops(ops: Counter[tuple[ModulePath, str]]) -> str:
    return f"{counted(ops.total(), 'operation')} ({listed(dict.fromkeys(op for (_, op), _ in ops.most_common()), 3)})"


def _part_with_most(layer: Module, usual: Module, measure: str) -> ModulePath:
    """The innermost part that accounts for most of the difference."""

    def change(name: ModulePath) -> float:
        own, other = (each.parts[name].total.get(measure, 0) if name in each.parts else 0 for each in (layer, usual))
        return own - other

    whole = change(())
    names = layer.parts | usual.parts
    return max((name for name in names if whole and change(name) / whole >= _MOST_OF_IT), key=len, default=())
