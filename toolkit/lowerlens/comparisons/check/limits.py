"""Test each limit of a check against what is known of the build."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowerlens.base.artifact import Artifact, capabilities_of, label_of, load_findings
from lowerlens.base.errors import UsageError
from lowerlens.base.finding_codes import Gate
from lowerlens.base.findings import as_evidence, finding
from lowerlens.base.units import counted, format_bytes, listed, spaced
from lowerlens.comparisons.budgets import holds_weights, own_bytes, planned
from lowerlens.comparisons.gate import Evidence, Ledger
from lowerlens.comparisons.outputs import OutputChange, outputs_fail, worst_of
from lowerlens.comparisons.verdicts import ByPhase, gather, least_deviation
from lowerlens.models.memory.breakdown import whole_headline
from lowerlens.models.memory.footprint import LOADERS
from lowerlens.models.memory.model import is_whole
from lowerlens.models.profile.statistics import mean_interval

SIZE, RAM, TIME, SQNR = "size", "ram", "time", "sqnr"
PASSED, FAILED, UNKNOWN = "passed", "failed", "unknown"
# The estimate of RAM is meant to be within this share of the real peak.
_ESTIMATE_ERROR = 0.15


class Ceiling(NamedTuple):
    given: str
    amount: float


class Limit(NamedTuple):
    """Amounts are bytes, nanoseconds or decibels."""

    limit: str
    phase: str | None
    given: str
    bound: float
    found: float | None
    found_low: float | None
    found_high: float | None
    is_lower_bound: bool
    outcome: str
    basis: str


def check_sizes_known(ledger: Ledger, artifact: Artifact) -> None:
    found = as_evidence(load_findings(artifact), Gate.SIZES, label_of(artifact))
    ledger.findings += (each for each in found if each.severity == "error")


def _bytes_limit(ledger: Ledger, name: str, ceiling: Ceiling, found: int, left_out: Sequence[str], basis: str) -> Limit:
    """A lower bound can show that a ceiling is broken, but never that it holds."""
    outcome = FAILED if found > ceiling.amount else UNKNOWN if left_out else PASSED
    noun = "RAM" if name == RAM else name
    message = (
        f"The {noun} is at least {format_bytes(found)}. That leaves out {listed(left_out)}, so it cannot show that "
        f"{spaced(ceiling.given)} is enough."
    )
    ledger.require(Evidence("limit", name, None, 1, int(outcome != UNKNOWN)), finding("limit_unproven", message))
    return Limit(name, None, *ceiling, found, None, None, bool(left_out), outcome, basis)


def size_limit(ledger: Ledger, artifact: Artifact, ceiling: Ceiling) -> Limit:
    capabilities = capabilities_of(artifact)
    if "layout" not in capabilities.models:
        raise UsageError(
            f"{artifact.name} does not tell the size of what is shipped. max_size= needs a .pte or a .ptd, or traces "
            "with their .pte beside them."
        )
    beside = capabilities.data_file_bytes()
    # A program states the sizes of most weights, even without the file that holds them.
    size = own_bytes(artifact) + (beside or capabilities.outside_bytes() or 0)
    left_out = ["some of a data file that was not found"] * (beside is None)
    return _bytes_limit(
        ledger, SIZE, ceiling, size, left_out, "the file" if beside == 0 else "the file and its data files"
    )


def ram_limit(
    ledger: Ledger, artifact: Artifact, ceiling: Ceiling, setup: Mapping[str, Any], parts: Sequence[str] | None
) -> Limit:
    capabilities = capabilities_of(artifact)
    if capabilities.ram is None:
        if setup:
            raise UsageError(f"{artifact.name} is not an ExecuTorch program, so {listed(setup)} does not apply to it.")
        return _planned_limit(ledger, artifact, ceiling, parts)
    ram = capabilities.ram(**setup)
    options = {"with the weight cache": ram.weight_cache, "with shared arenas": ram.shared_arenas}
    basis = ", ".join([f"the estimated peak when {LOADERS[ram.loader]}", *filter(options.__getitem__, options)])
    limit = _bytes_limit(ledger, RAM, ceiling, ram.peak_bytes, ram.left_out, basis)
    if limit.outcome == PASSED and ram.peak_bytes > (1 - _ESTIMATE_ERROR) * ceiling.amount:
        message = f"The RAM is within {_ESTIMATE_ERROR:.0%} of its ceiling, and the estimate can be off by that much."
        ledger.findings.append(finding("ram_near_ceiling", f"{message} `profile` measures it."))
    return limit


def _planned_limit(ledger: Ledger, artifact: Artifact, ceiling: Ceiling, parts: Sequence[str] | None) -> Limit:
    """A compiler's plan is the whole only if it holds the weights, and is of the one program that runs."""
    capabilities = capabilities_of(artifact)
    if "memory" not in capabilities.models:
        advice = capabilities.advice.get("memory", "")
        raise UsageError(f"{artifact.name} has no memory plan, which max_ram= needs. {advice}".strip())
    names = list(parts or capabilities.parts or [""])
    plans = [artifact.memory(name or None) for name in names]
    sizes = planned(artifact).sizes["size_bytes"]
    left_out = []
    if not all(map(holds_weights, plans)):
        left_out.append("the weights")
    if len(names) > 1:
        left_out.append(f"all but the largest of {counted(len(names), 'program')} (method= names one)")
    most = max(int(sizes.get(name, sizes.max())) for name in names)
    basis = "the compiler's memory plan" + {None: "", "CPU": " for the CPU", "GPU": " for one GPU"}[capabilities.device]
    limit = _bytes_limit(ledger, RAM, ceiling, most, left_out, basis)
    if limit.outcome == FAILED and len(plans) == 1 and is_whole(plans[0]):
        ledger.findings.append(finding("ram_from_plan", f"{whole_headline(plans[0].breakdown)}."))
    if capabilities.device == "CPU":
        message = "It was compiled for the CPU. An accelerator's plan differs, so compile for the one that will run it."
        ledger.findings.append(finding("ram_from_plan", message))
    return limit


def time_limits(ledger: Ledger, phases: ByPhase, ceilings: Mapping[str | None, Ceiling]) -> Iterator[Limit]:
    """The ceiling under None is for every phase that has none of its own."""
    if unknown := [name for name in ceilings if name is not None and name not in phases]:
        known = listed(name for name in phases if name) or "none with a name"
        raise UsageError(f"max_time= names {listed(unknown)}, but the phases that ran are {known}.")
    for phase, profiles in phases.items():
        if (ceiling := ceilings.get(phase, ceilings.get(None))) is None:
            continue
        side = gather(list(profiles.values()))
        ends = mean_interval(side.totals[:, None], least_deviation(side, side))
        low, high = (None if np.isnan(end[0]) else float(end[0]) for end in ends)
        outcome, within = UNKNOWN, f" of {phase}" if len(phases) > 1 else ""
        message = f"One process gives no interval for the time{within}. Record three or more."
        if low is not None and high is not None:
            outcome = FAILED if low > ceiling.amount else PASSED if high <= ceiling.amount else UNKNOWN
            message = (
                f"The 95% interval of the time{within} includes the ceiling of {spaced(ceiling.given)}. Record more "
                "processes, or use a quieter machine."
            )
        evidence = Evidence("limit", f"{TIME}{within}", None, 1, int(outcome != UNKNOWN))
        ledger.require(evidence, finding("limit_unproven", message))
        if slow := listed(each.name for each, used in zip(profiles.values(), side.is_used, strict=True) if not used):
            message = f"These were slow throughout, as on a busy machine, and were left out: {slow}."
            ledger.findings.append(finding("disturbed_process", message))
        basis = f"the mean of the medians of {counted(len(side.totals), 'process', 'processes')}"
        yield Limit(TIME, phase, *ceiling, float(side.totals.mean()), low, high, False, outcome, basis)


def sqnr_limit(rows: Sequence[OutputChange], floor: float, is_whole: bool) -> Limit:
    """`is_whole` says that every output was compared."""
    worst, found, basis = worst_of(rows), None, "no output was compared"
    if worst:
        found, basis = worst.sqnr_db, f"output {worst.output} of {worst.method}"
        basis += f", the worst of {len(rows):,}" if len(rows) > 1 else ""
    if worst and worst.new_nonfinite:
        count = counted(worst.new_nonfinite, "new NaN or infinite value")
        found, basis = -np.inf, f"output {worst.output} of {worst.method} has {count}"
    outcome = FAILED if outputs_fail(rows, floor) else PASSED if worst and is_whole else UNKNOWN
    return Limit(SQNR, None, f"{floor:g} dB", floor, found, None, None, False, outcome, basis)
