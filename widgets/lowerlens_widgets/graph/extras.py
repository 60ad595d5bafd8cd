"""The boxes of a graph that are not steps: inputs, outputs, what a step holds, and the ops of a diff's other side."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from lowerlens.base.frames import rows_of
from lowerlens.base.units import counted, listed
from lowerlens.models.schedule.model import (
    End,
    Fused,
    Schedule,
    Step,
    StepChange,
    attachments_of,
    graph_of,
    marked_edges,
)
from lowerlens_widgets.graph.flows import step_flows
from lowerlens_widgets.graph.rows import Edge

# More inputs or outputs than this share one box.
_FEW_ENDS = 8
_MOST_LINES = 12
# The kinds of the ops that only the other side has.
ABSENT = ("removed", "added")


class Extra(NamedTuple):
    # `input`, `output`, `fused`, `node`, `removed` or `added`.
    kind: str
    title: str
    note: str | None
    size_bytes: int | None = None
    # More about it, for a tooltip.
    about: str | None = None
    # The fusion or the delegate that holds it, or the step that it came after on the other side.
    step: int = -1
    # For a fusion's parameter, the step whose result it is.
    fed_by: int = -1
    scope: str | None = None
    module: str | None = None
    # How many ops it stands for.
    ops: int = 1
    duration_ns: int | None = None


class Extras(NamedTuple):
    boxes: list[Extra]
    # Edges that end on one of them. They are numbered on from the steps.
    ties: list[tuple[int, int]]
    # For an edge between two steps of which one holds nodes: those steps, and two boxes that it joins.
    routes: list[tuple[int, int, int, int]]


def graph_extras(schedule: Schedule, fused: Sequence[Fused] = (), opened: Schedule | None = None) -> Extras:
    """`opened` is the same schedule with its delegates' nodes as steps."""
    count = len(graph_of(schedule).steps)
    boxes = [
        Extra("fused", each.op, each.detail, each.size_bytes, each.name, each.step, each.fed_by, each.scope)
        for each in fused
    ]
    ties = [(count + operand, count + at) for at, each in enumerate(fused) for operand in each.operands]
    nodes = Extras([], [], []) if opened is None else _nodes(opened, count + len(boxes))
    boxes, ties = boxes + nodes.boxes, ties + nodes.ties
    for box, steps in _ends(attachments_of(schedule).ends, schedule.accesses):
        number = count + len(boxes)
        ties += [(number, step) if box.kind == "input" else (step, number) for step in steps]
        boxes.append(box)
    return Extras([*boxes, *_other_side(schedule.changes)], ties, nodes.routes)


def _nodes(opened: Schedule, first: int) -> Extras:
    """What the calls hold, numbered from `first`, so that a delegate opens in place as a fusion does."""
    steps, found = rows_of(opened.steps, Step), Extras([], [], [])
    # For each step of `opened`, the step that it is or lies in, and its box.
    call_of, box_of, call = list[int](), list[int](), -1
    for step in steps:
        call += step.node is None
        call_of.append(call)
        box_of.append(call if step.node is None else first + len(found.boxes))
        if step.node is not None:
            box = Extra("node", step.name, step.detail, None, step.scope, call, module=step.module)
            found.boxes.append(box._replace(duration_ns=step.duration_ns))
    for source, target, kind in step_flows(opened.steps, opened.accesses, marked_edges(opened)):
        boxes, calls = (box_of[source], box_of[target]), (call_of[source], call_of[target])
        if kind == "data" and calls[0] == calls[1]:
            found.ties.append(boxes)
        elif kind == "data" and boxes != calls:
            found.routes.append((*calls, *boxes))
    return found


def with_fed_flows(flows: list[Edge], extras: Extras) -> list[Edge]:
    """A kernel that works in place names its operand only as written, which makes an edge of data look like reuse."""
    fed = {(box.fed_by, box.step) for box in extras.boxes if box.fed_by >= 0}
    return [(*flow[:2], "data") if flow[2] == "reuse" and flow[:2] in fed else flow for flow in flows] if fed else flows


def _lines(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _MOST_LINES:,} more"] if len(lines) > _MOST_LINES else []
    return "\n".join([*lines[:_MOST_LINES], *more])


def _ends(ends: Sequence[End], accesses: pd.DataFrame) -> Iterator[tuple[Extra, list[int]]]:
    """Each with the steps that read it before any changes it, or the last that write it."""
    if not ends:
        return
    named = accesses[accesses["buffer"].isin([buffer for end in ends for buffer in end.buffers])]
    writes, reads = (named[named["access"] == access] for access in ("write", "read"))
    first_writes = writes.groupby("buffer")["step"].min().reindex(reads["buffer"])
    is_intact = ~(reads["step"].to_numpy(float) > first_writes.to_numpy(float, na_value=float("inf")))
    last_writes = writes.sort_values("step").drop_duplicates("buffer", keep="last")
    for kind, touches in (("input", reads[is_intact]), ("output", last_writes)):
        own = [end for end in ends if end.kind == kind]
        for some in [own] if len(own) > _FEW_ENDS else [[end] for end in own]:
            buffers = [buffer for end in some for buffer in end.buffers]
            box = Extra(
                kind, counted(len(some), kind), None, None, _lines([f"{end.name}: {end.detail}" for end in some])
            )
            if len(some) == 1:
                box = box._replace(title=some[0].name, note=some[0].detail, size_bytes=some[0].size_bytes)
            yield box, sorted(set(touches["step"][touches["buffer"].isin(buffers)]))


def _other_side(changes: pd.DataFrame) -> Iterator[Extra]:
    """Ops of one module that came one after another share a box."""
    runs: dict[tuple[str, int | None, str | None], list[str]] = {}
    absent = changes[changes["step"].isna() & changes["change"].isin(ABSENT)]
    phases: dict[object, str | None] = {}
    for each in rows_of(absent, StepChange):
        key = each.change, each.after_step, each.module
        # A review has an op once for each phase.
        if phases.setdefault(key, each.phase) == each.phase:
            runs.setdefault(key, []).append(each.op or "an op")
    for (change, after, module), ops in runs.items():
        title, note = (ops[0], change) if len(ops) == 1 else (counted(len(ops), "op"), f"{change}: {listed(ops, 2)}")
        yield Extra(change, title, note, None, _lines(ops), -1 if after is None else after, module=module, ops=len(ops))
