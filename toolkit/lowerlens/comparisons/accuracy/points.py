"""The points of an accuracy. A point is a pair of tensors from one run of each side, with its error and the cause."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lowerlens.base.findings import finding
from lowerlens.base.units import counted, listed
from lowerlens.comparisons.accuracy.blame import Blame, Blamer, blamed_module
from lowerlens.comparisons.accuracy.eager import Eager, pair_with_eager
from lowerlens.comparisons.accuracy.pairing import TensorPair, is_comparable, metrics_between, pair_runs
from lowerlens.comparisons.accuracy.refuting import refuted_rows
from lowerlens.comparisons.accuracy.rows import OutputError, Point, Unpaired, as_noise, decibels
from lowerlens.comparisons.gate import Evidence, Ledger
from lowerlens.models.logged import Logged, LoggedRun
from lowerlens.models.noise import Metrics, comparable


class RunPair(NamedTuple):
    """An execution of each side, with their outputs."""

    baseline: LoggedRun | Eager
    candidate: LoggedRun
    ends: Sequence[TensorPair]
    run: int


class Inside(NamedTuple):
    pairs: list[TensorPair]
    points: list[Point]
    unpaired: list[Unpaired]

    @property
    def has_new_nonfinite(self) -> bool:
        pairs = zip(self.pairs, self.points, strict=True)
        return any(_is_newly_nonfinite(pair) for pair, point in pairs if point.new_nonfinite)


def diverges(figures: Metrics | OutputError, threshold_db: float) -> bool:
    return bool(figures.new_nonfinite) or (figures.sqnr_db is not None and figures.sqnr_db < threshold_db)


def look_inside(ledger: Ledger, runs: RunPair, threshold_db: float, checks_inputs: bool = True) -> Inside:
    """`checks_inputs` is for runs that were not made here, whose inputs may differ."""
    other, new = runs.baseline, runs.candidate
    old = None if isinstance(other, Eager) else other
    pairs = pair_with_eager(other, new) if isinstance(other, Eager) else pair_runs(other, new)
    blamer, inner = _with_outputs(old, runs, pairs), len(pairs)
    if checks_inputs:
        blamer.check_inputs()
    if refuted := sorted(row for row in refuted_rows(blamer, threshold_db) if row < inner):
        places = dict.fromkeys(
            own.module or f"{own.op} at {own.instruction}" for _, own, _ in map(pairs.__getitem__, refuted)
        )
        message = (
            f"Not compared: {counted(len(refuted), 'tensor')} of {listed(places)}. Each is unrelated to the tensor "
            "that it was paired with, although everything computed from them agrees. So the two hold different "
            "values, or have different layouts."
        )
        ledger.findings.append(finding("pairing_refuted", message))
        kept = [row for row in range(len(blamer.pairs)) if row not in refuted]
        blamer = Blamer(old, new, [blamer.pairs[row] for row in kept], [blamer.figures[row] for row in kept])
        inner -= len(refuted)
    blames = blamer.blames(as_noise(min(max(threshold_db, -300), 300)), range(inner, len(blamer.pairs)))
    points = [
        point_of(*each, threshold_db, new.method, runs.run)
        for each in zip(blamer.pairs, blamer.figures, blames, strict=True)
    ]
    missing = sum(each.new_nonfinite is None for each in points[:inner])
    message = f"{counted(missing, 'tensor')} could not be read, and {'has' if missing == 1 else 'have'} no figures."
    ledger.require(Evidence("tensors", new.method, None, inner, inner - missing), finding("values_missing", message))
    _note_what_is_unknown(ledger, new)
    # An output is listed if no point is that tensor, or if nothing else shows that it diverges.
    is_unseen = not any(each.diverges for each in points[:inner])
    rows = [
        row for row, each in enumerate(points) if row < inner or blames[row] != Blame() or (is_unseen and each.diverges)
    ]
    # A live model's weights are let go.
    pairs = [
        pair._replace(baseline=pair.baseline._replace(matrix=None)) for pair in map(blamer.pairs.__getitem__, rows)
    ]
    return Inside(pairs, [points[row] for row in rows], list(_unpaired(runs, pairs)))


def _with_outputs(old: LoggedRun | None, runs: RunPair, inner: list[TensorPair]) -> Blamer:
    """An output that a point has logged already counts as that point's tensor, given again."""
    made = {pair.candidate.step for pair in inner} - {None}
    ends = [
        pair._replace(candidate=pair.candidate._replace(is_given=pair.candidate.step in made))
        for pair in runs.ends
        if is_comparable(pair.baseline.elements, pair.candidate.elements)
    ]
    pairs = [*inner, *ends]
    figures = [metrics_between(pair.baseline.elements, pair.candidate.elements) for pair in pairs]
    return Blamer(old, runs.candidate, pairs, figures)


def _note_what_is_unknown(ledger: Ledger, new: LoggedRun) -> None:
    if not new.tensors:
        message = "The candidate logged only its outputs, so no layer can be named."
        ledger.findings.append(finding("outputs_only", message))
    elif not any(each.module for each in new.steps):
        message = "To see the modules of the tensors, give the candidate's program and ETRecord."
        ledger.findings.append(finding("modules_unknown", message))


def _is_newly_nonfinite(pair: TensorPair) -> bool:
    """Quantizing makes a mask's minus infinity finite, which is no fault of the candidate."""
    pieces = zip(pair.baseline.elements.pieces(False), pair.candidate.elements.pieces(False), strict=True)
    return any((comparable(old, new)[1] & ~np.isfinite(new)).any() for old, new in pieces)


def point_of(
    pair: TensorPair, figures: Metrics, blame: Blame, threshold_db: float, method: str | None, run: int
) -> Point:
    own = pair.candidate
    # A delegate's result is charged to the one layer that can have changed it, rather than to the transpose that came
    # last.
    is_of_call = own.node is not None and pair.baseline.instruction is not None
    module = blame.suspects[0] if is_of_call and len(blame.suspects) == 1 else own.module
    inherited, added, reaching = (
        None if each is None else decibels(each) for each in (blame.inherited, blame.added, blame.reaching)
    )
    return Point(
        pair.baseline.instruction,
        own.instruction,
        own.position,
        own.op,
        module,
        **figures._asdict(),
        diverges=diverges(figures, threshold_db),
        inherited_db=inherited,
        added_db=added,
        output_db=reaching,
        added_in=blamed_module(blame, module) if blame.added else None,
        suspects=blame.suspects,
        dims=own.elements.dims,
        paired_by=pair.paired_by,
        node=own.node,
        node_op=own.node_op,
        method=method,
        run=run,
    )


def _unpaired(runs: RunPair, pairs: Sequence[TensorPair]) -> Iterator[Unpaired]:
    old, new = runs.baseline, runs.candidate
    if isinstance(old, Eager):
        found = {pair.baseline.module for pair in pairs}
        left = ((name, each.dims) for name, each in old.modules.items() if name not in found)
        yield from (Unpaired("baseline", None, None, None, name, dims, new.method) for name, dims in left)
    else:
        yield from _left_over("baseline", old, [pair.baseline for pair in pairs])
    yield from _left_over("candidate", new, [pair.candidate for pair in pairs])


def _left_over(side: str, run: LoggedRun, paired: Sequence[Logged]) -> Iterator[Unpaired]:
    """A tensor that only repeats one that was compared is not left over."""
    taken = {(each.instruction, each.position) for each in paired if each.op is not None}
    names = {name for each in paired for name in each.names}
    for each in run.tensors:
        if (each.instruction, each.position) not in taken and each.elements.count and names.isdisjoint(each.names):
            yield Unpaired(side, each.instruction, each.position, each.op, each.module, each.elements.dims, run.method)
