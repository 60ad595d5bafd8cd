"""Budgets on how much a build may grow in time, size, planned memory or RAM, and the amounts that they limit."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pandas as pd

from lowerlens.base.arguments import check_type
from lowerlens.base.artifact import Artifact, capabilities_of, label_of, load_findings, memory_plans
from lowerlens.base.errors import UsageError
from lowerlens.base.finding_codes import Gate
from lowerlens.base.findings import as_evidence, finding
from lowerlens.base.frames import columns_of, rows_of
from lowerlens.base.units import BYTE_UNITS, TIME_UNITS, format_bytes, format_ns, listed, signed, spaced
from lowerlens.comparisons.gate import Evidence, Ledger
from lowerlens.comparisons.sides import file_identity
from lowerlens.models.memory.buffers import HOST, ON_CHIP, OTHER_SPACES, Arena
from lowerlens.models.memory.model import MemoryPlan, arena_rows
from lowerlens.models.profile.statistics import Floats

# By their names in lower case, in which the micro sign and the Greek mu are one letter.
_BYTES = {name.casefold(): size for name, size in BYTE_UNITS} | {"byte": 1, "bytes": 1}
_BYTES |= {"kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_TIMES = {name.casefold(): length for name, length in TIME_UNITS} | {"us": 10**3}
_UNITS = {"time": _TIMES, "size": _BYTES, "memory": _BYTES, "footprint": _BYTES}
_AMOUNT = re.compile(r"\+?([0-9]*\.?[0-9]+)\s*(\S*)")
# Without a firm interval, a change still fails if two things hold. It exceeds its budget by this share of a run, and
# even the fastest candidate process is over budget against the slowest baseline process.
_FAR_OVER = 0.25
_NEEDS = {
    "time": "times, which only a review has",
    "size": "a .pte or .ptd on both sides, with every .ptd whose size the .pte does not state; "
    "for a review, put each side's .pte beside its traces",
    "memory": "a memory plan on both sides; for a review, put each side's .pte beside its traces",
    "footprint": "a .pte on both sides, with no part of unknown size in its footprint()",
}


class PlanSizes(NamedTuple):
    """Bytes reserved, bytes live at the peak and, apart from both, bytes reserved on the host and the chip."""

    size_bytes: int
    peak_live_bytes: int
    host_bytes: int
    on_chip_bytes: int


class Budget(NamedTuple):
    """Amounts are nanoseconds for time, and bytes for the others."""

    budget: str
    given: str
    allowed: float
    growth: float
    exceeded: bool
    # For time: the phase that comes nearest to its budget, and the 95% interval of its growth.
    phase: str | None = None
    growth_low: float | None = None
    growth_high: float | None = None


BUDGETS = columns_of(Budget)


def _allowed(name: str, given: str, baseline: float) -> float:
    example = "200us" if name == "time" else "64KiB"
    rule = f"The {name} budget must be a share or an amount, such as 5% or {example}"
    return _amount(given, _UNITS[name], baseline, rule)


def parse_ceiling(name: str, given: str) -> float:
    """In nanoseconds for `time`, and else in bytes."""
    units, example = (_TIMES, "20ms") if name == "time" else (_BYTES, "512MB or 2GiB")
    return _amount(given, units, None, f"The ceiling on {name} must be an amount, such as {example}")


def _amount(given: str, units: Mapping[str, float], whole: float | None, rule: str) -> float:
    """A share is of `whole`, if there is one. What could be meant in two ways is refused."""
    text, advice = str(given).strip().casefold(), ""
    if re.search("[0-9],|,[0-9]", text):
        advice = " A comma is ambiguous. Write decimals with a point, and thousands with no separator."
    elif (found := _AMOUNT.fullmatch(text)) and math.isfinite(number := float(found[1])):
        if found[2] == "%" and whole is not None:
            return number * whole / 100
        # A bare number is zero, or whole bytes. With a point it is more likely meant as a share.
        is_bare = not found[2] and (number == 0 or (units is _BYTES and "." not in found[1]))
        factor = 1 if is_bare else units.get(found[2])
        if factor is not None and (factor > 1 or number.is_integer()):
            return number * factor
        if not found[2] and whole is not None:
            advice = f" For a share, write {100 * number if number < 1 else number:g}%."
    raise UsageError(f"{rule}, not {given!r}.{advice}")


def is_share(given: str) -> bool:
    """Whether it means the same in any unit."""
    return str(given).strip().endswith("%") or _allowed("time", given, 1) == 0


def check_budget_forms(budgets: Mapping[str, str] | None) -> None:
    """A mistake in a budget is named before any file is read."""
    check_type(budgets, "budgets", Mapping | None, 'a mapping such as {"size": "1%"}')
    for name, given in (budgets or {}).items():
        if name not in _UNITS:
            raise UsageError(f"There is no budget for {name!r}, only for {listed(_UNITS)}.")
        _allowed(name, given, 0)


def size_budgets(budgets: Mapping[str, str] | None, amounts: Mapping[str, tuple[float, float]]) -> dict[str, Budget]:
    """`amounts` has what is known, before and after. A budget that cannot be checked is an error, not a pass."""
    rows = {}
    for name, given in (budgets or {}).items():
        if name not in amounts:
            raise UsageError(f"A {name} budget needs {_NEEDS[name]}.")
        before, after = amounts[name]
        allowed = _allowed(name, given, before)
        rows[name] = Budget(name, str(given), allowed, after - before, after - before > allowed)
    return rows


class _PhaseChange(NamedTuple):
    phase: str | None
    change_ns: float
    ratio_low: float | None
    ratio_high: float | None
    verdict: str


def time_budget(given: str, phase: pd.DataFrame, old: Floats, new: Floats) -> Budget:
    """`phase` is a row of a review's phases, and the others are the totals of its processes."""
    [row], before = rows_of(phase, _PhaseChange), float(old.mean())
    allowed = _allowed("time", given, before)
    low, high = (None if ratio is None else before * (ratio - 1) for ratio in (row.ratio_low, row.ratio_high))
    is_far_over = row.change_ns > allowed + _FAR_OVER * before and new.min() - old.max() > allowed
    is_over = row.change_ns > allowed and (row.verdict == "regressed" or (low or 0) > allowed or bool(is_far_over))
    return Budget("time", str(given), allowed, row.change_ns, is_over, row.phase, low, high)


def is_settled(verdict: str, budget: Budget | None) -> bool:
    """Whether a phase with this verdict is known to pass or to fail, given its time budget."""
    if budget is None:
        return verdict != "inconclusive"
    if verdict in ("unchanged", "improved"):
        return budget.exceeded or budget.growth <= budget.allowed
    return budget.exceeded or (budget.growth_high is not None and budget.growth_high <= budget.allowed)


def budget_sentences(
    budgets: pd.DataFrame, findings: pd.DataFrame, verdicts: Mapping[str | None, str] | None = None
) -> list[str]:
    """`verdicts` has that of each phase of a review."""
    is_sound = not (findings["severity"] == "error").any()
    return [_sentence(each, is_sound, verdicts or {}) for each in rows_of(budgets, Budget)]


def _sentence(budget: Budget, is_sound: bool, verdicts: Mapping[str | None, str]) -> str:
    text = format_ns if budget.budget == "time" else format_bytes
    subject = f"The time of {budget.phase}" if len(verdicts) > 1 and budget.phase else budget.budget.capitalize()
    change = f"{subject} changes by {signed(budget.growth, text)}"
    if budget.growth_low is not None and budget.growth_high is not None:
        change += f" (95%: {signed(budget.growth_low, text)} to {signed(budget.growth_high, text)})"
    if not is_sound and not budget.exceeded:
        return f"{change}, but the evidence cannot show that its budget of {spaced(budget.given)} holds."
    if budget.budget == "time" and not is_settled(verdicts.get(budget.phase, "inconclusive"), budget):
        return f"{change}. That is too noisy to show whether its budget of {spaced(budget.given)} holds."
    if not budget.exceeded and (budget.growth_high or 0) > budget.allowed:
        return f"{change}. The estimate is within its budget of {spaced(budget.given)}, but the interval is not."
    return f"{change}, {'over' if budget.exceeded else 'within'} its budget of {spaced(budget.given)}."


def own_bytes(artifact: Artifact) -> int:
    return int(artifact.layout().regions["size_bytes"].sum())


def shipped_bytes(artifact: Artifact) -> int | None:
    """With its weights in other files. A listing has no layout, since its length says nothing of its program."""
    capabilities = capabilities_of(artifact)
    if "layout" not in capabilities.models or (outside := capabilities.outside_bytes()) is None:
        return None
    return own_bytes(artifact) + outside


def holds_weights(plan: MemoryPlan) -> bool:
    return bool(plan.buffers["role"].isin(["constant", "parameter"]).any())


def plan_sizes(plan: MemoryPlan) -> PlanSizes:
    arenas = arena_rows(plan)
    main = [arena for arena in arenas if arena.space not in OTHER_SPACES]
    others = (_reserved(arena for arena in arenas if arena.space == space) for space in (HOST, ON_CHIP))
    return PlanSizes(_reserved(main), sum(arena.peak_live_bytes for arena in main), *others)


class Planned(NamedTuple):
    """The memory plans of an artifact's parts."""

    plans: dict[str | None, MemoryPlan]
    # The `PlanSizes` of each part.
    sizes: pd.DataFrame
    # The parts never hold their memory at once.
    take_turns: bool

    def needed_bytes(self, column: str = "size_bytes") -> int:
        sizes = self.sizes[column].tolist()
        return int(max(sizes, default=0) if self.take_turns else sum(sizes))


def planned(artifact: Artifact) -> Planned:
    plans = memory_plans(artifact)
    rows = [(part or "", *plan_sizes(plan)) for part, plan in plans.items()]
    sizes = pd.DataFrame(rows, columns=["part", *PlanSizes._fields]).set_index("part")
    return Planned(plans, sizes, capabilities_of(artifact).parts_take_turns)


def _reserved(arenas: Iterable[Arena]) -> int:
    """An arena with no offsets yet reserves its peak."""
    return sum(arena.peak_live_bytes if arena.size_bytes is None else arena.size_bytes for arena in arenas)


def footprints(artifact: Artifact) -> pd.DataFrame | None:
    """What all its parts together hold on the heap and on a device."""
    capabilities = capabilities_of(artifact)
    if capabilities.footprint is None or not capabilities.parts:
        return None
    needs = capabilities.footprint(None)
    return needs[needs["place"].isin(["heap", "device"])]


def size_evidence(ledger: Ledger, before: Artifact, after: Artifact) -> None:
    """A budget of bytes needs two files, and each of them whole."""
    files = [capabilities_of(each).program or each for each in (before, after)]
    for each in files:
        ledger.findings += (
            one for one in as_evidence(load_findings(each), Gate.SIZES, label_of(each)) if one.severity == "error"
        )
    message = (
        f"{label_of(files[0])} was given for both sides, so a budget of bytes would hold whatever changed. Give each "
        "side its own file. For a review, put it beside that side's traces, with the same name."
    )
    ledger.require(
        Evidence("programs", None, None, 2, len(set(map(file_identity, files)))), finding("same_program", message)
    )


def size_amounts(before: Artifact, after: Artifact) -> dict[str, tuple[float, float]]:
    """For the budgets `size`, `memory` and `footprint`, the amounts before and after."""
    amounts = {}
    old, new = shipped_bytes(before), shipped_bytes(after)
    if old is not None and new is not None:
        amounts["size"] = float(old), float(new)
    if all("memory" in capabilities_of(each).models for each in (before, after)):
        amounts["memory"] = float(planned(before).needed_bytes()), float(planned(after).needed_bytes())
    needs = [each["size_bytes"] for each in map(footprints, (before, after)) if each is not None]
    if len(needs) == 2 and not any(sizes.hasnans for sizes in needs):
        amounts["footprint"] = float(needs[0].sum()), float(needs[1].sum())
    return amounts
