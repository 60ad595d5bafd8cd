"""What a diff or a review found, put on the steps of a schedule."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from lowerlens.base.arguments import check_type
from lowerlens.base.arrays import objects
from lowerlens.base.errors import MismatchError, UsageError
from lowerlens.base.frames import frame_of
from lowerlens.comparisons.pairs import pair_operations, paired_operations, reasons
from lowerlens.comparisons.sides import SIDES
from lowerlens.comparisons.verdicts import OTHER
from lowerlens.models.schedule.model import Schedule, attach, graph_of
from lowerlens.models.schedule.step_layers import steps_at

# Of the ops that both have, this many must bear the names of their steps. Some formats name a few otherwise.
_AGREEING = 0.9


class Mark(NamedTuple):
    """An op of either side. Its place is on the side that is marked, and is missing if only the other has the op."""

    method: str | None
    instruction: int | None
    node: int | None
    op: str | None
    module: str | None
    change: str
    reason: str | None
    # Its place on the other side.
    other_instruction: int | None
    other_node: int | None
    change_ns: float | None = None
    phase: str | None = None


def _check(schedule: Schedule, side: str) -> None:
    check_type(schedule, "schedule", Schedule, "a Schedule")
    if side not in SIDES:
        raise UsageError(f"side must be 'baseline' or 'candidate', not {side!r}.")


def mark_review(ops: pd.DataFrame, schedule: Schedule, side: str) -> Schedule:
    _check(schedule, side)
    ops = ops[(ops["op"] != OTHER) | ops[[f"{each}_instruction" for each in SIDES]].notna().any(axis=1)]
    other = SIDES[1 - SIDES.index(side)]
    places = {name: ops[f"{side}_{name}"] for name in ("instruction", "node")}
    places |= {f"other_{name}": ops[f"{other}_{name}"] for name in places}
    return _marked(schedule, ops.assign(**places, change=ops["verdict"]), side)


def mark_diff(operations: Sequence[pd.DataFrame], schedule: Schedule, side: str) -> Schedule:
    _check(schedule, side)
    before, after = operations
    pairs, marks = paired_operations(before, after, pair_operations(before, after)), []
    for (old, new), reason in zip(pairs, reasons(pairs), strict=True):
        own, other = (old, new) if side == "baseline" else (new, old)
        change = "removed" if new is None else "added" if old is None else "changed" if reason else "unchanged"
        if shown := own or old or new:
            place, other_place = ((each.instruction, each.node) if each else (None, None) for each in (own, other))
            marks.append(Mark(shown.method, *place, shown.op, shown.module, change, reason, *other_place))
    return _marked(schedule, frame_of(Mark, marks), side)


def _marked(schedule: Schedule, marks: pd.DataFrame, side: str) -> Schedule:
    steps = graph_of(schedule).steps
    methods = steps["method"].dropna().unique()
    # A trace that was loaded without its program does not name its method.
    marks = marks.fillna({"method": methods[0]}) if len(methods) else marks
    marks = marks[marks["method"].isin(methods) | marks["method"].isna()]
    marks = marks.assign(step=steps_at(steps, marks))
    own = marks[marks["instruction"].notna()]
    if not _fits(own, steps):
        raise MismatchError(f"{schedule.name} is not a schedule of the {side}: its ops differ.")
    # If a call is shown as one step, adding or removing one of its nodes only changes the call.
    is_inside = marks["node"].notna() & marks["step"].map(steps["node"]).isna()
    change = marks["change"].mask(is_inside & marks["change"].isin(["added", "removed"]), "changed")
    return attach(
        schedule,
        changes=marks.assign(change=change, after_step=_after_steps(marks))[change != "unchanged"],
        recipe=None,
    )


def _after_steps(marks: pd.DataFrame) -> "pd.Series[Any]":
    """For an op that only the other side has, the step of the last op before it there that both have."""
    theirs = marks.dropna(subset="other_instruction")
    in_order = theirs.sort_values(["method", "other_instruction", "other_node"], na_position="first")
    return in_order.groupby("method", dropna=False)["step"].ffill().reindex(marks.index).where(marks["step"].isna())


def _fits(marks: pd.DataFrame, steps: pd.DataFrame) -> bool:
    if marks.empty or marks["step"].hasnans:
        return False
    calls = marks[marks["node"].isna()]
    named = steps.iloc[calls["step"].to_numpy(int)]
    sides = zip(objects(calls["op"]), objects(named["name"]), objects(named["op"]), named["kind"], strict=True)
    agreeing = sum(
        kind == "delegate" or any((op or "") in each for each in (name, own) if each) for op, name, own, kind in sides
    )
    holders = steps["kind"].iloc[marks["step"][marks["node"].notna()].to_numpy(int)]
    return bool(agreeing >= _AGREEING * len(calls) and (holders == "delegate").all())
