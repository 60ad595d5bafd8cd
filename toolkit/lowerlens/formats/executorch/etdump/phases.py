"""Each run's phase: its method or, for a language model, its prefill or its decoding.

Each phase has its times, and may have runs during which the process seems to have been preempted.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from lowerlens.base.errors import UsageError
from lowerlens.base.findings import Finding, finding
from lowerlens.base.units import counted, format_ns, listed
from lowerlens.formats.executorch.etdump import kinds as k
from lowerlens.formats.executorch.etdump.matching import Match
from lowerlens.formats.executorch.etdump.reader import RunMark
from lowerlens.formats.executorch.etdump.sites import RunTimes, time_table
from lowerlens.formats.executorch.layers.language import TokenAxis, caches_of, token_axis
from lowerlens.formats.executorch.pte.contents import PteContents
from lowerlens.formats.executorch.pte.method import Method
from lowerlens.models.profile.statistics import Floats
from lowerlens.wire.buffer import Column, Ints

PREFILL, DECODE = "prefill", "decode"
# How large a run must look to be a prefill: at the start, and amid the steps, where there are far more chances to
# err. On real traces of small models, steps look up to 1.8 times as large, and a prefill of 8 tokens from 2.1 on.
_LEADING_SIZE, _LATER_SIZE = 2, 3
_CACHE_WRITES = "update_cache|sdpa_with_kv_cache|index_put|index_copy"


class Phase(NamedTuple):
    name: str
    method: str | None
    runs: Ints
    role: Literal["prefill", "decode"] | None = None
    # It is a part of its method's runs.
    is_split: bool = False


@dataclass(frozen=True)
class Phases:
    # In the order of their first runs.
    phases: list[Phase]
    # For each run, its position in `phases`, or -1 if it executes nothing.
    of_run: Ints
    is_cold: Column
    # For each run, the length that the user or a static shape gives, or 0.
    tokens: Ints
    # The length of the first prompt, if that was given.
    prompt: int | None
    findings: list[Finding]

    @property
    def names(self) -> "pd.api.extensions.ExtensionArray":
        """The phase of each run."""
        return pd.array([*(phase.name for phase in self.phases), None], dtype="str").take(self.of_run)

    @cached_property
    def is_measured(self) -> Column:
        """A cold run counts where it is all there is, and where it is a prefill, which is never run warm."""
        measured = (self.of_run >= 0) & ~self.is_cold
        for phase in self.phases:
            measured[phase.runs] |= phase.is_split or len(phase.runs) == 1
        return measured

    @property
    def by_runs(self) -> list[Phase]:
        """The usual one first."""
        return sorted(self.phases, key=lambda phase: (-len(phase.runs), phase.role != DECODE))


class _RunGroup(NamedTuple):
    """The runs of one method."""

    name: str
    method: str | None
    runs: Ints
    # The program's method, with what it says of itself.
    known: Method | None
    axis: TokenAxis | None
    has_cache: bool


def find_phases(
    times: RunTimes,
    count: int,
    match: Match | None,
    program: PteContents | None,
    tokens: int | Sequence[int] | None,
    marks: Mapping[int, RunMark],
) -> Phases:
    groups = list(_groups(times, count, match, program))
    executing = np.sort(np.concatenate([np.zeros(0, np.int64), *(group.runs for group in groups)]))
    counts, prompt = np.zeros(count, np.int64), tokens if isinstance(tokens, int) else None
    # A recording repeats one call of a method for which it stores shapes, so that has no prefill.
    has_shapes = np.zeros(count, bool)
    if isinstance(tokens, Sequence):
        if len(tokens) != len(executing):
            raise UsageError(
                f"has {counted(len(executing), 'execution')}, but tokens= has {counted(len(tokens), 'count')}."
            )
        counts[executing] = tokens
    elif tokens is None and marks:
        lengths = np.array([0, *(mark.tokens for mark in marks.values())])
        at = np.searchsorted(list(marks), executing)
        counts[executing] = lengths[at]
        has_shapes[executing] = np.array([False, *(bool(mark.shapes) for mark in marks.values())])[at]
    phases, inferred = list[Phase](), list[int]()
    for group in groups:
        can_split = _can_split(group, groups) and not has_shapes[group.runs].all()
        is_prefill = _prefill_runs(group, times, program, counts[group.runs], prompt) if can_split else None
        if prompt and is_prefill is None and not any(each.has_cache for each in groups):
            counts[group.runs] = prompt
        if is_prefill is None or is_prefill.all():
            phases.append(Phase(group.name, group.method, group.runs, _role(group, groups)))
        else:
            phases.append(Phase(PREFILL, group.method, group.runs[is_prefill], "prefill", True))
            phases.append(Phase(DECODE, group.method, group.runs[~is_prefill], "decode", True))
            inferred += [] if counts[group.runs].any() else group.runs[is_prefill].tolist()
        if prompt and is_prefill is not None:
            counts[group.runs] = _counts_of(prompt, is_prefill, group.axis)
        _settle_counts(group, counts)
    phases = sorted(_with_distinct_names(phases), key=lambda phase: phase.runs[0])
    of_run, is_cold = np.full(count, -1), np.zeros(count, bool)
    for number, phase in enumerate(phases):
        of_run[phase.runs] = number
    is_cold[[group.runs[0] for group in groups]] = True
    is_given = prompt is not None and counts[inferred].all()
    return Phases(phases, of_run, is_cold, counts, prompt, [_inferred(inferred)] if inferred and not is_given else [])


def _inferred(runs: list[int]) -> Finding:
    message = (
        f"A trace holds no lengths, so the prefill ({counted(len(runs), 'run')}) was told apart from the decode steps "
        "by its times. To be sure, give tokens= a count for each run."
    )
    return finding("phases_inferred", message, f"run {listed(runs)}")


def _groups(times: RunTimes, count: int, match: Match | None, program: PteContents | None) -> Iterator[_RunGroup]:
    """Where the method is not known, runs that begin with the same op are taken to be of the same one."""
    run, kinds, sites = times.run, times.times.kinds, times.sites
    # What a backend logs while a method loads is no execution.
    loads = np.bincount(run[kinds < k.METHOD], minlength=count) > 0
    is_working = (kinds >= k.METHOD) & ((kinds < k.BACKEND) | ~loads[run])
    # A run's first working event begins either the run or a stretch of such events.
    edges = np.flatnonzero(is_working & np.append(True, (run[1:] != run[:-1]) | ~is_working[:-1]))
    firsts = edges[np.diff(run[edges], prepend=-1) != 0]
    runs = run[firsts].astype(np.int64)
    openings = pd.factorize(sites.table["op"].fillna(""))[0][sites.of_event[firsts]]
    keys = -1 - openings if match is None else np.where(match.certain[runs], match.of_run[runs], -1 - openings)
    unknown = {key: number for number, key in enumerate(pd.unique(keys[keys < 0]).tolist(), 1)}
    order = np.argsort(keys, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ():
        key = int(keys[rows[0]])
        name = match.methods[key] if match and key >= 0 else None
        label = "run" if len(unknown) == 1 else f"method {unknown.get(key)}"
        if name is not None and program is not None:
            known = program.method(name)
            yield _RunGroup(name, name, runs[rows], known, token_axis(known), bool(caches_of(program, known)))
        else:
            yield _RunGroup(
                name or label, name, runs[rows], None, None, len(keys) == len(rows) and _looks_like_decoder(times)
            )


def _looks_like_decoder(times: RunTimes) -> bool:
    """By its kernels alone: an embedding, a write to a cache, and the many nameless calls that dynamic shapes bring."""
    calls = times.sites.table[times.sites.table["kind"] == k.OPERATOR]["kernel"]
    return bool(
        calls.str.contains("embedding").any() and calls.str.contains(_CACHE_WRITES).any() and calls.isna().mean() > 0.1
    )


def _can_split(group: _RunGroup, groups: list[_RunGroup]) -> bool:
    """A method of dynamic length can, and so can the only one, if it takes its prompt a token at a time."""
    if group.known is None:
        return True
    return group.axis is not None and (group.axis.is_bound or (group.axis.length == 1 and len(groups) == 1))


def _prefill_runs(
    group: _RunGroup, times: RunTimes, program: PteContents | None, counts: Ints, prompt: int | None
) -> Column | None:
    """None if its runs do not fall into a prefill and steps."""
    axis = group.axis
    if counts.any():
        is_talk = group.has_cache or 2 * (counts == 1).sum() >= len(counts)
        return counts > 1 if is_talk and counts.max() > 1 else None
    if not group.has_cache:
        return None
    # A prompt that is longer than the method takes comes in chunks.
    is_prefill = np.arange(len(group.runs)) < (0 if prompt is None else -(-prompt // axis.length) if axis else 1)
    if axis and not axis.is_bound:
        return is_prefill if prompt else None
    sizes = times.sizes(group.runs, _growing(program, group.known) if program and group.known else None)
    if sizes is not None:
        is_prefill |= np.logical_and.accumulate(is_prefill | (sizes >= _LEADING_SIZE))
        is_prefill |= is_prefill[0] & (sizes >= _LATER_SIZE)
    return is_prefill if is_prefill.any() else None


def _growing(program: PteContents, method: Method) -> list[int]:
    flow = program.flow(method)
    return [
        instruction.instruction
        for instruction, effect in zip(flow.instructions, flow.effects, strict=True)
        if not effect.aliases
        and any(flow.tensors[value].dynamism != "static" for value in effect.writes if value in flow.tensors)
    ]


def _counts_of(prompt: int, is_prefill: Column, axis: TokenAxis | None) -> Ints:
    """Chunks are known only if they are as few as can be, and so full but for the last."""
    counts, leading = np.where(is_prefill, 0, 1), int(np.logical_and.accumulate(is_prefill).sum())
    most = axis.length if axis else prompt
    if leading == -(-prompt // most):
        counts[:leading] = np.minimum(prompt - most * np.arange(leading), most)
    return counts


def _settle_counts(group: _RunGroup, counts: Ints) -> None:
    if (axis := group.axis) is None:
        return
    if (most := int(counts[group.runs].max())) > axis.length:
        raise UsageError(
            f"ran {group.name!r}, which takes at most {axis.length:,} tokens, but tokens= gives it {most:,}."
        )
    if not axis.is_bound:
        counts[group.runs] = np.where(counts[group.runs], counts[group.runs], axis.length)


def _role(group: _RunGroup, groups: list[_RunGroup]) -> Literal["prefill", "decode"] | None:
    """A static method that takes one token decodes, and one that takes more beside it is its prefill."""
    stepping = [each for each in groups if each.axis == TokenAxis(1, False)]
    if group.axis is None or not stepping or not (len(groups) > 1 or group.has_cache):
        return None
    return "decode" if group.axis.length == 1 else "prefill"


def _with_distinct_names(phases: list[Phase]) -> Iterator[Phase]:
    uses = Counter(phase.name for phase in phases)
    for phase in phases:
        yield phase._replace(name=f"{phase.method} {phase.name}") if phase.is_split and uses[phase.name] > 1 else phase


_LEAST_FOR_GROWTH = 4
# Growth is reported if it adds this share to a step over the whole phase.
_NOTABLE_GROWTH = 0.2


class PhaseTimes(NamedTuple):
    phase: str
    method: str | None
    runs: int
    median_ns: float | None
    total_ns: int
    growth_ns: float | None
    min_ns: float | None
    tokens: int | None
    per_token_ns: float | None
    tokens_per_s: float | None
    first_token_ns: int | None


def _growth(times: Floats) -> float | None:
    """The median slope between runs that are half the phase apart, which a few disturbed runs do not move."""
    half = (len(times) + 1) // 2
    return (
        float(np.median(times[half:] - times[: len(times) - half])) / half if len(times) >= _LEAST_FOR_GROWTH else None
    )


def phase_times(phases: Phases, runs: pd.DataFrame) -> Iterator[PhaseTimes]:
    durations = runs["duration_ns"].to_numpy(float, na_value=np.nan)
    is_measured = phases.is_measured & ~np.isnan(durations)
    steps = [phase.runs[0] for phase in phases.phases if phase.role == DECODE]
    # The last run before the first step gives the first token.
    opening = np.flatnonzero(phases.of_run[: min(steps, default=len(runs))] >= 0)
    for phase in phases.phases:
        times, total = durations[phase.runs[is_measured[phase.runs]]], int(np.nansum(durations[phase.runs]))
        median, least = (float(np.median(times)), float(times.min())) if len(times) else (None, None)
        tokens = _tokens(phases, phase, opening)
        per_token = median if phase.role == DECODE else total / tokens if tokens else None
        is_first = phase.role == PREFILL and phase.runs[0] in opening
        first_token = int(np.nansum(durations[opening])) if is_first else None
        growth = None if phase.is_split and phase.role == PREFILL else _growth(times)
        rate = 1e9 / per_token if per_token else None
        yield PhaseTimes(
            *phase[:2], len(phase.runs), median, total, growth, least, tokens, per_token, rate, first_token
        )


def _tokens(phases: Phases, phase: Phase, opening: Ints) -> int | None:
    if phase.role is None:
        return None
    if phase.role == DECODE:
        return len(phase.runs)
    if phases.prompt and np.isin(phase.runs, opening).all():
        return phases.prompt
    return int(phases.tokens[phase.runs].sum()) if phases.tokens[phase.runs].all() else None


def phase_facts(phases: Phases, times: list[PhaseTimes]) -> dict[str, str]:
    """For a summary."""
    timed = [
        (phase, each, each.median_ns)
        for phase, each in zip(phases.phases, times, strict=True)
        if each.median_ns is not None
    ]
    names = (
        f"{format_ns(median)} {phase.name if phase.method or len(times) > 1 else ''}" for phase, _, median in timed
    )
    facts = {"median run": listed(map(str.strip, names))} if timed else {}
    for phase, each, median in timed:
        rate = (
            f", {each.tokens_per_s:,.{0 if each.tokens_per_s >= 100 else 1}f} tokens a second"
            if each.tokens_per_s
            else ""
        )
        if each.first_token_ns is not None:
            prompt = f" for {counted(each.tokens, 'token')}" if each.tokens else ""
            chunks = f" in {each.runs:,} runs" if each.runs > 1 else ""
            facts["first token"] = (
                f"after {format_ns(each.first_token_ns)}; prefill{prompt}{chunks}{rate}".removesuffix("; prefill")
            )
        if phase.role == DECODE:
            grows = each.growth_ns and each.growth_ns * each.runs >= _NOTABLE_GROWTH * median
            growth = f"; each step takes {format_ns(each.growth_ns or 0)} longer than the last" if grows else ""
            facts["each token"] = f"{format_ns(median)}{rate}, over {counted(each.runs, 'step')}{growth}"
    return facts


# Schedulers give another thread slices of about a millisecond and more.
_LEAST_STALL_NS = 300_000
# A run counts if stalls are this share of it, and are in few of its ops. A longer input slows most of them.
_STALLED_SHARE, _FEW_OPS, _FEW_OPS_SHARE = 0.2, 3, 0.1
# The shares of a phase's runs from which it is a note, and a warning.
_NOTED_SHARE, _WARNED_SHARE = 0.05, 0.25


def preemption_findings(phases: Phases, times: RunTimes) -> Iterator[Finding]:
    for phase in phases.phases:
        runs = phase.runs[phases.is_measured[phase.runs]]
        if len(runs) < 3 or (phase.is_split and phase.role == PREFILL):
            continue
        if (table := time_table(runs, times.run, times.sites.of_event, times.times.self_ns)) is None:
            continue
        # An op is held against itself in the runs around, so that slow growth is no stall.
        around = np.pad(table.times, ((1, 1), (0, 0)), "reflect")
        usual = np.minimum(around[:-2], around[2:])
        stalls = table.times - usual
        stalls[(stalls < np.maximum(usual, _LEAST_STALL_NS)) | (usual == 0)] = 0
        is_stalled = stalls.sum(axis=1) >= np.maximum(_STALLED_SHARE * table.times.sum(axis=1), 1)
        is_stalled &= (stalls > 0).sum(axis=1) <= max(_FEW_OPS, _FEW_OPS_SHARE * len(table.sites))
        if is_stalled.mean() >= _NOTED_SHARE:
            whose = f" of {phase.name}" if len(phases.phases) > 1 else ""
            message = (
                f"{int(is_stalled.sum()):,} of {counted(len(runs), 'run')}{whose} look preempted: single ops stall "
                f"for up to {format_ns(stalls.max())}, but not in the neighbouring runs. Trust `min_ns` and medians "
                "over totals, or record again on a quieter machine."
            )
            place = f"run {listed(runs[is_stalled])}"
            yield finding(
                "preempted", message, place, severity="warning" if is_stalled.mean() >= _WARNED_SHARE else "note"
            )
