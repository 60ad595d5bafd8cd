"""Pair the operations of two programs, so that an inserted layer does not shift every pair after it, and say in words
how the two of a pair differ.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from rapidfuzz.distance import Indel

from lowerlens.base.arrays import Ints
from lowerlens.base.frames import rows_of
from lowerlens.base.units import format_flops, listed
from lowerlens.comparisons.sides import have_same_modules, named_modules
from lowerlens.models.profile.alignment import common_pairs
from lowerlens.models.profile.model import Operation
from lowerlens.models.profile.op_names import is_same_work, op_key
from lowerlens.models.shapes import Shape, Shapes

# What a pair scores: for the same op, which it must have, then for each further likeness. Equal shapes
# outweigh a few pairs that have only their op in common.
_OP, _INPUTS, _OUTPUTS, _NEIGHBOUR, _TIME = 2.0, 10.0, 3.0, 0.75, 1.5
# The best alignment stays about as near the diagonal as the shortest one does.
_SLACK = 16
_ROUNDING = 1e-6
_MOST_CELLS = 10**8
# An operation before and after. One that was added or removed has None on the other side.
OperationPair: TypeAlias = tuple[Operation | None, Operation | None]
# How many rows apart an op that left a delegate and the kernel that took its place may be.
_NEARBY = 6
_CALL = "DELEGATE_CALL"


def pair_operations(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """Rows of `before` and `after` in running order, -1 on the side that lacks one.

    Both have method, op, inputs and outputs, and may have median_ns. Methods pair by name where both are named,
    and an op pairs only within its module where both sides know the same modules.
    """
    sides = _comparable(before, after)
    methods = [side["method"].fillna("").tolist() for side in (before, after)]
    if not (set(methods[0]) & set(methods[1])) or any("" in each for each in methods):
        methods = [[""] * len(each) for each in methods]
    by_method = [_positions(each) for each in methods]
    rows: list[tuple[int, int]] = []
    for method in by_method[0] | by_method[1]:
        old, new = (each.get(method, []) for each in by_method)
        left, right = sides[0].take(old), sides[1].take(new)
        share_modules = have_same_modules(*(named_modules(side.modules) for side in (left, right)))
        partners = {other: one for one, other in (_by_module if share_modules else _pairs)(left, right)}
        # What was removed follows the partner of the op before it.
        kept, removed, last = set(partners.values()), defaultdict[int, list[tuple[int, int]]](list), -1
        for one in range(len(old)):
            last = one if one in kept else last
            removed[last] += [] if one in kept else [(old[one], -1)]
        rows += removed[-1]
        for other in range(len(new)):
            rows.append((old[partners[other]] if other in partners else -1, new[other]))
            rows += removed[partners[other]] if other in partners else []
    return pd.DataFrame(np.array(rows, np.int64).reshape(-1, 2), columns=["before", "after"])


@dataclass(frozen=True)
class _Side:
    """What pairs operations, as arrays: a frame for each of hundreds of methods would cost more than pairing them."""

    ops: Ints
    inputs: Ints
    outputs: Ints
    modules: NDArray[np.object_]
    log_times: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.ops)

    def take(self, rows: list[int]) -> "_Side":
        return _Side(*(column[rows] for column in vars(self).values()))


def _comparable(before: pd.DataFrame, after: pd.DataFrame) -> list[_Side]:
    ops = _codes(op_key(before["op"]), op_key(after["op"]))
    inputs, outputs = (_codes(before[name], after[name]) for name in ("inputs", "outputs"))
    return [
        _Side(
            ops[at],
            inputs[at],
            outputs[at],
            side["module"].fillna("").to_numpy(object) if "module" in side else np.full(len(side), "", object),
            np.log1p(side["median_ns"].to_numpy(float)) if "median_ns" in side else np.zeros(len(side)),
        )
        for at, side in enumerate((before, after))
    ]


def _positions(keys: Iterable[Hashable]) -> dict[Hashable, list[int]]:
    found = defaultdict(list)
    for at, key in enumerate(keys):
        found[key].append(at)
    return found


def _by_module(left: _Side, right: _Side) -> list[tuple[int, int]]:
    """Quantizing or partitioning anew changes the order of the layers, but not which ops are whose."""
    groups = [_positions(zip(side.modules, side.ops.tolist(), strict=True)) for side in (left, right)]
    pairs: list[tuple[int, int]] = []
    for key, ones in groups[0].items():
        others = groups[1].get(key, [])
        if len(ones) == len(others):
            pairs += zip(ones, others, strict=True)
        elif others:
            pairs += [(ones[one], others[other]) for one, other in _pairs(left.take(ones), right.take(others))]
    return pairs


def _codes(left: "pd.Series[Any]", right: "pd.Series[Any]") -> tuple[Ints, Ints]:
    """Equal values get equal codes, and a missing value equals nothing."""
    codes = pd.factorize(pd.concat([left, right]))[0]
    return codes[: len(left)], np.where(codes < 0, -2, codes)[len(left) :]


def _pairs(left: _Side, right: _Side) -> list[tuple[int, int]]:
    ops, shapes = (left.ops, right.ops), [(left.inputs, right.inputs), (left.outputs, right.outputs)]
    if np.array_equal(*ops) and all(((one == other) | (one < 0) | (other < 0)).all() for one, other in shapes):
        return [(row, row) for row in range(len(left))]
    reach = Indel.distance(ops[0].tolist(), ops[1].tolist()) + _SLACK
    if len(left) * min(2 * reach, len(right)) > _MOST_CELLS:
        return common_pairs(ops[0].tolist(), ops[1].tolist())
    likenesses: list[tuple[Any, ...]] = [(_INPUTS, *shapes[0]), (_OUTPUTS, *shapes[1])]
    likenesses += [(_NEIGHBOUR, *(np.roll(np.append(side, -1), by)[:-1] for side in ops)) for by in (1, -1)]

    # best[j] is the highest score of the rows so far against the first j of `right`.
    best, trail = np.zeros(len(right) + 1), []
    for row in range(len(left)):
        band = slice(min(max(row - reach, 0), len(right)), min(row + reach, len(right)))
        score = _OP + _TIME * np.exp(-np.abs(left.log_times[row] - right.log_times[band]))
        for weight, one, other in likenesses:
            score += weight * (one[row] == other[band])
        paired = np.where(ops[0][row] == ops[1][band], best[band] + score, 0)
        above = best[band.start + 1 : band.stop + 1].copy()
        reached = np.maximum.accumulate(np.maximum(paired, above))
        best[band.start + 1 : band.stop + 1] = reached
        best[band.stop + 1 : band.stop + 2] = best[band.stop]
        # 0 skips this row, 1 pairs it, and 2 skips the other side's. A tie skips, so that the earlier op pairs.
        gains = np.diff(reached, prepend=0) > _ROUNDING
        trail.append((band, np.where(reached - above < _ROUNDING, 0, np.where(gains, 1, 2)).astype(np.int8)))
    found, row, column = [], len(left) - 1, len(right) - 1
    while row >= 0 and column >= 0:
        band, moves = trail[row]
        move = 2 if column >= band.stop else 0 if column < band.start else moves[column - band.start]
        if move == 1:
            found.append((row, column))
        row, column = row - (move != 2), column - (move != 0)
    return [(int(one), int(other)) for one, other in reversed(found)]


def without_merged_calls(before: pd.DataFrame, after: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    """A delegate call that took over the work of others is a new op, and not a slower one. It loses its partner."""
    if (before["event"] == _CALL).sum() <= (after["event"] == _CALL).sum():
        return pairs
    old_nodes, new_nodes = (
        Counter((op.method, op.instruction) for op in rows_of(side[side["delegated"]], Operation))
        for side in (before, after)
    )
    rows: list[tuple[int, int]] = []
    for (one, other), (old, new) in zip(
        pairs.to_numpy().tolist(), paired_operations(before, after, pairs), strict=True
    ):
        is_merged = False
        if old and new and new.event == _CALL:
            gained = new_nodes[new.method, new.instruction] - old_nodes[old.method, old.instruction]
            is_merged = gained > 0 or len(new.inputs or ()) > len(old.inputs or new.inputs or ())
        rows += [(one, -1), (-1, other)] if is_merged else [(one, other)]
    return pd.DataFrame(np.array(rows, np.int64).reshape(-1, 2), columns=pairs.columns)


def paired_operations(before: pd.DataFrame, after: pd.DataFrame, pairs: pd.DataFrame) -> list[OperationPair]:
    old, new = (dict(enumerate(rows_of(side, Operation))) for side in (before, after))
    return [(old.get(one), new.get(other)) for one, other in zip(pairs["before"], pairs["after"], strict=True)]


def _tensor_change(old: Shape, new: Shape, role: str) -> str:
    if old.dims is None or new.dims is None:
        return f"{role} {old} to {new}"
    role = old.role or role
    if old.dims == new.dims:
        return f"{role} {old.dtype} to {new.dtype}"
    differing = [at for at, (one, other) in enumerate(zip(old.dims, new.dims, strict=False)) if one != other]
    is_window = len(old.dims) == len(new.dims) == 4 and differing in ([1, 2], [2, 3]) and role in ("weight", "filter")
    if is_window and old.dtype == new.dtype:
        windows = ("x".join(str(dims[at]) for at in differing) for dims in (old.dims, new.dims))
        return f"{role} {' to '.join(windows)}"
    return f"{role} {old._replace(role=None)} to {new._replace(role=None)}"


def _by_role(shapes: Shapes) -> dict[tuple[str | None, int], Shape]:
    """Each under its role and its number among those of that role, so that a filter is never held against a bias."""
    counts, found = Counter[str | None](), {}
    for shape in shapes:
        found[shape.role, counts[shape.role]] = shape
        counts[shape.role] += 1
    return found


def _shape_changes(noun: str, before: Shapes, after: Shapes) -> Iterator[str]:
    old, new = _by_role(before), _by_role(after)
    for role in dict.fromkeys(role for role, _ in (*old, *new)):
        keys = [[key for key in side if key[0] == role] for side in (old, new)]
        if len(keys[0]) == len(keys[1]):
            yield from (_tensor_change(old[key], new[key], noun) for key in keys[0] if old[key] != new[key])
        elif role and not (keys[0] and keys[1]):
            yield f"{role} {'removed' if keys[0] else 'added'}"
        else:
            yield f"{len(keys[0])} {role or noun}s to {len(keys[1])}"


def _difference(old: Operation, new: Operation) -> str | None:
    """What changed in a pair, as far as both files tell."""
    changes: list[str] = []
    for noun, before, after in (("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs)):
        changes += _shape_changes(noun, before, after) if before is not None and after is not None else ()
    if old.repeat != new.repeat and old.repeat is not None and new.repeat is not None:
        changes.append(f"runs {old.repeat:,} to {new.repeat:,} times")
    if old.flops != new.flops and old.flops and new.flops and (old.inputs is None or not changes):
        changes.append(f"{format_flops(old.flops)} to {format_flops(new.flops)}")
    # A backend names the kernel that it chose, and its types.
    if not changes and old.delegated and new.delegated and old.op != new.op:
        changes.append(f"was {old.op}")
    return listed(dict.fromkeys(changes), 3) or None


def _elements(operation: Operation) -> int | None:
    shapes = (*(operation.inputs or ()), *(operation.outputs or ()))
    is_known = operation.inputs is not None and all(each.dims is not None for each in shapes)
    return sum(math.prod(each.dims or ()) for each in shapes) if is_known else None


def work_ratio(old: Operation | None, new: Operation | None) -> float | None:
    """How its FLOPs, its weights or its tensors changed, whichever did most. None if none did, or none is known."""
    if old is None or new is None:
        return None
    amounts = ((old.flops, new.flops), (old.weight_bytes, new.weight_bytes), (_elements(old), _elements(new)))
    ratios = [after / before for before, after in amounts if before and after and before != after]
    return max(ratios, key=lambda each: abs(math.log(each)), default=None)


def reasons(pairs: Sequence[OperationPair]) -> list[str | None]:
    """A reason for each pair, or None."""
    found = [_difference(old, new) if old and new else None for old, new in pairs]
    removed = {row: old for row, (old, new) in enumerate(pairs) if old and not new}
    added = {row: new for row, (old, new) in enumerate(pairs) if new and not old}
    for kernels, nodes, sentence in (
        (added, removed, "fell out of the delegate, where {} ran"),
        (removed, added, "moved into the delegate, where {} runs"),
    ):
        for row, kernel in kernels.items():
            near = (nodes[at] for at in range(row - _NEARBY, row + _NEARBY + 1) if at in nodes)
            alike = [node for node in near if node.delegated and is_same_work(kernel.op, node.op)]
            if alike and not kernel.delegated:
                found[row] = sentence.format(alike[0].op)
    return found
