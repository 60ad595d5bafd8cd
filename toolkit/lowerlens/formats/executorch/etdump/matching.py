"""Match a trace's runs to the methods of its program or its record.

An event's instruction id is an index into the method's chain. Methods that have the same ops, such as a static prefill
and a static decode, are told apart by their times.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.errors import MismatchError, UsageError
from lowerlens.base.findings import Finding, finding
from lowerlens.base.frames import frame_of_rows, rows_of
from lowerlens.base.units import counted, format_tensor, listed
from lowerlens.formats.executorch.etdump import kinds as k
from lowerlens.formats.executorch.etdump.reader import RunMark
from lowerlens.formats.executorch.etdump.sites import EventSite, EventSites, RunTimes
from lowerlens.formats.executorch.etrecord.record import Record, instructions_of
from lowerlens.formats.executorch.layers.record_fit import ADVICE, MOST_DOUBTFUL_SHARE, disagreement
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.formats.executorch.pte.method import Method, PteInstruction, Tensor
from lowerlens.models.profile.statistics import Floats
from lowerlens.wire.buffer import Column, Ints

# How much longer one method's runs must look than the other's: if a load marks its first run, and if nothing does. A
# cold run of a tiny model can by itself look three times as long.
_MARKED_GAP, _UNMARKED_GAP = 1.2, 4


def _result_bytes(program: PteContents, method: Method) -> dict[int, int]:
    flow = program.flow(method)
    return {
        instruction.instruction: sum(
            flow.tensors[value].size_bytes or 0 for value in effect.values if value in flow.tensors
        )
        for instruction, effect in zip(flow.instructions, flow.effects, strict=True)
        if not effect.aliases
    }


def tell_apart(
    program: PteContents, rivals: Sequence[Method], runs: Ints, is_fresh: Column, times: RunTimes, is_ordered: bool
) -> Ints | None:
    """For each of `runs`, its position in `rivals`; None if the trace does not show it.

    A run `is_fresh` if a load comes just before it: a method that is loaded at its first call marks that call.
    `is_ordered` says that the rivals are in the order of their loads.
    """
    fresh = np.flatnonzero(is_fresh)
    is_marked = len(fresh) == len(rivals) and fresh[0] == 0
    by_load = np.cumsum(is_fresh) - 1 if is_marked and is_ordered else None
    if len(rivals) != 2:
        return by_load
    one, other = (_result_bytes(program, method) for method in rivals)
    growing = [number for number, size in one.items() if size != other.get(number)]
    if (sizes := times.sizes(runs, growing)) is None:
        return by_load
    larger = int(sum(other.values()) > sum(one.values()))
    if is_marked:
        is_large = _after_loads(sizes, int(fresh[1]), larger == 0 if is_ordered else None)
    else:
        is_large = sizes >= np.sqrt(sizes.min() * sizes.max()) if sizes.max() >= _UNMARKED_GAP * sizes.min() else None
    return None if is_large is None else np.where(is_large, larger, 1 - larger)


def _after_loads(sizes: Floats, second: int, first_is_large: bool | None) -> Column | None:
    """The runs before the `second` are of one method, and that one is of the other. Later ones may be of either."""
    if first_is_large is None:
        # Cold against cold, and then the usual run of each stretch; they have to agree.
        gaps = np.array([sizes[0] / sizes[second], np.median(sizes[:second]) / np.median(sizes[second:])])
        if not ((gaps >= _MARKED_GAP).all() or (gaps <= 1 / _MARKED_GAP).all()):
            return None
        first_is_large = bool(gaps[0] > 1)
    large = sizes[:second].min() if first_is_large else np.median(sizes[second:])
    is_large = (
        sizes >= max(np.sqrt(sizes.min() * large), 2) if first_is_large else sizes >= np.sqrt(sizes.min() * large)
    )
    is_large[:second], is_large[second] = first_is_large, not first_is_large
    return np.asarray(is_large)


SIGNATURES = {
    "method": "str",
    "chain": "int64",
    "instruction": "int64",
    "op": "str",
    "backend": "str",
    "input_dims": "object",
    "input_dtypes": "object",
    "input_bytes": "Int64",
    "output_dims": "object",
    "output_dtypes": "object",
    "output_bytes": "Int64",
    "signature": "str",
    "is_bound": "boolean",
}
_INSTRUCTION_KIND = {
    k.OPERATOR: "kernel",
    k.KERNEL: "kernel",
    k.DELEGATE: "delegate",
    k.BACKEND: "delegate",
    k.JUMP: "jump_false",
    k.MOVE: "move",
    k.FREE: "free",
}


@dataclass(frozen=True)
class Match:
    """`of_run` indexes `methods`, or is -1. Where several methods fit a run, it is the first of them."""

    methods: list[str]
    of_run: Ints
    certain: Column
    findings: list[Finding]


def _disagreement(site: EventSite, instructions: dict[tuple[int, int], PteInstruction]) -> str | None:
    if site.instruction < 0 or site.kind not in _INSTRUCTION_KIND:
        return None
    found = instructions.get((site.chain, site.instruction))
    if found is None:
        return f"has only {counted(len(instructions), 'instruction')}"
    # The runtime names a kernel without its namespace.
    same_kernel = site.kernel is None or (found.op or "").rpartition("::")[2] == site.kernel.rpartition("::")[2]
    if found.kind == _INSTRUCTION_KIND[site.kind] and same_kernel:
        return None
    return f"has {found.op or found.backend or found.kind} there"


def match_methods(
    program: PteContents, times: RunTimes, run_count: int, named: Sequence[str], marks: Mapping[int, RunMark]
) -> Match:
    """Which method each run executed. No name is stored, so its instructions are compared with each method's.

    `named` is what the user said: nothing, one method, one for each load, or one for each execution. Without it,
    `marks` count: the blocks by which a recording names the method of the runs that follow.
    """
    sites, run = times.sites, times.run
    methods = [program.method(name) for name in dict.fromkeys(named)] or program.running_methods
    rows = rows_of(sites.table, EventSite)
    placed = np.array([site.instruction >= 0 and site.kind in _INSTRUCTION_KIND for site in rows], bool)

    def runs_with(chosen: Any) -> Column:
        return np.bincount(run[np.asarray(chosen, bool)[sites.of_event]], minlength=run_count) > 0

    executes = runs_with(placed)
    fits, finishes = np.zeros((2, len(methods), run_count), bool)
    problems = []
    for number, method in enumerate(methods):
        instructions = {(each.chain, each.instruction): each for each in method.instruction_rows}
        problems.append([_disagreement(site, instructions) for site in rows])
        fits[number] = executes & ~runs_with([problem is not None for problem in problems[-1]])
        # A run ends at the last instruction, or at a jump past it.
        exits = {
            place
            for place, each in instructions.items()
            if each.kind == "jump_false" and (each.chain, each.jump_to) not in instructions
        }
        exits.add(max(instructions, default=(0, 0)))
        finishes[number] = fits[number] & runs_with([(site.chain, site.instruction) in exits for site in rows])
    if (strangers := executes & ~fits.any(axis=0)).any():
        raise _mismatch(
            program, methods, problems, rows, sites.of_event[run == strangers.argmax()], int(strangers.argmax())
        )
    complete = finishes.any(axis=0)
    whole_runs = executes & runs_with([site.name == "Method::execute" for site in rows])
    if whole_runs.any() and not complete.any():
        method = methods[int(fits[:, whole_runs.argmax()].argmax())]
        reached = max(rows[site].instruction for site in np.unique(sites.of_event[run == whole_runs.argmax()]))
        raise MismatchError(
            f"does not match {program.source.name}: run {whole_runs.argmax()} ends after instruction {reached}, but "
            f"{method.name!r} has {counted(method.instruction_count, 'instruction')}. Pass the program that was run."
        )
    names, candidates = [method.name for method in methods], np.where(complete, finishes, fits)
    loads, findings = runs_with([site.kind == k.INIT for site in rows]), list[Finding]()
    if len(named) > 1 and len(named) == executes.sum():
        candidates = _as_named(names, named, candidates, executes)
    elif len(named) > len(names):
        raise UsageError(f"has {counted(int(executes.sum()), 'execution')}, but method= has {len(named):,} names.")
    elif len(named) == 1:
        if loads.sum() > 1 and _has_rival(program, times, run_count, executes):
            findings.append(_pooled(named[0], int(loads.sum())))
    elif marks and not named:
        candidates = _as_marked(names, marks, candidates)
    else:
        findings += _tell_rivals_apart(program, methods, candidates, loads, times, len(named) == loads.sum())
    return _settle(names, candidates, executes, whole_runs & ~complete, findings)


def _as_named(names: list[str], named: Sequence[str], candidates: Column, executes: Column) -> Column:
    chosen, runs = np.zeros_like(candidates), np.flatnonzero(executes)
    chosen[[names.index(name) for name in named], runs] = True
    if (wrong := ~np.any((chosen & candidates)[:, runs], axis=0)).any():
        at = int(wrong.argmax())
        fitting = names[int(candidates[:, runs[at]].argmax())]
        raise MismatchError(f"does not match method=: run {runs[at]} has the ops of {fitting!r}, not of {named[at]!r}.")
    return chosen


def _as_marked(names: list[str], marks: Mapping[int, RunMark], candidates: Column) -> Column:
    """A mark settles which of the methods that fit a run it was. It cannot make a run of one that does not fit."""
    marked = pd.Series({run: mark.method for run, mark in marks.items()}).reindex(range(candidates.shape[1])).ffill()
    chosen = np.array([marked == name for name in names], bool).reshape(candidates.shape) & candidates
    return np.where(chosen.any(axis=0), chosen, candidates)


def _has_rival(program: PteContents, times: RunTimes, run_count: int, executes: Column) -> bool:
    match = match_methods(program, times, run_count, (), {})
    return not match.certain[executes].all() or len(set(match.of_run[executes])) > 1


def _pooled(name: str, loads: int) -> Finding:
    message = (
        f"Every run is attributed to {name!r}, but the trace holds {loads} method loads, and another method runs the "
        "same ops. If both ran, their times are pooled here. To separate them, give method= a list with a name for "
        "each load or run."
    )
    return finding("methods_pooled", message)


def _tell_rivals_apart(
    program: PteContents, methods: list[Method], candidates: Column, loads: Column, times: RunTimes, is_ordered: bool
) -> list[Finding]:
    """Leaves one of the `candidates` to each run, where the trace shows which."""
    runs = np.flatnonzero(candidates.sum(axis=0) > 1)
    if not len(runs) or (candidates[:, runs] != candidates[:, runs[:1]]).any():
        return []
    rivals = np.flatnonzero(candidates[:, runs[0]])
    others = candidates[:, candidates.sum(axis=0) == 1].any(axis=1).sum()
    if loads.sum() - others < len(rivals):
        return []
    is_fresh = np.append(False, loads)[runs]
    found = tell_apart(program, [methods[each] for each in rivals], runs, is_fresh, times, is_ordered)
    if found is None:
        return []
    candidates[:, runs] = False
    candidates[rivals[found], runs] = True
    message = (
        f"The methods {listed(methods[each].name for each in rivals)} run the same ops, so their runs were told apart "
        "by their loads and their times. To be sure, give method= a name for each run."
    )
    return [finding("methods_inferred", message)]


def _settle(names: list[str], candidates: Column, executes: Column, stopped: Column, findings: list[Finding]) -> Match:
    if len(names) <= 1:  # Then loads, and runs without operator events, are of that method too.
        of_run = np.full(len(executes), len(names) - 1)
        certain = of_run >= 0
    else:
        of_run, certain = np.where(executes, candidates.argmax(axis=0), -1), candidates.sum(axis=0) == 1
    if (unsure := executes & ~certain).any():
        rivals = [name for name, fits in zip(names, candidates[:, unsure.argmax()], strict=True) if fits]
        message = (
            f"The methods {listed(rivals)} run the same ops, so the trace cannot tell which ran. "
            "Pass method=, with one name or a name for each run."
        )
        findings.append(finding("method_ambiguous", message, f"run {listed(np.flatnonzero(unsure))}"))
    if stopped.any():
        message = (
            f"{counted(int(stopped.sum()), 'run')} stopped before the last instruction, as happens after an error."
        )
        findings.append(finding("run_incomplete", message, f"run {listed(np.flatnonzero(stopped))}"))
    return Match(names, of_run, certain, findings)


def _mismatch(
    program: PteContents,
    methods: list[Method],
    problems: list[list[str | None]],
    rows: list[EventSite],
    sites: Ints,
    run: int,
) -> MismatchError:
    if not methods:
        return MismatchError(f"does not match {program.source.name}, which has no method with instructions.")
    # The method that agrees for longest is the one that was probably meant.
    firsts = [next(i for i, site in enumerate(sites.tolist()) if found[site]) for found in problems]
    best = int(np.argmax(firsts))
    site = int(sites[firsts[best]])
    return MismatchError(
        f"does not match {program.source.name}: in run {run}, instruction {rows[site].instruction} is "
        f"{rows[site].op}, but {methods[best].name!r} {problems[best][site]}. Pass the program that was run."
    )


def signatures(program: PteContents, names: list[str]) -> pd.DataFrame:
    """The op of every instruction, and the tensors that go in and come out."""
    rows = []
    for name in names:
        flow = program.flow(program.method(name))
        for instruction, effect in zip(flow.instructions, flow.effects, strict=True):
            row = {"method": name, "chain": instruction.chain, "instruction": instruction.instruction}
            row |= {"op": instruction.op or instruction.backend or instruction.kind, "backend": instruction.backend}
            sides, is_bound = [], False
            for side, values in (("input", effect.reads), ("output", effect.writes)):
                tensors = [flow.tensors[value] for value in values if value in flow.tensors]
                sizes = [tensor.size_bytes for tensor in tensors]
                row[f"{side}_dims"] = tuple(tensor.dims for tensor in tensors)
                row[f"{side}_dtypes"] = tuple(tensor.dtype for tensor in tensors)
                row[f"{side}_bytes"] = None if None in sizes else sum(filter(None, sizes))
                sides.append(", ".join(map(_tensor_text, tensors)))
                is_bound |= any(map(_is_dynamic, tensors))
            rows.append(row | {"signature": " → ".join(sides) if any(sides) else None, "is_bound": is_bound})
    return frame_of_rows(SIGNATURES, rows)


def _is_dynamic(tensor: Tensor) -> bool:
    return tensor.dynamism != "static"


def _tensor_text(tensor: Tensor) -> str:
    return ("up to " if _is_dynamic(tensor) else "") + format_tensor(tensor.dtype, tensor.dims)


def match_record(record: Record, sites: EventSites, run: Ints, run_count: int) -> Match:
    """The method of each run according to the record, for a trace without its program."""
    by_method, rows = instructions_of(record), rows_of(sites.table, EventSite)
    names = list(by_method)
    is_call = np.array([site.kind in (k.KERNEL, k.DELEGATE) and site.instruction >= 0 for site in rows], bool)
    kernels = [None if site.kind == k.DELEGATE else site.kernel or "" for site in rows]
    verdicts = [
        [
            disagreement(site.instruction, kernel, known) if calls else None
            for site, kernel, calls in zip(rows, kernels, is_call, strict=True)
        ]
        for known in by_method.values()
    ]

    def per_run(weights: Any) -> Any:
        return np.bincount(run, np.asarray(weights, float)[sites.of_event], run_count)

    calls = per_run(is_call)
    faults = np.zeros((max(len(names), 1), run_count))
    faults[len(names) :] = calls
    for number, found in enumerate(verdicts):
        sure = per_run([each is not None and each.is_sure for each in found])
        faults[number] = per_run([each is not None for each in found]) + calls * sure
    best = faults.argmin(axis=0)
    if (refused := faults[best, np.arange(run_count)] > MOST_DOUBTFUL_SHARE * calls).any():
        first = int(refused.argmax())
        if not names:
            raise MismatchError(f"cannot be named from {record.name}, which maps no instructions to nodes.")
        found = verdicts[best[first]]
        site, each = next((site, each) for site in sites.of_event[run == first].tolist() if (each := found[site]))
        raise MismatchError(
            f"does not match {record.name}: in run {first}, instruction {rows[site].instruction} is {rows[site].op}, "
            f"but {names[best[first]]!r} {each.instead}. {ADVICE}"
        )
    of_run = np.where(calls > 0, best, 0 if len(names) == 1 else -1)
    return Match(names, of_run, (of_run >= 0) & ((faults == faults.min(axis=0)).sum(axis=0) == 1), [])
