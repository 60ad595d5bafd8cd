"""Pair the logged tensors and outputs of two sides, and measure how far apart the outputs are.

A tensor that cannot be paired with certainty stays unpaired.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from lowerlens.base.findings import finding
from lowerlens.base.units import counted, format_tensor
from lowerlens.comparisons.accuracy.rows import OutputError
from lowerlens.comparisons.gate import Evidence, Ledger
from lowerlens.comparisons.sides import have_same_modules, named_modules
from lowerlens.models.logged import BY_INSTRUCTION, BY_OUTPUT, Elements, Logged, LoggedRun, TensorName
from lowerlens.models.noise import Metrics, metrics_of


class TensorPair(NamedTuple):
    baseline: Logged
    candidate: Logged
    paired_by: str = BY_INSTRUCTION

    def of_side(self, side: int) -> Logged:
        return self.candidate if side else self.baseline


def is_comparable(one: Elements, other: Elements) -> bool:
    """Integers without a scale mean nothing beside real numbers."""
    return one.count == other.count > 0 and one.is_real == other.is_real


def _instructions(run: LoggedRun, uses_modules: bool) -> dict[Hashable, list[list[Logged]]]:
    """The tensors of each instruction, under all that it must share with its partner."""
    by_number = defaultdict(list)
    for each in run.tensors:
        by_number[each.instruction].append(each)
    found: dict[Hashable, list[list[Logged]]] = defaultdict(list)
    for own in by_number.values():
        first, is_call = own[0], own[0].inside is not None
        module = (first.inside if is_call else first.module) if uses_modules else None
        # Without its program, a trace has no namespaces, and does not name its backends.
        op = "call" if is_call or first.op == "DELEGATE_CALL" else (first.op or "").rpartition("::")[2]
        found[op, module, tuple(each.elements.dims for each in own)].append(own)
    return found


def _by_instruction(baseline: LoggedRun, candidate: LoggedRun) -> Iterator[tuple[Logged, Logged]]:
    """Whole instructions pair in order, if both sides have as many of their kind."""
    modules = (named_modules(tensor.module for tensor in run.tensors) for run in (baseline, candidate))
    uses_modules = have_same_modules(*modules)
    old, new = (_instructions(each, uses_modules) for each in (baseline, candidate))
    for key, own in new.items():
        for ones, others in zip(old[key], own, strict=True) if len(old.get(key, ())) == len(own) else ():
            yield from zip(ones, others, strict=True)


def _names(tensor: Logged) -> list[tuple[TensorName, int]]:
    return [(name, tensor.elements.count) for name in tensor.names]


def pair_runs(baseline: LoggedRun, candidate: LoggedRun) -> list[TensorPair]:
    """In the candidate's order. Equal instructions can come in another order, so a tensor's name overrules them."""
    named: dict[tuple[TensorName, int], Logged] = {}
    # The first with a name has it before any rounding.
    for each in (each for each in baseline.tensors if not each.is_given):
        for key in _names(each):
            named.setdefault(key, each)
    placed = {id(other): one for one, other in _by_instruction(baseline, candidate)}
    share_names = any(key in named for each in candidate.tensors for key in _names(each))
    pairs, seen = [], set[TensorName]()
    for own in candidate.tensors:
        found = [(named[key], key[0].kind) for key in _names(own) if key in named]
        partner = placed.get(id(own))
        if partner and not (share_names and partner.names and own.names and set(partner.names).isdisjoint(own.names)):
            found = [(partner, BY_INSTRUCTION)]
        elif own.is_given and not seen.isdisjoint(own.names):
            continue
        if found and is_comparable(found[0][0].elements, own.elements):
            pairs.append(TensorPair(found[0][0], own, found[0][1]))
            seen.update(own.names)
    return pairs


class PairedOutputs(NamedTuple):
    pairs: list[TensorPair]
    # How many there are to compare, and what to say of those that have no pair.
    needed: int
    shortfall: str


def metrics_between(one: Elements, other: Elements) -> Metrics:
    if one.data is None or other.data is None or not is_comparable(one, other):
        return Metrics()
    as_stored = one.order == other.order and one.dims == other.dims
    return metrics_of(zip(one.pieces(as_stored), other.pieces(as_stored), strict=True))


def pair_outputs(old: LoggedRun, new: LoggedRun) -> PairedOutputs:
    """By position, from the end: a method gives the state that it changed before its own results."""
    fewest = min(len(old.outputs), len(new.outputs))
    ends = (run.outputs[len(run.outputs) - fewest :] for run in (old, new))
    pairs = [TensorPair(one, other, BY_OUTPUT) for one, other in zip(*ends, strict=True)]
    logged = max(len(old.outputs), len(new.outputs))
    count = max(logged, old.output_count or 1, new.output_count or 1)
    of_all = f", of the method's {count:,}" if count > logged > 0 else ""
    shortfall = f"The baseline logged {counted(len(old.outputs), 'output')} and the candidate {len(new.outputs):,}"
    return PairedOutputs(pairs, count, f"{shortfall}{of_all}.")


def compare_outputs(
    ledger: Ledger, paired: PairedOutputs, method: str | None, run: int, where: str
) -> list[OutputError]:
    """`where` tells the execution from the others, if there are any."""
    rows, problems = [], [paired.shortfall] if len(paired.pairs) < paired.needed else []
    compared = 0
    for pair in paired.pairs:
        own, figures = pair.candidate, metrics_between(pair.baseline.elements, pair.candidate.elements)
        rows.append(OutputError(own.position, own.elements.dims, *figures, method, run))
        problem = _problem(pair.baseline.elements, own.elements, figures)
        problems += [f"Output {own.position} {problem}."] if problem else []
        compared += not problem
    message = " ".join(problems)
    ledger.require(
        Evidence("outputs", where or method, None, paired.needed, compared),
        finding("outputs_unpaired", message, where or None),
    )
    return rows


def _problem(old: Elements, new: Elements, figures: Metrics) -> str | None:
    if not old.count + new.count:
        return None
    if not is_comparable(old, new):
        shapes = [format_tensor(each.dtype, each.dims) for each in (old, new)]
        return f"is {shapes[0]} in the baseline and {shapes[1]} in the candidate"
    if figures.new_nonfinite is None:
        return "cannot be read"
    # Equal masks are equal, but NaN on both sides says nothing of either.
    is_void = figures.max_abs is None and not figures.new_nonfinite and np.isnan(new.array()).any()
    return "is NaN on both sides, so there is no number to compare" if is_void else None
