"""A review in words: a line for each change or for many alike, the headline, and the table with its notes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import pandas as pd

from lowerlens.base.findings import findings_in, with_place
from lowerlens.base.frames import rows_of
from lowerlens.base.units import counted, format_bytes, format_ns, signed, times
from lowerlens.comparisons.budgets import budget_sentences
from lowerlens.comparisons.outputs import NOT_COMPARED
from lowerlens.comparisons.peers import PEERS
from lowerlens.comparisons.reports import LEAST_MERGED
from lowerlens.comparisons.sides import SIDES
from lowerlens.comparisons.verdicts import LEAST_SHARE, OTHER, TimeChange
from lowerlens.models.layers.folding import Folding
from lowerlens.models.profile.model import COMPILING
from lowerlens.models.profile.op_names import layer_noun, op_key

Frames: TypeAlias = Mapping[str, pd.DataFrame]
_MOST_PHASES = 3
_MOST_ROWS = 15
HEADINGS = ("Op", "Verdict", "Baseline", "Candidate", "Change", "Ratio (95%)", "Why")


class ChangeLine(NamedTuple):
    op: str | None
    label: str
    change: TimeChange
    reason: str | None = None
    phase: str | None = None
    # The rows of `ops` that it stands for.
    rows: tuple[int, ...] = ()
    is_against_peers: bool = False
    # Before and after, if they differ.
    weight_bytes: tuple[int, int] | None = None

    @property
    def sure_change_ns(self) -> float:
        """A plain change can be all noise, and even of the other sign, where the one against peers is sure."""
        change = self.change
        return (change.baseline_ns or 0) * ((change.ratio or 1) - 1) if self.is_against_peers else change.change_ns


class _OpRow(NamedTuple):
    op: str | None
    event: str | None
    baseline_instruction: int | None
    candidate_instruction: int | None
    reason: str | None
    phase: str | None
    module: str | None
    basis: str | None
    baseline_weight_bytes: int | None
    candidate_weight_bytes: int | None


def _changed_weights(before: int | None, after: int | None) -> tuple[int, int] | None:
    return (int(before), int(after)) if before and after and before != after else None


def op_lines(ops: pd.DataFrame) -> list[ChangeLine]:
    lines = []
    for number, row, change in zip(ops.index, rows_of(ops, _OpRow), rows_of(ops, TimeChange), strict=True):
        weights = _changed_weights(row.baseline_weight_bytes, row.candidate_weight_bytes)
        lines.append(
            ChangeLine(row.op, _op_label(row), change, row.reason, row.phase, (number,), row.basis == PEERS, weights)
        )
    return lines


def _op_label(row: _OpRow) -> str:
    place = row.baseline_instruction if row.candidate_instruction is None else row.candidate_instruction
    # A backend numbers its events, which tells two of one kind in a delegate apart.
    name = row.event if row.op and (row.event or "").startswith(row.op) else row.op
    label = f"{name}" if place is None else f"{name} at {place}"
    return f"{label} in {row.module}" if row.module else label


def notable(frames: Frames) -> list[ChangeLine]:
    """The changes that are worth a line, the largest share of its phase first. No op is in two of them."""
    ops, groups, phases = frames["ops"], frames["groups"], frames["phases"]
    wholes = dict(zip(phases["phase"].fillna(""), phases["baseline_ns"], strict=True))
    keyed = ops.assign(key=op_key(ops["op"]), of=ops["phase"].fillna(""))
    # With one process a side nothing is sure, and the largest changes are all that there is to show.
    is_large = keyed["change_ns"].abs() > LEAST_SHARE * keyed["of"].map(wholes)
    is_shown = (keyed["verdict"] != "unchanged") | (is_large & bool(phases["ratio_low"].isna().all()))
    sure = groups[groups["verdict"].isin(["slower", "faster"])]
    group_verdicts = dict(
        zip(zip(sure["phase"].fillna(""), op_key(sure["op"]), strict=True), rows_of(sure, TimeChange), strict=True)
    )
    is_member = keyed["ratio"].notna() & ~keyed["verdict"].isin(["slower", "faster"])
    of_group = pd.Series(
        [getattr(group_verdicts.get(key), "verdict", None) for key in zip(keyed["of"], keyed["key"], strict=True)],
        ops.index,
        "str",
    ).where(is_member)
    keyed = keyed.assign(said=of_group.fillna(keyed["verdict"]), is_member=of_group.notna())[
        is_shown | of_group.notna()
    ]
    lines: list[ChangeLine] = []
    # Methods share their weights, so one phase's ops stand for each module.
    first = ops[ops["phase"].fillna("") == ops["phase"].fillna("").groupby(ops["module"]).transform("first")]
    folding = Folding.of_operations(
        first.assign(weight_bytes=first["candidate_weight_bytes"].fillna(first["baseline_weight_bytes"]))
    )
    for _, alike in keyed.groupby(["of", "key", "said"], sort=False):
        group = group_verdicts.get((alike["of"].iloc[0], alike["key"].iloc[0])) if alike["is_member"].all() else None
        is_many = alike["is_member"].any() or (len(alike) >= LEAST_MERGED and alike["said"].iloc[0] != "unchanged")
        lines += [_merged(alike, group, folding)] if is_many else op_lines(alike)
    return sorted(lines, key=lambda line: -abs(line.sure_change_ns) / max(wholes[line.phase or ""], 1))


def _merged(alike: pd.DataFrame, group: TimeChange | None, folding: Folding) -> ChangeLine:
    """`group` has the figures if the ops are just those of a row of `groups`."""
    [first] = rows_of(alike.head(1), _OpRow)
    before, after = (float(own.sum()) if (own := alike[f"{side}_ns"]).notna().any() else None for side in SIDES)
    is_against_peers = bool((alike["basis"] == PEERS).all())
    reached = float((alike["baseline_ns"] * alike["ratio"]).sum()) if is_against_peers else after
    ratio = reached / before if before and reached is not None else None
    change = group or TimeChange(
        before, after, float(alike["change_ns"].sum()), ratio, None, None, alike["said"].iloc[0]
    )
    noun = layer_noun(first.op) if "module" in alike and alike["module"].notna().any() else None
    label = f"{len(alike):,} {noun}s" if noun else times(len(alike), f"{first.op}")
    if where := folding.described(zip(alike["module"].fillna(""), alike["change_ns"].abs(), strict=True)):
        label += f" in {where[1]}"
    weights = _changed_weights(*(alike[f"{side}_weight_bytes"].sum() for side in SIDES))
    return ChangeLine(
        first.op, label, change, _common_reason(alike), first.phase, tuple(alike.index), is_against_peers, weights
    )


def _common_reason(alike: pd.DataFrame) -> str | None:
    [(reason, count)] = Counter(alike["reason"].fillna("")).most_common(1)
    return str(reason) if reason and 2 * count > len(alike) else None


def causes(lines: list[ChangeLine], *verdicts: str) -> Iterator[ChangeLine]:
    return (line for line in lines if line.change.verdict in verdicts and line.op != OTHER)


class PhaseRow(NamedTuple):
    phase: str | None
    baseline_ns: float | None
    candidate_ns: float | None
    change_ns: float
    ratio_low: float | None
    verdict: str
    total_verdict: str
    least_ratio: float | None
    least_op_ratio: float | None
    more_processes: int | None


def review_headline(verdict: str, frames: Frames) -> str:
    phases, lines = rows_of(frames["phases"], PhaseRow), notable(frames)
    is_named = len(phases) > 1
    errors = [each for each in findings_in(frames["findings"]) if each.severity == "error"]
    # The verdict is about time, which is sound without the outputs.
    errors = [each for each in errors if each.code != NOT_COMPARED]
    if errors and verdict != "regressed":
        more = f" ({counted(len(errors) - 1, 'more fault')} below)" if len(errors) > 1 else ""
        return f"Inconclusive, and not passed: {with_place(errors[0]).rstrip('.')}{more}"
    losses, gains = list(causes(lines, "slower", "added")), list(causes(lines, "faster", "removed"))
    if verdict == "regressed":
        return _regression(phases, losses, gains, is_named)
    lead = f"{verdict.capitalize()}: {_times(phases)}"
    if verdict == "improved":
        return f"{lead}; {_causes(gains, is_named)}" if gains else f"{lead}, spread over the whole run"
    if verdict == "unchanged":
        grown = f". {growth}" if (growth := unconfirmed_growth(frames["ops"])) else ""
        return f"{lead}, which is within the noise{_reach(phases[-1])}{grown}"
    doubtful = next((each for each in phases if each.verdict == "inconclusive"), phases[-1])
    weak = "too few traces" if doubtful.ratio_low is None else "too much noise"
    largest = next(causes(lines, "unclear", "added", "removed"), None)
    return f"{lead}, with {weak} to be sure{_reach(doubtful)}" + (
        f"; the largest change is {largest.label}" if largest else ""
    )


def unconfirmed_growth(ops: pd.DataFrame) -> str | None:
    """What the programs show is a fact, whatever the times say."""
    grown = ops[(ops["work_ratio"].fillna(1) > 1) & (ops["verdict"] != "slower")]
    if grown.empty:
        return None
    first = op_lines(grown.nlargest(1, "candidate_ns"))[0]
    why = f" ({first.reason})" if first.reason else ""
    who = f"{first.label}{why} has" if len(grown) == 1 else f"{len(grown):,} ops, such as {first.label}{why}, have"
    return f"{who} more FLOPs or bytes than before, but {'is' if len(grown) == 1 else 'are'} not measurably slower"


def _regression(phases: list[PhaseRow], losses: list[ChangeLine], gains: list[ChangeLine], is_named: bool) -> str:
    """A build that takes less time overall is never simply called regressed."""
    lost = _causes(losses, is_named) if losses else "the loss is spread over the whole run"
    is_faster = sum(each.change_ns for each in phases) < 0 or any(each.total_verdict == "faster" for each in phases)
    if not is_faster:
        times = _times(phases, hides_gains=True)
        return f"Regressed: {times}; {lost}" if losses else f"Regressed: {times}, spread over the whole run"
    wholes = {each.phase: each.baseline_ns or 0 for each in phases}
    gains = [each for each in gains if -each.sure_change_ns > LEAST_SHARE * wholes[each.phase]]
    if gains or any(each.total_verdict == "faster" for each in phases):
        gained = f" Gained: {_causes(gains, is_named)}." if gains else ""
        return f"Mixed: {_times(phases)}.{gained} Lost: {lost}"
    return (
        f"Slower in places: {lost}, though the whole run is too noisy to show it ({_times(phases, hides_gains=True)})"
    )


def _times(phases: list[PhaseRow], hides_gains: bool = False) -> str:
    """With `hides_gains`, a gain that is only noise gets no percentage."""
    parts: list[str] = []
    for each in phases[:_MOST_PHASES]:
        before = each.baseline_ns or 1
        share = "" if hides_gains and each.change_ns < 0 else f" ({each.change_ns / before:+.1%})"
        subject = (
            "a run" if len(phases) == 1 else f"a {each.phase}" if f" {each.phase}".endswith(" run") else each.phase
        )
        times = f"from {format_ns(before)} to {format_ns(each.candidate_ns or 0)}{share}"
        parts.append(f"{subject} {times}" if parts else f"{subject} goes {times}")
    if len(phases) > _MOST_PHASES:
        parts.append(counted(len(phases) - _MOST_PHASES, "more phase"))
    return f"{', '.join(parts[:-1])}, and {parts[-1]}" if len(parts) > 1 else parts[0]


def _causes(lines: list[ChangeLine], is_named: bool) -> str:
    first, change = lines[0], lines[0].change
    is_many = len(first.rows) > 1
    if first.op == COMPILING and change.ratio is None:
        cost = format_ns(abs(change.change_ns))
        what = f"again and again {'now takes' if change.verdict == 'added' else 'no longer takes'} {cost} a run"
    elif change.ratio is None:
        what = f"{'were' if is_many else 'was'} {change.verdict}" + (
            f" ({signed(change.change_ns, format_ns)})" if is_many else ""
        )
    elif first.weight_bytes and is_many:
        sizes, times = map(format_bytes, first.weight_bytes), (format_ns(each or 0) for each in change[:2])
        what = f"went from {' to '.join(sizes)}, and from {' to '.join(times)}"
    else:
        what = f"{'take' if is_many else 'takes'} {change.ratio:.2f} times as long"
        what += f" relative to other ops of {'their' if is_many else 'its'} kind" if first.is_against_peers else ""
    why = f" ({first.reason})" if first.reason else ""
    more = f", with {counted(len(lines) - 1, 'more change')}" if len(lines) > 1 else ""
    return f"{f'in {first.phase}, ' if is_named else ''}{first.label} {what}{why}{more}"


def _reach(phase: PhaseRow) -> str:
    return "" if phase.least_ratio is None else f" (the smallest change that would show is {phase.least_ratio - 1:.0%})"


def reach_sentence(phase: PhaseRow, is_named: bool) -> str | None:
    """What a phase without a firm verdict could have seen, and what would settle it."""
    if phase.verdict not in ("unchanged", "inconclusive") or (phase.least_ratio, phase.more_processes) == (None, None):
        return None
    more = "Even a hundred more processes would not settle it. Use a quieter machine."
    count = counted(phase.more_processes or 0, "more process", "more processes")
    if phase.more_processes is not None:
        settles = "settle it" if phase.verdict == "inconclusive" else "show a change of 10%"
        more = f"{count} on each side would {settles}." if phase.more_processes else "No more processes are needed."
    if phase.least_ratio is None:
        return (
            f"With only one process on a side, no change can be detected with certainty. That takes at least {count} "
            "on each side."
        )
    one_op = (
        f", or {phase.least_op_ratio - 1:.0%} of one op relative to others of its kind" if phase.least_op_ratio else ""
    )
    whole = f"a run of {phase.phase}" if is_named else "the whole run"
    return (
        f"The smallest change that this review could have detected is {phase.least_ratio - 1:.0%} of {whole}{one_op}. "
        f"{more}"
    )


def ratio_text(change: TimeChange, is_against_peers: bool = False) -> str:
    if change.ratio is None:
        return ""
    # Two decimals would show a far faster op as taking no time.
    form = ".2f" if change.ratio >= 0.1 else ".2g"
    interval = "" if change.ratio_low is None else f" ({change.ratio_low:{form}} to {change.ratio_high:{form}})"
    return f"{change.ratio:{form}}{interval}{' relative' if is_against_peers else ''}"


def _cells(line: ChangeLine, is_named: bool) -> list[str]:
    change = line.change
    times = ["" if each is None else format_ns(each) for each in (change.baseline_ns, change.candidate_ns)]
    weights = (
        f"weights {' to '.join(map(format_bytes, line.weight_bytes))}"
        if line.weight_bytes and len(line.rows) > 1
        else None
    )
    return [
        f"{line.phase}: {line.label}" if is_named else line.label,
        change.verdict,
        *times,
        signed(change.change_ns, format_ns),
        ratio_text(change, line.is_against_peers),
        "; ".join(filter(None, (weights, line.reason))),
    ]


def review_table(frames: Frames) -> tuple[list[list[str]], list[str]]:
    """The cells under `HEADINGS`, and the sentences that explain them."""
    lines, phases = notable(frames), frames["phases"]
    wholes = zip(
        rows_of(phases.assign(verdict=phases["total_verdict"]), TimeChange), rows_of(phases, PhaseRow), strict=True
    )
    shown = [*lines[:_MOST_ROWS], *(ChangeLine(None, "whole run", total, phase=row.phase) for total, row in wholes)]
    notes = [f"{len(lines) - _MOST_ROWS:,} smaller changes are not listed."] if len(lines) > _MOST_ROWS else []
    if any(line.is_against_peers for line in shown):
        notes.append(
            "A relative ratio compares an op with the other ops of its kind in the same runs, which removes most of "
            "the noise."
        )
    return [_cells(line, len(phases) > 1) for line in shown], notes


def explanations(frames: Frames) -> list[str]:
    phases = rows_of(frames["phases"], PhaseRow)
    notes = budget_sentences(frames["budgets"], frames["findings"], {each.phase: each.verdict for each in phases})
    notes += map(with_place, findings_in(frames["findings"]))
    is_in_headline = all(each.verdict == "unchanged" for each in phases)
    notes += [f"{growth}."] if not is_in_headline and (growth := unconfirmed_growth(frames["ops"])) else []
    notes += dict.fromkeys(filter(None, (reach_sentence(each, len(phases) > 1) for each in phases)))
    used = frames["processes"].groupby("side")["used"].sum()
    baseline = counted(used["baseline"], "process", "processes")
    return [*notes, f"From {baseline} of the baseline and {used['candidate']} of the candidate."]
