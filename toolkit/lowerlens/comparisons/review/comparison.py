"""`review`: open the traces of two builds, judge each phase, and gather the frames."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lowerlens.base.arguments import as_names, as_path, check_positive, check_type, is_local_path
from lowerlens.base.artifact import Artifact, capabilities_of
from lowerlens.base.errors import FormatError, UsageError
from lowerlens.base.findings import CUT_OFF, Finding, finding, findings_frame
from lowerlens.base.frames import frame_of, stacked
from lowerlens.base.progress import working
from lowerlens.base.units import encodable, listed
from lowerlens.comparisons.budgets import (
    Budget,
    check_budget_forms,
    is_settled,
    is_share,
    size_amounts,
    size_budgets,
    size_evidence,
    time_budget,
)
from lowerlens.comparisons.gate import Evidence, Ledger
from lowerlens.comparisons.outputs import OutputChange, as_floor, compare_kept, kept_beside
from lowerlens.comparisons.review import evidence
from lowerlens.comparisons.review.phases import MODULES, PHASES, PhaseReview
from lowerlens.comparisons.review.result import PROCESSES, SAMPLES, SPANS, VERDICT, Review
from lowerlens.comparisons.sides import SIDES, check_recordings, file_identity, title_of_sides
from lowerlens.comparisons.trace_files import (
    HOW_TO_GET_TIMES,
    TraceOpener,
    expand,
    folder_processes,
    listed_items,
    profile_of,
)
from lowerlens.comparisons.verdicts import (
    GROUPS,
    OPS,
    by_phase,
    overall,
    paired_phases,
)
from lowerlens.formats.loader import as_artifact
from lowerlens.models.profile.model import Profile
from lowerlens.wire.kept_outputs import outputs_beside


@working("Reviewing the builds")
def review(
    baseline: Any,
    candidate: Any,
    *,
    budgets: Mapping[str, str] | None = None,
    ns_per_tick: float | None = None,
    method: str | Sequence[str] | None = None,
    allow_inconclusive: bool = False,
    min_sqnr_db: float | None = None,
) -> Review:
    """Find what got slower, by how much, how certain that is, and why.

    Args:
        baseline: The old build's traces, one per process: a list of traces or paths, a folder or a glob.
        candidate: The same for the new build.
        budgets: How far `"time"`, `"size"`, `"memory"` and `"footprint"` may grow, each as a share or an amount:
            `"5%"`, `"64 KiB"`.
        ns_per_tick: The length of a clock tick, for traces that are given as paths. It is otherwise taken to be 1.
        method: The methods that must have run. By default those that were recorded, or else all of the program's.
        allow_inconclusive: Let the review pass if its traces are valid, but too few or too noisy for a verdict.
        min_sqnr_db: The lowest ratio of signal to noise for any output that `record` kept. Without it, a change of the
            outputs is reported, and only a new NaN or infinity fails.

    Returns:
        The review, with its `verdict` and whether it `passed`. Its `evidence` lists what it had to see. Evidence that
        is missing, damaged or does not fit together is an error in its `findings`, and never passes.

    Raises:
        UsageError: A side has no traces, the traces are of different kinds, or a budget is malformed or cannot be
            checked.
        LowerlensError: A trace or its program cannot be read.
    """
    if ns_per_tick is not None:
        check_positive(ns_per_tick, "ns_per_tick")
    check_type(allow_inconclusive, "allow_inconclusive", bool, "True or False")
    methods = None if method is None else as_names(method, "method")
    floor = as_floor(min_sqnr_db)
    check_budget_forms(budgets)
    budgets = dict(budgets or {})
    needs_sizes = bool(set(budgets) - {"time"})
    opened = [open_side(*each, ns_per_tick, needs_sizes) for each in zip((baseline, candidate), SIDES, strict=True)]
    if len(kinds := opened[0].kinds | opened[1].kinds) > 1:
        raise UsageError(f"A review compares traces of one kind, and these are {listed(sorted(kinds))}.")
    profiles = [each.profiles for each in opened]
    old, new = phases = [by_phase(each) for each in profiles]
    # The longest first, which for a language model is the order in which they run.
    parts = [PhaseReview(after, (old[before], new[after])) for before, after in paired_phases(old, new)]
    usual, parts = parts[0], sorted(parts, key=lambda part: -part.sides[0].totals.mean())

    ledger, is_recording = Ledger(), False
    for name, side in zip(SIDES, opened, strict=True):
        ledger.findings += side.findings
        recorded = check_recordings(ledger, name, side.folders)
        evidence.check_methods(ledger, name, side.profiles, methods or recorded)
        is_recording |= recorded is not None
    evidence.check_traces(ledger, profiles)
    evidence.check_phases(ledger, profiles, phases)
    ledger.findings += (each for part in parts for each in evidence.phase_findings(part, len(parts) > 1))
    checked = _size_budgets(ledger, budgets, opened) if needs_sizes else {}
    timed = _time_budgets(budgets["time"], parts, profiles) if "time" in budgets else {}
    settled = {part.phase: is_settled(part.found.verdict, timed.get(part.phase)) for part in parts}
    ledger.evidence += (Evidence(VERDICT, phase, None, 1, int(is_known)) for phase, is_known in settled.items())
    if timed:
        # The phase that fails, else one that is in doubt, else the one that comes nearest.
        checked["time"] = max(
            timed.values(), key=lambda each: (each.exceeded, not settled[each.phase], each.growth - each.allowed)
        )

    verdict = overall([part.found.verdict for part in parts])
    errors = {each.code for each in ledger.findings if each.severity == "error"}
    # What is slower in spite of a fault is still slower, unless the times are of something else.
    if errors and (verdict != "regressed" or errors & {evidence.UNRELATED, "logged_intermediates", "other_clock"}):
        verdict = "inconclusive"
    # The verdict is about time, so it does not depend on these.
    kept, changes = [kept_beside(each.names) for each in opened], list[OutputChange]()
    if is_recording or floor is not None or kept != [None, None]:
        changes = compare_kept(ledger, kept, methods or evidence.methods_run(profiles[1]), floor is not None)
    frames = _frames(parts, verdict) | {
        "outputs": frame_of(OutputChange, changes),
        "processes": stacked(PROCESSES, _processes(profiles, usual)),
        "budgets": frame_of(Budget, map(checked.__getitem__, budgets)),
        "evidence": frame_of(Evidence, ledger.evidence),
        "findings": findings_frame(evidence.merged(ledger.findings)),
    }
    return Review(title_of_sides([each.names for each in opened]), verdict, frames, allow_inconclusive, floor)


@dataclass
class OpenedSide:
    """All that a review keeps of a side's files. A trace is let go as soon as it is reduced."""

    profiles: list[Profile] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    kinds: set[str] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)
    # Kept only for a budget: a trace for each program that the side's traces were joined with.
    by_program: dict[Hashable, Artifact] = field(default_factory=dict)
    # The folders that were given whole.
    folders: list[Path] = field(default_factory=list)


def open_side(given: Any, side: str, ns_per_tick: float | None, keeps_programs: bool) -> OpenedSide:
    opener, opened, passed_over = TraceOpener(ns_per_tick), OpenedSide(), list[Path]()

    sessions: list[Path] = []

    def add(artifact: Artifact) -> None:
        opened.profiles.append(profile_of(artifact))
        opened.names.append(encodable(artifact.name))
        opened.kinds.add(artifact.kind)
        if keeps_programs:
            program = capabilities_of(artifact).program
            opened.by_program.setdefault(program and file_identity(program), artifact)

    for item in listed_items(given):
        if is_local_path(item):
            for path, is_named in expand(item):
                # Each folder of one recording leads to the whole of it.
                if path in sessions:
                    continue
                sessions += [path] if path.is_dir() else []
                joined = opener.open(path, is_named)
                passed_over += [] if joined else [path]
                if joined:
                    add(joined)
                del joined
            passed_over += _subfolders(as_path(item))
            opened.folders += [as_path(item)] if as_path(item).is_dir() else []
        else:
            add(as_artifact(item, side, ns_per_tick=ns_per_tick))
    if not opened.profiles:
        where = f" in {given}" if is_local_path(given) else ""
        raise UsageError(f"The {side} has no traces{where}. {HOW_TO_GET_TIMES}, one per process.")
    known = set(map(outputs_beside, opened.names))
    opened.findings += _passed_over(
        [each for each in passed_over if each not in opener.companions and each not in known], opened.names, side
    )
    return opened


def _subfolders(path: Path) -> list[Path]:
    return (
        [
            each
            for each in sorted(path.iterdir())
            if each.is_dir() and each.name[0] != "." and not folder_processes(each)
        ]
        if path.is_dir()
        else []
    )


def _passed_over(paths: list[Path], traces: list[str], side: str) -> Iterator[Finding]:
    """A file that is named as the traces are, but for a number, was meant to be one."""
    patterns = {re.sub("[0-9]+", "0", Path(name).name) for name in traces}
    strays = [path for path in paths if re.sub("[0-9]+", "0", path.name) not in patterns]
    for path in (path for path in paths if path not in strays):
        message = f"{path.name} is named like the {side}'s traces, but holds no times. Did its process fail?"
        yield finding("no_times", message, path.name)
    if strays:
        names = listed((path.name for path in strays), len(strays))
        yield finding("passed_over", f"Among the {side}'s files, these are not traces and were skipped: {names}.")


def _time_budgets(
    given: str, parts: Sequence[PhaseReview], profiles: Sequence[Sequence[Profile]]
) -> dict[str | None, Budget]:
    doubtful = next((each for side in profiles for each in side if each.counts_cycles), None)
    if doubtful and not is_share(given):
        raise UsageError(
            f"A time budget of {given} cannot be checked: {doubtful.name} ran on {doubtful.counts_cycles}, which "
            "counts cycles, and a trace does not say how long a tick of its clock is. Give that length as "
            "ns_per_tick= (--ns-per-tick), even if it is 1, or give the budget as a share, such as 5%."
        )
    return {part.phase: time_budget(given, part.summary(), *(side.totals for side in part.sides)) for part in parts}


def _size_budgets(ledger: Ledger, budgets: Mapping[str, str], sides: Sequence[OpenedSide]) -> dict[str, Budget]:
    if cut := next((each for each in ledger.findings if each.code == CUT_OFF), None):
        raise FormatError(f"A budget cannot be checked against a file that is cut off. {cut.message}")
    before, after = (next(iter(side.by_program.values())) for side in sides)
    wanted = {name: given for name, given in budgets.items() if name != "time"}
    checked = size_budgets(wanted, size_amounts(before, after))
    size_evidence(ledger, before, after)
    for name, side in zip(SIDES, sides, strict=True):
        evidence.check_one_program(ledger, name, list(side.by_program.values()))
    return checked


def _frames(parts: Sequence[PhaseReview], verdict: str) -> dict[str, pd.DataFrame]:
    ops = stacked(OPS, (part.found.ops.assign(phase=part.phase) for part in parts))
    order = ops["change_ns"].sort_values(ascending=False, kind="stable").index.to_numpy()
    rows = np.split(np.argsort(order), np.cumsum([len(part.found.ops) for part in parts])[:-1])
    # The runs that are drawn are of the phase that moved most, among those that gave the verdict.
    moved = [(part.found.verdict == verdict, abs(np.log(part.found.total["ratio"].iloc[0]))) for part in parts]
    lead = moved.index(max(moved))
    return {
        "ops": ops.iloc[order].reset_index(drop=True),
        "groups": stacked(GROUPS, (part.found.groups.assign(phase=part.phase) for part in parts)),
        "phases": stacked(PHASES, (part.summary() for part in parts)),
        "modules": stacked(MODULES, (part.modules() for part in parts)),
        "samples": stacked(
            SAMPLES, (each for part, own in zip(parts, rows, strict=True) for each in part.samples(own))
        ),
        "spans": stacked(SPANS, parts[lead].typical_spans(rows[lead])),
    }


def _processes(profiles: Sequence[Sequence[Profile]], usual: PhaseReview) -> Iterator[dict[str, Any]]:
    for name, own, numbers, side in zip(SIDES, profiles, usual.profiles, usual.sides, strict=True):
        known = pd.DataFrame({"slowdown": side.slowdown, "used": side.is_used}, list(numbers))
        yield {
            "side": name,
            "trace": [each.name for each in own],
            "program": [each.program for each in own],
            "runs": [each.runs for each in own],
            "total_ns": [each.total_ns for each in own],
            "slowdown": known["slowdown"].reindex(range(len(own)), fill_value=1),
            "used": known["used"].reindex(range(len(own)), fill_value=False),
        }
