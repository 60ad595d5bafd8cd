"""What a review has to see, and what is wrong with it. An error means that the builds cannot be judged."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from lowerlens.base.artifact import Artifact, capabilities_of
from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import counted, format_share, listed
from lowerlens.comparisons.budgets import size_amounts
from lowerlens.comparisons.gate import Evidence, Ledger
from lowerlens.comparisons.review.phases import PhaseReview
from lowerlens.comparisons.sides import SIDES, have_same_modules, named_modules
from lowerlens.comparisons.trace_files import own_findings
from lowerlens.comparisons.verdicts import ByPhase, SideTimes, paired_phases
from lowerlens.models.profile.model import COMPILING, Profile, long_phase

UNRELATED = "unrelated_models"
_ADVICE = "Record at least three traces on each side, each from its own process and with 30 or more runs."
# Two builds of one model share more of their operations than this.
_RELATED_SHARE = 0.5
# Processes of one build differ by a branch at most.
_SAME_BUILD_SHARE = 0.8
# Where half of a side's processes take this many times as long as the rest, that is more than a busy machine.
_STALE_RATIO = 1.7
# No change to a model makes all of its ops this many times as fast or as slow.
_OTHER_CLOCK = 100


def merged(findings: Iterable[Finding]) -> Iterator[Finding]:
    """What is said of several traces is said once, with all their names."""
    places: dict[Finding, dict[str | None, None]] = {}
    for each in findings:
        places.setdefault(each._replace(place=None), {})[each.place] = None
    return (each._replace(place=", ".join(filter(None, own)) or None) for each, own in places.items())


def _fingerprints(profiles: Sequence[Profile]) -> list[tuple[float, bytes]]:
    return [(each.total_ns, each.operations["median_ns"].to_numpy().tobytes()) for each in profiles]


def check_side(ledger: Ledger, name: str, profiles: Sequence[Profile]) -> None:
    """Each trace must be sound, and of a process of its own."""
    own = _fingerprints(profiles)
    ledger.findings += (each for profile in profiles for each in own_findings(profile))
    if cold := sum(each.runs == 1 for each in profiles):
        message = f"{counted(cold, 'trace')} of the {name} had fewer than two warm runs. {_ADVICE}"
        ledger.findings.append(finding("few_runs", message, name))
    copies = listed(each.name for each, times in zip(profiles, own, strict=True) if own.count(times) > 1)
    message = f"{copies} have identical times. Copies hide the noise between processes, so keep only one."
    ledger.require(
        Evidence("distinct traces", None, name, len(own), len(set(own))), finding("identical_traces", message, name)
    )


def check_one_program(ledger: Ledger, name: str, traces: Sequence[Artifact]) -> None:
    programs = [capabilities_of(each).program for each in traces]
    if None in programs[1:] or len({tuple(size_amounts(each, each).items()) for each in programs if each}) > 1:
        message = (
            f"The {name}'s traces come from different programs, so it has no single size. Are they all from the same "
            "build?"
        )
        ledger.findings.append(finding("mixed_side", message, name))


def check_traces(ledger: Ledger, sides: Sequence[Sequence[Profile]]) -> None:
    for name, profiles in zip(SIDES, sides, strict=True):
        check_side(ledger, name, profiles)
    prints = list(map(_fingerprints, sides))
    shared = len(set(prints[0]) & set(prints[1]))
    message = f"The sides share {counted(shared, 'trace')} with identical times. Was the candidate recorded?"
    count = len(set(prints[1]))
    ledger.require(Evidence("own traces", None, "candidate", count, count - shared), finding("same_traces", message))


def methods_run(profiles: Sequence[Profile]) -> list[str]:
    return sorted({name for each in profiles for name in each.operations["method"].dropna()})


def check_methods(ledger: Ledger, side: str, profiles: Sequence[Profile], wanted: Sequence[str] | None) -> None:
    """Every method that is wanted must have run. By default that is every method of the program."""
    known = dict.fromkeys([*methods_run(profiles), *(name for each in profiles for name in each.idle_methods)])
    for method in known if wanted is None else wanted:
        advice = "Record it too, or name the methods to judge with method= (--method on the command line)."
        if method not in known:
            advice = f"Its program has {listed(known)}." if known else "Put its program beside its traces."
        message = f"No run of the {side} is known to belong to {method}, so its time is unknown. {advice}"
        is_idle = method not in known or all(method in each.idle_methods for each in profiles)
        ledger.require(Evidence("method", method, side, 1, int(not is_idle)), finding("method_not_run", message, side))


def check_phases(ledger: Ledger, sides: Sequence[Sequence[Profile]], phases: Sequence[ByPhase]) -> None:
    """Both sides must have every phase, in every process."""
    pairs = paired_phases(*phases)
    for number, (name, profiles, own) in enumerate(zip(SIDES, sides, phases, strict=True)):
        for phase in (each for each in own if each not in [pair[number] for pair in pairs]):
            message = f"Only the {name} has runs of {phase}, so they cannot be judged. Let both sides do the same work."
            ledger.require(
                Evidence("traces", phase, SIDES[1 - number], 1, 0), finding("unmatched_phase", message, name)
            )
        check_processes(ledger, name, profiles, own)


def check_processes(ledger: Ledger, name: str, profiles: Sequence[Profile], own: ByPhase) -> None:
    """Every process of a side must have every phase."""
    having = {phase: set(processes) for phase, processes in own.items()}
    for process, profile in enumerate(profiles):
        if not any(process in each for each in own.values()):
            message = (
                f"{profile.name} ran different methods from the rest of the {name}. Are all its traces from the same "
                "model?"
            )
            ledger.findings.append(finding("mixed_side", message, profile.name))
        elif len(profile.phases) > 1:
            for ran in profile.phases:
                having.setdefault(ran, set()).add(process)
    for phase, processes in having.items():
        # A busy machine can make a few runs of one process that long.
        if phase not in own and phase in set(map(long_phase, [None, *own])):
            message = f"Its {phase}s were left out as stalls, since most of the {name}'s processes have none."
            ledger.findings += (finding("stalled_runs", message, profiles[at].name) for at in sorted(processes))
            continue
        without = listed(each.name for at, each in enumerate(profiles) if at not in processes)
        runs = f"runs of {phase}" if phase else "usual runs"
        message = f"The {name}'s {runs} are missing from {without}. Let every process do the same work."
        evidence = Evidence("traces", phase, name, len(profiles), len(processes))
        ledger.require(evidence, finding("unmatched_phase", message, name))


def phase_findings(review: PhaseReview, is_named: bool) -> Iterator[Finding]:
    """`is_named` says that there are other phases, from which this one must be told."""
    within = f" in {review.phase}" if is_named else ""
    if single := [f"the {name}" for name, side in zip(SIDES, review.sides, strict=True) if len(side.totals) < 2]:
        message = (
            f"The evidence is weak: with one usable trace of {' and one of '.join(single)}, a change cannot be told "
            f"from a busy machine. {_ADVICE}"
        )
        yield finding("weak_evidence", message)
    for name, own, side in zip(SIDES, review.profiles, review.sides, strict=True):
        for profile, slowdown, is_slow, is_used in zip(
            own.values(), side.slowdown, side.is_slow, side.is_used, strict=True
        ):
            if is_slow and (slowdown >= _STALE_RATIO or not is_used):
                others = f"the {name}'s {'fastest' if is_used else 'other'} processes"
                slow = f"{profile.name} ran {slowdown:.2f} times as long{within} as {others} throughout"
                if is_used:
                    yield finding(
                        "processes_disagree",
                        f"{slow}. It was kept, because half of the processes are as slow, or the other build is. Are "
                        "the faster traces out of date?",
                        profile.name,
                    )
                else:
                    yield finding(
                        "disturbed_process",
                        f"{slow}, as on a busy machine, and was left out of the absolute times.",
                        profile.name,
                    )
        yield from mixed_findings(name, own.values(), side)
    yield from _mismatches(review)


def mixed_findings(name: str, profiles: Iterable[Profile], side: SideTimes) -> Iterator[Finding]:
    for profile, rows in zip(profiles, side.rows, strict=True):
        if (shared := (rows >= 0).sum()) < (most := max(len(rows), len(side.operations))):
            message = (
                f"{profile.name} ran different ops from the rest of the {name}. Are all its traces from the same build?"
            )
            is_far = shared < _SAME_BUILD_SHARE * most
            yield finding("mixed_side", message, profile.name, severity="error" if is_far else "warning")


def _work(review: PhaseReview) -> list[int]:
    """How many ops each side's model has."""
    return [int((side.operations["op"] != COMPILING).sum()) for side in review.sides]


def _mismatches(review: PhaseReview) -> Iterator[Finding]:
    pairs, ops = review.found.pairs, review.found.ops
    is_paired = (pairs >= 0).all(axis=1).to_numpy()
    paired, most = int(is_paired.sum()), max(_work(review))
    old, new = (next(iter(each.values())) for each in review.profiles)
    if paired < _RELATED_SHARE * most and not _is_one_model(old, new) and not _is_extended(review, paired):
        message = (
            f"Only {format_share(paired, most)} of the ops have a counterpart. These may be traces of unrelated "
            "models. If they are two builds of one model, put each side's program beside its traces to show that."
        )
        yield finding(UNRELATED, message)
    # A program that fits shows that a run is whole.
    tail = len(is_paired) - (np.flatnonzero(is_paired).max(initial=-1) + 1)
    is_cut = paired == len(new.operations) == len(is_paired) - tail and tail >= max(2, 0.1 * most)
    if is_cut and new.program is None and new.runs is not None:
        message = (
            f"The candidate's runs are the baseline's without its last {tail:,} ops, as if they had stopped at an "
            "error. If those ops were removed on purpose, put the candidate's program beside its traces to show that."
        )
        yield finding("run_incomplete", message, "candidate", severity="error")
    ratios = ops["ratio"][ops["baseline_ns"] >= 0.005 * ops["baseline_ns"].sum()].dropna().to_numpy(float)
    if len(ratios) and ((ratios >= _OTHER_CLOCK).all() or (ratios <= 1 / _OTHER_CLOCK).all()) and len(ratios) > 1:
        message = (
            f"Every op takes about {np.median(ratios):.2g} times as long, so the sides' clocks probably count in "
            "different units. Load each side's traces with its own ns_per_tick."
        )
        yield finding("other_clock", message)


def _is_extended(review: PhaseReview, paired: int) -> bool:
    """Nearly all of one side is in the other, and is more than chance would pair."""
    return paired >= max(0.9 * min(_work(review)), 3)


def _is_one_model(old: Profile, new: Profile) -> bool:
    before, after = (named_modules(profile.operations["module"].dropna()) for profile in (old, new))
    if before and after:
        return have_same_modules(before, after)
    return old.interface is not None and old.interface == new.interface
