"""What changed between two artifacts of one kind, with no timing needed."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from lowerlens.base.artifact import Artifact, joining_findings, label_of, refuse_cut_off
from lowerlens.base.errors import UsageError
from lowerlens.base.findings import findings_frame, findings_in, with_place
from lowerlens.base.frames import frame, frame_of, rows_of
from lowerlens.base.private_paths import without_private_paths
from lowerlens.base.progress import working
from lowerlens.base.units import counted, format_bytes, listed, signed
from lowerlens.comparisons.budgets import (
    Budget,
    Planned,
    budget_sentences,
    check_budget_forms,
    planned,
    size_amounts,
    size_budgets,
    size_evidence,
)
from lowerlens.comparisons.diff.changes import (
    OUTSIDE,
    Difference,
    buffer_changes,
    byte_changes,
    folding_of_sides,
    footprint_changes,
    layers_sentence,
    memory_changes,
    merged,
    module_changes,
    op_changes,
    operations_of,
    setting_changes,
)
from lowerlens.comparisons.diff.devices import added_sentence, collective_changes, sharding_changes
from lowerlens.comparisons.gate import Evidence, Ledger, is_proven
from lowerlens.comparisons.marks import mark_diff
from lowerlens.comparisons.reports import ComparisonResult, Report
from lowerlens.formats.functions import with_args
from lowerlens.formats.loader import as_artifact
from lowerlens.formats.table import format_of
from lowerlens.models.layers.folding import Folding
from lowerlens.models.schedule.model import Schedule

_HEADINGS = ("Subject", "Name", "Change", "Before", "After", "Bytes", "Why")
_MOST_ROWS_PER_SUBJECT = 12
_ARENA_COLUMNS = {"memory": "size_bytes", "host": "host_bytes", "on_chip": "on_chip_bytes"}


@working("Comparing the files")
def diff(a: Any, b: Any, *, args: Any = None, budgets: Mapping[str, str] | None = None) -> "Diff":
    """Compare two files of one kind, with no timing needed.

    Args:
        a: The old artifact, or whatever `load` takes.
        b: The new one.
        args: The arguments of either that is a jitted function, as `load` takes them.
        budgets: How far `"size"`, `"memory"` and `"footprint"` may grow, each as a share or an amount: `"1%"`,
            `"64 KiB"`.

    Returns:
        The differences in bytes, memory, ops and collectives, and whether the budgets `passed`.

    Raises:
        UsageError: The files are of different kinds, or a budget is malformed or cannot be checked.
        LowerlensError: A file cannot be read.
    """
    check_budget_forms(budgets)
    a, b = with_args([a, b], args)
    before, after = as_artifact(a, "a"), as_artifact(b, "b")
    for side in (before, after) if budgets else ():
        refuse_cut_off(side)
    if format_of(before) is not format_of(after):
        raise UsageError(
            f"diff compares files of one kind, but {before.name} is {before.kind} and {after.name} is {after.kind}."
        )
    checked, ledger = size_budgets(budgets, size_amounts(before, after) if budgets else {}), Ledger()
    for side in (before, after):
        ledger.findings += (
            each._replace(place=label_of(side)) for each in joining_findings(side) if each.severity != "note"
        )
    if budgets:
        size_evidence(ledger, before, after)
    return Diff(before, after, frame_of(Budget, checked.values()), ledger)


class Diff(ComparisonResult):
    """What `diff` found.

    Attributes:
        before: The old artifact.
        after: The new one.
    """

    _format = "lowerlens diff", 1

    def __init__(self, before: Artifact, after: Artifact, budgets: pd.DataFrame, ledger: Ledger) -> None:
        self.name = f"{label_of(after)} against {label_of(before)}"
        self.before, self.after, self._budgets, self._ledger = before, after, budgets, ledger

    @frame
    def changes(self) -> pd.DataFrame:
        """One row per difference.

        `subject` is file, category, module, tensor, memory, peak, host, on_chip, buffer, footprint, op, work,
        sharding, collective or setting. The last is what else XLA compiled in, such as a constant, and is compared
        only where the ops are alike.
        """
        sides = (self.before, self.after)
        ops = list(op_changes(self._operations))
        rows = [
            *sorted(
                [*byte_changes(sides, self._operations), *module_changes(self._operations)],
                key=lambda row: row.subject == "tensor",
            ),
            *memory_changes(self._planned),
            *buffer_changes(self._planned),
            *footprint_changes(sides),
            *ops,
            *(() if ops else setting_changes(sides)),
            *sharding_changes(sides),
            *collective_changes(sides),
        ]
        return frame_of(Difference, rows)

    @cached_property
    def _operations(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return operations_of(self.before), operations_of(self.after)

    @cached_property
    def _planned(self) -> tuple[Planned, Planned]:
        return planned(self.before), planned(self.after)

    @cached_property
    def _folding(self) -> Folding:
        return folding_of_sides(self._operations)

    @frame
    def budgets(self) -> pd.DataFrame:
        """One row per budget given, with the `growth` in bytes and how much is `allowed`."""
        return self._budgets

    @frame
    def evidence(self) -> pd.DataFrame:
        """What the budgets had to see in order to pass, and how much of each they saw."""
        return frame_of(Evidence, self._ledger.evidence)

    @frame
    def findings(self) -> pd.DataFrame:
        """What keeps the budgets from being checked."""
        return findings_frame(self._ledger.findings)

    @property
    def passed(self) -> bool:
        """Whether every budget is shown to hold."""
        return self._budgets.empty or (not self._budgets["exceeded"].any() and is_proven(self.evidence, self.findings))

    @property
    def headline(self) -> str:
        changes, parts = self.changes, []
        nouns = {
            "file": "the file with its .ptd" if (changes["name"] == OUTSIDE).any() else "the file",
            "memory": "planned memory",
            "host": "the host's memory",
            "on_chip": "on-chip memory",
            "footprint": "estimated RAM",
        }
        for subject, noun in nouns.items():
            if change := self._growth(subject):
                parts.append(f"{noun} {'grows' if change > 0 else 'shrinks'} by {format_bytes(abs(change))}")
        parts[1:1] = filter(None, [layers_sentence(self._operations, self._folding)])
        parts[:0] = filter(None, [added_sentence(changes)])
        if resharded := changes["name"][changes["subject"] == "sharding"].tolist():
            parts.append(f"the sharding of {listed(resharded, 2)} changed")
        for subject in ("op", "collective"):
            counts = changes["change"][changes["subject"] == subject].value_counts(sort=False)
            counts = counts.drop("added", errors="ignore") if subject == "collective" else counts
            parts += [f"{counted(count, subject)} {change}" for change, count in counts.items()]
        if settings := rows_of(changes[changes["subject"] == "setting"], Difference):
            more = f", with {counted(len(settings) - 1, 'more change')} inside ops" * (len(settings) > 1)
            parts.append(without_private_paths(f"the {settings[0].name} {settings[0].reason}{more}"))
        text = "; ".join(parts) or (
            counted(len(changes), "difference") if len(changes) else "no difference in size, memory or ops"
        )
        return text[0].upper() + text[1:]

    def _growth(self, subject: str) -> int:
        changes = self.changes["change_bytes"][self.changes["subject"] == subject]
        if changes.empty or subject not in _ARENA_COLUMNS:
            return int(changes.sum())
        before, after = (side.needed_bytes(_ARENA_COLUMNS[subject]) for side in self._planned)
        return after - before

    def mark(self, schedule: Schedule, side: str = "candidate") -> Schedule:
        """Mark the changed steps on a schedule, so that its view is coloured by change.

        Args:
            schedule: A schedule of one side's program.
            side: `baseline` for one of `before`, which alone has steps for what was removed, or `candidate`.

        Returns:
            The same schedule, with `changes`.

        Raises:
            UsageError: There is no such side, or the schedule is of another program.
        """
        return mark_diff(self._operations, schedule, side)

    def _report(self) -> Report:
        table, notes = [], []
        for subject, group in self.changes.groupby("subject", sort=False):
            rows = merged(rows_of(group, Difference), self._folding)
            ranked = sorted(rows, key=lambda row: -abs(row.change_bytes or 0))
            for row in ranked[:_MOST_ROWS_PER_SUBJECT]:
                sizes = ["" if size is None else format_bytes(size) for size in (row.before_bytes, row.after_bytes)]
                amount = "" if row.change_bytes is None else signed(row.change_bytes, format_bytes)
                table.append([row.subject, row.name or "", row.change, *sizes, amount, row.reason or ""])
            if len(ranked) > _MOST_ROWS_PER_SUBJECT:
                shown = f"the {_MOST_ROWS_PER_SUBJECT} largest of {len(ranked):,} changes"
                notes.append(f"Under {subject!r}, only {shown} are listed.")
        return Report(_HEADINGS, table, notes + diff_notes(self), bool(self._budgets["exceeded"].any()))


def diff_notes(diff: Diff) -> list[str]:
    return [*budget_sentences(diff.budgets, diff.findings), *map(with_place, findings_in(diff.findings))]
